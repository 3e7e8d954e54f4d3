"""Data without sampling error, to which a model is fitted to find what it estimates."""

from collections.abc import Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.draws import rows_given
from jaxfa.data.answers import Answers, answers_of
from jaxfa.data.moments import Moments, to_correlations
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows
from jaxfa.data.syntax.products import multiplied
from jaxfa.data.table import Table, positions_of
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation import ordinal_rows
from jaxfa.experiments.simulation.margins import is_rising
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.recipe import QUASI_ROWS, quasi_random_rows
from jaxfa.experiments.simulation.source import template_of, with_design
from jaxfa.models.model import Data, Model

ENDLESS = 10**12  # rows, so that N and N - 1 are the same
_MOST_CELLS = 2**24


def ideal_data(population: Population, model: Model, n_obs: int, execution: Execution) -> Data:
    """The population's complete data, in the form that `model` takes."""
    template, reduction = template_of(model, population), model.reduction
    if reduction is not None:  # the population is what a design's weights restore
        template = template.select(reduction.variables(template.names))
        reduction = Reduction(reduction.missing, reduction.correlation)
    # The moments of a product that is not drawn depend on more than the population's covariances.
    is_linear = all(len(multiplied(name, population.columns)) == 1 for name in template.names)
    if (
        is_linear
        and reduction is not None
        and (exact := _exact_moments(population, reduction, n_obs))
    ):
        return Data(None, exact.select(template.names))
    items = [x for x in template.names if x in population.names and x not in model.design.names]
    coded = [name for name in items if name in template.levels]
    found = None
    if _weighs_by_kurtosis(model) or not (is_linear or coded):
        found = _quasi_random_rows(population, exact=True)
    elif reduction is None and not coded:
        found = _rows_with_exact_moments(population)
    elif _are_cut_normals(population, items) and (reduction is not None or coded == items):
        # WLSMV and correlations see only the tables of pairs, and MNLFA sees whole patterns.
        pairs_suffice = reduction is not None or getattr(model, "method", None) is not None
        grouped_by_item = getattr(model, "group", None) in items
        found = _ordinal_rows(population, items, pairs_suffice and not grouped_by_item)
    rows, weights = found or _quasi_random_rows(population)
    table = with_design(Table(rows, population.columns), model)
    table = model.table(table, population.covariates, template.levels)
    if reduction is None:
        return Data(table, None, weights)
    table = table.select(template.names)
    weighted = Rows(slice(0, 1), table.values[None], weights)
    reduced = execution.once(lambda worker: reduction(worker, weighted, table.names), len(items))
    (cov,), (mean,) = reduced["cov"], reduced["mean"]
    return Data(None, _of_ranks(cov, n_obs, mean, table.names, reduction, weighted))


def _are_cut_normals(population: Population, items: Sequence[str]) -> bool:
    are_ordinal = population.recipe.is_ordinal[positions_of(items, population.names)]
    recipes = (group.recipe for group in population.groups or [population])
    return bool(are_ordinal.all()) and all(recipe.has_normal_responses for recipe in recipes)


def _weighs_by_kurtosis(model: Model) -> bool:
    """Whether the estimator's weights depend on fourth moments, as those of WLS do."""
    method = getattr(model, "method", None)
    weighting = getattr(getattr(method, "discrepancy", None), "weighting", "unit")
    return weighting != "unit" and not getattr(model, "ordered", ())


def _quasi_random_rows(population: Population, exact: bool = False) -> tuple[Array, Array | None]:
    """Rows and their weights. With `exact`, they have the population's means and covariances."""
    rows = [quasi_random_rows(group.recipe) for group in population.groups or [population]]
    if exact and population.recipe.moderation is None:
        for own, group in zip(rows, population.groups or [population], strict=True):
            mean, cov = group.joint_moments()
            own[:] = rows_given(own, cov[: own.shape[1], : own.shape[1]], mean[: own.shape[1]])
    if not population.groups:
        return rows[0], None
    labels, weights = (
        np.repeat(part, QUASI_ROWS)
        for part in (1.0 + np.arange(len(rows)), population.group_shares)
    )
    return np.column_stack([np.vstack(rows), labels]), weights[None] * len(rows)


