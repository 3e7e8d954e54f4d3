"""A progress bar on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress_bar(
    label: str, total: int | None, show: bool | None
) -> Iterator[Callable[[int], None]]:
    """Yields a thread-safe function that counts finished datasets.

    With `show=None` the bar appears on a terminal or in a notebook, once the work proves slow.
    """
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    began, lock, done = time.monotonic(), threading.Lock(), 0
    bar = _start(label, total, transient=False) if show else None

    def advance(count: int) -> None:
        nonlocal bar, done
        with lock:
            done += count
            slow = done != total and time.monotonic() - began > _QUIET_SECONDS
            if bar is None and show is None and watched and slow:
                bar = _start(label, total, transient=True)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total and max(total, done))

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


def _start(label: str, total: int | None, transient: bool) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        transient=transient,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(label, total=total)
    bar.start()
    return bar
