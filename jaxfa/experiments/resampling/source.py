"""Resamples of one table as a source of datasets."""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jax.tree_util import Partial

from jaxfa.base.arrays import Array, padded
from jaxfa.core import moments as sums
from jaxfa.core import weights
from jaxfa.core.draws import Recipe
from jaxfa.core.namespace import Tensor
from jaxfa.core.reduction import Reducer, Tables
from jaxfa.core.rows import RawRows, padded_length
from jaxfa.core.runner import Shared
from jaxfa.data.drawing import draw_rows
from jaxfa.data.moments import Moments
from jaxfa.data.reduced_draws import reduced_draws
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows, spans
from jaxfa.data.source import Chunk, Source, chunk_of_rows
from jaxfa.data.table import Table
from jaxfa.engine.runners import AnyRunner, ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.resampling.design import Design

_BLOCK_ROWS = 8192
_ROWS_A_FIT = 5000  # resampling this many costs about as much as a plain fit
_WEIGHT_CELLS = 2**24  # held at once by one thread


def _units(moments: Moments) -> tuple[Array, Array]:
    return moments.mean, np.sqrt(moments.cov.diagonal()) if moments.sd is None else moments.sd


def standardised_terms(table: Table, design: Design, moments: Moments, pairwise: bool) -> Array:
    """`sums.row_terms` of the rows used, padded. Standardising first keeps their sums accurate."""
    sd = _units(moments)[1]
    width = sums.n_terms(len(sd), pairwise)
    terms = padded(np.zeros((0, width)), design.capacity)
    for first in range(0, len(design.rows), _BLOCK_ROWS):
        block = table.values[design.rows[first : first + _BLOCK_ROWS]]
        terms[first : first + len(block)] = sums.row_terms((block - moments.mean) / sd, pairwise)
    return terms


def moments_kernel(worker: Worker, rows_are_units: bool) -> weights.WeightedMoments:
    return weights.WeightedMoments(rows_are_units, "uint8" if worker.on_cpu else "int32")


def impose(deviations: Array, cov: Array, implied: Array) -> None:
    """Bollen and Stine's transformation, in place: give the rows the implied covariances."""
    sd = np.sqrt(cov.diagonal())

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = np.linalg.eigh(matrix / np.outer(sd, sd))
        return vectors * values**exponent @ vectors.T

    mixing = power(cov, -0.5) @ power(implied, 0.5) * sd / sd[:, None]
    for first in range(0, len(deviations), _BLOCK_ROWS):
        block = deviations[first : first + _BLOCK_ROWS]
        block[:] = block @ mixing


class _OnDevice(NamedTuple):
    plan: weights.ResamplingPlan
    terms: Tensor | None
    units: tuple[Tensor, Tensor] | None  # the means and deviations behind the terms
    reducer: Reducer | None
    values: Tensor | None


@dataclass(frozen=True, eq=False)
class Resamples(Source):
    names: tuple[str, ...]
    origin: str
    design: Design
    plan: weights.ResamplingPlan
    moments: Moments | None  # of the full sample
    terms: Array | None  # where the reduction needs only their sums
    reducer: Reducer | None  # where it needs more
    values: Array | None  # the rows used, where it or the model needs them
    _on_device: dict[object, _OnDevice] = field(default_factory=dict, init=False)

    compiled = True

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return 0 if self.values is None else len(self.values)

    @property
    def effort(self) -> int:  # type: ignore[override]
        return len(self.design.rows) // _ROWS_A_FIT

    def leaving_out(self, groups: Array) -> "Resamples":
        """The jackknife, whose dataset `i` lacks the units of group `i`."""
        return dataclasses.replace(self, plan=self.design.plan(np.asarray(self.plan.seed), groups))

    def shared(self, worker: Worker) -> _OnDevice:
        with _LOCK:
            if worker.device not in self._on_device:
                units = None if self.moments is None else _units(self.moments)
                values = (
                    None if self.values is None else padded(self.values, padded_length(self.n_rows))
                )
                whole = _OnDevice(self.plan, self.terms, units, self.reducer, values)
                self._on_device[worker.device] = worker.share(whole)
            return self._on_device[worker.device]

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        rows = functools.partial(self.rows, worker, ids)
        plan, terms, units, reducer, values = self.shared(worker)
        if self.terms is None or self.moments is None:
            table = functools.partial(self._table, ids)
            if reducer is None:
                return chunk_of_rows(worker, rows, len(ids), None, self.names)._replace(table=table)
            assert values is not None
            draw = Partial(weights.resampled_rows, plan=plan, values=values)
            tables = Tables(draw, (len(values), len(self.names)))
            made = reduced_draws(worker, reducer, tables, ids.astype(np.int32))
            chunk = Chunk(made.cov, made.n_obs, made.testable, made.mean, rows=rows, table=table)
            return chunk.reduced_by(None if self.moments is None else self.moments.reduction)
        run = ChunkRunner(worker, len(ids))
        lanes = worker.lanes_for(len(self.terms))
        if worker.on_cpu:  # wide groups spread the cost of forming the cross-products
            lanes = min(max(_WEIGHT_CELLS // len(self.terms), 1), 128)
        kernel = moments_kernel(worker, self.design.rows_are_units)
        replicates, testable = run.enter(ids.astype(np.int32)), bool(self.moments.testable)
        found = run.in_lanes(lanes, kernel, replicates, Shared((plan, terms, units, testable)))
        with_rows = None if self.values is None else rows
        chunk = Chunk(found.cov, found.n_obs, found.testable, found.mean, rows=with_rows)
        return chunk if with_rows is None else chunk.reduced_by(self.moments.reduction)

    def _table(self, ids: Array, run: AnyRunner) -> RawRows:
        shared, replicates = self.shared(run.worker), run.enter(ids.astype(np.int32))
        assert shared.values is not None
        arguments = replicates, Shared(shared.plan), Shared(shared.values)
        return run.map_compiled(weights.resampled_rows, *arguments, cells=shared.values.size)

    def counts(self, worker: Worker, ids: Array) -> Array:
        """`(len(ids), rows used)`: how many times each row enters each of these resamples."""
        by_unit = worker.for_cells(len(self.plan.unit_of_row)).map_host(
            weights.unit_weights, ids.astype(np.int32), self.shared(worker).plan
        )
        return by_unit[:, self.design.unit_of_row]

    def rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        assert self.values is not None
        for span in spans(len(ids), len(self.values)):
            yield Rows(span, self.values[None], self.counts(worker, ids[span]))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_on_device": {}}


@runtime_checkable
class Generative(Protocol):
    """A fit that can draw each row's responses: an SEM's or an MNLFA's."""

    @property
    def source(self) -> Source: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def factor_names(self) -> tuple[str, ...]: ...

    def responses(self, values: Array, normal: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Regenerated(Source):
    """New responses from a fitted model, for the same groups, covariates and missing cells."""

    fit: Generative
    values: Array
    seed: Array
    origin: str
    reduction: Reduction | None

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.fit.source.names

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return len(self.values)

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        rows = functools.partial(self.rows, worker, ids)
        return chunk_of_rows(worker, rows, len(ids), self.reduction, self.names)

    def rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        recipe = Recipe(np.eye(len(self.fit.names) + len(self.fit.factor_names)))
        for span in spans(len(ids), len(self.values) * recipe.width):
            normal = draw_rows(worker, recipe, self.seed, ids[span], len(self.values))
            drawn = self.fit.responses(self.values, normal)
            yield Rows(span, np.where(np.isnan(self.values), np.nan, drawn))


_LOCK = threading.Lock()
