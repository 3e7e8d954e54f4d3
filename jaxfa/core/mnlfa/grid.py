"""The grids that integrate ordinal items over the factors, and how to tell that one will do.

Moving an even grid by half a step reverses the sign of its leading error. So what that changes is
twice the error, and it is found by the code that is compiled already.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.mnlfa.shape import GRID_EDGE, Shape
from jaxfa.core.namespace import Tensor, namespace

_MOST_NODES = {1: 2600, 2: 450}  # on each factor, by the number of factors
_CLOSE = 2  # Fisher's z of a correlation of 0.96


def usual_nodes(n_items: int) -> int:
    """The quadrature nodes for a factor with this many items.

    Their spacing is near the posterior deviation if all loadings are 0.9.
    """
    return 1 + 2 * math.ceil(GRID_EDGE / min(0.3, 1.35 / math.sqrt(1 + 3.5 * n_items)))


def refinements(shape: Shape) -> Iterator[Shape]:
    """Ever finer grids; then, for two factors, their like with the second axis for residuals."""
    plain = [shape]
    while (n_nodes := 2 * plain[-1].n_nodes - 1) <= _MOST_NODES[shape.n_factors]:
        # They widen too, for people whose answers put them far from their prior.
        plain.append(replace(shape, n_nodes=n_nodes, edge=plain[-1].edge + 1))
    yield from plain[1:]
    if shape.n_factors == 2:
        yield from (replace(one, n_residual_nodes=max(one.n_nodes // 4 + 1, 15)) for one in plain)


def is_ridge(shape: Shape, point: Tensor) -> Tensor:
    """Whether two factors are nearly one."""
    return (namespace(point).abs(shape.parts(point).factor_correlation[:, 0]) > _CLOSE).any()


@functools.lru_cache(maxsize=32)
def finer_grids(grids: tuple[Shape, ...]) -> Array:
    """`(grids, 2)`: the grid to try after each, without and with a ridge; -1 if none is left."""

    def after(position: int, ridge: bool) -> int:
        shape = grids[position]
        by_residuals = bool(ridge or shape.n_residual_nodes)
        for later, other in enumerate(grids[position + 1 :], position + 1):
            if bool(other.n_residual_nodes) == by_residuals and other.n_nodes >= shape.n_nodes:
                return later
        return -1

    return np.array([[after(i, False), after(i, True)] for i in range(len(grids))], np.int8)


def half_steps(shape: Shape) -> Array:
    """The `Dataset.offset` of each check. Both factors at once would miss a high correlation."""
    return np.eye(shape.n_factors) / 2
