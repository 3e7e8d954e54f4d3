"""SEMs: invariants, doubtful solutions, batches, the bootstrap and simulation."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import jaxfa
from jaxfa import SEM, Moments, Population, ScoreRegression, Status, bootstrap, monte_carlo, plots
from jaxfa.datasets import HOLZINGER_SWINEFORD
from tests.helpers import DATA, close, command, one_factor, refuses, run

THREE = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9"
ONE = "f =~ x1 + x2 + x3"
CHAIN = "a =~ .7*x1 + .6*x2 + .7*x3; b =~ .7*x4 + .6*x5 + .7*x6; b ~ .5*a"


def estimate(fit, label):
    return fit.estimates[..., fit.labels.index(label)]


@pytest.mark.parametrize("estimator", ["ml", "gls"])
@pytest.mark.parametrize(
    ("column", "factor"), [("x1", 1e-4), ("x1", 1e4), ("x5", 1e4), ("x9", 1e-8)]
)
def test_units_change_nothing(hs, estimator, column, factor):
    model = SEM(THREE, estimator=estimator)
    plain = model.fit(hs)
    scaled = model.fit(hs.assign(**{column: (hs[column] + 1e4) * factor}))
    close(scaled.chi_square, plain.chi_square, 1e-6)
    for name in ("std_all", "z"):
        close(scaled.parameters()[name], plain.parameters()[name], 1e-5)


def test_a_long_questionnaire_is_recovered():
    population = Population.simple(6, 10, factor_correlation=0.3)
    syntax = "\n".join(
        f"F{j + 1} =~ " + " + ".join(population.names[10 * j : 10 * j + 10]) for j in range(6)
    )
    fit = SEM(syntax, std_lv=True, estimator="gls").fit(Moments(population.cov, 500))
    close(fit.estimates[:60], population.loadings.sum(axis=1), 1e-6)


@pytest.mark.parametrize("marker", ["x1", "x2", "-1*x3", "x4"])
def test_any_marker_reaches_the_same_fit(marker):
    data = Population([0.05, 0.8, -0.7, -0.1, 0.6]).sample(150, 3)
    others = [name for name in data if name not in marker]
    fit = SEM(f"f =~ {' + '.join([marker, *others])}").fit(data)
    close(fit.discrepancy, jaxfa.EFA(1).fit(data).discrepancy, 1e-9)


def test_the_search_finds_the_optimum_that_an_omitted_cross_loading_makes(hs):
    """lavaan reaches these two chi-squares from its own start and from a large loading of x9."""
    resample = hs.iloc[np.random.default_rng(1174).integers(301, size=301)]
    close(SEM(THREE, n_starts=1).fit(resample).chi_square, 149.710, 1e-3)
    close(SEM(THREE).fit(resample).chi_square, 143.224, 1e-3)


def test_the_search_finds_the_better_cluster():
    """One factor for two clusters has an optimum at each."""
    cor = np.block(
        [
            [one_factor([0.6] * 5), np.full((5, 3), 0.03)],
            [np.full((3, 5), 0.03), one_factor([0.8] * 3)],
        ]
    )
    moments = Moments(cor, 200)
    syntax = "f =~ " + " + ".join(f"x{i}" for i in range(1, 9))
    fit = SEM(syntax).fit(moments)
    close(fit.discrepancy, jaxfa.EFA(1).fit(moments).discrepancy, 1e-9)
    assert fit.n_optima > 1


@pytest.mark.parametrize(
    ("syntax", "involved"),
    [
        ("f =~ x1 + x2", "'f=~x2', 'x1~~x1', 'x2~~x2', 'f~~f'"),
        ("f =~ NA*x1 + x2 + x3 + x4", "'f=~x1', 'f=~x2', 'f=~x3', 'f=~x4', 'f~~f'"),
        (f"{THREE}; g =~ x1 + x2 + x3", "g=~x2"),
        ("x1 ~ x2; x2 ~ x1", "x1~x2"),
    ],
)
def test_an_unidentified_model_names_its_parameters(hs, syntax, involved):
    with refuses(f"not identified.*{involved}"):
        SEM(syntax).fit(hs)


def test_data_that_do_not_identify_a_model_give_no_errors():
    cor = np.kron(np.eye(2), [[1, 0.5], [0.5, 1]])
    with pytest.warns(jaxfa.FitWarning, match="NOT_IDENTIFIED"):
        fit = SEM("a =~ x1 + x2; b =~ x3 + x4").fit(Moments(cor, 100))
    assert np.isnan(fit.se).all()
    assert {"a=~x2", "b=~x4"} <= set(fit.unidentified)
    assert "a=~x2" in str(fit)


@pytest.mark.parametrize(
    ("syntax", "cor", "objection"),
    [
        (ONE, [[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]], "x1~~x1 is negative"),
        (ONE, [[1, 0.3, 0.3], [0.3, 1, -0.3], [0.3, -0.3, 1]], "f~~f is negative"),
        (
            "a =~ x1 + x2; b =~ x3 + x4",
            np.kron([[-0.1, 0], [0, -0.1]], np.ones((2, 2))) + 0.4 + 0.7 * np.eye(4),
            "correlation of 1.33",
        ),
    ],
)
def test_inadmissible_is_not_unconverged(syntax, cor, objection):
    fit = SEM(syntax).fit(Moments(cor, 200))
    assert fit.converged
    assert not fit.admissible
    assert fit.chi_square < 1e-8
    assert objection in str(fit)


def test_a_bound_holds_a_heywood_case():
    cor = Moments([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]], 200)
    bounded, fixed = (SEM(f"{ONE}; x1 ~~ {modifier}*x1").fit(cor) for modifier in ("lower(0)", "0"))
    assert bounded.admissible
    assert estimate(bounded, "x1~~x1") == 0
    close(bounded.chi_square, fixed.chi_square, 1e-7)


def test_variables_and_groups_match_by_name(school):
    model = SEM(THREE, group="school", group_equal=["loadings", "intercepts"])
    fit, shuffled = model.fit(school), model.fit(school.iloc[::-1, ::-1])
    assert fit.group_labels == shuffled.group_labels[::-1] == ("Pasteur", "Grant-White")
    close(shuffled.chi_square, fit.chi_square, 1e-6)
    close(shuffled.implied_mean[::-1], fit.implied_mean, 1e-6)
    moments = Moments.from_data(school.iloc[:, :2:-1])
    with_means = SEM(THREE, meanstructure=True)
    close(with_means.fit(moments).estimates, with_means.fit(school).estimates, 1e-9)


def test_residuals_and_covariances(hs):
    fit = SEM(THREE).fit(hs)
    close(fit.implied + fit.residuals, hs.cov(ddof=0), 1e-12)
    close(np.sqrt(fit.vcov.diagonal()), fit.se, 1e-12)
    assert len(plots.path_diagram(fit).patches) == 9 + 3
    assert pickle.loads(pickle.dumps(fit)).to_dict() == json.loads(json.dumps(fit.to_dict()))


@pytest.mark.parametrize("options", [{}, {"estimator": "mlr"}, {"missing": "fiml"}])
def test_a_batch_equals_its_single_fits(hs, options):
    stack = hs.to_numpy()[np.random.default_rng(0).integers(301, size=(20, 301))]
    stack[3], stack[5, :, 2], stack[6, :, 1], stack[7, 0, 0] = np.nan, 1, stack[6, :, 0], np.inf
    stack[9, :9, 4] = np.nan
    model = SEM(THREE, **options)
    with pytest.warns(jaxfa.FitWarning):
        fits = model.fit(stack, chunk_size=7)
    assert np.flatnonzero(fits.status).tolist() == [3, 5, 6, 7]
    assert np.isnan(fits.estimates[5]).all()
    for i in (0, 9, 19):
        single = model.fit(stack[i])
        close([fits.estimates[i], fits.se[i]], [single.estimates, single.se], 1e-6)
        close(fits[i].residuals, single.residuals, 1e-6)
        close(fits.indices["rmsea_ci_upper"][i], single.indices["rmsea_ci_upper"], 1e-6)
    assert len(fits.parameters()) == 20 * len(single.parameters())
    assert "16 converged" in str(fits)


@pytest.mark.parametrize(
    "options",
    [{"estimator": "mlm", "std_lv": True}, {"group": "school", "group_equal": "loadings"}],
)
def test_a_resample_can_be_refitted(school, options):
    model = SEM(THREE + "; visual ~~ a*textual; twice := 2*a", **options)
    boot = bootstrap(model, school, 200, seed=1)
    refit = model.fit(school.iloc[boot.rows(5)])
    close([boot.replicates.estimates[5], boot.replicates.se[5]], [refit.estimates, refit.se], 1e-5)
    close(boot.se.defined, 2 * boot.se.estimates[boot.fit.labels.index("visual~~textual")], 1e-12)
    assert 0.8 < np.median(boot.se.estimates / boot.fit.se) < 1.3
    assert np.isfinite(boot.to_frame(method="bca")[["lower", "upper"]]).all(axis=None)
    if "group" in options:
        assert (school.school.iloc[boot.rows(5)] == "Pasteur").sum() == 156


def test_resampled_factors_keep_their_signs_with_their_means_and_covariances():
    """The first loading sets a factor's sign, and here it is as often negative as positive."""
    loadings = np.kron(np.eye(2), [[0.0], [0.8], [0.7], [0.7]])
    rows = jaxfa.Population(loadings, 0.5).sample(600, seed=4).assign(arm=np.arange(600) % 2)
    rows.iloc[1::2, :8] += loadings @ [0.8, -0.6]
    syntax = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7 + x8"
    model = SEM(syntax, std_lv=True, group="arm", group_equal=["loadings", "intercepts"])
    boot = bootstrap(model, rows, 300, seed=1)
    first = boot.replicates.estimates[:, boot.fit.labels.index("f=~x1")]
    assert 0.02 < (first < 0).mean() < 0.98
    for label in ("f~~g", "f~1.g2", "g~1.g2", "f=~x2"):
        i = boot.fit.labels.index(label)
        assert 0.8 < boot.se.estimates[i] / boot.fit.se[i] < 1.25


