"""`loading_table`, and a wrapper that makes any result print its loadings sorted or cut."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, printable
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import Result
from jaxfa.core.status import is_refused
from jaxfa.data.meaning import Label
from jaxfa.results.efa import display
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.loadings import SALIENT, Arrangement, LoadingTable
from jaxfa.results.reliability import ReliabilityFit
from jaxfa.results.sem.fit import SEMFit

if TYPE_CHECKING:
    import pandas as pd

WithLoadings = EFAFit | SEMFit | ReliabilityFit


@checks_keywords()
def loading_table(
    fit: object, *, sort: bool = True, cut: float = SALIENT, group: Label | None = None
) -> LoadingTable:
    """Arrange loadings as a paper prints them, and return a `LoadingTable`.

    Args:
        fit: The fit of an EFA; of an SEM, for its standardised loadings; or of `reliability`, for
            its Schmid-Leiman loadings.
        sort: List each item under the factor of its largest loading, with the larger loadings
            first. In a bifactor solution that is a group factor. Items that show no loading come
            last.
        cut: Hide the loadings that are smaller than this in absolute value.
        group: The label of one of an SEM's groups. The default is the first.
    """
    fit, arrangement = with_loadings(fit), Arrangement(sort, cut)
    if isinstance(fit, SEMFit):
        matrix = by_item_and_factor(fit, fit.standardized, group)
        items, factors = measured(fit)
        where = f" in {fit.group_labels[fit.group_number(group)]}" if fit.group_labels else ""
        title = printable(f"Standardised{where}")
        return LoadingTable(title, matrix, items, factors, arrangement, has_structure=True)
    if group is not None:
        raise InputError("This fit has no groups.")
    if isinstance(fit, EFAFit):
        return display.pattern_table(fit, arrangement)
    return fit.loading_table(arrangement)


def has_loadings(result: object) -> bool:
    if not isinstance(result, WithLoadings) or result.ids.ndim or is_refused(result.status):
        return False
    return not isinstance(result, SEMFit) or bool(measured(result)[0])


def with_loadings(result: object) -> WithLoadings:
    """The single fit with loadings that `result` is, or that it holds, as a bootstrap does."""
    fit = getattr(result, "fit", result)
    if isinstance(fit, WithLoadings):
        fit.require_single("A table of loadings")
        if has_loadings(fit):
            return fit
    raise InputError(
        f"This {type(fit).__name__} has no loadings to sort, cut or draw. That takes the solution "
        "of an EFA, of an SEM with factors, or of reliability."
    )


def measured(fit: SEMFit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The observed indicators, and the factors that have some."""
    rows = [row for row in fit.structure.rows if row.op == "=~" and row.rhs in fit.names]
    items, factors = {row.rhs for row in rows}, {row.lhs for row in rows}
    return (
        tuple(name for name in fit.names if name in items),
        tuple(name for name in fit.factor_names if name in factors),
    )


def by_item_and_factor(fit: SEMFit, values: Array, group: Label | None) -> Array:
    """Pick the loadings out of a column of `parameters()`, as a matrix with zeros elsewhere."""
    (items, factors), rows = measured(fit), fit.structure.rows
    matrix, first = np.zeros((len(items), len(factors))), fit.group_number(group) * len(rows)
    for i, row in enumerate(rows, first):
        if row.op == "=~" and row.rhs in items:
            matrix[items.index(row.rhs), factors.index(row.lhs)] = values[i]
    return matrix


@dataclass(frozen=True, repr=False, eq=False)
class Arranged(Result):
    """A result that prints its loadings arranged, and is otherwise the same."""

    result: Result
    arrangement: Arrangement

    def to_frame(self) -> "pd.DataFrame":
        return self.result.to_frame()

    def to_dict(self) -> dict[str, object]:
        return self.result.to_dict()

    def blocks(self) -> Blocks:
        if not self.arrangement:
            return self.result.blocks()
        fit, options = with_loadings(self.result), dataclasses.asdict(self.arrangement)
        if isinstance(fit, EFAFit):
            return display.fit_blocks(fit, self.arrangement)
        if isinstance(fit, ReliabilityFit):
            return fit.blocks(self.arrangement)
        tables = [loading_table(fit, **options, group=one) for one in fit.group_labels or [None]]
        return [*fit.blocks(), *(table.grid() for table in tables), *tables[0].notes()]
