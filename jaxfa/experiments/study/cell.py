"""One condition of a study, and the simulation that its settings describe."""

import contextlib
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NotRequired, TypedDict

import numpy as np

from jaxfa.base.errors import InputError, require_choice
from jaxfa.core.rotation.options import Rotation
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.cutoffs import Cutoff
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.simulation import Trial, require_model_names
from jaxfa.experiments.simulation.summary import CHECK_EVERY
from jaxfa.experiments.simulation.truth.choice import TruthOption
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.study.functions import GENERATOR, ROLES, STATISTIC, Function, Functions, Role
from jaxfa.models.analysis import Analysis
from jaxfa.models.model import Model

FORMAT_VERSION = 2
_FITS_A_TASK = 20_000
_SHORT_DESCRIPTION = {
    "n_factors",
    "items_per_factor",
    "communality",
    "cross_loading",
    "n_cross_loadings",
}
_KINDS = "efa sem mnlfa choose_factors reliability dif_screen score_regression function".split()
_OF_ERRORS = "se", "bootstrap", "interval", "bollen_stine"
_OF_ALL_MODELS = "models", "compare", "statistic"


def _text(settings: object) -> str:
    return json.dumps(settings, sort_keys=True)


def _digest(settings: object) -> str:
    return hashlib.sha256(_text(settings).encode()).hexdigest()[:16]


Label = str | float


class Settings(TypedDict):
    n_obs: int | list[int]
    population: dict[str, object]
    analysis: NotRequired[dict[str, object]]


@dataclass(frozen=True)
class Terms:
    """What holds for all the conditions of a study, from its first run to its last."""

    seed: int
    level: float
    truth: TruthOption = field(default="generating", hash=False)
    functions: Functions = field(default_factory=Functions)
    cutoffs: tuple[Cutoff, ...] = ()
    # A study of format 1 took second-order factors for true ones, and had no other limit for a
    # regression on scores than its generating slopes.
    first_format: int = FORMAT_VERSION


