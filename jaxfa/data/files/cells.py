"""What a cell is: a number, a missing value, or neither. A cell that has a type keeps it."""

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array

# Compared without regard to case. `.a` to `.z` are Stata's and SAS's special missing values.
MISSING = frozenset(
    ["", ".", "na", "n/a", "nan", "null", "#n/a", "#null!", "<na>"]
    + [f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
)
# A column of a workbook in which some cells are numbers and others text.
MIXED = pa.struct([("number", pa.float64()), ("text", pa.string())])
_MINUS = "\N{MINUS SIGN}"


def _number(point: str, group: str) -> str:
    digits = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^[+-]?(({digits}([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?|inf|infinity)$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_MATCHERS = [re.compile(pattern, re.ASCII) for pattern in NUMBER.values()]


@functools.lru_cache(maxsize=256)  # a questionnaire has few distinct cells
def tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().strip('"').lower().replace(_MINUS, "-")


def tidy_column(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(pc.utf8_trim_whitespace(text), '"')
    if not pc.all(pc.string_is_ascii(trimmed), min_count=0).as_py():
        trimmed = pc.replace_substring(pc.utf8_normalize(trimmed, "NFKC"), _MINUS, "-")
    return pc.utf8_lower(trimmed)


@functools.lru_cache(maxsize=256)
def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    tidied = tidy(cell)
    return any(matcher.match(tidied) for matcher in _MATCHERS)


def is_text(cell: str) -> bool:
    return tidy(cell) not in MISSING and not is_number(cell)


class TypedNumber(str):
    """A spreadsheet's number, posing as text for the code that finds the sheet's layout.

    It keeps its `value`, so that it is never parsed from that text.
    """

    value: float

    def __new__(cls, value: float) -> "TypedNumber":
        cell = super().__new__(cls, repr(float(value)).removesuffix(".0"))
        cell.value = float(value)
        return cell


def shown(cell: object) -> str:
    if isinstance(cell, int | float):
        return TypedNumber(cell)
    return "" if cell is None else str(cell)


def typed_column(cells: Sequence[object]) -> pa.Array:
    """A column of numbers, dates, text or `MIXED`, with nulls for empty cells."""
    filled = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, filled)) - {type(None)}
    if kinds in ({bool}, {datetime.date}, {datetime.datetime}):
        column = pa.array(filled)
        if kinds == {datetime.datetime}:
            with contextlib.suppress(pa.ArrowInvalid):  # some have fractions of a second
                return column.cast(pa.timestamp("s"))
        return column
    numbers = [float(cell) if isinstance(cell, int | float) else None for cell in filled]
    if kinds and kinds <= {bool, int, float}:
        return pa.array(numbers, pa.float64())
    text = [None if isinstance(cell, int | float | None) else str(cell) for cell in filled]
    if not kinds & {bool, int, float}:
        return pa.array(text, pa.string())
    return pa.StructArray.from_arrays(
        [pa.array(numbers, pa.float64()), pa.array(text, pa.string())],
        fields=list(MIXED),
        mask=pa.array([cell is None for cell in filled]),
    )


def text_cells(column: pa.Array) -> pa.Array | None:
    """The cells that are text, with nulls for the others. `None` if the type rules text out."""
    if column.type == MIXED:
        return column.field("text")
    if pa.types.is_dictionary(column.type):
        return text_cells(column.dictionary_decode())
    kinds = ("string", "large_string", "string_view", "binary", "large_binary")
    return column.cast(pa.string()) if str(column.type) in kinds else None


def as_text(column: pa.Array) -> pa.Array:
    """Every cell as a label. Whole numbers are written out in full."""
    if column.type == MIXED:
        return pc.coalesce(column.field("text"), as_text(column.field("number")))
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary_decode())
    if pa.types.is_floating(column.type):
        values = floats(column)
        whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(pa.array(whole), digits, column.cast(pa.string()))
    return column.cast(pa.string())


def matching(text: pa.Array, pattern: str) -> Array:
    return floats(pc.match_substring_regex(text, pattern)) == 1


def valid(column: pa.Array) -> Array:
    if not column.null_count or column.null_count == len(column):
        return np.full(len(column), not column.null_count)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].astype(bool)


def filled_rows(columns: Sequence[pa.Array]) -> Array:
    """Which rows have something in some cell."""
    if not all(column.null_count for column in columns):
        return np.full(len(columns[0]), True)
    return np.logical_or.reduce([valid(column) for column in columns])


def strings(words: Iterable[str]) -> pa.Array:
    """As `pa.array`, which would import pandas and make a short command a quarter slower."""
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(encoded), *buffers)


def floats(column: pa.Array) -> Array:
    """A column as float64, with NaN for nulls. Arrow's own conversion would import pandas."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast can miss the nearest float
    column = pc.cast(column, pa.float64(), safe=False)
    values = np.frombuffer(column.buffers()[1], np.float64, len(column), 8 * column.offset)
    return np.where(valid(column), values, np.nan) if column.null_count else values
