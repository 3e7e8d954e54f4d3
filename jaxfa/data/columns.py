"""The columns that a model names, with groups and ordinal items turned into codes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxfa.base.arrays import Array, real_array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data import categories, frames
from jaxfa.data.cleaning import Cleaner
from jaxfa.data.meaning import PLAIN, Coding, ColumnCoding, Label, as_label, merged
from jaxfa.data.syntax.products import multiplied
from jaxfa.data.table import (
    Levels,
    Table,
    as_table,
    coding_in,
    is_frame,
    is_plain_pandas,
    positions_of,
)

MAX_LABELS = 100


class _Unchosen(str):
    """A default value that can be told from the same word given by a user."""


DEFAULT_CORRELATION: str = _Unchosen("pearson")


def name_list(option: str, names: object) -> tuple[str, ...]:
    """Check an option that takes one name or a list, and return the distinct names."""
    listed = [names] if isinstance(names, str) else list(names) if np.iterable(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"{option} must be a list of names, not {names!r}.")
    return tuple(dict.fromkeys(map(str, listed)))


class Columns:
    """The columns of a frame, a list of frames, a `Table` or an array `(..., n, p)`, by name.

    For new data, give the `coding` of the fit: `Columns(data, fit.coding)`. Then `numbers` reads
    categories as the fit did, makes its missing codes NaN, and refuses far-out values. The result
    can stand for the data, as in `model.table(Columns(data, fit.coding), levels=levels)`.
    """

    table: Table | None
    series: Mapping[str, frames.Series]
    names: tuple[str, ...]
    shape: tuple[int, ...]  # (..., n)
    coding: Coding

    def __init__(self, data: object, fitted: Coding | None = None) -> None:
        if isinstance(data, Columns):
            vars(self).update(vars(data))
        elif is_frame(data) or frames.is_frame_list(data):
            frame, shape = frames.end_to_end(data) if frames.is_frame_list(data) else (data, None)
            self.table, self.series = None, frames.FrameColumns(frame)
            self.names, self.coding = tuple(self.series), coding_in(frame, self.series)
            self.shape = shape or (len(next(iter(self.series.values()), ())),)
            if not self.shape[-1] and fitted is None:
                raise InputError("The data are empty.")
        else:
            self.table, self.series = as_table(data), {}
            self.names, self.coding = self.table.names, self.table.coding
            self.shape = self.table.values.shape[:-1]
        self.is_new: bool = fitted is not None or (isinstance(data, Columns) and data.is_new)
        if fitted is not None:
            self.coding = merged(fitted, self.coding)

    def is_ordered(self, name: str) -> bool:
        """Whether the column is an ordered categorical; for new data, whether it was one."""
        return bool(self.coding.get(name, PLAIN).categories)

    def is_text(self, name: str) -> bool:
        """Whether the column holds labels or categories, and not numbers."""
        positions_of([name], self.names)
        if self.table is not None:
            return bool(self.table.coding.get(name, PLAIN).categories)
        dtype = self.series[name].dtype
        return not (dtype.is_numeric() or dtype.is_boolean() or dtype.is_temporal())

    def categories(self, name: str) -> tuple[Label, ...]:
        """The labels that occur, in a categorical's own order, or else sorted."""
        found = self.labels(name, None)[1]
        return found if self._own_order(name) else tuple(sorted(found, key=str))

    def _own_order(self, name: str) -> tuple[object, ...]:
        if self.table is not None:
            return self.table.coding.get(name, PLAIN).categories
        return frames.levels_of(self.series[name])

    def select(self, names: tuple[str, ...]) -> Table:
        if self.table is not None and names == self.names and not self.is_new:
            return self.table
        return Table(np.stack([self.numbers(name) for name in names], axis=-1), names)

    def numbers(self, name: str, ordinal: bool = False) -> Array:
        """A column as floats. Ordered categories of text give ranks, but only if `ordinal`."""
        if not ordinal:
            require_numbers(name, self.coding.get(name, PLAIN))
        values = self.uncleaned(name).astype(np.float64)
        if self.is_new:
            values = Cleaner([name], self.coding)(values[:, None])
        return values.reshape(self.shape)

    def uncleaned(self, name: str) -> Array:
        """A flat column that still holds any missing codes. Plain numbers are not copied."""
        own = self.coding.get(name, PLAIN)
        if len(parts := multiplied(name, self.names)) > 1:
            return np.prod([self.numbers(part).ravel() for part in parts], axis=0)
        if isinstance(self.series, frames.FrameColumns) and name in self.series:
            return self.series.numbers(name, own)
        (position,) = positions_of([name], self.names)
        assert self.table is not None
        given = self.table.coding.get(name, PLAIN)
        if given.categories == own.categories or not (given.is_ranked or own.is_ranked):
            return self.table.values[..., position].ravel()
        cells = self._cells(name)
        return own.ranks(name, cells) if own.is_ranked else real_array(f"Column {name!r}", cells)

    def _cells(self, name: str) -> Array:
        """A flat column of the cells as the user gave them, which may be text."""
        (position,) = positions_of([name], self.names)
        if self.table is None:
            series = self.series[name]
            if self.is_text(name):
                return frames.cells_of(series)
            return frames.column_numbers(name, series, PLAIN).astype(np.float64)
        values = self.table.values[..., position].ravel().astype(np.float64)
        given = self.table.coding.get(name, PLAIN)
        if not given.is_ranked:
            return values
        return np.array([None, *given.categories], object)[np.nan_to_num(values).astype(np.intp)]

    def identifiers(self, name: str) -> Array:
        """A number for each distinct cell, such as a cluster's name, and NaN for a missing one."""
        import pandas as pd

        if not self.is_text(name):
            return self.numbers(name)
        codes = pd.factorize(self._cells(name))[0]
        return np.where(codes < 0, np.nan, codes).reshape(self.shape)

    def labels(self, name: str, known: tuple[Label, ...] | None) -> tuple[Array, tuple[Label, ...]]:
        """A column of groups as codes 0, 1, ... or NaN, and the label that each stands for.

        The labels are the `known` ones if given. Otherwise they come in a categorical's own order,
        or else in order of first appearance, as lavaan numbers groups.
        """
        import pandas as pd

        codes, distinct = pd.factorize(self._cells(name))
        if len(distinct) > MAX_LABELS:
            raise InputError(
                f"Column {name!r} has {len(distinct):,} distinct values; the limit for groups is "
                f"{MAX_LABELS}."
            )
        found = [
            int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()
        ]
        if known is None:
            order = self._own_order(name)
            known = tuple(sorted(found, key=order.index) if order else found)
        places: dict[object, float] = dict.fromkeys(self.coding.get(name, PLAIN).na, np.nan)
        places |= {as_label(label): code for code, label in enumerate(known)}
        places |= {label: code for code, label in enumerate(known)}
        renumbered = [places.get(label, places.get(as_label(label))) for label in found]
        if None in renumbered:
            raise InputError(
                f"Column {name!r} holds {found[renumbered.index(None)]!r}, "
                "which the fitted data did not."
            )
        return np.array([*renumbered, np.nan])[codes].reshape(self.shape), known


