"""Scores of arrays and frames, beside NumPy; and posterior scores, beside lavaan and mirt."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import bfi, cfa, timed
from bench.sweep.job import SINGLE, Job, Jobs, Peer, share
from jaxfa.core.scores import METHODS

_LOOPED = 5000


@cache
def fit() -> jaxfa.EFAFit:
    return jaxfa.EFA(5).fit(bfi().dropna())


def answers(count: int) -> np.ndarray:
    rows = bfi().dropna().to_numpy(float)
    return rows[np.random.default_rng(0).integers(len(rows), size=count)]


def complete(count: int, convert: Callable[[np.ndarray], Any] = np.asarray, calls: int = 1) -> Job:
    scorer, rows = fit().scorer(), answers(count)
    data = convert(rows)

    def peer(ours: list[Any]) -> Peer:
        mean, sd, weights = scorer.mean, scorer.sd, scorer.weights
        theirs, seconds, _ = timed(lambda: [((rows - mean) / sd) @ weights for _ in range(calls)])
        return Peer("NumPy", seconds / calls, agreement=share(np.abs(ours[0] - theirs[0]) < 1e-5))

    def run() -> list[Any]:
        return [np.asarray(scorer(data)) for _ in range(calls)]

    return Job(run, calls, peer, SINGLE, needs_r=False)


def row_by_row(scorer: jaxfa.Scorer, rows: np.ndarray) -> np.ndarray:
    loadings, phi, _, cor = scorer.solution
    structure, scores = loadings @ phi, []
    for z in (rows - scorer.mean) / scorer.sd:
        has = ~np.isnan(z)
        scores.append(z[has] @ np.linalg.solve(cor[np.ix_(has, has)], structure[has]))
    return np.array(scores)


def incomplete(method: str) -> Job:
    """The peer makes regression scores, which are the cheapest."""
    rows = answers(300_000)
    rows[np.random.default_rng(1).random(rows.shape) < 0.1] = np.nan

    def peer(ours: np.ndarray) -> Peer:
        theirs, seconds, _ = timed(partial(row_by_row, fit().scorer(), rows[:_LOOPED]))
        agreement = share(np.abs(ours[:_LOOPED] - theirs) < 1e-9) if method == "regression" else ""
        return Peer("NumPy loop", seconds * len(rows) / _LOOPED, agreement=agreement)

    return Job(partial(fit().scorer(method), rows), 1, peer, needs_r=False)


def posterior(method: str, k: int, count: int, package: str, bar: int, peer_rows: int) -> Job:
    """25 five-point items."""
    cuts, phi = [-1.2, -0.4, 0.4, 1.2], 0.3 if k > 1 else 0
    people = jaxfa.Population.simple(
        k, 25 // k, (0.5, 0.8), factor_correlation=phi, thresholds=cuts
    )
    rows = people.sample(count, seed=1)
    syntax, fitted = cfa(rows.columns, k), rows[:2000]
    scorer = jaxfa.SEM(syntax, ordered=True).fit(fitted).scorer(method)

    def peer(ours: pd.DataFrame) -> Peer:
        job = {"model": syntax, "k": k, "method": method.upper(), "names": list(rows)}
        stack = rows[: max(peer_rows, 2000)].to_numpy(float)[None]
        found = r.run(package, stack=stack, script="scores.R", rows=peer_rows, **job)
        agrees = package == "lavaan" and share(
            abs(ours.values[:peer_rows] - found["scores"]) < 2e-3
        )
        return Peer(package, found["seconds"], agreement=agrees or "")

    return Job(partial(scorer, rows), count, peer, bar)


JOBS: Jobs = {
    "one row": partial(complete, 1, calls=5000),
    "2,000,000 rows, float64": partial(complete, 2_000_000),
    "2,000,000 rows, float32": partial(complete, 2_000_000, np.float32),
    "2,000,000 rows, pandas": partial(
        complete, 2_000_000, lambda rows: pd.DataFrame(rows, columns=fit().names)
    ),
    "2,000,000 rows, JAX array": partial(
        complete, 2_000_000, lambda rows: jax.device_put(np.float32(rows))
    ),
    **{f"300,000 rows, 10% missing, {name}": partial(incomplete, name) for name in METHODS},
    "a row's posterior modes, beside lavaan": partial(
        posterior, "map", 5, 200_000, "lavaan", 1000, 100
    ),
    "a row's posterior modes, beside mirt": partial(
        posterior, "map", 5, 200_000, "mirt", 1000, 100
    ),
    "a row's posterior mean, one factor": partial(posterior, "eap", 1, 200_000, "mirt", 50, 10_000),
}
