"""Times one row: jaxfa cold and warm, and then its peer."""

import time
from typing import NamedTuple

import jax

from bench.common import timed
from bench.sweep.job import Peer, no_peer
from bench.sweep.sections import SECTIONS, Row

# Seconds of warm calls, after which no further one is made. A job's first call may run in NumPy
# and leave the compiling to its second, so a third must have time to begin.
_BATCH_PATIENCE, _SINGLE_PATIENCE = 3, 6


class Measurement(NamedTuple):
    """Times are in seconds."""

    cold: float
    warm: float  # for one dataset
    peer: Peer
    bar: int
    cost: float  # of the whole row, with its inputs and its peer


def measure(row: Row, has_r: bool) -> Measurement:
    start = time.perf_counter()
    job = SECTIONS[row.section][row.name]()
    jax.clear_caches()  # of what making the inputs compiled
    patience = _BATCH_PATIENCE if job.count > 1 else _SINGLE_PATIENCE
    result, warm, extra = timed(job.run, repeats=3, patience=patience)
    peer = job.peer(result) if has_r or not job.needs_r else no_peer(result)
    return Measurement(warm + extra, warm / job.count, peer, job.bar, time.perf_counter() - start)
