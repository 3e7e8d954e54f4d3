"""Calls of a user's ordinary Python, one for each replication."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")
_LOCKS: dict[int, threading.RLock] = {}
MESSAGE_LENGTH = 200


class Raised(NamedTuple):
    message: str


def attempted(own: object, call: Callable[..., _T], *arguments: object) -> _T | Raised:
    """Return `call(*arguments)`, or its exception as a `Raised`.

    `call` runs the user's function `own`. Only one thread at a time may do so, since few packages
    are safe with more.
    """
    try:
        with _LOCKS.setdefault(id(own), threading.RLock()):
            return call(*arguments)
    except Exception as error:
        return Raised(" ".join(f"{type(error).__name__}: {error}".split())[:MESSAGE_LENGTH])


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
