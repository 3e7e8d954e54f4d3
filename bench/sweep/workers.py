"""Measures each row in a process of its own, which is pinned to a free core.

So no row finds code that another has compiled, and one that crashes takes no other with it.
"""

import multiprocessing
import os
import queue
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import NamedTuple

import jax
import numpy as np

import jaxfa
from bench import r
from bench.common import ONE_THREAD, pin_to, timed
from bench.sweep.job import Peer
from bench.sweep.sections import SECTIONS, Row

_PATIENCE = 1.5  # seconds of warm calls, after which no further one is made

# Each row's process is forked from one that has imported this module, so its cold time has no
# imports in it.
for _name in jaxfa.__all__:
    getattr(jaxfa, _name)


class Measurement(NamedTuple):
    """Times are in seconds."""

    cold: float
    warm: float  # for one dataset
    peer: Peer
    bar: int
    cost: float  # of the whole row, with its inputs and its peer


def measure(row: Row, core: int, has_r: bool) -> Measurement:
    pin_to([core])
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    start = time.perf_counter()
    job = SECTIONS[row.section][row.name]()
    jax.clear_caches()  # of what making the inputs compiled
    result, warm, extra = timed(job.run, repeats=3, patience=_PATIENCE)
    peer = job.peer(result) if has_r or not job.needs_r else Peer("", np.nan)
    return Measurement(warm + extra, warm / job.count, peer, job.bar, time.perf_counter() - start)


def measured(
    rows: list[Row], cores: list[int]
) -> Iterator[tuple[Row, Measurement | BaseException]]:
    """Each row as it finishes, with its figures or with what it raised."""
    os.environ |= ONE_THREAD
    context, has_r = multiprocessing.get_context("forkserver"), r.available()
    context.set_forkserver_preload([__name__])
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores:
        free.put(core)

    def on_free_core(row: Row) -> Measurement:
        core = free.get()
        try:
            with ProcessPoolExecutor(1, context) as process:
                return process.submit(measure, row, core, has_r).result()
        finally:
            free.put(core)

    threads = ThreadPoolExecutor(len(cores))
    try:
        # The longest rows are the last. Begun first, they leave no core idle at the end.
        running = {threads.submit(on_free_core, row): row for row in reversed(rows)}
        for future in as_completed(running):
            yield running[future], future.exception() or future.result()
    finally:
        threads.shutdown(cancel_futures=True)
