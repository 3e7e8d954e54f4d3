"""Sources of datasets: stored matrices here, resamples and simulated draws elsewhere."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined, with_batch_shape
from jaxfa.core.rows import RawRows
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction, entered_rows
from jaxfa.data.rows import Rows, spans
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution
from jaxfa.engine.runners import AnyRunner
from jaxfa.engine.transfer import fetch
from jaxfa.engine.worker import Worker


class Chunk(NamedTuple):
    """The moments or rows of a few datasets, as a source hands them to a model.

    Each array is on the host, or on the device and padded to the worker's capacity.
    """

    cov: Any  # or None
    n_obs: Any  # NaN where unknown
    testable: Any  # see `Moments.testable`
    mean: Any = None  # where the source has means
    checksum: Array | None = None  # to notice that the caller has changed its matrices since
    rows: Callable[[], Iterator[Rows]] | None = None  # where the source has them
    table: Callable[[AnyRunner], RawRows] | None = None  # where it can make them on the device

    def raw_rows(self, run: AnyRunner) -> RawRows:
        """The rows in the form that the core takes, entered into `run`."""
        if self.table is not None:
            return self.table(run)
        assert self.rows is not None
        return entered_rows(run, self.rows())

    def reduced_by(self, reduction: Reduction | None) -> "Chunk":
        """With a survey design, drop its columns from `rows`, so that they match `cov`."""
        if reduction is None or not reduction.design or (rows := self.rows) is None:
            return self
        return self._replace(rows=lambda: reduction.weighted_rows(rows()), table=self.raw_rows)

    def with_host_sizes(self, count: int) -> "Chunk":
        """The same chunk, with `n_obs` and `testable` copied to the host."""
        if isinstance(self.n_obs, np.ndarray):
            return self
        n_obs, testable = fetch((self.n_obs, self.testable), count)
        return self._replace(n_obs=np.rint(n_obs).astype(np.int64), testable=testable)


def chunk_of_rows(
    worker: Worker,
    rows: Callable[[], Iterator[Rows]],
    count: int,
    reduction: Reduction | None,
    names: tuple[str, ...],
) -> Chunk:
    """A chunk with these rows and their moments, or only the rows if `reduction` is `None`."""
    if reduction is None:
        return Chunk(None, np.full(count, np.nan), np.ones(count, bool), rows=rows)
    found = joined([reduction(worker, some, names) for some in rows()])
    chunk = Chunk(found["cov"], found["n_obs"], found["testable"], found["mean"], rows=rows)
    return chunk.reduced_by(reduction)


class Source(abc.ABC):
    """Numbered datasets that can be produced again at any time, so a fit need not keep them."""

    names: tuple[str, ...]
    origin: str  # what a printed result should say of missing values; may be empty
    compiled = False  # whether the host does next to nothing for each dataset
    effort = 0  # about how many plain fits it costs to produce one
    n_rows = 0  # in each dataset, or 0 if the source has only matrices

    @abc.abstractmethod
    def produce(self, worker: Worker, ids: Array) -> Chunk: ...

    def load(self, worker: Worker, ids: Array) -> Chunk:
        """As `produce`, with `n_obs` and `testable` on the host."""
        return self.produce(worker, ids).with_host_sizes(len(ids))

    def narrowed(self, ids: Array) -> tuple["Source", Array]:
        """A source that keeps only the datasets `ids` in memory, and their new numbers in it."""
        return self, ids


@functools.lru_cache(maxsize=32)
def _checksum_weights(p: int) -> Array:
    return np.random.default_rng(0).uniform(1, 2, p * p)


@dataclass(frozen=True, eq=False)
class Stored(Source):
    """The matrices of one `Moments`, numbered in C order."""

    moments: Moments
    values: Array | None = None  # their rows `(datasets, n, p)`, for a model that needs them

    compiled = True

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.moments.names

    @property
    def origin(self) -> str:  # type: ignore[override]
        return self.moments.origin

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        """Zero, unless this is a batch with FIML or a design, whose rows go to the device."""
        reduction = self.moments.reduction
        read = (reduction.missing == "fiml" or reduction.design) and self.moments.batch_shape
        return self.values.shape[1] if read and self.values is not None else 0

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        moments, p = self.moments, len(self.names)
        consecutive = (np.diff(ids) == 1).all()  # a slice then avoids copies
        rows = slice(ids[0], ids[-1] + 1) if consecutive else ids
        n_obs = (
            np.full(len(ids), np.nan)
            if moments.n_obs is None
            else np.asarray(moments.n_obs).flat[rows]
        )
        mean = None if moments.mean is None else moments.mean.reshape(-1, p)[rows]
        cov = moments.cov.reshape(-1, p, p)[rows]
        if moments.sd is not None:
            sd = moments.sd.reshape(-1, p)[rows]
            cov = cov * sd[:, None] * sd[..., None]
        with np.errstate(all="ignore"):
            checksum = cov.reshape(-1, p * p) @ _checksum_weights(p)
        raw = None if self.values is None else functools.partial(_stored_rows, self.values, ids)
        return Chunk(cov, n_obs, moments.testable.flat[rows], mean, checksum, raw)

    def narrowed(self, ids: Array) -> tuple["Stored", Array]:
        if not ids.size:
            return self, ids
        values = None if self.values is None else self.values[ids.ravel()]
        return Stored(self.moments.take(ids), values), np.arange(ids.size).reshape(ids.shape)


@dataclass(frozen=True, eq=False)
class StoredRows(Source):
    """Tables `(datasets, n, p)`, for a model that has no use for their covariances."""

    names: tuple[str, ...]
    origin: str
    values: Array
    weights: Array | None = None  # (1, n), for rows that stand for a whole population

    compiled = True

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.values.shape[1]

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        rows = functools.partial(_stored_rows, self.values, ids, self.weights)
        return chunk_of_rows(worker, rows, len(ids), None, self.names)

    def narrowed(self, ids: Array) -> tuple["StoredRows", Array]:
        narrow = dataclasses.replace(self, values=self.values[ids.ravel()])
        return narrow, np.arange(ids.size).reshape(ids.shape)


def _stored_rows(values: Array, ids: Array, weights: Array | None = None) -> Iterator[Rows]:
    for span in spans(len(ids), values[0].size):
        yield Rows(span, values[ids[span]].astype(np.float64, copy=False), weights)


def map_chunks(
    function: Callable[[Chunk, slice], Arrays], source: Source, ids: Array, execution: Execution
) -> Arrays:
    """Apply `function(chunk, span)` on the host to the datasets `ids`, a chunk at a time.

    The leading axes of the results have the shape of `ids`.
    """
    flat, p = ids.ravel(), len(source.names)

    def job(worker: Worker, span: slice) -> Arrays:
        chunk = source.load(worker, flat[span])._replace(rows=None, table=None)
        return function(fetch(chunk, len(flat[span])), span)

    if not len(flat):
        return with_batch_shape(
            function(Chunk(np.empty((0, p, p)), flat, flat), slice(0)), ids.shape
        )
    work = Workload("Reading matrices", len(flat), p * p)
    return with_batch_shape(execution.collect(job, work), ids.shape)
