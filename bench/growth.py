"""Jobs that take a size, and how their time and peak memory grow at ten times that size."""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxfa
from bench.common import cfa, esem, measured_process, timed
from bench.sweep.commands import files_to_score

Call = Callable[[], object]
_CUTS = [-1, 0, 1]
_TEN = [f"x{j + 1}" for j in range(10)]
_TWO = cfa(_TEN, 2)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _population(n_factors: int, n_items: int, **options: Any) -> jaxfa.Population:
    return jaxfa.Population.simple(n_factors, n_items, factor_correlation=0.3, **options)


def _rows(n_rows: int, **options: Any) -> pd.DataFrame:
    """Of ten items and two factors."""
    return _population(2, 5, **options).sample(n_rows, 1)


def _simulation(model: Any, population: jaxfa.Population, n_obs: int, count: int) -> Call:
    return lambda: jaxfa.monte_carlo(model, population, n_obs, count, seed=1).summary()


def _fit(model: Any, rows: pd.DataFrame) -> Call:
    return lambda: model.fit(rows).se


def _bootstrap(n_rows: int) -> Call:
    rows = _population(5, 10).sample(n_rows, 1)
    return lambda: jaxfa.bootstrap(jaxfa.EFA(5), rows, 200, seed=1).se


def _survey(n_rows: int) -> Call:
    weights = np.random.default_rng(1).uniform(0.5, 2, n_rows)
    rows = _rows(n_rows).assign(weight=weights, school=np.arange(n_rows) // 20)
    return _fit(jaxfa.SEM(_TWO, weights="weight", cluster="school"), rows)


def _mixed(n_rows: int) -> Call:
    rows = _rows(n_rows, thresholds=dict.fromkeys(_TEN[::2], _CUTS))
    return _fit(jaxfa.SEM(_TWO, ordered=_TEN[::2]), rows)


def _moderated(n_rows: int, ordered: bool) -> Call:
    cuts = {"thresholds": _CUTS} if ordered else {}
    rows = jaxfa.Population.simple(1, 10, moderators={"age": "normal"}, **cuts).sample(n_rows, 1)
    return _fit(jaxfa.MNLFA(cfa(_TEN, 1), moderators="age", ordered=ordered), rows)


def _posterior_modes(n_rows: int) -> Call:
    rows = _rows(n_rows, thresholds=_CUTS)
    return partial(jaxfa.SEM(_TWO, ordered=True).fit(rows[:2000]).scorer("map"), rows)


def _scales(n_rows: int) -> Call:
    rows = _rows(n_rows, thresholds=_CUTS, missing_rate=0.05)
    return partial(jaxfa.score_scales, rows, {"f": _TEN[:5], "g": _TEN[5:]}, range=(1, 4))


def _invariance(n_groups: int) -> Call:
    rows = _rows(300 * n_groups).assign(group=np.arange(n_groups).repeat(300))
    return lambda: jaxfa.invariance(_TWO, rows, "group").to_frame()


def _explored(n_items: int) -> Call:
    rows = _population(3, n_items // 3).sample(2000, 1)
    return _fit(jaxfa.SEM(esem(rows.columns, 3)), rows)


def _following_up(method: str, n_items: int, **options: Any) -> Call:
    rows = _population(2, n_items // 2, **options).sample(2000, 1)
    model = jaxfa.SEM(cfa(rows.columns, 2), ordered=bool(options))
    return lambda: getattr(model.fit(rows), method)()


def _sample_size(count: int) -> Call:
    model, population = jaxfa.SEM(_TWO), _population(2, 5)
    return partial(jaxfa.sample_size, model, population, "f1~~f2", n_replications=count, seed=1)


def _analysis(count: int) -> Call:
    analysis = jaxfa.Analysis(lambda rows: {"sd": rows.std(axis=0)})
    return _simulation(analysis, _population(2, 5), 100, count)


# The smaller size, and what makes the job's inputs for a size.
JOBS: dict[str, tuple[int, Callable[[int], Call]]] = {
    "replications, 20 × 4": (
        10_000,
        lambda n: _simulation(jaxfa.EFA(4), _population(4, 5), 300, n),
    ),
    "replications of a 10-item CFA": (
        5000,
        lambda n: _simulation(jaxfa.SEM(_TWO), _population(2, 5), 300, n),
    ),
    "replications of an `Analysis`": (2000, _analysis),
    "replications at each N of `sample_size`": (400, _sample_size),
    "variables, 100 replications": (
        50,
        lambda n: _simulation(jaxfa.EFA(5), _population(5, n // 5), 5000, 100),
    ),
    "rows of 50 columns, 200 resamples": (10_000, _bootstrap),
    "incomplete rows, FIML": (
        50_000,
        lambda n: _fit(jaxfa.SEM(_TWO, missing="fiml"), _rows(n, missing_rate=0.1)),
    ),
    "ordinal rows, WLSMV": (
        100_000,
        lambda n: _fit(jaxfa.SEM(_TWO, ordered=True), _rows(n, thresholds=_CUTS)),
    ),
    "rows of mixed items, WLSMV": (10_000, _mixed),
    "rows with weights and clusters": (100_000, _survey),
    "rows, MNLFA": (10_000, partial(_moderated, ordered=False)),
    "ordinal rows, MNLFA": (1000, partial(_moderated, ordered=True)),
    "ordinal rows, posterior modes": (100_000, _posterior_modes),
    "rows, scale scores": (100_000, _scales),
    "groups, invariance": (2, _invariance),
    "items, ESEM": (12, _explored),
    "items, modification indices": (10, partial(_following_up, "modification_indices")),
    "ordinal items, composite reliability": (
        6,
        partial(_following_up, "reliability", thresholds=_CUTS),
    ),
}
COMMAND = "rows through `jaxfa score`"
SIZES = {name: size for name, (size, _) in JOBS.items()} | {COMMAND: 300_000}


def _in_this_process(job: Callable[[int], Call], size: int) -> Cost:
    seconds = timed(job(size), repeats=2, patience=3, clock=time.process_time)[1]
    return Cost(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def _of_command(size: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        model, source, out = files_to_score(Path(folder), size)
        command = [sys.executable, "-m", "jaxfa", "score", model, source, "--out", out]
        return Cost(*measured_process(command))


def costs(name: str) -> list[Cost]:
    """At the job's size and then at ten times that. It needs a new process, on Linux."""
    cost = _of_command if name == COMMAND else partial(_in_this_process, JOBS[name][1])
    return [cost(SIZES[name]), cost(10 * SIZES[name])]
