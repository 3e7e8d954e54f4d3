"""What the estimators minimise, for one dataset. Arrays have an axis for the groups.

`Differentiated` needs nothing but a function of two sets of moments. The others have their
derivatives in closed form, so that a single fit runs in NumPy and compiles nothing: 0.01 s in place
of 2 s. The tests check each against JAX's.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import incomplete
from jaxfa.core.discrepancy import MeanAndCov, UserDiscrepancy
from jaxfa.core.namespace import Tensor, item_of, namespace, pick
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import inverse_and_pivots, inverses_with_logdets
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import Runner
from jaxfa.core.saturated import Incomplete
from jaxfa.core.sem import algebra
from jaxfa.core.sem import sample as samples
from jaxfa.core.sem.algebra import Derivatives, Implied, bordered, or_zero, outer, times
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.sample import RowRules, SEMSample

Metric = Callable[[Derivatives], Tensor]


class Target(NamedTuple):
    """A sample as one discrepancy takes it."""

    cov: Tensor
    mean: Tensor  # less `origin`, as are the intercepts: large means would otherwise cost digits
    origin: Tensor
    counts: Tensor  # what each group's discrepancy is multiplied by: N, or N - 1
    shares: Tensor
    least: Tensor  # the value of a perfect fit
    unit: Tensor  # the value that means as much as an ML discrepancy of 1
    misfit: Tensor  # roughly the discrepancy of unrelated variables, to judge a model's against
    weight: Tensor | None = None
    incomplete: Incomplete | None = None
    statistics: Tensor | None = None  # see `StatisticsLayout`; means are less `origin`


class Pull(NamedTuple):
    """Half the value changes by tr(by_cov dSigma) / 2 + by_mean' dmu + direct' d(cuts, scales)."""

    value: Tensor
    by_cov: Tensor
    by_mean: Tensor | None
    direct: Tensor | None = None
    about: Implied | None = None  # whose moments those are, if not the model's own

    def products(self, implied: Implied) -> Tensor:
        implied = self.about or implied
        return algebra.inner_products(implied, bordered(implied, self.by_cov, self.by_mean))

    def on_cells(self, implied: Implied, cells: Derivatives) -> Tensor:
        slopes = algebra.on_cells(self.products(implied), cells)
        return slopes if self.direct is None else slopes + pick(or_zero(self.direct), cells.direct)


@dataclass(frozen=True)
class Discrepancy:
    from_moments: ClassVar[bool] = True  # covariances and means are all that it needs
    likelihood: ClassVar[bool] = False  # it conditions on the covariates
    closed_form: ClassVar[bool] = True

    @property
    def divides_by_n(self) -> bool:
        """Whether the sample's covariances have the divisor N, and not N - 1."""
        return self.likelihood

    def sample(self, run: Runner, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
        return samples.of_complete_rows(run, raw, rules)

    def target(self, sample: SEMSample, origin: Tensor, plan: SEMPlan) -> Target:
        xp, counts = namespace(sample.cov), sample.sizes - (not self.divides_by_n)
        shares = counts / counts.sum()
        cov = sample.cov
        if self.divides_by_n and self.from_moments:
            cov = cov * ((counts - 1) / counts)[:, None, None]
        misfit = -(sample.logdet * shares).sum()
        zero = xp.zeros(())
        plain = Target(cov, sample.mean - origin, origin, counts, shares, zero, zero + 1, misfit)
        return self.adapted(plain, sample, plan)

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        return target

    def for_starts(self, target: Target, plan: SEMPlan) -> tuple[Tensor, Tensor, Tensor | None]:
        """The covariances and means that start values follow, and any standardised thresholds."""
        return target.cov, target.mean, None

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        raise NotImplementedError

    def metric(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        """Half the expected Hessian by any cells, or a stand-in that is quick to form."""
        if target.weight is None:
            weight = inverse_and_pivots(implied.cov)[0]
        else:
            weight = namespace(implied.cov).broadcast_to(target.weight, implied.cov.shape)
        return functools.partial(algebra.information, implied, weight)

    def expected(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        """Half the expected Hessian, exactly: `metric` may give a stand-in."""
        return self.metric(implied, target, plan)

    def observed(self, implied: Implied, target: Target, plan: SEMPlan) -> Tensor:
        """Half the Hessian by the moving cells, as if the moments were linear in them."""
        return self.expected(implied, target, plan)(plan.cells)


def _quadratic(weight: Tensor, implied: Implied, target: Target) -> tuple[Tensor, Tensor | None]:
    """The means' part of a value, and `by_mean`."""
    if implied.mean is None:
        return np.zeros(()), None
    by_mean = times(weight, implied.mean - target.mean)
    return (by_mean * (implied.mean - target.mean)).sum(-1), by_mean


@dataclass(frozen=True)
class MaximumLikelihood(Discrepancy):
    """log|Sigma| + tr(Sigma^-1 S), and the means' squared distance."""

    likelihood = True

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        logs = namespace(target.cov).log(diagonal(target.cov))
        return target._replace(least=((logs + 1).sum(-1) * target.shares).sum() - target.misfit)

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        weight, logdet = inverses_with_logdets(implied.cov)
        distance, by_mean = _quadratic(weight, implied, target)
        by_cov = weight - weight @ target.cov @ weight
        value = logdet + (weight * target.cov).sum((-2, -1)) + distance
        return Pull(value, by_cov if by_mean is None else by_cov - outer(by_mean), by_mean)

    def observed(self, implied: Implied, target: Target, plan: SEMPlan) -> Tensor:
        weight = inverse_and_pivots(implied.cov)[0]
        _, by_cov, by_mean, *_ = self.pull(implied, target, plan)
        partner = bordered(implied, weight / 2 - by_cov, None if by_mean is None else -by_mean, 1)
        own = algebra.inner_products(implied, bordered(implied, weight))
        return algebra.paired(own, algebra.inner_products(implied, partner), plan.cells)


@dataclass(frozen=True)
class Wishart(MaximumLikelihood):
    divides_by_n = False


@dataclass(frozen=True)
class Casewise(Discrepancy):
    """Full-information maximum likelihood. Its `metric` is that of complete rows."""

    from_moments, likelihood = False, True

    def sample(self, run: Runner, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
        return samples.of_incomplete_rows(run, raw, rules)

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        assert sample.incomplete is not None
        return target._replace(least=sample.incomplete.deviance)

    @staticmethod
    def gaps(target: Target) -> incomplete.Gaps:
        assert target.incomplete is not None
        return target.incomplete.gaps._replace(centre=target.incomplete.mean - target.origin)

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        assert implied.mean is not None
        return Pull(*incomplete.deviance(implied.cov, implied.mean, self.gaps(target)))

    @staticmethod
    def unseen(target: Target) -> Tensor:
        """`(groups, moments)`: the covariances that no row has both variables of."""
        assert target.incomplete is not None
        together = target.incomplete.together
        return (
            pick(together.reshape(len(together), -1), incomplete.moment_cells(len(together[0])))
            == 0
        )

    @classmethod
    def of_moments(cls, cov: Tensor, mean: Tensor, target: Target, observed: bool) -> Tensor:
        """The information. Rounding errors must not pass for some on the `unseen` moments."""
        whole = incomplete.moment_information(cov, mean, cls.gaps(target), observed)
        return whole * outer(~cls.unseen(target))

    def _metric(self, implied: Implied, target: Target, observed: bool) -> Metric:
        assert implied.mean is not None
        pairs = incomplete.moment_pairs(implied.mean.shape[-1])
        whole = self.of_moments(implied.cov, implied.mean, target, observed)

        def of_cells(cells: Derivatives) -> Tensor:
            slopes = algebra.moment_slopes(implied, cells, *pairs)
            return slopes.mT @ whole @ slopes

        return of_cells

    def expected(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        return self._metric(implied, target, observed=False)

    def observed(self, implied: Implied, target: Target, plan: SEMPlan) -> Tensor:
        return self._metric(implied, target, observed=True)(plan.cells)


@dataclass(frozen=True)
class Generalised(Discrepancy):
    """tr((S^-1 (S - Sigma))^2) / 2, and the means' squared distance."""

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        return target._replace(weight=inverse_and_pivots(target.cov)[0], misfit=target.misfit / 3)

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        assert target.weight is not None
        gap = implied.cov - target.cov
        by_cov = target.weight @ gap @ target.weight
        distance, by_mean = _quadratic(target.weight, implied, target)
        return Pull((by_cov * gap).sum((-2, -1)) / 2 + distance, by_cov, by_mean)


@dataclass(frozen=True)
class Unweighted(Discrepancy):
    """The sum of squares. Each distinct variance, covariance and mean counts once, as in lavaan."""

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        xp, off = namespace(target.cov), target.cov * (1 - np.eye(target.cov.shape[-1]))
        return target._replace(
            unit=xp.exp(2 * xp.log(diagonal(target.cov)).mean()),
            misfit=((off**2).sum((-2, -1)) * target.shares).sum() / 2,
        )

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        gap, eye = implied.cov - target.cov, np.eye(target.cov.shape[-1])
        distance, by_mean = _quadratic(eye, implied, target)
        return Pull((gap**2 * (1 + eye)).sum((-2, -1)) / 2 + distance, gap * (1 + eye), by_mean)

    def metric(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        p = target.cov.shape[-1]
        eye = namespace(implied.cov).zeros_like(implied.cov) + np.eye(p)

        def of_cells(cells: Derivatives) -> Tensor:
            slopes = algebra.moment_slopes(implied, cells, np.arange(p), np.arange(p))
            return algebra.information(implied, eye, cells) + slopes.mT @ slopes / 2

        return of_cells


@dataclass(frozen=True)
class Differentiated(Discrepancy):
    """Any function of the implied and the sample's moments. Its `metric` is ML's, rescaled."""

    function: UserDiscrepancy
    likelihood, closed_form = True, False

    def values(self, cov: Tensor, mean: Tensor | None, target: Target) -> jax.Array:
        own = MeanAndCov(target.cov, target.mean + target.origin)
        both = MeanAndCov(cov, own.mean if mean is None else mean + target.origin), own
        if len(cov) == 1:
            return self.function(*item_of(both, 0))[None]
        return jax.lax.map(lambda pair: self.function(*pair), both)

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        """Compares its curvature with ML's, along an arbitrary change near the sample."""
        cov, p = target.cov, target.cov.shape[-1]
        near, arbitrary = (
            cov * (0.99 + 0.01 * np.eye(p)),
            np.random.default_rng(0).normal(size=(p, p)),
        )
        change = (arbitrary + arbitrary.T) * outer(jnp.sqrt(diagonal(cov)))

        def moved(step: jax.Array) -> jax.Array:
            return self.values(near + step * change, None, target) @ target.shares

        relative = inverse_and_pivots(near)[0] @ change
        of_ml = (relative * relative.mT).sum((-2, -1)) @ target.shares
        unit = jnp.abs(jax.jacfwd(jax.jacfwd(moved))(0.0)) / of_ml
        unit = jnp.where((unit > 0) & jnp.isfinite(unit), unit, 1)
        least = self.values(cov, None, target) @ target.shares
        least = jnp.where(jnp.isfinite(least), least, 0)
        return target._replace(unit=unit, least=least, misfit=target.misfit * unit)

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        value, back = jax.vjp(functools.partial(self.values, target=target), *implied[:2])
        by_cov, by_mean = back(jnp.ones_like(value))
        # The function may well be finite, and lower, where the matrix is no covariance matrix.
        roots = jax.vmap(lapack.cholesky_diagonal)(jax.lax.stop_gradient(implied.cov))
        value = jnp.where((roots > 0).all(), value, np.nan)
        return Pull(value, (by_cov + by_cov.mT) / 2, None if by_mean is None else by_mean / 2)

    def metric(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        of_ml = super().metric(implied, target, plan)
        return lambda cells: of_ml(cells) * target.unit
