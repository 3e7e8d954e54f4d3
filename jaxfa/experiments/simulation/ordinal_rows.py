"""The exact distribution of a population's ordinal answers, as rows with weights."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.data.moments import to_correlations
from jaxfa.experiments.simulation.margins import dependence
from jaxfa.experiments.simulation.moderation import Node
from jaxfa.experiments.simulation.population import Population

_GRID = np.linspace(-7.5, 7.5, 151)  # of a standard factor
_MOST_INTEGRATED = 2  # factors


class WeightedCodes(NamedTuple):
    """The patterns of answers among the people with some values of the moderators."""

    moderators: Array
    codes: Array  # (rows, items), from 0
    shares: Array  # of the whole population


def _categories(population: Population, items: Sequence[int]) -> list[int]:
    return (1 + population.recipe.n_cuts[list(items)]).tolist()


def of_pairs(
    population: Population, items: Sequence[int], most_rows: int
) -> list[WeightedCodes] | None:
    """Rows that give every two items their exact table, in each group of the binary moderators.

    In each row all but two items are in their commonest category. So some weights are negative,
    but the number of rows grows only with the number of pairs.
    """
    sizes, moderation = _categories(population, items), population.recipe.moderation
    is_binary = np.empty(0, bool) if moderation is None else moderation.periods > 0
    if (sum(sizes) - len(sizes)) ** 2 // 2 * 2 ** is_binary.sum() > most_rows:
        return None
    tables: dict[tuple[float, ...], Array] = {}
    for node in map(population.behind, population.nodes(latent=True)):
        group = tuple(node.moderators * is_binary)
        tables[group] = tables.get(group, 0) + node.weight * _tables(population, node, items)
    return [WeightedCodes(np.array(group), *_anchored(own, sizes)) for group, own in tables.items()]


def _tables(population: Population, node: Node, items: Sequence[int]) -> Array:
    """`(categories, categories, items, items)`. An item's table with itself is its margin."""
    from scipy.special import ndtr

    cuts = population.standard_cuts(node)[:, items]
    excess = np.array(list(dependence(to_correlations(node.cov[np.ix_(items, items)]), cuts)))
    excess = np.pad(excess, [(1, 1), (1, 1), (0, 0), (0, 0)])
    margins = np.diff(ndtr(cuts), axis=0, prepend=0, append=1)
    tables = np.diff(np.diff(excess, axis=0), axis=1)
    tables += margins[:, None, :, None] * margins[:, None]
    own = np.arange(len(items))
    tables[..., own, own] = np.eye(len(margins))[..., None] * margins
    return tables


def _anchored(tables: Array, sizes: Sequence[int]) -> tuple[Array, Array]:
    """Rows and weights that reproduce the `tables` of all pairs. See `of_pairs`."""
    margins = np.einsum("ccjj->jc", tables)
    commonest = margins.argmax(axis=1)
    item, code = np.array(
        [(j, c) for j, size in enumerate(sizes) for c in range(size) if c != commonest[j]]
    ).T
    together = tables[code[:, None], code, item[:, None], item] * (item[:, None] != item)
    first, second = np.nonzero(item[:, None] < item)
    alone = margins[item, code] - together.sum(axis=1)
    shares = np.concatenate([together[first, second], alone])
    # A row for each two departures from the commonest answers, one for each alone, one for none.
    rows = np.tile(commonest, (len(shares) + 1, 1))
    for departure in (np.append(one, np.arange(len(item))) for one in (first, second)):
        rows[np.arange(len(shares)), item[departure]] = code[departure]
    return rows, np.append(shares, margins[0].sum() - shares.sum())


def of_patterns(
    population: Population, items: Sequence[int], most_rows: int
) -> list[WeightedCodes] | None:
    """Every pattern of answers with its chance, where the factors explain all the dependence."""
    from scipy.special import ndtr

    sizes, nodes = _categories(population, items), list(population.nodes(latent=True))
    p, k = population.loadings.shape
    if math.prod(sizes) * len(nodes) > most_rows or not 0 < k <= _MOST_INTEGRATED:
        return None
    grid = np.array(list(itertools.product(_GRID, repeat=k)))
    density = np.exp(-(grid**2).sum(axis=1) / 2)
    codes, found = np.array(list(np.ndindex(*sizes))), []
    for node in map(population.behind, nodes):
        cor = to_correlations(node.cov)
        loadings = np.linalg.solve(np.linalg.cholesky(cor[p:, p:]), cor[p:, items])
        rest = cor[np.ix_(items, items)] - loadings.T @ loadings
        if np.abs(np.triu(rest, 1)).max() > 1e-12:
            return None
        cuts = population.standard_cuts(node)[:, None, items]
        below = ndtr((cuts - grid @ loadings) / np.sqrt(rest.diagonal()))
        chances = np.diff(below, axis=0, prepend=0, append=1)
        by_item = [chances[:size, :, j] for j, size in enumerate(sizes)]
        # In two halves, so that the grid is never held for every pattern.
        half = len(sizes) // 2
        first, second = (_products(part, len(grid)) for part in (by_item[:half], by_item[half:]))
        shares = (first * density @ second.T).ravel() * node.weight / density.sum()
        found.append(WeightedCodes(node.moderators, codes, shares))
    return found


def _products(by_item: Sequence[Array], n_points: int) -> Array:
    """The chance of each pattern `(patterns, points)`, from each item's `(categories, points)`."""
    products = np.ones((1, n_points))
    for chances in by_item:
        products = (products[:, None] * chances).reshape(-1, n_points)
    return products
