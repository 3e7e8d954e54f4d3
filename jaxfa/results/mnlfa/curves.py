"""An MNLFA's moderated parameters at given covariates, with their confidence limits."""

import dataclasses

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core import inference
from jaxfa.core.numerics.differences import central_differences
from jaxfa.results.mnlfa.fit import MNLFAFit
from jaxfa.results.parameters import normal_quantile


def moderated_curves(fit: MNLFAFit, covariates: Array, level: float | None) -> Arrays:
    """Each moderated parameter's curve, by its label, for coded `(..., covariates)`.

    A curve is `(3, ...)`: the estimate and its two limits. The limits are found for the logs of
    variances and for Fisher's z of correlations, so that they are possible values. They are NaN
    without a `level`, or if the fit has no errors.
    """
    layout, people = fit.layout, covariates.reshape(-1, covariates.shape[-1])
    moderated = np.flatnonzero(layout.shape.unpack(layout.mask)[0][:, 1:].any(axis=1))

    def linked(change: Array) -> Array:
        """The moderated values on the scales of their limits, after a change to the solution."""
        point = fit.stored["point"].copy()
        point[layout.free] += change
        own = dataclasses.replace(fit, stored=fit.stored | {"point": point}).values_for(people)
        phi = np.einsum("ikn,jkn->ijn", own.factor_correlation, own.factor_correlation)
        z = np.arctanh(phi[np.triu_indices(len(phi), 1)].clip(-1 + 1e-15, 1 - 1e-15))
        return np.vstack([*own[:-1], z])[moderated].ravel()

    values, reach = linked(np.zeros(len(layout.free))), np.array(np.nan)
    if level is not None and fit.converged:
        z, vcov = normal_quantile(level), fit.follow_up.point_vcov()
        slopes = central_differences(lambda moves: np.array([*map(linked, moves)]), vcov)
        reach = z * np.asarray(inference.delta_errors(slopes, vcov))
    three = np.stack([values, values - reach, values + reach])
    three = three.reshape(3, len(moderated), *covariates.shape[:-1])
    curves = {}
    for i, curve in zip(moderated, three.swapaxes(0, 1), strict=True):
        label = layout.parameters[i * (1 + len(layout.terms))].label
        kind = label.partition("[")[0]
        if "log_" in kind:
            curves[label.replace("log_", "", 1)] = np.exp(curve)
        else:
            curves[label] = np.tanh(curve) if kind == "factor_correlation" else curve
    return curves
