"""Gain from a second core, and how time and peak memory grow when a job is ten times as large."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jaxfa
from bench.common import (
    bfi,
    measured_process,
    print_machine,
    print_table,
    sample_correlations,
    timed,
    use_cores,
)
from bench.sweep.commands import files_to_score

SIMPLE = "jaxfa.Population.simple"
TWO = "'f =~ x1 + x2 + x3 + x4 + x5; g =~ x6 + x7 + x8 + x9 + x10'"
# The smaller size, and the job's code for a size n.
GROWING = {
    "replications, 20 × 4": (
        100_000,
        f"jaxfa.monte_carlo(jaxfa.EFA(4), {SIMPLE}(4, 5), 300, n, seed=1).summary()",
    ),
    "replications of a 10-item CFA": (
        20_000,
        f"jaxfa.monte_carlo(jaxfa.SEM({TWO}), {SIMPLE}(2, 5), 300, n, seed=1).summary()",
    ),
    "variables, 500 replications": (
        50,
        f"jaxfa.monte_carlo(jaxfa.EFA(5), {SIMPLE}(5, n // 5), 5000, 500, seed=1).summary()",
    ),
    "rows of 50 columns, 200 resamples": (
        100_000,
        f"jaxfa.bootstrap(jaxfa.EFA(5), {SIMPLE}(5, 10).sample(n, 1), 200, seed=1).se",
    ),
    "incomplete rows, FIML": (
        100_000,
        f"jaxfa.SEM({TWO}, missing='fiml').fit({SIMPLE}(2, 5, missing_rate=0.1).sample(n, 1))",
    ),
    "ordinal rows, WLSMV": (
        100_000,
        f"jaxfa.SEM({TWO}, ordered=True).fit({SIMPLE}(2, 5, thresholds=[-1, 0, 1]).sample(n, 1))",
    ),
    "rows, MNLFA": (
        10_000,
        f"rows = {SIMPLE}(2, 5, moderators={{'age': 'normal'}}).sample(n, 1)\n"
        f"jaxfa.MNLFA({TWO}, moderators='age').fit(rows)",
    ),
}


def growth(name: str, size: int, command_for: Callable[[int], list[Any]]) -> list[str]:
    seconds, peaks = zip(
        *(measured_process(command_for(n)) for n in (size, 10 * size)), strict=True
    )
    return [
        f"{size:,} {name}",
        *(f"{value:.1f}" for value in seconds),
        *(f"{value:,.0f}" for value in peaks),
    ]


def script(code: str, size: int) -> list[Any]:
    return [sys.executable, "-c", f"import jaxfa\nn = {size}\n{code}"]


def scoring(folder: Path, size: int) -> list[Any]:
    model, source, out = files_to_score(folder, size)
    return [sys.executable, "-m", "jaxfa", "score", model, source, "--out", out]


def warm_times() -> dict[str, float]:
    def best(call: Callable[[], Any], count: int) -> float:
        # On a shared host, both cores are seldom undisturbed at once.
        return timed(call, repeats=15)[1] / count

    times = {}
    for p, k, n_obs, count in [
        (9, 3, 200, 32_000),
        (20, 4, 300, 16_000),
        (50, 5, 500, 4000),
        (100, 10, 1000, 1024),
    ]:
        moments = jaxfa.Moments(sample_correlations(p, k, n_obs, count), n_obs)
        times[f"{p} variables, {k} factors"] = best(partial(jaxfa.EFA(k).fit, moments), count)
    times["bfi bootstrap"] = best(partial(jaxfa.bootstrap, jaxfa.EFA(5), bfi(), 8000, seed=1), 8000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, help="only print the warm times on this many cores")
    if cores := parser.parse_args().cores:
        use_cores(cores)
        print(json.dumps(warm_times()))
        return
    print_machine()
    one, two = (
        json.loads(subprocess.check_output([sys.executable, "-m", "bench.scaling", "--cores", n]))
        for n in "12"
    )
    rows = [
        [name, f"{1e6 * one[name]:.0f}", f"{1e6 * two[name]:.0f}", f"{one[name] / two[name]:.2f}x"]
        for name in one
    ]
    print_table(["us a fit, defaults", "One core", "Two cores", "Gain"], rows)
    rows = [growth(name, size, partial(script, code)) for name, (size, code) in GROWING.items()]
    with tempfile.TemporaryDirectory() as folder:
        rows.append(growth("rows through `jaxfa score`", 1_000_000, partial(scoring, Path(folder))))
    print_table(["", "Seconds", "at ten times", "Peak MB", "at ten times"], rows)


if __name__ == "__main__":
    main()
