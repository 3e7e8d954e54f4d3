"""The exception and warning that jaxfa raises, and the checks of scalar arguments."""

import contextlib
import difflib
import importlib
import math
import numbers
import secrets
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType

import numpy as np


class InputError(ValueError):
    """Raised for data or options that cannot be analysed. It is a `ValueError`."""


class FitWarning(UserWarning):
    """Warns that a fit did not simply converge, or that scoring met doubtful values."""


def quoted(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    shown = [repr(str(name)) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(word: object, known: Iterable[str]) -> str:
    """A "Did you mean" sentence, or nothing when no known word is close."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} must be one of {quoted(choices, most=20)}, not {value!r}."
            + suggestion(value, choices)
        )


def whole_as_int(value: object) -> object:
    """A whole float as an `int`, since R sends 3 as 3.0. Anything else comes back unchanged."""
    # From 2**53 on, a float may not be the whole number that was typed.
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and abs(float(value)) < 2**53
    ):
        return int(value)
    return value


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """The count as an `int`, also if it came as a whole float."""
    value = whole_as_int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {value:,}; the limit is {most:,}.")
    return int(value)


def require_position(i: object, count: int) -> int:
    """A replicate's number; negative ones count from the end."""
    return require_count("The replicate's number", i, -count, count - 1) % count


def require_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """A finite number from `low` to `high`; `strict` leaves the two ends out."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    number = float(value)
    if not (low < number < high if strict else low <= number <= high):
        span = f"({low:g}, {high:g})" if strict else f"[{low:g}, {high:g}]"
        raise InputError(f"{name} must lie in {span}, not {value!r}.")
    return number


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def require_seed(seed: object) -> int:
    """The caller's seed, or a fresh one that the result will record."""
    return secrets.randbits(32) if seed is None else require_count("seed", seed, 0, 2**63 - 1)


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}: install jaxfa with its [{extra}] extra."
        ) from None


@contextlib.contextmanager
def user_code(expectation: str) -> Iterator[None]:
    """Reports a failure inside a user's function together with what was expected of it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"{expectation}, but it gave {cause}") from error
