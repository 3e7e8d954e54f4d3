"""ML + oblimin on batches, with a spare factor, and in a bootstrap: jaxfa beside installed peers.

Everything gets the same matrices and the same cores. Times are microseconds a fit, warm, from
NumPy arrays to NumPy arrays. "agree" is the share of a peer's patterns within 0.002 of jaxfa's.
"""

import argparse
import importlib.util
import time
import warnings
from collections.abc import Callable

import numpy as np

import jaxfa
from bench import r
from bench.common import bfi, print_machine, print_table, sample_correlations, timed, use_cores

SHAPES = ["9,3,200", "20,4,300", "50,5,500", "100,10,1000"]
SPARE = ["20,4,300"]
BASELINE = "factanal + GPArotation"


def factor_analyzer(cor: np.ndarray, k: int, n_obs: int) -> np.ndarray:
    from factor_analyzer import FactorAnalyzer, Rotator, factor_analyzer

    # Its input check passes an argument that scikit-learn has since renamed.
    factor_analyzer.check_array = lambda array, **_: np.array(array, dtype=float)
    fit = FactorAnalyzer(k, rotation=None, method="ml", is_corr_matrix=True).fit(cor)
    return Rotator("oblimin", normalize=False).fit_transform(fit.loadings_)


def scikit_learn(cor: np.ndarray, k: int, n_obs: int) -> np.ndarray:
    """It takes only rows and has no oblique rotation, so it gets the least work that fits `cor`."""
    from sklearn.decomposition import FactorAnalysis

    half = np.linalg.cholesky(cor).T * np.sqrt(len(cor))
    fit = FactorAnalysis(k, tol=1e-6, svd_method="lapack", rotation="varimax")
    return fit.fit(np.vstack([half, -half])).components_.T


def python_peer(
    fit: Callable[..., np.ndarray], stack: np.ndarray, k: int, n_obs: int, seconds: float
) -> dict:
    fit(stack[0], k, n_obs)
    answers, start = [], time.perf_counter()
    while len(answers) < len(stack) and (len(answers) < 3 or time.perf_counter() - start < seconds):
        answers.append(fit(stack[len(answers)], k, n_obs))
    return {"seconds": (time.perf_counter() - start) / len(answers), "answers": answers}


