"""Two-step polychoric correlations: thresholds from the margins, then ML for each pair.

The solver works on z = atanh(r). The bivariate normal probabilities are never computed afresh:
each step adds the integral of their density from the last z to the next. That is cheap, and
stays accurate as r nears 1, where a fixed rule of quadrature fails.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Tensor, namespace, pick, special_functions, while_loop

LARGEST = 0.9999
FAR = 10.0  # stands for an infinite threshold
_LONGEST_STEP, _TOLERANCE, _MAX_STEPS = 0.5, 1e-7, 80
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TINY = 1e-10  # a probability that the integrals no longer resolve


class Polychorics(NamedTuple):
    """The estimates for items with c categories.

    Pairs are in the order of `triu_indices`, along the last axis.
    """

    cor: Tensor  # NaN for a pair that does not vary on its shared rows
    thresholds: Tensor  # (p, c - 1); infinite beside an end category that has no rows
    margins: Tensor  # (p, c), or with one more count, of the missing values
    tables: Tensor  # (c, c, pairs), likewise
    chances: Tensor  # (c, c, pairs): of each cell, at the estimates
    slopes: Tensor  # their derivatives by r


class _Pairs(NamedTuple):
    counts: Tensor  # (c, c, pairs)
    independent: Tensor  # the cells' probabilities at r = 0
    apart: Tensor  # (c - 1, c - 1, pairs): (h - k)^2 / 8 at each pair of thresholds
    together: Tensor  # (h + k)^2 / 8


class _NewtonState(NamedTuple):
    z: Tensor
    excess: Tensor  # (c - 1, c - 1, pairs): the distribution function, less its value at r = 0
    move: Tensor
    low: Tensor
    high: Tensor
    done: Tensor
    steps: Tensor


def category_products(
    codes: Tensor, weights: Tensor, size: int, incomplete: bool, whole: bool = True
) -> Tensor:
    """`(p, c, p, c)`: the weight of the rows that have each two categories together.

    `codes` are below `size`, or NaN. If they are `incomplete`, NaN is one more category. Sampling
    weights are not `whole`.
    """
    xp, width = namespace(codes), size + incomplete
    if xp is np:  # nor are the weights that stand for a population
        whole = bool((weights == weights.clip(0, 255) // 1).all())
    # Sums of whole numbers this small are exact in float32, at half the cost.
    kind = np.float32 if whole else np.float64
    marks = xp.where(xp.isnan(codes), size, codes)[..., None] == np.arange(width)
    marks = marks.reshape(len(codes), -1).astype(kind)
    weighted = marks.T * weights.astype(kind)
    products = weighted @ marks if xp is np else jnp.matmul(weighted, marks, precision="highest")
    return products.astype(float).reshape(codes.shape[1], width, -1, width)


def margins_and_tables(products: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts `category_products` into the `margins` and `tables` of `Polychorics`."""
    p, width = products.shape[:2]
    first, second = np.triu_indices(p, 1)
    by_pair = products.transpose(1, 3, 0, 2).reshape(width, width, p * p)
    margins = diagonal(products.reshape(p * width, -1)).reshape(p, width)
    return margins, pick(by_pair, first * p + second)


def polychorics(products: Tensor, size: int) -> Polychorics:
    """Estimates thresholds and correlations from `category_products`.

    A category without rows has no width, so it changes nothing.
    """
    xp, p = namespace(products), len(products)
    (first, second), (margins, tables) = np.triu_indices(p, 1), margins_and_tables(products)
    below = margins[:, :size] @ np.tri(size).T
    thresholds = special_functions(below).ndtri(below[:, :-1] / below[:, -1:])
    pairs, varies = _pairs_of(thresholds, tables[:size, :size])
    zero, edge = xp.zeros(len(first)), xp.full(len(first), np.arctanh(LARGEST))
    state = _NewtonState(zero, 0 * pairs.apart, zero, -edge, edge, ~varies, xp.zeros(()))
    state = while_loop(
        lambda state: ~state.done.all() & (state.steps < _MAX_STEPS),
        lambda state: _newton_step(state, pairs),
        state,
    )
    z, cells = xp.where(varies, state.z + state.move, np.nan), np.full((p, p), len(first))
    cells[first, second] = cells[second, first] = np.arange(len(first))
    return Polychorics(
        pick(xp.append(xp.tanh(z), 1), cells),
        thresholds,
        margins,
        tables,
        pairs.independent + _by_cell(state.excess),
        _by_cell(_density(pairs, xp.exp(2 * z))) * xp.cosh(z) ** 2,
    )


