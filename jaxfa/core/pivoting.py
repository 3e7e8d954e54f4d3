"""Starting points for extraction and rotation, built one pivot at a time, in NumPy or JAX."""

import numpy as np

from jaxfa.core.namespace import Index, Tensor, namespace, rsqrt, short_loop, written


def _largest(values: Tensor) -> Index:
    """`argmax`, with near ties going to the first, so that rounding cannot choose the pivot."""
    return namespace(values).argmax(values * np.linspace(1, 1 - 1e-5, len(values)))


def pivoted_cholesky(
    matrix: Tensor, diagonal: Tensor, rank: int, preference: Tensor, least_pivot: float
) -> Tensor:
    """`rank` Cholesky rows of `matrix` with its diagonal replaced, largest pivots first.

    Pivots compete after multiplication by `preference`. Small ones are raised to `least_pivot`,
    so an indefinite matrix gives short rows instead of NaN.
    """
    xp, position = namespace(matrix), np.arange(len(matrix))

    def add_row(i: Index, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        rows, remaining = carry
        j = _largest(remaining * preference)
        row = xp.where(position == j, remaining, matrix[j] - rows[:, j] @ rows)
        row = row * rsqrt(xp.maximum(remaining[j], least_pivot))
        return written(rows, i, row), remaining - row**2

    return short_loop(rank, add_row, (xp.zeros((rank, len(matrix))), diagonal))[0]


def pivoted_basis(wide: Tensor) -> Tensor:
    """Orthonormal rows along the most independent columns of a `(k, p)` matrix of any rank."""
    xp, k = namespace(wide), len(wide)
    # Short extra columns complete the basis where the rank falls short.
    columns = xp.concatenate([wide, 1e-6 * np.eye(k)], axis=1)

    def add_row(i: Index, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        basis, remaining = carry
        row = columns[:, _largest(remaining)]
        row = row - (basis @ row) @ basis
        row = row * rsqrt(row @ row)
        return written(basis, i, row), remaining - (row @ columns) ** 2

    return short_loop(k, add_row, (xp.zeros((k, k)), (columns**2).sum(0)))[0]
