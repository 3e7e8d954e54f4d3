"""Least squares on factor scores: from the items' covariances, or from an MNLFA's people."""

from collections import OrderedDict
from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import STATIC, Tensor, namespace, pytree
from jaxfa.core.numerics import lapack
from jaxfa.core.screen import screen
from jaxfa.core.sem.algebra import matrices_from
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.problem import SEMEstimate
from jaxfa.core.sem.sample import SEMSample, of_matrix
from jaxfa.core.status import Status, is_converged
from jaxfa.core.summaries import Readout, Uncertainty, wald_limits

# An outcome and its predictors each, numbered among the factors and then the other variables.
Equations = tuple[tuple[int, tuple[int, ...]], ...]


class RegressionEstimate(NamedTuple):
    estimates: Tensor
    se: Tensor
    status: Tensor
    n_obs: Tensor

    @classmethod
    def of(cls, slopes: Tensor, se: Tensor, status: Tensor, n_obs: Tensor) -> "RegressionEstimate":
        xp = namespace(slopes, status)
        undefined = is_converged(status) & ~xp.isfinite(slopes).all()
        status = xp.where(undefined, int(Status.NOT_IDENTIFIED), status)
        return cls(slopes, se, status.astype(np.int8), n_obs)


def read(estimate: RegressionEstimate) -> Readout:
    fields = OrderedDict(estimates=estimate.estimates)
    return Readout(fields, estimate.estimates[:0], estimate.status)


def wald(estimate: RegressionEstimate, z: float, positions: Tensor) -> Uncertainty:
    return wald_limits(estimate.estimates, estimate.se, z, positions)


def regressed(cov: Tensor, n_obs: Tensor, equations: Equations) -> tuple[Tensor, Tensor]:
    """The slopes, and the errors that they would have if the scores were data."""
    xp, slopes, errors = namespace(cov), [], []
    for y, predictors in equations:
        x = np.array(predictors)
        inverse = lapack.inverse_of(cov[x[:, None], x])
        slopes.append(inverse @ cov[y, x])
        rest = cov[y, y] - slopes[-1] @ cov[y, x]
        errors.append(xp.sqrt(diagonal(inverse) * rest / (n_obs - len(x) - 1)))
    return xp.concatenate(slopes), xp.concatenate(errors)


@pytree
class LinearScores:
    """Scores that are weighted sums need no rows: their covariances follow from the items'."""

    plan: SEMPlan  # of the factors, each fitted by itself
    members: Tensor  # (p, k)
    equations: Equations = field(metadata=STATIC)
    kind: str = field(metadata=STATIC)
    croon: bool = field(metadata=STATIC)

    @property
    def need_a_fit(self) -> bool:
        return self.croon or self.kind != "sum"

    def sample(self, cov: Tensor, n_obs: Tensor, testable: Tensor) -> SEMSample:
        return of_matrix(cov[: len(self.members), : len(self.members)], n_obs, testable, None)

    def regression(self, cov: Tensor, n_obs: Tensor, fit: SEMEstimate | None) -> RegressionEstimate:
        xp, (p, k), refusal = namespace(cov), self.members.shape, screen(cov, n_obs).status
        cov, n_others = cov * (1 - 1 / n_obs), len(cov) - p
        weights, error_variances = self._weights(cov[:p, :p], fit)
        mixing = xp.block(
            [[weights, np.zeros((p, n_others))], [np.zeros((n_others, k)), np.eye(n_others)]]
        )
        cov = mixing.T @ cov @ mixing - xp.diag(xp.append(error_variances, np.zeros(n_others)))
        slopes, se = regressed(xp.where(refusal == 0, cov, np.nan), n_obs, self.equations)
        status = refusal if fit is None else xp.where(refusal == 0, fit.status, refusal)
        return RegressionEstimate.of(slopes, se * np.nan if self.croon else se, status, n_obs)

    def _weights(self, cov: Tensor, fit: SEMEstimate | None) -> tuple[Tensor, Tensor]:
        """The items' `(p, k)` weights, and what the correction takes from each score's variance."""
        xp, members = namespace(cov), self.members
        weights = members / xp.sqrt(diagonal(members.T @ cov @ members))
        if fit is None:
            return weights, xp.zeros(members.shape[1])
        matrices = matrices_from(fit.values[0], self.plan.places)
        loadings = matrices.loadings * xp.where(matrices.loadings.sum(0) < 0, -1, 1)
        residual = diagonal(matrices.theta)[:, None]
        if self.kind != "sum":
            weights = loadings / residual
            weights = weights / ((weights * loadings).sum(0) + (self.kind == "regression"))
        if not self.croon:
            return weights, xp.zeros(members.shape[1])
        weights = weights / (weights * loadings).sum(0)  # each score's slope on its factor is 1
        return weights, (weights**2 * residual).sum(0)
