"""The order and signs of factors: one rule, applied to everything that depends on them.

Loadings are `(p, k)` here, as users see them.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import SomeTensor, Tensor, namespace, ranks
from jaxfa.core.numerics.assignment import best_assignment

POOR_MATCH = 0.85  # Tucker's congruence below which two factors are usually read as different


class Freedom(NamedTuple):
    """Which factors may change place, and which may be reflected, with the criterion unchanged."""

    movable: Tensor
    reflectable: Tensor

    @classmethod
    def full(cls, k: int) -> "Freedom":
        return cls(np.ones(k, bool), np.ones(k, bool))


def explained_variance(loadings: SomeTensor, phi: Tensor) -> SomeTensor:
    """diag(Phi L'L): each factor's share of the common variance."""
    return namespace(loadings).sum(phi * (loadings.mT @ loadings), axis=-1)


@functools.lru_cache(maxsize=64)
def _ramp(p: int) -> Array:
    return 1 + 10 ** -(5 + 4 * np.arange(p) / max(p - 1, 1))


def conventional(loadings: Tensor, phi: Tensor, freedom: Freedom) -> Tensor:
    """The signed permutation that puts larger factors first and makes column sums positive."""
    p, k = loadings.shape[-2:]
    # Where sizes are equal or a sum is zero but for rounding, a ramp lets the earlier ones decide.
    sizes = explained_variance(loadings, phi) * (1 - 1e-12 * np.arange(k))
    return in_order(-sizes, _ramp(p) @ loadings, freedom)


def in_order(keys: Tensor, sums: Tensor, freedom: Freedom) -> Tensor:
    """The signed permutation that sorts factors by `keys`, and makes their `sums` positive."""
    xp, movable = namespace(keys, *freedom), freedom.movable
    by_key = ranks(xp.where(movable, keys, np.inf))[..., None] == ranks(1 - movable)
    chosen = xp.where(movable[:, None], by_key, np.eye(len(movable), dtype=bool))
    return chosen * xp.where((sums < 0) & freedom.reflectable, -1.0, 1.0)[..., None]


def matching(loadings: Tensor, reference: Tensor, freedom: Freedom) -> Tensor:
    """The signed permutation that brings the loadings closest to the reference, one to one."""
    xp, k = namespace(loadings, reference), loadings.shape[-1]
    products = reference.T @ loadings
    products = xp.where(xp.abs(products) < 1e100, products, 0)
    allowed = (freedom.movable & freedom.movable[:, None]) | np.eye(k, dtype=bool)
    gain = xp.where(freedom.reflectable, xp.abs(products), products)
    chosen = best_assignment(xp.where(allowed, gain, -1 - 2 * xp.abs(products).sum()))
    return (chosen * xp.where((products < 0) & freedom.reflectable, -1.0, 1.0)).T


def turned(loadings: Tensor, phi: Tensor, orthogonal: Tensor) -> tuple[Tensor, Tensor]:
    return loadings @ orthogonal, orthogonal.mT @ phi @ orthogonal


def congruence(loadings: Tensor, reference: Tensor) -> Tensor:
    """Tucker's coefficient between matching columns; NaN where either is empty."""
    squares = (loadings**2).sum(0) * (reference**2).sum(0)
    return (loadings * reference).sum(0) / namespace(squares).sqrt(squares)


def pairing(loadings: Array, reference: Array, freedom: Freedom) -> tuple[Array, Array]:
    """`matching` for a reference with any number of factors.

    Returns the signed permutation, and the reference's column for each resulting factor. A number
    past the reference's last column means that the factor has no partner.
    """
    k = loadings.shape[1]
    size = max(loadings.shape[1], reference.shape[1])
    wide, wanted = (
        np.pad(matrix, ((0, 0), (0, size - matrix.shape[1]))) for matrix in (loadings, reference)
    )
    loose = Freedom(*(np.pad(flags, (0, size - k), constant_values=True) for flags in freedom))
    turn = np.asarray(matching(wide, wanted, loose))[:k]
    partners = np.flatnonzero(turn.any(axis=0))
    return turn[:, partners], partners
