"""Checks the arguments of a model's `function`, and of the function that this returns."""

import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.errors import InputError, require_count
from jaxfa.base.limits import require_size
from jaxfa.data.table import default_names, require_names


def names_of(variables: int | Sequence[str]) -> tuple[str, ...]:
    if isinstance(variables, numbers.Number):
        require_size(count := require_count("variables", variables))
        return default_names(count)
    require_size(len(names := require_names(variables)))
    return names


def one_dataset(
    p: int, cov: ArrayLike, n_obs: ArrayLike | None, mean: ArrayLike | None
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    matrix, size = jnp.asarray(cov, float), jnp.asarray(np.nan if n_obs is None else n_obs, float)
    means = None if mean is None else jnp.asarray(mean, float)
    for name, given, wanted in (
        ("cov", matrix, (p, p)),
        ("n_obs", size, ()),
        ("mean", means, (p,)),
    ):
        if given is not None and given.shape != wanted:
            raise InputError(
                f"{name} has the shape {given.shape}, but one dataset of {p} variables has "
                f"{wanted}. For a batch, use jax.vmap."
            )
    return matrix, size, means
