"""Factor scores of an SEM, from the moments that it implies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack, cast

import jax
import numpy as np

from jaxfa.base.arrays import Array, diagonal
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.numerics.lapack import host_inverse
from jaxfa.core.posterior.fixed import ROUNDING, ItemParameters, padded_cuts
from jaxfa.core.scores import POSTERIOR_METHODS, Solution, require_method
from jaxfa.core.sem.algebra import Implied
from jaxfa.data.meaning import PLAIN, Label
from jaxfa.data.moments import to_correlations
from jaxfa.results.scoring.linear import FactorUnits, LinearRule, linear_rule
from jaxfa.results.scoring.posterior import fixed_rule
from jaxfa.results.scoring.record import ScoringOptions
from jaxfa.results.scoring.rule import BatchRules, GroupRules, Rule
from jaxfa.results.scoring.scorer import Scorer, batch_rules, with_labels
from jaxfa.results.sem.numbers import SEMNumbers

if TYPE_CHECKING:
    import pandas as pd


def sem_method(method: str | None, is_ordinal: bool) -> str:
    """The scoring method that takes effect. For normal items, MAP and EAP are regression."""
    if method is None:
        return "map" if is_ordinal else "regression"
    method = require_method(method, ["regression", "bartlett", *POSTERIOR_METHODS])
    if is_ordinal and method not in POSTERIOR_METHODS:
        raise InputError("Scores of ordinal items are not linear. Use 'map' or 'eap'.")
    return method if is_ordinal or method == "bartlett" else "regression"


class SEMScores(SEMNumbers):
    @checks_keywords()
    def scorer(
        self,
        method: str | None = None,
        *,
        group: Label | None = None,
        **options: Unpack[ScoringOptions],
    ) -> Scorer:
        """Make a `Scorer`, which computes factor scores on the factors' own scales.

        Args:
            method: `"regression"` (the default) or `"bartlett"`. With ordinal items, the posterior
                mode `"map"` (the default) or mean `"eap"`.
            group: Score everyone by this group's model. By default each row's own group is used.
            options: The options of `Scorer.with_options`.
        """
        method = sem_method(method, bool(self.model.ordered))
        if not self.factor_names:
            raise InputError("This model has no factors to score.")
        for name in self.names:  # new data are cleaned by the codes of the model's own columns
            has_parts = set(name.split(":")) <= set(self.names)
            if self.coding.get(name, PLAIN).real is True and not has_parts:
                raise InputError(f"To score with {name}, the model must hold both its parts too.")
        implied, number, coding = self._with_means(), self.group_number(group), self.coding
        covariates = self.model.roles.covariates
        items = tuple(name for name in self.names if name not in covariates)
        names = items + covariates if self.model.ordered else self.names
        by_group = bool(self.group_labels) and group is None

        answers = cast(Mapping[str, tuple[float, ...]], self.levels)

        def of_group(index: tuple[int | slice, ...], number: int) -> Rule:
            own = jax.tree.map(lambda part: part[(*index, number)], implied)
            if self.model.ordered:
                return fixed_rule(method, items, self._item_parameters(own, names), answers)
            return _linear(method, names, len(self.factor_names), own)

        def rule_of(index: tuple[int, ...]) -> Rule:
            if by_group:
                return GroupRules(tuple(of_group(index, g) for g in range(len(self.group_labels))))
            return of_group(index, number)

        rule: Rule | BatchRules
        if is_plain := not (self.model.ordered or by_group):  # a whole batch at once
            rule = of_group((slice(None),) * self.ids.ndim, number)
        else:
            rule = batch_rules(self.ids.shape, rule_of)
        if by_group:
            column = str(self.model.group)
            names, covariates = (*names, column), (*covariates, column)
            coding = with_labels(coding, {column: self.group_labels})
        by_number = self.model.by_number or not is_plain
        scorer = Scorer(method, names, self.factor_names, rule, {}, covariates, by_number)
        return scorer.with_coding(coding).with_options(**options)

    def scores(
        self,
        data: object,
        method: str | None = None,
        *,
        se: bool = False,
        **options: Unpack[ScoringOptions],
    ) -> "Array | pd.DataFrame":
        """Factor scores of `data`. This is short for `fit.scorer(method)(data)`."""
        return self.scorer(method, **options)(data, se=se)

    def _with_means(self) -> Implied:
        """The implied moments, with the sample's means if the model has none."""
        implied = self._implied
        if implied.mean is None and not self.model.ordered and self.stored["has_mean"].all():
            return implied._replace(mean=self._observed["mean"])
        return implied

    def _item_parameters(self, implied: Implied, names: tuple[str, ...]) -> ItemParameters:
        """One group's regressions of factors on covariates, and of items on both."""
        k, order = len(self.factor_names), [self.names.index(name) for name in names]
        p = len(names) - len(self.model.roles.covariates)
        with_factors = implied.structure[order, :k]
        cov = np.block(
            [
                [implied.latent_cov[:k, :k], with_factors.T],
                [with_factors, implied.cov[np.ix_(order, order)]],
            ]
        )
        mean = np.zeros(len(cov))
        if implied.mean is not None and implied.latent_mean is not None:
            mean = np.concatenate([implied.latent_mean[:k], implied.mean[order]])
        if not np.isfinite(cov).all():
            raise InputError("The fit failed, so there are no scores.")
        own, given = slice(k + p), slice(k + p, None)
        effects = _regression(cov[own, given], cov[given, given])
        cov, mean = cov[own, own] - effects @ cov[given, own], mean[own] - effects @ mean[given]
        loadings = _regression(cov[k:, :k], cov[:k, :k])
        owners = np.array([name for name, _ in self.structure.thresholds])
        return ItemParameters(
            loadings=loadings,
            intercepts=mean[k:] - loadings @ mean[:k],
            item_effects=effects[k:] - loadings @ effects[:k],
            residual_cov=cov[k:, k:] - loadings @ cov[:k, k:],
            thresholds=padded_cuts(
                [np.asarray(implied.thresholds)[owners == x] for x in names[:p]]
            ),
            factor_mean=mean[:k],
            factor_effects=effects[:k],
            factor_cov=cov[:k, :k],
        )


def _regression(with_causes: Array, of_causes: Array) -> Array:
    """Slopes from covariances. The predictors may be collinear."""
    sd = np.sqrt(np.abs(of_causes.diagonal())) + (of_causes.diagonal() == 0)
    inverse = np.linalg.pinv(of_causes / np.outer(sd, sd), rtol=ROUNDING, hermitian=True)
    return with_causes / sd @ inverse / sd


def _linear(method: str, names: tuple[str, ...], k: int, implied: Implied) -> LinearRule:
    cov, mean, _, structure, latent_cov, latent_mean, *_ = jax.tree.map(np.asarray, implied)
    with np.errstate(invalid="ignore"):
        sd = np.sqrt(diagonal(cov))
        factor_sd = np.sqrt(diagonal(latent_cov)[..., :k])
    if cov.ndim == 2 and not (factor_sd > 0).all():
        raise InputError("A factor's variance is not positive, so it has no scores.")
    phi = to_correlations(latent_cov[..., :k, :k])
    loadings = structure[..., :k] / sd[..., None] / factor_sd[..., None, :] @ host_inverse(phi)
    units = FactorUnits(0 * factor_sd if latent_mean is None else latent_mean[..., :k], factor_sd)
    return linear_rule(
        method, names, Solution(loadings, phi, None, to_correlations(cov)), mean, sd, units
    )