@pytest.mark.parametrize("kind", ["parametric", "bollen-stine"])
@pytest.mark.parametrize(
    "options",
    [{"meanstructure": True}, {"group": "school", "group_equal": ["loadings", "intercepts"]}],
)
def test_resamples_under_the_model_have_its_chi_square(school, kind, options):
    boot = bootstrap(SEM(THREE, **options), school, 300, kind=kind, seed=1)
    assert 0.95 < np.mean(boot.replicates.discrepancy[boot.used]) * 301 / boot.fit.df < 1.2
    assert boot.p_value < 0.01


def test_simulation_has_the_right_coverage_and_size():
    population = Population.from_syntax(CHAIN + "; x1 ~~ .1*x4; x2 ~ 3*1")
    close(population.cov.diagonal(), np.ones(6), 1e-12)
    close(population.cov[0, 3], 0.7 * 0.5 * 0.7 + 0.1, 1e-12)
    model = SEM("b =~ x4 + x5 + x6; a =~ x1 + x2 + x3; b ~ a; x1 ~~ x4", meanstructure=True)
    runs = monte_carlo(model, population, 1000, 2000, seed=1, se="information")
    summary = runs.summary().set_index("parameter")
    close(summary.true[["b~a", "x2~1", "x1~~x4"]], [0.5, 3, 0.1], 1e-6)
    assert summary.coverage.between(0.93, 0.97).all()
    assert runs.rates().set_index("measure").value["rejection"] == pytest.approx(0.05, abs=0.015)
    close(model.fit(runs.dataset(9)).estimates, runs.replicates.estimates[9], 1e-6)


