"""Labels, equalities and bounds, as one affine map from the free parameters to the table."""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data.syntax.expressions import Linear, Value, evaluate, names_in
from jaxfa.data.syntax.statements import Equation, Syntax
from jaxfa.data.syntax.table import Row

MAX_PARAMETERS = 3000


class Affine(NamedTuple):
    """The flattened table is `offset + basis @ free`. Each free parameter is one of its rows."""

    offset: Array
    basis: Array
    owners: Array  # the row that each free parameter is
    lower: Array
    upper: Array
    # The constraints that are left for the solver: those that are not linear, and inequalities
    # of several parameters.
    general: tuple[Equation, ...]
    entangled: Array  # marks the rows that those involve


def _classes(table: list[list[Row]]) -> list[list[int]]:
    """The rows that labels and `group_equal` tie together."""
    members: dict[str | tuple[int, int], list[int]] = {}
    for group, rows in enumerate(table):
        for i, row in enumerate(rows):
            first = table[0][i]
            tie = row.label or ((first.label or (0, i)) if row.equal else (group, i))
            members.setdefault(tie, []).append(group * len(rows) + i)
    return list(members.values())


def affine_map(table: list[list[Row]], syntax: Syntax) -> Affine:
    rows = [row for group in table for row in group]
    offset, free = np.zeros(len(rows)), []
    for members in _classes(table):
        fixed = {rows[i].fixed for i in members} - {None}
        if len(fixed) > 1 and (row := rows[members[-1]]).label and row.line:
            raise row.line.error(
                f"the label {row.label!r} joins parameters that are fixed at different values."
            )
        if len(fixed) > 1:  # stated values outrank group_equal
            offset[members] = [rows[i].fixed or 0 for i in members]
            free += [[i] for i in members if rows[i].fixed is None]
        elif fixed:
            offset[members] = fixed.pop()
        elif not rows[members[0]].given:
            free.append(members)
    if len(free) > MAX_PARAMETERS:
        raise InputError(
            f"The model has {len(free):,} parameters; the limit is {MAX_PARAMETERS:,}."
        )
    terms = np.zeros((len(rows), 1 + len(free)))
    terms[:, 0] = offset
    for j, members in enumerate(free, 1):
        terms[members, j] = 1
    return _constrained(terms, np.array([members[0] for members in free], int), rows, syntax)


def _constrained(terms: Array, owners: Array, rows: list[Row], syntax: Syntax) -> Affine:
    size = terms.shape[1]
    labelled: dict[str, Value] = {
        row.label: Linear(terms[i].copy()) for i, row in enumerate(rows) if row.label
    }
    with np.errstate(all="ignore"):
        for line, name, _, expression in syntax.definitions:
            if name in labelled:
                raise line.error(f"{str(name)!r} is already a label or a defined parameter.")
            labelled[str(name)] = evaluate(expression, labelled, line)
        forms = [
            (equation, _difference(equation, labelled, size)) for equation in syntax.constraints
        ]
    general = [equation for equation, form in forms if np.isnan(form).any()]
    forms = [(equation, form) for equation, form in forms if not np.isnan(form).any()]
    limits = [
        (equation, form * (1 if ">" in equation.op else -1))
        for equation, form in forms
        if equation.op != "=="
    ]
    for i, row in enumerate(rows):
        for bound, sign in ((row.lower, 1), (row.upper, -1)):
            if bound is not None and row.line:
                form = terms[i] - bound * np.eye(1, size)[0]
                limits.append((Equation(row.line, None, "", None), sign * form))
    bounded = np.any([np.zeros(size), *(form for _, form in limits)], axis=0)

    # Each equality removes one parameter, and spares those with bounds where it can.
    substitution = np.eye(size)
    for equation, form in ((equation, form) for equation, form in forms if equation.op == "=="):
        form = _cleaned(form @ substitution)
        if not form[1:].any():
            if form[0]:
                raise equation.line.error(
                    "this constraint contradicts the fixed values or other constraints."
                )
            continue
        j = 1 + np.argmax(np.abs(form[1:]) * np.where(bounded[1:], 1e-9, 1))
        substitution = _cleaned(substitution - np.outer(substitution[:, j], form / form[j]))
    kept = np.flatnonzero(substitution[:, 1:].any(axis=0))
    substitution = substitution[:, np.append(0, 1 + kept)]

    lower = np.full(len(kept), -np.inf)
    upper = np.full(len(kept), np.inf)
    for equation, form in limits:
        constant, slopes = np.split(_cleaned(form @ substitution), [1])
        if np.count_nonzero(slopes) > 1:
            if not equation.op:
                raise equation.line.error(
                    "constraints tie this parameter to several others. Label it, and write its "
                    "bound as a constraint such as a > 0."
                )
            general.append(equation)
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            lower = np.where(slopes > 0, np.maximum(lower, -constant / slopes), lower)
            upper = np.where(slopes < 0, np.minimum(upper, -constant / slopes), upper)
        if (lower > upper).any() or (constant[0] < 0 and not slopes.any()):
            raise equation.line.error(
                "no value satisfies this bound together with the rest of the model."
            )
    whole = terms @ substitution if syntax.constraints else terms
    used = {name for one in general for name in names_in(one.left) | names_in(one.right)}
    for _, name, _, expression in reversed(syntax.definitions):
        used |= names_in(expression) if name in used else set()
    entangled = np.array([row.label in used for row in rows])
    limited = lower + 0.0, upper + 0.0
    return Affine(whole[:, 0], whole[:, 1:], owners[kept], *limited, tuple(general), entangled)


def _cleaned(values: Array) -> Array:
    return np.where(np.abs(values) < 1e-13, 0, values)


def _difference(equation: Equation, labelled: dict[str, Value], size: int) -> Array:
    """Left less right, as a constant and the parameters' coefficients; NaN if not linear."""
    left, right = (
        Linear.of(evaluate(side, labelled, equation.line), size).terms
        for side in (equation.left, equation.right)
    )
    gap = left - right
    if not np.isfinite(gap).all() and not np.isnan(gap[1:]).all():
        raise equation.line.error("this constraint holds a number that is not finite.")
    return gap
