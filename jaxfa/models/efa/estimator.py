"""Turns the options of an EFA into a program of the core."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from jaxfa.base.arrays import Array, Arrays, power_of_two
from jaxfa.base.result import factor_names
from jaxfa.core import reduction
from jaxfa.core.discrepancy import UserDiscrepancy
from jaxfa.core.efa import errors, indices, scaled_test
from jaxfa.core.efa.analysis import EFAEstimate, EFAProgram, EFAReader, Lead, Residuals, lead_of
from jaxfa.core.efa.casewise import casewise_discrepancies
from jaxfa.core.efa.discrepancy import objective_for
from jaxfa.core.efa.extraction import Extractor
from jaxfa.core.indices import critical_chi_square
from jaxfa.core.namespace import Tensor
from jaxfa.core.rotation.options import Rotation
from jaxfa.core.rotation.rotator import rotator_for
from jaxfa.core.rows import RawRows
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.saturated import RowReading
from jaxfa.core.summaries import Readout, Uncertainty
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.runners import AnyRunner, runner_for
from jaxfa.engine.worker import Worker
from jaxfa.models.estimator import Guide, InferringEstimator, entered
from jaxfa.results.efa.fit import EFADescription, EFAFit


def program_for(model: EFADescription, p: int, guide: Guide) -> EFAProgram:
    k, rotation = model.n_factors, model.resolved_rotation
    if guide.procrustes:
        oblique = rotation is not None and rotation.oblique
        rotation = Rotation("target", target=guide.reference.loadings, oblique=oblique, n_starts=1)
    given = model.method
    method = given if isinstance(given, str) else objective_for(UserDiscrepancy.of(given, p), p)
    extract = Extractor(method, k, model.n_starts, model.min_uniqueness, guide.thorough)
    return EFAProgram(
        extract, None if rotation is None else rotator_for(rotation, p, k), model.smooth
    )


def design_of(model: EFADescription, p: int) -> RowReading | None:
    """How to read the rows of a survey, where they have errors and a test."""
    reduction = model.reduction
    is_plain = (reduction.missing, reduction.correlation) == ("listwise", "pearson")
    return reduction.reading(p) if is_plain else None


class EFAEstimator(InferringEstimator[EFAEstimate]):
    lead = staticmethod(lead_of)

    def __init__(self, model: EFADescription, n_variables: int, guide: Guide) -> None:
        self.model, self.guide, self.n_variables = model, guide, n_variables
        self.program = program_for(model, n_variables, guide)
        self.design = design_of(model, n_variables)
        self.tests_rows = model.missing == "fiml" and model.method == "ml" and guide.infer
        if model.reduction.design:
            self.tests_rows = self.design is not None and model.method != "pca" and guide.infer
        self.reference = None if guide.reference is None else Shared(guide.reference.loadings)
        self.pilot = Shared(lead_of(guide.reference.estimate).pilot) if guide.resampled else None

    def solve(self, run: AnyRunner, chunk: Chunk, leads: Lead | None = None) -> EFAEstimate:
        pilot, reference = leads or (self.pilot, self.reference)
        with self._compiling_rotation(run.worker):
            estimate = self.program(run, *entered(run, chunk), pilot, reference)
        all_complete = isinstance(chunk.testable, np.ndarray) and chunk.testable.all()
        if self.tests_rows and self.design is not None:
            return estimate._replace(casewise=self._scaled(run, chunk.raw_rows(run), estimate))
        if self.tests_rows and chunk.rows is not None and not all_complete:
            sample = chunk.raw_rows(run), *run.enter((chunk.cov, chunk.mean))
            floor = self.program.extract.safe_floor
            return estimate._replace(casewise=casewise_discrepancies(run, *sample, estimate, floor))
        if self.model.missing == "fiml":
            return estimate._replace(casewise=run.enter(np.full((run.count, 2), np.nan)))
        return estimate

    def _scaled(self, run: AnyRunner, raw: RawRows, estimate: EFAEstimate) -> Tensor:
        assert self.design is not None
        shared = self.design, self.program.extract.floor, np.array(self.model.method == "ml")
        stage, cells = scaled_test.scaled_discrepancies, self.design.cells(raw)
        return run.map_heavy(stage, raw, estimate, *map(Shared, shared), cells=cells)

    def room(self, source: Source) -> int:
        holds_rows = self.tests_rows and source.n_rows
        return reduction.room(source.n_rows, self.n_variables) if holds_rows else 0

    def _compiling_rotation(self, worker: Worker) -> contextlib.AbstractContextManager[None]:
        rotate = self.program.rotate
        if rotate is None or (worker.single and not worker.leads_batch):
            return contextlib.nullcontext()

        def dry_run(worker: Worker) -> None:
            run = runner_for(worker, 1)
            rotate(run, *run.enter((np.zeros((1, *rotate.shape)), np.zeros(1, bool))))

        return worker.compiling((rotate.solver, rotate.shape), dry_run)

    def wald(
        self,
        run: AnyRunner,
        estimate: EFAEstimate,
        rows: tuple[Selection, Array] | None,
        z: float,
        positions: Array,
    ) -> Uncertainty:
        selection = replicates = None
        if rows is not None:
            length = power_of_two(rows[0].length, errors.LEAST_ROWS)
            selection, replicates = replace(rows[0], length=length), run.enter(rows[1])
        found = errors.standard_errors(
            run, self.program, estimate, replicates, selection, self.design
        )
        return run.map(errors.wald_uncertainty, estimate, found, Shared(z), Shared(positions))

    def reader(self, level: float) -> tuple[Callable[[EFAEstimate], Readout], list[str]]:
        model = self.model
        df = indices.degrees_of_freedom(self.n_variables, model.n_factors)
        critical = float(critical_chi_square(1 - level, df))
        names = EFAReader.event_names(factor_names(model.n_factors), model.smooth)
        return EFAReader(model.min_uniqueness, model.method != "pca", critical), names

    def residual_indices(
        self, run: AnyRunner, estimate: EFAEstimate, chunk: Chunk
    ) -> Mapping[str, Tensor]:
        stage = Residuals(indices.from_residuals, self.model.smooth)
        return run.map(stage, run.enter(chunk.cov), estimate)

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> EFAFit:
        return EFAFit(self.model, stored, source, ids)
