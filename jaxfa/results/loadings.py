"""Loadings as papers print them: items under their factors, and small values left out."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, Cell, Grid
from jaxfa.base.errors import require_flag, require_number
from jaxfa.base.result import Result, matrix_frame, plain

if TYPE_CHECKING:
    import pandas as pd

SALIENT = 0.3  # the least loading that is usually read as more than noise
_BROAD, _MOST_ITEMS = 0.2, 0.8  # a general factor has such loadings on this share of the items


class Homes(NamedTuple):
    """The factor under which each item is listed, and the general factor if there is one."""

    factors: Array  # (p,): of its largest loading; in a bifactor solution, on a group factor
    general: int | None

    @classmethod
    def of(cls, loadings: Array, general: int | None = None) -> "Homes":
        """Find them. A general factor is looked for unless `general` names it.

        If some loadings are exactly zero, as in a CFA, all the others count however small.
        """
        sizes = np.abs(np.nan_to_num(loadings))
        present = sizes > 0 if (sizes == 0).any() else sizes >= _BROAD
        general = _general_factor(present) if general is None else general
        if general is None:
            return cls(sizes.argmax(axis=1), None)
        specific = np.where(present & (np.arange(sizes.shape[1]) != general), sizes, 0)
        return cls(np.where(specific.any(axis=1), specific.argmax(axis=1), general), general)


def _general_factor(present: Array) -> int | None:
    """The one factor that has most of the items, and shares many with others; or `None`."""
    broad = np.flatnonzero(present.mean(axis=0) >= _MOST_ITEMS)
    if len(broad) != 1:
        return None
    shared = present[:, broad[0]] & (present.sum(axis=1) > 1)
    return int(broad[0]) if shared.sum() >= max(len(present) / 4, 2) else None


@dataclass(frozen=True)
class Arrangement:
    sort: bool = False
    cut: float = 0  # smaller loadings are hidden

    def __post_init__(self) -> None:
        require_flag("sort", self.sort)
        require_number("cut", self.cut, 0)

    def __bool__(self) -> bool:
        return bool(self.sort or self.cut)


@dataclass(frozen=True, repr=False, eq=False)
class LoadingTable(Result):
    """Sorted and cut loadings, ready to print."""

    title: str
    matrix: Array  # (p, k), in the order of `names`
    names: tuple[str, ...]
    factor_names: tuple[str, ...]
    arrangement: Arrangement
    has_structure: bool = False  # its zeros are fixed, and never worth printing
    general: int | None = None  # the general factor, if it is known beforehand

    @cached_property
    def homes(self) -> Homes:
        return Homes.of(self.matrix, self.general)

    @cached_property
    def order(self) -> Array:
        """The items' places, from the top. Those that show no loading come last."""
        if not self.arrangement.sort:
            return np.arange(len(self.names))
        own = np.pad(np.abs(self.matrix), ((0, 0), (0, 1)))[
            np.arange(len(self.names)), self._blocks
        ]
        return np.lexsort((-own, self._blocks))

    @cached_property
    def _blocks(self) -> Array:
        """The factor that each item is listed under, or k for an item that shows no loading."""
        hidden = (np.abs(self.matrix) < self.arrangement.cut).all(axis=1)
        return np.where(hidden, len(self.factor_names), self.homes.factors)

    @property
    def breaks(self) -> Array:
        """The rows at which another factor's items begin."""
        homes = self._blocks[self.order] * self.arrangement.sort
        return np.flatnonzero(np.diff(homes)) + 1

    @property
    def labels(self) -> list[str]:
        return [self.names[i] for i in self.order]

    @cached_property
    def shown(self) -> Array:
        values = self.matrix[self.order]
        return np.where((np.abs(values) >= self.arrangement.cut) & (values != 0), values, np.nan)

    def grid(self, **by_item: Array) -> Grid:
        """The printed table. `by_item` adds columns, whose values are in the order of `names`."""
        shown = self.shown if self.arrangement or self.has_structure else self.matrix
        cells: list[list[Cell]] = [["" if np.isnan(x) else x for x in one] for one in shown.T]
        columns = dict(zip(self.factor_names, cells, strict=True))
        salient = dict(zip(self.factor_names, np.abs(shown.T) >= SALIENT, strict=True))
        further = {name: list(part[self.order]) for name, part in by_item.items()}
        return Grid(self.title, self.labels, columns | further, salient)

    def notes(self) -> Blocks:
        cut = self.arrangement.cut
        return [f"Loadings below {cut:g} in size are not shown."] if cut else []

    def blocks(self) -> Blocks:
        return [self.grid(), *self.notes()]

    def to_frame(self) -> "pd.DataFrame":
        """The table, with NaN where a loading is hidden or fixed at zero."""
        return matrix_frame(self.shown, self.labels, self.factor_names)

    def to_dict(self) -> dict[str, object]:
        found = {"names": self.labels, "factor_names": self.factor_names, "loadings": self.shown}
        return plain(found)
