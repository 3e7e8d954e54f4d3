"""Scoring keys: which items make up each scale, and the scores that they give."""

import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted, require_number, suggestion
from jaxfa.data.meaning import PLAIN
from jaxfa.data.table import Table

MINUS_SIGNS = ("-", "\N{MINUS SIGN}", "\N{EN DASH}")
_CLEAR_END = 5  # a value is taken for an end of the range if this many answers are at it

Keys = Mapping[str, Sequence[str]]
Range = Sequence[float] | Mapping[str, Sequence[float]] | None


class KeyedItem(NamedTuple):
    scale: str
    item: str
    reversed: bool


@dataclass(frozen=True)
class ScoringKeys:
    entries: tuple[KeyedItem, ...]  # scale by scale

    @classmethod
    def of(cls, keys: object) -> "ScoringKeys":
        if not isinstance(keys, Mapping) or not keys:
            raise InputError(
                "keys must be a dict from each scale's name to its items, such as "
                "{'agree': ['-A1', 'A2', 'A3']}. jaxfa.read_keys reads them from a file."
            )
        if len(set(map(str, keys))) < len(keys) or not all(str(name).strip() for name in keys):
            raise InputError("Each scale needs a name of its own.")
        return cls(tuple(one for scale in keys for one in _items_of(str(scale), keys[scale])))

    @cached_property
    def scales(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one.scale for one in self.entries))

    @cached_property
    def items(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one.item for one in self.entries))

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """The number of each entry's scale, and of its item."""
        scale, item = ({name: i for i, name in enumerate(own)} for own in (self.scales, self.items))
        pairs = np.array([(scale[one.scale], item[one.item]) for one in self.entries])
        return pairs[:, 0], pairs[:, 1]

    @cached_property
    def signs(self) -> Array:
        """`(scales, items)`: 1, -1 for a reversed item, or 0."""
        signs = np.zeros((len(self.scales), len(self.items)))
        signs[self.places] = [-1 if one.reversed else 1 for one in self.entries]
        return signs

    def stated_ends(self, given: Range) -> Array:
        """`(2, items)`: each item's ends as the option `range` gives them, or NaN."""
        ends = np.full((2, len(self.items)), np.nan)
        if not isinstance(given, Mapping):
            return ends if given is None else _pair(given).repeat(len(self.items), axis=1)
        if unknown := [name for name in given if name not in self.scales + self.items]:
            hint = suggestion(unknown[0], self.scales + self.items)
            raise InputError(f"range names {quoted(unknown)}, which is no scale or item.{hint}")
        for name in sorted(given, key=lambda name: name not in self.scales):  # an item's own wins
            if name in self.scales:
                ends[:, self.signs[self.scales.index(name)] != 0] = _pair(given[name])
            else:
                ends[:, [self.items.index(name)]] = _pair(given[name])
        return ends

    def least_answers(self, given: object) -> Array:
        """The fewest answers that give a score on each scale, from the option `min_answers`."""
        lengths = (self.signs != 0).sum(axis=1)
        if isinstance(given, str) and given == "all":
            return lengths
        if isinstance(given, numbers.Real) and not isinstance(given, bool):
            if 0 < (wanted := float(given)) < 1:
                return np.ceil(wanted * lengths - 1e-9).clip(1)
            # 1.0 is refused, since it could mean one answer or all of them.
            if wanted.is_integer() and wanted >= (1 if isinstance(given, numbers.Integral) else 2):
                return np.minimum(lengths, wanted)
        raise InputError(
            f"min_answers must be a number of items, a share below 1, or 'all', not {given!r}."
        )


def _items_of(scale: str, listed: object) -> list[KeyedItem]:
    names = [listed] if isinstance(listed, str) or not np.iterable(listed) else list(listed)
    if isinstance(listed, Mapping) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"The scale {scale!r} must list the names of its items, with a minus sign before each "
            f"reversed one, not {listed!r}."
        )
    entries = [
        KeyedItem(scale, name[1:].strip(), True)
        if name.startswith(MINUS_SIGNS)
        else KeyedItem(scale, name, False)
        for name in map(str, names)
    ]
    if not entries or not all(one.item for one in entries):
        raise InputError(f"The scale {scale!r} has no items, or one without a name.")
    if twice := [name for name, count in Counter(one.item for one in entries).items() if count > 1]:
        raise InputError(f"The scale {scale!r} lists {quoted(twice)} twice.")
    return entries


def _pair(given: object) -> Array:
    ends = list(given) if np.iterable(given) and not isinstance(given, str) else []
    if len(ends) == 2:
        low, high = (require_number("Each end of range", end) for end in ends)
        if low < high:
            return np.array([[low], [high]])
    raise InputError(
        f"range must be the lowest and the highest possible answer, such as (1, 5), not {given!r}."
    )


def known_ends(table: Table, stated: Array) -> Array:
    """`(2, items)`: the stated ends, or else those of an ordered categorical's levels."""
    ends = stated.copy()
    for j, name in enumerate(table.names):
        own = table.coding.get(name, PLAIN)
        if own.categories and np.isnan(ends[0, j]):
            levels = range(1, len(own.categories) + 1) if own.is_ranked else own.categories
            ends[:, j] = levels[0], levels[-1]
    return ends


def seen_ends(values: Array, keys: ScoringKeys) -> tuple[Array, Array]:
    """Guess each scale's range from the answers: `(..., 2, scales)`, and which are in doubt.

    A scale gets the range of all the items together, unless it clearly has a narrower one.
    """
    members = keys.signs != 0
    extremes = np.stack([-np.fmin.reduce(values, -2), np.fmax.reduce(values, -2)], axis=-2)
    lowest, highest = -extremes[..., :1, :], extremes[..., 1:, :]
    counts = np.stack([(values == end).sum(-2) for end in (lowest, highest)], axis=-2)

    def reach(chosen: Array) -> tuple[Array, Array]:
        own = np.where(chosen, extremes[..., None, :], np.nan)
        ends = np.fmax.reduce(own, -1)
        at_ends = ((own == ends[..., None]) * counts[..., None, :]).sum(-1)
        return ends, (at_ends >= _CLEAR_END).all(-2, keepdims=True)

    (own, own_clear), (whole, whole_clear) = reach(members), reach(members.any(0, keepdims=True))
    doubtful = ~(whole_clear & (own == whole)).all(-2)
    return np.where(own_clear, own, whole) * [[-1], [1]], doubtful


def mean_scores(values: Array, keys: ScoringKeys, ends: Array) -> tuple[Array, Array]:
    """`(..., n, scales)`: the means of the answers given, and their numbers.

    `ends` are `(..., 2, entries)`. A reversed answer is their sum less the answer.
    """
    shape = (*values.shape[:-1], len(keys.scales))
    totals, counts = np.zeros(shape[::-1]), np.zeros(shape[::-1], np.int32)
    for scale, item, one, mirror in zip(*keys.places, keys.entries, ends.sum(-2).T, strict=True):
        answers = values[..., item].T
        answered = ~np.isnan(answers)
        totals[scale] += np.where(answered, mirror - answers if one.reversed else answers, 0)
        counts[scale] += answered
    with np.errstate(invalid="ignore"):
        return (totals / counts).T, counts.T
