"""How often 95% intervals cover, for informative weights and for clustered rows.

Two factors of four items, loadings 0.7, a factor correlation of 0.3, and N = 1,000. The weights
undo a sample in which the first factor is too high and too spread. Clusters have 10 rows, and hold
30% of the variance of each factor and each residual.
"""

import argparse
import time
from collections.abc import Callable
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxfa
from bench.common import print_table
from bench.gpu import Job
from jaxfa.engine.execution import ExecutionOptions

LOADINGS, PHI = np.kron(np.eye(2), np.full((4, 1), 0.7)), np.array([[1, 0.3], [0.3, 1]])
CUTS = [-0.8, 0.0, 0.8]
SHIFT, SPREAD, CLUSTER_SIZE, BETWEEN = 0.4, 1.3, 10, 0.3
SYNTAX = "F1 =~ x1 + x2 + x3 + x4; F2 =~ x5 + x6 + x7 + x8"
DESIGNS = {"weights": {"weights": "w"}, "clusters": {"cluster": "school"}}
DESIGNS["both"] = DESIGNS["weights"] | DESIGNS["clusters"]


def generator(design: dict[str, str], n_ordinal: int) -> Callable[[jax.Array, int], jax.Array]:
    """It draws the items, the first few of them ordinal, and then the design's columns."""

    def draw(key: jax.Array, n_obs: int) -> jax.Array:
        own, shared = jax.random.normal(key, (2, n_obs, 10))
        schools, between = jnp.arange(n_obs) // CLUSTER_SIZE, BETWEEN * ("cluster" in design)
        columns = [schools] if "cluster" in design else []
        if "weights" in design:
            drawn = SHIFT + SPREAD * own[:, 0]
            columns.insert(0, SPREAD * jnp.exp((own[:, 0] ** 2 - drawn**2) / 2))
            own = own.at[:, 0].set(drawn)
        normal = np.sqrt(1 - between) * own + np.sqrt(between) * shared[schools]
        items = normal[:, :2] @ np.linalg.cholesky(PHI).T @ LOADINGS.T + 0.51**0.5 * normal[:, 2:]
        answers = 1.0 + (items[..., None] > np.array(CUTS)).sum(-1)
        return jnp.column_stack([jnp.where(np.arange(8) < n_ordinal, answers, items), *columns])

    return draw


def jobs() -> dict[str, Job]:
    """For `bench.host_share`."""
    design, ordered = DESIGNS["both"], [f"x{j}" for j in range(1, 7)]
    population = jaxfa.Population(LOADINGS, factor_correlation=PHI)
    with jax.enable_x64(True):
        rows = np.asarray(generator(design, len(ordered))(jax.random.key(0), 1000))
    table = pd.DataFrame(rows, columns=[*population.names, *design.values()])

    def resample(model: jaxfa.SEM | jaxfa.EFA) -> Callable[..., np.ndarray]:
        return lambda count, **options: jaxfa.bootstrap(
            model, table, count, seed=1, **options
        ).se.rows()

    def simulate(count: int, **options: Unpack[ExecutionOptions]) -> np.ndarray:
        model, draw = jaxfa.SEM(SYNTAX, **design), generator(design, 0)
        return (
            jaxfa.monte_carlo(
                model, population, 1000, count, seed=1, se="sandwich", generator=draw, **options
            )
            .summary()
            .coverage.to_numpy()
        )

    runs = {
        "survey bootstrap of a CFA": (4000, resample(jaxfa.SEM(SYNTAX, **design))),
        "survey bootstrap of an EFA": (4000, resample(jaxfa.EFA(2, **design))),
        "survey bootstrap, mixed items": (
            1500,
            resample(jaxfa.SEM(SYNTAX, ordered=ordered, **design)),
        ),
        "survey simulation of a CFA": (2000, simulate),
    }
    return {name: Job(10 * few, few, run) for name, (few, run) in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the analyses to run")
    parser.add_argument("--replications", type=int, default=1000)
    options = parser.parse_args()
    ordinal = [f"x{j}" for j in range(1, 9)]
    analyses: dict[str, tuple[int, Callable[..., jaxfa.SEM | jaxfa.EFA]]] = {
        "CFA by ML": (0, lambda **design: jaxfa.SEM(SYNTAX, **design)),
        "CFA by WLSMV, mixed": (
            6,
            lambda **design: jaxfa.SEM(SYNTAX, ordered=ordinal[:6], **design),
        ),
        "EFA": (0, lambda **design: jaxfa.EFA(2, **design)),
    }
    rows = []
    for name, (n_ordinal, model) in analyses.items():
        if options.only and not any(part in name for part in options.only):
            continue
        cuts = {"thresholds": dict.fromkeys(ordinal[:n_ordinal], CUTS)} if n_ordinal else {}
        population = jaxfa.Population(LOADINGS, factor_correlation=PHI, **cuts)
        for kind, design in DESIGNS.items():
            start = time.perf_counter()
            runs = jaxfa.monte_carlo(
                model(**design),
                population,
                1000,
                options.replications,
                seed=1,
                se="sandwich",
                generator=generator(design, n_ordinal),
            )
            coverage = runs.summary().coverage
            spread = f"{coverage.min():.1%} to {coverage.max():.1%}"
            rejected = f"{np.mean(runs.replicates.p_value < 0.05):.1%}"
            seconds = f"{time.perf_counter() - start:.0f}"
            rows.append([name, kind, f"{coverage.mean():.1%}", spread, rejected, seconds])
    print_table(
        ["Analysis", "Design", "Coverage", "By parameter", "Rejected at 5%", "Seconds"], rows
    )


if __name__ == "__main__":
    main()
