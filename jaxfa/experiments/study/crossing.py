"""Crosses the lists under a config's `[vary]` into the conditions of a study."""

import itertools
import json
import math

from jaxfa.base.errors import InputError
from jaxfa.experiments.simulation.population_options import GOVERNED_BY
from jaxfa.experiments.study.cell import Cell, Label
from jaxfa.experiments.study.schema import (
    Values,
    checked_condition,
    is_setting,
)

MAX_CONDITIONS = 10_000
_SECTIONS = "population", "analysis"


def crossed(fixed: Values, vary: Values) -> list[Cell]:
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
