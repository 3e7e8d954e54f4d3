"""The settings that each table of a study's config may hold, and the check of a table.

The settings of a population or a model are the arguments of its class, so a new option needs no
edit here. Only the settings that exist nowhere but in a config are spelt out.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, cast

from pydantic import Field

from jaxfa.base.errors import InputError, suggestion
from jaxfa.base.limits import MAX_DATASETS
from jaxfa.core.rotation.options import Rotation
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.groups import SampleSize
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.study.cell import Settings
from jaxfa.experiments.study.kinds import (
    KINDS,
    OF_ERRORS,
    classes_of,
    kind_of,
    options_of,
    with_shared,
)
from jaxfa.experiments.study.setting import Setting

Values = dict[str, object]
_Table = Mapping[str, Setting]
_Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The plain settings at the top level of a config."""

    n_replications: Annotated[int, Field(ge=2, le=MAX_DATASETS)]
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    target_mcse: Annotated[float, Field(gt=0)] | None = None
    level: _Share = 0.95
    save_replicates: bool = False
    focus: Sequence[str] = ()


CONDITION = {
    "n_obs": Setting(SampleSize),
    "population": Setting(Values),
    "analysis": Setting(Values),
}
_RUN_ONLY = {"truth": Setting(object), "cutoffs": Setting(object), "vary": Setting(Values)}
_POPULATION_ONLY = {
    "communality": Setting(_Share | list[_Share]),
    "generator": Setting(str),
    "jit": Setting(bool),
}
_MODEL_ONLY = {
    "kind": Setting(str),
    "extra_factors": Setting(int, 0),
    "function": Setting(str),
    "jit": Setting(bool),
}
_ANALYSIS_ONLY = {
    "models": Setting(list[Values]),
    "compare": Setting(list[list[str]]),
    "statistic": Setting(str),
}
_NAME = {"name": Setting(str)}  # of one of several models

# A condition's checkpoint and random stream are keyed by its settings other than defaults. For
# these settings, stored studies have another default than the class has, or none. Changing an
# entry, or the default of a class without adding an entry, would orphan their checkpoints.
_STORED_DEFAULTS = {
    "cross_loading": 0,
    "n_cross_loadings": 1,
    "factor_correlation": 0,
    "missing_rate": 0,
    "missing_mechanism": "mcar",
    "rmsea": 0,
    "model_error_seed": 0,
    "interval": "percentile",
    "estimator": "ml",
    "ordered": False,
    **dict.fromkeys(["n_factors", "method", "rules", "moderators"]),
}


class _Checked(NamedTuple):
    stated: Values  # as they were written, which is how the classes get them
    converted: Values  # in their settings' types
    distinct: Values  # the converted ones that are no defaults


def checked_run(given: Mapping[str, object]) -> Values:
    """The top level of a config, without the settings that make a condition."""
    return _checked(given, _run_table(), "", required=["n_replications"]).converted


def checked_condition(given: Mapping[str, object]) -> tuple[Settings, Settings]:
    """A condition's settings without their defaults, and as they were stated."""
    top = _checked(given, CONDITION, "", required=["n_obs", "population"]).converted
    population = _checked(cast(Values, top["population"]), _population_table(), "population.")
    analysis = _checked_analysis(cast(Values, top.get("analysis", {})))
    n_obs = cast(int | list[int], top["n_obs"])
    settings = Settings(n_obs=n_obs, population=population.distinct)
    if analysis.distinct:
        settings["analysis"] = analysis.distinct
    return settings, Settings(n_obs=n_obs, population=population.stated, analysis=analysis.stated)


def is_setting(section: str, name: str) -> bool:
    if section == "population":
        return name in _population_table()
    return name in _ANALYSIS_ONLY or any(name in _model_table(kind) for kind in KINDS)


def _checked_analysis(given: Values) -> _Checked:
    shared = _without_none(given)
    listed = _ANALYSIS_ONLY["models"].converted(shared.get("models", []), "analysis.models")
    models = [_without_none(own) for own in cast(list[Values], listed)]
    try:
        kinds = sorted({kind_of(with_shared(own, shared)) for own in models or [{}]})
    except InputError as error:
        raise InputError(f"analysis: {error}") from None
    table = _model_table(*kinds)
    if {key for one in (shared, *models) for key in one} - {*table, *_ANALYSIS_ONLY, *_NAME}:
        # A setting of another kind passes here. The model refuses it, and names the condition.
        table = _model_table(*KINDS) | table
    checked = _checked(shared, table | _ANALYSIS_ONLY, "analysis.")
    if models:
        each = [_checked(own, table | _NAME, "analysis.models.", ["name"]) for own in models]
        checked.stated["models"] = [own.stated for own in each]
        # A model's defaults count, since they may override a shared setting.
        checked.distinct["models"] = [own.converted for own in each]
    return checked


def _checked(
    given: Mapping[str, object], table: _Table, prefix: str, required: Sequence[str] = ()
) -> _Checked:
    """An error names the setting at fault, after `prefix`."""
    for name in given:
        if name not in table:
            known = _all_names()
            hint = " It belongs in another table." if name in known else suggestion(name, known)
            raise InputError(f"{prefix}{name}: there is no such setting.{hint}")
    checked = _Checked(_without_none(given), {}, {})
    for name in required:
        if name not in checked.stated:
            raise InputError(f"{prefix}{name}: this setting is required.")
    for name, value in checked.stated.items():
        converted = distinct = table[name].converted(value, prefix + name)
        if name == "rotation":
            converted, distinct = _checked_rotation(value, f"{prefix}{name}.")
        checked.converted[name] = converted
        if distinct != _STORED_DEFAULTS.get(name, table[name].default):
            checked.distinct[name] = distinct
    return checked


def _checked_rotation(given: object, prefix: str, by_block: bool = True) -> tuple[object, object]:
    """A rotation with and without its defaults. A table without a criterion is by `efa()` block."""
    if not isinstance(given, dict):
        return given, given
    options = _table_of([Rotation])
    if "criterion" in given or not by_block:
        checked = _checked(given, options, prefix, required=["criterion"])
        return checked.converted, checked.distinct
    each = {
        block: _checked_rotation(own, f"{prefix}{block}.", by_block=False)[0]
        for block, own in given.items()
    }
    return each, each


def _without_none(values: Mapping[str, object]) -> Values:
    return {name: value for name, value in values.items() if value is not None}


def _all_names() -> list[str]:
    tables = _run_table(), _population_table(), _model_table(*KINDS), _table_of([Rotation])
    return [name for table in (*tables, CONDITION, _ANALYSIS_ONLY, _NAME) for name in table]


def _run_table() -> dict[str, Setting]:
    return _table_of([RunSettings]) | _RUN_ONLY


@functools.cache
def _population_table() -> dict[str, Setting]:
    builders = Population, Population.simple, Population.from_syntax, Population.from_cov
    return _table_of(builders) | _POPULATION_ONLY


@functools.cache
def _model_table(*kinds: str) -> dict[str, Setting]:
    of_errors = {name: Setting.of([options_of(Condition)[name]]) for name in OF_ERRORS}
    classes = [build for kind in kinds for build in classes_of(kind)]
    return _table_of(classes) | of_errors | _MODEL_ONLY


def _table_of(builders: Iterable[Callable[..., object]]) -> dict[str, Setting]:
    by_name = collections.defaultdict(list)
    for build in builders:
        for name, argument in options_of(build).items():
            by_name[name].append(argument)
    return {name: Setting.of(arguments) for name, arguments in by_name.items()}
