"""The casewise normal likelihood of rows with missing values, and its derivatives.

With W the inverse covariances and m a row's missing variables, the inverse of its observed block is
P = W - W[:, m] W[m, m]^-1 W[m, :]. The missing variables are swept out one at a time, for a block
of rows at once. Rows are sorted by their number of gaps, so most blocks need few sweeps, and no
shape depends on the patterns. Arrays of moments have an axis for the groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import lax

from jaxfa.base.arrays import diagonal, power_of_two
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import (
    Index,
    T,
    Tensor,
    for_loop,
    namespace,
    pick,
    places_of,
    written,
)
from jaxfa.core.numerics import descent, lapack
from jaxfa.core.numerics.small import inverses_with_logdets
from jaxfa.core.rows import BlockIndex, RowBlocks

_TOLERANCE, _MAX_STEPS = 1e-8, 2000
MOST_IN_BLOCK, _LEAST_IN_BLOCK = 256, 32  # a block takes as many sweeps as its worst row
_LAYERS_AT_ONCE = 4  # a turn of a compiled loop costs more than a few layers of a short block


class Gaps(NamedTuple):
    """Rows, or a few that stand for many."""

    terms: Tensor  # (blocks, rows, p + 1): deviations from `centre`, 0 where missing; then a 1
    shares: Tensor  # (blocks, rows): of the group
    turns: Tensor  # (blocks, rows, p): 1 for a row's first gap, 2 for its second, ...; or 0
    layout: BlockIndex
    centre: Tensor  # (groups, p)


def priority_of(values: Tensor) -> Tensor:
    """Rows with the most gaps come first, and rows of one pattern nearly always together."""
    gaps, p = namespace(values).isnan(values), values.shape[-1]
    digest = (gaps * np.random.default_rng(0).integers(2**14, size=p)).sum(-1) % 2**14
    return (p - gaps.sum(-1)) << 14 | digest


def gaps_of(rows: RowBlocks, centre: Tensor, sizes: Tensor) -> Gaps:
    xp, groups = namespace(rows.values), rows.layout.groups
    counted = rows.weights[..., None] > 0
    missing = xp.isnan(rows.values) & counted
    deviations = blocks.deviations(rows.values, pick(centre, groups, 0)[:, None])
    # A product with a triangle is far quicker in XLA than `cumsum`.
    turns = missing * (missing.astype(np.float32) @ np.tri(missing.shape[-1], dtype=np.float32).T)
    return Gaps(
        xp.concatenate([deviations, 1.0 * counted], axis=-1),
        rows.weights / xp.maximum(pick(sizes, groups), 1e-300)[:, None],
        turns.astype(np.int16),
        rows.layout,
        centre,
    )


def condensed(gaps: Gaps) -> Gaps:
    """The same likelihood from fewer rows: p + 1 of equal cross-products replace many alike."""
    xp, (_, size, width) = namespace(gaps.terms), gaps.terms.shape
    shares, turns = gaps.shares.ravel(), gaps.turns.reshape(-1, width - 1)
    groups, numbers = xp.repeat(gaps.layout.groups, size), xp.arange(len(shares))
    kinds = xp.where(shares > 0, groups, -1)
    differs = (turns[1:] != turns[:-1]).any(-1) | (kinds[1:] != kinds[:-1])
    is_head = xp.concatenate([np.ones(1, bool), differs])
    heads, pattern = xp.append(places_of(is_head), len(shares)), is_head.cumsum() - 1
    first, stop = pick(heads, pattern), pick(heads, pattern + 1)
    common = (stop - first > 2 * width) & (shares > 0)
    leaders, n_common = places_of(common & is_head), (common & is_head).sum()

    def replace(turn: Index, terms: Tensor) -> Tensor:
        begin = leaders[turn]
        end = xp.where(turn < n_common, pick(stop, begin), begin)

        def add(step: Index, sums: Tensor) -> Tensor:
            block = begin // size + step
            places = block * size + np.arange(size)
            own = xp.where((begin <= places) & (places < end), pick(gaps.shares, block, 0), 0)
            some = pick(gaps.terms, block, 0)
            return sums + some.T @ (some * own[:, None])

        sums = for_loop(-(-end // size) - begin // size, add, xp.zeros((width, width)))
        scale = xp.sqrt(diagonal(sums))
        unit = xp.where(scale > 0, scale, 1)
        values, vectors = lapack.eigh(sums / unit / unit[:, None])
        root = xp.sqrt(xp.maximum(values, 0))[:, None] * vectors * scale
        return written(terms, begin + np.arange(width), root)  # a spare turn writes past the end

    if len(shares) <= 2 * width:
        return gaps
    terms = for_loop(n_common, replace, gaps.terms.reshape(-1, width).copy())
    shares = xp.where(common, 1.0 * (numbers - first < width), shares)
    counts = ((groups == np.arange(len(gaps.centre))[:, None]) & (shares > 0)).sum(1)
    if xp is not np:  # NumPy can skip the rows that need no further sweep, but compiled code cannot
        size = min(max(power_of_two(len(shares) // 128), _LEAST_IN_BLOCK), size)
    sources, filled, layout = blocks.dealt(places_of(shares > 0), counts, size, len(shares) // size)
    return Gaps(
        xp.where(filled[..., None], pick(terms, sources, 0), 0),
        xp.where(filled, pick(shares, sources), 0),
        xp.where(filled[..., None], pick(turns, sources, 0), 0),
        layout,
        gaps.centre,
    )


class Conditioned(NamedTuple):
    """A block of rows under some moments. Each row's P is W less the squares of its `layers`."""

    pulls: Tensor  # (rows, p): P times the deviation from the mean
    constants: Tensor  # (rows,): 1 for a real row
    shares: Tensor
    deviance: Tensor  # of the block, less the log-determinant of the whole matrix
    layers: Tensor  # (at least `depth`, rows, p)
    depth: Tensor
    weight: Tensor  # W

    @property
    def counts(self) -> Tensor:
        return self.shares * self.constants**2

    def over_layers(self, function: Callable[[Tensor, T], T], state: T) -> T:
        return for_loop(self.depth, lambda turn, state: function(self.layers[turn], state), state)

    def precisions(self) -> Tensor:
        """`(rows, p, p)`: each row's P, the inverse of its observed covariances."""
        whole = namespace(self.weight).tile(self.weight, (len(self.pulls), 1, 1))
        return self.over_layers(lambda layer, left: left - layer[..., None] * layer[:, None], whole)


