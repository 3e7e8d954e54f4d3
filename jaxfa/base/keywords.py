"""Refuses a keyword that a public call does not take, and suggests one that it does."""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from jaxfa.base.errors import InputError, quoted, suggestion

_Callable = TypeVar("_Callable", bound=Callable[..., object])


class KeywordError(InputError, TypeError):
    """A mistake in the input, of the kind for which Python itself raises `TypeError`."""


def checks_keywords(*takers: Callable[..., object]) -> Callable[[_Callable], _Callable]:
    """For a function or a class. Its `**options` are those of their annotation, or of `takers`."""

    def decorate(target: _Callable) -> _Callable:
        if isinstance(target, type):
            target.__init__ = _checked(target.__init__, takers)  # type: ignore[misc]
            return cast(_Callable, target)
        return cast(_Callable, _checked(target, takers))

    return decorate


def _checked(
    function: Callable[..., object], takers: Sequence[Callable[..., object]]
) -> Callable[..., object]:
    known = dict.fromkeys(name for one in (function, *takers) for name in _keywords_of(one))

    @functools.wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        for name in keywords:
            if name not in known:
                hint = suggestion(name, known) or f" The keywords are {quoted(known, most=30)}."
                raise KeywordError(f"Unknown keyword {name!r}.{hint}")
        return function(*arguments, **keywords)

    return checked


def _keywords_of(function: Callable[..., object]) -> list[str]:
    names: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            names += typing.get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            names.append(name)
    return [name for name in names if name not in ("self", "cls")]
