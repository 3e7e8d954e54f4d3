"""The independent generator of Foldnes and Olsson (2016): sums of independent variables.

Vale and Maurelli's variables are functions of normal ones, so they depend on each other much as
normal ones do. These do not. The sources are Johnson's curves, which reach every possible skewness
and kurtosis.
"""

import functools

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.draws import Curves

_GRID = np.linspace(-14, 14, 7001)
_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_STRAIGHT = 1e-4  # a slope at which sinh is a straight line, and the source normal


def mixing(cor: Array, is_binary: Array) -> Array:
    """A root of `cor` in which each binary variable is a source of its own.

    The rest is the symmetric root, so that the order of the variables does not matter.
    """
    root, rest = cor * is_binary, np.ix_(~is_binary, ~is_binary)
    values, vectors = np.linalg.eigh((cor - root @ root.T)[rest])
    root[rest] = vectors * np.sqrt(values) @ vectors.T
    return root


def sources_for(
    root: Array, skewness: Array, kurtosis: Array, shares: Array, names: tuple[str, ...]
) -> Curves:
    """The source variables that `root` mixes into variables with this skewness and kurtosis.

    The cumulants of independent variables add up, so these solve linear systems. `shares` has the
    share of ones of each binary variable, and 0 for the others.
    """
    variance = np.where(shares > 0, shares * (1 - shares), 1)
    third, fourth = (
        np.linalg.solve(root**power, np.where(shares > 0, of_binary, wanted)) * (shares == 0)
        for power, wanted, of_binary in (
            (3, skewness, (1 - 2 * shares) / np.sqrt(variance)),
            (4, kurtosis, 1 / variance - 6),
        )
    )
    curves = []
    for name, *moments in zip(names, third.round(10), fourth.round(10), strict=True):
        if (curve := _johnson(*moments)) is None:
            raise InputError(
                "This skewness and kurtosis are infeasible for the independent generator: with "
                f"these correlations, the source behind {name!r} would need the skewness "
                f"{moments[0]:.3g} and the kurtosis {moments[1]:.3g}. Excess kurtosis must lie "
                f"well above skewness^2 - 2 = {moments[0] ** 2 - 2:.3g}."
            )
        curves.append(curve)
    return Curves(*np.array(curves).T)


def _standard(slope: float, shift: float, is_bounded: bool) -> tuple[Curves, Array]:
    """The curve with a mean of 0 and a variance of 1, and its skewness and kurtosis."""
    raw = Curves(slope, shift, float(is_bounded), 0.0, 1.0)
    values = raw.apply(_GRID)
    mean = _WEIGHTS @ values
    sd = np.sqrt(_WEIGHTS @ (values - mean) ** 2)
    scores = (values - mean) / sd
    cubes = scores * scores * scores
    moments = np.array([_WEIGHTS @ cubes, _WEIGHTS @ (cubes * scores) - 3])
    return raw._replace(mean=mean, sd=sd), moments


@functools.lru_cache(maxsize=256)
def _johnson(skewness: float, kurtosis: float) -> Curves | None:
    """Johnson's curve with this skewness and kurtosis, or `None` if none is found."""
    if max(abs(skewness), abs(kurtosis)) < 1e-7:
        return _standard(_STRAIGHT, 0, False)[0]
    if kurtosis <= skewness**2 - 2:
        return None
    from scipy.optimize import least_squares

    # The lognormal distribution of this skewness divides the bounded curves from the others.
    w = 2 * np.cosh(np.arccosh(1 + skewness**2 / 2) / 3) - 1
    is_bounded = bool(kurtosis < w**4 + 2 * w**3 + 3 * w**2 - 6)

    def errors(point: Array) -> Array:
        return _standard(np.exp(point[0]), point[1], is_bounded)[1] - [skewness, kurtosis]

    side = np.sign(skewness) * (-1 if is_bounded else 1)
    bounds = [np.log(_STRAIGHT), -40], [3 if is_bounded else 0.7, 40]
    for log_slope, shift in ((-0.7, 1), (0.5, 3), (-2, 1)):
        start = [log_slope, shift * side]
        found = least_squares(errors, start, bounds=bounds, xtol=1e-13, ftol=1e-13, gtol=1e-13)
        if np.abs(found.fun).max() < 1e-5:
            return _standard(np.exp(found.x[0]), found.x[1], is_bounded)[0]
    return None
