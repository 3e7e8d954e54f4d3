"""BFGS steps within bounds, from a curvature that the caller renews now and then.

Each call evaluates one trial point, so the members of a batch stay in step. Lengths are measured
by the curvature itself, so no test depends on the units of the parameters. NumPy arrays may have a
leading axis, for several runs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Scalar, Tensor, namespace
from jaxfa.core.numerics import small

Bounds = tuple[Tensor, Tensor]

_RIDGE = 1e-13  # relative; keeps the steps finite where the curvature is singular
_NEAR = 0.02  # from this length on, what the steps have learned beats a renewed curvature
_LONGEST, _SHRINK, _LEAST_RATE = 1.0, 0.3, 1e-9


class State(NamedTuple):
    point: Tensor
    gradient: Tensor
    direction: Tensor
    inverse: Tensor  # of the Hessian, as far as it is known
    value: Tensor
    rate: Tensor
    steps: Tensor
    least_pivot: Tensor  # of the last curvature, relative to its diagonal
    converged: Tensor
    done: Tensor


def init(point: Tensor) -> State:
    xp = namespace(point)
    zeros = xp.zeros_like(point)
    one = xp.ones(())
    no = xp.array(False)
    return State(
        point, zeros, zeros, xp.zeros((len(point),) * 2), one * np.inf, one, 0 * one, one, no, no
    )


def _held(point: Tensor, direction: Tensor, bounds: Bounds) -> Tensor:
    return ((point <= bounds[0]) & (direction < 0)) | ((point >= bounds[1]) & (direction > 0))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return np.vecdot(a, b) if isinstance(a, np.ndarray) else a @ b


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (
        (matrix @ vector[..., None])[..., 0] if isinstance(matrix, np.ndarray) else matrix @ vector
    )


def _directed(state: State, bounds: Bounds | None) -> State:
    xp, downhill = namespace(state.point), -state.gradient
    if bounds is None:
        return state._replace(direction=_times(state.inverse, downhill))
    held = _held(state.point, downhill, bounds)
    direction = _times(state.inverse, xp.where(held, 0, downhill))
    return state._replace(
        direction=xp.where(held | _held(state.point, direction, bounds), 0, direction)
    )


def _length(state: State) -> Tensor:
    return namespace(state.point).sqrt(abs(_dot(state.direction, state.gradient)))


def renewed(state: State, hessian: Tensor, bounds: Bounds | None) -> State:
    """Replaces the curvature by a positive semidefinite stand-in for the Hessian at the point."""
    xp, eye = namespace(hessian), np.eye(hessian.shape[-1], dtype=bool)
    sizes = xp.where(eye, hessian, 0).sum(-2)
    near = (state.steps > 0) & (_length(state) < _NEAR) & (state.rate == 1) & (bounds is None)
    if bounds is not None:
        held = _held(state.point, -state.gradient, bounds)
        hessian = xp.where((held[..., None] | held[..., None, :]) & ~eye, 0, hessian)
    ridge = xp.where(eye, _RIDGE * sizes[..., None] + 1e-200, 0)
    inverse, pivots = small.inverse_and_pivots(hessian + ridge)
    state = state._replace(
        inverse=xp.where(near[..., None, None], state.inverse, inverse),
        least_pivot=(pivots / (sizes + 1e-180)).min(-1),
    )
    return _directed(state, bounds)


def _up_to_bounds(point: Tensor, trial: Tensor, bounds: Bounds) -> Tensor:
    """Stop at the first bound on the way. Clipping alone would turn the step, perhaps uphill."""
    xp = namespace(trial)
    edge = xp.clip(trial, *bounds)
    room = xp.where(edge != trial, (edge - point) / (trial - point), 1)
    least = room.min(-1, keepdims=True)
    return xp.where(room <= least, edge, xp.clip(point + least * (trial - point), *bounds))


def step(
    state: State,
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
    bounds: Bounds | None,
    tolerance: Scalar,
    max_steps: Scalar,
) -> State:
    """Tries one point, and learns from it.

    `evaluate` gives a point's value, its gradient, and the value's rounding error.
    """
    xp = namespace(state.point)
    stride = state.rate * xp.minimum(1, _LONGEST / _length(state))
    trial = state.point + stride[..., None] * state.direction
    trial = trial if bounds is None else _up_to_bounds(state.point, trial, bounds)
    value, gradient, noise = evaluate(trial)
    move, change = trial - state.point, gradient - state.gradient
    curvature, predicted = _dot(move, change), _dot(move, state.gradient)
    accept = (value <= state.value + 1e-4 * predicted + noise) & xp.isfinite(curvature + value)

    # A step that meets almost no curvature would make the next one endless.
    learn = (accept & (curvature > -0.01 * predicted) & (curvature > 0))[..., None]
    pulled = xp.where(learn, _times(state.inverse, change) / curvature[..., None], 0)
    half = move * ((1 + _dot(pulled, change)) / (2 * curvature))[..., None]
    half = xp.where(learn, half, 0) - pulled
    learned = half[..., None] * move[..., None, :] + move[..., None] * half[..., None, :]
    after = _directed(
        state._replace(
            point=xp.where(accept[..., None], trial, state.point),
            gradient=xp.where(accept[..., None], gradient, state.gradient),
            inverse=state.inverse + learned,
            value=xp.where(accept, value, state.value),
            rate=xp.where(accept, xp.minimum(1, 10 * state.rate), _SHRINK * state.rate),
            steps=state.steps + 1,
        ),
        bounds,
    )
    length = _length(after)
    converged = accept & (length < tolerance)
    stuck = (after.rate < _LEAST_RATE) | ~xp.isfinite(after.value + length)
    return after._replace(converged=converged, done=converged | stuck | (after.steps >= max_steps))
