"""Delimited text, plain or compressed: its separator, and its rows as a stream."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import statistics
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, cast

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxfa.base.errors import InputError
from jaxfa.data.files.cells import is_number, matching

_SEPARATORS = ",;\t| "
_SAMPLE_BYTES = 2**18
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 4000
_BLOCK_BYTES = 2**21  # also the longest row
_LONGEST_CELL_LINES = 1000
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


@contextlib.contextmanager
def _open_zipped(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        files = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(files) != 1:
            raise InputError(f"The archive holds {len(files)} files; it must hold one table.")
        with archive.open(files[0]) as stream:
            yield stream


COMPRESSORS: dict[str, Callable[..., IO[bytes]]] = {
    ".gz": cast("Callable[..., IO[bytes]]", gzip.open),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_OPENERS = COMPRESSORS | {".zip": _open_zipped}


class TextFile:
    def __init__(self, path: Path, separator: str | None, encoding: str | None) -> None:
        self.path = path
        with self._bytes() as stream:
            sample = stream.read(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
            sample = sample[: sample.rfind(b"\n") + 1] or sample  # not inside a character
        # An estimate, for a progress bar.
        self.n_rows = (
            None
            if path.suffix.lower() in _OPENERS
            else path.stat().st_size * sample.count(b"\n") // max(len(sample), 1)
        )
        if encoding is None:
            found = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
            # Among digits, a typographic minus sign would look less likely than its three bytes.
            guess = max(
                found,
                key=lambda one: one.encoding == "utf_8" and one.multi_byte_usage > 0,
                default=None,
            )
            if guess is None:
                raise InputError(
                    "This is not UTF-8, UTF-16 or Windows text. If it is text, give --encoding."
                )
            encoding = guess.encoding
        self.encoding = (
            "utf-8-sig" if encoding.lower().replace("-", "_") in ("ascii", "utf_8") else encoding
        )
        with self._text() as text:
            top = list(itertools.islice(iter(lambda: _line(text), ""), 60))
        self.separator = separator or max(_SEPARATORS, key=lambda mark: _score(top, mark))
        self._usual_width = statistics.mode([0, *(len(self._fields(line)) for line in top)][::-1])

    def _bytes(self) -> IO[bytes]:
        return _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))(self.path)

    @contextlib.contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        with self._bytes() as stream:
            yield io.TextIOWrapper(stream, self.encoding, newline="")

    def rows(self) -> Iterator[list[str]]:
        """Every row, one at a time. `batches` is the fast way through a long file."""
        with self._text() as text:
            try:
                yield from _split(iter(lambda: _line(text), ""), self.separator)
            except csv.Error as error:
                raise InputError(f"A quote is never closed, or a cell too long: {error}.") from None

    def top(self) -> list[list[str]]:
        rows: list[list[str]] = []
        for row in itertools.islice(self.rows(), _SAMPLE_ROWS):
            rows.append(row)
            for position, cell in enumerate(row):
                self._refuse_swallowed_rows(cell, position, self._usual_width)
            if len(rows) > 40 and len(rows) * len(row) > _SAMPLE_CELLS:
                break
        return rows

    def batches(self, first_row: int, width: int) -> Iterator[list[pa.Array]]:
        """Columns of text from `first_row` on, with nulls for empty cells."""
        with self._text() as text:
            for _ in itertools.islice(_split(text, self.separator), first_row):
                pass
            while block := _whole_rows(text):
                if self.separator == " ":
                    block = "\n".join(map(_single_spaced, block.splitlines()))
                if not block.isspace():
                    columns = self._parse(block, first_row, width)
                    first_row += len(columns[0])
                    yield columns

    def _parse(self, block: str, rows_before: int, width: int) -> list[pa.Array]:
        faults = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(self.separator + ' \t"'):
                faults.append(row)
            return "skip"

        names = [str(j) for j in range(width)]
        content = f"{block}\n".encode()
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        if faults:
            raise InputError(
                f"A row has {faults[0].actual_columns} fields where the others have {width}: "
                f"{faults[0].text[:80]!r}, near line {rows_before + faults[0].number}."
                + " Look for a stray quote in it."
                * ('"' in faults[0].text)
            )
        # An open quote in the last column swallows the rest of the block, its line end too.
        last = (len(table) and table[-1][-1].as_py()) or ""
        if last.endswith("\n") and not block.rstrip().endswith('"'):
            raise InputError(f"A quote is never closed: {last[:40]!r}.")
        columns = [column.combine_chunks() for column in table.columns]
        if '"' in block and len(table) != block.count("\n") + (not block.endswith("\n")):
            for position, column in enumerate(columns):
                for row in np.flatnonzero(matching(column, r"[\r\n]")):
                    self._refuse_swallowed_rows(column[row].as_py(), position, width)
        return columns

    def _fields(self, line: str) -> list[str]:
        return line.split(None if self.separator == " " else self.separator)

    def _refuse_swallowed_rows(self, cell: str, position: int, width: int) -> None:
        """Two stray quotes make one cell of the rows between them, and the file still parses."""
        if width < 2 or ("\n" not in cell and "\r" not in cell):
            return
        first, *rest = map(self._fields, re.split(r"\r\n?|\n", cell))
        rows = [line for line in rest[:-1] if len(line) == width]
        if (len(first), len(rest[-1])) == (width - position, position + 1):
            rows.append(first[1:] + rest[-1][:-1])
        if any(is_number(field) for row in rows for field in row):
            raise InputError(
                f"A quote is never closed in its own row, and takes in the {len(rest)} below: "
                f"{cell[:40]!r}. Delete the stray quote, or put its cell in quotes and double it."
            )


def _whole_rows(text: io.TextIOWrapper) -> str:
    """The next block of text. It ends with a line that is not inside a quoted cell."""
    lines = [text.read(_BLOCK_BYTES) + _line(text)]
    quotes = lines[0].count('"')
    while quotes % 2 and len(lines) < _LONGEST_CELL_LINES and (line := _line(text)):
        lines.append(line)
        quotes += line.count('"')
    return "".join(lines)


def _line(text: io.TextIOWrapper) -> str:
    line = text.readline(_BLOCK_BYTES)
    if len(line) == _BLOCK_BYTES:
        raise InputError(f"A line is longer than the limit of {_BLOCK_BYTES:,} characters.")
    return line


def _single_spaced(line: str) -> str:
    return " ".join(re.findall(r'"[^"]*"|\S+', line))


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = map(_single_spaced, lines)
    return csv.reader(lines, delimiter=separator)


def _score(lines: list[str], separator: str) -> tuple[bool, float]:
    """The right separator splits the rows, and leaves the most characters in numbers."""
    try:
        rows = [row[:50] for row in _split(lines, separator)]
    except csv.Error:
        return False, 0
    cells = [cell for row in rows for cell in row]
    share = sum(len(cell) + 1 for cell in cells if is_number(cell)) / max(
        sum(len(cell) + 1 for cell in cells), 1
    )
    splits = 2 * sum(len(row) > 1 for row in rows) >= sum(map(bool, rows))
    # Spaces also occur inside cells and after other separators, so they must win clearly.
    return splits, share * (0.5 if separator == " " else 1)
