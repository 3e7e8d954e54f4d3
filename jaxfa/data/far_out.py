"""Tells a code such as -99 from an answer: in a sample, and against a fitted range.

In a sample, a code lies beyond an empty gap that no tail would jump. The evidence is minus the log
of two chances: that a tail as heavy as the column's own leaves the gap empty; and that each
value there lands on the same spot, of all those in the gap.
"""

import collections
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.data.meaning import ColumnCoding, Spread

# The evidence that makes a value a code. The more it looks like one, the less is needed.
_EXPECTED_CODE, _USUAL_CODE, _POSSIBLE_COUNT, _ANY_NUMBER = 4.5, 7.5, 12, 14
_MOST_CODES = 8  # at one end of a column
_FEW_LEVELS = 21
_SAMPLE_ROWS = 1000
_USUAL = re.compile(r"[789]|9+[5-9]|([5-8])\1+|9+\.9+")
_NINES = re.compile(r"99+(\.9+)?")


def _digits(value: float) -> str:
    return f"{abs(value):.0f}" if value.is_integer() else f"{abs(value):.7g}"


def looks_like_code(value: float, lowest: float) -> bool:
    """9, 99, 98, 77, 999.9 and the like with either sign; and -1 to -9 below positive answers."""
    small_negative = lowest >= 0 and -9 <= value < 0 and value.is_integer()
    return small_negative or bool(_USUAL.fullmatch(_digits(value)))


def _is_blatant(value: float, lowest: float) -> bool:
    """Whether a value is negative among non-negative answers, or is all nines, as 99 is."""
    return value < 0 <= lowest or bool(_NINES.fullmatch(_digits(value)))


