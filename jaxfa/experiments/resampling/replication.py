"""Repeats a fit on every dataset of a source of resamples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.summaries import Sums, side_by_side
from jaxfa.data.source import Source
from jaxfa.engine.execution import Execution, Output, Span
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.pipeline import Pipeline
from jaxfa.experiments.statistic import Statistic, statistic_fields
from jaxfa.models.estimator import Guide, workload
from jaxfa.models.model import Model
from jaxfa.results.fit import Fit


class Replicates(NamedTuple):
    fits: Fit
    statistics: Arrays
    sums: Array  # of the powers of each field's distance from the full sample's


@dataclass(frozen=True, eq=False)
class Replication:
    model: Model
    guide: Guide
    statistic: Statistic | None
    estimates: Arrays  # the full sample's parameter fields, and then its statistic

    def run(self, source: Source, count: int, execution: Execution, label: str) -> Replicates:
        """Fits the source's first `count` datasets, and computes their statistics."""
        estimator, ids = self.model.estimator(source.names, self.guide), np.arange(count)
        centre = np.nan_to_num(side_by_side(self.estimates), posinf=0, neginf=0)
        pipeline = Pipeline(estimator, self.statistic, np.arange(len(centre)), centre)

        def job(worker: Worker, span: Span) -> Output[Sums]:
            run = ChunkRunner(worker, len(ids[span]))
            found = pipeline.analyse(run, source, ids[span])
            return Output(found.rows, pipeline.totals(run, found).sums)

        output = execution.run(job, workload(label, count, estimator, source, self.model.effort))
        rows = output.arrays()
        fits = pipeline.fits(rows, source, ids, execution)
        return Replicates(fits, statistic_fields(rows), np.asarray(output.sums.error))
