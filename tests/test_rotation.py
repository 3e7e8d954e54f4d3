import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

import jaxfa
from bench.common import sample_correlations
from jaxfa import EFA, Moments, Rotation, Status, rotate
from jaxfa.core.rotation import criteria
from jaxfa.core.rotation.criteria import CRITERIA
from tests.helpers import close, match, published, refuses

HS = np.array(
    next(case for case in published("rotation") if case["id"] == "hs-geomin")["unrotated"]
)
CLUSTERS = np.kron(np.eye(3), np.ones((3, 1)))
TARGET = np.where(CLUSTERS, np.nan, 0)
EVERY = [
    Rotation(name, oblique=oblique, target=TARGET if name == "target" else None)
    for name, criterion in CRITERIA.items()
    for oblique in criterion.oblique
]


@pytest.mark.parametrize("rotation", EVERY, ids=Rotation.describe)
def test_every_rotation_keeps_the_common_covariances_and_ignores_the_input_orientation(rotation):
    inputs = HS @ ortho_group.rvs(3, 4, random_state=0)
    rotated = rotate(inputs, rotation)
    assert (rotated.status == Status.CONVERGED).all()
    close(rotated.structure @ rotated.loadings.mT, inputs @ inputs.mT, 1e-10)
    close(inputs @ rotated.rotation_matrix, rotated.loadings, 1e-12)
    close(rotated.loadings[1:], rotated.loadings[:-1], 1e-5)
    assert (np.abs(rotated.factor_correlation - np.eye(3)).max() > 1e-3) == rotation.oblique


@given(
    st.integers(0, 10**6),
    st.sampled_from(["oblimin", "varimax", "promax"]),
    st.sampled_from([1e-4, 1, 100]),
)
def test_order_and_signs_follow_one_rule_at_any_scale(seed, name, scale):
    loadings = scale * np.random.default_rng(seed).uniform(-0.6, 0.6, (9, 3))
    rotated = rotate(loadings, name)
    variance = (rotated.structure * rotated.loadings).sum(axis=0)
    assert (np.diff(variance) <= 0).all()
    assert (rotated.loadings.sum(axis=0) > 0).all()
    close(rotated.loadings / scale, rotate(loadings / scale, name).loadings, 1e-5)
    close(
        rotated.structure @ rotated.loadings.T / scale**2, loadings @ loadings.T / scale**2, 1e-10
    )


def test_reflecting_a_factor_moves_everything_that_depends_on_it(hs):
    fit = EFA(3).fit(hs)
    reflected = EFA(3).fit(hs * np.where(hs.columns.isin(["x7", "x8", "x9"]), -1, 1))
    items, factors = np.repeat([1, 1, -1], 3)[:, None], np.array([1, 1, -1])
    close(reflected.loadings, items * fit.loadings * factors, 1e-6)
    close(reflected.structure, items * fit.structure * factors, 1e-6)
    close(reflected.factor_correlation, fit.factor_correlation * np.outer(factors, factors), 1e-6)
    close(reflected.unrotated_loadings @ reflected.rotation_matrix, reflected.loadings, 1e-12)
    close(reflected.scores(hs * items.T), fit.scores(hs) * factors, 1e-5)


def test_fields_of_an_oblique_fit_agree(hs):
    fit = EFA(3).fit(hs)
    close(fit.communalities, np.diag(fit.loadings @ fit.factor_correlation @ fit.loadings.T), 1e-14)
    close(fit.communalities + fit.uniquenesses, 1, 1e-6)
    close(fit.unrotated_loadings @ fit.rotation_matrix, fit.loadings, 1e-12)
    close(fit.unrotated_loadings, EFA(3, rotation=None).fit(hs).loadings, 1e-12)
    assert "Pattern" in str(fit)


@pytest.mark.parametrize("name", ["varimax", "oblimin", "geomin"])
def test_perfectly_balanced_loadings_are_no_trap(name):
    simple = 0.7 * CLUSTERS
    axes = np.linalg.qr(np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2.0]]).T)[0]
    found = rotate(simple @ axes, name).loadings
    close(found @ match(found, simple), simple, 1e-6)


@pytest.mark.usefixtures("optimised")
def test_geomin_finds_the_best_of_200_starts_on_over_factored_solutions():
    stack = sample_correlations(12, 3, 100, 300, (0.4, 0.7), seed=3)
    loadings = EFA(4, rotation=None, n_starts=1).fit(Moments(stack, 100)).loadings
    one, default, many = (
        rotate(loadings, Rotation("geomin", n_starts=n)).criterion for n in (1, "auto", 200)
    )
    assert (one > many + 1e-6).mean() > 0.03
    assert (default > many + 1e-6).mean() <= 0.01


