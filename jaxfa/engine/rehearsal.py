"""Compiles the stages of a job side by side, where running it would compile them one by one.

A job runs as usual until it meets a stage that is new. From there on its stages are only traced,
with shapes standing in for arrays, while other threads compile them. Then the job runs again.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import jax

from jaxfa.core.namespace import T
from jaxfa.core.precision import float64
from jaxfa.engine import compiler
from jaxfa.engine.compiler import Layout
from jaxfa.engine.machine import count_cores

_one_at_a_time = threading.Lock()  # the other threads of a batch would compile the same stages


class Rehearsal:
    """One pass through a job."""

    def __init__(self, device: jax.Device) -> None:
        self._device = device
        self._pool: ThreadPoolExecutor | None = None
        self.begun = False  # some stage has been traced, and its result is not real

    def launch(
        self, loop: Callable[..., T], kernel: object, layout: Layout, *arguments: object
    ) -> T:
        while self._pool is None:
            with _one_at_a_time:
                pass
            with contextlib.suppress(compiler.NotCompiledError), compiler.only_compiled():
                return compiler.run_compiled(loop, kernel, layout, *arguments)
            if _one_at_a_time.acquire(blocking=False):
                self._pool = ThreadPoolExecutor(count_cores(), "jaxfa-compile")
        program = cast(jax.stages.Wrapped, compiler.programs.get(loop, kernel, layout))
        lowered, self.begun = program.lower(*arguments), True
        self._pool.submit(self._compile, lowered)
        return jax.tree.map(_stand_in, lowered.out_info)

    def _compile(self, lowered: jax.stages.Lowered) -> None:
        """Whatever goes wrong here will go wrong again in the real run, and be raised."""
        with float64(), jax.default_device(self._device):
            lowered.compile()

    def end(self) -> None:
        if self._pool is not None:
            try:
                self._pool.shutdown()
            finally:
                _one_at_a_time.release()


def _stand_in(result: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(result.shape, result.dtype, weak_type=result.weak_type)


def is_stand_in(array: object) -> bool:
    return isinstance(array, jax.ShapeDtypeStruct)


def rehearsed(job: Callable[[Rehearsal], T], device: jax.Device) -> T:
    """Runs a job, after a rehearsal if it meets stages that are not compiled yet.

    `job` must do no harm by running twice. Where it needs real numbers, a rehearsal ends.
    """
    while True:
        rehearsal = Rehearsal(device)
        try:
            output = job(rehearsal)
            if not rehearsal.begun:
                return output
        except Exception:
            if not rehearsal.begun:
                raise
        finally:
            rehearsal.end()
