"""The distribution of a fit index over replications, kept in a bounded amount of memory."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.summaries import moved, spread_of

PERCENTILES = 1, 5, 10, 50, 90, 95, 99
_MOST_BINS, _MOST_WAITING = 400, 8192
_EXPONENTS = range(-60, 1024)  # of the bins' width
_Z = 1.96


class StoredHistogram(TypedDict):
    centre: float
    sums: list[float]
    n_rejected: int | None
    exponent: int | None
    bins: list[list[float]]


@dataclass(frozen=True)
class Histogram:
    """A histogram to which others can be added. Its moments are exact.

    Its quantiles are exact too, until the values are `binned`. The bins' width is the smallest
    power of two that leaves few enough bins occupied, and each bin records its lowest and highest
    value. So the bins do not depend on how the replications were split, an outlier takes up only
    one, and a heap such as CFI = 1 stays where it is.
    """

    centre: float
    sums: Array  # of the powers 0 to 4 of the distances from `centre`
    n_rejected: int | None  # for a p-value
    bins: Array  # (3, bins): lowest, highest, count
    exponent: int | None = None
    waiting: tuple[Array, ...] = ()  # values that are in no bin yet

    @classmethod
    def of(cls, values: Array, n_rejected: int | None = None) -> "Histogram":
        values = values[np.isfinite(values)].astype(float, copy=False)
        centre = float(values[0]) if len(values) else 0.0
        centre += (values - centre).sum() / max(len(values), 1)  # exact for a constant
        squares = (distances := values - centre) ** 2
        sums = len(values), distances.sum(), squares.sum(), squares @ distances, squares @ squares
        return cls(centre, np.array(sums), n_rejected, np.zeros((3, 0)), waiting=(values,))

    def __add__(self, other: "Histogram") -> "Histogram":
        if not self.sums[0]:
            return other
        exponents = [one.exponent for one in (self, other) if one.exponent is not None]
        total = Histogram(
            self.centre,
            self.sums + moved(other.sums, other.centre - self.centre),
            None if self.n_rejected is None else self.n_rejected + (other.n_rejected or 0),
            np.hstack([self.bins, other.bins]) if other.bins.size else self.bins,
            max(exponents, default=_EXPONENTS[0]),
            self.waiting + other.waiting,
        )
        crowded = other.bins.size or sum(map(len, total.waiting)) > _MOST_WAITING
        return total._rebinned() if crowded else total

    def binned(self) -> "Histogram":
        return self._rebinned() if self.waiting else self

    def _rebinned(self) -> "Histogram":
        values = np.sort(np.concatenate([np.zeros(0), *self.waiting]))
        parts = np.hstack([self.bins, [values, values, np.ones(len(values))]])
        low, high, counts = parts[:, np.argsort(parts[0], kind="stable")]
        if not len(low):
            return replace(self, waiting=())

        def changes(exponent: int) -> Array:
            with np.errstate(over="ignore"):
                keys = np.floor(low * 2.0**-exponent)
            return keys[1:] != keys[:-1]

        def suffices(exponent: int) -> bool:
            return bool(np.count_nonzero(changes(exponent)) < _MOST_BINS)

        exponent = _EXPONENTS[0] if self.exponent is None else self.exponent
        if not suffices(exponent):
            wider = range(exponent, _EXPONENTS.stop)
            exponent = wider[bisect.bisect(wider, False, key=suffices)]
        firsts = np.flatnonzero(np.append(True, changes(exponent)))
        bins = low[firsts], np.maximum.reduceat(high, firsts), np.add.reduceat(counts, firsts)
        return replace(self, bins=np.array(bins), exponent=exponent, waiting=())

    def quantiles(self, shares: Array) -> Array:
        if self.exponent is None:
            return np.quantile(np.concatenate(self.waiting), shares)
        low, high, counts = self.binned().bins
        last = counts.cumsum() - 1
        ranks, values = np.ravel([last - counts + 1, last], "F"), np.ravel([low, high], "F")
        return np.interp(shares * last[-1], ranks, values)

    def row(self) -> dict[str, float]:
        """Each measure, followed by its Monte Carlo error. There must be a value."""
        n, shares = int(self.sums[0]), np.array(PERCENTILES) / 100
        with np.errstate(invalid="ignore", divide="ignore"):
            sd, sd_mcse = map(float, spread_of(self.sums))
        row = {"n": n, "mean": self.centre + self.sums[1] / n, "mean_mcse": sd / n**0.5}
        row |= {"sd": sd, "sd_mcse": sd_mcse if sd else 0.0}
        # The order statistics that enclose a quantile give its error without any density.
        reach = _Z * np.sqrt(shares * (1 - shares) / n)
        below, at, above = self.quantiles(np.clip(shares + np.outer([-1, 0, 1], reach), 0, 1))
        errors = np.where(reach < np.minimum(shares, 1 - shares), (above - below) / 2 / _Z, np.nan)
        for percentile, value, error in zip(PERCENTILES, at, errors, strict=True):
            row |= {f"q{percentile:02}": value, f"q{percentile:02}_mcse": error}
        if self.n_rejected is not None:
            rate = self.n_rejected / n
            error = (rate * (1 - rate) / (n - 1)) ** 0.5 if n > 1 else np.nan
            row |= {"rejection": rate, "rejection_mcse": error}
        return row

    def to_json(self) -> Mapping[str, object]:
        own = self.binned()
        return {name: getattr(own, name) for name in StoredHistogram.__annotations__}

    @classmethod
    def from_json(cls, stored: StoredHistogram) -> "Histogram":
        sums, bins = np.array(stored["sums"], float), np.array(stored["bins"], float)
        return cls(float(stored["centre"]), sums, stored["n_rejected"], bins, stored["exponent"])
