"""How one file writes numbers as text: its decimal mark, and its codes for missing values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data.files import cells

_DOUBTFUL = r"^[+-]?[1-9]\d{{0,2}}[{}]\d{{3}}$"  # 1,234 and 1.234 can be read with either mark
_DECISIVE_LEAD = 200
_VOTING_ROWS = 2048
_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True)
class Notation:
    """Reads cells as numbers.

    `batches` gives the whole file, which is searched for its decimal mark only if a cell needs one.
    """

    batches: Callable[[], Iterable[Sequence[pa.Array]]]
    given_decimal: str | None = None
    na: tuple[str, ...] = ()  # the user's own codes for missing values
    of_file: "Notation | None" = None  # for one column's notation: the file's, which has the mark

    def with_codes(self, na: tuple[str, ...]) -> "Notation":
        return self if na == self.na else Notation(self.batches, self.given_decimal, na, self)

    @cached_property
    def decimal(self) -> str:
        if self.of_file is not None:
            return self.of_file.decimal
        return self.given_decimal or self._find_decimal()

    @cached_property
    def missing_numbers(self) -> tuple[float, ...]:
        codes = [cells.tidy(code) for code in self.na if cells.is_number(code)]
        try:
            return tuple(float(code.replace(",", ".")) for code in codes)
        except ValueError:
            raise InputError("Write the codes of missing values without thousands marks.") from None

    @property
    def declared(self) -> tuple[str | float, ...]:
        return (*self.missing_numbers, *filter(cells.is_text, self.na))

    @cached_property
    def _missing_text(self) -> pa.Array:
        return cells.strings(cells.MISSING | set(map(cells.tidy, self.na)))

    def numbers(self, column: pa.Array) -> tuple[Array, Array]:
        """A column as float64 with NaN where missing, and the rows that hold any other text."""
        values, strays = self._values(column)
        for code in self.missing_numbers:
            values = np.where(_is_code(values, code, column.type), np.nan, values)
        return values, strays

    def missing(self, column: pa.Array) -> Array:
        """Which cells of a column of labels are missing. This needs no decimal mark."""
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return np.isnan(self.numbers(column)[0])
        text = cells.tidy_column(cells.as_text(column))
        return ~cells.valid(text) | (cells.floats(pc.is_in(text, self._missing_text)) == 1)

    def _values(self, column: pa.Array) -> tuple[Array, Array]:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if column.type == cells.MIXED:
            return self._parse(column.field("text"), cells.floats(column.field("number")))
        if (text := cells.text_cells(column)) is not None:
            return self._parse(text)
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            return np.full(len(column), np.nan), np.flatnonzero(cells.valid(column))
        return cells.floats(column), _NO_ROWS

    def _parse(self, text: pa.Array, typed: Array | None = None) -> tuple[Array, Array]:
        mark = self.decimal if _has_marks(text) else "."
        if mark == "." and typed is None and not any(map(cells.is_text, self.na)):
            try:
                # A failed cast is slow, so the first cells are tried alone.
                pc.cast(text[:64], pa.float64())
                return cells.floats(text), _NO_ROWS
            except pa.ArrowInvalid:
                pass
        tidy, group = cells.tidy_column(text), "," if mark == "." else "."
        missing = pc.is_in(tidy, self._missing_text)
        numeric = pc.match_substring_regex(tidy, cells.NUMBER[mark])
        digits = pc.replace_substring(pc.replace_substring(tidy, group, ""), ",", ".")
        values = cells.floats(
            pc.if_else(pc.and_not(numeric, missing), digits, pa.nulls(len(text), pa.string()))
        )
        if typed is not None:
            values = np.where(np.isnan(typed), values, typed)
        strays = cells.floats(pc.or_(numeric, missing)) == 0
        if self.given_decimal is None and (np.abs(values) >= 1000).any():
            grouped = cells.matching(tidy, _DOUBTFUL.format(group))
            others = np.abs(values[~grouped & ~np.isnan(values)])
            # Among answers from 1 to 5, "3.125" is not three thousand, whatever other columns do.
            if len(others) > grouped.sum() and (others >= 100).sum() < (others > 0).sum() / 10:
                strays |= grouped & ~np.isnan(values)
        return np.where(strays, np.nan, values), np.flatnonzero(strays)

    def _find_decimal(self) -> str:
        """The decimal mark, by a vote of the cells that can be read with only one of the two.

        A clear lead ends the search, since any later cell that contradicts it is refused.
        """
        votes, doubtful = {".": 0, ",": 0}, None
        for batch in self.batches():
            texts = [text for text in map(cells.text_cells, batch) if text is not None]
            marked = list(filter(_has_marks, texts))
            for first in range(0, len(batch[0]), _VOTING_ROWS):
                for text in marked:
                    doubtful = self._vote(text[first : first + _VOTING_ROWS], votes) or doubtful
                if abs(votes["."] - votes[","]) >= _DECISIVE_LEAD:
                    return max(votes, key=votes.__getitem__)
        if doubtful and votes["."] == votes[","]:
            raise InputError(
                f"{doubtful!r} is ambiguous: its mark may be for decimals or for thousands. "
                "Say which marks decimals with --decimal (decimal= in Python)."
            )
        return max(votes, key=votes.__getitem__)

    def _vote(self, text: pa.Array, votes: dict[str, int]) -> str | None:
        """Adds a column's evidence to `votes`, and returns a cell that leaves room for doubt."""
        tidy = cells.tidy_column(text.drop_null())
        tidy = tidy.filter(pc.invert(pc.is_in(tidy, self._missing_text)))
        point, comma = (cells.matching(tidy, cells.NUMBER[mark]) for mark in ".,")
        if 2 * (point | comma).sum() < len(tidy):
            return None  # words, among which a number proves nothing
        votes["."] += int((point & ~comma).sum())
        votes[","] += int((comma & ~point).sum())
        # A point marks decimals by default, but 1.234 among 850 and 920 is in doubt too.
        hundreds = tidy.filter(pc.match_substring_regex(tidy, r"^[1-8]\d\d$"))
        marks = ".," if len(hundreds.unique()) > 2 else ","
        rows = np.flatnonzero(cells.matching(tidy, _DOUBTFUL.format(marks)))
        return tidy[rows[0]].as_py() if len(rows) else None


def _has_marks(text: pa.Array) -> bool:
    """Whether some cell may hold a point or a comma. Bytes are searched far faster than cells."""
    characters = text.buffers()[2]
    content = b"" if characters is None else characters.to_pybytes()
    return b"." in content or b"," in content or b"\xef\xbc" in content  # also at full width


def _is_code(values: Array, code: float, kind: pa.DataType) -> Array:
    """Which values are this code. It compares in single precision, as some files store it."""
    if code.is_integer() and kind != pa.float32():
        return values == code
    with np.errstate(over="ignore"):
        return values.astype(np.float32) == np.float32(code)
