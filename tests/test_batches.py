"""A batch is its datasets fitted alone, however it is split up."""

import signal
import threading
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxfa
from bench.common import sample_correlations
from jaxfa import EFA, Moments, Status
from jaxfa.engine import progress
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution
from tests.helpers import close, one_factor, python

MODEL = EFA(3)


def test_bad_members_get_a_status_and_harm_no_other():
    stack, n_obs = sample_correlations(9, 3, 150, 1000), np.full(1000, 150)
    clean = MODEL.fit(Moments(stack.copy(), n_obs))
    stack[0, 1, 2] = np.nan
    stack[31] = np.inf
    stack[32] = 1
    stack[499, 0, 1] = stack[499, 1, 0] = 1.5
    stack[500, 0, 1] += 0.01
    stack[600, 3] = stack[600, :, 3] = 0
    n_obs[999] = 9
    expected = {
        0: "NOT_FINITE",
        31: "NOT_FINITE",
        32: "NOT_POSITIVE_DEFINITE",
        499: "NOT_POSITIVE_DEFINITE",
    }
    expected |= {500: "NOT_SYMMETRIC", 600: "CONSTANT_VARIABLE", 999: "TOO_FEW_ROWS"}
    with pytest.warns(jaxfa.FitWarning) as caught:
        fits = MODEL.fit(Moments(stack, n_obs), chunk_size=500)
    assert len(caught) == 1
    assert {i: fits[i].status.name for i in np.flatnonzero(~fits.converged)} == expected
    for field in (
        fits.loadings,
        fits.chi_square,
        fits.residuals,
        fits.unrotated_loadings,
        fits.indices["srmr"],
    ):
        assert np.isnan(field[list(expected)]).all()
    close(fits.loadings[fits.converged], clean.loadings[fits.converged], 1e-12)
    for i in [1, 30, 33, 998, *np.flatnonzero(fits.n_optima > 1)[:10]]:
        close(fits[i].loadings, MODEL.fit(Moments(stack[i], 150)).loadings, 1e-12)
    assert "NOT_FINITE in 2 of 1,000" in str(fits)
    assert "NOT_FINITE" in str(fits[0])


@pytest.mark.parametrize("method", ["ml", "minres", "pf", "pca"])
def test_a_batch_of_nothing_but_bad_members(method):
    with pytest.warns(jaxfa.FitWarning):
        fits = EFA(3, method=method).fit(Moments(np.full((300, 9, 9), np.inf), 100))
    assert (fits.status == Status.NOT_FINITE).all()
    assert np.isnan(fits.loadings).all()
    assert "0 converged" in str(fits)


def test_bad_members_of_raw_data(hs):
    stack = np.tile(hs, (4, 1, 1))
    stack[1, 5, 2], stack[2, :, 4], stack[3, 7, 0] = np.inf, 0.1, np.nan
    with pytest.warns(jaxfa.FitWarning):
        fits = MODEL.fit(stack)
    assert fits.status.tolist() == [0, Status.NOT_FINITE, Status.CONSTANT_VARIABLE, 0]
    assert fits.n_obs[[0, 3]].tolist() == [301, 300]
    close(fits.loadings[3], MODEL.fit(hs.drop(7)).loadings, 1e-9)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {"chunk_size": 7, "n_threads": 3}),
        (MODEL, {"n_threads": 1}),
        # Chunks of more than the usual capacity compile every stage again.
        (EFA(3, rotation=None, n_starts=1), {"chunk_size": 5000, "device": "cpu"}),
    ],
)
def test_chunks_and_threads_change_nothing(model, options):
    moments = Moments(sample_correlations(9, 3, 50, 50, (0.3, 0.7)), 50)
    close(model.fit(moments, **options).loadings, model.fit(moments).loadings, 1e-10)


def test_batch_axes_lead_and_index():
    stack = sample_correlations(9, 3, 300, 6).reshape(2, 3, 9, 9)
    fits = MODEL.fit(Moments(stack, [[100, 200, 300]]))
    assert (len(fits), fits.loadings.shape, fits.df.shape, fits.residuals.shape) == (
        2,
        (2, 3, 9, 3),
        (2, 3),
        stack.shape,
    )
    single = MODEL.fit(Moments(stack[1, 2], 300))
    for chosen in (
        fits[1, 2],
        fits[-1][2],
        fits[..., 2][1],
        fits[fits.n_obs == 300][1],
        list(fits[1])[2],
    ):
        close(chosen.residuals, single.residuals, 1e-12)
        assert chosen.status is Status.CONVERGED
        assert chosen.chi_square == pytest.approx(single.chi_square)
    assert fits[:0].residuals.shape == (0, 3, 9, 9)
    with pytest.raises(TypeError):
        len(single)


