"""Covariances from sums of cross-products, for NumPy and JAX arrays alike.

Each row becomes a vector of terms u. The sum of u u' over rows, weighted or not, then holds all
that listwise or pairwise deletion needs.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import SomeTensor, Tensor, namespace

# A variance this far below the mean square that it was computed from is rounding error.
_CANCELLED = 1e-13


class SampleMoments(NamedTuple):
    cov: Tensor
    mean: Tensor
    n_obs: Tensor  # the rows used
    testable: Tensor  # see `Moments.testable`


def used_rows(observed: SomeTensor, pairwise: bool) -> SomeTensor:
    xp = namespace(observed)
    return xp.any(observed, axis=-1) if pairwise else xp.all(observed, axis=-1)


def n_terms(p: int, pairwise: bool) -> int:
    return 1 + p * (3 if pairwise else 1)


def row_terms(deviations: Tensor, pairwise: bool) -> Tensor:
    """`[1, x]` for each row, or `[1, x, observed, x^2]`; zeros for a row that is left out."""
    xp = namespace(deviations)
    observed = ~xp.isnan(deviations)
    if xp is np and not pairwise and observed.all():
        return np.concatenate([np.ones((*deviations.shape[:-1], 1)), deviations], axis=-1)
    used = used_rows(observed, pairwise)[..., None]
    values = xp.where(observed & used, deviations, 0)
    return xp.concatenate(
        [used, values, observed, values**2] if pairwise else [used, values], axis=-1
    )


def of_rows(rows: Tensor, pairwise: bool) -> SampleMoments:
    """The moments of one table, which has NaN where a value is missing."""
    xp = namespace(rows)
    counted = ~xp.isnan(rows) & used_rows(~xp.isnan(rows), pairwise)[:, None]
    centre = xp.where(counted, rows, 0).sum(0) / xp.maximum(counted.sum(0), 1)
    terms = row_terms(rows - xp.where(xp.isfinite(centre), centre, 0), pairwise)
    found = from_sums(terms.T @ terms, centre, len(rows))
    return found._replace(cov=xp.where(xp.isinf(rows).any(), np.nan, found.cov))


def from_sums(sums: Tensor, centre: Tensor, n_rows: Tensor | int) -> SampleMoments:
    """The moments from the summed products of `row_terms`.

    Those are of `n_rows` rows, used or not, as deviations from `centre`.
    """
    xp, p = namespace(sums), centre.shape[-1]
    cov, shift, n_obs = covariances(sums, p)
    # Values that differ only in their last bits, as 0.1 + 0.2 and 0.3 do, are constant.
    constant = xp.sqrt(diagonal(cov)) < 1e-15 * xp.abs(centre)
    cov = xp.where(constant[..., None] | constant[..., None, :], 0, cov)
    # Listwise sums have no counts of observed values, and pass.
    testable = (sums[..., 0, 1 + p : 1 + 2 * p] == n_rows).all(axis=-1)
    return SampleMoments(cov, centre + shift, n_obs, testable)


def covariances(sums: Tensor, p: int) -> tuple[Tensor, Tensor, Tensor]:
    """The covariances (divisor n - 1), the mean of the deviations, and the number of rows used.

    Pairwise, each correlation comes from its pair's own rows, as in R's `cor`, and each variance
    from all the values of its variable.
    """
    xp = namespace(sums)
    x, observed, squares = (slice(1 + i * p, 1 + (i + 1) * p) for i in range(3))
    n, products = sums[..., 0, 0], sums[..., x, x]
    if sums.shape[-1] == 1 + p:
        mean = sums[..., 0, x] / n[..., None]
        totals, means = sums[..., 0, x, None], mean[..., None, :]
        from_means = totals * means
        centred = products - from_means
        constant = diagonal(centred) < _CANCELLED * diagonal(products)
        centred = xp.where(constant[..., None] | constant[..., None, :], 0, centred)
        return centred / (n - 1)[..., None, None], mean, n

    pairs = sums[..., observed, observed]
    totals = sums[..., x, observed]
    spread = sums[..., squares, observed] - totals**2 / pairs
    spread = xp.where(spread < _CANCELLED * sums[..., squares, observed], 0, spread)
    variances = diagonal(spread) / (diagonal(pairs) - 1)
    root, sd = xp.sqrt(spread), xp.sqrt(variances)
    cor = (products - totals * totals.mT / pairs) / (root * root.mT)
    scale = sd[..., None] * sd[..., None, :]
    return xp.where(scale == 0, 0, cor * scale), diagonal(totals) / diagonal(pairs), n
