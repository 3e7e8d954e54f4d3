"""The statistics that tables cannot give: of continuous responses, and of any given covariates.

These are the two stages of Muthen (1984): each response's margin, and then each couple's
correlation with the margins held. As there, information is estimated by the products of the scores.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import polychoric, survey
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import Tensor, namespace, over_first_axis, pick, while_loop
from jaxfa.core.rows import RowBlocks
from jaxfa.core.screen import screen
from jaxfa.core.sem import couples, margins, ordinal
from jaxfa.core.sem.algebra import times
from jaxfa.core.sem.couples import Couples
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.margins import Marginals, OrdinalItems, Placed
from jaxfa.core.status import Status

_LAST_STEP, _MAX_STEPS = 5e-4, 60  # a Newton step this short leaves about its square to go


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


def _kinds(layout: StatisticsLayout) -> list[Tensor]:
    """`StatisticsLayout.couples`, without those that have tables."""
    both, *others = layout.couples
    return [both if layout.covariates else both[:, :0], *others]


def _terms(placed: Placed, cor: Tensor, layout: StatisticsLayout) -> Couples:
    kinds, parts, first = (couples.polychoric, couples.polyserial, couples.pearson), [], 0
    for kind, places in zip(kinds, _kinds(layout), strict=True):
        if count := places.shape[1]:
            parts.append(kind(placed, places, cor[first : first + count, None]))
        first += count
    if not parts:  # a single response
        nothing = placed.xp.zeros((2, 0, placed.z.shape[1]))
        return Couples(nothing[0], nothing[0], nothing, nothing)
    return Couples(*(placed.xp.concatenate(part, axis=-2) for part in zip(*parts, strict=True)))


def _scores(placed: Placed) -> tuple[Tensor, Tensor]:
    """Of the margins' parameters, `(responses * width, rows)`; and both bases in that shape."""
    bases = placed.bases()
    scores = (placed.handles()[:, :, None] * bases).sum(0)
    return scores.reshape(-1, bases.shape[-1]), bases.reshape(2, -1, bases.shape[-1])


def row_influences(found: Mixed, values: Tensor, layout: StatisticsLayout) -> Tensor:
    """`(statistics, rows)` for one group."""
    placed = Placed(values, found.margins, layout)
    own = _at_couples(_terms(placed, found.cor, layout).score, len(found.by_couple), layout)
    return found.by_couple[:, None] * own + found.by_margins @ _scores(placed)[0]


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
    cor = _correlations(rows, layout, found)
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

    sums = _sums(rows, layout, found, cor, sizes)
    return over_first_axis(of_group, found, cor, sums, ties, items.counts, mean, among), status


def _correlations(rows: RowBlocks, layout: StatisticsLayout, found: Marginals) -> Tensor:
    """Newton's method on atanh(r), from the correlations of the expected residuals."""
    xp, (first, second) = namespace(found.cuts), np.hstack(_kinds(layout))
    if not len(first):
        return xp.zeros((len(found.cuts), 0))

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
    start = xp.arctanh(xp.clip(guess, -0.9, 0.9))

    def term(
        values: Tensor, weights: Tensor, own: tuple[Marginals, Tensor]
    ) -> tuple[Tensor, Tensor]:
        terms = _terms(Placed(values, own[0], layout), own[1], layout)
        return terms.score @ weights, terms.curvature @ weights

    def step(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        z, low, high, _, steps = state
        r = xp.tanh(z)
        score, curvature = blocks.total(rows, term, (found, r))
        curvature = curvature * (1 - r**2) + 2 * r * score
        target, low, high = polychoric.bracketed_step(z, score, curvature, low, high)
        target = xp.where(xp.isnan(score), np.nan, target)
        return target, low, high, (xp.abs(target - z) > _LAST_STEP).any(), steps + 1

    edge = xp.full(start.shape, np.arctanh(polychoric.LARGEST))
    state: tuple[Tensor, ...] = start, -edge, edge, xp.array(True), xp.zeros(())
    return xp.tanh(while_loop(lambda state: state[3] & (state[4] < _MAX_STEPS), step, state)[0])


def _sums(
    rows: RowBlocks, layout: StatisticsLayout, found: Marginals, cor: Tensor, sizes: Tensor
) -> tuple[_Sums, _Sums]:
    """Means over the rows: the information, and then the covariances of the scores."""
    places, q = np.hstack(_kinds(layout)), len(layout.responses)

    def term(
        values: Tensor, weights: Tensor, squared: Tensor, own: tuple[Marginals, Tensor, Tensor]
    ) -> tuple[_Sums, _Sums]:
        placed, shares = Placed(values, own[0], layout), weights / own[2]
        terms, (scores, bases) = _terms(placed, own[1], layout), _scores(placed)
        owners, pull = np.repeat(np.arange(q), len(scores) // q), terms.score * shares
        through = [
            ((handles[0] * pull) @ bases[0].T + (handles[1] * pull) @ bases[1].T)
            * (side[:, None] == owners)
            for side, handles in zip(places, terms[2:], strict=True)
        ]
        squares = terms.score**2
        information = _Sums(scores * shares @ scores.T, through[0] + through[1], squares @ shares)
        if rows.design is None:
            return information, information._replace(crossed=pull @ scores.T)
        pulled = scores * (squared / own[2])
        return information, _Sums(
            pulled @ scores.T, terms.score @ pulled.T, squares @ squared / own[2]
        )

    stacks = rows.values, rows.weights, survey.squared_weights(rows)
    return blocks.sums_by_group(term, stacks, rows.layout, (found, cor, sizes))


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
