"""Hands tasks to an executor, and adds up their results in the order of their replications."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)

from jaxfa.base.errors import InputError
from jaxfa.engine.execution import Execution
from jaxfa.engine.progress import progress_bar
from jaxfa.experiments.simulation.ledger import Ledger
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.study.cell import Cell
from jaxfa.experiments.study.config import Config
from jaxfa.experiments.study.folder import Folder
from jaxfa.experiments.study.task import Finished, Task, run_task

_SIDE_BY_SIDE = 8  # conditions in progress at once; the caches hold compiled code for few more


def _require_connected(executor: Executor) -> None:
    """If Dask loses its scheduler while it fetches a result, that future never ends."""
    if getattr(getattr(executor, "_client", None), "status", "running") != "running":
        raise ConnectionError


class Schedule:
    """Results are added in order, so the sums and any early stop are the same on any executor."""

    def __init__(self, config: Config, folder: Folder | None) -> None:
        self.config, self.folder = config, folder
        found = {cell: folder and folder.tally(cell) for cell in config.cells}
        self.tallies: dict[Cell, Ledger] = {cell: tally for cell, tally in found.items() if tally}
        self.terms = config.terms if folder is None else folder.terms
        self._begun = {
            cell: json.dumps(ledger.models[ALONE].to_json()["truth"])
            for cell, ledger in self.tallies.items()
            if ALONE in ledger.models
        }
        self._early: dict[tuple[Cell, int], Finished] = {}

    def run(
        self,
        executor: Executor,
        executions: Sequence[Execution],
        window: int,
        progress: bool | None,
        sizes: Mapping[Cell, int],
    ) -> int:
        """Run each condition in `sizes`, in tasks of that size, and return the replications run.

        At most `window` tasks are under way, or waiting to be added, at any time.
        """
        before = self._total()
        tasks = self._tasks(sizes)
        places = itertools.cycle(executions)
        running: dict[Future[Finished], Task] = {}
        total = sum(map(self._left, sizes))
        with progress_bar("Simulating", total, progress) as advance:
            try:
                while True:
                    room = max(window - len(running) - len(self._early), 0)
                    for task in itertools.islice(tasks, room):
                        with self._reporting_loss():
                            running[executor.submit(run_task, task, next(places))] = task
                    if not running:
                        return self._total() - before
                    with self._reporting_loss():
                        _require_connected(executor)
                    for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                        with self._reporting_loss():
                            finished = future.result()
                        self._add(running.pop(future), finished, advance)
            finally:
                for future in running:
                    future.cancel()
                if self.folder is not None:
                    self.folder.flush()

    @contextlib.contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            of_dask = type(error).__module__.startswith("distributed.")
            if not (
                of_dask or isinstance(error, BrokenExecutor | CancelledError | ConnectionError)
            ):
                raise
            remedy = "Give the run a folder, so that it can resume."
            if self.folder is not None:
                remedy = f"What was finished is in {self.folder.path}; run again to resume."
            raise InputError(
                f"The study lost the connection to its scheduler or its workers. {remedy}"
            ) from error

    def _total(self) -> int:
        return sum(tally.count for tally in self.tallies.values())

    def _count(self, cell: Cell) -> int:
        return self.tallies[cell].count if cell in self.tallies else 0

    def _left(self, cell: Cell) -> int:
        if cell in self.tallies and self.tallies[cell].reaches(self.config.target_mcse):
            return 0
        return self.config.n_replications - self._count(cell)

    def _tasks(self, sizes: Mapping[Cell, int]) -> Iterator[Task]:
        """Tasks from several conditions in turn, so that new shapes compile side by side."""
        config = self.config
        upcoming = {cell: self._count(cell) for cell in sizes}
        while upcoming:
            for cell, first in list(itertools.islice(upcoming.items(), _SIDE_BY_SIDE)):
                if first >= config.n_replications or not self._left(cell):
                    del upcoming[cell]
                    continue
                boundary = (first // sizes[cell] + 1) * sizes[cell]
                stop = upcoming[cell] = min(boundary, config.n_replications)
                yield Task(
                    cell, self.terms, self._begun.get(cell), first, stop, config.save_replicates
                )

    def _add(self, task: Task, finished: Finished, advance: Callable[[int], None]) -> None:
        cell = task.cell
        self._early[cell, task.first] = finished
        while (left := self._left(cell)) and (cell, first := self._count(cell)) in self._early:
            tally, replicates = self._early.pop((cell, first))
            self.tallies[cell] = self.tallies[cell] + tally if first else tally
            if last := not self._left(cell):
                self.tallies[cell] = self.tallies[cell].binned()
            if self.folder is not None:
                self.folder.save(cell, self.tallies[cell], first, replicates, last)
            advance(left - self._left(cell))
        if not left:  # what ran past the target is dropped
            self._early = {key: value for key, value in self._early.items() if key[0] != cell}
