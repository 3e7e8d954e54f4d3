"""What the values of a column stand for. A fit settles this once, and new data are read by it."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted

Label = str | float
# A "scale" has a few whole numbers with firm ends. Other columns are "narrow" if their tails are
# light, and otherwise "wide".
Spread = Literal["scale", "narrow", "wide"]
OUT_OF_RANGE_ADVICE = (
    "To count such values as missing, or to score those that are no codes, set --out-of-range, or "
    "out_of_range= in Python, to 'missing' or 'allow'."
)


def as_label(cell: object) -> Label:
    """One form for 3, 3.0 and "3", which a change of file format turns into each other."""
    try:
        number = float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return str(cell).strip()
    if not np.isfinite(number):
        return str(cell).strip()
    return int(number) if number.is_integer() else number


def holds(values: Array, codes: Iterable[Label]) -> Array:
    """Where the numbers are among the codes, in double or in single precision."""
    found = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for code in (code for code in codes if not isinstance(code, str)):
            for form in {float(code), float(np.float32(code))}:
                found |= values == np.float64(form)
    return found


def row_number(first_row: int | Array, places: Array) -> Array:
    """The numbers by which messages name the rows at these `places` of a block.

    `first_row` is the number of the block's first row, or an array with the number of each.
    """
    return first_row + places if isinstance(first_row, int) else first_row[places]


@dataclass
class Strays:
    """Counts the values out of range that were taken as missing, by column."""

    counts: dict[str, int] = field(default_factory=dict)
    first: tuple[int, str] | None = None  # a row and a column

    def add(self, name: str, rows: Array) -> None:
        if len(rows):
            self.counts[name] = self.counts.get(name, 0) + len(rows)
            own = int(rows.min()), name
            self.first = min(self.first or own, own)

    def notice(self) -> str:
        assert self.first is not None
        each = [f"{count:,} in {name!r}" for name, count in self.counts.items()]
        rest = f" and more in {len(each) - 8} other columns" * (len(each) > 8)
        return (
            f"Values outside the fitted range counted as missing: {', '.join(each[:8])}{rest}. "
            f"The first is in row {self.first[0]}, of {self.first[1]!r}."
        )


@dataclass(frozen=True)
class ColumnCoding:
    """What the values of one column stand for."""

    na: tuple[Label, ...] = ()  # the numbers and words that stand for a missing answer
    real: tuple[Label, ...] | Literal[True] = ()  # far-out values that are answers; True for all
    categories: tuple[Label, ...] = ()  # the levels of an ordered categorical, lowest first
    range: tuple[float, float] | None = None  # of the fitted values
    spread: Spread = "wide"
    is_label: bool = False  # the categories are groups, and count as 1, 2, ... even if numbers
    # If set, unknown labels in new data count as missing and are tallied here, and not refused.
    strays: Strays | None = field(default=None, compare=False, repr=False)

    @property
    def is_ranked(self) -> bool:
        """Whether categories are replaced by ranks 1, 2, ... Rising numbers keep their values."""
        if self.is_label:
            return True
        are_numbers = all(isinstance(level, numbers.Real) for level in self.categories)
        return not (are_numbers and all(a < b for a, b in pairwise(self.categories)))  # type: ignore[operator]

    def vouches_for(self, values: Array) -> Array:
        """Which of these values the user has declared to be real answers."""
        return np.ones(values.shape, bool) if self.real is True else holds(values, self.real)

    def with_codes_of(self, other: "ColumnCoding") -> "ColumnCoding":
        """Add the `na` and `real` of `other`, which wins where the two disagree."""
        if not other.na and not other.real:
            return self
        kept = (code for code in self.na if other.real is True or code not in other.real)
        na = tuple(dict.fromkeys((*kept, *other.na)))
        if self.real is True or other.real is True:
            return dataclasses.replace(self, na=na, real=True)
        real = (code for code in (*self.real, *other.real) if code not in na)
        return dataclasses.replace(self, na=na, real=tuple(dict.fromkeys(real)))

    def ranks(self, name: str, cells: Sequence[object] | Array, first_row: int = 0) -> Array:
        """The ranks of labels among `categories`. `None`, NaN and the `na` codes give NaN."""
        known: dict[object, float] = dict.fromkeys((*self.na, ""), np.nan)
        known |= {as_label(level): rank for rank, level in enumerate(self.categories, 1)}
        if len(set(map(as_label, self.categories))) < len(self.categories):  # such as "1" and "01"
            known |= {level: rank for rank, level in enumerate(self.categories, 1)}
        for rank, level in enumerate(self.categories, 1):
            if self.is_label and level in (0, 1):  # which files may spell as words
                word = str(bool(level))
                known = dict.fromkeys((word, word.lower(), word.upper()), rank) | known
        listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
        found = {}
        for cell in dict.fromkeys(listed):
            is_missing = cell is None or cell != cell
            found[cell] = np.nan if is_missing else known.get(cell, known.get(as_label(cell), 0))
        ranks = np.fromiter(map(found.__getitem__, listed), np.float64, len(listed))
        unknown = np.flatnonzero(ranks == 0)
        if self.strays is not None:
            self.strays.add(name, first_row + unknown)
            ranks[unknown] = np.nan
        elif len(unknown):
            first = int(unknown[0])
            raise InputError(
                f"Column {name!r} holds {listed[first]!r} in row {first_row + first}, "
                f"which is none of its fitted categories: {quoted(self.categories, 21)}."
            )
        return ranks


Coding = Mapping[str, ColumnCoding]  # by column; one that is not listed holds plain numbers
PLAIN = ColumnCoding()


def merged(fitted: Coding, declared: Coding) -> Coding:
    """A fit's coding, with the codes that were declared since."""
    added = {name: fitted.get(name, PLAIN).with_codes_of(own) for name, own in declared.items()}
    return {**fitted, **added}
