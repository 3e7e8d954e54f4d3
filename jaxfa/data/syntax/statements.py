"""What the parser makes of a model's text."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import lark

from jaxfa.base.errors import InputError

Expression = Any  # a lark tree or token
Modifier = tuple[str, float | str | None]  # a field of a parameter's row, and its value
FREE = math.nan  # the fixed value that stands for NA, which frees a parameter


def is_a(node: Expression, kind: str) -> bool:
    return (node.type if isinstance(node, lark.Token) else node.data) == kind


class Line(NamedTuple):
    number: int
    text: str

    def error(self, message: str) -> InputError:
        shown = self.text if len(self.text) <= 70 else f"{self.text[:67]}..."
        return InputError(f"Model, line {self.number} ({shown!r}): {message}")


class Term(NamedTuple):
    """One parameter of a formula. Each modifier has settings for all groups, or for each."""

    line: Line
    lhs: str
    op: str
    rhs: str
    modifiers: list[list[Modifier]]

    @property
    def is_phantom(self) -> bool:
        """`f =~ 0` names a factor and no indicator. As in lavaan, its row is `f =~ 0*f`."""
        return self.op == "=~" and self.lhs == self.rhs and self.modifiers == [[("fixed", 0)]]


class Equation(NamedTuple):
    line: Line
    left: Expression
    op: str
    right: Expression


class Syntax(NamedTuple):
    terms: list[Term]
    definitions: list[Equation]
    constraints: list[Equation]
    blocks: Mapping[str, str] = MappingProxyType({})  # the block of each `efa()` factor
    wordings: Mapping[str, str] = MappingProxyType({})  # each definition's text, without spaces
