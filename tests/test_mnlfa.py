"""MNLFA, its scores, and the screen for item bias."""

import json
import pickle
import tomllib
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxfa
from jaxfa import (
    MNLFA,
    SEM,
    DIFScreen,
    Population,
    ScoreRegression,
    bootstrap,
    dif_screen,
    monte_carlo,
    plots,
)
from jaxfa.core.mnlfa.likelihood import correlation_root
from jaxfa.core.mnlfa.probit import log_chance_between
from jaxfa.core.mnlfa.screen import adjusted
from tests.helpers import DATA, ROOT, case_data, cases, close, data_file, refuses, run

SIX = "f =~ y1 + y2 + y3 + y4 + y5 + y6"
BOTH = ["group", "age"]
CUTS = [[0.0], [-0.5, 0.5], *[[-1, 0, 1]] * 4]
EFFECTS = {
    "intercept": {"y2": {"group": 0.5}},
    "loading": {"y2": {"age": 0.15}},
    "factor_mean": {"F1": {"group": 0.5}},
    "factor_log_variance": {"F1": {"age": 0.3}},
}


def population(k=1, loadings=(0.6, 0.8), factor_correlation=0.4, **options):
    kinds = {"group": "binary", "age": "normal"}
    names = [f"y{i}" for i in range(1, 7)]
    return Population.simple(
        k,
        6 // k,
        loadings,
        factor_correlation=factor_correlation,
        names=names,
        **{"moderators": kinds, "moderation": EFFECTS} | options,
    )


@pytest.fixture(scope="module")
def data():
    return pd.read_csv(DATA / "mnlfa_one.csv")


def value(fit, label, covariates):
    """A quantity for each person, from the reported estimates alone."""
    known = dict(zip(fit.labels, fit.estimates, strict=True))
    covariates = covariates - pd.Series(fit.centres).reindex(covariates.columns, fill_value=0)
    effects = (
        known.get(f"{label}:{name}", 0) * column.to_numpy() for name, column in covariates.items()
    )
    return known.get(label, 0) + sum(effects)


@cases("mnlfa")
def test_reference(case):
    options, expected = dict(case["options"]), case["expected"]
    syntax = "\n".join(
        f"{name} =~ {' + '.join(items)}" for name, items in options.pop("factors").items()
    )
    fit = MNLFA(syntax, centres=0, **options).fit(case_data(case))
    close(fit.minus2ll, expected["minus2ll"], case["tol"])
    rows = {(row.type, row.name, row.moderator): row for row in fit.parameters().itertuples()}
    assert len(rows) == len(expected["parameters"])
    for theirs in expected["parameters"]:
        ours = rows[theirs["type"], theirs["name"], theirs["moderator"]]
        close([ours.est, ours.se], [theirs["est"], theirs["se"]], case["tol"])


def test_ds14():
    table = pd.read_csv(data_file("ds14.csv"))
    syntax = "\n".join(
        f"{name}_factor =~ {' + '.join(table.filter(regex=name))}" for name in ("Si", "Na")
    )
    fit = MNLFA(syntax, moderators=["Age", "Male"], dif="all", impact=False).fit(table)
    close(fit.minus2ll, 20762.43, 0.01)
    assert (fit.indices["npar"], fit.n_obs) == (129, 541)


def test_a_categorical_moderator_gives_the_model_of_several_groups(school):
    syntax = "visual =~ x1 + x2 + x3 + x9; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    groups = SEM(syntax, group="school", group_equal=["loadings", "intercepts", "residuals"]).fit(
        school
    )
    fit = MNLFA(syntax, moderators="school").fit(school)
    close(fit.indices["logl"], groups.indices["logl"], 1e-6)
    assert fit.indices["npar"] == groups.indices["npar"]
    assert "factor_mean[speed]:school[Pasteur]" in fit.labels


