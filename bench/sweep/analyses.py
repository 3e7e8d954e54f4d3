"""The number of factors, reliability, questionnaires and item bias."""

from functools import partial
from typing import Any

import pandas as pd

import jaxfa
from bench.common import DATA, bfi, school_tests
from bench.sweep.job import SINGLE, Job, Jobs, Peer, on_table, timed_peer

_ITEMS = [f"y{i}" for i in range(1, 7)]
_MODERATORS = ["group", "age"]


def parallel(null: str) -> Job:
    rows = bfi().dropna()

    def run() -> Any:
        return jaxfa.choose_factors(rows, rules="parallel", null=null, n_draws=1000)

    return Job(run, 1000, timed_peer("psych", "parallel", rows, draws=50))


def retention() -> Job:
    rows = bfi().dropna()

    def peer(_: Any) -> Peer:
        draws = 1000 * on_table("parallel", rows, draws=50)["seconds"]
        return Peer("psych", draws + on_table("retention", rows)["seconds"])

    return Job(lambda: jaxfa.choose_factors(rows), 1, peer, SINGLE)


def omega() -> Job:
    rows = school_tests()
    run = partial(jaxfa.reliability, rows, bootstrap=2000, seed=1)
    return Job(run, 2000, timed_peer("psych", "omega", rows))


def resampled(peer: str, task: str, count: int, complete: bool, **options: Any) -> Job:
    """A bootstrap of five factors, whose cost is in making each matrix."""
    rows = bfi().dropna() if complete else bfi()
    run = partial(jaxfa.bootstrap, jaxfa.EFA(5, **options), rows, count, seed=1)
    return Job(run, count, timed_peer(peer, task, rows, k=5, **options))


def mnlfa(screen: bool) -> Job:
    """The screen fits a model without bias, and at least one more for each item."""
    rows = pd.read_csv(DATA / "mnlfa_one.csv")[_ITEMS + _MODERATORS]
    dif = ["y2"] if screen else ["y2", "y5"]
    model = jaxfa.MNLFA(
        f"f =~ {' + '.join(_ITEMS)}", moderators=_MODERATORS, dif=() if screen else dif
    )

    def peer(_: Any) -> Peer:
        seconds = on_table("mnlfa", rows, moderators=_MODERATORS, dif=dif)["seconds"]
        return Peer("OpenMx", seconds * (len(_ITEMS) if screen else 1))

    return Job(partial(jaxfa.DIFScreen(model).fit if screen else model.fit, rows), 1, peer, SINGLE)


def score_regression() -> Job:
    rows = school_tests()
    syntax = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; c ~ a + b"
    run = partial(jaxfa.bootstrap, jaxfa.ScoreRegression(syntax, croon=True), rows, 2000, seed=1)
    return Job(run, 2000, timed_peer("lavaan", "two_step", rows, model=syntax))


JOBS: Jobs = {
    "parallel analysis of bfi, normal draws": partial(parallel, "normal"),
    "parallel analysis of bfi, permuted": partial(parallel, "permuted"),
    "all retention rules on bfi, once": retention,
    "omega of resamples, 9 items": omega,
    "bfi resamples, pairwise": partial(
        resampled, "cor, factanal", "bootstrap", 1000, False, missing="pairwise"
    ),
    "bfi resamples, Spearman": partial(
        resampled, "cor, factanal", "bootstrap", 500, True, correlation="spearman"
    ),
    "bfi resamples, polychoric": partial(
        resampled, "lavaan", "polychoric", 200, True, correlation="polychoric"
    ),
    "bfi resamples, FIML": partial(resampled, "lavaan", "em", 200, False, missing="fiml"),
    "MNLFA with errors, 6 items, 500 rows, once": partial(mnlfa, False),
    "screen of those items for bias, once": partial(mnlfa, True),
    "Croon's regression, resamples": score_regression,
}