def test_new_sizes_compile_nothing(hs):
    population = jaxfa.Population.simple(3, 3, skewness=1, kurtosis=3)

    def work(count, n_obs):
        MODEL.fit(Moments(sample_correlations(9, 3, n_obs, count), n_obs))
        jaxfa.bootstrap(MODEL, hs[:n_obs], count + 1, seed=count)
        jaxfa.monte_carlo(MODEL, population, n_obs, count, seed=count)
        jaxfa.monte_carlo(MODEL, jaxfa.Population.simple(3, 3), n_obs, count, seed=count)

    work(1, 300)
    MODEL.fit(Moments(sample_correlations(9, 3, 50, 50, (0.3, 0.7)), 50))  # these need a search
    events = []

    def listen(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        work(37, 150)
        work(130, 211)
        jaxfa.monte_carlo(MODEL, jaxfa.Population.simple(3, 3), 2000, 4500, seed=1, n_threads=1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event]


def test_float64_without_touching_global_settings():
    before, state = dict(jax.config.values), np.random.get_state()[1].copy()  # noqa: NPY002
    fit = jaxfa.monte_carlo(
        EFA(1), jaxfa.Population([0.8, 0.7, 0.6]), 300, 100, seed=0
    ).population_fit
    assert fit.loadings.dtype == np.float64
    assert type(fit.loadings) is np.ndarray
    assert fit.discrepancy < 1e-12
    assert dict(jax.config.values) == before
    assert not jax.config.jax_enable_x64
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_tied_eigenvalues_give_finite_fits_and_errors():
    fit = MODEL.fit(Moments(np.kron(np.eye(3), one_factor([0.7] * 3)), 300))
    close(np.sort(fit.loadings, axis=1), [[0, 0, 0.7]] * 9, 1e-6)
    assert (fit.standard_errors().loadings > 0).all()


def test_a_long_threaded_run_never_hangs():
    code = """
import jaxfa
from bench.common import sample_correlations
moments = jaxfa.Moments(sample_correlations(20, 4, 300, 3000), 300)
for method in ["pf"] * 10:
    fits = jaxfa.EFA(4, method=method, rotation=None).fit(moments, n_threads=4, chunk_size=128)
print(fits.converged.sum())
"""
    assert python(code, timeout=120).strip() == "3000"


def test_ctrl_c_stops_the_threads():
    started = []

    def job(worker, span):
        started.append(span)
        if span.start == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        worker.stop.wait(0.05)
        return {}

    with pytest.raises(KeyboardInterrupt):
        Execution(chunk_size=1, n_threads=2).collect(job, Workload("", 2000, 81))
    assert len(started) < 200
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxfa")]


def test_an_error_in_one_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Execution(chunk_size=1, n_threads=2).collect(
            lambda _, span: {"x": np.array([1 / (span.start - 5)])}, Workload("", 10, 81)
        )


def test_progress_goes_to_standard_error(capsys):
    MODEL.fit(Moments(sample_correlations(9, 3, 300, 40), 300), progress=True)
    printed = capsys.readouterr()
    assert "40/40" in printed.err
    assert not printed.out


def test_a_log_of_progress_does_not_extrapolate_from_compiling(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0
    with progress.progress_bar("Fitting", 1000, show=True) as advance:
        now = 15
        advance(1)
        now = 100
        advance(249)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["Fitting 1/1000 (0%)", "Fitting 250/1000 (25%), 0:05:00 left"]


def test_the_efa_path_imports_no_heavy_library():
    code = """
import sys, numpy, jaxfa
jaxfa.bootstrap, jaxfa.monte_carlo
jaxfa.EFA(1).fit(numpy.random.default_rng(0).normal(size=(50, 3)).cumsum(axis=1))
heavy = {"lark", "optax", "pandas", "pydantic", "matplotlib", "pyarrow", "sklearn"}
print(sorted(heavy & set(sys.modules)))
"""
    assert python(code).strip() == "[]"