def test_the_reported_estimates_give_the_reported_likelihood_and_scores(data):
    """With a moderator far from zero, a power, gaps, and a loading moderated by itself."""
    table = data.assign(age=3 + data.age, y3=data.y3.mask(data.index % 7 == 0))
    effects = {
        "loading": {"y2": ["age"]},
        "intercept": {"y5": ["age^2"]},
        "factor_mean": {"f": BOTH},
        "factor_log_variance": {"f": BOTH},
    }
    fit = MNLFA(SIX, moderators=[*BOTH, "age^2"], moderation=effects).fit(table)
    x = table[BOTH].assign(**{"age^2": (table.age - table.age.mean()) ** 2})
    items = table[list(fit.names)].to_numpy()
    nu, lam, theta = (
        np.array([value(fit, kind.format(y), x) for y in fit.names]).T
        for kind in ("intercept[{}]", "loading[f,{}]", "log_residual_variance[{}]")
    )
    alpha = value(fit, "factor_mean[f]", x)
    phi = np.exp(value(fit, "factor_log_variance[f]", x))
    deviance = 0
    scores = []
    for i, seen in enumerate(~np.isnan(items)):
        cov = (phi[i] * np.outer(lam[i], lam[i]) + np.diag(np.exp(theta[i])))[np.ix_(seen, seen)]
        gap = (items[i] - nu[i] - lam[i] * alpha[i])[seen]
        deviance -= 2 * stats.multivariate_normal.logpdf(gap, cov=cov)
        weights = phi[i] * np.linalg.solve(cov, lam[i, seen])
        scores.append([alpha[i] + weights @ gap, np.sqrt(phi[i] * (1 - weights @ lam[i, seen]))])
    close(fit.minus2ll, deviance, 1e-7)
    close(fit.scores(table, se=True)[["f", "f_se"]], scores, 1e-9)
    close(fit.scores(table, "map", se=True, device="cpu")[["f", "f_se"]], scores, 1e-9)
    assert fit.scores(table.assign(age=np.nan)).f.isna().all()


@pytest.mark.parametrize(
    ("k", "loadings", "correlation", "refined"),
    [(1, 0.93, 0, True), (2, 0.7, 0.4, False), (2, 0.87, 0.975, True)],
)
def test_the_ordinal_likelihood_and_scores_equal_gaussian_quadrature(
    k, loadings, correlation, refined
):
    table = population(k, loadings, correlation, thresholds=CUTS, missing_rate=0.05).sample(300, 1)
    syntax = SIX if k == 1 else "f =~ y1 + y2 + y3; g =~ y4 + y5 + y6"
    table["age"] += 2
    fit = MNLFA(syntax, moderators=BOTH, dif="y2", ordered=True).fit(table)
    assert fit.converged and (fit.stored["grid"] > 0) == refined
    assert bool(fit.layout.grids[fit.stored["grid"]].n_residual_nodes) == (correlation > 0.96)
    x, (nodes, weights) = table[BOTH], np.polynomial.legendre.leggauss(500 if k == 1 else 90)
    nodes, weights = 7 * nodes, 7 * weights * np.exp(-((7 * nodes) ** 2) / 2)
    first, second = (
        (grid.ravel() for grid in np.meshgrid(nodes, nodes)) if k == 2 else (nodes, None)
    )
    chances = (
        np.outer(weights, weights).ravel() / (2 * np.pi) if k == 2 else weights / weights.sum()
    )
    standard, factors = {"f": first}, {}
    if k == 2:
        base = fit.estimates[fit.labels.index("factor_correlation[f,g]")]
        r = np.tanh(value(fit, "factor_correlation[f,g]", x) - base + np.arctanh(base))[:, None]
        standard["g"] = r * first + np.sqrt(1 - r**2) * second
    for y, f in fit.model.loadings:
        cuts = np.array(
            [-np.inf, *fit.parameters().query("type == 'threshold' and name == @y").est, np.inf]
        )
        nu, lam, theta, alpha, beta = (
            value(fit, label, x)[:, None]
            for label in (
                f"intercept[{y}]",
                f"loading[{f},{y}]",
                f"log_residual_variance[{y}]",
                f"factor_mean[{f}]",
                f"factor_log_variance[{f}]",
            )
        )
        factors[f] = alpha + np.exp(beta / 2) * standard[f]
        line, sd = nu + lam * factors[f], np.exp(theta / 2)
        codes = table[[y]].fillna(1).to_numpy(int)
        above, below = (special.ndtr((cuts[codes - side] - line) / sd) for side in (0, 1))
        chances = chances * np.where(table[[y]].isna(), 1, above - below)
    close(fit.minus2ll, -2 * np.log(chances.sum(axis=1)).sum(), 1e-3)
    expected = [(chances * own).sum(axis=1) / chances.sum(axis=1) for own in factors.values()]
    squares = [(chances * own**2).sum(axis=1) / chances.sum(axis=1) for own in factors.values()]
    errors = np.sqrt(squares - np.square(expected))
    close(fit.scores(table, se=True).T[:-1], [*expected, *errors], 1e-4)
    if k == 1:  # the mode is the highest node, to within their spacing
        highest = factors["f"][range(300), (chances / np.gradient(nodes)).argmax(axis=1)]
        close(fit.scores(table, "map").f, highest, 0.04)


