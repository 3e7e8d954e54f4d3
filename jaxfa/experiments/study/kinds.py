"""The kinds of analysis that a study's config can name, and the models that their settings make."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import cast

from jaxfa.base.errors import InputError, require_choice
from jaxfa.core.rotation.options import Rotation
from jaxfa.models.model import Model

# The public class of each kind. Where there are two, the second takes the first as its `model`.
# They are given by name, so that a study imports only the models that it runs.
KINDS = {
    "efa": ("EFA",),
    "sem": ("SEM",),
    "mnlfa": ("MNLFA",),
    "choose_factors": ("Retention",),
    "reliability": ("Reliability",),
    "composite_reliability": ("SEM", "CompositeReliability"),
    "scales": ("Scales",),
    "dif_screen": ("MNLFA", "DIFScreen"),
    "score_regression": ("ScoreRegression",),
    "function": (),
}
# The settings of `[analysis]` that are not passed to a model.
OF_ERRORS = "se", "bootstrap", "interval", "bollen_stine"
OF_ALL_MODELS = "models", "compare", "statistic"


def kind_of(settings: Mapping[str, object]) -> str:
    """The `kind` that is stated, or else the one that the other settings imply."""
    implied = "mnlfa" if "moderators" in settings else "sem" if "syntax" in settings else "efa"
    kind = str(settings.get("kind", "function" if "function" in settings else implied))
    require_choice("kind", kind, list(KINDS))
    return kind


def classes_of(kind: str) -> list[Callable[..., Model]]:
    return [pkgutil.resolve_name(f"jaxfa:{name}") for name in KINDS[kind]]


@functools.cache
def options_of(build: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The arguments of a class or function that a config can set."""
    return {
        name: parameter
        for name, parameter in inspect.signature(build).parameters.items()
        if name != "model" and not name.startswith("_") and parameter.kind != parameter.VAR_KEYWORD
    }


def with_shared(own: Mapping[str, object], analysis: Mapping[str, object]) -> dict[str, object]:
    """A model's own settings, and those that it inherits from `[analysis]`."""
    inherited = ("bootstrap", "interval") if "function" in own else analysis
    shared = {key: analysis[key] for key in inherited if key in analysis}
    return {key: value for key, value in shared.items() if key not in OF_ALL_MODELS} | dict(own)


def model_of(kind: str, settings: Mapping[str, object], true_factors: int) -> Model:
    """The model of any kind but `"function"`."""
    given, classes = dict(settings), classes_of(kind)
    options = {name: one for build in classes for name, one in options_of(build).items()}
    if "n_factors" in options:
        if {"n_factors", "extra_factors"} <= given.keys():
            raise InputError("Give either n_factors or extra_factors.")
        given.setdefault("n_factors", true_factors + cast(int, given.pop("extra_factors", 0)))
    if foreign := given.keys() - options.keys():
        raise InputError(f"{min(foreign)} does not apply where kind is {kind!r}.")
    for name, option in options.items():
        if option.default is option.empty and name not in given:
            raise InputError(f"{name} is required where kind is {kind!r}.")
    if "rotation" in given:
        given["rotation"] = _rotation(given["rotation"], by_block="syntax" in options)
    inner: list[Model] = []
    for build in classes:
        inner = [build(*inner, **{name: given[name] for name in given.keys() & options_of(build)})]
    return inner[0]


def _rotation(setting: object, by_block: bool) -> object:
    """A name, a table of a `Rotation`'s options, or a table with either for each `efa()` block."""
    if not isinstance(setting, dict):
        return None if setting == "none" else setting
    if "criterion" in setting:
        return Rotation(**setting)
    if not by_block:
        raise InputError("rotation.criterion is required.")
    return {block: _rotation(own, by_block=False) for block, own in setting.items()}
