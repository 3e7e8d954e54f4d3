"""Sampling weights and clusters. Their agreement with lavaan is in test_sem_reference.py."""

import numpy as np
import pandas as pd
import pytest

import jaxfa
from jaxfa import EFA, SEM, Status
from tests.helpers import DATA, close, refuses, run

ITEMS = [f"c{j}" for j in range(1, 7)]
TWO = "f =~ c1 + c2 + c3; k =~ c4 + c5 + c6"
DESIGN = {"weights": "weight", "cluster": "school"}


@pytest.fixture
def survey():
    return pd.read_csv(DATA / "survey.csv")


@pytest.fixture
def gappy():
    return pd.read_csv(DATA / "survey_missing.csv")


def jackknife_errors(estimate, rows):
    """From the derivatives of the estimates by the weights of each cluster."""
    schools, centre = rows.school.unique(), estimate(rows)
    moves = [
        (estimate(rows.assign(weight=rows.weight * (1 + 1e-3 * (rows.school == one)))) - centre)
        / 1e-3
        for one in schools
    ]
    return np.sqrt(np.square(moves).sum(axis=0) * len(schools) / (len(schools) - 1))


@pytest.mark.parametrize(
    "options",
    [{"method": "minres"}, {"missing": "fiml"}, {"missing": "pairwise", "correlation": "spearman"}],
)
def test_whole_weights_give_the_efa_of_repeated_rows(gappy, options):
    rows = gappy[ITEMS].assign(weight=gappy.weight // 4)
    repeated = rows.loc[rows.index.repeat(rows.weight), ITEMS]
    fit = EFA(1, weights="weight", **options).fit(rows)
    close(fit.loadings, EFA(1, **options).fit(repeated).loadings, 1e-7)
    assert fit.names == tuple(ITEMS)
    assert "weighted by weight" in str(fit)


def test_an_efa_has_the_test_and_errors_of_its_design(survey):
    rows = survey[[*ITEMS, "weight"]].assign(school=survey.school % 8)
    one, model = f"f =~ {' + '.join(ITEMS)}", EFA(1, **DESIGN)
    fit, same = model.fit(rows), SEM(one, estimator="mlr", **DESIGN).fit(rows)
    close(fit.indices["chisq_scaled"], same.chi_square, 1e-3)
    expected = jackknife_errors(lambda rows: model.fit(rows).loadings, rows)
    close(fit.standard_errors().loadings, expected, 3e-4)


def test_clusters_count_whole_under_pairwise_deletion(gappy):
    """Where lavaan leaves out each cluster that has a gap. ULS has weights that do not move."""
    rows, options = gappy.assign(school=gappy.school % 8), {"ordered": True, "missing": "pairwise"}
    model = SEM("f =~ o1 + o2 + o3", estimator="ulsmv", **options, **DESIGN)
    expected = jackknife_errors(lambda rows: model.fit(rows).estimates, rows)
    np.testing.assert_allclose(model.fit(rows).se, expected, rtol=0.1)


@pytest.mark.parametrize("estimator", ["mlm", "mlmv", "gls", "uls", "dwls", "wls", "wlsmv"])
def test_clusters_of_copies_give_the_errors_of_the_originals(survey, estimator):
    rows = survey.assign(school=[f"pupil {i}" for i in survey.index])
    model = SEM(TWO, estimator=estimator, **DESIGN)
    once, thrice = (model.fit(pd.concat([rows] * copies)) for copies in (1, 3))
    np.testing.assert_allclose(thrice.se, once.se, rtol=0.01)
    np.testing.assert_allclose(thrice.chi_square, once.chi_square, rtol=0.01)


def test_weights_have_no_scale_and_no_missing_value_codes(survey):
    survey.loc[:3, "weight"] = 0, 999, 999, 999
    model = SEM(TWO, **DESIGN)
    fit, scaled = model.fit(survey), model.fit(survey.assign(weight=survey.weight * 1e-7))
    close([fit.estimates, fit.se], [scaled.estimates, scaled.se], 1e-8)


def test_a_bootstrap_draws_clusters_and_keeps_weights(survey):
    model = SEM(TWO, **DESIGN)
    boot = jaxfa.bootstrap(model, survey, 200, seed=1)
    drawn = survey.iloc[boot.rows(3)]
    assert (drawn.school.value_counts() % survey.school.value_counts()).dropna().eq(0).all()
    close(boot.replicates.estimates[3], model.fit(drawn).estimates, 1e-5)
    assert np.median(boot.se.estimates / boot.fit.se) == pytest.approx(1, abs=0.1)
    with refuses("split those of the model"):
        jaxfa.bootstrap(model, survey, cluster="sex")
    with refuses("cannot draw the weights"):
        jaxfa.bootstrap(model, survey, kind="parametric")


def test_a_generator_draws_the_design(survey):
    model = SEM(TWO, **DESIGN)

    def draw(rng, n_obs):
        rows = survey.sample(n_obs, replace=True, random_state=rng)
        rows = rows.assign(school=rows.school.map("school {}".format))
        return rows.assign(weight=-rows.weight) if rng.random() < 0.3 else rows

    population = jaxfa.Population.from_fit(model.fit(survey))
    generator = jaxfa.Generator(draw, jit=False)
    with pytest.warns(jaxfa.FitWarning, match="NOT_FINITE"):
        runs = jaxfa.monte_carlo(model, population, 400, 8, seed=1, generator=generator)
    for i, fit in enumerate(runs.replicates):
        if (rows := runs.dataset(i)).weight.min() < 0:
            assert fit.status == Status.NOT_FINITE
        else:
            alone = model.fit(rows)
            close([fit.estimates, fit.se], [alone.estimates, alone.se], 1e-5)
            close(fit.chi_square, alone.chi_square, 1e-5)
    with refuses("population has no column 'weight'"):
        jaxfa.monte_carlo(model, population, 400, 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"weight": lambda rows: rows.weight.mask(rows.index == 7)},
            "is missing .* first in row 7",
        ),
        ({"weight": lambda rows: rows.weight - 5}, "'weight' is negative"),
        ({"weight": 0}, "Every weight in column 'weight' is zero"),
        ({"weight": "heavy"}, "'weight' is not numeric"),
        ({"school": lambda rows: rows.sex.mask(rows.index == 7)}, "'school' is missing in 1 of"),
        ({"school": 1}, "only one cluster"),
    ],
)
def test_bad_designs(survey, changes, message):
    rows = survey.assign(**changes)[[*ITEMS, *DESIGN.values()]]
    for model in (SEM(TWO, **DESIGN), EFA(2, **DESIGN)):
        with refuses(message):
            model.fit(rows)


