"""Turns an MNLFA into a program of the core."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.mnlfa import errors
from jaxfa.core.mnlfa.analysis import EVENTS, MNLFALead, MNLFAProgram, MNLFAReader
from jaxfa.core.mnlfa.problem import MNLFAEstimate
from jaxfa.core.mnlfa.sample import MNLFASample, distinct, prepared
from jaxfa.core.namespace import Tensor
from jaxfa.core.rows import padded_length
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.summaries import Readout, Uncertainty
from jaxfa.data.source import Chunk, Source
from jaxfa.data.syntax.coefficients import MNLFALayout
from jaxfa.engine.execution import Execution, Span
from jaxfa.engine.runners import AnyRunner, ChunkRunner, SingleRunner
from jaxfa.engine.worker import Worker
from jaxfa.models.estimator import Guide, InferringEstimator, workload
from jaxfa.models.mnlfa.runners import BatchRunner, OneRunner
from jaxfa.results.mnlfa.fit import MNLFAFit
from jaxfa.results.mnlfa.protocols import MNLFADescription


class MNLFAEstimator(InferringEstimator[MNLFAEstimate]):
    def __init__(self, model: MNLFADescription, layout: MNLFALayout, guide: Guide) -> None:
        self.model, self.layout, self.guide, self.problem = model, layout, guide, layout.problem
        self.reading = MNLFAReader(layout.problem, layout.free)
        self.reference, self.first_grid = None, 0
        if guide.reference is not None:
            point, grid = (guide.reference.stored[name] for name in ("point", "grid"))
            self.reference = Shared(MNLFALead(point, grid, np.array(guide.resampled)))
            self.first_grid = int(grid) if guide.resampled else 0

    def room(self, source: Source) -> int:
        columns = 2 * (len(source.names) + len(self.layout.items)) + len(self.layout.terms)
        return 4 * columns * padded_length(source.n_rows) + 8 * self.problem.width**2

    def prepare(self, run: AnyRunner, chunk: Chunk) -> tuple[AnyRunner, MNLFAProgram, MNLFASample]:
        """A runner that suits the likelihood, the program, and the chunk's sample."""
        raw, problem, grids = chunk.raw_rows(run), self.problem, self.layout.grids
        if isinstance(run, SingleRunner):
            one = OneRunner(
                run.worker, run.map(prepared, distinct(raw, problem.shape), Shared(problem))
            )
            return one, MNLFAProgram(problem, grids, one.solver, None), one.sample
        batch, cells = BatchRunner(run.worker, run.count), 8 * math.prod(raw.values.shape[-2:])
        sample = batch.map_light(prepared, raw, Shared(problem), cells=cells)
        return batch, MNLFAProgram(problem, grids, batch.solver, self.first_grid), sample

    def solve(self, run: AnyRunner, chunk: Chunk, leads: MNLFALead | None = None) -> MNLFAEstimate:
        run, program, sample = self.prepare(run, chunk)
        with self.compiling_errors(run, sample):
            estimate = program.estimate(run, sample, leads or self.reference)
        return program.inferred(run, sample, estimate) if self.guide.infer else estimate

    def compiling_errors(self, run: AnyRunner, sample: MNLFASample) -> AbstractContextManager[None]:
        """For a single fit, compile the code for its errors on another core meanwhile."""
        if not (self.guide.infer and isinstance(run, OneRunner) and sample.status == 0):
            return nullcontext()
        problem, stage = self.problem, errors.Curvature(self.problem.shape)
        nobody = sample.people._replace(n_blocks=0 * sample.people.n_blocks)
        arguments = nobody, sample.starts.first, problem.mask, errors.free_places(problem)
        key = stage, problem.width, sample.people.blocks.design.shape
        return run.worker.compiling(key, lambda _: run.map_compiled(stage, *arguments))

    def shared_centres(self, source: Source, shape: tuple[int, ...], execution: Execution) -> Array:
        """The median of the usable datasets' centres, which a bad dataset cannot move."""
        ids = np.arange(math.prod(shape))

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            run = ChunkRunner(worker, len(ids[span]))
            sample = self.prepare(run, source.produce(worker, ids[span]))[2]
            return {"centres": sample.units.centres, "status": sample.status}

        work = workload("Centring", len(ids), self, source, self.model.effort)
        found = execution.quiet().collect(job, work)
        own = found["centres"][found["status"] == 0]
        return np.median(own, axis=0) if len(own) else np.nan_to_num(self.layout.centres)

    def wald(
        self,
        run: AnyRunner,
        estimate: MNLFAEstimate,
        rows: tuple[Selection, Array] | None,
        z: float,
        positions: Array,
    ) -> Uncertainty:
        return run.map(
            MNLFAReader.wald, Shared(self.reading), estimate, Shared(z), Shared(positions)
        )

    def reader(self, level: float) -> tuple[Callable[[MNLFAEstimate], Readout], list[str]]:
        return self.reading, EVENTS

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> MNLFAFit:
        levels, reference = dict(self.guide.levels), self.guide.reference
        if "se" in stored:
            stored = stored | {"se": np.asarray(self.reading.errors(stored["se"]))}
        coding = reference.coding if reference else {}
        return MNLFAFit(self.model, stored, source, ids, levels, coding=coding)
