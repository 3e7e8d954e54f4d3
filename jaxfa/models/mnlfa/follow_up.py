"""What an MNLFA's fit computes only on demand, mostly by reading its data again."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.core.mnlfa import errors
from jaxfa.core.mnlfa.problem import MNLFAEstimate, MNLFAProblem
from jaxfa.core.namespace import Tensor
from jaxfa.core.runner import Shared
from jaxfa.engine.execution import Span
from jaxfa.engine.runners import runner_for
from jaxfa.engine.worker import Worker
from jaxfa.models.estimator import workload
from jaxfa.models.mnlfa.estimator import MNLFAEstimator
from jaxfa.results.fit import Fit


class MNLFASolutions:
    """The solutions of one fit or a batch, with their estimator: an `MNLFAFollowUp`."""

    def __init__(self, estimator: MNLFAEstimator, fit: Fit) -> None:
        self.estimator, self.fit = estimator, fit

    def _of_curvature(
        self, places: Tensor, stage: Callable[..., Mapping[str, Tensor]], *shared: object
    ) -> Arrays:
        """Run `stage(estimate, curvature, *shared)` for each dataset.

        The curvature is that of the likelihood, in the parameters at these `places`.
        """
        fit, flat, estimator = self.fit, self.fit.flattened(), self.estimator

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            some = flat.subset(span)
            chunk = fit.source.produce(worker, some.ids)
            run, program, sample = estimator.prepare(runner_for(worker, len(some)), chunk)
            fields = [name for name in MNLFAEstimate._fields if name != "se"]
            estimate = run.enter(MNLFAEstimate(*(some.stored[name] for name in fields)))
            curvature = program.curvature(run, sample, estimate, places)
            return run.leave(run.map(stage, estimate, curvature, *map(Shared, shared)))

        work = workload("Inference", len(flat), estimator, fit.source, estimator.model.effort)
        found = fit.execution.collect(job, dataclasses.replace(work, single=not fit.ids.ndim))
        return with_batch_shape(found, fit.ids.shape)

    def se(self) -> Array:
        problem = self.estimator.problem
        found = self._of_curvature(errors.free_places(problem), _errors, problem)
        return np.asarray(self.estimator.reading.errors(found["se"]))

    def point_vcov(self) -> Array:
        size = len(self.estimator.layout.free)
        found = self._of_curvature(errors.free_places(self.estimator.problem), _vcov)
        return found["vcov"][:size, :size]

    def score_tests(self, absent: Array) -> Arrays:
        problem, free = self.estimator.problem, self.estimator.layout.free
        spare = max(problem.width - len(free) - len(absent), 0)  # padding saves compiling
        tested = np.append(absent, np.full(spare, len(problem.mask)))
        found = self._of_curvature(np.append(free, tested), errors.score_tests, tested, problem)
        return {name: part[..., : len(absent)] for name, part in found.items()}

    def unidentified(self) -> Array:
        places = errors.free_places(self.estimator.problem)
        information = self._of_curvature(places, _information)["information"]
        active = np.flatnonzero(~errors.is_held(information))
        scale = 1 / np.sqrt(information.diagonal()[active])
        scaled = information[np.ix_(active, active)] * np.outer(scale, scale)
        sizes, vectors = np.linalg.eigh(np.nan_to_num(scaled))
        involved = np.linalg.norm(vectors[:, sizes < errors.SINGULAR], axis=1) > 0.01
        return np.asarray(places[active[involved]])


def _errors(estimate: MNLFAEstimate, curvature: Tensor, problem: MNLFAProblem) -> dict[str, Tensor]:
    return {"se": errors.with_errors(estimate, curvature, problem)._asdict()["se"]}


def _vcov(estimate: MNLFAEstimate, curvature: Tensor) -> dict[str, Tensor]:
    return {"vcov": errors.inverse_of(curvature[1:]) / estimate.n_obs}


def _information(estimate: MNLFAEstimate, curvature: Tensor) -> dict[str, Tensor]:
    return {"information": curvature[1:]}
