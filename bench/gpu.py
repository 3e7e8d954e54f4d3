"""Times jobs on a GPU, on all CPU cores and on one, and compares their answers.

Each job runs through the public calls. The GPU and the default device get its full count. On the
CPU each core gets as many datasets as take it a second or two.
"""

import argparse
import contextlib
import functools
import gc
import subprocess
import sys
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxfa
from bench.common import bfi, cfa, print_machine, print_table, school_tests
from jaxfa import SEM
from jaxfa.engine.machine import count_cores


class Job(NamedTuple):
    count: int
    one_core: int  # the count that one core gets
    run: Callable[..., np.ndarray]  # (count, **options) -> the numbers that a user would read


def jobs() -> dict[str, Job]:
    def population(k: int, size: int, **options: object) -> jaxfa.Population:
        return jaxfa.Population.simple(k, size, factor_correlation=0.3, **options)

    def simulate(model, source, n_obs, **extra):
        def run(count, **options):
            runs = jaxfa.monte_carlo(model, source, n_obs, count, seed=1, **extra, **options)
            return runs.summary()["mean"].to_numpy()

        return run

    def resample(model):
        return lambda count, **options: jaxfa.bootstrap(
            model, answers, count, seed=1, **options
        ).se.rows()

    def fit_once(count, **options):
        return [jaxfa.EFA(3).fit(nine, **options) for _ in range(count)][-1].loadings

    answers, nine, efa, usual = bfi(), school_tests(), jaxfa.EFA(4), population(4, 5)
    ordinal = population(4, 5, thresholds=[-1, -0.3, 0.4, 1.1])
    skewed = population(4, 5, skewness=2, kurtosis=7)
    three, gappy = population(3, 3), population(4, 5, missing_rate=0.05)
    nine_items, twenty = cfa(three.names, 3), cfa(usual.names, 4)
    table = {
        "simulate 20 × 4, one start": (5e6, 2e4, simulate(jaxfa.EFA(4, n_starts=1), usual, 300)),
        "simulate 20 × 4": (3e6, 2e4, simulate(efa, usual, 300)),
        "simulate 9 × 3": (3e6, 1e4, simulate(jaxfa.EFA(3), three, 200)),
        "simulate 50 × 5": (6e5, 4e3, simulate(jaxfa.EFA(5), population(5, 10), 500)),
        "simulate 100 × 10": (16e4, 1e3, simulate(jaxfa.EFA(10), population(10, 10), 1000)),
        "20 × 4, geomin": (4e5, 2e3, simulate(jaxfa.EFA(4, rotation="geomin"), usual, 300)),
        "20 × 4 with errors": (8e4, 600, simulate(efa, usual, 300, se="information")),
        "20 × 5, a spare factor": (1e5, 1e3, simulate(jaxfa.EFA(5), usual, 300)),
        "20 × 4, skewed rows": (2e5, 4e3, simulate(efa, skewed, 300)),
        "bootstrap of bfi": (6e5, 8e3, resample(jaxfa.EFA(5))),
        "a short bootstrap of bfi": (2e4, 8e3, resample(jaxfa.EFA(5))),
        "polychoric bootstrap of bfi": (1e4, 400, resample(jaxfa.EFA(5, correlation="polychoric"))),
        "20 × 4 with 200 resamples each": (4e3, 80, simulate(efa, usual, 300, bootstrap=200)),
        "9-item CFA with errors": (
            3e5,
            8e3,
            simulate(SEM(nine_items), three, 300, se="information"),
        ),
        "20-item CFA with errors": (1e5, 4e3, simulate(SEM(twenty), usual, 300, se="information")),
        "20-item MLR": (
            4e4,
            1e3,
            simulate(SEM(twenty, estimator="mlr"), skewed, 300, se="sandwich"),
        ),
        "20-item FIML": (1e4, 300, simulate(SEM(twenty, missing="fiml"), gappy, 300)),
        "20-item WLSMV": (1e4, 200, simulate(SEM(twenty, ordered=True), ordinal, 500)),
        "one fit of 9 × 3": (40, 40, fit_once),  # enough for the first call to compile
    }
    return {name: Job(int(count), int(few), run) for name, (count, few, run) in table.items()}


def microseconds(job: Job, count: int, repeats: int, **options: object) -> float:
    """The best of some calls, which must be warm."""
    call = functools.partial(job.run, count, progress=False, **options)
    return (
        1e6
        * min(timeit.repeat(call, "gc.enable()", number=1, repeat=repeats, globals={"gc": gc}))
        / count
    )


def measure(name: str, job: Job, scale: float, repeats: int, device: str) -> list[str]:
    count, few = (max(round(size * scale), 2) for size in (job.count, job.one_core))
    expected, found = (job.run(few, progress=False, device=place) for place in ("cpu", device))
    job.run(count, progress=False)
    by_default = microseconds(job, count, repeats)
    on_device = microseconds(job, count, repeats, device=device)
    all_cores = microseconds(job, min(count, few * count_cores()), repeats, device="cpu")
    one_core = microseconds(job, few, repeats, device="cpu", n_threads=1)
    difference = np.abs(found - expected)
    times = [
        f"{time:,.3g}" if time < 100 else f"{time:,.0f}"
        for time in (on_device, by_default, all_cores, one_core)
    ]
    return [
        name,
        f"{count:,}",
        *times,
        f"{one_core / by_default:.0f}x",
        f"{np.nanmax(difference):.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the jobs to run")
    parser.add_argument("--out", type=Path, default=Path("results/gpu.md"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    parser.add_argument("--repeats", type=int, default=2, help="warm calls to take the best of")
    parser.add_argument("--device", default="gpu")
    options = parser.parse_args()
    probe = f"import jax; jax.devices({options.device!r})"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        sys.exit(f"JAX sees no {options.device} device. Install its CUDA build.")
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    rows = []
    for name, job in jobs().items():
        if not options.only or any(part in name for part in options.only):
            rows.append(measure(name, job, options.scale, options.repeats, options.device))
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = ["Microseconds a dataset", "Datasets", options.device.upper(), "By default"]
    header += ["All cores", "One core", "One core / default", "Difference"]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w") as file, contextlib.redirect_stdout(file):
        print_machine()
        print_table(header, rows)
    print(options.out.read_text())


if __name__ == "__main__":
    main()
