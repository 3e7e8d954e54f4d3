"""New rows on their way to a rule: codes become NaN, and values out of range are found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data.cleaning import Cleaner, firm_ends
from jaxfa.data.far_out import is_far
from jaxfa.data.meaning import OUT_OF_RANGE_ADVICE, PLAIN, Coding, Strays, holds, row_number

OutOfRange = Literal["stop", "missing", "allow"]

# A span or an array of row numbers -> those rows, `(rows, p)`
RowReader = Callable[[slice | Array], Array]


class Admission:
    """The columns that have `levels` become codes from 0."""

    def __init__(
        self,
        names: Sequence[str],
        coding: Coding,
        covariates: Sequence[str],
        levels: Mapping[int, tuple[float, ...]],
        allows: bool,
    ) -> None:
        self.names, self.allows = names, allows
        self.ordinal = list(levels)
        self.columns = [coding.get(names[j], PLAIN) for j in levels]
        self.levels = np.full((len(levels), max(map(len, levels.values()), default=0)), np.nan)
        for row, own, column in zip(self.levels, levels.values(), self.columns, strict=True):
            row[: len(own)] = own
            row[holds(row, () if column.is_ranked else column.na)] = np.nan
        coded = {names[j] for j in levels}
        plain = {name: own for name, own in coding.items() if name not in coded}
        items = {name: own for name, own in plain.items() if name not in covariates}
        self.cleaner = Cleaner(names, plain, {} if allows else firm_ends(items))

    def __call__(self, rows: Array, first_row: int | Array, strays: Strays | None) -> Array:
        rows = self.cleaner(rows.astype(np.float64, copy=False), first_row, strays)
        if not self.ordinal:
            return rows
        columns = rows.T.copy()
        answers = columns[self.ordinal]
        ranks = np.zeros(answers.shape, np.uint8)
        for rank, level in enumerate(self.levels.T, 1):
            ranks += (answers == level[:, None]).view(np.uint8) * np.uint8(rank)
        unknown = (ranks == 0) & ~np.isnan(answers)
        for i in np.flatnonzero(unknown.any(axis=1)).tolist():
            places = np.flatnonzero(unknown[i])
            numbers = row_number(first_row, places)
            ranks[i, places] = self._of_unknown(i, answers[i, places], numbers, strays)
        columns[self.ordinal] = np.r_[np.nan, : self.levels.shape[1]].take(ranks)
        return columns.T

    def _of_unknown(self, i: int, values: Array, rows: Array, strays: Strays | None) -> Array:
        """The ranks of values that are no fitted category of an item; 0 stands for missing."""
        name, own, levels = self.names[self.ordinal[i]], self.columns[i], self.levels[i]
        ranks, stray = np.zeros(len(values), int), ~holds(values, () if own.is_ranked else own.na)
        if self.allows:
            near = stray & np.isfinite(values) & ~is_far(values, own)
            ranks[near & (values < np.nanmin(levels))] = 1 + np.nanargmin(levels)
            ranks[near & (values > np.nanmax(levels))] = 1 + np.nanargmax(levels)
            stray &= ranks == 0
        if stray.any() and strays is None:
            given = [values[stray][0], *levels[~np.isnan(levels)]]
            shown = [own.categories[int(x) - 1] if own.is_ranked else f"{x:.10g}" for x in given]
            raise InputError(
                f"Column {name!r} holds {shown[0]} in row {rows[stray][0]}, which is none of its "
                f"fitted categories: {quoted(shown[1:], 21)}. If that is a code for a missing "
                f"answer, declare it with --na, or na= in Python. {OUT_OF_RANGE_ADVICE}"
            )
        if strays is not None:
            strays.add(name, rows[stray])
        return ranks

    def refuse_infinite(self, rows: Array, first_row: int | Array) -> None:
        if np.isinf(rows).any():
            row, column = np.argwhere(np.isinf(rows))[0].tolist()
            raise InputError(
                f"Column {self.names[column]!r} holds an infinite value, "
                f"in row {row_number(first_row, np.array(row))}."
            )


@dataclass
class NewRows:
    """Admits rows as they are asked for, while they are in the cache."""

    read: RowReader
    first_row: int  # what messages call row 0
    admit: Admission
    strays: Strays | None
    is_item: Array
    answered: Array | None  # filled in for each row, if wanted

    def block(self, span: slice) -> Array:
        rows = self.admit(self.read(span), self.first_row + span.start, self.strays)
        if self.answered is not None:
            self.answered[span] = ~np.isnan(rows) @ self.is_item
        return rows

    def finite_block(self, span: slice) -> Array:
        rows = self.block(span)
        self.admit.refuse_infinite(rows, self.first_row + span.start)
        return rows

    def again(self, places: Array) -> Array:
        """Rows that `block` has given, and whose strays it has counted."""
        numbers = self.first_row + places
        rows = self.admit(self.read(places), numbers, self.strays and Strays())
        self.admit.refuse_infinite(rows, numbers)
        return rows
