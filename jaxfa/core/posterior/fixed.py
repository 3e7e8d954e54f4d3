"""A model whose items are the same for everyone, as an SEM's and an EFA's are."""

from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import STATIC, Tensor, pytree
from jaxfa.core.posterior.evidence import FAR, Evidence, edges_of, given_continuous

ROUNDING = 1e-9  # in a correlation
_LEAST_RESIDUAL = 1e-6  # as a share of the item's variance
_NARROWEST = 1e-4  # a category that was empty counts as a point


class ItemParameters(NamedTuple):
    """A measurement model that is the same for everyone.

    Given covariates x, the factors have the mean `factor_mean + factor_effects x`. The items are
    `intercepts + item_effects x + loadings factors`, plus their residuals.
    """

    loadings: Array  # (p, k)
    intercepts: Array
    item_effects: Array  # (p, covariates)
    residual_cov: Array
    thresholds: Array  # (p, most), padded with NaN; a continuous item has none
    factor_mean: Array
    factor_effects: Array
    factor_cov: Array

    @property
    def variances(self) -> Array:
        common = (self.loadings @ self.factor_cov * self.loadings).sum(1)
        return common + self.residual_cov.diagonal()


@pytree
class FixedItems:
    """A `Witness`. Its columns are the items and then the covariates."""

    slopes: Tensor  # (p, d)
    scale: Tensor  # (p, 1): 1 over the deviation of each item's own error
    lines: Tensor  # (p + k, 1 + covariates): the means of the items, and then of the factors
    cuts: Tensor  # see `edges_of`
    root: Tensor
    ordinal: Tensor  # positions among the items
    continuous: Tensor
    n_integrated: int = field(metadata=STATIC)

    def evidence(self, columns: Tensor) -> Evidence:
        p, ordinal, continuous = len(self.slopes), self.ordinal, self.continuous
        means = self.lines[:, :1]
        if len(columns) > p:
            means = means + self.lines[:, 1:] @ columns[p:]
        lower, upper = (
            (edge - means[ordinal]) * self.scale[ordinal]
            for edge in edges_of(self.cuts, columns[ordinal])
        )
        values = (columns[continuous] - means[continuous]) * self.scale[continuous]
        normal = given_continuous(self.slopes[continuous], values)
        return Evidence(
            lower, upper, self.slopes[ordinal], *normal, means[p:], self.root[..., None]
        )


def padded_cuts(each: Sequence[Array]) -> Array:
    """Puts each item's thresholds in a row, padded as `ItemParameters.thresholds` are."""
    cuts = np.full((len(each), max(map(len, each))), np.nan)
    for row, own in zip(cuts, each, strict=True):
        row[: len(own)] = np.maximum.accumulate(own)  # an empty category may have them crossed
    return cuts


def bounded(thresholds: Array) -> Array:
    """Thresholds that rise strictly, between two far edges, as `edges_of` takes them."""
    steps = _NARROWEST * np.arange(thresholds.shape[1])
    cuts = np.maximum.accumulate(np.nan_to_num(thresholds, nan=FAR) - steps, axis=1) + steps
    return np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-FAR, FAR))


def _triangular_root(cov: Array, least: float) -> Array:
    """Cholesky's, with the largest pivots first, and no columns for those below `least`."""
    columns, rest = [], cov
    while (left := rest.diagonal()).max(initial=0) > least:
        # Near ties go to the first, so that rounding cannot choose.
        j = np.argmax(left * np.linspace(1, 1 - 1e-5, len(left)))
        columns.append(rest[j] / np.sqrt(left[j]))
        rest = rest - np.outer(columns[-1], columns[-1])
    return np.reshape(columns, (len(columns), len(cov))).T


def _residual_factors(cov: Array, variances: Array) -> tuple[Array, Array]:
    """Loadings on further factors that explain the covariances, and the variances that remain."""
    own = np.maximum(cov.diagonal(), _LEAST_RESIDUAL * variances)
    linked = np.abs(cov) > ROUNDING * np.sqrt(np.outer(variances, variances))
    cor = np.where(linked, cov / np.sqrt(np.outer(own, own)), 0)
    np.fill_diagonal(cor, 1)
    kept, left = np.ones(len(cov)), np.count_nonzero(cor, axis=1) > 1
    while left.any():  # each cluster of linked items gives up what it must, and no more
        members = cor[left.argmax()] != 0
        while ((reached := cor[members].any(axis=0)) != members).any():
            members = reached
        kept[members], left[members] = np.linalg.eigvalsh(cor[np.ix_(members, members)])[0], False
    shared = np.sqrt(own)[:, None] * _triangular_root(cor - np.diag(kept), ROUNDING)
    return shared, np.maximum(own * kept, _LEAST_RESIDUAL * variances)


def fixed_items(given: ItemParameters) -> FixedItems:
    """z is turned so that the ordinal items depend on few of it, and each on its own if it can."""
    sd = np.sqrt(given.factor_cov.diagonal())
    root = sd[:, None] * _triangular_root(given.factor_cov / np.outer(sd, sd), ROUNDING)
    shared, own = _residual_factors(given.residual_cov, given.variances)
    scale, is_ordinal = 1 / np.sqrt(own)[:, None], ~np.isnan(given.thresholds).all(axis=1)
    slopes = np.hstack([given.loadings @ root, shared]) * scale
    lines = slopes[is_ordinal]
    spanned = _triangular_root(lines @ lines.T, ROUNDING * (lines**2).sum())
    turn = np.linalg.qr(np.linalg.lstsq(lines, spanned)[0], "complete")[0]
    of_factors = np.column_stack([given.factor_mean, given.factor_effects])
    of_items = np.column_stack([given.intercepts, given.item_effects]) + given.loadings @ of_factors
    return FixedItems(
        slopes @ turn,
        scale,
        np.vstack([of_items, of_factors]),
        bounded(given.thresholds[is_ordinal]),
        root @ turn[: root.shape[1]],
        np.flatnonzero(is_ordinal),
        np.flatnonzero(~is_ordinal),
        spanned.shape[1],
    )
