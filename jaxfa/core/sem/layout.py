"""Which statistics least squares fits, and in what order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxfa.base.arrays import Array

Node = tuple[int, int]  # a variable's number, and that of its stand-in among the nodes


@dataclass(frozen=True)
class StatisticsLayout:
    """Thresholds come first, and then a moment for each of the `pairs`.

    With ordinal items, the moments are conditional on the covariates: the moment of a response with
    a covariate is its slope, and means and covariances are those where the covariates are zero.
    """

    n_variables: int
    has_means: bool
    ordinal: tuple[int, ...] = ()
    covariates: tuple[Node, ...] = ()
    mediators: tuple[Node, ...] = ()  # ordinal causes whose scales set their residual variances
    theta: bool = False  # the residual variances of ordinal items set their scales

    @cached_property
    def given(self) -> Array:
        """The numbers of the covariates."""
        return np.array([variable for variable, _ in self.covariates], int)

    @cached_property
    def continuous(self) -> Array:
        return np.setdiff1d(np.arange(self.n_variables), [*self.ordinal, *self.given])

    @cached_property
    def responses(self) -> Array:
        """The ordinal ones, and then the continuous ones."""
        return np.append(np.array(self.ordinal, int), self.continuous)

    @cached_property
    def is_ordinal(self) -> Array:
        return np.isin(np.arange(self.n_variables), self.ordinal)

    @property
    def is_tabled(self) -> bool:
        """Whether the tables of pairs of items are all that the statistics need."""
        return len(self.ordinal) == self.n_variables

    @cached_property
    def couples(self) -> tuple[Array, Array, Array]:
        """`(2, any)` places among `responses`: both ordinal, the first only, and neither."""
        both = np.array(np.triu_indices(len(self.responses), 1))
        n_continuous = (both >= len(self.ordinal)).sum(0)
        return both[:, n_continuous == 0], both[:, n_continuous == 1], both[:, n_continuous == 2]

    @cached_property
    def n_couples(self) -> int:
        return sum(kind.shape[1] for kind in self.couples)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Couples, variances, means and slopes. A mean is a pair with the number `n_variables`."""
        own, means = self.continuous, self.continuous[: None if self.has_means else 0]
        first, second = np.hstack(
            [
                self.responses[np.hstack(self.couples)],
                [own, own],
                [means, np.full_like(means, self.n_variables)],
                np.reshape(np.meshgrid(self.responses, self.given, indexing="ij"), (2, -1)),
            ]
        )
        return first, second

    @cached_property
    def places(self) -> Array:
        """`(p + 1, p + 1)`: each cell's place among the `pairs`, or one past them."""
        first, second = self.pairs
        places = np.full((self.n_variables + 1,) * 2, len(first))
        places[first, second] = places[second, first] = np.arange(len(first))
        return places

    def selector(self, nodes: tuple[Node, ...], n_nodes: int) -> Array:
        """`(p, nodes)`, with a 1 for each of these variables."""
        marks = np.zeros((self.n_variables, n_nodes))
        marks[tuple(np.transpose(nodes))] = 1
        return marks
