"""Minimises any discrepancy over loadings and bounded uniquenesses, with a line search.

A point is `(k, p)` loadings and the uniquenesses. Outside the solver the two are stacked.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.efa.discrepancy import MAXIMUM_LIKELIHOOD, Objective
from jaxfa.core.namespace import Tensor, barrier, namespace
from jaxfa.core.numerics import descent
from jaxfa.core.numerics.small import definite_inverse
from jaxfa.core.pivoting import pivoted_cholesky
from jaxfa.core.runner import FIRST, GUESS

Point = tuple[Tensor, Tensor]

_DAMPING = 1e-4  # keeps the preconditioner finite when a factor is empty
_MAX_STEPS = 5000
MOST_ANCHORS = 16
CEILING = 1.1  # of the uniquenesses that a step aims at


class ExtractionSettings(NamedTuple):
    floor: float  # the least uniqueness
    tolerance: float
    random: Tensor  # (starts, 2, p), uniform on (0, 1)


class Known(NamedTuple):
    """An optimum that has been found. A run that enters its basin need not go on to the end."""

    uniquenesses: Tensor
    value: Tensor
    radius: Tensor  # around the uniquenesses; zero if no optimum is known


class Starting(NamedTuple):
    """What the start numbers mean for one dataset.

    After `FIRST` come the anchored starts, whose first factor is nearly one variable, and then
    random ones. The anchor `p` stands for no variable: that start is at `guess`.
    """

    guess: Tensor  # the point for `GUESS`; anchored starts take their uniquenesses from it
    anchors: Tensor  # (MOST_ANCHORS,) variables, padded with -1
    rank: Tensor  # factors past this number start at zero, and so stay there
    known: Known

    @classmethod
    def at(cls, guess: Tensor, rank: Tensor | int) -> "Starting":
        xp = namespace(guess, rank)
        anchors, unknown = xp.full(MOST_ANCHORS, -1, np.int32), Known(guess[-1], *xp.zeros(2))
        return cls(guess, anchors, xp.asarray(rank, np.int32), unknown)


class ExtractionEnd(NamedTuple):
    point: Tensor
    value: Tensor  # of what the method minimises
    likelihood: Tensor  # the ML discrepancy plus log|R|, whatever the method
    converged: Tensor


@dataclass(frozen=True)
class ExtractionSolver:
    n_factors: int
    objective: Objective

    @property
    def sequential(self) -> bool:
        return self.objective.sequential

    def init(
        self, data: tuple[jax.Array, Starting], start: Tensor, settings: ExtractionSettings
    ) -> tuple[jax.Array, descent.Descent]:
        return data[0], descent.init(start_point(*data, start, settings, self.n_factors))

    def step(
        self, state: descent.Descent, cor: jax.Array, settings: ExtractionSettings
    ) -> descent.Descent:
        slope = self._slope(state.trial, cor, settings.floor)
        return descent.step(
            state,
            slope,
            lambda point: project_point(point, settings.floor),
            settings.tolerance,
            _MAX_STEPS,
        )

    def finish(
        self, state: descent.Descent, cor: jax.Array, settings: ExtractionSettings
    ) -> ExtractionEnd:
        return end_at(state.point, state.value, state.converged, self.objective, cor)

    def _slope(self, point: Point, cor: jax.Array, floor: float) -> descent.Slope:
        objective, psi = self.objective, point[1]
        (value, sizes), gradient = jax.value_and_grad(objective, (0, 1), has_aux=True)(*point, cor)
        bounds = floor, CEILING if objective.own is None else np.inf
        direction = scoring_direction(point, gradient, sizes, objective.likelihood, bounds)
        size = (1 / psi**2).sum() if objective.likelihood else len(psi)
        noise = (1e-15 if objective.own is None else 1e-14) * (size + jnp.abs(value))
        return descent.Slope(value, gradient, direction, noise)


def start_point(
    cor: Tensor, starting: Starting, start: Tensor, settings: ExtractionSettings, k: int
) -> Point:
    xp, (guess, anchors, rank, _) = namespace(cor), starting
    largest = xp.where(np.eye(len(cor), dtype=bool), 0, xp.abs(cor)).max(axis=0)
    largest = barrier(largest)  # fused with its uses, it is not vectorised
    anchor = xp.where(np.arange(1, MOST_ANCHORS + 1) == start, anchors, 0).sum()
    draw = start - (anchors >= 0).sum()
    random = settings.random[xp.maximum(draw, 0)]
    anchored = xp.where(np.arange(len(cor)) == anchor, 0.98, 1 - guess[-1])
    communalities = xp.where(start == FIRST, largest, anchored)
    communalities = xp.where(draw > 0, 0.05 + 0.9 * random[0], communalities)
    preference = xp.where(draw > 0, random[1], 1)
    loadings = pivoted_cholesky(cor, communalities, k, preference, 0.1)
    loadings = xp.where(np.arange(k)[:, None] < rank, loadings, 0)
    loadings = xp.where((start == GUESS) | (anchor == len(cor)), guess[:-1], loadings)
    psi = xp.where(start == GUESS, guess[-1], 1 - communalities)
    return loadings, xp.maximum(psi, settings.floor)


def end_at(
    point: Point,
    value: Tensor,
    converged: Tensor,
    objective: Objective,
    cor: Tensor,
) -> ExtractionEnd:
    likelihood = value
    if objective != MAXIMUM_LIKELIHOOD:
        likelihood = MAXIMUM_LIKELIHOOD(*point, cor)[0]
    return ExtractionEnd(namespace(cor).vstack(point), value, likelihood, converged)


def scoring_direction(
    point: Point, gradient: Point, sizes: Tensor, likelihood: bool, bounds: tuple[float, float]
) -> Point:
    """The gradient, preconditioned by an approximate inverse of the Fisher information.

    docs/methods.md derives the direction. It costs a few k x k by k x p products. `sizes` is the
    by-product of a discrepancy, and `bounds` are those of the uniquenesses.
    """
    (loadings, psi), (by_loadings, by_psi) = point, gradient
    xp, identity = namespace(psi), np.eye(len(loadings))
    metric = psi if likelihood else xp.ones_like(psi)
    inverse = definite_inverse(sizes + _DAMPING * identity)
    dual = inverse @ loadings
    cross = by_loadings @ loadings.T / 2
    outside = by_loadings * metric - cross @ dual
    leverage = (dual * loadings).sum(0) / metric
    change = ((dual * outside).sum(0) - by_psi * metric**2) / (1 - leverage) ** 2
    change = bounded_change(change, psi, metric, bounds)
    change = xp.where((psi <= bounds[0]) & (by_psi >= 0), 0, change)
    move = (inverse + identity) @ (outside + cross @ loadings) if likelihood else inverse @ outside
    shift = dual * (change / metric)
    return (shift @ (loadings / metric).T @ dual - move) / 2 - shift, change


def bounded_change(
    change: Tensor, psi: Tensor, metric: Tensor, bounds: tuple[float, float]
) -> Tensor:
    """Limits a step of the uniquenesses to their bounds, and to what `metric` can vouch for."""
    xp, (floor, ceiling) = namespace(psi), bounds
    least, most = xp.maximum(floor - psi, -0.9 * metric), xp.minimum(ceiling - psi, 4 * metric)
    return xp.minimum(xp.maximum(change, least), most)


def project_point(point: Point, floor: float) -> Point:
    return point[0], namespace(point[1]).maximum(point[1], floor)
