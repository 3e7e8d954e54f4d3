"""The resamples of all the replications of a chunk, as one batch on the device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array, power_of_two
from jaxfa.base.errors import InputError
from jaxfa.core import nested
from jaxfa.core.intervals import null_p_value
from jaxfa.core.moments import SampleMoments, n_terms
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.status import is_converged
from jaxfa.core.summaries import Uncertainty
from jaxfa.core.weights import DRAWS
from jaxfa.data.source import Chunk
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.pipeline import Analysed, Pipeline
from jaxfa.experiments.resampling.design import MOST_JACKKNIFE_GROUPS, jackknife_of_rows
from jaxfa.experiments.resampling.source import impose, moments_kernel
from jaxfa.models.estimator import InferringEstimator
from jaxfa.results.fit import Fit

_GROUP = 32  # resamples that share their rows' cross-products
_CHUNKS_AT_ONCE = 4  # of resamples


class _Estimate(Protocol):
    @property
    def status(self) -> Tensor: ...
    @property
    def discrepancy(self) -> Tensor: ...


class _Samples(NamedTuple):
    """A row for each replication of the chunk."""

    samples: nested.Resampleable
    estimates: _Estimate
    seeds: Tensor
    jackknife_groups: Tensor | None = None
    n_each: Tensor | None = None  # where replications differ in their number of resamples


class NestedBootstrap:
    def __init__(
        self,
        pipeline: Pipeline,
        selection: Selection,
        sizes: tuple[int, int, int],
        interval: tuple[float, tuple[str, ...]],
        seed: int,
    ) -> None:
        """`sizes` counts the rows, variables and resamples, and `interval` is a level and methods.

        `seed` assigns the rows to the groups of BCa's jackknife.
        """
        self.pipeline, (self.level, self.methods) = pipeline, interval
        self.seed = seed
        n_obs, p, self.n_resamples = sizes
        self.selection = replace(selection, length=power_of_two(n_obs, DRAWS))
        self.n_left_out = min(n_obs, MOST_JACKKNIFE_GROUPS) if "bca" in self.methods else 0
        self.cells = self.selection.length * n_terms(p, selection.pairwise)

    def _stride(self, worker: Worker, n_each: int) -> tuple[int, int]:
        """The size of a group of resamples, and `n_each` rounded up to a multiple of it."""
        group = math.gcd(_GROUP, worker.capacity)
        return group, -(-n_each // group) * group

    def most_at_once(self, worker: Worker) -> int:
        """The most replications whose samples and resampled estimates fit into a chunk."""
        stride = self._stride(worker, max(self.n_resamples, self.n_left_out))[1]
        room = worker.for_cells(self.cells).capacity
        return min(max(_CHUNKS_AT_ONCE * worker.capacity // stride, 1), room)

    def __call__(
        self, run: ChunkRunner, found: Analysed, ids: Array, seeds: Array
    ) -> dict[str, Uncertainty]:
        narrow, prepared = self._prepared(run, ids)
        samples = _Samples(prepared, cast(_Estimate, found.estimate), narrow.enter(seeds))
        resamples, jackknife = self._estimates(run, samples, self.n_resamples), None
        if self.n_left_out:
            n_rows = narrow.fetch(prepared.n_rows)
            groups = np.zeros((len(ids), self.selection.length), np.int32)
            for row, count in zip(groups, n_rows, strict=True):
                row[:count] = jackknife_of_rows(int(count), self.seed)
            n_each = np.minimum(n_rows, MOST_JACKKNIFE_GROUPS)
            samples = _Samples(*samples[:3], *narrow.enter((groups, n_each)))
            jackknife = self._estimates(run, samples, self.n_left_out)
        lengths = power_of_two(self.n_resamples, 64), power_of_two(self.n_left_out)
        return {
            method: run.map_compiled(
                nested.NestedIntervals(method, lengths),
                run.enter(np.arange(len(ids))),
                found.outcome.estimates,
                *map(Shared, (resamples, jackknife if method == "bca" else None, self.level)),
                cells=4 * max(lengths) * len(self.pipeline.true),
            )
            for method in self.methods
        }

    def _prepared(self, run: ChunkRunner, ids: Array) -> tuple[ChunkRunner, nested.Resampleable]:
        narrow = ChunkRunner(run.worker.for_cells(self.cells).suiting(self.selection), len(ids))
        replicates = narrow.enter(ids.astype(np.uint32))
        return narrow, narrow.map_compiled(
            nested.prepare, Shared(self.selection), replicates, cells=self.cells
        )

    def null_test(self, run: ChunkRunner, found: Analysed, fits: Fit, seeds: Array) -> Array:
        """Bollen and Stine's p-values. `fits` are the host's copy of the estimates in `found`."""
        assert found.chunk is not None
        cov, mean = map(np.array, run.fetch((found.chunk.cov, found.chunk.mean)))
        mixing, tested = np.tile(np.eye(cov.shape[-1]), (len(fits), 1, 1)), fits.converged.copy()
        for i in np.flatnonzero(tested):
            try:
                ((null_mean, null_cov),) = fits.subset(i).null_moments("bollen-stine")
            except InputError:
                tested[i] = False
                continue
            impose(mixing[i], cov[i], null_cov)
            mean[i] = mean[i] if null_mean is None else null_mean
        narrow, prepared = self._prepared(run, fits.ids)
        arguments = narrow.enter((mixing, mean))
        prepared = narrow.map_compiled(nested.imposed, prepared, *arguments, cells=self.cells)
        samples = _Samples(prepared, cast(_Estimate, found.estimate), narrow.enter(seeds))
        parts = [
            inner.fetch((estimate.discrepancy, estimate.status))
            for inner, estimate, _ in self._solved(run, samples, self.n_resamples)
        ]
        misfit, status = (
            np.concatenate(part).reshape(len(fits), -1)[:, : self.n_resamples]
            for part in zip(*parts, strict=True)
        )
        p_values = null_p_value(misfit, is_converged(status), fits.stored["discrepancy"])
        return np.where(tested, p_values, np.nan)

    def _estimates(self, run: ChunkRunner, samples: _Samples, n_each: int) -> nested.Stretch:
        tables = [
            self.pipeline.after_solving(*solved).outcome.estimates
            for solved in self._solved(run, samples, n_each)
        ]
        padding = power_of_two(len(tables), _CHUNKS_AT_ONCE) - len(tables)
        table = run.worker.whole(_end_to_end, tables + tables[:1] * padding)
        return nested.Stretch(table, self._stride(run.worker, n_each)[1], n_each)

    def _solved(
        self, run: ChunkRunner, samples: _Samples, n_each: int
    ) -> Iterator[tuple[ChunkRunner, _Estimate, Chunk]]:
        """Draw and fit the resamples, a chunk at a time and in the order of the replications."""
        worker, estimator = run.worker, self.pipeline.estimator
        assert isinstance(estimator, InferringEstimator)
        group, stride = self._stride(worker, n_each)
        grouped = worker.resized(worker.capacity // group, max(worker.layout.lanes // group, 1))
        stage = _Group(
            nested.ResampleGroup(group, moments_kernel(worker, rows_are_units=True)), estimator.lead
        )
        total = run.count * stride
        for first in range(0, total, worker.capacity):
            inner = ChunkRunner(worker, min(worker.capacity, total - first))
            by_group = ChunkRunner(grouped, inner.count // group)
            places = np.divmod(np.arange(first, first + inner.count, group, dtype=np.int32), stride)
            arguments = *by_group.enter(places), Shared(samples), Shared(n_each)
            drawn = by_group.map_compiled(stage, *arguments, cells=8 * self.cells)
            (cov, mean, n_obs, testable), leads = worker.whole(_ungrouped, drawn)
            chunk = Chunk(cov, n_obs, testable, mean)
            yield inner, estimator.solve(inner, chunk, leads), chunk


@dataclass(frozen=True)
class _Group:
    draw: nested.ResampleGroup
    lead: Callable[..., object]

    def __call__(
        self, owner: jax.Array, first: jax.Array, samples: _Samples, n_each: jax.Array
    ) -> tuple[SampleMoments, object]:
        own = jax.tree.map(lambda leaf: leaf[owner], samples)
        stop = is_converged(own.estimates.status) * (n_each if own.n_each is None else own.n_each)
        leads = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (self.draw.size, *leaf.shape)),
            self.lead(own.estimates),
        )
        return self.draw(own.samples, own.seeds, own.jackknife_groups, first, stop), leads


def _ungrouped(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def _end_to_end(tables: list[jax.Array]) -> jax.Array:
    return jnp.concatenate(tables)
