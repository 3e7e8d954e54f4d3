"""Where a weak factor could settle, judged from the residuals that the stronger factors leave.

That is a problem of one factor, and is far cheaper to look at than the whole model is to fit.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.efa.scoring import direction
from jaxfa.core.efa.solver import Point
from jaxfa.core.namespace import Index, Tensor, namespace, ranks, short_loop
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import definite_inverse

_REFITTING_STEPS = 2
_POWER_STEPS = 10
_LEAST_UNIQUENESS = 0.005
_TINY = 1e-9


class Remainder(NamedTuple):
    """A model without its weakest factor."""

    loadings: Tensor  # (k, p), with zeros in that factor's row
    uniquenesses: Tensor
    units: Tensor  # of each variable in `residuals`: under ML, its unique standard deviation
    residuals: Tensor  # (p, p), without the part that a change of the loadings could absorb
    freedom: Tensor  # one less each variable's leverage


def without_weakest(cor: Tensor, loadings: Tensor, rank: int, likelihood: bool) -> Remainder:
    """Drop the last of `rank` principal axes, and refit the others by a few steps of scoring."""
    xp, identity = namespace(cor), np.eye(len(cor))
    axes = lapack.eigh(loadings @ loadings.T)[1]
    kept = (np.arange(len(loadings)) < rank - 1)[:, None] * (axes @ loadings)

    def refitted(_: Index, point: Point) -> Point:
        move, change = direction(point, cor, likelihood, _LEAST_UNIQUENESS)
        return point[0] + move, point[1] + change

    psi = xp.maximum(1 - (kept**2).sum(0), _LEAST_UNIQUENESS)
    kept, psi = short_loop(_REFITTING_STEPS, refitted, (kept, psi))
    units = xp.sqrt(psi) if likelihood else xp.ones_like(psi)
    scaled = kept / units
    inner = definite_inverse(scaled @ scaled.T + _TINY * np.eye(len(kept)))
    outside = identity - scaled.T @ inner @ scaled
    residuals = outside @ ((cor - psi * identity) / xp.outer(units, units)) @ outside
    return Remainder(kept, psi, units, residuals, xp.maximum(diagonal(outside), _TINY))


def places_as_anchors(rest: Remainder) -> Tensor:
    """Each variable's place, by what a factor through it would gain; the most promising is first.

    To second order the gain is the sum of its squared residuals. The third-order term favours a
    variable whose partners also correlate with each other, as one factor would make them.
    """
    xp, residuals = namespace(rest.residuals), rest.residuals
    gain = ((residuals + residuals @ residuals) * residuals).sum(0) / rest.freedom
    # Rounding keeps ties in the order of the variables.
    return ranks(xp.round(-1e7 * xp.where(xp.isfinite(gain), gain, 0)))


def with_spread_factor(rest: Remainder, places: Tensor, rank: int) -> Tensor:
    """The loadings, with the last factor near the first principal axis of the residuals."""
    xp, residuals = namespace(rest.residuals), rest.residuals
    # The shift keeps the power method from turning to the most negative eigenvalue.
    shift = xp.sqrt((residuals**2).sum() / len(residuals))

    def turned(_: Index, axis: Tensor) -> Tensor:
        axis = residuals @ axis + shift * axis
        return axis / xp.sqrt((axis**2).sum() + _TINY**2)

    axis = short_loop(_POWER_STEPS, turned, 1 / (1.0 + places))
    factor = axis * rest.units * xp.sqrt(xp.abs(axis @ residuals @ axis))
    last = (np.arange(len(rest.loadings)) == rank - 1)[:, None]
    return xp.clip(rest.loadings + last * factor, -1, 1)  # refitting a nearly empty factor can leap
