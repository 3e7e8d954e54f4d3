"""Tells identifiers that are written in digits from measurements."""

import collections
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.data.files import cells

_ID_NAME = re.compile(
    r"(.*[\W_])?(id|nr|no|row|index|case|subject|participant|respondent)|.*(?-i:[a-z]I[Dd])", re.I
)
_MANY_LEVELS = 20
_ITEM_DIGITS = 3
_ITEMS_IN_A_SET = 3


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def padded_width(column: pa.Array) -> int:
    """The length of the longest whole number with a leading zero, or 0 if there is none."""
    text = cells.text_cells(column)
    if text is None:
        return 0
    padded = pc.utf8_trim_whitespace(
        text.filter(pc.or_(pc.starts_with(text, "0"), pc.starts_with(text, " ")))
    )
    padded = padded.filter(pc.and_(pc.starts_with(padded, "0"), pc.ascii_is_decimal(padded)))
    widths = cells.floats(pc.utf8_length(padded))
    # A stray 03 among answers written 1 to 5 does not make labels of them.
    if (widths == 2).sum() < len(text) / 20 and (cells.floats(pc.utf8_length(text)) == 1).any():
        widths = widths[widths > 2]
    return int(widths.max(initial=0))


def digit_labels(
    names: list[str], columns: Mapping[int, pa.Array], numbers: Mapping[int, Array]
) -> set[int]:
    """The columns among `numbers` that would lose a leading zero or last digits as numbers.

    Answers may be written 01 to 05 as well, but then several columns are padded alike.
    """
    whole = [j for j, values in numbers.items() if not _has_fractions(values[:1000])]
    widths = {j: width for j in whole if (width := padded_width(columns[j])) > 1}
    could_be_items = {
        j: width
        for j, width in widths.items()
        if width <= _ITEM_DIGITS and not is_identifier(names[j], numbers[j])
    }
    alike = collections.Counter(could_be_items.values())
    items = {j for j, width in could_be_items.items() if alike[width] >= _ITEMS_IN_A_SET}
    long = {j for j, values in numbers.items() if _has_long_integers(columns[j], values)}
    return (widths.keys() - items) | long


def _has_fractions(values: Array) -> bool:
    return bool((np.floor(values) < values).any())


def _has_long_integers(column: pa.Array, values: Array) -> bool:
    long = np.abs(values) >= 2**53
    if not long.any() or pa.types.is_floating(column.type):
        return False
    return bool(cells.matching(cells.as_text(column), r"^\s*[+-]?\d+\s*$")[long].all())


def is_identifier(name: str, values: Array) -> bool:
    """Whether these are whole numbers that count rows or identify people."""
    values = values[~np.isnan(values)]
    if _has_fractions(values) or not np.isfinite(values).all():
        return False
    levels = np.unique(values)
    if len(levels) < min(len(values), _MANY_LEVELS) or len(levels) < 5:
        return False
    steps = np.diff(values)
    dense = levels[-1] - levels[0] < 2 * len(levels)
    numbered_as_met = values[0] == levels[0] and (np.diff(np.maximum.accumulate(values)) <= 1).all()
    each_once = len(levels) == len(values) and (len(values) >= _MANY_LEVELS or (steps > 0).all())
    return bool(
        has_id_name(name)
        or (dense and each_once)
        or (steps == steps[0]).all()
        or (numbered_as_met and levels[0] in (0, 1))
    )


def identifies_rows(name: str, column: pa.Array) -> bool:
    """Whether a column holds names, dates or identifiers, as against measurements."""
    column = column.drop_null()
    if not len(column) or pa.types.is_nested(column.type) != (column.type == cells.MIXED):
        return False
    if not name or has_id_name(name) or padded_width(column) > 1:
        return True
    text = cells.tidy_column(cells.as_text(column))
    text = text.filter(pc.invert(pc.is_in(text, cells.strings(cells.MISSING))))
    if not cells.matching(text, "|".join(cells.NUMBER.values())).all():
        return True
    if not len(text) or not cells.matching(text, r"^\d+$").all():
        return False
    return len(text.unique()) == len(text) or is_identifier(name, cells.floats(text))
