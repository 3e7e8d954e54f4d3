"""What a chunk's host code sees of the engine: a device and the compiled loops."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxfa.arrays import Array, Arrays, padded
from jaxfa.engine import loops
from jaxfa.engine.compiler import Layout, run_compiled


@dataclass(frozen=True)
class Worker:
    device: Any
    capacity: int  # datasets in a chunk, with padding
    layout: Layout
    stop: threading.Event

    def put(self, values: Array) -> jax.Array:
        """Up to `capacity` datasets, padded and placed on the device."""
        return self.share(padded(values, self.capacity))

    def share(self, values: Any) -> Any:
        return jax.device_put(values, self.device)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        data: Any,
        count: int,
        shared: Any = (),
        lanes: int | None = None,
    ) -> Any:
        """`function(one dataset, shared)` over a chunk. The results stay on the device."""
        self._check()
        # Groups must tile the chunk.
        lanes = math.gcd(1 << (lanes or self.layout.lanes).bit_length() - 1, self.capacity)
        layout = Layout(lanes, False, self.layout.platform, iterative=False)
        return run_compiled(loops.map_chunk, function, layout, data, shared, count)

    def solve(
        self, solver: loops.Solver, data: Any, rows: Array, starts: Array | int, shared: Any
    ) -> Arrays:
        """Solve `data[rows[i]]` from `starts[i]` for each `i`, and fetch the results."""
        tasks = np.stack(np.broadcast_arrays(rows, starts), axis=1).astype(np.int32)
        parts = []
        for first in range(0, max(len(tasks), 1), self.capacity):
            self._check()
            queue = tasks[first : first + self.capacity]
            results = run_compiled(
                loops.solve_chunk, solver, self.layout, data, shared, padded(queue, self.capacity), len(queue)
            )
            parts.append(np.asarray(results.rows)[: len(queue)])
        return results.unpack(np.concatenate(parts))

    def _check(self) -> None:
        if self.stop.is_set():
            raise CancelledError


def fetch(results: Any, count: int) -> Any:
    """Read-only host views of the first `count` datasets."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], results)
