"""Inputs on which an SEM must give the right answer by default, or refuse and say why."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfa
from jaxfa import SEM, Population
from tests.helpers import close, refuses

TWO = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
THREE = TWO + "; speed =~ x7 + x8 + x9"
WORDS = ["never", "seldom", "often", "always"]


def three_factors(loading, **options):
    lines = [
        f"f{j} =~ " + " + ".join(f"{loading}*x{3 * j + i}" for i in (1, 2, 3)) for j in range(3)
    ]
    return Population.from_syntax(
        "; ".join([*lines, "f0 ~~ .3*f1 + .3*f2; f1 ~~ .3*f2"]), **options
    )


@pytest.fixture
def answers(hs):
    return hs.loc[:, :"x6"].apply(lambda column: pd.qcut(column, 4, labels=False))


def test_a_proper_optimum_beats_an_impossible_one():
    fit = SEM(THREE).fit(three_factors(0.5).sample(100, seed=108))
    assert fit.admissible
    close(fit.chi_square, 26.827, 0.001)  # lavaan's
    assert fit.lower_inadmissible < fit.discrepancy
    assert "An inadmissible optimum is lower" in str(fit)


def test_a_scaled_test_that_does_not_exist_is_nan():
    rows = np.random.default_rng(18).standard_t(1.5, size=(40, 6)) + np.random.default_rng(
        0
    ).normal(size=(40, 1))
    fit = SEM(TWO, estimator="mlr").fit(rows)
    assert fit.converged
    assert np.isfinite(fit.indices["chisq"])
    names = ("chisq_scaled", "chisq_scaling_factor", "cfi_scaled", "cfi_robust", "rmsea_robust")
    assert np.isnan([fit.chi_square, fit.p_value, *map(fit.indices.get, names)]).all()
    assert "There is no Yuan-Bentler test" in str(fit)


def test_ordered_categoricals_are_ordered_items(answers):
    words = answers.apply(lambda codes: pd.Categorical.from_codes(codes, WORDS, ordered=True))
    expected = SEM(TWO, ordered=True).fit(answers)
    for options in ({}, {"estimator": "wlsmv"}, {"missing": "pairwise"}, {"ordered": ["x1"]}):
        close(SEM(TWO, **options).fit(words).estimates, expected.estimates, 1e-9)
    with refuses("'x1' need the estimator WLSMV, .* not ML"):
        SEM(TWO, estimator="ml").fit(words)
    assert SEM(TWO).fit(words.assign(x6=answers.x6)).model.ordered == tuple(answers)[:5]


def test_a_category_that_one_group_lacks(answers, school):
    answers.loc[(school.school == "Pasteur") & (answers.x2 == 1), "x2"] = 2
    with refuses("group 'Pasteur', nobody gave 'x2' the answer 1"):
        SEM(TWO, ordered=True, group="school").fit(answers.assign(school=school.school))


@pytest.mark.parametrize(
    ("options", "shown"), [({"ordered": True}, "cfi_robust"), ({"estimator": "mlr"}, "cfi_robust")]
)
def test_compare_shows_the_estimators_own_indices(answers, options, shown):
    fits = [SEM(TWO + extra, **options).fit(answers) for extra in ("; textual =~ x1", "")]
    text = str(jaxfa.compare(*fits))
    assert shown in text
    assert f"{fits[1].indices[shown]:.3f}" in text
    assert f"{fits[1].chi_square:.3f}" in text


@pytest.mark.parametrize("options", [{}, {"estimator": "mlr"}, {"missing": "fiml"}])
@pytest.mark.parametrize("equal", [[], ["loadings", "intercepts"]])
def test_large_means_change_only_the_intercepts(school, hs, options, equal):
    model = SEM(THREE, group="school", group_equal=equal, **options)
    shifts = 1e9 if equal else np.where(school.school == "Pasteur", 1e9, -1e8)
    plain, shifted = (
        model.fit(rows.assign(school=school.school)) for rows in (hs, hs.add(shifts, axis=0))
    )
    assert shifted.converged
    close(shifted.chi_square, plain.chi_square, 1e-3)  # the data keep seven decimals
    close(shifted.se, plain.se, 1e-6)


def test_planned_missingness_has_fewer_degrees_of_freedom():
    population, model = three_factors(0.7), SEM(THREE, missing="fiml")
    statistics = []
    for seed in range(40):
        rows = population.sample(600, seed=seed)
        rows.loc[:299, ["x1", "x4", "x7"]] = rows.loc[300:, ["x2", "x5", "x8"]] = np.nan
        statistics.append((fit := model.fit(rows)).chi_square)
    assert (fit.df, fit.indices["df"]) == (24 - 9, 24)
    close(np.mean(statistics), 15, 3 * np.sqrt(30 / 40))
    close(fit.p_value, stats.chi2.sf(fit.chi_square, 15), 1e-12)
    assert np.isnan(fit.residuals).sum() == 2 * 9
    assert "No row has both variables of 9 pairs" in " ".join(str(fit).split())
    with pytest.warns(jaxfa.FitWarning, match="NOT_IDENTIFIED"):
        SEM(THREE + "; x1 ~~ x5", missing="fiml").fit(rows)


def test_the_moments_of_every_kind_of_fit(school, hs, hs_missing, answers):
    grouped = SEM(THREE, group="school").fit(school).moments
    close(grouped.cov[1], hs[school.school == "Grant-White"].cov(), 1e-12)
    assert grouped.n_obs.tolist() == [156, 145]
    close(SEM(THREE, estimator="mlm").fit(hs).moments.mean, hs.mean(), 1e-12)
    gappy = hs_missing.loc[:, "x1":]
    close(
        SEM(THREE, missing="fiml").fit(gappy).moments.cov,
        jaxfa.Moments.from_data(gappy, "fiml").cov,
        1e-6,
    )
    polychoric = jaxfa.Moments.from_data(answers, correlation="polychoric")
    close(SEM(TWO, ordered=True).fit(answers).moments.cor, polychoric.cor, 1e-9)


def test_scores_remember_declared_codes(hs, school):
    coded = hs.assign(x1=hs.x1.mask(np.arange(301) < 5, -99), school=school.school)
    for options in ({}, {"group": "school"}):
        fit = SEM(THREE, **options).fit(jaxfa.declare(coded, na=-99))
        close(fit.scores(coded), fit.scores(coded.replace(-99, np.nan)), 0)
