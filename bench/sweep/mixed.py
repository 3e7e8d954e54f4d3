"""WLSMV bootstraps of ordinal and continuous items together, beside lavaan."""

from functools import partial

import numpy as np
import pandas as pd

import jaxfa
from bench.common import cfa, school_tests
from bench.sweep.job import Job, Jobs
from bench.sweep.sem import bootstrap

_BAR = 100


def _every_other(table: pd.DataFrame, n_factors: int, count: int) -> Job:
    """Every other column is cut into five categories."""
    ordered, scores = list(table)[::2], (table - table.mean()) / table.std()
    cut = {name: 1.0 + np.digitize(scores[name], [-1.1, -0.4, 0.4, 1.1]) for name in ordered}
    problem = cfa(table.columns, n_factors), table.assign(**cut)
    return bootstrap(lambda: problem, count, ordered=ordered)._replace(bar=_BAR)


def _drawn(n_factors: int, n_items: int, n_obs: int, count: int) -> Job:
    population = jaxfa.Population.simple(n_factors, n_items, factor_correlation=0.3)
    return _every_other(population.sample(n_obs, 1), n_factors, count)


JOBS: Jobs = {
    "WLSMV, 9 mixed items, 301 rows": lambda: _every_other(school_tests(), 3, 1000),
    "WLSMV, 12 mixed items, 1,000 rows": partial(_drawn, 3, 4, 1000, 500),
}
