"""Mixed items and covariates. Their agreement with lavaan is in test_sem_reference.py."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfa
from jaxfa import SEM
from jaxfa.core.numerics.normal_interval import between
from jaxfa.core.precision import float64
from jaxfa.core.rows import RawRows
from jaxfa.core.sem.statistics import DescribedRows
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.ideal import ideal_data
from jaxfa.experiments.simulation.truth.reference import reference_of
from jaxfa.models.sem.problem import row_rules
from tests.helpers import DATA, close, refuses

MIXED = "f =~ o1 + o2 + c3 + c4; f ~ age + urban"


@pytest.fixture
def survey():
    return pd.read_csv(DATA / "survey.csv")


def test_far_intervals_keep_their_digits():
    lower = np.array([-100, -9, -0.3, 2, 8])
    expected = [stats.norm.cdf(-7), *stats.norm.cdf([-8, 0.7]) - stats.norm.cdf([-9, -0.3])]
    expected += [*stats.norm.sf([2, 8]) - stats.norm.sf([3, 9])]
    with float64():
        found = jax.jit(between)(np.maximum(lower + 1, [-7, -8, 0, 0, 0]), lower)
    np.testing.assert_allclose(found.chance, expected, rtol=1e-8)


def test_two_ordinal_mediators_fit_alike_in_both_parameterisations(survey):
    """Where lavaan's own gradient fails under delta."""
    delta, theta = (
        SEM("o1 ~ age; o2 ~ o1 + urban; o3 ~ o2", ordered=True, parameterization=kind).fit(survey)
        for kind in ("delta", "theta")
    )
    close(delta.chi_square, theta.chi_square, 1e-6)
    close(delta.standardized, theta.standardized, 1e-6)
    close(delta.residuals, theta.residuals, 1e-6)


def test_the_units_of_covariates_and_measurements_change_nothing_standardised(survey):
    model = SEM("f =~ o1 + c2; f ~ age", ordered="o1")
    fit = model.fit(survey)
    rescaled = model.fit(survey.assign(age=1e4 * survey.age, c2=survey.c2 / 1e3))
    close(rescaled.standardized, fit.standardized, 1e-6)


def test_compiled_statistics_of_a_resample_that_lacks_categories():
    """Compiled code takes its first steps in single precision."""
    gappy = pd.read_csv(DATA / "survey_missing.csv")
    model = SEM(MIXED, ordered=["o1", "o2"], missing="pairwise")
    table = model.table(gappy)
    rules = row_rules(model.structure(table.levels), model.method, False, model.design)
    counts = np.random.default_rng(0).poisson(size=len(gappy)) * ~gappy.o2.isin([1, 3]).to_numpy()
    describe, raw = DescribedRows("diagonal"), RawRows(table.values, 1.0 * counts)
    with float64(), np.errstate(all="ignore"):
        compiled, host = (one(raw, rules)[0] for one in (jax.jit(describe), describe))
    close(compiled.statistics.values, host.statistics.values, 1e-8)
    np.testing.assert_allclose(compiled.statistics.weight, host.statistics.weight, rtol=1e-4)
    drawn = model.fit(gappy.loc[gappy.index.repeat(counts)])
    close(host.cov[0], drawn.moments.cov, 1e-7)
    first, second, third = host.statistics.values[0, 2:5]
    assert host.status == 0
    assert first == second < third < np.inf


@pytest.mark.parametrize("parameterization", ["delta", "theta"])
def test_the_generating_values_are_what_a_true_model_estimates(parameterization):
    population = jaxfa.Population.from_syntax(
        "m ~ 0.5*x; f ~ 0.4*m + 0.3*x; f =~ 0.7*u + 0.8*y + 0.6*z; m | -0.3*t1 + 0.6*t2; u | 0.2*t1"
    )
    model = SEM(
        "m ~ x; f ~ m + x; f =~ u + y + z", ordered=["m", "u"], parameterization=parameterization
    )
    data = ideal_data(population, model, 500, Execution())
    reference = reference_of(model, population, data, Execution())
    close(reference.generating["estimates"], reference.limit["estimates"], 0.005)


def test_parametric_draws_keep_the_covariates(survey):
    model = SEM(MIXED, ordered=["o1", "o2"])
    fit, values = model.fit(survey), np.tile(model.table(survey).values, (25, 1))
    (drawn,) = fit.responses(values, np.random.default_rng(0).normal(size=(1, len(values), 7)))
    close(drawn[:, 4:], values[:, 4:], 1e-9)
    again = model.fit(pd.DataFrame(drawn, columns=fit.names))
    assert (np.abs(again.estimates - fit.estimates) < 4 * again.se).all()


def test_a_statistic_without_a_distribution_has_no_p_value(survey):
    fit = SEM("f =~ o1 + o2 + o3 + o4", ordered=True, estimator="dwls").fit(survey)
    assert np.isnan([fit.p_value, fit.indices["pvalue"]]).all()


def test_what_has_no_estimate_is_explained(survey):
    model = SEM(MIXED, ordered=["o1", "o2"])
    with refuses("'age', 'urban' are linearly dependent"):
        model.fit(survey.assign(urban=2 * survey.age))
    with refuses("'c3' is constant"):
        model.fit(survey.assign(c3=0.1))
    with refuses("more rows than statistics"):
        SEM("f =~ c1 + c2 + c3 + c4 + c5 + c6", estimator="wls").fit(survey[:15])
    with refuses("use parameterization='theta'"):
        SEM("f =~ o1 + o2 + o3; o1 ~~ o1", ordered=True).fit(survey)