def test_each_dataset_and_resample_gets_the_grid_that_it_needs():
    tables = [population(1, one, thresholds=CUTS).sample(300, 1) for one in (0.7, 0.95)]
    model = MNLFA(SIX, moderators="group", ordered=True)
    fits, sharp = model.fit(tables), model.fit(tables[1])
    assert fits.n_nodes[0] == 43 < fits.n_nodes[1] == sharp.n_nodes
    close([fits.estimates[1], fits.se[1]], [sharp.estimates, sharp.se], 1e-9)
    fixed = replace(model, n_nodes=43).fit(tables[1])
    assert fixed.n_nodes == 43 and np.abs(fixed.estimates - sharp.estimates).max() > 5e-4
    freed = replace(model, dif="y6").fit(tables[1])
    screen = dif_screen(model, tables[1], anchors=model.items[:5])
    close(screen.chi_square[5], sharp.minus2ll - freed.minus2ll, 1e-4)
    boot = bootstrap(model, tables[1], 2, seed=1)
    refit = model.fit(tables[1].iloc[boot.rows(0)])
    close([boot.replicates.estimates[0], boot.replicates[0].se], [refit.estimates, refit.se], 1e-3)


def test_categories_keep_their_meaning(tmp_path):
    """Ordered categoricals are ordered items, and neither other rows nor their order matter."""
    numbers = population(thresholds=CUTS).sample(300, 1)
    words = dict(enumerate(["never", "seldom", "often", "always"], 1))
    table = numbers.astype({f"y{i}": pd.CategoricalDtype(ordered=True) for i in range(1, 7)})
    table["y3"] = table.y3.cat.rename_categories(words)
    table["group"] = pd.Categorical.from_codes(numbers.group.astype(int), ["usual", "treated"])
    model = MNLFA(SIX, moderators=BOTH)
    fit, backwards = model.fit(table), model.fit(table[::-1])
    assert fit.labels == backwards.labels and "factor_mean[f]:group[treated]" in fit.labels
    close(fit.estimates, replace(model, ordered=True).fit(numbers).estimates, 1e-9)
    assert dif_screen(model, table).df[0] == 4  # a binary item has no residual variance to test

    few = table[(numbers.y3 > 2) & (numbers.y4 > 2) & (numbers.group == 1)].head(3)
    recoded = few.apply(lambda column: pd.Categorical(column.tolist(), ordered=True))
    fit.scorer().save(tmp_path / "m.json")
    table.to_csv(tmp_path / "a.csv", index=False)
    run("score", tmp_path / "m.json", tmp_path / "a.csv", "--out", tmp_path / "s.csv")
    close(pd.read_csv(tmp_path / "s.csv").f, fit.scores(table).f, 1e-12)
    for new in (few, recoded, few.astype({"y3": str, "y4": float, "group": str})):
        close(fit.scores(new), fit.scores(table).loc[few.index], 1e-12)
    with refuses("'age' is not numeric"):
        fit.scores(few.assign(age=["old", "young", "old"]))