def test_bad_options(survey):
    with refuses("one cluster in the group '[fm]'"):
        SEM(TWO, cluster="school", group="sex").fit(survey.assign(school=survey.sex))
    with refuses("not in the model, not 'c1'"):
        SEM(TWO, weights="c1")
    with refuses("this is a matrix"):
        EFA(2, weights="weight").fit(jaxfa.Moments.from_data(survey[ITEMS]))
    with refuses("same weights and clusters"):
        jaxfa.compare(*(SEM(TWO, cluster=name).fit(survey) for name in ("school", "age")))


def test_the_command_line_takes_clusters(survey, tmp_path):
    (tmp_path / "model.lav").write_text(TWO)
    shown = run(
        "sem", DATA / "survey.csv", "--model", tmp_path / "model.lav", "--cluster", "school"
    )
    assert (
        f"Chi-square {SEM(TWO, cluster='school').fit(survey).chi_square:.2f} (Yuan" in shown.stdout
    )


def test_a_models_clusters_are_resampled_as_the_bootstraps_own(survey):
    rows = survey[["c1", "c2", "c3", "c4", "c5", "c6", "school"]]
    own = jaxfa.bootstrap(EFA(2, cluster="school"), rows, 20, seed=1)
    given = jaxfa.bootstrap(EFA(2), rows, 20, seed=1, cluster="school")
    close(own.replicates.loadings, given.replicates.loadings, 1e-8)
    close(own.replicates[3].residuals, given.replicates[3].residuals, 1e-8)
