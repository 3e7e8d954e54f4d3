"""SEMs with standard errors and fit indices, and their bootstraps, beside lavaan. One core each.

Both sides start from the same rows. "agree" is the share of chi-squares within 0.001 for a batch,
and the median ratio of the standard errors for a bootstrap.
"""

from typing import Any

import numpy as np
import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, print_table, start_on_one_core, timed
from jaxfa.data.table import Table

DEMOCRACY = """
ind60 =~ x1 + x2 + x3; dem60 =~ y1 + a*y2 + b*y3 + c*y4; dem65 =~ y5 + a*y6 + b*y7 + c*y8
dem60 ~ ind60; dem65 ~ ind60 + dem60
y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y4 ~~ y8; y6 ~~ y8
"""


def cfa(names: Any, n_factors: int) -> str:
    blocks = np.array_split(np.array(names), n_factors)
    return "\n".join(f"f{j} =~ {' + '.join(block)}" for j, block in enumerate(blocks, 1))


def lavaan(task: str, syntax: str, stack: np.ndarray, names: Any, options: Any, **job: Any) -> Any:
    settings = {name.replace("_", "."): value for name, value in options.items()}
    return r.run(task, stack=stack, names=list(names), model=syntax, options=settings, **job)


def batch(syntax: str, table: pd.DataFrame, count: int, **options: Any) -> list[Any]:
    """The batch is of resamples of a table, so that it misfits as real data do."""
    rows = np.random.default_rng(0).integers(len(table), size=(count, len(table)))
    stack = table.to_numpy(float)[rows]
    model = jaxfa.SEM(syntax, **options)
    data = Table(stack, tuple(table.columns))

    def fit() -> Any:
        fits = model.fit(data)
        return fits.se, fits.indices

    (_, indices), seconds, compiling = timed(fit)
    if not r.available():
        return [seconds / count, compiling]
    peer = lavaan("sem_batch", syntax, stack[:200], table.columns, options, seconds=3)
    gaps = np.abs(np.array(peer["answers"], float) - indices["chisq"][: len(peer["answers"])])
    return [seconds / count, compiling, peer["seconds"], f"{(gaps < 1e-3).mean():.0%}"]


def bootstrap(syntax: str, table: pd.DataFrame, count: int, **options: Any) -> list[Any]:
    model = jaxfa.SEM(syntax, **options)
    se, seconds, compiling = timed(lambda: jaxfa.bootstrap(model, table, count, seed=1).se)
    if not r.available():
        return [seconds / count, compiling]
    stack = table.to_numpy(float)[None]
    resamples = max(count // 20, 20)
    peer = lavaan("sem_bootstrap", syntax, stack, table.columns, options, resamples=resamples)
    return [
        seconds / count,
        compiling,
        peer["seconds"],
        f"{np.median(peer['answers'] / se.estimates):.2f}",
    ]


def jobs() -> dict[str, Any]:
    school = jaxfa.datasets.holzinger_swineford()
    hs = school.loc[:, "x1":]
    gaps = pd.read_csv(DATA / "hs1939_missing.csv").loc[:, "x1":]
    democracy = pd.read_csv(DATA / "political_democracy.csv")
    bfi = pd.read_csv(DATA / "bfi.csv").loc[:, :"O5"]
    long = jaxfa.Population.simple(6, 10, factor_correlation=0.3).sample(1000, 1)
    three = cfa(hs.columns, 3)
    five = cfa(bfi.columns, 5)
    few = bfi.filter(regex="[AN][2-5]").dropna()
    return {
        "9-item CFA": lambda: batch(three, hs, 4000),
        "political democracy": lambda: batch(DEMOCRACY, democracy, 2000),
        "60-item CFA": lambda: batch(cfa(long.columns, 6), long, 100),
        "9-item CFA, MLR": lambda: batch(three, hs, 500, estimator="mlr"),
        "9-item CFA, two groups": lambda: batch(
            three, school.drop(columns="school"), 500, group="sex", group_equal=["loadings"]
        ),
        "bootstrap, 9-item CFA": lambda: bootstrap(three, hs, 4000),
        "bootstrap, political democracy": lambda: bootstrap(DEMOCRACY, democracy, 2000),
        "bootstrap, 60-item CFA": lambda: bootstrap(cfa(long.columns, 6), long, 400),
        "bootstrap, FIML, 9 items": lambda: bootstrap(three, gaps, 1000, missing="fiml"),
        "bootstrap, FIML, bfi": lambda: bootstrap(five, bfi, 200, missing="fiml"),
        "bootstrap, WLSMV, 8 items": lambda: bootstrap(
            cfa(few.columns, 2), few, 1000, ordered=True
        ),
        "bootstrap, WLSMV, bfi": lambda: bootstrap(five, bfi.dropna(), 200, ordered=True),
    }


def main() -> None:
    wanted = start_on_one_core(__doc__)
    rows = []
    for name, job in jobs().items():
        if wanted(name):
            ours, compiling, *peer = job()
            beside = (
                [f"{1e3 * peer[0]:,.1f}", f"{peer[0] / ours:,.0f}x", peer[1]] if peer else [""] * 3
            )
            rows.append([name, f"{1e3 * ours:,.3f}", f"{compiling:.1f}", *beside])
    print_table(["", "jaxfa, ms", "s to compile", "lavaan, ms", "ratio", "agree"], rows)


if __name__ == "__main__":
    main()