def test_scores_keep_the_codes_of_the_fit(data):
    coded = data.assign(y1=data.y1.mask(data.index < 5, -99))
    fit = MNLFA(SIX, moderators=BOTH).fit(jaxfa.declare(coded, na=-99))
    close(fit.scores(coded), fit.scores(coded.replace(-99, np.nan)), 0)
    with refuses("-999"):
        fit.scores(data.head(1).assign(age=-999))


def test_a_second_start_finds_the_optimum_that_an_omitted_cross_loading_makes(hs):
    """One start ends at a chi-square of 149.710, and lavaan too unless it is led to 143.224."""
    resample = hs.iloc[np.random.default_rng(1174).integers(301, size=301)]
    syntax = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"
    saturated = stats.multivariate_normal(resample.mean(), resample.cov(ddof=0)).logpdf(resample)
    fit = MNLFA(syntax, moderators=[]).fit(resample)
    close(2 * (saturated.sum() - fit.indices["logl"]), 143.224, 1e-3)


def test_repeated_rows_of_an_ordinal_model_all_count():
    table = population(thresholds=CUTS, missing_rate=0.05).sample(300, 1)
    model = MNLFA(SIX, moderators=BOTH, dif="y2", ordered=True)
    once, twice = model.fit(table), model.fit(pd.concat([table, table]))
    assert twice.n_obs == 2 * once.n_obs
    close(twice.estimates, once.estimates, 1e-5)
    close(twice.se * np.sqrt(2), once.se, 1e-5)
    close(twice.indices["logl"], 2 * once.indices["logl"], 1e-6)


@pytest.mark.usefixtures("optimised")
def test_simulation_recovers_an_ordinal_model():
    """With one binary moderator, the population is a table of patterns, and quick to fit."""
    effects = {
        kind: {owner: {"group": size} for owner, by in part.items() for size in by.values()}
        for kind, part in EFFECTS.items()
    }
    source = population(thresholds=CUTS, moderators={"group": "binary"}, moderation=effects)
    model = MNLFA(SIX, moderators="group", dif="y2", ordered=True)
    runs = monte_carlo(model, source, 500, 40, seed=1, se="information")
    summary = runs.summary()
    close([summary.true, runs.population_fit.estimates], [summary.generating] * 2, 1e-3)
    assert (summary.bias.abs() < 4 * summary.bias_mcse).all()
    assert summary.coverage.mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.usefixtures("optimised")
def test_simulation_recovers_a_continuous_model():
    model = MNLFA(SIX, moderators=BOTH, dif="y2")
    runs = monte_carlo(model, population(), 500, 200, seed=1, se="information")
    close(runs.summary().true, runs.summary().generating, 1e-5)
    assert runs.summary().coverage.mean() == pytest.approx(0.95, abs=0.012)
    alone = replace(model, centres=runs.replicates.centres).fit(runs.dataset(3))
    close(alone.estimates, runs.replicates.estimates[3], 1e-5)


def test_units_change_nothing(data):
    model = MNLFA(SIX, moderators=BOTH, dif=["y2", "y5"])
    plain = model.fit(data)
    scaled = model.fit(data.assign(age=1e4 * data.age + 1e6, y1=1e-4 * data.y1))
    close(scaled.minus2ll - 1000 * np.log(1e-4), plain.minus2ll, 1e-6)
    assert np.isfinite([scaled.estimates, scaled.se]).all()


