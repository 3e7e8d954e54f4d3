import collections
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxfa
from bench.common import sample_correlations
from jaxfa import EFA, Moments, Status
from jaxfa.core.efa import scoring, solver, spare, starts
from jaxfa.engine import allowance, compiler
from tests.helpers import close, dense_discrepancy, match, one_factor, refuses

HEYWOOD = Moments([[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]], 200)


@given(st.integers(0, 10**6), st.sampled_from([30, 100, 5000]), st.integers(1, 4))
def test_ml_solution_is_a_bounded_minimum_of_the_textbook_formula(seed, n_obs, true_factors):
    cor = sample_correlations(9, true_factors, n_obs, 1, (0.3, 0.9), seed=seed)[0]
    fit = EFA(3, rotation=None).fit(Moments(cor, n_obs))
    close(fit.discrepancy, dense_discrepancy(cor, fit.loadings, fit.uniquenesses), 1e-9)
    polished = optimize.minimize(
        lambda x: dense_discrepancy(cor, x[9:].reshape(9, 3), x[:9]),
        np.r_[fit.uniquenesses, fit.loadings.ravel()],
        bounds=[(0.005, None)] * 9 + [(None, None)] * 27,
    )
    assert polished.fun > fit.discrepancy - 1e-9


@given(st.permutations(range(9)), st.lists(st.sampled_from([-1, 1]), min_size=9, max_size=9))
def test_reordering_and_reversing_items_only_moves_the_loadings(order, signs):
    cor, signs = sample_correlations(9, 3, 200, 1)[0], np.array(signs)
    expected = (EFA(3).fit(Moments(cor, 200)).loadings * signs[:, None])[order]
    found = EFA(3).fit(Moments((cor * np.outer(signs, signs))[np.ix_(order, order)], 200)).loadings
    close(found @ match(found, expected), expected, 1e-6)


@pytest.mark.parametrize(
    "problem",
    [
        (9, 3, 3, 50, (0.3, 0.7), 0.3),
        (12, 3, 4, 100, (0.4, 0.7), 0.3),
        (12, 3, 2, 80, (0.5, 0.8), 0.1),
    ],
)
@pytest.mark.usefixtures("optimised")
def test_default_search_finds_what_many_starts_do(problem):
    p, true, k, n_obs, loadings, phi = problem
    moments = Moments(sample_correlations(p, true, n_obs, 300, loadings, phi, seed=7), n_obs)
    one, default, many = (EFA(k, rotation=None, n_starts=n).fit(moments) for n in (1, "auto", 150))
    assert (one.discrepancy > many.discrepancy + 1e-6).mean() > 0.05
    assert (default.discrepancy > many.discrepancy + 1e-6).mean() <= 0.01
    assert (one.n_starts == 1).all()
    assert (many.n_starts == 150).all()


@pytest.mark.parametrize("method", ["ml", "minres"])
def test_a_spare_factor_of_a_long_test_is_placed_as_well_as_by_a_search_of_every_variable(method):
    stack = sample_correlations(20, 3, 400, 30, (0.4, 0.8), seed=3)
    model = EFA(4, method=method, rotation=None)
    fits = [model.fit(Moments(cor, 400)) for cor in stack]  # a batch would compile far more
    for i in np.argsort([-fit.n_optima for fit in fits], kind="stable")[:8]:
        reached = fits[i].discrepancy if method == "ml" else (fits[i].residuals ** 2).sum() / 2
        assert reached < least_from_each_variable(stack[i], 4, method) + 1e-6
        assert fits[i].n_optima > 1
    assert np.mean([fit.n_starts for fit in fits]) < 12


@pytest.mark.parametrize("likelihood", [True, False])
def test_the_residuals_of_strong_factors_show_where_a_weak_one_lies(likelihood):
    strong = np.kron(np.eye(3), np.linspace(0.5, 0.8, 6))

    def remainder(weak):
        loadings = np.vstack([strong, weak, np.zeros(18)])  # with room for one factor more
        cor = loadings.T @ loadings
        np.fill_diagonal(cor, 1)
        return spare.without_weakest(cor, loadings, 4, likelihood)

    doublet = remainder(0.3 * np.isin(np.arange(18), [2, 13]))
    assert set(np.argsort(spare.places_as_anchors(doublet))[:2]) == {2, 13}
    wording = np.resize([0.15, -0.15], 18)
    rest = remainder(wording)
    found = spare.with_spread_factor(rest, spare.places_as_anchors(rest), 4)
    assert abs(np.corrcoef(found[3], wording)[0, 1]) > 0.98
    assert not found[4].any()


