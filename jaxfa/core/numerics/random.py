"""Random streams that depend on a seed and a path of numbers, and on nothing else."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.base.arrays import Array

_MOST_ATTEMPTS = 100  # each succeeds 19 times in 20, or more often


def seed_words(seed: int, *path: int) -> Array:
    """The two words of a key for `seed` and a purpose, so that unlike uses share no stream."""
    return np.random.SeedSequence(seed, spawn_key=path).generate_state(2)


def stream(words: Array | jax.Array, *path: int | jax.Array) -> jax.Array:
    key = jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    return functools.reduce(jax.random.fold_in, path, key)


substream = jax.random.fold_in


def normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.normal(key, shape, jnp.float64)


def chi_square(key: jax.Array, df: jax.Array) -> jax.Array:
    """Chi-square draws, by Marsaglia and Tsang's method.

    JAX's own sampler takes a second longer to compile.
    """
    d = df / 2 + 2 / 3  # for the shape df / 2 + 1; a power of a uniform then takes the 1 away

    def attempt(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, values = carry
        uniform = jax.random.uniform(substream(key, count), (3, *df.shape), jnp.float64, 2.0**-53)
        x = np.sqrt(2) * lax.erf_inv(2 * uniform[0] - 1)
        v = (1 + x * lax.rsqrt(9 * d)) ** 3
        accept = jnp.log(uniform[1]) < x**2 / 2 + d * (1 - v + jnp.log(v))  # false unless v > 0
        fresh = 2 * d * v * jnp.exp(2 * jnp.log(uniform[2]) / df)
        return count + 1, jnp.where(jnp.isnan(values) & accept, fresh, values)

    def unfinished(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.isnan(carry[1]).any() & (carry[0] < _MOST_ATTEMPTS)

    return lax.while_loop(unfinished, attempt, (jnp.uint32(0), jnp.full(df.shape, jnp.nan)))[1]


def integers_below(key: jax.Array, bounds: jax.Array) -> jax.Array:
    """Draws an integer below each bound. One hash serves two, so the count must be even."""
    bits = jax.random.bits(key, (len(bounds) // 2,), jnp.uint64)
    halves = lax.bitcast_convert_type(bits, jnp.uint32).ravel().astype(jnp.uint64)
    return (halves * bounds.astype(jnp.uint64) >> 32).astype(bounds.dtype)
