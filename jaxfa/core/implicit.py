"""Derivatives of a solution from the equations that it solves, and not from the iterations."""

from collections.abc import Callable

import jax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxfa.base.errors import InputError
from jaxfa.core.namespace import T
from jaxfa.core.numerics import lapack
from jaxfa.core.precision import callers_float64


def solution_of(conditions: Callable[[T], object], solution: T) -> T:
    """Make the solution of some equations differentiable, however it was found.

    Returns `solution`. Its derivatives, by the variables that `conditions` closes over, come from
    the implicit function theorem.

    Args:
        conditions: A function that is zero at `solution`, and returns as many numbers as that has.
    """
    with callers_float64():
        flat, unravel = ravel_pytree(lax.stop_gradient(solution))

        def residuals(point: jax.Array) -> jax.Array:
            found = ravel_pytree(conditions(unravel(point)))[0]
            if found.shape != flat.shape:
                raise InputError(
                    f"The solution has {flat.size} numbers, but there are {found.size} conditions."
                )
            return found

        def solve_linear(linear: Callable[[jax.Array], jax.Array], wanted: jax.Array) -> jax.Array:
            return lapack.inverse(jax.jacfwd(linear)(flat)) @ wanted

        return unravel(lax.custom_root(residuals, flat, lambda _, point: point, solve_linear))
