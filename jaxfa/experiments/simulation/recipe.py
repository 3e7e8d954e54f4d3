"""Checks a population's distribution, and turns it into the steps that draw its rows."""

from collections.abc import Mapping

import numpy as np

from jaxfa.base.arrays import Array, finite_copy
from jaxfa.base.errors import InputError, require_choice, require_number
from jaxfa.core.draws import Recipe
from jaxfa.data.categories import MAX_CATEGORIES
from jaxfa.data.columns import name_list
from jaxfa.data.moments import to_correlations
from jaxfa.experiments.simulation.independent import mixing, sources_for
from jaxfa.experiments.simulation.margins import fleishman, intermediate_correlations, is_rising
from jaxfa.experiments.simulation.moderation import MAX_MODERATORS
from jaxfa.experiments.simulation.population_options import by_variable

QUASI_ROWS = 2**15
_MAX_THRESHOLDS = MAX_CATEGORIES - 1
_FARTHEST_CUT = 6


def build_recipe(
    latent_cov: Array,
    names: tuple[str, ...],
    moments: tuple[Array, Array],
    nonnormal: str | None,
    t_df: float | None,
    cuts: Array | None,
    shares: Array,
) -> Recipe:
    """The recipe for complete rows, as yet without means or moderators.

    `moments` are the skewness and kurtosis, `cuts` are standard scores, and `shares` come from
    `binary_shares`.
    """
    is_binary, is_shaped = shares > 0, bool(np.any(moments))
    if nonnormal is None:
        nonnormal = "independent" if is_binary.any() else "vale-maurelli"
    require_choice("nonnormal", nonnormal, ["vale-maurelli", "independent"])
    if t_df is not None and (is_shaped or is_binary.any()):
        given = "skewness or kurtosis" if is_shaped else "binary"
        raise InputError(f"{given} and t_df each fix the variables' distribution. Give only one.")
    cor, scale = to_correlations(latent_cov), np.sqrt(latent_cov.diagonal())
    if not np.isfinite(cor).all() or np.linalg.eigvalsh(cor)[0] < 1e-10:
        raise InputError("The population's covariances are not positive definite.")
    if t_df is not None:
        t_df = require_number("t_df", t_df, 2, strict=True)
    recipe = Recipe(np.linalg.cholesky(cor), t_df=t_df, scale=scale, cuts=cuts)
    if is_shaped and nonnormal == "vale-maurelli":
        if is_binary.any():
            raise InputError("Beside binary variables, skewness needs nonnormal='independent'.")
        return _vale_maurelli(recipe, cor, moments, names)
    if not (is_shaped or is_binary.any()):
        return recipe
    if len(pairs := np.argwhere(np.triu(np.abs(cor) > 1e-9, 1) & is_binary & is_binary[:, None])):
        first, second = (names[j] for j in pairs[0])
        raise InputError(
            f"Binary variables are drawn independently, so {first!r} and {second!r} cannot covary."
        )
    root = mixing(cor, is_binary)
    recipe = recipe._replace(
        root=root, sources=sources_for(root, *moments, shares, names) if is_shaped else None
    )
    if is_binary.any():
        from scipy.special import ndtri

        binary = np.array([shares, -ndtri(shares)])
        recipe = recipe._replace(root=root / np.where(is_binary, scale, 1), binary=binary)
    return recipe


def _vale_maurelli(
    recipe: Recipe, cor: Array, moments: tuple[Array, Array], names: tuple[str, ...]
) -> Recipe:
    polynomials = np.array([fleishman(*pair) for pair in zip(*moments, strict=True)]).T
    root = np.linalg.cholesky(intermediate_correlations(cor, polynomials, names))
    if recipe.cuts is None:
        return recipe._replace(root=root, polynomials=polynomials)
    # Cutting a rising function of a normal variable equals cutting that variable at other points.
    cuts = recipe.cuts.copy()
    for j in np.flatnonzero(recipe.is_ordinal & is_rising(polynomials)):
        b, c, d = polynomials[:, j]
        for i in np.flatnonzero(np.isfinite(cuts[:, j])):
            roots = np.roots([d, c, b, -c - cuts[i, j]])
            cuts[i, j] = roots[np.abs(roots.imag).argmin()].real
        polynomials[:, j] = 1, 0, 0
    left = polynomials if polynomials[1:].any() else None
    return recipe._replace(root=root, polynomials=left, cuts=cuts)


