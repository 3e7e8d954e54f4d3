"""Which values of a population go missing, and why."""

from collections.abc import Mapping

import numpy as np

from jaxfa.base.arrays import Array, one_or_each
from jaxfa.base.errors import InputError, require_choice, require_number
from jaxfa.core.draws import Recipe
from jaxfa.experiments.simulation.population_options import by_variable
from jaxfa.experiments.simulation.recipe import quasi_random_rows

_RATIO = 4
_N_QUANTILES = 100_000


def mechanism_of(mechanism: str | None, cause: object, ratio: object) -> str:
    if mechanism is None:
        mechanism = "mcar" if cause is None else "mar"
    require_choice("missing_mechanism", mechanism, ["mcar", "mar", "mnar"])
    if cause is not None and mechanism != "mar":
        raise InputError(f"missing_cause applies to the mechanism 'mar', not to {mechanism!r}.")
    if ratio is not None and mechanism == "mcar":
        raise InputError("missing_ratio applies to the mechanisms 'mar' and 'mnar'.")
    return mechanism


def with_missing(
    recipe: Recipe,
    names: tuple[str, ...],
    rate: object,
    mechanism: str,
    cause: str | Mapping[str, str] | None,
    ratio: float | None,
) -> Recipe:
    p = len(names)
    rates = one_or_each("missing_rate", by_variable("missing_rate", rate, names, 0), p).copy()
    for one in rates.tolist():
        require_number("missing_rate", one, 0, 0.99)
    ratio = _RATIO if ratio is None else require_number("missing_ratio", ratio, 0)
    causes = np.arange(p) if mechanism == "mnar" else np.full(p, -1)
    if mechanism == "mar":
        causes = _causes(cause, names)
    is_cause = np.isin(np.arange(p), causes) & (mechanism == "mar")
    if not np.iterable(rate):
        rates[is_cause | recipe.is_binary] = 0
    elif len(incomplete := np.flatnonzero(is_cause & (rates > 0))):
        raise InputError(
            f"{names[incomplete[0]]!r} is the cause of other missing values, so under 'mar' it "
            "must have none of its own. Give it the rate 0, or name another missing_cause."
        )
    if not rates.any():
        return recipe
    if mechanism == "mcar":
        return recipe._replace(missing=np.array([rates, rates]))

    chances, splits = np.array([rates, rates]), np.zeros(p)
    used = np.unique(causes[(causes >= 0) & (rates > 0)])
    for j, values in zip(used, _distributions(recipe, used), strict=True):
        candidates = np.unique(values)
        above = 1 - np.searchsorted(values, candidates[:-1], side="right") / len(values)
        if not len(above):
            raise InputError(f"{names[j]!r} hardly varies, so it cannot cause missing values.")
        middle = np.argmin(np.abs(above - 0.5))
        chances[:, causes == j] *= np.array([[1], [ratio]]) / (1 + (ratio - 1) * above[middle])
        splits[causes == j] = candidates[middle]
    if chances.max() > 1:
        worst = chances.max(axis=0).argmax()
        raise InputError(
            f"missing_rate can be at most {rates[worst] / chances.max():.2f} for {names[worst]!r} "
            f"with {mechanism!r} and a missing_ratio of {ratio:g}."
        )
    return recipe._replace(
        missing=chances, split=splits, causes=causes.clip(0) if causes.max() > 0 else None
    )


def _causes(given: str | Mapping[str, str] | None, names: tuple[str, ...]) -> Array:
    """Each variable's cause, or -1 for one whose gaps are completely at random."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(names, names[0] if given is None else given)
    elif own := [name for name, cause in given.items() if name == cause]:
        raise InputError(f"{own[0]!r} can cause its own missing values only with 'mnar'.")
    for name in (*given, *given.values()):
        require_choice("A name in missing_cause", name, names)
    return np.array([names.index(given[name]) if name in given else -1 for name in names])


def _distributions(recipe: Recipe, variables: Array) -> list[Array]:
    """Equally likely values of each variable, sorted, and before its mean is added."""
    from scipy.special import ndtri

    of_one_normal = recipe.sources is None and recipe.binary is None
    of_one_normal &= recipe.t_df is None or recipe.cuts is None  # else the median is still 0
    rows, found = None, []
    for j in variables:
        if of_one_normal and (recipe.moderation is None or j == 0):
            parts = {name: getattr(recipe, name) for name in ("polynomials", "scale", "cuts")}
            own = recipe._replace(**{k: v[..., [j]] for k, v in parts.items() if v is not None})
            values = own.margins(ndtri(np.arange(0.5, _N_QUANTILES)[:, None] / _N_QUANTILES))[:, 0]
        else:
            rows = quasi_random_rows(recipe._replace(mean=None)) if rows is None else rows
            values = rows[:, j]
        found.append(np.sort(values))
    return found
