"""How often the default search misses the best optimum, on fresh problems.

The best is that of 300 starts for extraction and 200 for rotation. A miss exceeds it by 1e-6.
"""

import argparse
import warnings

import numpy as np

import jaxfa
from bench.common import print_table, sample_correlations

# variables, true factors, fitted factors, N, range of loadings, factor correlation
PROBLEMS = {
    "small sample": (9, 3, 3, 50, (0.3, 0.7), 0.3),
    "one factor too many": (12, 3, 4, 100, (0.4, 0.7), 0.3),
    "one too many, long": (24, 4, 5, 400, (0.4, 0.8), 0.3),
    "two too many, short": (10, 1, 3, 200, (0.4, 0.8), 0.3),
    "two too many, weak": (20, 4, 6, 200, (0.3, 0.5), 0.3),
    "tiny sample": (16, 4, 4, 30, (0.4, 0.8), 0.3),
    "one too few": (12, 3, 2, 300, (0.6, 0.85), 0.1),
    "one too few, small sample": (12, 3, 2, 60, (0.4, 0.7), 0.1),
    "two too few": (20, 6, 4, 300, (0.5, 0.8), 0.2),
    "one too many, large sample": (12, 3, 4, 2000, (0.5, 0.8), 0.3),
    "right, weak": (9, 3, 3, 150, (0.35, 0.65), 0.3),
    "right, highly correlated": (12, 4, 4, 200, (0.5, 0.8), 0.6),
    "right, clear": (9, 3, 3, 200, (0.5, 0.8), 0.3),
}
ROTATIONS = ("oblimin", "varimax", "geomin")


def share(misses: np.ndarray) -> str:
    return f"{100 * misses.mean():.1f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="problems of each kind")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--rotations", nargs="*", default=ROTATIONS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    rows = []
    for name, (p, true, k, n_obs, loadings, phi) in PROBLEMS.items():
        stack = sample_correlations(p, true, n_obs, arguments.count, loadings, phi, arguments.seed)
        moments = jaxfa.Moments(stack, n_obs)
        one, default, many = (
            jaxfa.EFA(k, rotation=None, n_starts=n).fit(moments) for n in (1, "auto", 300)
        )
        row = [f"{name} ({p}, {k}, {n_obs})"]
        row += [
            share(~(fit.discrepancy <= many.discrepancy + 1e-6) | ~fit.converged)
            for fit in (one, default)
        ]
        row.append(f"{default.n_starts.mean():.0f}")
        for rotation in arguments.rotations:
            found, best = (
                jaxfa.rotate(many.loadings, jaxfa.Rotation(rotation, n_starts=n))
                for n in ("auto", 200)
            )
            row.append(share(~(found.criterion <= best.criterion + 1e-6) | (found.status != 0)))
        rows.append(row)
    print_table(
        ["Problem (p, k, N)", "ML, one start", "ML, default", "mean starts", *arguments.rotations],
        rows,
    )


if __name__ == "__main__":
    main()