@pytest.mark.parametrize("name", ["varimax", "promax"])
def test_kaiser_normalisation_survives_a_row_of_zeros(name):
    rotated = rotate(HS * (np.arange(9) > 0)[:, None], name)
    assert rotated.status == Status.CONVERGED
    assert not rotated.loadings[0].any()
    assert "Kaiser-normalised" in str(rotated)


def test_promax_as_psych_has_it(hs):
    """From psych 2.6.1: fa(hs, 3, fm = "ml", rotate = "promax"), whose varimax stops early."""
    theirs = np.array(
        [
            [0.15298, 0.01295, -0.11456, 0.84385, 0.89757, 0.80737, 0.04405, -0.04883, 0.00535],
            [0.03621, -0.11619, 0.02900, 0.00491, 0.00651, -0.01135, 0.74267, 0.72245, 0.47920],
            [0.60935, 0.52497, 0.70284, 0.00972, -0.08221, 0.06844, -0.21485, 0.04920, 0.33513],
        ]
    ).T
    fit = EFA(3, rotation="promax-psych").fit(hs)
    turn = match(fit.loadings, theirs)
    close(fit.loadings @ turn, theirs, 1e-3)
    phi = turn.T @ fit.factor_correlation @ turn
    close(phi[np.triu_indices(3, 1)], [0.25800, 0.39264, 0.34883], 1e-3)
    lengths = np.linalg.norm(HS, axis=1, keepdims=True)
    by_definition = lengths * rotate(HS / lengths, "promax").loadings
    found = rotate(HS, "promax-psych").loadings
    close(found @ match(found, by_definition), by_definition, 1e-6)


@pytest.mark.parametrize("pattern", [CLUSTERS, CLUSTERS > 0, CLUSTERS.astype(int).tolist()])
def test_a_target_of_zeros_and_ones_must_be_confirmed(pattern):
    with refuses("write NaN there.*literal_target=True"):
        Rotation("target", target=pattern)
    found = rotate(HS, Rotation("target", target=pattern, literal_target=True))
    close(found.criterion, ((found.loadings - CLUSTERS) ** 2).sum(), 1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rotation("geomin", literal_target=True), "does not apply"),
        (lambda: Rotation("promax-psych", normalize_target=False), "does not apply"),
        (lambda: Rotation("promax-psych", normalize=False), "does not apply"),
        (lambda: rotate(HS[:, :2], "bifactor"), "at least 3 factors"),
    ],
)
def test_a_choice_that_would_do_nothing_is_refused(call, message):
    with refuses(message):
        call()


def test_usual_choices_are_recorded(hs):
    assert [Rotation(name).normalize for name in ("varimax", "promax", "oblimin", "geomin")] == [
        True,
        True,
        False,
        False,
    ]
    recorded = EFA(3, rotation="promax").fit(hs).to_dict()["model"]["rotation"]
    assert recorded.items() >= {"power": 4, "normalize": True, "normalize_target": False}.items()


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("cf", {"kappa": 0.5}),
        ("oblimin", {"gamma": -1}),
        ("oblimin", {"normalize": True}),
        ("geomin", {"delta": 0.2}),
        ("promax", {"power": 2}),
        ("promax-psych", {"power": 2}),
        ("promax", {"normalize": False}),
        ("promax", {"normalize_target": True}),
    ],
)
def test_every_option_takes_effect(name, option):
    assert (
        np.abs(rotate(HS, Rotation(name, **option)).loadings - rotate(HS, name).loadings).max()
        > 0.002
    )


@pytest.mark.parametrize(("name", "kappa"), [("equamax", 3 / 18), ("parsimax", 2 / 10)])
def test_kappa_comes_from_the_shape(name, kappa):
    close(
        rotate(HS, name).loadings,
        rotate(HS, Rotation("cf", kappa=kappa, oblique=False)).loadings,
        1e-9,
    )


