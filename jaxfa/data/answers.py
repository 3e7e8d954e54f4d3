"""What a solution for polychoric or rank correlations says about the answers themselves.

Each standardised answer is a rising step function of a normal variable. Written as a series of
Hermite polynomials with coefficients b, two answers covary by the sum of b b' r^n, where r is the
correlation of their normal variables (Mehler's formula).
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined
from jaxfa.core.moments import used_rows
from jaxfa.data.categories import MAX_CATEGORIES
from jaxfa.data.pearson import pearson
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows

_TERMS = 32
_GRID = np.linspace(-5.5, 5.5, 1101)  # thresholds are shared between the two nearest of these


class Answers(NamedTuple):
    """What it takes to turn a solution for polychoric or rank correlations into one for answers."""

    raw_cov: Array  # (..., p, p): Pearson's
    raw_series: Array  # (..., p, terms): the series of each standardised answer
    analysed_series: Array  # the same of what was correlated: its rank, or the normal variable
    # For polychoric correlations, (..., p, categories) each, padded with NaN.
    levels: Array | None = None
    thresholds: Array | None = None

    @classmethod
    def among(cls, arrays: Arrays) -> "Answers | None":
        """Pick this class's fields out of `arrays`, or return `None` if it has none of them."""
        own = {name: arrays[name] for name in cls._fields if name in arrays}
        return cls(**own) if own else None

    def select(self, order: list[int]) -> "Answers":
        own = {name: x[..., order, :] for name, x in self._asdict().items() if x is not None}
        return Answers(**own | {"raw_cov": own["raw_cov"][..., order]})

    def latent(self, loadings: Array, communalities: Array) -> Array:
        """The normal variables' loadings `(..., p, k)`, from those of what was correlated."""
        wanted = np.clip(communalities, 1e-12, 1)
        low, high = wanted, np.ones(wanted.shape)
        for _ in range(40):  # bisection for the normal variables' communalities
            middle = (low + high) / 2
            short = _shared(self.analysed_series, middle) < wanted
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return loadings * np.sqrt(low / wanted)[..., None]

    def linear(self, loadings: Array, communalities: Array) -> Array:
        """The regression of the standardised answers on the factors."""
        return self.raw_series[..., :1] * self.latent(loadings, communalities)

    def error_variances(self, communalities: Array) -> Array:
        """What the factors leave unexplained of each standardised answer, linearly or not."""
        sizes = np.sqrt(np.clip(communalities, 0, 1))[..., None]
        return 1 - _shared(self.raw_series, self.latent(sizes, communalities)[..., 0] ** 2)

    def variance_from(self, loadings: Array, communalities: Array) -> Array:
        """What one factor, with these `(..., p)` loadings, explains of the answers' sum."""
        latent = np.clip(self.latent(loadings[..., None], communalities), -1, 1)
        terms = (self.raw_series * latent ** np.arange(1, _TERMS + 1)).sum(axis=-2)
        return (terms**2).sum(axis=-1)


def _shared(series: Array, r: Array) -> Array:
    """The correlation of two answers with this series, whose normal variables correlate `r`.

    The terms beyond the end of the series count as a single one of a high degree.
    """
    powers = np.cumprod(np.broadcast_to(r[..., None], series.shape), axis=-1)
    rest = np.maximum(1 - (series**2).sum(axis=-1), 0)
    return (series**2 * powers).sum(axis=-1) + rest * powers[..., -1] ** 3


@functools.cache
def _steps() -> Array:
    """`(grid, terms)`: the series of a function that steps from 0 to 1 at each grid point."""
    density = np.exp(-(_GRID**2) / 2) / np.sqrt(2 * np.pi)
    polynomials = np.polynomial.hermite_e.hermevander(_GRID, _TERMS - 1)
    return density[:, None] * polynomials / np.sqrt(np.cumprod(np.arange(1.0, _TERMS + 1)))


def answers_of(rows: Rows, reduction: Reduction) -> Arrays:
    """The fields of `Answers`, with a row for each dataset."""
    n, p = rows.values.shape[-2:]
    with np.errstate(all="ignore"):
        return joined(
            [_of_few(part, reduction) for part in rows.parts(p * (n + len(_GRID)), 2**17)]
        )


