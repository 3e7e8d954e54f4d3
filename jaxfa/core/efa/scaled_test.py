"""The test of fit for rows with sampling weights or clusters: Yuan and Bentler's, as for MLR."""

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference, kurtosis, survey
from jaxfa.core import rows as blocks
from jaxfa.core.efa import axes
from jaxfa.core.efa.analysis import EFAEstimate
from jaxfa.core.efa.indices import degrees_of_freedom
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.saturated import RowReading
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import Derivatives, Matrices, Projection


def standardised(raw: RawRows, reading: RowReading) -> tuple[RowBlocks, Tensor, Tensor]:
    """The complete rows, by their weighted moments; their correlations; and their number."""
    rows = reading.in_blocks(raw)
    cov, mean, sizes, _ = blocks.moments_by_group(rows, blocks.margins_of(rows, 1).mean)
    sd = namespace(cov).sqrt(diagonal(cov)[0])
    scaled = (rows.values - mean[0]) / sd * (sizes / (sizes - 1)) ** 0.5
    return rows._replace(values=scaled), cov[0] / sd / sd[:, None], sizes


def scaled_discrepancies(
    raw: RawRows, estimate: EFAEstimate, reading: RowReading, floor: float, is_ml: Tensor
) -> Tensor:
    """The discrepancies of the model and of no factors, each scaled to a chi-square's mean."""
    xp, (p, k) = namespace(raw.values), estimate.loadings.shape
    rows, cor, sizes = standardised(raw, reading)
    zero, with_means = xp.zeros((1, p)), reading.clustered  # as lavaan has them
    whole = kurtosis.of_saturated(rows, zero, cor[None], sizes, with_means)[0]
    own = _of_model(rows, cor, sizes, estimate, floor, is_ml, with_means)
    traces = whole - xp.stack(
        [own, kurtosis.of_each(rows, zero, zero + 1, sizes, with_means).sum()]
    )
    dfs = np.array([degrees_of_freedom(p, k), degrees_of_freedom(p, 0)])
    scalings = xp.where(dfs == 0, 1, xp.where(traces > 0, traces, np.nan) / np.maximum(dfs, 1))
    return xp.stack([estimate.discrepancy, -estimate.logdet]) / scalings


def _of_model(
    rows: RowBlocks,
    cor: Tensor,
    sizes: Tensor,
    estimate: EFAEstimate,
    floor: float,
    is_ml: Tensor,
    with_means: bool,
) -> Tensor:
    """tr(A^-1 B). Away from ML's own estimates, A is the expected information."""
    xp, (p, k), psi = namespace(cor), estimate.loadings.shape, estimate.uniquenesses
    loadings = axes.uncorrelated(estimate.loadings, estimate.factor_correlation)
    matrices = Matrices(loadings, None, xp.eye(k), psi * np.eye(p), None, None, None, None)
    implied, (items, factors) = algebra.implied_by(matrices, 0), np.divmod(np.arange(p * k), k)
    u, v = np.append(items, np.arange(p)), np.append(p + k + factors, np.arange(p))
    cells, weight = (
        Derivatives(u, v, np.where(u == v, 0.5, 1), u),
        inverse_and_pivots(implied.cov)[0],
    )
    weights, pulls = (
        algebra.inner_products(implied, matrix)
        for matrix in (weight, (weight - weight @ cor @ weight) * is_ml)
    )
    information = algebra.paired(weights, weights / 2 - pulls, cells)
    information = information + algebra.curvature(implied, pulls, cells)

    # Rotations change neither, so any information along them will do.
    first, second = np.triu_indices(k, 1)
    eye = np.eye(k)
    turns = eye[first, :, None] * eye[second, None] - eye[second, :, None] * eye[first, None]
    turns = xp.pad((loadings @ turns).reshape(len(first), p * k), ((0, 0), (0, p)))
    held = xp.concatenate([np.zeros(p * k, bool), psi <= floor])
    inverse = inference.inverse_information(information + turns.T @ turns, held)
    project, expected = Projection.of(implied, cells, weight), algebra.on_cells(weights, cells)

    def scores(values: Tensor, _: Tensor) -> Tensor:
        z = blocks.deviations(values, np.zeros(()))
        return xp.concatenate([project(z, 0) - expected, z], axis=1).T

    spread = survey.spread(rows, scores, sizes, sizes)[0]
    return (inverse * spread[:-p, :-p]).sum() + with_means * (weight * spread[-p:, -p:]).sum()
