"""What an MNLFA's fit asks of the model that made it."""

from collections.abc import Sequence
from typing import Protocol

from jaxfa.base.arrays import Array, Arrays
from jaxfa.data.syntax.coefficients import MNLFALayout
from jaxfa.data.table import Levels, Table
from jaxfa.results.fit import Fit


class MNLFAFollowUp(Protocol):
    """What a fit computes only on demand. A place is a position in `layout.parameters`."""

    def se(self) -> Array:
        """The standard errors `(..., free parameters)`."""

    def point_vcov(self) -> Array:
        """The sampling covariances of one fit's free parameters, in the solver's units."""

    def score_tests(self, absent: Array) -> Arrays:
        """For each of these places, the fall `mi` in -2 log L and the change `epc` if freed."""

    def unidentified(self) -> Array:
        """The places of the parameters that one fit's data do not tell apart."""


class MNLFADescription(Protocol):
    """What the fit reads from its model, `MNLFA`, which this layer cannot import."""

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