def test_stopping_starts_early_changes_no_optimum(monkeypatch):
    stack = sample_correlations(12, 3, 300, 12, seed=4)
    steps = []
    direction = scoring.direction
    monkeypatch.setattr(scoring, "direction", lambda *given: steps.append(1) or direction(*given))
    monkeypatch.setattr(allowance, "STEPS_IN_NUMPY", np.inf)
    monkeypatch.setattr(allowance, "spent", collections.Counter())

    def searched():
        steps.clear()
        fits = [EFA(4, rotation=None).fit(Moments(cor, 300)) for cor in stack]
        return np.array([(fit.discrepancy, fit.n_optima) for fit in fits]), len(steps)

    early, few = searched()
    monkeypatch.setattr(starts, "_BASIN", 0)
    in_full, many = searched()
    close(early, in_full, 1e-12)
    assert few < 0.9 * many


def least_from_each_variable(cor, k, method):
    """The concentrated discrepancy, minimised by SciPy with each uniqueness in turn begun low."""

    def concentrated(psi):
        if method == "ml":
            values, vectors = np.linalg.eigh(cor / np.sqrt(np.outer(psi, psi)))
            rest, vectors = values[:-k], vectors[:, :-k]
            return (rest - np.log(rest) - 1).sum(), vectors**2 @ (1 - rest) / psi
        values, vectors = np.linalg.eigh(cor - np.diag(psi))
        return (values[:-k] ** 2).sum() / 2, -(vectors[:, :-k] ** 2) @ values[:-k]

    starts = np.where(np.eye(len(cor)), 0.01, 1 / np.linalg.inv(cor).diagonal())
    settings = {"jac": True, "bounds": [(0.005, 1)] * len(cor), "tol": 1e-12}
    return min(optimize.minimize(concentrated, start, **settings).fun for start in starts)


def test_clear_problems_get_one_start():
    assert (
        EFA(3).fit(Moments(sample_correlations(9, 3, 2000, 200), 2000)).n_starts == 1
    ).mean() > 0.97


def test_ipf_is_the_fixed_point_of_iterated_principal_factors(hs):
    reduced = hs.corr().to_numpy().copy()
    for _ in range(3000):
        values, vectors = np.linalg.eigh(reduced)
        np.fill_diagonal(reduced, vectors[:, -3:] ** 2 @ values[-3:])
    close(EFA(3, method="ipf").fit(hs).communalities, reduced.diagonal(), 1e-6)


def test_pca_is_the_leading_eigenvectors(hs):
    values, vectors = np.linalg.eigh(hs.corr())
    fit = EFA(3, method="pca", rotation=None).fit(hs)
    close(np.abs(fit.loadings), np.abs(vectors * np.sqrt(values))[:, :-4:-1], 1e-10)
    assert np.isnan(fit.chi_square)


def test_triads_recover_any_one_factor_population():
    loadings = np.array([0.8, -0.7, 0.6, 0.0, 0.5, 0.4])
    close(
        EFA(1, method="triads").fit(Moments(one_factor(loadings))).loadings[:, 0], loadings, 1e-12
    )
    with refuses("No real one-factor solution"):
        EFA(1, method="triads").fit(Moments([[1, 0.3, 0.3], [0.3, 1, -0.3], [0.3, -0.3, 1]]))


@pytest.mark.parametrize("method", ["ml", "minres", "ipf", "triads"])
def test_heywood_variable_is_flagged(method):
    fit = EFA(1, method=method).fit(HEYWOOD)
    assert fit.heywood.tolist() == [True, False, False]
    assert fit.converged
    assert "Heywood case: the uniqueness of 'x1'" in str(fit)


@pytest.mark.parametrize("method", ["pf", "pca"])
def test_heywood_variable_is_flagged_by_one_pass_methods(method):
    assert EFA(1, method=method).fit(Moments(one_factor([0.9999, 0.9995, 0.999]))).heywood.all()


@pytest.mark.parametrize("floor", [1e-6, 1e-4, 0.05])
def test_the_bound_can_be_moved(floor):
    moments = Moments(sample_correlations(9, 3, 50, 100, (0.3, 0.7)), 50)
    fits = EFA(3, rotation=None, min_uniqueness=floor).fit(moments)
    assert fits.uniquenesses.min() == floor
    dense = [
        dense_discrepancy(*one)
        for one in zip(moments.cov, fits.loadings, fits.uniquenesses, strict=True)
    ]
    close(fits.discrepancy, dense, 1e-7)


def test_an_oblique_loading_above_one_is_no_heywood_case():
    loadings = np.kron(np.eye(3), np.full((3, 1), 0.7))
    loadings[0] = 1.15, -0.5, 0
    fit = EFA(3, rotation=jaxfa.Rotation("target", target=loadings)).fit(
        Moments(jaxfa.Population(loadings, 0.65).cov, 500)
    )
    assert fit.loadings.max() > 1
    assert not fit.heywood.any()


