"""What each resample or replication goes through: the model's fit, the user's statistic, sums."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core import summaries
from jaxfa.core.namespace import STATIC, Tensor, pytree
from jaxfa.core.runner import Shared
from jaxfa.core.summaries import Outcome, Readout, Sums, Uncertainty
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.execution import Execution
from jaxfa.engine.runners import ChunkRunner
from jaxfa.experiments.statistic import Statistic, statistic_fields
from jaxfa.models.estimator import CoreEstimator, Estimator, to_store
from jaxfa.results.fit import Fit


class Analysed(NamedTuple):
    """The results of a chunk: on the device for a `CoreEstimator`, and otherwise on the host."""

    rows: dict[str, Tensor]  # what a fit stores, and the fields of the statistic
    outcome: Outcome
    event_names: list[str]
    estimate: object = None  # of a `CoreEstimator`
    chunk: Chunk | None = None  # likewise


@pytree
class Totals:
    sums: Sums
    intervals: Mapping[str, Tensor]  # see `summaries.interval_terms`
    event_names: tuple[str, ...] = field(metadata=STATIC)


@dataclass(frozen=True, eq=False)
class Pipeline:
    estimator: Estimator
    statistic: Statistic | None
    positions: Array  # the parameters to follow: see `summaries.outcome`
    true: Array  # their values in the population or the full sample
    level: float | None = None  # of the test of fit, if events are counted

    def analyse(self, run: ChunkRunner, source: Source, ids: Array) -> Analysed:
        estimator, worker = self.estimator, run.worker
        if isinstance(estimator, CoreEstimator):
            chunk = source.produce(worker, ids)
            return self.after_solving(run, estimator.solve(run, chunk), chunk, source, ids)
        chunk = source.load(worker, ids)
        stored = estimator.estimate(worker, chunk)
        fits = estimator.assemble(stored, source, ids)
        fields, statistic = OrderedDict(fits.parameter_fields()), {}
        if self.statistic is not None:
            chunk = chunk._replace(n_obs=fits.n_obs.astype(float))
            statistic = run.fetch(self.statistic.of_chunk(run, fields, chunk, source, ids))
        events = {} if self.level is None else fits.events(self.level)
        table = np.array(list(events.values()), float).reshape(len(events), len(ids)).T
        outcome = summaries.outcome(
            Readout(fields, table, stored["status"]), statistic, self.positions
        )
        return Analysed({**stored, **statistic}, outcome, list(events))

    def after_solving(
        self,
        run: ChunkRunner,
        estimate: object,
        chunk: Chunk,
        source: Source | None = None,
        ids: Array | None = None,
    ) -> Analysed:
        reader, event_names = self._reader
        stored, statistic = to_store(cast(NamedTuple, estimate), chunk), {}
        if self.statistic is not None:
            fields = run.map(_fields, Shared(reader), estimate)
            chunk = chunk._replace(n_obs=stored["n_obs"])
            statistic = self.statistic.of_chunk(run, fields, chunk, source, ids)
        outcome = run.map(_outcome, Shared(reader), estimate, statistic, Shared(self.positions))
        return Analysed({**stored, **statistic}, outcome, event_names, estimate, chunk)

    @functools.cached_property
    def _reader(self) -> tuple[Callable[..., Readout], list[str]]:
        assert isinstance(self.estimator, CoreEstimator)
        return self.estimator.reader(self.level or np.nan)

    def totals(
        self,
        run: ChunkRunner,
        found: Analysed,
        uncertainty: Uncertainty | None = None,
        kinds: Mapping[str, Uncertainty] | None = None,
    ) -> Totals:
        """Sum over the chunk. `kinds` has further kinds of interval, to summarise side by side."""
        estimates, kinds = found.outcome.estimates, OrderedDict(kinds or {})
        intervals: Mapping[str, Tensor] = {}
        if found.estimate is None:
            with np.errstate(all="ignore"):
                terms = summaries.terms(found.outcome, uncertainty, self.true)
                further = summaries.interval_terms(estimates, kinds, self.true)
            sums, intervals = jax.tree.map(lambda part: part.sum(axis=0), (terms, further))
        else:
            shared = Shared(self.true)
            sums = run.total(summaries.terms, found.outcome, run.enter(uncertainty), shared)
            if kinds:
                intervals = run.total(summaries.interval_terms, estimates, run.enter(kinds), shared)
        return Totals(sums, intervals, ("not_converged", *found.event_names))

    def fits(self, rows: Arrays, source: Source, ids: Array, execution: Execution) -> Fit:
        """The fits of the datasets `ids`, from their `rows` on the host."""
        statistic = statistic_fields(rows)
        stored = {name: part for name, part in rows.items() if name not in statistic}
        return self.estimator.assemble(stored, source, ids).run_by(execution)


def numbered(fields: Mapping[str, Array]) -> Arrays:
    """Number the cells of all fields consecutively, as if the fields stood side by side."""
    firsts = np.cumsum([0, *map(np.size, fields.values())])
    return {
        name: np.asarray(first + np.arange(np.size(part)).reshape(np.shape(part)))
        for first, (name, part) in zip(firsts, fields.items(), strict=False)
    }


def _fields(reader: Callable[..., Readout], estimate: object) -> Mapping[str, Tensor]:
    return reader(estimate).fields


def _outcome(
    reader: Callable[..., Readout],
    estimate: object,
    statistic: dict[str, Tensor],
    positions: Tensor,
) -> Outcome:
    return summaries.outcome(reader(estimate), statistic, positions)
