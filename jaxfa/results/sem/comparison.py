"""`Comparison`: the test of one model against another in which it is nested."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, p_text
from jaxfa.base.result import Result, batch_index, plain
from jaxfa.results.sem.indices import own_suffix

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """The test of nested models. A small `p_value` says that the restricted one fits worse.

    Attributes:
        chi_square, df, p_value: The difference test.
        method: The name of that test.
        general, restricted: The fit indices of each model.
    """

    chi_square: Array
    df: int
    p_value: Array
    method: str
    general: Arrays
    restricted: Arrays

    def to_dict(self) -> dict[str, object]:
        return plain(vars(self))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {
            "chi_square": np.ravel(self.chi_square),
            "df": self.df,
            "p_value": np.ravel(self.p_value),
        }
        return pd.DataFrame(
            columns, batch_index(np.shape(self.p_value)) if np.ndim(self.p_value) else None
        )

    def blocks(self) -> Blocks:
        if np.ndim(self.p_value):
            tested = np.isfinite(self.p_value)
            return [
                f"{self.method}, df {self.df}: {(self.p_value < 0.05).sum():,} of {tested.sum():,} "
                "datasets reject at 5%"
            ]
        own = own_suffix(self.general)
        chisq = "chisq_scaled" if own else "chisq"
        # Least-squares fits are customarily judged by the scaled indices, so these come first.
        kinds = ["_scaled", own] if own and not np.isfinite(self.general["logl"]) else [own]
        shown = [index + kind for kind in kinds for index in ("cfi", "rmsea")]
        both = {
            name: [self.general[name], self.restricted[name]]
            for name in ("npar", "df", chisq, *shown, "aic", "bic")
            if name in self.general
            and (name not in ("aic", "bic") or np.isfinite(self.general[name]))
        }
        test = f"chi-square {self.chi_square:.2f}, df {self.df}, {p_text(float(self.p_value))}"
        if np.isnan(self.chi_square):
            test = "there is none, because its scaling is not positive in this sample"
        return [Grid("Model", ["general", "restricted"], both), f"{self.method}: {test}"]
