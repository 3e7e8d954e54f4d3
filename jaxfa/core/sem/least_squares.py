"""Least squares on a list of statistics: ULS, DWLS and WLS, for ordinal and continuous items."""

from dataclasses import dataclass

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import Runner
from jaxfa.core.sem import statistics
from jaxfa.core.sem.algebra import Derivatives, Implied, or_zero, outer
from jaxfa.core.sem.discrepancy import Discrepancy, Metric, Pull, Target
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.responses import Responses
from jaxfa.core.sem.sample import RowRules, SEMSample
from jaxfa.core.sem.statistics import Weighting


def weighted(weight: Tensor, columns: Tensor) -> Tensor:
    """Multiplies columns by a weight matrix: `(groups, n, n)`, or `(groups, n)` if diagonal."""
    return weight[..., None] * columns if weight.ndim == 2 else weight @ columns


@dataclass(frozen=True)
class LeastSquares(Discrepancy):
    """The weighted squares of the errors of the statistics in a `StatisticsLayout`."""

    def pull(self, implied: Implied, target: Target, plan: SEMPlan) -> Pull:
        assert target.statistics is not None and target.weight is not None
        responses = Responses(implied, plan)
        gap = responses.statistics - target.statistics
        pulls = weighted(target.weight, gap[..., None])[..., 0]
        return Pull((pulls * gap).sum(-1), *responses.pulled(pulls), responses.implied)

    def metric(self, implied: Implied, target: Target, plan: SEMPlan) -> Metric:
        responses = Responses(implied, plan)

        def of_cells(cells: Derivatives) -> Tensor:
            assert target.weight is not None
            slopes = responses.slopes(cells)
            return slopes.mT @ weighted(target.weight, slopes)

        return of_cells

    def for_starts(self, target: Target, plan: SEMPlan) -> tuple[Tensor, Tensor, Tensor | None]:
        layout, items, cov = plan.layout, plan.cut_items, target.cov
        if not layout.ordinal:
            return super().for_starts(target, plan)
        assert target.statistics is not None
        xp, cuts, mean = namespace(cov), target.statistics[:, : len(items)], target.mean
        sd = xp.sqrt(diagonal(cov))
        if layout.covariates:  # a response has the mean that they give it
            slopes = pick(or_zero(target.statistics), len(items) + layout.places[:-1, layout.given])
            explained = (slopes * pick(mean, layout.given)[:, None]).sum(-1)
            mean = xp.where(layout.is_ordinal, explained, mean)
        if layout.theta:  # the largest correlation stands for the share of variance explained
            shared = xp.abs(cov / outer(sd) * (1 - np.eye(len(sd[0])))).max(-1)
            sizes = xp.where(layout.is_ordinal, (1 - xp.minimum(shared, 0.8)) ** -0.5, 1)
            cov, mean = cov * outer(sizes), mean * sizes
        return cov, mean, cuts / pick(sd, items)

    def _with_statistics(
        self, target: Target, values: Tensor, weight: Tensor, plan: SEMPlan
    ) -> Target:
        """Means are taken about the target's origin."""
        xp, layout, n_cuts = namespace(values), plan.layout, len(plan.cut_items)
        first, second = layout.pairs
        if len(layout.continuous):
            origins = pick(target.origin, first) * (second == layout.n_variables)
            values = values - xp.pad(origins, ((0, 0), (n_cuts, 0)))
        couples, own = slice(n_cuts, n_cuts + layout.n_couples), weight
        if weight.ndim == 3:
            own = diagonal(weight)
        misfit = (values**2 * own)[:, couples].sum(-1) @ target.shares
        return target._replace(statistics=values, weight=weight, misfit=misfit)


@dataclass(frozen=True)
class NormallyWeighted(LeastSquares):
    """DWLS for continuous items, with the variances that the moments of normal data would have."""

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        values = statistics.listed(sample.cov, sample.mean, plan.layout)
        variances = statistics.normal_variances(sample.cov, plan.layout, plan.fixed)
        random = statistics.is_random(plan.layout, plan.fixed)
        return self._with_statistics(target, values, random / (variances + ~random), plan)


@dataclass(frozen=True)
class RowWeighted(LeastSquares):
    """Least squares whose statistics, and any weights, must be found from the rows."""

    weighting: Weighting
    from_moments = False

    def sample(self, run: Runner, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
        return statistics.of_rows(run, raw, rules, self.weighting)

    def adapted(self, target: Target, sample: SEMSample, plan: SEMPlan) -> Target:
        assert sample.statistics is not None
        if self.weighting == "unit":
            logs = namespace(target.cov).log(pick(diagonal(target.cov), plan.layout.responses))
            target = target._replace(unit=namespace(logs).exp(2 * logs.mean()))
        return self._with_statistics(target, *sample.statistics[:2], plan)
