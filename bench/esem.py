"""Geomin ESEMs of 12 items, 3 factors and a covariate: speed and optima beside lavaan; coverage."""

import argparse
import warnings

import numpy as np
from scipy.stats import wishart

import jaxfa
from bench import r
from bench.common import print_machine, print_table, timed, use_cores

ITEMS = [f"x{i}" for i in range(1, 13)]
SYNTAX = f'efa("a")*f1 + efa("a")*f2 + efa("a")*f3 =~ {" + ".join(ITEMS)}\nf1 + f2 + f3 ~ z'
MODEL = jaxfa.SEM(SYNTAX, rotation="geomin")
CASES = {"clear, N = 500": (0.65, 0.15, 500), "blurred, N = 150": (0.55, 0.3, 150)}


def population(loading: float, cross: float) -> jaxfa.Population:
    """The first item of each factor also loads on the factor before."""
    lines = [
        f"f{j + 1} =~ {cross}*{ITEMS[(4 * j + 4) % 12]} + "
        + " + ".join(f"{loading}*{item}" for item in ITEMS[4 * j : 4 * j + 4])
        for j in range(3)
    ]
    lines.append("f1 ~ .3*z; f2 ~ .2*z; f1 ~~ .3*f2 + .3*f3; f2 ~~ .3*f3")
    return jaxfa.Population.from_syntax("\n".join(lines))


def geomin(estimates: np.ndarray, labels: list[str]) -> np.ndarray:
    """Of the standardised loadings, from the estimates alone."""
    value = dict(zip(labels, estimates.T, strict=True))
    loadings = np.array([[value[f"f{j}=~{item}"] for j in (1, 2, 3)] for item in ITEMS]).T
    phi = np.tile(np.eye(3), (len(estimates), 1, 1))
    for i, j in zip(*np.triu_indices(3, 1), strict=True):
        phi[:, i, j] = phi[:, j, i] = value[f"f{i + 1}~~f{j + 1}"]
    total = (phi @ loadings * loadings).sum(1) + np.array([value[f"{x}~~{x}"] for x in ITEMS]).T
    return np.exp(np.log(loadings**2 / total[:, None] + 0.01).mean(1)).sum(1)


def beside_lavaan(source: jaxfa.Population, n_obs: int, count: int, seconds: float) -> list[str]:
    stack = wishart.rvs(n_obs - 1, source.cov / (n_obs - 1), count, np.random.default_rng(1))
    moments = jaxfa.Moments(stack, n_obs, names=source.names)
    fits, warm, _ = timed(lambda: MODEL.fit(moments), repeats=2)
    row = [f"{1e3 * warm / count:.2f}", f"{fits.converged.mean():.1%}"]
    if not r.available():
        return row
    job = {"names": source.names, "model": SYNTAX, "labels": fits.labels, "n_obs": n_obs}
    found = r.run("", stack=stack[:500], script="esem.R", seconds=seconds, **job)
    theirs = np.array(found["answers"], float)
    ours = fits[: len(theirs)]
    gap = np.where(ours.converged & ours.admissible, ours.discrepancy, np.inf) - theirs[:, 0]
    turned = geomin(ours.estimates, ours.labels) - geomin(theirs[:, 1:], ours.labels)
    gap = np.where(np.abs(gap) < 1e-6, np.where(np.abs(turned) < 1e-4, 0, turned), gap)
    row += [f"{1e3 * found['seconds']:.0f}", f"{found['seconds'] * count / warm:,.0f}x"]
    return [*row, f"{(gap > 0).sum()} / {(gap < 0).sum()} of {np.isfinite(theirs[:, 0]).sum()}"]


def coverage(source: jaxfa.Population, n_obs: int, count: int) -> list[str]:
    runs = jaxfa.monte_carlo(MODEL, source, n_obs, count, seed=1, se="information", truth="limit")
    rows = runs.summary().set_index("parameter").loc[MODEL.fit(source.sample(n_obs, 1)).labels]
    near_zero = rows.index.str.contains("=~") & (rows.true.abs() < 0.05)
    parts = rows.coverage, rows.coverage[~near_zero], rows.coverage[near_zero]
    return [str(n_obs), *(f"{x.mean():.1%} ({x.min():.1%} to {x.max():.1%})" for x in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="datasets of each kind")
    parser.add_argument("--seconds", type=float, default=40, help="for lavaan, on each kind")
    options = parser.parse_args()
    use_cores(1)
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    print_machine()
    rows = [
        [name, *beside_lavaan(population(loading, cross), n_obs, options.count, options.seconds)]
        for name, (loading, cross, n_obs) in CASES.items()
    ]
    header = ["", "ms a fit", "converged", "lavaan's ms", "ratio", "worse / better than lavaan"]
    print_table(header[: len(rows[0])], rows)
    clear = population(*CASES["clear, N = 500"][:2])
    print_table(
        ["N", "Coverage, all parameters", "but loadings near zero", "loadings near zero"],
        [coverage(clear, n_obs, 2 * options.count) for n_obs in (500, 2000)],
    )


if __name__ == "__main__":
    main()
