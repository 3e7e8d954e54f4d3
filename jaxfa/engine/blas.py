"""Keeps BLAS to one thread where its own would only get in the way."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax
    import threadpoolctl


@functools.cache
def _libraries(with_scipys: bool) -> "threadpoolctl.ThreadpoolController":
    """A controller of the BLAS libraries that are loaded by now. JAX calls SciPy's."""
    import threadpoolctl

    if with_scipys:
        import scipy.linalg  # noqa: F401
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS threads would multiply ours, which is slow and can corrupt memory on large hosts.
    On small matrices they gain nothing, and on a busy machine they wait for one another.

    The setting is process-wide, so the first batch to begin sets it and the last restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self, device: "jax.Device", single: bool = False) -> Iterator[None]:
        """A `single` fit is not kept waiting for SciPy, which it may never need."""
        if device.platform != "cpu":
            yield
            return
        with self._lock:
            if not self._users:
                self._limits = _libraries(not single or "scipy.linalg" in sys.modules).limit(
                    limits=1
                )
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limits.restore_original_limits()


single_threaded_blas = _BlasLimit()