def binary_shares(given: object, names: tuple[str, ...], means: Array, cov: Array) -> Array:
    """The share of ones of each binary variable, and 0 for the others."""
    shares = np.zeros(len(names))
    stated = given if isinstance(given, Mapping) else {}
    for name in () if given is None else name_list("binary", list(stated) or given):
        require_choice("A name in binary", name, names)
        j = names.index(name)
        shares[j] = require_number(
            f"The share of ones in {name!r}", stated.get(name, float(means[j])), 0, 1, strict=True
        )
        variance = shares[j] * (1 - shares[j])
        if max(abs(means[j] - shares[j]), abs(cov[j, j] - variance)) > 1e-6:
            raise InputError(
                f"{name!r} has the mean {means[j]:.6g} and the variance {cov[j, j]:.6g}, but a "
                f"binary variable with this share of ones has {shares[j]:.6g} and {variance:.6g}."
            )
    return shares


def checked_cuts(given: object, names: tuple[str, ...], is_binary: Array) -> Array | None:
    """The thresholds as `(cuts, p)`, padded with inf. A continuous variable has only padding."""
    each = by_variable("thresholds", given, names, [])
    thresholds: list[object] = list(each) if np.iterable(each) else []
    if not (isinstance(given, Mapping) or any(map(np.iterable, thresholds))):
        thresholds = [[] if binary else given for binary in is_binary]
    if len(thresholds) != len(names):
        raise InputError(
            f"thresholds must be one list, or one for each of the {len(names)} variables."
        )
    cuts = np.full((_MAX_THRESHOLDS, len(names)), np.inf)
    for j, listed in enumerate(thresholds):
        own = np.atleast_1d(finite_copy("thresholds", listed))
        if own.ndim > 1 or len(own) > _MAX_THRESHOLDS or (np.diff(own) <= 0).any():
            raise InputError(
                f"The thresholds of {names[j]!r} must be up to {_MAX_THRESHOLDS} increasing "
                f"numbers, not {own.tolist()}."
            )
        if len(own) and is_binary[j]:
            raise InputError(f"{names[j]!r} is binary, so it cannot have thresholds too.")
        cuts[: len(own), j] = own
    return cuts[np.isfinite(cuts).any(axis=1)] if np.isfinite(cuts).any() else None


def require_reachable(standard_cuts: Array, names: tuple[str, ...]) -> None:
    far = np.isfinite(standard_cuts) & (np.abs(standard_cuts) > _FARTHEST_CUT)
    if far.any():
        raise InputError(
            f"The thresholds of {names[far.any(axis=0).argmax()]!r} must lie within "
            f"{_FARTHEST_CUT} standard deviations of its mean."
        )


def quasi_random_rows(recipe: Recipe) -> Array:
    """Complete rows from Sobol points, whose error is far below that of as many random ones."""
    from scipy.special import chdtri, ndtri
    from scipy.stats import qmc

    uniform = qmc.Sobol(recipe.width + 2, seed=0).random(QUASI_ROWS).clip(1e-12)
    squares = None if recipe.t_df is None else chdtri(recipe.t_df, uniform[:, -1])
    numbers = (uniform[:, 0] * 2**MAX_MODERATORS).astype(int)  # a row's number decides its groups
    return recipe._replace(missing=None).rows(ndtri(uniform[:, 1:-1]), numbers, squares, None)
