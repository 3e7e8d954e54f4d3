"""An exploratory factor analysis as a pure function that JAX can map and differentiate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.core.efa import analysis, closed_form, discrepancy
from jaxfa.core.efa.discrepancy import LEAST_SQUARES, Objective
from jaxfa.core.efa.extraction import Extraction, Extractor
from jaxfa.core.implicit import solution_of
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.small import inverse_and_logdet
from jaxfa.core.rotation.function import differentiable_rotation
from jaxfa.core.screen import correlations, screen, smooth
from jaxfa.core.traced import TracedRunner


class EFASolution(NamedTuple):
    """The result of the function that `EFA.function` makes, as a named tuple of JAX arrays.

    Attributes:
        loadings, factor_correlation, uniquenesses, implied, discrepancy, chi_square, status,
            n_starts, n_optima: As in an `EFAFit`.
    """

    loadings: Tensor
    factor_correlation: Tensor
    uniquenesses: Tensor
    implied: Tensor
    discrepancy: Tensor
    chi_square: Tensor
    status: Tensor
    n_starts: Tensor
    n_optima: Tensor


def solve(program: analysis.EFAProgram, cov: jax.Array, n_obs: jax.Array) -> EFASolution:
    """The stages of `program`, each followed by the derivative of its solution."""
    run = TracedRunner()
    covariances, smoothed = smooth(cov) if program.smooths else (cov, None)
    data = screen(lax.stop_gradient(covariances), lax.stop_gradient(n_obs))
    found, findings = program.extract(run, data)
    found = _differentiable(program.extract, found, jnp.asarray(correlations(covariances)))
    rotated = None
    if program.rotate is not None:
        rotated = differentiable_rotation(program.rotate, found.loadings, found.solved)
    data = data._replace(n_obs=n_obs)
    estimate = program.conclude(run, data, found, findings, rotated, jnp.array(True), smoothed)
    return EFASolution(
        *estimate[:3],
        analysis.implied(estimate),
        estimate.discrepancy,
        analysis.chi_square(estimate, has_test=program.extract.method != "pca"),
        estimate.status,
        estimate.n_starts,
        estimate.n_optima,
    )


def _differentiable(extract: Extractor, found: Extraction, cor: jax.Array) -> Extraction:
    loadings, psi = jnp.asarray(found.loadings), jnp.asarray(found.uniquenesses)
    if extract.method == "triads":
        loadings = jnp.asarray(closed_form.triads(cor, 1))
    elif extract.method in closed_form.METHODS:
        # The leading axes are the least-squares fit with no uniquenesses. Unlike the eigenvectors
        # themselves, that has a derivative where two of their eigenvalues are tied.
        matrix = closed_form.reduced(cor) if extract.method == "pf" else cor
        loadings = _minimum(LEAST_SQUARES, (loadings, 0 * psi), jnp.ones(len(psi), bool), matrix)[0]
    else:
        loadings, psi = _minimum(extract.objective, (loadings, psi), psi <= extract.floor, cor)
    if extract.method in closed_form.METHODS:
        psi = 1 - (loadings**2).sum(0)
    misfit = discrepancy.maximum_likelihood(loadings, psi, cor)[0] - inverse_and_logdet(cor)[1]
    misfit = jnp.asarray(found.discrepancy) + (
        misfit - lax.stop_gradient(misfit)
    )  # keeps the solver's digits
    return found._replace(loadings=loadings, uniquenesses=psi, discrepancy=misfit)


def _minimum(
    objective: Objective, point: tuple[jax.Array, jax.Array], held: jax.Array, cor: Tensor
) -> tuple[jax.Array, jax.Array]:
    """The minimum at `point`, as a function of `cor`. Empty factors and `held` stay as they are."""
    found, bounds = point
    empty = (found == 0).all(1, keepdims=True)

    def penalised(point: tuple[jax.Array, jax.Array]) -> Tensor:
        """Every rotation of a minimum is one too; the penalty picks the nearest to that found."""
        cross = point[0] @ found.T
        return objective(*point, cor)[0] + (np.tri(len(found)) * (cross - cross.T) ** 2).sum()

    def conditions(point: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_loadings, by_psi = jax.grad(penalised)(point)
        return jnp.where(empty, point[0], by_loadings), jnp.where(held, point[1] - bounds, by_psi)

    return solution_of(conditions, point)
