"""On a GPU: runs the tests, then times simulations there and on the CPU, and compares answers."""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import jaxfa
from bench.common import ROOT, print_machine, print_table, timed

SHAPES = [(3, 3, 200), (4, 5, 300), (5, 10, 500), (10, 10, 1000)]  # factors, items of each, N


def measure(k: int, size: int, n_obs: int, cells: int, device: str) -> list[str]:
    """Draw, ML and oblimin with one start, in float64."""
    model = jaxfa.EFA(k, n_starts=1)
    population = jaxfa.Population.simple(k, size, factor_correlation=0.3)
    count = cells // (k * size) ** 2
    rates = []
    loadings = []
    for place, own in ((device, count), ("cpu", max(count // 20, 1))):
        runs, seconds, _ = timed(
            lambda place=place, own=own: jaxfa.monte_carlo(
                model, population, n_obs, own, seed=1, device=place
            ),
            2,
        )
        rates.append(f"{own / seconds:,.0f}")
        loadings.append(runs.replicates.loadings[: max(count // 20, 1)])
    return [
        f"{k * size} x {k}",
        *rates,
        f"{np.abs(loadings[0] - loadings[1]).max():.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu.md"))
    parser.add_argument("--cells", type=int, default=400_000_000, help="replications x variables^2")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    # The tests come first, since this process would otherwise hold the GPU's memory.
    probe = f"import jax; jax.devices({options.device!r})"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        sys.exit(f"JAX sees no {options.device} device. Install its CUDA build.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not options.no_tests:
        subprocess.run([sys.executable, "-m", "pytest"], cwd=ROOT, check=True)
    rows = [measure(*shape, options.cells, options.device) for shape in SHAPES]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w") as file, contextlib.redirect_stdout(file):
        print_machine()
        print_table(
            ["", f"{options.device}, fits a second", "all CPU cores", "largest difference"], rows
        )
    print(options.out.read_text())


if __name__ == "__main__":
    main()
