"""Host arrays: their type names, and conversion from what users pass."""

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxfa.base.errors import InputError

if TYPE_CHECKING:
    import jax

Array = NDArray[Any]
Arrays = dict[str, Array]

_ALIGNMENT = 64
_LARGEST_COPY = 2**22


def real_array(name: str, values: object) -> Array:
    """`values` as an array of real numbers, without a copy where it already is one."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if array.dtype == object:
            return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def float_copy(name: str, values: object) -> Array:
    """A read-only float64 copy, so that later edits of the original change no result."""
    copy = np.array(real_array(name, values), dtype=np.float64, order="C")
    copy.flags.writeable = False
    return copy


def copy_if_small(name: str, values: object) -> Array:
    """A read-only float64 copy, or a read-only view if `values` is a large stack."""
    array = real_array(name, values)
    if array.nbytes <= _LARGEST_COPY or array.ndim < 3:
        return float_copy(name, array)
    view = np.ascontiguousarray(array, np.float64).view()
    view.flags.writeable = False
    return view


def finite_copy(name: str, values: object) -> Array:
    array = float_copy(name, values)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, with no missing values.")
    return array


def one_or_each(name: str, values: object, p: int) -> Array:
    """A finite number for each of `p` variables, from `p` numbers or one."""
    array = finite_copy(name, values)
    if array.shape not in ((), (p,)):
        raise InputError(f"{name} must be {p} numbers or one, not of shape {array.shape}.")
    return np.broadcast_to(array, p)


def power_of_two(count: int, least: int = 1) -> int:
    """The length to pad `count` things to, so that most counts share compiled code."""
    return max(1 << (count - 1).bit_length(), least)


def padded(values: Array, length: int, n_zeros: int | None = None) -> Array:
    """`values` followed by zeros up to `length`, aligned so that JAX need not copy it again.

    Past `n_zeros` of them the memory is left untouched, for a caller that will not read it.
    """
    shape = (length, *values.shape[1:])
    memory = np.empty(math.prod(shape) * values.itemsize + _ALIGNMENT, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _ALIGNMENT
    result = np.ndarray(shape, values.dtype, memory, offset)
    result[: len(values)] = values
    result[len(values) :][:n_zeros] = 0
    return result


def room_for(count: int, parts: Sequence["Array | jax.Array"]) -> list[Array]:
    """Empty arrays like `parts`, but with `count` rows.

    They share one block of memory, since a large block gets large pages, which are faster to fill.
    """
    sizes = [count * math.prod(part.shape[1:]) * part.itemsize for part in parts]
    firsts = list(itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))
    memory = np.empty(firsts.pop(), np.uint8)
    return [
        np.ndarray((count, *part.shape[1:]), part.dtype, memory, first)
        for part, first in zip(parts, firsts, strict=True)
    ]


def diagonal(matrices: "Array | jax.Array") -> Any:
    """The diagonals of `(..., n, n)` matrices, on the host or the device."""
    return matrices.diagonal(axis1=-2, axis2=-1)


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Results for successive groups of datasets, end to end."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def with_batch_shape(parts: Arrays, batch: Sequence[int]) -> Arrays:
    """Reshape the first axis of each array, which runs over the datasets, to `batch`."""
    return {name: part.reshape((*batch, *part.shape[1:])) for name, part in parts.items()}
