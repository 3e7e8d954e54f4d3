"""`Population`: the factor model that simulated data come from."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfa.arrays import Array, float_copy
from jaxfa.data.table import default_names, require_names
from jaxfa.errors import InputError, quoted, require_count, require_seed
from jaxfa.limits import require_size
from jaxfa.results import factor_names, matrix_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Population:
    """Normal variables with zero means and the covariances L Phi L' + Psi.

    Args:
        loadings: `(p, k)`, or `(p,)` for one factor.
        factor_correlation: `(k, k)`, or one number for all pairs. By default, none.
        uniquenesses: `(p,)` or one number. By default, those that give unit variances.
    """

    loadings: Any
    factor_correlation: Any = None
    uniquenesses: Any = None
    _: KW_ONLY
    names: Any = None

    def __post_init__(self) -> None:
        loadings = _finite("loadings", self.loadings)
        loadings = loadings[:, None] if loadings.ndim == 1 else loadings
        if loadings.ndim != 2 or not loadings.size:
            raise InputError(f"loadings must be variables x factors, not of shape {loadings.shape}.")
        p, k = loadings.shape
        require_size(p, k)
        names = default_names(p) if self.names is None else require_names(self.names, p)
        phi = _factor_correlation(self.factor_correlation, k)
        communalities = np.einsum("pk,pk->p", loadings @ phi, loadings)
        fields = {
            "loadings": loadings,
            "factor_correlation": phi,
            "uniquenesses": _uniquenesses(self.uniquenesses, communalities, names),
            "names": names,
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def cov(self) -> Array:
        return self.loadings @ self.factor_correlation @ self.loadings.T + np.diag(self.uniquenesses)

    def sample(self, n_obs: int, seed: int | None = None) -> "pd.DataFrame":
        import pandas as pd

        shape = require_count("n_obs", n_obs), len(self.names)
        normals = np.random.default_rng(require_seed(seed)).standard_normal(shape)
        return pd.DataFrame(normals @ np.linalg.cholesky(self.cov).T, columns=list(self.names))

    def __repr__(self) -> str:
        factors = factor_names(self.loadings.shape[1])
        columns = np.column_stack([self.loadings, self.uniquenesses])
        return "\n\n".join(
            [
                matrix_text("Population", columns, self.names, [*factors, "u2"]),
                matrix_text("Factor correlations", self.factor_correlation, factors, factors),
            ]
        )


def _finite(name: str, values: Any) -> Array:
    array = float_copy(name, values)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite: a population has no unknown values.")
    return array


def _factor_correlation(given: Any, k: int) -> Array:
    phi = _finite("factor_correlation", 0 if given is None else given)
    if phi.ndim == 0:
        phi = np.where(np.eye(k, dtype=bool), 1, phi)
    if phi.shape != (k, k):
        raise InputError(f"factor_correlation must be {k} x {k} or one number, not of shape {phi.shape}.")
    if not np.allclose(phi, phi.T, rtol=0, atol=1e-9) or not np.allclose(phi.diagonal(), 1, rtol=0, atol=1e-9):
        raise InputError("factor_correlation must be symmetric, with ones on its diagonal.")
    if (least := np.linalg.eigvalsh(phi)[0]) < 1e-10:
        raise InputError(f"factor_correlation is not positive definite: it has the eigenvalue {least:.3g}.")
    return phi


def _uniquenesses(given: Any, communalities: Array, names: tuple[str, ...]) -> Array:
    if given is None:
        if len(over := np.flatnonzero(communalities > 1 - 1e-10)):
            raise InputError(
                f"The communality of {quoted(names[i] for i in over)} is 1 or more "
                f"({communalities.max():.4g}), which leaves no unique variance. Lower the loadings, "
                "or give uniquenesses."
            )
        return 1 - communalities
    psi = _finite("uniquenesses", given)
    if psi.shape not in ((), communalities.shape):
        raise InputError(f"uniquenesses must be {len(names)} numbers or one, not of shape {psi.shape}.")
    psi = np.broadcast_to(psi, communalities.shape)
    if len(under := np.flatnonzero(psi <= 0)):
        raise InputError(f"The uniqueness of {quoted(names[i] for i in under)} must be positive.")
    return psi
