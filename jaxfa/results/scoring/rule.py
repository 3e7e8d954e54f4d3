"""What turns clean rows into scores, and the rules that are made of others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import counted
from jaxfa.data.meaning import Strays

if TYPE_CHECKING:
    from jaxfa.engine.devices import Devices


@dataclass
class ScoringRun:
    """What one call or one file asks for, and what the user must hear afterwards."""

    se: bool
    strays: Strays | None = None  # without them, a value out of range is refused
    device: "Devices" = None
    n_threads: int | None = None
    is_frugal: bool = False  # compiling for a CPU would take more memory than all else
    doubts: list[float] = field(default_factory=list)  # of each row that missed its tolerance

    def notices(self) -> list[str]:
        lines = [self.strays.notice()] if self.strays and self.strays.counts else []
        if n_failed := int(np.isnan(self.doubts).sum()):
            lines.append(f"No score could be computed for {counted(n_failed, 'row')}.")
        if n_rough := len(self.doubts) - n_failed:
            lines.append(
                f"The posterior means of {counted(n_rough, 'row')} may be off by up to "
                f"{np.nanmax(self.doubts):.1g} standard deviations of a factor."
            )
        return lines


class Rule(Protocol):
    @property
    def levels(self) -> Mapping[int, tuple[float, ...]]:
        """The answers that the rule takes as the codes 0, 1, ..., by column."""

    def __call__(self, rows: Array, run: ScoringRun) -> Array:
        """`(n, k)` scores of `(n, columns)`, followed by their errors if the run asks for them."""


@dataclass(frozen=True, eq=False)
class GroupRules:
    """The last column says whose rule scores a row, counting from 1."""

    rules: tuple[Rule, ...]

    @property
    def levels(self) -> Mapping[int, tuple[float, ...]]:
        return self.rules[0].levels

    def __call__(self, rows: Array, run: ScoringRun) -> Array:
        members = [np.flatnonzero(rows[:, -1] == g) for g in range(1, len(self.rules) + 1)]
        parts = [rule(rows[own, :-1], run) for rule, own in zip(self.rules, members, strict=True)]
        scores = np.full((len(rows), parts[0].shape[1]), np.nan)
        scores[np.concatenate(members)] = np.concatenate(parts)
        return scores


@dataclass(frozen=True, eq=False)
class BatchRules:
    """The rules of a batch of fits, in C order. A fit that has no scores has no rule."""

    batch_shape: tuple[int, ...]
    rules: tuple[Rule | None, ...]

    def member(self, index: tuple[int, ...]) -> Rule | None:
        return self.rules[np.ravel_multi_index(index, self.batch_shape)]
