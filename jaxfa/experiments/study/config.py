"""Reads and checks a study's TOML, and crosses its settings into conditions."""

import itertools
import json
import math
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxfa.base.errors import InputError, suggestion
from jaxfa.base.limits import MAX_DATASETS
from jaxfa.data.files.writing import FileName
from jaxfa.experiments.simulation.cutoffs import Cutoff, parse_cutoffs
from jaxfa.experiments.simulation.population_options import GOVERNED_BY
from jaxfa.experiments.simulation.truth.choice import TruthOption, require_truth
from jaxfa.experiments.study.cell import Cell, Label, Settings, Terms
from jaxfa.experiments.study.fingerprint import Fingerprints, fingerprints
from jaxfa.experiments.study.functions import Functions

MAX_CONDITIONS = 10_000
_MAX_BYTES = 2**24

_Numbers = float | list[float]
_ByVariable = _Numbers | dict[str, float]
_Matrix = list[list[float]]
_Share = Annotated[float, Field(gt=0, lt=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Population(_Table):
    loadings: _Numbers | _Matrix | None = None
    communality: _Share | list[_Share] | None = None
    n_factors: int | None = None
    items_per_factor: int | None = None
    cross_loading: float = 0
    n_cross_loadings: int = 1
    factor_correlation: float | _Matrix = 0
    uniquenesses: _Numbers | _Matrix | None = None
    cov: _Matrix | None = None
    skewness: _ByVariable = 0
    kurtosis: _ByVariable = 0
    nonnormal: str | None = None
    t_df: float | None = None
    thresholds: list[float] | _Matrix | dict[str, _Numbers] | None = None
    binary: list[str] | dict[str, float] | None = None
    missing_rate: _ByVariable = 0
    missing_mechanism: str = "mcar"
    missing_cause: str | dict[str, str] | None = None
    missing_ratio: float | None = None
    rmsea: float = 0
    rmsea_of: str | None = None
    model_error_seed: int = 0
    names: list[str] | None = None
    factor_names: list[str] | None = None
    syntax: str | None = None
    means: _ByVariable = 0
    groups: int | list[dict[str, object]] | None = None
    group_sizes: list[float] | None = None
    group_name: str | None = None
    moderators: dict[str, str] | None = None
    moderation: dict[str, dict[str, dict[str, float]]] | None = None
    generator: str | None = None
    jit: bool | None = None


class _Rotation(_Table):
    criterion: str
    oblique: bool | None = None
    normalize: bool | None = None
    n_starts: int | str = "auto"
    kappa: float | None = None
    gamma: float | None = None
    delta: float | None = None
    power: float | None = None
    normalize_target: bool | None = None
    literal_target: bool | None = None
    target: _Matrix | None = None


class _Model(_Table):
    kind: str | None = None
    n_factors: int | None = None
    extra_factors: int = 0
    method: str | None = None
    rotation: _Rotation | str | dict[str, _Rotation | str] = "oblimin"
    missing: str = "listwise"
    n_starts: int | str = "auto"
    min_uniqueness: float = 0.005
    se: str | None = None
    bootstrap: int | None = None
    interval: str | list[str] = "percentile"
    bollen_stine: int | None = None
    max_factors: int = 8
    rules: list[str] | None = None
    eigenvalues: str = "components"
    null: str | None = None
    n_draws: int = 1000
    percentile: float = 95
    correlation: str = "pearson"
    smooth: bool = False
    syntax: str | None = None
    estimator: str | None = None
    std_lv: bool = False
    meanstructure: bool | None = None
    orthogonal: bool = False
    growth: bool = False
    fixed_x: bool | None = None
    likelihood: str = "normal"
    group: str | None = None
    group_equal: list[str] = []
    group_partial: list[str] = []
    ordered: list[str] | bool = False
    parameterization: str = "delta"
    weights: str | None = None
    cluster: str | None = None
    moderators: list[str] | None = None
    dif: list[str] | str = []
    impact: bool = True
    moderation: dict[str, dict[str, list[str]]] | None = None
    centres: float | dict[str, float] | None = None
    n_nodes: int | None = None
    anchors: list[str] = []
    correction: str = "holm"
    scores: str = "regression"
    croon: bool = False
    function: str | None = None
    jit: bool | None = None


class _NamedModel(_Model):
    name: str


class _Analysis(_Model):
    models: list[_NamedModel] | None = None
    compare: list[list[str]] | None = None
    statistic: str | None = None


class _Condition(_Table):
    n_obs: int | list[int]
    population: _Population
    analysis: _Analysis = _Analysis()

    def settings(self, **leaving_out: bool) -> Settings:
        dump: Callable[..., object] = self.model_dump
        return cast(Settings, dump(**leaving_out))


class _Run(_Table):
    seed: int = Field(0, ge=0, lt=2**63)
    n_replications: int = Field(ge=2, le=MAX_DATASETS)
    target_mcse: float | None = Field(None, gt=0)
    level: float = Field(0.95, gt=0, lt=1)
    truth: object = None
    save_replicates: bool = False
    focus: list[str] = []
    cutoffs: object = None
    vary: dict[str, object] = {}


_SECTIONS: dict[str, type[_Table]] = {"population": _Population, "analysis": _Analysis}
_T = TypeVar("_T", bound=_Table)


@dataclass(frozen=True)
class Config:
    given: dict[str, object]
    seed: int
    n_replications: int
    target_mcse: float | None
    level: float
    truth: TruthOption | None  # `None` leaves it to the folder, or else to the default
    save_replicates: bool
    focus: list[str]
    cells: list[Cell]
    functions: Functions
    cutoffs: tuple[Cutoff, ...]

    @property
    def terms(self) -> Terms:
        """Of a new study."""
        return Terms(
            self.seed, self.level, self.truth or "generating", self.functions, self.cutoffs
        )

    def for_one_run(self) -> "Config":
        """With only the functions that it names, since those are sent to the workers."""
        names = {name for cell in self.cells for _, name, _ in cell.named_functions(self.functions)}
        return replace(self, functions=self.functions.for_one_run(names))

    def fingerprints(self, stored: Collection[str] = ()) -> Fingerprints:
        return fingerprints(self.cells, self.terms, stored)


def read_toml(path: FileName) -> dict[str, object]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES // 2**20} MiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except RecursionError:
        raise InputError("its lists are nested too deeply") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"this is not valid TOML in UTF-8: {error}") from None


def parse(given: dict[str, object], functions: Functions) -> Config:
    fixed = {key: value for key, value in given.items() if key in _Condition.model_fields}
    run = _validated(_Run, {key: value for key, value in given.items() if key not in fixed})
    axes = _axes(run.vary)
    if (count := math.prod(len(levels) for levels in axes.values())) > MAX_CONDITIONS:
        raise InputError(
            f"vary: the design has {count:,} conditions; the limit is {MAX_CONDITIONS:,}."
        )
    cells: dict[str, Cell] = {}
    # An amount that some levels set is zero in the others, so its details may be fixed for all.
    varied = {path[-1] for levels in axes.values() for _, changes in levels for path in changes}
    amounts: dict[str, object] = {
        amount: 0
        for detail, amount in GOVERNED_BY.items()
        if amount in varied and detail in varied | _keys_of(fixed.get("population"))
    }
    for levels in itertools.product(*axes.values()):
        merged = _merged(fixed, [changes for _, changes in levels])
        # Without defaults, a condition keeps its identity when later versions add settings.
        checked = _validated(_Condition, merged)
        stated = checked.settings(exclude_unset=True, exclude_none=True)
        stated["population"] = amounts | stated["population"]
        labels = dict(zip(axes, (label for label, _ in levels), strict=True))
        settings = checked.settings(exclude_defaults=True)
        if {"syntax", "rotation"} <= _keys_of(stated.get("analysis")):  # an SEM has another default
            settings["analysis"]["rotation"] = stated["analysis"]["rotation"]
        if checked.analysis.models is not None:
            if "model" in axes:
                raise InputError("vary: the column model names the models, so rename your own.")
            # A default there may override a shared setting.
            settings["analysis"]["models"] = stated["analysis"]["models"]
        cell = Cell(labels, settings, stated)
        if cell.key in cells:
            raise InputError(
                f"vary: the conditions ({cells[cell.key]}) and ({cell}) have the same settings."
            )
        cells[cell.key] = cell
    return Config(
        given,
        run.seed,
        run.n_replications,
        run.target_mcse,
        run.level,
        None if run.truth is None else require_truth(run.truth),
        run.save_replicates,
        run.focus,
        list(cells.values()),
        functions,
        parse_cutoffs(run.cutoffs),
    )


def _keys_of(table: object) -> set[str]:
    return set(table) if isinstance(table, dict) else set()


_Changes = dict[tuple[str, ...], object]


def _axes(vary: dict[str, object]) -> dict[str, list[tuple[Label, _Changes]]]:
    """For each column of the design, its levels: a label, and the settings that it makes."""
    listed: _Changes = {}
    for key, value in vary.items():
        if key in _SECTIONS and isinstance(value, dict):
            listed |= {(key, inner): levels for inner, levels in value.items()}
        elif key == "n_obs" or (key not in _SECTIONS and _spans_sections(value)):
            listed[(key,)] = value
        else:
            raise InputError(
                f"vary.{key}: [vary] takes n_obs, the tables [vary.population] and "
                "[vary.analysis], and lists of tables with a name and any of those three."
            )
    axes = {}
    for path, levels in listed.items():
        if not isinstance(levels, list) or not levels:
            raise InputError(f"vary.{'.'.join(path)}: give a list of the values to cross.")
        shared = sum(other[-1] == path[-1] for other in listed) > 1
        column = "_".join(path) if shared or path[-1] in Cell.RESERVED else path[-1]
        axes[column] = [_level(path, level) for level in levels]
        if len({str(label) for label, _ in axes[column]}) < len(levels):
            raise InputError(f"vary.{'.'.join(path)}: a value or name is listed twice.")
    return axes


def _spans_sections(levels: object) -> bool:
    return isinstance(levels, list) and all(
        isinstance(level, dict)
        and "name" in level
        and all(
            key in ("name", "n_obs") or (key in _SECTIONS and isinstance(value, dict))
            for key, value in level.items()
        )
        for level in levels
    )


def _level(path: tuple[str, ...], level: object) -> tuple[Label, _Changes]:
    """A table under a name that is no setting changes several settings together."""
    changes: _Changes
    if isinstance(level, dict) and len(path) == 1 and path != ("n_obs",):
        changes = {
            (part, key): own for part in _SECTIONS for key, own in level.get(part, {}).items()
        }
        changes |= {("n_obs",): level["n_obs"]} if "n_obs" in level else {}
        return _label(level["name"]), changes
    if (
        isinstance(level, dict)
        and len(path) == 2
        and path[1] not in _SECTIONS[path[0]].model_fields
    ):
        changes = {(path[0], key): value for key, value in level.items() if key != "name"}
        return _label(level.get("name", level)), changes
    return _label(level), {path: level}


def _label(value: object) -> Label:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_label(item)}" for key, item in value.items())
    return value if isinstance(value, str | int | float) else json.dumps(value, default=str)


