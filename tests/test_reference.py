"""Answers from R and from the literature, at the tolerances that came with them."""

import numpy as np
import pandas as pd
import pytest

import jaxfa
from tests.helpers import (
    REFERENCE,
    case_data,
    case_fit,
    case_rotation,
    cases,
    close,
    data_file,
    match,
    published,
)

THREE_ITEMS = jaxfa.Moments([[1, 0.6766, 0.4848], [0.6766, 1, 0.6080], [0.4848, 0.6080, 1]], 100)


@cases("extraction")
def test_extraction(case):
    fit, expected, tol = case_fit(case), case["expected"], case["tol"]
    loadings = np.array(expected["loadings"])
    assert fit.converged
    assert fit.n_obs == case["n_obs"]
    close(fit.uniquenesses, expected["uniquenesses"], tol)
    close(fit.loadings @ fit.loadings.T, loadings @ loadings.T, tol)
    close(fit.loadings @ match(fit.loadings, loadings), loadings, tol)
    if case["options"]["method"] == "ml":
        for name in ("discrepancy", "df", "chi_square", "p_value", "heywood"):
            close(getattr(fit, name), expected[name], tol)


@cases("rotation")
def test_rotation(case):
    rotated = jaxfa.rotate(case["unrotated"], case_rotation(case["options"]))
    expected = case["expected"]
    turn = match(rotated.loadings, expected["loadings"])
    assert rotated.status == jaxfa.Status.CONVERGED
    close(rotated.loadings @ turn, expected["loadings"], case["tol"])
    close(turn.T @ rotated.factor_correlation @ turn, expected["factor_correlation"], case["tol"])
    close(rotated.criterion, expected["criterion"], case["tol"])
    close(case["unrotated"] @ rotated.rotation_matrix, rotated.loadings, 1e-12)


@cases("efa_se")
def test_standard_errors(case):
    fit, expected = case_fit(case), case["expected"]
    errors = fit.standard_errors()
    order = np.abs(match(fit.loadings, expected["loadings"]))
    to_n = np.sqrt((fit.n_obs - 1) / fit.n_obs)
    close(to_n * errors.loadings @ order, expected["loadings_se"], case["tol"])
    close(
        to_n * order.T @ errors.factor_correlation @ order,
        expected["factor_correlation_se"],
        case["tol"],
    )
    close(to_n * errors.uniquenesses, expected["uniquenesses_se"], case["tol"])


@cases("scores")
def test_scores(case):
    fit, expected = case_fit(case), case["expected"]
    scorer = fit.scorer(case["options"]["scores"])
    turn = match(fit.loadings, expected["loadings"])
    close(scorer.weights @ turn, expected["weights"], case["tol"])
    close(scorer(case_data(case).dropna()[:20]) @ turn, expected["scores"], case["tol"])


@pytest.mark.parametrize("method", ["triads", "ipf", "minres", "ml"])
def test_three_items(method):
    fit = jaxfa.EFA(1, method=method).fit(THREE_ITEMS)
    close(fit.loadings[:, 0], [0.7345, 0.9212, 0.6601], 2e-4)
    close(fit.scorer().weights[:, 0], [0.187, 0.711, 0.137], 0.002)


def test_decathlon():
    data = pd.read_csv(data_file("decathlon.csv"))
    model = jaxfa.EFA(2, method="minres")
    by_rows = jaxfa.bootstrap(model, data.drop(columns="athlete"), seed=1)
    by_athlete = jaxfa.bootstrap(model, data, seed=1, cluster="athlete")
    close(by_rows.fit.factor_correlation[0, 1], -0.31905, 1e-5)
    close(by_rows.se.factor_correlation[0, 1], 0.009, 0.001)
    close(by_athlete.se.factor_correlation[0, 1], 0.022, 0.002)


def test_sas_standard_errors():
    source = published("sas_nine_tests")
    moments = jaxfa.read_matrix(REFERENCE / source["input"], source["n_obs"])
    fit = jaxfa.EFA(3, rotation=jaxfa.Rotation("quartimin", normalize=True)).fit(moments)
    turn = match(fit.loadings, source["recomputed"]["pattern"])
    errors = fit.standard_errors()
    printed = source["printed"]
    close((turn.T @ fit.factor_correlation @ turn)[0, 1:], printed["phi"], 1e-5)
    close(np.abs(turn.T @ errors.factor_correlation @ turn)[0, 1:], printed["phi_se"], 1e-5)
    limits = [(turn.T @ limit.factor_correlation @ turn)[0, 1:] for limit in errors.interval(0.9)]
    close(np.sort(limits, axis=0).T, printed["phi_ci90"], 1e-5)


def test_sas_promax():
    source = published("sas_promax")
    rotated = jaxfa.rotate(
        source["unrotated"], jaxfa.Rotation("promax", power=3, normalize_target=True)
    )
    found = np.sort(np.abs(rotated.factor_correlation[np.triu_indices(3, 1)]))
    close(found, source["printed"]["phi_abs_sorted"], source["tolerance"])


@pytest.mark.usefixtures("optimised")
def test_hard_problems_reach_the_best_known_optimum():
    problems, misses = np.load(REFERENCE / "hard_ml.npz"), 0
    for group in "abcd":
        stack, k, n_obs, best = (problems[f"{group}_{part}"] for part in ("cor", "k", "n", "best"))
        model = jaxfa.EFA(int(k), rotation=None)
        # Single fits compile the solver alone.
        reached = np.array([model.fit(jaxfa.Moments(cor, n_obs)).discrepancy for cor in stack])
        assert (reached > best - 1e-6).all()
        misses += (reached > best + 1e-6).sum()
    assert misses <= 2  # 1% of 280
