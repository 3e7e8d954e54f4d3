"""Some replications of one condition, as a task that runs anywhere."""

import functools
import json
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Arrays
from jaxfa.core.status import Status
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.experiment import outcome_in, uncertainty_in
from jaxfa.experiments.simulation.ledger import JOINT, Ledger
from jaxfa.experiments.simulation.simulation import Observations, Replicated, Simulation
from jaxfa.experiments.simulation.truth.choice import Truth
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.study.cell import Cell, Terms
from jaxfa.models.analysis import Analysis


class Task(NamedTuple):
    cell: Cell
    terms: Terms
    begun: str | None  # the true values that the condition's checkpoint began with, as JSON
    first: int
    stop: int
    keep_replicates: bool


class Finished(NamedTuple):
    ledger: Ledger
    replicates: list[Arrays] | None  # columns of the Parquet file, for each model and pair


@functools.lru_cache(maxsize=64)
def simulation_of(cell: Cell, terms: Terms, begun: str | None) -> Simulation:
    trial = cell.trial(terms)
    with cell.naming(""):
        return Simulation(trial, Execution(), Truth.of(json.loads(begun)) if begun else None)


def run_task(task: Task, execution: Execution) -> Finished:
    """Needs nothing but its arguments, so it runs in any process or on any machine."""
    simulation = simulation_of(task.cell, task.terms, task.begun)
    ids = np.arange(task.first, task.stop)
    found = simulation.replicate(ids, execution, "outcomes" if task.keep_replicates else "indices")
    seen = simulation.observe(simulation.fits(found, execution), task.terms.cutoffs)
    ledger = simulation.measured(found.ledger, seen)
    return Finished(ledger, _tables(simulation, found, seen) if task.keep_replicates else None)


def _tables(simulation: Simulation, found: Replicated, seen: Observations) -> list[Arrays]:
    tables = {name: _columns(found, name) for name in found.rows}
    if simulation.statistic is not None:
        values = simulation.listing.flatten(found.statistic).T
        own = tables.setdefault(ALONE if ALONE in tables else JOINT, {"replication": found.ids})
        own |= dict(zip(simulation.truth.labels, values, strict=True))
    for name, (indices, events) in (*seen.models.items(), *seen.comparisons.items()):
        own = tables.setdefault(name, {"replication": found.ids})
        experiment = simulation.experiments.get(name)
        if experiment is not None and isinstance(experiment.condition.model, Analysis):
            indices = {}  # they are its estimates
        for label, column in (indices | events).items():
            own[f"index:{label}" if label in own else label] = column
    if ALONE in tables:
        return [tables[ALONE]]
    return [{"model": np.full(len(found.ids), name), **own} for name, own in tables.items()]


def _columns(found: Replicated, model: str) -> Arrays:
    rows, tally = found.rows[model], found.ledger.models[model]
    outcome = outcome_in(rows)
    events = dict(zip(tally.events, outcome["events"].T, strict=False))
    if "exception" in tally.events:
        events["exception"] = 1.0 * (rows["status"] == Status.RAISED)
    columns = {"replication": found.ids, "status": rows["status"], **events}
    taken = {"condition", "model"} if model != ALONE else {"condition"}
    for kind, table in {"": outcome["estimates"], **uncertainty_in(rows)}.items():
        for label, column in zip(tally.truth.labels, table.T, strict=True):
            name = f"{kind}:{label}" if kind else label
            # `:=` lets a parameter have any name, also that of another column.
            columns[f"estimate:{name}" if name in columns or name in taken else name] = column
    return columns
