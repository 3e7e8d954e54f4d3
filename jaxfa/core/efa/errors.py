"""Sampling variances of one rotated solution, by implicit differentiation.

The estimates x solve gradient(x, R) = 0 and rotation conditions c(x) = 0. Differentiating both
gives the bordered system [[H, C'], [C, 0]], whose inverse says how each estimate moves with R.
"""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxfa.core import survey
from jaxfa.core.efa import analysis, axes, scaled_test
from jaxfa.core.efa.analysis import EFAEstimate
from jaxfa.core.efa.discrepancy import Objective
from jaxfa.core.inference import inverse_information
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import gram
from jaxfa.core.rotation import align
from jaxfa.core.rotation.options import Rotation
from jaxfa.core.rotation.rotator import rotator_for
from jaxfa.core.rotation.solver import RotationSettings, RotationSolver, promax, unit_rows
from jaxfa.core.rows import RawRows, RowDesign
from jaxfa.core.runner import Runner, Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.saturated import RowReading
from jaxfa.core.screen import correlations
from jaxfa.core.status import Status
from jaxfa.core.summaries import Uncertainty, side_by_side

LEAST_ROWS = 256  # that the rows of a sandwich are padded to
_BLOCK_CELLS = 2**21
_PENALTY = 100.0  # on the rotation's conditions; any that makes the Hessian definite will do

Errors = OrderedDict[str, Tensor]  # of `loadings`, `factor_correlation` and `uniquenesses`


def cells_for(p: int, k: int, n_rows: int) -> int:
    """The numbers that `standard_errors` holds at a time."""
    return p * (k + 1) * p * max(p, n_rows)


def standard_errors(
    run: Runner,
    program: analysis.EFAProgram,
    estimate: EFAEstimate,
    rows: Tensor | None = None,
    selection: Selection | None = None,
    design: RowReading | None = None,
) -> Errors:
    """Errors by normal theory, or by the sandwich given `rows`.

    They are NaN unless the fit is sound. `rows` are padded with NaN. With a `selection`, they are
    only the number of its replicate. With a `design`, their last columns are weights or clusters.
    """
    p, k = estimate.loadings.shape[-2:]
    if design is not None:
        estimate = run.map(_as_testable, estimate)
    rotator, varimax = program.rotate if k > 1 else None, None
    if rotator and rotator.solver.promax:
        # Promax is a function of a varimax solution: find that again.
        chosen = rotator.rotation
        behind = Rotation("varimax", normalize=chosen.normalize, n_starts=chosen.n_starts)
        varimax = rotator_for(behind, p, k)(run, *run.map(_unrotated, estimate)).loadings
    length = selection.length if selection else 0 if rows is None else rows.shape[-2]
    solver = None if rotator is None else rotator.solver
    objective = program.extract.objective
    sequential = any(part and part.sequential for part in (solver, selection, objective))
    kernel = _StandardErrors(objective, solver, sequential)
    shared = (
        Shared(selection),
        Shared(program.extract.floor),
        Shared(rotator and rotator.settings),
        Shared(design),
    )
    return run.map_compiled(kernel, estimate, varimax, rows, *shared, cells=cells_for(p, k, length))


def moved(estimates: Mapping[str, Tensor], errors: Errors, z: float) -> Errors:
    """The estimates plus `z` standard errors. Factor correlations move on Fisher's z scale."""
    phi = estimates["factor_correlation"]
    xp = namespace(phi)
    shifted = xp.tanh(xp.arctanh(phi) + z * errors["factor_correlation"] / (1 - phi**2))
    limits = OrderedDict((name, estimates[name] + z * se) for name, se in errors.items())
    limits["factor_correlation"] = xp.where(xp.abs(phi) < 1, shifted, phi)
    return limits


def wald_uncertainty(
    estimate: EFAEstimate, errors: Errors, z: float, positions: Tensor
) -> Uncertainty:
    """Errors and Wald limits at the `positions` of `summaries.outcome`.

    Positions past the fields that have errors get NaN.
    """
    limits = (moved(estimate._asdict(), errors, sign * z) for sign in (-1, 1))
    rows = (jnp.asarray(side_by_side(fields)) for fields in (errors, *limits))
    return Uncertainty(*(row.take(positions, mode="fill") for row in rows))


def _as_testable(estimate: EFAEstimate) -> EFAEstimate:
    """Marks an estimate as testable, where only a survey's design kept it from being so."""
    return estimate._replace(testable=namespace(estimate.n_obs).ones_like(estimate.testable))


def _is_sound(estimate: EFAEstimate) -> Tensor:
    return (estimate.status == int(Status.CONVERGED)) & estimate.testable


def _unrotated(estimate: EFAEstimate) -> tuple[Tensor, Tensor]:
    return axes.uncorrelated(estimate.loadings, estimate.factor_correlation).T, _is_sound(estimate)


class _Stationary(NamedTuple):
    loadings: jax.Array  # (k, p); for promax, the varimax loadings that it is built on
    root: jax.Array  # Cholesky factor of Phi
    uniquenesses: jax.Array
    bounded: jax.Array  # the uniquenesses that are held at their bound
    cor: jax.Array  # where to differentiate
    rows: jax.Array | None  # standardised and padded with zeros; `None` for normal theory
    n_obs: jax.Array
    design: RowDesign | None


