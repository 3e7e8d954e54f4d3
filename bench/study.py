"""Simulations from draw to summary, with defaults, beside an R loop on one core each.

The loop is rWishart + factanal + GPArotation::oblimin. Its summaries are not timed, and its time
for a whole study is scaled up from a sample of each condition.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import jaxfa
from bench import r
from bench.common import ROOT, print_machine, timed, use_cores

RECOVERY = ROOT / "configs" / "recovery.toml"


def r_loop(population: jaxfa.Population, n_obs: int, seconds: float) -> dict:
    k = population.loadings.shape[1]
    return r.run("simulate", cov=population.cov.tolist(), k=k, n=n_obs, seconds=seconds)


def one_condition() -> None:
    population = jaxfa.Population.simple(4, 5, factor_correlation=0.3)

    def simulate() -> object:
        return jaxfa.monte_carlo(jaxfa.EFA(4), population, 300, 10_000, seed=1).summary()

    table, seconds, compiling = timed(simulate)
    print(
        f"20 variables, 4 factors, N = 300: {100 * seconds:.0f} us a replication, "
        f"{compiling:.1f} s to compile"
    )
    if r.available():
        peer, ours = r_loop(population, 300, 5), table[:80]
        count = len(peer["answers"])
        theirs = r.aligned(peer["answers"], np.array([population.loadings] * count)).reshape(
            count, -1
        )
        print(f"R: {1e6 * peer['seconds']:,.0f} us, {peer['seconds'] / seconds * 10_000:.0f}x")
        for name, value in (
            ("mean", np.nanmean(theirs, axis=0)),
            ("sd", np.nanstd(theirs, axis=0, ddof=1)),
        ):
            z = (value - ours[name]) / (ours[f"{name}_mcse"] * np.sqrt(1 + 10_000 / count))
            print(
                f"  {name}s of 80 loadings differ by {np.sqrt((z**2).mean()):.2f} Monte Carlo "
                "errors (root mean square)"
            )


def whole_study() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "jaxfa", "study", RECOVERY, "--out", f"{folder}/out"]
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": folder}
        )
        seconds = time.perf_counter() - start
    print(f"{RECOVERY.name}, new process, empty cache: {seconds:.0f} s")
    if r.available():
        config = jaxfa.Study.from_toml(RECOVERY).config
        conditions = [cell.condition(config.seed, config.level) for cell in config.cells]
        total = config.n_replications * sum(
            r_loop(one.population, one.n_obs, 0.4)["seconds"] for one in conditions
        )
        print(f"R: {total:.0f} s, {total / seconds:.1f}x")


def nested_bootstrap() -> None:
    population = jaxfa.Population.simple(3, 3, factor_correlation=0.3)
    start = time.perf_counter()
    runs = jaxfa.monte_carlo(jaxfa.EFA(3), population, 200, 1000, seed=1, bootstrap=1000)
    coverage = runs.summary().coverage.mean()
    seconds = time.perf_counter() - start
    print(
        f"1,000 replications x 1,000 resamples, 9 variables, N = 200: {seconds:.0f} s, "
        f"coverage {coverage:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--nested", action="store_true", help="time the nested bootstrap on two cores instead"
    )
    nested = parser.parse_args().nested
    use_cores(2 if nested else 1)
    print_machine()
    for measure in [nested_bootstrap] if nested else [one_condition, whole_study]:
        measure()


if __name__ == "__main__":
    main()
