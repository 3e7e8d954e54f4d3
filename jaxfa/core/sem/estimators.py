"""The estimators of an SEM: each is a discrepancy, and rules for its errors and tests.

To add one, give it a row in `ESTIMATORS`. A plain function of `(implied, sample)` will do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxfa.base.errors import InputError
from jaxfa.core.discrepancy import DiscrepancyFunction, UserDiscrepancy
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.sem import discrepancy, linearised, robust, statistics
from jaxfa.core.sem.discrepancy import Discrepancy
from jaxfa.core.sem.fitted import Fitted, Inference, Test, scaled, scaled_and_shifted
from jaxfa.core.sem.least_squares import NormallyWeighted, RowWeighted
from jaxfa.core.sem.linearised import Linearised


@dataclass(frozen=True)
class Method:
    """An estimator for one way of treating missing values."""

    name: str
    discrepancy: Discrepancy
    rules: Callable[[Fitted], Inference]
    test: str = ""  # its name, where it is not the discrepancy times N
    missing: str = "listwise"
    is_scaled: bool = False  # the test is; that needs the rows
    uses_rows: bool = False  # it uses them where there are any, and can do without
    with_sandwich: str | None = None  # an estimator with the same estimates, and sandwich errors
    is_ordinal: bool = False  # some items are

    @property
    def title(self) -> str:
        return self.name.upper() if self.name in ESTIMATORS else f"the discrepancy {self.name}"

    @property
    def needs_rows(self) -> bool:
        return self.is_scaled or not self.discrepancy.from_moments

    @property
    def is_shifted(self) -> bool:
        return self.test == _SHIFTED

    @property
    def is_untested(self) -> bool:
        """Whether its statistic has no known distribution, and so no p-value."""
        return self.test == _UNSCALED

    @property
    def takes_moments(self) -> bool:
        """Whether it fits the plain covariances of complete rows."""
        return not self.is_ordinal and self.missing == "listwise"

    @property
    def has_likelihood(self) -> bool:
        return self.discrepancy.likelihood and self.discrepancy.closed_form


def _ml(fit: Fitted) -> Inference:
    vcov = fit.vcov(fit.inverse_expected())
    return Inference(vcov, Test(fit.chisq), Test(fit.likelihood_ratio()))


def _fiml(fit: Fitted) -> Inference:
    vcov = fit.vcov(fit.inverted(fit.observed()))
    return Inference(vcov, Test(fit.chisq), Test(fit.likelihood_ratio()))


def _mlm(fit: Fitted) -> Inference:
    inverse, (meat, whole, of_baseline) = fit.inverse_expected(), robust.moment_spread(fit)
    return Inference(
        fit.vcov(inverse, meat),
        scaled(fit.chisq, whole - (inverse * meat).sum(), fit.baseline.model_df),
        scaled(fit.likelihood_ratio(), of_baseline, fit.baseline.df),
    )


def _mlr(fit: Fitted) -> Inference:
    return _huber_white(fit, observed=True)


def _mlr_by_expectation(fit: Fitted) -> Inference:
    return _huber_white(fit, observed=False)


def _huber_white(fit: Fitted, observed: bool) -> Inference:
    """Sandwich errors, with Yuan and Bentler's test as Mplus has it."""
    inverse = fit.inverted(fit.observed()) if observed else fit.inverse_expected()
    meat, traces, completed = robust.score_products(fit), robust.kurtosis(fit), None
    if fit.sample.incomplete is not None:
        saturated = robust.Saturated(fit)
        traces, completed = (
            traces._replace(saturated=saturated.trace(observed)),
            saturated.completed_tests(),
        )
    whole = traces.saturated - traces.covariates
    of_baseline = traces.saturated - traces.covariates - traces.unrelated
    return Inference(
        fit.vcov(inverse, meat),
        scaled(fit.chisq, whole - (inverse * meat).sum(), fit.baseline.model_df),
        scaled(fit.likelihood_ratio(), of_baseline, fit.baseline.df),
        completed,
    )


def _gls(fit: Fitted) -> Inference:
    assert fit.target.weight is not None
    baseline = fit.baseline_residual_test(fit.target.weight)
    return Inference(fit.vcov(fit.inverse_expected()), Test(fit.chisq), baseline)


def _uls(fit: Fitted) -> Inference:
    weight = inverse_and_pivots(fit.target.cov)[0]
    vcov = fit.vcov(fit.inverse_expected(), robust.unweighted_spread(fit))
    return Inference(vcov, fit.residual_test(weight), fit.baseline_residual_test(weight))


def _shifted(fit: Fitted) -> Inference:
    return Linearised(fit, linearised.gamma_of(fit)).tested(scaled_and_shifted)


def _to_mean(fit: Fitted) -> Inference:
    linear = Linearised(fit, linearised.gamma_of(fit))
    return linear.tested(lambda chisq, trace, _, df: scaled(chisq, trace, df))


def _by_residuals(fit: Fitted) -> Inference:
    return Linearised(fit, linearised.gamma_of(fit)).by_residuals()


def _unscaled(fit: Fitted) -> Inference:
    return Linearised(fit, linearised.gamma_of(fit)).unscaled()


def _normal_dwls(fit: Fitted) -> Inference:
    gamma = statistics.normal_gamma(fit.target.cov, fit.plan.layout, fit.plan.fixed)
    weight = inverse_and_pivots(fit.target.cov)[0]
    tests = fit.residual_test(weight), fit.baseline_residual_test(weight)
    return Inference(Linearised(fit, gamma).vcov, *tests)


def _wls(fit: Fitted) -> Inference:
    baseline = linearised.Unrelated(fit)
    of_baseline = Test(baseline.chisq(baseline.weight()))
    return Inference(fit.vcov(fit.inverse_expected()), Test(fit.chisq), of_baseline)


