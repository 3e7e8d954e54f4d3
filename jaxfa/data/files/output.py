"""Writes Arrow columns to CSV, TSV or Parquet, a batch of rows at a time."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxfa.base.errors import InputError
from jaxfa.data.files import cells
from jaxfa.data.files.text import COMPRESSORS
from jaxfa.data.files.typed import PARQUET
from jaxfa.data.files.writing import FORMULA, HARMLESS, FileName, atomic_write, spreadsheet_text

Write = Callable[[list[pa.Array]], None]

_ROW_GROUP_BYTES = 2**25
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}


def output_format(out: FileName) -> str:
    """The suffix that says how to write, before any that says how to compress."""
    path = Path(out)
    compressed = path.suffix.lower() in COMPRESSORS
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if suffix not in _SEPARATORS and (compressed or suffix not in PARQUET):
        raise InputError(
            f"Cannot write {out}: scores go to .csv or .tsv, which may be compressed, "
            "or to .parquet."
        )
    return suffix


@contextlib.contextmanager
def table_writer(out: FileName, names: list[str]) -> Iterator[Write]:
    """Gives a function that writes a batch of columns. The file appears once it is complete."""
    suffix, compress = output_format(out), COMPRESSORS.get(Path(out).suffix.lower())
    with atomic_write(out) as file:
        if suffix in PARQUET:
            yield from _parquet_writer(file, names)
        else:
            with compress(file, "wb") if compress else contextlib.nullcontext(file) as stream:
                yield _text_writer(stream, names, _SEPARATORS[suffix])


def _for_text_file(column: pa.Array) -> pa.Array:
    """As `spreadsheet_text` for a column. Large whole floats are also written in full."""
    if pa.types.is_floating(column.type) and (np.abs(cells.floats(column)) >= 1e6).any():
        return cells.as_text(column)
    if cells.text_cells(column) is None:
        return column
    text = cells.as_text(column)
    risky = pc.match_substring_regex(text, FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _text_writer(file: IO[bytes], names: list[str], separator: str) -> Write:
    header = io.StringIO()
    # With this line end, a name that holds either of its characters is quoted.
    csv.writer(header, delimiter=separator).writerow(map(spreadsheet_text, names))
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")

    def write(columns: list[pa.Array]) -> None:
        # Arrow quotes all text or none, so quotes are used only where some cell needs them.
        for quoting in ("none", "needed"):
            text = pa.BufferOutputStream()
            try:
                style = pyarrow.csv.WriteOptions(
                    include_header=False, delimiter=separator, quoting_style=quoting
                )
                table = pa.table(list(map(_for_text_file, columns)), names)
                pyarrow.csv.write_csv(table, text, style)
            except pa.ArrowException as error:
                failure = error
                continue
            content = text.getvalue()
            if len(columns) == 1 and columns[0].null_count:  # readers skip empty lines
                content = re.sub(rb"(?m)^\n", b'""\n', content.to_pybytes())
            file.write(content)
            return
        raise InputError(
            f"A kept column cannot be written as text ({failure}). Write Parquet, or use --keep."
        )

    return write


def _parquet_writer(file: IO[bytes], names: list[str]) -> Iterator[Write]:
    from pyarrow.parquet import ParquetWriter

    pending: list[pa.Table] = []
    writer = None  # opened with the first rows, which give the columns' types

    def flush() -> None:
        nonlocal writer
        if writer is None:
            schema = pending[0].schema
            # The dictionary is what keeps the order of levels.
            levelled = [field.name for field in schema if pa.types.is_dictionary(field.type)]
            writer = stack.enter_context(ParquetWriter(file, schema, use_dictionary=levelled))
        writer.write_table(pa.concat_tables(pending))
        pending.clear()

    def write(columns: list[pa.Array]) -> None:
        plain = [cells.as_text(one) if one.type == cells.MIXED else one for one in columns]
        pending.append(pa.table(plain, names))
        if sum(table.nbytes for table in pending) > _ROW_GROUP_BYTES:
            flush()

    with contextlib.ExitStack() as stack:
        yield write
        if pending:
            flush()
