"""Fisher scoring for ML and least squares, with no line search.

Its direction follows from the residuals by five matrix products, without the discrepancy or its
gradient, so a step takes a third of the time of one of `ExtractionSolver`. Nothing forces it to
converge. It nearly always does, and that solver finishes the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.efa.discrepancy import Objective
from jaxfa.core.efa.solver import (
    CEILING,
    ExtractionEnd,
    ExtractionSettings,
    Point,
    Starting,
    bounded_change,
    end_at,
    start_point,
)
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics import descent
from jaxfa.core.numerics.small import definite_inverse

_MAX_STEPS = 500
_LEAST_RATE = 0.2
_RIDGE = 1e-14  # lets an empty factor stay empty, and is too small to move a solution
_LEAST_FREEDOM = 1e-4  # one less the leverage, which is 1 for a factor's only variable
_AT_BOUND = 1e-7


class _Scalars(NamedTuple):
    rate: Tensor  # the multiple of the last direction that was taken
    length: Tensor  # of that direction
    reach: Tensor  # see `descent.reach`
    steps: Tensor


class Scoring(NamedTuple):
    point: Point
    direction: Point  # that led to it
    scalars: Tensor  # `_Scalars` in one array
    done: Tensor


@dataclass(frozen=True)
class ScoringSolver:
    n_factors: int
    likelihood: bool  # or else least squares

    def init(
        self, data: tuple[jax.Array, Starting], start: jax.Array, settings: ExtractionSettings
    ) -> tuple[jax.Array, Scoring]:
        point = start_point(*data, start, settings, self.n_factors)
        still = jax.tree.map(jnp.zeros_like, point)
        return data[0], Scoring(point, still, jnp.array([1.0, 0, 1, 0]), jnp.array(False))

    def step(self, state: Scoring, cor: jax.Array, settings: ExtractionSettings) -> Scoring:
        last = _Scalars(*state.scalars)
        way = direction(state.point, cor, self.likelihood, settings.floor)
        turn = jax.tree.map(jnp.subtract, way, state.direction)
        length = jnp.sqrt(descent.dot(way, way))
        # The geometric mean of Barzilai and Borwein's two lengths needs no gradient.
        rate = last.rate * last.length * jax.lax.rsqrt(descent.dot(turn, turn))
        rate = jnp.where(rate > 0, jnp.clip(rate, _LEAST_RATE, descent.MOST_REACH), 1)
        rate = jnp.minimum(rate, descent.LONGEST_MOVE / length)
        sound = length < jnp.inf
        loadings, psi = (
            here + jnp.where(sound, rate * change, 0)
            for here, change in zip(state.point, way, strict=True)
        )
        psi = jnp.maximum(psi, jnp.maximum(settings.floor, 0.1 * state.point[1]))
        now = _Scalars(rate, length, descent.reach(rate, last.reach), last.steps + 1)
        done = _has_converged(now, settings) | ~sound | (now.steps >= _MAX_STEPS)
        return Scoring((loadings, psi), way, descent.stacked(now), done)

    def finish(self, state: Scoring, cor: jax.Array, settings: ExtractionSettings) -> ExtractionEnd:
        (loadings, psi), objective = state.point, Objective(self.likelihood)
        point = loadings, jnp.where(psi < settings.floor + _AT_BOUND, settings.floor, psi)
        converged = _has_converged(_Scalars(*state.scalars), settings)
        return end_at(point, objective(*point, cor)[0], converged, objective, cor)


def _has_converged(scalars: _Scalars, settings: ExtractionSettings) -> Tensor:
    return scalars.length * scalars.reach < settings.tolerance


def direction(point: Point, cor: jax.Array, likelihood: bool, floor: float) -> Point:
    """`solver.scoring_direction` in closed form; docs/methods.md derives both.

    The loadings answer the change of the uniquenesses through the diagonal of the projection
    alone. That spares two products, and takes no more steps.
    """
    loadings, psi = point
    metric = psi if likelihood else jnp.ones_like(psi)
    weighted = loadings * jax.lax.optimization_barrier(1 / metric)
    dual = definite_inverse(weighted @ loadings.T + _RIDGE * np.eye(len(loadings))) @ weighted
    regressed = dual @ cor - dual * psi
    reflected = 2 * regressed - (regressed @ dual.T) @ loadings
    leverage = (dual * loadings).sum(0)
    unexplained = 1 - psi - (reflected * loadings).sum(0)
    change = unexplained / jnp.maximum(1 - leverage, _LEAST_FREEDOM) ** 2
    change = bounded_change(change, psi, metric, (floor, CEILING))
    return (reflected - loadings) / 2 - dual * (change * (1 - leverage / 2)), change
