"""One condition of a simulation: what is true in it, and what a chunk of replications yields."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import jax
import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError
from jaxfa.base.limits import require_sample_size
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.random import seed_words
from jaxfa.core.summaries import Uncertainty
from jaxfa.data.table import Table
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Nested, Output, Span
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.pipeline import Analysed, Pipeline, Totals, numbered
from jaxfa.experiments.resampling.bootstrap import resample
from jaxfa.experiments.resampling.result import Bootstrap
from jaxfa.experiments.simulation import summary
from jaxfa.experiments.simulation.condition import WALD, Condition, StatisticFunction
from jaxfa.experiments.simulation.generator import PlainSamples, samples_of
from jaxfa.experiments.simulation.ideal import ideal_data
from jaxfa.experiments.simulation.measures import BOLLEN_STINE
from jaxfa.experiments.simulation.nested import NestedBootstrap
from jaxfa.experiments.simulation.own_reference import reference_of_analysis, tried_on_samples
from jaxfa.experiments.simulation.truth.choice import Truth
from jaxfa.experiments.simulation.truth.reference import reference_of
from jaxfa.experiments.statistic import Statistic, listing_with
from jaxfa.models.analysis import Analysis
from jaxfa.models.estimator import (
    EFFORT_OF_ERRORS,
    CoreEstimator,
    Guide,
    InferringEstimator,
    workload,
)
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, cells_where, normal_quantile

_DRAWS, _RESAMPLES, _NULL_RESAMPLES = 2, 3, 4  # streams of one seed
_UNCERTAINTY, _OUTCOME = "uncertainty.", "outcome."

# Beside the fits: what their indices need of the data; and then each replication's `Outcome`.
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
    def __init__(
        self,
        condition: Condition,
        execution: Execution,
        begun: Truth | None = None,
        function: StatisticFunction | None = None,
    ) -> None:
        """Replications that add to earlier ones keep the parameters and values of `begun`.

        The statistic `function` joins the pipeline if it reads no more than a resample has.
        """
        model, population, moments = condition.model, condition.population, None
        seed = seed_words(condition.seed, _DRAWS, *condition.stream)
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
            kinds = self._intervals(run, found, ids[span])
            first, listed = (
                next(iter(kinds.values()), None),
                kinds if condition.lists_intervals else {},
            )
            totals = self.pipeline.totals(run, found, first, listed)
            rows = found.rows | _spread(first, listed)
            if condition.bollen_stine is not None:
                rows[BOLLEN_STINE] = self._bollen_stine(run, found, ids[span])
            estimator = self.pipeline.estimator
            # A user's generator may not be there to draw again, as in a pickled result.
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
        condition, nested = self.condition, self._nested or self._nested_null
        n_fits = (condition.bootstrap or 1) + (condition.bollen_stine or 0)
        effort = n_fits * condition.model.effort
        if condition.se is not None:
            effort += getattr(self.pipeline.estimator, "effort_of_errors", EFFORT_OF_ERRORS)
        work = workload("Simulating", count, self.pipeline.estimator, self.source, effort)
        on_host = condition.bollen_stine or (condition.bootstrap and self._nested is None)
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
    def _nested(self) -> NestedBootstrap | None:
        return self._in_one_batch(self.condition.bootstrap, self.condition.resampled_methods)

    @functools.cached_property
    def _nested_null(self) -> NestedBootstrap | None:
        count = self.condition.bollen_stine
        return (
            self._in_one_batch(count, ()) if count and not self.source.selection.pairwise else None
        )

    def _in_one_batch(self, count: int | None, methods: tuple[str, ...]) -> NestedBootstrap | None:
        """Where the resamples of all replications can make one."""
        condition, estimator = self.condition, self.pipeline.estimator
        compiled = isinstance(estimator, InferringEstimator) and self.source.from_sums
        if not (count and compiled) or isinstance(self.source, PlainSamples):
            return None
        guide = Guide(self.population_fit, resampled=True, infer=False, levels=self.source.levels)
        return NestedBootstrap(
            replace(self.pipeline, estimator=condition.model.estimator(self.source.names, guide)),
            self.source.selection,
            (condition.n_obs, len(self.source.names), count),
            (condition.level, methods),
            condition.seed,
        )

    def _stream(self, replicate: int, purpose: int = _RESAMPLES) -> tuple[int, ...]:
        """Of one replication's resamples."""
        return self.condition.seed, purpose, *self.condition.stream, int(replicate)

    def _intervals(self, run: ChunkRunner, found: Analysed, ids: Array) -> dict[str, Uncertainty]:
        """By their kind."""
        condition, kinds = self.condition, {}
        if self._nested is not None:
            seeds = np.array([seed_words(*self._stream(i)) for i in ids])
            kinds = self._nested(run, found, ids, seeds)
        elif condition.bootstrap is not None:
            kinds = self._resampled(run, found, ids)
        if condition.se is not None:
            kinds[WALD] = self._wald(run, found, ids)
        return {kind: kinds[kind] for kind in condition.methods}

    def _on_host(self, run: ChunkRunner, found: Analysed, ids: Array) -> Fit:
        rows = jax.tree.map(np.asarray, run.fetch(found.rows))
        return self.pipeline.fits(rows, self.source, ids, Nested(worker=run.worker))

    def _wald(self, run: ChunkRunner, found: Analysed, ids: Array) -> Uncertainty:
        condition, estimator, source = self.condition, self.pipeline.estimator, self.source
        z, sandwich = normal_quantile(condition.level), condition.se == "sandwich"
        if isinstance(estimator, InferringEstimator) and not (
            sandwich and condition.model.reduction and isinstance(source, PlainSamples)
        ):
            samples = replace(source.selection, length=condition.n_obs), ids.astype(np.uint32)
            wanted = samples if sandwich else None
            return estimator.wald(run, found.estimate, wanted, z, self.pipeline.positions)
        fits, se = self._on_host(run, found, ids), np.zeros((len(ids), len(self.truth.true)))
        if hasattr(fits, "wald_errors"):
            se = self._flat(fits.wald_errors().fields, len(ids))
        else:
            assert hasattr(fits, "standard_errors")
            for span, rows, _ in source.rows(run.worker, ids):
                errors = fits.subset(span).standard_errors("sandwich", Table(rows, source.inputs))
                se[span] = self._flat(errors.fields, len(rows))
        estimates = np.asarray(run.fetch(found.outcome.estimates))
        return Uncertainty(se, estimates - z * se, estimates + z * se)

    def _flat(self, errors: Mapping[str, Array], count: int) -> Array:
        """`(replications, parameters)`; NaN for a user's statistic."""
        blank = {
            name: np.full((count, *cells.shape), np.nan) for name, cells in self.listing.items()
        }
        return self.listing.flatten(blank | dict(errors))

    def _bootstraps(
        self, run: ChunkRunner, found: Analysed, ids: Array, null: bool
    ) -> Iterator[tuple[int, Bootstrap]]:
        """One converged replication at a time. `null` resamples obey its fitted model."""
        condition, fits = self.condition, self._on_host(run, found, ids)
        count = (condition.bollen_stine if null else condition.bootstrap) or 0
        execution, converged = fits.execution.quiet(), fits.converged
        for span, rows, _ in self.source.rows(run.worker, ids):
            for i, values in enumerate(rows, span.start):
                if not converged[i]:
                    continue
                table = Table(values, self.source.inputs, self.source.levels)
                yield (
                    i,
                    resample(
                        fits.subset(i),
                        condition.model.reduced(table, execution),
                        count,
                        self._stream(ids[i], _NULL_RESAMPLES if null else _RESAMPLES),
                        execution,
                        "bollen-stine" if null else "rows",
                        statistic=None if null else self.pipeline.statistic,
                    ),
                )

    def _resampled(self, run: ChunkRunner, found: Analysed, ids: Array) -> dict[str, Uncertainty]:
        """For the models and sources that need the host."""
        level, methods = self.condition.level, self.condition.resampled_methods
        spread = np.full((len(methods), 3, len(ids), len(self.truth.true)), np.nan)
        for i, boot in self._bootstraps(run, found, ids, null=False):
            for own, method in zip(spread, methods, strict=True):
                parts = boot.se, *boot.interval(level, method)
                own[:, i] = [self.listing.flatten(part.fields) for part in parts]
        return {method: Uncertainty(*own) for method, own in zip(methods, spread, strict=True)}

    def _bollen_stine(self, run: ChunkRunner, found: Analysed, ids: Array) -> Array:
        if self._nested_null is not None:
            seeds = np.array([seed_words(*self._stream(i, _NULL_RESAMPLES)) for i in ids])
            return self._nested_null.null_test(run, found, self._on_host(run, found, ids), seeds)
        p_values = np.full(len(ids), np.nan)
        for i, boot in self._bootstraps(run, found, ids, null=True):
            p_values[i] = boot.p_value
        return p_values

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"pipeline": replace(self.pipeline, statistic=None)}
        return {name: part for name, part in state.items() if not name.startswith("_nested")}


def _only(listing: Listing, labels: list[str]) -> Listing:
    """A stored study may have begun before some of the rows were summarised."""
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
    found = {} if first is None else first._asdict()
    for kind, (se, lower, upper) in listed.items():
        found |= {f"lower_{kind}": lower, f"upper_{kind}": upper}
        found |= {f"se_{kind}": se} if kind == WALD else {}
    return {_UNCERTAINTY + name: part for name, part in found.items()}
