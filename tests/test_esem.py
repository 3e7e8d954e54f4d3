"""Exploratory blocks in an SEM. lavaan's answers for them are in test_sem_reference.py."""

import numpy as np
import pandas as pd
import pytest

import jaxfa
from jaxfa import EFA, SEM, Moments, Rotation
from tests.helpers import DATA, close, match, refuses

ITEMS = [f"x{i}" for i in range(1, 7)]


def block(items=ITEMS, factors=("f1", "f2"), name="a"):
    return " + ".join(f"efa('{name}')*{f}" for f in factors) + " =~ " + " + ".join(items)


TWO = block()


def squares(loadings):
    return (loadings**2).prod(axis=1).sum()


@pytest.mark.parametrize("rotation", ["geomin", "promax", squares])
def test_a_block_alone_is_an_efa(hs, rotation):
    """Errors are those of the standardised values, but for the EFA's divisor of N - 1."""
    fit, plain = SEM(TWO, rotation=rotation).fit(hs), EFA(2, rotation=rotation).fit(hs[ITEMS])
    order = match(plain.loadings, fit.loadings)
    close(fit.loadings, plain.loadings @ order, 1e-5)
    close(fit.factor_correlation, order.T @ plain.factor_correlation @ order, 1e-5)
    close(fit.uniquenesses, plain.uniquenesses, 1e-5)
    assert (fit.df, fit.discrepancy) == (plain.df, pytest.approx(plain.discrepancy))
    if rotation == "geomin":
        errors = fit.parameters().query("op == '=~'").std_se.to_numpy().reshape(2, 6).T
        wanted = plain.standard_errors().loadings @ np.abs(order)
        close(errors, wanted * np.sqrt(300 / 301), 1e-6)


@pytest.mark.parametrize("rotation", ["geomin", "promax"])
def test_errors_are_the_delta_method_through_the_whole_fit(hs, rotation):
    model, names = SEM(f"{TWO}; x7 ~ f1 + f2", rotation=rotation), [*ITEMS, "x7"]
    cov = model.fit(hs).implied * 301 / 300  # at which the expected information is exact
    fit, root = model.fit(Moments(cov, 301, names=names)), np.linalg.cholesky(cov)
    variance = 0
    for i, j in zip(*np.triu_indices(7), strict=True):  # independent moves of a Wishart matrix
        move = 1e-3 * (np.outer(root[:, i], root[:, j]) + np.outer(root[:, j], root[:, i]))
        ends = [model.fit(Moments(cov + s * move, 301, names=names)).estimates for s in (1, -1)]
        variance += ((ends[0] - ends[1]) / 2e-3) ** 2 / (1 + (i == j)) / 301
    close(fit.se, np.sqrt(variance), 2e-5)


def test_tests_do_not_depend_on_the_rotation(hs_missing):
    options = {"missing": "fiml", "estimator": "mlr", "std_lv": True}
    echelon = f"f1 =~ {' + '.join(ITEMS)}; f2 =~ {' + '.join(ITEMS[1:])}; f1 ~~ 0*f2"
    fit, plain = (SEM(syntax, **options).fit(hs_missing) for syntax in (TWO, echelon))
    assert fit.indices == pytest.approx(plain.indices, abs=1e-5, nan_ok=True)
    found = [
        one.modification_indices().query("op == '~~' and lhs != rhs and lhs != 'f1'").mi
        for one in (fit, plain)
    ]
    close(*found, 1e-4)


def test_occasions_with_equal_loadings_turn_together():
    loadings = np.array([[0.8, 0.7, 0.6, 0.1, 0, 0.2], [0, 0.2, 0.1, 0.8, 0.7, 0.6]]).T
    phi = np.kron([[1, 0.6], [0.6, 1.5]], [[1, 0.3], [0.3, 1]])
    pattern = np.kron(np.eye(2), loadings)
    data = Moments((pattern @ phi @ pattern.T + 0.4 * np.eye(12)) * 1e6 / (1e6 - 1), 10**6)
    lines = [
        f"efa('{time}')*{time}{j} =~ " + " + ".join(f"l{i}{j}*x{i + first}" for i in range(6))
        for time, first in (("a", 1), ("b", 7))
        for j in (1, 2)
    ]
    fit = SEM("\n".join([*lines, "b1 ~~ NA*b1; b2 ~~ NA*b2"]), rotation="geomin").fit(data)
    assert fit.converged and fit.df == 78 - (12 - 2 + 8 + 12) and fit.discrepancy < 1e-10
    values = dict(zip(fit.labels, fit.estimates, strict=True))
    close([values["b1~~b1"], values["b2~~b2"], values["a1~~b1"]], [1.5, 1.5, 0.6], 1e-5)
    with refuses("rotation changes b1~~b1.*b1 ~~ NA"):
        SEM("\n".join(lines))


