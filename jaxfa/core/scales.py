"""Alpha and the statistics of items, for many keyed scales at once."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, diagonal
from jaxfa.core import moments
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.rows import BlockIndex, RawRows, RowBlocks
from jaxfa.core.saturated import RowReading
from jaxfa.core.screen import ASYMMETRY, correlations
from jaxfa.core.status import Status
from jaxfa.core.summaries import Readout

_CANCELLED = 1e-13  # a variance this far below those that it was summed from is rounding error
_BLOCK_ROWS = 128  # whose products fit a core's cache
FIELDS = ("alpha", "alpha_standardized", "item_rest", "alpha_if_dropped")


class KeyMatrix(NamedTuple):
    signs: Tensor  # (scales, p): 1, -1 for a reversed item, or 0
    entries: Tensor  # the places in `signs`, flattened, of each scale's items in turn


class ScaleEstimate(NamedTuple):
    alpha: Tensor  # (scales,)
    alpha_standardized: Tensor
    item_rest: Tensor  # (entries,)
    alpha_if_dropped: Tensor
    variances: Tensor  # (p,)
    status: Tensor
    n_obs: Tensor


def alpha(n_items: Tensor | int, variance_share: Tensor | float) -> Tensor:
    """Cronbach's alpha, from the items' summed variances over the variance of their sum.

    A single item has none.
    """
    xp = namespace(n_items, variance_share)
    return n_items / xp.where(n_items > 1, n_items - 1.0, np.nan) * (1 - variance_share)


def with_sums(cov: Tensor, signs: Tensor) -> Tensor:
    """`(..., scales, p)`: each keyed item's covariance with its scale's sum; 0 for other items.

    A covariance that is unknown spoils only the scales that have both its items.
    """
    xp = namespace(cov, signs)
    known = xp.isfinite(cov)
    covariances = xp.where(xp.abs(signs) @ ~known > 0, np.nan, signs @ xp.where(known, cov, 0))
    return xp.where(signs != 0, signs * covariances, 0)


def _positive(variance: Tensor, parts: Tensor) -> Tensor:
    return namespace(variance).where(variance > _CANCELLED * parts, variance, np.nan)


def scale_alphas(cov: Tensor, signs: Tensor) -> Tensor:
    xp = namespace(cov, signs)
    own = xp.where(signs != 0, diagonal(cov)[..., None, :], 0).sum(-1)
    return alpha((signs != 0).sum(-1), own / _positive(with_sums(cov, signs).sum(-1), own))


def _estimate(
    cov: Tensor, cor: Tensor, keys: KeyMatrix, status: Tensor, n_obs: Tensor
) -> ScaleEstimate:
    """A constant item refuses nothing: what it leaves undefined is NaN."""
    xp, signs, variances = namespace(cov), keys.signs, diagonal(cov)
    shared, own = with_sums(cov, signs), xp.where(signs != 0, variances, 0)
    all_own = own.sum(-1, keepdims=True)
    rest = _positive(shared.sum(-1, keepdims=True) - 2 * shared + own, all_own)
    sd = xp.sqrt(xp.where(variances > 0, variances, np.nan))
    item_rest = (shared - own) / (xp.sqrt(rest) * sd)
    dropped = alpha((signs != 0).sum(-1, keepdims=True) - 1, (all_own - own) / rest)
    return ScaleEstimate(
        scale_alphas(cov, signs),
        scale_alphas(cor, signs),
        pick(item_rest.ravel(), keys.entries),
        pick(dropped.ravel(), keys.entries),
        variances,
        status,
        n_obs,
    )


def of_matrix(cov: Tensor, n_obs: Tensor, keys: KeyMatrix) -> ScaleEstimate:
    xp = namespace(cov)
    lopsided = xp.abs(cov - cov.T) > ASYMMETRY * xp.sqrt(diagonal(cov) * diagonal(cov)[:, None])
    status = xp.where(lopsided.any(), int(Status.NOT_SYMMETRIC), 0)
    status = xp.where(xp.isfinite(cov).all(), status, int(Status.NOT_FINITE)).astype(np.int8)
    cov = xp.where(status == 0, cov, np.nan)
    return _estimate(cov, correlations(cov), keys, status, n_obs)


def of_rows(raw: RawRows, rules: RowReading, keys: KeyMatrix) -> ScaleEstimate:
    """Each covariance and correlation is that of the rows that have both items, as in psych."""
    rows = rules.in_blocks(raw)
    centre = blocks.margins_of(rows, 1).mean

    def term(values: Tensor, weights: Tensor, centre: Tensor) -> Tensor:
        terms = moments.row_terms(values - centre, pairwise=True)
        return terms.T @ (terms[:, : 1 + 2 * len(centre)] * weights[:, None])

    return _of_sums(blocks.total(rows, term, centre)[0], centre[0], keys)


class NeededSums(NamedTuple):
    """The products of `moments.row_terms` that pairs of items in one scale need."""

    first: Tensor  # (products,)
    second: Tensor
    places: Tensor  # (terms, terms): each product's number, or -1 where it is not needed

    @classmethod
    def of(cls, signs: Array) -> "NeededSums":
        together = np.abs(signs).T @ np.abs(signs) > 0
        # Of the items' values, their marks of being observed, and their squares.
        kinds = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
        needed = np.pad(np.kron(kinds, together), (1, 0))
        needed[0, 0] = True  # the number of rows
        first, second = np.nonzero(np.triu(needed))
        places = np.full(needed.shape, -1)
        places[first, second] = places[second, first] = np.arange(len(first))
        return cls(first, second, places)


class CommonTable(NamedTuple):
    """The rows that all resamples are drawn from."""

    values: Tensor  # (blocks, rows, p), with NaN in the padding
    layout: BlockIndex
    centre: Tensor  # (1, p)

    @classmethod
    def of(cls, values: Array) -> "CommonTable":
        n_rows = len(values)
        rows = blocks.in_blocks(RawRows(values, np.ones(n_rows)), None, 1, _BLOCK_ROWS)
        spare = blocks.padded_length(n_rows) // _BLOCK_ROWS - len(rows.values)
        padded = np.pad(rows.values, ((0, spare), (0, 0), (0, 0)), constant_values=np.nan)
        layout = rows.layout._replace(groups=np.zeros(len(padded), int))
        return cls(padded, layout, blocks.margins_of(rows, 1).mean)


def of_resample(
    counts: Tensor, table: CommonTable, needed: NeededSums, keys: KeyMatrix
) -> ScaleEstimate:
    """As `of_rows`. Under `vmap` the resamples share the products, so one matmul sums them all."""

    def term(values: Tensor, weights: Tensor, centre: Tensor) -> Tensor:
        terms = moments.row_terms(values - centre, pairwise=True).T
        return (pick(terms, needed.first, 0) * pick(terms, needed.second, 0)) @ weights.astype(
            float
        )

    rows = RowBlocks(table.values, counts.reshape(-1, _BLOCK_ROWS), table.layout)
    totals = blocks.total(rows, term, table.centre)[0]
    sums = namespace(totals).where(needed.places < 0, np.nan, pick(totals, needed.places))
    return _of_sums(sums, table.centre[0], keys)


def _of_sums(sums: Tensor, centre: Tensor, keys: KeyMatrix) -> ScaleEstimate:
    xp, p, n_obs = namespace(sums), len(centre), sums[0, 0]
    x, observed = slice(1, 1 + p), slice(1 + p, 1 + 2 * p)
    scaled = moments.from_sums(sums, centre, n_obs).cov
    totals, pairs = sums[x, observed], sums[observed, observed]
    cov = (sums[x, x] - totals * totals.T / pairs) / xp.where(pairs > 1, pairs - 1, np.nan)
    sound = xp.isfinite(centre).all() & (n_obs > 0)
    cov, scaled = (xp.where(sound, one, np.nan) for one in (xp.where(scaled == 0, 0, cov), scaled))
    status = xp.where(sound, 0, int(Status.NOT_FINITE)).astype(np.int8)
    return _estimate(cov, correlations(scaled), keys, status, n_obs)


def read(estimate: ScaleEstimate) -> Readout:
    fields = OrderedDict((name, getattr(estimate, name)) for name in FIELDS)
    return Readout(fields, namespace(estimate.alpha).zeros(0), estimate.status)
