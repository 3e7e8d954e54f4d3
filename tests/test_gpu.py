"""The path that a GPU takes, checked on whatever device is here."""

import collections
import re

import jax
import numpy as np
import pytest

import jaxfa
from jaxfa.engine import compiler, devices, transfer
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution
from tests.helpers import close

pytestmark = pytest.mark.filterwarnings("ignore::jaxfa.FitWarning")

CAPACITY = 64
POPULATION = jaxfa.Population.simple(2, 4, factor_correlation=0.3)
ROWS = POPULATION.sample(400, seed=1)
GAPS = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.05)
CFA = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7 + x8"
MODEL = jaxfa.EFA(2)


class Traffic(collections.Counter):
    """Launches by kernel, fetches, and the shapes that were fetched."""

    def __init__(self):
        super().__init__()
        self.fetched = set()

    def during(self, call):
        self.clear()
        self.fetched.clear()
        return call()

    @property
    def launches(self):
        return self.total() - self["fetch"]


RUN_COMPILED = compiler.run_compiled
LOWERED = set()  # each kernel is checked once, by the first test that launches it


def lay_out_as_gpu(monkeypatch):
    traffic, to_host = Traffic(), transfer.to_host

    def launch(loop, kernel, layout, *arguments):
        name = getattr(kernel, "__qualname__", type(kernel).__name__)
        traffic[name] += 1
        key = kernel, arguments[0][0].value.kind if name == "_correlated" else None
        if key not in LOWERED:
            program = compiler.programs.get(loop, kernel, layout)  # whose trace the run reuses
            lowered = program.trace(*arguments).lower(lowering_platforms=("cuda",))
            on_host = r"@\w*(callback|lapack)|stablehlo\.(infeed|outfeed|send|recv)"
            assert not re.search(on_host, lowered.as_text()), name
            LOWERED.add(key)
        return RUN_COMPILED(loop, kernel, layout, *arguments)

    def fetch(tree):
        remote = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
        traffic["fetch"] += bool(remote)
        traffic.fetched.update(leaf.shape[1:] for leaf in remote)
        return to_host(tree)

    monkeypatch.setattr(transfer, "platform_of", lambda device: "gpu")
    monkeypatch.setattr(transfer, "to_host", fetch)
    monkeypatch.setattr(compiler, "run_compiled", launch)
    monkeypatch.setattr(Execution, "_has_cores_to_spare", False)  # a rehearsal would count twice
    monkeypatch.setattr(devices, "_GPU_MOST", CAPACITY)
    return traffic


@pytest.fixture
def traffic(monkeypatch):
    """Every kernel is also lowered for CUDA, and must not call back to the host."""
    return lay_out_as_gpu(monkeypatch)


HERE = {"device": jax.devices()[0], "n_threads": 1}


def simulate(model, n_obs, count, population=POPULATION, **options):
    return jaxfa.monte_carlo(model, population, n_obs, count, seed=1, **HERE | options)


def test_a_chunk_is_fetched_once_and_the_searches_of_all_chunks_are_pooled(traffic):
    simulate(MODEL, 140, 2 * CAPACITY)  # the first call makes dry runs too
    counts = []
    for n_chunks in (4, 8):
        runs = traffic.during(lambda n=n_chunks: simulate(MODEL, 140, n * CAPACITY))
        searched = (runs.replicates.n_starts > 1).reshape(n_chunks, -1)
        assert searched.any(axis=1).sum() >= 3
        assert traffic["plan"] == 1  # one search, for all the chunks that need one
        assert traffic["terms"] == n_chunks + 1
        counts.append((traffic.launches, traffic["fetch"]))
    (launches, fetches), (more_launches, more_fetches) = counts
    rounds = 3  # the hardest dataset of the longer run may need a few more
    assert more_fetches - fetches in range(4, 4 + rounds + 1)
    assert more_launches - launches <= 4 * 16 + 3 * rounds


def test_a_first_pass_asks_the_device_nothing(traffic):
    model = jaxfa.EFA(2, n_starts=1)
    simulate(model, 5000, 2 * CAPACITY)
    fetches = []
    for n_chunks in (3, 7):
        traffic.during(lambda n=n_chunks: simulate(model, 5000, n * CAPACITY).summary())
        fetches.append(traffic["fetch"])
    assert fetches[1] - fetches[0] == 4
    assert (8, 8) not in traffic.fetched


def test_a_nested_bootstrap_is_one_batch(monkeypatch):
    usual = simulate(MODEL, 400, 12, bootstrap=30, device="cpu")
    traffic = lay_out_as_gpu(monkeypatch)
    simulate(MODEL, 400, 2, bootstrap=30)
    found = traffic.during(lambda: simulate(MODEL, 400, 12, bootstrap=30))
    # Two replications' resamples fill a chunk, and a chunk of replications has four of those.
    assert (traffic["_Group"], traffic["NestedIntervals"]) == (6, 2)
    assert traffic["fetch"] < 6 * 12
    assert traffic.launches < 6 * 35
    assert not {(8, 8), (512, 9), (400, 8)} & traffic.fetched
    for name, part in usual.uncertainty.items():
        close(found.uncertainty[name], part, 1e-6)


