"""Checks of the options that describe a population's factor model."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxfa.base.arrays import Array, finite_copy, one_or_each
from jaxfa.base.errors import InputError, quoted, require_choice, require_count, require_number
from jaxfa.base.limits import require_size
from jaxfa.data.moments import to_correlations

# Options that are details, each with the option for the amount without which it has no effect.
GOVERNED_BY = {
    "missing_mechanism": "missing_rate",
    "missing_cause": "missing_rate",
    "missing_ratio": "missing_rate",
    "model_error_seed": "rmsea",
    "rmsea_of": "rmsea",
    "n_cross_loadings": "cross_loading",
}
_OF_GROUPS = {"group_sizes": "groups", "group_name": "groups"}


def require_governed(options: Mapping[str, object]) -> None:
    """Refuse a detail without its amount. An amount of zero counts, so a design can have it."""
    for name, amount in (GOVERNED_BY | _OF_GROUPS).items():
        if options.get(name) is not None and options.get(amount) is None:
            raise InputError(f"{name} has no effect without {amount}. Give that too, or neither.")


def require_once(described: Collection[str], options: Collection[str], origin: str) -> None:
    if twice := set(described) & set(options):
        raise InputError(f"{min(twice)} comes from {origin}, and cannot be given again.")


def by_variable(option: str, given: object, names: tuple[str, ...], default: object) -> object:
    """A dict by name becomes a list, with `default` for the variables that it leaves out."""
    if not isinstance(given, Mapping):
        return given
    for name in given:
        require_choice(f"A name in {option}", name, names)
    return [given.get(name, default) for name in names]


def number_for_each(option: str, given: object, names: tuple[str, ...]) -> Array:
    return one_or_each(option, by_variable(option, given, names, 0), len(names))


def checked_loadings(given: ArrayLike) -> Array:
    loadings = finite_copy("loadings", given)
    loadings = loadings[:, None] if loadings.ndim == 1 else loadings
    if loadings.ndim != 2 or not len(loadings):
        raise InputError(f"loadings must be variables x factors, not of shape {loadings.shape}.")
    require_size(*loadings.shape)
    return loadings


def simple_structure(
    n_factors: int,
    items_per_factor: int,
    loadings: ArrayLike,
    cross_loading: float | None,
    n_cross_loadings: int | None,
) -> Array:
    k = require_count("n_factors", n_factors, least=0)
    size = require_count("items_per_factor", items_per_factor)
    require_size(max(k, 1) * size, k)
    ends = finite_copy("loadings", loadings)
    if ends.shape not in ((), (2,)):
        raise InputError(f"loadings must be one number or a range (low, high), not {loadings!r}.")
    require_governed({"cross_loading": cross_loading, "n_cross_loadings": n_cross_loadings})
    n_crossing = 1 if n_cross_loadings is None else n_cross_loadings
    crossing = np.arange(size) >= size - require_count("n_cross_loadings", n_crossing, 0, size)
    amount = 0 if cross_loading is None else require_number("cross_loading", cross_loading)
    if amount and k < 2:
        raise InputError("cross_loading needs a second factor.")
    if not k:
        return np.zeros((size, 0))
    main = np.kron(np.eye(k), np.linspace(ends.max(), ends.min(), size)[:, None])
    return main + np.kron(np.roll(np.eye(k), 1, axis=1), amount * crossing[:, None])


def checked_factor_correlation(given: ArrayLike | None, k: int) -> Array:
    phi = finite_copy("factor_correlation", 0 if given is None else given)
    if phi.ndim == 0:
        phi = np.where(np.eye(k, dtype=bool), 1, phi)
    if phi.shape != (k, k):
        raise InputError(
            f"factor_correlation must be {k} x {k} or one number, not of shape {phi.shape}."
        )
    if max(np.abs(gap).max(initial=0) for gap in (phi - phi.T, phi.diagonal() - 1)) > 1e-9:
        raise InputError("factor_correlation must be symmetric, with ones on its diagonal.")
    if (least := np.linalg.eigvalsh(phi).min(initial=1)) < 1e-10:
        raise InputError(
            f"factor_correlation is not positive definite: it has the eigenvalue {least:.3g}."
        )
    return phi


def checked_covariances(given: ArrayLike) -> Array:
    cov = finite_copy("cov", given)
    if cov.ndim != 2:
        raise InputError(f"cov must be one matrix, not of shape {cov.shape}.")
    if (cov.diagonal() <= 0).any():
        raise InputError("cov must have positive variances on its diagonal.")
    cor = to_correlations(cov)
    if np.abs(cor - cor.T).max() > 1e-8:
        raise InputError("cov must be symmetric.")
    if (least := np.linalg.eigvalsh(cor)[0]) < 1e-10:
        raise InputError(
            f"cov is not positive definite: its correlations have the eigenvalue {least:.3g}."
        )
    return (cov + cov.T) / 2


def checked_residual_covariances(
    given: ArrayLike | None, communalities: Array, names: tuple[str, ...]
) -> Array:
    if given is None:
        if len(over := np.flatnonzero(communalities > 1 - 1e-10)):
            raise InputError(
                f"The communality of {quoted(names[i] for i in over)} is 1 or more "
                f"({communalities.max():.4g}), which leaves no unique variance. Lower the "
                "loadings, or give uniquenesses."
            )
        return np.diag(1 - communalities)
    if (matrix := finite_copy("uniquenesses", given)).shape == (len(names),) * 2:
        values = np.linalg.eigvalsh(matrix)
        if not np.allclose(matrix, matrix.T) or values[0] < -1e-12 * values[-1]:
            raise InputError("The residual covariances must be symmetric and positive definite.")
        return matrix
    psi = one_or_each("uniquenesses", given, len(names))
    if len(under := np.flatnonzero(psi <= 0)):
        raise InputError(f"The uniqueness of {quoted(names[i] for i in under)} must be positive.")
    return np.diag(psi)
