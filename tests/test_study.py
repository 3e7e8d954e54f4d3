import errno
import fcntl
import json
import multiprocessing
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import filelock
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import jaxfa
from jaxfa import Study
from jaxfa.cli.app import app
from jaxfa.experiments.study import lock
from jaxfa.experiments.study.kinds import KINDS, classes_of, options_of
from jaxfa.experiments.study.schema import checked_condition
from tests.helpers import ROOT, close, python, refuses

CONFIG = """
seed = 7
n_replications = 1200
save_replicates = true

[population]
loadings = [0.83, 0.87, 0.78]

[vary]
n_obs = [100, 400]

[vary.analysis]
min_uniqueness = [0.005, 0.01]
"""
FORMATS = ROOT / "tests" / "formats"


def config(**changes):
    return tomllib.loads(CONFIG) | changes


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-7, atol=1e-9)


def summary_in(folder):
    return pd.read_csv(folder / "summary.csv", dtype={"condition": str})


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, Study(config()).run(folder)


def test_outputs(finished):
    folder, result = finished
    summary = summary_in(folder)
    same(summary, result.summary())
    assert summary.columns[:4].tolist() == ["condition", "n_obs", "min_uniqueness", "parameter"]
    assert len(summary) == 4 * 6
    replicates = pd.read_parquet(folder / "replicates").groupby("condition", sort=False)
    assert (replicates.replication.nunique() == 1200).all()
    first = summary[summary.parameter == "loadings[x1,F1]"].set_index("condition")
    close(replicates["loadings[x1,F1]"].std()[first.index], first.sd, 1e-12)
    close(first.sd.iloc[0] / first.sd.iloc[2], 2, 0.2)
    record = json.loads((folder / "study.json").read_text())
    assert (record["format_version"], record["seed"], record["config"]) == (2, 7, config())
    assert record["versions"][0]["jaxfa"] == jaxfa.__version__
    assert (folder / "plots" / "loading_rmse.png").read_bytes().startswith(b"\x89PNG")
    assert len(result.plot("heywood")[0, 0].lines) == 2
    assert "4 conditions, 4,800 replications" in str(result)
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_analyses_share_draws_and_data_conditions_do_not(finished):
    values = pd.read_parquet(finished[0] / "replicates").pivot(
        index="replication", columns="condition", values="loadings[x1,F1]"
    )
    cor = values[finished[1].conditions().condition].corr().to_numpy()
    assert cor[0, 1] > 0.9999
    assert abs(cor[0, 2]) < 0.1


def test_extending_runs_only_what_is_new(finished, tmp_path):
    smaller = config(n_replications=700, vary={"analysis": {"min_uniqueness": [0.01]}}, n_obs=400)
    assert Study(smaller).run(tmp_path).n_run == 700
    extended = Study(config()).run(tmp_path)
    assert extended.n_run == 4800 - 700
    same(extended.summary(), finished[1].summary())
    assert len(pd.read_parquet(tmp_path / "replicates")) == 4800
    assert Study(config()).run(tmp_path).n_run == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 8}, "seed was 7"),
        ({"n_replications": 1000}, "cannot go down"),
        ({"level": 0.9}, "level was 0.95"),
        ({"truth": "limit"}, "truth was generating"),
        ({"population": {"loadings": [0.8, 0.87, 0.78]}}, r"population.loadings was \[0.83"),
        ({"analysis": {"method": "minres"}}, "analysis.method was unset"),
        ({"vary": {"n_obs": [100, 400]}}, "2 of its conditions are gone"),
    ],
)
def test_any_other_change_is_refused_and_overwrites_nothing(change, message, finished):
    before = contents(finished[0])
    with refuses(message):
        Study(config(**change)).run(finished[0])
    assert contents(finished[0]) == before


