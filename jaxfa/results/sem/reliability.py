"""The reliability of an SEM's factors: which coefficients a model has, and their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, printable
from jaxfa.base.errors import InputError
from jaxfa.base.result import batch_index
from jaxfa.core.sem.reliability import Composites
from jaxfa.data.meaning import Label
from jaxfa.data.syntax.structure import Structure, padded_size
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, all_cells, cells_where
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

_HTMTS = ("htmt", "htmt2")
_TOTAL = "total"


@dataclass(frozen=True, eq=False)
class CompositeTable:
    """Labels the arrays of `core.sem.reliability.coefficients`."""

    structure: Structure
    group_labels: tuple[Label, ...]

    def __post_init__(self) -> None:
        if not self.composites.members.any():
            raise InputError("Reliability needs a factor with items (=~), and this model has none.")

    @cached_property
    def composites(self) -> Composites:
        """Which items make up each factor's sum, also through factors of a lower order."""
        structure = self.structure
        p, k, number = len(structure.names), len(structure.roles.latent), structure.number
        places = np.full((p + k, k), padded_size(len(structure.rows)), np.int32)
        direct = np.zeros((structure.n_groups, k, p + k))
        for g, rows in enumerate(structure.table):
            for i, row in enumerate(rows):
                if row.op == "=~" and row.rhs in number:
                    places[number[row.rhs], number[row.lhs] - p] = i
                    direct[g, number[row.lhs] - p, number[row.rhs]] = row.fixed != 0
        members, below, depth = direct[..., :p], direct[..., p:], 0
        while below.any() and depth < k:
            members = np.sign(members + below @ direct[..., :p])
            below, depth = np.sign(below @ direct[..., p:]), depth + 1
        members = np.concatenate([members, members.any(axis=1, keepdims=True)], axis=1)
        return Composites(structure.plan, places, members, direct, depth)

    @property
    def factors(self) -> tuple[str, ...]:
        return self.structure.roles.latent

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The coefficients that mean something in this model."""
        members = self.composites.members[:, :-1]
        shared, counts = members @ members.mT, members.sum(axis=-1)
        nested = ((shared == counts[:, None]) & (shared > 1) & (shared < counts[..., None])).any()
        hierarchy = ("omega_total", "omega_hierarchical", "ecv") if nested else ()
        if self.structure.thresholds:
            return ("omega", "omega_latent", *hierarchy, "ave")
        return ("omega", *hierarchy, "ave", "alpha")

    @cached_property
    def _pairs(self) -> Array:
        """`(groups, k, k)`: the pairs with an HTMT, which have several items and share none."""
        items = np.asarray(self.composites.direct[..., : len(self.structure.names)])
        several = items.sum(axis=-1) > 1
        return (items @ items.mT == 0) & several[:, None] & several[..., None]

    @property
    def fields(self) -> tuple[str, ...]:
        return self.kinds + _HTMTS * bool(self._pairs.any())

    @property
    def listing(self) -> Listing:
        """Without the coefficients that a factor cannot have, or that only repeat another."""
        groups = (tuple(map(str, self.group_labels)),) if self.group_labels else ()
        members, direct = np.asarray(self.composites.members), np.asarray(self.composites.direct)
        several, listing = members.sum(axis=-1) > 1, Listing()
        several[:, -1] &= (members[:, :-1] != members[:, -1:]).any(axis=-1).all(axis=-1)
        own_items = ~(direct * (direct.sum(axis=1, keepdims=True) > 1)).any(axis=-1)
        for name in self.kinds:
            kept = several.copy()
            kept[:, -1] &= name in ("omega", "omega_latent", "alpha")
            kept[:, :-1] &= own_items | (name != "ave")
            listing[name] = cells_where(all_cells(name, *groups, (*self.factors, _TOTAL)), kept)
        for name in self.fields[len(self.kinds) :]:
            every = all_cells(name, *groups, self.factors, self.factors)
            listing[name] = cells_where(every, np.triu(self._pairs))
        return listing

    def _index(self, batch: Sequence[int], factors: Sequence[str]) -> "pd.Index":
        groups = {"group": self.group_labels} if self.group_labels else {}
        return batch_index(batch, **groups, factor=factors)

    def columns(self, found: Arrays, total: bool) -> Arrays:
        """Each coefficient as `(..., groups, factors)`. A factor's HTMT is its largest one."""
        columns = {name: found[name] for name in self.kinds}
        for name in self.fields[len(self.kinds) :]:
            largest = np.fmax.reduce(found[name], axis=-1)
            columns[name] = np.append(largest, np.fmax.reduce(largest, -1, keepdims=True), -1)
        return {name: part[..., : len(self.factors) + total] for name, part in columns.items()}

    def frame(self, found: Arrays, total: bool) -> "pd.DataFrame":
        import pandas as pd

        index = self._index(found["omega"].shape[:-2], self.factors + (_TOTAL,) * total)
        columns = self.columns(found, total)
        return pd.DataFrame({name: part.ravel() for name, part in columns.items()}, index)

    def pairs_frame(self, ratios: Array) -> "pd.DataFrame":
        import pandas as pd

        index = self._index(ratios.shape[:-3], self.factors)
        return pd.DataFrame(ratios.reshape(len(index), -1), index, list(self.factors))

    def blocks(self, found: Arrays) -> Blocks:
        """The printed tables of one fit."""
        total = len(self.factors) > 1
        columns, labels = self.columns(found, total), self.factors + (_TOTAL,) * total
        titles = [printable(f"Reliability in {label}") for label in self.group_labels]
        return [
            Grid(title, labels, {name: part[g] for name, part in columns.items()})
            for g, title in enumerate(titles or ["Reliability"])
        ]


@dataclass(frozen=True, repr=False, eq=False)
class CompositeFit(Fit):
    """The coefficients that `CompositeReliability` estimates."""

    table: CompositeTable
    title: str

    @property
    def names(self) -> tuple[str, ...]:
        return self.table.structure.names

    @property
    def listing(self) -> Listing:
        """The rows of a table, without undefined coefficients and those that repeat another."""
        return self.table.listing

    def parameter_fields(self) -> Arrays:
        fields = {name: self.stored[name] for name in self.table.fields}
        if self.table.group_labels:
            return fields
        return {name: part.squeeze(self.ids.ndim) for name, part in fields.items()}

    def flags(self) -> Arrays:
        return {"inadmissible": ~self.stored["admissible"]}

    def reliability(self, total: bool = False) -> "pd.DataFrame":
        """The same table as `SEMFit.reliability`."""
        return self.table.frame(self.stored, total)

    def heading(self) -> str:
        return f"Reliability of an SEM by {self.title}\n{self.describe_data()}"

    def blocks(self) -> Blocks:
        if self.ids.ndim:
            return super().blocks()
        problems = describe_problems(np.asarray(self.status))
        return [self.heading(), *self.table.blocks(self.stored), *problems]
