"""Inputs and timing that the benchmarks share."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import wishart

import jaxfa

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "reference" / "data"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
DEMOCRACY = """
ind60 =~ x1 + x2 + x3; dem60 =~ y1 + a*y2 + b*y3 + c*y4; dem65 =~ y5 + a*y6 + b*y7 + c*y8
dem60 ~ ind60; dem65 ~ ind60 + dem60
y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y4 ~~ y8; y6 ~~ y8
"""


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


def bfi() -> Any:
    return jaxfa.read_table(DATA / "bfi.csv", ["A1:O5"])


def school_tests() -> Any:
    return jaxfa.datasets.holzinger_swineford().loc[:, "x1":]


def cfa(names: Any, n_factors: int) -> str:
    blocks = np.array_split(np.array(names), n_factors)
    return "\n".join(f"f{j} =~ {' + '.join(block)}" for j, block in enumerate(blocks, 1))


def esem(names: Sequence[str], n_factors: int) -> str:
    factors = " + ".join(f'efa("a")*f{j + 1}' for j in range(n_factors))
    return f"{factors} =~ {' + '.join(names)}"


def timed(
    call: Callable[[], Any],
    repeats: int = 3,
    patience: float = np.inf,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[Any, float, float]:
    """The result, the best warm time, and how much longer the first call took.

    It stops repeating once the warm calls have taken `patience` seconds.
    """
    times: list[float] = []
    while len(times) <= repeats and sum(times[1:]) < patience:
        start = clock()
        result = call()
        times.append(clock() - start)
    return result, min(times[1:]), max(times[0] - min(times[1:]), 0)


def measured_process(command: Sequence[Any]) -> tuple[float, float]:
    """Seconds and peak megabytes of a command, on Linux."""
    # A small process starts it, since a child's peak counts the memory of its parent.
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
        "capture_output=True);print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    kibibytes = int(subprocess.check_output([sys.executable, "-c", starter, *command]))
    return time.perf_counter() - start, kibibytes * 1024 / 1e6


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def use_cores(count: int) -> None:
    pin_to(allowed_cores()[:count])


def pin_to(cores: Sequence[int]) -> None:
    """Confine this process and its children. Call it before JAX starts its threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    else:
        print("This system cannot pin processes to cores, so libraries may use more than asked.")
    os.environ |= ONE_THREAD
    import threadpoolctl

    threadpoolctl.threadpool_limits(1)


def machine() -> str:
    import jax

    info = Path("/proc/cpuinfo")
    details = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", details)
    vectors = " with AVX-512" if "avx512f" in details else " with AVX2" * ("avx2" in details)
    device = jax.devices()[0]
    accelerator = f", {device.device_kind}" * (device.platform != "cpu")
    return (
        f"{name[1] if name else platform.machine()}{vectors}{accelerator}, "
        f"Python {platform.python_version()}, jax {jax.__version__}."
    )


def print_machine() -> None:
    print(machine(), end="\n\n")


def as_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """As Markdown, ready for the docs."""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(as_table(header, rows), flush=True)
