"""Populations that have what a fitted model leaves out (McNeish and Wolf, 2023).

With several factors, each level adds a cross-loading. With one, the levels correlate the residuals
of a third, two thirds and all of the items. Variances stay those of the fit, and signs follow the
loadings, so that neither units nor reversed items change a cutoff.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, diagonal
from jaxfa.base.errors import InputError
from jaxfa.data.moments import to_correlations
from jaxfa.data.syntax.table import Row
from jaxfa.models.sem.population import syntax_with_values
from jaxfa.results.sem.fit import SEMFit
from jaxfa.results.sem.solution import standardised

_RESIDUAL_CORRELATION = 0.3
_ROOM = 0.95  # of the cross-loading that would leave its item no residual variance


class Omission(NamedTuple):
    """Arrays have an element for each group."""

    row: Row
    value: Array
    standardized: Array
    explained: Array | None = None  # what a cross-loading takes from its item's residual variance


class _Item(NamedTuple):
    name: str
    factor: str
    loading: Array  # standardised
    residual: Array  # its variance


class Misspecifier:
    def __init__(self, fit: SEMFit) -> None:
        self.structure, self.values = fit.structure, fit.stored["values"]
        self.shares = fit.stored["sizes"] / fit.stored["sizes"].sum()
        self.place = {row.key: i for i, row in enumerate(self.structure.rows)}
        scaled = standardised(self.structure, self.values)
        present = [
            (row, scaled[:, i])
            for i, row in enumerate(self.structure.rows)
            if row.op in ("=~", "~", "~~") and row.lhs != row.rhs and self.values[:, i].any()
        ]
        self.paths = [row for row, _ in present]
        self.items = sorted(
            (
                _Item(row.rhs, row.lhs, loading, self.values[:, self._variance_row(row.rhs)])
                for row, loading in present
                if row.op == "=~" and row.rhs in fit.names
            ),
            # Rounding keeps equal loadings in the model's order.
            key=lambda item: round(np.abs(item.loading) @ self.shares, 6),
        )

    def _variance_row(self, name: str) -> int:
        return self.place[Row(name, "~~", name).key]

    def levels(self) -> list[list[Omission]]:
        """What the model leaves out at each level, from the first."""
        if crossed := self._cross_loadings():
            return [crossed[: count + 1] for count in range(len(crossed))]
        if pairs := self._residual_correlations():
            counts = {max(len(pairs) * thirds // 3, 1) for thirds in (1, 2, 3)}
            return [pairs[:count] for count in sorted(counts)]
        raise InputError(
            "fit_cutoffs needs a factor model with at least four items whose residuals are free "
            "and uncorrelated, so that something can be left out of it."
        )

    def syntax(self, omissions: list[Omission]) -> str:
        """The syntax of the population that has these omitted parameters too."""
        values = self.values.copy()
        for omission in omissions:
            if omission.explained is not None:
                values[:, self._variance_row(omission.row.rhs)] -= omission.explained
        rows = list(self.structure.rows)
        for row, value, *_ in omissions:
            if row.key in self.place:  # the model fixes it at zero
                values[:, self.place[row.key]] = value
            else:
                rows, values = [*rows, row], np.column_stack([values, value])
        return syntax_with_values(rows, values)

    def _residual_correlations(self) -> list[Omission]:
        """Pairs of items, from the weakest on."""
        taken = {name for row in self.paths if row.op != "=~" for name in (row.lhs, row.rhs)}
        by_name = {item.name: item for item in self.items if (item.residual > 0).all()}
        items = [item for name, item in by_name.items() if name not in taken]
        if len(items) < 4:
            return []
        # Two correlations among four items would amount to one between two factors.
        items = items[:2] if len(items) == 4 else items
        omissions = []
        for one, other in zip(items[::2], items[1::2], strict=False):
            size = np.copysign(_RESIDUAL_CORRELATION, one.loading * other.loading)
            value = size * np.sqrt(one.residual * other.residual)
            omissions.append(Omission(Row(one.name, "~~", other.name), value, size))
        return omissions

    def _cross_loadings(self) -> list[Omission]:
        """The weakest item of all factors but one also loads on the most reliable other factor."""
        counts = Counter(item.factor for item in self.items)
        uses = Counter(name for row in self.paths for name in (row.lhs, row.rhs))
        weakest: dict[str, _Item] = {}
        for item in self.items:
            if uses[item.name] == 1 and (item.residual > 0).all():
                weakest.setdefault(item.factor, item)
        # A factor with two items would absorb most of a cross-loading, so those come last.
        chosen = sorted(weakest.values(), key=lambda item: counts[item.factor] <= 2)
        by_reliability = sorted(counts, key=lambda factor: -round(self._signal(factor), 6))
        omissions, joined = [], set()
        for item in chosen[: len(counts) - 1]:
            pairs = {frozenset((item.factor, other)): other for other in by_reliability}
            pair = next((pair for pair in pairs if len(pair) == 2 and pair not in joined), None)
            if pair is not None:
                joined.add(pair)
                omissions.append(self._cross_loading(item, pairs[pair]))
        return omissions

    def _signal(self, factor: str) -> float:
        """This rises with the factor's coefficient H."""
        squares = np.array([item.loading**2 for item in self.items if item.factor == factor])
        return float((squares / np.maximum(1 - squares, 1e-6)).sum(axis=0) @ self.shares)

    def _cross_loading(self, item: _Item, factor: str) -> Omission:
        """A cross-loading as large as the item's own loading, where its variance has room."""
        implied, latent = self.structure.implied(self.values), self.structure.roles.latent
        own, other, k = latent.index(item.factor), latent.index(factor), len(latent)
        phi = np.asarray(implied.latent_cov)[:, :k, :k]
        variance = diagonal(np.asarray(implied.cov))[:, self.structure.names.index(item.name)]
        shared = item.loading * to_correlations(phi)[:, own, other]
        room = np.sqrt(shared**2 + item.residual / variance) - np.abs(shared)
        size = np.minimum(np.abs(item.loading), _ROOM * room)
        size = np.where(shared < 0, -size, size)
        value = size * np.sqrt(variance / phi[:, other, other])
        return Omission(
            Row(factor, "=~", item.name), value, size, variance * size * (size + 2 * shared)
        )
