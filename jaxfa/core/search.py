"""Looks for a better optimum by spending starts in rounds, and only while they disagree.

What a dataset asks for depends on its own starts alone, so its neighbours change nothing.
"""

from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from jaxfa.base.errors import InputError, require_count
from jaxfa.core.namespace import Index, Scalar, Tensor, for_loop, namespace, pick
from jaxfa.core.runner import FIRST, MOST_IN_ORDER, Order, Runner, Solver, SolverTree

Starts = int | Literal["auto"]
MAX_STARTS = 10_000
AUTO_STARTS = 256

TOLERANCE = 1e-7
SCOUT_TOLERANCE = 1e-4  # enough to rank optima; the winner is then finished
_SAME_OPTIMUM = 1e-6
_BETTER = 1e-9
_FAILED = 1e300  # the value of an unusable end; finite, so that all of them count as one optimum
_SAFE_MARGIN = 5.0  # standard errors of the gap between two optima


def require_starts(n_starts: object) -> None:
    if isinstance(n_starts, str):
        if n_starts != "auto":
            raise InputError(f"n_starts must be 'auto' or a whole number, not {n_starts!r}.")
    else:
        require_count("n_starts", n_starts, most=MAX_STARTS)


def table_length(n_starts: Starts) -> int:
    """The rows that a table of starts needs; one size serves most calls."""
    return AUTO_STARTS if n_starts == "auto" or n_starts <= AUTO_STARTS else MAX_STARTS


class Budget(NamedTuple):
    """A search makes `least` starts, and `per_rival` more for each inferior optimum that it meets.

    Past `least`, it also ends once `agreeing` starts have reached the best optimum.
    """

    least: Tensor | int
    per_rival: Tensor | int = 0
    most: Tensor | int = AUTO_STARTS
    agreeing: Tensor | int = MAX_STARTS

    @classmethod
    def exactly(cls, n_starts: Tensor | int) -> "Budget":
        return cls(n_starts, 0, n_starts)


class Findings(NamedTuple):
    """What a search has met. It is all zeros for a dataset that made one start."""

    later_starts: Tensor
    n_rivals: Tensor  # inferior optima
    gap: Tensor  # from the best optimum up to the next
    winner: Tensor  # the number of the start that beat the first, if any did

    @property
    def n_starts(self) -> Tensor:
        return 1 + self.later_starts

    @property
    def n_optima(self) -> Tensor:
        return 1 + self.n_rivals

    @property
    def margin(self) -> Tensor:
        """The gap, which is infinite where no rival is known."""
        return namespace(self.gap).where(self.later_starts > 0, self.gap, np.inf)


def no_findings() -> Findings:
    zero = np.zeros((), np.int32)
    return Findings(zero, zero, np.zeros(()), zero)


class Search(NamedTuple):
    """The state between two rounds. `begin` and `review` also take it with leading axes."""

    budget: Tensor  # the fields of a `Budget`
    values: Tensor  # where each start ended; NaN for those not made
    wanted: Tensor  # starts, before the budget is looked at again
    next: Order
    findings: Findings


def begin(first_value: Tensor, budget: Budget, length: int) -> Search:
    """The search after its first start. `length` is the most starts that the budget can ask for."""
    xp = namespace(first_value, *budget)
    zero = xp.zeros(first_value.shape, np.int32)
    wanted = xp.minimum(budget.least, budget.most).astype(np.int32) + zero
    return Search(
        xp.stack([zero + part for part in budget], axis=-1).astype(np.int32),
        xp.where(np.arange(length) == FIRST, _ranked(first_value)[..., None], np.nan),
        wanted,
        Order.of(zero + 1, xp.minimum(wanted - 1, MOST_IN_ORDER)),
        Findings(zero, zero, xp.full(zero.shape, np.inf), zero),
    )


