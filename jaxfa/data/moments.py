"""`Moments`: covariance matrices with their sample sizes, which is all that a fit needs."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from jaxfa.arrays import Array, Arrays, copy_if_small, diagonal, float_copy, with_batch_shape
from jaxfa.data import diagnose, sums
from jaxfa.data.table import as_table, default_names, is_frame, require_names
from jaxfa.display import Blocks, Grid
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.errors import InputError, require_choice, require_number
from jaxfa.limits import require_size
from jaxfa.results import Result, matrix_frame, plain

if TYPE_CHECKING:
    import pandas as pd

CORRELATIONS = ("pearson",)
_BLOCK_CELLS = 2**16


@dataclass(frozen=True, repr=False, eq=False)
class Moments(Result):
    """Covariance or correlation matrices `(..., p, p)`.

    A stack of more than 4 MiB is not copied, so leave it unchanged while its fits are in use.

    Args:
        n_obs: The rows behind each matrix. Without it there are no test statistics.
        mean: The variables' means `(..., p)`.
        names: The variables; by default a frame's columns, or `x1`, `x2`, ...
    """

    cov: Array
    n_obs: Any = None
    mean: Any = None
    names: Any = None
    thresholds: None = field(default=None, init=False)
    # Whether each matrix is the plain covariance of n_obs rows, as normal theory assumes.
    testable: Any = field(default=True, kw_only=True)
    # How raw data became these moments, for printed results.
    origin: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        source, names = self.cov, self.names
        if is_frame(source):
            table = as_table(source)
            source, names = table.values, table.names if names is None else names
        cov = copy_if_small("cov", source)
        if cov.ndim < 2 or cov.shape[-1] != cov.shape[-2] or cov.size == 0:
            raise InputError(
                f"Moments takes square matrices (..., p, p), not the shape {cov.shape}. "
                "For rows of raw data, use Moments.from_data."
            )
        batch, p = cov.shape[:-2], cov.shape[-1]
        require_size(p)
        fields = {
            "cov": cov,
            "names": default_names(p) if names is None else require_names(names, p),
            "testable": np.broadcast_to(self.testable, batch),
        }
        if self.n_obs is not None:
            n_obs = _broadcast("n_obs", self.n_obs, batch)
            whole = np.isfinite(n_obs) & (n_obs >= 0) & (n_obs == np.floor(n_obs)) & (n_obs < 2**62)
            if not whole.all():
                raise InputError(f"n_obs must be a count of rows, not {n_obs[~whole].flat[0]:g}.")
            fields["n_obs"] = n_obs.astype(np.int64)[()]
        if self.mean is not None:
            fields["mean"] = _broadcast("mean", self.mean, (*batch, p))
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_data(
        cls,
        data: Any,
        missing: str = "listwise",
        correlation: str = "pearson",
        **options: Unpack[ExecutionOptions],
    ) -> "Moments":
        """The moments of a table or of an array `(..., n, p)`, with the divisor n - 1."""
        require_choice("missing", missing, sums.MISSING_POLICIES)
        require_choice("correlation", correlation, CORRELATIONS)
        table = as_table(data)
        *batch, n, p = table.values.shape
        stack, pairwise = table.values.reshape(-1, n, p), missing == "pairwise"
        if batch:
            flat = Execution(**options).collect(
                lambda _, span: stack_moments(stack[span], pairwise),
                len(stack),
                p * p,
                "Correlating",
            )
        else:
            flat = stack_moments(stack, pairwise)
        found = with_batch_shape(flat, batch)
        if not batch:
            diagnose.require_usable_rows(table, found["cov"], int(found["n_obs"]), pairwise)
        origin = "" if found.pop("complete").all() else f"{missing} deletion from {n:,} rows"
        return cls(**found, names=table.names, origin=origin)

    @property
    def cor(self) -> Array:
        return to_correlations(self.cov)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.cov.shape[:-2]

    def take(self, ids: Array) -> "Moments":
        """The datasets with these numbers, counted in C order."""

        def pick(field: Any) -> Any:
            if field is None:
                return None
            return np.reshape(field, (-1, *np.shape(field)[len(self.batch_shape) :]))[ids]

        fields = {name: pick(getattr(self, name)) for name in ("cov", "n_obs", "mean", "testable")}
        return dataclasses.replace(self, **fields)

    def smoothed(self, least_eigenvalue: float = 1e-4) -> "Moments":
        """Positive definite moments: small eigenvalues of `cor` are raised, and variances kept.

        A matrix that this changes gets no test statistics.
        """
        require_number("least_eigenvalue", least_eigenvalue, 0, 1, strict=True)
        cor = self.cor
        usable = (np.abs(cor - cor.mT) <= diagnose.ASYMMETRY).all(axis=(-2, -1))
        values, vectors = np.linalg.eigh(np.where(usable[..., None, None], cor, 0))
        changed = usable & (values[..., 0] < least_eigenvalue)
        raised = to_correlations(
            vectors * np.maximum(values, least_eigenvalue)[..., None, :] @ vectors.mT
        )
        sd = np.sqrt(np.abs(diagonal(self.cov)))
        cov = np.where(
            changed[..., None, None], raised * sd[..., None] * sd[..., None, :], self.cov
        )
        origin = ", ".join(filter(None, [self.origin, "smoothed" if changed.any() else ""]))
        return Moments(
            cov, self.n_obs, self.mean, self.names, testable=self.testable & ~changed, origin=origin
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            name: plain(getattr(self, name)) for name in ("names", "n_obs", "mean", "cov", "cor")
        }

    def to_frame(self) -> "pd.DataFrame":
        return matrix_frame(self.cov, self.names, self.names)

    def blocks(self) -> Blocks:
        if self.batch_shape:
            count = np.prod(self.batch_shape)
            return [f"Moments of {count:,} datasets with {len(self.names)} variables"]
        rows = "an unknown number of" if self.n_obs is None else f"{self.n_obs:,}"
        return [
            f"Moments of {rows} rows",
            Grid.of("Correlations", self.cor, self.names, self.names),
        ]


def as_moments(data: Any, missing: str, **options: Unpack[ExecutionOptions]) -> Moments:
    return data if isinstance(data, Moments) else Moments.from_data(data, missing, **options)


def to_correlations(cov: Array) -> Array:
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(diagonal(cov))
        return cov * scale[..., None] * scale[..., None, :]


def _broadcast(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = float_copy(name, values)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{name} has the shape {array.shape}, but cov needs {shape}.") from None


def stack_moments(stack: Array, pairwise: bool) -> Arrays:
    """Works through `(datasets, n, p)` in blocks, so the data are never copied whole."""
    count, n, p = stack.shape
    group, rows = max(_BLOCK_CELLS // (n * p), 1), max(_BLOCK_CELLS // p, 512)
    parts = []
    with np.errstate(all="ignore"):
        for first in range(0, count, group):
            values = stack[first : first + group]
            blocks = [values[:, row : row + rows] for row in range(0, n, rows)]
            centre, complete = _centre(blocks, pairwise)
            terms = (sums.row_terms(block - centre[:, None], pairwise) for block in blocks)
            cov, shift, n_obs = sums.covariances(sum(block.mT @ block for block in terms), p)
            # Values that differ only in their last bits, as 0.1 + 0.2 and 0.3 do, are constant.
            constant = np.sqrt(diagonal(cov)) < 1e-15 * np.abs(centre)
            cov = np.where(constant[..., None] | constant[..., None, :], 0, cov)
            cov[np.isinf(centre).any(axis=1)] = np.nan
            parts.append((cov, centre + shift, n_obs, complete, complete | (not pairwise)))
    names = ("cov", "mean", "n_obs", "complete", "testable")
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _centre(blocks: list[Array], pairwise: bool) -> tuple[Array, Array]:
    """The means of the values used, infinite where a value is, and whether none is missing."""
    n = sum(block.shape[1] for block in blocks)
    means: Any = sum(np.ones(block.shape[1]) @ block for block in blocks) / np.float64(n)
    if np.isfinite(means).all():
        return means, np.ones(len(means), bool)
    totals, counts = np.zeros(means.shape), np.zeros(means.shape)
    for block in blocks:
        observed = ~np.isnan(block)
        used = observed & sums.used_rows(observed, pairwise)[..., None]
        totals += np.where(used, block, 0).sum(axis=1, dtype=np.float64)
        totals[np.isinf(block).any(axis=1)] = np.inf
        counts += used.sum(axis=1)
    return totals / np.maximum(counts, 1), (counts == n).all(axis=1)
