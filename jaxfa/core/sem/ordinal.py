"""Thresholds and polychoric correlations with their sampling covariances (Muthen, 1984).

A row's influence on a correlation depends only on its cell of that pair's table, so the variances
that DWLS needs come from the tables, without another pass over the rows.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, pick, special_functions
from jaxfa.core.numerics.normal_interval import density, share_below
from jaxfa.core.polychoric import FAR, Polychorics, margins_and_tables


class Ordinal(NamedTuple):
    """The statistics of ordinal items: of one group, or with an axis for the groups."""

    statistics: Tensor  # thresholds, then correlations
    variances: Tensor  # N times their sampling variances
    of_cuts: Tensor  # (thresholds, categories): a row's influence, by its answer
    of_pairs: Tensor  # (categories, categories, pairs)


def _cut_slopes(cuts: Tensor, others: Tensor, r: Tensor, scores: Tensor) -> Tensor:
    """The mean product of a pair's score and the score for each threshold of its first item."""
    xp = namespace(cuts)
    below = share_below((others - r * cuts[:, None]) / xp.sqrt(1 - r**2))
    change = density(cuts)[:, None] * xp.diff(below, axis=1, prepend=0, append=1)
    return (change * (scores[:-1] - scores[1:])).sum(1)


def marginal_cuts(margins: Tensor, squares: Tensor | None, size: int) -> tuple[Tensor, ...]:
    """Each item's thresholds, a row's influence on them by its answer, and N times their variances.

    `squares` are the margins by the squared sampling weights, if there are any.
    """
    xp, special, width = namespace(margins), special_functions(margins), margins.shape[-1]
    n_obs, counts = margins[0].sum(), margins[:, :size] @ np.tri(size).T
    present, found = counts[:, -1:], special.ndtri(counts[:, :-1] / counts[:, -1:])
    # An end category with no rows counts as half a row, so that its threshold stays finite.
    edge = xp.where(xp.isinf(found), -special.ndtri(0.5 / present), np.inf)
    cuts = xp.clip(found, -edge, edge)
    below, reach = special.ndtr(cuts), n_obs / present / density(cuts)
    of_cuts = (np.arange(width) <= np.arange(size - 1)[:, None]) - below[..., None]
    counted = xp.isfinite(found)[..., None] & (np.arange(width) < size)
    of_cuts = xp.where(counted, of_cuts * reach[..., None], 0)
    spread = below * (1 - below) * reach / density(cuts)
    if squares is not None:
        spread = xp.where(xp.isinf(found), spread, (of_cuts**2 * squares[:, None]).sum(-1) / n_obs)
    return cuts, of_cuts, spread


def described(
    found: Polychorics, squares: Tensor | None, items: Tensor, numbers: Tensor
) -> Ordinal:
    """Adds variances and influences to polychorics.

    The thresholds are those with these `numbers` of these `items`. `squares` are the
    `category_products` by the squared sampling weights, if there are any.
    """
    xp, (p, width), size = namespace(found.cor), found.margins.shape, len(found.chances)
    (first, second), n_obs = np.triu_indices(p, 1), found.margins[0].sum()
    of_margins, of_tables = (None, found.tables) if squares is None else margins_and_tables(squares)
    cuts, of_cuts, spread = marginal_cuts(found.margins, of_margins, size)

    real, r = found.chances > 1e-14, pick(found.cor.ravel(), first * p + second)
    chances = xp.where(real, found.chances, 1)
    score, shares = xp.where(real, found.slopes / chances, 0), found.tables / n_obs
    weighted, finite = (
        shares[:size, :size] * score / chances,
        xp.clip(found.thresholds, -FAR, FAR).T,
    )

    def through_cuts(own: Tensor, other: Tensor, cells: Tensor) -> Tensor:
        """A row's influence on a pair's score by way of one item's thresholds."""
        slopes = _cut_slopes(pick(finite, own), pick(finite, other), r, cells)
        return (slopes[:, None] * pick(of_cuts.transpose(1, 2, 0), own)).sum(0)

    of_pairs = (
        xp.pad(score, ((0, width - size), (0, width - size), (0, 0)))
        - through_cuts(first, second, weighted)[:, None]
        - through_cuts(second, first, weighted.swapaxes(0, 1))
    ) / (shares[:size, :size] * score**2).sum((0, 1))
    places, squared = items * (size - 1) + numbers, (of_tables * of_pairs**2).sum((0, 1)) / n_obs
    return Ordinal(
        xp.concatenate([pick(cuts.ravel(), places), r]),
        xp.concatenate([pick(spread.ravel(), places), squared]),
        pick(of_cuts.reshape(-1, width), places, 0),
        of_pairs,
    )


def row_influences(ordinal: Ordinal, codes: Tensor, items: Tensor) -> Tensor:
    """`(statistics, rows)`: how each row of one group moves each statistic.

    Their mean cross-products are Gamma.
    """
    xp, (width, _, n_pairs) = namespace(codes), ordinal.of_pairs.shape
    first, second = np.triu_indices(codes.shape[1], 1)
    whole = xp.where(xp.isnan(codes), width - 1, codes).astype(np.int32).T
    cuts = np.arange(len(items), dtype=np.int32)[:, None] * width + pick(whole, items, 0)
    cells = (pick(whole, first, 0) * width + pick(whole, second, 0)) * n_pairs
    pairs = cells + np.arange(n_pairs, dtype=np.int32)[:, None]
    return xp.concatenate(
        [pick(ordinal.of_cuts.ravel(), cuts), pick(ordinal.of_pairs.ravel(), pairs)]
    )
