"""The statistics that tables cannot give: of continuous responses, and of any given covariates.

These are the two stages of Muthen (1984): each response's margin, and then each couple's
correlation with the margins held. As there, information is estimated by the products of the scores.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import polychoric
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import T, Tensor, namespace, over_first_axis, pick, while_loop
from jaxfa.core.rows import RowBlocks
from jaxfa.core.screen import screen
from jaxfa.core.sem import couples, margins, ordinal
from jaxfa.core.sem.algebra import times
from jaxfa.core.sem.couples import Couples
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.margins import Marginals, OrdinalItems, Placed
from jaxfa.core.status import Status

# Newton's steps on atanh(r). One of `_ROUGH_STEP` leaves about its square to go.
_ROUGH_STEP, _LAST_STEP, _MAX_STEPS = 1e-3, 1e-5, 60


class Mixed(NamedTuple):
    """A row's influence on a statistic is linear in its scores. With an axis for the groups."""

    margins: Marginals
    cor: Tensor  # (couples,)
    by_couple: Tensor  # (statistics,): what multiplies the score of its own couple, if it has one
    by_margins: Tensor  # (statistics, real parameters)


class Described(NamedTuple):
    values: Tensor  # those of the layout, less any that the tables give
    variances: Tensor  # N times their sampling variances
    influences: Mixed
    mean: Tensor  # of all variables; zero for an ordinal one
    among_covariates: Tensor


class _Sums(NamedTuple):
    """Sums of the products of scores: of margins, of couples with margins, and of each couple."""

    own: Tensor
    crossed: Tensor
    squares: Tensor


class _Bracketed(NamedTuple, Generic[T]):
    z: Tensor
    low: Tensor
    high: Tensor
    going: Tensor
    steps: Tensor
    more: T


def _kinds(layout: StatisticsLayout) -> list[Tensor]:
    """`StatisticsLayout.couples`, without those that have tables."""
    both, *others = layout.couples
    return [both if layout.covariates else both[:, :0], *others]


def _by_kind(placed: Placed, cor: Tensor, layout: StatisticsLayout) -> list[Couples]:
    """The rows' derivatives for each of the `_kinds` of couple, at the correlations `cor`."""
    kinds, parts, first = (couples.polychoric, couples.polyserial, couples.pearson), [], 0
    nothing = placed.xp.zeros((2, 0, placed.z.shape[1]), cor.dtype)
    for kind, places in zip(kinds, _kinds(layout), strict=True):
        own = cor[first : first + places.shape[1], None]
        parts.append(
            kind(placed, places, own)
            if len(own)
            else Couples(nothing[0], nothing[0], nothing, nothing)
        )
        first += len(own)
    return parts


def _scores(parts: list[Couples]) -> Tensor:
    return namespace(parts[0].score).concatenate([part.score for part in parts])


def _slope(parts: list[Couples], weights: Tensor) -> Tensor:
    """`(2, couples)`: the sums of the scores and of the curvatures."""
    xp = namespace(weights)
    return xp.stack([xp.concatenate([part[i] @ weights for part in parts]) for i in range(2)])


def row_influences(found: Mixed, values: Tensor, layout: StatisticsLayout) -> Tensor:
    """`(statistics, rows)`: how each row of one group moves each statistic."""
    placed = Placed.of(values, found.margins, layout)
    own = _at_couples(_scores(_by_kind(placed, found.cor, layout)), len(found.by_couple), layout)
    return found.by_couple[:, None] * own + found.by_margins @ placed.scores()


def _at_couples(part: Tensor, n_statistics: int, layout: StatisticsLayout) -> Tensor:
    """Puts the couples' rows among all statistics, with zeros for the others."""
    after = len(layout.pairs[0]) - layout.n_couples
    widths = [(n_statistics - len(part) - after, after)] + [(0, 0)] * (part.ndim - 1)
    return namespace(part).pad(part, widths)


