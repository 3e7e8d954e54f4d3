"""One condition of a simulation: what is true in it, and what a chunk of replications yields."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError
from jaxfa.base.limits import require_sample_size
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.random import seed_words
from jaxfa.core.summaries import Uncertainty
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Output, Span
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.pipeline import Pipeline, Totals, numbered
from jaxfa.experiments.simulation import summary
from jaxfa.experiments.simulation.condition import WALD, Condition, StatisticFunction
from jaxfa.experiments.simulation.ideal import ideal_data
from jaxfa.experiments.simulation.inference import DRAWS, ReplicationInference
from jaxfa.experiments.simulation.measures import BOLLEN_STINE
from jaxfa.experiments.simulation.own_reference import reference_of_analysis, tried_on_samples
from jaxfa.experiments.simulation.own_samples import PlainSamples, samples_of
from jaxfa.experiments.simulation.truth.choice import Truth
from jaxfa.experiments.simulation.truth.reference import reference_of
from jaxfa.experiments.statistic import Statistic, listing_with
from jaxfa.models.analysis import Analysis
from jaxfa.models.estimator import (
    EFFORT_OF_ERRORS,
    CoreEstimator,
    Guide,
    workload,
)
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, cells_where

_UNCERTAINTY, _OUTCOME = "uncertainty.", "outcome."

# What leaves the device. Each level adds to the one before: the fits; the fit indices that need the
# data; and each replication's `Outcome`.
Keep = Literal["fits", "indices", "outcomes"]


def uncertainty_in(rows: Arrays) -> Arrays:
    return _under(_UNCERTAINTY, rows)


def outcome_in(rows: Arrays) -> Arrays:
    return _under(_OUTCOME, rows)


def _under(prefix: str, rows: Arrays) -> Arrays:
    return {key.removeprefix(prefix): part for key, part in rows.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class _OfFit:
    """A simulation's statistic takes the fit alone; the bootstrap's also takes weights."""

    function: StatisticFunction

    def __call__(self, fit: object, weights: object) -> object:
        return self.function(fit)


class Experiment:
    """One model in one condition: its samples, its true values, and how a sample is analysed."""

    def __init__(
        self,
        condition: Condition,
        execution: Execution,
        begun: Truth | None = None,
        function: StatisticFunction | None = None,
    ) -> None:
        """Fit the population, and settle what is true.

        `begun` is the truth of a stored study that these replications add to. The statistic
        `function` joins the pipeline, and so runs on the device, if it reads no more than a
        resample's fit has.
        """
        model, population, moments = condition.model, condition.population, None
        seed = seed_words(condition.seed, DRAWS, *condition.stream)
        self.source = samples_of(
            model,
            population,
            condition.n_obs,
            seed,
            condition.generator,
            execution,
            condition.design_columns,
        )
        levels = self.source.levels
        if isinstance(model, Analysis):
            model = tried_on_samples(model, self.source, execution)
            condition = replace(condition, model=model)
            reference = reference_of_analysis(model, population, execution.quiet())
        else:
            ideal = ideal_data(population, model, condition.n_obs, execution.quiet())
            reference = reference_of(model, population, ideal, execution.quiet())
            moments = ideal.moments
        self.condition, self.population_fit = condition, reference.fit
        if condition.bollen_stine is not None:
            self.population_fit.null_moments("bollen-stine")

        statistic, observed = None, {}
        if function is not None:
            with contextlib.suppress(InputError):
                light = Statistic(_OfFit(function), None, model.correlation, reference.listing)
                statistic, observed = light, light.of_one(self.population_fit, moments, execution)
        listing, fields = listing_with(reference.listing, observed), reference.limit | observed
        generating = {name: part * np.nan for name, part in fields.items()} | reference.generating
        self.truth = begun or Truth.chosen(
            condition.truth, listing.labels, listing.flatten(generating), listing.flatten(fields)
        )
        self.listing = listing = _only(listing, self.truth.labels)
        guide = Guide(
            reference.judging_by(self.truth.true), thorough=bool(condition.bootstrap), levels=levels
        )
        self.pipeline = Pipeline(
            model.estimator(self.source.names, guide),
            statistic,
            listing.flatten(numbered(fields)),
            self.truth.centre,
            condition.level,
        )

    def replicate(
        self, ids: Array, execution: Execution, keep: Keep
    ) -> tuple[Arrays, summary.Tally]:
        """Run these replications. Only their tally, and what is to be kept, leave the device."""
        condition = self.condition

        def job(worker: Worker, span: Span) -> Output[Totals]:
            run = ChunkRunner(worker, len(ids[span]))
            found = self.pipeline.analyse(run, self.source, ids[span])
            kinds = self._inference.intervals(run, found, ids[span])
            first = next(iter(kinds.values()), None)
            listed = kinds if condition.lists_intervals else {}
            totals = self.pipeline.totals(run, found, first, listed)
            rows = found.rows | _spread(first, listed)
            if condition.bollen_stine is not None:
                rows[BOLLEN_STINE] = self._inference.bollen_stine(run, found, ids[span])
            estimator = self.pipeline.estimator
            # Indices that need the data can wait, since the data can be drawn again; but not with
            # a user's generator, which a pickled result may have lost.
            now = keep != "fits" or condition.generator is not None
            if now and isinstance(estimator, CoreEstimator) and found.chunk is not None:
                rows |= estimator.residual_indices(run, found.estimate, found.chunk)
            if keep == "outcomes":
                rows |= {_OUTCOME + name: part for name, part in found.outcome._asdict().items()}
            return Output(rows, totals)

        output = execution.run(job, self.workload(len(ids)))
        totals = output.sums
        tally = summary.Tally.of(self.truth, len(ids), totals.sums, totals.event_names)
        tally.sums.update({name: np.asarray(part) for name, part in totals.intervals.items()})
        return output.arrays(), tally

    def fitted(self, ids: Array, execution: Execution) -> Fit:
        """These replications, without their intervals or resamples."""
        return self.fits(self.rows_of(ids, execution), execution, ids)

    def rows_of(self, ids: Array, execution: Execution) -> Arrays:
        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            run = ChunkRunner(worker, len(ids[span]))
            return self.pipeline.analyse(run, self.source, ids[span]).rows

        work = workload("Fitting", len(ids), self.pipeline.estimator, self.source, 1)
        return execution.collect(job, work)

    def dataset(self, i: int, execution: Execution) -> Array:
        """Every column of one replication."""
        source, ids = self.source, np.array([i])
        require_sample_size(source.n_obs, len(source.names))
        if isinstance(source, PlainSamples):
            return source.draw(i)
        cells = len(source.names) ** 2
        return execution.once(lambda worker: next(source.raw_rows(worker, ids)).values[0], cells)

    def workload(self, count: int) -> Workload:
        condition, nested = self.condition, self._inference.nested or self._inference.nested_null
        n_fits = (condition.bootstrap or 1) + (condition.bollen_stine or 0)
        effort = n_fits * condition.model.effort
        if condition.se is not None:
            effort += getattr(self.pipeline.estimator, "effort_of_errors", EFFORT_OF_ERRORS)
        work = workload("Simulating", count, self.pipeline.estimator, self.source, effort)
        on_host = condition.bollen_stine or (condition.bootstrap and self._inference.nested is None)
        return replace(
            work,
            compiled=work.compiled and not on_host,
            most_at_once=None if nested is None else nested.most_at_once,
        )

    def fits(self, rows: Arrays, execution: Execution, ids: Array) -> Fit:
        stored = {
            name: part
            for name, part in rows.items()
            if not name.startswith((_UNCERTAINTY, _OUTCOME))
        }
        return self.pipeline.fits(stored, self.source, ids, execution)

    @functools.cached_property
    def _inference(self) -> ReplicationInference:
        return ReplicationInference(
            self.condition, self.source, self.pipeline, self.listing, self.population_fit
        )

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"pipeline": replace(self.pipeline, statistic=None)}
        return {name: part for name, part in state.items() if name != "_inference"}


def _only(listing: Listing, labels: list[str]) -> Listing:
    """The rows with these `labels`. A stored study may have begun with fewer than there are now."""
    if labels == listing.labels:
        return listing
    kept = Listing()
    for name, cells in listing.items():
        if (wanted := np.isin(cells.labels, labels)).any():
            kept[name] = cells_where(cells, wanted)._replace(positions=cells.positions[wanted])
    if kept.labels != labels:
        raise InputError(
            "The checkpoint has other parameters than the model. Delete it to run that condition "
            "again."
        )
    return kept


def _spread(first: Uncertainty | None, listed: Mapping[str, Uncertainty]) -> dict[str, Tensor]:
    """The intervals as arrays, under the names by which `uncertainty_in` finds them."""
    found = {} if first is None else first._asdict()
    for kind, (se, lower, upper) in listed.items():
        found |= {f"lower_{kind}": lower, f"upper_{kind}": upper}
        found |= {f"se_{kind}": se} if kind == WALD else {}
    return {_UNCERTAINTY + name: part for name, part in found.items()}
