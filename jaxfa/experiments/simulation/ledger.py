"""All the sums of one simulation, of one model or several, and the tables that they give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

import numpy as np

from jaxfa.base.display import Blocks, Grid, counted, printable
from jaxfa.experiments.simulation.measures import Measures, StoredMeasures
from jaxfa.experiments.simulation.summary import CHECK_EVERY, StoredTally, Tally, rate_columns
from jaxfa.experiments.simulation.whole_fit import ALONE

if TYPE_CHECKING:
    import pandas as pd

JOINT = "joint"  # in the column `model`, for what belongs to no one model
MOST_FAILURES = 100  # kept when ledgers are added or stored


class Failure(NamedTuple):
    """An exception in a user's ordinary Python."""

    replication: int
    model: str
    raised_in: str  # "generator", "analysis" or "statistic"
    message: str


class _Others(TypedDict):
    models: NotRequired[dict[str, StoredTally]]
    statistic: NotRequired[StoredTally]
    measures: NotRequired[dict[str, StoredMeasures]]
    comparisons: NotRequired[dict[str, StoredMeasures]]
    failures: NotRequired[list[tuple[int, str, str, str]]]


class StoredLedger(StoredTally, _Others):
    """A checkpoint. The tally of a single model is at its top level, as in format 1."""


