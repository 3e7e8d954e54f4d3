"""Models of the correlations of all of a table's columns: EFA, retention and reliability."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxfa.base.errors import InputError
from jaxfa.data.columns import Columns, correlation_for
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.table import Levels, Table, as_table
from jaxfa.data.weighted import design_columns
from jaxfa.engine.execution import Execution
from jaxfa.models.model import Data, Model


class MatrixModel(Model):
    @property
    def reduction(self) -> Reduction:
        return Reduction(self.missing, self.correlation, self.design)

    def suited_to(self, data: object) -> "MatrixModel":
        """Ordered categoricals get polychoric correlations, unless the user chose a kind."""
        if isinstance(data, Moments):
            return self
        correlation = correlation_for(
            as_table(data, self.design.names), self.correlation, self.missing
        )
        if correlation == self.correlation:
            return self
        return dataclasses.replace(self, correlation=correlation)  # type: ignore[type-var]

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple[Model, Data]:
        require_only_cases(given)
        items = given if isinstance(given, Moments) else self.table(given, without)
        return super().prepared(items, execution)

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        items = as_table(data, (*without, *self.design.names))
        if not self.design:
            return items
        values = np.stack(design_columns(self.design, Columns(data)), axis=-1)
        values = np.concatenate([items.values, values], axis=-1)
        return dataclasses.replace(items, values=values, names=items.names + self.design.names)

    def moments(self, given: Moments) -> Moments:
        self.require_made_by(given.reduction)
        return given

    def require_made_by(self, reduction: Reduction) -> None:
        """Refuse a `missing` or `correlation` that did not make the matrix, as it does nothing."""
        for option in ("missing", "correlation"):
            value = getattr(self, option)
            if value not in (getattr(Reduction, option), getattr(reduction, option)):
                raise InputError(
                    f"{option}={value!r} applies to rows of data, and this is a matrix. Pass the "
                    f"rows, or leave {option} out."
                )