def described(
    rows: RowBlocks, layout: StatisticsLayout, items: OrdinalItems
) -> tuple[Described, Tensor]:
    """The statistics with their variances and influences, and the dataset's status."""
    xp, n_groups = namespace(rows.values), len(items.counts)
    sizes, _, mean = blocks.margins_of(rows, n_groups)
    counts = items.counts[..., : items.n_categories]
    found = margins.fitted(rows, layout, counts, mean)
    cor, sums = _correlations(rows, layout, found, sizes, items.pairwise)
    status, among = xp.zeros((), np.int8), xp.zeros((n_groups, 0, 0))
    if layout.covariates:
        covariates = rows._replace(values=pick(rows.values, layout.given))
        among = blocks.moments_by_group(covariates, pick(mean, layout.given)).cov
        status = over_first_axis(screen, among, sizes).status.max()
    status = xp.where((found.sd == 0).any(), np.int8(Status.CONSTANT_VARIABLE), status)
    mean, ties = xp.where(layout.is_ordinal, 0, mean), margins.ties_of(counts, layout)

    def of_group(
        found: Marginals, cor: Tensor, sums: tuple[_Sums, _Sums], ties: Tensor, *rest: Tensor
    ) -> Described:
        counts, mean, among = rest
        values, influences = _linearised(found, cor, sums[0], ties, items, layout)
        variances = _variances(influences, sums[1], layout)
        if layout.covariates:
            values, variances = _with_finite_cuts(
                values,
                variances,
                found,
                replace(items, counts=counts),
                pick(mean, layout.given),
                among,
            )
        return Described(values, variances, influences, mean, among)

    return over_first_axis(of_group, found, cor, sums, ties, items.counts, mean, among), status


