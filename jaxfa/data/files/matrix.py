"""Reads a correlation or covariance matrix: full or triangular, bare or as published."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import MAX_VARIABLES
from jaxfa.data.files import published
from jaxfa.data.files.cells import TypedNumber, is_number, is_text, typed_column
from jaxfa.data.files.header import Rows, counts_up, is_blank
from jaxfa.data.files.sheet import ReadOptions, Sheet, given_names, notation_of, read_cells, reading
from jaxfa.data.files.writing import FileName
from jaxfa.data.moments import Moments
from jaxfa.data.table import default_names, require_names

_DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")


@checks_keywords()
def read_matrix(
    path: FileName,
    n_obs: int | None = None,
    columns: Sequence[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Moments:
    """Read a full or triangular matrix from a file, and return it as `Moments`.

    A diagonal that is left out is taken as ones. Means and standard deviations, in rows or columns
    of their own, are read with the correlations.

    Args:
        n_obs: The sample size, if the file does not state it.
        columns: The variables to keep. The default is all.
    """
    with reading(path) as file:
        if options.get("real") is not None or isinstance(options.get("na"), Mapping):
            raise InputError("--real, and codes by column, apply only to rows of data.")
        rows = read_cells(file, options | {"names": None}, MAX_VARIABLES + 100)
        header, body = _split_header(rows, options.get("header_row"))
        across, labels, cells = _split_labels(header, body)
        values, across, labels, about = _split_statistics(cells, across, labels, options)
        values, names, order = _square(values, across, labels)
        names = given_names(options, len(names)) or names
        by_variable = [
            (one.label, one.values[order] if one.by_row else one.values) for one in about
        ]
        described = published.Descriptives.of(by_variable, names)
        matrix = described.covariances(_complete(values, names), names)
        sheet = Sheet(names, True, notation_of(list, {}), lambda: iter(()))
        chosen = (
            names if columns is None else [names[j] for j in sheet.select(require_names(columns))]
        )
        size = described.n_obs() if n_obs is None else n_obs
        return Moments(matrix, size, described.found.get("mean"), names).select(chosen)


def _is_gap(cell: str) -> bool:
    return cell in _DASHES or published.bracketed_number(cell)


def _is_word(cell: str) -> bool:
    return not _is_gap(cell) and is_text(cell)


def _split_header(rows: Rows, header_row: int | None) -> tuple[list[str], list[list[str]]]:
    """The row of names, which may be empty, and the rows below it."""
    lines = published.with_spreads_apart(published.plain_lines(rows))
    width = max((sum(map(bool, line)) for line in lines), default=0)
    if width > MAX_VARIABLES + 2 or len(lines) >= MAX_VARIABLES + 100:
        raise InputError(
            f"A matrix may have at most {MAX_VARIABLES:,} variables. Are these rows of raw data?"
        )

    def is_header(i: int) -> bool:
        numbered = counts_up(lines[i]) and len(lines) - i > sum(map(is_number, lines[i]))
        described = {"mean", "sd"} <= {
            published.kind_of(cell) for cell in lines[i][:50] if _is_word(cell)
        }
        return (
            numbered or described or 2 * sum(map(_is_word, lines[i][:50])) > min(max(width, 2), 50)
        )

    if header_row is None:
        header_row = max((i + 1 for i in range(min(len(lines), 50)) if is_header(i)), default=0)
    header = lines[header_row - 1] if 0 < header_row <= len(lines) else []
    # A row with no number is a title or a note, unless it is the empty row of a triangle.
    body = [
        line
        for line in lines[header_row:]
        if any(map(is_number, line))
        or (
            header and line and _is_word(line[0]) and (line[0] in header or any(map(_is_gap, line)))
        )
    ]
    if not any(is_number(cell) for line in body for cell in line):
        raise InputError("The file holds no matrix.")
    return header, body


def _split_labels(header: list[str], body: Rows) -> tuple[list[str], list[str], Rows]:
    """The names of the columns, those of the rows, and the cells of the matrix."""
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    wordy = [
        j
        for j, cells in enumerate(columns)
        if any(map(_is_word, cells[:9])) and not any(map(is_number, cells))
    ]
    if header and not header[0] and not is_blank(columns[0]):
        wordy = sorted({0, *wordy})
    distinct = [list(columns[j]) for j in wordy if len(set(columns[j])) > 1]
    labels = min(distinct[:2], key=lambda cells: any(map(is_number, cells)), default=[])
    if (
        wordy == [0]
        and header
        and header[0]
        and (len(header) < len(columns) or header[0] in ("1", labels and labels[0]))
    ):
        header = ["", *header]  # R writes no cell above the row names
    kept = [
        j
        for j in range(max(len(columns), len(header)))
        if j not in wordy and (any(header[j : j + 1]) or (j < len(columns) and any(columns[j])))
    ]
    names = ["".join(header[j : j + 1]) for j in kept]
    cells = list(zip(*(columns[j] for j in kept if j < len(columns)), strict=True))
    return published.unnumbered(names), published.unnumbered(labels), cells


class _Statistic(NamedTuple):
    label: str
    values: Array
    by_row: bool  # it has a value for each row, and not for each column


def _split_statistics(
    cells: Rows, across: list[str], labels: list[str], options: ReadOptions
) -> tuple[Array, list[str], list[str], list[_Statistic]]:
    """The matrix, the names of its columns and rows, and what describes the variables."""
    if not cells:
        raise InputError("The file holds no matrix.")
    columns, rows = published.statistics_among(across, labels, cells)
    if not labels and len(across) <= len(cells):
        columns = []
    of_column = {j: published.kind_of(across[j]) for j in columns}
    of_row = {i: published.kind_of(labels[i]) for i in rows}
    read = [
        [published.readable(cell, (of_row.get(i), of_column.get(j))) for j, cell in enumerate(row)]
        if of_row or of_column
        else row
        for i, row in enumerate(cells)
    ]
    values = _values(read, labels, options)
    columns = [j for j in columns if j < values.shape[1]]
    about = [_Statistic(across[j], np.delete(values[:, j], rows), True) for j in columns]
    about += [_Statistic(labels[i], np.delete(values[i], columns), False) for i in rows]
    values = np.delete(np.delete(values, rows, axis=0), columns, axis=1)
    names = [name for j, name in enumerate(across) if name and j not in columns]
    return values, names, [name for i, name in enumerate(labels) if i not in rows], about


def _values(rows: Rows, labels: list[str], options: ReadOptions) -> Array:
    """The numbers, with NaN for empty cells."""
    cells = typed_column(
        [
            cell.value if isinstance(cell, TypedNumber) else "" if _is_gap(cell) else cell
            for row in rows
            for cell in row
        ]
    )
    values, strays = notation_of(lambda: [[cells]], options).numbers(cells)
    if len(strays):
        row, column = divmod(int(strays[0]), len(rows[0]))
        where = f"row {labels[row]!r}" if labels else f"row {row + 1}"
        raise InputError(
            f"The matrix holds {rows[row][column]!r} in {where}, column {column + 1}, "
            "which is not a number."
        )
    return values.reshape(len(rows), -1)


def _square(values: Array, names: list[str], labels: list[str]) -> tuple[Array, list[str], Array]:
    """A square matrix, the variables' names, and the row that each was in."""
    n_rows, n_columns = values.shape
    lower = np.isnan(values[np.triu_indices(n_rows, 1, n_columns)]).all()
    if lower and n_rows == len(names) - 1:  # with no diagonal, the first row is empty
        values = np.pad(values, ((1, 0), (0, 0)), constant_values=np.nan)
        labels = labels and [names[0], *labels]
    p, order = len(values), np.arange(n_rows)
    if n_columns not in (p, p - lower) or len(names) not in (0, p, n_columns):
        described = f" under {len(names)} names" if names else ""
        raise InputError(
            f"A matrix must be square, but there are {n_rows} rows and {n_columns} columns of "
            f"numbers{described}. If these are rows of raw data, leave out --matrix."
        )
    values = np.pad(values, ((0, 0), (0, p - n_columns)), constant_values=np.nan)
    by_row, by_column = ([name.casefold() for name in group] for group in (labels, names))
    if labels and sorted(by_row) == sorted(by_column):
        order = np.array([by_row.index(name) for name in by_column])
        values, order = values[order], order[order >= p - n_rows] - (p - n_rows)
    elif moved := [
        name for i, name in enumerate(by_row) if name in by_column and by_column.index(name) != i
    ]:
        raise InputError(
            f"The rows and columns have different names, and {moved[0]!r} is out of place."
        )
    if len(names) < p or all(map(is_number, names)):
        names = (
            labels
            if labels and not all(map(is_number, labels))
            else names + list(default_names(p))[len(names) :]
        )
    return values, list(require_names(names)), order


def _complete(values: Array, names: list[str]) -> Array:
    matrix = np.where(np.isnan(values), values.T, values)
    if np.isnan(matrix.diagonal()).all() and not (np.abs(matrix) > 1).any():
        np.fill_diagonal(matrix, 1)
    if np.isnan(matrix).any():
        pair = np.argwhere(np.isnan(matrix))[0]
        raise InputError(f"The matrix has no value for {quoted(names[i] for i in pair)}.")
    return matrix
