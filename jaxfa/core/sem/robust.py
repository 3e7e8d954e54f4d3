"""The spread of the rows' contributions, behind sandwich errors and scaled tests.

Most of it is a sum over rows of products with the model's few directions, so the fourth moments of
the data are not formed. Results have an axis for the groups unless they are summed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import incomplete, inference, survey
from jaxfa.core import kurtosis as traces
from jaxfa.core import rows as blocks
from jaxfa.core.discrepancy import MeanAndCov
from jaxfa.core.namespace import T, Tensor, pick
from jaxfa.core.numerics.small import inverse_and_pivots, inverses_with_logdets
from jaxfa.core.rows import RowBlocks
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import Derivatives, Implied, Projection, bordered, outer
from jaxfa.core.sem.discrepancy import (
    Casewise,
    Differentiated,
    MaximumLikelihood,
    Pull,
)
from jaxfa.core.sem.fitted import Fitted, Test, scaled


def _means(fit: Fitted, term: Callable[..., T], centre: Tensor, by_group: object) -> T:
    """The mean over the rows of `term(deviations, weights, by_group)`.

    `centre` is about the target's origin.
    """
    assert fit.rows is not None

    def of_block(values: Tensor, weights: Tensor, own: tuple[Tensor, Tensor, object]) -> T:
        return term(blocks.deviations(values, own[0]), weights / own[1], own[2])

    return blocks.total(
        fit.rows, of_block, (centre + fit.target.origin, fit.sample.sizes, by_group)
    )


def _spread(fit: Fitted, term: Callable[..., Tensor], centre: Tensor, by_group: object) -> Tensor:
    """`survey.spread` of `term(deviations, by_group)`, which is `(rows, terms)`."""
    assert fit.rows is not None

    def of_block(values: Tensor, own: tuple[Tensor, object]) -> Tensor:
        return term(blocks.deviations(values, own[0]), own[1]).T

    own = centre + fit.target.origin, by_group
    return survey.spread(fit.rows, of_block, own, fit.sample.sizes)


def _cross(scores: Tensor, weights: Tensor) -> Tensor:
    return scores.T @ (scores * weights[:, None])


def _on_cells(implied: Implied, matrix: Tensor, cells: Derivatives) -> Tensor:
    return algebra.on_cells(algebra.inner_products(implied, bordered(implied, matrix)), cells)


def score_products(fit: Fitted) -> Tensor:
    """The mean products of the casewise ML scores, by the free parameters."""
    implied, cells = fit.implied, fit.plan.cells
    expected = _on_cells(implied, fit.weight, cells)
    if fit.sample.incomplete is not None:
        own = Projection.of(implied, cells), expected
        return fit.summed(_over_gaps(fit, fit.weight, implied.mean, own))

    def term(deviations: Tensor, own: tuple[Projection, Tensor]) -> Tensor:
        return own[0](deviations, 1) - own[1]

    centre = fit.target.mean if implied.mean is None else implied.mean
    return fit.summed(
        _spread(fit, term, centre, (Projection.of(implied, cells, fit.weight), expected))
    )


def _over_gaps(
    fit: Fitted, weight: Tensor, mean: Tensor | None, by_group: tuple[Projection, Tensor]
) -> Tensor:
    """The spread of the scores of incomplete rows.

    It reads the real rows, since the condensed ones that stand for many have other kurtoses.
    """

    def term(
        terms: Tensor, shares: Tensor, turns: Tensor, own: tuple[Tensor, Tensor, Projection, Tensor]
    ) -> Tensor:
        block, (project, expected) = incomplete.conditioned(terms, shares, turns, *own[:2]), own[2:]
        whole = project(block.pulls, 1) - expected
        return block.over_layers(lambda layer, scores: scores + project(layer, 0), whole).T

    assert fit.rows is not None and fit.sample.incomplete is not None and mean is not None
    gaps = incomplete.gaps_of(fit.rows, fit.sample.incomplete.mean, fit.sample.sizes)
    own = weight, mean - (gaps.centre - fit.target.origin), *by_group
    return survey.spread(fit.rows, term, own, fit.sample.sizes, stacks=gaps[:3])


def moment_spread(fit: Fitted) -> tuple[Tensor, Tensor, Tensor]:
    """What Satorra and Bentler's errors and tests need of Gamma, given the covariates.

    That is D' W Gamma W D by the free parameters, tr(W Gamma), and the baseline's tr(U Gamma).
    """
    xp, implied, cells, cov = fit.xp, fit.implied, fit.plan.cells, fit.target.cov
    conditional, others = len(fit.baseline.covariates) > 0, ~fit.is_covariate
    regression = fit.among_covariates[0] @ cov
    left = cov - cov @ regression if conditional else cov
    alone = others / diagonal(cov)
    weights = fit.weight, fit.among_covariates[0] + alone[..., None] * np.eye(len(others))
    expected = _on_cells(implied, fit.weight @ left @ fit.weight, cells)

    def term(
        rows: Tensor, shares: Tensor, own: tuple[Projection, tuple[Tensor, Tensor], Tensor, Tensor]
    ) -> tuple[Tensor, ...]:
        project, (weight, unrelated), regression, expected = own

        def distances(one: Tensor, other: Tensor) -> Tensor:
            return xp.stack([(one @ matrix * other).sum(-1) for matrix in (weight, unrelated)]) ** 2

        found, fourth, squares = project(rows, 1) - expected, distances(rows, rows), rows**2
        if conditional:
            fitted = rows @ regression
            found, squares = found - project(fitted, 1), squares - fitted**2
            fourth = fourth + distances(fitted, fitted) - 2 * distances(rows, fitted)
        return _cross(found, shares), fourth @ shares, shares @ squares**2

    own = Projection.of(implied, cells, fit.weight), weights, regression, expected
    meat, fourth, of_squares = _means(fit, term, fit.target.mean, own)
    spreads = [weight @ left for weight in weights]
    whole, baseline = (
        (fourth[:, i] - (spread * spread.mT).sum((-2, -1))).sum() / 2
        for i, spread in enumerate(spreads)
    )
    if implied.mean is not None:
        whole = whole + diagonal(spreads[0]).sum()
    of_variances = ((of_squares - diagonal(left) ** 2) * alone**2).sum() / 2
    return fit.summed(meat), whole, baseline - of_variances


class Kurtosis(NamedTuple):
    """tr(A^-1 B) of simple models, where A is the information and B the products of the scores."""

    saturated: Tensor  # if the rows are complete
    covariates: Tensor
    unrelated: Tensor  # without the covariates


def _kurtosis_by_design(fit: Fitted, rows: RowBlocks) -> Kurtosis:
    xp, target, x = fit.xp, fit.target, fit.baseline.covariates
    mean = (target.mean if fit.unrelated.mean is None else fit.unrelated.mean) + target.origin
    rest = fit.sample.sizes, fit.implied.mean is not None
    saturated = covariates = xp.zeros(1)
    if fit.sample.incomplete is None:
        saturated = traces.of_saturated(rows, mean, target.cov, *rest)
    if len(x):
        own, cov = rows._replace(values=pick(rows.values, x)), pick(pick(target.cov, x), x, -2)
        covariates = traces.of_saturated(own, pick(mean, x), cov, *rest)
    each = traces.of_each(rows, mean, diagonal(fit.unrelated.cov), *rest) / diagonal(fit.coverage)
    return Kurtosis(saturated.sum(), covariates.sum(), xp.where(fit.is_covariate, 0, each).sum())


def kurtosis(fit: Fitted) -> Kurtosis:
    if fit.rows is not None and fit.rows.design is not None:
        return _kurtosis_by_design(fit, fit.rows)
    xp, with_means, n_groups = fit.xp, fit.implied.mean is not None, len(fit.target.cov)
    inverses = inverse_and_pivots(fit.target.cov)[0], fit.among_covariates[0]
    sizes = np.array([len(fit.is_covariate), len(fit.baseline.covariates)])

    def term(
        rows: Tensor, shares: Tensor, inverses: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        distances = [
            (rows @ inverse * rows).sum(-1) ** 2 @ shares if size else xp.zeros(())
            for inverse, size in zip(inverses, sizes, strict=True)
        ]
        return xp.stack(distances), shares @ (rows**2) ** 2

    centre = fit.target.mean if fit.unrelated.mean is None else fit.unrelated.mean
    distances, fourth = _means(fit, term, centre, inverses)
    each = fourth / diagonal(fit.coverage) / diagonal(fit.unrelated.cov) ** 2
    saturated, covariates = distances.sum(0) / 2 + n_groups * sizes * (with_means - 0.5)
    unrelated = xp.where(fit.is_covariate, 0, (each - 1) / 2 + with_means).sum()
    return Kurtosis(saturated, covariates, unrelated)


class Saturated:
    """The unrestricted moments of incomplete rows, with their information and scores' products."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, cov, mean, p = fit, fit.target.cov, fit.target.mean, len(fit.is_covariate)
        self.first, self.second = first, second = incomplete.moment_pairs(p)
        self.cells = Derivatives(first, second, np.where(first == second, 0.5, 1), first)
        self.weight, self.logdet = inverses_with_logdets(cov)
        self.information = Casewise.of_moments(cov, mean, fit.target, observed=True)
        implied = fit.bare(cov, mean)

        own = Projection.of(implied, self.cells), _on_cells(implied, self.weight, self.cells)
        self.products = _over_gaps(fit, self.weight, mean, own)
        self.unseen = Casewise.unseen(fit.target)
        self.inverse = inference.inverse_information(self.information, self.unseen)

    def trace(self, observed: bool) -> Tensor:
        inverse, target = self.inverse, self.fit.target
        if not observed:
            expected = Casewise.of_moments(target.cov, target.mean, target, observed=False)
            inverse = inference.inverse_information(expected, self.unseen)
        return (inverse * self.products).sum()

    def completed_tests(self) -> tuple[Test, Test]:
        """Zhang and Savalei's (2023) estimates of the tests that complete rows would have given.

        There are none if some pair of variables is never observed together.
        """
        fit, xp, inverse = self.fit, self.fit.xp, self.inverse
        if fit.is_conditional:
            given = pick(
                outer(fit.is_covariate).ravel(), incomplete.moment_cells(len(fit.is_covariate))
            )
            inverse = inference.inverse_information(self.information, self.unseen | given)
        complete = algebra.squared(bordered(fit.implied, self.weight, corner=1), self.cells)
        to_scores = inverse @ complete
        whole = (to_scores * (self.products @ inverse)).sum()
        least = self.logdet + len(fit.is_covariate)

        def test(
            implied: Implied,
            cells: Derivatives,
            summed: Callable[..., Tensor],
            inverted: Callable[..., Tensor],
            df: float,
        ) -> Test:
            slopes = algebra.moment_slopes(implied, cells, self.first, self.second)
            pulled = self.products @ slopes
            bread, meat, mixed, of_complete = (
                summed(left.mT @ right)
                for left, right in (
                    (slopes, self.information @ slopes),
                    (slopes, pulled),
                    (pulled, to_scores @ slopes),
                    (slopes, complete @ slopes),
                )
            )
            own = inverted(bread)
            trace = whole - 2 * (mixed * own).sum() + (meat @ own * (own @ of_complete)).sum()
            misfit = MaximumLikelihood().pull(implied, fit.target, fit.plan).value - least
            return scaled(misfit @ fit.sample.sizes, xp.where(self.unseen.any(), np.nan, trace), df)

        baseline = fit.baseline
        free = xp.where(
            pick(fit.is_covariate, baseline.cells.u) & fit.is_conditional, 0, baseline.cells.weight
        )
        return (
            test(fit.implied, fit.plan.cells, fit.summed, fit.inverted, baseline.model_df),
            test(
                fit.unrelated,
                baseline.cells._replace(weight=free),
                lambda x: x,
                lambda x: inference.inverse_information(x, diagonal(x) == 0),
                baseline.df,
            ),
        )


