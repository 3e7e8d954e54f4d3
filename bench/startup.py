"""Seconds from the start of a new process, beside a bare JAX process that compiles one Cholesky."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxfa
from bench.common import DATA, print_machine, print_table
from jaxfa.datasets import HOLZINGER_SWINEFORD

BARE = "import jax, jax.numpy as jnp; jax.jit(jnp.linalg.cholesky)(jnp.eye(3)).block_until_ready()"
FIRST_FIT = f"""
import numpy, jaxfa
rows = numpy.loadtxt({str(HOLZINGER_SWINEFORD)!r}, delimiter=",", skiprows=1, usecols=range(3, 12))
jaxfa.EFA(3).fit(rows).loadings
"""
FIRST_SEM = FIRST_FIT.replace(
    "EFA(3)", 'SEM("a =~ x1+x2+x3; b =~ x4+x5+x6; c =~ x7+x8+x9")'
).replace("loadings", "indices")
FACTORS = f"""
import jaxfa
print(jaxfa.choose_factors(jaxfa.read_table({str(DATA / "bfi.csv")!r}, ["A1:O5"])))
"""
FIT = ["-m", "jaxfa", "fit"]
RUNS = {
    "bare JAX": ["-c", BARE],
    "`import jax`": ["-c", "import jax"],
    "`import jaxfa`": ["-c", "import jaxfa"],
    "first rotated fit, no cache": ["-c", FIRST_FIT],
    "first SEM with its indices, no cache": ["-c", FIRST_SEM],
    "`choose_factors` on bfi, no cache": ["-c", FACTORS],
    "`jaxfa fit`, repeated": [
        *FIT,
        str(HOLZINGER_SWINEFORD),
        "--factors",
        "3",
        "--columns",
        "x1:x9",
    ],
    "`jaxfa fit` on bfi, repeated": [
        *FIT,
        str(DATA / "bfi.csv"),
        "--factors",
        "5",
        "--columns",
        "A1:O5",
    ],
}


def main() -> None:
    print_machine()
    compileall.compile_dir(Path(jaxfa.__file__).parent, quiet=1)  # as installing does
    times: dict[str, list[float]] = {name: [] for name in RUNS}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(4):
            for name, arguments in RUNS.items():
                start = time.perf_counter()
                environment = os.environ | {"XDG_CACHE_HOME": cache}
                subprocess.run(
                    [sys.executable, *arguments], env=environment, check=True, capture_output=True
                )
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    rows = [
        [name, f"{seconds:.2f}", f"{seconds / medians['bare JAX']:.2f}x"]
        for name, seconds in medians.items()
    ]
    print_table(["", "seconds", "/ bare"], rows)


if __name__ == "__main__":
    main()
