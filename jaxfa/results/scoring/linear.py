"""Scores that are weighted sums of the answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.scores import Solution, accuracy, pattern_weights, score_weights
from jaxfa.results.scoring.rule import ScoringRun

_BLOCK_CELLS = 2**18  # a block is checked and weighed while it is in the cache
_PATTERN_CELLS = 2**23  # rows are grouped by pattern in stretches of this many cells
_WEIGHT_CELLS = 2**17


class FactorUnits(NamedTuple):
    """The means and deviations of factors that are not standardised."""

    mean: Array
    sd: Array


class Folded(NamedTuple):
    """Weights with the standardising folded in, so that complete rows cost one product."""

    mean: Array
    weights: Array
    origin: Array | float
    offsets: Array  # (k, 1)


@dataclass(frozen=True, eq=False)
class LinearRule:
    """Scores as weighted sums of the items, for one fit or a batch.

    A row with missing items gets the same formula on those it has.
    """

    method: str
    weights: Array  # (..., p, k), for standardised variables
    mean: Array | None
    sd: Array
    solution: Solution  # for standardised factors
    units: FactorUnits | None = None
    # What describes the answers, if `solution` is of polychoric or rank correlations.
    observed: Solution | None = None

    @property
    def levels(self) -> Mapping[int, tuple[float, ...]]:
        return {}

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-2]

    def member(self, index: tuple[int, ...]) -> "LinearRule | None":
        if not np.isfinite(self.weights[index]).all():
            return None
        return LinearRule(
            self.method,
            self.weights[index],
            None if self.mean is None else self.mean[index],
            self.sd[index],
            self.solution.take(index),
            self.units and FactorUnits(*(part[index] for part in self.units)),
            self.observed and self.observed.take(index),
        )

    def accuracy(self) -> tuple[Array, Array]:
        """For complete rows, each score's correlation with its factor, and its standard error."""
        sd = np.ones(1) if self.units is None else self.units.sd
        standard = self.weights / sd[..., None, :]
        determinacy, errors = accuracy(standard, self.observed or self.solution)
        return determinacy, errors * sd

    @cached_property
    def folded(self) -> Folded:
        if self.mean is None:
            raise InputError(
                "This fit came from a matrix, so it lacks the means and standard deviations that "
                "standardise raw data. Fit the raw data, or give them: fit.scorer(mean=..., "
                "sd=...)."
            )
        weights = np.asfortranarray(self.weights / self.sd[:, None])
        origin = 0.0 if self.units is None else self.units.mean
        return Folded(self.mean, weights, origin, (self.mean @ weights - origin)[:, None])

    def __call__(self, rows: Array, run: ScoringRun) -> Array:
        return self.in_blocks(rows.__getitem__, rows.__getitem__, len(rows), run.se)

    def in_blocks(
        self, block: Callable[[slice], Array], again: Callable[[Array], Array], count: int, se: bool
    ) -> Array:
        """A missing value makes its row's scores NaN, so they show which rows to take `again`."""
        (_, weights, _, offsets), (p, k) = self.folded, self.weights.shape
        by_factor, incomplete, step = np.empty((k, count)), [], max(_BLOCK_CELLS // p, 64)
        with np.errstate(invalid="ignore", over="ignore"):
            for first in range(0, count, step):
                span = slice(first, first + step)
                own = np.matmul(weights.T, block(span).T, out=by_factor[:, span])
                own -= offsets
                if not np.isfinite(own).all():
                    incomplete.append(first + np.flatnonzero(~np.isfinite(own).all(axis=0)))
        scores = by_factor.T  # with the long axis last, the product and the sums are quicker
        if se:
            scores = np.hstack([scores, np.broadcast_to(self.accuracy()[1], scores.shape)])
        if incomplete:
            places, step = np.concatenate(incomplete), max(_PATTERN_CELLS // p, 1)
            for first in range(0, len(places), step):
                some = places[first : first + step]
                scores[some] = self.from_observed(again(some), se)
        return scores

    def from_observed(self, values: Array, se: bool = False) -> Array:
        observed, k = ~np.isnan(values), self.weights.shape[1]
        order, is_new = _sort_by_pattern(observed)
        pattern = is_new.cumsum() - 1
        starts = np.append(np.flatnonzero(is_new), len(order))
        scores = np.empty((len(values), k * (1 + se)))
        step = max(_WEIGHT_CELLS // self.weights.size, 1)
        for first in range(0, len(starts) - 1, step):
            group = starts[first : first + step + 1]
            examples = order[group[:-1]]  # a row with each pattern
            weights = pattern_weights(self.method, self.solution, observed[examples])
            errors = accuracy(weights, self.observed or self.solution)[1] if se else None
            for start in range(group[0], group[-1], step):
                span = slice(start, min(start + step, group[-1]))
                some, own = order[span], pattern[span] - first
                z = (values.take(some, axis=0) - self.mean) / self.sd
                z[np.isnan(z)] = 0
                scores[some, :k] = (z[:, None, :] @ weights.take(own, axis=0))[:, 0]
                if errors is not None:
                    scores[some, k:] = errors[own]
        if self.units is not None:
            scores *= np.tile(self.units.sd, 1 + se)
            scores[:, :k] += self.units.mean
        return scores


def linear_rule(
    method: str,
    names: tuple[str, ...],
    solution: Solution,
    mean: Array | None,
    sd: Array,
    units: FactorUnits | None = None,
    observed: Solution | None = None,
) -> LinearRule:
    # A failed member of a batch has NaN loadings, and perhaps a matrix that cannot be inverted.
    failed = np.isnan(solution.loadings).any(axis=(-2, -1), keepdims=True)
    solution = solution._replace(cor=np.where(failed, np.eye(len(names)), solution.cor))
    weights = score_weights(solution, method)
    if weights.ndim == 2 and not np.isfinite(weights).all():
        cause = "a factor has no loadings of its own"
        psi = solution.uniquenesses
        if failed.any():
            cause = "the fit failed"
        elif method != "ten-berge" and psi is not None and psi.min() <= 1e-12:
            cause = f"the uniqueness of {names[np.argmin(psi)]!r} is not positive"
        raise InputError(
            f"The {method} weights are singular: {cause}. Try regression scores, or fewer factors."
        )
    weights = weights if units is None else weights * units.sd[..., None, :]
    return LinearRule(method, weights, mean, sd, solution, units, observed)


def _sort_by_pattern(observed: Array) -> tuple[Array, Array]:
    """An order that puts equal rows together, and where in it each new pattern begins."""
    bits = np.zeros((len(observed), -(-observed.shape[1] // 64) * 64), bool)
    bits[:, : observed.shape[1]] = observed
    words = np.packbits(bits).view(np.uint64).reshape(len(observed), -1)
    order = np.argsort(words[:, 0]) if words.shape[1] == 1 else np.lexsort(words.T)
    return order, np.append(True, (words[order[1:]] != words[order[:-1]]).any(axis=1))
