"""The saved replications of a study: a Parquet file for each task, which read as one dataset."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jaxfa.base.arrays import Arrays
from jaxfa.data.files.writing import atomic_write

_NAME = re.compile(r"([0-9a-f]{16})-(\d{9})\.parquet")
_COUNT = b"jaxfa.replications"  # in a file that has a row for each of several models


class SavedReplicates:
    """Every file gets the columns of all conditions, with nulls where its own model has none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._columns: dict[str, pa.Field] = {}
        self._widths: dict[Path, int] = {}
        self._found: dict[str, list[tuple[int, Path]]] = {}
        for path in sorted(folder.glob("*.parquet")):
            if name := _NAME.fullmatch(path.name):
                self._found.setdefault(name[1], []).append((int(name[2]), path))

    def trim_to(self, condition: str, count: int) -> bool:
        """Keep each of the first `count` replications once. False if some of them are lost."""
        kept, covered = {}, 0
        files = self._found.pop(condition, [])
        for first, path in files:
            if first == covered < count and (about := _metadata(path)) is not None:
                kept[path] = about.schema.to_arrow_schema()
                covered += int((kept[path].metadata or {}).get(_COUNT, about.num_rows))
        if covered != count:
            kept = {}
        for path in (path for _, path in files if path not in kept):
            path.unlink()
        for path, schema in kept.items():
            self._columns |= {field.name: field for field in schema}
            self._widths[path] = len(schema)
        return covered == count

    def add(self, condition: str, first: int, models: list[Arrays]) -> None:
        """Each of `models` has the columns of one model, or of a comparison."""
        count = len(models[0]["replication"])
        parts = [pa.table({"condition": pa.repeat(condition, count), **own}) for own in models]
        table = pa.concat_tables(parts, promote_options="default")
        if len(parts) > 1:
            table = table.replace_schema_metadata({_COUNT: str(count)})
        known = len(self._columns)
        self._columns |= {field.name: field for field in table.schema}
        self.folder.mkdir(exist_ok=True)
        self._write(self.folder / f"{condition}-{first:09}.parquet", table)
        # Most readers take the columns from the first file, so that one gets new columns at once.
        if len(self._columns) > known:
            self._widen(min(self._widths))

    def complete(self) -> None:
        """Give every file the columns of all conditions."""
        for path in list(self._widths):
            self._widen(path)

    def _widen(self, path: Path) -> None:
        if self._widths[path] < len(self._columns):
            with pq.ParquetFile(path) as file:
                table = file.read()
            self._write(path, table)

    def _write(self, path: Path, table: pa.Table) -> None:
        present = set(table.column_names)
        columns = {
            name: table[name] if name in present else pa.nulls(len(table), field.type)
            for name, field in self._columns.items()
        }
        with atomic_write(path) as file:
            pq.write_table(pa.table(columns, metadata=table.schema.metadata), file)
        self._widths[path] = len(columns)


def _metadata(path: Path) -> pq.FileMetaData | None:
    try:
        return pq.read_metadata(path)
    except (OSError, pa.ArrowException):
        return None