def _merged(fixed: dict[str, object], all_changes: list[_Changes]) -> dict[str, object]:
    merged: dict[str, object] = {
        key: dict(value) if isinstance(value, dict) else value for key, value in fixed.items()
    }
    for (*section, key), value in (item for changes in all_changes for item in changes.items()):
        table = merged.setdefault(section[0], {}) if section else merged
        if not isinstance(table, dict):
            raise InputError(f"{section[0]}: this must be a table, [{section[0]}].")
        if key in table:
            raise InputError(
                f"{'.'.join([*section, key])}: this is set twice. "
                "What [vary] sets must be set nowhere else."
            )
        table[key] = value
    return merged


def _validated(schema: type[_T], values: dict[str, object]) -> _T:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    tables = (_Run, _Condition, _Population, _Analysis, _NamedModel, _Rotation)
    known = [key for table in tables for key in table.model_fields]
    path = [part for part in first["loc"][:-1] if part in known]
    last = first["loc"][-1]
    key = ".".join(
        map(str, [*path, last] if last in known or first["type"] == "extra_forbidden" else path)
    )
    if first["type"] == "extra_forbidden":
        hint = " It belongs in another table." if last in known else suggestion(last, known)
        raise InputError(f"{key}: there is no such setting.{hint}")
    if first["type"] == "missing":
        raise InputError(f"{key}: this setting is required.")
    hint = " To cross values, list them under [vary]." if isinstance(first["input"], list) else ""
    raise InputError(f"{key}: {first['msg'].lower()}, not {str(first['input'])[:60]}.{hint}")
