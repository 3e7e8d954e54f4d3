"""Raw data as numbers with names, from any data frame or array."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from jaxfa.base.arrays import Array, real_array
from jaxfa.base.errors import InputError, quoted, suggestion
from jaxfa.base.limits import require_size
from jaxfa.data import frames
from jaxfa.data.frames import is_frame as is_frame
from jaxfa.data.frames import require_names as require_names
from jaxfa.data.meaning import PLAIN, Coding, Label

if TYPE_CHECKING:
    import pandas as pd

Levels = Mapping[str, tuple[Label, ...]]  # by column, what its codes 0, 1, ... stand for


@dataclass(frozen=True, eq=False)
class Table:
    values: Array  # (..., n, p), NaN where missing; may be the caller's own array
    names: tuple[str, ...]
    # The columns that hold codes 0, 1, ..., and what those stand for: floats for the answers to
    # an ordinal item, and integers or text for groups.
    levels: Levels = field(default_factory=dict)
    # How the user's cells became these numbers. Declared codes are NaN already.
    coding: Coding = field(default_factory=dict)
    has_codes: Array | None = None  # (datasets,): which were set to NaN for undeclared codes

    def select(self, names: Sequence[str]) -> "Table":
        if tuple(names) == self.names:
            return self
        values = self.values[..., positions_of(names, self.names)]
        coding = {name: own for name, own in self.coding.items() if name in names}
        return Table(values, tuple(names), coding=coding)


def default_names(p: int) -> tuple[str, ...]:
    return tuple(f"x{i + 1}" for i in range(p))


def positions_of(wanted: Sequence[str], present: Sequence[str]) -> list[int]:
    places = {name: i for i, name in enumerate(present)}
    if lacking := [name for name in wanted if name not in places]:
        raise InputError(
            f"The data lack the column {quoted(lacking)}.{suggestion(lacking[0], present)}"
        )
    return [places[name] for name in wanted]


def coding_in(
    frame: object, columns: frames.FrameColumns, names: Collection[str] | None = None
) -> Coding:
    """The declared codes and the ordered levels of a frame's columns, or of those in `names`."""
    names = columns if names is None else names
    coding = {name: own for name, own in frames.declared_in(frame).items() if name in names}
    for name in columns.may_hold_labels():
        if name in names and (levels := frames.ordered_levels(columns[name])):
            coding[name] = dataclasses.replace(coding.get(name, PLAIN), categories=levels)
    return coding


def as_table(data: object, without: Sequence[str] = (), only: Sequence[str] | None = None) -> Table:
    """A frame, a list of frames or an array as a `Table`.

    Of a frame it takes the columns in `only`, or else all but those in `without`. Ordered
    categoricals become numbers as `ColumnCoding.is_ranked` says.
    """
    if isinstance(data, Table):
        return data.select(only or [name for name in data.names if name not in without])
    if frames.is_frame_list(data):
        whole, shape = frames.end_to_end(data)
        table = as_table(whole, without, only)
        return dataclasses.replace(table, values=table.values.reshape(*shape, -1))
    if only is None and not without and is_plain_pandas(data):
        require_size(len(data.columns))
        # A view, where pandas keeps the columns together.
        values = data.to_numpy(np.float64)
        table = Table(values, require_names(data.columns), coding=frames.declared_in(data))
    elif is_frame(data):
        table = _frame_table(data, without, only)
    elif isinstance(data, str | dict) or hasattr(data, "__fspath__"):
        raise InputError(
            f"data must be a table, an array or Moments, not a {type(data).__name__}. "
            "jaxfa.read_table reads a file."
        )
    else:
        values = real_array("data", data)
        if values.ndim < 2:
            raise InputError(f"data must have rows and columns; its shape is {values.shape}.")
        require_size(values.shape[-1])
        table = Table(values, default_names(values.shape[-1]))
    if table.values.size == 0:
        raise InputError(f"The data are empty: their shape is {table.values.shape}.")
    return table


def _frame_table(frame: object, without: Sequence[str], only: Sequence[str] | None) -> Table:
    columns = frames.FrameColumns(frame)
    names = [name for name in columns if name not in without] if only is None else only
    positions_of(names, list(columns))
    require_size(len(names))
    coding = coding_in(frame, columns, set(names))
    parts = [columns.numbers(name, coding.get(name, PLAIN)) for name in names]
    return Table(np.array(parts, np.float64, ndmin=2).T, tuple(names), coding=coding)


def is_plain_pandas(data: object) -> "TypeGuard[pd.DataFrame]":
    """Whether `data` is a pandas frame of NumPy numbers, which needs no look at each column."""
    return (
        is_frame(data)
        and hasattr(data, "iloc")
        and hasattr(data, "dtypes")
        and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in data.dtypes)
    )
