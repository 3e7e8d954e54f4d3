"""Gradient projection for one `(k, p)` matrix of unrotated loadings A.

A point T has the factors as rows of unit length: Phi = T T', and the pattern is Phi^-1 T A.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics import descent
from jaxfa.core.numerics.small import gram, inverse_and_logdet, orthonormal_rows, pivoted_basis
from jaxfa.core.rotation import criteria
from jaxfa.core.runner import FIRST

_MAX_STEPS = 3000
_COLLAPSED = 1e4  # variance inflation of a factor that the others all but determine


class RotationSettings(NamedTuple):
    parameter: Tensor | float  # of the criterion
    normalize: bool
    power: float  # of promax
    normalize_target: bool
    normalize_fit: bool  # promax also fits its target on normalised loadings
    tolerance: float
    random: Tensor  # (starts, k, k) orthogonal matrices


class RotationEnd(NamedTuple):
    point: Tensor
    turn: Tensor  # takes A to the pattern
    phi: Tensor
    criterion: Tensor
    value: Tensor  # the criterion in the solver's units; infinite if the run failed
    collapsed: Tensor
    complexity: Tensor  # the share of the variables' fourth-power loadings that is cross-terms
    balance: Tensor  # the smallest factor's share of the mean size


class _Problem(NamedTuple):
    loadings: jax.Array  # with Kaiser's weights, if any
    lengths: jax.Array  # of the variables; undoes the weights
    unit: jax.Array  # the criterion's scale, so that tolerances suit any criterion and data


def kaiser_lengths(communalities: jax.Array, normalize: bool) -> jax.Array:
    """What each variable is divided by. One with no common variance has no direction to keep."""
    usable = normalize & (communalities > 1e-12 * communalities.max())
    return jnp.sqrt(jnp.where(usable, communalities, 1))


def promax(varimax: jax.Array, settings: RotationSettings) -> tuple[jax.Array, jax.Array]:
    """The matrix that takes varimax loadings to the promax pattern, and Phi."""
    varimax = varimax / kaiser_lengths((varimax**2).sum(0), settings.normalize_fit)
    shape = varimax / kaiser_lengths((varimax**2).sum(0), settings.normalize_target)
    peak = lax.stop_gradient(jnp.abs(shape).max(1, keepdims=True))
    empty = peak <= 1e-8 * peak.max()
    shape = shape / jnp.where(empty, 1, peak)
    wanted = shape * (shape**2 + 1e-100) ** ((settings.power - 1) / 2)
    keep = jnp.diag(empty[:, 0]).astype(float)
    turn = unit_rows((wanted @ varimax.T + keep) @ inverse_and_logdet(gram(varimax) + keep)[0])
    covariance = inverse_and_logdet(gram(turn))[0]
    spread = jnp.sqrt(jnp.diagonal(covariance))
    return turn * spread[:, None], covariance / jnp.outer(spread, spread)


def unit_rows(matrix: jax.Array) -> jax.Array:
    return matrix * lax.rsqrt((matrix**2).sum(1, keepdims=True))


@dataclass(frozen=True)
class RotationSolver:
    criterion: criteria.Function
    oblique: bool
    promax: bool = False  # follow an orthogonal rotation with promax

    @property
    def sequential(self) -> bool:
        """Batched LAPACK calls in a user's criterion could deadlock: see `numerics.lapack`."""
        criterion = self.criterion
        return isinstance(criterion, criteria.UserFunction) and "lapack" in criterion.fingerprint

    def init(
        self, unrotated: jax.Array, start: jax.Array, settings: RotationSettings
    ) -> tuple[_Problem, descent.Descent]:
        lengths = kaiser_lengths((unrotated**2).sum(0), settings.normalize)
        loadings = unrotated / lengths
        # Axes through the most distinct variables are close to simple structure, and make
        # every start independent of how the input happens to be turned.
        axes = pivoted_basis(unrotated)
        slope = jax.grad(self.criterion)(settings.random[0] @ axes @ loadings, settings.parameter)
        unit = jnp.sqrt((slope**2).sum() * (loadings**2).sum())
        first = self._towards_target(axes, loadings, settings.parameter)
        point = jnp.where(start == FIRST, first, settings.random[start] @ axes)
        rate: Tensor | float = 1.0
        if self.criterion in criteria.QUARTIC:  # Newton's step, where the structure is simple
            rate = jnp.where(unit > 0, unit / ((loadings**2).sum(0) ** 2).sum(), 1)
        return _Problem(loadings, lengths, jnp.where(unit > 0, unit, 1)), descent.init(point, rate)

    def step(
        self, state: descent.Descent, problem: _Problem, settings: RotationSettings
    ) -> descent.Descent:
        point = state.trial
        turn, inflation = self._pattern_matrix(point)
        pattern = turn @ problem.loadings
        value, by_pattern = jax.value_and_grad(self.criterion)(pattern, settings.parameter)
        cross = by_pattern @ pattern.T / problem.unit
        quartic = self.criterion in criteria.QUARTIC
        # Euler's theorem on homogeneous functions spares a pass over the pattern.
        value = _diagonal(cross).sum() / 4 if quartic else value / problem.unit

        # A step adds multiples of the other factors to each one. The criterion's curvature along
        # such a move grows with the size of the factor, so steps are scaled by that.
        squares = pattern**2
        weights = squares.sum(0) if quartic else 1
        size = (squares * weights).sum(1, keepdims=True) + 1e-100
        size = size / size.sum() + 1e-3 / len(size)
        if self.oblique:
            gradient = _tangent(-cross.T @ turn, point)
            by_factors = _diagonal(cross) * gram(point) - cross.T  # the gradient times T'
            direction = _tangent(-(by_factors / size) @ point, point)
            direction = jnp.where(inflation < _COLLAPSED, direction, 0)
        else:
            skew = (cross - cross.T) / 2
            gradient = skew @ point
            direction = -(2 * skew / (size + size.T)) @ point
        slope = descent.Slope(value, gradient, direction, 1e-14 * (1 + jnp.abs(value)))
        project = unit_rows if self.oblique else orthonormal_rows
        return descent.step(state, slope, project, settings.tolerance, _MAX_STEPS)

    def finish(
        self, state: descent.Descent, problem: _Problem, settings: RotationSettings
    ) -> RotationEnd:
        turn, phi = self.transformation(state.point, problem.loadings * problem.lengths, settings)
        inflation = (turn**2).sum(1).max() if self.oblique or self.promax else jnp.ones(())
        collapsed = ~(inflation < _COLLAPSED)
        squares = ((state.point if self.promax else turn) @ problem.loadings) ** 2
        return RotationEnd(
            state.point,
            turn,
            phi,
            criterion=state.value * problem.unit,
            value=jnp.where(state.converged & ~collapsed, state.value, jnp.inf),
            collapsed=collapsed,
            complexity=1 - (squares**2).sum() / (squares.sum(0) ** 2).sum(),
            balance=squares.sum(1).min() / squares.sum(1).mean(),
        )

    def transformation(
        self, point: jax.Array, unrotated: jax.Array, settings: RotationSettings
    ) -> tuple[jax.Array, jax.Array]:
        """The matrix that takes A to the pattern that is reported, and Phi."""
        if self.promax:
            further, phi = promax(point @ unrotated, settings)
            return further @ point, phi
        return self._pattern_matrix(point)[0], gram(point) if self.oblique else jnp.eye(len(point))

    def value(
        self, pattern: jax.Array, unrotated: jax.Array, settings: RotationSettings
    ) -> jax.Array:
        lengths = kaiser_lengths((unrotated**2).sum(0), settings.normalize)
        return self.criterion(pattern / lengths, settings.parameter)

    def stationarity(
        self, pattern: jax.Array, root: jax.Array, settings: RotationSettings
    ) -> jax.Array:
        """Zero where no turn of the factors lowers the criterion. Phi is `root @ root.T`."""
        above = np.triu_indices(len(pattern), 1)
        weighted = pattern / kaiser_lengths(((root.T @ pattern) ** 2).sum(0), settings.normalize)
        cross = weighted @ jax.grad(self.criterion)(weighted, settings.parameter).T
        if not self.oblique:
            return (cross - cross.T)[above]
        stationary = cross @ inverse_and_logdet(gram(root))[0]
        return jnp.concatenate([stationary[above], stationary.T[above]])

    def conditions(
        self, point: jax.Array, unrotated: jax.Array, settings: RotationSettings
    ) -> tuple[jax.Array, jax.Array]:
        """The k x k equations that a solution solves: it is stationary, and a rotation."""
        pattern = self._pattern_matrix(point)[0] @ unrotated
        excess = gram(point) - np.eye(len(point))
        kept = jnp.diagonal(excess) if self.oblique else excess[np.tril_indices(len(point))]
        return self.stationarity(pattern, point, settings), kept

    def _pattern_matrix(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The matrix that takes A to the pattern, and the largest variance inflation."""
        if not self.oblique:
            return point, jnp.ones(())
        turn = inverse_and_logdet(gram(point))[0] @ point
        return turn, (turn**2).sum(1).max()

    def _towards_target(
        self, axes: jax.Array, loadings: jax.Array, wanted: Tensor | float
    ) -> jax.Array:
        """A target fixes which factor is which, so its first start must respect that."""
        if self.criterion is not criteria.target:
            return axes
        free = jnp.isnan(wanted)
        markers = loadings.T[jnp.argmax(jnp.where(free, (loadings**2).sum(0), 0), axis=1)]
        stated = jnp.where(free, 0, wanted)
        guessed = jnp.where(free & (stated == 0).all(1, keepdims=True), markers @ loadings, stated)
        return orthonormal_rows(guessed @ loadings.T + 1e-3 * axes)


def _diagonal(square: jax.Array) -> jax.Array:
    """As a column, and without the gather of `jnp.diagonal`."""
    return jnp.where(np.eye(len(square), dtype=bool), square, 0).sum(1, keepdims=True)


def _tangent(change: jax.Array, point: jax.Array) -> jax.Array:
    return change - (change * point).sum(1, keepdims=True) * point
