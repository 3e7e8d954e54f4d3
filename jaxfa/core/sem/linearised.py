"""Errors and tests from Gamma: N times the covariances of the statistics that a fit matches."""

from collections.abc import Callable

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.namespace import Scalar, Tensor, pick
from jaxfa.core.numerics.small import inverse_and_pivots, inverses_with_logdets
from jaxfa.core.sem import statistics
from jaxfa.core.sem.algebra import outer, times
from jaxfa.core.sem.discrepancy import Generalised
from jaxfa.core.sem.fitted import Fitted, Inference, Test, scaled
from jaxfa.core.sem.least_squares import weighted
from jaxfa.core.sem.responses import Responses

Scaling = Callable[[Scalar, Tensor, Tensor, Scalar], Test]  # see `scaled_and_shifted`


def weight_of(fit: Fitted) -> Tensor:
    """The weight matrix of the statistics, in the least squares that the fit amounts to."""
    if fit.discrepancy.likelihood:
        return statistics.normal_weight(fit.weight, fit.plan.layout)
    assert fit.target.weight is not None
    if isinstance(fit.discrepancy, Generalised):
        return statistics.normal_weight(fit.target.weight, fit.plan.layout)
    return fit.target.weight


def slopes_of(fit: Fitted) -> Tensor:
    """`(groups, statistics, free)`: the derivatives of the implied statistics.

    They are scaled so that sums over the groups need no weights.
    """
    slopes = fit.plan.by_free(Responses(fit.implied, fit.plan).slopes(fit.plan.cells))
    return slopes * fit.xp.sqrt(fit.shares)[:, None, None]


def gamma_of(fit: Fitted) -> Tensor:
    assert fit.rows is not None
    plan = fit.plan
    return statistics.gamma_of(fit.rows, fit.sample, plan.layout, plan.cut_items, plan.fixed)


def _products(left: Tensor, right: Tensor) -> Tensor:
    return (left.mT @ right).sum(0)


