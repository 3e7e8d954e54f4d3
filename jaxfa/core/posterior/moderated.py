"""A model whose parameters depend on each person's moderators."""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.mnlfa.design import Term, design_of
from jaxfa.core.mnlfa.likelihood import correlation_root
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.namespace import STATIC, Tensor, namespace, pytree
from jaxfa.core.posterior.evidence import Evidence, edges_of, given_continuous
from jaxfa.core.posterior.fixed import bounded


class ModeratedParameters(NamedTuple):
    """An MNLFA's parameters on the user's scales, as scoring needs them."""

    coefficients: Array  # rows as in `Parts`, with Fisher's z for correlations; (rows, 1 + terms)
    thresholds: Array  # (p, most), padded with NaN; a continuous item has none
    centres: Array
    loadings: tuple[tuple[int, int], ...]  # an item and a factor each
    terms: tuple[Term, ...]

    @property
    def shape(self) -> Shape:
        cuts = (~np.isnan(self.thresholds)).sum(axis=1)
        n_factors = 1 + max(factor for _, factor in self.loadings)
        return Shape(n_factors, self.loadings, tuple((cuts + (cuts > 0)).tolist()), 0)


@pytree
class ModeratedItems:
    """A `Witness`. Its columns are the items and then the covariates."""

    coefficients: Tensor
    cuts: Tensor
    centres: Tensor
    shape: Shape = field(metadata=STATIC)
    terms: tuple[Term, ...] = field(metadata=STATIC)

    @property
    def n_integrated(self) -> int:
        return self.shape.n_factors if self.shape.n_cuts else 0

    def evidence(self, columns: Tensor) -> Evidence:
        xp, shape = namespace(columns), self.shape
        p, k = shape.n_items, shape.n_factors
        design = design_of(self.terms, columns[p:] - self.centres[:, None])
        own = shape.split(self.coefficients[:, :1] + self.coefficients[:, 1:] @ design)
        sd, scale = xp.exp(own.factor_log_variance / 2), xp.exp(-own.log_residual_variance / 2)
        root = sd[:, None] * correlation_root(own.factor_correlation, k)
        lines = (own.loading[:, None] * root[shape.factor_of]).reshape(len(shape.loadings), -1)
        slopes = shape.by_item(lines).reshape(p, k, -1) * scale[:, None]
        factor_means = own.factor_mean[shape.factor_of]
        from_factors = shape.by_item(own.loading * factor_means)
        means = own.intercept + from_factors
        ordinal, continuous = np.flatnonzero(shape.is_ordinal), np.flatnonzero(~shape.is_ordinal)
        lower, upper = (
            (edge - means[ordinal]) * scale[ordinal]
            for edge in edges_of(self.cuts, columns[ordinal])
        )
        normal = given_continuous(slopes[continuous], ((columns[:p] - means) * scale)[continuous])
        return Evidence(lower, upper, slopes[ordinal], *normal, own.factor_mean, root)


def moderated_items(given: ModeratedParameters) -> ModeratedItems:
    cuts = bounded(given.thresholds[given.shape.is_ordinal])
    return ModeratedItems(given.coefficients, cuts, given.centres, given.shape, given.terms)
