"""tr(A^-1 B) of the two simplest normal models, for rows with sampling weights or clusters.

A is the information, and B the covariances of the scores. Results have an axis for the groups.
"""

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import rows as blocks
from jaxfa.core import survey
from jaxfa.core.namespace import Tensor, namespace, over_first_axis, pick
from jaxfa.core.numerics import lapack
from jaxfa.core.rows import RowBlocks


def of_saturated(
    rows: RowBlocks, mean: Tensor, cov: Tensor, sizes: Tensor, with_means: bool
) -> Tensor:
    """tr(A^-1 B) for the unrestricted moments of complete rows.

    Once the rows are whitened, A is diagonal.
    """
    xp, (first, second) = namespace(cov), np.triu_indices(cov.shape[-1])
    scale = 1 / xp.sqrt(diagonal(cov))
    values, vectors = over_first_axis(lapack.eigh, cov * scale[:, None] * scale[..., None])
    whitening = vectors * scale[:, None] / xp.sqrt(values)[..., None]

    def scores(values: Tensor, own: tuple[Tensor, Tensor]) -> Tensor:
        white = own[1] @ blocks.deviations(values, own[0]).T
        products = pick(white, first, 0) * pick(white, second, 0) - (first == second)[:, None]
        products = products * np.where(first == second, 0.5**0.5, 1)[:, None]
        return xp.concatenate([products, white]) if with_means else products

    return survey.spread(rows, scores, (mean, whitening), sizes, diagonal_only=True).sum(-1)


def of_each(
    rows: RowBlocks, mean: Tensor, variances: Tensor, sizes: Tensor, with_means: bool
) -> Tensor:
    """`(groups, p)`: of each variable by itself, times the share of the rows that have it."""
    xp = namespace(mean)

    def scores(values: Tensor, own: tuple[Tensor, Tensor]) -> Tensor:
        z = (blocks.deviations(values, own[0]) / xp.sqrt(own[1])).T
        return xp.concatenate([(z**2 - ~xp.isnan(values.T)) * 0.5**0.5, z * with_means])

    found = survey.spread(rows, scores, (mean, variances), sizes, diagonal_only=True)
    return found.reshape(len(mean), 2, -1).sum(1)
