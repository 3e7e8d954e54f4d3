"""Simulations of a nine-item CFA, and the planners that run them, beside a lavaan loop."""

from functools import partial
from typing import Any

import numpy as np

import jaxfa
from bench import r
from bench.common import ROOT
from bench.sweep.job import PEER_SECONDS, Job, Jobs, Peer

SYNTAX = ROOT / "configs" / "three-abilities.lav"
POPULATION = ROOT / "configs" / "three-abilities-population.lav"
PARAMETER = "visual~~speed"
POWER_POINTS = 7  # the sample sizes that `sample_size` simulates in full
CUTOFF_LEVELS = 3  # the populations that `fit_cutoffs` simulates for three factors
REPLICATIONS = 4000  # of each, by default
_N_OBS = 300


def _population(**options: Any) -> jaxfa.Population:
    return jaxfa.Population.from_syntax(POPULATION.read_text(), **options)


def lavaan_loop(reading: str, thresholds: list[float] | None = None, **options: Any) -> Any:
    """R draws a Wishart matrix for continuous items, and rows for ordinal ones."""
    population = _population()
    job = {"cov": population.cov.tolist(), "n": _N_OBS, "thresholds": thresholds}
    job |= {"reading": reading, "seconds": 2 * PEER_SECONDS}
    return r.lavaan("sem_simulate", SYNTAX.read_text(), None, population.names, options, **job)


def simulation(count: int, thresholds: list[float] | None = None) -> Job:
    options = {"ordered": True} if thresholds else {}
    model, population = jaxfa.SEM(SYNTAX.read_text(), **options), _population(thresholds=thresholds)

    def run() -> float:
        runs = jaxfa.monte_carlo(model, population, _N_OBS, count, seed=1, se="information")
        runs.summary()
        return runs.indices().set_index("index")["mean"]["chisq_scaled" if thresholds else "chisq"]

    def peer(mean: float) -> Peer:
        found = lavaan_loop("chi_square", thresholds, **options)
        ratio = np.nanmean(np.array(found["answers"], float)) / mean
        return Peer("lavaan", found["seconds"], agreement=f"{ratio:.2f}")

    return Job(run, count, peer)


def sample_size() -> Job:
    """The peer is spared the short simulations that find the rough answer."""
    model = jaxfa.SEM(SYNTAX.read_text())
    run = partial(jaxfa.sample_size, model, _population(), PARAMETER, seed=1)
    return Job(
        run, POWER_POINTS * REPLICATIONS, lambda _: Peer("lavaan", lavaan_loop("errors")["seconds"])
    )


def fit_cutoffs() -> Job:
    fit = jaxfa.SEM(SYNTAX.read_text()).fit(jaxfa.datasets.holzinger_swineford())

    def peer(_: Any) -> Peer:
        return Peer("lavaan", lavaan_loop("chi_square", se="none")["seconds"])

    return Job(partial(jaxfa.fit_cutoffs, fit, seed=1), CUTOFF_LEVELS * REPLICATIONS, peer)


JOBS: Jobs = {
    "simulation of a 9-item CFA, with errors": partial(simulation, 4000),
    "simulation of that CFA with ordinal items, WLSMV": partial(
        simulation, 500, [-1, -0.3, 0.4, 1.1]
    ),
    "`sample_size`, a replication": sample_size,
    "`fit_cutoffs`, a replication": fit_cutoffs,
}
