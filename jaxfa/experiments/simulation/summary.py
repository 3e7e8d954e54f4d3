"""Summaries of a simulation and their Monte Carlo errors, from running sums of fixed size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Grid
from jaxfa.core.summaries import Sums, mean_and_sd, moved, spread_of
from jaxfa.experiments.simulation.truth.choice import Truth

if TYPE_CHECKING:
    import pandas as pd

CHECK_EVERY = 500  # replications between tests against a target Monte Carlo error
_PRINTED = "true limit mean bias bias_mcse sd rmse mean_se coverage power".split()
_NEED_TRUTH = "bias", "rmse", "coverage", "too_low", "too_high"
_ZERO = 1e-6  # below this, a true value has no relative bias


def _mean(sums: Array) -> tuple[Array, Array]:
    """The mean of what was summed, and its standard error."""
    mean, sd = mean_and_sd(sums)
    return np.asarray(mean), sd / np.sqrt(sums[0])


def rate_columns(events: Arrays) -> Arrays:
    sums = np.reshape(list(events.values()), (-1, 3)).T
    with np.errstate(invalid="ignore", divide="ignore"):
        value, mcse = _mean(sums)
    return {"value": value, "mcse": mcse, "n": sums[0].astype(int)}


class StoredTally(TypedDict):
    count: int
    truth: dict[str, list[str] | list[float | None]]
    sums: Mapping[str, Sequence[object]]
    events: Mapping[str, Sequence[object]]


@dataclass(frozen=True)
class Tally:
    """The sums behind one model's summaries. Adding two pools their replications."""

    truth: Truth
    count: int
    sums: Arrays  # by parameter
    events: Arrays

    @classmethod
    def of(cls, truth: Truth, count: int, sums: Sums, event_names: Sequence[str]) -> "Tally":
        parts = {
            name: np.asarray(part) for name, part in sums._asdict().items() if part is not None
        }
        events = dict(zip(event_names, parts.pop("events").T, strict=True))
        return cls(truth, count, parts, events)

    def __add__(self, other: "Tally") -> "Tally":
        theirs = other.sums
        if (gap := other.truth.centre - self.truth.centre).any():  # a user's code may be random
            theirs = theirs | {"error": moved(theirs["error"], gap)}
        sums = {name: part + theirs[name] for name, part in self.sums.items()}
        events = {name: part + other.events[name] for name, part in self.events.items()}
        return Tally(self.truth, self.count + other.count, sums, events)

    def beside(self, other: "Tally") -> "Tally":
        """Append the parameters of `other`, which has the same replications and no intervals."""
        values = map(np.append, self.truth[1:], other.truth[1:])
        blank = np.zeros((3, len(other.truth.labels)))
        sums = {name: np.c_[own, other.sums.get(name, blank)] for name, own in self.sums.items()}
        truth = Truth(self.truth.labels + other.truth.labels, *values)
        return Tally(truth, self.count, sums, self.events | other.events)

    def columns(self) -> Arrays:
        """Each measure by parameter, followed by its Monte Carlo standard error."""
        true, n = self.truth.true, self.sums["error"][0]
        with np.errstate(invalid="ignore", divide="ignore"):
            bias, bias_mcse = _mean(self.sums["error"])
            _, m2, _, m4 = self.sums["error"][1:] / n
            known = np.where(np.isnan(true), np.nan, 1)
            size = np.where(np.abs(true) > _ZERO, true, np.nan)
            # The error of rmse comes by the delta method, which assumes no normal estimates.
            measures = {
                "mean": (self.truth.centre + bias, bias_mcse),
                "bias": (bias, bias_mcse),
                "relative_bias": (bias / size, bias_mcse / np.abs(size)),
                "sd": spread_of(self.sums["error"]),
                "rmse": (np.sqrt(m2), np.sqrt(np.maximum(m4 / m2 - m2, 0) / (4 * (n - 1)))),
            }
            measures |= {name: _mean(sums) for name, sums in self.sums.items() if name != "error"}
        columns = {name: getattr(self.truth, name) for name in ("generating", "true", "limit")}
        columns["n"] = n.astype(int)
        for name, (value, mcse) in measures.items():
            if name == "mean_se":
                columns["n_intervals"] = self.sums[name][0].astype(int)
            if name.startswith(_NEED_TRUTH):
                value, mcse = value * known, mcse * known
            columns |= {name: value, f"{name}_mcse": mcse}
        return columns

    def grid(self) -> Grid:
        columns = self.columns()
        shown = {name: columns[name] for name in _PRINTED if name in columns}
        if kinds := [name for name in self.sums if name.startswith(("coverage_", "power_"))]:
            shown = {name: shown[name] for name in ("true", "bias", "sd", "mean_se")}
            shown |= {name: columns[name] for name in sorted(kinds, key=lambda name: name[0])}
        return Grid("parameter", self.truth.labels, shown)

    @property
    def counted(self) -> Arrays:
        """The events, and `no_test` if some replications converged without a test statistic."""
        if "rejection" not in self.events:
            return self.events
        converged = self.count - self.events["not_converged"][1]
        untested = converged - self.events["rejection"][0]
        if not 0 < untested < converged:
            return self.events
        return self.events | {"no_test": np.array([converged, untested, untested])}

    def rate_columns(self) -> Arrays:
        return rate_columns(self.counted)

    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"parameter": self.truth.labels, **self.columns()})

    def rates(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"measure": list(self.counted), **self.rate_columns()})

    def errors_of_means(self) -> Array:
        """The Monte Carlo errors of the means, for the parameters that some replication has."""
        return self.columns()["mean_mcse"][self.sums["error"][0] > 0]

    def to_json(self) -> StoredTally:
        def listed(parts: Mapping[str, object]) -> dict[str, list[float | None]]:
            return {name: np.asarray(part).tolist() for name, part in parts.items()}

        return StoredTally(
            count=self.count,
            truth=dict(listed(self.truth._asdict())),
            sums=listed(self.sums),
            events=listed(self.events),
        )

    @classmethod
    def from_json(cls, stored: StoredTally) -> "Tally":
        sums, events = (
            {name: np.array(part, float) for name, part in parts.items()}
            for parts in (stored["sums"], stored["events"])
        )
        return cls(Truth.of(stored["truth"]), int(stored["count"]), sums, events)
