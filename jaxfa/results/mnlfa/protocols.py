"""What an MNLFA's fit asks of the model that made it."""

from collections.abc import Sequence
from typing import Protocol

from jaxfa.base.arrays import Array, Arrays
from jaxfa.data.syntax.coefficients import MNLFALayout
from jaxfa.data.table import Levels, Table
from jaxfa.results.fit import Fit


class MNLFAFollowUp(Protocol):
    """What is found only on demand."""

    def se(self) -> Array:
        """`(..., free)`, of one fit or a batch."""

    def score_tests(self, absent: Array) -> Arrays:
        """If each of these places were freed: the fall `mi` in -2 log L, and its change `epc`."""

    def unidentified(self) -> Array:
        """Of one fit, the places that its data do not tell apart."""


class MNLFADescription(Protocol):
    """See `MNLFA`."""

    @property
    def syntax(self) -> str: ...
    @property
    def effects(self) -> dict[str, dict[str, tuple[str, ...]]]: ...
    @property
    def ordinal_items(self) -> tuple[str, ...]: ...
    @property
    def items(self) -> tuple[str, ...]: ...
    @property
    def factors(self) -> tuple[str, ...]: ...
    @property
    def moderators(self) -> Sequence[str]: ...
    @property
    def covariates(self) -> tuple[str, ...]: ...
    @property
    def effort(self) -> int: ...

    def layout(self, levels: Levels) -> MNLFALayout: ...
    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table: ...
    def follow_up(self, fit: Fit, levels: Levels) -> MNLFAFollowUp: ...
