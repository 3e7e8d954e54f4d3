"""The posterior mean, by a rule that is fitted to each person's own posterior.

The nodes are centred on the mode and scaled by the curvature there. Then each axis is bent, since
a posterior has a long tail wherever the answers are at the end of their scale.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, padded
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace
from jaxfa.core.posterior.evidence import Evidence, Witness, chance_between
from jaxfa.core.posterior.mode import Expansion, mode_of

_PROBE = 2.0  # each axis is fitted at this many standard deviations
_SOFTNESS = 3.0  # of the hyperbola that bends it
_MOST_SKEW = 0.9
_FITS = 3


class Nodes(NamedTuple):
    """A rule for standard normal variables, in pieces. Those past `n_pieces` are padding."""

    points: Tensor  # (pieces, nodes, r)
    weights: Tensor  # (pieces, nodes), divided by the normal density
    n_pieces: Tensor

    @classmethod
    def of(cls, points: Array, weights: Array, length: int, room: int = 0) -> "Nodes":
        """Cuts a rule's nodes into pieces of this `length`, with `room` for that many nodes."""
        count = -(-len(weights) // length)
        by_node, own = (padded(x, max(room, count * length), length) for x in (points.T, weights))
        pieces = by_node.reshape(-1, length, len(points))
        return cls(pieces, own.reshape(-1, length), np.array(count))


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """`(a, r, n)` by `(r, nodes, n)`. XLA fuses a chain of sums into what follows."""
    if namespace(vectors) is np:
        return np.einsum("arn,rmn->amn", matrices, vectors)
    terms = [matrices[:, i, None] * vector for i, vector in enumerate(vectors)]
    return sum(terms[1:], terms[0])


class _Density(NamedTuple):
    """The posterior density of the first r of `Expansion`'s v.

    The others are independent of them, and normal.
    """

    low: Tensor  # see `Intervals`
    high: Tensor
    scale: Tensor
    slopes: Tensor  # (items, r, n)
    linear: Tensor  # (r, n): this and the next are the log of the normal part
    quadratic: Tensor

    @classmethod
    def of(cls, evidence: Evidence, near: Expansion, r: int) -> "_Density":
        own = near.intervals
        lines = evidence.slopes.reshape(*evidence.slopes.shape[:2], 1, -1)
        slopes = (lines[:, :r] * near.root[:r, :r]).sum(1) * own.sign[:, None]
        curvature = (slopes[:, None] * (slopes * own.weight[:, None])[:, :, None]).sum(0)
        linear = near.pull[:r] - (slopes * own.mean[:, None]).sum(0)
        quadratic = (curvature - np.eye(r)[..., None]) / 2
        return cls(own.low, own.high, 1 / own.chance, slopes, linear, quadratic)

    def __call__(self, v: Tensor) -> Tensor:
        """`(nodes, n)`, relative to that at 0."""
        shifts = _times(self.slopes, v)
        chances = chance_between(self.low[:, None] - shifts, self.high[:, None] - shifts)
        normal = ((self.linear[:, None] + _times(self.quadratic, v)) * v).sum(0)
        return (chances * self.scale[:, None]).prod(0) * namespace(v).exp(normal)


def _bend(u: Tensor | float) -> tuple[Tensor, Tensor]:
    """A hyperbola through 0, and its slope."""
    length = (u * u + _SOFTNESS**2) ** 0.5
    return length - _SOFTNESS, u / length


def _axes(density: _Density) -> tuple[Tensor, Tensor]:
    """`(r, 1, n)` each: v is `width * u + skew * _bend(u)`, where u is nearly normal."""
    xp, (r, n) = namespace(density.low), density.linear.shape
    directions = np.hstack([np.eye(r), -np.eye(r)])[..., None]

    def refit(_: Index, reach: Tensor) -> Tensor:
        fall = -2 * xp.log(xp.clip(density(directions * reach), 1e-30, 0.8))
        return reach * _PROBE / xp.sqrt(fall)

    reach = for_loop(_FITS, refit, xp.full((2 * r, n), _PROBE))[:, None]
    width, bend = (reach[:r] + reach[r:]) / (2 * _PROBE), _bend(_PROBE)[0]
    skew = (reach[:r] - reach[r:]) / (2 * bend)
    # Where an axis cannot bend so far and still rise, it is the long tail that must be reached.
    width = xp.maximum(width, xp.maximum(reach[:r], reach[r:]) / (_PROBE + _MOST_SKEW * bend))
    return width, xp.clip(skew, -_MOST_SKEW * width, _MOST_SKEW * width)


def means(columns: Tensor, model: Witness, rule: Nodes) -> Tensor:
    """`(2, k, n)`: the means and standard deviations by one rule."""
    xp, evidence, r = namespace(columns), model.evidence(columns), model.n_integrated
    near = Expansion.at(evidence, mode_of(evidence)[0])
    centre, slopes = evidence.in_factors(near.point, near.root)
    density = _Density.of(evidence, near, r)
    width, skew = _axes(density)

    def add_piece(i: Index, sums: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        u = rule.points[i].T[..., None]
        bend, bend_slope = _bend(u)
        v = width * u + skew * bend
        stretch = (width + skew * bend_slope).prod(0)
        mass = rule.weights[i][:, None] * stretch * density(v)
        factors = _times(slopes[:, :r], v)
        moment = mass * factors
        return sums[0] + mass.sum(0), sums[1] + moment.sum(1), sums[2] + (moment * factors).sum(1)

    zeros = xp.zeros(centre.shape)
    total, first, second = for_loop(rule.n_pieces, add_piece, (zeros[0], zeros, zeros))
    shift, rest = first / total, slopes[:, r:]
    variance = second / total - shift**2 + (rest**2).sum(1)
    return xp.stack([centre + shift + (rest * near.pull[r:]).sum(1), xp.sqrt(variance)])
