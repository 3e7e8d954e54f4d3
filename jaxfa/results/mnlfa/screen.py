"""`ScreenResult`: the tests of each item, corrected for their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, wrapped
from jaxfa.base.errors import quoted
from jaxfa.base.result import batch_index, plain
from jaxfa.core.mnlfa.screen import adjusted
from jaxfa.results.fit import Fit, rejected
from jaxfa.results.mnlfa.protocols import MNLFADescription
from jaxfa.results.parameters import Listing, all_cells
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

CORRECTIONS = {
    "holm": "Holm's method",
    "fdr": "Benjamini and Hochberg's method",
    "none": "no correction",
}


class ScreenDescription(Protocol):
    """What the result reads from its model, `DIFScreen`."""

    @property
    def model(self) -> MNLFADescription: ...
    @property
    def anchors(self) -> Sequence[str]: ...
    @property
    def correction(self) -> str: ...
    @property
    def alpha(self) -> float: ...


@dataclass(frozen=True, repr=False, eq=False)
class ScreenResult(Fit):
    """The tests of `dif_screen`. Each array has an element for each item.

    Attributes:
        chi_square, df, p_value: The likelihood ratio tests. Anchors are not tested, and have NaN.
        p_adjusted: The p-values after the correction.
        flagged: Whether each corrected p-value is below `alpha`.
        biased: The names of the flagged items, ready for `MNLFA(dif=...)`.
    """

    model: ScreenDescription

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.model.items

    @property
    def chi_square(self) -> Array:
        return self.stored["chi_square"]

    @property
    def df(self) -> Array:
        return self.stored["df"]

    @cached_property
    def p_value(self) -> Array:
        from scipy.special import chdtrc

        return chdtrc(self.df, self.chi_square)

    @property
    def p_adjusted(self) -> Array:
        return adjusted(self.p_value, self.model.correction)

    @property
    def flagged(self) -> Array:
        if "imposed" in self.stored:  # the truth of a simulation
            return self.stored["imposed"] > 0
        return self.p_adjusted < self.model.alpha

    @property
    def biased(self) -> list[str]:
        """The names of the flagged items, ready for `MNLFA(dif=...)`."""
        self.require_single("biased")
        return np.array(self.names)[self.flagged].tolist()

    @property
    def listing(self) -> Listing:
        return Listing(flagged=all_cells("flagged", self.names))

    def parameter_fields(self) -> Arrays:
        return {"flagged": self.flagged.astype(float)}

    def events(self, level: float) -> Arrays:
        rejections = np.moveaxis(rejected(self.p_value, 1 - self.model.alpha), -1, 0)
        return {
            f"uncorrected[{item}]": part for item, part in zip(self.names, rejections, strict=True)
        }

    def _columns(self) -> Arrays:
        return {
            name: getattr(self, name)
            for name in ("chi_square", "df", "p_value", "p_adjusted", "flagged")
        }

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            {name: part.ravel() for name, part in self._columns().items()},
            batch_index(self.ids.shape, item=self.names),
        )

    def to_dict(self) -> dict[str, object]:
        about = {
            "names": self.names,
            "n_obs": self.n_obs,
            "status": self.status,
            "anchors": self.model.anchors,
        }
        return plain(about | self._columns())

    def heading(self) -> str:
        return f"Screen for differential item functioning\n{self.describe_data()}"

    def blocks(self) -> Blocks:
        model = self.model
        problems = describe_problems(np.asarray(self.status))
        if self.ids.ndim:
            shares = {"share flagged": self.flagged[self.converged].mean(axis=0)}
            return [
                self.heading(),
                Grid(f"{self.ids.size:,} datasets", self.names, shares),
                *problems,
            ]
        marks = [
            "anchor" if item in model.anchors else "yes" * bool(flag)
            for item, flag in zip(self.names, self.flagged, strict=True)
        ]
        moderators = quoted(model.model.moderators, 40)
        correction = CORRECTIONS[model.correction]
        rule = f"Likelihood ratio tests on {moderators}, at {model.alpha:g} with {correction}."
        return [
            self.heading(),
            Grid("Item", self.names, self._columns() | {"flagged": marks}),
            wrapped(rule),
            *problems,
        ]
