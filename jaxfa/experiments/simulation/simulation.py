"""One or several models on the same draws, with what is measured of each and between them."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined
from jaxfa.base.errors import InputError, require_choice
from jaxfa.base.result import picklable
from jaxfa.core import summaries
from jaxfa.core.status import Status
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation import measures
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.cutoffs import INDICES, Cutoff, require_indices
from jaxfa.experiments.simulation.experiment import Experiment, Keep
from jaxfa.experiments.simulation.ledger import JOINT, Failure, Ledger
from jaxfa.experiments.simulation.measures import Measures, Observed
from jaxfa.experiments.simulation.own_samples import PlainSamples
from jaxfa.experiments.simulation.summary import Tally
from jaxfa.experiments.simulation.truth.choice import Truth
from jaxfa.experiments.simulation.whole_fit import ALONE, WholeFitStatistic
from jaxfa.experiments.statistic import listing_with
from jaxfa.models.analysis import Analysis
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing

_TRIED = 32  # a statistic is first tried on this many replications, to see what it reads


@dataclass(frozen=True)
class Trial:
    """The checked arguments of a simulation: a `Condition` for each model, all of one stream."""

    conditions: Mapping[str, Condition]
    statistic: Callable[..., object] | None = None
    cutoffs: tuple[Cutoff, ...] = ()
    compare: Sequence[Sequence[str]] | None = None

    def __post_init__(self) -> None:
        if not (self.statistic is None or callable(self.statistic)):
            raise InputError(f"statistic must be a function, not {self.statistic!r}.")
        models = tuple(one.model for one in self.conditions.values())
        if len(models) > 1 and any(model.design for model in models):
            each = {
                name: dataclasses.replace(one, beside=models)
                for name, one in self.conditions.items()
            }
            object.__setattr__(self, "conditions", each)
        if self.compare is None:
            return
        if ALONE in self.conditions:
            raise InputError("compare applies only to several models.")
        for pair in self.compare if isinstance(self.compare, list | tuple) else [None]:
            if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
                raise InputError(
                    f"compare must be a list of pairs of the models' names, not {self.compare!r}."
                )
            for name in pair:
                require_choice("Each name in compare", name, list(self.conditions))

    @property
    def first(self) -> Condition:
        """The first model's condition, from which to read what all models share."""
        return next(iter(self.conditions.values()))

    @property
    def pairs(self) -> dict[str, tuple[str, str]]:
        """The models to compare, by label. By default each is set against the one before it."""
        pairs = itertools.pairwise(self.conditions) if self.compare is None else self.compare
        return {f"{second} - {first}": (first, second) for first, second in pairs}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"statistic": picklable(self.statistic)}


def require_model_names(names: Sequence[object]) -> None:
    if not names:
        raise InputError("There must be at least one model.")
    for name in names:
        if not isinstance(name, str) or name in (ALONE, JOINT):
            raise InputError(
                f"A model's name must be some text other than {JOINT!r}, not {name!r}."
            )
    if len(set(names)) < len(names):
        raise InputError("Two models have the same name.")


class Replicated(NamedTuple):
    """The results of some replications."""

    ids: Array
    rows: dict[str, Arrays]  # by model: see `Experiment.replicate`
    statistic: Arrays  # the values of a `WholeFitStatistic`
    ledger: Ledger  # without measures

    @classmethod
    def joined(cls, parts: Sequence["Replicated"], total: Ledger) -> "Replicated":
        failures = tuple(one for part in parts for one in part.ledger.failures)
        return cls(
            np.concatenate([part.ids for part in parts]),
            {name: joined([part.rows[name] for part in parts]) for name in parts[0].rows},
            joined([part.statistic for part in parts]),
            dataclasses.replace(total, failures=failures),
        )


class Observations(NamedTuple):
    models: dict[str, Observed]
    comparisons: dict[str, Observed]  # each pair's differences, and each model's selection rates