@dataclass(frozen=True)
class Ledger:
    """The sums of some replications. Adding two ledgers pools their replications."""

    models: dict[str, Tally]
    statistic: Tally | None = None  # of a `WholeFitStatistic`
    measures: dict[str, Measures] = field(default_factory=dict)  # by model
    comparisons: dict[str, Measures] = field(default_factory=dict)  # see `Observations`
    failures: tuple[Failure, ...] = ()

    @property
    def count(self) -> int:
        return next(iter(self.models.values())).count

    @property
    def n_unrecorded(self) -> int:
        """The replications of a stored study that ran before fit indices were kept."""
        return self.count - max((own.count for own in self.measures.values()), default=0)

    def __add__(self, other: "Ledger") -> "Ledger":
        def both(ours: dict[str, Measures], theirs: dict[str, Measures]) -> dict[str, Measures]:
            return theirs | {
                name: own + theirs[name] if name in theirs else own for name, own in ours.items()
            }

        return Ledger(
            {name: own + other.models[name] for name, own in self.models.items()},
            self.statistic and other.statistic and self.statistic + other.statistic,
            both(self.measures, other.measures),
            both(self.comparisons, other.comparisons),
            (self.failures + other.failures)[:MOST_FAILURES],
        )

    def binned(self) -> "Ledger":
        """The ledger with its histograms binned, as they are after a checkpoint is read."""
        measures, comparisons = (
            {name: own.binned() for name, own in parts.items()}
            for parts in (self.measures, self.comparisons)
        )
        failures = self.failures[:MOST_FAILURES]
        return Ledger(self.models, self.statistic, measures, comparisons, failures)

    def of_model(self, name: str) -> "Ledger":
        """The ledger as if this model had run alone, and without the statistic."""
        failures = tuple(
            one._replace(model=ALONE)
            for one in self.failures
            if one.model == name or one.raised_in == "generator"
        )
        measures = {ALONE: self.measures[name]} if name in self.measures else {}
        return Ledger({ALONE: self.models[name]}, None, measures, {}, failures)

    @property
    def tallies(self) -> dict[str, Tally]:
        """The tallies by the column `model`, including the statistic and the cutoffs' rates."""
        found = {
            name: replace(own, events=own.events | self.measures[name].events)
            if name in self.measures
            else own
            for name, own in self.models.items()
        }
        if self.statistic is None:
            return found
        if ALONE in found:
            return {ALONE: found[ALONE].beside(self.statistic)}
        return found | {JOINT: self.statistic}

    def reaches(self, target_mcse: float | None) -> bool:
        """Whether it is time to check, and every parameter's bias is known well enough."""
        if target_mcse is None or self.count % CHECK_EVERY:
            return False
        errors = np.concatenate([own.errors_of_means() for own in self.tallies.values()])
        return bool(errors.size and (errors <= target_mcse).all())

    def by_model(self, table: Callable[[Tally], "pd.DataFrame"]) -> "pd.DataFrame":
        return _stacked({name: table(own) for name, own in self.tallies.items()})

    def summary(self) -> "pd.DataFrame":
        return self.by_model(Tally.summary)

    def rates(self) -> "pd.DataFrame":
        return self.by_model(Tally.rates)

    def indices(self) -> "pd.DataFrame":
        measures = self.measures or {ALONE: Measures(0, {}, {})}
        return _stacked({name: own.frame() for name, own in measures.items()})

    def differences(self) -> "pd.DataFrame":
        parts = self.comparisons or {ALONE: Measures(0, {}, {})}
        return _stacked({name: own.frame() for name, own in parts.items()})

    def comparison_rates(self) -> "pd.DataFrame":
        import pandas as pd

        parts = {name: own.events for name, own in self.comparisons.items()} or {ALONE: {}}
        return _stacked(
            {
                name: pd.DataFrame({"measure": list(events), **rate_columns(events)})
                for name, events in parts.items()
            }
        )

    def failure_table(self) -> "pd.DataFrame":
        import pandas as pd

        table = pd.DataFrame(self.failures, columns=Failure._fields)
        return table.drop(columns="model") if ALONE in self.models else table

    def comparison_blocks(self) -> Blocks:
        blocks: list[str | Grid] = []
        for name, own in self.comparisons.items():
            if own.indices:
                blocks += [printable(f"Difference {name}"), *own.blocks()]
        events = {
            f"{name}: {event}": sums
            for name, own in self.comparisons.items()
            for event, sums in own.events.items()
            if sums[0]
        }
        return blocks + [Grid("comparison", list(events), rate_columns(events))] * bool(events)

    def failure_blocks(self) -> list[str]:
        if not self.failures:
            return []
        number, _, where, message = self.failures[0]
        count = counted(len({one.replication for one in self.failures}), "replication")
        return [
            printable(
                f"Your code raised an exception in {count}. The first was in the {where} of "
                f"replication {number}, which replay({number}) runs again: {message}"
            )
        ]

    def to_json(self) -> dict[str, object]:
        models = {name: own.to_json() for name, own in self.models.items()}
        stored: dict[str, object] = {"count": self.count, "models": models}
        if ALONE in models:
            stored = dict(models[ALONE])
        others = {
            "statistic": self.statistic and self.statistic.to_json(),
            "measures": {name: own.to_json() for name, own in self.measures.items()},
            "comparisons": {name: own.to_json() for name, own in self.comparisons.items()},
            "failures": self.failures[:MOST_FAILURES],
        }
        return stored | {name: part for name, part in others.items() if part}

    @classmethod
    def from_json(cls, stored: StoredLedger) -> "Ledger":
        models: Mapping[str, StoredTally] = stored.get("models") or {ALONE: stored}
        measures, comparisons = (
            {name: Measures.from_json(own) for name, own in parts.items()}
            for parts in (stored.get("measures", {}), stored.get("comparisons", {}))
        )
        return cls(
            {name: Tally.from_json(own) for name, own in models.items()},
            Tally.from_json(stored["statistic"]) if "statistic" in stored else None,
            measures,
            comparisons,
            tuple(Failure(*one) for one in stored.get("failures", [])),
        )


def _stacked(tables: Mapping[str, "pd.DataFrame"]) -> "pd.DataFrame":
    import pandas as pd

    if ALONE in tables:
        return tables[ALONE]
    for name, table in tables.items():
        table.insert(0, "model", name)
    filled = [table for table in tables.values() if len(table)]
    return pd.concat(filled or list(tables.values())[:1], ignore_index=True)
