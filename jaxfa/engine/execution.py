"""Splits a batch into chunks and runs them on threads and devices."""

import contextlib
import functools
import itertools
import math
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypedDict, cast

import jax
import numpy as np

from jaxfa.base.arrays import Array, Arrays, room_for
from jaxfa.base.errors import require_count, require_flag
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.precision import float64
from jaxfa.engine import runners, transfer
from jaxfa.engine.blas import single_threaded_blas
from jaxfa.engine.devices import Devices, Workload, choose_devices, find_devices, layout_for
from jaxfa.engine.machine import count_cores
from jaxfa.engine.progress import progress_bar
from jaxfa.engine.rehearsal import Rehearsal, rehearsed
from jaxfa.engine.worker import Worker

Span = slice | Array  # some of a batch's datasets; only a `compiled` workload meets arrays

_SPARE_THREADS = 2  # keep the cores busy while other threads wait for the interpreter
_THREADS_A_GPU = 3  # while one's chunk runs, the others store their results

_MOST_CELLS_ON_ONE_THREAD = 200**2  # of a dataset; a larger one gains from threads within BLAS


class ExecutionOptions(TypedDict, total=False):
    """The keywords that every batch call takes."""

    chunk_size: int | None
    n_threads: int | None
    device: Devices
    progress: bool | None


def split_options(options: Mapping[str, T]) -> tuple[dict[str, T], ExecutionOptions]:
    """Keywords that describe an analysis, and those that say how to run it."""
    running = {name: options[name] for name in ExecutionOptions.__annotations__ if name in options}
    return {name: value for name, value in options.items() if name not in running}, cast(
        ExecutionOptions, running
    )


class Output(NamedTuple, Generic[T]):
    """The results of a chunk, on the host or still on the device; or of the whole batch."""

    rows: Mapping[str, Tensor]  # with a row for each dataset
    sums: T  # a pytree that adds up over chunks

    def arrays(self) -> Arrays:
        return {name: np.asarray(part) for name, part in self.rows.items()}


