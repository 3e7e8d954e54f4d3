"""Progress on standard error: a bar where someone is watching, and lines in a log."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0
# The first seconds of a job go to compiling, and would make it look hours long.
_SECONDS_BEFORE_ESTIMATE = 60.0


class _Bar:
    def __init__(self, label: str, total: int | None, transient: bool) -> None:
        from rich import progress
        from rich.console import Console

        self.total = total
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            transient=transient,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.bar.add_task(label, total=total)
        self.bar.start()

    def update(self, done: int) -> None:
        self.bar.update(self.task, completed=done, total=self.total and max(self.total, done))

    def stop(self) -> None:
        self.bar.stop()


class _Log:
    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.total = label, total
        self.began = self.printed = time.monotonic()

    def update(self, done: int) -> None:
        now = time.monotonic()
        if done != self.total and now - self.printed < _LOG_SECONDS:
            return
        self.printed, line = now, f"{self.label} {done}"
        if self.total and 0 < done <= self.total:
            line += f"/{self.total} ({done / self.total:.0%})"
            if (spent := now - self.began) >= _SECONDS_BEFORE_ESTIMATE:
                left = datetime.timedelta(seconds=round(spent * (self.total / done - 1)))
                line += f", {left} left"
        print(line, file=sys.stderr)

    def stop(self) -> None:
        pass


@contextlib.contextmanager
def progress_bar(
    label: str, total: int | None, show: bool | None
) -> Iterator[Callable[[int], None]]:
    """Yields a thread-safe function that counts finished work. `total` may be an estimate.

    With `show=None` a bar appears on a terminal or in a notebook, once the work proves slow.
    """
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    began = time.monotonic()
    lock = threading.Lock()
    done = 0
    display: _Bar | _Log | None = None
    if show and total != 0:
        display = _Bar(label, total, transient=False) if watched else _Log(label, total)

    def advance(count: int) -> None:
        nonlocal display, done
        with lock:
            done += count
            slow = done != total and time.monotonic() - began > _QUIET_SECONDS
            if display is None and show is None and watched and slow:
                display = _Bar(label, total, transient=True)
            if display is not None:
                display.update(done)

    try:
        yield advance
    finally:
        if display is not None:
            display.stop()
