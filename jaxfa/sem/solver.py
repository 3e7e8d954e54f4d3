"""Fisher scoring for one dataset. Every test and step is the same in any units."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.engine.worker import Worker
from jaxfa.numerics import descent, small
from jaxfa.sem.discrepancy import Discrepancy, Target
from jaxfa.sem.structure import Plan, Structure

_RIDGE = 1e-11  # relative; keeps the step finite where the information is singular
_MAX_STEPS = 400


class Settings(NamedTuple):
    plan: Plan
    tolerance: float


class State(NamedTuple):
    descent: descent.Descent
    least_pivot: jax.Array  # of the information, relative to its diagonal; near 0 if unidentified
    done: jax.Array


@dataclass(frozen=True)
class FisherScoring:
    discrepancy: Discrepancy

    def init(
        self, data: tuple[Target, jax.Array], start: jax.Array, settings: Settings
    ) -> tuple[Target, State]:
        target, point = data
        return target, State(descent.init(point), jnp.ones(()), jnp.array(False))

    def step(self, state: State, target: Target, settings: Settings) -> State:
        plan, point = settings.plan, state.descent.trial
        value, gradient, reused = self.discrepancy.gradient(point, target, plan)
        information = self.discrepancy.information(*reused, plan) * target.shares[..., None, None]
        if plan.basis is not None:
            basis = plan.basis.reshape(*information.shape[:-1], -1)
            information = basis.reshape(-1, len(point)).T @ (information @ basis).reshape(
                -1, len(point)
            )

        eye, downhill = np.eye(len(point), dtype=bool), -gradient / 2
        if plan.bounds is not None:
            held = _points_outside(point, downhill, plan)
            information = jnp.where(held | held[:, None], eye, information)
            downhill = jnp.where(held, 0, downhill)
        sizes = jnp.where(eye, information, 0).sum(0)
        ridge = _RIDGE * sizes + 1e-200
        direction, pivots = small.solve(information + jnp.where(eye, ridge, 0), downhill)
        if plan.bounds is not None:
            direction = jnp.where(_points_outside(point, direction, plan), 0, direction)
        length = jnp.sqrt(jnp.abs(direction @ downhill))
        least_pivot = (pivots / (sizes + 1e-180)).min()
        # The value is rounded as if the covariances were, so worse where they are nearly singular.
        noise = 1e-13 * (jnp.abs(value) + target.base.shape[-1])
        slope = descent.Slope(value, gradient, direction, noise, length)

        def project(trial: jax.Array) -> jax.Array:
            return trial if plan.bounds is None else _up_to_bounds(point, trial, plan)

        after = descent.step(state.descent, slope, project, settings.tolerance, _MAX_STEPS)
        return State(after, least_pivot, after.done)

    def finish(self, state: State, target: Target, settings: Settings) -> dict[str, jax.Array]:
        end = state.descent
        return {
            "point": end.point,
            "reached": end.value,
            "converged": end.converged,
            "least_pivot": state.least_pivot,
        }


def _points_outside(point: jax.Array, direction: jax.Array, plan: Any) -> jax.Array:
    lower, upper = plan.bounds
    return ((point <= lower) & (direction < 0)) | ((point >= upper) & (direction > 0))


def _up_to_bounds(point: jax.Array, trial: jax.Array, plan: Any) -> jax.Array:
    """Stop at the first bound on the way. Clipping alone would turn the step, perhaps uphill."""
    edge = jnp.clip(trial, *plan.bounds)
    room = jnp.where((edge != trial) & (edge != point), (edge - point) / (trial - point), 1)
    share = room.min()
    return jnp.where(room <= share, edge, jnp.clip(point + share * (trial - point), *plan.bounds))


@dataclass(frozen=True)
class Hessian:
    """Half the second derivatives of the discrepancy: the observed information."""

    discrepancy: Discrepancy
    batch: int  # columns at a time, which bounds the memory

    def __call__(self, data: tuple[Target, jax.Array], plan: Plan) -> jax.Array:
        target, point = data
        _, along = jax.linearize(
            lambda free: self.discrepancy.gradient(free, target, plan)[1], point
        )
        groups = -(-len(point) // self.batch)
        units = jnp.eye(groups * self.batch, len(point)).reshape(groups, self.batch, -1)
        return jax.lax.map(jax.vmap(along), units).reshape(-1, len(point))[: len(point)] / 2


def without_group_axis(target: Target) -> Target:
    """Kernels for one group have no axis for it, which keeps their loops simple."""
    return jax.tree.map(lambda part: part[:, 0], target) if target.base.shape[1] == 1 else target


def sized(worker: Worker, structure: Structure, target: Target) -> Worker:
    """The lanes and layout that suit the largest arrays of a step."""
    cells = structure.n_groups * max(len(structure.moving), len(structure.names)) ** 2
    cells = max(cells, structure.n_free**2)
    if target.statistics is not None:
        cells += math.prod(target.statistics.shape[1:]) * len(structure.moving)
    if target.patterns is not None:
        cells += math.prod(target.patterns.sums.shape[1:])
    in_lanes = (
        cells <= small.MOST_SWEPT**2 and structure.n_groups == 1 and structure.depth is not None
    )
    return worker.for_steps(cells, batch_last=in_lanes and target.patterns is None)
