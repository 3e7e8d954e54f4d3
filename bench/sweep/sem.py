"""SEMs and their bootstraps, beside lavaan. Both sides start from the same rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, DEMOCRACY, bfi, cfa, school_tests
from bench.sweep.job import BATCH, SINGLE, Job, Jobs, Peer, share
from jaxfa.data.table import Table

Problem = Callable[[], tuple[str, pd.DataFrame]]


def batch(problem: Problem, count: int, **options: Any) -> Job:
    """The batch is of resamples of a table, so that it misfits as real data do."""
    syntax, table = problem()
    rows = np.random.default_rng(0).integers(len(table), size=(count, len(table)))
    stack = table.to_numpy(float)[rows]
    model = jaxfa.SEM(syntax, **options)

    def run() -> Any:
        fits = model.fit(Table(stack, tuple(table.columns)))
        return fits.se, fits.indices["chisq"]

    def peer(ours: Any) -> Peer:
        found = r.lavaan("sem_batch", syntax, stack[:200], table.columns, options, seconds=1.5)
        theirs = np.array(found["answers"], float)
        agreement = share(np.abs(theirs - ours[1][: len(theirs)]) < 1e-3)
        return Peer("lavaan", found["seconds"], agreement=agreement)

    return Job(run, count, peer, BATCH if count > 1 else SINGLE)


def bootstrap(problem: Problem, count: int, **options: Any) -> Job:
    syntax, table = problem()
    model = jaxfa.SEM(syntax, **options)

    def peer(se: Any) -> Peer:
        stack, resamples = table.to_numpy(float)[None], max(count // 30, 10)
        found = r.lavaan(
            "sem_bootstrap", syntax, stack, table.columns, options, resamples=resamples
        )
        ratio = np.median(found["answers"] / se.estimates)
        return Peer("lavaan", found["seconds"], agreement=f"{ratio:.2f}")

    return Job(lambda: jaxfa.bootstrap(model, table, count, seed=1).se, count, peer)


def _of(table: Callable[[], pd.DataFrame], n_factors: int) -> Problem:
    return lambda: (cfa(table().columns.drop("sex", errors="ignore"), n_factors), table())


def _democracy() -> tuple[str, pd.DataFrame]:
    return DEMOCRACY, pd.read_csv(DATA / "political_democracy.csv")


_NINE = _of(school_tests, 3)
_GROUPS = _of(lambda: jaxfa.datasets.holzinger_swineford().filter(regex="sex|x[1-9]"), 3)
_GAPS = _of(lambda: pd.read_csv(DATA / "hs1939_missing.csv").loc[:, "x1":], 3)
_LONG = _of(lambda: jaxfa.Population.simple(6, 10, factor_correlation=0.3).sample(1000, 1), 6)
_EIGHT = _of(lambda: bfi().filter(regex="[AN][2-5]").dropna(), 2)

JOBS: Jobs = {
    "9-item CFA, one fit": partial(batch, _NINE, 1),
    "9-item CFA": partial(batch, _NINE, 4000),
    "political democracy": partial(batch, _democracy, 2000),
    "60-item CFA": partial(batch, _LONG, 100),
    **{
        f"9-item CFA, {name.upper()}": partial(batch, _NINE, 500, estimator=name)
        for name in ("mlm", "mlr", "gls", "uls")
    },
    "9-item CFA, two groups": partial(batch, _GROUPS, 500, group="sex", group_equal=["loadings"]),
    "bootstrap, 9-item CFA": partial(bootstrap, _NINE, 4000),
    "bootstrap, political democracy": partial(bootstrap, _democracy, 2000),
    "bootstrap, 60-item CFA": partial(bootstrap, _LONG, 400),
    "bootstrap, FIML, 9 items": partial(bootstrap, _GAPS, 400, missing="fiml"),
    "bootstrap, FIML, bfi": partial(bootstrap, _of(bfi, 5), 200, missing="fiml"),
    "bootstrap, WLSMV, 8 items": partial(bootstrap, _EIGHT, 600, ordered=True),
    "bootstrap, WLSMV, bfi": partial(bootstrap, _of(lambda: bfi().dropna(), 5), 200, ordered=True),
}
