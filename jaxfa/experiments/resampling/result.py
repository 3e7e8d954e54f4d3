"""`Bootstrap`: the replicates, and the errors and intervals that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.choices import require_interval
from jaxfa.base.display import Blocks
from jaxfa.base.errors import InputError, require_position
from jaxfa.base.result import Result, plain
from jaxfa.core import intervals
from jaxfa.core.rotation.align import POOR_MATCH
from jaxfa.core.summaries import mean_and_sd
from jaxfa.data.source import Source
from jaxfa.experiments.resampling.replication import Replication
from jaxfa.experiments.resampling.source import Resamples
from jaxfa.experiments.statistic import listing_with, statistic_fields
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import (
    Field,
    Listing,
    Parameters,
    nested,
    parameter_frame,
    parameter_grid,
    with_limits,
)
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

_DOUBTS = {
    "heywood": "Heywood cases",
    "inadmissible": "inadmissible solutions",
    "smoothed": "smoothed matrices",
    "poorly_matched": f"poor matches (congruence below {POOR_MATCH})",
}


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Result):
    """The result of `bootstrap`. Errors and intervals use every resample that converged.

    Attributes:
        fit: The fit of the full sample.
        replicates: The batch of the resamples' fits, aligned to `fit`.
        se: The standard errors, under the names of the fit's fields, as in `boot.se.loadings`.
        used: Whether each resample counts towards the errors and intervals.
        counts: A dict with the numbers of `resamples`, of those `used` and `failed`, and of
            doubtful ones such as Heywood cases.
        p_value: The test of fit of a parametric or Bollen-Stine bootstrap, and otherwise NaN.
        statistic, statistic_replicates: Your statistic in the full sample and in each resample, or
            `None`.
        seed: The seed that repeats the result.
    """

    fit: Any
    replicates: Any  # a batch aligned to `fit`
    seed: int
    kind: str
    _replication: Replication
    _statistics: Arrays
    _sums: Array
    _source: Source

    @property
    def _estimates(self) -> Arrays:
        return self._replication.estimates

    @property
    def _observed(self) -> Arrays:
        return statistic_fields(self._estimates)

    @property
    def statistic(self) -> Field | None:
        """The user's statistic on the full sample, or `None`."""
        return nested(self._observed).get("statistic")

    @property
    def statistic_replicates(self) -> Field | None:
        return nested(self._statistics).get("statistic")

    @property
    def used(self) -> Array:
        """The replicates behind errors and intervals.

        Heywood cases and poor matches stay in: leaving them out would narrow the intervals.
        """
        return self.replicates.converged

    @property
    def counts(self) -> dict[str, int]:
        used = self.used
        marked = {"used": used, "failed": ~used}
        marked |= {name: used & flag for name, flag in self.replicates.flags().items()}
        if self._statistics:
            finite = [
                np.isfinite(part).reshape(len(used), -1).all(axis=1)
                for part in self._statistics.values()
            ]
            marked["statistic_undefined"] = used & ~np.all(finite, axis=0)
        return {"resamples": len(used)} | {name: int(mask.sum()) for name, mask in marked.items()}

    @property
    def p_value(self) -> float:
        """The test of fit, where resamples obey the model; NaN for `kind="rows"`."""
        if self.kind == "rows" or "discrepancy" not in self.fit.stored:
            return np.nan
        misfit = self.replicates.discrepancy
        return float(intervals.null_p_value(misfit, self.used, self.fit.discrepancy))

    def rows(self, i: int) -> Array:
        """The positions in the data of the rows of resample `i`, in order and with repeats."""
        source, count = self._source, len(self.used)
        if not isinstance(source, Resamples):
            raise InputError(
                "A parametric bootstrap draws new data, so its resamples have no rows of yours."
            )
        ids = np.array([require_position(i, count)])
        counts = self.replicates.execution.once(
            lambda worker: source.counts(worker, ids), len(source.names) ** 2
        )
        return np.repeat(source.design.rows, counts[0])

    def replicate_rows(self) -> Array:
        """`(resamples, parameters)`, in the order of `to_frame()`; NaN where a resample failed."""
        rows = self._listing.flatten(self.replicates.parameter_fields() | self._statistics)
        return np.where(self.used[:, None], rows, np.nan)

    @cached_property
    def se(self) -> Parameters:
        with np.errstate(invalid="ignore"):
            return self._parameters("se", np.asarray(mean_and_sd(self._sums)[1]))

    def interval(
        self, level: float = 0.95, method: str = "percentile"
    ) -> tuple[Parameters, Parameters]:
        """The lower and upper confidence limits, each with the same fields as `se`.

        Args:
            method: `"percentile"`, `"basic"`, `"normal"`, `"bc"` or `"bca"`.
        """
        require_interval(level, method, self.kind)
        limits = intervals.limits(
            self._table(self.fit, self._observed)[0],
            self._table(self.replicates, self._statistics),
            level,
            method,
            self._acceleration if method == "bca" else None,
        )
        lower, upper = np.asarray(limits)
        return self._parameters("lower", lower), self._parameters("upper", upper)

    @cached_property
    def _acceleration(self) -> Array:
        assert isinstance(self._source, Resamples)
        groups, strata = self._source.design.jackknife_groups(self.seed)
        source, execution = self._source.leaving_out(groups), self.replicates.execution
        table = self._table(*self._replication.run(source, len(strata), execution, "Jackknife")[:2])
        return np.asarray(intervals.acceleration(table[strata == one] for one in np.unique(strata)))

    def _table(self, fits: Fit, statistics: Arrays) -> Array:
        """Every field side by side, a row for each fit; NaN where it failed."""
        good = np.atleast_1d(fits.converged)
        fields = fits.parameter_fields() | statistics
        table = np.hstack([fields[name].reshape(len(good), -1) for name in self._estimates])
        table[~good[:, None] | np.isinf(table)] = np.nan
        return table

    def _parameters(self, title: str, row: Array) -> Parameters:
        parts = np.split(row, np.cumsum([np.size(field) for field in self._estimates.values()]))
        fields = {
            name: part.reshape(np.shape(field))[()]
            for (name, field), part in zip(self._estimates.items(), parts, strict=False)
        }
        return Parameters(title, fields, self._listing)

    @cached_property
    def _listing(self) -> Listing:
        return listing_with(self.fit.listing, self._observed)

    def _columns(self, level: float, method: str) -> Arrays:
        return with_limits(
            self._listing.flatten(self._estimates), self.se, *self.interval(level, method)
        )

    def to_frame(self, level: float = 0.95, method: str = "percentile") -> "pd.DataFrame":
        """A row for each `parameter`, with its `estimate`, `se`, `lower` and `upper`."""
        return parameter_frame(self._listing, self._columns(level, method))

    def to_dict(self, level: float = 0.95, method: str = "percentile") -> dict[str, object]:
        """The replicates themselves are left out; `replicates.to_dict()` has them."""
        lower, upper = self.interval(level, method)
        parts = {"fit": self.fit, "se": self.se, "lower": lower, "upper": upper}
        about = {
            name: getattr(self, name) for name in ("seed", "kind", "counts", "p_value", "statistic")
        }
        about |= {"n_resamples": len(self.used), "level": level, "method": method}
        return {name: part.to_dict() for name, part in parts.items()} | plain(about)

    def report(self, level: float = 0.95, method: str = "percentile") -> Blocks:
        """The printed table, without the heading of the fit."""
        counts, source = self.counts, self._source
        drawn = "normal data from the fitted model"
        if isinstance(source, Resamples):
            drawn = source.design.describe()
        title = "Bollen-Stine bootstrap" if self.kind == "bollen-stine" else "Bootstrap"
        aligned = "Procrustes rotation" if self._replication.guide.procrustes else "order and sign"
        lines = [
            f"{title}: {counts['resamples']:,} resamples of {drawn}, seed {self.seed}, "
            f"aligned by {aligned}",
            f"{100 * level:g}% {method} intervals from {counts['used']:,} resamples; "
            f"{counts['failed']:,} failed and are left out",
        ]
        doubts = [f"{counts[name]:,} {text}" for name, text in _DOUBTS.items() if name in counts]
        if doubts:
            lines.append(f"Among those used: {', '.join(doubts)}")
        if counts.get("statistic_undefined"):
            lines.append(
                f"The statistic is not finite in {counts['statistic_undefined']:,}, "
                "left out of its rows"
            )
        if np.isfinite(self.p_value):
            lines.append(f"Bootstrap test of fit: p = {self.p_value:.4f}")
        table = parameter_grid(self._listing, self._columns(level, method))
        return ["\n".join(lines), table, *describe_problems(self.replicates.status, "resamples")]

    def blocks(self) -> Blocks:
        return [self.fit.heading(), *self.report()]
