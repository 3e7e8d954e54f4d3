"""Score weights for standardised variables, for NumPy and JAX arrays with any batch axes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxfa.base.arrays import Array, diagonal
from jaxfa.base.errors import require_choice

METHODS = ("regression", "bartlett", "anderson-rubin", "ten-berge")
POSTERIOR_METHODS = ("map", "eap")


class Solution(NamedTuple):
    loadings: Array
    factor_correlation: Array
    uniquenesses: Array | None  # `None` where residuals may covary; `cor` is then the model's own
    cor: Array  # the sample's

    def take(self, index: tuple[int, ...]) -> "Solution":
        """One of a batch."""
        psi = None if self.uniquenesses is None else self.uniquenesses[index]
        return Solution(self.loadings[index], self.factor_correlation[index], psi, self.cor[index])


class Scorable(Protocol):
    """A `Solution`, or a fit with its fields."""

    @property
    def loadings(self) -> Array: ...
    @property
    def factor_correlation(self) -> Array: ...
    @property
    def uniquenesses(self) -> Array | None: ...
    @property
    def cor(self) -> Array: ...


def require_method(method: object, known: Sequence[str] = METHODS + POSTERIOR_METHODS) -> str:
    """The method's name; `anderson_rubin` and `ten_berge` are accepted too."""
    name = method.replace("_", "-") if isinstance(method, str) else method
    require_choice("The scoring method", name, known)
    return str(name)


def score_weights(fit: Scorable, method: str = "regression") -> Array:
    """`(..., p, k)` weights, from anything with the fields of `Solution`.

    JAX can trace this, so a bootstrap's `statistic` can rescore in each resample. Weights that do
    not exist, because a factor is empty or a uniqueness is not positive, are NaN.
    """
    xp = fit.loadings.__array_namespace__()
    return _weights(
        require_method(method, METHODS), fit, 1.0, lambda columns: xp.linalg.solve(fit.cor, columns)
    )


def pattern_weights(method: str, solution: Solution, observed: Array) -> Array:
    """`(patterns, p, k)`: the same formulas on the items that each row of `observed` has.

    With P the inverse of R and m the missing items, the inverse of the observed block is
    P - P[:, m] P[m, m]^-1 P[m, :]. Few items are missing, so that is a small solve.
    """
    precision = np.linalg.inv(solution.cor)
    n_missing = (~observed).sum(axis=1)

    def solve_observed(columns: Array) -> Array:
        whole = precision @ columns
        solved = np.empty((len(observed), *whole.shape))
        for count in np.unique(n_missing):
            group = np.flatnonzero(n_missing == count)
            missing = np.nonzero(~observed[group])[1].reshape(len(group), count)
            inner = np.linalg.solve(
                precision[missing[:, :, None], missing[:, None, :]], whole[missing]
            )
            solved[group] = whole - precision[missing].mT @ inner
        return solved

    weights = _weights(method, solution, observed[..., None], solve_observed)
    weights[n_missing == observed.shape[1]] = np.nan
    return weights


def _weights(
    method: str, fit: Scorable, observed: Array | float, solve: Callable[[Array], Array]
) -> Array:
    """`solve` multiplies by the inverse of the correlations of the observed items."""
    if method == "regression":
        return solve(fit.loadings @ fit.factor_correlation)
    if method == "ten-berge":
        root = _power(fit.factor_correlation, 0.5)
        structure = fit.loadings @ root
        weights = solve(structure)
        return weights @ (_power(structure.mT @ weights, -0.5) @ root)
    if fit.uniquenesses is None:
        weights = solve(fit.loadings)
    else:
        xp = fit.loadings.__array_namespace__()
        weights = observed * (
            fit.loadings / xp.where(fit.uniquenesses > 1e-12, fit.uniquenesses, xp.nan)[..., None]
        )
    if method == "bartlett":
        return weights @ _power(fit.loadings.mT @ weights, -1)
    return weights @ _power(weights.mT @ (fit.cor @ weights), -0.5)


def _power(symmetric: Array, exponent: float) -> Array:
    """A power of a symmetric matrix; NaN unless that is clearly positive definite."""
    xp = symmetric.__array_namespace__()
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(symmetric), symmetric, 0))
    values = xp.where(values > 1e-13 * xp.abs(values[..., -1:]), values, xp.nan)
    return vectors * values[..., None, :] ** exponent @ vectors.mT


def accuracy(weights: Array, solution: Solution) -> tuple[Array, Array]:
    """Each score's correlation with its factor, and the root mean square of their difference."""
    with_factor = diagonal(weights.mT @ solution.loadings @ solution.factor_correlation)
    variance = diagonal(weights.mT @ solution.cor @ weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        return with_factor / np.sqrt(variance), np.sqrt(
            np.maximum(1 - 2 * with_factor + variance, 0)
        )
