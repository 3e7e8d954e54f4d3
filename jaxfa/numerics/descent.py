"""Preconditioned gradient projection, the solver behind extraction and rotation.

Step lengths are Barzilai and Borwein's, and a trial point is accepted against a running average
of past values (Zhang and Hager), since good BB steps often go uphill. Each call evaluates one
trial point and has no inner loop, so the members of a batch stay in step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Point = Any  # an array, or a tuple of arrays

_MEMORY = 0.7  # weight of the past in the value that a trial point must beat
_SHRINK = 0.3
_LONGEST_MOVE = 1.0
_LEAST_RATE, _MOST_RATE = 1e-12, 1e6
_MOST_REACH = 300.0


class Slope(NamedTuple):
    """What a problem reports at a point."""

    value: jax.Array
    gradient: Point
    direction: Point  # downhill and preconditioned; zero at a constrained minimum
    noise: jax.Array | float  # the rounding error of `value`


class Descent(NamedTuple):
    point: Point  # the last accepted point
    trial: Point
    value: jax.Array  # at `point`
    bar: jax.Array  # the value to beat
    predicted: jax.Array  # first-order change of value from `point` to `trial`
    rate: jax.Array  # the multiple of the direction that led to `trial`
    reach: jax.Array  # the largest recent rate
    steps: jax.Array
    converged: jax.Array
    done: jax.Array


def _dot(a: Point, b: Point) -> jax.Array:
    first, *rest = jax.tree.leaves(jax.tree.map(lambda x, y: (x * y).sum(), a, b))
    return sum(rest, first)


def init(point: Point) -> Descent:
    zero, one, infinity, no = jnp.zeros(()), jnp.ones(()), jnp.full((), jnp.inf), jnp.array(False)
    return Descent(point, point, infinity, infinity, zero, one, one, zero, no, no)


def step(
    state: Descent,
    slope: Slope,
    project: Callable[[Point], Point],
    tolerance: jax.Array,
    max_steps: jax.Array | int,
) -> Descent:
    """Accept or refuse `state.trial`, where `slope` was measured, and propose the next trial."""
    move = jax.tree.map(jnp.subtract, state.trial, state.point)
    length = jnp.sqrt(_dot(slope.direction, slope.direction))
    first = state.steps == 0
    enough = state.bar + 1e-4 * jnp.minimum(state.predicted, 0) + slope.noise
    accept = (slope.value <= enough) & jnp.isfinite(length + slope.value)

    curvature = _dot(move, slope.gradient) - state.predicted
    secant = (curvature > 0) & (state.predicted < 0)
    rate = state.rate * jnp.where(secant, -state.predicted / curvature, jnp.where(first, 1, 2))
    rate = jnp.minimum(rate, jnp.minimum(_MOST_RATE, _LONGEST_MOVE / length))
    rate = jnp.where(accept, rate, _SHRINK * state.rate)

    def propose(here: jax.Array, direction: jax.Array, refused: jax.Array) -> jax.Array:
        return here + jnp.where(accept, rate * direction, _SHRINK * refused)

    point = jax.tree.map(lambda new, old: jnp.where(accept, new, old), state.trial, state.point)
    trial = project(jax.tree.map(propose, point, slope.direction, move))
    predicted = _dot(jax.tree.map(jnp.subtract, trial, point), slope.gradient)
    bar = jnp.where(first, slope.value, slope.value + _MEMORY * (state.bar - slope.value))

    # In a flat valley the direction is short though the minimum is far. Long steps reveal that.
    reach = jnp.clip(jnp.maximum(rate, 0.9 * state.reach), 1, _MOST_REACH)
    converged = accept & (length * reach < tolerance)
    stuck = ~(rate > _LEAST_RATE) | (first & ~accept)
    return Descent(
        point,
        trial,
        jnp.where(accept, slope.value, state.value),
        jnp.where(accept, bar, state.bar),
        jnp.where(accept, predicted, _SHRINK * state.predicted),
        rate,
        reach,
        state.steps + 1,
        converged,
        converged | stuck | (state.steps + 1 >= max_steps),
    )
