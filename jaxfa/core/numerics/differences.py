"""Derivatives in NumPy, for a single fit, which would be over before JAX's had compiled."""

from collections.abc import Callable

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import Tensor

_STEP, _AT_ONCE = 1e-4, 64  # in standard errors, and in parameters


def central_differences(function: Callable[[Array], Tensor], vcov: Array) -> Array:
    """`(values, parameters)`: the derivatives of `function` at zero.

    It takes rows of changes to the parameters. Steps follow the parameters' errors, so no unit
    matters. One without error gets no slope.
    """
    steps = _STEP * np.sqrt(np.abs(vcov.diagonal()))
    moves = np.split(np.diag(steps), range(_AT_ONCE, len(steps), _AT_ONCE))
    changes = np.concatenate([function(some) - function(-some) for some in moves])
    return changes.T / np.where(steps > 0, 2 * steps, 1)
