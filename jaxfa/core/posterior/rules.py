"""Ever finer rules for integrals over r standard normal variables.

Up to three take products of Gauss and Hermite's rule, and more take Smolyak's sparse grids of it.
"""

import functools
import itertools

import numpy as np

from jaxfa.base.arrays import Array

_ORDERS = {
    1: (7, 12, 24, 48, 128, 512, 2048, 16384),
    2: (5, 8, 12, 18, 28, 44, 80, 160, 400),
    3: (4, 6, 9, 13, 19, 29, 45, 71),
}
_NEGLIGIBLE = 1e-12  # the weight of the corners that a product rule leaves out
_MOST_NODES = 2**19
_MOST_GAUSS, _REACH = 40, 8.0  # past this order, an even grid finds a sharp edge sooner


def _gauss(order: int) -> tuple[Array, Array]:
    axis, weight = np.polynomial.hermite_e.hermegauss(order)
    return axis, weight / weight.sum()


def _even(order: int) -> tuple[Array, Array]:
    axis = np.linspace(-_REACH, _REACH, order)
    weight = np.exp(-(axis**2) / 2)
    return axis, weight / weight.sum()


def _product(r: int, order: int) -> tuple[Array, Array]:
    axis, weight = (_gauss if order <= _MOST_GAUSS else _even)(order)
    chosen = np.indices((order,) * r).reshape(r, -1)
    weights = weight[chosen].prod(0)
    kept = weights > _NEGLIGIBLE / len(weights)
    return axis[chosen[:, kept]], weights[kept]


def _power(series: Array, exponent: int) -> Array:
    """Raises a power series to a whole power, cut to its own length."""
    whole = np.polynomial.polynomial.polypow(series, exponent, exponent)
    return np.pad(whole, (0, len(series)))[: len(series)]


def _sparse(r: int, depth: int) -> tuple[Array, Array]:
    """The rule of level e has 2 e + 1 nodes, and a point's levels add up to `depth` at most.

    The rules share only the node 0. So in the series over levels of the differences of weights, any
    other node has its own weight times t^e (1 - t).
    """
    each = [_gauss(2 * level + 1) for level in range(depth + 1)]
    options = [(0, 0.0, 1.0)] + [
        (level, axis[i], weight[i])
        for level, (axis, weight) in enumerate(each)
        for i in range(len(axis))
        if i != level
    ]
    levels, nodes, own = map(np.array, zip(*options, strict=True))
    chosen, spent, weights = np.zeros((0, 1), np.int16), np.zeros(1, int), np.ones(1)
    for _ in range(r):
        point, option = np.nonzero(spent[:, None] + levels <= depth)
        chosen = np.vstack([chosen[:, point], option.astype(np.int16)])
        spent, weights = spent[point] + levels[option], weights[point] * own[option]
    at_zero = np.diff([weight[len(weight) // 2] for _, weight in each], prepend=0)
    falling = np.pad([1.0, -1], (0, depth - 1))
    rest = [
        np.convolve(_power(falling, moved), _power(at_zero, r - moved))[: depth + 1].cumsum()
        for moved in range(min(r, depth) + 1)
    ]
    return nodes[chosen], weights * np.array(rest)[(chosen > 0).sum(0), depth - spent]


@functools.cache
def sizes_of(r: int) -> tuple[int, ...]:
    """The nodes of each rule, at most."""
    if r in _ORDERS:
        return tuple(order**r for order in _ORDERS[r])
    counts = (int(_power(np.fmax(2 * np.arange(e + 1), 1.0), r).sum()) for e in itertools.count(2))
    return next(counts), *itertools.takewhile(lambda count: count <= _MOST_NODES, counts)


def tolerance_of(r: int) -> float:
    """How closely two rules in a row must agree, in standard deviations of the factors.

    The finer one errs by a quarter of that or less.
    """
    return 1e-4 if r < 3 else 1e-3


@functools.lru_cache(maxsize=16)
def rule_of(r: int, level: int) -> tuple[Array, Array]:
    """Points `(r, nodes)`, and their weights over the normal density."""
    points, weights = _product(r, _ORDERS[r][level]) if r in _ORDERS else _sparse(r, level + 2)
    return points, weights * np.exp((points**2).sum(0) / 2)
