"""The categories of ordinal items, and the limits on their number."""

from collections.abc import Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError

MAX_CATEGORIES = 21
MAX_ALL_CATEGORIES = 8000


def levels_of(column: Array, name: str) -> Array:
    """The distinct values, in order."""
    # A continuous column shows itself in its first values, so refusing it needs no full sort.
    for values in (column.flat[:1000], column):
        levels = np.unique(values[np.isfinite(values)])
        if len(levels) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has more than {MAX_CATEGORIES} distinct values, "
                "which is the limit for an ordinal item."
            )
    return levels


def all_levels(values: Array, names: Sequence[str]) -> Array:
    """`(p, most levels)`: each column's levels, padded with NaN to a width of at least 2."""
    each = [levels_of(values[..., j], name) for j, name in enumerate(names)]
    levels = np.full((len(names), max(*map(len, each), 2)), np.nan)
    for row, own in zip(levels, each, strict=True):
        row[: len(own)] = own
    return levels


def are_few(levels: Array) -> bool:
    """Whether items have so few levels that Spearman's rho is quickest from cross-tables."""
    return levels.shape[1] <= 11 and levels.size <= 2000


def without_gaps(thresholds: Array) -> Array:
    """Move each item's thresholds to the front, and pad them with NaN to a fixed width."""
    cuts = np.full((*thresholds.shape[:-1], MAX_CATEGORIES - 1), np.nan)
    cuts[..., : thresholds.shape[-1]] = np.sort(thresholds)
    return cuts


def require_room(p: int, size: int) -> None:
    """Refuse `p` items of `size` categories if all their cross-tables would be too large."""
    if p * size > MAX_ALL_CATEGORIES:
        raise InputError(
            f"{p} items of up to {size} categories pass the limit of {MAX_ALL_CATEGORIES:,} in all."
        )