def test_a_folder_in_use_foreign_damaged_or_newer_is_refused(finished, tmp_path):
    with filelock.FileLock(finished[0] / ".lock"), refuses("Another run"):
        Study(config()).run(finished[0])
    (tmp_path / "summary.csv").write_text("mine")
    with refuses("not this study's"):
        Study(config()).run(tmp_path)
    copy = shutil.copytree(finished[0], tmp_path / "copy")
    checkpoint = next((copy / "checkpoints").iterdir())
    checkpoint.write_text(
        checkpoint.read_text().replace('"format_version": 2', '"format_version": 3')
    )
    with refuses("from a newer jaxfa"):
        Study(config()).run(copy)
    checkpoint.write_text("{")
    with refuses("damaged"):
        Study(config()).run(copy)
    checkpoint.unlink()
    same(Study(config()).run(copy).summary(), finished[1].summary())


def test_a_checkpoint_of_format_1_resumes_with_the_same_draws(tmp_path):
    folder = shutil.copytree(FORMATS / "study-1", tmp_path / "study")
    study = Study(
        json.loads((folder / "study.json").read_text())["config"] | {"n_replications": 600}
    )
    assert Study(study.config.given | {"n_replications": 100}).run(folder).indices().empty
    with refuses("cutoffs were unset"):
        Study(study.config.given | {"cutoffs": {"srmr": 0.08}}).run(folder)
    resumed = study.run(folder)
    assert resumed.n_run == 2 * 500
    assert resumed.indices().n.max() == 500
    assert (resumed.indices().n_unrecorded == 100).all()
    pd.testing.assert_frame_equal(resumed.summary(), study.run().summary(), rtol=1e-5, atol=1e-6)


def test_a_stored_study_keeps_the_truth_that_it_began_with(tmp_path):
    folder = shutil.copytree(FORMATS / "study-1", tmp_path / "study")
    given = json.loads((folder / "study.json").read_text())["config"]
    with refuses("truth was limit and is now generating"):
        Study(given | {"truth": "generating"}).run(folder)
    stored = json.loads((folder / "checkpoints" / "e414af3e0e2a0f08.json").read_text())["truth"]
    given["vary"]["population"]["kurtosis"].append(1)
    for count in (110, 120):
        result = Study(given | {"n_replications": count}).run(folder)
        summary = result.summary()
        assert result.truth == "limit"
        assert summary.true[:6].tolist() == stored["true"]
        assert (summary.true == summary.limit).all()


def test_truth_by_name_and_the_true_number_of_factors():
    syntax = "a =~ .8*x1 + .7*x2 + .6*x3; g =~ .5*a"
    given = {"n_replications": 5, "n_obs": 100, "population": {"syntax": syntax}}
    summary = Study(given | {"truth": {"loadings[x1,F1]": 1}}).run().summary()
    close(summary.true, [1, 0.7, 0.6, 0.36, 0.51, 0.64], 1e-12)
    with refuses("truth: there is no parameter 'x1'"):
        Study(given | {"truth": {"x1": 1}}).run()


def test_replicates_hold_every_parameter_and_each_replication_once(tmp_path):
    def run(count, *errors):
        levels = [{"name": "none"}, *errors]
        given = config(n_replications=count, n_obs=100, vary={"analysis": {"errors": levels}})
        result = Study(given).run(tmp_path)
        saved = pd.read_parquet(tmp_path / "replicates")
        assert len(saved.drop_duplicates(["condition", "replication"])) == len(saved)
        assert len(saved) == count * len(levels)
        return result, saved

    run(30)
    run(70)
    next((tmp_path / "checkpoints").iterdir()).unlink()
    assert run(70)[0].n_run == 70
    next((tmp_path / "replicates").iterdir()).write_text("damaged")
    assert run(70)[0].n_run == 70
    saved = run(70, {"name": "wald", "se": "information"})[1]
    assert saved["se:loadings[x1,F1]"].count() == 70
    assert {pd.read_parquet(path).shape[1] for path in tmp_path.glob("replicates/*")} == {
        saved.shape[1]
    }


