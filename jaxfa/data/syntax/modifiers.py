"""What stands before a variable in a formula: values, labels, starts and bounds."""

import math
from collections.abc import Iterator

import lark
import numpy as np

from jaxfa.data.syntax.expressions import evaluate, names_in
from jaxfa.data.syntax.statements import FREE, Expression, Line, Modifier, is_a

_KINDS = {name: name for name in ("start", "lower", "upper", "label")} | {"equal": "label"}
_REFUSED = {
    "prior": "Bayesian models, with prior(), are not supported.",
    "rv": "multilevel models, with random slopes in rv(), are not supported.",
    "efa": "efa() stands before a factor, on the left of =~.",
}
_MOST_REPEATS = 1000


def modifiers_of(line: Line, prefix: list[Expression]) -> Iterator[list[Modifier]]:
    """`prefix` alternates between operands and the signs `*`, `/` and `?`."""
    quotient: list[Expression] = []
    for node, sign in zip(prefix[::2], prefix[1::2], strict=True):
        if sign == "/":
            quotient += [node, sign]
            continue
        whole = lark.Tree("product", [*quotient, node]) if quotient else node
        yield _modifier(line, whole, "start" if sign == "?" else None)
        quotient = []
    if quotient:
        raise line.error("a variable cannot be a divisor. Write (1/2)*x for a half.")


def _called(node: Expression) -> str:
    return str(node.children[0]) if is_a(node, "call") else ""


def _modifier(line: Line, node: Expression, kind: str | None) -> list[Modifier]:
    if _called(node) in _REFUSED:
        raise line.error(_REFUSED[_called(node)])
    values = [node]
    if _called(node) in _KINDS and kind is None:
        kind, values = _KINDS[_called(node)], node.children[1:]
    return [_setting(line, one, kind) for value in values for one in _listed(line, value)]


def _listed(line: Line, node: Expression) -> list[Expression]:
    """The members of `c(...)` or `rep(value, times)`."""
    if _called(node) == "c":
        values = [one for value in node.children[1:] for one in _listed(line, value)]
    elif _called(node) == "rep":
        times = _number(line, node.children[2]) if len(node.children) == 3 else 0
        if times not in range(1, _MOST_REPEATS + 1):
            raise line.error("rep() takes a value, and the number of groups that have it.")
        values = _listed(line, node.children[1]) * int(times)
    else:
        return [node]
    if len(values) > _MOST_REPEATS:
        raise line.error(f"a modifier has at most {_MOST_REPEATS:,} values.")
    return values


def _setting(line: Line, node: Expression, kind: str | None) -> Modifier:
    if node == "NA":
        return ("fixed", FREE) if kind is None else ("nothing", None)
    is_text = is_a(node, "STRING") or (is_a(node, "NAME") and node != "pi")
    if is_text and kind in (None, "label"):
        label = "".join(str(node).strip("\"'").split())
        return ("label", label) if label else ("nothing", None)
    if kind == "label":
        raise line.error("a label must be a name.")
    return kind or "fixed", _number(line, node)


def _number(line: Line, node: Expression) -> float:
    if names := names_in(node) - {"pi"}:
        raise line.error(
            f"{min(names)!r} is no number, and a calculation in a modifier takes only numbers. "
            "To tie parameters together, label them and write a constraint such as b == 2*a."
        )
    with np.errstate(all="ignore"):
        value = float(evaluate(node, {}, line))  # type: ignore[arg-type]
    if not math.isfinite(value):
        raise line.error("a modifier is too large, or no number.")
    return value
