"""Preconditioned gradient projection, the solver behind extraction and rotation.

Step lengths are Barzilai and Borwein's, and a trial point is accepted against a running average
of past values (Zhang and Hager), since good BB steps often go uphill. Each call evaluates one
trial point and has no inner loop, so the members of a batch stay in step.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.namespace import Tensor, namespace

Point = Any  # an array, or a tuple of arrays

_MEMORY = 0.7  # weight of the past in the value that a trial point must beat
_SHRINK = 0.3
_LONGEST_MOVE = 1.0
_LEAST_RATE, _MOST_RATE = 1e-12, 1e6
MOST_REACH = 300.0


class Slope(NamedTuple):
    """What a problem reports at a point."""

    value: Tensor
    gradient: Point
    direction: Point  # downhill and preconditioned; zero at a constrained minimum
    noise: Tensor | float  # the rounding error of `value`
    length: Tensor | None = None  # of the direction, where the Euclidean one depends on units


class _Scalars(NamedTuple):
    value: Tensor  # at the last accepted point
    bar: Tensor  # the value to beat
    predicted: Tensor  # first-order change of value from that point to the trial
    rate: Tensor  # the multiple of the direction that led to the trial
    reach: Tensor
    steps: Tensor
    converged: Tensor


class Descent(NamedTuple):
    point: Point  # the last accepted point
    trial: Point
    scalars: Tensor  # `_Scalars` in one array, which compiles sooner than seven
    done: Tensor

    @property
    def value(self) -> Tensor:
        return _Scalars(*self.scalars).value

    @property
    def converged(self) -> Tensor:
        return _Scalars(*self.scalars).converged > 0


def _dot(a: Point, b: Point) -> jax.Array:
    first, *rest = jax.tree.leaves(jax.tree.map(lambda x, y: (x * y).sum(), a, b))
    return functools.reduce(operator.add, rest, first)


def stacked(scalars: tuple[Tensor, ...]) -> Tensor:
    """`jnp.stack`, in a form that XLA vectorises together with the sums behind it."""
    if namespace(*scalars) is np:
        return np.array(scalars)
    stack = jnp.broadcast_to(scalars[0], len(scalars))
    for i, scalar in enumerate(scalars[1:], 1):
        stack = jnp.where(np.arange(len(scalars)) == i, scalar, stack)
    return stack


def reach(rate: Tensor, before: Tensor) -> Tensor:
    """The largest recent rate, by which a direction is stretched before it is tested.

    In a flat valley the direction is short though the minimum is far. Long steps reveal that.
    """
    xp = namespace(rate)
    return xp.clip(xp.maximum(rate, 0.9 * before), 1, MOST_REACH)


def init(point: Point, rate: Tensor | float = 1.0) -> Descent:
    """The state before the first step.

    `rate` is the multiple of its direction that the first step takes.
    """
    xp = namespace(*jax.tree.leaves(point))
    scalars = _Scalars(*np.array([np.inf, np.inf, 0, 1, 1, 0, 0]))
    is_rate = np.array(_Scalars._fields) == "rate"
    return Descent(point, point, xp.where(is_rate, rate, np.array(scalars)), xp.array(False))


def step(
    state: Descent,
    slope: Slope,
    project: Callable[[Point], Point],
    tolerance: float,
    max_steps: Tensor | int,
) -> Descent:
    """Accept or refuse `state.trial`, where `slope` was measured, and propose the next trial."""
    xp, last = namespace(slope.value), _Scalars(*state.scalars)
    move = jax.tree.map(xp.subtract, state.trial, state.point)
    length = (
        xp.sqrt(_dot(slope.direction, slope.direction)) if slope.length is None else slope.length
    )
    first = last.steps == 0
    enough = last.bar + 1e-4 * xp.minimum(last.predicted, 0) + slope.noise
    accept = (slope.value <= enough) & xp.isfinite(length + slope.value)

    curvature = _dot(move, slope.gradient) - last.predicted
    secant = (curvature > 0) & (last.predicted < 0)
    rate = last.rate * xp.where(secant, -last.predicted / curvature, xp.where(first, 1, 2))
    rate = xp.minimum(rate, xp.minimum(_MOST_RATE, _LONGEST_MOVE / length))
    rate = xp.where(accept, rate, _SHRINK * last.rate)

    def propose(here: Tensor, direction: Tensor, refused: Tensor) -> Tensor:
        return here + xp.where(accept, rate * direction, _SHRINK * refused)

    point = jax.tree.map(lambda new, old: xp.where(accept, new, old), state.trial, state.point)
    trial = project(jax.tree.map(propose, point, slope.direction, move))
    predicted = _dot(jax.tree.map(xp.subtract, trial, point), slope.gradient)
    bar = xp.where(first, slope.value, slope.value + _MEMORY * (last.bar - slope.value))

    longest = reach(rate, last.reach)
    converged = accept & (length * longest < tolerance)
    stuck = ~(rate > _LEAST_RATE) | (first & ~accept)
    scalars = _Scalars(
        xp.where(accept, slope.value, last.value),
        xp.where(accept, bar, last.bar),
        xp.where(accept, predicted, _SHRINK * last.predicted),
        rate,
        longest,
        last.steps + 1,
        converged.astype(float),
    )
    return Descent(point, trial, stacked(scalars), converged | stuck | (scalars.steps >= max_steps))
