"""Finds the column names and the first row of data among the top rows of a sheet."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jaxfa.base.errors import InputError
from jaxfa.data.files.cells import is_number, is_text, tidy

Rows = Sequence[Sequence[str]]

_UNIT = re.compile(r"[(\[].*[)\]]|[mck]?[mg]|m?s|sec|min|%|points?|pts|scores?|years?")
_NO_ANSWER = re.compile(r"-+|\?+|dk|ref(used)?|do(n.?t| not) know|missing|skip(ped)?|no answer")


class Header(NamedTuple):
    names: list[str] | None  # one for each field of a data row; "" where there is none
    first_data_row: int
    width: int


def is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells count 1, 2, 3, ... or 0, 1, 2, ..., as numbered names do."""
    cells = [cell.strip() for cell in cells if is_number(cell)]
    return len(cells) > 2 and any(
        cells == [str(i + first) for i in range(len(cells))] for first in (0, 1)
    )


def find_header(
    rows: Rows, header_row: int | None, na: Collection[str] = (), numbered: bool = True
) -> Header:
    """`header_row` counts from 1; 0 says that there is none, and `None` leaves it to be found.

    If the names may be `numbered`, a first row that counts 1, 2, 3 can be the header.
    """
    codes = set(map(tidy, na))

    def is_word(cell: str) -> bool:
        return is_text(cell) and tidy(cell) not in codes

    filled = [i for i, row in enumerate(rows) if not is_blank(row)]
    if not filled:
        raise InputError("The file is empty.")
    body = [rows[i] for i in filled[len(filled) // 2 :]]
    lengths = [len(row) for row in body]
    width = max(set(lengths), key=lambda length: (lengths.count(length), length))
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    numeric = [
        j
        for j, cells in enumerate(columns)
        if sum(map(is_number, cells)) > sum(map(is_word, cells))
    ]
    n_occupied = sum(not is_blank(cells) for cells in columns)

    def in_numeric(i: int, test: Callable[[str], bool]) -> int:
        return sum(test(rows[i][j]) for j in numeric if j < len(rows[i]))

    def is_data(i: int) -> bool:
        return in_numeric(i, is_number) > in_numeric(i, is_word) and len(rows[i]) >= width - 1

    def is_full(i: int) -> bool:
        return 2 * sum(bool(cell.strip()) for cell in rows[i]) > n_occupied

    def is_caption(i: int) -> bool:
        """Whether the row holds units or the wording of questions, and is not a case."""
        words = [tidy(rows[i][j]) for j in numeric if j < len(rows[i]) and is_word(rows[i][j])]
        if not words or in_numeric(i, is_number) or all(map(_NO_ANSWER.fullmatch, words)):
            return False
        return len(set(words)) > 1 or bool(_UNIT.fullmatch(words[0]))

    first_data = next((i for i in filled if is_data(i) and is_full(i)), None)
    if header_row is not None:
        if header_row > len(rows):
            raise InputError(
                f"The header cannot be row {header_row}: the top of the file has {len(rows)} rows."
            )
        if not header_row:
            return Header(None, 0, width)
        below = (i for i in filled if i >= header_row)
        start = max((i + 1 for i in itertools.takewhile(is_caption, below)), default=header_row)
        return Header(_fit_names(rows[header_row - 1], width, columns), start, width)
    if first_data is None:
        found = next(filter(is_full, filled), filled[0])
        return Header(_fit_names(rows[found], width, columns), found + 1, width)

    above = [i for i in filled if i < first_data and in_numeric(i, is_word)]
    headers = [i for i in above if is_full(i)]
    if numbered and not headers and counts_up(rows[first_data]):
        if all(_occurs(cell, own) for cell, own in zip(rows[first_data], columns, strict=False)):
            raise InputError(
                f"Row {first_data + 1} counts 1, 2, 3, so it may hold names or answers. Give its "
                "number as --header-row (header_row= in Python), or 0 if there is no header."
            )
        headers = [first_data]
    if not headers:
        return Header(None, above[-1] + 1 if above else 0, width)
    while len(headers) > 1 and _could_be_names(rows[headers[-2]]) and not is_caption(headers[-1]):
        headers.pop()
    if len(headers) > 1 and _could_be_names(rows[headers[-2]]):
        upper, lower = headers[-2:]
        raise InputError(
            f"Rows {upper + 1} and {lower + 1} both look like a header: {rows[upper][-1]!r} and "
            f"{rows[lower][-1]!r} stand above one column. Name the right row with --header-row "
            "(header_row= in Python)."
        )
    return Header(_fit_names(rows[headers[-1]], width, columns), headers[-1] + 1, width)


def _occurs(cell: str, column: Sequence[str]) -> bool:
    return cell.strip() in map(str.strip, column)


def _could_be_names(row: Sequence[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return len(set(cells)) == len(cells)


def _fit_names(row: Sequence[str], width: int, columns: Rows) -> list[str]:
    names = [cell.strip().strip('"') for cell in row]
    if len(names) == width - 1:
        # Data rows end with a separator, or begin with a row name as R writes them.
        return [*names, ""] if is_blank(columns[width - 1]) else ["", *names]
    if len(names) < width or not is_blank(names[width:]):
        raise InputError(
            f"The header has {len(names)} names, but the rows below it have {width} fields."
        )
    return names[:width]