@checks_keywords()
@dataclass(frozen=True)
class Execution:
    """Where and how a batch runs. No setting changes the results beyond rounding."""

    chunk_size: int | None = None
    n_threads: int | None = None
    device: Devices = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)
        if self.n_threads is not None:
            require_count("n_threads", self.n_threads, most=1024)
        if self.progress is not None:
            require_flag("progress", self.progress)
        if self.device is not None:
            find_devices(self.device)

    def _workers(self, work: Workload) -> list[Worker]:
        """One for each thread."""
        devices = choose_devices(self.device, work, self.n_threads)
        n_threads = _THREADS_A_GPU * len(devices)
        platform = transfer.platform_of(devices[0])
        if platform == "cpu":
            cores = count_cores()
            n_threads = max(cores + _SPARE_THREADS * (cores > 1), len(devices))
        n_threads = min(self.n_threads or n_threads, max(work.count, 1))
        layout = layout_for(platform, work.cells, self.chunk_size, work.room)
        stop = threading.Event()
        chosen = itertools.islice(itertools.cycle(devices), n_threads)
        return [Worker(device, layout, stop, work.single, work.leads_batch) for device in chosen]

    def _spans(self, count: int, work: Workload, workers: list[Worker]) -> list[slice]:
        layout, on_cpu = workers[0].layout, workers[0].on_cpu
        most = work.most_at_once(workers[0]) if work.most_at_once else count
        size = min(self.chunk_size or layout.capacity, layout.capacity, most)
        if self.chunk_size is None:
            if on_cpu or not work.compiled:
                plain = layout_for(layout.platform, work.cells, None).capacity
                # Short chunks let Ctrl-C through, but compiled code pays for a whole one each time.
                size = min(size, max((32 if work.compiled else 4) * plain // work.effort, 1))
            # Equal shares, so that the cores or the devices end together.
            takers = len(workers) if on_cpu else len({worker.device for worker in workers})
            rounds = math.ceil(count / (size * takers))
            least = 1 if work.most_at_once else min(layout.lanes, size)
            size = max(math.ceil(count / (rounds * takers)), least)
        return [slice(first, min(first + size, count)) for first in range(0, count, size)]

    def run(self, job: Callable[[Worker, Span], Output[T]], work: Workload) -> Output[T]:
        """Call `job` on each chunk, join the rows that it returns, and add up the sums.

        On a GPU the last few datasets of a chunk would take longer than all the others. So a first
        pass postpones the slow ones and those that need a search, and a second takes them together.
        """
        workers, batch = self._workers(work), _Batch[T](work.count)
        spans = self._spans(work.count, work, workers)
        pools = work.compiled and not (workers[0].on_cpu or work.most_at_once) and len(spans) > 1
        rehearses = work.compiled and not work.single and self._has_cores_to_spare
        limit: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if work.cells <= _MOST_CELLS_ON_ONE_THREAD or self.n_threads == 1:
            limit = single_threaded_blas(workers[0].device, work.single)
        with progress_bar(work.label, work.count, self.progress) as advance, limit:

            def do(first_pass: bool, worker: Worker, span: Span) -> None:
                def attempt(rehearsal: Rehearsal | None) -> tuple[Output[T], Tensor | None]:
                    own = replace(worker, postponed=[] if first_pass else None, rehearsal=rehearsal)
                    return job(own, span), runners.postponed(own)

                found = rehearsed(attempt, worker.device) if rehearses else attempt(None)
                advance(batch.store(span, *found))

            _share_out(functools.partial(do, pools), spans, workers)
            if len(left := batch.postponed()):
                pooled = [left[span] for span in self._spans(len(left), work, workers)]
                _share_out(functools.partial(do, False), pooled, workers)
        return batch.whole()

    def collect(self, job: Callable[..., Mapping[str, Tensor]], work: Workload) -> Arrays:
        """As `run`, for a job without sums."""
        return self.run(lambda worker, span: Output(job(worker, span), None), work).arrays()

    @property
    def _has_cores_to_spare(self) -> bool:
        return self.n_threads != 1 and count_cores() > 1

    @property
    def has_gpu(self) -> bool:
        return transfer.platform_of(find_devices(self.device)[0]) != "cpu"

    def quiet(self) -> "Execution":
        return replace(self, progress=False)

    def portable(self) -> "Execution":
        """These settings for a pickled result, which must open on a machine without the GPU."""
        return Execution(self.chunk_size, self.n_threads, "cpu" if self.device == "cpu" else None)

    def once(self, job: Callable[[Worker], T], cells: int) -> T:
        """Run a small job that is not split into chunks."""
        worker = self._workers(Workload("", 1, cells, single=True))[0]
        with float64(), jax.default_device(worker.device):
            return job(worker)

    @contextlib.contextmanager
    def pool(self) -> Iterator[tuple[ThreadPoolExecutor, list["Execution"]]]:
        """Threads for small jobs that each run their own batch, and the settings to give them."""
        devices = [worker.device for worker in self._workers(Workload("", 1024, 1))]
        with single_threaded_blas(devices[0]), ThreadPoolExecutor(len(devices)) as pool:
            yield pool, [Execution(self.chunk_size, 1, device, False) for device in devices]

    def __getstate__(self) -> dict[str, object]:
        # A device object means nothing in another process; the name of a platform does.
        return vars(self) | {"device": self.device if isinstance(self.device, str) else None}


@dataclass(frozen=True, kw_only=True)
class Nested(Execution):
    """Runs a batch from inside a chunk of another, on that chunk's worker."""

    worker: Worker
    progress: bool | None = False

    def _workers(self, work: Workload) -> list[Worker]:
        worker = replace(self.worker, postponed=None, rehearsal=None)
        return [replace(worker, single=work.single, leads_batch=work.leads_batch)]

    @property
    def _has_cores_to_spare(self) -> bool:
        return False


class _Batch(Generic[T]):
    """Takes in the outputs of chunks, from any thread and in any order."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._rows: Arrays = {}
        self._sums: dict[tuple[bool, int], T] = {}
        self._postponed = [np.zeros(0, int)]

    def store(self, span: Span, output: Output[T], postponed: Tensor | None) -> int:
        """The chunk's one fetch. Returns the number of datasets that are done."""
        if isinstance(span, slice):
            pooled, first, size = False, span.start, span.stop - span.start
        else:
            pooled, first, size = True, span[0], len(span)
        names, rows = list(output.rows), list(output.rows.values())
        (parts, marks), sums = transfer.fetch_with((rows, postponed), size, output.sums)
        with self._lock:
            if parts and not self._rows:
                self._rows = dict(zip(names, room_for(self._count, parts), strict=True))
        for name, part in zip(names, parts, strict=True):
            self._rows[name][span] = part
        self._sums[pooled, first] = sums
        if marks is None:
            return size
        self._postponed.append(first + np.flatnonzero(marks))
        return size - int(marks.sum())

    def postponed(self) -> Array:
        return np.sort(np.concatenate(self._postponed))

    def whole(self) -> Output[T]:
        """Adding in a fixed order gives the same digits in every run."""
        in_order = (self._sums[key] for key in sorted(self._sums))
        return Output(
            self._rows, functools.reduce(functools.partial(jax.tree.map, np.add), in_order)
        )


def _share_out(
    do: Callable[[Worker, Span], None], spans: Sequence[Span], workers: list[Worker]
) -> None:
    pending: queue.SimpleQueue[Span] = queue.SimpleQueue()
    for span in spans:
        pending.put(span)

    def work(worker: Worker) -> None:
        with float64(), jax.default_device(worker.device), contextlib.suppress(queue.Empty):
            while not worker.stop.is_set():
                do(worker, pending.get_nowait())

    if min(len(workers), len(spans)) == 1:
        work(workers[0])
    else:
        _run_in_threads(work, workers[: len(spans)])


def _run_in_threads(work: Callable[[Worker], None], workers: list[Worker]) -> None:
    with (
        single_threaded_blas(workers[0].device),
        ThreadPoolExecutor(len(workers), "jaxfa") as pool,
    ):
        try:
            running = {pool.submit(work, worker) for worker in workers}
            while running:
                # The timeout lets Ctrl-C through on every platform.
                ended, running = wait(running, timeout=0.2, return_when=FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        except BaseException:
            workers[0].stop.set()
            raise
