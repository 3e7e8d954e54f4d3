"""Posterior modes and means of ordinal items, and what every scorer does with them."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jaxfa
from jaxfa import EFA, SEM, Scorer, plots
from jaxfa.core.posterior.fixed import ItemParameters, padded_cuts
from jaxfa.core.posterior.rules import rule_of, sizes_of
from jaxfa.results.scoring.posterior import fixed_rule
from tests.helpers import DATA, cases, close, refuses, run
from tests.test_gpu import lay_out_as_gpu

BFI = pd.read_csv(DATA / "bfi.csv")[:1000]
TWO = "n =~ N1 + N2 + N3 + N4; e =~ E3 + E4 + E5"
ITEMS = ["N1", "N2", "N3", "N4", "E3", "E4", "E5"]
SKEWED = [-0.2, 0.5, 1.1, 1.7]


@pytest.fixture(scope="module")
def fit():
    return SEM(TWO, ordered=True, missing="pairwise").fit(jaxfa.declare(BFI, na=-9))


@pytest.fixture(scope="module")
def by_group():
    options = {"group": "sex", "group_equal": ["loadings", "thresholds"], "missing": "pairwise"}
    people = BFI.assign(sex=BFI.gender.map({1: "m", 2: "f"}))
    return SEM("n =~ N1 + N2 + N3 + N4 + N5", ordered=True, **options).fit(people), people


def scorer_of(method, loadings, phi, cuts, residual_cov=None):
    """Of standardised items, answered from 0. Those without thresholds are continuous."""
    (p, k), names = loadings.shape, tuple(f"x{j + 1}" for j in range(len(loadings)))
    if residual_cov is None:
        residual_cov = np.diag(1 - (loadings @ phi * loadings).sum(1))
    items = loadings, np.zeros(p), np.zeros((p, 0)), residual_cov, padded_cuts(cuts)
    parameters = ItemParameters(*items, np.zeros(k), np.zeros((k, 0)), phi)
    levels = {x: tuple(range(len(own) + 1)) for x, own in zip(names, cuts, strict=True) if own}
    rule = fixed_rule(method, names, parameters, levels)
    return Scorer(method, names, tuple(f"F{j + 1}" for j in range(k)), rule)


def clusters(k, size, low=0.6, high=0.85, correlation=0.4):
    loadings = np.kron(np.eye(k), np.linspace(low, high, size)[:, None])
    return loadings, correlation + (1 - correlation) * np.eye(k)


def drawn(loadings, phi, cuts, n):
    """Answers, a fifth of them missing, and the factors."""
    rng = np.random.default_rng(1)
    factors = rng.multivariate_normal(np.zeros(len(phi)), phi, n)
    errors = rng.normal(size=(n, len(loadings))) * np.sqrt(1 - (loadings @ phi * loadings).sum(1))
    answers = np.digitize(factors @ loadings.T + errors, cuts)
    return np.where(rng.random(answers.shape) < 0.2, np.nan, answers), factors


def log_chances(answer, cuts, mean, sd):
    if np.isnan(answer):
        return 0 * mean
    if not len(cuts):
        return stats.norm.logpdf(answer, mean, sd)
    low, high = ((np.r_[-np.inf, cuts, np.inf][int(answer) + side] - mean) / sd for side in (0, 1))
    low, high = np.where(low > 0, [-high, -low], [low, high])
    upper = special.log_ndtr(high)
    return upper + np.log1p(-np.exp(special.log_ndtr(low) - upper))


def moments(logs, nodes):
    weights = special.softmax(logs)
    mean = nodes @ weights
    return np.r_[mean, np.sqrt((nodes - np.c_[mean]) ** 2 @ weights)]


def from_table(table, person):
    """The mean and error of the factor n, from the reported parameters alone."""
    value, nodes = (
        dict(zip(table.lhs + table.op + table.rhs, table.est, strict=True)),
        np.linspace(-6, 6, 241),
    )

    def intercept(name):
        return value.get(f"{name}~1", 0) + value.get(f"{name}~gender", 0) * person.gender

    logs = -((nodes - intercept("n")) ** 2) / 2 / value["n~~n"]
    for x in table.query("op == '=~'").rhs:
        cuts, line = table.query("op == '|' and lhs == @x").est, value[f"n=~{x}"] * nodes
        answer = person[x] - bool(len(cuts))
        logs += log_chances(answer, cuts, intercept(x) + line, value[f"{x}~~{x}"] ** 0.5)
    return moments(logs, nodes[None])


def test_covariates_move_the_prior_and_are_no_answers():
    syntax = "n =~ N1 + N2 + N3 + N4; n + N3 ~ gender"
    mimic = SEM(syntax, ordered=["N1", "N2", "N3"]).fit(BFI)
    found = mimic.scores(BFI[:3].assign(gender=[1, 2, np.nan]), "eap", se=True)
    close(found.iloc[:2, :2], [from_table(mimic.parameters(), BFI.iloc[i]) for i in (0, 1)], 1e-4)
    assert np.isnan(found.n[2]) and (found.n_answered == 4).all()


@cases("posterior")
def test_modes_are_lavaans_and_means_are_mirts(case):
    options = {"ordered": True, "missing": "pairwise"} | (case["options"] or {})
    found = SEM(case["syntax"], **options).fit(BFI)
    rows = pd.DataFrame(case["rows"], columns=case["columns"], dtype=float)
    close(found.scores(rows), case["modes"], 1e-3)
    if "means" in case:
        close(found.scores(rows, "eap", se=True).iloc[:, :-1], case["means"], 1e-3)


@pytest.mark.parametrize("sharpest", [0.8, 0.9975])
def test_mixed_sharp_and_contradictory_answers_against_a_fine_grid(sharpest):
    loadings = np.array([[sharpest], [sharpest], [-0.7], [0.5], [0.6]])
    cuts, nodes = [[-2.5, 2.5], [-2.5, 2.5], [1.0], [], SKEWED], np.linspace(-12, 12, 48_001)
    sd = np.sqrt(1 - loadings[:, 0] ** 2)
    rows = np.array(
        [[0, 2, 0, 0.3, 1], [2, 2, 0, 9, 4], [1, np.nan, 1, np.nan, 0], [2, 2, 0, 0, 4]]
    )
    for some in ([0, 1, 2, 3, 4], [0, 1, 2, 4]):  # ordinal items alone share one grid
        model = loadings[some], np.eye(1), [cuts[j] for j in some]
        means, modes = (
            scorer_of(method, *model)(rows[:, some], se=True) for method in ("eap", "map")
        )
        for row, mean, mode in zip(rows, means, modes, strict=True):
            logs = sum(log_chances(row[j], cuts[j], loadings[j] * nodes, sd[j]) for j in some)
            logs -= nodes**2 / 2
            close(mean[:2], moments(logs, nodes[None]), 1e-4)
            top = logs.argmax()
            close(mode[:2], [nodes[top], 5e-4 / np.sqrt(-np.diff(logs, 2)[top - 1])], 1e-3)


def test_covarying_residuals_count_once():
    loadings, nodes = np.full((4, 1), 0.7), np.linspace(-6, 6, 121)
    residuals = 0.51 * np.eye(4)
    residuals[0, 1] = residuals[1, 0] = 0.35
    pair = stats.multivariate_normal(cov=residuals[:2, :2]).cdf(
        np.c_[0.7 * nodes - 0.5].repeat(2, 1)
    )
    logs = np.log(pair + 1e-300) + 2 * log_chances(0, [0.5], 0.7 * nodes, 0.51**0.5) - nodes**2 / 2
    model, row = (loadings, np.eye(1), [[0.5]] * 4), [1, 1, 0, 0]
    expected = moments(logs, nodes[None])
    close(scorer_of("eap", *model, residuals)(row, se=True)[:2], expected, 2e-4)
    assert scorer_of("eap", *model)(row)[0] > expected[0] + 0.1
    close(scorer_of("map", *model, residuals)(row), expected[:1], 0.03)


def test_factors_that_are_one_score_as_one():
    loadings, cuts = clusters(2, 3)[0], [SKEWED] * 6
    rows = drawn(loadings, np.eye(2), SKEWED, 20)[0]
    for method in ("map", "eap"):
        one = scorer_of(method, loadings.sum(1, keepdims=True), np.eye(1), cuts)(rows)
        close(scorer_of(method, loadings, np.ones((2, 2)), cuts)(rows), one.repeat(2, 1), 1e-9)
    with refuses("correlations are impossible"):
        scorer_of("map", loadings, np.array([[1, 1.1], [1.1, 1]]), cuts)
    with refuses("residual variance of 'x3', 'x6' is negative"):
        scorer_of("map", 1.25 * loadings, np.eye(2), cuts)


def test_a_bifactor_model_of_six_factors_against_nested_integrals():
    specific = clusters(5, 3, 0.35, 0.55)[0]
    loadings, cuts = np.c_[np.full(15, 0.6), specific], [0.3, 1.2]
    rows = np.r_[drawn(loadings, np.eye(6), cuts, 4)[0], np.zeros((1, 15))]
    nodes, sd = np.linspace(-7, 7, 71), np.sqrt(1 - (loadings**2).sum(1))
    found = scorer_of("eap", loadings, np.eye(6), [cuts] * 15)(rows, se=True)
    for row, own in zip(rows, found, strict=True):
        lines = 0.6 * nodes[:, None] + specific.sum(1)[:, None, None] * nodes
        logs = np.array([log_chances(row[j], cuts, lines[j], sd[j]) for j in range(15)])
        logs = logs.reshape(5, 3, 71, 71).sum(1) - nodes**2 / 2
        each = special.logsumexp(logs, axis=2)
        general = each.sum(0) - nodes**2 / 2
        first = special.logsumexp(logs[0] + (general - each[0])[:, None], axis=0)
        close(own[[0, 6]], moments(general, nodes[None]), 1e-3)
        close(own[[1, 7]], moments(first, nodes[None]), 1e-3)


@pytest.mark.parametrize("r", [1, 3, 4, 9])
def test_rules_give_normal_moments(r):
    points, weights = rule_of(r, 1)
    weights = weights * np.exp(-(points**2).sum(0) / 2)
    assert len(weights) <= sizes_of(r)[1]
    close(points[0] ** np.c_[[0, 2, 4]] @ weights, [1, 1, 3], 1e-9)
    close(points[0] ** 4 * points[-1] ** 2 @ weights, 3 if r > 1 else 15, 1e-9)


@pytest.mark.parametrize(("k", "n"), [(1, 20_000), (3, 2500)])
def test_errors_cover_the_true_factors(k, n):
    model = clusters(k, 12 // k)
    rows, factors = drawn(*model, SKEWED, n)
    found = scorer_of("eap", *model, [SKEWED] * 12)(rows, se=True)
    assert 0.94 < np.mean(np.abs(found[:, :k] - factors) < 1.96 * found[:, k:-1]) < 0.96


def test_a_polychoric_efa_scores_its_own_categories(tmp_path):
    answers = BFI[ITEMS].dropna().replace({5: 6, 6: 7, 4: 3})
    efa = EFA(2, correlation="polychoric").fit(answers)
    efa.scorer("map").save(tmp_path / "m.json")
    row, levels = answers.iloc[0], [1, 2, 3, 6, 7]
    cuts = [stats.norm.ppf([(answers[x] <= level).mean() for level in levels[:-1]]) for x in ITEMS]
    sd, prior = np.sqrt(efa.uniquenesses), stats.multivariate_normal(cov=efa.factor_correlation)

    def loss(factors):
        each = map(log_chances, np.searchsorted(levels, row), cuts, efa.loadings @ factors, sd)
        return -sum(each) - prior.logpdf(factors)

    close(Scorer.load(tmp_path / "m.json")(row), optimize.minimize(loss, np.zeros(2)).x, 1e-4)
    with refuses("'N1' holds 4 in row 0, which is none of its fitted categories"):
        efa.scores(answers.assign(N1=4), "eap")
    with refuses("Rank correlations"):
        EFA(2, correlation="spearman").fit(answers).scorer("eap")


def test_normal_items_have_the_regression_on_their_implied_correlations(hs):
    efa = EFA(3).fit(hs)
    close(efa.scorer("eap").weights, np.linalg.solve(efa.implied, efa.structure), 1e-12)
    cfa = SEM("f =~ x4 + x5 + x6").fit(hs)
    close(cfa.scores(hs, "map"), cfa.scores(hs), 0)


@pytest.mark.parametrize("method", ["map", "eap"])
def test_a_score_is_the_same_alone_in_a_batch_and_after_saving(fit, method, tmp_path):
    scorer = fit.scorer(method)
    scorer.save(tmp_path / "m.json")
    loaded, whole = Scorer.load(tmp_path / "m.json"), scorer(BFI, se=True)
    assert list(whole) == ["n", "e", "n_se", "e_se", "n_answered"]
    assert whole.n_answered.equals(BFI[ITEMS].count(axis=1))
    assert loaded(BFI, se=True).equals(whole) and str(loaded) == str(scorer)
    close(pickle.loads(pickle.dumps(scorer))(BFI[::-7]), whole.iloc[::-7, :2], 1e-12)
    for i in (0, 11, 999):
        close(loaded(BFI.iloc[i], se=True), whole.iloc[i], 1e-12)
    for rows in (
        pl.from_pandas(BFI.fillna(-9)),
        BFI[ITEMS].to_numpy(),
        jax.numpy.array(BFI[ITEMS]),
    ):
        close(np.asarray(loaded(rows, se=True)), whole, 1e-6)
    assert loaded(BFI[:0], se=True).shape == (0, 5)


def test_compiled_code_takes_the_same_steps_and_lowers_for_a_gpu(monkeypatch):
    model, cuts = clusters(3, 2), [SKEWED] * 5 + [[]]
    rows = drawn(*model, SKEWED, 40)[0]
    traffic = lay_out_as_gpu(monkeypatch)
    for method in ("map", "eap"):
        scorer = scorer_of(method, *model, cuts)
        close(scorer(rows, se=True, device=jax.devices()[0]), scorer(rows, se=True), 1e-10)
    assert traffic["modes"] == 1 < traffic["means"]


def test_too_few_answers_and_values_out_of_range(fit, tmp_path):
    rows = BFI[ITEMS][:5].astype(float)
    rows.iloc[1], rows.iloc[2, 2:] = np.nan, np.nan
    assert fit.scores(rows).n.isna().tolist() == [False, True, False, False, False]
    fit.scorer(min_answered=3).save(tmp_path / "m.json")
    found = Scorer.load(tmp_path / "m.json")(rows, se=True)
    assert found.n_answered.tolist() == [7, 0, 2, 7, 7] and found.n_se.isna().sum() == 2
    for stray in (7, 0, 2.5, 99, np.inf):
        odd = rows.assign(E4=[1, np.nan, np.nan, stray, 2])
        with refuses(f"'E4' holds {stray} in row 3"):
            fit.scores(odd)
        with pytest.warns(jaxfa.FitWarning, match="1 in 'E4'. The first is in row 3"):
            close(
                fit.scores(odd, out_of_range="missing"), fit.scores(odd.replace(stray, np.nan)), 0
            )
    close(fit.scores(rows.assign(E4=7), out_of_range="allow"), fit.scores(rows.assign(E4=6)), 0)
    close(fit.scorer().declare(na=6)(rows), fit.scores(rows.replace(6, np.nan)), 0)
    for options, message in [
        ({"out_of_range": "allow"}, "holds 99"),
        ({"min_answered": 8}, "the limit is 7"),
        ({"out_of_range": "skip"}, "must be one of"),
        ({"min_answerd": 2}, "Did you mean 'min_answered'"),
        ({"method": "bartlett"}, "not linear"),
    ]:
        with refuses(message):
            fit.scores(rows.assign(E4=99), **options)


def test_one_saved_scorer_scores_each_group_by_its_own_model(by_group, tmp_path):
    fit, people = by_group
    fit.scorer("eap").save(tmp_path / "m.json")
    loaded = Scorer.load(tmp_path / "m.json")
    scores = loaded(people, se=True)
    for label, own in people.groupby("sex"):
        close(scores.loc[own.index], fit.scorer("eap", group=label)(own, se=True), 1e-12)
    close(
        scores.iloc[1, :2], from_table(fit.parameters().query("group == 2"), people.iloc[1]), 1e-4
    )
    odd = people[:3].assign(sex=["f", None, "x"])
    with refuses("'sex' holds 'x' in row 2"):
        loaded(odd)
    with pytest.warns(jaxfa.FitWarning, match="1 in 'sex'"):
        assert loaded(odd, out_of_range="missing").n.isna().tolist() == [False, True, True]
    assert len(plots.precision(loaded)[0, 0].lines) == 2


def test_each_fit_of_a_batch_has_its_own_scores(fit):
    batch = fit[None][[0, 0]]
    batch.stored["values"][0] = np.nan
    alone = fit.scores(BFI[:9], se=True)
    close(batch.scores(BFI[:9], se=True), [alone * np.nan, alone], 1e-12)


def test_the_precision_plot_shows_the_errors_that_people_get(fit):
    curve = plots.precision(fit, BFI)[0, 0].lines[0]
    scores = fit.scores(BFI.dropna(), se=True)
    assert np.abs(np.interp(scores.n, *curve.get_data()) - scores.n_se).mean() < 0.015
    linear = SEM(TWO).fit(BFI).scorer()
    close(plots.precision(linear)[0, 1].lines[0].get_ydata(), linear.standard_errors[1], 1e-12)


def test_the_commands(by_group, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxfa.data.files.text._BLOCK_BYTES", 5000)
    fit, people = by_group
    people = people[[*fit.names, "sex"]]
    people.to_csv("a.csv", index=False)
    (tmp_path / "m.lav").write_text(fit.model.syntax)
    model = "--model m.lav --ordered all --missing pairwise"
    model += " --group sex --group-equal loadings,thresholds"
    outputs = "--scores eap --min-answered 5 --save m.json --scores-out s.csv --scores-se"
    run("sem", "a.csv", *model.split(), *outputs.split())
    expected = fit.scores(people, "eap", se=True, min_answered=5)
    close(pd.read_csv("s.csv"), expected, 1e-9)
    people.assign(N2=people.N2.mask(people.index % 400 == 399, 7)).to_csv("b.csv", index=False)
    with refuses("'N2' holds 7 in row 400,"):
        run("score", "m.json", "b.csv", "--out", "t.parquet")
    done = run(*"score m.json b.csv --out t.parquet --se --out-of-range missing --json".split())
    assert json.loads(done.stdout)["out_of_range"] == {"N2": 2} and "row 400" in done.stderr
    found = pd.read_parquet("t.parquet")
    assert found.sex.tolist() == people.sex.tolist() and found.n_answered.dtype == np.int64
    close(found.iloc[:, 1:].drop([399, 799]), expected.drop([399, 799]), 1e-9)
    assert found.n[[399, 799]].isna().all()
    run(*"fit a.csv --factors 1 --correlation polychoric --scores map --scores-out s.csv".split())
    efa = EFA(1, correlation="polychoric").fit(people.drop(columns="sex"))
    close(pd.read_csv("s.csv", index_col="sex"), efa.scores(people, "map"), 1e-9)


@pytest.fixture(scope="module")
def saved(by_group, tmp_path_factory):
    path = tmp_path_factory.mktemp("posterior") / "m.json"
    by_group[0].scorer().save(path)
    return path, path.read_text()


JSON = st.recursive(
    st.none() | st.floats() | st.integers(-1, 3) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.just("N1"), inner),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.data(), JSON)
def test_any_damage_is_refused_clearly_or_scores(saved, by_group, choice, value):
    path, text = saved
    stored = own = json.loads(text)
    if choice.draw(st.booleans()):
        own = stored["groups"][1]
    own[choice.draw(st.sampled_from(list(own)))] = value
    path.write_text(json.dumps(stored))
    try:
        loaded = Scorer.load(path)
    except jaxfa.InputError as error:
        assert str(path) in str(error)
    else:
        assert len(loaded.scored(by_group[1][:3], loaded.new_run(se=True))) == 3
