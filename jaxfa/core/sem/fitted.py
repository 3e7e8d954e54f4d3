"""One solution with its data: the derivatives and tests that every estimator's rules draw on."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.indices import root_mean_square
from jaxfa.core.namespace import Scalar, Tensor, namespace, pick
from jaxfa.core.numerics.small import inverse_and_pivots, inverses_with_logdets
from jaxfa.core.rows import RowBlocks
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import Derivatives, Implied, or_zero, outer, times
from jaxfa.core.sem.discrepancy import Discrepancy, Generalised, Target
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.responses import Responses
from jaxfa.core.sem.sample import SEMSample


class BaselinePlan(NamedTuple):
    """The model of unrelated variables, in which covariates keep their own moments."""

    covariates: Tensor  # their numbers
    cells: Derivatives  # of its parameters
    df: float
    model_df: float  # NaN where the fitted model has none


class Test(NamedTuple):
    """The statistic is `chisq / scaling + shift`."""

    chisq: Scalar
    scaling: Scalar = np.nan
    shift: Scalar = 0.0


class Inference(NamedTuple):
    vcov: Tensor  # of the free parameters
    test: Test
    baseline: Test
    # The two tests that ML would have given on complete, continuous rows, for robust indices.
    completed: tuple[Test, Test] | None = None


def scaled(chisq: Scalar, trace: Tensor, df: Scalar) -> Test:
    """Scaled to the mean `df`. A small sample can give a negative trace, and so no test."""
    return Test(chisq, namespace(trace).where(trace > 0, trace / df, np.nan))


def scaled_and_shifted(chisq: Scalar, trace: Tensor, trace_of_square: Tensor, df: Scalar) -> Test:
    """Gives a statistic the mean and variance of a chi-square (Asparouhov and Muthen, 2010)."""
    scaling = scaled(chisq, trace_of_square, df).scaling ** 0.5
    return Test(chisq, scaling, df - trace / scaling)


class Fitted:
    """Arrays have an axis for the groups, until they are summed over the free parameters."""

    def __init__(
        self,
        discrepancy: Discrepancy,
        plan: SEMPlan,
        baseline: BaselinePlan,
        sample: SEMSample,
        target: Target,
        rows: RowBlocks | None,
        values: Tensor,
        misfit: Tensor,
    ) -> None:
        """`values` are about the target's origin, and `misfit` is their discrepancy."""
        self.discrepancy, self.plan, self.baseline = discrepancy, plan, baseline
        self.sample, self.target, self.rows, self.values = sample, target, rows, values
        self.xp, self.implied = namespace(values), plan.implied(values)
        self.total = target.counts.sum()
        self.shares = sample.sizes / sample.sizes.sum()  # as lavaan weights the groups' information
        self.chisq = self.total * misfit
        self.is_conditional = plan.given is not None  # on the covariates
        self.is_covariate = (baseline.covariates[:, None] == np.arange(target.cov.shape[-1])).any(0)

    def summed(self, by_cells: Tensor) -> Tensor:
        return self.plan.summed(by_cells, self.shares)

    def inverted(self, information: Tensor) -> Tensor:
        """Inverts an information matrix within the constraints.

        A parameter at a bound is held there, and has no error.
        """
        plan, held = self.plan, None
        if plan.bounds is not None:
            free = plan.free_of(self.values)
            held = (free <= plan.bounds[0]) | (free >= plan.bounds[1])
        information = plan.invertible(information)
        border = plan.border(information / self.target.unit, self.values)
        return inference.constrained_inverse(information, border, held)

    def vcov(self, inverse: Tensor, meat: Tensor | None = None) -> Tensor:
        return (inverse if meat is None else inference.sandwich(inverse, meat)) / self.total

    def inverse_expected(self) -> Tensor:
        metric = self.discrepancy.expected(self.implied, self.target, self.plan)
        return self.inverted(self.summed(metric(self.plan.cells)))

    def observed(self) -> Tensor:
        """Half the Hessian of the discrepancy."""
        at = self.implied, self.target, self.plan
        pulls = self.discrepancy.pull(*at).products(self.implied)
        bend = algebra.curvature(self.implied, pulls, self.plan.cells)
        return self.summed(self.discrepancy.observed(*at) + bend)

    @cached_property
    def weight(self) -> Tensor:
        return inverse_and_pivots(self.implied.cov)[0]

    @cached_property
    def among_covariates(self) -> tuple[Tensor, Tensor]:
        """The inverse of their covariances, with zeros for other variables; its log-determinant."""
        covariates, cov = self.baseline.covariates, self.target.cov
        if not len(covariates):
            return self.xp.zeros_like(cov), self.xp.zeros(len(cov))
        inverse, logdet = inverses_with_logdets(pick(pick(cov, covariates), covariates, -2))
        spread = 1.0 * (covariates[:, None] == np.arange(cov.shape[-1]))
        return spread.T @ inverse @ spread, logdet

    @cached_property
    def coverage(self) -> Tensor:
        """The share of the rows that have each two variables."""
        details = self.sample.incomplete
        return self.xp.ones_like(self.target.cov) if details is None else details.together

    @cached_property
    def unrelated(self) -> Implied:
        """The baseline's ML estimates."""
        target, details = self.target, self.sample.incomplete
        variances, mean = diagonal(target.cov), target.mean
        if details is not None:
            variances, mean = details.variances, details.mean - target.origin
        alone = variances[..., None] * np.eye(target.cov.shape[-1])
        return self.bare(self.xp.where(outer(self.is_covariate), target.cov, alone), mean)

    def bare(self, cov: Tensor, mean: Tensor) -> Implied:
        """Puts other moments in the place of those that the model implies."""
        return self.implied._replace(cov=cov, mean=None if self.implied.mean is None else mean)

    def likelihood_ratio(self) -> Tensor:
        """The ML chi-square of the baseline model."""
        logs = diagonal(self.coverage) * (self.xp.log(diagonal(self.unrelated.cov)) + 1)
        own = self.xp.where(self.is_covariate, 1, logs).sum(-1) + self.among_covariates[1]
        if self.sample.incomplete is not None:
            return own @ self.sample.sizes - self.total * self.target.least
        saturated = (self.xp.log(diagonal(self.target.cov)) + 1).sum(-1) + self.sample.logdet
        return (own - saturated) @ self.target.counts

    def _residuals(
        self, implied: Implied, weight: Tensor, cells: Derivatives
    ) -> tuple[Tensor, Tensor, Tensor]:
        pull = Generalised().pull(implied, self.target._replace(weight=weight), self.plan)
        slopes = pull.on_cells(implied, cells)
        return pull.value, slopes, algebra.information(implied, weight, cells)

    def residual_test(self, weight: Tensor) -> Test:
        """Browne's: the least weighted squares along the model's tangent, for any estimates."""
        value, slopes, information = self._residuals(self.implied, weight, self.plan.cells)
        shares = self.target.shares
        gradient = self.plan.gradient(slopes, shares)
        gain = gradient @ self.inverted(self.plan.summed(information, shares)) @ gradient
        return Test(self.total * self.xp.maximum(value @ shares - gain, 0))

    def baseline_residual_test(self, weight: Tensor) -> Test:
        value, slopes, information = self._residuals(self.unrelated, weight, self.baseline.cells)
        gain = (times(inference.inverse_information(information), slopes) * slopes).sum(-1)
        return Test((value - gain) @ self.target.counts)

    def srmr(self) -> Tensor:
        xp, target, implied = self.xp, self.target, self.implied
        if self.plan.layout.ordinal:
            return self._srmr_of_responses()
        scale, p = 1 / xp.sqrt(diagonal(target.cov)), target.cov.shape[-1]
        counted = np.tri(p, dtype=bool) & (self.coverage > 0)
        gaps = (target.cov - implied.cov) * outer(scale)
        if implied.mean is not None:
            gaps = xp.concatenate([gaps, ((target.mean - implied.mean) * scale)[:, None]], axis=1)
            counted = xp.concatenate([counted, xp.ones((len(gaps), 1, p), bool)], axis=1)
        return root_mean_square(gaps, counted) @ self.sample.sizes / self.sample.sizes.sum()

    def _srmr_of_responses(self) -> Tensor:
        """The SRMR of the responses' covariances given the covariates.

        As in lavaan, the diagonal counts as zero.
        """
        layout, observed = self.plan.layout, self.target.statistics
        assert observed is not None
        places = (
            len(self.plan.cut_items) + layout.places[np.ix_(layout.responses, layout.responses)]
        )
        gaps = pick(or_zero(observed - Responses(self.implied, self.plan).statistics), places)
        variances = pick(or_zero(observed), places.diagonal()) + layout.is_ordinal[layout.responses]
        gaps = gaps * outer(variances**-0.5) * (1 - np.eye(len(places)))
        return root_mean_square(gaps, np.tri(len(places), dtype=bool)) @ self.shares

    def log_likelihood(self) -> Tensor:
        """The log-likelihood of the other variables, given the covariates."""
        constants = diagonal(self.coverage) * np.log(2 * np.pi)
        constants = self.xp.where(self.is_covariate, -1, constants)
        rest = (constants.sum(-1) - self.among_covariates[1]) @ self.sample.sizes
        if not self.discrepancy.divides_by_n:  # every row counts here
            by_group = self.discrepancy.pull(self.implied, self.target, self.plan).value
            return -(by_group @ self.sample.sizes + rest) / 2
        return -(self.total * self.target.least + rest + self.chisq) / 2
