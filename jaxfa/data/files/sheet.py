"""Any supported file as named Arrow columns, a batch of rows at a time."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import pyarrow as pa

from jaxfa.base.arrays import Array
from jaxfa.base.errors import (
    InputError,
    quoted,
    require_choice,
    require_count,
    suggestion,
)
from jaxfa.data.declaring import Declared
from jaxfa.data.files import cells
from jaxfa.data.files.header import find_header, is_blank
from jaxfa.data.files.notation import Notation
from jaxfa.data.files.text import TextFile
from jaxfa.data.files.typed import STATISTICAL, TYPED, open_typed
from jaxfa.data.files.workbook import Page, read_workbook
from jaxfa.data.table import default_names, require_names

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_UNREADABLE = (
    OSError,
    EOFError,
    csv.Error,
    pa.ArrowException,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
)


class ReadOptions(TypedDict, total=False):
    """The options for reading a file. By default each is found from the file itself."""

    na: Declared  # further codes for missing values, such as -99
    real: Declared  # far-out values that are answers
    separator: str | None
    decimal: str | None
    encoding: str | None
    header_row: int | None  # counts from 1; 0 for none
    names: Sequence[str] | None  # for all the columns; `q1:q9` stands for nine names
    sheet: str | None


@dataclass(frozen=True)
class Sheet:
    names: list[str]  # "" for a column with no name; may repeat
    has_header: bool
    notation: Notation
    batches: Callable[[], Iterator[list[pa.Array]]]  # every row, also those of empty cells
    n_rows: int | None = None  # roughly
    is_typed: bool = False  # its columns have types, and every row is a case
    ranked: frozenset[int] = frozenset()  # columns of numbers that are ordered categories
    own_na: Mapping[int, tuple[str, ...]] | None = None  # where codes are given by column

    def notation_in(self, position: int) -> Notation:
        if self.own_na is None:
            return self.notation
        return self.notation.with_codes(self.own_na.get(position, ()))

    def numbers(self, position: int, column: pa.Array, rows_before: int) -> Array:
        values, strays = self.notation_in(position).numbers(column)
        if len(strays):
            raise self.stray_error(position, column, strays[0], rows_before)
        return values

    def find(self, name: str) -> int:
        """The position of a column. Letter case and outer spaces matter only to break a tie."""
        for spelling in (str, _folded):
            matches = [j for j, known in enumerate(self.names) if spelling(known) == spelling(name)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(
                    f"Duplicate column names: {len(matches)} columns are called {name!r}."
                )
        hint = suggestion(name, self.names) or f" The columns are {quoted(self.names, 12)}."
        raise InputError(f"There is no column {name!r}.{hint}")

    def select(self, wanted: Sequence[str]) -> list[int]:
        """Positions of the named columns, where `first:last` stands for a run of them."""
        known = set(map(_folded, self.names))
        positions: list[int] = []
        for name in map(str, wanted):
            first, colon, last = name.partition(":")
            if colon and _folded(name) not in known:
                start, stop = sorted([self.find(first), self.find(last)])
                positions += range(start, stop + 1)
            else:
                positions.append(self.find(name))
        return positions

    def stray_error(
        self, position: int, column: pa.Array, row: int, rows_before: int = 0
    ) -> InputError:
        cell = column[row].as_py()
        cell = cell["text"] if column.type == cells.MIXED else cell
        advice = "Correct it, or name it with --na if it marks a missing value."
        if cells.is_number(str(cell)):
            advice = (
                f"The rest of the file marks decimals with {self.notation.decimal!r}; "
                "see --decimal."
            )
        return InputError(
            f"Column {self.names[position]!r} holds {str(cell)[:80]!r} in data row "
            f"{rows_before + row + 1}, which is not a number. {advice}"
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


@contextlib.contextmanager
def reading(path: object) -> Iterator[Path]:
    """Reports whatever goes wrong with a file as an `InputError` that names the file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not a {type(path).__name__}.")
    try:
        yield Path(path).expanduser()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path}: {error}. Give the file's encoding with --encoding.") from None
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {cause}") from None


def open_sheet(path: Path, options: ReadOptions) -> Sheet:
    _check(path, options)
    sheet, na = _open(path, options), options.get("na")
    if not isinstance(na, Mapping):
        return sheet
    own = {sheet.find(str(name)): _codes(codes) for name, codes in na.items()}
    return dataclasses.replace(sheet, own_na=own)


