"""Applies a fit's missing codes and ranges to new rows, before a scorer reads them."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data import far_out
from jaxfa.data.codes import refusal
from jaxfa.data.meaning import OUT_OF_RANGE_ADVICE, PLAIN, Coding, Strays, holds, row_number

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
        return InputError(f"{refusal(self.names[j], [value], where)} {OUT_OF_RANGE_ADVICE}")
