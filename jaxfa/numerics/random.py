"""Random streams that depend on a seed and a path of numbers, and on nothing else."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.arrays import Array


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
    return jax.random.chisquare(key, df, dtype=jnp.float64)


def integers_below(key: jax.Array, bounds: jax.Array) -> jax.Array:
    """For an even number of bounds, integers from 0 up to each. One hash serves two."""
    bits = jax.random.bits(key, (len(bounds) // 2,), jnp.uint64)
    halves = lax.bitcast_convert_type(bits, jnp.uint32).ravel().astype(jnp.uint64)
    return (halves * bounds.astype(jnp.uint64) >> 32).astype(bounds.dtype)
