"""Values that are not answers: declaring them, and refusing those that nobody has declared.

- A reader ends with `declare(frame_or_table, na=..., real=...)`. The result carries the codes into
  the fit and its scorer. `as_table(frame)` keeps them, and the levels of ordered categoricals.
- `admitted` checks a user's table, and completes its `coding`. `Model.data` calls it, and
  simulated draws do not.
- `Cleaner` applies a fit's `coding` to new rows. Scorers call it; see `Scorer.declare`.
"""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data import far_out, frames
from jaxfa.data.meaning import (
    OUT_OF_RANGE_ADVICE,
    PLAIN,
    Coding,
    ColumnCoding,
    Label,
    Strays,
    as_label,
    holds,
    merged,
    row_number,
)
from jaxfa.data.table import Table, as_table, positions_of

if TYPE_CHECKING:
    import pandas as pd

_Values = Label | Iterable[Label] | None
Declared = _Values | Mapping[str, _Values]  # for every column, or by column


def declarations(names: Sequence[str], na: Declared, real: Declared) -> Coding:
    """Check the options `na` and `real`, and return the coding that they give each column."""

    def by_column(option: str, given: Declared) -> Mapping[str, tuple[Label, ...] | Literal[True]]:
        if not isinstance(given, Mapping):
            return dict.fromkeys(names, _listed(option, given))
        positions_of(list(map(str, given)), names)
        return {str(name): _listed(option, values) for name, values in given.items()}

    missing, answers = by_column("na", na), by_column("real", real)
    codes = {name: own for name, own in missing.items() if own is not True}
    coding = {name: ColumnCoding(codes.get(name, ()), answers.get(name, ())) for name in names}
    for own in coding.values():
        if own.real is not True and (both := set(own.na) & set(own.real)):
            raise InputError(f"{both.pop()!r} cannot be both missing and real.")
    return {name: own for name, own in coding.items() if own != PLAIN}


def _listed(option: str, given: object) -> tuple[Label, ...] | Literal[True]:
    """One value of `na` or `real` as a tuple of labels, or `True` for `real="all"`."""
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given) if several else [given]  # type: ignore[call-overload]
    if option == "real" and any(value is True or value == "all" for value in values):
        return True
    labels = tuple(dict.fromkeys(map(as_label, values)))
    if any(isinstance(v, bool) or not isinstance(v, str | numbers.Real) for v in values) or (
        option == "real" and any(isinstance(label, str) for label in labels)
    ):
        allowed = "numbers, or 'all'" if option == "real" else "numbers or words"
        raise InputError(f"{option} takes {allowed}, not {given!r}.")
    return labels


@overload
def declare(
    data: "pd.DataFrame", *, na: Declared = ..., real: Declared = ...
) -> "pd.DataFrame": ...


@overload
def declare(data: Table | Array, *, na: Declared = ..., real: Declared = ...) -> Table: ...
@overload
def declare(
    data: object, *, na: Declared = ..., real: Declared = ...
) -> "pd.DataFrame | Table": ...
def declare(data: object, *, na: Declared = None, real: Declared = None) -> "pd.DataFrame | Table":
    """Say which values are codes for missing answers, and which outlying ones are real.

    Returns a copy of the data: a pandas frame for any frame, and for an array a table that every
    model and scorer takes. A fit of that copy, and the fit's scorer, keep the codes.

    Args:
        na: A number or word that stands for a missing answer, a list of them, or a dict of either
            by column. Those cells become NaN.
        real: Outlying numbers that are real answers, given in the same way. `"all"` accepts every
            value.
    """
    if frames.is_frame(data):
        frame = frames.as_pandas(data)
        keys = dict(zip(frames.require_names(frame.columns), frame.columns, strict=True))
        added = declarations(list(keys), na, real)
        for name in (name for name in added if added[name].na):
            frame[keys[name]] = frames.without_codes(frame[keys[name]], added[name].na)
        frames.keep_declared(frame, merged(frames.declared_in(data), added))
        return frame
    table = as_table(data)
    added, values = declarations(table.names, na, real), table.values
    for j, name in enumerate(table.names):
        if name in added and not table.coding.get(name, PLAIN).is_ranked:
            coded = holds(values[..., j], added[name].na)
            if coded.any():
                values = values.astype(np.float64, copy=values is table.values)
                values[coded, j] = np.nan
    return dataclasses.replace(table, values=values, coding=merged(table.coding, added))


