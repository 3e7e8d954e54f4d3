"""The number of factors, reliability, scales, questionnaires and item bias."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, ROOT, bfi, cfa, school_tests
from bench.sweep.job import (
    PEER_SECONDS,
    SINGLE,
    Job,
    Jobs,
    Peer,
    agreement,
    error_ratio,
    no_peer,
    on_table,
    timed_peer,
)
from bench.sweep.resampling import POPULATION

KEYS = ROOT / "configs" / "bfi-keys.csv"
_SEEDS = itertools.count()  # parallel analysis would remember the draws of a repeated seed
_ITEMS = [f"y{i}" for i in range(1, 7)]
_MODERATORS = ["group", "age"]


def parallel(null: str) -> Job:
    rows = bfi().dropna()

    def run() -> Any:
        return jaxfa.choose_factors(rows, seed=next(_SEEDS), rules="parallel", null=null)

    return Job(run, 1000, timed_peer("psych", "parallel", rows, draws=30))


def retention() -> Job:
    rows = bfi().dropna()

    def peer(_: Any) -> Peer:
        draws = 1000 * on_table("parallel", rows, draws=30)["seconds"]
        return Peer("psych", draws + on_table("retention", rows)["seconds"])

    return Job(lambda: jaxfa.choose_factors(rows, seed=next(_SEEDS)), 1, peer, SINGLE)


def simulated_retention(count: int, most: int) -> Job:
    """psych's `vss` has the rules that fit models. Its parallel analysis is left out."""
    model = jaxfa.Retention(max_factors=most)

    def peer(_: Any) -> Peer:
        job = {"cov": POPULATION.cov.tolist(), "n": 300, "k": most, "seconds": PEER_SECONDS}
        return Peer("psych", r.run("simulate_retention", **job)["seconds"])

    return Job(
        lambda: jaxfa.monte_carlo(model, POPULATION, 300, count, seed=1).rates(), count, peer
    )


def slow_rules() -> Job:
    """Of the peers, only EFAtools has these rules, and it is not timed."""
    run = partial(jaxfa.choose_factors, school_tests(), rules=["hull", "comparison_data"])
    return Job(run, 1, no_peer, SINGLE, needs_r=False)


def scales(n_rows: int) -> Job:
    """bfi's rows are repeated to make up the number."""
    rows, keys = bfi(), jaxfa.read_keys(KEYS)
    rows = rows.iloc[np.arange(n_rows) % len(rows)].reset_index(drop=True)

    def peer(ours: Any) -> Peer:
        found = on_table("scales", rows, keys=keys)
        return Peer("psych", found["seconds"], agreement=agreement(found, ours.alpha))

    return Job(partial(jaxfa.score_scales, rows, keys, range=(1, 6)), 1, peer, SINGLE)


def resampled_alphas(count: int) -> Job:
    rows, keys = bfi(), jaxfa.read_keys(KEYS)

    def peer(ours: Any) -> Peer:
        found = on_table("resampled_alphas", rows, keys=keys)
        return Peer("cov", found["seconds"], agreement=error_ratio(found, ours.bootstrap.se.alpha))

    run = partial(jaxfa.score_scales, rows, keys, range=(1, 6), bootstrap=count, seed=1)
    return Job(run, count, peer)


def polychoric_fit() -> Job:
    rows = bfi().dropna()
    run = partial(jaxfa.EFA(5, correlation="polychoric").fit, rows)
    return Job(run, 1, timed_peer("lavaan", "polychoric", rows, k=5), SINGLE)


def omega() -> Job:
    rows = school_tests()
    run = partial(jaxfa.reliability, rows, bootstrap=2000, seed=1)
    return Job(run, 2000, timed_peer("psych", "omega", rows))


def resampled(peer: str, task: str, count: int, complete: bool, **options: Any) -> Job:
    """A bootstrap of five factors, whose cost is in making each matrix."""
    rows = bfi().dropna() if complete else bfi()
    run = partial(jaxfa.bootstrap, jaxfa.EFA(5, **options), rows, count, seed=1)
    return Job(run, count, timed_peer(peer, task, rows, k=5, **options))


def mnlfa(resamples: int = 0, screen: bool = False) -> Job:
    """The screen fits a model without bias, and at least one more for each item."""
    rows = pd.read_csv(DATA / "mnlfa_one.csv")[_ITEMS + _MODERATORS]
    dif = ["y2"] if screen else ["y2", "y5"]
    model = jaxfa.MNLFA(cfa(_ITEMS, 1), moderators=_MODERATORS, dif=() if screen else dif)

    def peer(_: Any) -> Peer:
        job = {"moderators": _MODERATORS, "dif": dif, "errors": not (resamples or screen)}
        return Peer(
            "OpenMx", on_table("mnlfa", rows, **job)["seconds"] * (len(_ITEMS) if screen else 1)
        )

    if resamples:
        return Job(lambda: jaxfa.bootstrap(model, rows, resamples, seed=1).se, resamples, peer)
    return Job(partial(jaxfa.DIFScreen(model).fit if screen else model.fit, rows), 1, peer, SINGLE)


def graded_responses() -> Job:
    """mirt's link is the logit and jaxfa's the probit, so the answers are not compared."""
    rows = bfi().filter(regex="N[1-5]").dropna()
    model = jaxfa.MNLFA(cfa(rows.columns, 1), moderators=[], ordered=True)
    return Job(lambda: model.fit(rows).se, 1, timed_peer("mirt", "graded", rows), SINGLE)


def score_regression() -> Job:
    rows = school_tests()
    syntax = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; c ~ a + b"
    run = partial(jaxfa.bootstrap, jaxfa.ScoreRegression(syntax, croon=True), rows, 2000, seed=1)
    return Job(run, 2000, timed_peer("lavaan", "two_step", rows, model=syntax))


JOBS: Jobs = {
    "parallel analysis of bfi, normal draws": partial(parallel, "normal"),
    "parallel analysis of bfi, permuted": partial(parallel, "permuted"),
    "all retention rules on bfi, once": retention,
    "simulation of those rules, 12 × 3, up to 4 factors": partial(simulated_retention, 500, 4),
    "Hull method and comparison data, 9 items, once": slow_rules,
    "scale scores and alphas of bfi, once": partial(scales, 2800),
    "scale scores and alphas of 100,000 rows, once": partial(scales, 100_000),
    "alphas of bfi resamples, pairwise": partial(resampled_alphas, 1000),
    "polychoric EFA of bfi, once": polychoric_fit,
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
    "bfi resamples, FIML": partial(resampled, "lavaan", "em", 100, False, missing="fiml"),
    "MNLFA with errors, 6 items, 500 rows, once": mnlfa,
    "screen of those items for bias, once": partial(mnlfa, screen=True),
    "resamples of that MNLFA": partial(mnlfa, 300),
    "ordinal MNLFA with errors, 5 items of bfi, once": graded_responses,
    "Croon's regression, resamples": score_regression,
}
