"""From the standardised point that the solver finds to coefficients on the user's own scales.

Solving in standard units keeps exponentials finite and the problem well scaled, whatever the
moderators' means. The map here is exact, so the model is the same in both.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxfa.core.mnlfa.likelihood import correlation_root, thresholds_from
from jaxfa.core.mnlfa.shape import Parts, Shape
from jaxfa.core.namespace import SomeTensor, Tensor, namespace


class Units(NamedTuple):
    """What was subtracted and divided by. Any leading axes."""

    item_mean: Tensor
    item_sd: Tensor
    term_mean: Tensor
    term_sd: Tensor
    centres: Tensor  # taken from the covariates, before they are made into terms

    @classmethod
    def of(cls, stored: Mapping[str, Tensor]) -> "Units":
        return cls(*(stored[name] for name in cls._fields))

    @property
    def origin(self) -> Tensor:
        """The standardised terms of a person at the centres, whose own are all zero."""
        return -self.term_mean / self.term_sd


def unmatched_terms(shape: Shape, mask: Tensor) -> Tensor:
    """`(..., p, 1 + terms)`: 1 for a moderator's term that an item's intercept lacks.

    See `Dataset` for its use.
    """
    free = shape.parts(mask).intercept
    return namespace(mask).where(~free & (np.arange(free.shape[-1]) > 0), 1.0, 0.0)


def factor_units(shape: Shape, point: Tensor, units: Units) -> tuple[Tensor, Tensor]:
    """The user's factor is `(shift + standard one) * scale`."""
    parts = shape.parts(point)
    means = (units.term_mean / units.term_sd)[..., None, :]
    shift, log_variance = (
        (part[..., 1:] * means).sum(-1) for part in (parts.factor_mean, parts.factor_log_variance)
    )
    return shift, namespace(log_variance).exp(log_variance / 2)


def natural(shape: Shape, mask: Tensor, point: SomeTensor, units: Units) -> SomeTensor:
    """Converts a solver's point, real or complex, to the units that are reported.

    Baseline correlations are given as such, and not as z.
    """
    xp, (coefficients, steps) = namespace(point), shape.unpack(point)
    own: Parts[Tensor] = shape.split(coefficients, -2)
    shift, scale = factor_units(shape, point, units)
    moved = shape.by_item(own.loading * shift[..., shape.factor_of, None])
    own = own._replace(
        intercept=own.intercept - (1 - unmatched_terms(shape, mask)) * moved,
        loading=own.loading / scale[..., shape.factor_of, None],
        factor_mean=own.factor_mean * scale[..., None],
    )
    parts = shape.split(uncentred(xp.concatenate(own, axis=-2), units), -2)
    # An ordinal item's intercept and log variance are 0 at the origin, which sets its scale.
    ordinal, baseline = shape.is_ordinal, np.arange(coefficients.shape[-1]) == 0
    sd = xp.where(ordinal, xp.exp(-parts.log_residual_variance[..., 0] / 2), units.item_sd)
    origin = xp.where(ordinal, -parts.intercept[..., 0] * sd, units.item_mean)[..., None]
    sd = sd[..., None]
    root = correlation_root(xp.moveaxis(parts.factor_correlation[..., 0], -1, 0), shape.n_factors)
    first, second = np.triu_indices(shape.n_factors, 1)
    phi = xp.moveaxis((root[first] * root[second]).sum(1), 0, -1)
    reported = Parts(
        parts.intercept * sd + baseline * origin,
        parts.loading * sd[..., shape.item_of, :],
        parts.log_residual_variance + baseline * 2 * xp.log(sd),
        xp.where(baseline, 0, parts.factor_mean),
        xp.where(baseline, 0, parts.factor_log_variance),
        xp.where(baseline, phi[..., None], parts.factor_correlation),
    )
    return _packed(reported, thresholds_from(steps) * sd + origin)


def _packed(parts: Parts[SomeTensor], thresholds: Tensor) -> SomeTensor:
    xp, batch = namespace(*parts), thresholds.shape[:-2]
    matrices = xp.concatenate(parts, axis=-2), thresholds
    return xp.concatenate([x.reshape(*batch, x.shape[-2] * x.shape[-1]) for x in matrices], axis=-1)


def uncentred(rows: Tensor, units: Units) -> Tensor:
    """Baselines and slopes for the user's own terms, from those for standardised ones."""
    slopes = rows[..., 1:] / units.term_sd[..., None, :]
    baseline = rows[..., :1] - (slopes * units.term_mean[..., None, :]).sum(-1, keepdims=True)
    return namespace(slopes).concatenate([baseline, slopes], axis=-1)


def reflected(shape: Shape, point: Tensor, signs: Tensor) -> Tensor:
    """The same solution with each factor multiplied by its sign."""
    parts, (first, second) = shape.parts(point), np.triu_indices(shape.n_factors, 1)
    parts = parts._replace(
        loading=parts.loading * signs[shape.factor_of, None],
        factor_mean=parts.factor_mean * signs[:, None],
        factor_correlation=parts.factor_correlation * (signs[first] * signs[second])[:, None],
    )
    return _packed(parts, shape.unpack(point)[1])
