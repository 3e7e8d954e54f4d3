"""How precise scores are across each factor's range, for people who answer every item."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.posterior.evidence import Evidence, Intervals, along, squares
from jaxfa.core.posterior.mode import covariance_root


def expected_errors(each: Evidence, counts: Array, places: Array) -> tuple[Array, Array]:
    """`(k, places)` each: a factor's values, and its posterior deviation by Fisher's information.

    Args:
        each: Of people who all share their covariates, and give the first answer, the second, ...
        counts: Of each ordinal item's categories.
        places: In standard deviations of the factor. The others are where it predicts them.
    """
    root, origin = np.asarray(each.root[..., 0]), np.asarray(each.origin[:, :1])
    slopes = each.slopes if each.slopes.ndim == 2 else each.slopes[..., 0]
    sd, errors = np.linalg.norm(root, axis=1, keepdims=True), []
    exists = (np.arange(each.lower.shape[1]) < counts[:, None])[..., None]
    for own, direction in zip(root, root / sd, strict=True):
        lines = along(slopes, direction[:, None] * places)[:, None]
        answers = Intervals.of(each.lower[..., None] - lines, each.upper[..., None] - lines)
        weights = np.where(exists, answers.chance * answers.weight, 0).sum(1)
        spread = covariance_root(each.precision[..., :1] + squares(slopes, weights))
        errors.append(np.linalg.norm(np.tensordot(own, spread, 1), axis=0))
    return origin + sd * places, np.array(errors)
