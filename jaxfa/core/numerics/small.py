"""Linear algebra on k x k and k x p matrices, built from operations that `vmap` makes cheap.

LAPACK costs microseconds a call whatever the size, so only large matrices use it. The derivative
rules reuse the forward products, which plain reverse mode would form a second time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxfa.core.namespace import Index, T, Tensor, namespace, over_first_axis, short_loop
from jaxfa.core.numerics import lapack

MOST_SWEPT = 20  # past this size, a call to LAPACK is worth its overhead


def _batched_last(function: Callable[[jax.Array], T]) -> Callable[[jax.Array], T]:
    """Makes `vmap` put its axis last, for a function of `(k, k, ...)`.

    Short rows leave the vector units idle, and a batch fills them.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], matrices: jax.Array) -> tuple[T, object]:
        results = wrapped(jnp.moveaxis(matrices, 0, -1))
        in_front = jax.tree.map(lambda result: jnp.moveaxis(result, -1, 0), results)
        return in_front, jax.tree.map(lambda _: True, results)

    return wrapped


@_batched_last
def _sweep(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gauss-Jordan inverse and pivots."""
    k = len(matrices)
    position = np.arange(k).reshape(k, *[1] * (matrices.ndim - 2))

    def eliminate(j: Index, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        swept, pivots = carry
        row = lax.dynamic_index_in_dim(swept, j, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, j)
        here = position == j
        row = jnp.where(here, -1, row)
        kept = jnp.where(here[:, None] | here, 0, swept)
        return kept - row[:, None] * (row / pivot), jnp.where(here, pivot, pivots)

    swept, pivots = short_loop(k, eliminate, (matrices, matrices[0]))
    return -swept, pivots


def inverse_and_pivots(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Inverts symmetric matrices. Some pivot is negative or NaN unless one is positive definite."""
    if isinstance(matrices, np.ndarray):
        return lapack.host_inverse_and_pivots(matrices)
    if matrices.ndim > 2:
        return over_first_axis(inverse_and_pivots, matrices)
    if len(matrices) <= MOST_SWEPT:
        return _sweep(matrices)
    return lapack.inverse_and_pivots(matrices)


def pivots_of(matrices: Tensor) -> Tensor:
    """The pivots of `inverse_and_pivots`, without the cost of the inverse."""
    if matrices.ndim > 2:
        return over_first_axis(pivots_of, matrices)
    if isinstance(matrices, jax.Array) and len(matrices) <= MOST_SWEPT:
        return _sweep(matrices)[1]
    return lapack.cholesky_diagonal(matrices) ** 2


def inverses_with_logdets(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """`inverse_and_logdet` of a stack, in NumPy or JAX."""
    if isinstance(matrices, jax.Array):
        return over_first_axis(inverse_and_logdet, matrices)
    inverses, pivots = lapack.host_inverse_and_pivots(matrices)
    return inverses, np.log(pivots).sum(-1)


def definite_inverse(matrix: Tensor) -> Tensor:
    """Inverts a positive definite matrix, in NumPy or JAX."""
    return inverse_and_pivots(matrix)[0] if isinstance(matrix, jax.Array) else np.linalg.inv(matrix)


@jax.custom_jvp
def inverse_and_logdet(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A symmetric matrix's inverse and log-determinant, which is NaN unless it is definite."""
    inverse, pivots = inverse_and_pivots(matrix)
    return jnp.asarray(inverse), jnp.log(pivots).sum()


@inverse_and_logdet.defjvp
def _inverse_and_logdet_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    inverse, logdet = inverse_and_logdet(*primals)
    (change,) = tangents
    return (inverse, logdet), (-inverse @ change @ inverse, (inverse * change).sum())


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """Multiplies matrices that have any further axes last, along which vector units can run."""
    return (left[:, :, None] * right).sum(1)


@jax.custom_jvp
def inverses_and_logdets(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As `inverse_and_logdet`, of `(k, k, ...)`."""
    inverses, pivots = _sweep(matrices)
    return inverses, jnp.log(pivots).sum(0)


@inverses_and_logdets.defjvp
def _inverses_and_logdets_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    inverses, logdets = inverses_and_logdets(*primals)
    (change,) = tangents
    return (inverses, logdets), (
        -product(product(inverses, change), inverses),
        (inverses * change).sum((0, 1)),
    )


@jax.custom_jvp
def gram(rows: jax.Array) -> jax.Array:
    """`rows @ rows.T`."""
    return rows @ rows.T


@gram.defjvp
def _gram_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    half = tangents[0] @ primals[0].T
    return gram(*primals), half + half.T


@jax.custom_jvp
def quadratic_form(rows: jax.Array, symmetric: jax.Array) -> jax.Array:
    """`rows @ symmetric @ rows.T`."""
    return rows @ symmetric @ rows.T


def _quadratic_form_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (rows, symmetric), (rows_change, symmetric_change) = primals, tangents
    product = rows @ symmetric
    terms = []
    if not isinstance(rows_change, SymbolicZero):
        half = rows_change @ product.T
        terms.append(half + half.T)
    if not isinstance(symmetric_change, SymbolicZero):
        terms.append(rows @ symmetric_change @ rows.T)
    return product @ rows.T, sum(terms[1:], terms[0])


quadratic_form.defjvp(_quadratic_form_jvp, symbolic_zeros=True)


@_batched_last
def orthonormal_rows(matrices: jax.Array) -> jax.Array:
    """Modified Gram-Schmidt on the rows of a k x k matrix."""
    position = np.arange(len(matrices)).reshape(-1, *[1] * (matrices.ndim - 1))

    def fix_row(i: Index, rows: jax.Array) -> jax.Array:
        row = lax.dynamic_index_in_dim(rows, i)
        overlaps = (rows * row).sum(1, keepdims=True)
        scale = lax.rsqrt(lax.dynamic_index_in_dim(overlaps, i))
        later = jnp.where(position > i, overlaps * scale**2, 0)
        return jnp.where(position == i, row * scale, rows - later * row)

    return short_loop(len(matrices), fix_row, matrices)


def lower_root(definite: Tensor) -> Tensor:
    """The Cholesky factor of a few factors' covariances, in NumPy or JAX, with its derivatives."""
    xp, columns = namespace(definite), []
    for j in range(len(definite)):
        columns.append(definite[:, j] / xp.sqrt(definite[j, j]))
        definite = definite - columns[-1][:, None] * columns[-1]
    return xp.stack(columns, axis=1)
