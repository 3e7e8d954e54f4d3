"""Values in the shape of a model's parameters, and their listing as labelled rows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, Grid
from jaxfa.base.errors import require_number
from jaxfa.base.result import Result, batch_index, plain

if TYPE_CHECKING:
    import pandas as pd

    from jaxfa.core.namespace import SomeTensor

Field = Array | dict[str, Array]


class Cells(NamedTuple):
    """The entries of one field that a table lists: a symmetric matrix needs only half."""

    shape: tuple[int, ...]
    positions: Array  # in the flattened field
    labels: list[str]

    @classmethod
    def of(cls, labels: list[str]) -> "Cells":
        """Every entry of a vector."""
        return cls((len(labels),), np.arange(len(labels)), labels)


class Listing(dict[str, Cells]):
    """The rows of a table of parameters: a dict from each field's name to its labelled cells."""

    @property
    def labels(self) -> list[str]:
        return [label for cells in self.values() for label in cells.labels]

    def flatten(self, fields: Mapping[str, "SomeTensor"]) -> "SomeTensor":
        """Gather the listed cells of all fields along one last axis, in NumPy or JAX."""
        parts = []
        for name, cells in self.items():
            field = fields[name]
            batch = field.shape[: field.ndim - len(cells.shape)]
            parts.append(field.reshape((*batch, int(np.prod(cells.shape))))[..., cells.positions])
        return parts[0].__array_namespace__().concat(parts, axis=-1)


def all_cells(field: str, *axes: tuple[str, ...]) -> Cells:
    """Label every entry of a field as `field[row,column]`, given the names along each axis."""
    shape = tuple(map(len, axes))
    names = (
        ",".join(axis[i] for axis, i in zip(axes, index, strict=True))
        for index in np.ndindex(shape)
    )
    labels = [f"{field}[{name}]" if axes else field for name in names]
    return Cells(shape, np.arange(len(labels)), labels)


def numbered_cells(field: str, shape: Sequence[int]) -> Cells:
    """As `all_cells`, for an array whose entries are known by their indices."""
    return all_cells(field, *(tuple(map(str, range(size))) for size in shape))


def cells_where(cells: Cells, keep: Array) -> Cells:
    positions = np.flatnonzero(keep)
    return Cells(cells.shape, positions, [cells.labels[i] for i in positions])


def nested(fields: Mapping[str, Array]) -> dict[str, Field]:
    """Fields named `a.b` gathered into a dict under `a`."""
    tree: dict[str, Field] = {}
    for name, value in fields.items():
        outer, dot, inner = name.partition(".")
        siblings = tree.get(outer)
        parts = siblings if isinstance(siblings, dict) else {}
        tree[outer] = {**parts, inner: value} if dot else value
    return tree


class Parameters(Result):
    """One number for each parameter, such as a standard error, under the fit's field names."""

    def __init__(self, title: str, fields: Mapping[str, Array], listing: Listing) -> None:
        self._title = title
        self._fields = dict(fields)
        self._listing = listing
        vars(self).update(nested(fields))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    @property
    def fields(self) -> Mapping[str, Array]:
        return self._fields

    def rows(self) -> Array:
        return self._listing.flatten(self._fields)

    def to_dict(self) -> dict[str, object]:
        return plain(nested(self._fields))

    def to_frame(self) -> "pd.DataFrame":
        return parameter_frame(self._listing, {self._title: self.rows()})

    def blocks(self) -> Blocks:
        return [parameter_grid(self._listing, {self._title: self.rows()})]


def normal_quantile(level: float) -> float:
    from scipy.special import ndtri

    return ndtri((1 + require_number("level", level, 0, 1, strict=True)) / 2)


class WaldErrors(Parameters):
    """The standard errors of a fit's parameters, and the intervals that they give."""

    def __init__(self, errors: Mapping[str, Array], fit: Any) -> None:
        super().__init__("se", errors, fit.listing)
        self.fit = fit
        self._estimates = {name: getattr(fit, name) for name in errors}

    def interval(self, level: float = 0.95) -> tuple[Parameters, Parameters]:
        """The lower and upper confidence limits, each with the same fields as the errors."""
        z = normal_quantile(level)
        lower, upper = (
            Parameters(title, self._moved(sign * z), self._listing)
            for title, sign in (("lower", -1), ("upper", 1))
        )
        return lower, upper

    def _moved(self, z: float) -> dict[str, Array]:
        return {name: self._estimates[name] + z * se for name, se in self._fields.items()}


def wald_tests(estimates: Array, se: Array) -> tuple[Array, Array]:
    """z and its two-sided p-value, which are NaN for a fixed parameter."""
    from scipy.special import ndtr

    z = estimates / np.where(se > 0, se, np.nan)
    return z, 2 * ndtr(-np.abs(z))


def parameter_table(
    names: Mapping[str, Sequence[object]], numbers: Mapping[str, Array], level: float
) -> "pd.DataFrame":
    """lavaan's table of parameters.

    `names` has the columns that identify a row. `numbers` has `est` and `se`, and may have
    `std_all` and `std_se`.
    """
    import pandas as pd

    est = numbers["est"]
    se = numbers["se"]
    reach = normal_quantile(level) * numbers["se"]
    z, p_value = wald_tests(est, se)
    batch, count = est.shape[:-1], est.size // est.shape[-1]
    columns = {
        "est": est,
        "se": se,
        "z": z,
        "p_value": p_value,
        **{name: numbers[name] for name in ("std_all", "std_se") if name in numbers},
        "lower": est - reach,
        "upper": est + reach,
    }
    table = pd.DataFrame(
        {name: column * count for name, column in names.items()}
        | {name: part.ravel() for name, part in columns.items()}
    )
    if not batch:
        return table
    return table.set_axis(batch_index(batch).repeat(est.shape[-1])).reset_index()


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
    """The printed form of `parameter_frame`. A batch is shown by its means."""
    batch = next(iter(columns.values())).shape[:-1]
    if not batch:
        return Grid("parameter", listing.labels, columns)
    means = {}
    for name, part in columns.items():
        rows = part.reshape(-1, part.shape[-1])
        with np.errstate(invalid="ignore"):
            means[name] = np.nansum(rows, axis=0) / np.isfinite(rows).sum(axis=0)
    return Grid(f"mean of {np.prod(batch):,} datasets", listing.labels, means)
