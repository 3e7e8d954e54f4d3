import json
import signal
import subprocess
import sys
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfa
from jaxfa import EFA, Moments, Scorer
from jaxfa.core.scores import METHODS
from jaxfa.datasets import HOLZINGER_SWINEFORD
from jaxfa.results.scoring.device import on_accelerator
from jaxfa.results.scoring.stream import score_file
from tests.helpers import ROOT, close, command, refuses, run

SAVED = ROOT / "tests" / "formats" / "scorer-1.json"


@pytest.fixture(scope="module")
def fit():
    return EFA(3).fit(pd.read_csv(HOLZINGER_SWINEFORD).loc[:, "x1":])


def power(symmetric, exponent):
    left, sizes, right = np.linalg.svd(symmetric)
    return left * sizes**exponent @ right


def textbook_weights(method, loadings, phi, psi, cor):
    scaled = loadings / psi[:, None]
    if method == "regression":
        return np.linalg.solve(cor, loadings @ phi)
    if method == "bartlett":
        return scaled @ np.linalg.inv(loadings.T @ scaled)
    if method == "anderson-rubin":
        return scaled @ power(scaled.T @ cor @ scaled, -0.5)
    root = power(phi, 0.5)
    solved = np.linalg.solve(cor, loadings @ root)
    return solved @ power(root @ loadings.T @ solved, -0.5) @ root


def test_each_method_has_its_defining_property(fit, hs):
    close(fit.scorer("bartlett").weights.T @ fit.loadings, np.eye(3), 1e-12)
    close(fit.scores(hs, "anderson-rubin").cov(), np.eye(3), 1e-12)
    close(fit.scores(hs, "ten-berge").cov(), fit.factor_correlation, 1e-12)
    close(hs.corr() @ fit.scorer().weights, fit.structure, 1e-12)
    assert np.abs(fit.scores(hs).corr() - fit.factor_correlation).max(axis=None) > 0.05


@pytest.mark.parametrize("method", METHODS)
def test_determinacy_and_errors_describe_simulated_factors(method):
    population = jaxfa.Population.simple(3, 3, factor_correlation=0.4)
    rng = np.random.default_rng(0)
    factors = rng.multivariate_normal(np.zeros(3), population.factor_correlation, 100_000)
    rows = factors @ population.loadings.T + rng.normal(size=(100_000, 9)) * np.sqrt(
        population.uniquenesses
    )
    scorer = EFA(3).fit(rows).scorer(method)
    scores = scorer(rows)
    factors = factors[:, (scores.T @ factors).argmax(axis=1)]
    close(scorer.determinacy, np.corrcoef(scores.T, factors.T).diagonal(3), 0.006)
    close(scorer.standard_errors, np.sqrt(((scores - factors) ** 2).mean(axis=0)), 0.008)


def test_new_data_use_the_training_units_and_match_by_name(fit, hs, school):
    scorer = fit.scorer()
    expected = ((hs - hs.mean()) / hs.std()).to_numpy() @ scorer.weights
    one = scorer(school.iloc[[17], ::-1])
    assert (one.index.tolist(), one.columns.tolist()) == ([17], ["F1", "F2", "F3"])
    for found in (
        one.iloc[0],
        scorer(hs.to_numpy()[17]),
        scorer(school.iloc[17]),
        scorer(hs.iloc[17].tolist()),
    ):
        close(found, expected[17], 1e-12)
    for table in (pl.from_pandas(school), pa.Table.from_pandas(school)):
        assert type(scorer(table)) is type(table)
        close(scorer(table)["F2"].to_numpy(), expected[:, 1], 1e-12)
    assert scorer(hs[:0]).shape == (0, 3)
    with refuses("lack the column 'x5'"):
        scorer(hs.drop(columns="x5"))
    with refuses("the 9 columns"):
        scorer(np.ones((4, 8)))
    hs.loc[250, "x3"] = np.inf
    with refuses("'x3' holds an infinite value, in row 250"):
        scorer(hs)


