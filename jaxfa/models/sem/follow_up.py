"""What an SEM's fit computes only on demand, mostly by reading its data again."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.core.inference import SINGULAR
from jaxfa.core.namespace import Tensor
from jaxfa.core.rows import RowBlocks
from jaxfa.core.runner import Shared
from jaxfa.core.sem import follow_up as stages
from jaxfa.core.sem.problem import SEMEstimate
from jaxfa.core.sem.sample import SEMSample
from jaxfa.engine.execution import Span
from jaxfa.engine.runners import AnyRunner, runner_for
from jaxfa.engine.worker import Worker
from jaxfa.models.estimator import workload
from jaxfa.models.sem import identification, modification
from jaxfa.models.sem.estimator import SEMEstimator
from jaxfa.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd

Step = Callable[[AnyRunner, SEMEstimate, SEMSample, RowBlocks | None], Mapping[str, Tensor]]


class SEMSolutions:
    """The solutions of one fit or a batch, with their estimator: an `SEMFollowUp`."""

    def __init__(self, estimator: SEMEstimator, fit: Fit, effort: int) -> None:
        self.estimator, self.fit, self.effort = estimator, fit, effort
        self.structure, self.program = estimator.structure, estimator.program

    def _over_samples(self, step: Step) -> Arrays:
        """Run `step` on each dataset's estimate, sample and rows."""
        fit, flat, estimator = self.fit, self.fit.flattened(), self.estimator

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            some = flat.subset(span)
            run, chunk = runner_for(worker, len(some)), fit.source.produce(worker, some.ids)
            fit.require_unchanged(chunk, span)
            estimate = run.enter(estimator.estimate_in(some.stored))
            return run.leave(dict(step(run, estimate, *estimator.sample(run, chunk))))

        work = workload("Inference", len(flat), estimator, fit.source, self.effort)
        found = fit.execution.collect(job, dataclasses.replace(work, single=not fit.ids.ndim))
        return with_batch_shape(found, fit.ids.shape)

    def _of_stage(self, stage: Callable[..., Mapping[str, Tensor]], *shared: object) -> Arrays:
        return self._over_samples(
            lambda run, estimate, sample, _: self.program.heavy_stage(
                run, stage, estimate, sample, *map(Shared, shared), in_lanes=False
            )
        )

    def inference(self, keep_vcov: bool) -> Arrays:
        wanted = ("vcov",) if keep_vcov else ("se", "defined_se", "tests", "srmr", "logl")

        def step(run: AnyRunner, *inputs: SEMEstimate) -> Mapping[str, Tensor]:
            inferred = self.program.inferred(run, *inputs)  # type: ignore[arg-type]
            return {name: getattr(inferred, name) for name in wanted}

        found, size = self._over_samples(step), self.structure.n_free  # type: ignore[arg-type]
        if keep_vcov:
            return {"vcov": found["vcov"][..., :size, :size]}
        return found | {"se": found["se"][..., : len(self.structure.rows)]}

    def moments(self) -> Arrays:
        return self._of_stage(stages.moments)

    def weighted_slopes(self) -> tuple[Array, Array]:
        found, size = self._of_stage(stages.weighted_slopes), self.structure.n_free
        slopes, information = found["slopes"][..., :size], found["information"][..., :size, :size]
        return np.nan_to_num(slopes), np.nan_to_num(information)

    def unidentified(self) -> list[str]:
        return identification.involved(self.structure, self.fit.stored["values"], 1000 * SINGULAR)

    def modification_indices(self) -> "pd.DataFrame":
        rows = modification.candidates(self.structure)
        found = self._of_stage(stages.modification_indices, self.structure.derivatives(rows))
        return modification.ranked(self.structure, rows, found)
