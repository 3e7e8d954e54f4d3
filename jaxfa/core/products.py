"""Small products and inverses with JAX's quick derivative rules, for code that NumPy runs too."""

import numpy as np

from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics import lapack, small


def gram(rows: Tensor) -> Tensor:
    return rows @ rows.T if isinstance(rows, np.ndarray) else small.gram(rows)


def quadratic_form(rows: Tensor, symmetric: Tensor) -> Tensor:
    if isinstance(rows, np.ndarray) and isinstance(symmetric, np.ndarray):
        return rows @ symmetric @ rows.T
    return small.quadratic_form(rows, symmetric)


def inverse(symmetric: Tensor) -> Tensor:
    """Inverts a symmetric matrix. A singular one raises no error, but is not finite."""
    if isinstance(symmetric, np.ndarray):
        return lapack.host_inverse(symmetric)
    return small.inverse_and_logdet(symmetric)[0]


def inverse_and_logdet(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(symmetric, np.ndarray):
        return small.inverses_with_logdets(symmetric)
    return small.inverse_and_logdet(symmetric)


def orthonormal_rows(square: Tensor) -> Tensor:
    """Gram-Schmidt on the rows."""
    if not isinstance(square, np.ndarray):
        return small.orthonormal_rows(square)
    columns, triangle = np.linalg.qr(square.T)
    return (columns * np.sign(triangle.diagonal())).T
