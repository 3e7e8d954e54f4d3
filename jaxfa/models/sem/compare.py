"""`compare`: the test of one model against another in which it is nested."""

from typing import TYPE_CHECKING, cast

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.indices import p_value
from jaxfa.core.sem.fitted import scaled_and_shifted
from jaxfa.core.sem.problem import statistic_of
from jaxfa.results.fit import Fit
from jaxfa.results.sem.comparison import Comparison
from jaxfa.results.sem.fit import SEMFit

if TYPE_CHECKING:
    from jaxfa.results.mnlfa.fit import MNLFAFit


def compare(fit_a: Fit, fit_b: Fit) -> Comparison:
    """Test one model against another in which it is nested, and return a `Comparison`.

    It takes the fits of two SEMs or two MNLFAs to the same data, in either order. Two batches are
    compared dataset by dataset. It cannot tell whether the models are really nested, and checks
    only that the one with fewer parameters does not fit better.
    """
    if type(fit_a) is not type(fit_b) or "npar" not in getattr(fit_a, "indices", ()):
        raise InputError("compare takes the fits of two SEMs, or of two MNLFAs.")
    fits = cast("list[SEMFit | MNLFAFit]", [fit_a, fit_b])
    if not _same_data(fit_a, fit_b):
        raise InputError("The two models must be fitted to the same variables, groups and rows.")
    if len(set(map(_estimator_of, fits))) > 1:
        raise InputError("The two models must use the same estimator.")
    if fit_a.model.design != fit_b.model.design:
        raise InputError("The two models must use the same weights and clusters.")
    method = fit_a.model.method if isinstance(fit_a, SEMFit) else None
    if method is not None and not method.discrepancy.closed_form:
        raise InputError(
            "The difference between two values of your own discrepancy has no known distribution. "
            "Test the restriction by its standard error, or by bootstrap."
        )
    general, restricted = sorted(fits, key=_restrictions)
    if not (df := _restrictions(restricted) - _restrictions(general)):
        raise InputError(
            "The models have the same degrees of freedom, so neither is nested in the other. "
            "Compare their BIC."
        )
    misfit = "minus2ll" if method is None else "chisq"
    difference = np.where(
        general.converged & restricted.converged,
        restricted.indices[misfit] - general.indices[misfit],
        np.nan,
    )
    if not difference.ndim and not difference > -1e-4:
        raise InputError(
            "A fit did not converge."
            if np.isnan(difference)
            else "The model with fewer parameters fits better, so the two are not nested."
        )
    difference = np.where(difference > -1e-4, np.maximum(difference, 0), np.nan)
    name = "Likelihood ratio test" if method is None or method.has_likelihood else "Difference test"
    sems = cast(SEMFit, general), cast(SEMFit, restricted)
    if method is not None and (method.is_shifted or method.is_untested):
        name = "Scaled and shifted difference test (Satorra, 2000)"
        difference = _shifted_difference(*sems, difference, df)
    elif method is not None and method.is_scaled:
        name = "Scaled difference test (Satorra and Bentler, 2001)"
        difference = _scaled_difference(*sems, difference, df)
    return Comparison(
        difference[()], df, p_value(difference, df), name, general.indices, restricted.indices
    )


def _same_data(a: Fit, b: Fit) -> bool:
    if a.ids.shape != b.ids.shape or set(a.names) != set(b.names):
        return False
    return np.allclose(a.stored["fingerprint"], b.stored["fingerprint"], rtol=1e-7, equal_nan=True)


def _estimator_of(fit: "SEMFit | MNLFAFit") -> object:
    return fit.model.method if isinstance(fit, SEMFit) else fit.model.ordinal_items


def _restrictions(fit: "SEMFit | MNLFAFit") -> int:
    """A count that grows by one with each restriction on the model."""
    return fit.structure.df if isinstance(fit, SEMFit) else -int(np.max(fit.indices["npar"]))


def _scaled_difference(general: SEMFit, restricted: SEMFit, difference: Array, df: int) -> Array:
    def trace(fit: SEMFit) -> Array:
        own = fit.indices["df"]
        return np.where(own > 0, own * fit.indices["chisq_scaling_factor"], 0)

    scaling = (trace(restricted) - trace(general)) / df
    return difference / np.where(scaling > 0, scaling, np.nan)


def _shifted_difference(general: SEMFit, restricted: SEMFit, difference: Array, df: int) -> Array:
    if general.names != restricted.names:
        raise InputError("For this test, the two models must list their items in the same order.")
    (wide, information, vcov), (narrow, *_) = map(_by_independent_parameters, (general, restricted))
    # The directions in the general model's parameters that the restrictions forbid.
    forbidden = np.linalg.svd(np.linalg.pinv(wide) @ narrow).U[..., -df:]
    naive = forbidden.mT @ np.linalg.pinv(information) @ forbidden
    ratio = np.linalg.pinv(naive) @ forbidden.mT @ vcov @ forbidden
    traces = np.trace(ratio, axis1=-2, axis2=-1), (ratio * ratio.mT).sum(axis=(-2, -1))
    return np.asarray(statistic_of(np.stack(scaled_and_shifted(difference, *traces, df), axis=-1)))


def _by_independent_parameters(fit: SEMFit) -> tuple[Array, Array, Array]:
    """The slopes, information and sampling covariances, in directions that constraints allow."""
    (slopes, information), vcov = fit.follow_up.weighted_slopes(), fit.free_vcov
    if not (determined := fit.structure.n_free - fit.structure.n_parameters):
        return slopes, information, vcov
    ways = np.linalg.eigh(np.nan_to_num(vcov)).eigenvectors[..., determined:]
    return slopes @ ways, ways.mT @ information @ ways, ways.mT @ vcov @ ways