def test_the_origin_of_a_moderator_changes_nothing(data):
    """Also inside squares and products, whose effects would otherwise be nearly collinear."""
    model = MNLFA(SIX, moderators=[*BOTH, "age^2", "age:group"], dif="y2")
    dated = data.assign(age=data.age + 2015, group=data.group + 1)
    plain, moved = model.fit(data), model.fit(dated)
    assert plain.centres == {"group": 0, "age": pytest.approx(data.age.mean())}
    assert moved.centres == {"group": 1, "age": pytest.approx(dated.age.mean())}
    close([moved.estimates, moved.se], [plain.estimates, plain.se], 1e-5)
    close(moved.scores(dated.head(1)), plain.scores(data).head(1), 1e-5)
    assert "Baselines are at group = 1, age = 2014.966" in str(moved)
    by_hand = replace(model, centres=0).fit(data.assign(age=data.age - 1))
    close(replace(model, centres={"age": 2016}).fit(dated).estimates, by_hand.estimates, 1e-5)


def test_a_batch_shares_its_centres(data):
    stack = np.stack([data[[*(f"y{i}" for i in range(1, 7)), "age"]]] * 3)
    stack[..., -1] += np.array([[50], [51], [53]])
    model = MNLFA(SIX.replace("y", "x"), moderators="x7")
    fits = model.fit(stack)
    assert fits.centres == fits[0].centres == {"x7": pytest.approx(stack[1, :, -1].mean())}
    close(fits.estimates[2], replace(model, centres=fits.centres).fit(stack[2]).estimates, 1e-6)


@given(st.lists(st.floats(-4, 4), min_size=6, max_size=6))
def test_correlations_are_valid_everywhere(values):
    root = correlation_root(np.array(values), 4)
    close((root @ root.T).diagonal(), np.ones(4), 1e-12)
    assert (root.diagonal() > 0).all()


@pytest.mark.parametrize("kind", ["rows", "parametric"])
def test_bootstrap(data, kind):
    model = MNLFA(SIX, moderators=BOTH, dif=["y2", "y5"])
    boot = bootstrap(model, data, 100, seed=1, kind=kind)
    assert 0.85 < np.median(boot.se.estimates / boot.fit.se) < 1.15
    if kind == "rows":
        refit = replace(model, centres=boot.fit.centres).fit(data.iloc[boot.rows(4)])
        close(
            [boot.replicates.estimates[4], boot.replicates[4].se], [refit.estimates, refit.se], 1e-5
        )


def test_modification_indices_foretell_the_comparison(data):
    listed = MNLFA(SIX, moderators=BOTH, dif="y5").effects
    fit = MNLFA(SIX, moderators=BOTH, moderation=listed).fit(data)
    wider = MNLFA(
        SIX, moderators=BOTH, moderation=listed | {"intercept": {"y5": BOTH, "y4": ["age"]}}
    ).fit(data)
    (row,) = (
        fit.modification_indices()
        .query("type == 'intercept' and name == 'y4' and moderator == 'age'")
        .itertuples()
    )
    assert row.mi == pytest.approx(jaxfa.compare(fit, wider).chi_square, rel=0.05)
    assert row.epc == pytest.approx(
        wider.estimates[wider.labels.index("intercept[y4]:age")], rel=0.05
    )
    assert pickle.loads(pickle.dumps(fit)).to_dict() == fit.to_dict()
    axes = plots.moderation(fit, parameters=["factor_mean[f]"])[0, 0]
    age, limit = axes.collections[0].get_paths()[0].vertices.T
    slope, age = fit.labels.index("factor_mean[f]:age"), age - fit.centres["age"]
    close(abs(limit - fit.estimates[slope] * age), 1.959964 * fit.se[slope] * abs(age), 1e-6)
    curve = axes.lines[1]
    close(
        curve.get_ydata(),
        value(fit, "factor_mean[f]", pd.DataFrame({"age": curve.get_xdata(), "group": 1})),
        1e-12,
    )


