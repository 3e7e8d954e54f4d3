"""From the standardised point that the solver finds to coefficients on the user's own scales.

Solving in standard units keeps exponentials finite and the problem well scaled, whatever the
moderators' means. The map here is exact, so the model is the same in both.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxfa.arrays import Array
from jaxfa.mnlfa.layout import Layout, Parts
from jaxfa.mnlfa.likelihood import correlation_root, thresholds_from


class Units(NamedTuple):
    """What was subtracted and divided by. Any leading axes."""

    item_mean: Any
    item_sd: Any
    term_mean: Any
    term_sd: Any

    @classmethod
    def of(cls, stored: Any) -> "Units":
        return cls(*(stored[name] for name in cls._fields))


def unmatched_terms(layout: Layout, mask: Array) -> Array:
    """`(..., p, 1 + terms)`: see `Dataset`."""
    shape = layout.shape
    lacking = ~shape.split(shape.unpack(mask)[0], -2).intercept
    lacking[..., 0] = False
    return lacking.astype(float)


def factor_units(layout: Layout, point: Array, units: Units) -> tuple[Array, Array]:
    """The user's factor is `(shift + standard one) * scale`."""
    parts = layout.shape.split(layout.shape.unpack(point)[0], -2)
    means = (units.term_mean / units.term_sd)[..., None, :]
    shift, log_variance = (
        (part[..., 1:] * means).sum(-1) for part in (parts.factor_mean, parts.factor_log_variance)
    )
    return shift, np.exp(log_variance / 2)


def natural(layout: Layout, point: Array, units: Units) -> Array:
    """For real or complex points. Baseline correlations are given as such, and not as z."""
    shape = layout.shape
    coefficients, steps = shape.unpack(point)
    own = shape.split(coefficients, -2)
    (shift, scale) = factor_units(layout, point, units)
    moved = np.eye(shape.n_items)[shape.item_of].T @ (
        own.loading * shift[..., shape.factor_of, None]
    )
    intercept = own.intercept - (1 - unmatched_terms(layout, layout.mask)) * moved
    mean = own.factor_mean * scale[..., None]

    def uncentred(rows: Array) -> Array:
        slopes = rows[..., 1:] / units.term_sd[..., None, :]
        return np.concatenate(
            [
                rows[..., :1] - (slopes * units.term_mean[..., None, :]).sum(-1, keepdims=True),
                slopes,
            ],
            axis=-1,
        )

    parts = Parts(
        *map(
            uncentred,
            own._replace(
                intercept=intercept,
                loading=own.loading / scale[..., shape.factor_of, None],
                factor_mean=mean,
            ),
        )
    )
    for part in (parts.factor_mean, parts.factor_log_variance):
        part[..., 0] = 0
    # An ordinal item's intercept and log variance are 0 at the origin, which sets its scale.
    ordinal = np.array(shape.categories) > 0
    sd = np.where(ordinal, np.exp(-parts.log_residual_variance[..., 0] / 2), units.item_sd)
    origin = np.where(ordinal, -parts.intercept[..., 0] * sd, units.item_mean)
    parts.intercept[...] *= sd[..., None]
    parts.intercept[..., 0] += origin
    parts.loading[...] *= sd[..., shape.item_of, None]
    parts.log_residual_variance[..., 0] += 2 * np.log(sd)
    root = correlation_root(np.moveaxis(parts.factor_correlation[..., 0], -1, 0), shape.n_factors)
    phi = np.einsum("ik...,jk...->...ij", root, root)
    parts.factor_correlation[..., 0] = phi[..., *np.triu_indices(shape.n_factors, 1)]
    cuts = thresholds_from(steps) * sd[..., None] + origin[..., None]
    batch = point.shape[:-1]
    return np.concatenate(
        [
            np.concatenate(parts, axis=-2).reshape(
                *batch, coefficients.shape[-2] * coefficients.shape[-1]
            ),
            cuts.reshape(*batch, shape.n_items * shape.n_cuts),
        ],
        axis=-1,
    )


def reflected(layout: Layout, point: Array, signs: Array) -> Array:
    """With each factor multiplied by its sign, `(..., k)`."""
    shape, point = layout.shape, point.copy()
    parts = shape.split(shape.unpack(point)[0], -2)
    first, second = np.triu_indices(shape.n_factors, 1)
    parts.loading[...] *= signs[..., shape.factor_of, None]
    parts.factor_mean[...] *= signs[..., None]
    parts.factor_correlation[...] *= (signs[..., first] * signs[..., second])[..., None]
    return point
