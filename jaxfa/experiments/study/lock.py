"""Keeps a second run out of a study's folder, on any file system.

Many cluster file systems have no `flock`, or one that holds only within a machine. So each run also
keeps a claim: a file of its own that it rewrites every second. A claim that has stopped changing
was left by a killed run.
"""

import contextlib
import itertools
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxfa.base.errors import InputError

BEAT = 1.0  # seconds between the changes to a claim
PATIENCE = 10.0  # seconds without a change, after which its run counts as dead
_CLAIM = ".run-"


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[Callable[[], None]]:
    """Hold the folder. Yields a check to call before each write, in case another run took over."""
    claim = folder / f"{_CLAIM}{secrets.token_hex(8)}"

    def require_held() -> None:
        if not claim.exists():
            raise InputError(f"Another run took over {folder} while this one stood still.")

    with (folder / ".lock").open("ab") as file:
        if _is_locked_by_another(file.fileno()):
            raise _in_use(folder)
        with _beating(claim):
            _clear_dead_claims(folder, claim)
            yield require_held


def _in_use(folder: Path) -> InputError:
    return InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.")


def _is_locked_by_another(descriptor: int) -> bool:
    """Try to take the system's lock, which lasts until the file is closed or the process ends."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _beating(claim: Path) -> Iterator[None]:
    owner, done = f"{socket.gethostname()}\n{os.getpid()}\n", threading.Event()

    def beat() -> None:
        for count in itertools.count():
            if done.wait(BEAT):
                return
            # "r+" does not create the file again if another run has removed it.
            with contextlib.suppress(OSError), claim.open("r+") as file:
                file.write(f"{owner}{count}")

    claim.write_text(owner)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        claim.unlink(missing_ok=True)


def _clear_dead_claims(folder: Path, own: Path) -> None:
    others = {path: _read(path) for path in folder.glob(f"{_CLAIM}*") if path != own}
    doubtful = {path: text for path, text in others.items() if not _has_exited(text)}
    deadline = time.monotonic() + PATIENCE
    while doubtful and time.monotonic() < deadline:
        time.sleep(BEAT / 10)
        now = {path: text for path in doubtful if (text := _read(path)) is not None}
        if any(text != doubtful[path] for path, text in now.items()):
            raise _in_use(folder)
        doubtful = dict(now)
    for path in others:
        path.unlink(missing_ok=True)


def _read(claim: Path) -> str | None:
    try:
        return claim.read_text(errors="replace")
    except FileNotFoundError:
        return None


def _has_exited(claim: str | None) -> bool:
    """Whether a claim's process is known to have ended, which needs it to be on this machine."""
    host, pid, *_ = (*(claim or "").split("\n"), "")
    if sys.platform == "win32" or host != socket.gethostname():
        return False
    try:
        os.kill(int(pid), 0)  # signal 0 only asks whether the process exists
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
