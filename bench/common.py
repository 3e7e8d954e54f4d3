"""Inputs and timing that the benchmarks share."""

import argparse
import os
import platform
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import wishart

import jaxfa

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "reference" / "data"


def sample_correlations(
    p: int,
    k: int,
    n_obs: int,
    count: int,
    loadings: tuple[float, float] = (0.5, 0.8),
    phi: float = 0.3,
    seed: int = 0,
) -> np.ndarray:
    """Each matrix is a sample from its own population of `k` clusters with random loadings."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(p) * k // p
    sizes = rng.uniform(*loadings, (count, p))
    cov = sizes[:, :, None] * sizes[:, None, :] * np.where(cluster[:, None] == cluster, 1, phi)
    cov[:, range(p), range(p)] = 1
    root = np.linalg.cholesky(cov)
    samples = root @ wishart.rvs(n_obs - 1, np.eye(p), count, rng).reshape(cov.shape) @ root.mT
    scale = samples.diagonal(axis1=1, axis2=2) ** -0.5
    return samples * scale[:, :, None] * scale[:, None, :]


def timed(call: Callable[[], Any], repeats: int = 3) -> tuple[Any, float, float]:
    """The result, the best warm time, and how much longer the first call took."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times[1:]), max(times[0] - min(times[1:]), 0)


def measured_process(command: Sequence[Any]) -> tuple[float, float]:
    """Seconds and peak megabytes of a command, on Linux."""
    # A small process starts it, since a child's peak counts the memory of its parent.
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
        "capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    kibibytes = int(subprocess.check_output([sys.executable, "-c", starter, *command]))
    return time.perf_counter() - start, kibibytes * 1024 / 1e6


def use_cores(count: int) -> None:
    """Confine this process and its children. Call it before JAX starts its threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    else:
        print("This system cannot pin processes to cores, so libraries may use more than asked.")
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    import threadpoolctl

    threadpoolctl.threadpool_limits(1)


def print_machine() -> None:
    import jax

    print(
        f"{platform.machine()}, Python {platform.python_version()}, jax {jax.__version__}, "
        f"{jax.devices()[0].device_kind}\n"
    )


def start_on_one_core(description: str | None) -> Callable[[str], bool]:
    """Reads the command line, and returns a test of whether a row's name was asked for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these")
    only = parser.parse_args().only or [""]
    use_cores(1)
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    print_machine()
    return lambda name: any(part in name for part in only)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As Markdown, ready for the docs."""
    for row in [header, ["---"] + ["--:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
