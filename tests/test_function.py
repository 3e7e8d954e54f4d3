"""Fits, rotations and draws inside a user's own `jit`, `vmap` and `grad`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfa
from bench.common import sample_correlations
from jaxfa import EFA, Moments, Population, Rotation, Status
from jaxfa.core.rotation.criteria import CRITERIA
from tests.helpers import REFERENCE, close, dense_discrepancy, one_factor, refuses

pytestmark = pytest.mark.filterwarnings("ignore::jaxfa.FitWarning")

RNG = np.random.default_rng(0)
UNITS = np.outer(*[np.linspace(0.5, 3, 9)] * 2)
COVS = sample_correlations(9, 3, 300, 4)[:3] * UNITS
FIELDS = ("loadings", "factor_correlation", "uniquenesses", "implied", "discrepancy", "chi_square")
TARGET = np.where(np.kron(np.eye(3), np.ones((3, 1))), np.nan, 0)
# Criteria whose function, of the same kind of rotation, is differentiated in another case.
COVERED = ("target", "geomin", "oblimin", "quartimin", "promax", "quartimax", "parsimax")


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def quickly_compiled(function):
    """These tests are about answers, and unoptimised code compiles three times as soon."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def with_slopes(function, points, direction):
    """The values at `points`, with their derivatives along `direction`, from one program."""
    along = quickly_compiled(jax.vmap(lambda point: jax.jvp(function, (point,), (direction,))))
    step = 1e-3
    stack = np.concatenate([points + shift * step * direction for shift in (0, 1, -1, 2, -2)])
    values, slopes = jax.tree.map(lambda x: x.reshape(5, len(points), *x.shape[1:]), along(stack))

    def differences(x):
        return (8 * (x[1] - x[2]) - (x[3] - x[4])) / (12 * step)

    first = functools.partial(jax.tree.map, lambda x: x[0])
    return first(values), first(slopes), jax.tree.map(differences, values)


def check(model, covs, n_obs=300):
    p = covs.shape[-1]
    estimate, direction = model.function(p), RNG.normal(size=(p, p)) / p
    found, slopes, differences = with_slopes(
        lambda cov: estimate(cov, n_obs), covs, direction + direction.T
    )
    fits = [model.fit(Moments(cov, n_obs)) for cov in covs]  # a batch would compile far more
    assert found.status.tolist() == [fit.status for fit in fits]
    for name in FIELDS:
        scale = n_obs if name == "chi_square" else 1
        expected = [getattr(fit, name) for fit in fits]
        close(getattr(found, name), expected, 1e-6 * scale)
        # The solver's 1e-7, over the step of the differences.
        if np.isfinite(expected).all():
            close(getattr(slopes, name), getattr(differences, name), 2e-4 * scale)
    assert np.abs(slopes.loadings).max() > 0.01
    return found


@pytest.mark.parametrize(
    ("method", "rotation"), [("ml", "oblimin"), ("minres", None), ("pf", "promax"), ("pca", None)]
)
def test_a_function_equals_the_fit_and_has_the_derivatives_of_finite_differences(method, rotation):
    # A search triples the code to compile, and is the same for every method.
    check(EFA(3, method=method, rotation=rotation, n_starts="auto" if method == "ml" else 1), COVS)


def test_triads():
    check(EFA(1, method="triads", n_starts=1), sample_correlations(4, 1, 300, 3))


def test_a_uniqueness_at_its_bound_stays_there():
    heywood = np.array([[[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]]])
    assert check(EFA(1, min_uniqueness=1e-4, n_starts=1), heywood).uniquenesses[0, 0] == 1e-4


def test_components_have_derivatives_at_tied_eigenvalues():
    tied = np.kron(np.eye(3), one_factor([0.8, 0.7, 0.6]))[None]
    check(EFA(3, method="pca", rotation=Rotation("target", target=TARGET, n_starts=1)), tied)


def test_a_smoothed_matrix():
    indefinite = np.array([[[1, 0.9, 0.9], [0.9, 1, 0.4], [0.9, 0.4, 1]]])
    assert np.isnan(
        check(EFA(1, method="minres", smooth=True, n_starts=1), indefinite).chi_square
    ).all()


@pytest.mark.parametrize(
    "rotation",
    [
        *(Rotation(name, n_starts=1) for name in CRITERIA if name not in COVERED),
        Rotation("target", target=TARGET, oblique=False, n_starts=1),
        Rotation("geomin", normalize=True, n_starts=3),
        lambda loadings: jnp.sum(jnp.sqrt(loadings**2 + 0.01)),
    ],
    ids=lambda rotation: getattr(rotation, "name", "own"),
)
def test_every_rotation_equals_the_batch_and_has_its_derivatives(rotation):
    unrotated = np.stack([EFA(3, rotation=None).fit(Moments(cov, 300)).loadings for cov in COVS])
    found, slopes, differences = with_slopes(
        lambda loadings: jaxfa.core.rotate(loadings, rotation),
        unrotated,
        np.random.default_rng(0).normal(size=(9, 3)) / 9,  # the same whichever tests ran before
    )
    expected = jaxfa.rotate(unrotated, rotation)
    assert (found.status == Status.CONVERGED).all()
    for name in ("loadings", "factor_correlation", "rotation_matrix", "criterion"):
        close(getattr(found, name), getattr(expected, name), 1e-6)
        if np.isfinite(getattr(found, name)).all():
            close(getattr(slopes, name), getattr(differences, name), 2e-4)


