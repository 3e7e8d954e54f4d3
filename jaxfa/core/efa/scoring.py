"""Fisher scoring for ML and least squares, with no line search.

Its direction follows from the residuals by five small products, without the discrepancy or its
gradient, so a step takes less than half the time of one of `ExtractionSolver`. Nothing forces it to
converge. It nearly always does, and that solver finishes the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.core.efa.discrepancy import Objective
from jaxfa.core.efa.solver import (
    CEILING,
    ExtractionEnd,
    ExtractionSettings,
    Known,
    Point,
    Starting,
    bounded_change,
    end_at,
    start_point,
)
from jaxfa.core.namespace import Tensor, barrier, choose, namespace
from jaxfa.core.numerics import descent
from jaxfa.core.products import inverse
from jaxfa.core.runner import FIRST

_MAX_STEPS = 2000
_LEAST_RATE = 0.2
_LONGEST_MOVE = 1.0
_LONGEST_IN_SEARCH = 0.1  # root mean square over the variables
_RIDGE = 1e-14  # lets an empty factor stay empty, and is too small to move a solution
_LEAST_FREEDOM = 1e-6  # one less the leverage, which is 1 for a factor's only variable
_ROUNDING = 1e-14  # of a residual, which so little freedom would magnify
_AT_BOUND = 1e-7


class _Constants(NamedTuple):
    cor: Tensor
    longest: Tensor  # of a move
    known: Known


class _Pace(NamedTuple):
    rate: Tensor  # the multiple of the last direction that was taken
    size: Tensor  # of `ScoringState.change`
    reach: Tensor  # see `descent.reach`
    distance: Tensor  # from the solution, as far as the last direction tells
    steps: Tensor


class ScoringState(NamedTuple):
    point: Point
    change: Tensor  # of the uniquenesses, in the last direction
    scalars: Tensor  # `_Pace` in one array
    done: Tensor


@dataclass(frozen=True)
class ScoringSolver:
    n_factors: int
    likelihood: bool  # or else least squares
    eager = "at first"

    def init(
        self, data: tuple[Tensor, Starting], start: Tensor, settings: ExtractionSettings
    ) -> tuple[_Constants, ScoringState]:
        xp, (cor, starting) = namespace(data[0]), data
        point = start_point(cor, starting, start, settings, self.n_factors)
        # A first start may leap to a better optimum. Those of a search must keep to their own.
        longest = xp.where(start > FIRST, _LONGEST_IN_SEARCH * len(cor) ** 0.5, _LONGEST_MOVE)
        scalars = xp.array([1, 0, 1, np.inf, 0])
        state = ScoringState(point, xp.zeros_like(point[1]), scalars, xp.array(False))
        return _Constants(cor, longest, starting.known), state

    def step(
        self, state: ScoringState, problem: _Constants, settings: ExtractionSettings
    ) -> ScoringState:
        last, (loadings, psi) = _Pace(*state.scalars), state.point
        xp = namespace(psi)
        move, change = direction(state.point, problem.cor, self.likelihood, settings.floor)
        squares = (move**2).sum(0) + change**2, change**2, (change - state.change) ** 2
        # Without the barriers, XLA would compute these numbers afresh for each loading.
        length, size, turn = (xp.sqrt(barrier(part.sum())) for part in squares)
        # The geometric mean of Barzilai and Borwein's two lengths needs no gradient. Every error
        # shows in the uniquenesses, so they suffice to measure it.
        rate = last.rate * last.size / turn
        rate = xp.where(rate > 0, xp.clip(rate, _LEAST_RATE, descent.MOST_REACH), 1)
        rate = barrier(xp.minimum(rate, problem.longest / length))
        sound = rate > 0  # a direction that is not finite ends the run where it is
        least = xp.maximum(settings.floor, psi / 10)
        point = choose(
            sound, (loadings + rate * move, xp.maximum(psi + rate * change, least)), state.point
        )
        reach = descent.reach(rate, last.reach)
        now = _Pace(rate, size, reach, length * reach, last.steps + 1)
        done = (now.distance < settings.tolerance) | ~sound | (now.steps >= _MAX_STEPS)
        done = done | _has_joined(problem.known, point[1], now.distance)
        return ScoringState(point, change, descent.stacked(now), done)

    def finish(
        self, state: ScoringState, problem: _Constants, settings: ExtractionSettings
    ) -> ExtractionEnd:
        (loadings, psi), objective, cor = state.point, Objective(self.likelihood), problem.cor
        point = (
            loadings,
            namespace(psi).where(psi < settings.floor + _AT_BOUND, settings.floor, psi),
        )
        distance, value = _Pace(*state.scalars).distance, objective(*point, cor)[0]
        joined = _has_joined(problem.known, psi, distance)
        value = namespace(psi).where(joined, problem.known.value, value)
        return end_at(point, value, distance < settings.tolerance, objective, cor)


def _has_joined(known: Known, psi: Tensor, distance: Tensor) -> Tensor:
    """Whether a run is near the known optimum, and is not just passing by."""
    near = barrier(((psi - known.uniquenesses) ** 2).sum()) < known.radius**2
    return near & (distance < 2 * known.radius)


def direction(point: Point, cor: Tensor, likelihood: bool, floor: float) -> Point:
    """`solver.scoring_direction` in closed form; docs/methods.md derives both.

    The loadings answer the change of the uniquenesses through the diagonal of the projection
    alone. That spares two products, and takes no more steps.
    """
    xp, (loadings, psi) = namespace(cor), point
    metric = psi if likelihood else xp.ones_like(psi)
    weighted = loadings * barrier(1 / metric)
    dual = inverse(weighted @ loadings.T + _RIDGE * np.eye(len(loadings))) @ weighted
    regressed = dual @ cor - dual * psi
    reflected = 2 * regressed - (regressed @ dual.T) @ loadings
    leverage = (dual * loadings).sum(0)
    unexplained = 1 - psi - (reflected * loadings).sum(0)
    unexplained = xp.where(xp.abs(unexplained) < _ROUNDING, 0, unexplained)
    wanted = unexplained / xp.maximum(1 - leverage, _LEAST_FREEDOM) ** 2
    change = bounded_change(wanted, psi, metric, (floor, CEILING))
    return (reflected - loadings) / 2 - dual * (change * (1 - leverage / 2)), change
