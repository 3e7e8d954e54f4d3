"""Gain from a second core, and how time and peak memory grow when a job is ten times as large.

Each job that grows has one core and a process of its own, whose peak memory includes the data, the
results and the compiler. Its time is the CPU time of a warm call, or the whole run of a command.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import jaxfa
from bench import growth
from bench.common import (
    allowed_cores,
    bfi,
    print_machine,
    print_table,
    sample_correlations,
    timed,
    use_cores,
)
from bench.workers import on_free_cores

_SHAPES = [(9, 3, 200, 8000), (20, 4, 300, 16_000), (100, 10, 1000, 1024)]  # p, k, N and the batch


def warm_times() -> dict[str, float]:
    def best(call: Callable[[], object], count: int) -> float:
        # On a shared host, both cores are seldom undisturbed at once.
        return timed(call, repeats=15, patience=3)[1] / count

    times = {}
    for p, k, n_obs, count in _SHAPES:
        moments = jaxfa.Moments(sample_correlations(p, k, n_obs, count), n_obs)
        times[f"{p} variables, {k} factors"] = best(partial(jaxfa.EFA(k).fit, moments), count)
    times["bfi bootstrap"] = best(partial(jaxfa.bootstrap, jaxfa.EFA(5), bfi(), 4000, seed=1), 4000)
    return times


def print_gains() -> None:
    one, two = (
        json.loads(subprocess.check_output([sys.executable, "-m", "bench.scaling", "--cores", n]))
        for n in "12"
    )
    rows = [
        [name, f"{1e6 * one[name]:.0f}", f"{1e6 * two[name]:.0f}", f"{one[name] / two[name]:.2f}x"]
        for name in one
    ]
    print_table(["Microseconds a fit, defaults", "One core", "Two cores", "Gain"], rows)


def growth_cells(costs: list[growth.Cost] | BaseException) -> list[str]:
    if isinstance(costs, BaseException):
        print(costs.__cause__ or costs, file=sys.stderr)
        return ["failed", *[""] * 4]
    small, large = costs
    return [
        *(f"{cost.seconds:.3f}" for cost in costs),
        f"{large.seconds / small.seconds:.1f}x",
        *(f"{cost.megabytes:,.0f}" for cost in costs),
    ]


def print_growth(names: list[str]) -> None:
    found = dict(on_free_cores(growth.costs, names, allowed_cores()[:2]))
    rows = [[f"{growth.SIZES[name]:,} {name}", *growth_cells(found[name])] for name in names]
    print_table(["", "Seconds", "at ten times", "Growth", "Peak MB", "at ten times"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the growing jobs to run")
    parser.add_argument("--cores", type=int, help="only print the warm times on this many cores")
    options = parser.parse_args()
    if options.cores:
        use_cores(options.cores)
        print(json.dumps(warm_times()))
        return
    print_machine()
    if not options.only:
        print_gains()
    print_growth([name for name in growth.SIZES if any(x in name for x in options.only or [""])])


if __name__ == "__main__":
    main()
