"""Populations in which covariates change the items (bias) or the factors (true differences)."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_choice, require_number
from jaxfa.core.draws import Moderation

MAX_MODERATORS = 4
_OF_ITEMS = ("intercept", "loading", "log_residual_variance")
_OF_FACTORS = ("factor_mean", "factor_log_variance")
_N_NODES = 9


class Node(NamedTuple):
    """A subpopulation with fixed moderators. Its moments are of the items, then the factors."""

    weight: float
    moderators: Array
    mean: Array
    cov: Array


def _table(name: str, value: object) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict, not {value!r}.")
    return value


def build_moderation(
    moderators: object,
    moderation: object,
    names: tuple[str, ...],
    factor_names: tuple[str, ...],
    *,
    loadings: Array,
    phi: Array,
    latent_cov: Array,
    exactly_normal: bool,
) -> Moderation | None:
    """Check the options `moderators` and `moderation`. The other arguments are checked already."""
    if not moderators:
        if moderation:
            raise InputError("moderation needs moderators, such as {'group': 'binary'}.")
        return None
    moderators = _table("moderators", moderators)
    if len(moderators) > MAX_MODERATORS:
        raise InputError(f"A population has at most {MAX_MODERATORS} moderators.")
    for name, kind in moderators.items():
        require_choice(f"The moderator {name!r}", kind, ["binary", "normal"])
        if name in names:
            raise InputError(f"{name!r} cannot be both an item and a moderator.")
    if not exactly_normal:
        raise InputError(
            "moderators do not combine with rmsea, t_df, binary, skewness or kurtosis."
        )
    owners = dict.fromkeys(_OF_ITEMS, names) | dict.fromkeys(_OF_FACTORS, factor_names)
    slopes = {kind: np.zeros((len(moderators), len(own))) for kind, own in owners.items()}
    for kind, effects in _table("moderation", moderation or {}).items():
        require_choice("A kind of moderation", kind, list(owners))
        for owner, by_moderator in _table(f"moderation[{kind!r}]", effects).items():
            require_choice(f"A name under {kind!r}", owner, owners[kind])
            for name, slope in _table(f"moderation[{kind!r}][{owner!r}]", by_moderator).items():
                require_choice("A moderator", name, list(moderators))
                place = list(moderators).index(name), owners[kind].index(owner)
                slopes[kind][place] = require_number(
                    f"The effect of {name!r} on {owner!r}", slope, -10, 10
                )
    for item, slope, own in zip(names, slopes["loading"].T, loadings, strict=True):
        if slope.any() and not own.any():
            raise InputError(f"{item!r} loads on no factor, so it has no loading to moderate.")
    binary = np.array([kind == "binary" for kind in moderators.values()])
    return Moderation(
        np.where(binary, 2 ** np.maximum(binary.cumsum() - 1, 0), 0),
        loadings,
        np.linalg.cholesky(phi),
        np.linalg.cholesky(latent_cov - loadings @ phi @ loadings.T),
        **slopes,
    )


def conditionals(moderation: Moderation, given: Mapping[int, float]) -> Iterator[Node]:
    """Nodes that integrate over the moderators that are not `given`, before any thresholds."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_N_NODES)
    normal = list(zip(nodes, weights / weights.sum(), strict=True))
    binary = [(0, 0.5), (1, 0.5)]
    size = sum(moderation.loadings.shape)
    choices = [
        [(given[j], 1)] if j in given else binary if period else normal
        for j, period in enumerate(moderation.periods)
    ]
    for choice in itertools.product(*choices):
        values, shares = np.array(choice).T
        # Items and factors are linear in the normal draws, so unit draws give their moments.
        draws = np.vstack([np.zeros(size), np.eye(size)])
        found = np.hstack(moderation.apply(draws, np.tile(values, (size + 1, 1))))
        root = found[1:] - found[0]
        yield Node(float(shares.prod()), values, found[0], root.T @ root)


def mixture(weights: Array, means: Array, covs: Array) -> tuple[Array, Array]:
    """The mean and covariances of a mixture."""
    mean = weights @ means
    return mean, np.tensordot(weights, covs, 1) + (means - mean).T * weights @ (means - mean)
