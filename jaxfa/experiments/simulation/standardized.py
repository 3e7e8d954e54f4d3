"""An SEM's standardised values as rows of a simulation."""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.data.syntax.structure import Structure
from jaxfa.results.parameters import Cells, cells_where

FIELD = "standardized"


class Sides(NamedTuple):
    """The numbers of each row's two variables, observed ones first. A mean has one twice."""

    left: Array
    right: Array

    @classmethod
    def of(cls, structure: Structure) -> "Sides":
        number = {name: i for i, name in enumerate(structure.names + structure.roles.latent)}
        pairs = [
            (number[row.lhs], number[row.lhs if row.op in ("~1", "|") else row.rhs])
            for row in structure.rows
        ]
        return cls(*np.array(pairs).T)

    def variance_rows(self, ops: Array) -> Array:
        """The row of each variable's variance."""
        rows = np.flatnonzero((ops == "~~") & (self.left == self.right))
        return rows[np.argsort(self.left[rows])]

    def residual_units(self, ops: Array, values: Array) -> Array:
        """What turns a covariance into the correlation of two residuals; 1 for other rows."""
        sd = np.sqrt(np.abs(values[..., self.variance_rows(ops)]))
        between = (ops == "~~") & (self.left != self.right)
        return np.where(between, sd[..., self.left] * sd[..., self.right], 1)


def cells(structure: Structure) -> Cells:
    """The cells of `SEMFit.standardized` that are estimated, and so are not fixed at 0 or 1."""
    caused = {row.key[0] for row in structure.rows if row.op in ("=~", "~")}
    varies = structure.is_free | (structure.offset != 0)
    for i, row in enumerate(structure.rows):
        if row.op == "~*~":
            varies[:, i] = False
        elif row.op == "~~" and row.lhs == row.rhs:
            varies[:, i] = (varies[:, i] | row.given) & (row.lhs in caused)
    defined = [str(definition.left) for definition in structure.syntax.definitions]
    names = [structure.label(*place) for place in np.ndindex(varies.shape)] + defined
    every = Cells.of([f"{FIELD}[{name}]" for name in names])
    return cells_where(every, np.append(varies, np.ones(len(defined), bool)))
