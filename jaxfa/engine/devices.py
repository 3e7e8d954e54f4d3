"""Chooses the devices for a batch, and the sizes of its chunks on them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax

from jaxfa.base.errors import InputError
from jaxfa.core.lanes import MOST_CELLS_BATCH_LAST
from jaxfa.engine.compiler import Layout
from jaxfa.engine.machine import count_cores
from jaxfa.engine.worker import Worker

Devices: TypeAlias = str | jax.Device | Sequence[jax.Device] | None

_MAX_CHUNK_CELLS = 2**28
_CPU_LANES = ((70, 16), (130, 8), (200, 2), (math.inf, 1))
_GPU_CELLS, _GPU_MOST = 2**25, 2**17
_GPU_LANE_CELLS = 2**24
_ROOM = {True: 2**23, False: 2**28}  # in a chunk, on a CPU and on a GPU
# A GPU takes about this long over the slowest datasets of any batch, however small it is.
_GPU_LEAST_SECONDS = 0.12
_GPU_COMPILE_SECONDS = 10


@dataclass(frozen=True)
class Workload:
    label: str  # for the progress bar
    count: int  # datasets
    cells: int  # numbers in each
    effort: int = 1  # about how many plain fits each costs
    compiled: bool = False  # the host does next to nothing for each, so a GPU can be of use
    single: bool = False  # see `Worker.single`
    leads_batch: bool = False
    # The datasets in a chunk, for a job that makes a batch of its own from each.
    most_at_once: Callable[[Worker], int] | None = None
    room: int = 0  # the numbers that each holds between stages, if far more than `cells`

    @property
    def core_seconds(self) -> float:
        """Roughly, on one CPU core."""
        return self.count * self.effort * (25 + 0.15 * self.cells) * 1e-6


def find_devices(device: Devices) -> list[jax.Device]:
    if device is None:
        device = jax.default_device.value
    if device is None or isinstance(device, str):
        try:
            return list(jax.local_devices(backend=device))
        except RuntimeError:
            raise InputError(
                f"JAX sees no {device!r} device. Its default here is {jax.default_backend()!r}."
            ) from None
    devices = list(device) if isinstance(device, list | tuple) else [device]
    if not devices or not all(isinstance(one, jax.Device) for one in devices):
        raise InputError(f"device must be 'cpu', 'gpu' or JAX devices, not {device!r}.")
    return devices


def gains_from_gpu(work: Workload, n_threads: int | None, cold: bool = False) -> bool:
    """`cold` counts compiling too, for work that is unlikely to be repeated."""
    cores = min(n_threads or math.inf, count_cores(), work.count)
    least = _GPU_COMPILE_SECONDS if cold else _GPU_LEAST_SECONDS
    return work.compiled and not work.single and work.core_seconds > least * cores


def choose_devices(device: Devices, work: Workload, n_threads: int | None) -> list[jax.Device]:
    """Unless the user has chosen, here or through JAX, a GPU gets only what it does sooner."""
    if device is None and jax.default_device.value is None and not gains_from_gpu(work, n_threads):
        with contextlib.suppress(InputError):  # JAX can be told to leave the CPU out
            return find_devices("cpu")
    return find_devices(device)


def layout_for(platform: str, cells: int, chunk_size: int | None, room: int = 0) -> Layout:
    if platform == "cpu":
        # The lanes fit a core's own cache. A chunk is large enough to hide the host's work.
        lanes = next(lanes for most, lanes in _CPU_LANES if cells <= most**2)
        # Every call pays for clearing a chunk, which matters most where fits are quick.
        whole = 3 * 2**19 if cells <= MOST_CELLS_BATCH_LAST else 2**21
        capacity = _nearest_power_of_two(whole / cells, 4 * lanes, 4096)
    else:
        capacity = _nearest_power_of_two(_GPU_CELLS / cells, 4, _GPU_MOST)
        lanes = _nearest_power_of_two(_GPU_LANE_CELLS / cells, 2, capacity)
    if room:
        capacity = _nearest_power_of_two(_ROOM[platform == "cpu"] / room, 1, capacity)
        lanes = min(lanes, capacity)
    if chunk_size is not None and chunk_size > capacity:
        largest = max(_MAX_CHUNK_CELLS // max(cells, room), capacity)
        capacity = math.ceil(min(chunk_size, largest) / lanes) * lanes
    return Layout(capacity, lanes, cells <= MOST_CELLS_BATCH_LAST, platform)


def _nearest_power_of_two(target: float, least: int, most: int) -> int:
    return int(min(max(2 ** round(math.log2(target)), least), most))