def test_hard_problems_and_bad_members_get_what_a_fit_gives_them():
    hard = np.load(REFERENCE / "hard_ml.npz")
    stack, n_obs = hard["a_cor"].copy(), np.full(70, hard["a_n"])
    stack[0, 1, 2], stack[1], n_obs[3] = np.nan, 1, 9
    stack[2] = np.kron(np.eye(3), one_factor([0.8, 0.7, 0.6]))
    stack[2, 6:, 6:] = np.eye(3)
    model = EFA(3, rotation="geomin")
    twice_mapped = jax.vmap(jax.vmap(model.function([f"x{i}" for i in range(9)])))
    found = quickly_compiled(twice_mapped)(stack.reshape(2, 35, 9, 9), n_obs.reshape(2, 35))
    found, fits = jax.tree.map(np.concatenate, found), model.fit(Moments(stack, n_obs))
    assert found.status[:4].tolist() == [10, 14, Status.EMPTY_FACTORS, 13]
    assert (found.status == fits.status).all()
    assert (found.n_starts == fits.n_starts).all()
    assert (found.discrepancy[4:] < hard["a_best"][4:] + 1e-6).all()
    for name in FIELDS:
        close(getattr(found, name), getattr(fits, name), 1e-5)


def test_reverse_mode_and_second_derivatives():
    estimate, cov = (
        EFA(1, rotation=None, n_starts=1).function(4),
        sample_correlations(4, 1, 100, 1)[0] * UNITS[:4, :4],
    )
    direction = np.add.outer(*[RNG.normal(size=4) / 4] * 2)

    def misfit(cov):
        return estimate(cov, 100).discrepancy

    def everything(cov):
        slope, curvature = jax.jvp(jax.grad(misfit), (cov,), (direction,))
        return slope, curvature, estimate(cov, 100).implied

    compiled = quickly_compiled(everything)
    slope, curvature, implied = compiled(cov)
    sigma = implied * np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    close(slope, np.linalg.inv(sigma) - np.linalg.inv(cov), 1e-6)  # the envelope theorem
    up, down = (compiled(cov + shift * direction)[0] for shift in (1e-3, -1e-3))
    close(curvature, (up - down) / 2e-3, 2e-4)


def test_the_textbook_discrepancy_in_any_units():
    loadings, psi = RNG.uniform(0.2, 1, (9, 2)), RNG.uniform(0.5, 4, 9)
    sigma = loadings @ loadings.T + np.diag(psi)
    value, (by_sigma, by_cov) = jax.value_and_grad(jaxfa.core.ml_discrepancy, (0, 1))(
        sigma, COVS[0]
    )
    inverse = np.linalg.inv(sigma)
    close(value, dense_discrepancy(COVS[0], loadings, psi), 1e-12)
    close(by_sigma, inverse - inverse @ COVS[0] @ inverse, 1e-12)
    close(by_cov, inverse - np.linalg.inv(COVS[0]), 1e-11)
    assert np.isnan(jaxfa.core.ml_discrepancy(-sigma, COVS[0]))


@pytest.mark.parametrize(
    "options",
    [{}, {"skewness": 1, "kurtosis": 2}, {"thresholds": [-1, 0, 1], "missing_rate": 0.1}],
)
def test_a_populations_function_draws_its_rows(options):
    population = Population([0.8, 0.7, -0.6], **options)
    keys = jax.random.split(jax.random.key(0), 2000)
    samples = np.asarray(jax.jit(jax.vmap(population.function(70)))(keys))
    rows = np.ma.masked_invalid(samples.reshape(-1, 3))
    assert samples.shape == (2000, 70, 3)
    close(np.ma.cov(rows.T), population.cov, 0.02)
    close(rows.mask.mean(), options.get("missing_rate", 0), 0.003)
    close(stats.mstats.skew(rows), options.get("skewness", 0), 0.05)
    assert abs(np.ma.corrcoef(rows[::70, 0], rows[64::70, 0])[0, 1]) < 0.08


def test_without_float64_everything_raises():
    calls = [
        lambda: jax.jit(EFA(3).function(9))(COVS[0], 300),
        lambda: Population([0.8, 0.7]).function(10)(jax.random.key(0)),
        lambda: jaxfa.core.rotate(np.eye(3)),
        lambda: jaxfa.core.ml_discrepancy(np.eye(3), np.eye(3)),
    ]
    for call in calls:
        with jax.enable_x64(False), refuses("enable_x64"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EFA(6).function(9), "Too many factors"),
        (lambda: EFA(1).function("abc"), "list of names"),
        (lambda: EFA(1).function(4.5), "whole number"),
        (lambda: EFA(3).function(9)(COVS, 300), r"cov has the shape \(3, 9, 9\).*jax.vmap"),
        (lambda: EFA(3).function(9)(COVS[0], [300, 200]), "n_obs has the shape"),
        (lambda: EFA(3).function(9)(COVS[0], 300, np.zeros(8)), "mean has the shape"),
        (lambda: jaxfa.Retention().function(9), "no form as a JAX function"),
        (lambda: jaxfa.core.rotate(np.ones((2, 3))), "no more factors"),
        (lambda: jaxfa.core.solution_of(jnp.sum, np.zeros(2)), "2 numbers, but there are 1"),
        (lambda: jaxfa.core.ml_discrepancy(np.eye(2), np.eye(3)), "of one size"),
    ],
)
def test_mistakes_are_named(call, message):
    with refuses(message):
        call()
