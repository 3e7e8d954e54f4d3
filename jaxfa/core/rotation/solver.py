"""Gradient projection for one `(k, p)` matrix of unrotated loadings A.

A point T has the factors as rows of unit length: Phi = T T', and the pattern is Phi^-1 T A.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.core.namespace import Tensor, namespace, rsqrt
from jaxfa.core.numerics import descent
from jaxfa.core.pivoting import pivoted_basis
from jaxfa.core.products import gram, inverse, orthonormal_rows
from jaxfa.core.rotation import criteria
from jaxfa.core.runner import FIRST, Eager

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
    loadings: Tensor  # with Kaiser's weights, if any
    lengths: Tensor  # of the variables; undoes the weights
    unit: Tensor  # the criterion's scale, so that tolerances suit any criterion and data


def kaiser_lengths(communalities: Tensor, normalize: bool) -> Tensor:
    """What each variable is divided by. One with no common variance has no direction to keep."""
    xp = namespace(communalities, normalize)
    usable = normalize & (communalities > 1e-12 * communalities.max())
    return xp.sqrt(xp.where(usable, communalities, 1))


def promax(varimax: Tensor, settings: RotationSettings) -> tuple[Tensor, Tensor]:
    """The matrix that takes varimax loadings to the promax pattern, and Phi."""
    xp = namespace(varimax)
    varimax = varimax / kaiser_lengths((varimax**2).sum(0), settings.normalize_fit)
    shape = varimax / kaiser_lengths((varimax**2).sum(0), settings.normalize_target)
    peak = xp.abs(shape).max(1, keepdims=True)
    peak = peak if xp is np else lax.stop_gradient(peak)
    empty = peak <= 1e-8 * peak.max()
    shape = shape / xp.where(empty, 1, peak)
    wanted = shape * (shape**2 + 1e-100) ** ((settings.power - 1) / 2)
    keep = xp.diag(empty[:, 0]).astype(float)
    turn = unit_rows((wanted @ varimax.T + keep) @ inverse(gram(varimax) + keep))
    covariance = inverse(gram(turn))
    spread = xp.sqrt(xp.diagonal(covariance))
    return turn * spread[:, None], covariance / xp.outer(spread, spread)


def unit_rows(matrix: Tensor) -> Tensor:
    return matrix * rsqrt((matrix**2).sum(1, keepdims=True))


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

    @property
    def eager(self) -> Eager:
        return "at first" if self.criterion in criteria.NUMPY_GRADIENTS else False

    def init(
        self, unrotated: Tensor, start: Tensor, settings: RotationSettings
    ) -> tuple[_Problem, descent.Descent]:
        xp = namespace(unrotated)
        lengths = kaiser_lengths((unrotated**2).sum(0), settings.normalize)
        loadings = unrotated / lengths
        # Axes through the most distinct variables are close to simple structure, and make
        # every start independent of how the input happens to be turned.
        axes = pivoted_basis(unrotated)
        turned = settings.random[0] @ axes @ loadings
        slope = criteria.gradient(self.criterion, turned, settings.parameter)
        unit = xp.sqrt((slope**2).sum() * (loadings**2).sum())
        first = self._towards_target(axes, loadings, settings.parameter)
        point = xp.where(start == FIRST, first, settings.random[start] @ axes)
        rate: Tensor | float = 1.0
        if self.criterion in criteria.QUARTIC:  # Newton's step, where the structure is simple
            rate = xp.where(unit > 0, unit / ((loadings**2).sum(0) ** 2).sum(), 1)
        return _Problem(loadings, lengths, xp.where(unit > 0, unit, 1)), descent.init(point, rate)

    def step(
        self, state: descent.Descent, problem: _Problem, settings: RotationSettings
    ) -> descent.Descent:
        xp, point = namespace(state.trial), state.trial
        turn, inflation = self._pattern_matrix(point)
        pattern = turn @ problem.loadings
        criterion, quartic = self.criterion, self.criterion in criteria.QUARTIC
        if quartic:
            by_pattern = criteria.gradient(criterion, pattern, settings.parameter)
        else:
            value, by_pattern = criteria.value_and_gradient(criterion, pattern, settings.parameter)
        cross = by_pattern @ pattern.T / problem.unit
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
            direction = xp.where(inflation < _COLLAPSED, direction, 0)
        else:
            skew = (cross - cross.T) / 2
            gradient = skew @ point
            direction = -(2 * skew / (size + size.T)) @ point
        slope = descent.Slope(value, gradient, direction, 1e-14 * (1 + xp.abs(value)))
        project = unit_rows if self.oblique else orthonormal_rows
        return descent.step(state, slope, project, settings.tolerance, _MAX_STEPS)

    def finish(
        self, state: descent.Descent, problem: _Problem, settings: RotationSettings
    ) -> RotationEnd:
        xp = namespace(state.point)
        turn, phi = self.transformation(state.point, problem.loadings * problem.lengths, settings)
        inflation = (turn**2).sum(1).max() if self.oblique or self.promax else xp.ones(())
        collapsed = ~(inflation < _COLLAPSED)
        squares = ((state.point if self.promax else turn) @ problem.loadings) ** 2
        return RotationEnd(
            state.point,
            turn,
            phi,
            criterion=state.value * problem.unit,
            value=xp.where(state.converged & ~collapsed, state.value, xp.inf),
            collapsed=collapsed,
            complexity=1 - (squares**2).sum() / (squares.sum(0) ** 2).sum(),
            balance=squares.sum(1).min() / squares.sum(1).mean(),
        )

    def transformation(
        self, point: Tensor, unrotated: Tensor, settings: RotationSettings
    ) -> tuple[Tensor, Tensor]:
        """The matrix that takes A to the pattern that is reported, and Phi."""
        if self.promax:
            further, phi = promax(point @ unrotated, settings)
            return further @ point, phi
        phi = gram(point) if self.oblique else namespace(point).eye(len(point))
        return self._pattern_matrix(point)[0], phi

    def value(self, pattern: Tensor, unrotated: Tensor, settings: RotationSettings) -> Tensor:
        lengths = kaiser_lengths((unrotated**2).sum(0), settings.normalize)
        return self.criterion(pattern / lengths, settings.parameter)

    def stationarity(
        self, pattern: Tensor, root: jax.Array, settings: RotationSettings
    ) -> jax.Array:
        """Equations that are zero where no turn of the factors lowers the criterion.

        Phi is `root @ root.T`.
        """
        above = np.triu_indices(len(pattern), 1)
        weighted = pattern / kaiser_lengths(((root.T @ pattern) ** 2).sum(0), settings.normalize)
        cross = weighted @ jax.grad(self.criterion)(weighted, settings.parameter).T
        if not self.oblique:
            return (cross - cross.T)[above]
        stationary = cross @ inverse(gram(root))
        return jnp.concatenate([stationary[above], stationary.T[above]])

    def conditions(
        self, point: jax.Array, unrotated: jax.Array, settings: RotationSettings
    ) -> tuple[jax.Array, jax.Array]:
        """The k x k equations that a solution solves: it is stationary, and a rotation."""
        pattern = self._pattern_matrix(point)[0] @ unrotated
        excess = jnp.asarray(gram(point)) - np.eye(len(point))
        kept = jnp.diagonal(excess) if self.oblique else excess[np.tril_indices(len(point))]
        return self.stationarity(pattern, point, settings), kept

    def _pattern_matrix(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix that takes A to the pattern, and the largest variance inflation."""
        if not self.oblique:
            return point, namespace(point).ones(())
        turn = inverse(gram(point)) @ point
        return turn, (turn**2).sum(1).max()

    def _towards_target(self, axes: Tensor, loadings: Tensor, wanted: Tensor | float) -> Tensor:
        """A target fixes which factor is which, so its first start must respect that."""
        if self.criterion is not criteria.target:
            return axes
        xp = namespace(loadings)
        free = xp.isnan(wanted)
        markers = loadings.T[xp.argmax(xp.where(free, (loadings**2).sum(0), 0), axis=1)]
        stated = xp.where(free, 0, wanted)
        guessed = xp.where(free & (stated == 0).all(1, keepdims=True), markers @ loadings, stated)
        return orthonormal_rows(guessed @ loadings.T + 1e-3 * axes)


def _diagonal(square: Tensor) -> Tensor:
    """The diagonal as a column, without the gather of `jnp.diagonal`."""
    if isinstance(square, np.ndarray):
        return square.diagonal()[:, None]
    return jnp.where(np.eye(len(square), dtype=bool), square, 0).sum(1, keepdims=True)


def _tangent(change: Tensor, point: Tensor) -> Tensor:
    return change - (change * point).sum(1, keepdims=True) * point
