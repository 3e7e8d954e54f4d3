"""Values that are not answers, and categories that keep their meaning."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxfa
from jaxfa import EFA, SEM, Moments, Scorer, Status, declare
from jaxfa.data.columns import Columns
from jaxfa.data.far_out import extremes
from jaxfa.results.scoring.device import on_accelerator
from tests.helpers import close, refuses

NAMES = [f"x{i}" for i in range(1, 7)]
SIX = "f =~ " + " + ".join(NAMES)
WORDS = ["never", "rarely", "unused", "sometimes", "often", "always"]


def likert(n=400, cuts=(-1.2, -0.4, 0.4, 1.2), seed=1):
    """Answers from 1, and the factor behind them."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=n)
    latent = 0.7 * factor[:, None] + np.sqrt(0.51) * rng.normal(size=(n, 6))
    return pd.DataFrame(
        latent if cuts is None else 1 + np.digitize(latent, cuts), columns=NAMES
    ), factor


ANSWERS = likert()[0]


def with_code(code, rows=3, data=ANSWERS):
    coded = data.astype(float)
    coded.loc[5 : 4 + rows, "x2"] = code
    return coded


def in_words(data):
    words = np.array([word for word in WORDS if word != "unused"])
    return data.apply(lambda column: pd.Categorical(words[column - 1], WORDS, ordered=True))


@pytest.fixture(scope="module")
def scorer():
    return EFA(1).fit(declare(with_code(-99), na=[-99, "DK"])).scorer()


@pytest.mark.parametrize("rows", [1, 3, 250])
@pytest.mark.parametrize("code", [-99, -999, 99, 9999, -9, 9, 8, 98, -99.9, -32768])
def test_a_code_beside_a_scale_is_refused(code, rows):
    if rows > 200 and code == -32768:
        rows = 100  # an unusual number must also be the rarer one
    with refuses(f"'x2' holds {code} in {rows} of 400 rows"):
        Moments.from_data(with_code(code, rows))


def test_codes_at_both_ends_in_single_precision_and_in_continuous_items():
    several = with_code(-99)
    several.loc[20:22, "x2"] = [97, 98, 99]
    with refuses("97 and 98 and 99"):
        Moments.from_data(several)
    with refuses("-99 in"):
        Moments.from_data(declare(several, real=[97, 98, 99]))
    single = with_code(-99.9).astype("float32")
    with refuses("-99.9 in"):
        Moments.from_data(single)
    assert Moments.from_data(declare(single, na=-99.9)).n_obs == 397
    for code in (-9, -99, 999):
        with refuses(f"{code} in 1 of"):
            Moments.from_data(with_code(code, 1, likert(cuts=None)[0]))


@pytest.mark.parametrize(
    "analyse",
    [
        EFA(1, correlation="polychoric").fit,
        SEM(SIX).fit,
        SEM(SIX, ordered=True).fit,
        jaxfa.MNLFA(SIX, moderators=[]).fit,
        jaxfa.choose_factors,
        jaxfa.reliability,
        lambda data: jaxfa.bootstrap(EFA(1), data),
        lambda data: EFA(1).fit(pl.from_pandas(data)),
        lambda data: EFA(1).fit(data.astype(pd.CategoricalDtype(ordered=True))),
    ],
)
def test_every_analysis_refuses_a_code(analyse):
    with refuses("'x2' holds -99"):
        analyse(with_code(-99))


