"""The moments that a model implies, and their derivatives, for NumPy and JAX arrays alike.

Sigma = T Psi T' + Theta and mu = nu + T alpha, with T = Lambda (I - B)^-1. With C the covariances
of observed and latent variables, the derivative of Sigma by any one cell is u v' + v u', where u
and v are columns of D = [I, T, C]. Means join in as the covariances with one more variable, a
constant. Derivatives of a discrepancy are therefore made of single cells of products D' X D, and no
matrix with a row for each covariance is formed. docs/methods.md derives them.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.numerics import lapack


class Matrices(NamedTuple):
    """A model's parameter matrices, with any leading axes. A part that it lacks is `None`."""

    loadings: Tensor  # (p, m)
    paths: Tensor | None  # (m, m)
    psi: Tensor  # (m, m)
    theta: Tensor  # (p, p)
    intercepts: Tensor | None  # (p,)
    alpha: Tensor | None  # (m,)
    thresholds: Tensor | None  # (all thresholds,)
    scales: Tensor | None  # (p,), of ordinal items


class Implied(NamedTuple):
    cov: Tensor
    mean: Tensor | None
    effects: Tensor  # T
    structure: Tensor  # C
    latent_cov: Tensor
    latent_mean: Tensor | None
    totals: Tensor | None = None  # (I - B)^-1
    thresholds: Tensor | None = None
    scales: Tensor | None = None


class Derivatives(NamedTuple):
    """How the moments change with some parameters: by `weight` (u v' + v u') for each."""

    u: Tensor  # numbers of columns of D
    v: Tensor
    weight: Tensor
    direct: Tensor  # a threshold's or scale's place among those, or one past them


def matrices_from(values: Tensor, places: Matrices) -> Matrices:
    """`places` index a 0 and a 1, followed by the table's `values`."""
    xp = namespace(values)
    constants = xp.zeros((*values.shape[:-1], 2)) + np.arange(2)
    whole = xp.concatenate([constants, values], axis=-1)
    return Matrices._make(None if place is None else pick(whole, place) for place in places)


def or_zero(values: Tensor) -> Tensor:
    """Appends a zero, for an index that may point at nothing."""
    xp = namespace(values)
    return xp.concatenate([values, xp.zeros((*values.shape[:-1], 1))], axis=-1)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(-1)


def outer(vector: Tensor) -> Tensor:
    return vector[..., None] * vector[..., None, :]


def totals_of(paths: Tensor, depth: int | None) -> Tensor:
    """(I - B)^-1. `depth` bounds the longest chain of paths, or is `None` for a loop."""
    eye = np.eye(paths.shape[-1])
    if depth is None:
        return lapack.inverse_of(eye - paths)
    total, power = eye + paths, paths
    for _ in range(depth.bit_length() - 1):
        power = power @ power
        total = total + total @ power
    return total


def implied_by(matrices: Matrices, depth: int | None) -> Implied:
    effects, latent_cov, latent_mean, totals = matrices.loadings, matrices.psi, matrices.alpha, None
    if matrices.paths is not None:
        totals = totals_of(matrices.paths, depth)
        effects = effects @ totals
        latent_cov = totals @ latent_cov @ totals.mT
        latent_mean = None if latent_mean is None else times(totals, latent_mean)
    structure, mean = matrices.loadings @ latent_cov, None
    if latent_mean is not None and matrices.intercepts is not None:
        mean = times(matrices.loadings, latent_mean) + matrices.intercepts
    cov = structure @ matrices.loadings.mT + matrices.theta
    return Implied(cov, mean, effects, structure, latent_cov, latent_mean, totals, *matrices[-2:])


def bordered(
    implied: Implied, matrix: Tensor, vector: Tensor | None = None, corner: float = 0
) -> Tensor:
    """`matrix` with a row and column for the constant, where the model has means."""
    if implied.mean is None:
        return matrix
    xp = namespace(matrix)
    edge = (xp.zeros(matrix.shape[:-1]) if vector is None else vector)[..., None, :]
    last = xp.concatenate([edge, xp.full((*edge.shape[:-1], 1), float(corner))], axis=-1)
    return xp.concatenate([xp.concatenate([matrix, edge.mT], axis=-1), last], axis=-2)


def _latent_directions(implied: Implied) -> Tensor:
    """[T, C], over the means of the latent variables in C's columns."""
    xp = namespace(implied.cov)
    columns = xp.concatenate([implied.effects, implied.structure], axis=-1)
    if implied.latent_mean is None:
        return columns
    levels = xp.concatenate([xp.zeros_like(implied.latent_mean), implied.latent_mean], axis=-1)
    return xp.concatenate([columns, levels[..., None, :]], axis=-2)


