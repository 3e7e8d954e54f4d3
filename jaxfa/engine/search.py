"""Looks for a better optimum by spending starts in rounds, and only while they disagree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.errors import InputError, require_count

Starts = int | Literal["auto"]
MAX_STARTS = 10_000
AUTO_STARTS = 256

FIRST = 0  # the start that the problem derives from its data; later numbers are random
GUESS = -1  # start from the point that the caller supplies

TOLERANCE = 1e-7
_SCOUT_TOLERANCE = 1e-4  # enough to rank optima; the winner is then finished
_SAME_OPTIMUM = 1e-6
_BETTER = 1e-9
_SAFE_MARGIN = 5.0  # standard errors of the gap between two optima

# (rows, start numbers, tolerance, points for GUESS by row) -> point, value, converged, ...
Solve = Callable[[Array, Array | int, float, Array | None], Arrays]


def require_starts(n_starts: object) -> None:
    if isinstance(n_starts, str):
        if n_starts != "auto":
            raise InputError(f"n_starts must be 'auto' or a whole number, not {n_starts!r}.")
    else:
        require_count("n_starts", n_starts, most=MAX_STARTS)


def table_length(n_starts: Starts) -> int:
    """The rows that a table of random starts needs; one size serves most calls."""
    return AUTO_STARTS if n_starts == "auto" or n_starts <= AUTO_STARTS else MAX_STARTS


@dataclass(frozen=True)
class Budget:
    """A search ends once it has made `least` starts, and `per_rival` for each inferior optimum."""

    least: Array | int
    per_rival: int = 0
    most: int = AUTO_STARTS

    @classmethod
    def exactly(cls, n_starts: int) -> "Budget":
        return cls(n_starts, 0, n_starts)


def _rank(results: Arrays) -> Array:
    """Values to compare runs by. A solver marks an unusable end with an infinite value."""
    return np.where(np.isnan(results["value"]), np.inf, results["value"])


def is_unrivalled(misfit: Array, margin: Array, n_obs: Array) -> bool:
    """Whether no resample is likely to prefer the next optimum that a search has met."""
    # Resampling moves the gap between two optima by about sqrt(4 (F1 + F2) / N).
    return bool(
        np.isinf(margin) or margin > _SAFE_MARGIN * np.sqrt(4 * (2 * misfit + margin) / n_obs)
    )


def no_search(count: int) -> Arrays:
    """The report of a single start."""
    return {
        "n_starts": np.ones(count, np.int32),
        "n_optima": np.ones(count, np.int32),
        "margin": np.full(count, np.inf),
    }


def search(solve: Solve, best: Arrays, rows: Array, budget: Budget, capacity: int) -> Arrays:
    """Improve `best`, the results of one start on each of `rows`, in place.

    Returns `n_starts`, `n_optima` and `margin`, the distance up to the next optimum seen.
    """
    count = len(rows)
    least = np.broadcast_to(budget.least, count)
    report = no_search(count)
    active = np.flatnonzero(least > 1)
    seen = _rank(best)[active, None]
    improved = np.zeros(count, bool)
    while len(active):
        # The rounds are the same for every dataset, so that its neighbours change nothing.
        made = seen.shape[1]
        starts = np.arange(made, min(made + max(made // 2, 7), budget.most))
        values = np.empty((len(active), len(starts)))
        group_size = max(capacity // len(starts), 1)
        for first in range(0, len(active), group_size):
            group = active[first : first + group_size]
            found = solve(
                np.repeat(rows[group], len(starts)),
                np.tile(starts, len(group)),
                _SCOUT_TOLERANCE,
                None,
            )
            table = values[first : first + group_size] = _rank(found).reshape(len(group), -1)
            wins = table.min(axis=1) < _rank(best)[group] - _BETTER
            winners = (np.arange(len(group)) * len(starts) + table.argmin(axis=1))[wins]
            for name, column in found.items():
                best[name][group[wins]] = column[winners]
            improved[group[wins]] = True

        seen = np.sort(np.concatenate([seen, values], axis=1), axis=1)
        with np.errstate(invalid="ignore"):
            n_rivals = (np.diff(seen, axis=1) > _SAME_OPTIMUM).sum(axis=1)
            above = seen - seen[:, :1]
        report["n_starts"][active] = seen.shape[1]
        report["n_optima"][active] = 1 + n_rivals
        report["margin"][active] = np.where(above > _SAME_OPTIMUM, above, np.inf).min(axis=1)
        wanted = np.minimum(least[active] + budget.per_rival * n_rivals, budget.most)
        go_on = seen.shape[1] < np.where(np.isfinite(seen[:, 0]), wanted, budget.most)
        active, seen = active[go_on], seen[go_on]

    if improved.any():
        guess = np.zeros((rows.max() + 1, *best["point"].shape[1:]))
        guess[rows] = best["point"]
        for name, column in solve(rows[improved], GUESS, TOLERANCE, guess).items():
            best[name][improved] = column
    return report
