"""Which of a population's factors those of an `efa()` block stand for."""

import dataclasses

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.rotation import align
from jaxfa.data.syntax.blocks import factors_by_block, items_of
from jaxfa.data.table import positions_of
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.truth.paths import PathModel, Place
from jaxfa.models.sem.rotations import rotators_for
from jaxfa.results.sem.fit import SEMFit


def _true_loadings(paths: PathModel, items: list[str]) -> Array:
    """The items' standardised loadings on all of the population's factors."""
    columns = paths.population.columns
    rows, first = positions_of(items, columns), len(columns)
    return paths.effects[rows, first:] * paths.sd[first:] / paths.sd[rows, None]


def _is_measured(fit: SEMFit, population: Population) -> bool:
    blocks, rows = fit.structure.syntax.blocks, fit.structure.rows
    items = {item for factor in blocks for item in items_of(factor, rows)}
    return bool(blocks) and not population.is_bare and items <= set(population.names)


def in_true_order(fit: SEMFit, population: Population) -> SEMFit:
    """Exploratory factors take the order and the signs of the generating ones."""
    if not _is_measured(fit, population):
        return fit
    structure, paths = fit.structure, PathModel.of((population.groups or [population])[0])
    values = structure.padded(fit.stored["values"])
    for one in rotators_for(structure, fit.model.rotations):
        true, pattern = _true_loadings(paths, one.items), np.asarray(one.turn.pattern(values))
        order = align.pairing(pattern, true, one.rotator.freedom)[0]
        values = np.asarray(one.turn.turned(values, order.T, order))
    return dataclasses.replace(
        fit, stored=fit.stored | {"values": values[:, : len(structure.rows)]}
    )


def true_places(fit: SEMFit, paths: PathModel) -> dict[str, Place]:
    """The place in `paths` of each exploratory factor, or `None` for a spare one."""
    blocks = fit.structure.syntax.blocks
    places: dict[str, Place] = dict.fromkeys(blocks)
    if not _is_measured(fit, paths.population):
        return places
    loadings = fit.loadings[0] if fit.group_labels else fit.loadings
    for factors in factors_by_block(blocks).values():
        items = items_of(factors[0], fit.structure.rows)
        cells = np.ix_(positions_of(items, fit.names), positions_of(factors, fit.factor_names))
        true = _true_loadings(paths, items)
        order, partners = align.pairing(loadings[cells], true, align.Freedom.full(len(factors)))
        for factor, partner in zip(factors, np.abs(order).argmax(1), strict=True):
            if true[:, partners[partner] : partners[partner] + 1].any():
                places[factor] = len(paths.population.columns) + int(partners[partner])
    return places
