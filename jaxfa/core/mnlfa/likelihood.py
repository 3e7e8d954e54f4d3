"""The likelihood of one dataset: exact for continuous items, and by quadrature for ordinal ones.

People run along the last axis of every array. Items and terms are standardised, and the factors
have mean 0 and variance 1 at the terms' means; `units.py` returns to the user's scales.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.core.mnlfa.probit import log_chance_between
from jaxfa.core.mnlfa.shape import Parts, Shape
from jaxfa.core.namespace import SomeTensor, T, Tensor, for_loop, item_of, namespace
from jaxfa.core.numerics.small import inverses_and_logdets, product

_FAR = 1e4  # stands for an infinite threshold
_AT_ONCE = 16  # items in one product


class Block(NamedTuple):
    """Some people of one dataset. Padding has the weight 0."""

    items: Tensor  # (p, n): 0 where missing; a category's code if ordinal
    observed: Tensor  # (p, n)
    design: Tensor  # (1 + terms, n)
    weights: Tensor  # (n,): they sum to 1 over all blocks


class People(NamedTuple):
    blocks: Block  # with an axis for the blocks in front
    n_blocks: Tensor  # that hold anyone
    origin: Tensor  # see `Units.origin`


class Dataset(NamedTuple):
    """What all the blocks of a dataset share."""

    origin: Tensor
    unmatched: Tensor  # (p, 1 + terms): terms that an item's intercept does not depend on
    offset: Tensor  # (k,): how far each factor's grid is moved, in steps


def correlation_root(partial: SomeTensor, k: int) -> SomeTensor:
    """`(k, k, ...)` Cholesky factors from any values of Fisher's z of partial correlations."""
    xp, root = namespace(partial), []
    pair = dict(zip(itertools.combinations(range(k), 2), partial, strict=True))
    zero = xp.zeros(partial.shape[1:])
    for i in range(k):
        row, rest = [], zero + 1
        for j in range(i):
            row.append(xp.tanh(pair[j, i]) * rest)
            rest = rest / xp.cosh(pair[j, i])
        root.append(xp.stack([*row, rest] + [zero] * (k - 1 - i)))
    return xp.stack(root)


def person_values(
    shape: Shape, point: Tensor, design: Tensor, data: Dataset
) -> tuple[Parts[Tensor], Tensor]:
    """Each person's parameters, and the thresholds."""
    coefficients, steps = shape.unpack(point)
    parts = shape.split(coefficients)
    # Centring the factors moves part of a loading's effect into the intercept. Where the
    # intercept has no such term, that part is added here, so the model stays the user's.
    centre = -parts.factor_mean[:, 1:] @ data.origin
    moved = shape.by_item(parts.loading * centre[shape.factor_of, None])
    coefficients = jnp.concatenate([parts.intercept + data.unmatched * moved, *parts[1:]])
    return shape.split(coefficients @ design), thresholds_from(steps)


def thresholds_from(steps: SomeTensor) -> SomeTensor:
    """The first threshold, and the logs of the gaps after it."""
    xp = namespace(steps)
    return xp.cumsum(xp.concatenate([steps[..., :1], xp.exp(steps[..., 1:])], axis=-1), axis=-1)


def _by_factor(shape: Shape, loadings: Tensor) -> jax.Array:
    """`(k, p, n)`: each person's loadings as a matrix, with zeros where there is none."""
    if tuple(shape.item_of) == tuple(range(shape.n_items)):
        return jnp.multiply(loadings, np.eye(shape.n_factors)[:, shape.factor_of, None])
    rows = dict(zip(shape.loadings, loadings, strict=True))
    zero = jnp.zeros(loadings.shape[1:])
    items, factors = range(shape.n_items), range(shape.n_factors)
    return jnp.stack([jnp.stack([rows.get((i, f), zero) for i in items]) for f in factors])


def _continuous(shape: Shape, own: Parts[Tensor], block: Block) -> tuple[Tensor, Tensor]:
    """Woodbury's identity, with a precision of zero for what is missing."""
    k = shape.n_factors
    loadings = _by_factor(shape, own.loading)
    gaps = block.items - own.intercept - (loadings * own.factor_mean[:, None]).sum(0)
    precision = jnp.exp(-own.log_residual_variance) * block.observed
    root = jnp.exp(own.factor_log_variance / 2)[:, None] * correlation_root(
        own.factor_correlation, k
    )
    weighted = loadings * precision
    inner = product(root.swapaxes(0, 1), product(product(weighted, loadings.swapaxes(0, 1)), root))
    pull = (root * (weighted * gaps).sum(1)[:, None]).sum(0)
    inner = inner + np.eye(k)[..., None]
    inverse, logdet = (1 / inner, jnp.log(inner[0, 0])) if k == 1 else inverses_and_logdets(inner)
    standard = (inverse * pull).sum(1)
    factors = (root * standard).sum(1)
    # As sums of squares, which keep their digits while a residual variance goes to zero.
    residuals = gaps - (loadings * factors[:, None]).sum(0)
    of_items = (block.observed * own.log_residual_variance + precision * residuals**2).sum(0)
    return of_items + logdet + (standard**2).sum(0), own.factor_mean + factors


def _factor_logs(
    shape: Shape, own: Parts[Tensor], cuts: Tensor, block: Block, factor: int, nodes: Tensor
) -> Tensor:
    """`(nodes, n)`: the log likelihood of the answers to one factor's items, at its `nodes`."""
    total = jnp.zeros(nodes.shape)
    for is_ordinal in (True, False):
        members = np.flatnonzero((shape.factor_of == factor) & (shape.is_ordinal == is_ordinal))
        for first in range(0, len(members), _AT_ONCE):
            rows = members[first : first + _AT_ONCE]
            scale = jnp.exp(-own.log_residual_variance[rows] / 2)
            shift = (own.loading[rows] * scale)[:, None] * nodes
            items = _Items(
                block.items[rows], block.observed[rows] > 0, own.intercept[rows], scale, shift
            )
            if is_ordinal:
                total += _ordinal_logs(items, cuts[rows], np.array(shape.categories)[rows])
            else:
                total += _normal_logs(items)
    return total


