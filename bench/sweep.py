"""Every method and rotation, odd shapes, and the other analyses, each beside an R loop.

Warm, one core each, with jaxfa's defaults; R makes one start. A batch should be at least 10 times
as fast as R, and a single fit no slower. Rows that are not are marked.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, print_table, sample_correlations, start_on_one_core, timed

# The name of each rotation in GPArotation or stats.
ROTATIONS = {
    "varimax": "varimax",
    "promax": "promax",
    "quartimax": "quartimax",
    "equamax": "equamax",
    "parsimax": "parsimax",
    "quartimin": "quartimin",
    "geomin": "geominQ",
    "bifactor": "bifactorT",
    "infomax": "infomaxQ",
    "entropy": "entropy",
    "bentler": "bentlerQ",
}
# A name, jaxfa's job, its number of datasets, R's job, and the least ratio that is good enough.
Row = tuple[str, Callable[[], Any], int, Callable[[], float], int]


def efa(
    p: int,
    k: int,
    n_obs: int,
    count: int,
    method: str = "ml",
    rotation: str = "oblimin",
    true: int = 0,
) -> Row:
    stack = sample_correlations(p, true or k, n_obs, max(count, 20), seed=1)
    model = jaxfa.EFA(k, method=method, rotation=rotation)
    calls = [stack[:count]] if count > 1 else list(stack)  # single fits: the loop that R runs
    job = {
        "k": k,
        "n": n_obs,
        "method": method,
        "rotation": ROTATIONS.get(rotation, rotation) if k > 1 else "none",
    }
    name = (
        f"{method}{f' + {rotation}' * (k > 1)}, {p} x {k}"
        + f", {true} true" * bool(true)
        + ", one fit" * (count == 1)
    )
    return (
        name,
        lambda: [model.fit(jaxfa.Moments(matrices, n_obs)) for matrices in calls],
        count * len(calls),
        lambda: r.run("any_efa", stack=stack[:200], seconds=0.7, **job)["seconds"],
        10 if count > 1 else 1,
    )


def on_table(task: str, table: pd.DataFrame, **job: Any) -> Callable[[], float]:
    return lambda: r.run(
        task, stack=table.to_numpy(float)[None], names=list(table), seconds=2, **job
    )["seconds"]


def rows() -> Iterator[Row]:
    for shape in [
        (3, 1, 100, 20_000),
        (6, 2, 50, 2000),
        (12, 3, 300, 4000),
        (30, 6, 500, 1000),
        (200, 20, 2000, 24),
        (500, 30, 5000, 6),
    ]:
        yield efa(*shape)
    yield efa(12, 4, 300, 300, true=3)
    yield efa(12, 2, 300, 1000, true=3)
    for shape in [(9, 3, 200), (30, 6, 500), (200, 20, 2000)]:
        yield efa(*shape, 1)
    for method in ("minres", "ipf", "pf", "pca"):
        yield efa(15, 3, 400, 2000, method)
    yield efa(3, 1, 100, 20_000, "triads")
    for rotation in ROTATIONS:
        yield efa(15, 3, 400, 1000, rotation=rotation)

    bfi = pd.read_csv(DATA / "bfi.csv").loc[:, :"O5"].dropna()
    hs = jaxfa.datasets.holzinger_swineford().loc[:, "x1":]
    people = pd.read_csv(DATA / "mnlfa_one.csv")
    ordinal = jaxfa.EFA(5, correlation="polychoric")
    items = [f"y{i}" for i in range(1, 7)]
    both = ["group", "age"]
    dif = ["y2", "y5"]
    mnlfa = jaxfa.MNLFA(f"f =~ {' + '.join(items)}", moderators=both, dif=dif)
    parallel = functools.cache(on_table("parallel", bfi, draws=1000))
    for null in ("normal", "permuted"):
        yield (
            f"parallel analysis of bfi, 1,000 {null} draws",
            lambda null=null: jaxfa.choose_factors(bfi, rules="parallel", null=null),
            1,
            parallel,
            10,
        )
    yield (
        "all retention rules on bfi, one table",
        lambda: jaxfa.choose_factors(bfi),
        1,
        lambda: parallel() + on_table("retention", bfi)(),
        1,
    )
    yield (
        "omega of resamples, 9 items",
        lambda: jaxfa.reliability(hs, bootstrap=2000, seed=1),
        2000,
        on_table("omega", hs),
        10,
    )
    yield (
        "polychorics of bfi resamples (jaxfa also fits them)",
        lambda: jaxfa.bootstrap(ordinal, bfi, 200, seed=1),
        200,
        on_table("polychoric", bfi),
        10,
    )
    yield (
        "MNLFA with errors, 6 items, 500 rows, one fit",
        lambda: mnlfa.fit(people),
        1,
        on_table("mnlfa", people[items + both], moderators=both, dif=dif),
        1,
    )


def main() -> None:
    wanted = start_on_one_core(__doc__)
    table = []
    for name, job, count, peer, least in (row for row in rows() if wanted(row[0])):
        _, seconds, compiling = timed(job, repeats=2)
        theirs = peer() if r.available() else np.nan
        ratio = theirs / seconds * count
        table.append(
            [
                name,
                f"{1e3 * seconds / count:,.3f}",
                f"{compiling:.1f}",
                f"{1e3 * theirs:,.1f}",
                f"{ratio:,.1f}x" + " **short**" * bool(ratio < least),
            ]
        )
    print_table(["", "jaxfa, ms", "s to compile", "R, ms", "ratio"], table)


if __name__ == "__main__":
    main()
