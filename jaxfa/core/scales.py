"""Alpha and the statistics of items, for many keyed scales at once."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import moments
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.rows import RawRows
from jaxfa.core.saturated import RowReading
from jaxfa.core.screen import ASYMMETRY, correlations
from jaxfa.core.status import Status
from jaxfa.core.summaries import Readout

_CANCELLED = 1e-13  # a variance this far below those that it was summed from is rounding error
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
    """From the items' summed variances over the variance of their sum. One item has none."""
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
    xp, rows, p = namespace(raw.values), rules.in_blocks(raw), rules.n_variables
    (n_obs,), _, centre = blocks.margins_of(rows, 1)
    x, observed = slice(1, 1 + p), slice(1 + p, 1 + 2 * p)

    def term(values: Tensor, weights: Tensor, centre: Tensor) -> Tensor:
        terms = moments.row_terms(values - centre, pairwise=True)
        return terms.T @ (terms[:, : observed.stop] * weights[:, None])

    sums = blocks.total(rows, term, centre)[0]
    scaled = moments.from_sums(sums, centre[0], n_obs).cov
    totals, pairs = sums[x, observed], sums[observed, observed]
    cov = (sums[x, x] - totals * totals.T / pairs) / xp.where(pairs > 1, pairs - 1, np.nan)
    sound = xp.isfinite(centre).all() & (n_obs > 0)
    cov, scaled = (xp.where(sound, one, np.nan) for one in (xp.where(scaled == 0, 0, cov), scaled))
    status = xp.where(sound, 0, int(Status.NOT_FINITE)).astype(np.int8)
    return _estimate(cov, correlations(scaled), keys, status, n_obs)


def read(estimate: ScaleEstimate) -> Readout:
    fields = OrderedDict((name, getattr(estimate, name)) for name in FIELDS)
    return Readout(fields, namespace(estimate.alpha).zeros(0), estimate.status)
