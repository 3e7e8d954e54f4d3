"""From the derivatives of any model's objective to standard errors and score tests.

An estimate solves "the gradient is zero", so it moves with the data by -H^-1 times the change of
that gradient. Information, sandwich and delta-method errors are all that one implicit derivative.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics.differences import central_differences
from jaxfa.core.numerics.small import inverse_and_pivots

SINGULAR = 1e-11  # a pivot or eigenvalue of the information, scaled to a unit diagonal
_IDENTIFIED = 1e-7  # the least share of a parameter's information that the others must leave
_PENALTY = 100.0  # on constraints; any that makes the Hessian definite will do


def inverse_information(hessian: Tensor, held: Tensor | None = None) -> Tensor:
    """Inverts an information matrix, with zeros for the `held` parameters.

    The result is NaN unless the others are identified, and at a minimum.
    """
    xp = namespace(hessian)
    if held is not None:
        crossed = held[..., None] | held[..., None, :]
        hessian = xp.where(crossed, np.eye(hessian.shape[-1]), hessian)
    # Scaling first keeps the inverse accurate whatever the parameters' units.
    scale = 1 / xp.sqrt(diagonal(hessian))
    units = scale[..., None] * scale[..., None, :]
    inverse, pivots = inverse_and_pivots(hessian * units)
    identified = ((pivots > 0) & (diagonal(inverse) < 1 / SINGULAR)).all(-1)
    inverse = inverse * units if held is None else xp.where(crossed, 0, inverse * units)
    return xp.where(identified[..., None, None], inverse, np.nan)


def lengths_of(rows: Tensor, hessian: Tensor) -> Tensor:
    """The lengths of gradients, were the parameters scaled to a unit `hessian` diagonal."""
    sizes = abs(diagonal(hessian))[..., None, :] + 1e-150
    return namespace(rows, hessian).sqrt((rows**2 / sizes).sum(-1)) + 1e-150


def constrained_inverse(hessian: Tensor, border: Tensor | None, held: Tensor | None) -> Tensor:
    """The inverse information of estimates that cannot move along the rows of `border`.

    That is the leading block of the bordered matrix's inverse. Rows of zeros forbid nothing.
    """
    if border is None:
        return inverse_information(hessian, held)
    border = border if held is None else namespace(border).where(held, 0, border)
    border = border / lengths_of(border, hessian)[:, None]
    inverse = inverse_information(hessian + _PENALTY * border.T @ border, held)
    across = border @ inverse
    idle = (border == 0).all(-1)
    return inverse - across.T @ inverse_information(across @ border.T, idle) @ across


def sandwich(inverse: Tensor, meat: Tensor) -> Tensor:
    """The robust covariances of estimates. `meat` holds the covariances of the gradient."""
    return inverse @ meat @ inverse


def delta_errors(slopes: Tensor, vcov: Tensor) -> Tensor:
    """The standard errors of functions that have these `(..., functions, parameters)` slopes."""
    xp = namespace(slopes, vcov)
    return xp.sqrt(xp.maximum((slopes @ vcov * slopes).sum(-1), 0))


def slopes_of(function: Callable[[Tensor], Tensor], vcov: Tensor) -> Tensor:
    """The derivatives at zero of a function of changes in the parameters, with any leading axes.

    A single fit would be over before JAX's had compiled, so in NumPy they are central differences.
    """
    if isinstance(vcov, jax.Array):
        return jax.jacfwd(function)(jnp.zeros(len(vcov)))
    return central_differences(function, vcov)


def chained(outer: Tensor, function: Callable[[Tensor], Tensor], vcov: Tensor) -> Tensor:
    """`outer @ slopes_of(function, vcov)`, for an `outer` of few rows."""
    if isinstance(vcov, jax.Array):
        return jax.vmap(jax.vjp(function, jnp.zeros(len(vcov)))[1])(outer)[0]
    return outer @ slopes_of(function, vcov)


def score_tests(
    scores: Tensor, own: Tensor, cross: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor]:
    """How far the chi-square would fall, and a fixed parameter move, if that one were freed.

    Args:
        scores: The derivatives of the log-likelihood by them.
        own: The information of each.
        cross: `(..., those, free)`: their information with the free parameters.
        inverse: Of the free parameters' information.
    """
    left = own - (cross @ inverse * cross).sum(-1)
    change = scores / namespace(left).where(left > _IDENTIFIED * own, left, np.nan)
    return scores * change, change
