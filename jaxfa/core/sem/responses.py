"""The statistics that a model implies for least squares, and their derivatives.

An ordinal item is a cut of a normal response. Either that response's scale is a parameter and its
residual variance follows (delta), or the reverse (theta). Derivatives are first taken as if both
were parameters, and then passed through whichever follows.
"""

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import Derivatives, Implied, bordered, or_zero, outer, times
from jaxfa.core.sem.plan import SEMPlan


class Responses:
    """The statistics that a model implies.

    Its `implied` is given the covariates, as the plan's layout says.
    """

    def __init__(self, implied: Implied, plan: SEMPlan) -> None:
        self.xp, self.plan, self.layout = namespace(implied.cov), plan, plan.layout
        self.implied = implied
        if self.layout.covariates:
            self.implied = self._given_covariates()
        if self.layout.mediators:
            self.implied = self._with_mediators_completed()
        if self.layout.theta:
            variances = self.xp.where(self.layout.is_ordinal, diagonal(self.implied.cov), 1)
            self.implied = self.implied._replace(scales=1 / self.xp.sqrt(variances))
        self.statistics = self._statistics()

    def _given_covariates(self) -> Implied:
        cov, mean, effects, structure, _, latent_mean, totals, *_ = self.implied
        assert mean is not None and latent_mean is not None and totals is not None
        chosen = self.layout.selector(self.layout.covariates, totals.shape[-1]).T
        slopes, of_nodes = effects @ chosen, totals @ chosen
        return self.implied._replace(
            cov=cov - slopes @ cov @ slopes.mT + slopes + slopes.mT,
            mean=mean - times(slopes, mean),
            structure=structure - slopes @ structure + of_nodes.mT,
            latent_mean=latent_mean - times(of_nodes, mean),
        )

    def _with_mediators_completed(self) -> Implied:
        cov, _, effects, structure, _, _, totals, _, scales = self.implied
        assert totals is not None and scales is not None
        self.mediators, nodes = np.transpose(self.layout.mediators)
        self.reach = pick(effects, nodes)  # of their residuals
        self.to_residuals = self.plan.residuals_for_totals(pick(self.reach, self.mediators, -2))
        lacking = times(self.to_residuals, pick(1 / scales**2 - diagonal(cov), self.mediators))
        added = self.reach * lacking[..., None, :]
        return self.implied._replace(
            cov=cov + added @ self.reach.mT, structure=structure + added @ pick(totals, nodes).mT
        )

    def _statistics(self) -> Tensor:
        cov, mean, *_, thresholds, scales = self.implied
        first, second = self.layout.pairs
        whole = cov if scales is None else cov * outer(scales)
        if len(self.layout.continuous):
            whole = bordered(self.implied, whole, mean)
        moments = pick(whole.reshape(*whole.shape[:-2], -1), first * whole.shape[-1] + second)
        if scales is None:
            return moments
        assert mean is not None and thresholds is not None
        items = self.plan.cut_items
        cuts = (thresholds - pick(mean, items)) * pick(scales, items)
        return self.xp.concatenate([cuts, moments], axis=-1)

    def pulled(self, pulls: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Turns derivatives by the statistics into a `Pull`'s `by_cov`, `by_mean` and `direct`."""
        (cov, mean, *_, scales), items, p = (
            self.implied,
            self.plan.cut_items,
            len(self.layout.places) - 1,
        )
        of_cuts, of_pairs = pulls[..., : len(items)], or_zero(pulls[..., len(items) :])
        by_cov = pick(of_pairs, self.layout.places[:p, :p]) * (1 + np.eye(p))
        by_mean = pick(of_pairs, self.layout.places[p, :p])
        if scales is None:
            return by_cov, None if mean is None else by_mean, None
        by_cov, of_items = by_cov * outer(scales), 1.0 * (items[:, None] == np.arange(p))
        by_log_scale = (of_cuts * self.statistics[..., : len(items)]) @ of_items
        by_log_scale = (by_log_scale + (by_cov * cov).sum(-1)) * self.layout.is_ordinal
        if self.layout.theta:
            by_cov = by_cov - (by_log_scale * scales**2)[..., None] * np.eye(p)
        if self.layout.mediators:
            by_residual = (by_cov @ self.reach * self.reach).sum(-2)
            by_total = times(self.to_residuals.mT, by_residual) @ np.eye(p)[self.mediators]
            by_cov = by_cov - by_total[..., None] * np.eye(p)
            by_log_scale = by_log_scale - by_total / scales**2
        direct = self.xp.concatenate([of_cuts * pick(scales, items), by_log_scale / scales], -1)
        return by_cov, by_mean - (of_cuts @ of_items) * scales, direct

    def slopes(self, cells: Derivatives) -> Tensor:
        """`(..., statistics, cells)`: the derivatives of the statistics."""
        xp, implied, items, scales = self.xp, self.implied, self.plan.cut_items, self.implied.scales
        if scales is None:
            return algebra.moment_slopes(implied, cells, *self.layout.pairs)
        (first, second), p, n_cuts = self.layout.pairs, scales.shape[-1], len(items)
        # A threshold is minus the covariance with the constant, besides its own parameter.
        first, second = xp.concatenate([items, first]), np.append(np.full(n_cuts, p), second)
        moved = algebra.moment_slopes(implied, cells, first, second)
        if self.layout.theta:
            of_variances = algebra.moment_slopes(implied, cells, np.arange(p), np.arange(p))
            stretch = of_variances * (self.layout.is_ordinal * scales**2 / -2)[..., None]
        else:
            stretch = (cells.direct == n_cuts + np.arange(p)[:, None]) / scales[..., None]
        if self.layout.mediators:
            lacking = pick(-2 * stretch / scales[..., None] ** 2, self.mediators, -2)
            lacking = lacking - algebra.moment_slopes(
                implied, cells, self.mediators, self.mediators
            )
            reach = or_zero(self.reach.mT).mT
            shares = pick(reach, first, -2) * pick(reach, second, -2)
            moved = moved + shares @ (self.to_residuals @ lacking)
        sizes, stretch = or_zero(scales - 1) + 1, or_zero(stretch.mT).mT
        places = np.arange(len(second))
        left = pick(sizes, first)[..., None]
        right = (pick(sizes, second) * np.where(places < n_cuts, -1, 1))[..., None]
        return (
            moved * (left * right)
            + ((cells.direct == places[:, None]) & (cells.direct < n_cuts)) * left
            + (pick(stretch, first, -2) + pick(stretch, second, -2)) * self.statistics[..., None]
        )
