"""The first check of a public call's arguments: unknown keywords, and counts given as floats."""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from jaxfa.base.errors import InputError, quoted, suggestion, whole_as_int

_Callable = TypeVar("_Callable", bound=Callable[..., object])


class KeywordError(InputError, TypeError):
    """A mistake in the input, of the kind for which Python itself raises `TypeError`."""


def checks_keywords(*takers: Callable[..., object]) -> Callable[[_Callable], _Callable]:
    """Make a function or a class refuse an unknown keyword, and suggest the nearest known one.

    A whole float such as 3.0 also becomes an `int` wherever the annotation asks for one.

    Args:
        takers: The functions to which it passes its `**options`, if those have no `Unpack` type.
    """

    def decorate(target: _Callable) -> _Callable:
        if isinstance(target, type):
            target.__init__ = _checked(target.__init__, takers)  # type: ignore[misc]
            return cast(_Callable, target)
        return cast(_Callable, _checked(target, takers))

    return decorate


def _checked(
    function: Callable[..., object], takers: Sequence[Callable[..., object]]
) -> Callable[..., object]:
    known = {name: kind for one in (function, *takers) for name, kind in _keywords_of(one).items()}
    counts = {name for name, annotation in known.items() if _is_count(annotation)}
    in_order = enumerate(inspect.signature(function).parameters)
    positions = {i for i, name in in_order if name in counts}

    @functools.wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        for name, value in keywords.items():
            if name not in known:
                hint = suggestion(name, known) or f" The keywords are {quoted(known, most=30)}."
                raise KeywordError(f"Unknown keyword {name!r}.{hint}")
            if name in counts:
                keywords[name] = whole_as_int(value)
        given = (whole_as_int(one) if i in positions else one for i, one in enumerate(arguments))
        return function(*given, **keywords)

    return checked


def _keywords_of(function: Callable[..., object]) -> dict[str, object]:
    """Each keyword that `function` takes, with its annotation."""
    found: dict[str, object] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            found |= typing.get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            found[name] = parameter.annotation
    return {name: kind for name, kind in found.items() if name not in ("self", "cls")}


def _is_count(annotation: object) -> bool:
    alternatives = typing.get_args(annotation) or (annotation,)
    return int in alternatives and float not in alternatives
