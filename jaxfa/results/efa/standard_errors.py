"""`StandardErrors`: the analytic errors of an exploratory fit."""

from collections import OrderedDict
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Arrays
from jaxfa.base.display import Blocks
from jaxfa.base.result import plain
from jaxfa.core.efa.errors import moved
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import WaldErrors, parameter_frame, parameter_grid, with_limits

if TYPE_CHECKING:
    import pandas as pd


class StandardErrors(WaldErrors):
    """The analytic standard errors of an EFA.

    Attributes:
        loadings, factor_correlation, uniquenesses: The errors of the fit's fields of those names.
    """

    def __init__(self, kind: str, errors: Arrays, fit: Fit) -> None:
        super().__init__(errors, fit)
        self.kind = kind

    def _moved(self, z: float) -> Arrays:
        with np.errstate(divide="ignore", invalid="ignore"):
            limits = moved(self._estimates, OrderedDict(self._fields), z)
        return {name: np.asarray(part) for name, part in limits.items()}

    def _columns(self, level: float) -> Arrays:
        return with_limits(self._listing.flatten(self._estimates), self, *self.interval(level))

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each `parameter`, with its `estimate`, `se`, `lower` and `upper`."""
        return parameter_frame(self._listing, self._columns(level))

    def to_dict(self, level: float = 0.95) -> dict[str, object]:
        lower, upper = (limit.to_dict() for limit in self.interval(level))
        return plain(self._fields) | {
            "kind": self.kind,
            "level": level,
            "lower": lower,
            "upper": upper,
        }

    def report(self, level: float = 0.95) -> Blocks:
        """The printed table, without the heading of the fit."""
        parts: Blocks = [
            f"{self.kind.capitalize()} standard errors (divisor N - 1), {100 * level:g}% intervals",
            parameter_grid(self._listing, self._columns(level)),
        ]
        if np.isnan(self.loadings).any():
            parts.append("A fit that failed, or that the data do not identify, has no errors.")
        if (np.isnan(self.uniquenesses) & np.isfinite(self.loadings[..., 0])).any():
            parts.append(
                "A uniqueness at its bound has no error, and the other errors take it as fixed."
            )
        return parts

    def blocks(self) -> Blocks:
        return [self.fit.heading(), *self.report()]
