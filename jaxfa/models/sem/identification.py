"""Which parameters the data cannot tell apart."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.core.inference import lengths_of
from jaxfa.core.numerics.lapack import host_inverse
from jaxfa.core.sem import algebra
from jaxfa.core.sem.responses import Responses
from jaxfa.data.syntax.structure import Structure


def involved(structure: Structure, values: Array, singular: float) -> list[str]:
    """The parameters that can move from these `(groups, rows)` values and change no moment."""
    plan, implied, size = structure.plan, structure.implied(values), structure.n_free
    if structure.thresholds:
        slopes = Responses(implied, plan).slopes(plan.cells)
        by_cell = slopes.mT @ slopes
    else:
        by_cell = algebra.information(implied, host_inverse(np.asarray(implied.cov)), plan.cells)
    information = np.nan_to_num(plan.summed(by_cell, np.ones(structure.n_groups)))
    if (border := plan.border(information, structure.padded(values))) is not None:
        lengths = lengths_of(border, information)[:, None]
        rows = np.nan_to_num(np.asarray(border) / np.asarray(lengths))
        information = information + rows.T @ rows
    information = information[:size, :size]
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-150
    sizes, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    loose = np.linalg.norm(vectors[:, np.abs(sizes) < singular], axis=1)
    owners = structure.affine.owners[loose > 0.01 * loose.max() + 1e-12]
    return [structure.label(*divmod(int(i), len(structure.rows))) for i in owners]


def require_identified(structure: Structure) -> None:
    """Refuse a model whose information is singular at arbitrary values, and so for any data."""
    rows = [row for group in structure.table for row in group]
    rng = np.random.default_rng(0)
    variance = np.array([row.op in ("~~", "~*~") and row.lhs == row.rhs for row in rows])
    small = np.array([row.op in ("~~", "~") for row in rows])
    spread = np.where(small, 0.6 / np.sqrt(len(structure.nodes) + 3), 1)
    arbitrary = np.where(
        variance, rng.uniform(1, 2, len(rows)), spread * rng.uniform(0.4, 1, len(rows))
    )
    given = np.array([row.given for row in rows]) * arbitrary
    base = structure.offset + given.reshape(structure.offset.shape)
    moved = structure.affine.basis @ arbitrary[structure.affine.owners]
    values = base + moved.reshape(base.shape)
    if not np.isfinite(host_inverse(np.asarray(structure.implied(values).cov))).all():
        raise InputError(
            "The model implies singular covariances whatever its parameters. Free a variance."
        )
    _require_independent(structure, structure.padded(values))
    if names := involved(structure, values, 1e-12):
        excess = f"It has {-structure.df} more parameters than the data have moments. "
        count = excess if structure.df < 0 else ""
        raise InputError(
            f"The model is not identified. {count}These parameters cannot be told apart: "
            f"{quoted(names, 30)}. Fix or equate some of them, or add indicators."
        )


def _require_independent(structure: Structure, values: Array) -> None:
    """Each nonlinear equality counts as a degree of freedom, so none may follow from others."""
    plan = structure.plan
    if plan.constraints is None:
        return
    slopes, earlier = np.asarray(plan.slopes_of(plan.constraints.formulas, values)), []
    for equation, own in zip(structure.affine.general, slopes, strict=True):
        if equation.op == "==" and np.isfinite(own).all():
            earlier.append(own / (np.linalg.norm(own) or 1))
            if np.linalg.matrix_rank(np.array(earlier), 1e-9) < len(earlier):
                raise equation.line.error("this constraint repeats or contradicts others.")