@dataclass(frozen=True)
class _StandardErrors:
    objective: Objective
    rotation: RotationSolver | None
    sequential: bool  # a user's code runs inside

    def __call__(
        self,
        estimate: EFAEstimate,
        varimax: jax.Array | None,
        rows: jax.Array | None,
        selection: Selection | None,
        floor: float,
        settings: RotationSettings,
        reading: RowReading | None,
    ) -> Errors:
        loadings, phi, psi = map(jnp.asarray, estimate[:3])
        n_obs, (p, k) = jnp.asarray(estimate.n_obs), loadings.shape
        if varimax is None:
            root = lapack.cholesky(phi)
        else:
            loadings = varimax @ align.matching(varimax, loadings, align.Freedom.full(k))
            root = jnp.eye(k)
        rows, design = rows if selection is None or rows is None else selection.rows(rows), None
        # The sandwich differentiates at the sample's correlations, so it needs no true model.
        if rows is None:
            cor = correlations(analysis.implied(estimate))
        elif reading is None:
            rows = _standardised(rows)
            cor = rows.T @ rows / n_obs
        else:
            own, cor, _ = scaled_test.standardised(RawRows(rows, jnp.ones(len(rows))), reading)
            rows, design = jnp.nan_to_num(own.values.reshape(-1, p)), own.design
        at = _Stationary(loadings.T, root, psi, psi <= floor, jnp.asarray(cor), rows, n_obs, design)
        errors = jnp.sqrt(jnp.maximum(self._variances(at, settings), 0))
        errors = jnp.where(_is_sound(estimate), errors, np.nan)
        above = jnp.zeros((k, k)).at[np.triu_indices(k, 1)].set(errors[p * k : -p])
        return OrderedDict(
            loadings=errors[: p * k].reshape(p, k),
            factor_correlation=above + above.T + 0 * errors[0],
            uniquenesses=jnp.where(at.bounded, np.nan, errors[-p:]),
        )

    def _variances(self, solution: _Stationary, settings: RotationSettings) -> jax.Array:
        k, p = solution.loadings.shape
        below = np.tril_indices(k if self.rotation and self.rotation.oblique else 0, -1)
        x, unravel = ravel_pytree(
            (solution.loadings, jnp.zeros(len(below[0])), solution.uniquenesses)
        )

        def unpack(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            loadings, change, psi = unravel(x)
            return loadings, jnp.asarray(unit_rows(solution.root.at[below].add(change))), psi

        def objective(x: jax.Array, cor: jax.Array) -> Tensor:
            loadings, root, psi = unpack(x)
            return self.objective(root.T @ loadings, psi, cor)[0]

        def reported(x: jax.Array) -> jax.Array:
            loadings: Tensor
            loadings, root, psi = unpack(x)
            phi: Tensor = gram(root)
            if self.rotation and self.rotation.promax:
                turn, phi = promax(loadings, settings)
                loadings = turn @ loadings
            return jnp.concatenate([loadings.T.ravel(), phi[np.triu_indices(k, 1)], psi])

        hessian = jax.jacfwd(jax.grad(objective))(x, solution.cor)
        border = jnp.zeros((0, len(x)))
        if k > 1:
            border = jax.jacrev(lambda x: self._conditions(*unpack(x), settings))(x)
        free = jnp.concatenate([jnp.ones(len(x) - p, bool), ~solution.bounded])
        moves = jax.jacfwd(reported)(x) @ _constrained_inverse(hessian, border, free)

        def variance(move: jax.Array) -> jax.Array:
            by_cor = jax.jvp(lambda x: jax.grad(objective, 1)(x, solution.cor), (x,), (move,))[1]
            # Correlations are covariances divided by standard deviations, which vary too.
            by_cov = by_cor - jnp.eye(p) * (by_cor * solution.cor).sum(1)
            if solution.rows is None:
                half = by_cov @ solution.cor
                return 2 * (half * half.T).sum()
            influence = (solution.rows @ by_cov * solution.rows).sum(1)
            return jnp.asarray(survey.sum_of_squares(influence, solution.design)) / solution.n_obs

        cells = p * (p if solution.rows is None else len(solution.rows))
        variances = lax.map(
            variance, moves, batch_size=min(max(_BLOCK_CELLS // cells, 1), len(moves))
        )
        return variances / (solution.n_obs - 1)

    def _conditions(
        self, loadings: jax.Array, root: jax.Array, psi: jax.Array, settings: RotationSettings
    ) -> jax.Array:
        """Equations that are zero where the factors are turned as the rotation demands.

        Without one, they say that the factors are on their canonical axes.
        """
        if self.rotation is not None:
            return self.rotation.stationarity(loadings, root, settings)
        cross = (loadings / psi if self.objective.likelihood else loadings) @ loadings.T
        return cross[np.triu_indices(len(loadings), 1)]


def _standardised(rows: jax.Array) -> jax.Array:
    """Incomplete rows become zeros."""
    complete = ~jnp.isnan(rows).any(1, keepdims=True)
    values = jnp.where(complete, rows, 0)
    centred = complete * (values - values.sum(0) / complete.sum())
    return centred * lax.rsqrt((centred**2).sum(0) / complete.sum())


def _constrained_inverse(hessian: jax.Array, border: jax.Array, free: jax.Array) -> jax.Array:
    """The leading block of the bordered inverse; NaN if the conditions do not fix the estimates."""
    border = jnp.asarray(unit_rows(border * free))
    inverse = inverse_information(hessian + _PENALTY * border.T @ border, ~free)
    if len(border):
        across = border @ inverse
        inverse = inverse - across.T @ inverse_information(across @ border.T) @ across
    return jnp.asarray(inverse)
