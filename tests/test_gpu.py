"""The path that a GPU takes, checked on whatever device is here."""

import re
import threading

import jax
import numpy as np
import pytest

import jaxfa
from jaxfa.engine import compiler, worker
from jaxfa.engine.execution import Execution
from tests.helpers import close

POPULATION = jaxfa.Population.simple(2, 4, factor_correlation=0.3)
ROWS = POPULATION.sample(400, seed=1)
GAPS = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.05)
CFA = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7 + x8"


def simulating(model):
    return lambda count: jaxfa.monte_carlo(model, POPULATION, 400, count, seed=1)


def resampling(model, rows):
    return lambda count: jaxfa.bootstrap(model, rows, count, seed=1)


BATCHES = {
    "EFA": simulating(jaxfa.EFA(2, n_starts=1)),
    "SEM": simulating(jaxfa.SEM(CFA, n_starts=1)),
    "bootstrap": resampling(jaxfa.EFA(2, n_starts=1), ROWS),
    "FIML": resampling(jaxfa.EFA(2, n_starts=1, missing="fiml"), GAPS),
    "WLSMV": resampling(jaxfa.SEM(CFA, n_starts=1, ordered=True), ROWS.round().clip(-1, 1)),
}


def lay_out_as_gpu(monkeypatch, capacity):
    layout = compiler.Layout(capacity // 2, True, "gpu")

    def workers(execution, cells):
        return [worker.Worker(jax.devices()[0], capacity, layout, threading.Event())]

    monkeypatch.setattr(Execution, "_workers", workers)


def test_every_kernel_lowers_for_cuda_without_host_callbacks(monkeypatch, hs, hs_missing):
    """Each kernel is exported before it runs here."""
    lowered = {}

    def record(loop, kernel, layout, *arguments):
        name = (
            getattr(kernel, "__qualname__", None)
            or f"{type(kernel)} {getattr(kernel, 'discrepancy', '')}"
        )
        if name not in lowered:
            on_gpu = jax.jit(lambda *given: loop(kernel, layout, *given))
            lowered[name] = jax.export.export(on_gpu, platforms=["cuda"])(*arguments).mlir_module()
        return compiler.run_compiled(loop, kernel, layout, *arguments)

    monkeypatch.setattr(worker, "run_compiled", record)
    lay_out_as_gpu(monkeypatch, 4)
    four = "f =~ x4 + x5 + x6 + x1"
    few = hs.round().clip(2, 4)
    gaps = hs_missing[["x1", "x4", "x5", "x6"]]
    jaxfa.bootstrap(jaxfa.EFA(3), hs, 4, seed=0).fit.standard_errors()
    jaxfa.monte_carlo(
        jaxfa.EFA(1, method="pf"), jaxfa.Population.simple(1, 3), 200, 2, seed=0
    ).dataset(0)
    jaxfa.choose_factors(hs, rules="map")
    jaxfa.EFA(1, missing="fiml").fit(gaps)
    for data, options in ((hs, {}), (gaps, {"missing": "fiml"}), (few, {"ordered": True})):
        assert jaxfa.SEM(four, **options).fit(data).converged
    assert np.isfinite(jaxfa.MNLFA(four, moderators="x9", ordered=True).fit(few).scores(few)).all(
        axis=None
    )
    assert len(lowered) == 18, list(lowered)
    for name, text in lowered.items():
        assert not re.search(
            r"@\w*(callback|lapack)|stablehlo\.(infeed|outfeed|send|recv)", text
        ), name


@pytest.mark.parametrize("name", BATCHES)
def test_transfers_and_launches_are_by_chunk_and_not_by_dataset(monkeypatch, name):
    calls = []

    def counting(function):
        return lambda *arguments: calls.append(function) or function(*arguments)

    def calls_for(count):
        calls.clear()
        BATCHES[name](count)
        return len(calls)

    lay_out_as_gpu(monkeypatch, 256)  # a chunk holds fewer where each dataset is costly
    for crossing in ("run_compiled", "_on_device"):
        monkeypatch.setattr(worker, crossing, counting(getattr(worker, crossing)))
    calls_for(4)  # the first call makes dry runs too
    assert 0 < calls_for(4) == calls_for(20)


@pytest.mark.filterwarnings("ignore::jaxfa.FitWarning")
def test_the_layout_changes_no_answer_of_a_search(monkeypatch):
    run = simulating(jaxfa.EFA(3))  # a factor too many
    usual = run(200).replicates
    lay_out_as_gpu(monkeypatch, 128)
    found = run(200).replicates
    assert usual.n_starts.mean() > 5
    close(found.discrepancy, usual.discrepancy, 1e-9)
    close(found.loadings, usual.loadings, 1e-4)
