"""The assignment problem, by the Hungarian method with shortest augmenting paths."""

from typing import NamedTuple

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, while_loop

_NOBODY = -1


class _Partial(NamedTuple):
    cost: Tensor  # never negative, and zero for the pairs that are assigned
    owners: Tensor  # the row that has each column


class _Paths(NamedTuple):
    """Dijkstra's search from one row that has no column, by way of rows that would give theirs."""

    lengths: Tensor  # to each column
    outcomes: Tensor  # for each column, the owners once the path to it is taken
    visited: Tensor
    nearest: Tensor


def best_assignment(gain: Tensor) -> Tensor:
    """The permutation matrix, as booleans, that takes the largest sum from finite `(k, k)` gains.

    Each row first takes its best column. Only those that lose theirs to another need a search.
    """
    xp, numbers = namespace(gain), np.arange(len(gain))
    wishes = gain.argmax(1)[:, None] == numbers
    owners = xp.where(wishes.any(0), wishes.argmax(0), _NOBODY)
    partial = _Partial(gain.max(1, keepdims=True) - gain, owners)
    owners = while_loop(lambda partial: xp.any(partial.owners == _NOBODY), _augment, partial).owners
    return owners == numbers[:, None]


def _augment(partial: _Partial) -> _Partial:
    cost, owners = partial
    xp, numbers = namespace(cost), np.arange(len(cost))
    own, holds = np.eye(len(cost), dtype=bool), owners == numbers[:, None]
    root = holds.any(1).argmin()

    def nearest(lengths: Tensor, visited: Tensor) -> Tensor:
        """Among equals, a free column."""
        open_lengths = xp.where(visited, np.inf, lengths)
        return ((open_lengths == open_lengths.min()) * (1 + (owners == _NOBODY))).argmax()

    def visit(paths: _Paths) -> _Paths:
        column = paths.nearest
        visited = paths.visited | (numbers == column)
        owner, so_far = owners[column], paths.lengths[column]
        onward = cost[owner]
        through = so_far + onward
        shorter = ~visited & (through < paths.lengths)
        lengths = xp.where(shorter, through, paths.lengths)
        outcomes = xp.where(own, owner, paths.outcomes[column])
        outcomes = xp.where(shorter[:, None], outcomes, paths.outcomes)
        return _Paths(lengths, outcomes, visited, nearest(lengths, visited))

    nothing = xp.zeros(len(cost), bool)
    paths = _Paths(cost[root], xp.where(own, root, owners), nothing, nearest(cost[root], nothing))
    # Under `vmap` this also runs for complete assignments, which have no free column to reach.
    incomplete = (owners == _NOBODY).any()
    paths = while_loop(lambda paths: incomplete & (owners[paths.nearest] != _NOBODY), visit, paths)
    length = paths.lengths[paths.nearest]
    by_column = xp.where(paths.visited, length - paths.lengths, 0)
    by_row = xp.where(numbers == root, length, (holds * by_column).sum(1))
    return _Partial(cost + by_column - by_row[:, None], paths.outcomes[paths.nearest])