def require_numbers(name: str, coding: ColumnCoding) -> None:
    """Refuse to analyse the ranks of ordered categories as if they were measurements."""
    if coding.is_ranked:
        raise InputError(
            f"Column {name!r} is not numeric: it holds the ordered categories "
            f"{quoted(coding.categories)}. Analyse it as an ordinal item, or convert it to numbers."
        )


def ordinal_codes(
    values: Array, names: Sequence[str], ordinal: Collection[str], known: Levels
) -> Levels:
    """Turn the `ordinal` columns of `values` into codes, in place, and return their levels."""
    levels = {}
    for j, name in enumerate(names):
        if name not in ordinal:
            continue
        found = categories.levels_of(values[..., j], name)
        own = np.array(known.get(name, found))
        if len(strange := np.setdiff1d(found, own)):
            raise InputError(
                f"Column {name!r} holds {strange[0]:g}, which the fitted data did not."
            )
        if len(own) < 2:
            raise InputError(
                f"Column {name!r} has only one category in the rows used, or none. Drop it."
            )
        column = values[..., j]
        column[:] = np.where(np.isfinite(column), np.searchsorted(own, column), column)
        levels[name] = tuple(own.tolist())
    return levels


def correlation_for(table: Table, correlation: str, missing: str) -> str:
    """The kind of correlation for these items: by default, polychoric for ordered categoricals."""
    ordered = [name for name in table.names if table.coding.get(name, PLAIN).categories]
    if not ordered or not isinstance(correlation, _Unchosen):
        for name in ordered if correlation == "pearson" else ():
            require_numbers(name, table.coding[name])
        return correlation
    if plain := [name for name in table.names if name not in ordered]:
        raise InputError(
            f"Column {quoted(ordered)} is an ordered categorical, and {quoted(plain)} is not. "
            "Say which correlations you want: correlation='polychoric', 'spearman' or 'pearson'."
        )
    if missing == "fiml":
        raise InputError(
            f"missing='fiml' assumes normal data, and {quoted(ordered)} is an ordered categorical. "
            "Use missing='pairwise'."
        )
    return "polychoric"


def coding_of(data: object) -> Coding:
    """What the data say of their columns: declared codes, and the levels of ordered ones."""
    if isinstance(data, Table | Columns):
        return data.coding
    if frames.is_frame_list(data):
        data = frames.end_to_end(data)[0]
    if not is_frame(data) or is_plain_pandas(data):
        return frames.declared_in(data)
    return coding_in(data, frames.FrameColumns(data))
