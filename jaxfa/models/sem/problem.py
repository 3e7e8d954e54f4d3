"""Turns a model's structure into the arrays that the core takes."""

import dataclasses
import functools
import itertools

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import require_count
from jaxfa.core.sem.algebra import Derivatives
from jaxfa.core.sem.constrained import ConstrainedScoring
from jaxfa.core.sem.estimators import Method
from jaxfa.core.sem.fitted import BaselinePlan
from jaxfa.core.sem.least_squares import LeastSquares
from jaxfa.core.sem.problem import SEMProblem
from jaxfa.core.sem.sample import RowRules
from jaxfa.core.sem.solution import Reflections, Twin
from jaxfa.core.sem.solver import FisherScoring
from jaxfa.data.categories import require_room
from jaxfa.data.design import SurveyDesign
from jaxfa.data.syntax.structure import Structure
from jaxfa.models.sem.start_plan import start_plan

_MOST_BRANCHLESS, _MOST_INCOMPLETE = 20, 200  # variables


@functools.lru_cache(maxsize=32)
def problem_for(structure: Structure, method: Method, n_starts: int) -> SEMProblem:
    p, number = len(structure.names), structure.number
    intercepts = [number[row.lhs] if row.op == "~1" else p for row in structure.rows]
    return SEMProblem(
        structure.plan,
        _twin(structure, structure.roles.latent),
        _twin(structure, ()),
        start_plan(structure, n_starts),
        _reflections(structure),
        _baseline(structure),
        structure.parameters.definitions,
        _origins(structure),
        structure.by_row([min(item, p) for item in intercepts], p),
        np.array(float(structure.df)),
        method,
    )


def solver_for(structure: Structure, method: Method) -> FisherScoring | ConstrainedScoring:
    plan, p = structure.plan, len(structure.names)
    n_cells, n_free = len(plan.moving), len(plan.spare)
    cells = max(structure.n_groups * max(n_cells, p) ** 2, n_free**2)
    if isinstance(method.discrepancy, LeastSquares):
        cells += structure.n_moments * n_cells
    branchless = p <= _MOST_BRANCHLESS and plan.depth is not None and method.missing != "fiml"
    if method.missing == "fiml":
        require_count("The number of variables under FIML", p, most=_MOST_INCOMPLETE)
        cells += 2**14 + 64 * p * p
    # A large inverse costs more, so it is renewed less often.
    kind = FisherScoring if plan.constraints is None else ConstrainedScoring
    return kind(method.discrepancy, 9 if n_free <= 48 else 15, cells, branchless)


def row_rules(
    structure: Structure, method: Method, grouped: bool, design: SurveyDesign
) -> RowRules:
    """How this model reads a table.

    Like lavaan, a model conditions on its covariates, so a row without them is of no use.
    """
    p, items = len(structure.names), np.asarray(structure.plan.cut_items)
    layout = structure.plan.layout
    needed = np.isin(structure.names, structure.roles.covariates) | (method.missing == "listwise")
    numbers = np.arange(len(items)) - np.searchsorted(items, items)
    require_room(p, n_categories := int(numbers.max(initial=0)) + 2)
    width = p + len(structure.plan.moving)
    if not method.discrepancy.from_moments or method.is_shifted or method.uses_rows or design:
        width += p * p * (4 if structure.thresholds and not layout.is_tabled else 1)
    return RowRules(
        np.array([*needed, *[False] * len(design.names), *[True] * grouped]),
        items,
        numbers,
        structure.plan.fixed,
        n_variables=p,
        n_groups=structure.n_groups,
        n_categories=n_categories,
        pairwise=method.missing == "pairwise",
        layout=layout,
        width=width,
        **design.flags,
    )


def _baseline(structure: Structure) -> BaselinePlan:
    p, covariates = len(structure.names), [structure.number[x] for x in structure.roles.covariates]
    pairs = [*zip(range(p), range(p), strict=True), *itertools.combinations(covariates, 2)]
    u, v = np.array(pairs + [(i, p) for i in range(p * structure.has_means)]).T
    cells = Derivatives(u, v, np.where(u == v, 0.5, 1), u)
    dfs = (float(count) if count > 0 else np.nan for count in (structure.baseline_df, structure.df))
    return BaselinePlan(np.array(covariates, int), cells, *dfs)


