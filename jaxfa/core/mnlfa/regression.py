"""Regressions on an MNLFA's scores, with errors that count the uncertainty of the MNLFA too.

A person moves the slopes through their own scores, and through the estimates that score everyone.
The slopes' variance is the mean square of that influence, over N.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.mnlfa.errors import inverse_of
from jaxfa.core.mnlfa.likelihood import (
    Block,
    Dataset,
    People,
    each_person,
    over_blocks,
    person_values,
)
from jaxfa.core.mnlfa.problem import MNLFAEstimate, at_places, spread
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.solver import dataset_of
from jaxfa.core.namespace import Tensor, namespace, places_of
from jaxfa.core.score_regression import Equations, RegressionEstimate, regressed
from jaxfa.core.status import is_converged

Some = tuple[Block, Tensor]  # a block, and its people's other variables


class _Moments(NamedTuple):
    """Each person's terms along the last axis, or their means."""

    products: Tensor  # of 1, the scores and the other variables; zeros if one of those is missing
    factors: Tensor  # (3, k): 1, and the factors' mean and mean square given the moderators


class ScoredSlopes(NamedTuple):
    slopes: Tensor
    mean_square_influence: Tensor
    complete: Tensor  # the share of the people who have all the other variables


@dataclass(frozen=True)
class OnScores:
    shape: Shape
    equations: Equations

    def __call__(
        self, people: People, point: Tensor, mask: Tensor, others: Tensor, curvature: Tensor | None
    ) -> ScoredSlopes:
        """The slopes on the scores, with errors only if there is a `curvature`."""
        data = dataset_of(self.shape, people, mask, jnp.zeros(self.shape.n_factors))
        weights = jnp.where(jnp.isnan(others), 0, people.blocks.weights[:, None])
        centres = (jnp.nan_to_num(others) * weights).sum((0, 2)) / weights.sum((0, 2))
        everyone = (people.blocks, others - centres[:, None]), people.n_blocks

        def totals(some: Some) -> _Moments:
            return _Moments(*(x @ some[0].weights for x in self._terms(point, some, data)[0]))

        moments = over_blocks(totals, *everyone)
        slopes, pull = jax.vjp(self._slopes, moments)
        if curvature is None:
            return ScoredSlopes(slopes, slopes * np.nan, moments.products[0, 0])
        inverse = inverse_of(curvature[1:])
        places = places_of(mask)[: len(inverse)]

        def mean_square_influence(which: Tensor) -> Tensor:
            (by_moments,) = pull(which)

            def direct(at: Tensor, some: Some) -> tuple[Tensor, Tensor]:
                terms, deviances = self._terms(at, some, data)
                return sum(map(jnp.tensordot, by_moments, terms), jnp.zeros(())), deviances

            def by_point(some: Some) -> Tensor:
                return jax.grad(lambda at: direct(at, some)[0] @ some[0].weights)(point)

            shift = spread(inverse @ at_places(over_blocks(by_point, *everyone), places), mask)

            def squares(some: Some) -> Tensor:
                (own, _), (_, scores) = jax.jvp(lambda at: direct(at, some), (point,), (shift,))
                return (own - scores / 2) ** 2 @ some[0].weights

            return over_blocks(squares, *everyone)

        influences = jax.lax.map(mean_square_influence, jnp.eye(len(slopes)))
        return ScoredSlopes(slopes, influences, moments.products[0, 0])

    def _terms(self, point: Tensor, some: Some, data: Dataset) -> tuple[_Moments, Tensor]:
        """Each person's part of the moments, and their deviance."""
        block, others = some
        deviances, scores = each_person(self.shape, point, block, data)
        own = person_values(self.shape, point, block.design, data)[0]
        rows = jnp.concatenate([block.design[:1], scores, others])
        rows = jnp.where(jnp.isnan(others).any(0), 0, rows)
        mean = own.factor_mean
        factors = jnp.stack([jnp.ones_like(mean), mean, jnp.exp(own.factor_log_variance) + mean**2])
        return _Moments(rows[:, None] * rows, factors), deviances

    def _slopes(self, moments: _Moments) -> Tensor:
        """The regression slopes, for factors whose variance among these people is 1."""
        products = jnp.divide(moments.products, moments.products[0, 0])
        cov = products[1:, 1:] - jnp.outer(products[0, 1:], products[0, 1:])
        mean, square = moments.factors[1:] / moments.factors[0]
        sd = jnp.append(jnp.sqrt(square - mean**2), jnp.ones(len(cov) - len(mean)))
        return regressed(cov / (sd * sd[:, None]), np.array(np.inf), self.equations)[0]


def estimate_of(found: ScoredSlopes, fit: MNLFAEstimate) -> RegressionEstimate:
    xp, solved = namespace(fit.n_obs), is_converged(fit.status)
    return RegressionEstimate.of(
        xp.where(solved, found.slopes, np.nan),
        xp.where(solved, xp.sqrt(found.mean_square_influence / fit.n_obs), np.nan),
        fit.status,
        fit.n_obs * xp.where(solved, found.complete, 1),
    )
