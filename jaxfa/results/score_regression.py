"""`RegressionFit`: the slopes of one dataset or a batch."""

from dataclasses import dataclass
from typing import Protocol

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.result import plain
from jaxfa.data.syntax.table import Roles
from jaxfa.results.fit import VectorFit


class RegressionDescription(Protocol):
    """What the fit reads from its model, `ScoreRegression`."""

    @property
    def roles(self) -> Roles: ...
    @property
    def regressions(self) -> dict[str, tuple[str, ...]]: ...
    @property
    def scores(self) -> str: ...
    @property
    def croon(self) -> bool: ...


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(VectorFit):
    """The slopes of a `ScoreRegression`.

    Attributes:
        estimates, labels: The slopes, and their names such as `y~x`.
        se: Their standard errors. With MNLFA scores these include the uncertainty of the MNLFA.
            With other scores they are those of least squares, which treats the scores as observed.
    """

    model: RegressionDescription

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.roles.observed

    @property
    def labels(self) -> list[str]:
        return [f"{y}~{x}" for y, predictors in self.model.regressions.items() for x in predictors]

    @property
    def estimates(self) -> Array:
        return self.stored["estimates"]

    @property
    def se(self) -> Array:
        return self.stored["se"]

    def heading(self) -> str:
        correction = ", with Croon's correction" * self.model.croon
        return f"Regression on {self.model.scores} scores{correction}\n{self.describe_data()}"

    def _estimates(self) -> Arrays:
        name = "se" if self.model.scores == "mnlfa" else "naive_se"
        return super()._estimates() | ({} if self.model.croon else {name: self.se})

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | plain({"labels": self.labels, "se": self.se})