def _by_cell(corners: Tensor) -> Tensor:
    """Turns cumulative values at the pairs of thresholds into those of the cells between them."""
    wide = namespace(corners).pad(corners, [(1, 1), (1, 1), (0, 0)])
    return wide[1:, 1:] - wide[1:, :-1] - wide[:-1, 1:] + wide[:-1, :-1]


def _density(pairs: _Pairs, growth: Tensor) -> Tensor:
    """The derivative of the distribution function by z, where `growth` is exp(2z)."""
    xp = namespace(growth)
    exponent = pairs.apart * (1 + growth) + pairs.together * (1 + 1 / growth)
    return xp.exp(-exponent) * (xp.sqrt(growth) / (np.pi * (1 + growth)))


def _newton_step(state: _NewtonState, pairs: _Pairs) -> _NewtonState:
    xp = namespace(state.z)
    nodes = xp.exp(2 * state.z + state.move * (1 + _NODES[:, None]))[:, None, None]
    # XLA is several times as quick at this as at a sum along the axis.
    area = sum(_density(pairs, nodes) * _WEIGHTS[:, None, None, None])
    excess = state.excess + state.move / 2 * area
    z = state.z + state.move
    growth = xp.exp(2 * z)
    slope = _density(pairs, growth)
    bend = slope * (
        (1 - growth) / (1 + growth) - 2 * (pairs.apart * growth - pairs.together / growth)
    )
    chance, first, second = pairs.independent + _by_cell(excess), _by_cell(slope), _by_cell(bend)
    # Far in a tail the probability falls as fast as its derivative, which keeps its digits.
    tail = xp.where(first != 0, second / xp.where(first != 0, first, 1), 0)
    ratio = xp.where(chance > _TINY, first / chance, tail)
    curve = xp.where(chance > _TINY, ratio**2 - second / chance, 2 * abs(tail))
    score, curvature = ((pairs.counts * part).sum((0, 1)) for part in (ratio, curve))
    target, low, high = bracketed_step(z, score, curvature, state.low, state.high)
    move = xp.where(state.done, 0, target - z)
    return _NewtonState(z, excess, move, low, high, ~(abs(move) > _TOLERANCE), state.steps + 1)


def bracketed_step(
    z: Tensor, score: Tensor, curvature: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes Newton's step inside a bracket of the maximum, and returns the narrowed bracket too."""
    xp = namespace(z, score)
    low, high = xp.where(score > 0, z, low), xp.where(score > 0, high, z)
    newton = xp.where(curvature > 0, score / curvature, xp.where(score > 0, 1, -1))
    target = z + xp.clip(newton, -_LONGEST_STEP, _LONGEST_STEP)
    return xp.where((low <= target) & (target <= high), target, (low + high) / 2), low, high


def _pairs_of(thresholds: Tensor, counts: Tensor) -> tuple[_Pairs, Tensor]:
    """What the likelihood needs of each pair of items, and whether both vary on its rows."""
    xp, (first, second) = namespace(counts), np.triu_indices(len(thresholds), 1)
    finite = xp.clip(xp.nan_to_num(thresholds), -FAR, FAR).T
    shares = xp.diff(special_functions(finite).ndtr(finite), axis=0, prepend=0, append=1)
    h, k = pick(finite, first)[:, None], pick(finite, second)
    in_rows, in_columns = counts.sum(1) > 0, counts.sum(0) > 0
    pairs = _Pairs(
        _without_empty_cells(counts, in_rows, in_columns),
        pick(shares, first)[:, None] * pick(shares, second),
        (h - k) ** 2 / 8,
        (h + k) ** 2 / 8,
    )
    return pairs, (in_rows.sum(0) > 1) & (in_columns.sum(0) > 1)


def _without_empty_cells(counts: Tensor, in_rows: Tensor, in_columns: Tensor) -> Tensor:
    """A 2 x 2 table with an empty cell would give r = 1: move half a row into it, margins kept."""
    square = (in_rows.sum(0) == 2) & (in_columns.sum(0) == 2)
    row_signs, column_signs = (
        present * (3 - 2 * present.cumsum(0)) for present in (in_rows, in_columns)
    )
    signs = row_signs[:, None] * column_signs
    towards = namespace(counts).sign((signs * (counts == 0)).sum((0, 1))) * square
    return counts + 0.5 * towards * signs


def scaled_like(cov: Tensor, cor: Tensor) -> Tensor:
    """Correlations of any kind, with the variances of `cov`. A constant variable gets zeros."""
    sd = namespace(cov).sqrt(diagonal(cov))
    scale = sd[..., None] * sd[..., None, :]
    return namespace(cov).where(scale == 0, 0, cor * scale)
