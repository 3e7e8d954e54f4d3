"""Comparison data (Ruscio and Roche, 2012): data with 1, 2, ... factors, made to be like a sample.

A factor is kept if it brings their eigenvalues significantly nearer to the sample's. A seed stands
for NumPy's draws and each dataset stops at its own number, so this runs on the host.
"""

from dataclasses import dataclass

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.data.moments import to_correlations
from jaxfa.data.rows import spans

# The paper's settings.
_POPULATION, _SAMPLES, _ALPHA, _PATIENCE = 10_000, 500, 0.3, 5
_MOST_TRIALS, _AXIS_STEPS, _AXIS_TOLERANCE = 30, 50, 1e-3
_MOST_ROWS = 1000  # that are drawn for a sample


@dataclass(frozen=True)
class ComparisonData:
    most_factors: int
    seed: int

    def __call__(self, cor: Array, n_obs: int, rows: Array | None) -> tuple[int, Array]:
        """The number of factors, and the median error of the eigenvalues for each that was tried.

        The comparison data have the margins of the `rows`, or normal ones without them.
        """
        from scipy.stats import mannwhitneyu

        rng, p = np.random.default_rng(self.seed), len(cor)
        observed, medians = np.linalg.eigvalsh(cor), np.full(self.most_factors, np.nan)
        normal = _uncorrelated(rng, max(_POPULATION, 10 * p), p + self.most_factors)
        margins = None if rows is None else _margins(rows, normal.shape[1])
        previous = None
        for k in range(1, self.most_factors + 1):
            population = _population(cor, normal[: p + k], margins)
            errors = _sample_eigenvalues(population, n_obs, rng) - observed
            errors = np.sqrt((errors**2).mean(axis=1))
            medians[k - 1] = np.median(errors) if len(errors) else np.nan
            if k > 1 and not mannwhitneyu(errors, previous, alternative="less").pvalue < _ALPHA:
                return k - 1, medians
            previous = errors
        return self.most_factors, medians


def _uncorrelated(rng: np.random.Generator, size: int, count: int) -> Array:
    """`(count, size)` normal scores with exact moments, so that they add no error of their own."""
    scores = rng.standard_normal((count, size))
    scores -= scores.mean(axis=1, keepdims=True)
    return np.linalg.solve(np.linalg.cholesky(scores @ scores.T / size), scores)


def _margins(rows: Array, size: int) -> Array:
    """`(p, size)`: each column's standardised values in order, repeated to fill the population."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    values = np.sort(rows, axis=0)[((np.arange(size) + 0.5) * len(rows) / size).astype(int)]
    return np.ascontiguousarray(((values - rows.mean(axis=0)) / rows.std(axis=0)).T)


def _principal_axes(cor: Array, k: int) -> Array:
    """Loadings, by a few iterations from communalities of 1. `cor` may be indefinite."""
    reduced = cor.copy()
    for _ in range(_AXIS_STEPS):
        values, vectors = np.linalg.eigh(reduced)
        loadings = vectors[:, -k:] * np.sqrt(values[-k:].clip(0))
        loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1)
        communalities = (loadings**2).sum(axis=1)
        if np.abs(communalities - reduced.diagonal()).max() < _AXIS_TOLERANCE:
            break
        np.fill_diagonal(reduced, communalities)
    # An axis keeps its sign from one trial to the next, and so do the draws behind it.
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1)


def _population(cor: Array, normal: Array, margins: Array | None) -> Array:
    """`(p, size)`, with a factor for each row of `normal` past `p` (Ruscio and Kaczetow, 2008).

    Margins that are not normal weaken correlations, so those behind them are moved to make up.
    """
    p = len(cor)

    def built(behind: Array) -> tuple[Array, Array]:
        loadings = _principal_axes(behind, len(normal) - p)
        unique = np.sqrt((1 - (loadings**2).sum(axis=1, keepdims=True)).clip(0))
        values = loadings @ normal[p:] + unique * normal[:p]
        if margins is not None:
            np.put_along_axis(values, values.argsort(axis=1), margins, axis=1)
        return values, np.nan_to_num(cor - to_correlations(np.cov(values)))

    behind, (best, gaps), misses = cor, built(cor), 0
    for _ in range(0 if margins is None else _MOST_TRIALS):
        trial = behind + gaps / 2**misses
        values, own = built(trial)
        if (own**2).sum() < (gaps**2).sum():
            behind, best, gaps, misses = trial, values, own, 0
        elif (misses := misses + 1) == _PATIENCE:
            break
    return best


def _sample_eigenvalues(population: Array, n_obs: int, rng: np.random.Generator) -> Array:
    """The eigenvalues of samples from a population, except where a variable is constant."""
    p, size = population.shape
    people, drawn, parts = (
        np.ascontiguousarray(population.T),
        min(n_obs, max(_MOST_ROWS, 4 * p)),
        [],
    )
    for span in spans(_SAMPLES, p * drawn):
        rows = people.take(rng.integers(size, size=(span.stop - span.start, drawn)), axis=0)
        mean = np.ones(drawn) @ rows / drawn
        parts.append(rows.mT @ rows / drawn - mean[:, None] * mean[..., None])
    # The errors of a larger sample are those of a smaller one, shrunk by the root of their ratio.
    exact = np.cov(population, ddof=0)
    cov = exact + (np.concatenate(parts) - exact) * np.sqrt(drawn / n_obs)
    varied = (cov.diagonal(axis1=1, axis2=2) > 1e-10).all(axis=1)
    return np.linalg.eigvalsh(to_correlations(cov[varied]))
