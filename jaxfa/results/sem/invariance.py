"""`Invariance`: the steps of a test of measurement invariance, as one table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Arrays
from jaxfa.base.display import Blocks, Cell, Grid, number_text, printable, wrapped
from jaxfa.base.result import Result, batch_index, plain
from jaxfa.results.problems import describe_problems
from jaxfa.results.sem.comparison import Comparison
from jaxfa.results.sem.fit import SEMFit

if TYPE_CHECKING:
    import pandas as pd

_CHANGED = "cfi", "rmsea", "srmr"
_OF_TESTS = "chi_square", "df", "p_value"


@dataclass(frozen=True, repr=False, eq=False)
class Invariance(Result):
    """The steps of a test of measurement invariance.

    Attributes:
        fits: A dict with the `SEMFit` of each step, such as `"scalar"`.
        comparisons: A dict with each step's `Comparison` to the step before, or the reason why
            there is none.
    """

    fits: Mapping[str, SEMFit]
    comparisons: Mapping[str, Comparison | str]

    @property
    def _first(self) -> SEMFit:
        return next(iter(self.fits.values()))

    @cached_property
    def _suffix(self) -> str:
        """Which CFI, TLI and RMSEA are reported: `_robust`, `_scaled` or the plain ones.

        Ordinal items get the scaled ones, since their robust indices ignore the thresholds.
        """
        fits = self.fits.values()
        robust = (
            np.isfinite(fit.indices.get("cfi_robust", np.nan)) | ~fit.converged for fit in fits
        )
        if (
            "cfi_robust" in self._first.indices
            and not self._first.model.ordered
            and all(map(np.all, robust))
        ):
            return "_robust"
        return "_scaled" * ("cfi_scaled" in self._first.indices)

    @cached_property
    def _columns(self) -> Arrays:
        """The table's columns, each of shape `(..., steps)`."""
        rows = []
        for name, fit in self.fits.items():
            indices, test = fit.indices, self.comparisons.get(name)
            row = {field: getattr(fit, field) for field in _OF_TESTS}
            row |= {index: indices[index + self._suffix] for index in ("cfi", "tli", "rmsea")}
            row["srmr"] = indices["srmr"]
            if fit.model.method.has_likelihood:
                row |= {index: indices[index] for index in ("aic", "bic")}
            row |= {f"{field}_diff": getattr(test, field, np.nan) for field in _OF_TESTS}
            rows.append({key: np.where(fit.converged, part, np.nan) for key, part in row.items()})
            rows[-1]["df"] = np.broadcast_to(fit.df, fit.ids.shape)
        columns = {key: np.stack([row[key] for row in rows], axis=-1) for key in rows[0]}
        return columns | {f"delta_{one}": np.diff(columns[one], prepend=np.nan) for one in _CHANGED}

    def to_frame(self) -> "pd.DataFrame":
        """A row for each step. A small `p_value_diff` says that it fits worse than the last."""
        import pandas as pd

        index = batch_index(self._first.ids.shape, model=list(self.fits))
        return pd.DataFrame({name: part.ravel() for name, part in self._columns.items()}, index)

    def to_dict(self) -> dict[str, object]:
        about = {"models": list(self.fits), "group_labels": self._first.group_labels}
        return plain(about | self._columns | {"notes": self._notes()})

    def blocks(self) -> Blocks:
        first, steps, columns = self._first, list(self.fits), self._columns
        heading = (
            f"Measurement invariance by {first.model.method.title} across {first.model.group}: "
            f"{', '.join(map(str, first.group_labels))}"
        )
        parts: Blocks = [f"{printable(heading)}\n{first.describe_data()}"]
        if first.ids.ndim:
            p_values = columns["p_value_diff"].reshape(-1, len(steps))[:, 1:]
            counts = {"tested": np.isfinite(p_values), "rejected at 5%": p_values < 0.05}
            totals = {name: marks.sum(axis=0) for name, marks in counts.items()}
            return [*parts, Grid("Step", steps[1:], totals), *map(wrapped, self._notes())]
        changes = [name for name in columns if name.startswith("delta_") or name.endswith("_diff")]
        own = {name: _cells(name, columns) for name in columns if name not in changes}
        tests = {name.removesuffix("_diff"): _cells(name, columns)[1:] for name in changes}
        parts += [Grid("Model", steps, own), Grid("Against the last", steps[1:], tests)]
        return [*parts, "\n".join(wrapped(printable(line)) for line in self._notes())]

    def _notes(self) -> list[str]:
        tests, last = self.comparisons, [*self.fits.values()][-1]
        lines = [*{f"{one.method}.": 0 for one in tests.values() if isinstance(one, Comparison)}]
        if self._suffix:
            lines.append(
                f"Chi-square is scaled. CFI, TLI and RMSEA are the {self._suffix[1:]} ones."
            )
        if last.model.ordered:
            lines.append("The steps for ordinal items are those of Wu and Estabrook (2016).")
        if last.model.ordered and "metric" not in self.fits:
            lines.append("With binary items, loadings and intercepts can only be tested together.")
        if partial := last.model.options()["group_partial"]:
            lines.append(f"Left free in each group: {', '.join(np.ravel(np.array(partial)))}.")
        for name, fit in self.fits.items():
            lines += [
                f"The {name} model: {line}" for line in describe_problems(fit.stored["status"])
            ]
            if improper := int(np.sum(fit.converged & ~fit.admissible)):
                count = f" in {improper:,} datasets" * bool(fit.ids.ndim)
                lines.append(f"The {name} model has an inadmissible solution{count}.")
            if isinstance(test := tests.get(name), str):
                lines.append(f"The {name} model has no difference test. {test}")
            elif test is not None and not fit.ids.ndim and np.isnan(test.chi_square):
                lines.append(f"The {name} model has no difference test: its scaling is negative.")
        return lines


def _cells(name: str, columns: Arrays) -> list[Cell]:
    digits = {"chi": 2, "df": 0, "aic": 1, "bic": 1}.get(name.split("_")[0], 3)
    return [number_text(float(value), digits) for value in columns[name]]
