"""The compiled loops that take one-dataset functions over a chunk.

A chunk has a fixed capacity and a dynamic count, so its size never recompiles and padding costs
no arithmetic. `vmap` covers a smaller number of lanes, which fit the cache.
"""

import functools
from collections.abc import Callable
from typing import Generic

import jax
import jax.numpy as jnp
from jax import lax

from jaxfa.core.batch_last import batch_last
from jaxfa.core.lanes import Ends, Lanes, Packed, solve_orders
from jaxfa.core.namespace import Index, T, Tensor, namespace, places_of
from jaxfa.core.runner import Order, Shared, Solver, unshared
from jaxfa.engine.compiler import Layout

Arguments = tuple[object, ...]  # each has a row for every dataset, unless it is `Shared`


def unpacked(tree: T) -> T:
    def is_packed(node: object) -> bool:
        return isinstance(node, Packed)

    return jax.tree.map(lambda x: x.unpacked() if is_packed(x) else x, tree, is_leaf=is_packed)


def _with_batch_last(stage: Callable[..., T]) -> Callable[..., T]:
    """As `vmap` over the first axis of the arguments that are not `Shared`."""

    def joined(own: list[object], shared: list[object]) -> T:
        return stage(*(theirs or mine for mine, theirs in zip(own, shared, strict=True)))

    def mapped(*arguments: object) -> T:
        own = [None if isinstance(one, Shared) else one for one in arguments]
        shared = [one if isinstance(one, Shared) else None for one in arguments]
        found = batch_last(joined)(jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), own), shared)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), found)

    return mapped


class _Groups(Generic[T]):
    """A stage, applied to one group of lanes at a time."""

    def __init__(self, stage: Callable[..., T], layout: Layout, arguments: Arguments) -> None:
        axes = tuple(None if isinstance(one, Shared) else 0 for one in arguments)
        self.arguments, self.lanes = arguments, layout.lanes

        def of_one(*one: object) -> T:
            return stage(*unshared(unpacked(one)))

        mapped = jax.vmap(of_one, axes, axis_size=layout.lanes)
        self.stage = jax.jit(_with_batch_last(of_one) if layout.batch_last else mapped)

    def of(self, arguments: Arguments, take: Callable[[jax.Array], jax.Array]) -> T:
        return self.stage(
            *(x if isinstance(x, Shared) else jax.tree.map(take, x) for x in arguments)
        )

    def starting_at(self, first: jax.Array | int) -> T:
        return self.of(self.arguments, lambda x: lax.dynamic_slice_in_dim(x, first, self.lanes))

    def zeros(self, *length: int) -> T:
        shapes = jax.eval_shape(self.starting_at, jnp.zeros((), int))
        return jax.tree.map(lambda leaf: jnp.zeros((*length, *leaf.shape[1:]), leaf.dtype), shapes)

    def loop(self, count: jax.Array, body: Callable[[jax.Array, T], T], results: T) -> T:
        n_groups = (count + self.lanes - 1) // self.lanes
        return lax.fori_loop(0, n_groups, lambda i, so_far: body(i * self.lanes, so_far), results)


def map_chunk(stage: Callable[..., T], layout: Layout, arguments: Arguments, count: jax.Array) -> T:
    """The stage's results for the first `count` datasets."""
    groups = _Groups(stage, layout, arguments)

    def store(first: jax.Array, results: T) -> T:
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(write, results, groups.starting_at(first))

    return groups.loop(count, store, groups.zeros(layout.capacity))


def marked_rows(marks: Tensor, count: Index) -> tuple[Tensor, Tensor]:
    """The numbers of the marked datasets, padded with the capacity; and how many there are."""
    marked = _live(marks != 0, count)
    return places_of(marked), marked.sum()


def map_marked(
    stage: Callable[..., T],
    layout: Layout,
    state: T | None,
    arguments: Arguments,
    chosen: jax.Array,
    count: jax.Array,
) -> T:
    """As `map_chunk`, for some `marked_rows`; the other datasets get zeros.

    Given a `state`, that is the stage's first argument, and is updated in place.
    """
    groups = _Groups(stage, layout, arguments if state is None else (state, *arguments))

    def store(first: jax.Array, results: T) -> T:
        rows = lax.dynamic_slice_in_dim(chosen, first, layout.lanes)
        sources = jnp.where(rows < layout.capacity, rows, rows[0])
        current = arguments if state is None else (results, *arguments)
        parts = groups.of(current, lambda leaf: leaf.at[sources].get(mode="promise_in_bounds"))
        return jax.tree.map(
            lambda whole, part: whole.at[rows].set(part, mode="drop"), results, parts
        )

    return groups.loop(count, store, groups.zeros(layout.capacity) if state is None else state)


vars(map_marked)["donated"] = 0  # the state, by its place after the layout


def sum_chunk(
    stage: Callable[..., T],
    layout: Layout,
    arguments: Arguments,
    count: jax.Array,
    left_out: jax.Array | None,
) -> T:
    """The sum of the stage's results over the first `count` datasets."""
    groups = _Groups(stage, layout, arguments)
    counted = _live(jnp.ones(layout.capacity, bool) if left_out is None else ~left_out, count)

    def add(first: jax.Array, sums: T) -> T:
        some = lax.dynamic_slice_in_dim(counted, first, layout.lanes)
        return jax.tree.map(
            lambda total, part: total + part.sum(0, where=some.reshape(-1, *[1] * total.ndim)),
            sums,
            groups.starting_at(first),
        )

    return groups.loop(count, add, groups.zeros())


def solve_chunk(
    solver: Solver,
    layout: Layout,
    data: object,
    settings: object,
    orders: Order,
    count: jax.Array,
    scouting: jax.Array,
    give_up: jax.Array | None,
) -> Ends:
    """The first `count` orders. See `solve_orders`."""
    lanes = Lanes((layout.lanes,), layout.batch_last)
    if layout.platform != "cpu":
        lanes = Lanes.narrowing(layout.lanes, layout.batch_last)
    orders = orders._replace(n_starts=_live(orders.n_starts, count))
    return solve_orders(solver, lanes, data, settings, orders, scouting, give_up)


def whole_chunk(function: Callable[..., T], layout: Layout, *arguments: object) -> T:
    """Calls `function` unmapped, for the few steps that are about a chunk as a whole."""
    return function(*arguments)


def _live(values: Tensor, count: Index) -> Tensor:
    xp = namespace(values, count)
    return xp.where(xp.arange(len(values)) < count, values, xp.zeros_like(values))
