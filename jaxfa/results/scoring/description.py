"""What a scorer says of itself: its weights and their precision, or its items."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, Grid, counted, printable, wrapped
from jaxfa.base.errors import InputError
from jaxfa.base.result import Result, matrix_frame, plain
from jaxfa.core.scores import Solution
from jaxfa.data.meaning import PLAIN, Label
from jaxfa.results.scoring.linear import LinearRule
from jaxfa.results.scoring.record import ScorerRecord
from jaxfa.results.scoring.rule import BatchRules, GroupRules

if TYPE_CHECKING:
    import pandas as pd

_REPORTED = "method names factor_names covariates group_labels min_answered out_of_range".split()
_OF_WEIGHTS = "weights mean sd determinacy standard_errors".split()
_TITLES = {"map": "Posterior mode", "eap": "Posterior mean"}


@dataclass(frozen=True, repr=False, eq=False)
class DescribedScorer(ScorerRecord, Result):
    @property
    def items(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.covariates)

    @property
    def group_labels(self) -> tuple[Label, ...]:
        """The groups that the last column may name, if each has its own model."""
        return self.coding[self.names[-1]].categories if isinstance(self.rule, GroupRules) else ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rule.batch_shape if isinstance(self.rule, LinearRule | BatchRules) else ()

    @property
    def title(self) -> str:
        return _TITLES.get(self.method, self.method.title())

    @property
    def _linear(self) -> LinearRule:
        if isinstance(self.rule, LinearRule):
            return self.rule
        if self.group_labels and self.method not in _TITLES:
            raise InputError("Each group has its own weights: see fit.scorer(group=...).")
        raise InputError(
            "These scores have no single set of weights, and each person has their own precision: "
            "see scorer(data, se=True) and jaxfa.plots.precision."
        )

    @property
    def weights(self) -> Array:
        """`(..., p, k)`, for variables standardised by `mean` and `sd`."""
        return self._linear.weights

    @property
    def mean(self) -> Array | None:
        return self._linear.mean

    @property
    def sd(self) -> Array:
        return self._linear.sd

    @property
    def solution(self) -> Solution:
        return self._linear.solution

    @property
    def determinacy(self) -> Array:
        """The correlation of each score with its factor, for complete rows."""
        return self._linear.accuracy()[0]

    @property
    def standard_errors(self) -> Array:
        """The root mean square difference between each score and its factor, for complete rows."""
        return self._linear.accuracy()[1]

    def to_dict(self) -> dict[str, object]:
        fields = _REPORTED + _OF_WEIGHTS * isinstance(self.rule, LinearRule)
        return plain({name: getattr(self, name) for name in fields})

    def _accepted(self) -> list[str]:
        """What each column may hold."""
        levels = {} if isinstance(self.rule, BatchRules) else self.rule.levels

        def of(j: int, name: str) -> str:
            own = self.coding.get(name, PLAIN)
            if own.is_ranked:
                ranks = levels.get(j, range(1, len(own.categories) + 1))
                return ", ".join(str(own.categories[int(rank) - 1]) for rank in ranks)
            if j in levels:
                return ", ".join(f"{level:g}" for level in levels[j])
            return "{:.4g} to {:.4g}".format(*own.range) if own.range else "any number"

        return [of(j, name) for j, name in enumerate(self.names)]

    def to_frame(self) -> "pd.DataFrame":
        """The weights; where there are none, each column's fitted values."""
        import pandas as pd

        if isinstance(self.rule, LinearRule):
            return matrix_frame(self.weights, self.names, self.factor_names)
        return pd.DataFrame({"fitted": self._accepted()}, pd.Index(self.names, name="variable"))

    def blocks(self) -> Blocks:
        p, k, batch = len(self.items), len(self.factor_names), self.batch_shape
        title = f"{self.title} {'weights' if isinstance(self.rule, LinearRule) else 'scores'}"
        if batch:
            return [f"{title} of {np.prod(batch):,} fits, {p} variables x {k} factors"]
        least = [f"A score needs {self.min_answered} answers."] * (self.min_answered > 1)
        if isinstance(self.rule, LinearRule):
            quality = np.stack(self.rule.accuracy())
            return [
                Grid.of(title, self.weights, self.names, self.factor_names),
                Grid.of("Scores", quality, ["determinacy", "standard error"], self.factor_names),
                *least,
            ]
        heading = f"{title} of {', '.join(self.factor_names)}, from {counted(p, 'item')}"
        columns = Grid("Column", self.names, {"fitted values": self._accepted()})
        return [wrapped(printable(heading)), columns, *least]
