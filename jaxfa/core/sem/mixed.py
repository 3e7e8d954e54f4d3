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
    by_margins: Tensor  # (statistics, responses * width)


class Described(NamedTuple):
    values: Tensor  # those of the layout, less any that the tables give
    variances: Tensor  # N times their sampling variances
    influences: Mixed
    mean: Tensor  # of all variables; zero for an ordinal one
    among_covariates: Tensor


class _Sums(NamedTuple):
    """Of the products of scores: of margins, of couples with margins, and of each couple."""

    own: Tensor
    crossed: Tensor
    squares: Tensor


class _Newton(NamedTuple, Generic[T]):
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
    """As `_kinds`."""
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
    """`(statistics, rows)` for one group."""
    placed = Placed(values, found.margins, layout)
    own = _at_couples(_scores(_by_kind(placed, found.cor, layout)), len(found.by_couple), layout)
    return found.by_couple[:, None] * own + found.by_margins @ placed.scores()


def _at_couples(part: Tensor, n_statistics: int, layout: StatisticsLayout) -> Tensor:
    """With rows of zeros for the other statistics."""
    after = len(layout.pairs[0]) - layout.n_couples
    widths = [(n_statistics - len(part) - after, after)] + [(0, 0)] * (part.ndim - 1)
    return namespace(part).pad(part, widths)


def described(
    rows: RowBlocks, layout: StatisticsLayout, items: OrdinalItems
) -> tuple[Described, Tensor]:
    """Also the dataset's status."""
    xp, n_groups = namespace(rows.values), len(items.counts)
    sizes, _, mean = blocks.margins_of(rows, n_groups)
    counts = items.counts[..., : items.n_categories]
    found = margins.fitted(rows, layout, counts, mean)
    cor, sums = _correlations(rows, layout, found, sizes)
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


def _first_guess(rows: RowBlocks, layout: StatisticsLayout, found: Marginals) -> Tensor:
    """Of atanh(r), from the correlations of the expected residuals."""
    xp, (first, second) = namespace(found.cuts), np.hstack(_kinds(layout))

    def residuals(values: Tensor, weights: Tensor, own: Marginals) -> tuple[Tensor, Tensor]:
        placed = Placed(values, own, layout)
        expected = xp.concatenate([-placed.ordinal_handles().sum(0), placed.z])
        seen = 1.0 * ~xp.isnan(pick(values.T, layout.responses, 0))
        both = xp.concatenate([expected, seen])
        return both * weights @ both.T, expected**2 @ weights

    products, squares = blocks.total(rows, residuals, found)
    q = len(layout.responses)
    together, spread = products[:, q + first, q + second], squares / diagonal(products)[:, q:]
    guess = products[:, first, second] / together / (spread[:, first] * spread[:, second])
    return xp.arctanh(xp.clip(guess, -0.9, 0.9))


def _newton(
    evaluate: Callable[[Tensor], tuple[Tensor, T]], start: Tensor, nothing: T, last_step: float
) -> tuple[Tensor, T]:
    """`evaluate(r)` gives a `_slope`, and something more: its last is returned with atanh(r)."""
    xp = namespace(start)

    def step(state: _Newton[T]) -> _Newton[T]:
        r = xp.tanh(state.z)
        slope, more = evaluate(r)
        score, curvature = slope[:, 0], slope[:, 1] * (1 - r**2) + 2 * r * slope[:, 0]
        z, low, high = polychoric.bracketed_step(state.z, score, curvature, state.low, state.high)
        z = xp.where(xp.isnan(score), np.nan, z)
        going = (xp.abs(z - state.z) > last_step).any() & (state.steps < _MAX_STEPS)
        return _Newton(z, low, high, going, state.steps + 1, more)

    edge = xp.full(start.shape, np.arctanh(polychoric.LARGEST))
    state = _Newton(start, -edge, edge, xp.array(True), xp.zeros(()), nothing)
    state = while_loop(lambda state: state.going, step, state)
    return state.z, state.more