def test_running_out_of_steps_is_reported(monkeypatch, hs):
    model = EFA(3, method="ipf", rotation=None, n_starts=1)
    expected = model.fit(hs)
    monkeypatch.setattr(scoring, "_MAX_STEPS", 3)
    monkeypatch.setattr(compiler, "programs", type(compiler.programs)())
    close(model.fit(hs).loadings, expected.loadings, 1e-6)  # the line search takes over
    monkeypatch.setattr(solver, "_MAX_STEPS", 3)
    monkeypatch.setattr(compiler, "programs", type(compiler.programs)())
    with pytest.warns(jaxfa.FitWarning, match="did not converge"):
        fit = model.fit(hs)
    assert fit.status == Status.NOT_CONVERGED
    assert not fit.converged


def test_degrees_of_freedom(hs):
    with refuses("negative degrees of freedom. 9 variables identify at most 5"):
        EFA(6).fit(hs)
    fit = EFA(1).fit(hs[["x4", "x5", "x6"]])
    assert fit.df == 0
    assert np.isnan([fit.p_value, fit.indices["rmsea"]]).all()


@pytest.mark.parametrize("method", ["ml", "minres", "pf"])
@pytest.mark.parametrize("rank", [0, 1, 2])
def test_spare_factors_are_zero_and_flagged(method, rank):
    loadings = np.kron(np.eye(3), [[0.8], [0.7], [0.6]]) * (np.arange(3) < rank)
    with pytest.warns(jaxfa.FitWarning, match="fewer factors"):
        fit = EFA(3, method=method).fit(Moments(jaxfa.Population(loadings).cov, 300))
    assert fit.status == Status.EMPTY_FACTORS
    assert (fit.loadings[:, rank:] == 0).all()
    close(fit.unrotated_loadings @ fit.rotation_matrix, fit.loadings, 1e-9)
    if method != "pf":
        close(fit.loadings @ match(fit.loadings, loadings), loadings, 1e-5)


def test_many_collinear_variables_keep_a_finite_test():
    cor = sample_correlations(250, 2, 2000, 1, (0.98, 0.99))[0]
    assert np.linalg.det(cor) == 0
    fit = EFA(2, rotation=None).fit(Moments(cor, 2000))
    close(fit.discrepancy, dense_discrepancy(cor, fit.loadings, fit.uniquenesses), 1e-7)
    assert 0.99 < fit.indices["cfi"] <= 1


def test_fit_statistics_follow_their_formulas_under_any_rotation(hs):
    for rotation in (None, "oblimin", "varimax"):
        fit = EFA(3, rotation=rotation).fit(hs)
        chi = (300 - 23 / 6 - 2) * fit.discrepancy
        baseline = -(300 - 23 / 6) * np.log(np.linalg.det(hs.corr()))
        residuals = (
            hs.corr()
            - fit.unrotated_loadings @ fit.unrotated_loadings.T
            - np.diag(fit.uniquenesses)
        )
        expected = {
            "rmsea": np.sqrt((chi - 12) / (12 * 300)),
            "cfi": 1 - (chi - 12) / (baseline - 36),
            "tli": (baseline / 36 - chi / 12) / (baseline / 36 - 1),
            "bic": chi - 12 * np.log(301),
            "srmr": np.sqrt((np.tril(residuals) ** 2).sum() / 45),
        }
        close(fit.chi_square, chi, 1e-10)
        close(fit.residuals, residuals, 1e-12)
        close([fit.indices[name] for name in expected], list(expected.values()), 1e-10)
        for limit, probability in (("lower", 0.95), ("upper", 0.05)):
            close(
                stats.ncx2.cdf(chi, 12, fit.indices[f"rmsea_ci_{limit}"] ** 2 * 12 * 300),
                probability,
                1e-6,
            )
    assert "Bartlett" in str(fit)


def test_results_print_convert_and_pickle(hs):
    stack = np.stack([hs[:200], hs[100:300]])
    fit, fits = EFA(3).fit(hs), EFA(3).fit(stack)
    results = [
        fit,
        fits,
        Moments.from_data(hs),
        Moments.from_data(stack),
        fit.scorer(),
        fits.scorer(),
    ]
    results += [jaxfa.rotate(one.unrotated_loadings) for one in (fit, fits)]
    for result in results:
        copy = pickle.loads(pickle.dumps(result))
        assert json.loads(json.dumps(copy.to_dict(), allow_nan=False)) == result.to_dict()
        assert repr(copy) == str(result)
        assert len(result.to_frame()) in (9, 18)
    assert fit.to_frame().loc["x5", "F1"] == fit.loadings[4, 0]
    assert fits.to_frame().loc[(1, "x5"), "uniqueness"] == fits.uniquenesses[1, 4]
