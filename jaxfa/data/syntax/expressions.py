"""The arithmetic of defined parameters and constraints."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import lark
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import suggestion
from jaxfa.core.namespace import Tensor, namespace, special_functions
from jaxfa.data.syntax.statements import Equation, Expression, Line

# R's functions of one number, and their names in NumPy and SciPy.
_PLAIN = {name: name for name in "abs cos exp log log10 log2 sin sqrt tan tanh".split()}
_PLAIN |= {f"a{name}": f"arc{name}" for name in ("cos", "sin", "tan", "tanh")}
_SPECIAL = {"plogis": "expit", "pnorm": "ndtr", "qlogis": "logit", "qnorm": "ndtri"}
_FUNCTIONS = _PLAIN | _SPECIAL
_FOLDS = {"max": "maximum", "min": "minimum", "sum": "add"}  # these take any number of arguments
_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}

Value: TypeAlias = "Tensor | np.float64 | Linear"


def _applied(name: str, *operands: Value) -> Value:
    library = special_functions if name in _SPECIAL.values() else namespace
    return getattr(library(*operands), name)(*operands)


def names_in(node: Expression) -> set[str]:
    """The labels that an expression uses."""
    if isinstance(node, lark.Token):
        return {str(node)} if node.type in ("NAME", "STRING") else set()
    return set().union(*map(names_in, node.children[node.data == "call" :]))


def evaluate(node: Expression, values: Mapping[str, Value], line: Line) -> Value:
    """An expression's value. Its labels' `values` may be arrays or `Linear` forms."""
    if isinstance(node, lark.Token):
        if node.type == "NUMBER":
            return np.float64(node)
        if node == "pi" and node not in values:
            return np.float64(np.pi)
        if node not in values:
            raise line.error(
                f"{str(node)!r} is no label, and is not defined above.{suggestion(node, values)}"
            )
        return values[node]
    first, *rest = node.children
    own = functools.partial(evaluate, values=values, line=line)
    if node.data == "call":
        if first in _FOLDS:
            return functools.reduce(functools.partial(_applied, _FOLDS[first]), map(own, rest))
        if first not in _FUNCTIONS or len(rest) != 1:
            raise line.error(
                f"{first}() is not supported. The functions of one number are "
                f"{', '.join(sorted(_FUNCTIONS))}; those of several, {', '.join(_FOLDS)}."
            )
        return _applied(_FUNCTIONS[first], own(rest[0]))
    if node.data == "signed":
        return _applied(_OPERATORS[first], np.float64(0), own(rest[0]))
    if node.data == "power":
        base, exponent = own(first), own(rest[0])
        return _applied("power", base, exponent)
    result = own(first)
    for operator, operand in zip(rest[::2], rest[1::2], strict=True):
        if operator not in _OPERATORS:
            raise line.error(f"{str(operator)!r} is not expected here.")
        result = _applied(_OPERATORS[operator], result, own(operand))
    return result


@dataclass(frozen=True)
class Formulas:
    """Computes a model's formulas from its labels' values, which lie along the last axis.

    It gives the `:=` parameters. If there are `constraints` it gives a number for each of those
    instead, which must be zero for an equality, and at least zero for an inequality.
    """

    labels: tuple[str, ...]
    definitions: tuple[Equation, ...]
    constraints: tuple[Equation, ...] = ()

    def __call__(self, inputs: Tensor) -> Tensor:
        xp = namespace(inputs)
        known: dict[str, Value] = {label: inputs[..., i] for i, label in enumerate(self.labels)}

        def value(node: Expression, line: Line) -> Tensor:
            return xp.zeros(inputs.shape[:-1]) + evaluate(node, known, line)

        with np.errstate(all="ignore"):
            for line, name, _, expression in self.definitions:
                known[str(name)] = value(expression, line)
            gaps = [
                (value(left, line) - value(right, line)) * (-1 if "<" in op else 1)
                for line, left, op, right in self.constraints
            ]
        return xp.stack(gaps or [known[str(one.left)] for one in self.definitions], axis=-1)


class Linear:
    """A constant and the coefficients of parameters. Anything nonlinear turns them into NaN."""

    def __init__(self, terms: Array) -> None:
        self.terms = terms

    @classmethod
    def of(cls, value: Value, size: int) -> "Linear":
        return value if isinstance(value, Linear) else cls(np.append(value, np.zeros(size - 1)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Value) -> "Linear":
        size = len(self.terms)
        forms = [Linear.of(operand, size).terms for operand in operands]
        varying = [form[1:].any() for form in forms]
        if not any(varying):
            return Linear.of(ufunc(*(form[0] for form in forms)), size)
        if ufunc in (np.add, np.subtract):
            return Linear(ufunc(*forms))
        if ufunc in (np.multiply, np.divide) and not varying[1]:
            return Linear(ufunc(forms[0], forms[1][0]))
        if ufunc is np.multiply and not varying[0]:
            return Linear(forms[0][0] * forms[1])
        return Linear(np.full(size, np.nan))
