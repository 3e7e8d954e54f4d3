"""Runs an analysis that is written for one dataset: on a chunk, or on a single one."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.lanes import Packed, scouted
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.runner import (
    MOST_IN_ORDER,
    Eager,
    Order,
    Shared,
    Solver,
    SolverTree,
    run_in_numpy,
    unshared,
)
from jaxfa.engine import kernels, transfer
from jaxfa.engine.allowance import AllowanceSpentError, Metered
from jaxfa.engine.compiler import Layout
from jaxfa.engine.machine import count_cores
from jaxfa.engine.rehearsal import is_stand_in
from jaxfa.engine.worker import Worker

_STRAGGLERS = 256  # a first pass gives up on the slowest run in this many
_CORES_TO_COMPILE_AHEAD = 3  # with fewer, stages that may never run would delay those that will
_GPU_GROUPS = {False: 4, True: 16}  # in a chunk, for a stage of all datasets and of a few


class ChunkRunner:
    """A `Runner` whose values have a row for each dataset of a chunk, and stay on the device.

    In a first pass it asks the device nothing. It leaves out what few datasets need, and what is
    slow to end, and marks those datasets as postponed.
    """

    def __init__(self, worker: Worker, count: int) -> None:
        self.worker, self.count, self._layout = worker, count, _light(worker.layout, few=False)

    def enter(self, tree: T) -> T:
        """Pads host arrays that have a row for each dataset, and puts them on the device."""
        return self.worker.place(tree)

    def leave(self, tree: T) -> T:
        """Hands results over with a row for each dataset, which a chunk's have already."""
        return tree

    def fetch(self, tree: T) -> T:
        return kernels.unpacked(transfer.fetch(tree, self.count))

    def map(self, stage: Callable[..., T], *arguments: object, where: Tensor | None = None) -> T:
        if where is not None:
            return self._map_marked(stage, arguments, where, None)
        return self.worker.launch(kernels.map_chunk, stage, self._layout, arguments, self.count)

    def map_compiled(self, stage: Callable[..., T], *arguments: object, cells: int = 1) -> T:
        return self.in_lanes(self.worker.suiting(stage).lanes_for(cells), stage, *arguments)

    def map_heavy(
        self, stage: Callable[..., T], *arguments: object, cells: int, like: Solver | None = None
    ) -> T:
        own = self.worker.suiting(like).layout
        in_lanes = like is not None and own.batch_last
        layout = own.mapping(own.lanes if in_lanes else self.worker.lanes_for(cells))
        layout = layout._replace(batch_last=in_lanes, fused=in_lanes, iterative=True)
        return self.worker.launch(kernels.map_chunk, stage, layout, arguments, self.count)

    def in_lanes(self, lanes: int, stage: Callable[..., T], *arguments: object) -> T:
        layout = self.worker.layout.mapping(lanes)
        return self.worker.launch(kernels.map_chunk, stage, layout, arguments, self.count)

    def update(self, stage: Callable[..., T], state: T, *arguments: object, where: Tensor) -> T:
        return self._map_marked(stage, arguments, where, state)

    def total(self, stage: Callable[..., T], *arguments: object) -> T:
        """The sum of a stage's results over the datasets that are not postponed."""
        rest = self.count, postponed(self.worker)
        return self.worker.launch(kernels.sum_chunk, stage, self._layout, arguments, *rest)

    def solve(self, solver: Solver, data: object, settings: object, order: Order) -> SolverTree:
        return self.run_orders(solver, data, settings, order, scouting=False)

    def scout(self, solver: Solver, data: object, settings: object, order: Order) -> Tensor:
        return self.worker.whole(scouted, self.run_orders(solver, data, settings, order, True))

    def run_orders(
        self, solver: Solver, data: object, settings: object, order: Order, scouting: bool
    ) -> Packed:
        worker, marks = self.worker, self.worker.postponed
        give_up = 0 if marks is None else max(worker.capacity // _STRAGGLERS, 1)
        ends = worker.solve_orders(solver, data, settings, order, self.count, scouting, give_up)
        if marks is not None and ends.abandoned is not None:
            marks.append(ends.abandoned)
        return ends.end

    def skips(self, needed: Tensor, usual: bool = False) -> bool:
        if self.worker.postponed is not None:
            self.worker.postponed.append(needed)
            return True
        if usual and is_stand_in(needed):
            return count_cores() < _CORES_TO_COMPILE_AHEAD
        return not self._any(needed)

    def repeat(self, stages: Callable[[T], T], state: T, needed: Callable[[T], Tensor]) -> T:
        state = stages(state)
        while self._any(needed(state)):
            state = stages(state)
        return state

    def _any(self, marks: Tensor) -> bool:
        return not is_stand_in(marks) and bool(transfer.to_host(marks)[: self.count].any())

    def _map_marked(
        self, stage: Callable[..., T], arguments: kernels.Arguments, marks: Tensor, state: T | None
    ) -> T:
        chosen, count = self._marked_rows(marks)
        layout = _light(self.worker.layout, few=True)
        return self.worker.launch(
            kernels.map_marked, stage, layout, state, arguments, chosen, count
        )

    def _marked_rows(self, marks: Tensor) -> tuple[Tensor, Tensor]:
        if not self.worker.on_cpu:
            return self.worker.whole(kernels.marked_rows, marks, self.count)
        # NumPy reads a CPU's marks where they are, and is done sooner than a kernel has started.
        known = np.zeros(marks.shape, bool) if is_stand_in(marks) else np.asarray(marks)
        return kernels.marked_rows(known, self.count)


@functools.lru_cache(maxsize=64)
def _light(layout: Layout, few: bool) -> Layout:
    """The layout of a stage between solvers, for all datasets or for a few."""
    if layout.platform == "cpu":
        lanes = layout.lanes * (4 if layout.batch_last and not few else 1)
    else:
        lanes = max(layout.capacity // _GPU_GROUPS[few], 1)
    return layout.mapping(lanes)._replace(fused=layout.batch_last, light=True)


def postponed(worker: Worker) -> Tensor | None:
    """Which datasets of the worker's chunk are left for the second pass."""
    if not worker.postponed:
        return None
    worker.postponed[:] = [worker.whole(_marked_by_any, worker.postponed)]
    return worker.postponed[0]


def _marked_by_any(marks: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.logical_or, marks, jnp.zeros(len(marks[0]), bool))


class SingleRunner:
    """A `Runner` for one dataset in NumPy, which would be done before its stages had compiled.

    A solver that is not `eager` uses the compiled code of batches. For one that is eager
    `"at first"`, see `allowance`.
    """

    def __init__(self, worker: Worker) -> None:
        self.worker, self.count = worker, 1
        self._chunk = ChunkRunner(worker, 1)

    def enter(self, tree: T) -> T:
        return jax.tree.map(self._only, tree)

    def leave(self, tree: T) -> T:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)

    fetch = leave

    def map(self, stage: Callable[..., T], *arguments: object, where: Tensor | None = None) -> T:
        with np.errstate(all="ignore"):
            result = stage(*unshared(arguments))
        return result if where is None or where else jax.tree.map(np.zeros_like, result)

    def map_heavy(
        self, stage: Callable[..., T], *arguments: object, cells: int, like: Solver | None = None
    ) -> T:
        return self.map(stage, *arguments)

    def map_compiled(self, stage: Callable[..., T], *arguments: object, cells: int = 1) -> T:
        placed = (one if isinstance(one, Shared) else self._placed(one) for one in arguments)
        return self.enter(self._chunk.map_compiled(stage, *placed, cells=cells))

    def update(self, stage: Callable[..., T], state: T, *arguments: object, where: Tensor) -> T:
        return self.map(stage, state, *arguments) if where else state

    def solve(self, solver: Solver, data: object, settings: object, order: Order) -> SolverTree:
        if self._eager(solver) and not order.n_starts:
            return self.map(_end_of_no_steps, solver, data, order, settings, where=order.n_starts)
        if (ends := self._in_numpy(solver, data, settings, [order.start])) is None:
            return self._compiled(solver, data, settings, order, scouting=False).unpacked()
        return ends[0]

    def scout(self, solver: Solver, data: object, settings: object, order: Order) -> Tensor:
        starts = order.start + np.arange(int(order.n_starts))
        if (ends := self._in_numpy(solver, data, settings, starts)) is None:
            return scouted(self._compiled(solver, data, settings, order, scouting=True))
        return np.pad([end.value for end in ends], (0, MOST_IN_ORDER - len(ends)))

    def _eager(self, solver: Solver) -> Eager:
        eager: Eager = getattr(solver, "eager", False)
        # A batch compiles the solver anyway, and its seed should fix even its last digits.
        return False if eager == "at first" and self.worker.leads_batch else eager

    def _in_numpy(
        self, solver: Solver, data: object, settings: object, starts: Iterable[Tensor]
    ) -> list[SolverTree] | None:
        """The ends of some runs, or `None` if they are for compiled code."""
        if not (eager := self._eager(solver)):
            return None
        try:
            runs = Metered(solver, data) if eager == "at first" else solver
            return self.map(run_in_numpy, runs, data, starts, settings)
        except AllowanceSpentError:
            return None

    def _compiled(
        self, solver: Solver, data: object, settings: object, order: Order, scouting: bool
    ) -> Packed:
        if self._eager(solver):  # it has been used so often that code for one dataset repays
            run, (data, order) = (
                ChunkRunner(self.worker.resized(1, 1), 1),
                self.leave((data, order)),
            )
        else:
            run, (data, order) = self._chunk, self._placed((data, order))
        return self.enter(run.run_orders(solver, data, settings, order, scouting))

    def skips(self, needed: Tensor, usual: bool = False) -> bool:
        return not needed

    def repeat(self, stages: Callable[[T], T], state: T, needed: Callable[[T], Tensor]) -> T:
        while needed(state):
            state = stages(state)
        return state

    def _only(self, stack: Tensor) -> Tensor:
        # The order in memory would change how NumPy rounds a sum.
        return np.ascontiguousarray(stack if self.worker.on_cpu else transfer.fetch(stack, 1))[0]

    def _placed(self, tree: T) -> T:
        return self.worker.place(self.leave(tree))


def _end_of_no_steps(solver: Solver, data: object, order: Order, settings: object) -> SolverTree:
    constants, state = solver.init(data, order.start, settings)
    return solver.finish(state, constants, settings)


AnyRunner = ChunkRunner | SingleRunner


def runner_for(worker: Worker, count: int) -> AnyRunner:
    return SingleRunner(worker) if worker.single and count == 1 else ChunkRunner(worker, count)
