"""The likelihood of two responses with the correlation r, given their margins, row by row.

Arrays are `(couples, rows)`. See `margins.py` for the handles.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick
from jaxfa.core.numerics.normal_interval import between
from jaxfa.core.sem.margins import Placed

# By the bytes of a number: the nodes of a panel, and the least chance of a rectangle that they
# resolve. A row with less is left out.
_PRECISIONS = {4: (4, 1e-7), 8: (8, 4e-11)}
_LONGEST_PANEL = 0.9  # of atanh(r)


class Couples(NamedTuple):
    """Derivatives of each row's log-likelihood."""

    score: Tensor  # by r
    curvature: Tensor  # minus the second derivative
    left: Tensor  # (2, couples, rows): by the handles of the first response
    right: Tensor


def _normal_terms(x: Tensor, y: Tensor, r: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Derivatives of the bivariate normal's log density by x, y and r; the first two negated."""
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
    """The derivatives for every ordinal response with every continuous one, in that order."""
    xp, z = placed.xp, placed.z
    r = r.reshape(len(placed.upper), len(z), 1)
    growth = 1 / xp.sqrt(1 - r**2)
    limits = placed.upper[:, None], placed.lower[:, None]
    ends = [(limit - r * z) * growth for limit in limits]
    chance, at_upper, at_lower = between(*ends)
    inverse = placed.seen / chance
    pulls = at_upper * inverse, -at_lower * inverse
    score = bend = 0 * r
    for limit, end, pull in zip(limits, ends, pulls, strict=True):
        slope = (limit * r - z) * growth**3
        score = score + pull * slope
        bend = bend + pull * (limit * growth**3 + slope * (3 * r * growth**2 - end * slope))
    by_mean = z + (pulls[0] + pulls[1]) * (r * growth)
    found = score, score**2 - bend, xp.stack(pulls) * growth, _of_measured(z, by_mean)
    return Couples(*(part.reshape(*part.shape[:-3], -1, z.shape[1]) for part in found))


def _of_rectangle(corners: Tensor) -> Tensor:
    return corners[0] - corners[1] - corners[2] + corners[3]


def polychoric(placed: Placed, places: Tensor, r: Tensor) -> Couples:
    """A rectangle's chance is that at r = 0, and the integral of the density at its corners."""
    xp, (first, second) = placed.xp, places
    left, right = ([pick(x, own, 0) for x in (placed.upper, placed.lower)] for own in places)
    h, k = xp.repeat(xp.stack(left), 2, axis=0), xp.stack(right * 2)
    products, squares = h * k, (h**2 + k**2) / 2
    z, (n_nodes, least) = xp.arctanh(r), _PRECISIONS[r.itemsize]
    points, weights = np.array(np.polynomial.legendre.leggauss(n_nodes), r.dtype)[..., None, None]
    n_panels = xp.maximum(xp.ceil(xp.nan_to_num(xp.abs(z)).max() / _LONGEST_PANEL), 1)

    def at_corners(r: Tensor) -> Tensor:
        """`(4, any, couples, rows)`: 2 pi sqrt(1 - r^2) times the densities."""
        growth = 1 / (1 - r**2)
        return xp.exp(products[:, None] * (r * growth) - squares[:, None] * growth)

    def add_panel(number: Index, chance: Tensor) -> Tensor:
        nodes = xp.tanh(z / n_panels * (xp.asarray(number, r.dtype) + (1 + points) / 2))
        sizes = xp.sqrt(1 - nodes**2) * weights * (z / n_panels / (4 * np.pi)) * (number < n_panels)
        # XLA does not vectorise a loop that adds in place, so the exponentials stay out of that.
        return chance + sum(_of_rectangle(at_corners(nodes)) * sizes)

    alone, *densities = between(placed.upper, placed.lower)
    apart = pick(alone, first, 0) * pick(alone, second, 0)
    chance = for_loop(n_panels.astype(int), add_panel, apart)
    inverse, growth = xp.where(chance > least, 1 / chance, 0), 1 / xp.sqrt(1 - r**2)
    at_r, unit = at_corners(r)[:, 0], inverse * (growth / (2 * np.pi))
    score, bend = _of_rectangle(at_r) * unit, _of_rectangle(at_r * _normal_terms(h, k, r)[2]) * unit

    def handles(side: Tensor, own: list[Tensor], others: list[Tensor]) -> Tensor:
        edges = [
            pick(density, side, 0) * between(*((k - r * h) * growth for k in others)).chance
            for density, h in zip(densities, own, strict=True)
        ]
        return xp.stack([edges[0], -edges[1]]) * inverse

    return Couples(
        score, score**2 - bend, handles(first, left, right), handles(second, right, left)
    )
