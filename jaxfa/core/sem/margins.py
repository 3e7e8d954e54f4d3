"""Each response by itself, regressed on the covariates: by a probit, or by least squares.

Responses are in the order that their layout gives, and rows lie along the last axis. A response has
`width` parameters: its thresholds, or else its mean and its variance; and then its slopes. A row's
likelihood depends on them only through two numbers, its handles: the limits of an answer's
category, or the mean and the variance. A continuous response is in units of its residual deviation.
"""

import functools
from dataclasses import field
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import (
    STATIC,
    Tensor,
    namespace,
    over_first_axis,
    pick,
    pytree,
    special_functions,
    while_loop,
)
from jaxfa.core.numerics.normal_interval import between
from jaxfa.core.rows import RowBlocks
from jaxfa.core.sem.layout import StatisticsLayout

FAR = 100.0  # stands for an infinite limit
_LAST_GAIN, _MAX_STEPS = 1e-7, 40  # a Newton step that gains this little leaves its square to gain


@pytree
class OrdinalItems:
    """The ordinal items of a sample, and their thresholds."""

    counts: Tensor  # (groups, items, categories), perhaps followed by those of missing answers
    cut_items: Tensor  # places among the ordinal items
    cut_numbers: Tensor
    n_categories: int = field(metadata=STATIC)  # the most that an item has
    pairwise: bool = field(metadata=STATIC)


class Marginals(NamedTuple):
    """The parameters of each response by itself: of one group, or with an axis for them."""

    cuts: Tensor  # (ordinal, categories - 1); infinite beside an end category that has no rows
    intercepts: Tensor  # (continuous,)
    sd: Tensor  # (continuous,)
    slopes: Tensor  # (responses, covariates)