def _of_few(rows: Rows, reduction: Reduction) -> Arrays:
    cov = pearson(rows, reduction.keeps_incomplete)["cov"]
    used = used_rows(~np.isnan(rows.values), reduction.keeps_incomplete)
    columns = np.where(used[..., None], rows.values, np.nan).mT
    if rows.weights is None:
        values = np.sort(columns.reshape(-1, columns.shape[-1]))
        counts = 1.0 * ~np.isnan(values)
    else:
        order = np.argsort(columns[0])
        values = np.tile(np.take_along_axis(columns[0], order, 1), (rows.size, 1))
        counts = ~np.isnan(values) * rows.weights[:, order].reshape(values.shape).astype(float)
    raw, analysed = _series(values, counts, reduction.correlation).reshape(2, *cov.shape[:2], -1)
    found = {"raw_cov": cov, "raw_series": raw, "analysed_series": analysed}
    if reduction.correlation == "polychoric":
        found["levels"], found["thresholds"] = _categories(values, counts).reshape(
            2, *cov.shape[:2], -1
        )
    return found


def _categories(values: Array, counts: Array) -> Array:
    """`(2, variables, categories)`: the values that have weight, and the threshold above each."""
    from scipy.special import ndtri

    below, found = counts.cumsum(axis=1), np.full((2, len(values), MAX_CATEGORIES), np.nan)
    owner, last = np.nonzero(np.isfinite(values) & (np.diff(values, append=np.nan) != 0))
    share = below[owner, last] / below[owner, -1]
    used = share > np.where(np.diff(owner, prepend=-1) > 0, 0, np.roll(share, 1))
    owner, last, share = owner[used], last[used], share[used]
    rank = np.minimum(np.arange(len(owner)) - np.searchsorted(owner, owner), MAX_CATEGORIES - 1)
    found[:, owner, rank] = values[owner, last], np.where(share < 1, ndtri(share), np.nan)
    return found


def _series(values: Array, counts: Array, correlation: str) -> Array:
    """`(2, variables, terms)`: the series of the answers, and of what was correlated.

    Each row of `values` holds a variable's answers in rising order, and `counts` has their weights.
    """
    from scipy.special import ndtri

    below, size = counts.cumsum(axis=1), len(counts)
    totals, jumps = below[:, -1], np.diff(values)
    steps = (jumps > 0) & (jumps < np.inf)
    owner = np.repeat(np.arange(size), steps.sum(axis=1))
    share = below[:, :-1][steps] / totals[owner]
    position = (ndtri(np.fmin(np.fmax(share, 0), 1)) - _GRID[0]) / (_GRID[1] - _GRID[0])
    position = position.clip(0, len(_GRID) - 1 - 1e-9)
    point = position.astype(np.intp)
    cell, beyond = owner * len(_GRID) + point, position - point

    def standardised(heights: Array, variance: Array) -> Array:
        on_grid = np.bincount(cell, heights * (1 - beyond), size * len(_GRID))
        on_grid = on_grid + np.bincount(cell + 1, heights * beyond, size * len(_GRID))
        return on_grid.reshape(size, -1) @ _steps() / np.sqrt(variance)[:, None]

    deviations = np.where(np.isfinite(values), values, 0)
    deviations -= (np.vecdot(deviations, counts) / totals)[:, None]
    raw = standardised(jumps[steps], np.vecdot(deviations**2, counts) / totals)
    if correlation == "polychoric":
        return np.stack([raw, np.broadcast_to(np.eye(_TERMS)[0], raw.shape)])
    # A mean rank rises by half the shares of the two values that a step joins.
    first = np.diff(owner, prepend=-1) > 0
    last = np.diff(owner, append=size) > 0
    before, after = np.where(first, 0, np.roll(share, 1)), np.where(last, 1, np.roll(share, -1))
    own, rest = share - before, last * (1 - share)
    cubes = np.bincount(owner, own * own * own + rest * rest * rest, size)
    return np.stack([raw, standardised((after - before) / 2, (1 - cubes) / 12)])