def compare(shape: str, options: argparse.Namespace) -> dict[str, float]:
    p, k, n_obs = map(int, shape.split(","))
    stack = sample_correlations(p, k, n_obs, options.scale * min(8000, max(4_000_000 // p**2, 16)))
    ours, compiling = {}, 0.0
    for name, n_starts in (("one start", 1), ("defaults", "auto")):
        model = jaxfa.EFA(k, n_starts=n_starts)
        fits, seconds, extra = timed(lambda model=model: model.fit(jaxfa.Moments(stack, n_obs)))
        ours[name] = seconds / len(stack)
        compiling = compiling + extra

    peers = {}
    if r.available():
        job = {
            "k": k,
            "n": n_obs,
            "seconds": options.seconds,
            "baseline_only": options.baseline_only,
        }
        peers = r.run("batch", options.cores, stack[:2000], **job)
        for peer in peers.values():
            peer["seconds"] /= options.cores
    for module, fit in {"factor_analyzer": factor_analyzer, "sklearn": scikit_learn}.items():
        if importlib.util.find_spec(module) and options.cores == 1 and not options.baseline_only:
            try:
                peers[fit.__name__] = python_peer(fit, stack, k, n_obs, options.seconds)
            except Exception as error:
                print(f"{fit.__name__} is left out: {error!r}")

    rows = [
        [f"jaxfa, {name}", f"{1e6 * seconds:,.0f}", "", "", ""] for name, seconds in ours.items()
    ]
    for name, peer in peers.items():
        answers = peer["answers"]
        if name == "scikit_learn":
            answers = jaxfa.rotate(answers, "oblimin").loadings
        gaps = np.abs(r.aligned(answers, fits.loadings) - fits.loadings[: len(answers)]).max(
            axis=(1, 2)
        )
        ratios = [f"{peer['seconds'] / seconds:,.1f}x" for seconds in ours.values()]
        rows.append(
            [name, f"{1e6 * peer['seconds']:,.0f}", *ratios, f"{(gaps < 0.002).mean():.0%}"]
        )
    print(
        f"{p} variables, {k} factors, N = {n_obs}: {len(stack):,} matrices, "
        f"{compiling:.1f} s to compile\n"
    )
    print_table(["", "us a fit", "/ one start", "/ defaults", "agree"], rows)
    return {
        name: peers[BASELINE]["seconds"] / seconds
        for name, seconds in ours.items()
        if BASELINE in peers
    }


def compare_spare(shape: str, options: argparse.Namespace) -> None:
    """One factor too many is fitted. A miss is 1e-5 above the best that anyone has reached."""
    p, k, n_obs = map(int, shape.split(","))
    stack = sample_correlations(p, k, n_obs, options.scale * max(400_000 // p**2, 16))
    found = {}
    for name, n_starts in (("defaults", "auto"), ("one start", 1)):
        model = jaxfa.EFA(k + 1, n_starts=n_starts)
        fits, seconds, _ = timed(lambda model=model: model.fit(jaxfa.Moments(stack, n_obs)))
        found[f"jaxfa, {name}"] = seconds / len(stack), fits.discrepancy
    best = jaxfa.EFA(k + 1, n_starts=100).fit(jaxfa.Moments(stack, n_obs)).discrepancy
    if r.available():
        job = {"k": k + 1, "n": n_obs, "seconds": 4 * options.seconds}
        for name, peer in r.run("spare_factor", options.cores, stack, **job).items():
            reached = np.array(peer["answers"], float)
            found[name] = peer["seconds"] / options.cores, reached
    for _, reached in found.values():
        best = np.fmin(best, np.append(reached, best[len(reached) :]))
    rows = [
        [
            name,
            f"{1e6 * seconds:,.0f}",
            f"{seconds / found['jaxfa, defaults'][0]:,.1f}x",
            f"{(~(reached <= best[: len(reached)] + 1e-5)).sum()} of {len(reached):,}",
        ]
        for name, (seconds, reached) in found.items()
    ]
    print(f"{p} variables, {k} factors and a spare one, N = {n_obs}\n")
    print_table(["", "us a fit", "/ defaults", "misses the best optimum"], rows)


def compare_bootstrap(options: argparse.Namespace) -> None:
    data = bfi().dropna()

    def resample(method: str) -> object:
        boot = jaxfa.bootstrap(jaxfa.EFA(5), data, 2000, seed=1)
        boot.interval(method=method)
        return boot

    boot, percentile, compiling = timed(lambda: resample("percentile"))
    bca = timed(lambda: resample("bca"))[1]
    print(f"bfi, 2,000 resamples, defaults: {percentile:.2f} s, and {compiling:.1f} s to compile")
    print(f"With BCa intervals: {bca:.2f} s ({bca / percentile:.2f} times as long)")
    if r.available():
        job = {"names": list(data), "k": 5, "seconds": 2 * options.seconds}
        peer = r.run("bootstrap", options.cores, data.to_numpy(float)[None], **job)
        seconds = 2000 * peer["seconds"] / options.cores
        count = len(peer["answers"])
        spread = np.nanstd(
            r.aligned(peer["answers"], np.array([boot.fit.loadings] * count)), axis=0, ddof=1
        )
        print(f"cor + {BASELINE}: {seconds:.1f} s, {seconds / percentile:.1f}x")
        print(
            f"Its standard errors, from {count} resamples, "
            f"are {np.median(spread / boot.se.loadings):.2f} times jaxfa's"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="variables,factors,N")
    parser.add_argument("--spare", nargs="*", default=SPARE, help="shapes to fit one more factor")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each peer and shape")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the batches, for a GPU")
    parser.add_argument("--baseline-only", action="store_true")
    options = parser.parse_args()
    use_cores(options.cores)
    warnings.simplefilter("ignore")
    print_machine()
    ratios = [compare(shape, options) for shape in options.shapes]
    for name in ratios[0]:
        values = [ratio[name] for ratio in ratios]
        print(
            f"{BASELINE} / jaxfa, {name}: "
            f"geometric mean {np.exp(np.log(values).mean()):.0f}x, least {min(values):.0f}x"
        )
    print()
    for shape in options.spare:
        compare_spare(shape, options)
    compare_bootstrap(options)


if __name__ == "__main__":
    main()
