"""`FitCutoffs`: the cutoffs that simulated fit indices give, and how one fit stands to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, number_text, printable, wrapped
from jaxfa.base.result import Result, plain

if TYPE_CHECKING:
    import pandas as pd

INDICES = {"cfi": -1, "rmsea": 1, "srmr": 1}  # with the direction in which each worsens
_ERROR_RATES = 0.05, 0.10  # the second is tried where the first does not tell the models apart


class LevelCutoff(NamedTuple):
    """NaN where the index cannot tell this level from a model that is right."""

    cutoff: float
    mcse: float
    sensitivity: float  # the share of this level's samples that it rejects
    specificity: float  # the share of level 0's that it accepts
    n: int  # the replications that count


def _quantile(values: Array, share: float) -> tuple[float, float]:
    """With its Monte Carlo error, from the values that rank one error to each side."""
    step = np.sqrt(share * (1 - share) / len(values))
    below, at, above = np.quantile(values, np.clip(share + step * np.array([-1, 0, 1]), 0, 1))
    return at, (above - below) / 2


def cutoff_between(right: Array, wrong: Array | None, direction: int) -> LevelCutoff:
    """From an index's values where the model is right and, but for level 0, where it is wrong."""
    right = direction * right[np.isfinite(right)]
    if wrong is None:
        value, mcse = _quantile(right, 1 - _ERROR_RATES[0])
        return LevelCutoff(
            direction * value, mcse, np.nan, float(np.mean(right <= value)), len(right)
        )
    wrong = direction * wrong[np.isfinite(wrong)]
    for rate in _ERROR_RATES:
        value, mcse = _quantile(wrong, rate)
        if value > np.quantile(right, 1 - rate):
            shares = float(np.mean(wrong > value)), float(np.mean(right <= value))
            return LevelCutoff(direction * value, mcse, *shares, len(wrong))
    return LevelCutoff(np.nan, np.nan, np.nan, np.nan, len(wrong))


@dataclass(frozen=True, repr=False, eq=False)
class FitCutoffs(Result):
    """The result of `fit_cutoffs`. A fit that meets a level's cutoff has less misfit than it.

    Attributes:
        cutoffs: A frame with a row for each level, and the columns `cfi`, `rmsea` and `srmr`.
        observed: A dict with the fit's own value of each index.
        level_met: A dict with the lowest level whose cutoff each index meets, or `None`.
        index_names: The keys in `fit.indices` that were used, such as `"cfi_robust"`.
        omitted: For each level, the paths that were added and their standardised values.
        populations: The `Population` of each level.
        replicates: A dict with the simulated values `(levels, replications)` of each index.
    """

    observed: Mapping[str, float]
    index_names: Mapping[str, str]  # the keys in `fit.indices`, such as `"cfi_robust"`
    omitted: Sequence[Mapping[str, float]]  # by level: the standardised paths that the model lacks
    replicates: Arrays  # by index, `(levels, replications)`; NaN where a fit failed
    populations: Sequence[object]  # by level
    n_obs: int
    seed: int

    @cached_property
    def by_index(self) -> dict[str, list[LevelCutoff]]:
        """A cutoff for each level."""
        return {
            name: [cutoff_between(right, wrong, INDICES[name]) for wrong in (None, *others)]
            for name, (right, *others) in self.replicates.items()
        }

    def _field(self, field: str) -> Arrays:
        return {
            name: np.array([getattr(one, field) for one in cutoffs])
            for name, cutoffs in self.by_index.items()
        }

    @property
    def cutoffs(self) -> "pd.DataFrame":
        """A row for each level, with the columns `cfi`, `rmsea` and `srmr`."""
        import pandas as pd

        return pd.DataFrame(self._field("cutoff")).rename_axis("level")

    @property
    def level_met(self) -> dict[str, int | None]:
        """For each index, the lowest level whose cutoff the fit meets, or `None`."""
        met = {
            name: np.flatnonzero(INDICES[name] * (self.observed[name] - cutoffs) <= 0)
            for name, cutoffs in self._field("cutoff").items()
        }
        return {name: int(levels[0]) if len(levels) else None for name, levels in met.items()}

    def _records(self) -> list[dict[str, object]]:
        return [
            {"level": level, "index": name, **cutoffs[level]._asdict()}
            for level in range(len(self.omitted))
            for name, cutoffs in self.by_index.items()
        ]

    def to_frame(self) -> "pd.DataFrame":
        """Each cutoff with its Monte Carlo error `mcse`, `sensitivity` and `specificity`."""
        import pandas as pd

        return pd.DataFrame(self._records())

    def to_dict(self) -> dict[str, object]:
        names = "n_obs seed observed index_names omitted level_met".split()
        fields = {name: getattr(self, name) for name in names}
        return plain(fields | {"cutoffs": self._field("cutoff"), "details": self._records()})

    def blocks(self) -> Blocks:
        titles, count = self.index_names, self.replicates["cfi"].shape[1]
        levels = [f"Level {level}" for level in range(len(self.omitted))]
        cutoffs = {
            titles[name]: [*map(_shown, values), self.observed[name], _shown_level(met)]
            for (name, values), met in zip(
                self._field("cutoff").items(), self.level_met.values(), strict=True
            )
        }
        rates = {
            f"{name} {verb}": self._field(field)[name]
            for name in INDICES
            for field, verb in (("sensitivity", "sens."), ("specificity", "spec."))
        }
        return [
            f"Cutoffs for this model at N = {self.n_obs:,}\n"
            f"{count:,} replications a level, seed {self.seed}",
            Grid("Cutoff", [*levels, "This fit", "Meets level"], cutoffs),
            Grid("Accuracy", levels, rates),
            "\n".join(wrapped(printable(line)) for line in self._notes()),
        ]

    def _notes(self) -> list[str]:
        notes = ["Level 0: the model is right."]
        for level, paths in enumerate(self.omitted[1:], 1):
            added = {
                name: one for name, one in paths.items() if name not in self.omitted[level - 1]
            }
            listed = ", ".join(f"{name} = {number_text(one, 2)}" for name, one in added.items())
            notes.append(f"Level {level}: it {'also ' * (level > 1)}leaves out {listed}.")
        notes.append(
            "A cutoff rejects the share 'sens.' of its level's samples, and accepts the share "
            "'spec.' of level 0's."
        )
        if any(np.isnan(values).any() for values in self._field("cutoff").values()):
            notes.append("'none': at this N, that index cannot tell the level from level 0.")
        if failed := int(np.isnan(self.replicates["cfi"]).sum()):
            notes.append(f"Replications left out for want of a fit: {failed:,}.")
        return notes


def _shown(cutoff: float) -> float | str:
    return "none" if np.isnan(cutoff) else cutoff


def _shown_level(level: int | None) -> str:
    return "no" if level is None else str(level)