def unweighted_spread(fit: Fitted) -> Tensor:
    """The covariances of the ULS scores for normal data, by the free parameters."""
    implied, cells, own = fit.implied, fit.plan.cells, np.arange(len(fit.is_covariate))
    on_diagonal = algebra.moment_slopes(implied, cells, own, own)

    def spread(cov: Tensor) -> Tensor:
        mixed = on_diagonal.mT @ Projection.of(implied, cells)(cov, 0)
        rest = mixed + mixed.mT + on_diagonal.mT @ cov**2 @ on_diagonal / 2
        return fit.summed(algebra.information(implied, cov, cells) + rest)

    cov = fit.target.cov
    return spread(cov) - (spread(cov @ fit.among_covariates[0] @ cov) if fit.is_conditional else 0)


def implicit_sandwich(fit: Fitted) -> tuple[Tensor, Tensor]:
    """Half the Hessian of any discrepancy, and the covariances of its gradient, both by JAX.

    Without rows, those covariances are the ones that normal data would give.
    """
    discrepancy, target, plan = fit.discrepancy, fit.target, fit.plan
    assert isinstance(discrepancy, Differentiated)

    def halves(
        free: Tensor, cov: Tensor, mean: Tensor, nudge: MeanAndCov
    ) -> tuple[Tensor, Implied]:
        implied = plan.implied(plan.values(plan.base(cov, mean), free))
        own = None if implied.mean is None else implied.mean + nudge.mean
        values = discrepancy.values(
            implied.cov + nudge.cov, own, target._replace(cov=cov, mean=mean)
        )
        return values.sum() / 2, implied

    def gradients(free: Tensor) -> tuple[Tensor, ...]:
        """The gradients by the parameters and by the sample's moments, from one pass."""
        zero = MeanAndCov(0 * target.cov, 0 * target.mean)
        found, implied = jax.grad(halves, (1, 2, 3), has_aux=True)(free, *target[:2], zero)
        pull = Pull(zero.mean, found[2].cov + found[2].cov.mT, found[2].mean)
        by_cell = pull.on_cells(implied, plan.cells)
        return plan.gradient(by_cell, target.shares), *found[:2], by_cell

    (*_, by_cell), moved = jax.linearize(gradients, jnp.asarray(plan.free_of(fit.values)))
    hessian, by_cov, by_mean, _ = jax.vmap(moved, out_axes=-1)(jnp.eye(len(plan.spare)))
    by_cov = (by_cov + by_cov.swapaxes(1, 2)) / 2
    gradient = plan.by_free(by_cell[:, None])[:, 0]
    if fit.rows is None:
        turned = jnp.einsum("gij,gjka->gika", target.cov, by_cov)
        meat = 2 * jnp.einsum("gika,gkib->gab", turned, turned) + by_mean.mT @ target.cov @ by_mean
    else:
        first, second = np.triu_indices(target.cov.shape[-1])
        by_pair = by_cov[:, first, second] * np.where(first == second, 1, 2)[:, None]
        constant = gradient - (by_cov * target.cov[..., None]).sum((1, 2))

        def term(rows: Tensor, own: tuple[Tensor, ...]) -> Tensor:
            products = pick(rows, first) * pick(rows, second)
            return products @ own[0] + rows @ own[1] + own[2]

        meat = _spread(fit, term, target.mean, (by_pair, by_mean, constant))
    return hessian, (meat * target.shares[:, None, None]).sum(0)