def test_multigroup_efa(school):
    names = {f"x{i}": f"test #{i}" for i in range(1, 7)}
    data = school[["school", *ITEMS]].rename(columns=names)
    fit = EFA(2, rotation="geomin", group="school").fit(data)
    for own, (_, rows) in zip(fit.loadings, data.groupby("school", sort=False), strict=True):
        alone = EFA(2, rotation="geomin").fit(rows.drop(columns="school")).loadings
        close(own, alone @ match(alone, own), 1e-5)
    assert (match(*fit.loadings) == np.eye(2)).all() and fit.names == tuple(names.values())
    metric = EFA(2, rotation="geomin", group="school", group_equal="loadings").fit(data)
    assert jaxfa.compare(fit, metric).df == 12 - 4
    with refuses("method='minres' does not apply with group="):
        EFA(2, method="minres", group="school")


def test_one_factor_takes_the_sign_of_most_items(hs):
    fit = SEM(block(["x4", "x5", "x6"], ["f"])).fit(hs.assign(x4=-hs.x4))
    assert np.sign(fit.loadings[:, 0]).tolist() == [-1, 1, 1] and fit.df == 0


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ("f1 ~ x7", {}, "'f2' needs its own counterpart of f1~x7"),
        ("f1 ~ f2", {}, "cannot cause one another"),
        ("f1 =~ 0*x1", {}, "rotation changes f1=~x1.*target rotation"),
        ("x7 ~ a*f1 + a*f2", {}, "rotation changes x7~f2"),
        ("x7 ~ a*f1 + f2; a > 0", {}, "rotation changes x7~f1"),
        ("f1 ~~ 0*f2", {}, "choose an orthogonal rotation"),
        ("f1 ~~ NA*f1", {}, "must have variances of 1"),
        ("", {"rotation": {"b": "varimax"}}, "the blocks are 'a'"),
        ("", {"rotation": Rotation("target", target=[[0, np.nan]])}, "target is 1 x 2"),
    ],
)
def test_what_a_rotation_would_break_is_refused(more, options, message):
    with refuses(message):
        SEM(f"{TWO}; {more}", **options)


def test_a_rotation_needs_a_block():
    with refuses("this model has none"):
        SEM("f =~ x1 + x2 + x3", rotation="varimax")


def test_replications_and_resamples_keep_their_factors():
    """The population's order and signs are not those that a single fit would choose."""
    population = jaxfa.Population.from_syntax(
        "g1 =~ 0*x1 + 0*x2 + 0*x3 + -.8*x4 + -.7*x5 + -.7*x6; g2 =~ .8*x1 + .7*x2 + .7*x3;"
        "g1 ~~ .3*g2; x7 ~ .4*g1"
    )
    model = SEM(f"{TWO}; x7 ~ f1 + f2", rotation="geomin")
    summary = (
        jaxfa.monte_carlo(model, population, 400, 300, seed=1).summary().set_index("parameter")
    )
    close(
        summary.true[["f1=~x4", "f2=~x1", "f1~~f2", "x7~f1", "x7~f2"]],
        [-0.8, 0.8, 0.3, 0.4, 0],
        1e-6,
    )
    close(summary["mean"], summary.limit, 0.02)
    boot = jaxfa.bootstrap(model, population.sample(400, seed=1), 300, seed=1)
    close(boot.se.estimates, boot.fit.se, 0.03)


def test_a_scaled_difference_does_not_depend_on_the_rotation():
    items = ["N1", "N2", "N3", "C1", "C2", "C3"]
    data = pd.read_csv(DATA / "bfi.csv")[items]
    echelon = f"a =~ {' + '.join(items)}; b =~ {' + '.join(items[1:])}; a ~~ 0*b"
    simple, plain = (
        SEM(syntax, ordered=True, std_lv=True).fit(data)
        for syntax in ("a =~ N1 + N2 + N3; b =~ C1 + C2 + C3", echelon)
    )
    fit = EFA(2, method="wlsmv", rotation="geomin").fit(data)
    close(jaxfa.compare(fit, simple).chi_square, jaxfa.compare(plain, simple).chi_square, 1e-4)
