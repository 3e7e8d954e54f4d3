"""How often 95% intervals cover the rotated population's values, averaged over parameters.

ML + oblimin; 12 items, 3 factors, loadings 0.5 to 0.8, factor correlations 0.3, N = 500.
"""

import argparse
import time

import jaxfa
from bench.common import print_table

DISTRIBUTIONS = {"normal": {}, "skewness 2, kurtosis 7": {"skewness": 2, "kurtosis": 7}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=1000)
    options = parser.parse_args()
    methods = {
        "information": {"se": "information"},
        "sandwich": {"se": "sandwich"},
        "percentile bootstrap": {"bootstrap": options.resamples},
    }
    rows = []
    for data, shape in DISTRIBUTIONS.items():
        population = jaxfa.Population.simple(3, 4, factor_correlation=0.3, **shape)
        for method, errors in methods.items():
            start = time.perf_counter()
            runs = jaxfa.monte_carlo(
                jaxfa.EFA(3), population, 500, options.replications, seed=1, **errors
            )
            coverage = runs.summary().coverage
            spread = f"{coverage.min():.1%} to {coverage.max():.1%}"
            rows.append(
                [
                    data,
                    method,
                    f"{coverage.mean():.1%}",
                    spread,
                    f"{time.perf_counter() - start:.0f}",
                ]
            )
    print_table(["Data", "Intervals", "Coverage", "By parameter", "Seconds"], rows)


if __name__ == "__main__":
    main()
