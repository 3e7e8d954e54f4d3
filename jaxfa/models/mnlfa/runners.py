"""Runners for MNLFA's likelihood, which loops over blocks of people."""

from collections.abc import Callable

import jax
import numpy as np

from jaxfa.base.arrays import Array, padded, power_of_two
from jaxfa.core.mnlfa.likelihood import Block, People
from jaxfa.core.mnlfa.sample import MNLFASample
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.solver import MeanDeviance, MNLFASolver
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.runner import unshared
from jaxfa.engine import kernels
from jaxfa.engine.runners import ChunkRunner, SingleRunner
from jaxfa.engine.worker import Worker

_LEAST_ROWS = 4096  # a single dataset is padded to this, so that most sizes share compiled code
_LEAST_CELLS = 2**15  # so that a CPU runs one dataset at a time, which fills its vector units


class BatchRunner(ChunkRunner):
    def in_lanes(self, lanes: int, stage: Callable[..., T], *arguments: object) -> T:
        layout = self.worker.layout.mapping(lanes)._replace(iterative=True, fused=True)
        return self.worker.launch(kernels.map_chunk, stage, layout, arguments, self.count)

    def map_light(self, stage: Callable[..., T], *arguments: object, cells: int) -> T:
        """Run a stage that is cheap beside the likelihood, so that it compiles quickly."""
        worker = self.worker
        light = worker.resized(worker.capacity, worker.layout.lanes, light=True)
        return BatchRunner(light, self.count).map_compiled(stage, *arguments, cells=cells)

    def solver(self, shape: Shape) -> MNLFASolver:
        cells = shape.block_length * shape.cells_a_person
        return MNLFASolver(MeanDeviance(shape), max(cells, _LEAST_CELLS))


class OneRunner(SingleRunner):
    """Runs a single fit. Only the likelihood is compiled, and the steps are taken in NumPy."""

    def __init__(self, worker: Worker, sample: MNLFASample) -> None:
        super().__init__(worker.resized(1, 1, batch_last=False, fused=True))
        blocks = sample.people.blocks
        count, length = blocks.weights.shape
        room = power_of_two(count, _LEAST_ROWS // length)
        *parts, others = (padded(np.asarray(part), room) for part in (*blocks, sample.others))
        people = sample.people._replace(blocks=worker.share(Block(*parts)))
        self.sample = sample._replace(people=people, others=others)

    def map_compiled(self, stage: Callable[..., T], *arguments: object, cells: int = 1) -> T:
        worker = self.worker
        found = worker.launch(kernels.whole_chunk, stage, worker.layout, *unshared(arguments))
        return jax.tree.map(np.asarray, found)

    def solver(self, shape: Shape) -> MNLFASolver:
        worker, kernel = self.worker, MeanDeviance(shape)
        people = worker.share(self.sample.people)

        def deviance(_: People, *at: Tensor) -> Array:
            return np.asarray(
                worker.launch(kernels.whole_chunk, kernel, worker.layout, people, *at)
            )

        return MNLFASolver(deviance, _LEAST_CELLS, eager=True)
