"""The raw data of a few datasets at a time, whatever their source."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array

_CELLS_AT_ONCE = 2**20


def spans(count: int, cells_each: int, budget: int = _CELLS_AT_ONCE) -> Iterator[slice]:
    """Split `count` datasets into slices of at most `budget` cells, a few megabytes."""
    step = max(budget // max(cells_each, 1), 1)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


class Rows(NamedTuple):
    span: slice  # the places of these datasets in their chunk
    values: Array  # (datasets, n, p); or (1, n, p), if they differ only in their weights
    weights: Array | None = None  # (datasets, n): how many times each row counts

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    def each(self) -> Iterator[tuple[Array, Array]]:
        """The rows that count in each dataset, and their weights."""
        for i in range(self.size):
            if self.weights is None:
                yield self.values[i], np.ones(self.values.shape[1])
            else:
                kept = np.flatnonzero(self.weights[i])
                yield self.values[0, kept], self.weights[i, kept].astype(np.float64)

    def spelled_out(self) -> tuple[Array, Array]:
        """The values and the weights, each broadcast to have an entry for every dataset."""
        shape = self.size, *self.values.shape[1:]
        weights = 1.0 if self.weights is None else self.weights.astype(np.float64)
        return np.broadcast_to(self.values, shape), np.broadcast_to(weights, shape[:2])

    def parts(self, cells_each: int, budget: int = 8 * _CELLS_AT_ONCE) -> Iterator["Rows"]:
        """The same datasets in smaller groups, for work that holds many numbers for each."""
        for part in spans(self.size, cells_each, budget):
            span = slice(self.span.start + part.start, self.span.start + part.stop)
            if self.weights is None:
                yield Rows(span, self.values[part])
            else:
                yield Rows(span, self.values, self.weights[part])
