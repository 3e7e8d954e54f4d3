"""Reads scoring keys: from TOML or JSON, a list of items, or a matrix of items by scales."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from jaxfa.base.errors import InputError, quoted
from jaxfa.base.keywords import checks_keywords
from jaxfa.data.files.cells import is_number, tidy
from jaxfa.data.files.sheet import ReadOptions, read_cells, reading
from jaxfa.data.files.writing import FileName
from jaxfa.data.keys import MINUS_SIGNS, ScoringKeys

_MOST_ROWS, _MOST_BYTES = 100_000, 2**22
_SCALE, _ITEM = ("scale", "subscale", "factor"), ("item", "variable")
_REVERSED, _SIGN = ("reversed", "reverse"), ("key", "sign", "keyed", "direction")
_YES, _NO = ("yes", "y", "true", "t", "x", "r"), ("", "no", "n", "false", "f")

Listed = dict[str, list[str]]
_Row = tuple[int, list[str]]  # with its number in the file


@checks_keywords()
def read_keys(path: FileName, **options: Unpack[ReadOptions]) -> Listed:
    """Read the scoring keys for `score_scales` from a TOML or JSON file, or from a table.

    A table has the columns `scale`, `item` and perhaps `reversed`. Or it has a row for each item
    and a column for each scale, with 1, -1, and 0 or nothing.
    """
    with reading(path) as file:
        if file.suffix.lower() in (".toml", ".json"):
            keys = _parsed(file)
        else:
            keys = _of_table(read_cells(file, options, _MOST_ROWS))
        listed: Listed = {}
        for one in ScoringKeys.of(keys).entries:
            listed.setdefault(one.scale, []).append("-" * one.reversed + one.item)
        return listed


def _parsed(file: Path) -> object:
    if file.stat().st_size > _MOST_BYTES or not file.is_file():
        raise InputError(f"Keys must be a file of at most {_MOST_BYTES:,} bytes.")
    try:
        text = file.read_text("utf-8-sig")
        if file.suffix.lower() == ".toml":
            return tomllib.loads(text)
        return json.loads(text, object_pairs_hook=_each_once)
    except UnicodeError:
        raise InputError("This is not text in UTF-8. Save it in that encoding.") from None
    except (tomllib.TOMLDecodeError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"cannot read it: {error}") from None


def _each_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"The scale {max(names, key=names.count)!r} is listed twice.")
    return dict(pairs)


def _of_table(cells: Sequence[Sequence[str]]) -> Listed:
    if len(cells) == _MOST_ROWS:
        raise InputError(f"Keys may have at most {_MOST_ROWS:,} rows. Are these rows of data?")
    width = max(map(len, cells), default=0)
    rows = [
        (number, [cell.strip().strip('"') for cell in row] + [""] * (width - len(row)))
        for number, row in enumerate(cells, 1)
        if any(map(str.strip, row))
    ]
    for i, (_, row) in enumerate(rows):
        if _column(row, _SCALE) is not None and _column(row, _ITEM) is not None:
            return _of_list(row, rows[i + 1 :])
    # A lone cell in the first column is a title, a note, or an item that no scale uses.
    rows = [(number, row) for number, row in rows if any(row[1:])]
    if (
        len(rows) < 2
        or any(map(is_number, rows[0][1]))
        or not any(any(map(_sign, row)) for _, row in rows)
    ):
        raise InputError(
            "These are no keys. A table of keys has the columns scale, item and reversed; or a row "
            "for each item and a column for each scale, with 1, -1 or 0."
        )
    first = next(i for i, (_, row) in enumerate(rows) if any(map(is_number, row)))
    top = max(range(first), key=lambda i: sum(map(bool, rows[i][1])))
    return _of_matrix(rows[top][1], rows[top + 1 :])


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    titles = list(map(tidy, header))
    return next((titles.index(name) for name in names if name in titles), None)


def _number(cell: str) -> float | None:
    plain = tidy(cell).replace(",", ".")
    return float(plain) if is_number(cell) and plain.count(".") < 2 else None


def _sign(cell: str) -> int:
    """1 or -1, or 0 for any other cell."""
    return {1.0: 1, -1.0: -1}.get(_number(cell) or 0, 0)


def _of_list(header: list[str], rows: list[_Row]) -> Listed:
    """Keys from a row for each item. A blank scale repeats the one above, as in merged cells."""
    scale_at, item_at = _column(header, _SCALE), _column(header, _ITEM)
    flag_at, sign_at = _column(header, _REVERSED), _column(header, _SIGN)
    assert scale_at is not None and item_at is not None
    if flag_at is None and sign_at is None:
        _require_no_hidden_key(header, rows, (scale_at, item_at))
    keys: Listed = {}
    scale = ""
    for number, row in rows:
        scale, item = row[scale_at] or scale, row[item_at]
        if not item and not any(row[j] for j in (flag_at, sign_at) if j is not None):
            continue  # a heading or a note
        if not (scale and item):
            raise InputError(f"Row {number} lacks its {'item' if scale else 'scale'}.")
        flagged = flag_at is not None and _is_flagged(row[flag_at], header[flag_at], number)
        negative = sign_at is not None and _is_negative(row[sign_at], header[sign_at], number)
        marked = (flagged or negative) and not item.startswith(MINUS_SIGNS)
        keys.setdefault(scale, []).append("-" * marked + item)
    if not keys:
        raise InputError("No item stands below the header.")
    spellings: dict[str, str] = {}
    for name in keys:
        if (other := spellings.setdefault(tidy(name).strip(" .*"), name)) != name:
            raise InputError(f"The scales {quoted([other, name])} may be one. Spell them alike.")
    return keys


def _require_no_hidden_key(header: list[str], rows: list[_Row], used: tuple[int, int]) -> None:
    """Refuse a column that may mark reversed items under a name that is not recognised."""
    for j, title in enumerate(header):
        marks = {tidy(row[j]) for _, row in rows}
        if j not in used and len(marks) == 2 and all(len(mark) <= 8 for mark in marks):
            raise InputError(
                f"Column {title!r} holds {quoted(sorted(marks))}. If it marks the reversed items, "
                "name it reversed (yes or no) or key (1 or -1). If not, add such a column."
            )


def _is_flagged(cell: str, title: str, number: int) -> bool:
    if tidy(cell) in _YES + _NO or _number(cell) in (0, 1):
        return tidy(cell) in _YES or _number(cell) == 1
    raise InputError(f"Row {number} holds {cell!r} under {title!r}, which must be yes or no.")


def _is_negative(cell: str, title: str, number: int) -> bool:
    if _sign(cell) or cell in ("+", *MINUS_SIGNS):
        return _sign(cell) < 0 or cell in MINUS_SIGNS
    raise InputError(f"Row {number} holds {cell!r} under {title!r}, which must be 1 or -1.")


def _of_matrix(header: list[str], rows: list[_Row]) -> Listed:
    """Keys from items by scales. The first column of text names the items."""
    if header[0] and not header[-1] and any(row[-1] for _, row in rows):
        header = ["", *header[:-1]]  # R writes no cell above the row names
    by_column = list(zip(*(row for _, row in rows), strict=True))
    texts = [j for j, own in enumerate(by_column) if any(own) and not any(map(is_number, own))]
    columns = [j for j, own in enumerate(by_column) if j not in texts and (header[j] or any(own))]
    if not texts:
        raise InputError("No column names the items.")
    if len({header[j] for j in columns} - {""}) < len(columns):
        raise InputError("Each column of the keys needs the name of its scale, and no name twice.")
    keys: Listed = {header[j]: [] for j in columns}
    for j in columns:
        for number, row in rows:
            if sign := _sign(row[j]):
                keys[header[j]].append("-" * (sign < 0) + row[texts[0]])
            elif row[j] and _number(row[j]) != 0:
                raise InputError(
                    f"Row {number} holds {row[j]!r} under {header[j]!r}. A matrix of keys holds "
                    "1, -1 and 0; a list of keys has the columns scale, item and reversed."
                )
    return keys
