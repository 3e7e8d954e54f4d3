"""Turns an SEM and its options into a program of the core."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from jax.tree_util import Partial

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core import search
from jaxfa.core.indices import critical_chi_square
from jaxfa.core.rows import RowBlocks, padded_length
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.sem import analysis, reading
from jaxfa.core.sem.analysis import SEMLead, SEMPolicy, SEMProgram
from jaxfa.core.sem.discrepancy import MaximumLikelihood
from jaxfa.core.sem.least_squares import RowWeighted
from jaxfa.core.sem.problem import SEMEstimate
from jaxfa.core.sem.sample import RowRules, SEMSample, of_matrix
from jaxfa.core.summaries import Readout, Uncertainty
from jaxfa.data.source import Chunk, Source
from jaxfa.data.syntax.structure import Structure
from jaxfa.engine.runners import AnyRunner
from jaxfa.models.estimator import Guide, InferringEstimator, entered
from jaxfa.models.sem.problem import problem_for, row_rules, solver_for
from jaxfa.models.sem.rotations import rotators_for
from jaxfa.results.sem.fit import SEMFit
from jaxfa.results.sem.protocols import SEMDescription


def program_for(model: SEMDescription, structure: Structure, guide: Guide) -> SEMProgram:
    n_starts, length = model.n_starts, search.table_length(model.n_starts)
    budget = analysis.BUDGET if n_starts == "auto" else search.Budget.exactly(n_starts)
    policy = SEMPolicy(
        budget,
        automatic=n_starts == "auto",
        thorough=guide.thorough,
        resampled=guide.resampled,
        length=length
        if int(budget.most) > int(analysis.BUDGET.most)
        else int(analysis.BUDGET.most),
    )
    method = model.method
    problem, solver = problem_for(structure, method, length), solver_for(structure, method)
    # The estimators' own rules hold the covariates only under a likelihood, or with ordinal items.
    is_held = structure.conditioned and not (method.discrepancy.likelihood or method.is_ordinal)
    baseline = None
    if structure.roles.predictors and (is_held or len(structure.roles.random) > 1):
        baseline = program_for(model, structure.baseline, Guide())
    return SEMProgram(problem, solver, policy, rotators_for(structure, model.rotations), baseline)


class SEMEstimator(InferringEstimator[SEMEstimate]):
    effort_of_errors = 1

    def __init__(self, model: SEMDescription, structure: Structure, guide: Guide) -> None:
        self.model, self.structure, self.guide = model, structure, guide
        self.program = program_for(model, structure, guide)
        self.lead = Partial(analysis.lead_of, problem=self.program.problem)
        self.reference = None
        if guide.reference is not None:
            with np.errstate(all="ignore"):
                self.reference = Shared(self.lead(self.estimate_in(guide.reference.stored)))

    def estimate_in(self, stored: Arrays) -> SEMEstimate:
        """Rebuilds the core's estimate from a fit's arrays, without its errors and tests."""
        fields = {
            name: stored[name]
            for name in SEMEstimate._fields
            if name not in SEMEstimate._field_defaults
        }
        return SEMEstimate(**fields | {"values": self.structure.padded(stored["values"])})

    def room(self, source: Source) -> int:
        plan, p = self.structure.plan, len(self.structure.names)
        held = 2 * analysis.STARTS_A_ROUND * plan.offset.size + len(plan.spare) ** 2
        held += self.structure.n_groups * p * p * (4 + 12 * self.model.method.is_ordinal)
        if self.model.method.discrepancy == RowWeighted("full"):
            held += 2 * self.structure.n_moments**2 // self.structure.n_groups
        if plan.layout.ordinal and not plan.layout.is_tabled:  # the rows' influences
            held += self.structure.n_moments * (
                len(plan.cut_items) + p * (2 + len(plan.layout.given))
            )
        return held + (2 * (p + 1) * padded_length(source.n_rows) if source.n_rows else 0)

    @functools.cached_property
    def _rules(self) -> RowRules:
        return row_rules(
            self.structure, self.model.method, self.model.group is not None, self.model.design
        )

    def sample(self, run: AnyRunner, chunk: Chunk) -> tuple[SEMSample, RowBlocks | None]:
        if chunk.cov is not None:
            return run.map(of_matrix, *entered(run, chunk), run.enter(chunk.mean)), None
        return self.model.method.discrepancy.sample(run, chunk.raw_rows(run), self._rules)

    def solve(self, run: AnyRunner, chunk: Chunk, leads: SEMLead | None = None) -> SEMEstimate:
        sample, rows = self.sample(run, chunk)
        estimate = self.program(run, sample, leads or self.reference)
        return self.program.inferred(run, estimate, sample, rows) if self.guide.infer else estimate

    def wald(
        self,
        run: AnyRunner,
        estimate: SEMEstimate,
        rows: tuple[Selection, Array] | None,
        z: float,
        positions: Array,
    ) -> Uncertainty:
        """The errors are the estimator's own: see `SEM.with_errors`."""
        shared = map(Shared, (self.structure.parameters, z, positions))
        solver = dataclasses.replace(self.program.solver, discrepancy=MaximumLikelihood())
        cells = solver.step_cells
        return run.map_heavy(reading.wald_uncertainty, estimate, *shared, cells=cells, like=solver)

    def reader(self, level: float) -> tuple[Callable[[SEMEstimate], Readout], list[str]]:
        critical = critical_chi_square(1 - level, np.arange(self.structure.df + 1))
        if self.model.method.is_untested:
            critical = critical * np.nan
        reader = reading.SEMReader(self.structure.parameters, critical, self.model.method.is_scaled)
        return reader, reading.EVENTS

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> SEMFit:
        n_rows = len(self.structure.rows)
        tables = {name: stored[name][..., :n_rows] for name in ("values", "se") if name in stored}
        return SEMFit(self.model, stored | tables, source, ids, dict(self.guide.levels))