def _open(path: Path, options: ReadOptions) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in TYPED:
        names, batches, n_rows, ranked = open_typed(path, options.get("encoding"))
        return Sheet(names, True, notation_of(batches, options), batches, n_rows, True, ranked)

    text: TextFile | Page
    if suffix in _SPREADSHEETS:
        text = Page(read_workbook(path, options.get("sheet")))
    else:
        text = TextFile(path, options.get("separator"), options.get("encoding"))
    top, is_named = text.top(), options.get("names") is not None
    header = find_header(top, options.get("header_row"), _codes(options.get("na")), not is_named)
    batches = functools.partial(text.batches, header.first_data_row, header.width)
    # A separator at the end of each line leaves an empty column, which needs no name.
    spare = all(is_blank(row[header.width - 1 :]) for row in top[header.first_data_row :])
    known = given_names(options, header.width, spare) or header.names
    return Sheet(
        known or list(default_names(header.width)),
        known is not None,
        notation_of(batches, options),
        batches,
        text.n_rows,
    )


def given_names(options: ReadOptions, count: int, spare: bool = False) -> list[str] | None:
    """The option `names`, for `count` columns, of which the last may be `spare`."""
    if (given := options.get("names")) is None:
        return None
    names: list[str] = []
    for name in [given] if isinstance(given, str) else require_names(given):
        run = re.fullmatch(r"(.*?)(\d{1,6}):\1(\d{1,6})", name)
        if run is None:
            names.append(name)
        else:
            width = len(run[2]) * run[2].startswith("0")
            names += [f"{run[1]}{i:0{width}}" for i in range(int(run[2]), int(run[3]) + 1)]
    if len(names) not in (count, count - spare):
        raise InputError(f"{len(names)} names were given, but there are {count - spare} columns.")
    return [*require_names(names), ""][:count]


def read_cells(path: Path, options: ReadOptions, most_rows: int) -> list[list[str]]:
    """Up to `most_rows` rows, header and all, for files that are not plain tables."""
    _check(path, options)
    suffix = path.suffix.lower()
    rows: Iterable[Sequence[object]]
    if suffix in _SPREADSHEETS:
        rows = read_workbook(path, options.get("sheet"))
    elif suffix in TYPED:
        sheet = open_sheet(path, options)
        # Row names, whose column has no name, go first.
        order = sorted(range(len(sheet.names)), key=lambda j: bool(sheet.names[j]))
        body = (
            [batch[j][i].as_py() for j in order]
            for batch in sheet.batches()
            for i in range(len(batch[0]))
        )
        rows = itertools.chain([[sheet.names[j] for j in order]], body)
    else:
        rows = TextFile(path, options.get("separator"), options.get("encoding")).rows()
    return [list(map(cells.shown, row)) for row in itertools.islice(rows, most_rows)]


def notation_of(batches: Callable[[], Iterable[list[pa.Array]]], options: ReadOptions) -> Notation:
    return Notation(batches, options.get("decimal"), _codes(options.get("na")))


def _codes(na: Declared) -> tuple[str, ...]:
    """All the codes in `na` as text, whichever column they are for."""
    if isinstance(na, Iterable) and not isinstance(na, str):
        parts = na.values() if isinstance(na, Mapping) else na
        return tuple(dict.fromkeys(code for part in parts for code in _codes(part)))
    return () if na is None else (str(na),)


def _check(path: Path, options: ReadOptions) -> None:
    suffix = path.suffix.lower()
    allowed = {"na", "separator", "decimal", "encoding", "header_row", "names"}
    if suffix in _SPREADSHEETS:
        allowed = {"na", "decimal", "header_row", "names", "sheet"}
    elif suffix in TYPED:
        allowed = {"na", "decimal"} | ({"encoding"} if suffix in STATISTICAL else set())
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        require_choice("An option for reading", name, list(ReadOptions.__annotations__))
    if others := sorted(given.keys() - allowed - {"real"}):
        raise InputError(f"The option {quoted(others)} does not apply to this kind of file.")
    require_choice("decimal", given.get("decimal", "."), [".", ","])
    require_count("header_row", given.get("header_row", 0), least=0)
    separator = str(given.get("separator", ","))
    if not (re.fullmatch(r'[^"\r\n]', separator) and separator.isascii()):
        raise InputError(f"separator must be one character, not {separator!r}.")
    try:
        "".encode(str(given.get("encoding", "utf-8")))
    except LookupError:
        raise InputError(f"There is no encoding called {given['encoding']!r}.") from None
    if path.exists() and not path.is_file():
        raise InputError("This is not a file. Folders and pipes cannot be read.")
    path.stat()
