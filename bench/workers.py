"""Runs each measurement in a process of its own, which is pinned to a free core.

So none finds code that another has compiled, and one that crashes takes no other with it.
"""

import multiprocessing
import os
import queue
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import TypeVar

import jaxfa
from bench.common import ONE_THREAD, pin_to

Task, Outcome = TypeVar("Task"), TypeVar("Outcome")

# The processes are forked from one that has imported this module, so that none times an import.
for _name in jaxfa.__all__:
    getattr(jaxfa, _name)


def _pinned(measure: Callable[[Task], Outcome], task: Task, core: int) -> Outcome:
    pin_to([core])
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    return measure(task)


def on_free_cores(
    measure: Callable[[Task], Outcome], tasks: Iterable[Task], cores: list[int]
) -> Iterator[tuple[Task, Outcome | BaseException]]:
    """Each task as it finishes, with what `measure` returned or raised."""
    os.environ |= ONE_THREAD
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "pandas"])
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores:
        free.put(core)

    def run(task: Task) -> Outcome:
        core = free.get()
        try:
            with ProcessPoolExecutor(1, context) as process:
                return process.submit(_pinned, measure, task, core).result()
        finally:
            free.put(core)

    threads = ThreadPoolExecutor(len(cores))
    try:
        running = {threads.submit(run, task): task for task in tasks}
        for future in as_completed(running):
            yield running[future], future.exception() or future.result()
    finally:
        threads.shutdown(cancel_futures=True)
