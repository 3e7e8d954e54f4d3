"""Refuses a user's table if it holds a code, such as -99, that nobody has declared.

`Model.data` calls `admitted` for every table. Simulated draws cannot hold codes, and skip it.
"""

import dataclasses
import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data import far_out
from jaxfa.data.meaning import PLAIN, Coding, ColumnCoding, holds
from jaxfa.data.table import Table


def refusal(name: str, values: Iterable[float], place: str) -> InputError:
    """The error for suspect values in a column. It says how to declare them."""
    shown = [f"{value:.10g}" if value.is_integer() else f"{value:.7g}" for value in values]
    given = shown[0] if len(shown) == 1 else f"[{', '.join(shown)}]"
    return InputError(
        f"Column {name!r} holds {' and '.join(shown)} {place}. If that is a "
        f"code for a missing answer, say so with --na {','.join(shown)}, or "
        f"jaxfa.declare(data, na={given}) in Python. If it is an answer, use --real or real=."
    )


def _as_given(column: Array, levels: Sequence[object] | None) -> Array:
    """The numbers behind a column of codes 0, 1, ...; labels that are text have none."""
    if levels is None:
        return column
    known = [level if isinstance(level, numbers.Real) else np.nan for level in levels]
    places = np.where(np.isfinite(column), column, len(levels)).astype(np.intp)
    return np.array([*known, np.nan], np.float64)[places]


def admitted(table: Table, declared: Coding, by_dataset: bool = False) -> Table:
    """Check a user's table for undeclared codes, and return it with its `coding` completed.

    A code raises an error. With `by_dataset`, the datasets of a batch that hold one are set to NaN
    instead, provided that some dataset is free of codes.
    """
    *batch, n, p = table.values.shape
    rows = table.values.reshape(-1, p)
    if table.levels:
        given = [_as_given(rows[:, j], table.levels.get(one)) for j, one in enumerate(table.names)]
        rows = np.stack(given).T
    coding, doubtful = _surveyed(rows, [declared.get(name, PLAIN) for name in table.names])
    columns = ((j, rows[:, j][~coding[j].vouches_for(rows[:, j])]) for j in doubtful)
    found = [
        one
        for one in far_out.find_codes(columns)
        if one.is_blatant or not _are_groups(table.levels.get(table.names[one.column], ()))
    ]
    if not found:
        return dataclasses.replace(table, coding=dict(zip(table.names, coding, strict=True)))
    coded = [np.isin(rows[:, one.column], one.values) for one in found]
    has_codes = np.any(coded, axis=0).reshape(-1, n).any(axis=1)
    if table.has_codes is not None:
        has_codes |= table.has_codes
    # With ordinal items the code has become a category of every dataset, so all are refused.
    if by_dataset and not has_codes.all() and not table.levels:
        values = np.where(has_codes.reshape(*batch, 1, 1), np.nan, table.values)
        return admitted(Table(values, table.names, has_codes=has_codes), declared, by_dataset)
    j, codes, (low, high), *_ = found[0]
    place = f"in {coded[0].sum():,} of {len(rows):,} rows"
    place += f", first in dataset {coded[0].argmax() // n}" if batch else ""
    raise refusal(table.names[j], codes, f"{place}, far from its other values, {low:g} to {high:g}")


def _are_groups(levels: Sequence[object]) -> bool:
    """Whether these levels label groups, which may have any numbers, such as 1, 2 and 50."""
    return not all(isinstance(level, float) for level in levels)


def _surveyed(rows: Array, declared: list[ColumnCoding]) -> tuple[list[ColumnCoding], list[int]]:
    """Each column's coding with its range, and the columns that need a closer look."""
    samples, (lows, highs) = far_out.sample_of(rows), far_out.extremes(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        spreads = far_out.spreads_of(samples, lows, highs)
    coding, doubtful = list(declared), []
    for j, (own, low, high) in enumerate(zip(declared, lows.tolist(), highs.tolist(), strict=True)):
        if own.is_ranked or not low <= high:
            continue
        # Declaring a code removed it, so one that occurs now came from later arithmetic.
        inside = [code for code in own.na if not isinstance(code, str) and low <= code <= high]
        stale = [code for code in inside if holds(rows[:, j], [code]).any()]
        na = tuple(code for code in own.na if code not in stale)
        coding[j] = ColumnCoding(na, own.real, own.categories, (low, high), spreads[j])
        if own.real is not True and (own.real or far_out.may_hold_codes(samples[:, j], low, high)):
            doubtful.append(j)
    return coding, doubtful
