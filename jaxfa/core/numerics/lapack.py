"""Dense factorisations that are safe under `vmap` in several threads."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxfa.base.arrays import Array, diagonal
from jaxfa.core.namespace import SomeTensor, T, Tensor, namespace, over_first_axis


def _one_at_a_time_on_cpu(function: Callable[..., T]) -> Callable[..., T]:
    """Makes `vmap` call `function` in a loop on a CPU.

    On jax 0.10.2, batched LAPACK calls from two threads can deadlock; single calls do not.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *arguments: jax.Array) -> tuple[T, object]:
        stacks = [
            argument if is_stack else jnp.broadcast_to(argument, (size, *argument.shape))
            for argument, is_stack in zip(arguments, batched, strict=True)
        ]
        result = lax.platform_dependent(
            stacks,
            cpu=lambda stacks: lax.map(lambda one: function(*one), stacks),
            default=lambda stacks: jax.vmap(function)(*stacks),
        )
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


@_one_at_a_time_on_cpu
def _cholesky_diagonal(symmetric: jax.Array) -> jax.Array:
    # The transpose is LAPACK's layout, which saves a copy.
    return jnp.diagonal(lax.linalg.cholesky(symmetric.T, symmetrize_input=False))


def cholesky_diagonal(symmetric: Tensor) -> Tensor:
    """The diagonal of the Cholesky factor; NaN unless the matrix is positive definite."""
    if isinstance(symmetric, jax.Array):
        return _cholesky_diagonal(symmetric)
    return _each_or_nan(np.linalg.cholesky, symmetric).diagonal()


_cholesky = _one_at_a_time_on_cpu(jnp.linalg.cholesky)


def cholesky(definite: SomeTensor) -> SomeTensor:
    function = _cholesky if namespace(definite) is jnp else np.linalg.cholesky
    return cast(SomeTensor, function(definite))


def _descending_eigh(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    xp = namespace(symmetric)
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(symmetric), symmetric, 0))
    return values[..., ::-1], vectors.mT[..., ::-1, :]


_eigh = jax.custom_jvp(_one_at_a_time_on_cpu(_descending_eigh))


@_eigh.defjvp
def _eigh_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Eigenvectors of tied values have no derivative, and are held still."""
    values, vectors = _eigh(*primals)
    inner = vectors @ (tangents[0] + tangents[0].T) @ vectors.T / 2
    gaps = values[:, None] - values
    mixing = jnp.where(gaps == 0, 0, 1 / jnp.where(gaps == 0, 1, gaps))
    return (values, vectors), (jnp.diagonal(inner), mixing * inner @ vectors)


def eigh(symmetric: SomeTensor) -> tuple[SomeTensor, SomeTensor]:
    """Eigenvalues in descending order, and eigenvectors as rows. Non-finite cells count as 0."""
    function = _eigh if namespace(symmetric) is jnp else _descending_eigh
    return cast("tuple[SomeTensor, SomeTensor]", function(symmetric))


_inverse = _one_at_a_time_on_cpu(jnp.linalg.inv)


@jax.custom_jvp
def inverse(matrix: jax.Array) -> jax.Array:
    return _inverse(matrix)


@inverse.defjvp
def _inverse_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result


@_one_at_a_time_on_cpu
def inverse_and_pivots(symmetric: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse, and the squared Cholesky diagonal; NaN unless it is positive definite."""
    root = lax.linalg.cholesky(symmetric.T, symmetrize_input=False)
    half = lax.linalg.triangular_solve(root, jnp.eye(len(root)), left_side=True, lower=True)
    return half.T @ half, jnp.diagonal(root) ** 2


def host_inverse(matrices: Array) -> Array:
    """Inverts a stack. A singular matrix gets NaN, where NumPy would raise for all of them."""
    return _each_or_nan(np.linalg.inv, matrices)


def host_inverse_and_pivots(symmetric: Array) -> tuple[Array, Array]:
    return host_inverse(symmetric), diagonal(_each_or_nan(np.linalg.cholesky, symmetric)) ** 2


def _each_or_nan(function: Callable[[Array], Array], matrices: Array) -> Array:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return matrices * np.nan
        return np.array([_each_or_nan(function, one) for one in matrices])


def eigenvalues(symmetric: Tensor) -> Tensor:
    """The eigenvalues in descending order. NumPy can spare the vectors."""
    if isinstance(symmetric, jax.Array):
        return _eigh(symmetric)[0]
    return np.linalg.eigvalsh(symmetric)[..., ::-1]


def inverse_of(matrix: Tensor) -> Tensor:
    """Inverts any square matrices, in NumPy or JAX, with any leading axes."""
    if isinstance(matrix, np.ndarray):
        return host_inverse(matrix)
    return inverse(matrix) if matrix.ndim == 2 else over_first_axis(inverse_of, matrix)
