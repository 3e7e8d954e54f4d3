"""Reads a whole table: for users as a frame, and for the commands as the data to analyse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_size
from jaxfa.data.files import cells
from jaxfa.data.files.contents import Contents
from jaxfa.data.files.identifiers import is_identifier, padded_width
from jaxfa.data.files.sheet import ReadOptions, open_sheet, reading
from jaxfa.data.files.writing import FileName
from jaxfa.data.frames import keep_declared
from jaxfa.data.meaning import Coding
from jaxfa.data.table import Table, require_names

if TYPE_CHECKING:
    import pandas as pd

    Column = Array | pd.Categorical


@checks_keywords()
def read_table(
    path: FileName, columns: Sequence[str] | None = None, **options: Unpack[ReadOptions]
) -> "pd.DataFrame":
    """Read a CSV, TSV, Parquet, Arrow, Excel, SPSS, Stata or SAS file into a pandas frame.

    Text, identifiers and categories stay as they are, and an unnamed column of row names becomes
    the index. A fit of the frame, and its scorer, keep the codes in `na` and `real`.

    Args:
        columns: The columns to read, as names and ranges such as `"x1:x9"`. The default is all.
    """
    import pandas as pd

    with reading(path) as file:
        sheet = open_sheet(file, options)
        wanted = (
            range(len(sheet.names)) if columns is None else sheet.select(require_names(columns))
        )
        contents = Contents(sheet, wanted)
        # Spreadsheets leave empty rows around the data. One among them is a case with no answers.
        filled = np.flatnonzero(contents.filled | sheet.is_typed)
        rows = slice(filled[0], filled[-1] + 1)
        series, index = [], None
        for j in contents.columns:
            column = _as_series(contents, j, rows)
            if not sheet.names[j] and column.isna().all():
                continue
            if sheet.names[j] or index is not None:
                series.append(column.rename(contents.name(j)))
            else:
                index = pd.Index(column).rename(None)
        require_names([one.name for one in series])
        frame = pd.concat(series, axis=1) if series else pd.DataFrame(index=index)
        frame = frame if index is None else frame.set_axis(index)
        places = {contents.name(j): j for j in contents.columns if contents.name(j) in frame}
        keep_declared(frame, contents.coding(places, options.get("real")))
        return frame


def _as_series(contents: Contents, j: int, rows: slice) -> "pd.Series":
    import pandas as pd

    if contents.is_categorical(j):
        return pd.Series(contents.categories(j)[rows])
    column, values = contents.columns[j][rows], contents.numbers(j)
    if values is None:
        if cells.text_cells(column) is None:
            return column.to_pandas()
        text = pc.utf8_trim_whitespace(cells.as_text(column))
        declared = cells.strings(map(cells.tidy, contents.sheet.notation_in(j).na))
        return pc.if_else(pc.is_in(cells.tidy_column(text), declared), None, text).to_pandas()
    if j in contents.digit_labels:
        return pd.Series(contents.labels(j)[rows].tolist())
    values = values[rows]
    whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return pd.Series(values.astype(np.int64) if whole else values)


@dataclass(frozen=True)
class Items:
    """The rows of a file that hold anything."""

    table: "Table | pd.DataFrame"  # items that are all numbers need no frame
    labels: dict[str, Array]  # the columns asked for as labels, by the name they were asked by
    notices: list[str]
    filled: Array  # which of the file's rows these are


def read_items(
    path: FileName, columns: Sequence[str] | None, labels: Sequence[str], options: ReadOptions
) -> Items:
    """The named columns, or else all that could be items, and notices of what was left out."""
    with reading(path) as file:
        sheet = open_sheet(file, options)
        labelling = {name: sheet.find(name) for name in labels}
        chosen = range(len(sheet.names)) if columns is None else sheet.select(columns)
        both = [sheet.names[j] for j in chosen if columns is not None and j in labelling.values()]
        if both:
            raise InputError(f"Column {quoted(both)} cannot be both an item and a label.")
        chosen = [j for j in dict.fromkeys(chosen) if j not in labelling.values()]
        contents = Contents(sheet, chosen, labelling.values())
        items: list[int] = []
        left_out: dict[str, list[str]] = {}
        for j in chosen:
            if columns is not None or not (reason := _why_no_item(contents, j)):
                items.append(j)
            elif sheet.names[j] or reason != "empty":
                left_out.setdefault(reason, []).append(contents.name(j))
        notices = [
            f"Left out ({reason}): {quoted(names, 30)}." for reason, names in left_out.items()
        ]
        if not items:
            raise InputError(" ".join(["No column holds numbers to analyse.", *notices]))
        require_size(len(items))
        if not sheet.has_header:
            notices.insert(
                0, "The file has no header, so its columns are called x1, x2, ... See --names."
            )
        places = dict(zip(require_names(map(contents.name, items)), items, strict=True))
        found = {name: _item(contents, j) for name, j in places.items()}
        coding = contents.coding(places, options.get("real"))
        table: Table | pd.DataFrame
        if any(map(contents.is_ordered, items)):
            table = _frame(found, contents.filled, coding)
        else:
            values = np.array([column[contents.filled] for column in found.values()]).T
            table = Table(values, tuple(found), coding=coding)
        return Items(table, _labels(contents, labelling), notices, contents.filled)


def column_names(path: FileName, options: ReadOptions) -> list[str]:
    with reading(path) as file:
        return list(open_sheet(file, options).names)


def read_variables(
    path: FileName,
    items: Sequence[str],
    moderators: Sequence[str],
    groups: Sequence[str],
    labels: Sequence[str],
    options: ReadOptions,
) -> Items:
    """A model's columns, under its own names. `moderators` and `groups` may be text."""
    with reading(path) as file:
        sheet = open_sheet(file, options)
        places = {name: sheet.find(name) for name in (*items, *moderators, *groups)}
        labelling = {name: sheet.find(name) for name in labels}
        contents = Contents(sheet, places.values(), labelling.values())
        found = {name: _item(contents, places[name]) for name in items}
        found |= {name: _covariate(contents, places[name], is_group=False) for name in moderators}
        found |= {name: _covariate(contents, places[name], is_group=True) for name in groups}
        frame = _frame(found, contents.filled, contents.coding(places, options.get("real")))
        return Items(frame, _labels(contents, labelling), [], contents.filled)