def directions(implied: Implied) -> Tensor:
    """D."""
    xp, rest = namespace(implied.cov), _latent_directions(implied)
    eye = xp.zeros((*rest.shape[:-2], 1, 1)) + np.eye(rest.shape[-2])
    return xp.concatenate([eye, rest], axis=-1)


def inner_products(implied: Implied, matrix: Tensor) -> Tensor:
    """D' X D for a `bordered` matrix X, without multiplying by D's identity block."""
    xp, rest = namespace(matrix), _latent_directions(implied)
    weighted = matrix @ rest
    top = xp.concatenate([matrix, weighted], axis=-1)
    bottom = xp.concatenate([weighted.mT, rest.mT @ weighted], axis=-1)
    return xp.concatenate([top, bottom], axis=-2)


def on_cells(products: Tensor, cells: Derivatives) -> Tensor:
    """tr(X dM) / 2 for each cell's change dM of the moments, from D' X D."""
    size = products.shape[-1]
    flat = products.reshape(*products.shape[:-2], size * size)
    return cells.weight * pick(flat, cells.u * size + cells.v)


class Projection(NamedTuple):
    """Finds `on_cells` of the outer products of many rows, each followed by a constant."""

    left: Tensor  # (p, cells)
    right: Tensor
    level: Tensor  # (cells,)

    @classmethod
    def of(cls, implied: Implied, cells: Derivatives, weight: Tensor | None = None) -> "Projection":
        """The projection on these cells. Given a `weight`, rows are first multiplied by it."""
        columns, p = directions(implied), implied.cov.shape[-1]
        own = columns[..., :p, :] if weight is None else weight @ columns[..., :p, :]
        level = pick(columns[..., p:, :].sum(-2), cells.v)
        return cls(pick(own, cells.u) * cells.weight, pick(own, cells.v), level)

    def __call__(self, rows: Tensor, constant: float) -> Tensor:
        return (rows @ self.left) * (rows @ self.right + constant * self.level[..., None, :])


def _blocks(products: Tensor, cells: Derivatives) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """X[u, u'], X[v, v'], X[u, v'] and X[v, u'] for each two cells."""
    with_u, with_v = pick(products, cells.u, -2), pick(products, cells.v, -2)
    return (
        pick(with_u, cells.u),
        pick(with_v, cells.v),
        pick(with_u, cells.v),
        pick(with_v, cells.u),
    )


def squared(products: Tensor, cells: Derivatives) -> Tensor:
    """tr(X dM X dM') / 2 for each two cells, from D' X D."""
    uu, vv, uv, vu = _blocks(products, cells)
    return (uu * vv + uv * vu) * outer(cells.weight)


def paired(one: Tensor, other: Tensor, cells: Derivatives) -> Tensor:
    """tr(X dM Y dM'), from D' X D and D' Y D."""
    (uu, vv, uv, vu), (UU, VV, UV, VU) = _blocks(one, cells), _blocks(other, cells)
    return (uu * VV + vv * UU + uv * VU + vu * UV) * outer(cells.weight)


def information(implied: Implied, weight: Tensor, cells: Derivatives) -> Tensor:
    """tr(W dSigma W dSigma') / 2 + dmu' W dmu, for each two cells."""
    return squared(inner_products(implied, bordered(implied, weight, corner=1)), cells)


def curvature(implied: Implied, pulls: Tensor, cells: Derivatives) -> Tensor:
    """What the model's own second derivatives add to a Hessian. `pulls` is D' (gradient) D."""
    xp, m = namespace(pulls), implied.latent_cov.shape[-1]
    totals = 0 * implied.latent_cov + np.eye(m) if implied.totals is None else implied.totals
    latent = xp.concatenate(
        [
            xp.concatenate([xp.zeros_like(totals), totals.mT], axis=-1),
            xp.concatenate([totals, implied.latent_cov], axis=-1),
        ],
        axis=-2,
    )
    before = (pulls.shape[-1] - 2 * m, 0)
    return paired(pulls, xp.pad(latent, [(0, 0)] * (latent.ndim - 2) + [before] * 2), cells)


def moment_slopes(implied: Implied, cells: Derivatives, first: Tensor, second: Tensor) -> Tensor:
    """`(..., moments, cells)`: the derivatives of the moments of these pairs of variables."""
    columns = directions(implied)
    u, v = pick(columns, cells.u) * cells.weight, pick(columns, cells.v)
    return pick(u, first, -2) * pick(v, second, -2) + pick(v, first, -2) * pick(u, second, -2)
