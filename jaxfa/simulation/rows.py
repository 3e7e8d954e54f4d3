"""Draws rows on the device, in blocks of fixed size so that a new N compiles nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.arrays import Array
from jaxfa.engine.worker import Worker
from jaxfa.errors import InputError, user_code
from jaxfa.numerics import random
from jaxfa.results import picklable

BLOCK_ROWS = 64  # part of the definition of the random stream
_ROWS_STREAM = 2  # 0 and 1 make the Wishart matrix of the same replicate


class Recipe(NamedTuple):
    """How standard normal rows become a population's. `None` skips a step."""

    root: Array
    polynomials: Array | None = None  # (3, p)
    t_df: float | None = None
    scale: Array | None = None
    cuts: Array | None = None  # (c, p), padded with inf
    missing: Any = None  # chances (2, p), for a first variable at most and above `split`
    split: float = 0.0

    def margins(self, normal: Any) -> Any:
        """Each variable's transformation, on the host or the device."""
        values = normal
        if self.polynomials is not None:
            b, c, d = self.polynomials
            values = values * (b + values * (c + values * d)) - c
        if self.cuts is not None:
            return 1.0 + (values[:, None] > self.cuts).sum(1)
        return values if self.scale is None else values * self.scale


def _block(task: jax.Array, shared: tuple[Array, Recipe]) -> jax.Array:
    seed, recipe = shared
    key = random.stream(seed, task[0], _ROWS_STREAM, task[1])
    shape = BLOCK_ROWS, len(recipe.root)
    values = recipe.margins(random.normal(random.substream(key, 0), shape) @ recipe.root.T)
    if recipe.t_df is not None:
        squares = random.chi_square(random.substream(key, 1), jnp.full(BLOCK_ROWS, recipe.t_df))
        values = values * jnp.sqrt((recipe.t_df - 2) / squares)[:, None]
    if recipe.missing is not None:
        chance = jnp.where(values[:, :1] > recipe.split, recipe.missing[1], recipe.missing[0])
        values = jnp.where(
            jax.random.uniform(random.substream(key, 2), shape) < chance, jnp.nan, values
        )
    return values


def draw_rows(worker: Worker, recipe: Recipe, seed: Array, ids: Array, n_obs: int) -> Array:
    """`(len(ids), n_obs, p)`."""
    n_blocks, p = -(-n_obs // BLOCK_ROWS), len(recipe.root)
    tasks = np.stack([np.repeat(ids, n_blocks), np.tile(np.arange(n_blocks), len(ids))], axis=1)
    blocks = worker.for_cells(BLOCK_ROWS * p).map_host(
        _block, tasks.astype(np.uint32), (seed, recipe)
    )
    return blocks.reshape(len(ids), -1, p)[:, :n_obs]


def rows_given(normal: Array, cov: Array, root: Array) -> Array:
    """Normal rows whose sample covariances are `cov`, from independent standard normal ones.

    Whitened, those are a random orthonormal frame, and their means are independent of it.
    """
    mean = normal.mean(axis=1, keepdims=True)
    centred = normal - mean
    own = np.linalg.cholesky(centred.mT @ centred / (normal.shape[1] - 1))
    return centred @ np.linalg.solve(own.mT, np.linalg.cholesky(cov).mT) + mean @ root.T


# Compared by identity, so each experiment traces the function afresh and sees today's globals.
@dataclass(frozen=True, eq=False)
class Generator:
    """A user's JAX function from a key and N to `(N, p)` rows."""

    function: Callable[[jax.Array, int], Any]
    n_obs: int
    n_variables: int

    def __call__(self, replicate: jax.Array, seed: Array) -> jax.Array:
        with user_code("generator must be a JAX function of (key, n_obs) that returns rows"):
            rows = jnp.asarray(self.function(random.stream(seed, replicate), self.n_obs), float)
        if rows.shape != (self.n_obs, self.n_variables):
            raise InputError(
                f"generator returned the shape {rows.shape}, not {self.n_obs, self.n_variables}."
            )
        return rows

    def draw(self, worker: Worker, seed: Array, ids: Array) -> Array:
        worker = worker.for_user_code().for_cells(self.n_obs * self.n_variables)
        return worker.map_host(self, ids.astype(np.uint32), seed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"function": picklable(self.function)}
