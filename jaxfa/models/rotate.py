"""`rotate`: rotation of loadings that come from anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np

from jaxfa.base.arrays import Array, real_array, with_batch_shape
from jaxfa.base.display import Blocks, Grid
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_size
from jaxfa.base.result import Result, factor_names, matrix_frame, plain
from jaxfa.core.namespace import Tensor
from jaxfa.core.rotation.options import Rotation, RotationLike, as_rotation
from jaxfa.core.rotation.rotator import as_solved, rotator_for
from jaxfa.core.status import Status
from jaxfa.data.table import default_names
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, ExecutionOptions, Span
from jaxfa.engine.runners import runner_for
from jaxfa.engine.worker import Worker
from jaxfa.results.problems import as_status, describe_problems, warn_of_problems

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Rotated(Result):
    """The result of `rotate`.

    Attributes:
        loadings, structure, factor_correlation: As in an `EFAFit`.
        rotation_matrix: The matrix that the given loadings were multiplied by.
        criterion: The minimum of the criterion. It is NaN for promax and for one factor.
        status: How the rotation ended, as a `Status`.
    """

    loadings: Array
    factor_correlation: Array
    rotation_matrix: Array
    criterion: Array  # NaN for promax and for one factor, which minimise nothing
    status: Status | Array
    names: tuple[str, ...]
    description: str

    @property
    def structure(self) -> Array:
        return self.loadings @ self.factor_correlation

    def to_dict(self) -> dict[str, object]:
        return plain(vars(self))

    def to_frame(self) -> "pd.DataFrame":
        return matrix_frame(self.loadings, self.names, factor_names(self.loadings.shape[-1]))

    def blocks(self) -> Blocks:
        *batch, p, k = self.loadings.shape
        factors = factor_names(k)
        if batch:
            parts: Blocks = [
                f"{np.prod(batch):,} matrices of {p} x {k} loadings, rotated by {self.description}"
            ]
        else:
            parts = [
                f"Rotation by {self.description}",
                Grid.of("Pattern", self.loadings, self.names, factors),
                Grid.of("Factor correlations", self.factor_correlation, factors, factors),
            ]
        return [*parts, *describe_problems(np.asarray(self.status), "matrices")]


@checks_keywords()
def rotate(
    loadings: object, rotation: RotationLike = "oblimin", **options: Unpack[ExecutionOptions]
) -> Rotated:
    """Rotate loadings that come from anywhere, and return them as `Rotated`.

    Args:
        loadings: The loadings `(..., p, k)` of uncorrelated factors.
        rotation: The name of a criterion, a JAX function or a `Rotation`.
    """
    execution = Execution(**options)
    chosen: Rotation = as_rotation(rotation)
    values = real_array("loadings", loadings)
    if values.ndim < 2 or values.size == 0 or values.shape[-2] < values.shape[-1]:
        raise InputError(
            f"loadings must have the shape (..., variables, factors), with no more factors than "
            f"variables, not {values.shape}."
        )
    *batch, p, k = values.shape
    require_size(p, k)
    if not batch and not np.isfinite(values).all():
        raise InputError("The loadings hold NaN or infinite values.")
    labels = getattr(loadings, "index", None) if hasattr(loadings, "columns") else None
    names = default_names(p) if labels is None else tuple(map(str, labels))
    chosen.require_order(names)
    stack = values.reshape(-1, p, k)
    rotator = rotator_for(chosen, p, k)

    def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
        some = stack[span].astype(np.float64, copy=False)
        run = runner_for(worker, len(some))
        return run.leave(rotator(run, *run.map(as_solved, run.enter(some))))._asdict()

    work = Workload("Rotating", len(stack), p * p, compiled=True, single=not batch)
    flat = execution.collect(job, work)
    results = {name: part[()] for name, part in with_batch_shape(flat, batch).items()}
    warn_of_problems(results["status"], "matrices")
    status = as_status(results.pop("status"))
    return Rotated(**results, status=status, names=names, description=chosen.describe())
