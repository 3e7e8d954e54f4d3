"""`jit`, with the JAX settings and XLA options that suit many small problems."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """JAX settings for jaxfa's own work. They hold in this thread only."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.threefry_partitionable(True),
    ):
        yield


class Layout(NamedTuple):
    """How datasets share one `vmap`."""

    lanes: int
    batch_last: bool
    platform: str
    iterative: bool = True
    fused: bool = False  # leave small products and sums in XLA's own loops, as `batch_last` does


# XLA drops options between versions, and refuses names that it does not know.
_refused: set[str] = set()


def _options(layout: Layout) -> dict[str, Any]:
    if layout.platform != "cpu":
        return {}
    # Each thread has its own chunk, so handing parts of one to other threads only costs time.
    wanted: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
    }
    skipped = ["cpu-parallel-task-assigner"]
    if layout.iterative:
        # Compiling a whole loop as one function is several times slower for some shapes.
        skipped.append("small-while-loop-hoisting")
        if jax.__version_info__ < (0, 11):
            wanted["xla_cpu_use_fusion_emitters"] = False  # compiles 40% sooner
    if layout.batch_last or layout.fused:
        # Library calls and two-stage sums would break up the fused loops.
        wanted["xla_cpu_experimental_ynn_fusion_type"] = ""
        skipped.append("tree_reduction_rewriter")
    if layout.batch_last and jax.__version_info__ < (0, 11):
        skipped.append("cse_barrier_expander")  # would drop the barriers before fusion
    wanted["xla_disable_hlo_passes"] = ",".join(skipped)
    return {name: value for name, value in wanted.items() if name not in _refused}


@functools.lru_cache(maxsize=64)
def _jit(loop: Callable[..., Any], kernel: Any, layout: Layout, options: Any) -> Any:
    bound = functools.update_wrapper(functools.partial(loop, kernel, layout), loop)
    return jax.jit(bound, compiler_options=dict(options))


def run_compiled(loop: Callable[..., Any], kernel: Any, layout: Layout, *arguments: Any) -> Any:
    """`loop(kernel, layout, *arguments)`, compiled once for each kernel, layout and shapes."""
    while True:
        options = _options(layout)
        try:
            return _jit(loop, kernel, layout, tuple(options.items()))(*arguments)
        except jax.errors.JaxRuntimeError as error:
            unknown = {name for name in options if name in str(error)}
            if not unknown:
                raise
            _refused.update(unknown)