class Simulation:
    def __init__(self, trial: Trial, execution: Execution, begun: Truth | None = None) -> None:
        """`begun` is the truth of a stored study of one model, which these replications add to."""
        self.trial, self.statistic = trial, None
        self.experiments = {
            name: Experiment(
                condition, execution, begun, trial.statistic if name == ALONE else None
            )
            for name, condition in trial.conditions.items()
        }
        # A function of the estimates alone runs beside the fit, and so in every resample too.
        if trial.statistic is None or self.first.pipeline.statistic is not None:
            return
        quiet, listings = execution.quiet(), {n: one.listing for n, one in self.experiments.items()}
        self.statistic = WholeFitStatistic(trial.statistic, self.fitted(_TRIED, quiet), listings)
        fits = {name: one.population_fit for name, one in self.experiments.items()}
        limit = self.statistic.limit(fits, quiet)
        self.listing = listing_with(Listing(), limit)
        flat = self.listing.flatten(limit)
        self.truth = Truth.chosen(trial.first.truth, self.listing.labels, flat * np.nan, flat)

    def of_model(self, name: str) -> "Simulation":
        """The simulation as if this model ran alone, and without the statistic."""
        alone = copy.copy(self)
        alone.trial = Trial({ALONE: self.trial.conditions[name]}, None, self.trial.cutoffs)
        alone.experiments, alone.statistic = {ALONE: self.experiments[name]}, None
        return alone

    @property
    def first(self) -> Experiment:
        return next(iter(self.experiments.values()))

    @property
    def labels(self) -> list[str]:
        own = [label for one in self.experiments.values() for label in one.truth.labels]
        return own + (self.truth.labels if self.statistic else [])

    @property
    def index_names(self) -> list[str]:
        """The indices that a cutoff may name."""
        models = (one.condition.model for one in self.experiments.values())
        own = (name for one in models if isinstance(one, Analysis) for name, _ in one.shapes)
        return [*INDICES, *own]

    def require_indices(self, cutoffs: Sequence[Cutoff]) -> None:
        require_indices(cutoffs, self.index_names, bool(self.trial.pairs))

    def fitted(self, which: int | Array, execution: Execution) -> dict[str, Fit]:
        """Fit the replications `which`, or the first so many, without errors or resamples."""
        ids = np.arange(which) if isinstance(which, int) else which
        return {name: one.fitted(ids, execution) for name, one in self.experiments.items()}

    def fits(self, found: Replicated, execution: Execution) -> dict[str, Fit]:
        return {
            name: one.fits(found.rows[name], execution, found.ids)
            for name, one in self.experiments.items()
        }

    def replicate(self, ids: Array, execution: Execution, keep: Keep) -> Replicated:
        rows, tallies = {}, {}
        for name, one in self.experiments.items():
            rows[name], tallies[name] = one.replicate(ids, execution, keep)
        failures = self._failures(ids, rows)
        for name, one in self.experiments.items():
            if one.condition.has_plain_code:
                raised = measures.sums_of(rows[name]["status"] == Status.RAISED)
                tallies[name].events["exception"] = raised
        found = Replicated(ids, rows, {}, Ledger(tallies, failures=tuple(sorted(failures))))
        if self.statistic is None:
            return found
        fields, messages = self.statistic(self.fits(found, execution), execution)
        events = {} if messages is None else {"statistic_exception": messages != b""}
        if messages is not None:
            failures += _raised(ids, messages, JOINT, "statistic")
        with np.errstate(all="ignore"):
            errors = summaries.powers(self.listing.flatten(fields) - self.truth.centre, 4).sum(0)
        sums = {name: measures.sums_of(event) for name, event in events.items()}
        tally = Tally(self.truth, len(ids), {"error": np.asarray(errors)}, sums)
        return Replicated(
            ids, rows, fields, Ledger(tallies, tally, failures=tuple(sorted(failures)))
        )

    def _failures(self, ids: Array, rows: Mapping[str, Arrays]) -> list[Failure]:
        """The exceptions of the user's code. Undrawn replications also get the status `RAISED`."""
        undrawn: dict[int, str] = {}
        for name, one in self.experiments.items():
            if isinstance(one.source, PlainSamples):
                undrawn |= (own := one.source.exceptions(ids))
                rows[name]["status"][np.isin(ids, list(own))] = Status.RAISED
        failures = [Failure(i, JOINT, "generator", message) for i, message in undrawn.items()]
        for name, own_rows in rows.items():
            if "message" in own_rows:
                failures += _raised(ids, own_rows["message"], name, "analysis")
        return failures

    def observe(
        self, fits: Mapping[str, Fit], cutoffs: Sequence[Cutoff], limits: bool = False
    ) -> Observations:
        """The indices and events of each replication.

        RMSEA's confidence limits cost more than a fit, so they need `limits`, or a cutoff that
        names them.
        """
        limits |= any("rmsea_ci" in name for cutoff in cutoffs for name in cutoff.names)
        fits = {name: measures.with_limits(own, limits) for name, own in fits.items()}
        level = self.trial.first.level
        with np.errstate(all="ignore"):
            indices = {name: measures.indices_of(own) for name, own in fits.items()}
            models = {
                name: Observed(own, measures.events_of(own, cutoffs, level))
                for name, own in indices.items()
            }
            comparisons = {
                label: measures.contrast(
                    (fits[a], fits[b]), (indices[a], indices[b]), cutoffs, level
                )
                for label, (a, b) in self.trial.pairs.items()
            }
            chosen = measures.selections(fits, indices)
        return Observations(
            models, comparisons | {name: Observed({}, own) for name, own in chosen.items()}
        )

    def measured(self, ledger: Ledger, seen: Observations) -> Ledger:
        count, level = ledger.count, self.trial.first.level
        models, comparisons = (
            {name: Measures.of(own, count, level) for name, own in parts.items()} for parts in seen
        )
        return dataclasses.replace(ledger, measures=models, comparisons=comparisons)

    def replay(self, i: int, execution: Execution) -> Fit | dict[str, Fit]:
        """Runs the user's ordinary Python on replication `i` here, and catches nothing."""
        if isinstance(source := self.first.source, PlainSamples):
            source.draw(i)
        for one in self.experiments.values():
            if isinstance(model := one.condition.model, Analysis):
                model.called(
                    one.dataset(i, execution)[:, : len(one.source.names)], one.source.names
                )
        fits = self.fitted(np.array([i]), execution)
        if self.statistic is not None:
            self.statistic.replay(fits)
        single = {name: own.subset(0) for name, own in fits.items()}
        return single.get(ALONE, single)


def _raised(ids: Array, messages: Array, model: str, where: str) -> list[Failure]:
    return [
        Failure(int(ids[i]), model, where, messages[i].decode(errors="ignore"))
        for i in np.flatnonzero(messages != b"")
    ]