def review(search: Search, reached: Tensor) -> Search:
    """Enter the values that the starts `search.next` have reached, and decide on further ones."""
    xp = namespace(reached)
    start, count = search.next
    place = np.arange(search.values.shape[-1]) - start[..., None]
    reached = _ranked(reached)
    entered = xp.take_along_axis(reached, xp.clip(place, 0, MOST_IN_ORDER - 1), axis=-1)
    values = xp.where((place >= 0) & (place < count[..., None]), entered, search.values)
    made = start + count
    n_rivals = search.findings.n_rivals + _new_optima(values, place, reached, count)

    known = xp.where(xp.isnan(values), np.inf, values)
    lowest = known.min(-1)
    above = xp.where(known < _FAILED, known - lowest[..., None], np.inf)
    n_best = (above <= _SAME_OPTIMUM).sum(-1)
    least, per_rival, most, agreeing = xp.moveaxis(search.budget, -1, 0)
    until_agreed = -(-made * agreeing // xp.maximum(n_best, 1))
    wanted = xp.minimum(least + per_rival * n_rivals, until_agreed)
    wanted = xp.clip(xp.where(n_best > 0, wanted, 2 * made), made, most)
    wanted = xp.where(made < search.wanted, search.wanted, wanted).astype(np.int32)
    findings = Findings(
        made - 1,
        n_rivals.astype(np.int32),
        xp.where(above > _SAME_OPTIMUM, above, np.inf).min(-1),
        xp.where(lowest < known[..., FIRST] - _BETTER, known.argmin(-1), 0).astype(np.int32),
    )
    order = Order.of(made, xp.minimum(wanted - made, MOST_IN_ORDER))
    return Search(search.budget, values, wanted, order, findings)


def _ranked(values: Tensor) -> Tensor:
    """A solver marks an unusable end with a value that is not finite."""
    return namespace(values).where(values < _FAILED, values, _FAILED)


def _new_optima(values: Tensor, place: Tensor, reached: Tensor, count: Tensor) -> Tensor:
    """The gaps that `reached` adds to the sorted values, found without the cost of sorting.

    Each new value splits the gap between its two neighbours among the earlier ones.
    """
    xp, numbers = namespace(values), np.arange(MOST_IN_ORDER)
    new = reached[..., None, :]

    def narrowed(block: Index, neighbours: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        some = block * MOST_IN_ORDER + numbers
        earlier, others = pick(place, some)[..., None] < numbers, pick(values, some)[..., None]
        below = xp.where(earlier & (others <= new), others, -np.inf).max(-2)
        above = xp.where(earlier & (others > new), others, np.inf).min(-2)
        return xp.maximum(neighbours[0], below), xp.minimum(neighbours[1], above)

    # Most searches fill only the first block of their table.
    n_blocks = -(-xp.max((place < count[..., None]).sum(-1)) // MOST_IN_ORDER)
    far = xp.full(reached.shape, np.inf)
    below, above = for_loop(n_blocks, narrowed, (-far, far))
    lower, upper, whole = (
        1 * (gap > _SAME_OPTIMUM) for gap in (reached - below, above - reached, above - below)
    )
    return xp.where(numbers < count[..., None], lower + upper - whole, 0).sum(-1)


class _HasTolerance(Protocol):
    def _replace(self, *, tolerance: float) -> Self: ...


def carry_out(
    run: Runner, solver: Solver, data: object, settings: _HasTolerance, search: Search
) -> tuple[SolverTree, Findings]:
    """The end of the winning start, where one beat the first, and what the search met.

    Scouts report only their values, and the winner runs again: that costs less than moving points.
    """
    scouting = settings._replace(tolerance=SCOUT_TOLERANCE)

    def another_round(search: Search) -> Search:
        reached = run.scout(solver, data, scouting, search.next)
        return run.update(review, search, reached, where=search.next.n_starts)

    findings = run.repeat(another_round, search, lambda search: search.next.n_starts).findings
    return run.solve(solver, data, settings, run.map(rerun_of, findings.winner)), findings


def rerun_of(winner: Tensor) -> Order:
    return Order.of(winner, winner != FIRST)


def improves(rerun_value: Tensor, first_value: Tensor, findings: Findings) -> Tensor:
    return (findings.winner != FIRST) & (_ranked(rerun_value) < _ranked(first_value))


def is_unrivalled(misfit: Tensor, margin: Tensor, n_obs: Scalar) -> Tensor:
    """Whether no resample is likely to prefer the next optimum that a search has met."""
    xp = namespace(misfit)
    # Resampling moves the gap between two optima by about sqrt(4 (F1 + F2) / N).
    return xp.isinf(margin) | (margin > _SAFE_MARGIN * xp.sqrt(4 * (2 * misfit + margin) / n_obs))
