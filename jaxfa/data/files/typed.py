"""Files whose columns have names and types: Parquet, Arrow, SPSS, Stata and SAS."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.errors import InputError, require_extra

PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".feather")
STATISTICAL = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
}
TYPED = (*PARQUET, *ARROW, *STATISTICAL)
_BATCH_CELLS = 2**20


class TypedFile(NamedTuple):
    names: list[str]
    batches: Callable[[], Iterator[list[pa.Array]]]
    n_rows: int
    ranked: frozenset[int] = frozenset()  # columns of numbers that are ordered categories


def open_typed(path: Path, encoding: str | None) -> TypedFile:
    suffix = path.suffix.lower()
    if suffix in STATISTICAL:
        return _whole(_statistical(path, encoding))
    if suffix in ARROW:
        import pyarrow.feather

        return _whole(pyarrow.feather.read_table(path))
    return _parquet(path)


def _whole(table: pa.Table) -> TypedFile:
    size = _batch_rows(table.schema)
    return _as_saved(
        table.schema, lambda: (batch.columns for batch in table.to_batches(size)), len(table)
    )


def _batch_rows(schema: pa.Schema) -> int:
    if not len(schema):
        raise InputError("The file is empty.")
    return max(_BATCH_CELLS // len(schema), 1)


def _parquet(path: Path) -> TypedFile:
    import pyarrow.parquet

    schema, metadata = pyarrow.parquet.read_schema(path), pyarrow.parquet.read_metadata(path)
    size = _batch_rows(schema)
    # Without its dictionary, a column's levels would come back in the order of the rows.
    group = metadata.row_group(0) if metadata.num_row_groups else None
    chunks = [group.column(j) for j in range(group.num_columns)] if group else []
    plain = {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
    unordered = [field.name in plain and pa.types.is_dictionary(field.type) for field in schema]

    def batches() -> Iterator[list[pa.Array]]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**18, pre_buffer=False) as file:
            for batch in file.iter_batches(size, use_threads=False):
                yield [
                    column.dictionary_decode() if decode else column
                    for column, decode in zip(batch.columns, unordered, strict=True)
                ]

    return _as_saved(schema, batches, metadata.num_rows)


def _as_saved(
    schema: pa.Schema, stored: Callable[[], Iterator[list[pa.Array]]], n_rows: int
) -> TypedFile:
    """Restore what pandas keeps in the metadata: ordered categoricals, and a range as index."""
    notes = schema.pandas_metadata or {}
    ordered = {
        column.get("field_name")
        for column in notes.get("columns", [])
        if (column.get("metadata") or {}).get("ordered")
    }
    ranked = frozenset(
        j
        for j, field in enumerate(schema)
        if field.name in ordered
        and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
    )
    names = ["" if name.startswith("__index_level_") else name for name in schema.names]
    ranges = [index for index in notes.get("index_columns", []) if isinstance(index, dict)]
    index = ranges[0] if ranges else {}
    labels = range(index.get("start", 0), index.get("stop", n_rows), index.get("step", 1))
    if len(labels) != n_rows or (labels == range(n_rows) and not index.get("name")):
        return TypedFile(names, stored, n_rows, ranked)

    def batches() -> Iterator[list[pa.Array]]:
        done = 0
        for batch in stored():
            own = labels[done : done + len(batch[0])]
            yield [*batch, pa.array(np.arange(own.start, own.stop, own.step))]
            done += len(own)

    return TypedFile([*names, str(index.get("name") or "")], batches, n_rows, ranked)


def _statistical(path: Path, encoding: str | None) -> pa.Table:
    """The file's own codes for missing values become nulls; labelled values stay numbers."""
    library = require_extra("pyreadstat", "stats", "This format")
    try:
        read = getattr(library, STATISTICAL[path.suffix.lower()])
        frame, about = read(str(path), encoding=encoding)
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise InputError(f"cannot read it: {error}") from None
    columns = {}
    for name, column in frame.items():
        cells = pa.array(column, from_pandas=True)
        if about.readstat_variable_types[name] == "float" and cells.type == pa.float64():
            cells = pc.cast(cells, pa.float32())  # as the file has it
        columns[name] = cells
    return pa.table(columns)