def test_without_flock_a_live_run_keeps_the_folder_and_a_dead_one_does_not(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "BEAT", 0.01)
    with lock.exclusive(tmp_path), refuses("Another run is writing"):
        Study(config()).run(tmp_path)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        (tmp_path / ".run-here").write_text(f"{socket.gethostname()}\n{ended.pid}\n7")
    (tmp_path / ".run-far").write_text("another machine\n1\n7")
    monkeypatch.setattr(lock, "PATIENCE", 0.05)
    with lock.exclusive(tmp_path) as require_held:
        (own,) = tmp_path.glob(".run-*")
        require_held()
        own.unlink()
        with refuses("took over"):
            require_held()


def test_a_lost_executor_is_named(tmp_path):
    class Lost(Executor):
        def submit(self, *_):
            future = Future()
            future.cancel()
            future.set_running_or_notify_cancel()
            return future

    with refuses("lost the connection to its scheduler.*run again to resume"):
        Study(config()).run(tmp_path, Lost())


def test_outputs_replace_no_config_and_no_other_study(finished, tmp_path):
    (tmp_path / "study.json").write_text(CONFIG)
    with refuses("The config .* is among the files"):
        Study.from_toml(tmp_path / "study.json").run(tmp_path)
    with refuses("among the files of the study"):
        Study(config()).run(finished[0] / "replicates")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analysis": {"kind": "reliability", "rotation": "oblimin"}}, "rotation does not apply"),
        ({"analysis": {"max_factors": 8}}, "max_factors does not apply"),
        ({"analysis": {"n_factors": 1, "extra_factors": 0}}, "either n_factors or extra"),
        ({"analysis": {"interval": "percentile"}}, "only with bootstrap"),
        ({"population": {"loadings": [0.7] * 3, "missing_mechanism": "mar"}}, "no effect"),
    ],
)
def test_a_setting_without_an_effect_is_refused(changes, message):
    with refuses(message):
        Study(config(vary={}, n_obs=100) | changes)


