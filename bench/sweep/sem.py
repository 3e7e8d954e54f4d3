"""SEMs and their bootstraps, beside lavaan and semTools. Both sides start from the same rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, DEMOCRACY, bfi, cfa, esem, school_tests
from bench.sweep.job import BATCH, PEER_SECONDS, SINGLE, Job, Jobs, Peer, agreement, error_ratio
from jaxfa.data.table import Table

Problem = Callable[[], tuple[str, pd.DataFrame]]


class Reading(NamedTuple):
    """What a user reads from the fits. Its namesake in peers.R reads the same from lavaan's."""

    name: str
    of: Callable[[jaxfa.SEMFit], Any]
    peer: str = "lavaan"


def _chi_square(fits: jaxfa.SEMFit) -> np.ndarray:
    _ = fits.se, fits.indices  # which are computed when first read
    return fits.chi_square


def _loadings(fits: jaxfa.SEMFit) -> np.ndarray:
    """Their sizes in order, which do not depend on the order and signs of the factors."""
    batch_shape = np.shape(_chi_square(fits))
    return np.sort(np.abs(fits.loadings).reshape(*batch_shape, -1))


def _largest_index(fits: jaxfa.SEMFit) -> Any:
    indices = fits.modification_indices().mi
    if not np.ndim(fits.status):
        return indices.max()
    return indices.groupby(level=0).max().reindex(range(len(fits.status)))


CHI_SQUARE, LOADINGS = Reading("chi_square", _chi_square), Reading("loadings", _loadings)
_INDICES = Reading("largest_index", _largest_index)
_OMEGAS = Reading("omegas", lambda fits: fits.reliability().omega, "semTools")


def _datasets(table: pd.DataFrame, count: int) -> tuple[np.ndarray, pd.DataFrame | Table]:
    """For R and for jaxfa. A batch is of resamples, so that it misfits as real data do."""
    if count == 1:
        return table.to_numpy(float)[None], table
    rows = np.random.default_rng(0).integers(len(table), size=(count, len(table)))
    stack = table.to_numpy(float)[rows]
    return stack, Table(stack, tuple(table.columns))


def fitted(
    problem: Problem,
    count: int = 1,
    reading: Reading = CHI_SQUARE,
    model: jaxfa.SEM | jaxfa.EFA | None = None,
    **options: Any,
) -> Job:
    """`model` is jaxfa's, where that is not the SEM of the same syntax and options."""
    syntax, table = problem()
    stack, data = _datasets(table, count)
    model = model or jaxfa.SEM(syntax, **options)

    def peer(ours: Any) -> Peer:
        job = {"reading": reading.name, "seconds": PEER_SECONDS}
        found = r.lavaan("sem_batch", syntax, stack[:200], table.columns, options, **job)
        return Peer(reading.peer, found["seconds"], agreement=agreement(found, ours, count))

    return Job(lambda: reading.of(model.fit(data)), count, peer, BATCH if count > 1 else SINGLE)


def ladder(count: int) -> Job:
    """The peer fits the steps by `group.equal`, which is quicker than semTools' syntax."""
    syntax, table = _GROUPS()
    stack, data = _datasets(table, count)

    def peer(steps: pd.DataFrame) -> Peer:
        options, job = {"group": "sex"}, {"reading": "chi_square", "seconds": 2 * PEER_SECONDS}
        found = r.lavaan("ladder", syntax, stack[:50], table.columns, options, **job)
        return Peer("lavaan", found["seconds"], agreement=agreement(found, steps.chi_square, count))

    def run() -> pd.DataFrame:
        return jaxfa.invariance(syntax, data, "sex").to_frame()

    return Job(run, count, peer, BATCH if count > 1 else SINGLE)


def bootstrap(problem: Problem, count: int, kind: str = "rows", **options: Any) -> Job:
    syntax, table = problem()
    model = jaxfa.SEM(syntax, **options)

    def peer(se: Any) -> Peer:
        stack, job = table.to_numpy(float)[None], {"kind": kind, "seconds": 2 * PEER_SECONDS}
        found = r.lavaan("sem_bootstrap", syntax, stack, table.columns, options, **job)
        return Peer("lavaan", found["seconds"], agreement=error_ratio(found, se.estimates))

    return Job(lambda: jaxfa.bootstrap(model, table, count, seed=1, kind=kind).se, count, peer)