@given(st.integers(0, 10**6), st.sampled_from(METHODS))
def test_incomplete_rows_are_scored_from_their_items_and_keep_their_place(fit, seed, method):
    scorer, rng = fit.scorer(method), np.random.default_rng(seed)
    z = np.where(rng.random((30, 9)) < 0.15, np.nan, rng.normal(size=(30, 9)))
    z[:, [0, 4, 7]] = rng.normal(size=(30, 3))
    z[11] = np.nan
    scores = scorer(z * scorer.sd + scorer.mean)
    assert np.isnan(scores[11]).all()
    for row, found in zip(np.delete(z, 11, 0), np.delete(scores, 11, 0), strict=True):
        has = ~np.isnan(row)
        parts = (
            fit.loadings[has],
            fit.factor_correlation,
            fit.uniquenesses[has],
            scorer.solution.cor[np.ix_(has, has)],
        )
        close(found, row[has] @ textbook_weights(method, *parts), 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_each_row_has_the_error_of_its_own_items(fit, hs, method):
    rows = hs[:3].copy()
    rows.iloc[1, [0, 3, 4]], rows.iloc[2, 1:8] = np.nan, np.nan
    scorer, has = fit.scorer(method, min_answered=3), rows.iloc[1].notna().to_numpy()
    found, cor = scorer(rows, se=True), hs.corr().to_numpy()[np.ix_(has, has)]
    parts = fit.loadings[has], fit.factor_correlation, fit.uniquenesses[has], cor
    weights = textbook_weights(method, *parts)
    misses = np.diag(1 - 2 * weights.T @ fit.structure[has] + weights.T @ cor @ weights)
    close(found.loc[:, "F1_se":"F3_se"], [scorer.standard_errors, misses**0.5, [np.nan] * 3], 1e-9)
    close(found.loc[:, :"F3"], scorer(rows), 0)
    assert found.n_answered.tolist() == [9, 6, 2]


def test_linear_scores_by_group_are_saved_as_one(school, tmp_path):
    fit = jaxfa.SEM("f =~ x4 + x5 + x6 + x1", group="sex").fit(school)
    fit.scorer("bartlett").save(tmp_path / "m.json")
    scores = Scorer.load(tmp_path / "m.json")(school.assign(x1=np.nan), se=True)
    for label, own in school.assign(x1=np.nan).groupby("sex"):
        close(scores.loc[own.index], fit.scorer("bartlett", group=label)(own, se=True), 1e-12)


@pytest.mark.parametrize("name", ["scorer-2-sem", "scorer-2-polychoric"])
def test_a_model_of_format_2_scores_as_it_did(name, tmp_path):
    then = json.loads(SAVED.with_name("scorer-2-scores.json").read_text())[name]
    scorer = Scorer.load(SAVED.with_name(f"{name}.json"))
    scorer.save(tmp_path / "again.json")
    for one in (scorer, Scorer.load(tmp_path / "again.json")):
        close(one(pd.DataFrame(then["rows"], columns=scorer.names)), then["scores"], 1e-12)


def test_fewer_items_than_factors_give_only_regression_scores(fit):
    row = np.r_[5.0, 6.0, [np.nan] * 7]
    assert [np.isfinite(fit.scores(row, method)).all() for method in METHODS] == [
        True,
        False,
        False,
        False,
    ]


def test_many_blocks_give_what_few_do_and_float32_is_not_copied_whole(fit, hs_missing):
    rows = hs_missing.to_numpy(np.float32)
    close(
        fit.scores(np.tile(rows, (300, 1))),
        np.tile(fit.scores(rows.astype(float)), (300, 1)),
        1e-12,
    )
    large, scorer = np.ones((500_000, 9), np.float32), fit.scorer()
    tracemalloc.start()
    scores = scorer(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes + large.nbytes / 4


def test_device_arrays_stay_on_the_device(fit, hs_missing):
    scorer, rows = fit.scorer(), jnp.asarray(hs_missing.to_numpy())
    scores = scorer(rows)
    assert isinstance(scores, jax.Array)
    close(scores, scorer(hs_missing), 1e-5)
    close(on_accelerator(scorer.rule, scorer._admission, None, rows), scores, 1e-6)
    close(jax.jit(scorer)(rows), scorer(hs_missing).where(hs_missing.notna().all(axis=1)), 1e-5)


def test_a_batch_of_fits_gives_a_batch_of_weights(hs):
    stack = np.stack([hs[:150], hs[:150] * 0, hs[150:300]])
    with pytest.warns(jaxfa.FitWarning):
        scorer = EFA(3).fit(stack).scorer("ten-berge")
    alone = EFA(3).fit(stack[2]).scorer("ten-berge")
    close(scorer.weights[1:], [alone.weights * np.nan, alone.weights], 1e-9)
    close(scorer(stack)[2], alone(stack[2]), 1e-9)
    close(scorer(hs)[2], alone(hs), 1e-9)


def test_what_is_lacking_is_named(hs, fit):
    from_matrix = EFA(3).fit(Moments(hs.corr(), 301))
    with refuses("lacks the means and standard deviations"):
        from_matrix.scores(hs)
    close(from_matrix.scorer(mean=hs.mean(), sd=hs.std())(hs), fit.scores(hs), 1e-9)
    with (
        pytest.warns(jaxfa.FitWarning),
        refuses("bartlett weights are singular: a factor has no loadings"),
    ):
        EFA(3).fit(Moments(np.eye(9), 100)).scorer("bartlett")
    with refuses("uniqueness of 'x1' is not positive"):
        EFA(1, method="triads").fit(
            Moments([[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]])
        ).scorer("bartlett")


@pytest.mark.parametrize("method", METHODS)
def test_saving_loses_nothing(method, fit, hs_missing, tmp_path):
    fit.scorer(method).save(tmp_path / "model.json")
    close(Scorer.load(tmp_path / "model.json")(hs_missing), fit.scores(hs_missing, method), 0)


def test_a_model_of_format_1_still_opens(fit, hs_missing):
    close(Scorer.load(SAVED)(hs_missing), fit.scores(hs_missing), 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "from a newer jaxfa"),
        ({"format": "other"}, "not a saved jaxfa model"),
        ({"sd": [1] * 8}, "damaged: sd has the shape"),
        ({"mean": [None] * 9}, "damaged: mean must be finite"),
        ({"method": "bartlett"}, "damaged: its weights do not follow"),
    ],
)
def test_damaged_or_newer_models(change, message, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(json.loads(SAVED.read_text()) | change))
    with refuses(message):
        Scorer.load(tmp_path / "model.json")


