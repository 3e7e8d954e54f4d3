"""What lets one piece of code run in NumPy or be traced by JAX.

A single fit is over long before JAX could have compiled the steps between its solvers, so those
steps take their functions from the namespace of their arguments.
"""

import dataclasses
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from jaxfa.base.arrays import Array

Tensor = jax.Array | Array
Scalar = Tensor | float
Index = Tensor | int
T = TypeVar("T")
SomeTensor = TypeVar("SomeTensor", bound=Tensor)  # the result is of the argument's own kind

_MOST_UNROLLED = 10


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    for array in arrays:
        # The first test is the quicker, and this is called at every step of a single fit.
        if not isinstance(array, np.ndarray | np.generic) and isinstance(array, jax.Array):
            return jnp
    return np


def special_functions(*arrays: object) -> ModuleType:
    """SciPy's or JAX's, which are slow to import."""
    return importlib.import_module(
        "jax.scipy.special" if namespace(*arrays) is jnp else "scipy.special"
    )


def rsqrt(values: Tensor) -> Tensor:
    return jax.lax.rsqrt(values) if namespace(values) is jnp else 1 / np.sqrt(values)


def barrier(values: Tensor) -> Tensor:
    """Makes XLA compute `values` once, where it would do so afresh in each of their uses."""
    return jax.lax.optimization_barrier(values) if namespace(values) is jnp else values


def while_loop(condition: Callable[[T], Tensor], body: Callable[[T], T], state: T) -> T:
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


@custom_vmap
def _largest(count: jax.Array) -> jax.Array:
    return count


@_largest.def_vmap
def _largest_of_batch(size: int, batched: list[bool], counts: jax.Array) -> tuple[jax.Array, bool]:
    return _largest(counts.max()), False


def for_loop(count: Tensor | int, body: Callable[[Index, T], T], state: T) -> T:
    """`fori_loop`, in NumPy too.

    Under `vmap` all take as many turns as the longest, so spare turns must change nothing. That
    spares copying the whole state at each turn.
    """
    if namespace(count, *jax.tree.leaves(state)) is jnp:
        return jax.lax.fori_loop(0, _largest(jnp.asarray(count)), body, state)
    for turn in range(int(count)):
        state = body(turn, state)
    return state


def short_loop(length: int, body: Callable[[Index, T], T], state: T) -> T:
    """A loop of known length, unrolled on a GPU if short: there each turn is several launches."""
    if namespace(*jax.tree.leaves(state)) is np:
        return for_loop(length, body, state)
    if length > _MOST_UNROLLED:
        return jax.lax.fori_loop(0, length, body, state)
    body = jax.jit(body, inline=True)  # traced once for both
    return jax.lax.platform_dependent(
        state,
        cpu=lambda state: jax.lax.fori_loop(0, length, body, state),
        default=lambda state: jax.lax.fori_loop(0, length, body, state, unroll=True),
    )


def over_first_axis(function: Callable[..., T], *stacks: object) -> T:
    """`vmap`, in NumPy too."""
    leaves = jax.tree.leaves(stacks)
    if namespace(*leaves) is jnp and len(leaves[0]) > 1:
        return jax.vmap(function)(*stacks)
    each = [function(*item_of(stacks, i)) for i in range(len(leaves[0]))]
    return jax.tree.map(lambda *parts: namespace(*parts).stack(parts), *each)


def item_of(stacks: T, index: Index | slice) -> T:
    return jax.tree.map(lambda leaf: leaf[index], stacks)


def written(array: Tensor, index: Index | slice | tuple[Index, slice], value: Tensor) -> Tensor:
    """`array` with a value in it. A NumPy array is changed in place."""
    if isinstance(array, jax.Array):
        return array.at[index].set(value)
    array[index] = value
    return array


def pick(values: Tensor, index: Index, axis: int = -1) -> Tensor:
    """`take`, without JAX's checks of the bounds."""
    if isinstance(values, np.ndarray) and isinstance(index, jax.Array):
        values = jnp.asarray(values)
    return values.take(index, axis=axis, mode="clip")


def places_of(marks: Tensor) -> Tensor:
    """The indices of the true marks, padded with the length of `marks`."""
    if isinstance(marks, jax.Array):
        return jnp.nonzero(marks, size=len(marks), fill_value=len(marks))[0]
    found = np.flatnonzero(marks)
    return np.append(found, np.full(len(marks) - len(found), len(marks)))


def choose(condition: Tensor, chosen: T, other: T) -> T:
    """One of two pytrees."""
    if namespace(condition) is np:
        return chosen if condition else other
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def ranks(values: Tensor) -> Tensor:
    """Each value's place in ascending order along a short last axis; ties keep their order."""
    others, own = values[..., None, :], values[..., None]
    places = np.arange(values.shape[-1])
    return ((others < own) | ((others == own) & (places < places[:, None]))).sum(-1)


STATIC = {"static": True}


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass that JAX can pass around. Fields with `metadata=STATIC` key the code."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
