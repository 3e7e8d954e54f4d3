"""One row of the table: what jaxfa runs, what its peer runs, and how the two must compare."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import r

BATCH, SINGLE = 10, 1  # how many times as fast as the peer a row should be
PEER_SECONDS = 1  # for which a peer loops, or for one dataset if that takes longer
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


def no_peer(_: Any) -> Peer:
    return Peer("", np.nan)


def share(agrees: Any) -> str:
    return f"{np.mean(agrees):.0%}"


def agreement(found: dict[str, Any], ours: Any, count: int = 1) -> str:
    """The share of R's answers within 0.001 of jaxfa's, which are for `count` datasets.

    R goes round the datasets in order for as long as it has time.
    """
    ours, answers = np.asarray(ours, float).reshape(count, -1), found["answers"][:count]
    return share(
        [(np.abs(np.array(one, float) - ours[i]) < 1e-3).all() for i, one in enumerate(answers)]
    )


def error_ratio(found: dict[str, Any], se: Any) -> str:
    """The median ratio of the standard errors from R's resamples to jaxfa's."""
    draws = np.array([one for one in found["answers"] if one is not None], float)
    return f"{np.median(np.nanstd(draws, axis=0, ddof=1) / np.ravel(se)):.2f}"


def on_table(task: str, table: Any, **job: Any) -> Any:
    """An R task that takes one data frame."""
    stack = table.to_numpy(float)[None]
    return r.run(task, stack=stack, names=list(table), **{"seconds": PEER_SECONDS} | job)


def timed_peer(name: str, task: str, table: Any, **job: Any) -> Callable[[Any], Peer]:
    def peer(_: Any) -> Peer:
        found = on_table(task, table, **job)
        return Peer(name, found["seconds"], found.get("kernels", np.nan))

    return peer