def _of_ranks(
    cov: Array,
    n_obs: int,
    mean: Array,
    names: tuple[str, ...],
    reduction: Reduction,
    rows: Rows,
    raw_cov: Array | None = None,
) -> Moments:
    """`Moments` of polychoric or rank correlations, with what they need of the answers.

    If `raw_cov` is given, only the margins of `rows` need to be right.
    """
    answers = Answers(*(part[0] for part in answers_of(rows, reduction).values()))
    answers = answers if raw_cov is None else answers._replace(raw_cov=raw_cov)
    return Moments(cov, n_obs, mean, names, testable=False, reduction=reduction, answers=answers)


def _rows_with_exact_margins(population: Population) -> Rows:
    from scipy.special import ndtr

    recipe = population.recipe
    edges = np.linspace(-7, 7, 1401)
    if recipe.cuts is not None:
        edges = np.union1d([-7, 7], recipe.cuts[np.isfinite(recipe.cuts)])
    middles = np.tile((edges[:-1] + edges[1:])[:, None] / 2, len(population.names))
    return Rows(slice(0, 1), recipe.margins(middles)[None], ENDLESS * np.diff(ndtr(edges))[None])


def _exact_moments(population: Population, reduction: Reduction, n_obs: int) -> Moments | None:
    """The matrix that `reduction` estimates, or `None` if it has no closed form."""
    recipe, size = population.recipe, len(population.columns)
    mean, cov = population.joint_moments()
    if reduction.correlation == "pearson":
        return Moments(cov[:size, :size], n_obs, mean[:size], population.columns)
    if population.covariates:
        return None
    if reduction.correlation == "polychoric" and _are_cut_normals(population, population.names):
        cor = to_correlations(recipe.root @ recipe.root.T)
    elif reduction.correlation == "spearman" and _has_normal_ranks(population):
        cor = 6 / np.pi * np.arcsin(recipe.root @ recipe.root.T / 2)
    else:
        return None
    sd, margins = np.sqrt(cov.diagonal()[:size]), _rows_with_exact_margins(population)
    scaled = cor * np.outer(sd, sd)
    return _of_ranks(
        scaled, n_obs, mean[:size], population.names, reduction, margins, population.cov
    )


def _has_normal_ranks(population: Population) -> bool:
    """Whether each item is an increasing function of a normal variable."""
    recipe = population.recipe
    rising = recipe.polynomials is not None and bool(is_rising(recipe.polynomials).all())
    return recipe.cuts is None and (rising or recipe.has_normal_responses)


def _rows_with_exact_moments(population: Population) -> tuple[Array, Array]:
    """Weighted rows with the exact means and covariances, at each value of the moderators."""
    p, rows, weights = len(population.names), [], []
    for weight, moderators, mean, cov in population.nodes():
        values, vectors = np.linalg.eigh(to_correlations(cov[:p, :p]))
        steps = (vectors * np.sqrt(p * values.clip(0))).T * np.sqrt(cov.diagonal()[:p])
        items = mean[:p] + np.vstack([steps, -steps])
        rows.append(np.hstack([items, np.tile(moderators, (2 * p, 1))]))
        weights.append(np.full(2 * p, weight * ENDLESS / (2 * p)))
    return np.vstack(rows), np.concatenate(weights)[None]


def _ordinal_rows(
    population: Population, items: Sequence[str], pairs_suffice: bool
) -> tuple[Array, Array] | None:
    """Weighted rows with the exact distribution of these ordinal items, if they are few enough."""
    chosen, groups = positions_of(items, population.names), population.groups or [population]
    find, most_rows = ordinal_rows.of_patterns, 2 * QUASI_ROWS
    if pairs_suffice:
        find, most_rows = ordinal_rows.of_pairs, _MOST_CELLS // len(population.columns)
    parts = []
    for number, (group, share) in enumerate(zip(groups, population.group_shares, strict=True), 1):
        if (own := find(group, chosen, most_rows // len(groups))) is None:
            return None
        for moderators, codes, shares in own:
            covariates = np.array([number]) if population.groups else moderators
            parts.append((covariates, codes, shares * share))
    rows, weights = [], []
    for moderators, codes, shares in parts:
        rows.append(np.ones((len(codes), len(population.columns))))
        rows[-1][:, chosen] += codes
        rows[-1][:, len(population.names) :] = moderators
        weights.append(shares * (ENDLESS if pairs_suffice else QUASI_ROWS))
    return np.vstack(rows), np.concatenate(weights)[None]
