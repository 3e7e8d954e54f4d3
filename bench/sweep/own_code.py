"""A user's functions inside jaxfa, and jaxfa's inside a user's JAX program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxfa
from bench import r
from bench.common import sample_correlations, timed
from bench.sweep import efa, sem
from bench.sweep.job import PEER_SECONDS, SINGLE, Job, Jobs, Peer
from bench.sweep.resampling import POPULATION

_P, _K, _N_OBS = 12, 3, 300


def gls(implied: Any, sample: Any) -> jax.Array:
    relative = jnp.linalg.solve(sample.cov, implied.cov - sample.cov)
    return jnp.trace(relative @ relative) / 2


def likelihood(implied: Any, sample: Any) -> jax.Array:
    return jaxfa.core.ml_discrepancy(implied.cov, sample.cov)


def alpha(rows: Any) -> dict[str, Any]:
    """Of an array, in JAX or NumPy."""
    return {"alpha": _P / (_P - 1) * (1 - rows.var(axis=0).sum() / rows.sum(axis=1).var())}


def own_estimator(count: int) -> Job:
    """lavaan has this estimator built in."""
    model = jaxfa.SEM(sem.NINE()[0], estimator=gls)
    return sem.fitted(sem.NINE, count, sem.LOADINGS, model, estimator="gls")


def _simulated(analysis: jaxfa.Analysis, count: int) -> Callable[[], Any]:
    return lambda: jaxfa.monte_carlo(analysis, POPULATION, _N_OBS, count, seed=1).summary()


def compiled_analysis(count: int) -> Job:
    def peer(_: Any) -> Peer:
        job = {"cov": POPULATION.cov.tolist(), "n": _N_OBS, "seconds": PEER_SECONDS}
        return Peer("R loop", r.run("simulate_alpha", **job)["seconds"])

    return Job(_simulated(jaxfa.Analysis(alpha), count), count, peer)


def python_analysis(count: int) -> Job:
    """The function takes a frame on both sides, and pandas is most of its time."""

    def of_frame(frame: Any) -> dict[str, Any]:
        return {"r": frame.corr("spearman").x1.x2}

    def peer(_: Any) -> Peer:
        import pandas as pd

        rng, root = np.random.default_rng(1), np.linalg.cholesky(POPULATION.cov).T
        frame = partial(pd.DataFrame, columns=POPULATION.names)
        seconds = timed(
            lambda: [of_frame(frame(rng.standard_normal((_N_OBS, _P)) @ root)) for _ in range(200)]
        )[1]
        return Peer("pandas loop", seconds / 200)

    run = _simulated(jaxfa.Analysis(of_frame, jit=False), count)
    return Job(run, count, peer, SINGLE, needs_r=False)


def traced(count: int, gradient: bool) -> Job:
    """R's gradient is by forward differences: a fit, and one more for each correlation."""
    stack = sample_correlations(_P, _K, _N_OBS, count, seed=1)
    model = jaxfa.EFA(_K)
    estimate = model.function(_P)

    def loadings(cor: jax.Array) -> jax.Array:
        return estimate(cor, _N_OBS).loadings

    program = jax.jit(jax.vmap(jax.grad(lambda cor: loadings(cor)[0, 0]) if gradient else loadings))

    def run() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(program(stack))

    def peer(ours: np.ndarray) -> Peer:
        if not gradient:
            return efa.beside_r(model, stack, _N_OBS, ours)
        one = efa.beside_r(model, stack, _N_OBS, np.zeros((count, _P, _K)))
        return Peer("factanal, differences", one.seconds * (1 + _P * (_P - 1) // 2))

    return Job(run, count, peer)


JOBS: Jobs = {
    "GLS as an SEM's estimator, one fit": partial(own_estimator, 1),
    "GLS as an SEM's estimator, batch of 500": partial(own_estimator, 500),
    "ML as an EFA's discrepancy, 12 × 3": partial(efa.efa, _P, _K, _N_OBS, 500, method=likelihood),
    "simulation of an `Analysis` in JAX": partial(compiled_analysis, 5000),
    "simulation of an `Analysis` in pandas": partial(python_analysis, 1000),
    "`EFA.function` under `jit` and `vmap`, 12 × 3": partial(traced, 1000, False),
    "`EFA.function` under `grad` too": partial(traced, 500, True),
}
