"""What follows from a table of values: standardising, admissibility, signs and rescaling."""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick
from jaxfa.core.numerics.small import pivots_of
from jaxfa.core.sem.algebra import matrices_from, outer
from jaxfa.core.sem.plan import SEMPlan


def standardised(plan: SEMPlan, values: Tensor, residuals: Tensor) -> Tensor:
    """The completely standardised values, as lavaan's `std.all`, with any leading axes.

    A covariance becomes the correlation of two residuals, whose rows are in `residuals`:
    `(2, rows)`, with -1 for other rows.
    """
    xp, n_rows = namespace(values), values.shape[-1]
    left, right = residuals[0, :n_rows], residuals[1, :n_rows]
    units = plan.in_units(xp.sqrt(plan.variances(values)), n_rows)
    between = xp.sqrt(abs(pick(values, left) * pick(values, right)))
    return xp.where(left < 0, values / units, xp.where(values == 0, 0, values / between))


def _is_definite(matrices: Tensor) -> Tensor:
    """Whether all are positive definite, or semidefinite as where a variance is fixed at zero."""
    xp, size = namespace(matrices), abs(diagonal(matrices))
    cor = matrices * outer(1 / xp.sqrt(xp.where(size > 0, size, 1)))
    dominant = xp.all(xp.abs(cor).sum(-1) <= 2 * diagonal(cor))

    def factorised(_: Index, known: Tensor) -> Tensor:
        return known | xp.all(pivots_of(cor + 1e-9 * np.eye(cor.shape[-1])) > 0)

    return for_loop(1 - dominant, factorised, dominant)  # which most matrices can skip


def proper_parts(plan: SEMPlan, values: Tensor, slack: Tensor | None = None) -> list[Tensor]:
    """Whether the latent, and the residual, covariances of `completed` values are possible.

    `slack` is a share of each variable's total variance that is added to its own first.
    """
    matrices = matrices_from(values, plan.places)
    parts = [matrices.psi, matrices.theta]
    if slack is not None:
        implied = plan.implied(values)
        totals = implied.latent_cov, implied.cov
        parts = [
            part + slack * total * np.eye(total.shape[-1])
            for part, total in zip(parts, totals, strict=True)
        ]
    return [_is_definite(part) for part in parts]


def is_admissible(plan: SEMPlan, values: Tensor, slack: Tensor | None = None) -> Tensor:
    latent, residual = proper_parts(plan, values, slack)
    return latent & residual


class Reflections(NamedTuple):
    """Ways to negate a factor whose sign the model leaves open: `(ways, groups, rows)`."""

    flipped: Tensor
    loadings: Tensor  # the factor's free ones


def loading_weights(plan: SEMPlan, values: Tensor) -> Tensor:
    """A solution's loadings over their indicators' variances, for `with_signs`."""
    return values / namespace(values).abs(pick(plan.variances(values), plan.units[0]))


def with_signs(values: Tensor, ways: Reflections | None, reference: Tensor | None) -> Tensor:
    """The first loading is made positive; or else the loadings agree with `loading_weights`."""
    if ways is None:
        return values
    xp = namespace(values)

    def reflect(way: Index, values: Tensor) -> Tensor:
        flipped, loadings = (pick(part, way, 0) for part in ways)
        if reference is None:
            agreement = xp.where(loadings.any(), pick(values.ravel(), xp.argmax(loadings)), 0)
        else:
            agreement = xp.where(loadings, values * reference, 0).sum()
        return xp.where(flipped & (agreement < 0), -values, values)

    return for_loop(len(ways.flipped), reflect, values)


class Twin(NamedTuple):
    """The same model with its factors scaled by their variances, in place of marker loadings.

    A weak marker is a barrier: to change its sign, the other loadings must pass through infinity.
    With the variance fixed there is none, so every run is made on the twin and converted back.
    """

    plan: SEMPlan
    markers: Tensor  # (variables,): the row of each rescaled factor's marker, or -1
    variances: Tensor  # and of its variance
    marker_values: Tensor  # (groups, variables)
    is_free: Tensor  # (groups, rows)

    def entered(self, values: Tensor) -> Tensor:
        """Values of the original, rescaled so that each variance is 1, or -1 if it is negative."""
        return self._rescaled(values, (pick(values, self.variances) ** 2) ** -0.25)

    def left(self, values: Tensor) -> Tensor:
        """Values of the twin, rescaled so that the markers have their fixed ones."""
        return self._rescaled(values, pick(values, self.markers) / self.marker_values)

    def _rescaled(self, values: Tensor, sizes: Tensor) -> Tensor:
        return values * self.plan.in_units(namespace(values).where(self.markers < 0, 1, sizes))