REAL = {
    "counts": lambda rng, size: rng.poisson(3, size),
    "overdispersed": lambda rng, size: rng.negative_binomial(0.3, 0.1, size),
    "zero-inflated": lambda rng, size: rng.poisson(8, size) * (rng.random(size) < 0.1),
    "incomes": lambda rng, size: rng.lognormal(10, 1, size).round(-3) * (rng.random(size) < 0.7),
    "times": lambda rng, size: np.rint(200 + rng.lognormal(5.5, 0.6, size)),
    "lognormal": lambda rng, size: rng.lognormal(0, 2, size),
    "t": lambda rng, size: rng.standard_t(2, size).round(2),
    "rare": lambda rng, size: rng.choice([0, 1, 2, 3, 10], size, p=[0.6, 0.25, 0.1, 0.04, 0.01]),
    "uneven": lambda rng, size: rng.choice([0, 1, 3, 9], size),
    "per cent": lambda rng, size: rng.choice([0, 33, 66, 99], size),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_tails_pass_at_fitting_and_scoring(kind, scorer):
    rng = np.random.default_rng(1)
    for n in (200, 400, 3000):
        data, new = REAL[kind](rng, (n, 6)), REAL[kind](rng, (2000, 6))
        moments = Moments.from_data(data)
        close(moments.cor, np.corrcoef(data.T), 1e-12)
        close(scorer.with_coding(moments.coding)(new), scorer.with_coding({})(new), 0)


def test_declared_codes_are_missing_or_real_and_the_data_stay_as_they_were():
    coded = with_code(-99)
    for data in (coded, coded.to_numpy(), pl.from_pandas(coded), pa.table(coded)):
        close(Moments.from_data(declare(data, na=-99)).cov, with_code(np.nan).dropna().cov(), 1e-12)
        for real in (-99, "all", {"x2": [-99]}):
            close(Moments.from_data(declare(data, real=real)).cov, coded.cov(), 1e-10)
    assert coded.equals(with_code(-99)) and not coded.attrs
    assert Moments.from_data(declare(coded, real=-99)[NAMES[:3]][:300]).n_obs == 300
    with refuses("-99"):
        Moments.from_data(declare(coded, na={"x1": -99}))
    for options, message in [
        ({"na": 9, "real": 9}, "both"),
        ({"real": "DK"}, "numbers"),
        ({"na": {"x9": 1}}, "lack the column 'x9'"),
    ]:
        with refuses(message):
            declare(coded, **options)


def test_a_frame_that_ends_with_statistics_is_refused():
    with_means = pd.concat([ANSWERS, ANSWERS.agg(["mean", "std"])])
    labelled = with_means.rename(index=str).reset_index(names="id")
    for call in (
        lambda: EFA(1).fit(with_means),
        lambda: Moments.from_data([with_means, with_means]),
        lambda: SEM(SIX).fit(labelled),
        lambda: SEM(SIX).fit(pl.from_pandas(labelled[[*NAMES, "id"]])),
    ):
        with refuses("table ends with rows labelled 'mean', 'std'"):
            call()
    people = ANSWERS.rename(index=lambda i: {398: "Max", 399: "Ann"}.get(i, "Al" + "a" * i))
    assert Moments.from_data(people).n_obs == 400


def test_a_code_that_arithmetic_made_an_answer_is_forgotten():
    assert Moments.from_data(declare(ANSWERS, na=[0, -9]) - 1).coding["x1"].na == (-9,)


def test_a_code_in_one_dataset_harms_no_other():
    with pytest.warns(jaxfa.FitWarning, match="UNDECLARED_CODE in 1 of 3"):
        fits = EFA(1).fit([ANSWERS, with_code(-99), ANSWERS])
    assert list(fits.status) == [0, Status.UNDECLARED_CODE, 0]
    assert np.isnan(fits.loadings[1]).all() and fits.coding["x2"].range == (1, 5)
    close(fits.loadings[2], EFA(1).fit(ANSWERS).loadings, 1e-6)
    with refuses("first in dataset 0"):
        EFA(1).fit([with_code(-99)] * 2)


def test_a_saved_scorer_keeps_the_codes(scorer, tmp_path):
    scorer.save(tmp_path / "m.json")
    loaded, expected = Scorer.load(tmp_path / "m.json"), scorer(with_code(np.nan))
    assert loaded.coding == scorer.coding == pickle.loads(pickle.dumps(scorer)).coding
    words = ANSWERS.astype(object).mask(with_code(np.nan).isna(), "DK")
    for data in (with_code(-99), with_code(-99).to_numpy(), words):
        close(loaded(data), expected, 1e-12)
    with refuses("'x2' holds 9 in row 5, far from the fitted values, 1 to 5"):
        loaded(with_code(9))
    close(loaded.declare(na=9)(with_code(9)), expected, 1e-12)
    close(loaded(declare(with_code(9).to_numpy(), na=9)), expected, 1e-12)
    close(loaded(declare(with_code(9), real=9)), scorer.with_coding({})(with_code(9)), 1e-12)
    stored = json.loads((tmp_path / "m.json").read_text())
    for damage in ({"range": [5, 1]}, {"na": [[1]]}, {"categories": 3}, {"spread": None}):
        coding = {"x1": stored["coding"]["x1"] | damage}
        (tmp_path / "m.json").write_text(json.dumps(stored | {"coding": coding}))
        with refuses("damaged"):
            Scorer.load(tmp_path / "m.json")


def test_an_answer_beyond_its_scale_stops_counts_as_missing_or_is_allowed(scorer):
    for stray in (0, 6):
        with refuses(f"'x2' holds {stray} in row 5, outside the fitted values, 1 to 5"):
            scorer(with_code(stray))
        with pytest.warns(jaxfa.FitWarning, match="3 in 'x2'. The first is in row 5"):
            close(scorer(with_code(stray), out_of_range="missing"), scorer(with_code(np.nan)), 0)
        unchecked = scorer.with_coding({})(with_code(stray))
        close(scorer(with_code(stray), out_of_range="allow"), unchecked, 0)
    lacking = EFA(1).fit(ANSWERS.assign(x2=ANSWERS.x2.clip(2)))  # the other items have a 1
    assert np.isfinite(lacking.scores(ANSWERS)).all(axis=None)


def test_new_values_may_pass_the_range_of_a_continuous_item():
    data = likert(cuts=None)[0]
    fitted = EFA(1).fit(data).scorer()
    assert np.isfinite(fitted(2.5 * data)).all(axis=None)
    with refuses("-99 in row 70000"):
        fitted(np.vstack([np.zeros((70_000, 6)), np.full((1, 6), -99)]))


def test_codes_in_jax_arrays(scorer):
    rows, expected = jnp.asarray(with_code(-99).to_numpy()), scorer(with_code(np.nan))
    close(scorer(rows), expected, 1e-5)
    close(on_accelerator(scorer.rule, scorer._admission, None, rows), expected, 1e-5)
    with refuses("99 in row 5"):
        on_accelerator(scorer.rule, scorer._admission, None, jnp.abs(rows))
    traced = jax.jit(scorer)(rows.at[0, 0].set(999))
    assert np.flatnonzero(np.isnan(traced)).tolist() == [0, 5, 6, 7]


@given(st.integers(1, 3000), st.integers(1, 700), st.sampled_from("CF"))
def test_extremes_are_those_of_the_finite_values(n, p, order):
    rng = np.random.default_rng(n)
    rows = np.asarray(rng.normal(size=(n, p // max(n // 50, 1) + 1)), order=order)
    rows[1:][rng.random(rows[1:].shape) < 0.01] = rng.choice([np.nan, np.inf, -np.inf])
    finite = np.where(np.isfinite(rows), rows, np.nan)
    close(extremes(rows), [np.nanmin(finite, axis=0), np.nanmax(finite, axis=0)], 0)


LIBRARIES = {
    "pandas": lambda frame: frame,
    "arrow": lambda frame: pa.concat_tables([pa.table(frame[:9]), pa.table(frame[9:])]),
    "pandas on arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame: pl.from_pandas(frame.astype(object)).cast(pl.Enum(WORDS)),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_ordered_categoricals_are_ordinal_items(library, tmp_path):
    words, convert = in_words(ANSWERS), LIBRARIES[library]
    ranks = ANSWERS + (ANSWERS > 2)
    expected = EFA(1, correlation="polychoric").fit(ranks)
    fit = EFA(1).fit(declare(convert(words), na="DK") if library == "arrow" else convert(words))
    close(fit.loadings, expected.loadings, 1e-12)
    fit.scorer().save(tmp_path / "m.json")
    few = words[(ANSWERS > 2).all(axis=1)]
    for new in (convert(few), few.astype(str), few.astype(str).astype("category")):
        scores = Scorer.load(tmp_path / "m.json")(new)
        close(scores["F1"], expected.scores(ranks).F1[few.index], 1e-12)


def test_levels_that_are_numbers_keep_their_order():
    falling = ANSWERS.astype(pd.CategoricalDtype([5, 4, 3, 2, 1], ordered=True))
    expected = EFA(1, correlation="polychoric").fit(6 - ANSWERS).scores(6 - ANSWERS)
    fit = EFA(1).fit(falling)
    for new in (falling, ANSWERS, ANSWERS.to_numpy(), ANSWERS.astype(str)):
        close(fit.scores(new), expected, 1e-12)
    with refuses("holds 6 in row .*none of its fitted categories"):
        fit.scores(ANSWERS + 1)
    from_zero = (ANSWERS - 1).astype(pd.CategoricalDtype(ordered=True))
    close(EFA(1).fit(from_zero).scores(ANSWERS - 1), -expected, 1e-6)


def test_ordered_categoricals_are_never_taken_for_measurements_unasked():
    ordered = ANSWERS.astype(pd.CategoricalDtype(ordered=True))
    close(Moments.from_data(ordered, correlation="pearson").cov, ANSWERS.cov(), 1e-12)
    assert jaxfa.choose_factors(ordered, rules="map").model.correlation == "polychoric"
    for model, data, message in [
        (EFA(1), ordered.assign(x1=ANSWERS.x1), "and 'x1' is not"),
        (EFA(1, missing="fiml"), ordered, "ordered categorical"),
        (EFA(1, correlation="pearson"), in_words(ANSWERS), "not numeric"),
        (jaxfa.ScoreRegression(SIX + "; y ~ f"), ordered.assign(y=ANSWERS.x1), "scores='mnlfa'"),
    ]:
        with refuses(message):
            model.fit(data)


def test_levels_do_not_depend_on_the_order_of_rows():
    arms = ["b", "c", "a"]
    own = pd.DataFrame({"arm": pd.Categorical(arms, ["c", "unused", "b", "a"])})
    for rows in (own, own[::-1]):
        for data in (rows, pa.table(rows)):
            assert Columns(data).categories("arm") == ("c", "b", "a")
            assert Columns(data).labels("arm", None)[1] == ("c", "b", "a")
        text = pl.DataFrame({"arm": list(rows.arm)})
        for data in (text, text.cast(pl.Categorical)):
            assert Columns(data).categories("arm") == ("a", "b", "c")


def test_a_list_of_frames_matches_by_name(scorer):
    shuffled = ANSWERS[NAMES[::-1]]
    moments = Moments.from_data([ANSWERS, pl.from_pandas(shuffled)])
    close(moments.cov, [ANSWERS.cov()] * 2, 1e-12)
    close(Moments([ANSWERS.cov(), shuffled.cov()]).cov, moments.cov, 1e-12)
    close(scorer([shuffled, ANSWERS]), [scorer(ANSWERS)] * 2, 1e-12)
    for other in (ANSWERS[:9], ANSWERS[NAMES[1:]], ANSWERS.to_numpy()):
        with refuses("list"):
            Moments.from_data([ANSWERS, other])


def test_the_transformer_keeps_codes_and_categories(scorer):
    from jaxfa.sklearn import FactorAnalysis

    with refuses("-99"):
        FactorAnalysis().fit(with_code(-99))
    for data in (with_code(-99), with_code(-99).to_numpy()):
        close(FactorAnalysis(na=-99).fit_transform(data), scorer(data), 1e-12)
    words = in_words(ANSWERS)
    close(FactorAnalysis().fit_transform(words), EFA(1).fit(words).scores(words), 1e-12)


@pytest.mark.parametrize(
    ("correlation", "cuts"),
    [("polychoric", [1.0]), ("polychoric", [0, 1, 1.5]), ("spearman", [1.0]), ("spearman", None)],
)
def test_precision_and_reliability_are_those_of_the_answers(correlation, cuts, tmp_path):
    def answers(latent):
        return np.exp(latent / 2) if cuts is None else np.digitize(latent, cuts)

    latent, factor = likert(40_000, None)
    data = answers(latent.to_numpy())
    errors = np.random.default_rng(5).normal(size=data.shape)
    retest = answers(0.7 * factor[:, None] + np.sqrt(0.51) * errors)
    fit = EFA(1, correlation=correlation).fit(data)
    # Sampling errors are below 0.005.
    for method in ("regression", "bartlett", "anderson-rubin", "ten-berge"):
        fit.scorer(method).save(tmp_path / "m.json")
        loaded = Scorer.load(tmp_path / "m.json")
        scores = loaded(data)[:, 0]
        close(loaded.determinacy, np.corrcoef(scores, factor)[0, 1], 0.01)
        close(loaded.standard_errors, np.sqrt(np.mean((scores - factor) ** 2)), 0.02)
        if method == "bartlett":
            close(np.polyfit(factor, scores, 1)[0], 1, 0.02)
        elif method != "regression":
            close(scores.std(ddof=1), 1, 1e-9)
    scale = jaxfa.reliability(data, 1, correlation=correlation)
    stability = np.corrcoef(data.sum(axis=1), retest.sum(axis=1))[0, 1]
    close([scale.omega_total, scale.omega_hierarchical], stability, 0.01)
    close(scale.alpha, 1.2 * (1 - data.var(axis=0).sum() / data.sum(axis=1).var()), 1e-9)
    assert ("ordinal_alpha" in str(scale)) == (correlation == "polychoric")
    if correlation == "polychoric":
        close(scale.ordinal_alpha, 6 * 0.49 / (1 + 5 * 0.49), 0.01)
    moments = Moments.from_data(data, correlation=correlation)
    close(jaxfa.reliability(moments, 1).omega_total, scale.omega_total, 1e-9)
    close(EFA(1).fit(moments).scorer().determinacy, fit.scorer().determinacy, 1e-9)


def test_resamples_describe_their_own_answers():
    model = jaxfa.Reliability(1, correlation="polychoric")
    boot = jaxfa.bootstrap(model, ANSWERS, 4, seed=1)
    alone = model.fit(ANSWERS.iloc[boot.rows(2)])
    close(boot.replicates.omega_total[2], alone.omega_total, 1e-6)
    determinacy = boot.replicates.first_order.scorer().determinacy
    close(determinacy[2], alone.first_order.scorer().determinacy, 1e-6)


def test_no_option_is_ignored():
    matrix = Moments(ANSWERS.cov(), 400)
    for call, message in [
        (lambda: EFA(1, correlation="polychoric").fit(matrix), "correlation='polychoric' applies"),
        (lambda: EFA(1, missing="fiml").function(6), "missing='fiml' applies"),
        (lambda: jaxfa.reliability(matrix, 1, missing="pairwise"), "missing='pairwise' applies"),
        (lambda: jaxfa.Retention(rules="map", n_draws=50), "n_draws has no effect"),
        (lambda: jaxfa.Retention(method="ml", rules="bic"), "method has no effect"),
    ]:
        with refuses(message):
            call()


def test_an_efa_names_a_pair_that_is_never_observed_together():
    planned = ANSWERS.astype(float)
    planned.loc[:199, "x1"] = planned.loc[200:, "x6"] = np.nan
    for missing in ("fiml", "pairwise"):
        with refuses("'x1' and 'x6'"):
            EFA(1, missing=missing).fit(planned)
        with pytest.warns(jaxfa.FitWarning):
            assert not EFA(1, missing=missing).fit([planned, planned]).converged.any()