@dataclass(frozen=True)
class Cell:
    labels: dict[str, Label]  # its level in each column of the design
    settings: Settings  # n_obs, population and analysis, without defaults
    stated: Settings  # the same, with the defaults that the config spells out

    # Columns of the output, which a column of the design must not be named.
    RESERVED: ClassVar = frozenset(
        "condition parameter measure value mcse n true generating mean bias relative_bias sd rmse "
        "mean_se coverage power replication status heywood rejection congruence"
        " inadmissible limit index".split()
    )

    @functools.cached_property
    def key(self) -> str:
        return _digest(self.settings)

    def task_size(self, terms: Terms) -> int:
        """Replications in a task. It divides `CHECK_EVERY`, and keeps tasks to a few seconds."""
        fits = sum(
            ((one.bootstrap or 1) + (one.bollen_stine or 0))
            * (200 if one.has_plain_code else min(one.model.effort, 200))
            for one in self.trial(terms).conditions.values()
        )
        return next((size for size in (CHECK_EVERY, 100, 20, 5) if size * fits <= _FITS_A_TASK), 1)

    @property
    def analyses(self) -> dict[str, dict[str, object]]:
        """By the model's name. Each of several has the settings of `[analysis]` and its own."""
        stated = self.stated.get("analysis", {})
        shared = {key: value for key, value in stated.items() if key not in _OF_ALL_MODELS}
        if not isinstance(models := stated.get("models"), list):
            return {ALONE: shared}
        with self.naming("analysis.models"):
            require_model_names([own["name"] for own in models])
        found = {}
        for own in map(dict, models):
            taken = ("bootstrap", "interval") if "function" in own else shared
            name = own.pop("name")
            found[name] = {key: shared[key] for key in taken if key in shared} | own
        return found

    def named_functions(self, functions: Functions) -> list[tuple[Role, str, str]]:
        """Each with its role, and the name of the model that uses it."""
        analyses = self.analyses
        with self.naming("population"):
            found = {
                (ALONE, "population"): functions.named_in(self.stated["population"], [GENERATOR])
            }
        with self.naming("analysis"):
            found[ALONE, "analysis"] = functions.named_in(
                self.stated.get("analysis", {}), [STATISTIC]
            )
            for model, own in analyses.items():
                found[model, "model"] = functions.named_in(own, ROLES.get(_kind_of(own), ()))
        return [(*use, model) for (model, _), uses in found.items() for use in uses.items()]

    def trial(self, terms: Terms) -> Trial:
        own = {
            (role.setting, model): terms.functions.resolved(name)
            for role, name, model in self.named_functions(terms.functions)
        }
        described = dict(self.stated["population"])
        described.pop("generator", None)
        with self.naming("population"):
            generator = _wrapped(
                Generator, own.get(("generator", ALONE)), described.pop("jit", None)
            )
            population = _population(_text(described))
        conditions = {}
        for name, analysis in self.analyses.items():
            analysis |= {key: own[key, name] for key in analysis if (key, name) in own}
            conditions[name] = self._condition(terms, population, generator, analysis, name)
        compare = self.stated.get("analysis", {}).get("compare")
        assert compare is None or isinstance(compare, list)
        with self.naming("analysis"):
            return Trial(conditions, own.get(("statistic", ALONE)), terms.cutoffs, compare)

    def _condition(
        self,
        terms: Terms,
        population: Population,
        generator: object,
        analysis: dict[str, object],
        name: str,
    ) -> Condition:
        errors = {key: analysis.pop(key) for key in _OF_ERRORS if key in analysis}
        # The analysis is no part of the stream, so all analyses see the same draws.
        stream = int(_digest([self.settings["population"], self.settings["n_obs"]]), 16)
        n_factors, truth = population.loadings.shape[1], terms.truth
        if terms.first_format > 1:
            n_factors = population.n_common_factors or n_factors
        elif analysis.get("kind") == "score_regression":
            truth = "generating"
        section = f"analysis.models.{name}" * bool(name)
        with self.naming(section or "analysis"):
            model = _model(analysis, n_factors)
        checked: Callable[..., Condition] = Condition
        with self.naming(section):
            return checked(
                model,
                population,
                self.settings["n_obs"],
                terms.seed,
                (stream,),
                level=terms.level,
                truth=truth,
                generator=generator,
                **errors,
            )

    @contextlib.contextmanager
    def naming(self, section: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            where = f" (in the condition {self})" if self.labels else ""
            raise InputError(f"{section}: " * bool(section) + f"{error}{where}") from None

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return ", ".join(f"{column} = {label}" for column, label in self.labels.items())


@functools.lru_cache(maxsize=256)
def _population(text: str) -> Population:
    settings = json.loads(text)
    builders: dict[str, Callable[..., Population]] = {
        "syntax": Population.from_syntax,
        "cov": Population.from_cov,
    }
    for key in filter(settings.__contains__, builders):
        if foreign := settings.keys() - {key, *inspect.signature(Population).parameters}:
            raise InputError(f"{min(foreign)} does not apply with {key}.")
        return builders[key](**settings)
    n_given = ("communality" in settings) + ("loadings" in settings)
    if n_given > 1 or not (n_given or settings.get("n_factors") == 0):
        raise InputError("Give either loadings or communality, or else syntax or cov.")
    short = settings.keys() & _SHORT_DESCRIPTION
    if not short:
        return Population(**settings)
    if not {"n_factors", "items_per_factor"} <= short:
        raise InputError(
            f"{min(short)} is part of a short description, "
            "which needs n_factors and items_per_factor."
        )
    if "communality" in settings:
        settings["loadings"] = np.sqrt(settings.pop("communality"))
    return Population.simple(**settings)


def _wrapped(
    kind: type[Analysis] | type[Generator], function: Function | None, jit: object
) -> Analysis | Generator | None:
    """`jit` may be said in the config, or in the code by the wrapper itself."""
    if function is None:
        if jit is not None:
            raise InputError("jit applies only beside the name of a function.")
        return None
    if isinstance(function, kind):
        return function if jit is None else kind(function.f, bool(jit))
    return kind(function, jit is not False)


def _model_class(kind: str) -> Callable[..., Model]:
    """A study imports only the model that it runs."""
    if kind == "sem":
        from jaxfa.models.sem.model import SEM

        return SEM
    if kind in ("mnlfa", "dif_screen"):
        from jaxfa.models.mnlfa.model import MNLFA

        return MNLFA
    if kind == "score_regression":
        from jaxfa.models.score_regression import ScoreRegression

        return ScoreRegression
    if kind == "choose_factors":
        from jaxfa.models.retention.model import Retention

        return Retention
    if kind == "reliability":
        from jaxfa.models.reliability import Reliability

        return Reliability
    from jaxfa.models.efa.model import EFA

    return EFA


def _rotation(setting: object, by_block: bool) -> object:
    """A name, a table of a `Rotation`'s options, or a table with either for each `efa()` block."""
    if not isinstance(setting, dict):
        return None if setting == "none" else setting
    if "criterion" in setting:
        return Rotation(**setting)
    if not by_block:
        raise InputError("rotation.criterion is required.")
    return {block: _rotation(own, by_block=False) for block, own in setting.items()}


def _kind_of(settings: Mapping[str, object]) -> str:
    implied = "mnlfa" if "moderators" in settings else "sem" if "syntax" in settings else "efa"
    kind = str(settings.get("kind", "function" if "function" in settings else implied))
    require_choice("kind", kind, list(_KINDS))
    return kind


def _model(settings: dict[str, object], true_factors: int) -> Model:
    kind = _kind_of(settings)
    settings.pop("kind", None)
    if kind == "function":
        function, jit = settings.pop("function", None), settings.pop("jit", None)
        if settings:
            raise InputError(f"{min(settings)} does not apply where kind is 'function'.")
        if not callable(function):
            raise InputError("function is required where kind is 'function'.")
        own = _wrapped(Analysis, function, jit)
        assert isinstance(own, Analysis)
        return own
    if kind in ("efa", "reliability"):
        if {"n_factors", "extra_factors"} <= settings.keys():
            raise InputError("Give either n_factors or extra_factors.")
        extra = settings.pop("extra_factors", 0)
        assert isinstance(extra, int)
        settings.setdefault("n_factors", true_factors + extra)
    screening = {
        key: settings.pop(key)
        for key in ("anchors", "correction")
        if kind == "dif_screen" and key in settings
    }
    build = _model_class(kind)
    known = inspect.signature(build).parameters
    if foreign := settings.keys() - known.keys():
        raise InputError(f"{min(foreign)} does not apply where kind is {kind!r}.")
    lacking = [
        key for key, one in known.items() if one.default is one.empty and key not in settings
    ]
    if lacking:
        raise InputError(f"{lacking[0]} is required where kind is {kind!r}.")
    if "rotation" in settings:
        settings["rotation"] = _rotation(settings["rotation"], by_block=kind == "sem")
    model = build(**settings)
    if kind == "dif_screen":
        from jaxfa.models.mnlfa.screen import DIFScreen

        screen: Callable[..., Model] = DIFScreen
        return screen(model, **screening)
    return model
