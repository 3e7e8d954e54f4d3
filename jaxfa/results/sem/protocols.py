"""What an SEM's fit asks of the model that made it."""

from typing import TYPE_CHECKING, Protocol

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.rotation.options import Rotation
from jaxfa.core.search import Starts
from jaxfa.core.sem.estimators import Method
from jaxfa.data.design import SurveyDesign
from jaxfa.data.reduction import Reduction
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.syntax.table import Roles
from jaxfa.data.table import Levels
from jaxfa.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


class SEMFollowUp(Protocol):
    """What a fit computes only on demand. Arrays have the batch's axes."""

    def inference(self, keep_vcov: bool) -> Arrays:
        """`vcov` if `keep_vcov`, and otherwise `se`, `defined_se`, `tests`, `srmr` and `logl`."""

    def moments(self) -> Arrays:
        """Each group's `cov` as it was fitted, and its `mean`, which is 0 if there is none."""

    def weighted_slopes(self) -> tuple[Array, Array]:
        """The statistics' derivatives `(..., statistics, free)`, and the information matrix."""

    def unidentified(self) -> list[str]:
        """The parameters of one fit that can move and change no moment."""

    def modification_indices(self) -> "pd.DataFrame":
        """The score tests of each converged fit."""


class SEMDescription(Protocol):
    """What the fit reads from its model, `SEM`, which this layer cannot import."""

    @property
    def syntax(self) -> str: ...
    @property
    def method(self) -> Method: ...
    @property
    def reduction(self) -> Reduction | None: ...
    @property
    def design(self) -> SurveyDesign: ...
    @property
    def n_starts(self) -> Starts: ...
    @property
    def group(self) -> str | None: ...
    @property
    def ordered(self) -> tuple[str, ...]: ...
    @property
    def roles(self) -> Roles: ...
    @property
    def by_number(self) -> bool: ...
    @property
    def rotations(self) -> tuple[tuple[str, Rotation | None], ...]: ...

    def options(self) -> dict[str, object]: ...
    def structure(self, levels: Levels) -> Structure: ...
    def follow_up(self, fit: Fit, levels: Levels) -> SEMFollowUp: ...
