"""Spearman's correlations of weighted rows. Tied values share their mean rank."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick, written


def order_codes(columns: Tensor) -> Tensor:
    """Whole numbers below n that are ordered, and tied, as each row of `(p, n)` values is."""
    if isinstance(columns, np.ndarray):
        order, codes = columns.argsort(axis=1), np.empty(columns.shape, np.int32)
        rising = np.take_along_axis(columns, order, 1)
        steps = np.diff(rising, prepend=rising[:, :1]) > 0
        np.put_along_axis(codes, order, steps.cumsum(1), 1)
        return codes
    # XLA sorts whole numbers by themselves several times as quickly as anything else.
    bits = lax.bitcast_convert_type(jnp.abs(columns), np.int64)
    keys = jnp.where(columns < 0, -bits, bits)
    return jax.vmap(jnp.searchsorted)(jnp.sort(keys, stable=False), keys)


def _centred_ranks(codes: Tensor, weights: Tensor, size: int) -> Tensor:
    """Each of the `(p, n)` codes' variables has its own weights for the rows."""
    cells = codes + size * np.arange(len(codes), dtype=np.int32)[:, None]
    if isinstance(weights, np.ndarray):
        counts = np.bincount(cells.ravel(), weights.ravel(), len(codes) * size).reshape(-1, size)
        below = counts.cumsum(1)
    else:
        cells, weights = lax.optimization_barrier((cells, weights))  # fused, the scatter is slow
        flat = jnp.zeros(len(codes) * size).at[cells].add(weights, mode="promise_in_bounds")
        counts = flat.reshape(-1, size)  # type: ignore[assignment]
        below = _running_sums(counts)  # type: ignore[assignment]
    return pick((below - (counts + below[:, -1:]) / 2).ravel(), cells)


def _running_sums(counts: Tensor) -> Tensor:
    """Products with a small triangle are far quicker in XLA than `cumsum`."""
    p, size = counts.shape
    if size <= 32:
        return counts @ np.tri(size).T
    within = jnp.pad(counts, ((0, 0), (0, -size % 16))).reshape(p, -1, 16) @ np.tri(16).T
    before = _running_sums(within[..., -1]) - within[..., -1]
    return (within + before[..., None]).reshape(p, -1)[:, :size]


def spearman(codes: Tensor, weights: Tensor, size: int) -> Tensor:
    """The rank correlations of complete rows, from their `order_codes`, which are below `size`."""
    xp = namespace(codes, weights)
    ranks = _centred_ranks(codes, xp.broadcast_to(weights, codes.shape), size)
    products = ranks * weights @ ranks.T
    return products / xp.sqrt(diagonal(products) * diagonal(products)[:, None])


def spearman_of_tables(products: Tensor) -> Tensor:
    """Pairwise rank correlations from `polychoric.category_products`.

    That is far quicker for items with few categories.
    """
    xp, size = namespace(products), products.shape[1]
    counts = products.sum(3)  # (p, c, p): of each item's categories, on the rows of each pair
    below_less_above = np.sign(np.subtract.outer(np.arange(size), np.arange(size)))
    ranks = 1.0 * below_less_above @ counts
    spread = (counts * ranks**2).sum(1)
    crossed = (products * ranks[..., None] * ranks.transpose(2, 0, 1)[:, None]).sum((1, 3))
    return crossed / xp.sqrt(spread * spread.T)


def pairwise_spearman(codes: Tensor, observed: Tensor, weights: Tensor, size: int) -> Tensor:
    """Each pair is ranked on its own rows, as in R. A turn takes the pairs at one distance."""
    xp, p = namespace(codes, weights), len(codes)
    variables, counted = np.arange(p), xp.where(observed, weights, 0)

    def correlate(turn: Index, by_distance: Tensor) -> Tensor:
        partners = (variables + turn + 1) % p
        shared = xp.where(pick(observed, partners, 0), counted, 0)
        own, other = (_centred_ranks(x, shared, size) for x in (codes, pick(codes, partners, 0)))
        weighted = shared * own
        spread = (weighted * own).sum(1) * (shared * other * other).sum(1)
        return written(by_distance, turn + 1, (weighted * other).sum(1) / xp.sqrt(spread))

    by_distance = for_loop(p // 2, correlate, xp.ones((p // 2 + 1, p)))
    first, second = np.minimum.outer(variables, variables), np.maximum.outer(variables, variables)
    apart = second - first
    cells = np.where(apart <= p // 2, apart * p + first, (p - apart) * p + second)
    return pick(by_distance.ravel(), cells)
