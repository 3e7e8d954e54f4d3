"""The normal probability of an interval, with the densities at its ends."""

import functools
from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, special_functions
from jaxfa.core.numerics.normal import CENTRE, tail_coefficients, upper_tail

_PEAK = float(1 / np.sqrt(2 * np.pi))


class NormalInterval(NamedTuple):
    chance: Tensor  # never quite zero
    at_upper: Tensor
    at_lower: Tensor


def density(x: Tensor) -> Tensor:
    return namespace(x).exp(-(x**2) / 2) * _PEAK


def share_below(x: Tensor) -> Tensor:
    return special_functions(x).ndtr(x) if namespace(x) is np else upper_tail(-x)


def between(upper: Tensor, lower: Tensor) -> NormalInterval:
    """The chance of an interval and the densities at its ends, in either precision.

    The chance comes from the tails beyond the ends, so that a far interval keeps its digits.
    """
    xp, ends = namespace(upper, lower), (upper, lower)
    densities = [density(end) for end in ends]
    if xp is np:
        tails = [special_functions(end).ndtr(-np.abs(end)) for end in ends]
    else:
        tails = [own * _mills_ratio(xp.abs(end)) for own, end in zip(densities, ends, strict=True)]
    chance = xp.where(
        (upper > 0) & (lower < 0), 1 - tails[0] - tails[1], xp.abs(tails[0] - tails[1])
    )
    return NormalInterval(xp.maximum(chance, float(np.finfo(chance.dtype).tiny) * 1e8), *densities)


def _mills_ratio(x: Tensor) -> Tensor:
    """The normal tail over the density, by the polynomial of `normal.py` cut short.

    Its odd and even halves run side by side.
    """
    inverse = 1 / (x + CENTRE)
    t, coefficients = 1 - 2 * CENTRE * inverse, _economised(8 if x.itemsize == 4 else 16)
    odd, even = 0 * t, 0 * t + coefficients[0]
    for of_odd, of_even in zip(coefficients[1::2], coefficients[2::2], strict=True):
        odd, even = odd * t**2 + of_odd, even * t**2 + of_even
    return (even + odd * t) * inverse


@functools.cache
def _economised(degree: int) -> list[float]:
    """Highest first. The degree is even."""
    series = np.polynomial.Polynomial(tail_coefficients()[::-1]).convert(
        kind=np.polynomial.Chebyshev
    )
    return series.cutdeg(degree).convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