def _unconstrained(structure: Structure) -> Array:
    """`(free,)`: which parameters have no bound, and are in no nonlinear constraint."""
    affine = structure.affine
    return np.isinf(affine.lower) & np.isinf(affine.upper) & ~affine.basis[affine.entangled].any(0)


def _origins(structure: Structure) -> Array:
    """See `SEMProblem.origins`. Groups that share an intercept share the first one's mean."""
    p, n_groups = len(structure.names), structure.n_groups
    origins = np.full((n_groups, p), n_groups * p)
    basis = structure.affine.basis.reshape(*structure.offset.shape, -1)
    rows_of_each = basis.any(axis=0).sum(axis=0)
    for row, (_, item, _) in structure.cells_in("intercepts").items():
        own, parameters = basis[:, row], basis[:, row].argmax(axis=1)
        plain = (own == (np.arange(own.shape[1]) == parameters[:, None])).all()
        if plain and ((rows_of_each == 1) & _unconstrained(structure))[parameters].all():
            origins[:, item] = (parameters == parameters[:, None]).argmax(axis=1) * p + item
    return origins


def _twin(structure: Structure, factors: tuple[str, ...]) -> Twin:
    """Rescales those `factors` whose parameters are unconstrained: see `Twin`.

    The factors of `efa()` blocks become uncorrelated.
    """
    basis, shape, size = structure.affine.basis, structure.offset.shape, len(structure.number)
    alone = (np.count_nonzero(basis, axis=0) == 1) & _unconstrained(structure)
    loose = np.reshape(basis[:, alone].any(axis=1), shape)
    scalable = (loose | (~structure.is_free & (structure.offset == 0))).all(axis=0)
    units = np.asarray(structure.plan.units)[:, : shape[1]]
    table = [list(rows) for rows in structure.table]
    markers, variances = np.full((2, size), -1)
    for factor in factors:
        own = structure.number[factor]
        held = np.flatnonzero((units % size == own).any(axis=0, where=units < 2 * size) & ~scalable)
        variance = int((units == own).all(axis=0).argmax())
        if len(held) != 1 or not loose[:, variance].all():
            continue
        row, marker = structure.rows[held[0]], held[0]
        is_fixed = structure.offset[:, marker].all() and not structure.is_free[:, marker].any()
        if row.op == "=~" and row.lhs == factor and not row.label and is_fixed:
            markers[own], variances[own] = marker, variance
            for rows in table:
                rows[marker] = dataclasses.replace(rows[marker], fixed=None, equal=False)
                rows[variance] = dataclasses.replace(rows[variance], fixed=1.0)
    for turn in structure.turns:
        for place in turn.covariances[np.triu_indices(len(turn.covariances), 1)]:
            group, i = divmod(int(place), turn.is_free.shape[1])
            table[group][i] = dataclasses.replace(table[group][i], fixed=0.0)
    twin = (
        structure
        if table == structure.table
        else Structure(structure.roles, table, structure.syntax)
    )
    values = np.where(markers < 0, 1, structure.offset[:, markers])
    return Twin(twin.plan, markers, variances, values, twin.padded(twin.is_free))


def _reflections(structure: Structure) -> Reflections | None:
    rows, n_groups, latent = structure.rows, structure.n_groups, structure.roles.latent
    scopes = [np.ones(n_groups, bool), *(np.eye(n_groups, dtype=bool) if n_groups > 1 else ())]
    ways = []
    for name in (structure.nodes[j] for j in reversed(structure.order) if j < len(latent)):
        if name in structure.syntax.blocks:  # its rotation sets the sign
            continue
        touched = np.array([(row.lhs == name) != (row.rhs == name) for row in rows])
        loadings = np.array([row.op == "=~" and row.lhs == name for row in rows])
        ways += [
            (np.outer(scope, touched), np.outer(scope, loadings) & structure.is_free)
            for scope in scopes
            if _is_free_to_flip(structure, np.outer(scope, touched).ravel())
        ]
    return Reflections(*structure.padded(np.array(ways).swapaxes(0, 1))) if ways else None


def _is_free_to_flip(structure: Structure, flipped: Array) -> bool:
    """Whether values that obey the constraints still do so with these rows negated."""
    offset, basis, owners, lower, upper, _, entangled = structure.affine
    own = flipped[owners]
    mixed = ((basis != 0) & (flipped[:, None] != own)).any()
    is_held = offset[flipped].any() or (entangled & flipped).any()
    return not (mixed or is_held or (own & (lower != -upper)).any())