def test_robust_errors_hold_where_the_plain_ones_do_not():
    population = Population.simple(1, 5, skewness=2, kurtosis=7)
    model = SEM("f =~ x1 + x2 + x3 + x4")
    plain, robust = (
        monte_carlo(model, population, 1000, 300, seed=1, se=se).summary().coverage.mean()
        for se in ("information", "sandwich")
    )
    assert plain < 0.88 < 0.92 < robust


@pytest.mark.parametrize(
    ("syntax", "message"),
    [
        ("f =~ .7*x1 + x2", "line 1.*f=~x2 has no value"),
        ("f =~ 1.1*x1 + .5*x2", "'x1' explain a variance of 1 or more"),
        ("a =~ .5*x1; b =~ .5*x2; a ~~ 1.2*b", "not positive definite"),
    ],
)
def test_an_impossible_population(syntax, message):
    with refuses(message):
        Population.from_syntax(syntax)


def test_scores_follow_the_textbook(school, tmp_path):
    fit = SEM(THREE + "; x1 ~~ x9; x1 ~ 0*1; visual ~ 1").fit(school)
    rows, inverse = school.loc[:, "x1":].to_numpy(), np.linalg.inv(fit.implied)
    loadings = np.kron(np.eye(3), np.ones((3, 1))) * fit.parameters().est[:9].to_numpy()[:, None]
    origin = [estimate(fit, "visual~1"), 0, 0]
    pulled = (rows - fit.implied_mean) @ inverse @ loadings
    close(fit.scores(school), origin + pulled @ fit.factor_covariance, 1e-9)
    close(
        fit.scores(rows, "bartlett"),
        origin + pulled @ np.linalg.inv(loadings.T @ inverse @ loadings),
        1e-9,
    )
    fit.scorer().save(tmp_path / "model.json")
    partial = jaxfa.Scorer.load(tmp_path / "model.json")(school.assign(x9=np.nan))
    rest = (rows - fit.implied_mean)[:, :8] @ np.linalg.solve(fit.implied[:8, :8], loadings[:8])
    close(partial, origin + rest @ fit.factor_covariance, 1e-9)
    assert list(partial) == ["visual", "textual", "speed"]