def _refusal(name: str, values: Iterable[float], place: str) -> InputError:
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
    raise _refusal(
        table.names[j], codes, f"{place}, far from its other values, {low:g} to {high:g}"
    )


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


Ends = Mapping[str, tuple[float, float]]


def firm_ends(coding: Coding) -> Ends:
    """The lowest and highest possible answer of each item that is a rating scale.

    An item on which nobody chose an extreme answer borrows it from items that share its other end.
    """
    ranges = {
        name: own.range
        for name, own in coding.items()
        if own.range and own.spread == "scale" and not own.is_ranked
    }

    def widest(low: float, high: float) -> tuple[float, float]:
        alike = np.array([one for one in set(ranges.values()) if one[0] == low or one[1] == high])
        return alike.min(), alike.max()

    return {name: widest(*own) for name, own in ranges.items() if coding[name].real is not True}


class Cleaner:
    """Makes a fit's missing codes NaN in new rows, and refuses far-out values.

    It also refuses whole numbers beyond the `ends` of a column.
    Columns of ranked categories must hold their `ColumnCoding.ranks` already.
    """

    def __init__(self, names: Sequence[str], coding: Coding, ends: Ends | None = None) -> None:
        self.names = names
        found = (coding.get(name, PLAIN) for name in names)
        self.columns = [PLAIN if own.is_ranked else own for own in found]
        self.least, self.most = np.array([*map(far_out.ordinary_limits, self.columns)]).T
        self.ends = np.array([(ends or {}).get(name, (-np.inf, np.inf)) for name in names])
        self.least = np.maximum(self.least, self.ends[:, 0] - 1)
        self.most = np.minimum(self.most, self.ends[:, 1] + 1)
        for j, own in enumerate(self.columns):  # so that no code lies between the limits
            centre = np.mean(own.range or 0)
            for code in (code for code in own.na if not isinstance(code, str)):
                slack = 1e-6 * abs(code)
                if code < centre:
                    self.least[j] = max(self.least[j], code + slack)
                else:
                    self.most[j] = min(self.most[j], code - slack)
        self.shared = least, most = self.least.max(), self.most.min()
        fitted = (own.range for own in self.columns if own.range)
        self.on_one_scale = all(least < low and high < most for low, high in fitted)

    def __call__(
        self, rows: Array, first_row: int | Array = 0, strays: Strays | None = None
    ) -> Array:
        """Clean `(n, p)` rows. They are copied only if they change.

        Messages number the rows from `first_row`, which may also be an array of row numbers. Given
        `strays`, a value that would be refused becomes NaN instead, and is counted there.
        """
        if not rows.size or self.shared == (-np.inf, np.inf):
            return rows
        least, most = self.shared
        if len(rows) < 64:
            plain = not ((rows <= self.least) | (rows >= self.most)).any()
        else:  # if the items share a scale, the extremes of the whole table suffice
            plain = (
                self.on_one_scale
                and least < np.fmin.reduce(rows, None)
                and np.fmax.reduce(rows, None) < most
            )
        if plain:
            return rows
        cleaned, (low, high) = rows, far_out.extremes(rows)
        for j in np.flatnonzero((low <= self.least) | (high >= self.most)).tolist():
            own = self.columns[j]
            if (coded := holds(rows[:, j], own.na)).any():
                cleaned = cleaned.astype(np.float64, copy=cleaned is rows)
                cleaned[coded, j] = np.nan
            column, (bottom, top) = cleaned[:, j], self.ends[j]
            far = far_out.is_far(column, own)
            beyond = ((column < bottom) | (column > top)) & np.isfinite(column)
            if beyond.any():
                beyond &= (column == np.rint(column)) & ~own.vouches_for(column)
            if not len(places := np.flatnonzero(far | beyond)):
                continue
            numbers = row_number(first_row, places)
            if strays is None:
                raise self._stray(j, float(column[places[0]]), numbers[0], far[places[0]])
            strays.add(self.names[j], numbers)
            cleaned = cleaned.astype(np.float64, copy=cleaned is rows)
            cleaned[places, j] = np.nan
        return cleaned

    def _stray(self, j: int, value: float, row: int, is_far: bool) -> InputError:
        fitted = "the fitted values, {:g} to {:g}".format(*self.columns[j].range or ())
        where = f"in row {row}, {'far from' if is_far else 'outside'} {fitted}"
        return InputError(f"{_refusal(self.names[j], [value], where)} {OUT_OF_RANGE_ADVICE}")
