"""A model made ready for some variables: what turns a chunk of datasets into estimates."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.core.namespace import Tensor
from jaxfa.core.samplers import Selection
from jaxfa.core.summaries import Readout, Uncertainty
from jaxfa.data.source import Chunk, Source
from jaxfa.data.table import Levels
from jaxfa.engine.devices import Workload
from jaxfa.engine.runners import AnyRunner, runner_for
from jaxfa.engine.worker import Worker
from jaxfa.results.fit import Fit

EFFORT_OF_ERRORS = 30  # in plain fits

Estimate = TypeVar("Estimate", bound=NamedTuple)


@dataclass(frozen=True)
class Guide:
    """What is known beforehand of the datasets of a batch."""

    reference: Any = None  # the fit to align factors to
    resampled: bool = False  # the datasets are resamples of the reference's, and may start from it
    procrustes: bool = False  # rotate to the reference, instead of by the model's criterion
    thorough: bool = False  # this fit will be a reference, so search even if one start seems enough
    infer: bool = True  # find errors and tests now, and not only if they are asked for
    levels: Levels = field(default_factory=dict)  # see `Table.levels`


class Estimator(Protocol):
    """One that works on the host, and calls kernels as it needs them."""

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        """Arrays with a row for each dataset, `status` among them."""

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> Fit:
        """The fit of the datasets `ids`, whose shape becomes the batch's."""


class CoreEstimator(abc.ABC, Generic[Estimate]):
    """Fits a chunk of datasets by stages of the core, so that the chunk can stay on the device."""

    compiled = True  # false if some option needs the host after all

    def room(self, source: Source) -> int:
        """See `Workload.room`."""
        return 0

    @abc.abstractmethod
    def solve(self, run: AnyRunner, chunk: Chunk) -> Estimate:
        """Run the stages on a chunk, as in `run.map_compiled(stage, *arguments)`.

        A stage is a JAX function of one dataset. The result is a named tuple whose fields the fit
        stores, and they must include `status` and `n_obs`.
        """

    @abc.abstractmethod
    def reader(self, level: float) -> tuple[Callable[[Estimate], Readout], list[str]]:
        """How a bootstrap or a simulation reads one estimate.

        Returns a function from the estimate to a `Readout`, which must be a pytree such as a
        `jax.tree_util.Partial`, and the names of that readout's events.
        """

    def residual_indices(
        self, run: AnyRunner, estimate: Estimate, chunk: Chunk
    ) -> Mapping[str, Tensor]:
        """Fit indices to store, for which a fit would otherwise have to make its data again."""
        return {}

    @abc.abstractmethod
    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> Fit:
        """Make the model's `Fit` from the arrays that `solve` gave."""

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        run = runner_for(worker, len(chunk.n_obs))
        return dict(to_store(run.fetch(self.solve(run, chunk)), chunk))  # type: ignore[arg-type]

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> Fit:
        if np.isfinite(stored["n_obs"]).all():
            stored = stored | {"n_obs": np.rint(stored["n_obs"]).astype(np.int64)}
        return self.fit_of(with_batch_shape(stored, ids.shape), source, ids)


class InferringEstimator(CoreEstimator[Estimate]):
    """One that also finds the uncertainty of each replication of a simulation on the device."""

    effort_of_errors = EFFORT_OF_ERRORS
    # One dataset's estimate -> what its resamples start from and are aligned to.
    lead: Callable[[Estimate], object]

    @abc.abstractmethod
    def solve(self, run: AnyRunner, chunk: Chunk, leads: Any = None) -> Estimate:
        """Fits a chunk.

        `leads` give each dataset a full sample of its own, in place of the guide's.
        """

    @abc.abstractmethod
    def wald(
        self,
        run: AnyRunner,
        estimate: Estimate,
        rows: tuple[Selection, Array] | None,
        z: float,
        positions: Array,
    ) -> Uncertainty:
        """Errors, and limits `z` of them away, at the `positions` of `summaries.outcome`.

        With `rows`, the samples and the numbers of these replications, they are sandwich errors.
        """


def workload(label: str, count: int, estimator: Estimator, source: Source, effort: int) -> Workload:
    """How much work a batch is, for choosing its device and chunks. `effort` is the model's."""
    work = Workload(label, count, len(source.names) ** 2, effort + source.effort)
    if not isinstance(estimator, CoreEstimator):
        return work
    compiled = estimator.compiled and source.compiled
    return replace(work, compiled=compiled, room=estimator.room(source))


def entered(run: AnyRunner, chunk: Chunk) -> tuple[Tensor, Tensor, Tensor]:
    """A chunk's `cov`, `n_obs` and `testable`, in the form that `run` passes to a stage.

    `testable` says whether a matrix holds the plain covariances of complete rows.
    """
    n_obs = chunk.n_obs.astype(float) if isinstance(chunk.n_obs, np.ndarray) else chunk.n_obs
    return run.enter((chunk.cov, n_obs, chunk.testable))


def to_store(estimate: NamedTuple, chunk: Chunk) -> dict[str, Tensor]:
    """The arrays that a fit keeps: all but those that the estimate calls `transient`."""
    fields = estimate._asdict() | {"checksum": chunk.checksum}
    fields |= dict.fromkeys(getattr(estimate, "transient", ()))
    return {name: part for name, part in fields.items() if part is not None}


def estimates_of(
    estimator: Estimator, worker: Worker, source: Source, ids: Array
) -> Mapping[str, Tensor]:
    """The stored arrays of one chunk's fits, wherever the estimator leaves them."""
    if not isinstance(estimator, CoreEstimator):
        return estimator.estimate(worker, source.load(worker, ids))
    run, chunk = runner_for(worker, len(ids)), source.produce(worker, ids)
    return to_store(run.leave(estimator.solve(run, chunk)), chunk)