class _Items(NamedTuple):
    """Some items of one factor, `(items, n)`."""

    answers: Tensor
    seen: Tensor
    intercept: Tensor
    scale: Tensor  # 1 over the residual standard deviation
    shift: Tensor  # (items, nodes, n): what the factor adds, in those deviations

    def standard(self, values: Tensor) -> Tensor:
        return ((values - self.intercept) * self.scale)[:, None]


def _normal_logs(items: _Items) -> Tensor:
    logs = jnp.log(items.scale)[:, None] - (items.standard(items.answers) - items.shift) ** 2 / 2
    return jnp.where(items.seen[:, None], logs, 0).sum(0)


def _ordinal_logs(items: _Items, cuts: Tensor, categories: Tensor) -> Tensor:
    numbers = np.arange(cuts.shape[1])[:, None, None]

    def edge(number: Tensor, beyond: float) -> Tensor:
        """The threshold of this number, in standard units; `beyond` where there is none."""
        cut = jnp.where(number == numbers, cuts.T[..., None], 0).sum(0)
        exists = items.seen & (number >= 0) & (number < categories[:, None] - 1)
        return jnp.where(exists[:, None], items.standard(cut), beyond) - items.shift

    return log_chance_between(edge(items.answers - 1, -_FAR), edge(items.answers, _FAR))


def _axis(shape: Shape, n_nodes: int, offset: Tensor) -> Tensor:
    points, step = np.linspace(-shape.edge, shape.edge, n_nodes, retstep=True)
    return points[:, None] + step * offset


def _by_quadrature(
    shape: Shape, own: Parts[Tensor], cuts: Tensor, block: Block, offset: Tensor
) -> tuple[Tensor, Tensor]:
    """An even grid on each standardised factor. Items have one factor, so only weights are 2-D."""
    grid = _axis(shape, shape.n_nodes, offset[:, None, None])
    sd = jnp.exp(own.factor_log_variance / 2)
    nodes = own.factor_mean[:, None] + sd[:, None] * grid
    logs = jnp.stack([_factor_logs(shape, own, cuts, block, *pair) for pair in enumerate(nodes)])
    peaks = lax.stop_gradient(logs.max(1))
    chances = jnp.exp(logs - peaks[:, None])
    if shape.n_factors == 1:
        prior = jnp.exp(-(grid**2) / 2)
        margins = chances * prior / prior.sum()
    else:
        (z,) = own.factor_correlation
        first, second = grid
        apart = (first[:, None] * jnp.cosh(z) - second * jnp.sinh(z)) ** 2
        prior = jnp.exp(-(apart + second**2) / 2)
        joint = chances[0][:, None] * chances[1] * prior / prior.sum((0, 1))
        margins = jnp.stack([joint.sum(1), joint.sum(0)])
    total = margins[0].sum(0) + 1e-300
    expected = own.factor_mean + sd * (margins * grid).sum(1) / total
    return -2 * (jnp.log(total) + peaks.sum(0)), expected


def _by_residuals(
    shape: Shape, own: Parts[Tensor], cuts: Tensor, block: Block, offset: Tensor
) -> tuple[Tensor, Tensor]:
    """Integrates over the first factor and the second's residual.

    That is for two factors that are nearly one, whose ridge would fall between the nodes of a grid.
    """
    (z,), sd = own.factor_correlation, jnp.exp(own.factor_log_variance / 2)
    first = _axis(shape, shape.n_nodes, offset[0])[:, None]
    residual = _axis(shape, shape.n_residual_nodes, offset[1])
    grids = first, first * jnp.tanh(z) + residual / jnp.cosh(z)
    prior = -(first**2 + residual**2) / 2
    logs = prior - jnp.log(jnp.exp(prior).sum())
    for factor, grid in enumerate(grids):
        nodes = own.factor_mean[factor] + sd[factor] * grid
        flat = _factor_logs(shape, own, cuts, block, factor, nodes.reshape(-1, len(z)))
        logs += flat.reshape(nodes.shape)
    peak = lax.stop_gradient(logs.max((0, 1)))
    joint = jnp.exp(logs - peak)
    total = joint.sum((0, 1))
    standard = jnp.stack([(joint * grid).sum((0, 1)) for grid in grids]) / total
    return -2 * (jnp.log(total) + peak), own.factor_mean + sd * standard


def each_person(shape: Shape, point: Tensor, block: Block, data: Dataset) -> tuple[Tensor, Tensor]:
    """-2 log L without its constants, and the expected factors `(k, n)` given the answers."""
    own, cuts = person_values(shape, point, block.design, data)
    if shape.n_cuts:
        integrate = _by_residuals if shape.n_residual_nodes else _by_quadrature
        return integrate(shape, own, cuts, block, data.offset)
    return _continuous(shape, own, block)


def block_deviance(shape: Shape, point: Tensor, block: Block, data: Dataset) -> Tensor:
    return (each_person(shape, point, block, data)[0] * block.weights).sum()


def over_blocks(function: Callable[..., T], blocks: object, n_blocks: Tensor) -> T:
    """The sum over the blocks that hold anyone, so that padding costs nothing."""
    compiled = jax.jit(lambda i: function(item_of(blocks, i)), inline=True)  # traced only once
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compiled, jnp.zeros((), int)))
    return for_loop(n_blocks, lambda i, total: jax.tree.map(jnp.add, total, compiled(i)), zeros)
