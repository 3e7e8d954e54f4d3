"""Fisher scoring for one dataset. Every test and step is the same in any units."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick
from jaxfa.core.numerics import lapack, quasi_newton
from jaxfa.core.numerics.quasi_newton import State
from jaxfa.core.sem.algebra import outer
from jaxfa.core.sem.discrepancy import Differentiated, Discrepancy, Target
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.solution import Twin, is_admissible

_RUNAWAY = 2e-12  # a pivot this small, well into a run, means that estimates are going to infinity
_STAND_IN_STEPS = 27  # after which a differentiated discrepancy gets its own curvature
GRADE = 1000.0
ADMISSIBLE, INADMISSIBLE, SLOW, SLOW_AND_INADMISSIBLE = range(4)


class FisherSettings(NamedTuple):
    twin: Twin
    tolerance: float
    max_steps: int


class StartTables(NamedTuple):
    values: Tensor  # (starts, groups, rows)
    first: Tensor  # the number of the first


class SEMEnd(NamedTuple):
    values: Tensor
    discrepancy: Tensor
    value: Tensor  # for ranking: `GRADE` times the end's grade, plus its discrepancy in ML's units
    converged: Tensor
    least_pivot: Tensor


def graded(value: Tensor) -> tuple[Tensor, Tensor]:
    """The two parts of `SEMEnd.value`."""
    grade = namespace(value).rint(value / GRADE)
    return grade, value - GRADE * grade


@dataclass(frozen=True)
class Scoring:
    """What the solvers with and without nonlinear constraints share."""

    discrepancy: Discrepancy
    round_length: int
    step_cells: int
    branchless: bool

    @property
    def eager(self) -> bool:
        return self.discrepancy.closed_form

    @property
    def sequential(self) -> bool:
        return not self.discrepancy.closed_form

    def begun(
        self, data: tuple[Target, StartTables], start: Tensor, settings: FisherSettings
    ) -> tuple[tuple[Target, Tensor], State]:
        (target, tables), twin = data, settings.twin
        values = twin.entered(pick(tables.values, start - tables.first, 0))
        base = namespace(values).where(twin.is_free, twin.plan.offset, values)
        return (target, base), quasi_newton.init(twin.plan.free_of(values))

    def information(self, point: Tensor, data: tuple[Target, Tensor], plan: SEMPlan) -> Tensor:
        target, values = data[0], plan.values(data[1], point)
        by_cells = self.discrepancy.metric(plan.implied(values), target, plan)(plan.cells)
        whole = plan.invertible(plan.summed(by_cells, target.shares) / target.unit)
        return plan.pinned(whole, values)

    def evaluate(
        self, point: Tensor, data: tuple[Target, Tensor], plan: SEMPlan
    ) -> tuple[Tensor, Tensor, Tensor]:
        """See `quasi_newton.step`."""
        xp, (target, base) = namespace(point), data
        value, gradient = half_with_gradient(self.discrepancy, point, target, base, plan)
        value = value / target.unit
        return value, gradient / target.unit, 1e-13 * (2 * xp.abs(value) + base.shape[-1])

    def ended(self, state: State, data: tuple[Target, Tensor], settings: FisherSettings) -> SEMEnd:
        (target, base), twin = data, settings.twin
        xp, values = namespace(state.point), twin.plan.values(base, state.point)
        discrepancy = 2 * state.value * target.unit - target.least
        grade = SLOW * ~state.converged + ~is_admissible(twin.plan, twin.plan.completed(values))
        value = GRADE * grade + xp.clip(discrepancy / target.unit, -0.4 * GRADE, 0.4 * GRADE)
        value = xp.where(xp.isfinite(discrepancy), value, np.inf)
        return SEMEnd(twin.left(values), discrepancy, value, state.converged, state.least_pivot)


@dataclass(frozen=True)
class FisherScoring(Scoring):
    """The information is costly, so it is renewed once a round; BFGS updates it in between."""

    init, finish = Scoring.begun, Scoring.ended

    def together(self, data: list[tuple[Target, Tensor]]) -> tuple[Target, Tensor] | None:
        """See `run_in_numpy`. The rows with gaps make each run large enough by itself."""
        target = data[0][0]
        return None if target.incomplete else (target, np.stack([base for _, base in data]))

    def renew(self, state: State, data: tuple[Target, Tensor], settings: FisherSettings) -> State:
        plan = settings.twin.plan
        state = quasi_newton.renewed(state, self.information(state.point, data, plan), plan.bounds)
        if isinstance(self.discrepancy, Differentiated):
            state = _with_own_curvature(self.discrepancy, state, *data, plan)
        return state._replace(done=has_run_away(state))

    def step(self, state: State, data: tuple[Target, Tensor], settings: FisherSettings) -> State:
        plan, limits = settings.twin.plan, (settings.tolerance, settings.max_steps)
        evaluate = functools.partial(self.evaluate, data=data, plan=plan)
        return quasi_newton.step(state, evaluate, plan.bounds, *limits)


def has_run_away(state: State) -> Tensor:
    return (state.steps > 40) & ~(state.least_pivot > _RUNAWAY)


def half_with_gradient(
    discrepancy: Discrepancy, free: Tensor, target: Target, base: Tensor, plan: SEMPlan
) -> tuple[Tensor, Tensor]:
    implied = plan.implied(plan.values(base, free))
    pull = discrepancy.pull(implied, target, plan)
    gradient = plan.gradient(pull.on_cells(implied, plan.cells), target.shares)
    return (pull.value * target.shares).sum(-1) / 2, gradient


def _with_own_curvature(
    discrepancy: Differentiated, state: State, target: Target, base: Tensor, plan: SEMPlan
) -> State:
    """Switches to the true Hessian, made positive definite, where ML's information guides badly."""
    needed = (state.steps >= _STAND_IN_STEPS) & ~state.done

    def gradient(free: Tensor) -> Tensor:
        return half_with_gradient(discrepancy, free, target, base, plan)[1]

    def renewed(_: Index, state: State) -> State:
        hessian = plan.invertible(jax.jacfwd(gradient)(state.point) / target.unit)
        hessian = plan.pinned(hessian, plan.values(base, state.point))
        sizes = outer(jnp.sqrt(abs(diagonal(hessian))) + 1e-150)
        values, vectors = lapack.eigh(hessian / sizes)
        positive = (vectors.T * jnp.maximum(jnp.abs(values), 1e-10)) @ vectors * sizes
        # With no steps on record, nothing that BFGS has learned is preferred to this.
        own = quasi_newton.renewed(state._replace(steps=0 * state.steps), positive, plan.bounds)
        inverse, direction = (
            jnp.where(needed, new, old)
            for new, old in ((own.inverse, state.inverse), (own.direction, state.direction))
        )
        return state._replace(inverse=inverse, direction=direction)

    return for_loop(needed.astype(int), renewed, state)
