"""Tables that have the columns of a `SurveyDesign`: reading them, and their weighted moments."""

import dataclasses

import numpy as np

from jaxfa.base.arrays import Array, Arrays, diagonal, joined, with_batch_shape
from jaxfa.data import diagnose
from jaxfa.data.answers import Answers, answers_of
from jaxfa.data.codes import admitted
from jaxfa.data.coding import Columns
from jaxfa.data.design import SurveyDesign
from jaxfa.data.meaning import Coding
from jaxfa.data.moments import Moments, to_correlations
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows
from jaxfa.data.table import Table, positions_of
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Span
from jaxfa.engine.worker import Worker

_EFFORT = 20  # in plain fits


def design_columns(design: SurveyDesign, columns: Columns) -> list[Array]:
    """Each has the shape of the rows."""
    weights = [] if design.weights is None else [columns.numbers(design.weights)]
    return weights + ([] if design.cluster is None else [columns.identifiers(design.cluster)])


def admitted_with(design: SurveyDesign, table: Table, declared: Coding) -> Table:
    """As `admitted`, of a batch too. A far-out weight or label is no code for a missing value."""
    if not design:
        return admitted(table, declared, by_dataset=True)
    places, values = positions_of(design.names, table.names), table.values.copy()
    values[..., places] = 1
    found = admitted(dataclasses.replace(table, values=values), declared, by_dataset=True)
    found.values[..., places] = table.values[..., places]
    coding = {name: own for name, own in found.coding.items() if name not in design.names}
    return dataclasses.replace(found, coding=coding)


def weighted_moments(table: Table, reduction: Reduction, execution: Execution) -> Moments:
    """As `Moments.reduced`, for a reduction that has a design."""
    (*batch, n, width), names = table.values.shape, reduction.variables(table.names)
    stack = table.values.reshape(-1, n, width)

    def job(worker: Worker, span: Span) -> Arrays:
        rows = Rows(slice(0, len(stack[span])), stack[span])
        found = reduction(worker, rows, names)
        if reduction.correlation == "pearson":
            return found
        with np.errstate(all="ignore"):
            each = [answers_of(one, reduction) for one in reduction.weighted_rows([rows])]
            return found | joined(each) | {"sd": np.sqrt(diagonal(found["cov"]))}

    work = Workload("Correlating", len(stack), width**2, _EFFORT, bool(batch), single=not batch)
    found = with_batch_shape(execution.collect(job, work), batch)
    cov, n_obs = found["cov"], found["n_obs"]
    if not batch:
        items = Table(table.values[:, : len(names)], names)
        diagnose.require_usable_rows(items, cov, int(n_obs), reduction)
    return Moments(
        np.where(cov == 0, 0, to_correlations(cov)) if "sd" in found else cov,
        n_obs,
        found["mean"],
        names,
        sd=found.get("sd"),
        _cuts=found.get("thresholds"),
        testable=False,
        origin=reduction.origin(n, bool(found["complete"].all())),
        coding=table.coding,
        reduction=reduction,
        answers=Answers.among(found),
    )
