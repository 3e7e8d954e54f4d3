"""Generating values for the models that take every item: an EFA, and what builds on one."""

from collections.abc import Sequence

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.rotation import align
from jaxfa.data.moments import to_correlations
from jaxfa.data.table import positions_of
from jaxfa.experiments.simulation.margins import scored_moments
from jaxfa.experiments.simulation.population import Population
from jaxfa.models.efa.estimator import program_for
from jaxfa.models.estimator import Guide
from jaxfa.results.efa.fit import EFAFit


def _standardised(population: Population, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """Loadings, factor correlations and uniquenesses, over all values of the moderators."""
    mean, cov = population.joint_moments(latent=True)
    p, first = len(population.names), len(population.columns)
    loadings, uniquenesses = population.loadings, population.uniquenesses
    if (moderation := population.recipe.moderation) is not None:
        loadings = loadings + (mean[p:first] @ moderation.loading)[:, None] * (loadings != 0)
        uniquenesses = uniquenesses * sum(
            node.weight * np.exp(node.moderators @ moderation.log_residual_variance)
            for node in population.nodes(latent=True)
        )
    sd, items = np.sqrt(cov.diagonal()), positions_of(names, population.names)
    loadings = loadings * sd[first:] / sd[:p, None]
    measured = loadings.any(axis=0)  # a factor of the second order has no items of its own
    phi = to_correlations(cov[first:, first:])[np.ix_(measured, measured)]
    return loadings[items][:, measured], phi, (uniquenesses / sd[:p] ** 2)[items]


def aligned_efa(fit: EFAFit, population: Population) -> tuple[EFAFit, Arrays]:
    """Fitted factors take the places of the generating ones that they resemble most.

    Generating values are NaN for factors that the population lacks.
    """
    if population.is_bare or not set(fit.names) <= set(population.names):
        return fit, {}
    if population.groups:  # an EFA pools them, so no one group's values are true
        return aligned_efa(fit, population.groups[0])[0], {}
    loadings, phi, uniquenesses = _standardised(population, fit.names)
    freedom, k = program_for(fit.model, len(fit.names), Guide()).freedom, fit.model.n_factors
    turn, partners = align.pairing(fit.loadings, loadings, freedom)
    loadings = np.pad(loadings, ((0, 0), (0, k)), constant_values=np.nan)[:, partners]
    phi = np.pad(phi, (0, k), constant_values=np.nan)[np.ix_(partners, partners)]
    fit = fit.turned(turn)
    # A target may fix a factor's sign, and the population's factor is then reflected to agree.
    signs = np.where((fit.loadings * loadings).sum(axis=0) < 0, -1, 1)
    return fit, {
        "loadings": loadings * signs,
        "factor_correlation": phi * np.outer(signs, signs),
        "uniquenesses": uniquenesses,
    }


def omega_total(population: Population, names: Sequence[str]) -> Arrays:
    """The factors' share of the variance of the sum of standardised answers."""
    if population.is_bare or population.groups:
        return {}
    loadings, phi, _ = _standardised(population, names)
    common, cuts = loadings @ phi @ loadings.T, population.recipe.cuts
    if cuts is not None:
        if population.covariates or not population.is_normal:
            return {}
        # That share is the covariance with a parallel form: the same factors, and new errors.
        latent, p = to_correlations(population.latent_cov), len(common)
        both = np.block([[latent, common], [common, latent]])
        twice = scored_moments(np.zeros(2 * p), both, np.tile(cuts, 2))[1]
        common = to_correlations(twice)[:p, p:]
    return {"omega_total": np.asarray(common.sum() / to_correlations(population.cov).sum())}
