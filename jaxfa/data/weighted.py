"""Reads and checks tables that have the columns of a `SurveyDesign`."""

import dataclasses

from jaxfa.base.arrays import Array
from jaxfa.data.codes import admitted
from jaxfa.data.columns import Columns
from jaxfa.data.design import SurveyDesign
from jaxfa.data.meaning import Coding
from jaxfa.data.table import Table, positions_of


def design_columns(design: SurveyDesign, columns: Columns) -> list[Array]:
    """The weights and then the clusters, as far as the design has them."""
    weights = [] if design.weights is None else [columns.numbers(design.weights)]
    return weights + ([] if design.cluster is None else [columns.identifiers(design.cluster)])


def admitted_with(design: SurveyDesign, table: Table, declared: Coding) -> Table:
    """As `admitted`, but a far-out weight or cluster is never taken for a missing code."""
    if not design:
        return admitted(table, declared, by_dataset=True)
    places, values = positions_of(design.names, table.names), table.values.copy()
    values[..., places] = 1
    found = admitted(dataclasses.replace(table, values=values), declared, by_dataset=True)
    found.values[..., places] = table.values[..., places]
    coding = {name: own for name, own in found.coding.items() if name not in design.names}
    return dataclasses.replace(found, coding=coding)
