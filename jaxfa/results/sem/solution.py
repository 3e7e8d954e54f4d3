"""Says what makes a solution inadmissible."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.sem.solution import proper_parts
from jaxfa.data.syntax.structure import Structure


def standardised(structure: Structure, values: Array) -> Array:
    """Standardise values `(..., groups, rows)` as lavaan's `std.all` does."""
    with np.errstate(all="ignore"):
        return np.asarray(structure.parameters.standard_table(values))


def objections(structure: Structure, values: Array) -> list[str]:
    """The reasons why one solution `(groups, rows)` is inadmissible."""
    found, scaled = [], standardised(structure, values)
    for g, i in np.ndindex(values.shape):
        row = structure.rows[i]
        if row.op == "~~" and row.lhs == row.rhs and values[g, i] < 0:
            found.append(f"the variance {structure.label(g, i)} is negative")
        elif row.op == "~~" and row.lhs != row.rhs and abs(scaled[g, i]) > 1:
            found.append(f"{structure.label(g, i)} is a correlation of {scaled[g, i]:.2f}")
    kind = "residual" if proper_parts(structure.plan, values)[0] else "latent"
    return found or [f"the {kind} covariances are not positive definite"]