def _correlations(
    rows: RowBlocks, layout: StatisticsLayout, found: Marginals, sizes: Tensor
) -> tuple[Tensor, tuple[_Sums, _Sums]]:
    """Also means over the rows there: the information, and the covariances of the scores.

    The early steps take none of those, and in compiled code have single precision.
    """
    xp, start = namespace(sizes), _first_guess(rows, layout, found)

    def rough(values: Tensor, weights: Tensor, own: tuple[Marginals, Tensor]) -> Tensor:
        placed, cor = Placed(values, own[0], layout), own[1]
        if xp is not np:
            placed, cor, weights = placed.roughly(), *(x.astype(np.float32) for x in (cor, weights))
        return _slope(_by_kind(placed, cor, layout), weights).astype(float)

    def exact(cor: Tensor) -> tuple[Tensor, tuple[_Sums, _Sums]]:
        stacks = rows.values, rows.weights, None if rows.design is None else rows.design.squares
        term = functools.partial(_block_sums, layout=layout)
        return blocks.sums_by_group(term, stacks, rows.layout, (found, cor, sizes))

    last = _LAST_STEP if xp is np else _ROUGH_STEP
    near, _ = _newton(lambda r: (blocks.total(rows, rough, (found, r)), None), start, None, last)
    size = len(layout.responses) * (max(found.cuts.shape[-1], 2) + len(layout.given))
    shapes = (len(sizes), size, size), (*start.shape, size), start.shape
    nothing = _Sums(*map(xp.zeros, shapes))
    z, sums = _newton(exact, xp.where(xp.isnan(near), start, near), (nothing, nothing), _LAST_STEP)
    return xp.tanh(z), sums


def _block_sums(
    values: Tensor,
    weights: Tensor,
    squared: Tensor | None,
    own: tuple[Marginals, Tensor, Tensor],
    layout: StatisticsLayout,
) -> tuple[Tensor, tuple[_Sums, _Sums]]:
    found, cor, size = own
    placed, shares = Placed(values, found, layout), weights / size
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
    xp, n_ordinal, q = placed.xp, len(layout.ordinal), len(layout.responses)
    ordinal, measured = placed.ordinal_bases(), placed.measured_bases()
    width, found = measured.shape[1], []
    for kind, (part, places) in enumerate(zip(parts, _kinds(layout), strict=True)):
        both = xp.zeros((places.shape[1], q, width))
        for side, (owners, handles) in enumerate(zip(places, part[2:], strict=True)):
            bases = ordinal.reshape(2, -1, len(shares)) if kind + side < 2 else measured
            pulls = handles * (part.score * shares)
            sums = pulls[0] @ bases[0].T + pulls[1] @ bases[1].T
            sums = sums.reshape(len(owners), bases.shape[1] // width, width)
            if kind + side < 2:
                sums = xp.pad(sums, ((0, 0), (0, q - n_ordinal), (0, 0)))
            both = both + sums * (owners[:, None] == np.arange(q))[..., None]
        found.append(both.reshape(len(both), q * width))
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
    own = margins.inverted(information.own.reshape(q, width, q, width)[each, :, each], ties)
    moves = (own[:, :, None] * np.eye(q)[:, None, :, None]).reshape(q, width, q * width)
    sd = xp.concatenate([np.ones(n_ordinal), found.sd])
    of_log_variances = moves[:, 1] * (each >= n_ordinal)[:, None]
    unit = sd[first] * sd[second]
    by_couple = unit / information.squares
    of_couples = -by_couple[:, None] * (information.crossed @ moves.reshape(q * width, -1))
    of_couples += (cor * unit / 2)[:, None] * (of_log_variances[first] + of_log_variances[second])
    parts = [
        (cor * unit, of_couples),
        (found.sd**2, found.sd[:, None] ** 2 * moves[n_ordinal:, 1]),
        (found.intercepts, found.sd[:, None] * moves[n_ordinal:, 0]),
    ]
    if k:
        cuts = pick(found.cuts.ravel(), items.cut_items * found.cuts.shape[1] + items.cut_numbers)
        places = items.cut_items * width + items.cut_numbers
        of_slopes = (sd[:, None, None] * moves[:, -k:]).reshape(q * k, -1)
        parts = [
            (cuts, pick(moves.reshape(q * width, -1), places, 0)),
            *parts,
            (found.slopes.ravel(), of_slopes),
        ]
    values, by_margins = (xp.concatenate(part) for part in zip(*parts, strict=True))
    return values, Mixed(found, cor, _at_couples(by_couple, len(values), layout), by_margins)


def _variances(found: Mixed, spread: _Sums, layout: StatisticsLayout) -> Tensor:
    own, others = found.by_couple, found.by_margins
    crossed, squares = (_at_couples(part, len(own), layout) for part in spread[1:])
    return own**2 * squares + ((2 * own[:, None] * crossed + others @ spread.own) * others).sum(-1)


def _with_finite_cuts(
    values: Tensor,
    variances: Tensor,
    found: Marginals,
    items: OrdinalItems,
    mean: Tensor,
    among: Tensor,
) -> tuple[Tensor, Tensor]:
    """Beside an end category that has no rows, as without covariates, in the response's units."""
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