@pytest.mark.parametrize("n_starts", [1, "auto"])
def test_a_target_keeps_its_order_and_signs_and_free_cells_are_not_zeros(n_starts):
    for order in ([0, 1, 2], [2, 0, 1]):
        found = rotate(HS, Rotation("target", target=TARGET[:, order], n_starts=n_starts)).loadings
        assert (found.argmax(axis=1) == CLUSTERS[:, order].argmax(axis=1)).all()
    stated = rotate(HS, Rotation("target", target=CLUSTERS * [1, -1, 1], n_starts=n_starts))
    assert (stated.loadings[3:6, 1] < -0.5).all()
    close(stated.criterion, ((stated.loadings - CLUSTERS * [1, -1, 1]) ** 2).sum(), 1e-10)
    with refuses("target is 9 x 2"):
        rotate(HS, Rotation("target", target=TARGET[:, :2]))


@pytest.mark.parametrize("criterion", criteria.NUMPY_GRADIENTS, ids=lambda one: one.__name__)
def test_gradients_in_closed_form_are_those_of_jax(criterion):
    parameter = TARGET.T if criterion is criteria.target else 0.3
    with jax.enable_x64(True):
        expected = jax.grad(criterion)(HS.T, parameter)
    close(criteria.gradient(criterion, HS.T, parameter), expected, 1e-14)


def test_a_target_whose_labels_are_in_another_order_is_refused(hs):
    loadings, target = pd.DataFrame(HS, hs.columns), pd.DataFrame(TARGET, hs.columns)
    plain = rotate(HS, Rotation("target", target=TARGET))
    close(rotate(loadings, Rotation("target", target=target)).loadings, plain.loadings, 0)
    with refuses("order of the variables"):
        rotate(loadings, Rotation("target", target=target[::-1]))


def test_one_factor_is_left_alone(hs):
    fit = EFA(1, rotation="promax").fit(hs[["x4", "x5", "x6"]])
    assert fit.loadings.shape == (3, 1)
    assert fit.factor_correlation.tolist() == [[1]]
    close(fit.loadings, fit.unrotated_loadings, 1e-14)
    close(rotate(-fit.loadings, "geomin").loadings, fit.loadings, 0)


def test_collapse_is_flagged_apart_from_extraction(hs):
    with pytest.warns(jaxfa.FitWarning, match="merged"):
        fit = EFA(3, rotation=Rotation("oblimin", gamma=1)).fit(hs)
    assert fit.status == Status.FACTORS_COLLAPSED
    assert not fit.converged
    close(fit.uniquenesses, EFA(3).fit(hs).uniquenesses, 0)


def test_a_criterion_that_cannot_be_minimised_is_flagged():
    with pytest.warns(jaxfa.FitWarning, match="rotation did not converge"):
        assert (
            rotate(HS, lambda loadings: jnp.log(-(loadings**2).sum())).status
            == Status.ROTATION_NOT_CONVERGED
        )


def test_users_criterion_takes_the_same_route_and_sees_changed_variables(hs):
    def geomin(loadings):
        return 1e-6 * jnp.prod(loadings**2 + delta, axis=1) ** (1 / 3) @ jnp.ones(9)

    for delta in (0.01, 0.3):
        close(
            rotate(HS, geomin).loadings, rotate(HS, Rotation("geomin", delta=delta)).loadings, 1e-6
        )
    fit = EFA(3, rotation=geomin).fit(hs)
    runs = jaxfa.monte_carlo(fit.model, jaxfa.Population.simple(3, 3), 300, 5, seed=0)
    for result in (fit, runs):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_users_criterion_may_call_lapack_and_may_fix_the_order():
    def bentler(loadings):
        cross = (loadings**2).T @ loadings**2
        return (
            jnp.log(jnp.diag(cross)).sum() - 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(cross))).sum()
        )

    close(rotate(HS, bentler).loadings, rotate(HS, "bentler").loadings, 1e-6)
    wanted = CLUSTERS[:, ::-1] * [1, -1, 1]
    own = rotate(HS, lambda loadings: ((loadings - wanted) ** 2).sum())
    close(own.loadings, rotate(HS, Rotation("target", target=wanted)).loadings, 1e-6)


def test_bad_loadings_and_criteria():
    with refuses("to one number"):
        rotate(HS, lambda loadings: loadings**2)
    with refuses("no more factors than variables"):
        rotate(HS.T)
    with refuses("NaN"):
        rotate(HS * np.nan)
    with pytest.warns(jaxfa.FitWarning, match="1 of 2"):
        rotated = rotate([HS * np.inf, HS])
    assert rotated.status.tolist() == [Status.NOT_FINITE, Status.CONVERGED]
    close(rotated.loadings, [HS * np.nan, rotate(HS).loadings], 1e-12)
