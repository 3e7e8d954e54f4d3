"""Covariances of resampled or simulated tables, whose rows never leave the device."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxfa.base.arrays import Array, power_of_two
from jaxfa.core import reduction as core
from jaxfa.core.namespace import Tensor
from jaxfa.core.reduction import Reduced, Reducer, Tables
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker


def reduced_draws(worker: Worker, reducer: Reducer, tables: Tables, ids: Array) -> Reduced:
    """Make the tables with these numbers on the device, and reduce them there."""
    narrow = replace(worker, postponed=None)
    if reducer.holds_rows:
        narrow = min(narrow, narrow.for_cells(core.room(*tables.shape)), key=lambda w: w.capacity)
    parts = []
    for first in range(0, len(ids), narrow.capacity):
        run = ChunkRunner(narrow, min(narrow.capacity, len(ids) - first))
        parts.append(reducer(run, tables, run.enter(ids[first : first + run.count])))
    if narrow.capacity == worker.capacity:
        return parts[0]
    spare = power_of_two(len(parts), 8) - len(parts)
    return worker.whole(_EndToEnd(worker.capacity), parts + parts[:1] * spare)


@dataclass(frozen=True)
class _EndToEnd:
    """Joins results end to end, and pads them to `capacity` rows."""

    capacity: int

    def __call__(self, parts: list[Reduced]) -> Reduced:
        def join(*leaves: Tensor) -> jax.Array:
            whole = jnp.concatenate(leaves)[: self.capacity]
            return jnp.pad(whole, [(0, self.capacity - len(whole))] + [(0, 0)] * (whole.ndim - 1))

        return jax.tree.map(join, *parts)
