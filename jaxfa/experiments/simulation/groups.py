"""Checks the groups of a population, and shares a sample's rows among them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxfa.base.arrays import Array, finite_copy
from jaxfa.base.errors import InputError, require_count
from jaxfa.core.draws import Recipe
from jaxfa.experiments.simulation.distribution import Distribution

MAX_GROUPS = 1000
SHARED = "names", "factor_names", "groups", "group_sizes", "group_name"

GroupsOption = int | Sequence[Mapping[str, object]]
SampleSize = int | Sequence[int]


def changes_by_group(groups: object) -> list[Mapping[str, object]]:
    """For each group, the options in which it differs from the population."""
    if not isinstance(groups, list | tuple):
        return [{}] * require_count("groups", groups, 2, MAX_GROUPS)
    require_count("The number of groups", len(groups), 2, MAX_GROUPS)
    for own in groups:
        if not isinstance(own, Mapping):
            raise InputError(f"Each of groups must be a dict of options, not {type(own).__name__}.")
        if shared := own.keys() & SHARED:
            raise InputError(f"{min(shared)} cannot differ between groups.")
    return list(groups)


def checked_sizes(given: object, n_groups: int) -> Array:
    sizes = finite_copy("group_sizes", np.ones(n_groups) if given is None else given)
    if sizes.shape != (n_groups,) or (sizes <= 0).any():
        raise InputError(f"group_sizes must be {n_groups} positive numbers, not {sizes.tolist()}.")
    return sizes


def listed_sizes(n_obs: object, n_groups: int) -> list[int] | None:
    """The groups' sizes if `n_obs` lists them, and `None` if it is one number."""
    if not (isinstance(n_obs, list | tuple) or np.ndim(n_obs)):  # type: ignore[arg-type]
        return None
    sizes = [require_count("Each of n_obs", size) for size in n_obs]  # type: ignore[attr-defined]
    if not n_groups:
        raise InputError(
            "n_obs is a list, but the population has no groups. Give it groups=, or c() in its "
            "syntax."
        )
    if len(sizes) != n_groups:
        raise InputError(f"n_obs lists {len(sizes)} sizes, but there are {n_groups} groups.")
    return sizes


def group_ends(shares: Array, n_obs: int) -> Array:
    """The number of rows up to the end of each group."""
    ends = np.rint(shares.cumsum() * n_obs).astype(np.int64)
    if len(empty := np.flatnonzero(np.diff(ends, prepend=0) == 0)):
        raise InputError(f"n_obs is {n_obs}, which leaves no row for group {empty[0] + 1}.")
    return ends


def _require_alike(recipes: Sequence[Recipe], names: tuple[str, ...]) -> None:
    """Refuse groups in which one column would have different categories."""
    if any(recipe.moderation is not None for recipe in recipes):
        raise InputError("moderators do not combine with groups. A binary one makes two groups.")
    kinds = np.array([recipe.n_cuts - recipe.is_binary for recipe in recipes])
    if len(unlike := np.flatnonzero((kinds != kinds[0]).any(axis=0))):
        raise InputError(f"{names[unlike[0]]!r} must have the same categories in every group.")


def fields_of_groups(
    given: Mapping[str, object], build: Callable[..., Distribution]
) -> dict[str, object]:
    """The fields of a population that has groups. `build` makes the population of one."""
    common = {**given, "groups": None, "group_sizes": None, "group_name": None}
    groups: list[Distribution] = []
    for number, own in enumerate(changes_by_group(given["groups"]), 1):
        try:
            groups.append(build(**{**common, **own}))
        except InputError as error:
            raise type(error)(f"In group {number}: {error}") from None
        if common["_cut_units"] is None:  # all thresholds are in the first group's units
            common["_cut_units"] = groups[0].means, np.sqrt(groups[0].latent_cov.diagonal())
        common["names"], common["factor_names"] = groups[0].names, groups[0].factor_names
    first, name = groups[0], "group" if given["group_name"] is None else given["group_name"]
    if not isinstance(name, str) or name in first.names:
        raise InputError(f"group_name must be a name that no variable has, not {name!r}.")
    _require_alike([one.recipe for one in groups], first.names)
    return vars(first) | {
        "groups": tuple(groups),
        "group_sizes": checked_sizes(given["group_sizes"], len(groups)),
        "group_name": name,
        "missing_rate": max(one.missing_rate or 0 for one in groups),
    }
