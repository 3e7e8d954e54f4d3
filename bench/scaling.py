"""Gain from a second core, the cost of standard errors, and peak memory of very large jobs."""

import argparse
import json
import subprocess
import sys

import jaxfa
from bench.common import (
    DATA,
    measured_process,
    print_machine,
    print_table,
    sample_correlations,
    timed,
    use_cores,
)

LARGE = {
    "1,000,000 replications, 20 variables, 4 factors": (
        "runs = jaxfa.monte_carlo(jaxfa.EFA(4), jaxfa.Population.simple(4, 5), 300, 10**6, "
        "seed=1)\nruns.summary()",
        8 * (80 + 16 + 20 + 9),
    ),
    "200 resamples of 1,000,000 rows x 50 columns": (
        "rows = jaxfa.Population.simple(5, 10).sample(10**6, "
        "1)\njaxfa.bootstrap(jaxfa.EFA(5), rows, 200, seed=1).se",
        8 * 50,
    ),
}


def warm_times() -> dict[str, float]:
    times = {}
    for p, k, n_obs, count in [
        (9, 3, 200, 32_000),
        (20, 4, 300, 16_000),
        (50, 5, 500, 4000),
        (100, 10, 1000, 1024),
    ]:
        moments = jaxfa.Moments(sample_correlations(p, k, n_obs, count), n_obs)
        model = jaxfa.EFA(k)
        times[f"{p} variables, {k} factors"] = timed(lambda a=model, b=moments: a.fit(b))[1] / count
    data = jaxfa.read_table(DATA / "bfi.csv", ["A1:O5"])
    times["bfi bootstrap"] = (
        timed(lambda: jaxfa.bootstrap(jaxfa.EFA(5), data, 8000, seed=1))[1] / 8000
    )
    fits = jaxfa.EFA(4).fit(jaxfa.Moments(sample_correlations(20, 4, 300, 1000), 300))
    times["information errors, 20 variables, 4 factors"] = timed(fits.standard_errors)[1] / len(
        fits
    )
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
    rows = []
    for name, (code, own) in LARGE.items():
        seconds, peak = measured_process([sys.executable, "-c", f"import jaxfa\n{code}"])
        rows.append([name, f"{seconds:.0f}", f"{peak:,.0f}", f"{own:,}"])
    print_table(["All cores", "Seconds", "Peak MB", "Of which data or results"], rows)


if __name__ == "__main__":
    main()