def _first_guess(rows: RowBlocks, every: Placed, layout: StatisticsLayout, sizes: Tensor) -> Tensor:
    """A start for each couple's atanh(r), from the correlations of the expected residuals."""
    xp, (first, second) = namespace(sizes), np.hstack(_kinds(layout))

    def residuals(placed: Placed, weights: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        handles = placed.ordinal_handles()
        expected = xp.concatenate([-handles[0] - handles[1], placed.z])
        seen = xp.concatenate([placed.upper - placed.lower < 2 * margins.FAR, placed.seen])
        both = xp.concatenate([expected, seen])
        return both * weights @ both.T, expected**2 @ weights

    products, squares = blocks.sums_by_group(residuals, (every, rows.weights), rows.layout, sizes)
    q = len(layout.responses)
    together, spread = products[:, q + first, q + second], squares / diagonal(products)[:, q:]
    guess = products[:, first, second] / together / (spread[:, first] * spread[:, second])
    most = np.where(first < len(layout.ordinal), 0.9, polychoric.LARGEST)
    return xp.arctanh(xp.clip(guess, -most, most))


def _newton(
    evaluate: Callable[[Tensor], tuple[Tensor, T]], start: Tensor, nothing: T, last_step: float
) -> tuple[Tensor, T]:
    """Finds every couple's atanh(r) by Newton's method.

    `evaluate(r)` gives a `_slope` and anything else, and the last of those extras is returned too.
    """
    xp = namespace(start)

    def step(state: _Bracketed[T]) -> _Bracketed[T]:
        r = xp.tanh(state.z)
        slope, more = evaluate(r)
        score, curvature = slope[:, 0], slope[:, 1] * (1 - r**2) + 2 * r * slope[:, 0]
        z, low, high = polychoric.bracketed_step(state.z, score, curvature, state.low, state.high)
        z = xp.where(xp.isnan(score), np.nan, z)
        going = (xp.abs(z - state.z) > last_step).any() & (state.steps < _MAX_STEPS)
        return _Bracketed(z, low, high, going, state.steps + 1, more)

    edge = xp.full(start.shape, np.arctanh(polychoric.LARGEST))
    state = _Bracketed(start, -edge, edge, xp.array(True), xp.zeros(()), nothing)
    state = while_loop(lambda state: state.going, step, state)
    return state.z, state.more


def _correlations(
    rows: RowBlocks, layout: StatisticsLayout, found: Marginals, sizes: Tensor, pairwise: bool
) -> tuple[Tensor, tuple[_Sums, _Sums]]:
    """The couples' correlations, and there the information and the covariances of the scores.

    The early steps take none of those, and in compiled code have single precision.
    """
    xp, every = namespace(sizes), Placed.of_all(rows, found, layout)
    start = _first_guess(rows, every, layout, sizes)
    coarse = (
        (every, rows.weights) if xp is np else (every.roughly(), rows.weights.astype(np.float32))
    )

    def rough(placed: Placed, weights: Tensor, cor: Tensor) -> Tensor:
        cor = cor.astype(weights.dtype)
        # Of complete rows, the first guess of Pearson's correlations is exact.
        slope = _slope(_by_kind(placed, cor, layout)[: 2 + pairwise], weights).astype(float)
        still = np.tile([[0.0], [1.0]], len(cor) - slope.shape[1])
        return xp.concatenate([slope, still], axis=1)

    def exact(cor: Tensor) -> tuple[Tensor, tuple[_Sums, _Sums]]:
        stacks = every, rows.weights, None if rows.design is None else rows.design.squares
        term = functools.partial(_block_sums, layout=layout)
        return blocks.sums_by_group(term, stacks, rows.layout, (cor, sizes))

    last = _LAST_STEP if xp is np else _ROUGH_STEP
    near, _ = _newton(
        lambda r: (blocks.sums_by_group(rough, coarse, rows.layout, r), None), start, None, last
    )
    width = max(found.cuts.shape[-1], 2) + len(layout.given)
    size = len(margins.real_parameters(layout, width))
    nothing = _Sums(*map(xp.zeros, [(len(sizes), size, size), (*start.shape, size), start.shape]))
    z, sums = _newton(exact, xp.where(xp.isnan(near), start, near), (nothing, nothing), _LAST_STEP)
    return xp.tanh(z), sums


def _block_sums(
    placed: Placed,
    weights: Tensor,
    squared: Tensor | None,
    own: tuple[Tensor, Tensor],
    layout: StatisticsLayout,
) -> tuple[Tensor, tuple[_Sums, _Sums]]:
    (cor, size), shares = own, weights / own[1]
    parts, scores = _by_kind(placed, cor, layout), placed.scores()
    of_couples, n_own = _scores(parts), len(scores)
    pulled = scores * (shares if squared is None else squared / size)
    products = placed.xp.concatenate([scores, of_couples]) @ pulled.T
    information = _Sums(
        products[:n_own] if squared is None else scores * shares @ scores.T,
        _through_margins(placed, parts, shares, layout),
        of_couples**2 @ shares,
    )
    squares = information.squares if squared is None else of_couples**2 @ squared / size
    return _slope(parts, weights), (information, _Sums(products[:n_own], products[n_own:], squares))


def _through_margins(
    placed: Placed, parts: list[Couples], shares: Tensor, layout: StatisticsLayout
) -> Tensor:
    """The mean products of each couple's score with its own scores for the margins' parameters."""
    xp, bases, n_ordinal = placed.xp, placed.ordinal_bases(), len(layout.ordinal)
    width, found = bases.shape[2], []
    owners, places = np.divmod(margins.real_parameters(layout, width), width)
    bases = bases.reshape(2, -1, len(shares))

    def of_ordinal(handles: Tensor, pull: Tensor) -> Tensor:
        sums = (handles[0] * pull) @ bases[0].T + (handles[1] * pull) @ bases[1].T
        return xp.pad(sums, ((0, 0), (0, np.count_nonzero(owners >= n_ordinal))))

    def of_measured(handles: Tensor, score: Tensor) -> Tensor:
        own = [(handle * score) @ shares for handle in handles]
        sums = xp.column_stack([*own, (handles[0] * score) @ (placed.x * shares).T])
        return pick(sums, np.where(places < 2, places, places - width + sums.shape[1]))

    for kind, (part, sides) in enumerate(zip(parts, _kinds(layout), strict=True)):
        left = (
            of_ordinal(part.left, part.score * shares)
            if kind < 2
            else of_measured(part.left, part.score)
        )
        right = (
            of_measured(part.right, part.score)
            if kind
            else of_ordinal(part.right, part.score * shares)
        )
        is_left, is_right = (side[:, None] == owners for side in sides)
        of_left, of_right = left * is_left, right * is_right
        found.append(of_left + of_right)
    return xp.concatenate(found)


def _linearised(
    found: Marginals,
    cor: Tensor,
    information: _Sums,
    ties: Tensor,
    items: OrdinalItems,
    layout: StatisticsLayout,
) -> tuple[Tensor, Mixed]:
    """One group's statistics, and how they move with the scores."""
    xp, (q, width, _), n_ordinal = namespace(ties), ties.shape, len(layout.ordinal)
    (first, second), k, each = np.hstack(_kinds(layout)), len(layout.given), np.arange(q)
    real = margins.real_parameters(layout, width)
    places = np.searchsorted(real[:-1], np.arange(q * width)).reshape(
        q, width
    )  # any, for a spare one
    own = margins.inverted(information.own[places[..., None], places[:, None]], ties)
    moves = pick(own, real % width) * (each[:, None, None] == real // width)
    sd = xp.concatenate([np.ones(n_ordinal), found.sd])
    of_log_variances = moves[:, 1] * (each >= n_ordinal)[:, None]
    unit = sd[first] * sd[second]
    by_couple = unit / information.squares
    of_couples = -by_couple[:, None] * (
        information.crossed @ pick(moves.reshape(q * width, -1), real, 0)
    )
    of_couples += (cor * unit / 2)[:, None] * (of_log_variances[first] + of_log_variances[second])
    parts = [
        (cor * unit, of_couples),
        (found.sd**2, found.sd[:, None] ** 2 * moves[n_ordinal:, 1]),
        (found.intercepts, found.sd[:, None] * moves[n_ordinal:, 0]),
    ]
    if k:
        cuts = pick(found.cuts.ravel(), items.cut_items * found.cuts.shape[1] + items.cut_numbers)
        of_cuts = items.cut_items * width + items.cut_numbers
        of_slopes = (sd[:, None, None] * moves[:, -k:]).reshape(q * k, -1)
        parts = [
            (cuts, pick(moves.reshape(q * width, -1), of_cuts, 0)),
            *parts,
            (found.slopes.ravel(), of_slopes),
        ]
    values, by_margins = (xp.concatenate(part) for part in zip(*parts, strict=True))
    return values, Mixed(found, cor, _at_couples(by_couple, len(values), layout), by_margins)


def _variances(found: Mixed, spread: _Sums, layout: StatisticsLayout) -> Tensor:
    own, others = found.by_couple, found.by_margins
    crossed, squares = (_at_couples(part, len(own), layout) for part in spread[1:])
    terms = (2 * own[:, None] * crossed + others @ spread.own) * others
    return own**2 * squares + terms @ np.ones(len(spread.own))  # several times as quick as `sum`


def _with_finite_cuts(
    values: Tensor,
    variances: Tensor,
    found: Marginals,
    items: OrdinalItems,
    mean: Tensor,
    among: Tensor,
) -> tuple[Tensor, Tensor]:
    """Replaces the infinite threshold beside an end category that has no rows.

    It is found as it would be without covariates, and put in the response's units.
    """
    xp, slopes = namespace(values), found.slopes[: len(found.cuts)]
    cuts, _, spread = ordinal.marginal_cuts(items.counts, None, items.n_categories)
    sd = xp.sqrt(1 + (slopes @ among * slopes).sum(-1))[:, None]
    places = items.cut_items * cuts.shape[1] + items.cut_numbers
    cuts, spread = (
        xp.pad(pick(part.ravel(), places), (0, len(values) - len(places)))
        for part in (times(slopes, mean)[:, None] + sd * cuts, sd**2 * spread)
    )
    endless = xp.isinf(values)
    return xp.where(endless, cuts, values), xp.where(endless, spread, variances)
