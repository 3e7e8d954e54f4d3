"""The numbers of an SEM's fit: estimates, errors, tests and moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays, diagonal
from jaxfa.base.errors import InputError
from jaxfa.core.indices import p_value
from jaxfa.core.namespace import Tensor
from jaxfa.core.sem.algebra import Implied, or_zero, outer
from jaxfa.core.sem.problem import own_statistic
from jaxfa.core.status import Status, is_refused
from jaxfa.data.meaning import Label
from jaxfa.data.moments import Moments, to_correlations
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.syntax.table import Key
from jaxfa.data.table import Levels
from jaxfa.results.fit import CovarianceFit
from jaxfa.results.parameters import Cells, Listing, WaldErrors
from jaxfa.results.sem.indices import fit_indices
from jaxfa.results.sem.protocols import SEMDescription, SEMFollowUp

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class SEMNumbers(CovarianceFit):
    model: SEMDescription
    levels: Levels

    @property
    def structure(self) -> Structure:
        return self.model.structure(self.levels)

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.roles.observed

    @property
    def factor_names(self) -> tuple[str, ...]:
        return self.model.roles.latent

    @property
    def group_labels(self) -> tuple[Label, ...]:
        return () if self.model.group is None else self.levels[self.model.group]

    @property
    def labels(self) -> list[str]:
        """The names of `estimates`, such as `f=~x2`. Later groups add `.g2` and so on."""
        structure = self.structure
        return [structure.label(group, i) for group, i in np.argwhere(structure.is_free).tolist()]

    @property
    def estimates(self) -> Array:
        """The rows of `parameters()` that are not fixed or defined."""
        return self.stored["values"][..., self.structure.is_free]

    @property
    def se(self) -> Array:
        return self._inferred["se"][..., self.structure.is_free]

    @property
    def defined(self) -> Array:
        """The parameters that `:=` defines."""
        return self.structure.defined(self.stored["values"])

    @cached_property
    def standardized(self) -> Array:
        """`std_all` of every row of `parameters()`."""
        with np.errstate(all="ignore"):
            return np.asarray(self.structure.parameters.standardized(self.stored["values"]))

    @property
    def admissible(self) -> Array:
        """Whether no variance is negative and no correlation impossible. See also `converged`."""
        return self._field("admissible")

    @property
    def lower_inadmissible(self) -> Array:
        """The discrepancy of an inadmissible optimum that fits better than this one, or NaN."""
        return self._field("lower_inadmissible")

    @property
    def unidentified(self) -> list[str]:
        """For the status `NOT_IDENTIFIED`, the parameters that these data do not tell apart."""
        self.require_single("unidentified")
        if self.status != Status.NOT_IDENTIFIED:
            return []
        return self.follow_up.unidentified()

    @property
    def discrepancy(self) -> Array:
        """Chi-square, unscaled, over N or N - 1: twice what lavaan calls `fmin`."""
        return self._field("discrepancy")

    @property
    def df(self) -> Array | int:
        """The degrees of freedom, less one for each pair of variables never observed together."""
        unpaired = self.stored["n_unpaired"][~is_refused(self.stored["status"])]
        if len(np.unique(unpaired)) > 1:
            return self.structure.df - self.stored["n_unpaired"]
        return self.structure.df - int(unpaired.max(initial=0))

    @property
    def chi_square(self) -> Array:
        """The statistic of the estimator's own test: scaled, for the robust ones."""
        tests, unpaired = self._inferred["tests"], self.stored["n_unpaired"]
        own = own_statistic(tests, self.structure.df, unpaired, self.model.method.is_scaled)
        return np.asarray(own)[()]

    @property
    def p_value(self) -> Array:
        return p_value(self.chi_square, 0 if self.model.method.is_untested else self.df)

    @cached_property
    def indices(self) -> Arrays:
        return fit_indices(
            self._inferred,
            self.structure,
            self.stored["n_obs"],
            self.model.method,
            self.rmsea_limits,
        )

    @property
    def follow_up(self) -> SEMFollowUp:
        return self.model.follow_up(self, self.levels)

    @cached_property
    def _inferred(self) -> Arrays:
        """Standard errors and tests, which a batch computes only when they are asked for."""
        return self.stored if "se" in self.stored else self.follow_up.inference(keep_vcov=False)

    @cached_property
    def free_vcov(self) -> Array:
        """The sampling covariances of the parameters that the linear constraints leave free."""
        return self.follow_up.inference(keep_vcov=True)["vcov"]

    @property
    def vcov(self) -> Array:
        """The sampling covariances of `estimates`."""
        basis = self.structure.affine.basis[self.structure.is_free.ravel()]
        return basis @ self.free_vcov @ basis.T

    def _by_group(self, values: Tensor, n_axes: int) -> Array:
        """Drop the axis of groups, which precedes the last `n_axes`, if there are no groups."""
        return np.asarray(values if self.group_labels else values.squeeze(-1 - n_axes))

    @cached_property
    def _implied(self) -> Implied:
        with np.errstate(all="ignore"):
            return self.structure.implied(self.stored["values"])

    @cached_property
    def _observed(self) -> Arrays:
        return self.follow_up.moments()

    @property
    def moments(self) -> Moments:
        """The covariances that were fitted, with the divisor N - 1 and any axis for the groups."""
        method = self.model.method
        if self.model.reduction is not None:
            return super().moments
        sizes, complete = np.rint(self.stored["sizes"]), method.takes_moments
        divisor = (
            sizes / (sizes - 1) if complete and method.discrepancy.divides_by_n else 1 + 0 * sizes
        )
        cov = self._observed["cov"] * divisor[..., None, None]
        return Moments(
            self._by_group(cov, 2),
            self._by_group(sizes, 0),
            None
            if self.structure.plan.layout.is_tabled
            else self._by_group(self._observed["mean"], 1),
            self.names,
            testable=complete and not self.model.design,
            origin="polychoric correlations" if method.is_ordinal else self.source.origin,
            coding=self.coding,
        )

    @property
    def implied(self) -> Array:
        """The covariances that the model implies. An ordinal item's response has the variance 1.

        With covariates, that is its variance given them.
        """
        cov, scales = self._implied.cov, self._implied.scales
        return self._by_group(cov if scales is None else cov * outer(scales), 2)

    @property
    def implied_mean(self) -> Array | None:
        return None if self._implied.mean is None else self._by_group(self._implied.mean, 1)

    @property
    def factor_covariance(self) -> Array:
        k = len(self.factor_names)
        return self._by_group(self._implied.latent_cov[..., :k, :k], 2)

    def _standard_cells(self, keys: list[list[Key]]) -> Array:
        """A matrix of standardised parameters, with zeros for those that the model lacks."""
        rows = {row.key: i for i, row in enumerate(self.structure.rows)}
        places = np.array([[rows.get(key, len(rows)) for key in line] for line in keys], int)
        table = self.standardized[..., : self.structure.offset.size]
        return or_zero(table.reshape(*self.ids.shape, -1, len(rows)))[..., places]  # type: ignore[return-value]

    @property
    def loadings(self) -> Array:
        """`(variables, factors)`, standardised as an EFA's are."""
        keys = [[(name, "~", factor) for factor in self.factor_names] for name in self.names]
        return self._by_group(self._standard_cells(keys), 2)

    @property
    def uniquenesses(self) -> Array:
        """The standardised residual variances."""
        keys = [[(name, "~~", name) for name in self.names]]
        return self._by_group(self._standard_cells(keys)[..., 0, :], 1)

    @property
    def factor_correlation(self) -> Array:
        return to_correlations(self.factor_covariance)

    @property
    def residuals(self) -> Array:
        """Observed less implied covariances. For ML the observed ones are divided by N."""
        return self._by_group(self._observed["cov"], 2) - self.implied

    @property
    def correlation_residuals(self) -> Array:
        """The residuals in units of the observed standard deviations."""
        sd = self._by_group(np.sqrt(diagonal(self._observed["cov"])), 1)
        return self.residuals / sd[..., None] / sd[..., None, :]

    def modification_indices(self) -> "pd.DataFrame":
        """A score test of each parameter that could be freed, with the largest first.

        `mi` is the expected fall in chi-square, which is unscaled for the robust estimators too,
        and `epc` is the expected change of the parameter. A batch has rows for each of its
        converged fits, under the fit's number.
        """
        if not self.ids.ndim and not (self.converged and self.stored["testable"]):
            raise InputError("Modification indices need a converged fit that has a test.")
        return self.follow_up.modification_indices()

    def group_number(self, group: Label | None) -> int:
        if group is None:
            return 0
        if group not in self.group_labels:
            raise InputError(
                f"There is no group {group!r}; the labels are {list(self.group_labels)}."
            )
        return self.group_labels.index(group)

    def wald_errors(self) -> WaldErrors:
        return WaldErrors({"estimates": self.se, "defined": self._inferred["defined_se"]}, self)

    @property
    def listing(self) -> Listing:
        defined = [str(definition.left) for definition in self.structure.syntax.definitions]
        return Listing(estimates=Cells.of(self.labels), defined=Cells.of(defined))

    def parameter_fields(self) -> Arrays:
        return {
            "estimates": self.estimates,
            "defined": self.defined,
            "standardized": self.standardized,
        }

    def flags(self) -> Arrays:
        return {"inadmissible": ~np.asarray(self.admissible)}