@pytest.mark.parametrize("anchors", [(), ("y1", "y6")])
@pytest.mark.usefixtures("optimised")
def test_the_screen_holds_its_level_and_finds_bias(anchors):
    runs = monte_carlo(
        DIFScreen(MNLFA(SIX, moderators=BOTH), anchors=anchors), population(), 1200, 250, seed=1
    )
    rates, flagged = runs.rates().set_index("measure").value, runs.summary()["mean"]
    unbiased = rates.drop(["not_converged", "uncorrected[y2]"]).dropna()
    assert len(unbiased) == 5 - len(anchors)
    assert unbiased.mean() == pytest.approx(0.05, abs=0.025)
    assert flagged[1] > 0.99
    assert flagged.drop(1).sum() < 0.09


def test_corrections():
    p_values = np.array([0.04, np.nan, 0.001, 0.03, 0.5])
    close(adjusted(p_values, "holm"), [0.09, np.nan, 0.004, 0.09, 0.5], 1e-12)
    close(
        np.delete(adjusted(p_values, "fdr"), 1),
        stats.false_discovery_control(np.delete(p_values, 1)),
        1e-12,
    )


@pytest.mark.usefixtures("optimised")
def test_mnlfa_scores_mend_a_later_regression():
    config = tomllib.loads((ROOT / "configs" / "dif.toml").read_text()) | {"n_replications": 100}
    summary = jaxfa.Study(config).run().summary()
    bias = summary.groupby("scoring").bias
    assert (bias.min()[["sum", "factor"]] > 0.06).all()
    assert bias.get_group("mnlfa").abs().max() < 0.03
    ours = summary.query("scoring == 'mnlfa'")
    close(ours.mean_se / ours.sd, [1, 1], 0.15)


def test_errors_on_mnlfa_scores_equal_the_jackknife(data):
    """Least squares would take the scores for data. An outcome may be missing."""
    table = data.assign(z=(data.y1 + data.y6**2).mask(data.index % 9 == 0)).head(200)
    model = ScoreRegression(
        SIX + "; f ~ group; z ~ f + age", scores="mnlfa", moderators=BOTH, dif=["y2", "y5"]
    )
    fit = model.fit(table)
    slopes = np.array([model.fit(table.drop(i)).estimates for i in table.index])
    close(fit.se / (slopes.std(axis=0) * np.sqrt(len(table) - 1)), [1, 1, 1], 0.05)
    inner = model.measurement.fit(table)
    own = inner.values_for(table[BOTH].to_numpy())
    scores = inner.scores(table).f / np.sqrt(
        np.exp(own.factor_log_variance).mean() + own.factor_mean.var()
    )
    known = table.z.notna()
    close(fit.estimates[0], np.polyfit(table.group[known], scores[known], 1)[0], 1e-6)
    assert fit.n_obs == known.sum()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"age": 3}, {}, "moderator 'age' is constant"),
        ({"age": lambda x: 1 - x.group}, {}, "'group', 'age' are collinear"),
        ({"age": lambda x: x.age.mask(x.index < 3)}, {}, "'age' is missing in 3"),
        ({"y4": 1}, {}, "'y4' is empty, constant or has one category"),
        ({}, {"moderators": ["agee"]}, "Did you mean 'age'"),
        ({}, {"moderators": ["group^2", "group"]}, "collinear"),
        ({}, {"dif": "all"}, "anchor"),
        ({}, {"dif": "y1", "moderators": []}, "dif applies only with moderators"),
        ({}, {"centres": {"agee": 1}}, "Did you mean 'age'"),
        ({}, {"centres": {"age": np.nan}}, "finite number"),
        ({"group": lambda x: x.group.astype(str)}, {"centres": {"group": 1}}, "categorical"),
        ({}, {"dif": ["y7"]}, "'y7', which is no item"),
        ({}, {"moderation": {"intercepts": {}}}, "Did you mean 'intercept'"),
        ({}, {"moderation": {}, "dif": ["y1"]}, "alone"),
    ],
)
def test_bad_input(data, changes, options, message):
    with refuses(message):
        MNLFA(SIX, **{"moderators": BOTH} | options).fit(data.assign(**changes))


