"""Runs an analysis inside the caller's own `jit` and `vmap`."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxfa.core.lanes import MOST_CELLS_BATCH_LAST, Lanes, Packed, scouted, solve_orders
from jaxfa.core.namespace import T, Tensor, choose
from jaxfa.core.runner import Order, Solver, SolverTree, unshared

_CPU_LANES, _ACCELERATOR_CELLS = 16, 2**23


class TracedRunner:
    """A `Runner` for one dataset of tracers. Nothing in it has a derivative: see `implicit`."""

    def map(self, stage: Callable[..., T], *arguments: object, where: Tensor | None = None) -> T:
        result = stage(*jax.tree.map(jnp.asarray, unshared(arguments)))
        result = jax.tree.map(jnp.asarray, result)
        if where is None:
            return result
        return choose(jnp.not_equal(where, 0), result, jax.tree.map(jnp.zeros_like, result))

    def map_compiled(self, stage: Callable[..., T], *arguments: object, cells: int = 1) -> T:
        return self.map(stage, *arguments)

    def map_heavy(
        self, stage: Callable[..., T], *arguments: object, cells: int, like: Solver | None = None
    ) -> T:
        return self.map(stage, *arguments)

    def update(self, stage: Callable[..., T], state: T, *arguments: object, where: Tensor) -> T:
        return choose(jnp.not_equal(where, 0), self.map(stage, state, *arguments), state)

    def solve(self, solver: Solver, data: object, settings: object, order: Order) -> SolverTree:
        return _run(solver, data, settings, order, scouting=False).unpacked()

    def scout(self, solver: Solver, data: object, settings: object, order: Order) -> Tensor:
        return scouted(_run(solver, data, settings, order, scouting=True))

    def skips(self, needed: Tensor, usual: bool = False) -> bool:
        return False

    def repeat(self, stages: Callable[[T], T], state: T, needed: Callable[[T], Tensor]) -> T:
        return lax.while_loop(lambda state: needed(state) != 0, stages, state)


def _run(solver: Solver, data: object, settings: object, order: Order, scouting: bool) -> Packed:
    """Solves one dataset as a stack of one.

    Under `vmap` the stack grows, so no dataset waits for another.
    """

    @custom_vmap
    def solve(data: object, orders: Order) -> Packed:
        cells = max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(data))
        lanes = _lanes(len(orders.start), cells)
        constants = jax.tree.map(jnp.asarray, settings)
        return solve_orders(solver, lanes, data, constants, orders, scouting).end

    @solve.def_vmap
    def rule(size: int, batched: list[object], *arguments: object) -> tuple[Packed, Packed]:
        def merged(leaf: jax.Array, is_stack: bool) -> jax.Array:
            stack = leaf if is_stack else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return stack.reshape(-1, *stack.shape[2:])

        solved = solve(*jax.tree.map(merged, list(arguments), list(batched)))
        split = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), solved)
        return split, jax.tree.map(lambda _: True, split)

    stacked = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (data, order))
    return jax.tree.map(lambda leaf: leaf[0], solve(*stacked))


def _lanes(n_datasets: int, cells: int) -> Lanes:
    """The caller chooses the device after tracing, so this goes by JAX's default one."""
    batch_last = cells <= MOST_CELLS_BATCH_LAST
    if jax.default_backend() == "cpu":
        return Lanes((min(n_datasets, _CPU_LANES),), batch_last and n_datasets >= _CPU_LANES)
    width = min(max(n_datasets, 32), max(_ACCELERATOR_CELLS // cells, 1))
    return Lanes.narrowing(width, batch_last)
