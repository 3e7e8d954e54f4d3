"""Values in the shape of a model's parameters, and their listing as labelled rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfa.arrays import Array
from jaxfa.display import Blocks, Grid
from jaxfa.results import Result, batch_index, plain

if TYPE_CHECKING:
    import pandas as pd


class Cells(NamedTuple):
    """The entries of one field that a table lists: a symmetric matrix needs only half."""

    shape: tuple[int, ...]
    positions: Array  # in the flattened field
    labels: list[str]


class Listing(dict[str, Cells]):
    """Field by field, the rows of a table of parameters."""

    @property
    def labels(self) -> list[str]:
        return [label for cells in self.values() for label in cells.labels]

    def flatten(self, fields: Mapping[str, Any]) -> Any:
        """`(..., rows)` from fields with any batch axes, on the host or the device."""
        parts = []
        for name, cells in self.items():
            field = fields[name]
            batch = field.shape[: field.ndim - len(cells.shape)]
            parts.append(field.reshape((*batch, int(np.prod(cells.shape))))[..., cells.positions])
        return parts[0].__array_namespace__().concat(parts, axis=-1)


def all_cells(field: str, *axes: tuple[str, ...]) -> Cells:
    """Every entry, labelled as `field[row,column]`."""
    shape = tuple(map(len, axes))
    names = (
        ",".join(axis[i] for axis, i in zip(axes, index, strict=True))
        for index in np.ndindex(shape)
    )
    labels = [f"{field}[{name}]" if axes else field for name in names]
    return Cells(shape, np.arange(len(labels)), labels)


def cells_where(cells: Cells, keep: Array) -> Cells:
    positions = np.flatnonzero(keep)
    return Cells(cells.shape, positions, [cells.labels[i] for i in positions])


def nested(fields: Mapping[str, Array]) -> dict[str, Any]:
    """Fields named `a.b` gathered into a dict under `a`."""
    tree: dict[str, Any] = {}
    for name, value in fields.items():
        outer, dot, inner = name.partition(".")
        tree[outer] = {**tree.get(outer, {}), inner: value} if dot else value
    return tree


class Parameters(Result):
    """One number for each parameter, such as a standard error, under the fit's field names."""

    def __init__(self, title: str, fields: Mapping[str, Array], listing: Listing) -> None:
        self._title, self._fields, self._listing = title, dict(fields), listing
        vars(self).update(nested(fields))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def rows(self) -> Array:
        return self._listing.flatten(self._fields)

    def to_dict(self) -> dict[str, Any]:
        return plain(nested(self._fields))

    def to_frame(self) -> "pd.DataFrame":
        return parameter_frame(self._listing, {self._title: self.rows()})

    def blocks(self) -> Blocks:
        return [parameter_grid(self._listing, {self._title: self.rows()})]


def with_limits(
    estimate: Array, se: Parameters, lower: Parameters, upper: Parameters
) -> dict[str, Array]:
    return {"estimate": estimate, "se": se.rows(), "lower": lower.rows(), "upper": upper.rows()}


def parameter_frame(listing: Listing, columns: Mapping[str, Array]) -> "pd.DataFrame":
    """A row for each parameter of each dataset, named in the column `parameter`."""
    import pandas as pd

    batch = next(iter(columns.values())).shape[:-1]
    index = batch_index(batch, parameter=listing.labels)
    return pd.DataFrame({name: part.ravel() for name, part in columns.items()}, index).reset_index()


def parameter_grid(listing: Listing, columns: Mapping[str, Array]) -> Grid:
    """As `parameter_frame`. A batch is shown by its means."""
    batch = next(iter(columns.values())).shape[:-1]
    if not batch:
        return Grid("parameter", listing.labels, columns)
    means = {}
    for name, part in columns.items():
        rows = part.reshape(-1, part.shape[-1])
        with np.errstate(invalid="ignore"):
            means[name] = np.nansum(rows, axis=0) / np.isfinite(rows).sum(axis=0)
    return Grid(f"mean of {np.prod(batch):,} datasets", listing.labels, means)
