"""Moves chunks to a device, and results back."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array, padded
from jaxfa.core.namespace import Tensor

_T = TypeVar("_T")
_U = TypeVar("_U")
_MOST_CPU_LANES = 128
_FRACTIONS = (256, 16, 4, 1)  # a short chunk crosses to and from a GPU in one of a few lengths


def platform_of(device: jax.Device) -> str:
    """The one place that asks, so that tests can take a GPU's path on a CPU."""
    return device.platform


def _fitted(count: int, capacity: int) -> int:
    return next(capacity // part for part in _FRACTIONS if capacity // part >= count)


@functools.partial(jax.jit, static_argnums=1)
def _resized(tree: _T, length: int) -> _T:
    def resize(leaf: jax.Array) -> jax.Array:
        return jnp.pad(
            leaf[:length], [(0, max(length - len(leaf), 0))] + [(0, 0)] * (leaf.ndim - 1)
        )

    return jax.tree.map(resize, tree)


def to_device(tree: _T, device: jax.Device) -> _T:
    """A CPU kernel reads aligned host memory where it is, sooner than `device_put` can wrap it."""
    return tree if platform_of(device) == "cpu" else jax.device_put(tree, device)


def put(values: Array, capacity: int, device: jax.Device) -> Tensor:
    """Pads up to `capacity` datasets, and places them on the device."""
    if platform_of(device) == "cpu":
        return padded(values, capacity, _MOST_CPU_LANES)
    short = to_device(padded(values, _fitted(len(values), capacity)), device)
    return short if len(short) == capacity else _resized(short, capacity)


def _on_accelerator(
    leaves: list[jax.Array], change: Callable[[list[jax.Array]], list[jax.Array]]
) -> None:
    """Change, in place and all at once, those of a chunk's arrays that a GPU holds."""
    places = [i for i, leaf in enumerate(leaves) if not isinstance(leaf, np.ndarray | np.generic)]
    if places and platform_of(leaves[places[0]].device) != "cpu":
        for i, leaf in zip(places, change([leaves[i] for i in places]), strict=True):
            leaves[i] = leaf


def _pinned(leaves: list[jax.Array]) -> list[jax.Array]:
    """Pinned memory is ten times as quick to fill."""
    return jax.device_put(leaves, leaves[0].sharding.with_memory_kind("pinned_host"))


def to_host(tree: _T) -> _T:
    """Read-only arrays. Every fetch goes through here, and waits for the device."""
    leaves, structure = jax.tree.flatten(tree)
    _on_accelerator(leaves, _pinned)
    return jax.tree.unflatten(structure, map(np.asarray, leaves))


def fetch_with(rows: _T, count: int, others: _U) -> tuple[_T, _U]:
    """The first `count` datasets of `rows`, and `others` whole, in one transfer."""

    def shortened(leaves: list[jax.Array]) -> list[jax.Array]:
        length = _fitted(count, len(leaves[0]))
        return leaves if length == len(leaves[0]) else _resized(leaves, length)

    leaves, structure = jax.tree.flatten(rows)
    _on_accelerator(leaves, shortened)
    leaves, others = to_host((leaves, others))
    return jax.tree.unflatten(structure, [leaf[:count] for leaf in leaves]), others


def fetch(rows: _T, count: int) -> _T:
    return fetch_with(rows, count, None)[0]
