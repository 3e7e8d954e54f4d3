"""Rotates the `efa()` blocks of a solution, and carries its errors through the rotation.

The solver keeps each block's factors uncorrelated. Errors are first found with the rotation held
still. The rotation's own derivatives, which are implicit, then say how far it moves with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.implicit import solution_of
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics.small import definite_inverse, lower_root
from jaxfa.core.rotation import align
from jaxfa.core.rotation.rotator import RotatedLoadings, Rotator, as_solved, winning
from jaxfa.core.rotation.solver import RotationSettings, RotationSolver
from jaxfa.core.runner import Runner, Shared
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.turns import Turn
from jaxfa.core.status import Status

_NO_VARIANCE = 1e-10  # the share that a rotation leaves of it
_SALIENT = 0.8  # the share of a factor's largest loading from which an item counts as its own


@dataclass(frozen=True)
class BlockRotator:
    turn: Turn
    rotator: Rotator
    items: list[str]
    model: Turn | None  # the same block in an earlier group, whose order and signs this one takes

    def __call__(
        self, run: Runner, values: Tensor, status: Tensor, reference: Tensor | Shared[Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """The values and the status. `reference` is a pattern to align to."""
        turn = Shared(self.turn)
        if reference is None and self.model is not None:
            reference = run.map(Turn.pattern, Shared(self.model), values)
        rotated = self.rotator(run, *run.map(_axes, values, turn))
        freedom = Shared(self.rotator.freedom)
        return run.map(_rotated, values, status, rotated, reference, freedom, turn)

    def slopes(self, run: Runner, values: Tensor) -> Tensor | None:
        """`(k * k, cells)`: how H must change with `Turn.cells` for `values` to stay rotated."""
        if not self.turn.n_directions:
            return None
        own = run.map(Turn.cells, Shared(self.turn), values), self.point(run, values)
        stage, cells = (
            _Slopes(self.rotator.solver),
            self.turn.loadings.size * self.turn.n_directions,
        )
        return run.map_compiled(stage, *own, Shared(self.rotator.settings), cells=8 * cells)

    def point(self, run: Runner, values: Tensor) -> Tensor | None:
        """Promax is a function of a varimax solution, which only a search can find again."""
        if not self.rotator.solver.promax:
            return None
        ends = self.rotator.ends(run, *run.map(_axes, values, Shared(self.turn)))
        return run.map(winning, *ends).point


def _axes(values: Tensor, turn: Turn) -> tuple[Tensor, Tensor]:
    return as_solved(turn.pattern(values) @ lower_root(turn.phi(values)))


def _by_position(loadings: Tensor, freedom: align.Freedom) -> Tensor:
    """The signed permutation that puts factors in the order of their items, as lavaan does."""
    sizes = namespace(loadings).abs(loadings)
    own = sizes >= _SALIENT * sizes.max(0)
    middle = np.arange(len(loadings)) @ (1.0 * own) / own.sum(0)
    return align.in_order(middle, loadings.sum(0), freedom)


def _rotated(
    values: Tensor,
    status: Tensor,
    rotated: RotatedLoadings,
    reference: Tensor | None,
    freedom: align.Freedom,
    turn: Turn,
) -> tuple[Tensor, Tensor]:
    xp, (pattern, phi, matrix, *_) = namespace(values), rotated
    if reference is None:
        order = _by_position(turn.raw_pattern(values) @ matrix, freedom)
    else:
        order = align.matching(pattern, reference, freedom)
    turned = turn.turned(values, order.T @ phi @ matrix.T, matrix @ order)
    # A failed fit is the first cause, so it is the one reported.
    status = xp.where(status == int(Status.CONVERGED), rotated.status, status)
    return turned, status


def unrotated(values: Tensor, turns: Sequence[Turn]) -> Tensor:
    """Turns a solution back to uncorrelated factors, as the solver has them."""
    for turn in turns:
        phi = turn.phi(values)
        root = lower_root(phi)
        values = turn.turned(values, root.T @ definite_inverse(phi), root)
    return values


def restoring(
    cells: Tensor, point: Tensor | None, solver: RotationSolver, settings: RotationSettings
) -> jax.Array:
    """H^-1 for `Turn.cells` that are rotated already: the identity, with its derivatives."""
    k = cells.shape[1]
    root = jnp.asarray(lower_root(cells[-k:]))
    axes = root.T @ cells[:-k].T
    start = root if point is None else jnp.asarray(point)
    point = solution_of(lambda point: solver.conditions(point, axes, settings), start)
    inverse = root @ solver.transformation(point, axes, settings)[0].T
    # Promax's factors come in any order and with any signs.
    return inverse @ jnp.rint(jax.lax.stop_gradient(inverse)).T if solver.promax else inverse


@dataclass(frozen=True)
class _Slopes:
    solver: RotationSolver

    @property
    def sequential(self) -> bool:
        return self.solver.sequential

    def __call__(
        self, cells: jax.Array, point: jax.Array | None, settings: RotationSettings
    ) -> jax.Array:
        return -jax.jacrev(restoring)(cells, point, self.solver, settings).reshape(-1, cells.size)


def rotated_vcov(
    vcov: Tensor, plan: SEMPlan, values: Tensor, slopes: Sequence[Tensor | None]
) -> Tensor:
    """The covariances of rotated estimates.

    `vcov` holds the rotation still, and each turn's `slopes` say how it moves with the estimates.
    """
    for turn, by_cells in zip(plan.turns, slopes, strict=True):
        if by_cells is None:
            continue

        def cells(change: Tensor, turn: Turn = turn) -> Tensor:
            moved = turn.cells(plan.completed(plan.values(values, change)))
            return moved.reshape(*change.shape[:-1], -1)

        own, k = inference.chained(by_cells, cells, vcov), len(turn.covariances)
        changes = plan.free_of(turn.changes(values, np.eye(k * k).reshape(-1, k, k)))
        half = vcov + changes.T @ (own @ vcov)
        whole = half + half @ own.T @ changes
        # A rotation may itself fix a parameter, as a target with just enough zeros does.
        is_fixed = diagonal(whole) < _NO_VARIANCE * diagonal(vcov)
        vcov = namespace(whole).where(is_fixed[:, None] | is_fixed, 0, whole)
    return vcov
