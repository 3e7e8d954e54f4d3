"""Standard errors, bootstraps and simulations of ML with oblimin."""

from functools import partial
from typing import Any

import numpy as np

import jaxfa
from bench import r
from bench.common import sample_correlations
from bench.sweep.job import (
    PEER_SECONDS,
    SINGLE,
    SINGLE_CALLS,
    Job,
    Jobs,
    Peer,
    on_table,
    timed_peer,
)

POPULATION = jaxfa.Population.simple(3, 4, factor_correlation=0.3)


def raw_rows(n_rows: int, calls: int) -> Job:
    rows = POPULATION.sample(n_rows, seed=1)
    peer = timed_peer("cor, factanal", "raw_efa", rows, k=3)
    return Job(lambda: [jaxfa.EFA(3).fit(rows) for _ in range(calls)], calls, peer, SINGLE)


def information() -> Job:
    stack = sample_correlations(12, 3, 300, 1000, seed=1)

    def run() -> Any:
        return jaxfa.EFA(3).fit(jaxfa.Moments(stack, 300)).standard_errors()

    def peer(_: Any) -> Peer:
        return Peer(
            "lavaan",
            r.run("efa_errors", stack=stack[:50], k=3, n=300, seconds=PEER_SECONDS)["seconds"],
        )

    return Job(run, len(stack), peer)


def sandwich() -> Job:
    rows = POPULATION.sample(300, seed=1)
    stack = rows.to_numpy()[np.random.default_rng(0).integers(300, size=(500, 300))]

    def run() -> Any:
        return jaxfa.EFA(3).fit(stack).standard_errors("sandwich", stack)

    return Job(run, len(stack), timed_peer("lavaan", "efa_sandwich", rows, k=3))


def bootstrap(n_rows: int, count: int, method: str = "percentile") -> Job:
    rows = POPULATION.sample(n_rows, seed=1)

    def run() -> Any:
        boot = jaxfa.bootstrap(jaxfa.EFA(3), rows, count, seed=1)
        boot.interval(method=method)
        return boot

    def peer(boot: Any) -> Peer:
        found = on_table("bootstrap", rows, k=3)
        patterns = r.aligned(
            found["answers"], np.array([boot.fit.loadings] * len(found["answers"]))
        )
        ratio = np.median(np.nanstd(patterns, axis=0, ddof=1) / boot.se.loadings)
        return Peer("cor, factanal", found["seconds"], agreement=f"{ratio:.2f}")

    return Job(run, count, peer)


def simulation(count: int, resamples: int | None = None, **options: Any) -> Job:
    """R's summaries are not timed. It always draws normal data, as Wishart matrices."""
    population = jaxfa.Population.simple(3, 4, factor_correlation=0.3, **options)

    def run() -> Any:
        model = jaxfa.EFA(3)
        return jaxfa.monte_carlo(
            model, population, 300, count, seed=1, bootstrap=resamples
        ).summary()

    def peer(_: Any) -> Peer:
        if resamples:
            return Peer(
                "cor, factanal", on_table("bootstrap", population.sample(300, 1), k=3)["seconds"]
            )
        found = r.run("simulate", cov=population.cov.tolist(), k=3, n=300, seconds=PEER_SECONDS)
        return Peer("rWishart, factanal", found["seconds"])

    return Job(run, count * (resamples or 1), peer)


JOBS: Jobs = {
    "one fit of 50 rows × 12": partial(raw_rows, 50, SINGLE_CALLS),
    "one fit of 2,000,000 rows × 12": partial(raw_rows, 2_000_000, 1),
    "information errors, 12 × 3": information,
    "sandwich errors, 300 rows": sandwich,
    "bootstrap of 300 rows": partial(bootstrap, 300, 2000),
    "bootstrap of 300 rows, BCa": partial(bootstrap, 300, 2000, "bca"),
    "bootstrap of 100,000 rows": partial(bootstrap, 100_000, 500),
    "simulation, normal data": partial(simulation, 10_000),
    "simulation, skewed data": partial(simulation, 4000, skewness=2, kurtosis=7),
    "simulation with a nested bootstrap": partial(simulation, 20, 1000),
}
