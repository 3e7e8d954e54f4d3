"""Fisher scoring under nonlinear constraints, by the method of multipliers.

Each pass minimises the discrepancy plus a quadratic penalty on the constraints. The next pass moves
the penalty's centre to cancel what the last one left, and stiffens it (Hestenes, 1969).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.core import inference
from jaxfa.core.namespace import Tensor, choose, namespace
from jaxfa.core.numerics import quasi_newton
from jaxfa.core.sem.discrepancy import Target
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.solver import (
    FisherSettings,
    Scoring,
    SEMEnd,
    StartTables,
    has_run_away,
)

# The penalty's curvature, over that which the information has along a constraint's gradient.
_FIRST_STIFFNESS, _STIFFENING, _STIFFEST = 3.0, 10.0, 1e5
_MOST_PASSES = 16
_MORE_STEPS = 3  # times those of a run without constraints

Constants = tuple[Target, Tensor]


class PenalisedState(NamedTuple):
    run: quasi_newton.State
    multipliers: Tensor
    weights: Tensor  # of the squared violations
    passes: Tensor
    converged: Tensor
    done: Tensor


def _violations(state: PenalisedState, values: Tensor, plan: SEMPlan) -> Tensor:
    """How far each constraint is from the penalty's centre.

    An inequality is violated on one side only.
    """
    assert plan.constraints is not None
    gaps = plan.constraints.formulas(values) - state.multipliers / state.weights
    xp = namespace(gaps)
    return xp.where(plan.constraints.is_equality, gaps, xp.minimum(gaps, 0))


@dataclass(frozen=True)
class ConstrainedScoring(Scoring):
    def init(
        self, data: tuple[Target, StartTables], start: Tensor, settings: FisherSettings
    ) -> tuple[Constants, PenalisedState]:
        constants, run = self.begun(data, start, settings)
        xp, constraints = namespace(run.point), settings.twin.plan.constraints
        assert constraints is not None
        zeros = xp.zeros(len(constraints.is_equality))
        return constants, PenalisedState(run, zeros, zeros + 1, run.steps, run.done, run.done)

    def renew(
        self, state: PenalisedState, data: Constants, settings: FisherSettings
    ) -> PenalisedState:
        run, plan = state.run, settings.twin.plan
        assert plan.constraints is not None
        xp, values = namespace(run.point), plan.values(data[1], run.point)
        information = self.information(run.point, data, plan)
        slopes = plan.slopes_of(plan.constraints.formulas, values)
        lengths = inference.lengths_of(slopes, information)
        # A constraint has no gradient where both parameters of a product start at zero.
        lengths = xp.where(lengths > 1e-100, lengths, 1)

        pulls = xp.where(state.passes > 0, -state.weights * _violations(state, values, plan), 0)
        left = abs(pulls - state.multipliers) / state.weights / lengths
        converged = run.converged & (left < settings.tolerance).all()
        stiffness = xp.minimum(_FIRST_STIFFNESS * _STIFFENING**state.passes, _STIFFEST)
        fresh = quasi_newton.init(run.point)._replace(steps=run.steps)
        begun = PenalisedState(fresh, pulls, stiffness / lengths**2, state.passes + 1, *state[4:])
        state = choose((run.converged | (state.passes == 0)) & ~converged, begun, state)

        binding = plan.constraints.is_equality | (_violations(state, values, plan) < 0)
        weights = state.weights * binding
        weighted = slopes * weights[:, None]
        curvature = slopes.T @ weighted
        information = information + curvature
        # With no steps on record, nothing that BFGS has learned is preferred to this.
        steps = state.run.steps
        before = state.run._replace(steps=xp.where(xp.isinf(state.run.value), 0, steps))
        run = quasi_newton.renewed(before, information, plan.bounds)._replace(steps=steps)
        done = converged | (state.passes > _MOST_PASSES) | has_run_away(run)
        return state._replace(run=run, converged=converged, done=done)

    def step(
        self, state: PenalisedState, data: Constants, settings: FisherSettings
    ) -> PenalisedState:
        plan = settings.twin.plan

        def evaluate(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            assert plan.constraints is not None
            value, gradient, noise = self.evaluate(point, data, plan)
            values = plan.values(data[1], point)
            gaps = _violations(state, values, plan)
            pulls, slopes = state.weights * gaps, plan.slopes_of(plan.constraints.formulas, values)
            return value + pulls @ gaps / 2, gradient + pulls @ slopes, noise

        if namespace(state.done) is np and state.run.converged:
            return state
        limits = settings.tolerance, _MORE_STEPS * settings.max_steps
        run = quasi_newton.step(state.run, evaluate, plan.bounds, *limits)
        run = choose(state.run.converged, state.run, run)  # which waits for the next round
        return state._replace(run=run, done=run.done & ~run.converged)

    def finish(self, state: PenalisedState, data: Constants, settings: FisherSettings) -> SEMEnd:
        plan = settings.twin.plan
        gaps = _violations(state, plan.values(data[1], state.run.point), plan)
        value = state.run.value - state.weights @ gaps**2 / 2
        run = state.run._replace(value=value, converged=state.converged)
        return self.ended(run, data, settings)