def _implicit(fit: Fitted) -> Inference:
    hessian, meat = robust.implicit_sandwich(fit)
    vcov = fit.vcov(fit.inverted(hessian), meat)
    return Inference(vcov, fit.residual_test(fit.weight), Test(fit.likelihood_ratio()))


def _implicit_to_mean(fit: Fitted) -> Inference:
    own, of_ml = _implicit(fit), _to_mean(fit)
    return Inference(own.vcov, of_ml.test._replace(chisq=own.test.chisq), of_ml.baseline)


_RESIDUAL, _YUAN, _SHIFTED = "Browne's residual test", "Yuan-Bentler", "scaled and shifted"
_UNSCALED, _SATORRA = "unscaled", "Satorra-Bentler"


def differentiated(name: str, function: UserDiscrepancy) -> Method:
    """The estimator for a user's discrepancy.

    Its sandwich errors come from implicit differentiation, and its test holds for any estimates.
    """
    own = discrepancy.Differentiated(function)
    return Method(name, own, _implicit, _RESIDUAL, uses_rows=True, with_sandwich=name)


_ML, _FIML = discrepancy.MaximumLikelihood(), discrepancy.Casewise()
_ULS, _DWLS, _WLS = RowWeighted("unit"), RowWeighted("diagonal"), RowWeighted("full")


def _ordinal(method: Method) -> list[Method]:
    return [replace(method, missing=kind, is_ordinal=True) for kind in ("listwise", "pairwise")]


def _mean_and_variance(name: str, own: Discrepancy) -> Method:
    return Method(name, own, _shifted, _SHIFTED, is_scaled=True, with_sandwich=name)


def _without_test(name: str, own: Discrepancy) -> list[Method]:
    return _ordinal(Method(name, own, _unscaled, _UNSCALED, uses_rows=True, with_sandwich=name))


def _for_any_items(method: Method) -> list[Method]:
    return [method, *_ordinal(method)]


ESTIMATORS: dict[str, list[Method] | DiscrepancyFunction] = {
    "ml": [
        Method("ml", _ML, _ml, with_sandwich="mlr"),
        Method("ml", _FIML, _fiml, missing="fiml", with_sandwich="mlr"),
    ],
    "mlm": [Method("mlm", _ML, _mlm, _SATORRA, is_scaled=True, with_sandwich="mlm")],
    "mlmv": [_mean_and_variance("mlmv", _ML)],
    "mlr": [
        Method("mlr", own, _mlr, _YUAN, missing, is_scaled=True, with_sandwich="mlr")
        for missing, own in (("listwise", _ML), ("fiml", _FIML))
    ],
    "gls": [Method("gls", discrepancy.Generalised(), _gls)],
    "uls": [
        Method("uls", discrepancy.Unweighted(), _uls, _RESIDUAL, with_sandwich="uls"),
        *_without_test("uls", _ULS),
    ],
    "ulsmv": _for_any_items(_mean_and_variance("ulsmv", _ULS)),
    "dwls": [
        Method("dwls", NormallyWeighted(), _normal_dwls, _RESIDUAL, with_sandwich="dwls"),
        *_without_test("dwls", _DWLS),
    ],
    "wls": _for_any_items(Method("wls", _WLS, _wls, with_sandwich="wls")),
    "wlsmv": _for_any_items(_mean_and_variance("wlsmv", _DWLS)),
}


def methods_of(estimator: str | UserDiscrepancy, p: int) -> list[Method]:
    """An estimator's variants: one for each kind of item and way of treating missing values."""
    if isinstance(estimator, UserDiscrepancy):
        return [differentiated(getattr(estimator.function, "__name__", "function"), estimator)]
    found = ESTIMATORS[estimator]
    return [differentiated(estimator, UserDiscrepancy.of(found, p))] if callable(found) else found


def by_wishart(method: Method) -> Method:
    if method.rules is not _ml:
        raise InputError("likelihood='wishart' applies only to plain ML of complete rows.")
    return replace(method, discrepancy=discrepancy.Wishart(), with_sandwich=None)


def for_survey(method: Method, weighted: bool, clustered: bool) -> Method:
    """The method with errors and a test that hold for weighted or clustered rows.

    They are lavaan's, where it has any.
    """
    if not (weighted or clustered):
        return method
    method, rules = replace(method, with_sandwich=method.name), method.rules
    if weighted and rules in (_uls, _normal_dwls):
        own = _ULS if rules is _uls else _DWLS
        method = replace(method, discrepancy=own, rules=_by_residuals, uses_rows=True)

    def scaling(rules: Callable[[Fitted], Inference], test: str) -> Method:
        return replace(method, rules=rules, test=test, is_scaled=True)

    if rules in (_ml, _fiml):
        return scaling(_mlr_by_expectation if weighted and clustered else _mlr, _YUAN)
    if rules in (_mlm, _gls) or (clustered and rules is _unscaled):
        return scaling(_to_mean, _SATORRA)
    if rules is _implicit:
        return scaling(_implicit_to_mean, f"{_RESIDUAL}, scaled")
    if clustered and rules in (_uls, _normal_dwls, _wls):  # Gamma has too low a rank to invert
        method = replace(method, discrepancy=_ULS) if rules is _uls else method
        return scaling(_shifted, _SHIFTED)
    return method


def names_with(missing: str, ordinal: bool) -> str:
    """The estimators that treat missing values in this way, for a message."""
    listed = (one for methods in ESTIMATORS.values() if not callable(methods) for one in methods)
    *names, last = (
        one.title for one in listed if (one.missing, one.is_ordinal) == (missing, ordinal)
    )
    return f"{', '.join(names)} and {last}"
