"""How a point holds a model's coefficients and thresholds."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, cast

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import SomeTensor, namespace

GRID_EDGE = 6.0


class Parts(NamedTuple, Generic[SomeTensor]):
    """The kinds of parameter. Each has rows of coefficients, or of values for each person."""

    intercept: SomeTensor
    loading: SomeTensor
    log_residual_variance: SomeTensor
    factor_mean: SomeTensor
    factor_log_variance: SomeTensor
    factor_correlation: SomeTensor


@dataclass(frozen=True)
class Shape:
    """All that compiled code depends on."""

    n_factors: int
    loadings: tuple[tuple[int, int], ...]  # an item and a factor each
    categories: tuple[int, ...]  # of each item; 0 if it is continuous
    n_nodes: int  # on each factor; 0 if no item is ordinal
    edge: float = GRID_EDGE  # of the grid, in standard deviations of the factor
    n_residual_nodes: int = 0  # if any, the second axis is what the first factor leaves unexplained

    @property
    def n_items(self) -> int:
        return len(self.categories)

    @property
    def sizes(self) -> tuple[int, ...]:
        p, k = self.n_items, self.n_factors
        return p, len(self.loadings), p, k, k, k * (k - 1) // 2

    @property
    def n_cuts(self) -> int:
        return max(max(self.categories) - 1, 0)

    @property
    def cells_a_person(self) -> int:
        """The largest array of the likelihood."""
        nodes = max(self.n_nodes, 1) * max(self.n_residual_nodes, 1)
        return max(self.n_items * nodes, self.n_nodes**self.n_factors)

    @property
    def block_length(self) -> int:
        """People in a block, such that its arrays stay in the cache."""
        return 64 if self.n_cuts else 256

    @property
    def members(self) -> Array:
        """`(k, p)`: 1 where an item loads on a factor."""
        return np.eye(self.n_factors)[:, self.factor_of] @ np.eye(self.n_items)[self.item_of]

    @property
    def item_of(self) -> Array:
        return np.array([item for item, _ in self.loadings])

    @property
    def factor_of(self) -> Array:
        return np.array([factor for _, factor in self.loadings])

    def split(self, rows: SomeTensor, axis: int = 0) -> Parts[SomeTensor]:
        return Parts(*namespace(rows).split(rows, np.cumsum(self.sizes)[:-1], axis))

    def unpack(self, point: SomeTensor) -> tuple[SomeTensor, SomeTensor]:
        """The coefficients `(..., rows, 1 + terms)`, and the thresholds `(..., items, cuts)`."""
        batch = point.shape[:-1]
        first_cut = point.shape[-1] - self.n_items * self.n_cuts
        n_rows = sum(self.sizes)
        coefficients = point[..., :first_cut].reshape(*batch, n_rows, first_cut // n_rows)
        steps = point[..., first_cut:].reshape(*batch, self.n_items, self.n_cuts)
        return cast("tuple[SomeTensor, SomeTensor]", (coefficients, steps))

    def parts(self, point: SomeTensor) -> Parts[SomeTensor]:
        """The coefficients by kind; the last axis holds the baseline and then the effects."""
        return self.split(self.unpack(point)[0], -2)

    @property
    def is_ordinal(self) -> Array:
        return np.array(self.categories) > 0

    def by_item(self, rows: SomeTensor) -> SomeTensor:
        """Adds up the rows of `(..., loadings, n)` that belong to each item."""
        return namespace(rows).matmul(np.eye(self.n_items)[self.item_of].T, rows)
