"""What the bootstraps that draw from a fitted SEM ask of it."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.sem.algebra import matrices_from
from jaxfa.data.moments import to_correlations
from jaxfa.results.fit import not_definite
from jaxfa.results.sem.numbers import SEMNumbers


class SEMDraws(SEMNumbers):
    def null_moments(self, kind: str) -> list[tuple[Array | None, Array]]:
        """The implied means and covariances of each group, for a bootstrap of this `kind`."""
        if not self.model.method.takes_moments or not self.stored["testable"]:
            raise InputError(
                f"A {kind} bootstrap needs complete, continuous data. Try kind='parametric'."
            )
        cov, mean = self._implied.cov, self._implied.mean
        if kind == "bollen-stine" and self.model.method.discrepancy.divides_by_n:
            sizes = self.stored["sizes"][:, None, None]
            cov = cov * (sizes / (sizes - 1))
        return [
            (None if mean is None else np.asarray(mean[g]), own)
            for g, own in enumerate(np.asarray(cov))
        ]

    def responses(self, values: Array, normal: Array) -> Array:
        """Turn standard `normal` draws into `(datasets, n, columns)` that follow the model.

        Each row keeps the group and the covariates that it has in `values`.
        """
        p, implied, structure = len(self.names), self._implied, self.structure
        drawn, layout = np.tile(values, (len(normal), 1, 1)), structure.plan.layout
        for g, cov in enumerate(implied.cov):
            own = values[:, -1] == g if self.group_labels else slice(None)
            mean = np.nanmean(values[own, :p], axis=0) if implied.mean is None else implied.mean[g]
            if len(layout.given):  # the covariates keep their values
                slopes = np.linalg.solve(cov[np.ix_(layout.given, layout.given)], cov[layout.given])
                mean = mean + (values[own][:, layout.given] - mean[layout.given]) @ slopes
                cov = cov - cov[:, layout.given] @ slopes
            responses, root = np.ix_(*[np.sort(layout.responses)] * 2), np.zeros((p, p))
            if not np.linalg.eigvalsh(to_correlations(np.asarray(cov[responses])))[0] > 0:
                raise not_definite("parametric")
            root[responses] = np.linalg.cholesky(cov[responses])
            items = mean + normal[:, own, :p] @ root.T
            if layout.ordinal:
                cuts = np.asarray(
                    matrices_from(self.stored["values"][g], structure.places).thresholds
                )
                owners = structure.plan.cut_items
                codes = (items[..., owners] > cuts) @ np.eye(p)[owners]
                items = np.where(layout.is_ordinal, codes, items)
            drawn[:, own, :p] = items
        return drawn
