"""Large samples show what was asked of a population, and a simulation knows what is true in it."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfa
from jaxfa import EFA, SEM, Moments, Population, Retention, monte_carlo
from tests.helpers import close, refuses
from tests.test_truth import truth

LARGE = 200_000
FOUR = "f =~ x1 + x2 + x3 + x4"
ONE = "f =~ .8*x1 + .7*x2 + .6*x3 + .5*x4"
UNEQUAL = "f =~ .8*x1 + c(.7, .4, .7)*x2 + .6*x3 + .5*x4; f ~ c(0, .5, -.3)*1"
LOADINGS = np.array([0.8, 0.7, 0.6, 0.5])
SKEWED = {"skewness": 2, "kurtosis": 7}
ITEMS = ["x1", "x2", "x3", "x4"]


def drawn(population):
    sample = population.sample(LARGE, seed=1)
    close(sample.cov(), population.cov, 0.02)
    return sample


def test_groups_have_their_sizes_moments_and_gaps():
    population = Population.from_syntax(UNEQUAL, groups=[{}, SKEWED, {"missing_rate": 0.1}])
    sizes = [100_001, 150_030, 50_000]
    groups = population.sample(sizes, seed=1).groupby("group")
    assert groups.size().to_dict() == {1: sizes[0], 2: sizes[1], 3: sizes[2]}
    loadings = np.array([LOADINGS, [0.8, 0.4, 0.6, 0.5], LOADINGS])
    close(groups.mean(), loadings * [[0], [0.5], [-0.3]], 0.015)
    close(groups.skew(), np.outer([0, 2, 0], np.ones(4)), 0.1)
    close(1 - groups.count().x1 / sizes, [0, 0, 0.1], 0.005)
    for (_, rows), own in zip(groups, loadings, strict=True):
        close(rows[ITEMS].cov(), np.outer(own, own) + np.diag(1 - own**2), 0.025)
    small = population.sample([3, 70, 2], seed=1)
    assert small.group.tolist() == [1] * 3 + [2] * 70 + [3] * 2
    assert population.sample(9, seed=1).group.tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert pickle.loads(pickle.dumps(population)).sample([3, 70, 2], seed=1).equals(small)


def test_groups_of_unequal_size_in_a_simulation_and_in_jax():
    population = Population.from_syntax(UNEQUAL)
    slopes = truth(SEM("x2 ~ x1", group="group"), population).true
    close(slopes[["x2~x1", "x2~x1.g2", "x2~x1.g3"]], [0.56, 0.32, 0.56], 1e-9)
    model = EFA(1, method="pca")  # which compiles soonest
    runs = monte_carlo(model, population, [200, 50, 800], 100, seed=1)
    rows = runs.dataset(7)
    assert rows.groupby("group").size().tolist() == [200, 50, 800]
    close(model.fit(rows[ITEMS]).loadings, runs.replicates.loadings[7], 1e-6)
    close(runs.summary().bias, 0, 0.01)
    with jax.enable_x64(True):
        rows = np.asarray(population.function([2, 1, 3])(jax.random.key(0)))
    assert rows[:, -1].tolist() == [1, 1, 2, 3, 3, 3]


@pytest.mark.parametrize(("skewness", "kurtosis"), [(2, 7), (1, 0), (0, -0.8), ([-1, 0, 0, 1], 2)])
def test_the_independent_generator_has_the_requested_moments(skewness, kurtosis):
    shape = {"skewness": skewness, "kurtosis": kurtosis, "nonnormal": "independent"}
    sample = drawn(Population(LOADINGS, **shape))
    close(sample.skew(), skewness, 0.07)
    np.testing.assert_allclose(sample.kurt(), kurtosis, rtol=0.08, atol=0.05)


def test_skewed_responses_under_thresholds():
    cuts = [-0.5, 0.5]
    for nonnormal in ("vale-maurelli", "independent"):
        population = Population(LOADINGS, **SKEWED, nonnormal=nonnormal, thresholds=cuts)
        responses = Population(LOADINGS, **SKEWED, nonnormal=nonnormal).sample(LARGE, seed=1)
        sample = population.sample(LARGE, seed=1)
        close(sample, 1 + np.searchsorted(cuts, responses), 0)
        close(sample.cov(), population.cov, 0.005)
        found = truth(SEM(FOUR, ordered=True, std_lv=True), population)
        close(found.true[["f=~x1", "x1|t1", "x1|t2"]], [0.8, *cuts], 1e-9)
        close(found.limit["x1|t1"], stats.norm.ppf((sample.x1 == 1).mean()), 0.01)
        polychoric = SEM(FOUR, ordered=True, std_lv=True).fit(sample).estimates[:4]
        close(found.limit[:4], polychoric, 0.01)


def test_mixed_items_and_a_binary_predictor():
    mixed = Population.from_syntax(ONE + "; x1 | -1*t1 + .5*t2; x2 | 0*t1; x1 ~ .5*1; x4 ~ 3*1")
    sample = drawn(mixed)
    close(sample.cov(), mixed.cov, 0.007)
    close(sample.x1.value_counts(normalize=True).sort_index().cumsum(), [0.0668, 0.5, 1], 0.004)
    assert sample.nunique().tolist() == [3, 2, LARGE, LARGE]
    close(sample.x4.mean(), 3, 0.01)

    population = Population.from_syntax("m ~ .8*x; y ~ .4*m + .3*x", binary={"x": 0.25})
    sample = drawn(population)
    assert set(sample.x) == {0, 1}
    close(sample.x.mean(), 0.25, 0.004)
    arms = sample.groupby("x").m
    close(arms.mean(), [0, 0.8], 0.015)
    close(arms.skew(), 0, 0.04)  # so x shifts m, and is no cut of a normal variable
    close(truth(SEM("m ~ a*x; y ~ b*m + x; ab := a*b"), population).true["ab"], 0.32, 1e-9)


def test_gaps_by_variable():
    complete = Population(LOADINGS).sample(LARGE, seed=1)
    rates = {"x2": 0.1, "x3": 0.2, "x4": 0.3}
    for options, causes, ratio in (
        ({"missing_cause": {"x4": "x1"}, "missing_ratio": 9}, {"x4": "x1"}, 9),
        ({"missing_mechanism": "mnar"}, {name: name for name in rates}, 4),
    ):
        gaps = Population(LOADINGS, missing_rate=rates, **options).sample(LARGE, seed=1).isna()
        close(gaps.mean(), [0, 0.1, 0.2, 0.3], 0.004)
        for name in rates:
            low, high = gaps[name].groupby(complete[causes.get(name, "x1")] > 0).mean()
            assert high / low == pytest.approx(ratio if name in causes else 1, rel=0.06)


def test_model_error_aimed_at_a_cfa():
    stated = ONE + "; g =~ .8*x5 + .7*x6 + .6*x7; f ~~ .3*g; x1 ~~ .1*x5"
    simple = FOUR + "; g =~ x5 + x6 + x7"
    for aim, syntax in (("cfa", simple + "; x1 ~~ x5"), (simple, simple)):
        population = Population.from_syntax(stated, rmsea=0.1, rmsea_of=aim)
        fit = SEM(syntax).fit(Moments(population.cov, 10**12))
        close(fit.indices["rmsea"], 0.1, 1e-6)
    with refuses("already has"):
        Population.from_syntax(stated, rmsea=0.01, rmsea_of=simple)


@pytest.mark.parametrize("ordinal", [False, True])
def test_a_grouped_fit_is_true_in_its_population(ordinal):
    first = Population.from_syntax(
        UNEQUAL, thresholds=[-0.5, 0.5] if ordinal else None, group_name="site"
    )
    equal = ["loadings", "thresholds" if ordinal else "intercepts"]
    model = SEM(FOUR, group="site", group_equal=equal, ordered=ordinal)
    fit = model.fit(first.sample([600, 300, 900], seed=1))
    population = Population.from_fit(fit)
    close(population.group_shares, [1 / 3, 1 / 6, 1 / 2], 1e-12)
    found = truth(model, population).loc[fit.labels]
    close(found.generating, fit.estimates, 1e-6)
    close(found.limit, fit.estimates, 1e-5)
    config = {"n_obs": [50, 60, 70], "n_replications": 2, "population": population.to_dict()}
    study = jaxfa.Study(config).config
    (stated,) = study.cells[0].trial(study.terms).conditions.values()
    assert stated.n_obs == 180
    close(stated.population.cov, population.sized([50, 60, 70])[0].cov, 1e-12)


def test_an_efa_or_a_matrix_as_the_population():
    rows = Population(LOADINGS, thresholds=[-0.5, 0.5]).sample(500, seed=1)
    fit = EFA(1, correlation="polychoric").fit(rows)
    population = Population.from_fit(fit)
    close(population.latent_cov, fit.implied, 1e-9)
    close(population.latent_cuts[0], stats.norm.ppf((rows == 1).mean()), 1e-7)

    rows.columns = list("abcd")
    bare = Population.from_cov(rows.cov(), rows.mean()[::-1])
    pd.testing.assert_series_equal(drawn(bare).mean(), rows.mean(), atol=0.01)
    for model in (EFA(1), SEM("f =~ a + b + c + d"), Retention(rules=["ekc"])):
        found = truth(model, bare)
        assert found.generating.isna().all() and found.true.equals(found.limit)


def test_no_factors_at_all():
    for population in (Population.simple(0, 4), Population.from_cov(np.eye(4))):
        close(population.cov, np.eye(4), 0)
        assert truth(Retention(rules=["ekc"]), population).generating.tolist() == [0]


@pytest.mark.parametrize(
    ("syntax", "options", "message"),
    [
        ("f =~ c(.5, 1.2)*x1 + .5*x2", {}, "In group 2: The causes of 'x1'"),
        ("f =~ c(.5, .6)*x1 + c(.5, .6, .7)*x2", {}, "lists 2 values, but there are 3"),
        (UNEQUAL, {"groups": 2}, "lists 3 values, but there are 2"),
        (UNEQUAL, {"group_sizes": [1, 2]}, "3 positive numbers"),
        (UNEQUAL, {"group_name": "x1"}, "no variable has"),
        (UNEQUAL, {"moderators": {"z": "normal"}}, "do not combine with groups"),
        (ONE, {"groups": [{}, {"thresholds": [0]}]}, "same categories in every group"),
        (ONE, {"groups": [{}, {"skewness": 3}]}, "In group 2: .*no distribution"),
        (ONE, {"group_sizes": [1, 2]}, "no effect without groups"),
        (ONE, {"skewness": 2, "kurtosis": 2.5, "nonnormal": "independent"}, "source behind 'x1'"),
        (ONE, {"skewness": {"x9": 1}}, "A name in skewness"),
        (ONE, {"binary": ["x1"]}, "has causes"),
        (ONE + "; x1 | 0*t2", {}, "without a gap"),
        (ONE + "; x1 | 9*t1", {}, "within 6 standard deviations"),
        ("y ~ .3*a + .3*b; a ~~ .1*b", {"binary": ["a", "b"]}, "cannot covary"),
        ("y ~ .3*a; a ~~ 1*a", {"binary": ["a"]}, "has the mean 0.5 and the variance 1"),
        (ONE, {"missing_rate": {"x1": 0.1}, "missing_mechanism": "mar"}, "none of its own"),
        (ONE, {"missing_rate": 0.1, "missing_ratio": 2}, "applies to the mechanisms"),
        (ONE, {"missing_rate": 0.7, "missing_mechanism": "mnar"}, "at most 0.6"),
        (ONE, {"rmsea": 0.9, "rmsea_of": "cfa"}, "out of reach"),
        (ONE, {"rmsea": 0.05, "rmsea_of": "sem"}, "'efa', 'cfa' or"),
    ],
)
def test_an_impossible_population_is_refused_with_the_reason(syntax, options, message):
    with refuses(message):
        Population.from_syntax(syntax, **options)


def test_impossible_sizes_matrices_and_fits_are_refused():
    groups = Population.from_syntax(UNEQUAL)
    for call, message in (
        (lambda: groups.sample([10, 10]), "2 sizes, but there are 3 groups"),
        (lambda: groups.sample([10, 0, 10]), "at least 1"),
        (lambda: groups.sample(2), "no row for group"),
        (lambda: Population(LOADINGS).sample([10, 10]), "no groups"),
        (lambda: Population.from_cov([[1, 2], [2, 1]]), "not positive definite"),
        (lambda: Population.from_cov([[1, 0.2], [0.3, 1]]), "symmetric"),
        (lambda: Population.from_fit(SEM(FOUR)), "the fit of an EFA or an SEM"),
    ):
        with refuses(message):
            call()


def test_a_product_is_drawn_as_one_and_has_its_exact_moments():
    syntax = "m ~ .4*x; y ~ .3*m + .2*w + .1*m:w + .1*x:x; x ~~ .3*w; x ~ 1*1; w ~ -.5*1"
    population = jaxfa.Population.from_syntax(syntax, missing_rate={"w": 0.1})
    rows = population.sample(200_000, seed=1)
    close(rows["m:w"], rows.m * rows.w, 1e-12)
    close(rows.cov() / rows.std().max() ** 2, population.cov / rows.std().max() ** 2, 0.02)
    close(rows.mean(), population.means, 0.02)
    slopes = jaxfa.SEM("y ~ m + w + m:w + x:x").fit(rows.drop(columns=["m:w", "x:x"])).estimates
    close(slopes[:4], [0.3, 0.2, 0.1, 0.1], 0.01)
    with refuses("cannot have skewness"):
        jaxfa.Population.from_syntax(syntax, skewness=1, kurtosis=3)


def test_a_product_that_the_population_lacks_is_made_from_its_parts():
    population = jaxfa.Population.from_syntax("y ~ .3*x + .2*w; x ~ 1*1")
    runs = jaxfa.monte_carlo(jaxfa.SEM("y ~ x + w + x:w"), population, 200, 400, seed=1)
    rows = runs.summary().set_index("parameter").loc[["y~x", "y~w", "y~x:w"]]
    close(rows.true, [0.3, 0.2, 0], 1e-3)
    close(rows["mean"], rows.true, 0.015)
    close(rows.sd, np.sqrt(0.87 / 200 * np.array([1, 2, 1])), 0.012)
