"""Covariances of rows on the host."""

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined
from jaxfa.core import moments as sums
from jaxfa.data.rows import Rows

_BLOCK_CELLS = 2**16


def pearson(rows: Rows, pairwise: bool) -> Arrays:
    """`cov`, `mean`, `n_obs`, `complete` and `testable` of each dataset."""
    return stack_moments(rows.values, pairwise, rows.weights)


def stack_moments(stack: Array, pairwise: bool, weights: Array | None = None) -> Arrays:
    """As `pearson`, for `(datasets, n, p)`. It works in blocks, to avoid copying the data."""
    _, n, p = stack.shape
    group = max(_BLOCK_CELLS // (n * p), 1)
    step = max(_BLOCK_CELLS // p, 512)
    stretches = [slice(row, row + step) for row in range(0, n, step)]
    parts = []
    with np.errstate(all="ignore"):
        for first in range(0, len(stack), group):
            blocks = [stack[first : first + group, stretch] for stretch in stretches]
            centre, complete = _centre(blocks, pairwise)
            total = np.zeros(())
            for block, stretch in zip(blocks, stretches, strict=True):
                terms = sums.row_terms(block - centre[:, None], pairwise)
                if weights is None:
                    total = total + terms.mT @ terms
                else:
                    total = total + np.array(
                        [terms[0].T * w @ terms[0] for w in weights[:, stretch]]
                    )
            cov, mean, n_obs, _ = map(np.asarray, sums.from_sums(total, centre, n))
            cov = np.where(np.isinf(centre[..., None]).any(axis=1, keepdims=True), np.nan, cov)
            complete = np.broadcast_to(complete, n_obs.shape)
            found = {"cov": cov, "mean": mean, "n_obs": np.rint(n_obs).astype(np.int64)}
            parts.append(found | {"complete": complete, "testable": complete | (not pairwise)})
    return joined(parts)


def _centre(blocks: list[Array], pairwise: bool) -> tuple[Array, Array]:
    """Each column's mean over the values used, and whether each dataset is complete.

    A column that holds an infinite value gets an infinite mean.
    """
    n = sum(block.shape[1] for block in blocks)
    means = np.sum([np.ones(block.shape[1]) @ block for block in blocks], axis=0) / n
    if np.isfinite(means).all():
        return means, np.ones(len(means), bool)
    totals = np.zeros(means.shape)
    counts = np.zeros(means.shape)
    for block in blocks:
        observed = ~np.isnan(block)
        used = observed & sums.used_rows(observed, pairwise)[..., None]
        totals += np.where(used, block, 0).sum(axis=1, dtype=np.float64)
        totals[np.isinf(block).any(axis=1)] = np.inf
        counts += used.sum(axis=1)
    return totals / np.maximum(counts, 1), (counts == n).all(axis=1)
