"""The numbers of an exploratory fit: its estimates, and all that follows from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import jax
import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.base.result import factor_names
from jaxfa.core.discrepancy import DiscrepancyFunction
from jaxfa.core.efa import analysis, axes, indices
from jaxfa.core.indices import comparative, p_value, rmsea
from jaxfa.core.namespace import Tensor
from jaxfa.core.rotation import align
from jaxfa.core.rotation.options import Rotation
from jaxfa.core.screen import smooth
from jaxfa.core.search import Starts
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Span
from jaxfa.engine.runners import runner_for
from jaxfa.engine.worker import Worker
from jaxfa.results.fit import CovarianceFit


class EFAOptions(Protocol):
    """See `EFA`."""

    @property
    def n_factors(self) -> int: ...
    @property
    def method(self) -> str | DiscrepancyFunction: ...
    @property
    def rotation(self) -> object: ...
    @property
    def resolved_rotation(self) -> Rotation | None: ...
    @property
    def missing(self) -> str: ...
    @property
    def n_starts(self) -> Starts: ...
    @property
    def min_uniqueness(self) -> float: ...
    @property
    def smooth(self) -> bool: ...
    @property
    def reduction(self) -> Reduction: ...


@dataclass(frozen=True, repr=False, eq=False)
class EFANumbers(CovarianceFit):
    model: EFAOptions

    @property
    def estimate(self) -> analysis.EFAEstimate:
        """What is stored, as the core takes it."""
        return self._stored_as(analysis.EFAEstimate)

    @property
    def method_name(self) -> str:
        method = self.model.method
        return method if isinstance(method, str) else getattr(method, "__name__", "function")

    @property
    def factor_names(self) -> tuple[str, ...]:
        return factor_names(self.model.n_factors)

    @property
    def loadings(self) -> Array:
        """The pattern: the variables' regression weights on the factors."""
        return self.stored["loadings"]

    @property
    def factor_correlation(self) -> Array:
        return self.stored["factor_correlation"]

    @property
    def uniquenesses(self) -> Array:
        return self.stored["uniquenesses"]

    @property
    def structure(self) -> Array:
        """The correlations between variables and factors."""
        return self.loadings @ self.factor_correlation

    @property
    def communalities(self) -> Array:
        return np.einsum("...pk,...pk->...p", self.structure, self.loadings)

    @property
    def complexity(self) -> Array:
        """Hofmann's index: about how many factors each variable loads on."""
        squares = self.loadings**2
        with np.errstate(invalid="ignore"):
            return squares.sum(axis=-1) ** 2 / (squares**2).sum(axis=-1)

    @property
    def explained_variance(self) -> Array:
        return align.explained_variance(self.loadings, self.factor_correlation)

    @cached_property
    def unrotated_loadings(self) -> Array:
        if self.model.rotation is None:
            return self.loadings
        loadings = axes.uncorrelated(self.loadings, self.factor_correlation)
        like_ml = np.asarray(self.stored.get("like_ml", self.model.method == "ml"))
        weights = 1 / self.uniquenesses if like_ml.any() else np.ones(1)
        return np.asarray(axes.principal_axes(loadings, weights))

    @property
    def rotation_matrix(self) -> Array:
        """`unrotated_loadings @ rotation_matrix` gives `loadings`."""
        unrotated = self.unrotated_loadings
        matrix = np.linalg.pinv(np.nan_to_num(unrotated), rtol=1e-7) @ self.loadings
        empty = np.abs(unrotated).max(axis=-2) < 1e-7
        return matrix + empty[..., None] * np.eye(self.model.n_factors)

    @property
    def heywood(self) -> Array:
        """The variables whose uniqueness is at the bound, or below it for a closed form."""
        return self.uniquenesses <= self.model.min_uniqueness

    @property
    def improper(self) -> Array:
        return self.heywood.any(axis=-1)  # type: ignore[return-value]

    @property
    def congruence(self) -> Array:
        """Tucker's congruence of each factor with the solution that it was aligned to."""
        return self.stored.get("congruence", np.full(self.loadings[..., 0, :].shape, np.nan))

    @property
    def discrepancy(self) -> Array:
        """The ML discrepancy at the estimates, whichever method made them."""
        return self._field("discrepancy")

    @property
    def df(self) -> Array:
        df = indices.degrees_of_freedom(len(self.names), self.model.n_factors)
        return np.full(self.ids.shape, df)[()]

    @property
    def chi_square(self) -> Array:
        """The test of fit, with Bartlett's correction, and scaled for any weights or clusters.

        It is NaN without N, for PCA, and where it would not be valid.
        """
        return np.asarray(analysis.chi_square(self.estimate, self.model.method != "pca"))[()]

    @property
    def smoothed(self) -> Array:
        """Whether `smooth=True` had to change the matrix."""
        return self.stored.get("smoothed", np.zeros(self.ids.shape, bool))[()]

    @property
    def p_value(self) -> Array:
        df = indices.degrees_of_freedom(len(self.names), self.model.n_factors)
        return p_value(self.chi_square, df)

    @cached_property
    def indices(self) -> Arrays:
        p, k = self.loadings.shape[-2:]
        baseline = np.asarray(analysis.tested_discrepancies(self.estimate)[1])
        found = indices.from_chi_square(
            self.chi_square, -baseline, self.n_obs, p, k, self.rmsea_limits
        )
        if self.model.reduction.design and "casewise" in self.stored:
            found |= self._robust_indices()
        kept: Arrays = {name: self.stored[name] for name in ("srmr", "rmsr") if name in self.stored}
        found |= kept or self._from_residuals(indices.from_residuals)
        return {name: np.asarray(value)[()] for name, value in found.items()}

    def _robust_indices(self) -> Arrays:
        """The scaled statistic as lavaan has it, and the indices that estimate the population's."""
        (p, k), scaled = self.loadings.shape[-2:], np.moveaxis(self.stored["casewise"], -1, 0)
        plain = np.array([self.stored["discrepancy"], -self.stored["logdet"]])
        df, baseline_df = (indices.degrees_of_freedom(p, count) for count in (k, 0))
        with np.errstate(all="ignore"):
            scaling, its_scaling = plain / scaled
            own, baseline = (indices.bartlett(self.n_obs, p, count) for count in (k, 0))
            excesses = (
                own * plain[0] - scaling * df,
                baseline * plain[1] - its_scaling * baseline_df,
            )
            found = rmsea(self.chi_square, df, (self.n_obs - 1) / scaling, self.rmsea_limits)
        found |= comparative(*excesses, df, baseline_df)
        return found | {"chisq_scaling_factor": scaling, "chisq_scaled": self.n_obs * scaled[0]}

    @property
    def implied(self) -> Array:
        """The correlations that the model implies."""
        return np.asarray(analysis.implied(self.estimate))

    @cached_property
    def residuals(self) -> Array:
        """Observed less implied correlations."""
        return self._from_residuals(_all_residuals)["all"]

    @property
    def correlation_residuals(self) -> Array:
        return self.residuals

    def from_inputs(self, function: Callable[[Chunk, slice], Arrays]) -> Arrays:
        if not self.model.smooth:
            return super().from_inputs(function)

        def of_smoothed(chunk: Chunk, span: slice) -> Arrays:
            with np.errstate(all="ignore"):
                return function(chunk._replace(cov=smooth(chunk.cov)[0]), span)

        return super().from_inputs(of_smoothed)

    def _from_residuals(self, summarise: Callable[[Tensor], Mapping[str, Tensor]]) -> Arrays:
        flat, stage = self.flattened(), analysis.Residuals(summarise, self.model.smooth)
        if not self.ids.size:
            return with_batch_shape(
                jax.tree.map(np.asarray, summarise(flat.implied)), self.ids.shape
            )

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            fits = flat.subset(span)
            run, chunk = runner_for(worker, len(fits)), self.source.produce(worker, fits.ids)
            self.require_unchanged(chunk, span)
            return run.leave(run.map(stage, *run.enter((chunk.cov, fits.estimate))))

        work = Workload("Residuals", len(flat), len(self.names) ** 2, single=not self.ids.ndim)
        return with_batch_shape(self.execution.collect(job, work), self.ids.shape)


def _all_residuals(residuals: Tensor) -> dict[str, Tensor]:
    return {"all": residuals}
