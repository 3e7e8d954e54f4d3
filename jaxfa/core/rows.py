"""The rows of one dataset in blocks, so that sums over them take little memory for any N.

Each block belongs to one group. On a device the arrays are padded and the loops stop at the last
block in use, so a new number of rows compiles again only when it passes a power of two.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import power_of_two
from jaxfa.core import moments
from jaxfa.core.moments import SampleMoments
from jaxfa.core.namespace import Index, T, Tensor, for_loop, item_of, namespace, pick

_LEAST_ROWS = 512  # that a table is padded to
_LEAST_BLOCK, _BLOCK_CELLS = 64, 2**21


class RawRows(NamedTuple):
    """One table, with NaN where a value is missing."""

    values: Tensor  # (rows, columns)
    weights: (
        Tensor  # how many times each row counts; 0 in the padding. A population's can be negative
    )


class BlockIndex(NamedTuple):
    groups: Tensor  # of each block
    n_used: Tensor


class Clusters(NamedTuple):
    numbers: Tensor  # (blocks, rows): each row's
    room: Tensor  # as long as there can be numbers
    sources: Tensor  # (blocks of clusters, any): the numbers in use, dealt into blocks by group
    factors: Tensor  # likewise: G / (G - 1), for the G clusters of the group; 0 in the padding
    layout: BlockIndex


class RowDesign(NamedTuple):
    """How a survey drew the rows: see `survey.py`."""

    squares: Tensor  # (blocks, rows): the count, times the square of the sampling weight
    clusters: Clusters | None


class RowBlocks(NamedTuple):
    """A row that does not count is all NaN."""

    values: Tensor  # (blocks, rows, p)
    weights: Tensor  # (blocks, rows)
    layout: BlockIndex
    design: RowDesign | None = None


def padded_length(n_rows: int) -> int:
    return power_of_two(n_rows, _LEAST_ROWS)


def block_size(values: Tensor, width: int, n_groups: int) -> int:
    """The rows in a block, for work that holds `width` numbers a row.

    NumPy gains more from long blocks than XLA.
    """
    most = max(_BLOCK_CELLS // width, _LEAST_BLOCK)
    if isinstance(values, np.ndarray):
        return min(-(-len(values) // n_groups), most)
    return min(max(power_of_two(len(values) // (16 * n_groups)), _LEAST_BLOCK), power_of_two(most))


def in_blocks(
    rows: RawRows,
    codes: Tensor | None,
    n_groups: int,
    size: int,
    priority: Tensor | None = None,
    packed: bool = False,
) -> RowBlocks:
    """Cuts a table into blocks.

    `codes` give each row's group. Within one, rows are sorted by a `priority` below 2**26. If they
    are `packed`, no block is spent on rows that do not count.
    """
    xp, counted = namespace(*rows), rows.weights != 0
    values, numbers = xp.where(counted[:, None], rows.values, np.nan), xp.arange(len(counted))
    if codes is None and priority is None and not packed:
        n_blocks = -(-len(counted) // size)
        spare = n_blocks * size - len(counted)
        return RowBlocks(
            xp.pad(values, ((0, spare), (0, 0)), constant_values=np.nan).reshape(
                n_blocks, size, -1
            ),
            xp.pad(rows.weights, (0, spare)).reshape(n_blocks, size),
            BlockIndex(xp.zeros(n_blocks, int), xp.where(counted, numbers, 0).max() // size + 1),
        )
    codes = xp.where(counted, 0 if codes is None else codes, n_groups).astype(int)
    # One sort of whole numbers is several times as quick as an `argsort`.
    keys = (codes << 26 | (0 if priority is None else priority)) << 29 | numbers
    counts = (codes == np.arange(n_groups)[:, None]).sum(1)
    sources, filled, layout = dealt(xp.sort(keys) & (2**29 - 1), counts, size)
    return RowBlocks(
        xp.where(filled[..., None], pick(values, sources, 0), np.nan),
        xp.where(filled, pick(rows.weights, sources), 0),
        layout,
    )


def dealt(
    order: Tensor, counts: Tensor, size: int, n_blocks: int | None = None
) -> tuple[Tensor, Tensor, BlockIndex]:
    """Deals rows into blocks of one group each.

    `order` lists their numbers group by group. The result is the row for each place, whether the
    place has one, and the blocks' groups.
    """
    xp, needed = namespace(order, counts), -(-counts // size)
    ends = needed.cumsum()
    if xp is np:
        n_blocks = max(int(ends[-1]), 1)
    blocks = xp.arange(n_blocks or -(-len(order) // size) + len(counts) - 1)
    groups = (ends[:-1] <= blocks[:, None]).sum(1)
    within = (blocks - pick(ends - needed, groups))[:, None] * size + np.arange(size)
    sources = pick(order, pick(counts.cumsum() - counts, groups)[:, None] + within)
    return sources, within < pick(counts, groups)[:, None], BlockIndex(groups, ends[-1])


def sums_by_group(
    term: Callable[..., T], blocks: tuple[object, ...], layout: BlockIndex, by_group: object
) -> T:
    """The sums of `term(*a block, its group's part of by_group)`, with an axis for the groups.

    A block of rows that do not count must add zeros.
    """
    n_groups = len(jax.tree.leaves(by_group)[0])

    def of_block(number: Index) -> tuple[Index, T]:
        group = 0 if n_groups == 1 else layout.groups[number]
        return group, term(*item_of(blocks, number), item_of(by_group, group))

    if namespace(*jax.tree.leaves((blocks, by_group))) is np:
        totals = None
        for group, found in map(of_block, range(max(int(layout.n_used), 1))):
            if totals is None:
                totals = jax.tree.map(lambda part: np.zeros((n_groups, *np.shape(part))), found)
            for total, part in zip(jax.tree.leaves(totals), jax.tree.leaves(found), strict=True):
                total[group] += part
        return totals  # type: ignore[return-value]

    blocks, by_group = jax.tree.map(jnp.asarray, (blocks, by_group))
    of_block = jax.jit(of_block, inline=True)  # traced once, for its shapes and for the loop

    def add(number: Index, totals: T) -> T:
        group, found = of_block(number)
        if n_groups == 1:
            return jax.tree.map(jnp.add, totals, found)
        return jax.tree.map(lambda total, part: total.at[group].add(part), totals, found)

    shapes = jax.eval_shape(of_block, 0)[1]
    zeros = jax.tree.map(lambda shape: jnp.zeros((n_groups, *shape.shape)), shapes)
    return for_loop(layout.n_used, add, zeros)


def total(rows: RowBlocks, term: Callable[..., T], by_group: object) -> T:
    """`sums_by_group` of `term(values, weights, ...)`."""
    return sums_by_group(term, (rows.values, rows.weights), rows.layout, by_group)


def deviations(values: Tensor, centre: Tensor) -> Tensor:
    """The values less their centre, and zero where one is missing."""
    xp = namespace(values, centre)
    return xp.where(xp.isnan(values), 0, values - centre)


class Margins(NamedTuple):
    """The counts and means of each variable by itself, in each group."""

    sizes: Tensor  # (groups,)
    counts: Tensor  # (groups, p): the rows that have it
    mean: Tensor


def margins_of(rows: RowBlocks, n_groups: int) -> Margins:
    xp = namespace(rows.values)

    def term(values: Tensor, weights: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        parts = 1.0 * ~xp.isnan(values), deviations(values, np.zeros(()))
        return weights.sum(), *((weights[:, None] * part).sum(0) for part in parts)

    sizes, counts, sums = total(rows, term, np.zeros(n_groups))
    return Margins(sizes, counts, sums / xp.maximum(counts, 1e-300))


def variances_of(rows: RowBlocks, margins: Margins) -> Tensor:
    """`(groups, p)`: each variable's variance over all its values, with the divisor n - 1."""
    xp, counts = namespace(rows.values), margins.counts

    def term(values: Tensor, weights: Tensor, mean: Tensor) -> tuple[Tensor, ...]:
        centred = deviations(values, mean)
        return weights @ centred, weights @ centred**2

    sums, squares = total(rows, term, margins.mean)
    each = xp.stack([counts, sums, sums, squares], axis=-1).reshape(*counts.shape, 2, 2)
    return moments.from_sums(each, margins.mean[..., None], counts[..., None]).cov[..., 0, 0]


def moments_by_group(rows: RowBlocks, centre: Tensor, pairwise: bool = False) -> SampleMoments:
    """Each group's covariances and means.

    `centre` `(groups, p)` is near the means, which keeps the sums accurate.
    """
    xp = namespace(rows.values)

    def term(values: Tensor, weights: Tensor, centre: Tensor) -> Tensor:
        terms = moments.row_terms(values - centre, pairwise)
        return terms.T @ (terms * weights[:, None])

    finite = xp.isfinite(centre)
    sums = total(rows, term, xp.where(finite, centre, 0))
    found = moments.from_sums(sums, centre, sums[:, 0, :1])
    return found._replace(cov=xp.where(finite[..., None], found.cov, np.nan))
