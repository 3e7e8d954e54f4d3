"""`Moments`: covariance matrices with their sample sizes, which is all that a fit needs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack, cast

import jax
import numpy as np

from jaxfa.base.arrays import (
    Array,
    Arrays,
    copy_if_small,
    diagonal,
    float_copy,
    joined,
    with_batch_shape,
)
from jaxfa.base.display import Blocks, Grid
from jaxfa.base.errors import InputError, require_number
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_size
from jaxfa.base.result import Result, matrix_frame, plain
from jaxfa.core.screen import LEAST_EIGENVALUE, smooth
from jaxfa.data import diagnose
from jaxfa.data.answers import Answers, answers_of
from jaxfa.data.codes import admitted
from jaxfa.data.columns import DEFAULT_CORRELATION, correlation_for
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.frames import as_pandas, is_frame_list
from jaxfa.data.meaning import Coding
from jaxfa.data.pearson import stack_moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows
from jaxfa.data.table import Table, as_table, default_names, is_frame, positions_of, require_names
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, ExecutionOptions, Span
from jaxfa.engine.worker import Worker

if TYPE_CHECKING:
    import pandas as pd

_EFFORT = 20  # ranks, polychoric correlations or EM cost about this many plain fits


@checks_keywords()
@dataclass(frozen=True, repr=False, eq=False)
class Moments(Result):
    """A covariance or correlation matrix, or a stack of them, to fit in place of raw data.

    A stack of more than 4 MiB is not copied. Its fits compute residuals and scores from it on
    demand, and raise an error if it has changed.

    Args:
        cov: The matrices `(..., p, p)`.
        n_obs: The sample size of each matrix. Without it there are no test statistics.
        mean: The variables' means `(..., p)`.
        names: The variables' names. The default is a frame's columns, or `x1`, `x2`, and so on.

    Attributes:
        cor: The matrices as correlations.
        thresholds: For polychoric correlations, a list with the thresholds of each variable.
    """

    cov: Array
    n_obs: Any = None
    mean: Any = None
    names: Any = None
    # With ranks and ordinal items, `cov` holds correlations; these are the variables' own scales.
    sd: Array | None = field(default=None, kw_only=True)
    _cuts: Array | None = field(default=None, kw_only=True)  # (..., p, cuts), padded with NaN
    # Whether each matrix is the plain covariance of n_obs rows, as normal theory assumes.
    testable: Any = field(default=True, kw_only=True)
    # How raw data became these moments, for printed results.
    origin: str = field(default="", kw_only=True)
    coding: Coding = field(default_factory=dict, kw_only=True)  # of the raw data's columns
    reduction: Reduction = field(default=Reduction(), kw_only=True)
    # What scores and sums of the answers need, when `cov` is not of the answers themselves.
    answers: Answers | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        source, names = self.cov, self.names
        if is_frame(source) or is_frame_list(source):
            table = as_table(source if is_frame(source) else _in_one_order(source))
            source = table.values
            names = table.names if names is None else names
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
    @checks_keywords()
    def from_data(
        cls,
        data: object,
        missing: str = "listwise",
        correlation: str = DEFAULT_CORRELATION,
        **options: Unpack[ExecutionOptions],
    ) -> "Moments":
        """Compute the moments of a table or of an array `(..., n, p)`.

        Args:
            missing: `"listwise"`, `"pairwise"` or `"fiml"`. The last gives ML estimates, whose
                divisor is n. Otherwise the divisor is n - 1.
            correlation: `"pearson"`, `"spearman"` or `"polychoric"`. The last is the default for
                ordered categoricals.
        """
        require_only_cases(data)
        table = as_table(data)
        reduction = Reduction(missing, correlation_for(table, correlation, missing))
        return cls.reduced(admitted(table, table.coding), reduction, Execution(**options))

    @classmethod
    def reduced(cls, table: Table, reduction: Reduction, execution: Execution) -> "Moments":
        """The moments of a checked table. The columns of a survey design come last in it."""
        (*batch, n, width), names = table.values.shape, reduction.variables(table.names)
        stack, is_pearson = table.values.reshape(-1, n, width), reduction.correlation == "pearson"

        def job(worker: Worker, span: Span) -> Arrays:
            some = stack[span]
            rows = Rows(slice(0, len(some)), some)
            found = reduction(worker, rows, names)
            if is_pearson:
                return found
            with np.errstate(all="ignore"):
                parts = reduction.weighted_rows([rows]) if reduction.design else [rows]
                answers = joined([answers_of(part, reduction) for part in parts])
                return found | answers | {"sd": np.sqrt(diagonal(found["cov"]))}

        if batch or not reduction.from_sums:
            work = Workload("Correlating", len(stack), width**2, single=not batch)
            if not reduction.from_sums:
                work = dataclasses.replace(work, effort=_EFFORT, compiled=bool(batch))
            flat = execution.collect(job, work)
        else:
            flat = stack_moments(stack, reduction.keeps_incomplete)
        found = with_batch_shape(flat, batch)
        cov = found["cov"]
        if not batch:
            variables = Table(table.values[:, : len(names)], names)
            diagnose.require_usable_rows(variables, cov, int(found["n_obs"]), reduction)
        return cls(
            cov if is_pearson else np.where(cov == 0, 0, to_correlations(cov)),
            found["n_obs"],
            found["mean"],
            names,
            sd=found.get("sd"),
            _cuts=found.get("thresholds"),
            testable=False if reduction.design else found["testable"],
            origin=reduction.origin(n, bool(found["complete"].all())),
            coding=table.coding,
            reduction=reduction,
            answers=Answers.among(found),
        )

    @property
    def thresholds(self) -> list[Array] | None:
        """For polychoric correlations, an array for each variable. A batch pads them with NaN."""
        if self._cuts is None:
            return None
        by_variable = np.moveaxis(self._cuts, -2, 0)
        return [
            cuts[..., np.isfinite(cuts).reshape(-1, cuts.shape[-1]).any(axis=0)]
            for cuts in by_variable
        ]

    def select(self, names: Sequence[str]) -> "Moments":
        """The moments of these variables only, in this order."""
        order = positions_of(names, self.names)
        if order == list(range(len(self.names))):
            return self
        fields = {name: getattr(self, name) for name in ("mean", "sd")}
        fields = {name: part[..., order] for name, part in fields.items() if part is not None}
        cuts = None if self._cuts is None else self._cuts[..., order, :]
        cov = self.cov[..., order, :][..., order]
        answers = self.answers and self.answers.select(order)
        return dataclasses.replace(
            self, cov=cov, names=names, _cuts=cuts, answers=answers, **fields
        )

    @property
    def cor(self) -> Array:
        return to_correlations(self.cov)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.cov.shape[:-2]

    def take(self, ids: Array) -> "Moments":
        """The datasets with these numbers, counted in C order."""

        def pick(field: Array) -> Array:
            return np.reshape(field, (-1, *np.shape(field)[len(self.batch_shape) :]))[ids]

        names = "cov", "n_obs", "mean", "sd", "_cuts", "testable", "answers"
        fields = jax.tree.map(pick, {name: getattr(self, name) for name in names})
        return dataclasses.replace(self, **fields)

    def smoothed(self, least_eigenvalue: float = LEAST_EIGENVALUE) -> "Moments":
        """Make the matrices positive definite, by raising the small eigenvalues of `cor`.

        The variances stay as they are. A matrix that this changes gets no test statistics.
        """
        require_number("least_eigenvalue", least_eigenvalue, 0, 1, strict=True)
        with np.errstate(all="ignore"):
            cov, changed = map(np.asarray, smooth(self.cov, least_eigenvalue))
        origin = ", ".join(filter(None, [self.origin, "smoothed" if changed.any() else ""]))
        return dataclasses.replace(self, cov=cov, testable=self.testable & ~changed, origin=origin)

    def to_dict(self) -> dict[str, object]:
        return {
            name: plain(getattr(self, name))
            for name in ("names", "n_obs", "mean", "cov", "cor", "thresholds")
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


def _in_one_order(matrices: object, names: tuple[str, ...] | None = None) -> list[object]:
    """Reorder the rows of each frame to the first one's columns, as `as_table` does columns."""
    first, each = matrices, cast(Sequence[object], matrices)
    while not is_frame(first) and isinstance(first, list | tuple):
        first = first[0]
    if not is_frame(first):
        return list(each)
    names = names or as_table(first).names

    def reordered(matrix: object) -> object:
        if not is_frame(matrix):
            return _in_one_order(matrix, names) if isinstance(matrix, list | tuple) else matrix
        frame = as_pandas(matrix)
        square = len(frame) == len(frame.columns) == len(names)
        return frame.iloc[positions_of(names, require_names(frame.columns))] if square else frame

    return [reordered(matrix) for matrix in each]


def to_correlations(cov: Array) -> Array:
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(diagonal(cov))
        return cov * scale[..., None] * scale[..., None, :]


def _broadcast(name: str, values: object, shape: tuple[int, ...]) -> Array:
    array = float_copy(name, values)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{name} has the shape {array.shape}, but cov needs {shape}.") from None
