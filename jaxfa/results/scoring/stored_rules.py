"""Each kind of rule as fields of a scorer's file. Reading checks all that scoring relies on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, finite_copy
from jaxfa.base.errors import InputError, require_count
from jaxfa.core.scores import METHODS, Solution, score_weights
from jaxfa.data.categories import MAX_CATEGORIES
from jaxfa.results.scoring.linear import FactorUnits, LinearRule
from jaxfa.results.scoring.rule import GroupRules, Rule

if TYPE_CHECKING:
    from jaxfa.core.posterior.moderated import ModeratedParameters

Fields = Mapping[str, object]


def fields_of(rule: Rule, names: tuple[str, ...]) -> Fields:
    if isinstance(rule, GroupRules):
        return {"groups": [fields_of(own, names[:-1]) for own in rule.rules]}
    if isinstance(rule, LinearRule):
        fields = {"mean": rule.mean, "sd": rule.sd, "weights": rule.weights}
        if rule.units is not None:
            fields |= {"factor_mean": rule.units.mean, "factor_sd": rule.units.sd}
        if (observed := rule.observed) is not None:
            fields |= {"observed_loadings": observed.loadings, "observed_cor": observed.cor}
        return fields | rule.solution._asdict()
    from jaxfa.results.scoring.posterior import PosteriorRule

    assert isinstance(rule, PosteriorRule)
    cuts = [own[~np.isnan(own)] for own in rule.parameters.thresholds]
    levels = {names[j]: own for j, own in rule.levels.items()}
    return rule.parameters._asdict() | {"thresholds": cuts, "levels": levels}


def array_in(stored: Fields, name: str, *shape: int) -> Array:
    array = finite_copy(name, stored[name])
    if array.shape != shape:
        raise InputError(f"{name} has the shape {array.shape}, not {shape}.")
    return array


def _list(name: str, value: object, length: int | None = None) -> list[object]:
    if not isinstance(value, list) or length not in (None, len(value)):
        raise InputError(f"{name} is not a list{f' of {length}' if length else ''}.")
    return value


def rule_in(stored: Fields, method: str, names: tuple[str, ...], k: int, n_groups: int) -> Rule:
    if "groups" not in stored:
        if method in METHODS:
            return _linear(stored, method, len(names), k)
        return _posterior(stored, method, names, k)
    rules = []
    for own in _list("groups", stored["groups"], n_groups):
        if not isinstance(own, dict) or "groups" in own:
            raise InputError("groups must have the fields of a model for each group.")
        rules.append(rule_in(own, method, names[:-1], k, 0))
    if not rules or any(rule.levels != rules[0].levels for rule in rules):
        raise InputError("its groups do not share their categories.")
    return GroupRules(tuple(rules))


def _linear(stored: Fields, method: str, p: int, k: int) -> LinearRule:
    weights, sd = array_in(stored, "weights", p, k), array_in(stored, "sd", p)
    solution = Solution(
        array_in(stored, "loadings", p, k),
        array_in(stored, "factor_correlation", k, k),
        None if stored["uniquenesses"] is None else array_in(stored, "uniquenesses", p),
        array_in(stored, "cor", p, p),
    )
    observed = units = None
    if "observed_cor" in stored:
        loadings, phi = array_in(stored, "observed_loadings", p, k), solution.factor_correlation
        observed = Solution(loadings, phi, None, array_in(stored, "observed_cor", p, p))
    if "factor_sd" in stored:
        units = FactorUnits(array_in(stored, "factor_mean", k), array_in(stored, "factor_sd", k))
    scale = np.ones(k) if units is None else units.sd
    if (sd <= 0).any() or (scale <= 0).any():
        raise InputError("a standard deviation is not positive.")
    standard = weights / scale
    if not np.allclose(
        score_weights(solution, method), standard, rtol=1e-6, atol=1e-6 * np.abs(standard).max()
    ):
        raise InputError("its weights do not follow from its loadings and correlations.")
    mean = None if stored["mean"] is None else array_in(stored, "mean", p)
    return LinearRule(method, weights, mean, sd, solution, units, observed)


def _rising(name: str, value: object, most: int) -> Array:
    own = finite_copy(name, _list(name, value))
    if own.ndim != 1 or len(own) > most or (np.diff(own) < 0).any():
        raise InputError(f"{name} must be at most {most} rising numbers.")
    return own


def _posterior(stored: Fields, method: str, names: tuple[str, ...], k: int) -> Rule:
    from jaxfa.core.posterior.fixed import ItemParameters, padded_cuts
    from jaxfa.results.scoring.posterior import PosteriorRule, require_proper

    listed = _list("thresholds", stored["thresholds"])
    cuts = [_rising("thresholds", own, MAX_CATEGORIES - 1) for own in listed]
    p = require_count("The number of items", len(cuts), most=len(names))
    if not isinstance(given := stored["levels"], dict):
        raise InputError("levels must have an entry for each ordinal item.")
    levels = {
        j: tuple(_rising("levels", given[name], 1000).tolist())
        for j, name in enumerate(names)
        if name in given
    }
    for j, own in enumerate(cuts):
        found = levels.get(j, [None])
        if not len(own) + 1 == len(set(found)) == len(found) or (j in levels and not len(own)):
            raise InputError(f"the levels of {names[j]!r} do not go with its thresholds.")
    thresholds, c = padded_cuts(cuts), len(names) - p
    if "coefficients" in stored:
        return PosteriorRule(method, _moderated(stored, thresholds, k, c), levels)
    shapes = (p, k), (p,), (p, c), (p, p), None, (k,), (k, c), (k, k)
    parameters = ItemParameters._make(
        thresholds if shape is None else array_in(stored, name, *shape)
        for name, shape in zip(ItemParameters._fields, shapes, strict=True)
    )
    if not all(np.allclose(cov, cov.T) for cov in (parameters.residual_cov, parameters.factor_cov)):
        raise InputError("its covariances are not symmetric.")
    require_proper(parameters, names[:p])
    return PosteriorRule(method, parameters, levels)


def _moderated(stored: Fields, thresholds: Array, k: int, c: int) -> "ModeratedParameters":
    from jaxfa.core.posterior.moderated import ModeratedParameters

    def place(value: object, count: int) -> int:
        return require_count("A position", value, 0, count - 1)

    pairs = (_list("A loading", own, 2) for own in _list("loadings", stored["loadings"]))
    loadings = tuple((place(item, len(thresholds)), place(factor, k)) for item, factor in pairs)
    if len({factor for _, factor in loadings}) < k:
        raise InputError("a factor has no loadings.")

    def part(value: object) -> tuple[int, int, int | None]:
        covariate, power, code = _list("A term's part", value, 3)
        return place(covariate, c), place(power, 10), None if code is None else place(code, 1000)

    terms = tuple(tuple(map(part, _list("A term", own))) for own in _list("terms", stored["terms"]))
    own = ModeratedParameters(
        np.zeros(0), thresholds, array_in(stored, "centres", c), loadings, terms
    )
    shape = sum(own.shape.sizes), 1 + len(terms)
    return own._replace(coefficients=array_in(stored, "coefficients", *shape))
