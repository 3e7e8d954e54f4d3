"""`FactorChoice`: the criteria for each number of factors, and what each rule suggests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.choices import RULES
from jaxfa.base.display import Blocks, Grid, counted, number_text, p_text, wrapped
from jaxfa.base.errors import quoted
from jaxfa.base.result import batch_index, plain
from jaxfa.core.efa import indices
from jaxfa.core.indices import p_value
from jaxfa.core.retention import Criteria, empirical_kaiser
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, all_cells
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

# The criteria with a value for each number of factors. Some are there only with their rule.
_BY_COUNT = ("map", "vss1", "vss2", "bic", "rmsea", "chi_square", "df", "p_value")
_ON_REQUEST = {"hull": "caf", "comparison_data": "comparison_error"}
_OTHERS = (
    "names n_obs status eigenvalues parallel_observed parallel_limits ekc_limits kmo kmo_items "
    "sphericity_chi_square sphericity_df sphericity_p_value suggested"
).split()
_POOR_KMO = 0.5


class RetentionOptions(Protocol):
    """What this result reads from its model, `Retention`, which this layer cannot import."""

    @property
    def max_factors(self) -> int: ...
    @property
    def rules(self) -> Sequence[str]: ...
    @property
    def eigenvalues(self) -> str: ...
    @property
    def n_draws(self) -> int: ...
    @property
    def percentile(self) -> float: ...
    @property
    def seed(self) -> int | None: ...


@dataclass(frozen=True, repr=False, eq=False)
class FactorChoice(Fit):
    """The result of `choose_factors`.

    A criterion has an element for each of 1 to `max_factors` factors, which is NaN where the
    degrees of freedom would be negative.

    Attributes:
        suggested: A dict with each rule's number of factors, or `None` if the rule does not apply.
            A batch has arrays, with NaN for `None`.
        eigenvalues: The p eigenvalues of the correlations.
        parallel_observed, parallel_limits: The p eigenvalues that parallel analysis compares, and
            their percentiles in data without factors.
        ekc_limits: The p reference values of the empirical Kaiser criterion.
        map, vss1, vss2, bic, rmsea, chi_square, df, p_value: The criteria of those names.
        caf: The Hull method's criterion, the common part accounted for.
        comparison_error: The criterion of comparison data: the median root mean square difference
            between their eigenvalues and the sample's.
        kmo, kmo_items: The Kaiser-Meyer-Olkin measure of sampling adequacy, overall and for each
            item.
        sphericity_chi_square, sphericity_df, sphericity_p_value: Bartlett's test of sphericity.
    """

    model: RetentionOptions

    @property
    def _n_tried(self) -> int:
        return self.stored["map"].shape[-1] - 1

    def _optional(self, name: str, *shape: int) -> Array:
        """A stored field, or NaN of this shape if its rule was not asked for."""
        return self.stored.get(name, np.full((*self.ids.shape, *shape), np.nan))

    def _from_one(self, values: Array) -> Array:
        """Drop any value for zero factors, and pad the rest with NaN up to `max_factors`."""
        padded = np.full((*self.ids.shape, self.model.max_factors), np.nan)
        padded[..., : self._n_tried] = values[..., -self._n_tried :]
        return padded

    @cached_property
    def _tests(self) -> Arrays:
        """The indices of the ML fits with 0, 1, 2, ... factors, along the last axis."""
        p = len(self.names)
        n_obs = self.stored["n_obs"]
        columns = []
        for k in range(self._n_tried + 1):
            misfit = self._optional("discrepancies", self._n_tried + 1)[..., k]
            chi_square = indices.chi_square(misfit, n_obs, p, k, self.stored["testable"])
            df = indices.degrees_of_freedom(p, k)
            test = {
                "chi_square": chi_square,
                "df": np.full(n_obs.shape, df),
                "p_value": p_value(chi_square, df),
            }
            found = indices.from_chi_square(chi_square, self.stored["logdet"], n_obs, p, k)
            columns.append(test | found)
        return {name: np.stack([one[name] for one in columns], axis=-1) for name in columns[0]}

    @property
    def eigenvalues(self) -> Array:
        return self.stored["eigenvalues"]

    @property
    def parallel_observed(self) -> Array:
        """The eigenvalues that parallel analysis compares: of components, or of factors."""
        return self._optional("parallel_observed", len(self.names))

    @property
    def parallel_limits(self) -> Array:
        """Their percentile in data without factors."""
        return self._optional("parallel_limits", len(self.names))

    @property
    def ekc_limits(self) -> Array:
        return np.asarray(empirical_kaiser(self._stored_as(Criteria)))

    @property
    def map(self) -> Array:
        return self._from_one(self.stored["map"])

    @property
    def vss1(self) -> Array:
        return self._from_one(self._optional("vss", 2, self._n_tried)[..., 0, :])

    @property
    def vss2(self) -> Array:
        return self._from_one(self._optional("vss", 2, self._n_tried)[..., 1, :])

    @property
    def caf(self) -> Array:
        """The Hull method's measure of fit, the common part accounted for."""
        return self._from_one(self._optional("caf", self._n_tried + 1)[..., : self._n_tried + 1])

    @property
    def comparison_error(self) -> Array:
        """The median root mean square gap between the eigenvalues and comparison data's."""
        return self._from_one(self._optional("comparison_errors", self._n_tried))

    @property
    def _by_count(self) -> list[str]:
        return [*_BY_COUNT, *(one for rule, one in _ON_REQUEST.items() if rule in self.model.rules)]

    @property
    def bic(self) -> Array:
        return self._from_one(self._tests["bic"])

    @property
    def rmsea(self) -> Array:
        return self._from_one(self._tests["rmsea"])

    @property
    def chi_square(self) -> Array:
        return self._from_one(self._tests["chi_square"])

    @property
    def df(self) -> Array:
        return self._from_one(self._tests["df"])

    @property
    def p_value(self) -> Array:
        return self._from_one(self._tests["p_value"])

    @property
    def kmo(self) -> Array:
        return self._field("kmo")

    @property
    def kmo_items(self) -> Array:
        return self.stored["kmo_items"]

    @property
    def sphericity_chi_square(self) -> Array:
        misfit = -self.stored["logdet"]
        testable = self.stored["testable"]
        return indices.chi_square(misfit, self.n_obs, len(self.names), 0, testable)[()]

    @property
    def sphericity_df(self) -> int:
        return indices.degrees_of_freedom(len(self.names), 0)

    @property
    def sphericity_p_value(self) -> Array:
        return p_value(self.sphericity_chi_square, self.sphericity_df)

    @property
    def suggested(self) -> Mapping[str, Array | int | None]:
        """Each rule's number of factors, or `None`; for a batch, arrays with NaN.

        Where RMSEA or chi-square rejects every number tried, it suggests one more.
        """
        counts = dict(
            zip(self.model.rules, np.moveaxis(self.stored["n_factors"], -1, 0), strict=True)
        )
        if self.ids.ndim:
            return counts
        return {rule: None if np.isnan(k) else int(k) for rule, k in counts.items()}

    @property
    def listing(self) -> Listing:
        return Listing(n_factors=all_cells("n_factors", tuple(self.model.rules)))

    def parameter_fields(self) -> Arrays:
        return {"n_factors": self.stored["n_factors"]}

    def heading(self) -> str:
        return f"Number of factors\n{self.describe_data()}"

    def to_dict(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in (*_OTHERS, *self._by_count)}
        return plain(fields | {"model": vars(self.model)})

    def _table(self) -> Arrays:
        eigenvalues = {"eigenvalue": self.eigenvalues, "ekc_limit": self.ekc_limits}
        if self.model.eigenvalues == "factors":
            eigenvalues["factor_eigenvalue"] = self.parallel_observed
        eigenvalues["parallel_limit"] = self.parallel_limits
        columns = eigenvalues | {name: getattr(self, name) for name in self._by_count}
        return {name: part[..., : self._n_tried] for name, part in columns.items()}

    def to_frame(self) -> "pd.DataFrame":
        """The criteria, with a row for each number of factors that was tried."""
        import pandas as pd

        index = batch_index(self.ids.shape, n_factors=range(1, self._n_tried + 1))
        return pd.DataFrame({name: part.ravel() for name, part in self._table().items()}, index)

    def blocks(self) -> Blocks:
        titles = [RULES[rule] for rule in self.model.rules]
        problems = describe_problems(np.asarray(self.status))
        if self.ids.ndim:
            counts = self.parameter_fields()["n_factors"].reshape(-1, len(titles))
            seen = np.unique(counts[np.isfinite(counts)])
            shares = {f"{k:.0f}": (counts == k).mean(axis=0) for k in seen}
            table = Grid(f"Share of {len(counts):,} datasets", titles, shares)
            return [self.heading(), table, *problems]
        if not self.converged:
            return [self.heading(), *problems]
        columns = {name: part for name, part in self._table().items() if np.isfinite(part).any()}
        columns.pop("df")
        numbers = [str(k + 1) for k in range(self._n_tried)]
        return [
            self.heading(),
            Grid("Rule", titles, {"suggests": list(map(self._suggestion, self.model.rules))}),
            Grid("Factors", numbers, columns),
            "\n".join(map(wrapped, self._notes())),
        ]

    def _suggestion(self, rule: str) -> str:
        count, tried = self.suggested[rule], self._n_tried
        if count is None:
            return "-"
        if rule in ("rmsea", "chi_square"):
            return f"more than {tried}" if count > tried else str(count)
        capped = count == self.model.max_factors < indices.most_factors(len(self.names))
        return f"{count} or more" if capped and rule not in ("parallel", "ekc") else str(count)

    def _notes(self) -> list[str]:
        model = self.model
        poor = np.array(self.names)[self.kmo_items < _POOR_KMO]
        doubt = f"; below {_POOR_KMO} for {quoted(poor)}" if len(poor) else ""
        notes = [f"KMO {number_text(self.kmo)}{doubt}."]
        if np.isfinite(self.sphericity_chi_square):
            notes.append(
                f"Bartlett's test of sphericity: chi-square {self.sphericity_chi_square:.2f}, "
                f"df {self.sphericity_df}, {p_text(float(self.sphericity_p_value))}."
            )
        elif np.isnan(self.n_obs):
            notes.append("The rules without a number need the sample size.")
        else:
            notes.append("The rules without a number need the plain correlations of complete rows.")
        if np.isfinite(self.parallel_limits).all():
            null = "permuted" if self.stored["permuted"] else "normal"
            notes.append(
                f"Parallel analysis: eigenvalues of {model.eigenvalues} against percentile "
                f"{model.percentile:g} of {counted(model.n_draws, null + ' dataset')}, seed "
                f"{model.seed}."
            )
        return notes
