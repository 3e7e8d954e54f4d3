"""Turns covariances into correlations, and finds the matrices that cannot be analysed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics import lapack
from jaxfa.core.status import Status

ASYMMETRY = 1e-6  # between correlations; float32 rounding passes, a typing slip does not
LEAST_EIGENVALUE = 1e-4
_SINGULAR = 1e-10  # the share of a variable's variance that the others must leave unexplained


class Screened(NamedTuple):
    cor: Tensor  # meaningless unless the status is `CONVERGED`
    logdet: Tensor
    status: Tensor
    n_obs: Tensor  # NaN where unknown


def _scales(cov: Tensor) -> Tensor:
    """What multiplies each covariance to give a correlation."""
    variances = diagonal(cov)
    # NumPy and XLA round this form alike, so a single fit starts from the same bits as a batch.
    scale = namespace(cov).sqrt(variances) / variances
    return scale[..., None] * scale[..., None, :]


def correlations(cov: Tensor) -> Tensor:
    """The correlations of a covariance matrix, made exactly symmetric."""
    return (cov + cov.mT) * (_scales(cov) / 2)


def _soundness(cov: Tensor, cor: Tensor) -> tuple[Tensor, Tensor]:
    """Whether `cov` is symmetric, and whether it is finite. NaN and infinities fail both.

    One sum of floats tells both, and is several times quicker than `all`.
    """
    xp = namespace(cov)
    faults = xp.where(xp.abs(cov * _scales(cov) - cor) <= ASYMMETRY / 2, 0.0, 1.0)
    total = xp.where(xp.abs(cov) < np.inf, faults, np.inf).sum(-2).sum(-1)
    return total == 0, total < np.inf


def screen(cov: Tensor, n_obs: Tensor) -> Screened:
    """Turn one covariance matrix into correlations, and check that it can be analysed.

    The result has `cor`, its log-determinant `logdet`, a `status` and `n_obs`.
    """
    xp, cor = namespace(cov), correlations(cov)
    symmetric, finite = _soundness(cov, cor)
    pivots = lapack.cholesky_diagonal(cor) ** 2
    definite = symmetric & (pivots > _SINGULAR).all()
    status = xp.where(definite, int(Status.CONVERGED), int(Status.NOT_POSITIVE_DEFINITE))
    for cause, found in (  # the later ones explain the earlier
        (Status.NOT_SYMMETRIC, ~symmetric),
        (Status.CONSTANT_VARIABLE, ~(diagonal(cov) > 0).all()),
        (Status.NOT_FINITE, ~finite),
        (Status.TOO_FEW_ROWS, n_obs <= len(cov)),
    ):
        status = xp.where(found, int(cause), status)
    logdet = xp.where(definite, xp.log(pivots).sum(), np.nan)
    return Screened(cor, logdet, status.astype(np.int8), n_obs)


def smooth(cov: Tensor, least: float = LEAST_EIGENVALUE) -> tuple[Tensor, Tensor]:
    """Raise the small eigenvalues of the correlations, and keep the variances.

    Also returns whether that changed anything. NumPy arrays may have leading axes.
    """
    xp, cor = namespace(cov), correlations(cov)
    usable = _soundness(cov, cor)[0]
    cor = xp.where(usable[..., None, None], cor, np.eye(cov.shape[-1]))
    raised, smallest = (_raised if xp is np else _differentiably_raised)(cor, least)
    changed = usable & (smallest < least)
    return xp.where(changed[..., None, None], correlations(raised) / _scales(cov), cov), changed


def _raised(cor: Tensor, least: float) -> tuple[Tensor, Tensor]:
    values, vectors = lapack.eigh(cor)
    kept = namespace(cor).maximum(values, least)
    return vectors.mT * kept[..., None, :] @ vectors, values[..., -1]


_differentiably_raised = jax.custom_jvp(_raised, nondiff_argnums=(1,))


@_differentiably_raised.defjvp
def _raised_jvp(
    least: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Daleckii and Krein's formula, which holds at tied eigenvalues too."""
    values, vectors = lapack.eigh(*primals)
    kept, low = jnp.maximum(values, least), values < least
    mixed = low != low[:, None]
    slopes = (kept - kept[:, None]) / jnp.where(mixed, values - values[:, None], 1)
    inner = vectors @ tangents[0] @ vectors.T
    change = vectors.T @ (jnp.where(mixed, slopes, ~low) * inner) @ vectors
    return _differentiably_raised(*primals, least), (change, inner[-1, -1])
