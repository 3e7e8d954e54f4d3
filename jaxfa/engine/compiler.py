"""`jit`, with the XLA options that suit many small problems, and a bound on the code it keeps."""

import contextlib
import gc
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, cast

import jax

from jaxfa.core.namespace import T
from jaxfa.engine.machine import short_of_memory_maps

MOST_PROGRAMS = 512
_LIGHT_OPTIMISATION = 1  # compiles a third sooner than the default, and runs nearly as fast
_LEAST_PROGRAMS = 64  # more than one analysis needs


class Layout(NamedTuple):
    """How the datasets of a chunk share one `vmap`."""

    capacity: int  # datasets in the chunk, with padding
    lanes: int
    batch_last: bool
    platform: str
    iterative: bool = True
    fused: bool = False  # leave small products and sums in XLA's own loops, as `batch_last` does
    light: bool = False  # full optimisation would gain less than it takes to compile

    def mapping(self, lanes: int) -> "Layout":
        """The layout of a stage that is no solver. Its groups of lanes must tile the chunk."""
        lanes = math.gcd(1 << lanes.bit_length() - 1, self.capacity)
        return self._replace(lanes=lanes, batch_last=False, iterative=False)


Options = dict[str, bool | int | str]

# XLA drops options between versions, and refuses names that it does not know.
refused: set[str] = set()


def options_for(layout: Layout) -> Options:
    wanted = _cpu_options(layout) if layout.platform == "cpu" else _gpu_options()
    return {name: value for name, value in wanted.items() if name not in refused}


def _gpu_options() -> Options:
    """Tuning gains nothing on matrices this small, and takes most of the time to compile.

    Do not add WHILE and CONDITIONAL to `xla_gpu_enable_command_buffer`: on jax 0.11.2 the solvers'
    nested loops then gave wrong answers.
    """
    return {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def _cpu_options(layout: Layout) -> Options:
    # Each thread has its own chunk, so handing parts of one to other threads only costs time.
    wanted: Options = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}
    skipped = ["cpu-parallel-task-assigner"]
    if layout.iterative:
        # Compiling a whole loop as one function is several times slower for some shapes.
        skipped.append("small-while-loop-hoisting")
    if layout.light and "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", ""):
        wanted["xla_backend_optimization_level"] = _LIGHT_OPTIMISATION
    # The older code generator compiles 40% sooner, but makes a loop of each scatter. That would
    # slow the sums over rows several times, so the stages that are not fused keep the newer one.
    if (layout.fused or layout.batch_last or layout.light) and jax.__version_info__ < (0, 11):
        wanted["xla_cpu_use_fusion_emitters"] = False
    if layout.batch_last or layout.fused:
        # Library calls and two-stage sums would break up the fused loops.
        wanted["xla_cpu_experimental_ynn_fusion_type"] = ""
        skipped.append("tree_reduction_rewriter")
    if (layout.batch_last or layout.fused) and jax.__version_info__ < (0, 11):
        skipped.append("cse_barrier_expander")  # would drop the barriers before fusion
    wanted["xla_disable_hlo_passes"] = ",".join(skipped)
    return wanted


class NotCompiledError(Exception):
    """See `only_compiled`."""


_thread = threading.local()


@contextlib.contextmanager
def only_compiled() -> Iterator[None]:
    """In this thread, a program that is new raises before it is traced."""
    _thread.only_compiled = True
    try:
        yield
    finally:
        _thread.only_compiled = False


class _Programs:
    """Keeps compiled code, and starts afresh when there is too much of it.

    Each program maps up to hundreds of parts of memory, and Linux ends a process that has too many.
    """

    def __init__(self) -> None:
        self._jitted: dict[Hashable, Callable[..., object]] = {}
        self._lock, self.count = threading.Lock(), 0

    def get(self, loop: Callable[..., T], kernel: object, layout: Layout) -> Callable[..., T]:
        key = loop, kernel, layout, tuple(options_for(layout).items())
        found = self._jitted.get(key) or self._jitted.setdefault(key, self._jit(*key[:3]))
        return cast("Callable[..., T]", found)

    def _jit(
        self, loop: Callable[..., object], kernel: object, layout: Layout
    ) -> Callable[..., object]:
        def program(*arguments: object) -> object:
            # This runs when JAX traces, so once for each set of shapes.
            if getattr(_thread, "only_compiled", False):
                raise NotCompiledError
            self._make_room()
            return loop(kernel, layout, *arguments)

        # For profiles.
        program.__name__ = f"{loop.__name__}_{getattr(kernel, '__name__', type(kernel).__name__)}"
        donated = getattr(loop, "donated", ())
        return jax.jit(program, donate_argnums=donated, compiler_options=options_for(layout))

    def _make_room(self) -> None:
        with self._lock:
            self.count += 1
            crowded = self.count > _LEAST_PROGRAMS and short_of_memory_maps()
            if crowded or self.count > MOST_PROGRAMS:
                self._jitted, self.count = {}, 0
                gc.collect()


programs = _Programs()


def run_compiled(loop: Callable[..., T], kernel: object, layout: Layout, *arguments: object) -> T:
    """`loop(kernel, layout, *arguments)`, compiled once for each kernel, layout and shapes."""
    while True:
        n_refused = len(refused)
        try:
            return programs.get(loop, kernel, layout)(*arguments)
        except jax.errors.JaxRuntimeError as error:
            refused.update(name for name in options_for(layout) if name in str(error))
            if len(refused) == n_refused:  # by this thread or another
                raise
