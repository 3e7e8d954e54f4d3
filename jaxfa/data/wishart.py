"""Sample covariance matrices of normal data, drawn without the rows (Bartlett's decomposition)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.arrays import Array
from jaxfa.data.source import Chunk, Drawn
from jaxfa.engine.worker import Worker
from jaxfa.numerics import random


class _Design(NamedTuple):
    seed: Array
    root: Array  # Cholesky factor of the population's covariances
    n_obs: float


def bartlett_factor(key: jax.Array, p: int, n_obs: float) -> jax.Array:
    """Lower triangular T, where T T' is the covariance of `n_obs` standard normal rows."""
    below = np.tril(np.ones((p, p), bool), -1)
    cells = np.maximum(below.cumsum() - 1, 0).reshape(p, p)
    normals = random.normal(random.substream(key, 0), (max(int(below.sum()), 1),))
    squares = random.chi_square(random.substream(key, 1), n_obs - 1 - jnp.arange(p))
    return (jnp.where(below, normals[cells], 0) + jnp.diag(jnp.sqrt(squares))) / jnp.sqrt(n_obs - 1)


def _draw(replicate: jax.Array, design: _Design) -> jax.Array:
    key = random.stream(design.seed, replicate)
    factor = design.root @ bartlett_factor(key, len(design.root), design.n_obs)
    return factor @ factor.T


@dataclass(frozen=True, eq=False)
class Wishart(Drawn):
    cov: Array
    n_obs: int
    seed: Array  # see `random.seed_words`
    names: tuple[str, ...]
    origin: str = ""

    def load(self, worker: Worker, ids: Array) -> Chunk:
        design = _Design(self.seed, np.linalg.cholesky(self.cov), float(self.n_obs))
        cov = worker.map(_draw, worker.put(ids.astype(np.uint32)), len(ids), design)
        return Chunk(cov, np.full(len(ids), self.n_obs), np.ones(len(ids), bool))