@pytest.mark.parametrize(
    "analysis",
    [
        'rotation = "oblimin", missing = "listwise", n_starts = "auto", min_uniqueness = 0.005, '
        'correlation = "pearson", smooth = false, extra_factors = 0',
        'kind = "choose_factors", max_factors = 8, eigenvalues = "components", n_draws = 1000, '
        'percentile = 95, method = "minres"',
        'syntax = "f =~ x1 + x2 + x3", estimator = "ml", std_lv = false, ordered = false, '
        'group_equal = [], group_partial = [], interval = "percentile", bootstrap = 20.0',
        'kind = "reliability", n_factors = 3',
        'kind = "dif_screen", dif = [], impact = true, anchors = [], correction = "holm"',
        'kind = "score_regression", scores = "regression", croon = false, moderators = []',
    ],
    ids=range(6),
)
def test_the_defaults_that_stored_studies_leave_out_of_their_keys(analysis):
    """A changed default would give a stored condition another key, and orphan its checkpoint."""
    given = tomllib.loads(
        f"n_obs = 100\nanalysis = {{ {analysis} }}\n"
        "[population]\nloadings = 1\ncross_loading = 0\nn_cross_loadings = 1\nmeans = 0\n"
        "factor_correlation = 0\nskewness = 0\nkurtosis = 0\nmissing_rate = 0\nrmsea = 0\n"
        'missing_mechanism = "mcar"\nmodel_error_seed = 0'
    )
    settings = checked_condition(given)[0]
    assert json.dumps(settings["population"]) == '{"loadings": 1.0}'
    kept = {"kind", "method", "syntax", "bootstrap", "n_factors", "moderators"}
    assert set(settings.get("analysis", {})) == kept & set(given["analysis"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_config_can_state_the_default_of_every_option(kind):
    options = (one for build in classes_of(kind) for one in options_of(build).values())
    plain = [one for one in options if isinstance(one.default, str | float | int | tuple)]
    defaults = json.loads(json.dumps({one.name: one.default for one in plain})) | {"kind": kind}
    stated = checked_condition({"n_obs": 100, "population": {}, "analysis": defaults})[1]
    assert stated["analysis"] == defaults


def test_scales_and_composite_reliability_can_be_studied():
    models = [
        {"name": "alpha", "kind": "scales", "keys": {"f": ["x1", "x2", "x3"]}, "min_answers": 1},
        {"name": "omega", "kind": "composite_reliability", "syntax": "f =~ x1 + x2 + x3"},
    ]
    given = config(n_replications=50.0, n_obs=400.0, save_replicates=False, vary={})
    given |= {"population": {"loadings": [0.7] * 3}, "analysis": {"models": models}}
    summary = Study(given).run().summary().set_index(["model", "parameter"])
    # With equal loadings both are Spearman and Brown's formula.
    rows = summary.loc[[("alpha", "alpha[f]"), ("omega", "omega[f]")]]
    close(rows.true, 3 * 0.49 / (1 + 2 * 0.49), 1e-6)
    close(rows["mean"], rows.true, 0.015)  # five Monte Carlo errors


def test_a_detail_may_be_fixed_where_its_amount_is_varied():
    gaps = [{"name": "none"}, {"name": "some", "missing_rate": 0.1}]
    population = {"loadings": [0.7] * 3, "missing_mechanism": "mar"}
    given = config(population=population, n_obs=100, vary={"population": {"gaps": gaps}})
    assert len(Study(given).config.cells) == 2


@pytest.fixture(scope="module")
def unbroken():
    return Study(config(n_replications=8000, save_replicates=False)).run().summary()


def test_kill_and_rerun_gives_the_unbroken_result(unbroken, tmp_path):
    path, out = tmp_path / "study.toml", tmp_path / "out"
    path.write_text(CONFIG.replace("1200", "8000"))
    for files, stop in ((8, signal.SIGINT), (24, signal.SIGKILL)):
        with subprocess.Popen(
            [sys.executable, "-m", "jaxfa", "study", path, "--out", out],
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            while len(list(out.glob("replicates/*"))) < files and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(stop)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (130 if stop == signal.SIGINT else -9)
    assert Study.from_toml(path).run(out).n_run < 32_000
    same(summary_in(out), unbroken)
    assert len(pd.read_parquet(out / "replicates")) == 32_000
    assert not list(out.rglob("*.partial"))


def test_chunks_and_executors_change_nothing(finished):
    study = Study(config(save_replicates=False))
    same(study.run(chunk_size=77, n_threads=3).summary(), finished[1].summary())
    for executor in (
        ThreadPoolExecutor(3),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    ):
        with executor:
            same(study.run(executor=executor).summary(), finished[1].summary())
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forking, refuses("spawn"):
        study.run(executor=forking)


def test_several_devices_change_nothing(finished, tmp_path):
    code = """
import sys, tomllib, jaxfa
from jaxfa.engine.worker import Worker
used, solve = set(), Worker.launch
Worker.launch = lambda self, *arguments: used.add(self.device) or solve(self, *arguments)
jaxfa.Study(tomllib.loads(sys.argv[1])).run(sys.argv[2])
print(len(used))
"""
    assert (
        python(code, CONFIG, tmp_path, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").strip() == "2"
    )
    same(summary_in(tmp_path), finished[1].summary())


def test_a_dask_cluster_that_loses_a_worker(unbroken, tmp_path):
    distributed = pytest.importorskip("distributed")
    path, out = tmp_path / "study.toml", tmp_path / "out"
    path.write_text(CONFIG.replace("1200", "8000"))
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        killed = threading.Event()

        def kill_one():
            while not killed.is_set():
                if len(list(out.glob("replicates/*"))) > 2:
                    cluster.workers[0].process.process._process.kill()
                    killed.set()
                time.sleep(0.005)

        threading.Thread(target=kill_one, daemon=True).start()
        arguments = ["study", path, "--out", out, "--scheduler", cluster.scheduler_address]
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert killed.is_set()
    assert done.exit_code == 0, done.output
    same(summary_in(out), unbroken)


def test_each_condition_stops_at_the_target_error():
    study = Study(config(n_replications=50_000, target_mcse=0.002, save_replicates=False))
    result = study.run()
    counts = result.conditions().n_replications
    assert result.summary().bias_mcse.max() <= 0.002
    assert 500 == counts[2] < counts[0] < 3000
    same(study.run(n_threads=1).summary(), result.summary())


def test_names_stay_text_in_tables_and_plots(tmp_path):
    levels = [
        {"name": "=1+1", "n_starts": 1},
        {"name": r"$\nope$", "rotation": {"criterion": "geomin", "delta": 0.1}},
    ]
    Study(config(n_replications=5, n_obs=100, vary={"analysis": {"how": levels}})).run(tmp_path)
    assert summary_in(tmp_path).how.unique().tolist() == ["'=1+1", r"$\nope$"]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_shipped_configs_are_valid(path):
    assert Study.from_toml(path).config.cells


def test_one_factor_changes_the_sample_the_population_and_the_analysis():
    small = {"name": "small", "n_obs": 100, "population": {"loadings": [0.8, 0.7, 0.6]}}
    large = {"name": "large", "n_obs": 400, "population": {"loadings": [0.8] * 4}}
    large["analysis"] = {"method": "minres"}
    cells = Study({"n_replications": 10, "vary": {"size": [small, large]}}).config.cells
    for cell, level in zip(cells, (small, large), strict=True):
        settings = {key: value for key, value in level.items() if key != "name"}
        assert cell.key == Study({"n_replications": 10, **settings}).config.cells[0].key
        assert cell.labels == {"size": level["name"]}
    with refuses("set twice"):
        Study({"n_replications": 10, "n_obs": 50, "vary": {"size": [small, large]}})
    with refuses("vary.size"):
        Study({"n_replications": 10, "vary": {"size": [small | {"loadings": 0.5}]}})


@pytest.mark.usefixtures("optimised")
def test_nested_bootstrap_and_errors_in_a_study():
    settings = tomllib.loads((ROOT / "configs" / "coverage.toml").read_text()) | {
        "n_replications": 22
    }
    table = Study(settings).run().summary().groupby("errors")
    close(*(part["mean"] for _, part in table), 1e-6)
    close(table.coverage.mean(), 0.95, 0.04)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "n_replications",
            "n_replication",
            "n_replication: there is no such setting. Did you mean 'n_replications'",
        ),
        ("1200", '"many"', "n_replications: input should be a valid integer"),
        ("loadings", "loading", "population.loading: there is no such setting"),
        ("0.87", "1.2", "population: The communality of 'x2'.*n_obs = 100"),
        ("0.87", '"high"', "population.loadings: "),
        ("[100, 400]", "100", "vary.n_obs: give a list"),
        ("[100, 400]", "[100, 100]", "vary.n_obs: .* twice"),
        ("[100, 400]", "[3]", "n_obs is 3"),
        ("[100, 400]", str(list(range(100, 6000))), "limit is 10,000"),
        ("seed = 7", "n_obs = 50", "n_obs: this is set twice"),
        (
            "min_uniqueness = [0.005, 0.01]",
            'method = ["ml", "mle"]',
            "analysis: method must be one of",
        ),
        (
            "min_uniqueness = [0.005, 0.01]",
            'rotation = [{criterion = "geomin", detla = 1}]',
            "analysis.rotation.detla",
        ),
        ("[vary]", "[vary", "not valid TOML"),
        ("seed = 7", "seed = " + "[" * 5000, "nested too deeply|not valid TOML"),
    ],
    ids=range(14),
)
def test_errors_name_the_key(old, new, message, tmp_path):
    (tmp_path / "bad.toml").write_text(CONFIG.replace(old, new))
    with refuses(message):
        Study.from_toml(tmp_path / "bad.toml")


KEYS = st.sampled_from(
    "n_obs seed population analysis vary loadings communality n_factors items_per_factor "
    "thresholds skewness rotation criterion target name se x".split()
)
VALUES = st.recursive(
    st.booleans() | st.integers(-2, 12) | st.floats() | st.sampled_from(["ml", "target", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300)
@given(st.sampled_from([None, "population", "analysis", "vary"]), KEYS, VALUES)
def test_any_config_is_accepted_or_refused_clearly(section, key, value):
    given = config(analysis={})
    (given[section] if section else given)[key] = value
    try:
        assert Study(given).config.cells
    except jaxfa.InputError as error:
        assert len(str(error)) > 10