def extremes(rows: Array) -> tuple[Array, Array]:
    """The least and the greatest finite value of each column of `(n, p)`, or NaN."""
    n, p = rows.shape
    # NumPy is slow along short rows, so several are laid side by side; a block stays in the cache.
    fold = max(min(1024 // p, n // 64), 1) if rows.flags.c_contiguous else 1
    step, even = fold * 128 if rows.flags.c_contiguous else n, n - n % fold
    blocks = [rows[first : min(first + step, even)] for first in range(0, even, step)]
    low, high = np.fmin.reduce(rows[even - 1 :]), np.fmax.reduce(rows[even - 1 :])
    for block in (block.reshape(-1, fold * p) for block in blocks):
        low = np.fmin(low, np.fmin.reduce(np.fmin.reduce(block).reshape(-1, p)))
        high = np.fmax(high, np.fmax.reduce(np.fmax.reduce(block).reshape(-1, p)))
    low, high = low.astype(np.float64), high.astype(np.float64)
    for j in np.flatnonzero(np.isinf(low) | np.isinf(high)):
        finite = rows[np.isfinite(rows[:, j]), j]
        low[j], high[j] = (finite.min(), finite.max()) if len(finite) else (np.nan, np.nan)
    return low, high


def sample_of(rows: Array) -> Array:
    """Evenly spaced rows, with each column sorted and NaN last."""
    return np.sort(rows[:: -(-len(rows) // _SAMPLE_ROWS)].astype(np.float64), axis=0)


def spreads_of(sample: Array, low: Array, high: Array) -> list[Spread]:
    """Classify each column of a `sample_of` as a rating scale, or as narrow or wide."""
    counts = (~np.isnan(sample)).sum(axis=0)
    few_whole = (high - low <= 10) & ~(sample - np.floor(sample) > 0).any(axis=0)
    # A count variable thins out, but a scale has a top category that is well used or shared.
    firm = (sample == high).sum(axis=0) >= np.maximum(10, counts / 30)
    firm |= (low == 1) & (high <= 5) & (counts >= 100)
    if few_whole.sum() > 2:
        at_top = high == high[few_whole].max()
        firm |= at_top & (at_top.sum() >= 0.8 * few_whole.sum())
    lower, upper = np.take_along_axis(sample, np.stack([counts // 4, 3 * counts // 4]), axis=0)
    light = np.maximum(high - upper, lower - low) <= 3 * (upper - lower)
    narrow = np.where(light & (counts >= 100), "narrow", "wide")
    spreads: list[Spread] = np.where(
        few_whole, np.where(firm & (low < high), "scale", "wide"), narrow
    ).tolist()
    return spreads


def may_hold_codes(sample: Array, low: float, high: float) -> bool:
    """A quick test of a column of `sample_of`, which spares most columns the full search."""
    for end in (low, high):
        is_usual = looks_like_code(end, 0)
        if is_usual or (end.is_integer() and high - low >= 10):
            distances = np.unique(np.abs(sample[np.isfinite(sample)] - end))
            unbroken = np.array_equal(distances[:5], np.arange(5))
            alone = (distances < 0.75 * (high - low)).sum() <= _MOST_CODES
            if not unbroken and (is_usual or alone):
                return True
    return False


class Suspect(NamedTuple):
    """The values beyond one gap of a column."""

    column: int
    values: tuple[float, ...]  # the nearest first
    others: tuple[float, float]  # the range of the rest
    for_distance: float  # the evidence from the width of the gap
    for_spot: float  # the evidence from values that repeat beyond it
    needed: float  # the total that makes them codes

    @property
    def is_blatant(self) -> bool:
        return _is_blatant(self.values[-1], self.others[0])

    @property
    def gap(self) -> tuple[float, float]:
        return self.others[self.values[0] > self.others[1]], self.values[0]


def find_codes(columns: Iterator[tuple[int, Array]]) -> list[Suspect]:
    """Find the codes in pairs of a column's number and its values.

    Columns that have the same gap add to each other's evidence.
    """
    suspects: list[Suspect] = []
    ordinary_ends = set()
    for j, column in columns:
        levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        levels = levels.astype(np.float64)
        for sign in (1, -1) if len(levels) > 1 else ():
            suspects += _beyond_gaps(j, levels[::sign], counts[::sign], sign)
            last, end = levels[::sign][-2:]
            if abs(end - last) <= 1:
                ordinary_ends.add(end)
    shared: dict[tuple[float, float], float] = collections.defaultdict(float)
    for one in suspects:
        shared[one.gap] += one.for_spot
    # The last category of other items may be a rare answer to this one.
    return [
        one
        for one in suspects
        if one.for_distance + shared[one.gap]
        >= one.needed * (1 + (one.values[-1] in ordinary_ends))
    ]


def _beyond_gaps(column: int, levels: Array, counts: Array, sign: int) -> Iterator[Suspect]:
    """The suspects at one end of a column.

    `levels` are its distinct values, which rise towards that end if `sign` is 1 and fall if -1.
    """
    # Codes at the other end must not make the rest look wide.
    first = 0
    while first < len(levels) - 2 and abs(levels[first]) > 9 and looks_like_code(levels[first], -1):
        first += 1
    for cut in range(max(len(levels) - _MOST_CODES, first + 1), len(levels)):
        rest, beyond = sign * levels[first:cut], levels[cut:].tolist()
        weights, n_beyond = counts[first:cut], int(counts[cut:].sum())
        span, gap = rest[-1] - rest[0], sign * beyond[0] - rest[-1]
        low, high = sorted((float(levels[first]), float(levels[cut - 1])))
        below_zero = beyond[0] < 0 <= low
        if gap < span / 4 and not below_zero:
            continue
        step = np.diff(rest).min() if len(rest) > 1 else 1.0
        needed = _evidence_needed(levels[first:cut], weights, beyond, n_beyond, step)
        if needed is None:
            continue
        repeats = n_beyond - len(beyond) * (needed == _ANY_NUMBER)
        for_distance, for_spot = _surprise(rest, weights, gap, step), repeats * math.log(gap / step)
        if gap < 0.75 * span and not _is_blatant(beyond[-1], low):
            # So near, it may be a rare category, unless it occurs at least four times.
            for_distance = min(for_distance, needed - 3.5 * math.log(gap / step))
        yield Suspect(column, tuple(beyond), (low, high), for_distance, for_spot, needed)


def _evidence_needed(
    rest: Array, weights: Array, beyond: list[float], n_beyond: int, step: float
) -> float | None:
    """The evidence that it takes to call the values `beyond` codes; `None` if none would do."""
    span, gap, low = abs(rest[-1] - rest[0]), abs(beyond[0] - rest[-1]), rest.min()
    if len(rest) == 1:
        return _USUAL_CODE if all(_NINES.fullmatch(_digits(value)) for value in beyond) else None
    whole = (rest == np.rint(rest)).all()
    few = whole and len(rest) <= _FEW_LEVELS
    uneven = few and len(rest) < 0.8 * (span + 1)  # as a scale of 1, 3, 9 is
    if all(looks_like_code(value, low) for value in beyond):
        needs_nine = beyond == [7] or (beyond == [8] and low < 0)
        if gap < 2 * step or (uneven and gap <= 3 * span) or needs_nine:
            return None
        beside_scale = few and low == 1 and span <= 4 and weights.sum() >= 100
        if (beside_scale and gap >= 3) or (beyond[0] <= -7 and low >= 0 and gap >= span / 2):
            return _EXPECTED_CODE
        usual = abs(beyond[-1]) < 10 or _is_blatant(beyond[-1], low)
        return _USUAL_CODE if usual and gap > 2 * step else _POSSIBLE_COUNT
    if not all(value.is_integer() and value for value in beyond) or n_beyond >= weights.sum():
        return None
    counted = rest[0] == low == 0 and len(rest) > 2 and weights.argmax() <= 1
    stands_out = (few and not uneven and not counted) or n_beyond > len(beyond) or not whole
    return _ANY_NUMBER if gap >= max((3 if stands_out else 30) * span, 10 * step) else None


def _surprise(rest: Array, weights: Array, gap: float, step: float) -> float:
    """Minus the log of the chance that a gap follows these rising values, if they have a tail."""
    median = rest[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    reach = max(rest[-1] - median, step / 2)
    tail_index = max(math.log2(weights[rest > rest[-1] - reach / 2].sum()), 1)
    # If the tail only thinned out, a well-used last value would be followed by a neighbour.
    neighbours = weights[-1] * min(weights[-1] / weights[-2], 0.5) if len(rest) > 2 else 0
    return float(max(tail_index * math.log1p(gap / reach), neighbours))


def ordinary_limits(coding: ColumnCoding) -> tuple[float, float]:
    """The limits strictly between which a new value is never `is_far`."""
    if coding.range is None or coding.real is True:
        return -np.inf, np.inf
    low, high = coding.range
    margin = _margin(coding)
    return max(low - margin, min(low - 2, -1)) if low >= 0 else low - margin, high + margin


def _margin(coding: ColumnCoding) -> float:
    assert coding.range is not None
    span = coding.range[1] - coding.range[0]
    return 2.0 if coding.spread == "scale" else span * (0.75 if coding.spread == "narrow" else 3)


def is_far(values: Array, coding: ColumnCoding) -> Array:
    """Which new values lie too far from the fitted range to be answers. Each is judged alone."""
    least, most = ordinary_limits(coding)
    outside = ((values <= least) | (values >= most)) & np.isfinite(values)
    if coding.range is None or coding.real is True or not outside.any():
        return np.zeros(values.shape, bool)
    low, high = coding.range
    span, far = max(high - low, 1), {"scale": 3, "narrow": 5, "wide": 1000}[coding.spread]

    def is_code(value: float) -> bool:
        beyond = max(low - value, value - high)
        is_round = value.is_integer() or coding.spread == "scale"
        if is_round and beyond > (3 if value < 0 <= low else far) * span:
            return True
        if value == 7 or (coding.spread == "wide" and not _is_blatant(value, low)):
            return False
        return looks_like_code(value, low)

    codes: Sequence[float] = [v for v in map(float, np.unique(values[outside])) if is_code(v)]
    return np.isin(values, codes) & ~coding.vouches_for(values)
