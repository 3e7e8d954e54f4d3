"""The JAX settings that the mathematics assumes."""

import contextlib
from collections.abc import Iterator

import jax

from jaxfa.base.errors import InputError


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """JAX settings for jaxfa's own work. They hold in this thread only."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.threefry_partitionable(True),
    ):
        yield


def callers_float64() -> contextlib.AbstractContextManager[None]:
    """Requires float64 inside a user's JAX code, where it is too late to turn it on."""
    if not jax.enable_x64.value:
        raise InputError(
            "jaxfa computes in float64, which JAX has turned off. Call this, and any jit around "
            "it, inside `with jax.enable_x64(True):`."
        )
    return float64()
