"""Many runs of one solver under `vmap`, without waiting for the slowest.

A vmapped loop runs until its last member ends. So runs wait in a queue for a fixed number of
lanes, and finished ones are retired and replaced. Once the queue is empty, those that are left
move to fewer lanes.
"""

import math
from collections.abc import Callable
from dataclasses import field, replace
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxfa.core.batch_last import batch_last
from jaxfa.core.namespace import STATIC, T, Tensor, pytree
from jaxfa.core.runner import MOST_IN_ORDER, Order, RoundSolver, Solver, SolverTree

# Loading new runs costs about this many solver steps, so lanes idle as long before it happens.
_REFILL_COST = 4
_NARROWING = 16
MOST_CELLS_BATCH_LAST = 30**2  # of a dataset; past this, library matrix products win


class Lanes(NamedTuple):
    widths: tuple[int] | tuple[int, int]  # and the narrower one that the last runs move to
    batch_last: bool
    chained: bool = False  # see `batch_last`

    @classmethod
    def narrowing(cls, width: int, batch_last: bool) -> "Lanes":
        """Lanes that narrow as runs end.

        They suit an accelerator, where a step costs the same in a few lanes as in a thousand.
        """
        narrows = width >= 4 * _NARROWING
        return cls((width, width // _NARROWING) if narrows else (width,), batch_last, chained=True)


@pytree
class Packed:
    """A pytree's leaves side by side: one array compiles and transfers sooner than many."""

    rows: Tensor
    structure: jax.tree_util.PyTreeDef = field(metadata=STATIC)
    leaves: tuple[jax.ShapeDtypeStruct, ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, tree: object) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        row = jnp.concatenate([leaf.astype(float).ravel() for leaf in leaves])
        return cls(row, structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))

    def unpacked(self) -> SolverTree:
        """The tree that was packed, with the leading axes of `rows`."""
        parts, first = [], 0
        for leaf in self.leaves:
            part = self.rows[..., first : first + math.prod(leaf.shape)]
            shaped = part.reshape((*part.shape[:-1], *leaf.shape))
            parts.append(shaped if shaped.dtype == leaf.dtype else shaped.astype(leaf.dtype))
            first += part.shape[-1]
        return jax.tree.unflatten(self.structure, parts)


class Ends(NamedTuple):
    """A row for each order: the end of its run, or else the `scouted` values of its runs."""

    end: Packed
    abandoned: jax.Array | None  # the orders with a run that was given up


def scouted(end: Packed) -> Tensor:
    return end.rows[..., :MOST_IN_ORDER]


class _State(Protocol):
    """What the lanes know of a solver's state."""

    @property
    def done(self) -> jax.Array: ...

    def _replace(self, *, done: jax.Array) -> Self: ...


class _Queue(NamedTuple):
    state: _State  # of each lane's run
    slots: jax.Array  # which run that is
    queued: jax.Array  # runs handed out so far
    ends: Packed


def solve_orders(
    solver: Solver,
    lanes: Lanes,
    data: object,
    settings: object,
    orders: Order,
    scouting: Tensor | bool,
    give_up: Tensor | None = None,
) -> Ends:
    """Run every start of every order.

    Args:
        scouting: Keep only the `value` of each end. Otherwise an order has at most one start.
        give_up: Stop once no more than this many runs are left, and report them as abandoned.
    """
    runs = _Runs(solver, lanes, data, settings, orders, scouting)
    queue = runs.idle(lanes.widths[0])
    for narrower in lanes.widths[1:]:
        # With little to do, the narrower lanes take the whole queue.
        worthwhile = runs.total > len(queue.slots) // 4
        queue = runs.drained(queue, jnp.where(worthwhile, narrower, runs.total))
        queue = runs.narrowed(queue, narrower)
    queue = runs.drained(queue, 0 if give_up is None else jnp.minimum(give_up, runs.total // 32))
    if give_up is None:
        return Ends(queue.ends, None)
    waiting = (runs.stops > queue.queued) & (orders.n_starts > 0)
    owners = runs.locate(queue.slots)[0]
    return Ends(queue.ends, waiting.at[owners].max(~queue.state.done, mode="drop"))


class _Runs:
    """The runs of some orders, numbered order by order."""

    def __init__(
        self,
        solver: Solver,
        lanes: Lanes,
        data: object,
        settings: object,
        orders: Order,
        scouting: Tensor | bool,
    ) -> None:
        self.solver, self.lanes, self.data, self.settings = solver, lanes, data, settings
        self.orders, self.scouting = orders, scouting
        self.axis = -1 if lanes.batch_last else 0
        self.stops = jnp.cumsum(orders.n_starts, dtype=jnp.int32)
        self.firsts, self.total = self.stops - orders.n_starts, self.stops[-1]
        size = 1 << len(self.stops).bit_length() // 2
        spare = size - len(self.stops) % size
        self.blocks = jnp.pad(self.stops, (0, spare), constant_values=2**31 - 1).reshape(-1, size)
        self.init = jax.jit(jax.vmap(solver.init, (0, 0, None)))
        self.finish = jax.jit(jax.vmap(self._finish_one, (0, 0, None)))
        self.locate = jax.jit(self._locate)

    def _finish_one(
        self, state: _State, constants: object, settings: object
    ) -> tuple[Packed, jax.Array | None]:
        end = self.solver.finish(state, constants, settings)
        return Packed.of(end), getattr(end, "value", None)

    def _locate(self, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The order of each run, past the last for an idle lane; and its place in that order."""
        # Two short comparisons, of blocks and within one, cost less than a binary search.
        blocks, size = self.blocks, self.blocks.shape[1]
        block = (blocks[:, -1] <= slots[:, None]).sum(1, dtype=jnp.int32)
        owners = size * block + (_pick(blocks, block) <= slots[:, None]).sum(1, dtype=jnp.int32)
        return owners, slots - _pick(self.firsts, owners)

    def _begin(self, owners: jax.Array, places: jax.Array) -> tuple[object, _State]:
        owners = jnp.where(owners < len(self.stops), owners, 0)
        data = jax.tree.map(lambda leaf: _pick(leaf, owners), self.data)
        return self.init(data, _pick(self.orders.start, owners) + places, self.settings)

    def idle(self, width: int) -> _Queue:
        one = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((width, *x.shape[1:]), x.dtype), self.data
        )
        starts = jax.ShapeDtypeStruct((width,), jnp.int32)
        constants, state = self.init.eval_shape(one, starts, self.settings)
        end, value = self.finish.eval_shape(state, constants, self.settings)
        room = max(end.rows.shape[1], 0 if value is None else MOST_IN_ORDER)
        ends = replace(end, rows=jnp.zeros((len(self.stops), room)))
        state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), state)
        state = _move(state._replace(done=~state.done), 0, self.axis)
        return _Queue(state, jnp.zeros(width, jnp.int32), jnp.zeros((), jnp.int32), ends)

    def left(self, queue: _Queue) -> jax.Array:
        return jnp.maximum(self.total - queue.queued, 0) + (~queue.state.done).sum()

    def drained(self, queue: _Queue, most_left: jax.Array | int) -> _Queue:
        return lax.while_loop(
            lambda queue: self.left(queue) > most_left,
            lambda queue: self._refill_and_run(queue, most_left),
            queue,
        )

    def narrowed(self, queue: _Queue, width: int) -> _Queue:
        """The running lanes, followed by idle ones."""
        running = ~queue.state.done
        kept = jnp.nonzero(running, size=width, fill_value=0)[0]
        state = jax.tree.map(lambda leaf: leaf.take(kept, self.axis, mode="clip"), queue.state)
        state = state._replace(done=jnp.arange(width) >= running.sum())
        return queue._replace(state=state, slots=queue.slots[kept])

    def _refill_and_run(self, queue: _Queue, most_left: jax.Array | int) -> _Queue:
        state, slots, queued, ends = queue
        width, free = len(slots), state.done
        place = jnp.cumsum(free, dtype=slots.dtype)
        slots = jnp.where(free, queued + place - 1, slots)
        queued = jnp.minimum(queued + place[-1], self.total)
        owners, places = self.locate(slots)
        constants, fresh = self._begin(owners, places)
        fresh = _move(fresh._replace(done=slots >= self.total), 0, self.axis)
        state = _choose(free, fresh, state, self.axis)
        in_lanes = _move(constants, 0, self.axis)
        refill_cost = 1 if isinstance(self.solver, RoundSolver) else _REFILL_COST * width
        patience = jnp.where(queued < self.total, refill_cost, jnp.inf)
        enough = jnp.where(queued < self.total, width, width - most_left)

        def advance(
            carry: tuple[_State, jax.Array, jax.Array],
        ) -> tuple[_State, jax.Array, jax.Array]:
            state, idle, _ = carry
            state = self._iterate(state, in_lanes)
            finished = state.done.sum()
            return state, idle + finished, (finished < enough) & (idle + finished < patience)

        state, _, _ = lax.while_loop(
            lambda carry: carry[2], advance, (state, jnp.array(0), jnp.array(True))
        )
        end, value = self.finish(_move(state, self.axis, 0), constants, self.settings)
        table, nowhere = jnp.asarray(ends.rows), len(self.stops)
        if value is not None:
            scouts = jnp.where(self.scouting, owners, nowhere)
            table = table.at[scouts, places].set(value, mode="drop")
            owners = jnp.where(self.scouting, nowhere, owners)
        ends = replace(ends, rows=table.at[owners, : end.rows.shape[1]].set(end.rows, mode="drop"))
        return _Queue(state, slots, queued, ends)

    def _iterate(self, state: _State, constants: object) -> _State:
        solver = self.solver
        if not isinstance(solver, RoundSolver):
            return self._unless_done(solver.step, state, constants)

        def unfinished(carry: tuple[_State, int]) -> jax.Array:
            state, steps = carry
            return (steps < solver.round_length) & ~state.done.all()

        def step(carry: tuple[_State, int]) -> tuple[_State, int]:
            state, steps = carry
            return self._unless_done(solver.step, state, constants), steps + 1

        renewed = self._unless_done(solver.renew, state, constants)
        return lax.while_loop(unfinished, step, (renewed, 0))[0]

    def _unless_done(
        self, function: Callable[..., _State], state: _State, constants: object
    ) -> _State:
        if self.lanes.batch_last:
            mapped = batch_last(function, self.lanes.chained)
        else:
            mapped = jax.vmap(function, (0, 0, None))
        return _choose(state.done, state, mapped(state, constants, self.settings), self.axis)


def _pick(array: Tensor, rows: jax.Array) -> jax.Array:
    return jnp.asarray(array).at[rows].get(mode="clip", wrap_negative_indices=False)


def _choose(condition: jax.Array, chosen: T, other: T, axis: int) -> T:
    def select(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.select(lax.broadcast_in_dim(condition, a.shape, (axis % a.ndim,)), a, b)

    return jax.tree.map(select, chosen, other)


def _move(tree: T, source: int, destination: int) -> T:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)