def test_each_group_is_scored_by_its_own_model(school):
    fit = SEM(THREE, group="school", group_equal=["loadings", "intercepts"]).fit(school)
    gap = fit.scores(school).groupby(school.school).mean().textual
    close(gap["Grant-White"] - gap["Pasteur"], estimate(fit, "textual~1.g2"), 1e-5)


def test_croon_undoes_the_attenuation():
    moments = Moments(Population.from_syntax(CHAIN).cov, 10**9)
    syntax = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ a"
    signal = sum(loading**2 / (1 - loading**2) for loading in (0.7, 0.6, 0.7))
    for scores in ("regression", "bartlett", "sum"):
        close(
            ScoreRegression(syntax, scores=scores, croon=True).fit(moments).estimates, [0.5], 1e-6
        )
    close(ScoreRegression(syntax).fit(moments).estimates, [0.5 * signal / (1 + signal)], 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "pml"}, "estimator must be"),
        ({"estimator": "gls", "missing": "fiml"}, "not with GLS"),
        ({"missing": "pairwise"}, "not with ML"),
        ({"group_equal": ["loadings"]}, "only with group"),
        ({"group": "school", "group_equal": ["loading"]}, "Did you mean 'loadings'"),
        (
            {"group": "school", "group_equal": "loadings", "group_partial": "visual =~ x9"},
            "not in the model",
        ),
        ({"estimator": "ml", "ordered": True}, "need the estimator WLSMV, .* not ML"),
        ({"estimator": "wlsmv", "missing": "pairwise"}, "works with ordered items"),
        ({"group": "school", "group_equal": "thresholds"}, "thresholds need ordered="),
        ({"group": "school", "group_equal": "residuals", "ordered": True}, "from their scales"),
        (
            {"group": "school", "group_equal": "loadings", "group_partial": "visual ~ 1"},
            "cannot free 'visual~1'",
        ),
        ({"stdlv": True}, "Did you mean 'std_lv'"),
        ({"group": "skool"}, "Did you mean 'school'"),
        ({"group": "ageyr"}, "In the group 1[16]: Too few rows"),
        ({"parameterization": "teta"}, "Did you mean 'theta'"),
        ({"ordered": True}, "'x1' has more than 21 distinct"),
    ],
)
def test_bad_options(school, options, message):
    with refuses(message):
        SEM(THREE, **options).fit(school)