class Placed(NamedTuple):
    """A block of rows under some margins. A missing answer spans the whole line."""

    upper: Tensor  # (ordinal, rows): the limits of each answer, less what covariates explain
    lower: Tensor
    z: Tensor  # (continuous, rows): residuals; zero where missing
    seen: Tensor  # likewise: 1 or 0
    marks: Tensor  # (ordinal, categories, rows): whether each is the answer
    x: Tensor  # (covariates, rows)

    @classmethod
    def of(cls, values: Tensor, margins: Marginals, layout: StatisticsLayout) -> "Placed":
        xp = namespace(values, margins.cuts)
        n_ordinal, size = margins.cuts.shape[0], margins.cuts.shape[1] + 1
        columns = pick(values.T, layout.responses, 0)
        codes, measured = columns[:n_ordinal], columns[n_ordinal:]
        x = blocks.deviations(pick(values.T, layout.given, 0), np.zeros(()))
        explained = margins.slopes @ x
        limits = xp.pad(margins.cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        starts = np.arange(n_ordinal, dtype=np.int32)[:, None] * (size + 1)

        def limit(number: Tensor, otherwise: int) -> Tensor:
            places = starts + xp.where(xp.isfinite(codes), number, otherwise).astype(np.int32)
            return xp.clip(pick(limits.ravel(), places) - explained[:n_ordinal], -FAR, FAR)

        centre = margins.intercepts[:, None] + explained[n_ordinal:]
        z = blocks.deviations(measured, centre) / margins.sd[:, None]
        marks = codes[:, None] == np.arange(size)[:, None]
        return cls(limit(codes + 1, size), limit(codes, 0), z, 1.0 * ~xp.isnan(measured), marks, x)

    @classmethod
    def of_all(cls, rows: RowBlocks, margins: Marginals, layout: StatisticsLayout) -> "Placed":
        """Places every block of rows at once.

        XLA would otherwise repeat the work for every couple.
        """
        by_block = Marginals(*(pick(part, rows.layout.groups, 0) for part in margins))
        return over_first_axis(functools.partial(cls.of, layout=layout), rows.values, by_block)

    @property
    def xp(self) -> ModuleType:
        return namespace(self.z)

    def roughly(self) -> "Placed":
        """A copy in single precision of the parts that `couples.py` reads."""
        return Placed._make([part.astype(np.float32) for part in self[:4]] + [self.marks, self.x])

    def ordinal_handles(self) -> Tensor:
        """`(2, ordinal, rows)`: the derivatives of each answer's log-likelihood by its limits."""
        chance, at_upper, at_lower = between(self.upper, self.lower)
        return self.xp.stack([at_upper, -at_lower]) / chance

    def ordinal_bases(self) -> Tensor:
        """`(2, ordinal, width, rows)`: the derivatives of the handles by the parameters."""
        xp, size = self.xp, self.marks.shape[1]
        cuts = 1.0 * xp.stack([self.marks[:, :-1], self.marks[:, 1:]])
        cuts = xp.pad(cuts, ((0, 0), (0, 0), (0, int(size == 2)), (0, 0)))
        return xp.concatenate([cuts, xp.broadcast_to(-self.x, (*cuts.shape[:2], *self.x.shape))], 2)

    def scores(self) -> Tensor:
        """`(parameters, rows)`: the derivatives of each row's log-likelihood by the margins.

        Only the `real_parameters` are listed.
        """
        xp, z = self.xp, self.z[:, None]
        measured = xp.concatenate([z, (z**2 - self.seen[:, None]) / 2, z * self.x], axis=1)
        parts = chained(self.ordinal_handles(), self.ordinal_bases()), measured
        return xp.concatenate([part.reshape(-1, z.shape[-1]) for part in parts])


def real_parameters(layout: StatisticsLayout, width: int) -> Tensor:
    """Their places among all `responses * width`: a continuous response has no use for some."""
    owners, places = np.divmod(np.arange(len(layout.responses) * width), width)
    is_spare = (places >= 2) & (places < width - len(layout.given))
    return np.flatnonzero((owners < len(layout.ordinal)) | ~is_spare)


def chained(handles: Tensor, bases: Tensor) -> Tensor:
    """`(responses, width, rows)`: the scores of the parameters."""
    return handles[0][:, None] * bases[0] + handles[1][:, None] * bases[1]


def ties_of(counts: Tensor, layout: StatisticsLayout) -> Tensor:
    """`(groups, responses, width, width)`: maps the parameters that rows determine to all.

    The thresholds on both sides of a category without rows are one, and infinite ones are none.
    """
    xp, size, k = namespace(counts), counts.shape[-1], len(layout.given)
    ranks = (1.0 * (counts > 0)) @ np.tri(size).T
    finite = (counts[..., :-1] > 0) & (ranks[..., :-1] < ranks[..., -1:])
    cuts = 1.0 * ((ranks[..., :-1, None] == ranks[..., None, :-1]) & finite[..., None, :])
    places = np.arange(max(size - 1, 2) + k)
    slopes, spare = places >= len(places) - k, len(places) - size + 1
    ordinal = xp.pad(cuts, ((0, 0), (0, 0), (0, spare), (0, spare))) + np.diag(slopes)
    own = np.diag(slopes | (places < 2)) + xp.zeros((len(counts), len(layout.continuous), 1, 1))
    return xp.concatenate([ordinal, own], axis=1)


def inverted(information: Tensor, ties: Tensor) -> Tensor:
    """Inverts the information of each response's parameters, within their `ties_of`."""
    own = inference.inverse_information(ties.mT @ information @ ties, diagonal(ties) == 0)
    return ties @ own @ ties.mT


def fitted(rows: RowBlocks, layout: StatisticsLayout, counts: Tensor, mean: Tensor) -> Marginals:
    """Estimates every response's margin.

    `mean` is near each variable's, which keeps sums accurate.
    """
    xp, below = namespace(counts), counts @ np.tri(counts.shape[-1]).T
    cuts = special_functions(below).ndtri(below[..., :-1] / below[..., -1:])
    intercepts, sd, slopes = _least_squares(rows, layout, mean)
    flat = xp.zeros((*cuts.shape[:2], len(layout.given)))
    margins = Marginals(cuts, intercepts, sd, xp.concatenate([flat, slopes], axis=1))
    if not layout.covariates:
        return margins
    return _probits(rows, layout, margins, ties_of(counts, layout)[:, : len(layout.ordinal)], below)


def _least_squares(
    rows: RowBlocks, layout: StatisticsLayout, mean: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    xp, own = namespace(mean), layout.continuous
    if not len(own):
        return mean[:, :0], mean[:, :0], xp.zeros((len(mean), 0, len(layout.given)))

    def term(values: Tensor, weights: Tensor, mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centred = blocks.deviations(values, mean).T
        x = xp.pad(pick(centred, layout.given, 0), ((1, 0), (0, 0)), constant_values=1)
        y, counted = pick(centred, own, 0), ~xp.isnan(pick(values.T, own, 0)) * weights
        return (
            counted @ (x[:, None] * x).reshape(len(x) ** 2, -1).T,
            y * weights @ x.T,
            y**2 @ weights,
        )

    among, with_x, squares = blocks.total(rows, term, mean)
    among = among.reshape(*with_x.shape, with_x.shape[-1])
    found = (inference.inverse_information(among) * with_x[..., None, :]).sum(-1)
    left, level = squares - (found * with_x).sum(-1), pick(mean, own)
    # What is left of a response that is constant, or a sum of covariates, is rounding error.
    real = (left > 1e-12 * squares) & (squares > among[..., 0, 0] * (1e-15 * level) ** 2)
    explained = (found[..., 1:] * pick(mean, layout.given)[:, None]).sum(-1)
    sd = xp.sqrt(xp.where(real, left, 0) / among[..., 0, 0])
    return level + found[..., 0] - explained, sd, found[..., 1:]


def _probits(
    rows: RowBlocks, layout: StatisticsLayout, start: Marginals, ties: Tensor, below: Tensor
) -> Marginals:
    """Newton's method. The log-likelihood is concave, so steps need only keep cuts in order."""
    xp, n_cuts, k = namespace(ties), start.cuts.shape[-1], len(layout.given)

    def term(values: Tensor, weights: Tensor, margins: Marginals) -> tuple[Tensor, Tensor]:
        placed = Placed.of(values, margins, layout)
        handles, bases = placed.ordinal_handles(), placed.ordinal_bases()
        scores = chained(handles, bases)
        own = xp.stack([placed.upper, placed.lower])[:, :, None] * bases
        bends = (scores + own) * (handles * weights)[:, :, None]
        return scores @ weights, bases[0] @ bends[0].mT + bases[1] @ bends[1].mT

    def step(state: tuple[Marginals, Tensor, Tensor]) -> tuple[Marginals, Tensor, Tensor]:
        margins, _, steps = state
        gradient, information = blocks.total(rows, term, margins)
        move = (inverted(information, ties) * gradient[..., None, :]).sum(-1)
        gaps, narrowing = xp.diff(margins.cuts), -xp.diff(move[..., :n_cuts])
        closed = xp.where((gaps > 0) & (narrowing > 0), narrowing / gaps, 0).max(-1, initial=0)
        move = move / xp.maximum(closed / 0.9, 1)[..., None]
        slopes = xp.pad(move[..., -k:], ((0, 0), (0, len(layout.continuous)), (0, 0)))
        cuts = margins.cuts + move[..., :n_cuts]
        gain = ((move * gradient).sum(-1) / below[..., -1]).sum()
        return margins._replace(cuts=cuts, slopes=margins.slopes + slopes), gain, steps + 1

    def unfinished(state: tuple[Marginals, Tensor, Tensor]) -> Tensor:
        return (state[1] > _LAST_GAIN) & (state[2] < _MAX_STEPS)

    return while_loop(unfinished, step, (start, xp.ones(()), xp.zeros(())))[0]
