"""The whole analysis of one sample: starts, the search, signs, errors and tests."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference, search
from jaxfa.core.namespace import (
    STATIC,
    Index,
    T,
    Tensor,
    choose,
    for_loop,
    namespace,
    pick,
    pytree,
    written,
)
from jaxfa.core.rows import RowBlocks
from jaxfa.core.runner import FIRST, GUESS, Order, Runner, Shared, WithUserCode
from jaxfa.core.sem import rotation, solution, solver
from jaxfa.core.sem.algebra import or_zero, outer
from jaxfa.core.sem.constrained import ConstrainedScoring
from jaxfa.core.sem.discrepancy import Target
from jaxfa.core.sem.problem import SEMEstimate, SEMProblem, with_details
from jaxfa.core.sem.sample import SEMSample
from jaxfa.core.sem.solver import FisherScoring, FisherSettings, SEMEnd, StartTables
from jaxfa.core.sem.starts import OUTWARD, WEAK_MARKER, start_values
from jaxfa.core.status import Status

# bench/sem_optima.py measures what these rules miss.
_POOR_FIT = 0.2  # the share of the independence model's misfit that remains
_GOOD_FIT = 0.05  # the same share, less what sampling alone leaves: about a CFI of 0.95
_MILD = 0.15  # how far a resample's standardised solution may be past admissible and be trusted
_PERFECT = 1e-10  # no optimum can be lower
BUDGET = search.Budget(least=9, per_rival=13, most=64)
STARTS_A_ROUND = 8
_SCOUT_STEPS, _MAX_STEPS, _SLOW_STEPS = 70, 150, 2000


class SEMLead(NamedTuple):
    """What a reference fit gives other datasets."""

    values: Tensor
    loadings: Tensor  # that signs follow
    unrivalled: Tensor
    patterns: tuple[Tensor, ...]  # of each of the plan's turns, to align to


def lead_of(estimate: SEMEstimate, problem: SEMProblem) -> SEMLead:
    turns = problem.plan.turns
    return SEMLead(
        rotation.unrotated(estimate.values, turns),
        solution.loading_weights(problem.plan, estimate.values),
        search.is_unrivalled(estimate.discrepancy, estimate.margin, estimate.n_obs),
        tuple(turn.pattern(estimate.values) for turn in turns),
    )


@pytree
class SEMPolicy:
    budget: search.Budget
    automatic: bool  # one start is enough where it ends in a sound solution that fits tolerably
    thorough: bool  # only where it fits perfectly
    resampled: bool  # begin from the lead's values
    length: int = field(metadata=STATIC)  # the most starts


class _Hunt(NamedTuple):
    """A search, and the ends that it does not rank first."""

    search: search.Search
    # (2,): of the runs that were cut short, the lowest that was admissible, and the lowest of all.
    slow_misfits: Tensor
    slow_starts: Tensor
    inadmissible: Tensor  # the lowest discrepancy of such an optimum, in ML's units


@dataclass(frozen=True)
class SEMProgram:
    problem: SEMProblem
    solver: FisherScoring | ConstrainedScoring
    policy: SEMPolicy
    rotators: tuple[rotation.BlockRotator, ...]  # for each of the plan's turns
    baseline: "SEMProgram | None"  # where that has no closed form

    def stage(self, run: Runner, stage: Callable[..., T], *arguments: object) -> T:
        """Runs a stage that calls the discrepancy, with the problem as its last argument."""
        if self.problem.method.discrepancy.closed_form:
            return run.map(stage, *arguments, Shared(self.problem))
        return run.map_compiled(WithUserCode(stage), *arguments, Shared(self.problem))

    def heavy_stage(
        self, run: Runner, stage: Callable[..., T], *arguments: object, in_lanes: bool
    ) -> T:
        """Runs a stage that forms the information.

        Pass `in_lanes` if it holds little else, so that it is laid out as the solver is.
        """
        if not self.problem.method.discrepancy.closed_form:
            return self.stage(run, stage, *arguments)
        cells, like = 4 * self.solver.step_cells, self.solver if in_lanes else None
        return run.map_heavy(stage, *arguments, Shared(self.problem), cells=cells, like=like)

    def __call__(
        self, run: Runner, sample: SEMSample, lead: SEMLead | Shared[SEMLead] | None
    ) -> SEMEstimate:
        problem, policy = Shared(self.problem), Shared(self.policy)
        target, order, guess = self.stage(run, opening, sample, lead, policy)
        target = with_details(target, sample)
        settings = FisherSettings(self.problem.twin, search.TOLERANCE, _MAX_STEPS)

        def tables(order: Order, guess: Tensor) -> tuple[StartTables, Tensor]:
            return run.map(_starts, order, target, guess, problem, where=order.n_starts)

        starts, weakest = tables(order, guess)
        first = run.solve(self.solver, (target, starts), settings, order)
        best, hunt = run.map(doubt, first, weakest, target, order, lead, policy, problem)
        guess = best.values
        if not run.skips(hunt.search.next.n_starts):
            scouting = FisherSettings(self.problem.twin, search.SCOUT_TOLERANCE, _SCOUT_STEPS)

            def another_round(hunt: _Hunt) -> _Hunt:
                order = hunt.search.next
                reached = run.scout(self.solver, (target, tables(order, guess)[0]), scouting, order)
                return run.update(_review, hunt, reached, where=order.n_starts)

            hunt = run.repeat(another_round, hunt, lambda hunt: hunt.search.next.n_starts)
            order = run.map(search.rerun_of, hunt.search.findings.winner)
            best = self._improved(run, best, target, tables(order, guess)[0], settings, order)
        settings = settings._replace(max_steps=_SLOW_STEPS)
        for grade in (solver.ADMISSIBLE, solver.INADMISSIBLE):
            order = run.map(_slow_run, best, hunt, Shared(np.int32(grade)))
            if not run.skips(order.n_starts):
                best = self._improved(run, best, target, tables(order, guess)[0], settings, order)
        # In the twin no variance can change its sign, so the optimum may lie where no run could go.
        order = run.map(_last_run, best.converged, sample.status)
        if not run.skips(order.n_starts):
            settings = FisherSettings(self.problem.unscaled, search.TOLERANCE, _MAX_STEPS)
            best = self._improved(run, best, target, tables(order, guess)[0], settings, order)
        estimate = run.map(as_estimate, best, hunt, sample, target, lead, problem)
        return self.rotated(run, estimate, lead)

    def rotated(
        self, run: Runner, estimate: SEMEstimate, lead: SEMLead | Shared[SEMLead] | None
    ) -> SEMEstimate:
        values, status = estimate.values, estimate.status
        for number, rotator in enumerate(self.rotators):
            reference: Tensor | Shared[Tensor] | None = None
            if isinstance(lead, Shared):
                reference = Shared(lead.value.patterns[number])
            elif lead is not None:
                reference = lead.patterns[number]
            values, status = rotator(run, values, status, reference)
        return estimate._replace(values=values, status=status)

    def _improved(
        self,
        run: Runner,
        best: SEMEnd,
        target: Target,
        starts: StartTables,
        settings: FisherSettings,
        order: Order,
    ) -> SEMEnd:
        end = run.solve(self.solver, (target, starts), settings, order)
        return run.map(_better, best, end, order)

    def inferred(
        self, run: Runner, estimate: SEMEstimate, sample: SEMSample, rows: RowBlocks | None
    ) -> SEMEstimate:
        """Adds standard errors and tests to an estimate."""
        method = self.problem.method
        rows = rows if method.is_scaled or method.uses_rows else None
        turning = [one.slopes(run, estimate.values) for one in self.rotators]
        inputs = estimate, sample, rows, turning
        # A rotation adds products of large matrices, which are best left to the library.
        found = self.heavy_stage(run, _infer, *inputs, in_lanes=rows is None and not turning)
        if self.baseline is not None:
            own = self.baseline.inferred(run, self.baseline(run, sample, None), sample, rows)
            found["tests"] = run.map(_with_baseline, found["tests"], own.tests, own.status)
        return estimate._replace(**found)


def opening(
    sample: SEMSample, lead: SEMLead | None, policy: SEMPolicy, problem: SEMProblem
) -> tuple[Target, Order, Tensor]:
    xp, target = namespace(sample.cov), problem.target(sample)
    if lead is None:
        return target, Order.of(FIRST, sample.status == 0), xp.zeros(problem.plan.offset.shape)
    order = Order.of(xp.where(policy.resampled, GUESS, FIRST), sample.status == 0)
    return target, order, problem.about_origin(lead.values, target)


def _starts(
    order: Order, target: Target, guess: Tensor, problem: SEMProblem
) -> tuple[StartTables, Tensor]:
    """The start values that an order asks for, and the weakest marker loading of the last."""
    xp, plan = namespace(guess), problem.plan
    moments = problem.method.discrepancy.for_starts(target, plan)

    def add(place: Index, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        values, weakest = start_values(plan, problem.starts, order.start + place, *moments)
        return written(state[0], place, xp.where(order.start == GUESS, guess, values)), weakest

    count = xp.where(order.start == GUESS, 0, order.n_starts)
    values, weakest = for_loop(count, add, (xp.tile(guess, (STARTS_A_ROUND, 1, 1)), xp.ones(())))
    return StartTables(values, order.start), xp.where(order.start == GUESS, 1, weakest)


def doubt(
    first: SEMEnd,
    weakest: Tensor,
    target: Target,
    order: Order,
    lead: SEMLead | None,
    policy: SEMPolicy,
    problem: SEMProblem,
) -> tuple[SEMEnd, _Hunt]:
    """Decides how many starts follow the first.

    A sound solution that fits well needs none, and one that fits tolerably needs only `OUTWARD`. A
    resample is judged by the full sample, which must have shown no close rival.
    """
    xp, (grade, misfit), plan = namespace(first.value), solver.graded(first.value), problem.plan
    trusted = (grade == solver.ADMISSIBLE) & (first.discrepancy < _POOR_FIT * target.misfit + 1e-12)
    if lead is not None:
        mild = solution.is_admissible(plan, plan.completed(first.values), xp.asarray(_MILD))
        trusted = xp.where(policy.resampled, mild & lead.unrivalled, trusted)
    trusted &= first.converged & (weakest > WEAK_MARKER) & (first.least_pivot > inference.SINGULAR)
    perfect = (
        (grade == solver.ADMISSIBLE) & (misfit < _PERFECT) & problem.method.discrepancy.closed_form
    )
    trusted &= policy.automatic & xp.logical_not(policy.thorough)
    # A resample has the full sample's sampling error besides its own.
    by_chance = (1 + policy.resampled) * problem.df * target.unit / target.counts.sum()
    fits_well = first.discrepancy - by_chance < _GOOD_FIT * target.misfit
    least = xp.where(trusted, xp.where(fits_well, 1, OUTWARD + 1), policy.budget.least)
    least = xp.where((policy.automatic & perfect) | (order.n_starts == 0), 1, least)
    budget = policy.budget._replace(least=least)
    begun = search.begin(xp.where(first.converged, first.value, np.inf), budget, policy.length)
    return first, _Hunt(
        _in_short_rounds(begun),
        _if_slow(grade, misfit),
        xp.full(2, GUESS, np.int32),
        xp.where(grade == solver.INADMISSIBLE, misfit, np.inf),
    )


def _if_slow(grade: Tensor, misfit: Tensor) -> Tensor:
    xp = namespace(grade)
    return xp.where(
        xp.stack([grade == solver.SLOW, (grade >= solver.SLOW) & xp.isfinite(grade)]),
        misfit,
        np.inf,
    )


def _in_short_rounds(state: search.Search) -> search.Search:
    start, count = state.next
    return state._replace(next=Order.of(start, namespace(count).minimum(count, STARTS_A_ROUND)))


def _review(hunt: _Hunt, reached: Tensor) -> _Hunt:
    xp, (start, count) = namespace(reached), hunt.search.next
    grade, misfit = solver.graded(xp.where(np.arange(len(reached)) < count, reached, np.nan))
    slow, ranked = _if_slow(grade, misfit), xp.where(grade < solver.SLOW, reached, np.inf)
    lower = slow.min(1) < hunt.slow_misfits
    return _Hunt(
        _in_short_rounds(search.review(hunt.search, ranked)),
        xp.where(lower, slow.min(1), hunt.slow_misfits),
        xp.where(lower, start + slow.argmin(1), hunt.slow_starts).astype(np.int32),
        xp.minimum(hunt.inadmissible, xp.where(grade == solver.INADMISSIBLE, misfit, np.inf).min()),
    )


def _slow_run(best: SEMEnd, hunt: _Hunt, grade: Tensor) -> Order:
    """A run in a long valley may lead to the best optimum, or to infinity. Only time tells."""
    if_it_converged = solver.GRADE * grade + pick(hunt.slow_misfits, grade)
    return Order.of(pick(hunt.slow_starts, grade), if_it_converged < best.value - 1e-7)


def _last_run(converged: Tensor, status: Tensor) -> Order:
    return Order.of(FIRST, (status == 0) & ~converged)


def _better(best: SEMEnd, end: SEMEnd, order: Order) -> SEMEnd:
    return choose((order.n_starts > 0) & (end.value < best.value), end, best)


def as_estimate(
    best: SEMEnd,
    hunt: _Hunt,
    sample: SEMSample,
    target: Target,
    lead: SEMLead | None,
    problem: SEMProblem,
) -> SEMEstimate:
    xp, plan, findings = namespace(sample.cov), problem.plan, hunt.search.findings
    solved, (grade, misfit) = sample.status == 0, solver.graded(best.value)
    values = plan.values(plan.base(target.cov, target.mean), plan.free_of(best.values))
    values = solution.with_signs(values, problem.reflections, lead and lead.loadings)
    values = plan.completed(values) + problem.shift(target)
    identified = best.least_pivot > inference.SINGULAR
    status = xp.where(identified, int(Status.CONVERGED), int(Status.NOT_IDENTIFIED))
    status = xp.where(best.converged, status, int(Status.NOT_CONVERGED))
    passed_over = solved & (grade == solver.ADMISSIBLE) & (hunt.inadmissible < misfit - 1e-6)
    cor = sample.cov * outer(1 / xp.sqrt(diagonal(sample.cov)))
    unpaired = (
        xp.zeros(()) if sample.incomplete is None else (sample.incomplete.together == 0).sum() / 2
    )
    return SEMEstimate(
        xp.where(solved, values, np.nan),
        xp.where(solved, xp.maximum(best.discrepancy, 0), np.nan),
        xp.where(solved, status, sample.status).astype(np.int8),
        solved & (grade % 2 == solver.ADMISSIBLE),
        xp.where(passed_over, hunt.inadmissible * target.unit, np.nan),
        findings.n_starts * solved,
        findings.n_optima * solved,
        xp.where(solved, findings.margin, np.nan),
        sample.sizes,
        xp.sum(sample.sizes),
        xp.asarray(unpaired, np.int32),
        sample.sizes @ (1 + (cor**2).sum((-2, -1))),
        sample.testable,
        xp.asarray(sample.has_mean),
    )


def _infer(
    estimate: SEMEstimate,
    sample: SEMSample,
    rows: RowBlocks | None,
    turning: list[Tensor | None],
    problem: SEMProblem,
) -> dict[str, Tensor]:
    fit = problem.fitted(sample, rows, estimate.values, estimate.discrepancy)
    xp, plan, found = fit.xp, problem.plan, problem.method.rules(fit)
    converged = estimate.status == int(Status.CONVERGED)
    vcov = rotation.rotated_vcov(found.vcov, plan, fit.values, turning)
    singular = converged & xp.isnan(vcov).any()
    vcov = xp.where(converged & sample.testable, vcov, np.nan)
    both = found.test, found.baseline, *(found.completed or ())
    tests = xp.stack([xp.asarray(part, float) for test in both for part in test]).reshape(-1, 3)
    logl = fit.log_likelihood() if problem.method.has_likelihood else np.nan
    if plan.basis is None:
        by_cell = xp.sqrt(diagonal(vcov))[None]
    elif plan.ties is not None:
        by_cell = pick(or_zero(xp.sqrt(diagonal(vcov))), plan.ties.parameters)
    else:
        by_cell = xp.where(plan.basis.any(-1), inference.delta_errors(plan.basis, vcov), 0)
    valid = sample.testable & xp.isfinite(estimate.discrepancy)
    return {
        "se": pick(or_zero(by_cell), plan.slots),
        "defined_se": _defined_errors(problem, estimate.values, vcov),
        "tests": xp.where(valid, tests, np.nan),
        "srmr": fit.srmr(),
        "logl": xp.where(valid, logl, np.nan),
        "vcov": vcov,
        "status": xp.where(singular, np.int8(Status.NOT_IDENTIFIED), estimate.status),
    }


def _with_baseline(tests: Tensor, of_baseline: Tensor, status: Tensor) -> Tensor:
    """Every second of `tests` is the baseline's."""
    xp = namespace(tests)
    own = xp.where(status == int(Status.CONVERGED), of_baseline[::2], np.nan)
    return xp.stack([tests[::2], own], axis=1).reshape(tests.shape)


def _defined_errors(problem: SEMProblem, values: Tensor, vcov: Tensor) -> Tensor:
    if (definitions := problem.definitions) is None:
        return namespace(values).zeros(0)
    slopes = problem.plan.slopes_of(definitions, values)
    return inference.delta_errors(slopes, vcov) + 0 * definitions(values)