def refitted(problem: Problem, count: int, reading: str, **options: Any) -> Job:
    """Bootstraps that lavaan has no function for, so that R loops over resamples."""
    syntax, table = problem()
    model = jaxfa.SEM(syntax, **options)
    of_omega = reading == _OMEGAS.name
    analysis = jaxfa.CompositeReliability(model) if of_omega else model

    def peer(se: Any) -> Peer:
        stack, job = table.to_numpy(float)[None], {"reading": reading, "seconds": 2 * PEER_SECONDS}
        found = r.lavaan("sem_refits", syntax, stack, table.columns, options, **job)
        if of_omega:
            ratio = error_ratio(found, se.omega[:-1])  # the last is of all the items together
            return Peer(_OMEGAS.peer, found["seconds"], agreement=ratio)
        return Peer("lavaan", found["seconds"], agreement=error_ratio(found, se.estimates))

    return Job(lambda: jaxfa.bootstrap(analysis, table, count, seed=1).se, count, peer)


def _of(
    table: Callable[[], pd.DataFrame], n_factors: int, syntax: Callable[..., str] = cfa
) -> Problem:
    design = ["sex", "weight", "school"]
    return lambda: (syntax(table().columns.drop(design, errors="ignore"), n_factors), table())


def _democracy() -> tuple[str, pd.DataFrame]:
    return DEMOCRACY, pd.read_csv(DATA / "political_democracy.csv")


def _eight_items() -> pd.DataFrame:
    return bfi().filter(regex="[AN][2-5]").dropna()


NINE, _NINE_EXPLORED = _of(school_tests, 3), _of(school_tests, 3, esem)
_GROUPS = _of(lambda: jaxfa.datasets.holzinger_swineford().filter(regex="sex|x[1-9]"), 3)
_GAPS = _of(lambda: pd.read_csv(DATA / "hs1939_missing.csv").loc[:, "x1":], 3)
_LONG = _of(lambda: jaxfa.Population.simple(6, 10, factor_correlation=0.3).sample(1000, 1), 6)
_SURVEY = _of(lambda: pd.read_csv(DATA / "survey.csv").filter(regex=r"c\d|weight|school"), 2)
_BFI, _COMPLETE_BFI = _of(bfi, 5), _of(lambda: bfi().dropna(), 5)
_DESIGN = {"weights": "weight", "cluster": "school"}

SINGLES: Jobs = {
    "9-item CFA": partial(fitted, NINE),
    "political democracy": partial(fitted, _democracy),
    "60-item CFA": partial(fitted, _LONG),
    "FIML, 9 items": partial(fitted, _GAPS, missing="fiml"),
    "WLSMV, bfi": partial(fitted, _COMPLETE_BFI, ordered=True),
    "weights and clusters, 6 items": partial(fitted, _SURVEY, **_DESIGN),
    "ESEM, 9 × 3": partial(fitted, _NINE_EXPLORED, reading=LOADINGS),
    "EFA by WLSMV, 8 × 2": lambda: fitted(
        _of(_eight_items, 2, esem), model=jaxfa.EFA(2, method="wlsmv"), ordered=True
    ),
    "9-item CFA, modification indices": partial(fitted, NINE, reading=_INDICES),
    "9-item CFA, composite reliability": partial(fitted, NINE, reading=_OMEGAS),
    "9-item CFA, four steps of invariance": partial(ladder, 1),
}
BATCHES: Jobs = {
    "9-item CFA": partial(fitted, NINE, 2000),
    "political democracy": partial(fitted, _democracy, 500),
    "60-item CFA": partial(fitted, _LONG, 100),
    **{
        f"9-item CFA, {name.upper()}": partial(fitted, NINE, 500, estimator=name)
        for name in ("mlm", "mlr", "gls", "uls")
    },
    "9-item CFA, two groups": partial(fitted, _GROUPS, 500, group="sex", group_equal=["loadings"]),
    "ESEM, 9 × 3": partial(fitted, _NINE_EXPLORED, 500, LOADINGS),
    "9-item CFA, modification indices": partial(fitted, NINE, 500, _INDICES),
    "9-item CFA in two groups, four steps of invariance": partial(ladder, 100),
}
BOOTSTRAPS: Jobs = {
    "9-item CFA": partial(bootstrap, NINE, 4000),
    "political democracy, Bollen-Stine": partial(bootstrap, _democracy, 2000, "bollen-stine"),
    "60-item CFA": partial(bootstrap, _LONG, 400),
    "weights and clusters, 6 items": partial(refitted, _SURVEY, 2000, "estimates", **_DESIGN),
    "composite reliability, 9 items": partial(refitted, NINE, 2000, _OMEGAS.name),
    "FIML, 9 items": partial(bootstrap, _GAPS, 400, missing="fiml"),
    "FIML, bfi": partial(bootstrap, _BFI, 100, missing="fiml"),
    "WLSMV, 8 items": partial(bootstrap, _of(_eight_items, 2), 600, ordered=True),
    "WLSMV, bfi": partial(bootstrap, _COMPLETE_BFI, 200, ordered=True),
}
