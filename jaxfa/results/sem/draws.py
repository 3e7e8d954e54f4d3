"""What the bootstraps that draw from a fitted SEM ask of it."""

from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.sem.algebra import matrices_from
from jaxfa.data.moments import to_correlations
from jaxfa.results.fit import not_definite
from jaxfa.results.sem.numbers import SEMNumbers

if TYPE_CHECKING:
    pass


class SEMDraws(SEMNumbers):
    def null_moments(self, kind: str) -> list[tuple[Array | None, Array]]:
        if not self.model.method.discrepancy.from_moments or not self.stored["testable"]:
            raise InputError(
                f"A {kind} bootstrap needs complete, continuous data. Try kind='parametric'."
            )
        cov, mean = self._implied.cov, self._implied.mean
        if kind == "bollen-stine" and self.model.method.discrepancy.likelihood:  # it divides by N
            sizes = self.stored["sizes"][:, None, None]
            cov = cov * (sizes / (sizes - 1))
        return [(None if mean is None else mean[g], own) for g, own in enumerate(cov)]

    def responses(self, values: Array, normal: Array) -> Array:
        """`(datasets, n, columns)` drawn from the model, for the groups of the rows in `values`."""
        p, implied, structure = len(self.names), self._implied, self.structure
        drawn = np.tile(values, (len(normal), 1, 1))
        for g, cov in enumerate(implied.cov):
            own = values[:, -1] == g if self.group_labels else slice(None)
            if np.linalg.eigvalsh(to_correlations(cov))[0] <= 0:
                raise not_definite("parametric")
            mean = np.nanmean(values[own, :p], axis=0) if implied.mean is None else implied.mean[g]
            items = mean + normal[:, own, :p] @ np.linalg.cholesky(cov).T
            if structure.thresholds:
                cuts = matrices_from(self.stored["values"][g], structure.places).thresholds
                owners = structure.plan.cut_items
                items = (items[..., owners] > cuts) @ np.eye(p)[owners]
            drawn[:, own, :p] = items
        return drawn