def _frame(found: dict[str, "Column"], rows: Array, coding: Coding) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame({name: column[rows] for name, column in found.items()})
    keep_declared(frame, coding)
    return frame


def _labels(contents: Contents, places: dict[str, int]) -> dict[str, Array]:
    return {name: contents.labels(j)[contents.filled] for name, j in places.items()}


def _item(contents: Contents, j: int) -> "Column":
    return contents.categories(j) if contents.is_ordered(j) else contents.required_numbers(j)


def _covariate(contents: Contents, j: int, is_group: bool) -> "Column":
    if contents.is_categorical(j):
        return contents.categories(j)
    values = contents.numbers(j)
    if values is None:
        return contents.labels(j)
    width = padded_width(contents.columns[j])
    # Ages 07 to 12 are numbers, but sites 01 to 12 and the postcode 02139 are labels.
    if width == 2 and not is_group and not (values <= 1).any():
        return values
    return contents.labels(j) if width > 1 or j in contents.digit_labels else values


def _why_no_item(contents: Contents, j: int) -> str | None:
    name = contents.sheet.names[j]
    if contents.is_ordered(j):
        return None
    if (values := contents.numbers(j)) is None:
        return "text"
    if np.isnan(values).all():
        return "empty"
    if not name and (j == 0 or contents.sheet.is_typed):
        return "row names"
    if j in contents.digit_labels or is_identifier(name, values):
        return "row counter or identifier"
    return None
