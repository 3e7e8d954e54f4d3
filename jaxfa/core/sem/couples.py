"""The likelihood of two responses with the correlation r, given their margins, row by row.

Arrays are `(couples, rows)`. See `margins.py` for the handles.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick
from jaxfa.core.sem.margins import Placed, between
from jaxfa.core.sem.ordinal import density

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_LONGEST_PANEL = 0.9  # of atanh(r), for those nodes
_LEAST_CHANCE = 4e-11  # below which the integral has no digits left, and a row is left out


class Couples(NamedTuple):
    """Derivatives of each row's log-likelihood."""

    score: Tensor  # by r
    curvature: Tensor  # minus the second derivative
    left: Tensor  # (2, couples, rows): by the handles of the first response
    right: Tensor


def _normal_terms(x: Tensor, y: Tensor, r: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the bivariate normal's log density: minus its derivatives by x and y, and that by r."""
    growth = 1 / (1 - r**2)
    of_x, of_y = (x - r * y) * growth, (y - r * x) * growth
    return of_x, of_y, r * growth + of_x * of_y


def _of_measured(z: Tensor, by_mean: Tensor) -> Tensor:
    return namespace(z).stack([by_mean, (z * by_mean - 1) / 2])


def pearson(placed: Placed, places: Tensor, r: Tensor) -> Couples:
    first, second = places - len(placed.upper)
    x, y = pick(placed.z, first, 0), pick(placed.z, second, 0)
    seen, growth = pick(placed.seen, first, 0) * pick(placed.seen, second, 0), 1 / (1 - r**2)
    of_x, of_y, score = _normal_terms(x, y, r)
    curvature = (x * of_x + y * of_y - 4 * r * of_x * of_y - (1 + r**2) * growth) * growth
    return Couples(score * seen, curvature * seen, _of_measured(x, of_x), _of_measured(y, of_y))


def polyserial(placed: Placed, places: Tensor, r: Tensor) -> Couples:
    """Of every ordinal response with every continuous one, in that order."""
    xp, z = placed.xp, placed.z
    r = r.reshape(len(placed.upper), len(z), 1)
    growth = 1 / xp.sqrt(1 - r**2)
    limits = placed.upper[:, None], placed.lower[:, None]
    ends = [(limit - r * z) * growth for limit in limits]
    inverse = placed.seen / xp.maximum(between(*ends), 1e-300)
    pulls = density(ends[0]) * inverse, -density(ends[1]) * inverse
    score = bend = xp.zeros(())
    for limit, end, pull in zip(limits, ends, pulls, strict=True):
        slope = (limit * r - z) * growth**3
        score = score + pull * slope
        bend = bend + pull * (limit * growth**3 + slope * (3 * r * growth**2 - end * slope))
    by_mean = z + (pulls[0] + pulls[1]) * (r * growth)
    found = score, score**2 - bend, xp.stack(pulls) * growth, _of_measured(z, by_mean)
    return Couples(*(part.reshape(*part.shape[:-3], -1, z.shape[1]) for part in found))


def polychoric(placed: Placed, places: Tensor, r: Tensor) -> Couples:
    """A rectangle's chance is that at r = 0, and the integral of the density at its corners."""
    xp, (first, second) = placed.xp, places
    left, right = ([pick(x, own, 0) for x in (placed.upper, placed.lower)] for own in places)
    corners = [(1 - 2 * (i != j), h, k) for i, h in enumerate(left) for j, k in enumerate(right)]

    def at_corners(r: Tensor) -> list[Tensor]:
        """The signed densities, times 2 pi sqrt(1 - r^2)."""
        growth = 1 / (1 - r**2)
        return [sign * xp.exp((h * k * r - (h**2 + k**2) / 2) * growth) for sign, h, k in corners]

    z = xp.arctanh(r)
    n_panels = xp.ceil(xp.nan_to_num(xp.abs(z)).max() / _LONGEST_PANEL).astype(int)
    width = z / xp.maximum(n_panels, 1)

    def add_panel(number: Index, chance: Tensor) -> Tensor:
        nodes = xp.tanh(width * (number + (1 + _NODES[:, None, None]) / 2))
        sizes = xp.sqrt(1 - nodes**2) * _WEIGHTS[:, None, None] * width / (4 * np.pi)
        for node, size in zip(nodes, sizes * (number < n_panels), strict=True):
            chance = chance + size * sum(at_corners(node))
        return chance

    alone = between(placed.upper, placed.lower)
    chance = for_loop(n_panels, add_panel, pick(alone, first, 0) * pick(alone, second, 0))
    inverse, growth = xp.where(chance > _LEAST_CHANCE, 1 / chance, 0), 1 / xp.sqrt(1 - r**2)
    pulls = [one * inverse * (growth / (2 * np.pi)) for one in at_corners(r)]
    score = pulls[0] + pulls[1] + pulls[2] + pulls[3]
    bend = sum(
        pull * _normal_terms(h, k, r)[2] for pull, (_, h, k) in zip(pulls, corners, strict=True)
    )

    def handles(own: list[Tensor], others: list[Tensor]) -> Tensor:
        edges = [density(h) * between(*((k - r * h) * growth for k in others)) for h in own]
        return xp.stack([edges[0], -edges[1]]) * inverse

    return Couples(score, score**2 - bend, handles(left, right), handles(right, left))
