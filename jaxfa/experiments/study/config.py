"""Reads and checks a study's TOML, and crosses its settings into conditions."""

import itertools
import json
import math
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from jaxfa.base.errors import InputError
from jaxfa.data.files.writing import FileName
from jaxfa.experiments.simulation.cutoffs import Cutoff, parse_cutoffs
from jaxfa.experiments.simulation.population_options import GOVERNED_BY
from jaxfa.experiments.simulation.truth.choice import TruthOption, require_truth
from jaxfa.experiments.study.cell import Cell, Label, Terms
from jaxfa.experiments.study.fingerprint import Fingerprints, fingerprints
from jaxfa.experiments.study.functions import Functions
from jaxfa.experiments.study.schema import (
    CONDITION,
    RunSettings,
    Values,
    checked_condition,
    checked_run,
    is_setting,
)

MAX_CONDITIONS = 10_000
_MAX_BYTES = 2**24
_SECTIONS = "population", "analysis"


@dataclass(frozen=True)
class Config(RunSettings):
    given: dict[str, object]
    truth: TruthOption | None  # `None` leaves it to the folder, or else to the default
    cells: list[Cell]
    functions: Functions
    cutoffs: tuple[Cutoff, ...]

    @property
    def terms(self) -> Terms:
        """The terms of a new study. A study that resumes takes some from its folder."""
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
    fixed = {key: value for key, value in given.items() if key in CONDITION}
    run = checked_run({key: value for key, value in given.items() if key not in fixed})
    cells = _crossed(fixed, cast(Values, run.pop("vary", {})))
    truth = require_truth(run.pop("truth")) if "truth" in run else None
    cutoffs = parse_cutoffs(run.pop("cutoffs", None))
    build: Callable[..., Config] = Config
    return build(given, truth, cells, functions, cutoffs, **run)


def _crossed(fixed: Values, vary: Values) -> list[Cell]:
    """A condition for each combination of the levels under `[vary]`."""
    axes = _axes(vary)
    if (count := math.prod(len(levels) for levels in axes.values())) > MAX_CONDITIONS:
        raise InputError(
            f"vary: the design has {count:,} conditions; the limit is {MAX_CONDITIONS:,}."
        )
    cells: dict[str, Cell] = {}
    # A detail such as missing_mechanism is refused without its amount, missing_rate. Where only
    # some levels set the amount, the others therefore get an amount of zero.
    varied = {path[-1] for levels in axes.values() for _, changes in levels for path in changes}
    amounts: dict[str, object] = {
        amount: 0
        for detail, amount in GOVERNED_BY.items()
        if amount in varied and detail in varied | _keys_of(fixed.get("population"))
    }
    for levels in itertools.product(*axes.values()):
        settings, stated = checked_condition(_merged(fixed, [changes for _, changes in levels]))
        stated["population"] = amounts | stated["population"]
        if "model" in axes and "models" in stated.get("analysis", {}):
            raise InputError("vary: the column model names the models, so rename your own.")
        labels = dict(zip(axes, (label for label, _ in levels), strict=True))
        cell = Cell(labels, settings, stated)
        if cell.key in cells:
            raise InputError(
                f"vary: the conditions ({cells[cell.key]}) and ({cell}) have the same settings."
            )
        cells[cell.key] = cell
    return list(cells.values())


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
    """A level's label, and the settings that it makes.

    A table changes several settings together if it has a name, or is listed under an invented key.
    """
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
        and (isinstance(level.get("name"), str) or not is_setting(*path))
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
