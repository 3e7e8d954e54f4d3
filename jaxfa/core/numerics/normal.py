"""The normal distribution function, at a fraction of the cost of XLA's float64 `erfc`."""

import functools
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array

CENTRE, _DEGREE = 5.0, 20


@functools.cache
def tail_coefficients() -> Array:
    """A polynomial for Mills' ratio times (x + c), in (x - c) / (x + c), highest power first."""
    from scipy.special import erfcx

    def scaled_ratio(t: Array) -> Array:
        x = CENTRE * (1 + t) / (1 - t)
        return erfcx(x / np.sqrt(2)) * np.sqrt(np.pi / 2) * (x + CENTRE)

    chebyshev: ModuleType = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_ratio, _DEGREE))[::-1]


def _density(x: jax.Array) -> jax.Array:
    return jnp.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


@jax.custom_jvp
def upper_tail(x: jax.Array) -> jax.Array:
    """P(Z > x), to a relative error of 1e-13."""
    inverse = 1 / (jnp.abs(x) + CENTRE)
    t = 1 - 2 * CENTRE * inverse
    tail = (
        _density(x)
        * inverse
        * functools.reduce(lambda total, c: total * t + c, tail_coefficients())
    )
    return jnp.where(x < 0, 1 - tail, tail)


@upper_tail.defjvp
def _upper_tail_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return upper_tail(*primals), -_density(*primals) * tangents[0]