def test_a_bad_member_harms_no_other(data):
    stack = np.stack([data[[*(f"y{i}" for i in range(1, 7)), "age"]]] * 3)
    stack[1, :, -1] = 0
    with pytest.warns(jaxfa.FitWarning, match="UNUSABLE_MODERATOR in 1 of 3"):
        fits = MNLFA(SIX.replace("y", "x"), moderators="x7").fit(stack)
    single = MNLFA(SIX, moderators="age").fit(data)
    close(fits.estimates, [single.estimates, single.estimates * np.nan, single.estimates], 1e-9)
    close(fits.se, [single.se, single.se * np.nan, single.se], 1e-9)
    scores = single.scores(data)
    close(fits.scores(stack), [scores, scores * np.nan, scores], 1e-7)
    tests = fits.modification_indices()
    assert set(tests.index) == {0, 2}
    close(tests.loc[2, ["mi", "epc"]], single.modification_indices()[["mi", "epc"]], 1e-6)


def test_a_vanished_variance_is_held_and_unidentified_parameters_are_named():
    model, table = MNLFA(SIX, moderators=BOTH), population().sample(300, 1)
    heywood = model.fit(
        table.assign(y1=table[["y2", "y3", "y4", "y5", "y6"]].sum(axis=1) + table.y1 / 5)
    )
    assert heywood.converged and heywood.vanished.tolist() == [True] + [False] * 5
    assert np.isnan(heywood.se).tolist() == [
        x == "log_residual_variance[y1]" for x in heywood.labels
    ]
    apart = table.assign(y1=table.y1.where(table.group == 0))
    with pytest.warns(jaxfa.FitWarning):
        loose = replace(model, dif="y1").fit(apart)
    assert loose.status == jaxfa.Status.NOT_IDENTIFIED and np.isnan(loose.se).all()
    assert "'intercept[y1]:group'" in str(loose) and "'intercept[y2]'" not in str(loose)


def test_the_probit_derivatives_equal_those_of_jax():
    def plain(edges):
        return jax.numpy.log(jax.numpy.diff(jax.scipy.special.ndtr(edges), axis=0)).sum()

    with jax.enable_x64(True):
        edges = np.array([[-1e4, -0.3, 2.0], [-1.5, 0.4, 1e4]])
        ours, theirs = (
            jax.jit(jax.jacfwd(jax.value_and_grad(one)))(edges)
            for one in (lambda edges: log_chance_between(*edges), plain)
        )
    for one, other in zip(ours, theirs, strict=True):
        close(one, other, 1e-10)


def test_the_command(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.lav").write_text(SIX)
    source = DATA / "mnlfa_one.csv"
    sem = ["sem", source, "--model", "model.lav", "--moderators", "group,age", "--json"]
    done = run(*sem, "--dif", "y2", "--centres", "age=1", "--report", "r.html", "--save", "m.json")
    fit, shown = (
        MNLFA(SIX, moderators=BOTH, dif="y2", centres={"age": 1}).fit(data),
        json.loads(done.stdout),
    )
    close(shown["minus2ll"], fit.minus2ll, 1e-8)
    assert shown["centres"] == {"group": 0, "age": 1}
    run("score", "m.json", source, "--out", "s.csv", "--se")
    close(pd.read_csv("s.csv"), data[BOTH].join(fit.scores(data, se=True)), 1e-9)
    screen = json.loads(run(*sem, "--screen").stdout)
    assert screen["flagged"] == dif_screen(MNLFA(SIX, moderators=BOTH), data).flagged.tolist()
