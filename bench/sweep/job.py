"""One row of the table: what jaxfa runs, what its peer runs, and how the two must compare."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import r

BATCH, SINGLE = 10, 1  # how many times as fast as the peer a row should be
SINGLE_CALLS = 40  # a quick single fit is timed in a loop, as its peer is


class Peer(NamedTuple):
    """Seconds for one dataset."""

    name: str
    seconds: float
    kernels: float = np.nan  # EFAtools' C++ kernels, where it has them for the job
    agreement: str = ""


class Job(NamedTuple):
    run: Callable[[], Any]
    count: int  # datasets in one run
    peer: Callable[[Any], Peer]  # takes what `run` returned
    bar: int = BATCH
    needs_r: bool = True


Jobs = dict[str, Callable[[], Job]]


def share(agrees: Any) -> str:
    return f"{np.mean(agrees):.0%}"


def on_table(task: str, table: Any, **job: Any) -> Any:
    """An R task that takes one data frame."""
    stack = table.to_numpy(float)[None]
    return r.run(task, stack=stack, names=list(table), **{"seconds": 1.5} | job)


def timed_peer(name: str, task: str, table: Any, **job: Any) -> Callable[[Any], Peer]:
    def peer(_: Any) -> Peer:
        found = on_table(task, table, **job)
        return Peer(name, found["seconds"], found.get("kernels", np.nan))

    return peer
