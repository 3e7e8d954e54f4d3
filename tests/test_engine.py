"""What the engine promises of compiled code, cores and devices."""

import collections
import pickle

import jax
import numpy as np
import pytest

import jaxfa
from jaxfa.engine import allowance, compiler, execution, machine
from jaxfa.engine.compiler import Layout
from jaxfa.engine.execution import Execution
from tests.helpers import close, python


def doubled(kernel, layout, values):
    return 2 * values


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("solver", [True, False])
def test_xla_knows_every_option(platform, solver):
    """An option that is refused costs speed in silence. A CPU checks the GPU's names too."""
    layout = Layout(4, 4, solver, platform, iterative=solver, light=not solver)
    assert compiler.options_for(layout)
    close(compiler.run_compiled(doubled, None, layout, np.arange(3)), [0, 2, 4], 0)
    assert not compiler.refused


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    usual = compiler._cpu_options
    monkeypatch.setattr(compiler, "refused", set())
    monkeypatch.setattr(compiler, "_cpu_options", lambda layout: usual(layout) | {"xla_gone": 1})
    found = Execution().once(lambda worker: worker.map_host(lambda x, _: 2 * x, np.arange(3.0)), 1)
    close(found, [0, 2, 4], 0)
    assert compiler.refused == {"xla_gone"}


@pytest.mark.skipif(not (machine._PROC / "self" / "maps").exists(), reason="Linux only")
def test_old_programs_give_their_memory_maps_back():
    code = """
import pathlib, numpy as np, jaxfa
from jaxfa.engine import allowance, compiler
allowance.STEPS_IN_NUMPY = 0
def maps(): return pathlib.Path("/proc/self/maps").read_text().count("\\n")
def fit(p):
    cor = np.full((p, p), 0.4) + 0.6 * np.eye(p)
    return abs(jaxfa.EFA(1).fit(jaxfa.Moments(cor, 100)).loadings ** 2 - 0.4).max()
fit(3)
before = maps()
fit(4)
each = maps() - before
compiler._LEAST_PROGRAMS = 1
compiler.short_of_memory_maps = lambda: maps() > before + 2 * each
assert max(map(fit, [*range(5, 12), 3])) < 1e-6
print((maps() - before) / each)
"""
    assert float(python(code)) < 4


@pytest.fixture
def launches(monkeypatch):
    """The kernels that compiled code runs, in a process that has yet to make a single fit."""
    kernels, run = [], compiler.run_compiled
    monkeypatch.setattr(allowance, "spent", collections.Counter())
    monkeypatch.setattr(
        compiler,
        "run_compiled",
        lambda loop, kernel, *rest: kernels.append(kernel) or run(loop, kernel, *rest),
    )
    return kernels


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "minres", "rotation": "promax"}, {"method": "pf", "rotation": "geomin"}],
)
def test_a_first_single_fit_compiles_nothing(launches, hs, options):
    assert str(jaxfa.EFA(3, **options).fit(hs))
    assert not launches


def test_a_loop_of_single_fits_turns_to_compiled_code(launches, hs):
    model, moments = jaxfa.EFA(3, n_starts=1), jaxfa.Moments(hs.cov(), len(hs))
    fits = [model.fit(moments).loadings for _ in range(40)]
    assert 0 < len(launches) < 40
    close(fits[-1], fits[0], 1e-12)  # the same steps, rounded in another order


def test_the_fit_that_leads_a_batch_never_turns(launches, hs):
    jaxfa.bootstrap(jaxfa.EFA(3), hs, 5, seed=0)
    assert launches
    assert not allowance.spent


def test_a_long_search_turns_to_compiled_code_on_its_way(launches, monkeypatch, hs):
    model = jaxfa.EFA(3, rotation=None, n_starts=30)
    in_numpy = model.fit(hs)
    monkeypatch.setattr(allowance, "STEPS_IN_NUMPY", 2 * allowance.spent.total() - 100)
    assert not launches
    close(model.fit(hs).loadings, in_numpy.loadings, 1e-12)
    assert launches


def test_the_number_of_programs_is_bounded_anywhere(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_PROGRAMS", 8)
    monkeypatch.setattr(compiler, "programs", type(compiler.programs)())
    for size in range(1, 12):
        found = compiler.run_compiled(doubled, None, Layout(4, 4, False, "cpu"), np.ones(size))
        close(found, [2] * size, 0)
    assert compiler.programs.count == 2


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("0::/not/mounted", {"cpu.max": "50000 100000"}, 0.5),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_a_containers_cpu_quota(tmp_path, monkeypatch, membership, files, quota):
    for name, text in (files | {"self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.count_cores() == min(np.ceil(quota), 64)


def test_lazy_fields_run_where_the_fit_did(monkeypatch, hs):
    chosen = {"n_threads": 1, "device": jax.devices("cpu")[0]}
    stack = np.stack([hs[:200], hs[100:300]])
    fits, sem = jaxfa.EFA(3).fit(stack, **chosen), jaxfa.SEM("f =~ x4+x5+x6+x1").fit(hs, **chosen)
    boot = jaxfa.bootstrap(jaxfa.EFA(3), hs, 5, seed=0, **chosen)
    runs = jaxfa.monte_carlo(jaxfa.EFA(3), jaxfa.Population.simple(3, 3), 300, 5, seed=0, **chosen)
    asked, choose = [], execution.choose_devices

    def recording(device, work, n_threads):
        asked.append({"n_threads": n_threads, "device": device})
        return choose(device, work, n_threads)

    monkeypatch.setattr(execution, "choose_devices", recording)
    for lazy in (
        lambda: fits.residuals,
        lambda: fits[0].indices,
        lambda: fits[1].standard_errors(),
        fits.scorer,
        lambda: sem.vcov,
        lambda: boot.fit.moments,
        lambda: boot.replicates.indices,
        lambda: boot.rows(0),
        lambda: runs.replicates.residuals,
        lambda: runs.dataset(0),
    ):
        asked.clear()
        lazy()
        assert asked == [chosen] * max(len(asked), 1)
    close(pickle.loads(pickle.dumps(fits[1])).residuals, fits.residuals[1], 1e-12)
