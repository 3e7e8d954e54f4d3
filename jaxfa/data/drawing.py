"""Datasets that are drawn from a seed."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core import draws
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics import random
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import NormalSampler, Selection
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker


def _block(task: jax.Array, shared: tuple[Array, draws.AnyRecipe]) -> jax.Array:
    seed, recipe = shared
    return draws.block(random.stream(seed, task[0]), recipe, task[1])


def draw_rows(
    worker: Worker, recipe: draws.AnyRecipe, seed: Array, ids: Array, n_obs: int
) -> Array:
    """Draw the datasets with these numbers, as a host array `(len(ids), n_obs, p)`."""
    n_blocks = draws.n_blocks(n_obs)
    tasks = np.stack([np.repeat(ids, n_blocks), np.tile(np.arange(n_blocks), len(ids))], axis=1)
    worker = worker.for_cells(draws.BLOCK_ROWS * recipe.width)
    blocks = worker.map_host(_block, tasks.astype(np.uint32), (seed, recipe))
    return blocks.reshape(len(ids), -1, blocks.shape[-1])[:, :n_obs]


def normal_chunk(
    worker: Worker, sampler: NormalSampler, columns: Tensor | None, ids: Array
) -> Chunk:
    """Draw the moments of normal samples on the device, for all variables or some `columns`."""
    run = ChunkRunner(worker, len(ids))
    replicates = run.enter(ids.astype(np.uint32))
    found = run.map_compiled(Selection.moments, Shared(Selection(sampler, columns)), replicates)
    sizes = np.full(len(ids), int(sampler.n_obs))
    return Chunk(found.cov, sizes, np.ones(len(ids), bool), found.mean)


@dataclass(frozen=True, eq=False)
class NormalDraws(Source):
    sampler: NormalSampler
    names: tuple[str, ...]
    origin: str = ""

    compiled = True

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        return normal_chunk(worker, self.sampler, None, ids)