def test_matrices_must_suffice(hs, hs_missing):
    with refuses("sample size"):
        SEM(THREE).fit(Moments(hs.cov()))
    with refuses("need the rows"):
        SEM(THREE, estimator="mlm").fit(Moments(hs.cov(), 301))
    fit = SEM(THREE).fit(Moments.from_data(hs_missing.loc[:, "x1":], "pairwise"))
    assert fit.status == Status.CONVERGED
    assert np.isnan([fit.chi_square, *fit.se]).all()
    with refuses("same variables, groups and rows"):
        jaxfa.compare(SEM(THREE).fit(hs), SEM(THREE + "; x7 ~~ x8").fit(hs[1:]))


def test_the_command(school, tmp_path, monkeypatch):
    (tmp_path / "model.lav").write_text("\ufeff" + THREE.replace("\n", "  # note\r\n"), "utf-8")
    school.rename(columns=str.upper).to_csv(
        tmp_path / "data.csv", sep=";", decimal=",", index=False
    )
    sem = ["sem", "data.csv", "--model", "model.lav"]
    done = command(
        *sem,
        "--group",
        "school",
        "--group-equal",
        "loadings",
        "--json",
        "--scores-out",
        "s.csv",
        "--report",
        "r.html",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    fit = SEM(THREE, group="school", group_equal="loadings").fit(school)
    close(json.loads(done.stdout)["estimates"], fit.estimates, 1e-9)
    close(pd.read_csv(tmp_path / "s.csv"), fit.scores(school), 1e-9)
    assert "Path diagram" in (tmp_path / "r.html").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    done = run(*sem, "--bootstrap", 50, "--modifications", 1)
    assert "50 resamples" in done.stdout
    assert "visual =~ x9" in done.stdout
    (tmp_path / "model.lav").write_text("f =~ Sentences + Vocabulary\n + Sufixes")
    for data in ([HOLZINGER_SWINEFORD], [DATA / "thurstone.csv", "--matrix", "--n-obs", 213]):
        done = command("sem", *data, "--model", "model.lav", cwd=tmp_path)
        assert done.returncode == 2
    assert "line 2" in done.stderr
    assert "Did you mean 'Suffixes'" in done.stderr


def test_a_negative_disturbance_is_an_inadmissible_solution_and_no_failure():
    loadings, phi = np.kron(np.eye(3), np.full((6, 1), 0.7)), np.full((3, 3), 0.6)
    phi[1, 2] = phi[2, 1] = 0.3
    np.fill_diagonal(phi, 1)
    lines = [f"f{j} =~ " + " + ".join(f"x{6 * j + i}" for i in range(1, 7)) for j in range(3)]
    model = SEM("\n".join([*lines, "g =~ f1 + f0 + f2"]))
    fit = model.fit(jaxfa.Moments(loadings @ phi @ loadings.T + 0.51 * np.eye(18), 500))
    assert fit.converged and not fit.admissible and fit.discrepancy < 1e-10
    disturbance = fit.parameters().query("lhs == 'f0' and rhs == 'f0'").std_all
    close(disturbance, 1 - 0.6 * 0.6 / 0.3, 1e-6)
