"""The fast building blocks against plain NumPy and plain autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from bench.common import sample_correlations
from jaxfa import Rotation
from jaxfa.core.batch_last import batch_last
from jaxfa.core.efa import discrepancy, scoring
from jaxfa.core.efa.extraction import Extractor
from jaxfa.core.efa.solver import CEILING, Starting, scoring_direction
from jaxfa.core.numerics import small
from jaxfa.core.numerics.assignment import best_assignment
from jaxfa.core.pivoting import pivoted_basis
from jaxfa.core.precision import float64
from jaxfa.core.rotation.criteria import CRITERIA
from jaxfa.core.rotation.rotator import Rotator
from tests.helpers import close, dense_discrepancy

RNG = np.random.default_rng(0)
COR = sample_correlations(9, 3, 100, 4)


@pytest.fixture(autouse=True)
def in_float64():
    with float64():
        yield


def dense_least_squares(cor, loadings, uniquenesses, xp):
    return (((cor - loadings @ loadings.T - xp.diag(uniquenesses)) ** 2).sum() - (cor**2).sum()) / 2


@pytest.mark.parametrize("likelihood", [True, False])
def test_low_rank_discrepancy_and_its_derivatives_equal_the_dense_ones(likelihood):
    def fast(x):
        function = discrepancy.maximum_likelihood if likelihood else discrepancy.least_squares
        return function(x[:3], x[3], cov)[0] - likelihood * np.linalg.slogdet(cov)[1]

    def dense(x):
        return (dense_discrepancy if likelihood else dense_least_squares)(cov, x[:3].T, x[3], jnp)

    cov = COR[0] * np.outer(*[np.linspace(0.5, 2, 9)] * 2)
    x = RNG.uniform(0.1, 0.8, (4, 9))
    for derive in (lambda f: f, jax.grad, jax.hessian):
        close(jax.jit(derive(fast))(x), jax.jit(derive(dense))(x), 1e-8)


def test_small_inverse_under_nested_vmap():
    stack = COR.reshape(2, 2, 9, 9)
    inverse, logdet = jax.vmap(jax.vmap(small.inverse_and_logdet))(stack)
    close(inverse, np.linalg.inv(stack), 1e-12)
    close(logdet, np.linalg.slogdet(stack)[1], 1e-12)


@pytest.mark.parametrize("rank", [0, 2, 4])
def test_pivoted_basis_is_orthonormal_at_any_rank(rank):
    basis = pivoted_basis(jnp.array(RNG.normal(size=(4, 9)) * (np.arange(4) < rank)[:, None]))
    close(basis @ basis.T, np.eye(4), 1e-12)


@pytest.mark.parametrize("chained", [False, True])
def test_batch_last_equals_vmap(chained):
    def function(matrix, vector, shared):
        mixed = jnp.sort(matrix, axis=1) @ shared.T + jnp.stack([vector[0], jnp.float64(2)])
        looped = jax.lax.fori_loop(0, 3, lambda i, x: x + vector[i], mixed)
        return jnp.where(mixed > 0, looped, vector @ vector), jax.nn.relu(vector)[::-1], jnp.ones(2)

    matrices = RNG.normal(size=(3, 4, 5))
    vectors = RNG.normal(size=(4, 5))
    shared = RNG.normal(size=(2, 4))
    expected = jax.vmap(function, (-1, -1, None), -1)(matrices, vectors, shared)
    for found, wanted in zip(
        batch_last(function, chained)(matrices, vectors, shared), expected, strict=True
    ):
        close(found, wanted, 1e-14)


def check_layouts(function, *arguments):
    """The arguments have a batch axis last, but for the final one, which is shared."""

    def three_ways(*arguments):
        plain = jax.vmap(function, (*[-1] * (len(arguments) - 1), None), -1)
        ways = plain, batch_last(function), batch_last(function, chained=True)
        return [way(*arguments) for way in ways]

    unoptimised = {"xla_backend_optimization_level": 0}
    expected, *others = jax.jit(three_ways, compiler_options=unoptimised)(*arguments)
    for found in others:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-12), found, expected)


@pytest.mark.parametrize("name", ["scoring", "solver", "oblimin", "varimax"])
def test_batch_last_equals_vmap_on_a_step_of_every_solver(name):
    if name in CRITERIA:
        rotator = Rotator(Rotation(name), 9, 3)
        solver, data, settings = rotator.solver, RNG.normal(size=(3, 3, 9)) / 3, rotator.settings
    else:
        extract = Extractor("ml", 3, "auto", 0.005)
        starting = jax.vmap(lambda guess: Starting.at(guess, 3))(np.zeros((3, 4, 9)))
        solver, data, settings = getattr(extract, name), (COR[:3], starting), extract._settings(9)
    begin = jax.vmap(lambda one, settings: solver.init(one, 0, settings), (0, None), -1)
    constants, state = jax.jit(begin)(data, settings)
    check_layouts(solver.step, state, constants, settings)


def test_batch_last_equals_vmap_on_the_gradient_of_every_criterion_and_of_least_squares():
    target = np.where(RNG.random((3, 9)) < 0.4, np.nan, 0)

    def gradients(loadings, cor, _):
        found = [jax.grad(discrepancy.LEAST_SQUARES, has_aux=True)(loadings, cor[0], cor)]
        for function in dict.fromkeys(criterion.function for criterion in CRITERIA.values()):
            parameter = target if function is CRITERIA["target"].function else 0.3
            found.append(jax.value_and_grad(function)(loadings, parameter))
        return found

    check_layouts(gradients, RNG.uniform(-0.5, 0.5, (3, 9, 4)), COR.T, None)


@pytest.mark.parametrize("likelihood", [True, False])
def test_scoring_in_closed_form_follows_the_gradient_that_jax_finds(likelihood):
    def both(point, cor):
        gradient, sizes = jax.grad(discrepancy.Objective(likelihood), (0, 1), True)(*point, cor)
        expected = scoring_direction(point, gradient, sizes, likelihood, (0.005, CEILING))
        return scoring.direction(point, cor, likelihood, 0.005), expected, gradient

    clusters = 0.6 * np.kron(np.eye(3), np.ones(3))
    point = clusters + RNG.normal(0, 0.1, (4, 3, 9)), RNG.uniform(0.4, 0.7, (4, 9))
    found, expected, gradient = jax.jit(jax.vmap(both))(point, COR)
    close(found[1], expected[1], 1e-3)  # the other is damped by 1e-4
    assert ((found[0] * gradient[0]).sum((1, 2)) + (found[1] * gradient[1]).sum(1) < 0).all()


ASSIGN = jax.jit(jax.vmap(best_assignment))


@given(st.integers(0, 2**32), st.sampled_from([1, 2, 6]), st.sampled_from([2, 1000]))
def test_the_best_assignment_gains_as_much_as_scipys(seed, k, levels):
    gains = (
        np.random.default_rng(seed).integers(0, levels, (8, k, k)) - 0.5
    )  # with ties, or without
    with float64():
        traced = np.asarray(ASSIGN(gains))
    for gain, chosen in zip(gains, traced, strict=True):
        assert (chosen == best_assignment(gain)).all()
        assert (chosen.sum(axis=0) == 1).all() and (chosen.sum(axis=1) == 1).all()
        assert gain[chosen].sum() == gain[linear_sum_assignment(-gain)].sum()
