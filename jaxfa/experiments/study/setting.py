"""One setting of a study's config, whose type and default come from an argument in Python."""

import functools
import inspect
import operator
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Literal, NamedTuple, cast

from numpy.typing import ArrayLike
from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from jaxfa.base.errors import InputError, whole_as_int
from jaxfa.core.rotation.options import Rotation


class Setting(NamedTuple):
    annotation: object
    default: object = None

    @classmethod
    def of(cls, arguments: Sequence[inspect.Parameter]) -> "Setting":
        """The setting for arguments of one name. It has a default only if they agree on one."""
        first, *others = (None if one.default is one.empty else one.default for one in arguments)
        default = first if all(other == first for other in others) else None
        annotation = _union(one.annotation for one in arguments)
        return cls(annotation, list(default) if isinstance(default, tuple) else default)

    def converted(self, value: object, key: str) -> object:
        """`value` in this setting's type, so that 2 and 2.0 are one value. Errors name `key`."""
        try:
            return _validator(self.annotation).validate_python(value)
        except ValidationError as error:
            first = error.errors()[0]
        hint = " To cross values, list them under [vary]." * isinstance(first["input"], list)
        raise InputError(f"{key}: {first['msg'].lower()}, not {str(first['input'])[:60]}.{hint}")


@functools.cache
def _validator(annotation: object) -> TypeAdapter[object]:
    return TypeAdapter(cast(type, _in_toml(annotation)), config=ConfigDict(strict=True))


def _in_toml(annotation: object) -> object:
    """The type in which a config writes an argument that has this annotation."""
    alternatives, of_arrays = _alternatives(annotation), _alternatives(ArrayLike)
    types: list[object] = []
    if all(one in alternatives for one in of_arrays):
        alternatives = [one for one in alternatives if one not in of_arrays]
        types += [float, list[float], list[list[float]]]
    for one in alternatives:
        origin, arguments = typing.get_origin(one), typing.get_args(one)
        if one in (bool, float, str, object):
            types.append(one)
        elif one is int:
            types.append(Annotated[int, BeforeValidator(whole_as_int)])
        elif origin is Annotated:
            types.append(Annotated[_in_toml(arguments[0]), *arguments[1:]])
        elif origin is Literal:  # the class itself says which values it takes
            types += map(type, arguments)
        elif origin is Callable:  # a function goes by its name
            types.append(str)
        elif origin in (Sequence, list):
            types.append(GenericAlias(list, _in_toml(arguments[0])))
        elif origin in (Mapping, dict):
            types.append(GenericAlias(dict, (str, _in_toml(arguments[1]))))
        elif one is Rotation:  # a table of its options, which are checked one by one
            types.append(dict[str, object])
    return _union(types or [NoneType])


def _alternatives(annotation: object) -> list[object]:
    """The members of a union, also behind an alias that a `type` statement made."""
    annotation = getattr(annotation, "__value__", annotation)
    if typing.get_origin(annotation) not in (typing.Union, UnionType):
        return [annotation]
    return [member for part in typing.get_args(annotation) for member in _alternatives(part)]


def _union(types: Iterable[object]) -> object:
    return functools.reduce(operator.or_, types)
