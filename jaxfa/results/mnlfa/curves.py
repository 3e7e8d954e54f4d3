"""An MNLFA's moderated parameters at given covariates, with their confidence limits."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol, cast

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core import inference
from jaxfa.core.mnlfa import errors
from jaxfa.core.mnlfa.problem import MNLFAEstimate, MNLFAProblem
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.differences import central_differences
from jaxfa.results.mnlfa.fit import MNLFAFit
from jaxfa.results.parameters import normal_quantile


class _Posed(Protocol):
    problem: MNLFAProblem


class _Curved(Protocol):
    """See `MNLFASolutions`."""

    estimator: _Posed

    def _of_curvature(
        self, places: Tensor, stage: Callable[..., Mapping[str, Tensor]]
    ) -> Arrays: ...


def _point_vcov(fit: MNLFAFit) -> Array:
    """Of the free places of the solver's point."""
    solutions, size = cast(_Curved, fit.follow_up), len(fit.layout.free)
    found = solutions._of_curvature(errors.free_places(solutions.estimator.problem), _inverted)
    return found["vcov"][:size, :size]


def _inverted(estimate: MNLFAEstimate, curvature: Tensor) -> dict[str, Tensor]:
    return {"vcov": errors.inverse_of(curvature[1:]) / estimate.n_obs}


def moderated_curves(fit: MNLFAFit, covariates: Array, level: float | None) -> Arrays:
    """By label, `(3, ...)` for coded `(..., covariates)`: the estimate and its two limits.

    Limits are found for the logs of variances and for Fisher's z of correlations, so they are
    possible values. They are NaN without a `level`, or if the fit has no errors.
    """
    layout, people = fit.layout, covariates.reshape(-1, covariates.shape[-1])
    moderated = np.flatnonzero(layout.shape.unpack(layout.mask)[0][:, 1:].any(axis=1))

    def linked(change: Array) -> Array:
        point = fit.stored["point"].copy()
        point[layout.free] += change
        own = dataclasses.replace(fit, stored=fit.stored | {"point": point}).values_for(people)
        phi = np.einsum("ikn,jkn->ijn", own.factor_correlation, own.factor_correlation)
        z = np.arctanh(phi[np.triu_indices(len(phi), 1)].clip(-1 + 1e-15, 1 - 1e-15))
        return np.vstack([*own[:-1], z])[moderated].ravel()

    values, reach = linked(np.zeros(len(layout.free))), np.array(np.nan)
    if level is not None and fit.converged:
        z, vcov = normal_quantile(level), _point_vcov(fit)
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