def _traces(weight: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    """The traces of W Gamma and of its square."""
    if weight.ndim == 2:
        return (weight * diagonal(gamma)).sum(), (
            weight[:, None] @ gamma**2 * weight[:, None]
        ).sum()
    product = weight @ gamma
    return diagonal(product).sum(), (product * product.mT).sum()


class Unrelated:
    """The model of unrelated variables, by the same estimator. It fits all other statistics."""

    def __init__(self, fit: Fitted) -> None:
        layout, n_cuts = fit.plan.layout, len(fit.plan.cut_items)
        first, second = (side[: layout.n_couples] for side in layout.pairs)
        self.tested = ~(pick(fit.is_covariate, first) & pick(fit.is_covariate, second))
        self.fit, self.places = fit, slice(n_cuts, n_cuts + layout.n_couples)

    def among_tested(self, matrix: Tensor) -> Tensor:
        return matrix[:, self.places, self.places]

    def weight_from(self, spread: Tensor) -> Tensor:
        """The weight of the tested statistics, from the inverse of the weight of all."""
        return inference.inverse_information(self.among_tested(spread), ~self.tested)

    def weight(self) -> Tensor:
        """What weight is left to the tested statistics, once the others are fitted."""
        fit, layout = self.fit, self.fit.plan.layout
        if fit.discrepancy.likelihood:
            own = statistics.normal_weight(inverse_and_pivots(fit.unrelated.cov)[0], layout)
            return self.among_tested(own) * outer(self.tested)
        if isinstance(fit.discrepancy, Generalised):
            return self.weight_from(statistics.normal_gamma(fit.target.cov, layout))
        assert fit.target.weight is not None
        if fit.target.weight.ndim == 2:
            return fit.target.weight[:, self.places] * self.tested
        return self.weight_from(statistics.inverse_of(fit.target.weight))

    def chisq(self, weight: Tensor) -> Tensor:
        fit, target = self.fit, self.fit.target
        if fit.discrepancy.likelihood:
            return fit.likelihood_ratio()
        values = target.statistics
        if values is None:
            values = statistics.listed(target.cov, target.mean, fit.plan.layout)
        values = values[:, self.places, None]
        return (weighted(weight, values) * values).sum((1, 2)) @ target.counts


class Linearised:
    """A fit as the least squares of its statistics along the model's tangent."""

    def __init__(self, fit: Fitted, gamma: Tensor) -> None:
        self.fit, self.gamma, self.baseline = fit, gamma, Unrelated(fit)
        self.slopes, self.weight = slopes_of(fit), weight_of(fit)
        self.pulls = weighted(self.weight, self.slopes)
        self.spread = gamma @ self.pulls
        self.inverse = fit.inverted(_products(self.slopes, self.pulls))
        self.product = self.inverse @ _products(self.pulls, self.spread)
        self.vcov = fit.vcov(self.product @ self.inverse)

    def unscaled(self) -> Inference:
        baseline = self.baseline.chisq(self.baseline.weight())
        return Inference(self.vcov, Test(self.fit.chisq), Test(baseline))

    def tested(self, scaling: Scaling) -> Inference:
        fit, baseline, product = self.fit, self.baseline, self.product
        trace, of_square = _traces(self.weight, self.gamma)
        squared = _products(self.spread, weighted(self.weight, self.spread))
        trace = trace - diagonal(product).sum()
        of_square = of_square + (product * product.T - 2 * self.inverse * squared).sum()
        weight = baseline.weight()
        traces = _traces(weight, baseline.among_tested(self.gamma))
        return Inference(
            self.vcov,
            scaling(fit.chisq, trace, of_square, fit.baseline.model_df),
            scaling(baseline.chisq(weight), *traces, fit.baseline.df),
            self._categorical_ml() if fit.plan.layout.is_tabled else None,
        )

    def by_residuals(self) -> Inference:
        """Browne's test, with no assumption about the distribution."""
        fit, weight = self.fit, statistics.inverse_of(self.gamma)
        assert fit.target.statistics is not None
        gaps = Responses(fit.implied, fit.plan).statistics - fit.target.statistics
        gaps = gaps * fit.xp.sqrt(fit.target.shares)[:, None]
        slopes = self.slopes * fit.xp.sqrt(fit.target.shares / fit.shares)[:, None, None]
        pulls = times(weight, gaps)
        gradient = times(slopes.mT, pulls).sum(0)
        gain = gradient @ fit.inverted(_products(slopes, weight @ slopes)) @ gradient
        baseline = self.baseline.chisq(self.baseline.weight_from(self.gamma))
        own = fit.total * fit.xp.maximum((gaps * pulls).sum() - gain, 0)
        return Inference(self.vcov, Test(own), Test(baseline))

    def _categorical_ml(self) -> tuple[Test, Test]:
        """ML's tests of the polychoric correlations at these estimates (Savalei, 2021).

        They are NaN unless both the sample's and the implied correlations are positive definite.
        """
        fit, couples = self.fit, self.baseline.places
        cor = fit.implied.cov * outer(1 / fit.xp.sqrt(diagonal(fit.implied.cov)))
        inverse, logdet = inverses_with_logdets(cor)
        least = inverses_with_logdets(fit.target.cov)[1]
        misfit = logdet - least + (inverse * fit.target.cov).sum((-2, -1)) - len(cor[0])
        normal = statistics.paired_products(inverse, *fit.plan.layout.pairs)
        gamma, slopes = self.baseline.among_tested(self.gamma), self.slopes[:, couples]
        weight = (
            self.weight[:, couples]
            if self.weight.ndim == 2
            else self.baseline.among_tested(self.weight)
        )
        moves = weighted(weight, slopes) @ self.inverse
        spread, turned = gamma @ moves, normal @ slopes
        trace = (normal * gamma).sum() - 2 * (spread * turned).sum()
        trace = trace + (_products(moves, spread) * _products(slopes, turned)).sum()
        of_baseline = diagonal(gamma).sum(-1) @ (1 / fit.shares)
        return (
            scaled(misfit @ fit.sample.sizes, trace, fit.baseline.model_df),
            scaled(-least @ fit.sample.sizes, of_baseline, fit.baseline.df),
        )
