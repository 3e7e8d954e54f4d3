"""`Study`: a factorial Monte Carlo design."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Unpack

from jaxfa.base.display import counted
from jaxfa.base.errors import InputError, require_choice, require_extra, require_position
from jaxfa.base.keywords import checks_keywords
from jaxfa.data.files.writing import FileName
from jaxfa.engine.devices import gains_from_gpu
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.experiments.simulation.cutoffs import CHANGE, INDICES, require_indices
from jaxfa.experiments.simulation.truth.choice import require_parameters
from jaxfa.experiments.study.config import Config, parse, read_toml
from jaxfa.experiments.study.folder import Folder, require_not_an_output
from jaxfa.experiments.study.functions import Function, Functions
from jaxfa.experiments.study.result import StudyResult
from jaxfa.experiments.study.schedule import Schedule
from jaxfa.experiments.study.task import simulation_of
from jaxfa.results.fit import Fit

_DASK_LOGS = "distributed", "distributed.client", "tornado.application"
_REMOTE_WINDOW = 1024
_GPU_TASK_SECONDS = 100  # of one CPU core
_MOST_IN_GPU_TASK = 250_000  # replications, whose fits the host then holds


class Study:
    """A factorial simulation. All its conditions are checked when it is made.

    Args:
        config: A dict with the structure of a study's TOML file.
        functions: A dict of your own functions, under the names that the config uses for them.
    """

    def __init__(
        self, config: Mapping[str, object], functions: Mapping[str, Function] | None = None
    ) -> None:
        if not isinstance(config, dict):
            raise InputError(
                "Study takes a dict of settings. For a file, use Study.from_toml(path)."
            )
        self.config = parse(config, Functions.of(functions))
        trials = [cell.trial(self.config.terms) for cell in self.config.cells]
        if not self.config.functions.by_name:  # an analysis of the user's has indices of its own
            require_indices(self.config.cutoffs, INDICES, any(trial.pairs for trial in trials))
        self._file: Path | None = None

    @classmethod
    def from_toml(cls, path: FileName, functions: Mapping[str, Function] | None = None) -> "Study":
        """Read a study from a TOML file."""
        try:
            study = cls(read_toml(path), functions)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        study._file = Path(path).expanduser().resolve()
        return study

    @checks_keywords()
    def run(
        self,
        out: FileName | None = None,
        executor: Executor | None = None,
        **options: Unpack[ExecutionOptions],
    ) -> StudyResult:
        """Run the replications that have not run yet, and return a `StudyResult`.

        Args:
            out: A folder for the results. Running again with the same folder resumes or extends the
                study.
            executor: A `concurrent.futures.Executor` that runs the work in other processes or on a
                cluster. The default uses threads on every local core or device.
        """
        execution = Execution(**options)
        if out is None and self.config.save_replicates:
            raise InputError("save_replicates needs a folder to save them in: run(out=...).")
        config = self.config.for_one_run()
        _require_safe(executor)
        if isinstance(executor, ProcessPoolExecutor):
            config.functions.require_importable()
        if out is not None and self._file is not None:
            require_not_an_output(self._file, out, "config")
        _require_parameters(config, "focus", config.focus)
        if config.cutoffs and self.config.functions.by_name:
            _require_indices(config)
        if isinstance(config.truth, dict):
            _require_parameters(config, "truth", list(config.truth))
        with contextlib.ExitStack() as stack:
            folder = None if out is None else stack.enter_context(Folder.opened(out, config))
            schedule = Schedule(config, folder)
            sizes = {cell: cell.task_size(schedule.terms) for cell in config.cells}
            if executor is None:
                n_run = self._run_on_gpus(schedule, execution)
                pool, places = stack.enter_context(execution.pool())
                n_run += schedule.run(pool, places, 4 * len(places), execution.progress, sizes)
            else:
                place = Execution(
                    execution.chunk_size, execution.n_threads or 1, execution.device, False
                )
                n_run = schedule.run(executor, [place], _REMOTE_WINDOW, execution.progress, sizes)
            tallies = {cell: schedule.tallies[cell] for cell in self.config.cells}
            result = StudyResult(
                self.config.seed, schedule.terms.truth, tallies, n_run, list(self.config.focus)
            )
            if folder is not None:
                folder.complete()
                result.write(folder)
        return result

    def replay(self, condition: str, replication: int) -> Fit | dict[str, Fit]:
        """Run one replication again and return its fit, without catching your code's exceptions.

        Args:
            condition: The condition, as it appears in the column `condition` of the tables.
        """
        config = self.config.for_one_run()
        cells = {cell.key: cell for cell in config.cells}
        require_choice("condition", condition, list(cells))
        number = require_position(replication, config.n_replications)
        return simulation_of(cells[condition], config.terms, None).replay(number, Execution())

    def _run_on_gpus(self, schedule: Schedule, execution: Execution) -> int:
        """Run the conditions that gain from a GPU, one at a time and in tasks that fill it."""
        config, sizes = schedule.config, {}
        if config.target_mcse is not None or not execution.has_gpu:
            return 0
        for cell in config.cells:
            experiments = simulation_of(cell, schedule.terms, None).experiments.values()
            works = [one.workload(config.n_replications) for one in experiments]
            work = max(works, key=lambda one: (not one.compiled, one.core_seconds))
            chosen = execution.device is not None or gains_from_gpu(
                work, execution.n_threads, cold=True
            )
            if work.compiled and chosen:
                size = min(_GPU_TASK_SECONDS / work.core_seconds * work.count, _MOST_IN_GPU_TASK)
                unit = cell.task_size(schedule.terms)
                sizes[cell] = max(round(size / unit), 1) * unit
        with ThreadPoolExecutor(1) as one_at_a_time:
            return schedule.run(one_at_a_time, [execution.quiet()], 1, execution.progress, sizes)

    def __repr__(self) -> str:
        return (
            f"Study of {counted(len(self.config.cells), 'condition')} x "
            f"{self.config.n_replications:,} replications"
        )


def _require_parameters(config: Config, option: str, named: Sequence[str]) -> None:
    """Refuse a parameter that no condition has."""
    known = set[str]()
    for cell in config.cells:
        if known >= set(named):
            return
        known |= set(simulation_of(cell, config.terms, None).labels)
    require_parameters(option, named, known)


def _require_indices(config: Config) -> None:
    known, has_pairs = set(INDICES), any(cell.trial(config.terms).pairs for cell in config.cells)
    named = {name.removeprefix(CHANGE) for cutoff in config.cutoffs for name in cutoff.names}
    for cell in config.cells:
        if not named <= known:
            known |= set(simulation_of(cell, config.terms, None).index_names)
    require_indices(config.cutoffs, known, has_pairs)


def _require_safe(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass client.get_executor(pure=False)."
        )
    context = getattr(executor, "_mp_context", None)
    if (
        isinstance(executor, ProcessPoolExecutor)
        and context
        and context.get_start_method() == "fork"
    ):
        raise InputError(
            "JAX hangs in forked processes. Make the pool with "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    distributed = require_extra("distributed", "cluster", "A Dask scheduler")
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler at {address}: {error}") from None
    # Dask logs tracebacks when it loses its scheduler, which would bury the study's own message.
    levels = {log: log.level for log in map(logging.getLogger, _DASK_LOGS)}
    try:
        for log in levels:
            log.setLevel(logging.CRITICAL)
        with client:
            yield client.get_executor(pure=False)
    finally:
        for log, level in levels.items():
            log.setLevel(level)
