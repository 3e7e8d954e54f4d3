"""The columns that say how a survey drew its rows: sampling weights and clusters."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError


@dataclass(frozen=True)
class SurveyDesign:
    """The names of those columns. A design that has neither is false.

    In a model's table, they follow the variables.
    """

    weights: str | None = None
    cluster: str | None = None

    def __bool__(self) -> bool:
        return bool(self.names)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weights, self.cluster) if name is not None)

    @property
    def flags(self) -> dict[str, bool]:
        """The keywords with which a `RowReading` learns of this design."""
        return {"weighted": self.weights is not None, "clustered": self.cluster is not None}

    def describe(self) -> str:
        parts = ("weighted", self.weights), ("clustered", self.cluster)
        return ", ".join(f"{what} by {name}" for what, name in parts if name is not None)

    def require_apart_from(self, taken: Collection[object]) -> None:
        for option, name in vars(self).items():
            if name is not None and (not isinstance(name, str) or name in taken):
                shown = repr(name) if isinstance(name, str) else f"a {type(name).__name__}"
                raise InputError(
                    f"{option} must name a column that is not in the model, not {shown}."
                )
        if self.weights is not None and self.weights == self.cluster:
            raise InputError("weights and cluster must name two different columns.")

    def require_rows(self) -> None:
        if self:
            raise InputError("weights and cluster name columns of the rows, and this is a matrix.")

    def require_usable(self, columns: Array, used: Array, place: str = "") -> None:
        """Check one dataset's weights and clusters, in the rows that are `used`.

        `columns` holds only those one or two columns. `place` ends a message, to name a group.
        """
        if self.weights is not None:
            weights = columns[:, 0]
            for wrong, what in (
                (np.isnan(weights), "is missing"),
                (np.isinf(weights), "is infinite"),
                (weights < 0, "is negative"),
            ):
                if len(rows := np.flatnonzero(wrong & used)):
                    raise InputError(
                        f"The weight in column {self.weights!r} {what} in {len(rows):,} of the "
                        f"rows used, first in row {rows[0]}. Correct those rows, or drop them."
                    )
            if used.any() and not weights[used].any():
                raise InputError(f"Every weight in column {self.weights!r} is zero{place}.")
        if self.cluster is not None:
            if len(rows := np.flatnonzero(~np.isfinite(columns[:, -1]) & used)):
                raise InputError(
                    f"The cluster in column {self.cluster!r} is missing in {len(rows):,} of the "
                    f"rows used, first in row {rows[0]}. Correct those rows, or drop them."
                )
            if len(np.unique(columns[used, -1])) == 1:
                raise InputError(
                    f"Column {self.cluster!r} has only one cluster{place}, and errors need several."
                )
