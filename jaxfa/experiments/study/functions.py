"""The user's functions that a config names: where they come from, and how they reach a worker.

A config holds only names. To let another setting name a function, give it a `Role`.
"""

import functools
import hashlib
import os
import secrets
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from jaxfa.base.errors import InputError, quoted, suggestion
from jaxfa.base.result import picklable
from jaxfa.data.files.writing import FileName
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.models.analysis import Analysis

Function = Callable[..., object]
SOURCE = "__source__"  # in the globals of a `Code`'s module: the text that was run


class Role(NamedTuple):
    """A setting whose value may be the name of a function."""

    setting: str
    built_in: Callable[[], Collection[str]]  # lazy, so a study imports only the model that it runs


def _sem_estimators() -> Collection[str]:
    from jaxfa.core.sem.estimators import ESTIMATORS

    return ESTIMATORS


def _efa_methods() -> Collection[str]:
    from jaxfa.core.efa.extraction import METHODS

    return METHODS


# By the kind of analysis.
ROLES = {
    "sem": [Role("estimator", _sem_estimators)],
    "composite_reliability": [Role("estimator", _sem_estimators)],
    "efa": [Role("method", _efa_methods)],
    "function": [Role("function", tuple)],
}
GENERATOR, STATISTIC = Role("generator", tuple), Role("statistic", tuple)


@dataclass(frozen=True)
class Code:
    """A Python file. It travels as text, so workers need no shared disk."""

    path: Path
    source: bytes = field(repr=False)

    @classmethod
    def read(cls, path: FileName) -> "Code":
        file = Path(path).expanduser().resolve()
        try:
            return cls(file, file.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the code {path}: {error.strerror}.") from None

    def functions(self) -> dict[str, Function]:
        """Run the file, and return its functions by name."""
        return {
            name: _FileFunction(self, name)
            for name, value in vars(_module_of(self)).items()
            if callable(value) and not name.startswith("__")
        }


@functools.lru_cache(maxsize=16)
def _module_of(code: Code) -> ModuleType:
    module = ModuleType(f"_study_code_{hashlib.sha256(code.source).hexdigest()[:16]}")
    module.__file__ = os.fspath(code.path)
    vars(module)[SOURCE] = code.source
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if (beside := os.fspath(code.path.parent)) not in sys.path:
        sys.path.append(beside)
    try:
        exec(compile(code.source, code.path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == module.__file__]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"{code.path}{where}: {type(error).__name__}: {error}") from error
    return module


class _FileFunction:
    def __init__(self, code: Code, name: str) -> None:
        self.code, self.__name__ = code, name

    @property
    def target(self) -> Function:
        return getattr(_module_of(self.code), self.__name__)

    def __call__(self, *arguments: object) -> object:
        return self.target(*arguments)


@dataclass(frozen=True)
class Functions:
    """The user's functions by name.

    Two are compared by `token`, which reaches a worker unchanged and keys what is cached there.
    """

    by_name: Mapping[str, Function] = field(default_factory=dict, compare=False)
    token: str = ""

    @classmethod
    def of(cls, given: object) -> "Functions":
        if given is None:
            return cls()
        if not isinstance(given, Mapping):
            raise InputError(
                f"functions must be a dict from names to functions, not a {type(given).__name__}."
            )
        for name, function in given.items():
            if not isinstance(name, str) or not callable(function):
                raise InputError(
                    f"functions must map names to functions, not {name!r} to {function!r}."
                )
        return cls(dict(given))

    def for_one_run(self, names: Iterable[str]) -> "Functions":
        """Only these functions, under a new token: a global that they read may have changed."""
        used = {name: self.by_name[name] for name in names}
        return Functions(used, secrets.token_hex(8) if used else "")

    def __reduce__(self) -> tuple[object, ...]:
        """Sends wrappers in parts, since they would drop a lambda, which Dask can send."""
        parts = {
            name: (type(own), own.f, own.jit) if isinstance(own, Analysis | Generator) else own
            for name, own in self.by_name.items()
        }
        return _received, (parts, self.token)

    def resolved(self, name: str) -> Function:
        """The user's own object under this name, loaded from its file if need be."""
        function = self.by_name[name]
        return function.target if isinstance(function, _FileFunction) else function

    def require_importable(self) -> None:
        """Refuse a function that a process pool could not import by its name."""
        has_main_file = hasattr(sys.modules["__main__"], "__file__")
        for name, given in self.by_name.items():
            function = getattr(given, "f", given)  # of an `Analysis` or a `Generator`
            in_notebook = getattr(function, "__module__", "") == "__main__" and not has_main_file
            if in_notebook or picklable(function) is not function:
                raise InputError(
                    f"A process pool cannot import the function {name!r}. Define it at the top of "
                    "a module, or run on threads or Dask."
                )

    def named_in(self, settings: Mapping[str, object], roles: Iterable[Role]) -> dict[Role, str]:
        """The settings that name a function and not something built in."""
        named = {}
        for role in roles:
            if not isinstance(name := settings.get(role.setting), str):
                continue
            built_in = role.built_in()
            if name in self.by_name and name.lower() in built_in:
                raise InputError(
                    f"{role.setting} {name!r} is built in, and is also one of your functions. "
                    "Rename yours."
                )
            if name in self.by_name:
                named[role] = name
            elif name.lower() not in built_in:
                others = f"one of {quoted(built_in, most=20)}, or " * bool(built_in)
                raise InputError(
                    f"{role.setting} must be {others}the name of "
                    f"a function that you give, not {name!r}."
                    f"{suggestion(name, [*built_in, *self.by_name])} Give your own with "
                    f"--code FILE.py, or in Python with functions={{{name!r}: ...}}."
                )
        return named


def _received(parts: Mapping[str, Function | tuple[type, Function, bool]], token: str) -> Functions:
    by_name = {
        name: own[0](*own[1:]) if isinstance(own, tuple) else own for name, own in parts.items()
    }
    return Functions(by_name, token)
