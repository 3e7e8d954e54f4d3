"""The intervals and the Bollen-Stine test of each replication in a chunk."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.numerics.random import seed_words
from jaxfa.core.summaries import Uncertainty
from jaxfa.data.table import Table
from jaxfa.engine.execution import Nested
from jaxfa.engine.runners import ChunkRunner
from jaxfa.experiments.pipeline import Analysed, Pipeline
from jaxfa.experiments.resampling.bootstrap import resample
from jaxfa.experiments.resampling.result import Bootstrap
from jaxfa.experiments.simulation.condition import WALD, Condition
from jaxfa.experiments.simulation.nested import NestedBootstrap
from jaxfa.experiments.simulation.own_samples import PlainSamples
from jaxfa.experiments.simulation.source import Samples
from jaxfa.models.estimator import (
    Guide,
    InferringEstimator,
)
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, normal_quantile

DRAWS, _RESAMPLES, _NULL_RESAMPLES = 2, 3, 4  # the random streams of one seed


@dataclass(frozen=True, eq=False)
class ReplicationInference:
    """Bootstraps a whole chunk on the device where it can, and otherwise one sample at a time."""

    condition: Condition
    source: Samples
    pipeline: Pipeline
    listing: Listing
    population_fit: Fit

    @functools.cached_property
    def nested(self) -> NestedBootstrap | None:
        """The bootstrap of a whole chunk at once, or `None` if it needs the host."""
        return self._in_one_batch(self.condition.bootstrap, self.condition.resampled_methods)

    @functools.cached_property
    def nested_null(self) -> NestedBootstrap | None:
        """Likewise for the Bollen-Stine test."""
        count = self.condition.bollen_stine
        return (
            self._in_one_batch(count, ()) if count and not self.source.selection.pairwise else None
        )

    def _in_one_batch(self, count: int | None, methods: tuple[str, ...]) -> NestedBootstrap | None:
        """A bootstrap with `count` resamples for each replication, if all can be one batch."""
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
        """The random stream of one replication's resamples."""
        return self.condition.seed, purpose, *self.condition.stream, int(replicate)

    def intervals(self, run: ChunkRunner, found: Analysed, ids: Array) -> dict[str, Uncertainty]:
        """Each replication's errors and limits, by the kind of interval."""
        condition, kinds = self.condition, {}
        if self.nested is not None:
            seeds = np.array([seed_words(*self._stream(i)) for i in ids])
            kinds = self.nested(run, found, ids, seeds)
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
        fits, se = self._on_host(run, found, ids), np.zeros((len(ids), len(self.pipeline.true)))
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
        """Errors as `(replications, parameters)`, with NaN for a user's statistic."""
        blank = {
            name: np.full((count, *cells.shape), np.nan) for name, cells in self.listing.items()
        }
        return self.listing.flatten(blank | dict(errors))

    def _bootstraps(
        self, run: ChunkRunner, found: Analysed, ids: Array, null: bool
    ) -> Iterator[tuple[int, Bootstrap]]:
        """Bootstrap each converged replication in turn, and yield its place in the chunk too.

        With `null`, the rows are first transformed so that its fitted model is true.
        """
        condition, fits = self.condition, self._on_host(run, found, ids)
        count = (condition.bollen_stine if null else condition.bootstrap) or 0
        execution, converged = fits.execution.quiet(), fits.converged
        for span, rows, _ in self.source.rows(run.worker, ids):
            for i, values in enumerate(rows, span.start):
                if not converged[i]:
                    continue
                table = Table(values, self.source.inputs, self.source.levels)
                boot = resample(
                    fits.subset(i),
                    condition.model.reduced(table, execution),
                    count,
                    self._stream(ids[i], _NULL_RESAMPLES if null else _RESAMPLES),
                    execution,
                    "bollen-stine" if null else "rows",
                    statistic=None if null else self.pipeline.statistic,
                )
                yield i, boot

    def _resampled(self, run: ChunkRunner, found: Analysed, ids: Array) -> dict[str, Uncertainty]:
        """Bootstrap intervals, for the models and sources that need the host."""
        level, methods = self.condition.level, self.condition.resampled_methods
        spread = np.full((len(methods), 3, len(ids), len(self.pipeline.true)), np.nan)
        for i, boot in self._bootstraps(run, found, ids, null=False):
            for own, method in zip(spread, methods, strict=True):
                parts = boot.se, *boot.interval(level, method)
                own[:, i] = [self.listing.flatten(part.fields) for part in parts]
        return {method: Uncertainty(*own) for method, own in zip(methods, spread, strict=True)}

    def bollen_stine(self, run: ChunkRunner, found: Analysed, ids: Array) -> Array:
        """Each replication's bootstrap p-value of the test of fit."""
        if self.nested_null is not None:
            seeds = np.array([seed_words(*self._stream(i, _NULL_RESAMPLES)) for i in ids])
            return self.nested_null.null_test(run, found, self._on_host(run, found, ids), seeds)
        p_values = np.full(len(ids), np.nan)
        for i, boot in self._bootstraps(run, found, ids, null=True):
            p_values[i] = boot.p_value
        return p_values
