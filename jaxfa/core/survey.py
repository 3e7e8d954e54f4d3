"""Sampling weights and clusters, and the covariances of sums over rows that have them.

A row has a count, which says how often a resample holds it, and a sampling weight. Estimates weigh
it by their product. A sum's variance grows with the count, but with the square of the weight.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core import rows as blocks
from jaxfa.core.namespace import Index, Tensor, for_loop, item_of, namespace, pick, places_of
from jaxfa.core.rows import BlockIndex, Clusters, RowBlocks, RowDesign

_CLUSTERS_AT_ONCE = 64


def cluster_numbers(labels: Tensor, groups: Tensor | None, used: Tensor) -> Tensor:
    """Below the number of rows, group by group. A cluster that spans groups is one in each."""
    xp = namespace(labels)
    keys = [xp.where(used, key, np.inf) for key in (labels, groups) if key is not None]
    order = xp.lexsort(keys)
    changes = sum(key[order][1:] != key[order][:-1] for key in keys)
    numbers = xp.pad(xp.cumsum(changes > 0), (1, 0))
    numbers = _added(xp.zeros(len(order)), order, 1.0 * numbers)
    return xp.where(xp.isfinite(labels), numbers, np.nan)


def _added(totals: Tensor, places: Tensor, parts: Tensor) -> Tensor:
    if isinstance(totals, jax.Array):
        return totals.at[places].add(parts, mode="promise_in_bounds")
    np.add.at(totals, places, parts)
    return totals


def designed(rows: RowBlocks, n_groups: int, weighted: bool, n_clusters: int | None) -> RowBlocks:
    """Takes the weights and clusters out of the blocks' last columns, and applies them.

    Clusters must be `cluster_numbers` below `n_clusters`. Each group's weights are scaled to sum to
    its number of rows. If some cannot be used, or a group has a single cluster, the values become
    infinite, so that the dataset is refused.
    """
    xp, counts, groups = namespace(rows.values), rows.weights, rows.layout.groups
    p, counted = rows.values.shape[-1] - weighted - (n_clusters is not None), counts != 0
    members = 1.0 * (groups == np.arange(n_groups)[:, None])
    weights, sound, clusters = 1.0 * counted, xp.array(True), None
    if weighted:
        given = xp.where(counted, rows.values[..., p], 0)
        usable = (given >= 0) & xp.isfinite(given)
        given = xp.where(usable, given, 1)
        totals = members @ (counts * given).sum(-1)
        scale = members @ counts.sum(-1) / xp.where(totals > 0, totals, 1)
        sound = usable.all() & ((totals > 0) | (scale == 0)).all()
        weights = xp.where(sound, given * pick(scale, groups)[:, None], weights)
    if n_clusters is not None:
        labels = rows.values[..., -1]
        numbers = xp.where(xp.isfinite(labels), labels, 0).astype(np.int32)
        clusters, n_each = _clusters(numbers, counts, groups, n_groups, n_clusters)
        sound &= (xp.isfinite(labels) | ~counted).all() & (n_each != 1).all()
    values = xp.where(sound | ~counted[..., None], rows.values[..., :p], np.inf)
    design = RowDesign(counts * weights**2, clusters)
    return RowBlocks(values, counts * weights, rows.layout, design)


def _clusters(
    numbers: Tensor, counts: Tensor, groups: Tensor, n_groups: int, size: int
) -> tuple[Clusters, Tensor]:
    """Deals clusters into blocks, and counts those of each group.

    All the rows of a cluster have the same count.
    """
    xp = namespace(numbers)
    size = int(numbers.max()) + 1 if xp is np else size
    parts = xp.stack([xp.ones_like(counts), counts, groups[:, None] + 0 * counts], axis=-1)
    parts = (parts * (counts != 0)[..., None]).reshape(-1, 3)
    n_rows, *sums = _added(xp.zeros((size, 3)), numbers.ravel(), parts).T
    count, group = (part / xp.maximum(n_rows, 1) for part in sums)
    members = (group == np.arange(n_groups)[:, None]) & (n_rows > 0)
    order = places_of(n_rows > 0)
    sources, filled, layout = blocks.dealt(order, members.sum(1), _CLUSTERS_AT_ONCE)
    n_each = (1.0 * members) @ count
    factors = pick(n_each / xp.maximum(n_each - 1, 1), layout.groups)[:, None] * filled
    return Clusters(numbers, xp.zeros(size), sources, factors, layout), n_each


def unclustered(rows: RowBlocks) -> RowBlocks:
    return rows._replace(design=rows.design and rows.design._replace(clusters=None))


def squared_weights(rows: RowBlocks) -> Tensor:
    """What each row's square counts for in the variance of a sum, clusters aside."""
    return rows.weights if rows.design is None else rows.design.squares


def sum_of_squares(terms: Tensor, design: RowDesign | None) -> Tensor:
    """N times `spread`, for one term of each of a single group's rows, block after block."""
    if design is None:
        return (terms**2).sum()
    terms, clusters = terms * design.squares.ravel() ** 0.5, design.clusters
    if clusters is None:
        return (terms**2).sum()
    sums = _added(namespace(terms).zeros_like(clusters.room), clusters.numbers.ravel(), terms)
    return (sums**2).sum() * clusters.factors.max()


def spread(
    rows: RowBlocks,
    term: Callable[..., Tensor],
    by_group: object,
    sizes: Tensor,
    diagonal_only: bool = False,
    stacks: tuple[Tensor, ...] | None = None,
) -> Tensor:
    """N times the covariances, about zero, of the weighted means of some terms in each group.

    `term(a block's values, its group's part of by_group)` is `(terms, rows)`. It gets a block of
    each of the `stacks` in place of the values, if there are any.
    """
    stacks, design = stacks or (rows.values,), rows.design
    reach = squared_weights(rows) ** 0.5

    def reached(reach: Tensor, *arguments: object) -> Tensor:
        return term(*arguments) * reach

    def products(terms: Tensor) -> Tensor:
        return (terms**2).sum(-1) if diagonal_only else terms @ terms.T

    if design is None or design.clusters is None:
        found = blocks.sums_by_group(
            lambda *arguments: products(reached(*arguments)),
            (reach, *stacks),
            rows.layout,
            by_group,
        )
    else:
        own = design.clusters
        sums = _cluster_sums(reached, (reach, *stacks), rows.layout, by_group, own)
        found = blocks.sums_by_group(
            lambda sources, factors, _: products(pick(sums, sources, 0).T * factors**0.5),
            (own.sources, own.factors),
            own.layout,
            sizes,
        )
    return found / sizes.reshape(-1, *[1] * (found.ndim - 1))


def _cluster_sums(
    term: Callable[..., Tensor],
    stacks: tuple[Tensor, ...],
    layout: BlockIndex,
    by_group: object,
    clusters: Clusters,
) -> Tensor:
    """`(clusters, terms)`."""
    xp = namespace(*jax.tree.leaves((stacks, by_group)))
    stacks, by_group = jax.tree.map(xp.asarray, (stacks, by_group))

    def of_block(number: Index) -> Tensor:
        return term(*item_of(stacks, number), item_of(by_group, layout.groups[number])).T

    if xp is jnp:
        of_block = jax.jit(of_block, inline=True)  # traced once, for its shape and for the loop
    width = (of_block(0) if xp is np else jax.eval_shape(of_block, 0)).shape[1]

    def add(number: Index, sums: Tensor) -> Tensor:
        return _added(sums, clusters.numbers[number], of_block(number))

    return for_loop(layout.n_used, add, xp.zeros((len(clusters.room), width)))
