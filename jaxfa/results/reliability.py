"""`ReliabilityFit`: alpha, omega and Schmid-Leiman loadings."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxfa.base.arrays import Array, Arrays, diagonal
from jaxfa.base.display import Blocks, wrapped
from jaxfa.base.errors import quoted
from jaxfa.base.result import factor_names, plain
from jaxfa.core.scales import alpha
from jaxfa.data.answers import Answers
from jaxfa.data.moments import to_correlations
from jaxfa.results.efa import display
from jaxfa.results.efa.fit import EFADescription, EFAFit
from jaxfa.results.fit import Fit
from jaxfa.results.loadings import Arrangement, LoadingTable
from jaxfa.results.parameters import Listing, all_cells, parameter_grid
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

_COEFFICIENTS = ("alpha", "alpha_standardized", "omega_total", "omega_hierarchical")


class ResampledCoefficients(Protocol):
    """What a fit reads from its `Bootstrap`, which this layer cannot import."""

    def to_dict(self) -> dict[str, object]: ...
    def to_frame(self) -> "pd.DataFrame": ...
    def report(self) -> Blocks: ...


class ReliabilityOptions(Protocol):
    """What the fit reads from its model, `Reliability`."""

    @property
    def n_factors(self) -> int: ...
    @property
    def correlation(self) -> str: ...
    @property
    def first_order(self) -> EFADescription: ...


@dataclass(frozen=True, repr=False, eq=False)
class ReliabilityFit(Fit):
    """The reliability of the sum of all items.

    `alpha` describes the raw sum, and the other coefficients the sum of the standardised items.

    Attributes:
        alpha, alpha_standardized: Cronbach's alpha from the covariances, and from the correlations.
        omega_total: The share of the sum's variance that all the factors explain.
        omega_hierarchical: The share that the general factor explains.
        ordinal_alpha: Alpha of the polychoric correlations, or NaN if others were used.
        schmid_leiman: The loadings `(p, 1 + k)` on the general factor, and then on the group
            factors.
        first_order: The oblimin `EFAFit` whose factor correlations give the general factor.
        bootstrap: The `Bootstrap`, if one was asked for.
    """

    model: ReliabilityOptions
    bootstrap: ResampledCoefficients | None = None

    @property
    def first_order(self) -> EFAFit:
        """The oblimin solution that the general factor is drawn from."""
        return EFAFit(
            self.model.first_order,
            self.stored,
            self.source,
            self.ids,
            execution=self.execution,
            coding=self.coding,
        )

    def null_moments(self, kind: str) -> list[tuple[Array | None, Array]]:
        return self.first_order.null_moments(kind)

    def _alpha(self, variance_share: Array | float) -> Array:
        refused = np.isnan(self.stored["uniquenesses"][..., 0])
        return np.where(refused, np.nan, alpha(len(self.names), variance_share))[()]

    @cached_property
    def _answers(self) -> Answers | None:
        answers = Answers.among(self.stored) or self.answers
        if answers is None and self.model.correlation != "pearson":  # a matrix, without its rows
            unknown = np.full((*self.ids.shape, len(self.names), 1), np.nan)
            return Answers(unknown * unknown.mT, unknown, unknown)
        return answers

    @property
    def _is_ordinal(self) -> bool:
        return "polychoric" in (self.model.correlation, self._reduction.correlation)

    @property
    def _coefficients(self) -> tuple[str, ...]:
        return (*_COEFFICIENTS, "ordinal_alpha") if self._is_ordinal else _COEFFICIENTS

    @property
    def _total(self) -> Array:
        """The variance of the sum of standardised answers."""
        if self._answers is None:
            return self.stored["total"]
        return to_correlations(self._answers.raw_cov).sum(axis=(-2, -1))

    @property
    def alpha(self) -> Array:
        if self._answers is None:
            return self._alpha(self.stored["variance_share"])
        cov = self._answers.raw_cov
        with np.errstate(all="ignore"):
            return self._alpha(diagonal(cov).sum(axis=-1) / cov.sum(axis=(-2, -1)))

    @property
    def alpha_standardized(self) -> Array:
        return self._alpha(len(self.names) / self._total)

    @property
    def ordinal_alpha(self) -> Array:
        """Alpha of the polychoric correlations; NaN after other ones."""
        return self._alpha(len(self.names) / self.stored["total"] if self._is_ordinal else np.nan)

    @property
    def omega_total(self) -> Array:
        errors = self.stored["uniquenesses"]
        if self._answers is not None:
            errors = self._answers.error_variances(1 - errors)
        return 1 - errors.sum(axis=-1) / self._total

    @property
    def omega_hierarchical(self) -> Array:
        general = self.schmid_leiman[..., 0]
        if self._answers is None:
            return general.sum(axis=-1) ** 2 / self._total
        return self._answers.variance_from(general, 1 - self.stored["uniquenesses"]) / self._total

    @property
    def schmid_leiman(self) -> Array:
        """`(..., p, 1 + k)`: loadings on the general factor, then on the group factors."""
        pattern = self.stored["loadings"]
        specific = np.maximum(self.stored["specific"], 0)
        parts = (
            pattern @ self.stored["general"][..., None],
            pattern * np.sqrt(specific)[..., None, :],
        )
        return np.concatenate(parts, axis=-1)

    @property
    def factor_names(self) -> tuple[str, ...]:
        return ("g", *factor_names(self.model.n_factors))

    @property
    def _absorbed(self) -> Array:
        """The group factors that the general one explains wholly."""
        return (self.stored["specific"] <= self.model.first_order.min_uniqueness) & (
            self.model.n_factors > 1
        )

    def flags(self) -> Arrays:
        flags = self.first_order.flags()
        return flags | {"heywood": flags["heywood"] | self._absorbed.any(axis=-1)}

    @property
    def listing(self) -> Listing:
        return Listing({name: all_cells(name) for name in self._coefficients})

    def parameter_fields(self) -> Arrays:
        return {
            name: np.asarray(getattr(self, name)) for name in (*self._coefficients, "schmid_leiman")
        }

    def heading(self) -> str:
        return f"Reliability. {self.first_order.heading()}"

    def to_dict(self) -> dict[str, object]:
        resampled = {} if self.bootstrap is None else {"bootstrap": self.bootstrap.to_dict()}
        return super().to_dict() | {"model": plain(vars(self.model))} | resampled

    def to_frame(self) -> "pd.DataFrame":
        """A row for each coefficient, with errors and limits after a bootstrap."""
        return super().to_frame() if self.bootstrap is None else self.bootstrap.to_frame()

    def loading_table(self, arrangement: Arrangement) -> LoadingTable:
        names = self.names, self.factor_names
        return LoadingTable("Schmid-Leiman", self.schmid_leiman, *names, arrangement, general=0)

    def blocks(self, arrangement: Arrangement | None = None) -> Blocks:
        table = [parameter_grid(self.listing, self._estimates())]
        parts = [self.heading(), *(table if self.bootstrap is None else self.bootstrap.report())]
        if self.ids.ndim or not self.converged:
            return [*parts, *describe_problems(np.asarray(self.status))]
        return [
            *parts,
            *self.loading_table(arrangement or Arrangement()).blocks(),
            *display.notices(self.first_order),
            *map(wrapped, self._notices()),
        ]

    def _notices(self) -> list[str]:
        lines = []
        if self._is_ordinal:
            lines.append(
                "Ordinal alpha is of the normal variables behind the answers, which nobody can "
                "sum. The other coefficients are of sums of the answers."
            )
        reversed_items = np.array(self.names)[self.schmid_leiman[:, 0] < 0]
        if len(reversed_items):
            lines.append(
                f"Negative loadings on the general factor: {quoted(reversed_items, 30)}. No item "
                "was reversed; if these are keyed the other way, reverse them and run this again."
            )
        if self.model.n_factors == 2:
            lines.append("Two factors do not identify a general one, so they load equally on it.")
        if self._absorbed.any():
            factors = quoted(np.array(self.factor_names[1:])[self._absorbed])
            lines.append(f"The general factor coincides with {factors}, so omega_h is doubtful.")
        return lines
