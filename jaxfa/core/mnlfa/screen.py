"""Likelihood ratio tests of each item's bias, in rounds that each free the worst item."""

from collections import OrderedDict
from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.core.mnlfa.analysis import Attempt, MNLFAProgram, without_people
from jaxfa.core.mnlfa.problem import MNLFAProblem
from jaxfa.core.mnlfa.sample import MNLFASample
from jaxfa.core.namespace import (
    STATIC,
    SomeTensor,
    Tensor,
    choose,
    namespace,
    pick,
    pytree,
    special_functions,
)
from jaxfa.core.runner import Runner, Shared
from jaxfa.core.status import Status
from jaxfa.core.summaries import Readout

_TOLERANCE = 1e-5  # a test needs only the deviance, whose error is the square of the gradient's


def adjusted(p_values: SomeTensor, correction: str) -> SomeTensor:
    """Along the last axis, counting only those that are not NaN."""
    if correction == "none":
        return p_values
    xp = namespace(p_values)
    known, rank = ~xp.isnan(p_values), np.arange(p_values.shape[-1])
    filled, count = xp.where(known, p_values, 2), known.sum(axis=-1, keepdims=True)
    order = xp.argsort(filled, axis=-1)
    ranked = xp.take_along_axis(filled, order, -1)
    if correction == "holm":
        ranked = xp.maximum.accumulate(ranked * (count - rank), axis=-1)
    else:
        scaled = xp.where(rank < count, ranked * count / (rank + 1), 1)
        ranked = xp.minimum.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1]
    restored = xp.take_along_axis(ranked, xp.argsort(order, axis=-1), -1)
    return xp.where(known, xp.minimum(restored, 1), np.nan)


def p_values_of(chi_square: SomeTensor, df: Tensor) -> SomeTensor:
    return special_functions(chi_square).gammaincc(df / 2, chi_square / 2)


class ScreenEstimate(NamedTuple):
    chi_square: Tensor
    df: Tensor
    status: Tensor
    n_obs: Tensor


@pytree
class ScreenRules:
    bias: Tensor  # (items, places): each item's own moderation
    anchors: Tensor
    alpha: float
    correction: str = field(metadata=STATIC)

    def mask(self, freed: Tensor, problem: MNLFAProblem) -> Tensor:
        return problem.mask | (freed[:, None] & self.bias).any(0)

    def flagged(self, p_values: Tensor) -> Tensor:
        return adjusted(p_values, self.correction) < self.alpha

    def __call__(self, estimate: ScreenEstimate) -> Readout:
        """What experiments read."""
        p_values = p_values_of(estimate.chi_square, estimate.df)
        xp = namespace(p_values)
        events = xp.where(xp.isnan(p_values), np.nan, p_values < self.alpha)
        return Readout(OrderedDict(flagged=1.0 * self.flagged(p_values)), events, estimate.status)


class _Round(NamedTuple):
    base: Attempt  # with the `freed` items; it is `wanted` while another round is
    freed: Tensor
    tests: Tensor
    n_obs: Tensor


def screened(
    run: Runner, program: MNLFAProgram, sample: MNLFASample, rules: ScreenRules
) -> ScreenEstimate:
    shared, brief = (Shared(rules), Shared(program.problem)), without_people(sample)

    def another_round(state: _Round) -> _Round:
        each = [
            program.solved(run, sample, run.map(_toggled, state, Shared(item), *shared), _TOLERANCE)
            for item in range(len(rules.anchors))
        ]
        return run.map(_judged, state, each, shared[0])

    state = run.map(_opening, brief, *shared)
    state = state._replace(base=program.searched(run, sample, state.base, _TOLERANCE))
    state = run.repeat(another_round, state, lambda state: state.base.wanted)
    return run.map(_estimate, state, brief, shared[0])


def _opening(sample: MNLFASample, rules: ScreenRules, problem: MNLFAProblem) -> _Round:
    start = sample.starts.first
    xp, freed = namespace(start), ~rules.anchors & rules.anchors.any()
    base = Attempt.of(sample.status == 0, rules.mask(freed, problem), start, np.zeros(()))
    return _Round(base, freed, xp.full(len(freed), np.nan), sample.findings.n_obs)


def _toggled(state: _Round, item: Tensor, rules: ScreenRules, problem: MNLFAProblem) -> Attempt:
    """The model that frees this item if it is fixed, and fixes it if it is free."""
    base, members = state.base, problem.shape.members
    # An item can be freed only while its factor keeps another that is not.
    last = ((members @ (1.0 * ~state.freed)) < 2) @ members > 0
    tested = pick(~rules.anchors & (state.freed | ~last), item)
    mask = rules.mask(state.freed ^ (np.arange(len(last)) == item), problem)
    return Attempt.of(base.wanted & base.converged & tested, mask, base.point, base.grid)


def _judged(state: _Round, each: list[Attempt], rules: ScreenRules) -> _Round:
    xp, df = namespace(state.tests), rules.bias.sum(1)
    fits = Attempt(*map(xp.stack, zip(*each, strict=True)))
    rise = state.n_obs * (fits.deviance - state.base.deviance)
    tests = xp.where(fits.converged, xp.maximum(xp.where(state.freed, rise, -rise), 0), np.nan)
    in_doubt = ~state.freed & rules.flagged(p_values_of(tests, df))
    worst = xp.where(in_doubt, tests / df, -1).argmax()
    base = Attempt(*(part[worst] for part in fits))._replace(wanted=xp.any(in_doubt))
    after = _Round(base, state.freed | (np.arange(len(df)) == worst), tests, state.n_obs)
    return choose(state.base.wanted, after, state)


def _estimate(state: _Round, sample: MNLFASample, rules: ScreenRules) -> ScreenEstimate:
    xp = namespace(state.tests)
    status = xp.where(xp.isnan(state.tests).all(), int(Status.NOT_CONVERGED), 0)
    status = xp.where(sample.status == 0, status, sample.status).astype(np.int8)
    return ScreenEstimate(state.tests, rules.bias.sum(1), status, state.n_obs)
