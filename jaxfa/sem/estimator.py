"""The whole analysis of one chunk: moments, starts, the search, signs, and inference."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfa.arrays import Array, Arrays, diagonal, joined, spread_rows, with_batch_shape
from jaxfa.data.source import Chunk, Source
from jaxfa.engine import search
from jaxfa.engine.status import Status
from jaxfa.engine.worker import Worker
from jaxfa.fit import about
from jaxfa.model import Guide
from jaxfa.sem import solution, starts
from jaxfa.sem.discrepancy import Discrepancy, Target
from jaxfa.sem.fit import SEMFit
from jaxfa.sem.identification import SINGULAR
from jaxfa.sem.inference import Inference
from jaxfa.sem.sample import Sample, samples_of
from jaxfa.sem.signs import Signs
from jaxfa.sem.solver import FisherScoring, Settings, sized, without_group_axis
from jaxfa.sem.structure import Structure

if TYPE_CHECKING:
    from jaxfa.sem.model import SEM

# bench/sem_optima.py measures what these rules miss.
_POOR_FIT = 0.2  # the share of the independence model's misfit that remains
_MAX_STEPS, _SCOUT_STEPS = 500, 70
_BUDGET = 8, 8, 64  # starts: at least, more for each inferior optimum, at most


class SEMEstimator:
    def __init__(self, model: "SEM", structure: Structure, guide: Guide) -> None:
        self.model, self.structure, self.guide, self.kind = model, structure, guide, model.kind
        self.solver = FisherScoring(Discrepancy(self.kind, structure.depth))
        self.starter, self.signs = starts.Starter(structure), Signs(structure)
        self.inference = Inference(model, structure)

    def samples(self, worker: Worker, chunk: Chunk, with_rows: bool) -> Any:
        grouped = self.model.group is not None
        return samples_of(worker, chunk, self.structure, self.kind, grouped, with_rows)

    def estimate(self, worker: Worker, chunk: Chunk, infer: bool = True) -> Arrays:
        """Resamples get their errors and tests only if those are asked for."""
        infer, parts = infer and not self.guide.resampled, []
        for sample, rows in self.samples(worker, chunk, infer and self.model.is_robust):
            good = sample.status == Status.CONVERGED
            found = spread_rows(self._solution(worker, sample.take(good)), good)
            found["status"] = np.where(good, found["status"], sample.status).astype(np.int8)
            first = sum(len(part["status"]) for part in parts)
            found |= {
                "sizes": sample.sizes,
                "fingerprint": sample.fingerprint(),
                "testable": chunk.testable[first : first + len(good)],
            }
            parts.append(found | (self.inference(worker, sample, rows, found) if infer else {}))
        found = joined(parts)
        return (
            about(chunk)
            | found
            | {"n_obs": np.nan_to_num(found["sizes"].sum(axis=1)).astype(np.int64)}
        )

    def _solution(self, worker: Worker, sample: Sample) -> Arrays:
        structure, reference, count = self.structure, self.guide.reference, len(sample.cov)
        target = sample.target(structure, self.kind)
        # ULS has the units of the data; this gives its tolerances the same meaning as the others'.
        unit = np.ones(count)
        if self.kind == "uls":
            unit = np.exp(2 * np.log(diagonal(sample.cov)).mean(axis=(1, 2)))
        job = _Job(self, worker, sample, target._replace(shares=target.shares / unit[:, None]))
        rows, least = np.arange(count), (sample.saturated * target.shares).sum(axis=1)
        if self.guide.resampled:
            guess = np.tile(structure.free_of(reference.stored["values"][None]), (count, 1))
            best, marker = job.solve(rows, search.GUESS, search.TOLERANCE, guess), 1.0
        else:
            guess, marker = job.start(rows, np.zeros(count, int))
            best = job.solve(rows, search.GUESS, search.TOLERANCE, guess)
        values = solution.completed(structure, structure.values(target.base, best["point"]))
        trusted = (
            (marker > starts.WEAK_MARKER)
            & np.isfinite(best["value"])
            & (best["least_pivot"] > SINGULAR)
        )
        trusted &= ~solution.improper_parts(structure, values).any(axis=(1, 2))
        if self.guide.resampled:
            trusted &= (
                reference.n_optima == 1 or reference.stored["margin"] > 30 / reference.n_obs + 0.1
            )
        else:
            misfit = (best["reached"] * unit - least) / solution.independence_misfit(
                sample, structure, self.kind
            )
            trusted &= (misfit < _POOR_FIT) & (not self.guide.thorough)
        report = search.search(job.solve, best, rows, self._budget(trusted), worker.capacity)

        values = solution.completed(structure, structure.values(target.base, best["point"]))
        known = None if reference is None else reference.stored["values"]
        weights = np.ones(1) if known is None else solution.indicator_precisions(structure, known)
        status = np.where(best["least_pivot"] > SINGULAR, Status.CONVERGED, Status.NOT_IDENTIFIED)
        return report | {
            "values": self.signs(values, known, weights),
            "discrepancy": np.maximum(best["reached"] * unit - least, 0),
            "status": np.where(best["converged"], status, Status.NOT_CONVERGED),
        }

    def _budget(self, trusted: Array) -> search.Budget:
        if self.model.n_starts != "auto":
            return search.Budget.exactly(self.model.n_starts)
        return search.Budget(np.where(trusted, 1, _BUDGET[0]), *_BUDGET[1:])

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> SEMFit:
        return SEMFit(
            self.model, with_batch_shape(stored, ids.shape), source, ids, dict(self.guide.levels)
        )


class _Job:
    def __init__(
        self, estimator: SEMEstimator, worker: Worker, sample: Sample, target: Target
    ) -> None:
        self.estimator, self.sample, self.target = estimator, sample, target
        self.worker = sized(worker, estimator.structure, target)

    def start(self, rows: Array, numbers: Array) -> tuple[Array, Any]:
        sample = self.sample
        if not len(rows):
            return np.zeros((0, self.estimator.structure.n_free)), 1.0
        cuts = sample.ordinal and sample.ordinal.statistics[rows]
        mean = None if sample.mean is None else sample.mean[rows]
        return self.estimator.starter(sample.cov[rows], mean, self.target.base[rows], numbers, cuts)

    def solve(
        self, rows: Array, numbers: Array | int, tolerance: float, guess: Array | None
    ) -> Arrays:
        points = self.start(rows, np.asarray(numbers))[0] if guess is None else guess[rows]
        settings, worker = (
            Settings(
                self.estimator.structure.plan,
                tolerance,
                _SCOUT_STEPS if guess is None else _MAX_STEPS,
            ),
            self.worker,
        )
        target, parts = without_group_axis(self.target), []
        for first in range(0, max(len(rows), 1), worker.capacity):
            span = slice(first, first + worker.capacity)
            data = jax.tree.map(lambda part, span=span: part[rows[span]], target), points[span]
            parts.append(
                worker.solve(
                    self.estimator.solver,
                    worker.place(data),
                    np.arange(len(points[span])),
                    0,
                    settings,
                )
            )
        found = joined(parts)
        return found | {"value": np.where(found["converged"], found["reached"], np.inf)}
