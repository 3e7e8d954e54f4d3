"""Rotation as a pure function that JAX can map and differentiate."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_size
from jaxfa.core.implicit import solution_of
from jaxfa.core.namespace import Tensor
from jaxfa.core.precision import callers_float64
from jaxfa.core.rotation.options import Rotation, as_rotation
from jaxfa.core.rotation.rotator import RotatedLoadings, Rotator, as_solved, concluded, winning
from jaxfa.core.traced import TracedRunner


@checks_keywords()
def rotate(
    loadings: ArrayLike, rotation: str | Rotation | Callable[..., jax.Array] = "oblimin"
) -> RotatedLoadings:
    """Rotate the loadings `(p, k)` of uncorrelated factors, and return `RotatedLoadings`.

    It takes the same rotations and makes the same search as `jaxfa.rotate`.
    """
    with callers_float64():
        values = jnp.asarray(loadings, float)
        if values.ndim != 2 or not 0 < values.shape[1] <= values.shape[0]:
            raise InputError(
                "loadings must have the shape (variables, factors), with no more factors than "
                f"variables, not {values.shape}. For a batch, use jax.vmap."
            )
        require_size(*values.shape)
        chosen = as_rotation(rotation)
        rotator = Rotator(chosen, *values.shape)
        return _compiled(rotator.solver, chosen, values.shape)(values)


@functools.lru_cache(maxsize=16)
def _compiled(
    solver: object, rotation: Rotation, shape: tuple[int, int]
) -> Callable[[jax.Array], RotatedLoadings]:
    """The jitted rotation of one shape.

    `solver` is in the key because it notices when a user's criterion has changed.
    """
    rotator = Rotator(rotation, *shape)

    def rotated(loadings: jax.Array) -> RotatedLoadings:
        return differentiable_rotation(rotator, *as_solved(loadings))

    return jax.jit(rotated)


def differentiable_rotation(rotator: Rotator, unrotated: Tensor, usable: Tensor) -> RotatedLoadings:
    """Rotates `(k, p)` loadings, and attaches implicit derivatives to the result."""
    run, solver, settings = TracedRunner(), rotator.solver, rotator.settings
    if len(unrotated) == 1:
        return rotator(run, unrotated, usable)
    loadings = jnp.asarray(unrotated)
    end = winning(*rotator.ends(run, lax.stop_gradient(loadings), usable))
    point = solution_of(
        lambda point: solver.conditions(point, loadings, settings), jnp.asarray(end.point)
    )
    turn, phi = solver.transformation(point, loadings, settings)
    end = end._replace(
        turn=turn, phi=phi, criterion=solver.value(turn @ loadings, loadings, settings)
    )
    return concluded(end, loadings, usable, solver.promax, rotator.freedom)
