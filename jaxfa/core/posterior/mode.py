"""The posterior mode, by Newton's method. The log posterior is concave, so there is one."""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, while_loop
from jaxfa.core.posterior.evidence import FAR, Evidence, Intervals, Witness, along, squares, summed

# The squared length of a step in posterior deviations, which is also about the error after it.
_SETTLED = 1e-7
_MOST_STEPS = 200
_NO_EDGE = 1e-5 * FAR  # which an item's scale has changed


def covariance_root(precision: Tensor) -> Tensor:
    """The lower Cholesky factors of the inverses of `(d, d, n)` matrices."""
    xp, columns = namespace(precision), []
    basis: Tensor = np.eye(len(precision))[..., None]
    for j in reversed(range(len(precision))):
        scale = 1 / xp.sqrt(precision[j, j])
        row, column = precision[j, :j] * scale, basis[:, j] * scale
        basis = basis[:, :j] - column[:, None] * row
        precision = precision[:j, :j] - row[:, None] * row
        columns.append(column)
    return xp.stack(columns[::-1], axis=1)


class Expansion(NamedTuple):
    """The log posterior around a point, where z is `point + root v`."""

    point: Tensor  # (d, n)
    intervals: Intervals
    gradient: Tensor
    root: Tensor  # in v, the curvature is the identity
    pull: Tensor  # the gradient in v

    @classmethod
    def at(cls, evidence: Evidence, point: Tensor) -> "Expansion":
        lines = along(evidence.slopes, point)
        intervals = Intervals.of(evidence.lower - lines, evidence.upper - lines)
        gradient = evidence.pull - (evidence.precision * point).sum(1)
        gradient = gradient + summed(evidence.slopes, intervals.slope)
        root = covariance_root(evidence.precision + squares(evidence.slopes, intervals.weight))
        return cls(point, intervals, gradient, root, (root * gradient[:, None]).sum(0))


class _Newton(NamedTuple):
    point: Tensor
    root: Tensor
    step: Tensor  # to try next
    rise: Tensor  # the slope along it, at its beginning
    settled: Tensor


def _start(evidence: Evidence) -> _Newton:
    """A start that treats each ordinal answer as a measurement.

    That lies amid its category, or just past the edge of an end one.
    """
    xp, (lower, upper, slopes) = namespace(evidence.pull), evidence[:3]
    has_lower, has_upper = lower > -_NO_EDGE, upper < _NO_EDGE
    beyond = xp.where(has_lower, lower + 1, upper - 1)
    middle = xp.where(has_lower & has_upper, (lower + upper) / 2, beyond)
    weights = 0.45 * has_lower + 0.45 * has_upper
    root = covariance_root(evidence.precision + squares(slopes, weights))
    pull = evidence.pull + summed(slopes, weights * middle)
    point = (root * (root * pull[:, None]).sum(0)).sum(1)
    none = xp.zeros(point.shape)
    return _Newton(point, root + none, none, none[0], none[0] + len(lower) == 0)


def _advance(evidence: Evidence, state: _Newton) -> _Newton:
    xp, tried = namespace(evidence.pull), Expansion.at(evidence, state.point + state.step)
    overshot = (tried.gradient * state.step).sum(0) < -state.rise / 2
    taken, rise = ~state.settled & ~overshot, (tried.pull**2).sum(0)
    shortened = xp.where(state.settled, state.step, state.step / 2)
    return _Newton(
        xp.where(taken, tried.point, state.point),
        xp.where(taken, tried.root, state.root),
        xp.where(taken, (tried.root * tried.pull).sum(1), shortened),
        xp.where(taken, rise, state.rise / 2),
        state.settled | (taken & ~(rise > _SETTLED)),
    )


def _narrowing(evidence: Evidence, state: _Newton, n_steps: int) -> _Newton:
    """Newton's steps in NumPy, which can leave out the people who have settled."""
    while n_steps and np.mean(state.settled) < 0.25:
        state, n_steps = _advance(evidence, state), n_steps - 1
    if n_steps and len(left := np.flatnonzero(~state.settled)):
        own = _Newton(*(part[..., left] for part in state))
        for part, end in zip(state, _narrowing(evidence.of_some(left), own, n_steps), strict=True):
            part[..., left] = end
    return state


def mode_of(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """Each person's posterior mode, and the `Expansion.root` there.

    Each stops on their own, or else gets NaN.
    """
    xp, end = namespace(evidence.pull), _start(evidence)
    if xp is np:
        end = _narrowing(evidence, end, _MOST_STEPS)
    elif len(evidence.lower):
        end, _ = while_loop(
            lambda state: xp.any(~state[0].settled) & (state[1] < _MOST_STEPS),
            lambda state: (_advance(evidence, state[0]), state[1] + 1),
            (end, 0),
        )
    return xp.where(end.settled, end.point + end.step, np.nan), end.root


def modes(columns: Tensor, model: Witness) -> Tensor:
    """`(2, k, n)`: the modes, and the standard deviations that the curvature there implies."""
    xp, evidence = namespace(columns), model.evidence(columns)
    centre, slopes = evidence.in_factors(*mode_of(evidence))
    return xp.stack([centre, xp.sqrt((slopes**2).sum(1))])