@settings(max_examples=150)
@given(
    st.sampled_from(list(json.loads(SAVED.read_text()))),
    st.recursive(
        st.none() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.just("a"), inner),
        max_leaves=9,
    ),
)
def test_any_damage_is_refused_clearly_or_harmless(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(json.loads(SAVED.read_text()) | {key: value}))
    try:
        assert Scorer.load(path).weights.shape == (9, 3)
    except jaxfa.InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("source", ["in.csv", "in.parquet", "in.tsv.gz"])
@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.tsv.gz"])
def test_files_are_scored_with_their_ids_unchanged(source, out, hs_missing, tmp_path):
    table = hs_missing.iloc[:, ::-1].assign(
        id=[f"{i:05}" for i in range(301)], note=["NA", 'a "b", c\nd', *["1.50"] * 299]
    )
    table.loc[5, "x9":"x1"] = np.nan
    if source.endswith("parquet"):
        table.to_parquet(tmp_path / source)
    else:
        table.to_csv(tmp_path / source, sep="\t" if "tsv" in source else ",", index=False)
    scorer = Scorer.load(SAVED)
    done = score_file(scorer, tmp_path / source, tmp_path / out, None, {}, False)
    as_text = {
        "dtype": {"id": str},
        "keep_default_na": False,
        "na_values": [""],
        "sep": "\t" if "tsv" in out else ",",
    }
    found = (
        pd.read_parquet(tmp_path / out)
        if out.endswith("parquet")
        else pd.read_csv(tmp_path / out, **as_text)
    )
    assert found[["id", "note"]].to_numpy().tolist() == table[["id", "note"]].to_numpy().tolist()
    close(found.loc[:, "F1":], scorer(table), 1e-12)
    assert (done.rows, done.unscored, done.partial) == (301, 1, table.isna().any(axis=1).sum() - 1)


def test_with_no_id_an_empty_row_keeps_its_place(hs, tmp_path):
    hs.iloc[3] = np.nan
    hs.to_csv(tmp_path / "in.csv", index=False)
    score_file(Scorer.load(SAVED), tmp_path / "in.csv", tmp_path / "out.csv", None, {}, False)
    close(pd.read_csv(tmp_path / "out.csv"), Scorer.load(SAVED)(hs), 1e-12)


def test_a_bad_cell_a_full_disk_or_a_kill_leaves_earlier_output_untouched(hs, tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    header, body = hs.to_csv(index=False).split("\n", 1)
    source.write_text(f"{header}\n{body * 2000}1,2,3,4,oops,6,7,8,9\n")
    out.write_text("earlier")
    arguments = ["score", SAVED, source, "--out", out]
    done = command(*arguments)
    assert done.returncode == 2
    assert "'x5' holds 'oops' in data row 602001" in done.stderr
    limited = ["sh", "-c", 'ulimit -f 1000; exec "$@"', "sh", sys.executable, "-m", "jaxfa"]
    done = subprocess.run([*limited, *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"Cannot write {out}" in done.stderr
    assert sorted(tmp_path.iterdir()) == [source, out]
    with subprocess.Popen([sys.executable, "-m", "jaxfa", *map(str, arguments)]) as process:
        while not list(tmp_path.glob(".*")) and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    assert process.returncode == -9
    assert out.read_text() == "earlier"


def test_an_sem_scores_the_array_that_it_was_fitted_to(hs, tmp_path):
    model, values = jaxfa.SEM("f =~ x5 + x4 + x6; g =~ x3 + x1 + x2"), hs.to_numpy()
    wanted = model.fit(hs).scores(hs)
    model.fit(values).scorer().save(tmp_path / "model.json")
    scorer = jaxfa.Scorer.load(tmp_path / "model.json")
    close(scorer(values), wanted, 1e-10)
    close(scorer(values[:, :6]), wanted, 1e-10)
    close(jax.jit(scorer)(values[:, :6]), wanted, 1e-5)  # in float32
    by_name = model.fit(hs).scorer()
    close(by_name(hs[list(by_name.names)].to_numpy()), wanted, 1e-10)


def test_a_product_is_made_again_for_new_data(hs, tmp_path):
    syntax, made = "f =~ x1 + x2 + x3; f ~ x4 + x5 + x4:x5", hs.assign(both=hs.x4 * hs.x5)
    wanted = jaxfa.SEM(syntax.replace("x4:x5", "both")).fit(made).scores(made)
    close(jaxfa.SEM(syntax).fit(hs).scores(hs), wanted, 1e-9)
    (tmp_path / "model.lav").write_text(syntax)
    out = tmp_path / "scores.csv"
    run("sem", HOLZINGER_SWINEFORD, "--model", tmp_path / "model.lav", "--scores-out", out)
    close(pd.read_csv(out)[["f"]], wanted, 1e-9)
