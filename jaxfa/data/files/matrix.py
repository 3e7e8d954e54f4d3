"""Reads a correlation or covariance matrix: full or triangular, with or without names."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from jaxfa.arrays import Array
from jaxfa.data.files.cells import is_number, is_text
from jaxfa.data.files.header import Rows, counts_up, is_blank
from jaxfa.data.files.sheet import ReadOptions, Sheet, notation_of, read_cells, reading
from jaxfa.data.moments import Moments
from jaxfa.data.table import default_names, require_names
from jaxfa.errors import InputError, quoted
from jaxfa.limits import MAX_VARIABLES

_DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")


def read_matrix(
    path: Any,
    n_obs: int | None = None,
    columns: Sequence[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Moments:
    """`Moments` from a file that holds a matrix. A diagonal that is left out is taken as ones."""
    with reading(path) as file:
        rows = read_cells(file, options, MAX_VARIABLES + 100)
        header, body = _split_header(rows, options.get("header_row"))
        labels = None
        unnamed_first = header is not None and not header[0]
        if unnamed_first or 2 * sum(is_text(row[0]) for row in body) > len(body):
            labels, body = [row[0] for row in body], [row[1:] for row in body]
        names = [name for name in header or [] if name]
        values = _values(body, labels, options)
        if header is not None and labels is not None and header[0] and len(names) > len(values):
            names = (
                names[1:]
                if names[0] not in labels and names[0] != "1" and len(names) - 1 >= values.shape[1]
                else names
            )
        values, names = _name_rows(values, names, labels)
        matrix = _complete(values, names)
        sheet = Sheet(names, True, notation_of([], {}), lambda: iter(()))
        chosen = (
            list(range(len(names))) if columns is None else sheet.select(require_names(columns))
        )
        return Moments(matrix[np.ix_(chosen, chosen)], n_obs, names=[names[j] for j in chosen])


def _split_header(rows: Rows, header_row: int | None) -> tuple[list[str] | None, list[list[str]]]:
    lines = [[cell.strip().strip('"') for cell in row] for row in rows]
    if header_row is None:
        filled = [i for i, row in enumerate(lines) if not is_blank(row)]
        # The matrix is the last run of rows that have numbers and at most one label.
        is_body = [
            sum(is_text(cell) and cell not in _DASHES for cell in lines[i][1:])
            <= sum(map(is_number, lines[i]))
            for i in filled
        ]
        size = max((sum(map(bool, lines[i])) for i in filled), default=0)
        headers = [
            i
            for i, body in zip(filled, is_body, strict=True)
            if sum(map(bool, lines[i])) >= size - 2
            and (
                not body
                or (
                    counts_up(lines[i])
                    and len(filled) - filled.index(i) > sum(map(is_number, lines[i]))
                )
            )
        ]
        header_row = headers[-1] + 1 if headers else 0
    header = lines[header_row - 1] if 0 < header_row <= len(lines) else None
    body = [row for row in lines[header_row:] if not is_blank(row)]
    while header is None and body and not any(map(is_number, body[0])):
        body.pop(0)  # a title
    if not body or not any(is_number(cell) for row in body for cell in row):
        raise InputError("The file holds no matrix.")
    return header, body


def _values(body: Rows, labels: list[str] | None, options: ReadOptions) -> Array:
    """The numbers, with NaN for empty cells and without empty columns at the end."""
    width = max(map(len, body))
    cells = [
        None if cell in ("", *_DASHES) else cell
        for row in body
        for cell in [*row, *[""] * (width - len(row))]
    ]
    values, strays = notation_of(body[:50], options).numbers(pa.array(cells, pa.string()))
    if len(strays):
        row, column = divmod(int(strays[0]), width)
        where = f"row {labels[row]!r}" if labels else f"row {row + 1}"
        raise InputError(
            f"The matrix holds {body[row][column]!r} in {where}, column {column + 1}, which is not a number."
        )
    values = values.reshape(len(body), width)
    return values[:, : np.flatnonzero(~np.isnan(values).all(axis=0)).max(initial=0) + 1]


def _name_rows(
    values: Array, names: list[str], labels: list[str] | None
) -> tuple[Array, list[str]]:
    """A square matrix whose rows are in the order of its columns, and the variables' names."""
    n_rows, n_columns = values.shape
    strictly_lower = (
        n_rows == n_columns == len(names) - 1 and np.isnan(values[np.triu_indices(n_rows, 1)]).all()
    )
    if strictly_lower:  # the first row would have been empty
        values, labels = (
            np.pad(values, ((1, 0), (0, 0)), constant_values=np.nan),
            labels and [names[0], *labels],
        )
    p = len(values)
    if n_columns not in (p, p - 1) or len(names) not in (0, p, n_columns):
        described = f" under {len(names)} names" if names else ""
        raise InputError(
            f"A matrix must be square, but there are {n_rows} rows and {n_columns} columns of "
            f"numbers{described}. If these are rows of raw data, leave out --matrix."
        )
    values = np.pad(values, ((0, 0), (0, p - n_columns)), constant_values=np.nan)
    if labels is None or all(map(is_number, labels)):
        return values, list(require_names(names if len(names) == p else default_names(p)))
    folded, folded_names = ([name.casefold() for name in group] for group in (labels, names))
    if sorted(folded) == sorted(folded_names):
        return values[[folded.index(name) for name in folded_names]], list(require_names(names))
    return values, list(require_names(labels))


def _complete(values: Array, names: list[str]) -> Array:
    matrix = np.where(np.isnan(values), values.T, values)
    if np.isnan(matrix.diagonal()).all() and not (np.abs(matrix) > 1).any():
        np.fill_diagonal(matrix, 1)
    if np.isnan(matrix).any():
        pair = np.argwhere(np.isnan(matrix))[0]
        raise InputError(f"The matrix has no value for {quoted(names[i] for i in pair)}.")
    return matrix
