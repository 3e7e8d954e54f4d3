"""The table's rows, in their order."""

from typing import NamedTuple

from bench.sweep import (
    analyses,
    commands,
    efa,
    mixed,
    own_code,
    python_peers,
    resampling,
    scoring,
    sem,
    simulations,
)

SECTIONS = {
    "EFA by shape": efa.SHAPES,
    "EFA with many local optima": efa.HARD,
    "EFA, one fit a call": efa.SINGLES,
    "Methods, 15 × 3": efa.METHODS,
    "Rotations after ML, 15 × 3": efa.ROTATIONS,
    "Errors, resamples and simulations": resampling.JOBS,
    "Other analyses": analyses.JOBS,
    "SEM, one fit a call": sem.SINGLES,
    "SEM, with errors and indices": sem.BATCHES,
    "SEM bootstraps": sem.BOOTSTRAPS | mixed.JOBS,
    "SEM simulations and planning": simulations.JOBS,
    "Your own code": own_code.JOBS,
    "Scoring 25 items on 5 factors": scoring.JOBS,
    "Beside other Python libraries": python_peers.JOBS,
    "Commands, each in a new process": commands.JOBS,
}


class Row(NamedTuple):
    section: str
    name: str

    def __str__(self) -> str:
        return f"{self.section}: {self.name}"


ROWS = [Row(section, name) for section, jobs in SECTIONS.items() for name in jobs]
