"""Whether a standardised point has run to a limit of the model; none can pass it."""

import numpy as np

from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.namespace import Tensor, namespace

_VANISHED = np.log(1e-4)  # a residual variance
_MOST_Z, _MOST_LOADING = 4, 15  # Fisher's z of a correlation; an item's loading


def has_vanished(shape: Shape, point: Tensor) -> Tensor:
    """Whether each item's residual variance has gone to zero."""
    return shape.parts(point).log_residual_variance[..., 0] < _VANISHED


def is_admissible(shape: Shape, point: Tensor) -> Tensor:
    xp, parts = namespace(point), shape.parts(point)
    sound = (xp.abs(parts.factor_correlation[..., 0]) < _MOST_Z).all(axis=-1)
    sound &= (xp.abs(parts.loading[..., 0]) < _MOST_LOADING).all(axis=-1)
    return sound & ~has_vanished(shape, point).any(axis=-1)
