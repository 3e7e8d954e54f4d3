"""A model's structure as arrays, so that models of about one size share their compiled code.

A table of values is `(..., groups, rows)`. Rows, moving cells and free parameters are padded.
Variables are numbered: the observed ones, then the factors.
"""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.namespace import STATIC, Tensor, namespace, pick, pytree
from jaxfa.core.numerics.quasi_newton import Bounds
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import Derivatives, Implied, Matrices, or_zero
from jaxfa.core.sem.formulas import Constraints, Definitions
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.turns import Turn

_TOUCHING = 1e-6  # an inequality with less room, in the units of the information, is binding


class Ties(NamedTuple):
    """A basis in which no parameter has two cells of one group, and every weight is 1.

    That is so for `group_equal`, and then picking cells does the work of the products.
    """

    cells: Tensor  # (groups, free): each parameter's place among all groups' cells, or past them
    parameters: Tensor  # (groups, cells): each cell's parameter, or one past them


@pytree
class SEMPlan:
    places: Matrices  # see `matrices_from`
    offset: Tensor  # the table with every free parameter at zero
    given: Tensor | None  # (rows,): each one's place in [covariances, means], or one past them
    slots: Tensor  # (rows,): each one's place among the moving cells, or one past them
    moving: Tensor  # (cells,): the rows that are free in some group
    cells: Derivatives
    basis: Tensor | None  # (groups, cells, free); `None` for the identity
    ties: Ties | None
    owners: Tensor  # (free,): each one's place in the flattened table
    spare: Tensor  # (free,): 1 in the padding
    bounds: Bounds | None
    units: Tensor  # (2, rows): see `in_units`
    cut_items: Tensor  # the item of each threshold
    leftover: Tensor | None  # (rows,): the ordinal item of each that follows from the rest, or p
    turns: tuple[Turn, ...]  # of the `efa()` blocks
    constraints: Constraints | None  # those that `basis` and `bounds` cannot express
    layout: StatisticsLayout = field(metadata=STATIC)
    depth: int | None = field(metadata=STATIC)  # see `implied_by`
    n_factors: int = field(metadata=STATIC)

    def implied(self, values: Tensor) -> Implied:
        return algebra.implied_by(algebra.matrices_from(values, self.places), self.depth)

    def base(self, cov: Tensor, mean: Tensor) -> Tensor:
        """The offset, with the moments of the covariates that the model conditions on."""
        xp = namespace(cov)
        if self.given is None:
            return xp.asarray(self.offset)
        moments = xp.concatenate([cov.reshape(len(cov), -1), mean], axis=-1)
        return self.offset + pick(or_zero(moments), self.given)

    @property
    def fixed(self) -> Tensor | None:
        """`(p,)`: the covariates whose moments are listed among the statistics, but not fitted."""
        p = self.layout.n_variables
        if self.given is None or self.layout.ordinal:
            return None
        return (self.given[:, None] == np.arange(p) * (p + 1)).any(0)

    def values(self, base: Tensor, free: Tensor) -> Tensor:
        if self.ties is not None:
            moving = pick(or_zero(free), self.ties.parameters)
        elif self.basis is not None:
            moving = (free @ self._flat_basis.T).reshape(*free.shape[:-1], *self.basis.shape[:2])
        else:
            moving = free[..., None, :]
        return base + pick(or_zero(moving), self.slots)

    @property
    def _flat_basis(self) -> Tensor:
        assert self.basis is not None
        return self.basis.reshape(-1, len(self.spare))

    def free_of(self, values: Tensor) -> Tensor:
        flat = values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
        return pick(flat, self.owners) * (1 - self.spare)

    def by_free(self, by_cell: Tensor) -> Tensor:
        """Turns `(groups, any, cells)` derivatives into those by the free parameters."""
        return by_cell if self.basis is None else by_cell @ self.basis

    def gradient(self, by_cell: Tensor, shares: Tensor) -> Tensor:
        """Adds the groups' `(..., groups, cells)` gradients up to one by the free parameters."""
        if self.basis is None:
            return by_cell[..., 0, :]
        weighted = (by_cell * shares[:, None]).reshape(*by_cell.shape[:-2], -1)
        if self.ties is not None:
            return pick(or_zero(weighted), self.ties.cells).sum(-2)
        return weighted @ self._flat_basis

    def summed(self, by_cells: Tensor, shares: Tensor) -> Tensor:
        """Adds the groups' `(..., groups, cells, cells)` matrices up to `(..., free, free)`."""
        if self.basis is None:
            return by_cells[..., 0, :, :]
        weighted, lead = by_cells * shares[:, None, None], by_cells.shape[:-3]
        if self.ties is None:
            return self._flat_basis.T @ (weighted @ self.basis).reshape(*lead, -1, len(self.spare))
        cells, n_cells = self.ties.cells, len(self.moving)
        picked = pick(
            weighted.reshape(*lead, -1), cells[..., None] * n_cells + cells[:, None] % n_cells
        )
        return (
            namespace(picked).where(algebra.outer(cells < len(cells) * n_cells), picked, 0).sum(-3)
        )

    def invertible(self, information: Tensor) -> Tensor:
        """Puts ones on the diagonal for the padding, which has no information."""
        return information + self.spare * np.eye(len(self.spare))

    def slopes_of(self, formulas: Definitions, values: Tensor) -> Tensor:
        """`(formulas, free)`: their derivatives by the free parameters."""
        groups, rows = formulas.labelled
        chosen = 1.0 * (pick(self.slots, rows)[:, None] == np.arange(len(self.moving)))
        if self.basis is not None:
            chosen = (chosen[..., None] * pick(self.basis, groups, 0)).sum(1)
        return formulas.slopes(values) @ chosen

    def _against_turns(self, information: Tensor, values: Tensor) -> list[Tensor]:
        """Rows that forbid a step to turn the factors, in whatever units the parameters have."""
        sizes = abs(diagonal(information))[..., None, :]
        turning = (turn for turn in self.turns if turn.n_directions)
        return [self.free_of(turn.directions(values)) * sizes for turn in turning]

    def pinned(self, information: Tensor, values: Tensor) -> Tensor:
        """The data say nothing of a rotation, so the information is given some against one."""
        for rows in self._against_turns(information, values):
            rows = rows / inference.lengths_of(rows, information)[..., None]
            information = information + rows.mT @ rows
        return information

    def border(self, information: Tensor, values: Tensor) -> Tensor | None:
        """Rows that a change of the estimates at `values` must be orthogonal to."""
        xp, rows = namespace(information), self._against_turns(information, values)
        if self.constraints is not None:
            formulas, is_equality = self.constraints
            slopes = self.slopes_of(formulas, values)
            room = formulas(values) / inference.lengths_of(slopes, information)
            rows.append(xp.where((is_equality | (room < _TOUCHING))[:, None], slopes, 0))
        return xp.concatenate(rows) if rows else None

    def in_units(self, sizes: Tensor, n_rows: int | None = None) -> Tensor:
        """What each row is multiplied by when the variables are multiplied by `sizes`."""
        xp = namespace(sizes)
        powers = xp.concatenate([sizes, 1 / sizes, xp.ones((*sizes.shape[:-1], 1))], axis=-1)
        return pick(powers, self.units[0, :n_rows]) * pick(powers, self.units[1, :n_rows])

    def variances(self, values: Tensor) -> Tensor:
        """The implied variance of each variable and factor, without forming the covariances."""
        places = self.places._replace(theta=diagonal(self.places.theta)[None])
        matrices = algebra.matrices_from(values, places)
        implied = algebra.implied_by(matrices, self.depth)
        observed = (implied.structure * matrices.loadings).sum(-1) + matrices.theta[..., 0, :]
        latent = diagonal(implied.latent_cov)[..., : self.n_factors]
        return namespace(values).concatenate([observed, latent], axis=-1)

    def residuals_for_totals(self, effects: Tensor) -> Tensor:
        """Maps changes of some nodes' total variances to those of their residual variances.

        `effects` are their total effects on each other.
        """
        return algebra.totals_of(np.eye(effects.shape[-1]) - effects**2, self.depth)

    def completed(self, values: Tensor) -> Tensor:
        """Ordinal items get the residual variances that their scales leave, or the reverse."""
        if self.leftover is None:
            return values
        layout, p, n_rows = self.layout, self.layout.n_variables, values.shape[-1]
        scales = algebra.matrices_from(values, self.places).scales
        assert scales is not None
        own = values if self.given is None else values * (self.given[:n_rows] == p * p + p)
        variances = namespace(values).where(layout.is_ordinal, self.variances(own)[..., :p], 1)
        lacking = variances**-0.5 - scales if layout.theta else 1 / scales**2 - variances
        if layout.mediators:  # their residuals reach other items
            items, nodes = np.transpose(layout.mediators)
            reach = pick(self.implied(own).effects, nodes)
            to_residuals = self.residuals_for_totals(pick(reach, items, -2))
            added = algebra.times(to_residuals, pick(lacking, items))
            lacking = lacking + algebra.times(np.eye(p)[:, items] - reach**2, added)
        return values + pick(or_zero(lacking), self.leftover[:n_rows])