def conditioned(
    terms: Tensor, shares: Tensor, turns: Tensor, weight: Tensor, shift: Tensor
) -> Conditioned:
    xp, lengths, constants = namespace(terms, weight), turns.max(-1), terms[:, -1]
    depth, p = lengths.max(), len(weight)
    centred = xp.where(turns > 0, 0, terms[:, :-1] - constants[:, None] * shift)

    def sweep(turn: Index, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        layers, pulls, logdets = state
        # Rows with gaps left come first, and NumPy can leave out the others.
        some = slice(np.count_nonzero(lengths > turn) if xp is np else None)
        chosen = 1.0 * (turns[some] == turn + 1)
        column = pick(weight, _dots(chosen, 1.0 * np.arange(p)).astype(np.int32), 0)
        column = _less_earlier(column, layers[:, some], turn, chosen)
        swept = lengths[some] > turn
        pivots = xp.where(swept, _dots(column, chosen), 1)
        layer = column * (swept / xp.sqrt(pivots))[:, None]
        left = pulls[some] - layer * _dots(layer, centred[some])[:, None]
        logdets += (shares * constants**2)[some] @ xp.log(pivots)
        return written(layers, (turn, some), layer), written(pulls, some, left), logdets

    room = int(depth) if xp is np else p + -p % _LAYERS_AT_ONCE
    begun = xp.zeros((room, *centred.shape)), centred @ weight, xp.zeros(())
    layers, pulls, logdets = for_loop(depth, sweep, begun)
    deviance = (shares * _dots(pulls, centred)).sum() + logdets
    return Conditioned(pulls, constants, shares, deviance, layers, depth, weight)


def _less_earlier(pulled: Tensor, layers: Tensor, count: Index, rows: Tensor) -> Tensor:
    """Turns W times each row into P times it, as far as the first `count` layers go.

    The later layers must still be zero.
    """
    if isinstance(layers, np.ndarray):
        return pulled - np.einsum("tn,tnp->np", _dots(layers[:count], rows), layers[:count])

    def subtract(turn: Index, pulled: Tensor) -> Tensor:
        some = lax.dynamic_slice_in_dim(layers, turn * _LAYERS_AT_ONCE, _LAYERS_AT_ONCE)
        return pulled - sum(some * _dots(some, rows)[..., None])

    return for_loop(-(-count // _LAYERS_AT_ONCE), subtract, pulled)


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return np.vecdot(left, right) if isinstance(left, np.ndarray) else (left * right).sum(-1)


def sums_under(
    gaps: Gaps, weight: Tensor, mean: Tensor, term: Callable[..., T], by_group: object = None
) -> T:
    """The sums of `term(a Conditioned block, its group's part of by_group)`."""

    def of_block(terms: Tensor, shares: Tensor, turns: Tensor, own: tuple[Tensor, ...]) -> T:
        return term(conditioned(terms, shares, turns, *own[:2]), own[2])

    everything = weight, mean - gaps.centre, by_group
    return blocks.sums_by_group(of_block, gaps[:3], gaps.layout, everything)


class Deviance(NamedTuple):
    """-2 log L / N without its constant. It changes by tr(by_cov dSigma) + 2 by_mean' dmu."""

    value: Tensor
    by_cov: Tensor
    by_mean: Tensor


def deviance(cov: Tensor, mean: Tensor, gaps: Gaps) -> Deviance:
    """The deviance with its gradient by hand: JAX cannot reverse a loop of unknown length."""

    def term(block: Conditioned, _: None) -> Deviance:
        def add(layer: Tensor, squares: Tensor) -> Tensor:
            counted = layer * block.counts[:, None]
            return squares + layer.T @ counted

        weighted = block.pulls * block.shares[:, None]
        squares = block.over_layers(add, block.pulls.T @ weighted)
        return Deviance(block.deviance, squares, (weighted * block.constants[:, None]).sum(0))

    weight, logdet = inverses_with_logdets(cov)
    value, squares, pull = sums_under(gaps, weight, mean, term)
    return Deviance(logdet + value, weight - (squares + squares.mT) / 2, -pull)


class EMEnd(NamedTuple):
    cov: Tensor
    mean: Tensor
    deviance: Tensor
    converged: Tensor


@dataclass(frozen=True)
class EMSolver:
    """The ML means and covariances, by EM steps of Barzilai and Borwein's lengths.

    The E-step comes from the gradient of the likelihood (Fisher's identity).
    """

    step_cells: int
    eager, branchless = True, False

    def init(
        self, data: tuple[Gaps, Tensor, Tensor], start: Tensor, _: object
    ) -> tuple[tuple[Gaps, Tensor], descent.Descent]:
        """`data` also holds the groups' shares of the rows, and their variances."""
        gaps, shares, variances = data
        unrelated = variances[..., None] * np.eye(variances.shape[-1])
        return (gaps, shares), descent.init((unrelated, gaps.centre))

    def step(self, state: descent.Descent, data: tuple[Gaps, Tensor], _: object) -> descent.Descent:
        (cov, mean), (gaps, shares) = state.trial, data
        values, by_cov, by_mean = deviance(cov, mean, gaps)
        change = -cov @ by_cov @ cov
        direction = (change + change.mT) / 2, -(cov * by_mean[:, None]).sum(-1)
        gradient = by_cov * shares[:, None, None], 2 * by_mean * shares[:, None]
        slope = (gradient[0] * direction[0]).sum() + (gradient[1] * direction[1]).sum()
        value = (values * shares).sum()
        noise = 1e-13 * (mean.shape[-1] + abs(value))
        here = descent.Slope(value, gradient, direction, noise, abs(slope) ** 0.5)
        return descent.step(state, here, lambda point: point, _TOLERANCE, _MAX_STEPS)

    def finish(self, state: descent.Descent, data: object, _: object) -> EMEnd:
        return EMEnd(state.point[0], state.point[1], state.value, state.converged)


def moment_pairs(p: int) -> tuple[Tensor, Tensor]:
    """The order of the distinct moments: covariances, then means, as pairs with the number p."""
    first, second = np.triu_indices(p)
    return np.append(first, np.arange(p)), np.append(second, np.full(p, p))


def moment_cells(p: int) -> Tensor:
    """The cell of a flattened `(p, p)` matrix for each moment; for a mean, its variance's."""
    first, second = moment_pairs(p)
    return first * p + np.where(second < p, second, first)


def moment_information(cov: Tensor, mean: Tensor, gaps: Gaps, observed: bool) -> Tensor:
    """`(groups, moments, moments)`: half the Hessian of `deviance`, or its expectation."""
    xp, p = namespace(cov), cov.shape[-1]
    (first, second), (i, j) = np.triu_indices(p), moment_pairs(p)

    def term(block: Conditioned, _: None) -> Tensor:
        precisions = pick(block.precisions().reshape(-1, p * p), first * p + second)
        constants = block.constants[:, None]
        padded = xp.pad(precisions, ((0, 0), (0, p + 1)))
        if observed:
            pulls = xp.concatenate([block.pulls, constants], axis=1)
            products = pick(pulls, np.append(i, p)) * pick(pulls, np.append(j, p))
            partner = products - constants**2 * padded / 2
        else:
            partner = constants**2 * (padded / 2 + np.eye(1, len(i) + 1, len(i)))
        return precisions.T @ (partner * block.shares[:, None])

    sums = sums_under(gaps, inverses_with_logdets(cov)[0], mean, term)
    sums = xp.pad(sums, ((0, 0), (0, 1), (0, 0)))
    number = np.full((p + 1, p + 1), len(i), np.int32)
    number[i, j] = number[j, i] = np.arange(len(i))

    def at(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        """The sum of P[a, b] times the partner's [c, d], for each two moments."""
        left, right = (pick(pick(xp.asarray(number), x, 0), y) for x, y in ((a, b), (c, d)))
        places = xp.minimum(left, len(first)) * (len(i) + 1) + right
        return pick(sums.reshape(len(cov), -1), places)

    crossed, halves = at(i, j, j, i), np.where(i == j, 0.5, 1)
    return (at(i, i, j, j) + at(j, j, i, i) + crossed + crossed.mT) * halves * halves[:, None]
