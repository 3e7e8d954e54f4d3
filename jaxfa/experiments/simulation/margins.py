"""Transformations of normal variables, and the correlations that they need or produce."""

import functools
from collections.abc import Iterator

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data.moments import to_correlations


@functools.lru_cache(maxsize=256)
def fleishman(skewness: float, kurtosis: float) -> tuple[float, float, float]:
    """b, c, d for which -c + b z + c z^2 + d z^3 has unit variance and these moments."""
    if skewness == kurtosis == 0:
        return 1.0, 0.0, 0.0
    from scipy.optimize import least_squares

    def errors(coefficients: Array) -> list[float]:
        b, c, d = coefficients
        fourth = (
            b * d
            + c**2 * (1 + b**2 + 28 * b * d)
            + d**2 * (12 + 48 * b * d + 141 * c**2 + 225 * d**2)
        )
        return [
            b**2 + 6 * b * d + 2 * c**2 + 15 * d**2 - 1,
            2 * c * (b**2 + 24 * b * d + 105 * d**2 + 2) - skewness,
            24 * fourth - kurtosis,
        ]

    for start in ([1, 0, 0], [0.5, 0.1 * np.sign(skewness), 0.15]):
        found = least_squares(errors, start, method="lm", xtol=1e-15, ftol=1e-15)
        if np.abs(found.fun).max() < 1e-9:
            b, c, d = map(float, found.x)
            return b, c, d
    least = skewness**2 - 2
    reason = (
        f"no distribution has them, since excess kurtosis is at least skewness^2 - 2 = {least:.3g}"
        if kurtosis < least
        else "Fleishman's polynomial needs an excess kurtosis from about "
        f"{1.6 * skewness**2 - 1.15:.2g} to 100"
    )
    raise InputError(f"Skewness {skewness:g} with kurtosis {kurtosis:g} is infeasible: {reason}.")


def is_rising(polynomials: Array) -> Array:
    """Which of Fleishman's polynomials `(3, p)` are increasing functions."""
    b, c, d = polynomials
    return np.asarray((b > 0) & (c**2 <= 3 * b * d))


def intermediate_correlations(cor: Array, polynomials: Array, names: tuple[str, ...]) -> Array:
    """Vale and Maurelli: the normal correlations that the polynomials `(3, p)` turn into `cor`."""
    b, c, d = polynomials
    linear = np.outer(b + 3 * d, b + 3 * d)
    square = 2 * np.outer(c, c)
    cube = 6 * np.outer(d, d)
    normal = cor.copy()
    with np.errstate(all="ignore"):
        for _ in range(50):
            error = normal * (linear + normal * (square + normal * cube)) - cor
            normal = np.clip(
                normal - error / (linear + normal * (2 * square + 3 * normal * cube)), -1, 1
            )
            if np.abs(error).max() < 1e-14:
                break
    if len(unreachable := np.argwhere(~(np.abs(error) < 1e-8))):
        i, j = unreachable[0]
        raise InputError(
            "With this skewness and kurtosis, "
            f"{names[i]!r} and {names[j]!r} cannot correlate {cor[i, j]:.3g}."
        )
    if np.linalg.eigvalsh(normal)[0] < 1e-10:
        raise InputError(
            "This skewness and kurtosis are infeasible with these correlations: the normal "
            "variables behind them would need a matrix that is not positive definite."
        )
    return normal


def dependence(cor: Array, cuts: Array) -> Iterator[Array]:
    """For each row of cuts h in `(c, p)`, yield P(x_i < h_i, x_j < k_j) less its value at r = 0.

    Each has the shape `(c, p, p)`, whose first axis runs over the rows of cuts k. It is the
    bivariate normal density, integrated over the correlation.
    """
    nodes, weights = np.polynomial.legendre.leggauss(48)
    ends = np.arcsin(np.where(np.eye(len(cor), dtype=bool), 0, cor))
    finite = np.minimum(cuts, 40)
    k = finite[:, None, :]
    for h in finite[:, :, None]:
        total = np.zeros((len(cuts), *cor.shape))
        for node, weight in zip(nodes, weights, strict=True):
            sine = np.sin(ends * (node + 1) / 2)
            total += weight * np.exp((2 * h * k * sine - h**2 - k**2) / (2 - 2 * sine**2))
        yield total * ends / (4 * np.pi)


def ordinal_moments(cor: Array, cuts: Array) -> tuple[Array, Array]:
    """Means and covariances of standard normals scored 1, 2, ... by `(c, p)` inf-padded cuts."""
    from scipy.special import ndtr

    cov = np.zeros_like(cor)
    for part in dependence(cor, cuts):
        cov += part.sum(axis=0)
    below = ndtr(cuts)
    np.fill_diagonal(
        cov, (np.minimum(below, below[:, None]) - below * below[:, None]).sum(axis=(0, 1))
    )
    return 1 + (1 - below).sum(axis=0), cov


def scored_moments(mean: Array, cov: Array, cuts: Array) -> tuple[Array, Array]:
    """The moments of normal variables, after those with `cuts` are turned into scores.

    The cuts are standard scores.
    """
    is_ordinal = np.isfinite(cuts[0])
    both = np.ix_(is_ordinal, is_ordinal)
    # A score covaries with a normal variable as its response does, times the density at its cuts.
    density = np.exp(-(cuts**2) / 2).sum(axis=0) / np.sqrt(2 * np.pi * cov.diagonal())
    slopes = np.where(is_ordinal, density, 1)
    mean, scored = mean.copy(), cov * np.outer(slopes, slopes)
    mean[is_ordinal], scored[both] = ordinal_moments(
        to_correlations(cov[both]), cuts[:, is_ordinal]
    )
    return mean, scored
