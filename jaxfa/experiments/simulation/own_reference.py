"""What a user's own analysis returns, and what it estimates in a population."""

import math

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.own_code import Raised, attempted
from jaxfa.data.source import StoredRows
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.recipe import quasi_random_rows
from jaxfa.experiments.simulation.source import Samples
from jaxfa.experiments.simulation.truth.reference import Reference
from jaxfa.models.analysis import Analysis
from jaxfa.results.analysis import AnalysisFit

_MOST_TRIED = 200


def tried_on_samples(model: Analysis, source: Samples, execution: Execution) -> Analysis:
    def rows(i: int) -> Array:
        return execution.once(lambda worker: next(source.rows(worker, np.array([i]))), 1).values[0]

    if model.jit:  # tracing needs only the shape
        return model.tried_on([np.zeros((source.n_obs, len(source.names)))], source.names)
    return model.tried_on(map(rows, range(_MOST_TRIED)), source.names)


def _large_table(population: Population) -> Array:
    if not population.groups:
        return np.asarray(quasi_random_rows(population.recipe))
    tables, shares = [], population.group_shares / population.group_shares.max()
    for number, (group, share) in enumerate(zip(population.groups, shares, strict=True), 1):
        rows = quasi_random_rows(group.recipe)
        rows = rows[: round(share * len(rows))]
        tables.append(np.column_stack([rows, np.full(len(rows), number)]))
    return np.vstack(tables)


def reference_of_analysis(
    model: Analysis, population: Population, execution: Execution
) -> Reference:
    """Find the limit by analysing one large table. It is NaN if that fails or changes shape."""
    rows, names = _large_table(population), population.columns
    found = execution.once(lambda _: attempted(model.f, model.called, rows, names), 1)
    parts = [
        np.ravel(found[name])
        if not isinstance(found, Raised) and name in found and found[name].shape == shape
        else np.full(math.prod(shape), np.nan)
        for name, shape in model.shapes
    ]
    stored = {"values": np.concatenate(parts), "status": np.zeros((), np.int8)}
    stored["n_obs"] = np.array(len(rows))
    source = StoredRows(names, "", rows[None, :0].copy())
    return Reference.of(AnalysisFit(model, stored, source, np.zeros((), int), model.shapes), {})
