"""Posterior means on one grid for everyone, where an answer's chances are a row of a table.

With a curvature of at most c, an even grid of step h errs by 2 exp(-2 pi^2 / (c h^2)) at most. No
item curves more than its squared slope, so the step is known beforehand to be fine enough. Only the
grid's reach is checked for each person.
"""

import itertools
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.posterior.evidence import Intervals
from jaxfa.core.posterior.fixed import FixedItems

_STEP = 1.25  # where c is 1, for an error of 7e-6
_RIM, _REACH = 6.0, 7.3
_MOST_ON_RIM = 1e-5  # of a person's posterior
_MOST_NODES = 2500  # past this, a rule of a person's own is quicker
_TABLE_CELLS = 2**16
_BLOCK_CELLS = 2**14


class SharedGrid(NamedTuple):
    tables: list[Array]  # (patterns, nodes): the chances of the answers to a few items
    places: Array  # (tables, items): the number of a pattern is this times its codes from 1
    sums: Array  # (nodes, 2 + 2 k): the prior times 1, the rim, the factors and their squares
    origin: Array

    def means(self, rows: Array) -> Array:
        """`(n, 2, k)`, with the standard deviations. NaN for those whom the grid does not reach."""
        sums, step = np.empty((len(rows), self.sums.shape[1])), _BLOCK_CELLS // len(self.sums) + 8
        patterns = (self.places @ np.fmax(rows + 1, 0).T).astype(np.intp)
        for first in range(0, len(rows), step):
            some = patterns[:, first : first + step]
            chances = self.tables[0].take(some[0], axis=0)
            for table, own in zip(self.tables[1:], some[1:], strict=True):
                chances *= table.take(own, axis=0)
            np.matmul(chances, self.sums, out=sums[first : first + step])
        total, rim = sums.T[:2]
        reached = (rim < _MOST_ON_RIM * total) & (total > 1e-280)
        mean, square = np.split(sums[:, 2:] / np.where(reached, total, np.nan)[:, None], 2, axis=1)
        return np.stack([self.origin + mean, np.sqrt(square - mean**2)], axis=1)


def _nodes(slopes: Array) -> Array | None:
    d = slopes.shape[1]
    sizes, axes = np.linalg.eigh(np.eye(d) + slopes.T @ slopes)
    steps = _STEP / np.sqrt(sizes)
    counts = _REACH // steps
    if d > 2 or (2 * counts + 1).prod() > _MOST_NODES:
        return None
    whole = np.array(list(itertools.product(*(np.arange(-count, count + 1) for count in counts))))
    nodes = axes @ (whole * steps).T
    return nodes[:, (nodes**2).sum(0) <= _REACH**2]


def shared_grid(model: FixedItems, n_categories: list[int]) -> SharedGrid | None:
    """One grid for all people, if the items are all ordinal and on one or two factors."""
    slopes, (p, width) = np.asarray(model.slopes), model.cuts.shape
    if len(model.continuous) or model.lines.shape[1] > 1 or (nodes := _nodes(slopes)) is None:
        return None
    each = model.evidence(np.tile(np.arange(width - 1.0), (p, 1)))
    tables, places = [np.ones((1, nodes.shape[1]))], [np.zeros(p)]
    for j, (line, count) in enumerate(zip(slopes @ nodes, n_categories, strict=True)):
        own = Intervals.of(each.lower[j, :count, None] - line, each.upper[j, :count, None] - line)
        chances = np.asarray(own.chance * np.exp(-own.excess * (own.low + own.excess / 2)))
        chances = np.vstack([np.ones(len(line)), chances / chances.max(axis=1, keepdims=True)])
        if len(tables[-1]) > 1 and tables[-1].size * len(chances) > _TABLE_CELLS:
            tables, places = [*tables, np.ones((1, len(line)))], [*places, np.zeros(p)]
        places[-1][j] = len(tables[-1])
        tables[-1] = (chances[:, None] * tables[-1]).reshape(-1, len(line))
    factors, squared = model.root @ nodes, (nodes**2).sum(0)
    sums = np.vstack([np.ones(len(squared)), squared > _RIM**2, factors, factors**2])
    sums = np.ascontiguousarray((sums * np.exp(-squared / 2)).T)
    return SharedGrid(tables, np.array(places), sums, np.asarray(each.origin)[:, 0])