@pytest.mark.parametrize("n_threads", [1, None])
def test_the_layout_changes_no_answer_of_a_search(monkeypatch, n_threads):
    usual = simulate(MODEL, 25, 300, device="cpu")
    lay_out_as_gpu(monkeypatch)
    found = simulate(MODEL, 25, 300, n_threads=n_threads)
    assert usual.replicates.n_starts.mean() > 5
    close(found.replicates.discrepancy, usual.replicates.discrepancy, 1e-9)
    close(found.replicates.loadings, usual.replicates.loadings, 1e-4)
    close(found.summary()["sd"], usual.summary()["sd"], 1e-5)
    close(found.rates()["n"], usual.rates()["n"], 0)


SKEWED = jaxfa.Population.simple(2, 4, factor_correlation=0.3, skewness=1, kurtosis=3)
ORDINAL = ROWS.round().clip(-1, 1)
COMPILED = {
    "bootstrap": lambda n, **o: jaxfa.bootstrap(MODEL, ROWS, n, seed=1, **o).se.rows(),
    "polychoric": lambda n, **o: jaxfa.bootstrap(
        jaxfa.EFA(2, correlation="polychoric"), ORDINAL, n, seed=1, **o
    ).se.rows(),
    "sandwich": lambda n, **o: (
        simulate(MODEL, 200, n, SKEWED, se="sandwich", **o).summary().mean_se
    ),
    "retention": lambda n, **o: (
        simulate(jaxfa.Retention(rules=["ekc", "map"]), 60, n, **o).rates().value
    ),
}


@pytest.mark.parametrize("name", COMPILED)
def test_other_jobs_fetch_no_matrices_and_give_the_same_answers(monkeypatch, name):
    usual = COMPILED[name](CAPACITY + 10, device="cpu")
    traffic = lay_out_as_gpu(monkeypatch)
    close(COMPILED[name](CAPACITY + 10, **HERE), usual, 1e-6)
    assert (8, 8) not in traffic.fetched


def test_a_study_gives_a_gpu_tasks_that_fill_it(monkeypatch, tmp_path):
    population = {"n_factors": 2, "items_per_factor": 4, "loadings": 0.7, "factor_correlation": 0.3}
    study = jaxfa.Study(
        {"n_replications": 1100, "n_obs": 300, "population": population, "save_replicates": True}
    )
    usual = study.run(tmp_path / "cpu", device="cpu")
    lay_out_as_gpu(monkeypatch)
    close(study.run(tmp_path / "gpu", **HERE).summary()["sd"], usual.summary()["sd"], 1e-7)
    assert [len(list(tmp_path.glob(f"{name}/replicates/*"))) for name in ("cpu", "gpu")] == [3, 1]


OTHER_MODELS = {
    "SEM": lambda count: simulate(jaxfa.SEM(CFA, n_starts=1), 400, count),
    "FIML": lambda count: jaxfa.bootstrap(
        jaxfa.EFA(2, n_starts=1, missing="fiml"), GAPS, count, seed=1, chunk_size=20, **HERE
    ),
    "WLSMV": lambda count: jaxfa.bootstrap(
        jaxfa.SEM(CFA, n_starts=1, ordered=True), ORDINAL, count, seed=1, chunk_size=20, **HERE
    ),
}


@pytest.mark.parametrize("name", OTHER_MODELS)
def test_other_models_cross_by_chunk_and_not_by_dataset(traffic, name):
    OTHER_MODELS[name](4)  # the first call makes dry runs too
    few, many = (
        traffic.during(lambda n=n: OTHER_MODELS[name](n) and dict(traffic)) for n in (4, 20)
    )
    assert few == many
    assert few["fetch"] > 0
    assert not any(shape[-2:] == (512, 8) for shape in traffic.fetched)  # the rows


def test_the_remaining_kernels_lower_for_cuda(traffic, hs):
    four, few = "f =~ x4 + x5 + x6 + x1", hs.round().clip(2, 4)
    assert jaxfa.EFA(1, method="pf").fit(np.stack([hs, hs]), **HERE).converged.all()
    scores = jaxfa.MNLFA(four, moderators="x9", ordered=True).fit(few, **HERE).scores(few)
    assert np.isfinite(scores).all(axis=None)
    assert {"ClosedForm", "MeanDeviance", "Curvature"} <= set(traffic)


@pytest.mark.parametrize(
    ("work", "gains"),
    [
        (Workload("", 3_000_000, 400, compiled=True), True),
        (Workload("", 2000, 625, compiled=True), False),
        (Workload("", 10_000, 625, effort=50, compiled=True), True),
        (Workload("", 1, 10**6, compiled=True, single=True), False),
        (Workload("", 3_000_000, 81), False),
    ],
)
def test_only_large_compiled_jobs_go_to_a_gpu_by_default(monkeypatch, work, gains):
    asked = []
    monkeypatch.setattr(devices, "count_cores", lambda: 16)
    monkeypatch.setattr(devices, "find_devices", asked.append)
    with jax.default_device(None):
        devices.choose_devices(None, work, None)
    devices.choose_devices("gpu", work, None)
    assert asked == [None if gains else "cpu", "gpu"]
