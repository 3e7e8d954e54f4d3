"""A device, and the sizes that chunks take on it."""

import contextlib
import math
import operator
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

import jax
import numpy as np

from jaxfa.core.lanes import Ends
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.precision import float64
from jaxfa.core.runner import Order, Shared, Solver
from jaxfa.engine import compiler, kernels, transfer
from jaxfa.engine.compiler import Layout
from jaxfa.engine.rehearsal import Rehearsal

MOST_IN_LANES = 2**14  # cells of a dataset; past this, library matrix products win

_LONGEST_FUSED = 128  # side of a matrix, up to which XLA compiles products of its own
_MOST_CELLS_TWICE_AS_WIDE = 300
# Light optimisation vectorises sums across lanes only up to this length. Longer ones take twice
# as long without full optimisation.
_LONGEST_LIGHT = 21

_seen: set[int] = set()


def _for_matrix(layout: Layout, data: object) -> Layout:
    """Tunes a CPU's layout for a solver whose steps multiply the largest matrix in `data`."""
    shape = max((leaf.shape[1:] for leaf in jax.tree.leaves(data)), key=math.prod)
    # The shortest steps are mostly overhead, which more lanes share.
    wide = layout.lanes > 1 and math.prod(shape) <= _MOST_CELLS_TWICE_AS_WIDE
    side = max(shape, default=0)
    fused = side <= _LONGEST_FUSED
    light = side <= _LONGEST_LIGHT if layout.batch_last and layout.lanes > 1 else fused
    return layout._replace(lanes=layout.lanes * (2 if wide else 1), fused=fused, light=light)


class _Choices(TypedDict, total=False):
    batch_last: bool
    iterative: bool
    fused: bool
    light: bool


@dataclass(frozen=True)
class Worker:
    device: jax.Device
    layout: Layout
    stop: threading.Event
    single: bool = False  # the call is about one dataset, and not about a batch
    leads_batch: bool = False  # a batch will follow that one, and can share its compiled code
    # In a first pass, the datasets that are left for a second: a mark for each cause.
    postponed: list[Tensor] | None = None
    rehearsal: Rehearsal | None = None

    @property
    def capacity(self) -> int:
        return self.layout.capacity

    @property
    def on_cpu(self) -> bool:
        return self.layout.platform == "cpu"

    def place(self, tree: T) -> T:
        """Pads each host array of up to `capacity` datasets; those on the device are already."""

        def put(leaf: Tensor) -> Tensor:
            if isinstance(leaf, np.ndarray):
                return transfer.put(leaf, self.capacity, self.device)
            return leaf

        return jax.tree.map(put, tree)

    def share(self, tree: T) -> T:
        return transfer.to_device(tree, self.device)

    def launch(
        self, loop: Callable[..., T], kernel: object, layout: Layout, *arguments: object
    ) -> T:
        if self.stop.is_set():
            raise CancelledError
        if self.rehearsal is not None:
            return self.rehearsal.launch(loop, kernel, layout, *arguments)
        return compiler.run_compiled(loop, kernel, layout, *arguments)

    def whole(self, function: Callable[..., T], *arguments: object) -> T:
        """A compiled function of whole chunks."""
        layout = Layout(0, 0, False, self.layout.platform, iterative=False, light=True)
        return self.launch(kernels.whole_chunk, function, layout, *arguments)

    def map_host(self, function: Callable[..., object], data: object, shared: object = ()) -> Any:
        """`function(one dataset, shared)`, from and to host arrays of any length."""
        count, whole = len(jax.tree.leaves(data)[0]), None
        for first in range(0, max(count, 1), self.capacity):
            span = slice(first, first + self.capacity)
            size = min(self.capacity, count - first)
            arguments = self.place(jax.tree.map(operator.itemgetter(span), data)), Shared(shared)
            found = self.launch(
                kernels.map_chunk, function, self.layout.mapping(self.layout.lanes), arguments, size
            )
            part = transfer.fetch(found, size)
            if whole is None:
                whole = jax.tree.map(
                    lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), part
                )
            for target, leaf in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                target[span] = leaf
        return whole

    def resized(self, capacity: int, lanes: int, **layout: Unpack[_Choices]) -> "Worker":
        return replace(self, layout=self.layout._replace(capacity=capacity, lanes=lanes, **layout))

    def lanes_for(self, cells: int) -> int:
        """The lanes of a kernel that holds `cells` numbers a dataset, far more than a matrix."""
        lanes = min(max((2**17 if self.on_cpu else 2**26) // cells, 1), self.layout.lanes)
        return 1 << lanes.bit_length() - 1

    def for_cells(self, cells: int) -> "Worker":
        """A worker whose chunks have room for `cells` numbers a dataset."""
        lanes = self.lanes_for(cells)
        groups = min(max(2**24 // (cells * lanes), 1), 16) if self.on_cpu else 1
        return self.resized(lanes * groups, lanes)

    def for_user_code(self) -> "Worker":
        """One dataset at a time on a CPU, where batched LAPACK calls could deadlock."""
        return self.resized(self.capacity, 1, batch_last=False) if self.on_cpu else self

    def suiting(self, kernel: object) -> "Worker":
        """A kernel with a user's code inside says so in its attribute `sequential`.

        A solver whose step holds more than one matrix says how many numbers in `step_cells`.
        """
        if getattr(kernel, "sequential", False):
            return self.for_user_code()
        if (cells := getattr(kernel, "step_cells", None)) is None:
            return self
        batch_last = cells <= MOST_IN_LANES and getattr(kernel, "branchless", True)
        lanes = self.lanes_for(4 * cells)
        if batch_last and self.on_cpu:
            lanes = min(self.layout.lanes, 16 if cells <= MOST_IN_LANES // 2 else 4)
        return self.resized(self.capacity, lanes, batch_last=batch_last, fused=True)

    def solve_orders(
        self,
        solver: Solver,
        data: object,
        settings: object,
        orders: Order,
        count: int,
        scouting: bool,
        give_up: int,
    ) -> Ends:
        """See `lanes.solve_orders`. The ends stay on the device, and a CPU never gives up."""
        arguments = data, settings, orders, count, scouting, None if self.on_cpu else give_up
        layout = self.suiting(solver).layout
        if self.on_cpu and not hasattr(solver, "step_cells"):
            layout = _for_matrix(layout, data)
        return self.launch(kernels.solve_chunk, solver, layout, *arguments)

    def _is_first(self, key: Hashable) -> bool:
        """Whether this is the first time that `key` is met with this device and layout."""
        digest = hash((key, self.device, self.layout, self.single))  # holds no user's function
        first = digest not in _seen
        _seen.add(digest)
        return first

    @contextlib.contextmanager
    def compiling(self, key: Hashable, dry_run: Callable[["Worker"], object]) -> Iterator[None]:
        """The first time for `key`, compile a later stage on another core while the block runs."""
        if self.rehearsal is not None or not self._is_first(key):
            yield
            return

        def run() -> None:
            with float64(), jax.default_device(self.device):
                dry_run(replace(self, postponed=None))

        # Whatever goes wrong in the dry run will go wrong again in the real one, and be raised.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run)
            yield
