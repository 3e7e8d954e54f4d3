"""Runs a stage of the posterior over rows: in NumPy, or compiled once that pays."""

import collections
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import Tensor
from jaxfa.core.posterior.evidence import Witness
from jaxfa.core.posterior.mean import Nodes, means
from jaxfa.core.posterior.mode import modes
from jaxfa.core.posterior.rules import rule_of, sizes_of
from jaxfa.core.runner import Shared
from jaxfa.engine import kernels
from jaxfa.engine.blas import single_threaded_blas
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Span
from jaxfa.engine.worker import Worker
from jaxfa.results.scoring.rule import ScoringRun

_NUMPY_CELLS = 2**15  # in an array, so that it stays in the cache
_PEOPLE, _PIECE = 32, 8  # in a compiled block, and its nodes at a time
# NumPy's seconds for one item of one person: for the mode, and at each node.
_MODE_SECONDS, _NODE_SECONDS = 5e-7, 6e-8
_COMPILE_SECONDS, _LONG_SECONDS, _LAUNCH_SECONDS = 2.5, 0.06, 0.003

_spent: collections.Counter[Hashable] = collections.Counter()  # microseconds, by what would compile


class Stage(NamedTuple):
    """The modes, or the means by the rule of some `level`."""

    model: Witness
    level: int | None = None

    @property
    def n_nodes(self) -> int:
        return 0 if self.level is None else sizes_of(self.model.n_integrated)[self.level]

    def call(self, length: int, room: int = 0) -> tuple[Callable[..., Tensor], list[object]]:
        """The function, and its arguments after the columns. See `Nodes.of`."""
        if self.level is None:
            return modes, [self.model]
        rule = Nodes.of(*rule_of(self.model.n_integrated, self.level), length, room)
        return means, [self.model, rule]

    def __call__(self, rows: Array, run: ScoringRun) -> Array:
        """`(n, 2, k)`. Both ways take the same steps, so they agree but for rounding."""
        seconds = rows.size * (_MODE_SECONDS + self.n_nodes * _NODE_SECONDS)
        leaves, structure = jax.tree.flatten(self.model)
        key = self.level is None, structure, tuple(leaf.shape for leaf in leaves)
        _spent[key] += int(1e6 * seconds)
        pays = seconds > _LAUNCH_SECONDS and _spent[key] > 1e6 * _COMPILE_SECONDS
        execution = Execution(None, run.n_threads, run.device, progress=False)
        if run.device is not None or (pays and (not run.is_frugal or execution.has_gpu)):
            return self._compiled(rows, seconds, execution)
        if seconds < _LONG_SECONDS:
            return self._in_numpy(rows)

        def job(worker: Worker) -> Array:
            with single_threaded_blas(worker.device):  # its threads would only wait on each other
                return self._in_numpy(rows)

        return execution.once(job, 1)

    def _in_numpy(self, rows: Array) -> Array:
        at_once = max(_NUMPY_CELLS // rows.shape[1], 1)
        people = min(len(rows), at_once if self.level is None else -(-at_once // 16))
        function, arguments = self.call(min(at_once // people, self.n_nodes))
        with np.errstate(all="ignore"):
            parts = [
                function(np.ascontiguousarray(rows[first : first + people].T), *arguments)
                for first in range(0, len(rows), people)
            ]
        return np.concatenate(parts, axis=-1).transpose(2, 0, 1)

    def _compiled(self, rows: Array, seconds: float, execution: Execution) -> Array:
        (n, p), count = rows.shape, -(-len(rows) // _PEOPLE)
        blocks = np.pad(rows, ((0, -n % _PEOPLE), (0, 0)), "edge").reshape(count, _PEOPLE, p).mT
        # With room for the largest rule, all rules share their code.
        room = 0 if self.level is None else sizes_of(self.model.n_integrated)[-1]
        function, arguments = self.call(_PIECE, room + -room % _PIECE)

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            lanes = 1 if worker.on_cpu else worker.lanes_for(4 * _PIECE * _PEOPLE * p)
            layout, own = worker.layout.mapping(lanes)._replace(fused=True), blocks[span]
            given = worker.place(own), *map(Shared, worker.share(arguments))
            return {"found": worker.launch(kernels.map_chunk, function, layout, given, len(own))}

        plain = Workload("Scoring", count, _PEOPLE * p, compiled=True)
        effort = max(round(seconds / 3 / plain.core_seconds), 1)
        work = Workload("Scoring", count, _PEOPLE * p, effort, compiled=True)
        found = execution.collect(job, work)["found"]
        return np.moveaxis(found, -1, 1).reshape(-1, *found.shape[1:3])[:n]
