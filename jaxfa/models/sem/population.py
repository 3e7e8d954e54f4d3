"""A population from syntax whose parameters all have values."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted, require_choice, require_number
from jaxfa.core.draws import Products
from jaxfa.core.sem.algebra import matrices_from
from jaxfa.data.columns import name_list
from jaxfa.data.moments import to_correlations
from jaxfa.data.syntax.parser import parse, written
from jaxfa.data.syntax.statements import Syntax, Term
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.syntax.table import Roles, Row, stated_rows

Arguments = dict[str, object]  # of `Population`
_NO_SYNTAX = Syntax([], [], [])


class StatedPaths(NamedTuple):
    """What the syntax says beyond loadings and factor correlations."""

    effects: Array  # (effect, cause) among the observed variables and factors; NaN if not stated
    factor_sd: Array
    factor_mean: Array
    model: str  # its syntax without the values
    products: Products | None


def syntax_with_values(rows: Sequence[Row], values: Array) -> str:
    """A model's table with its `(groups, rows)` values, as a population's syntax."""
    lines = []
    for row, own in zip(rows, values.T.tolist(), strict=False):
        value = repr(own[0]) if len(own) == 1 else f"c({', '.join(map(repr, own))})"
        if row.op != "~*~":  # a scale follows from the residual variance
            lhs, rhs = written(row.lhs), written(row.rhs) if row.rhs else 1
            lines.append(f"{lhs} {row.op.removesuffix('1')} {value}*{rhs}")
    return "\n".join(lines)


def _rows(terms: list[Term], group: int, n_groups: int) -> list[Row]:
    stated = stated_rows(terms, group, n_groups)
    labelled = {
        row.label: row.fixed for row in stated.values() if row.label and row.fixed is not None
    }
    rows = []
    for row in stated.values():
        assert row.line is not None
        if row.op == "~*~":
            raise row.line.error("a population has no scales. State the residual variance.")
        candidates = row.fixed, row.start, labelled.get(str(row.label))
        value = next((one for one in candidates if one is not None), np.nan)
        if np.isnan(value):
            raise row.line.error(
                f"{row.name} has no value. A population needs one for each, as in 0.7*x1."
            )
        rows.append(Row(row.lhs, row.op, row.rhs, row.line, value))
    return rows


def _with_defaults(rows: list[Row], roles: Roles, binary: Mapping[str, float]) -> list[Row]:
    stated, rows = {row.key: row.fixed for row in rows}, [row for row in rows if row.op != "|"]
    for name in roles.observed + roles.latent:
        variance, mean = Row(name, "~~", name, given=True), Row(name, "~1", "", fixed=0.0)
        if name in binary:
            share = stated.get(mean.key, binary[name])
            share = require_number(f"The share of ones in {name!r}", share, 0, 1, strict=True)
            variance = Row(name, "~~", name, fixed=share * (1 - share))
            mean = Row(name, "~1", "", fixed=share)
        rows += [row for row in (variance, mean) if row.key not in stated]
    return rows


def _thresholds(rows: list[Row], roles: Roles) -> Arguments:
    cuts: dict[str, list[float | None]] = {}
    for row in sorted(
        (row for row in rows if row.op == "|"), key=lambda row: (len(row.rhs), row.rhs)
    ):
        assert row.line is not None
        own = cuts.setdefault(row.lhs, [])
        if row.lhs in roles.latent or row.rhs != f"t{len(own) + 1}":
            raise row.line.error("thresholds belong to items, and are t1, t2, ... without a gap.")
        own.append(row.fixed)
    return {"thresholds": cuts, "_cut_units": (0, 1)} if cuts else {}


def _binary_predictors(given: object, roles: Roles) -> Mapping[str, float]:
    if not isinstance(given, Mapping):
        given = dict.fromkeys(() if given is None else name_list("binary", given), 0.5)
    for name in given:
        require_choice("A name in binary", name, roles.observed)
        if name in roles.indicators + roles.outcomes:
            raise InputError(
                f"{name!r} has causes, so it is no binary predictor. One threshold makes a binary "
                "item or outcome."
            )
    return given


def _with_unit_variances(structure: Structure) -> Array:
    """The values, with each unstated residual variance set to give a total variance of 1.

    Total variances are linear in the residual ones, so this solves a linear system.
    """
    names = structure.names + structure.roles.latent
    values = structure.offset[0].copy()
    open_rows = [i for i, row in enumerate(structure.rows) if row.given]
    trials = np.tile(values, (1 + len(open_rows), 1))
    trials[1 + np.arange(len(open_rows)), open_rows] = 1
    totals = []
    for trial in trials:
        implied = structure.implied(trial)
        totals.append(np.append(implied.cov.diagonal(), implied.latent_cov.diagonal()))
    own = np.array(totals)[:, [names.index(structure.rows[i].lhs) for i in open_rows]]
    if not np.isfinite(own).all():
        raise InputError("The paths of this population form a loop without an equilibrium.")
    values[open_rows] = np.linalg.lstsq((own[1:] - own[0]).T, 1 - own[0])[0]
    if over := [structure.rows[i].lhs for i in open_rows if values[i] < 1e-10]:
        raise InputError(
            f"The causes of {quoted(over)} explain a variance of 1 or more, which leaves no unique "
            "variance. Lower their effects, or state the residual variance."
        )
    return values


def describe(text: str, binary: object = None) -> list[Arguments]:
    """The arguments of `Population` for each group that `c()` makes, or for the only one."""
    syntax = parse(text)
    if syntax.constraints:
        raise syntax.constraints[0].line.error("a population has values, and no constraints.")
    roles = Roles.of(syntax.terms)._replace(covariates=())
    shares = _binary_predictors(binary, roles)
    n_groups = max((len(one) for term in syntax.terms for one in term.modifiers), default=1)
    described = []
    for group in range(n_groups):
        rows = _rows(syntax.terms, group, n_groups)
        try:
            products = _products(rows, roles)
            whole = _with_defaults(
                rows + _of_products(rows, roles, shares, products), roles, shares
            )
            outcomes = (*roles.outcomes, *products, *(x for own in products.values() for x in own))
            form = _reduced_form(roles._replace(outcomes=outcomes), whole, products)
        except InputError as error:
            raise InputError(f"In group {group + 1}: " * (n_groups > 1) + str(error)) from None
        described.append(form | _thresholds(rows, roles))
    return described


def _products(rows: list[Row], roles: Roles) -> dict[str, list[str]]:
    """The parts of each product. One with a stated variance or causes is a plain variable."""
    described = {row.key[0] for row in rows if row.op in ("~", "=~") or row.lhs == row.rhs}
    products = {x: x.split(":") for x in roles.observed if ":" in x and x not in described}
    for name, parts in products.items():
        if len(parts) != 2 or not set(parts) <= set(roles.observed):
            raise InputError(f"{name} must be the product of two of the population's variables.")
        for row in (row for row in rows if row.op != "~" and name in (row.lhs, row.rhs)):
            raise InputError(f"{row.name} follows from the parts of the product, so leave it out.")
    return products


def _of_products(
    rows: list[Row], roles: Roles, binary: Mapping[str, float], products: Mapping[str, list[str]]
) -> list[Row]:
    """Rows that give each product its true mean and covariances (Isserlis, 1918)."""
    if not products:
        return []
    constant = [Row(name, "~~", name, fixed=0.0) for name in products]
    structure = Structure(roles, [_with_defaults(rows + constant, roles, binary)], _NO_SYNTAX)
    implied = structure.implied(_with_unit_variances(structure))
    cov, mean, number = np.asarray(implied.cov), np.asarray(implied.mean), structure.number
    added = []
    for name, parts in products.items():
        x, z = (number[part] for part in parts)
        if implied.effects[np.ix_([x, z], [*map(structure.nodes.index, products)])].any():
            raise InputError(f"The parts of {name} cannot themselves depend on a product.")
        if shared := [b for b in binary if abs(cov[x, number[b]] * cov[z, number[b]]) > 1e-12]:
            raise InputError(f"Only one part of {name} may depend on the binary {shared[0]!r}.")
        slopes = {parts[0]: mean[z], parts[1]: mean[x] * (1 + (x == z))}
        added += [Row(name, "~", part, fixed=slope) for part, slope in slopes.items()]
        added.append(Row(name, "~1", "", fixed=cov[x, z] - mean[x] * mean[z]))
    for one, other in itertools.combinations_with_replacement(products, 2):
        between = cov[np.ix_(*([number[x] for x in products[name]] for name in (one, other)))]
        added.append(Row(one, "~~", other, fixed=(between * between[::-1, ::-1]).sum() / 2))
    return added


def _reduced_form(roles: Roles, rows: list[Row], products: Mapping[str, list[str]]) -> Arguments:
    """The arguments of `Population`: a factor model with the same moments as the paths."""
    structure = Structure(roles, [rows], _NO_SYNTAX)
    values = _with_unit_variances(structure)
    matrices = matrices_from(values, structure.places)
    for part in (matrices.psi, matrices.theta):
        if np.linalg.eigvalsh(part)[0] < -1e-12 * np.abs(part).max():
            raise InputError(
                "The variances and covariances of this population are not positive definite."
            )
    implied, k = structure.implied(values), len(roles.latent)
    phi = to_correlations(np.asarray(implied.latent_cov)[:k, :k])
    sd = np.sqrt(implied.latent_cov.diagonal()[:k])
    if not np.isfinite(phi).all() or np.linalg.eigvalsh(phi).min(initial=1) < 1e-10:
        raise InputError(
            "The factors of this population are not positive definite: one has no variance of its "
            "own."
        )
    loadings = np.linalg.solve(phi, (implied.structure[:, :k] / sd).T).T
    loadings[np.abs(loadings) < 1e-12 * np.sqrt(implied.cov.diagonal())[:, None]] = 0
    number = (roles.observed + roles.latent).index
    effects = np.full((len(roles.observed) + k,) * 2, np.nan)
    for row, value in zip(structure.rows, values, strict=True):
        if row.op in ("=~", "~"):
            effects[number(row.key[0]), number(row.key[2])] = value
    paths = [row.name for row in rows if row.fixed and row.rhs not in ("", row.lhs)]
    drawn = None
    if products:
        columns = np.array([[*map(number, (name, *parts))] for name, parts in products.items()]).T
        drawn = Products(
            columns, np.asarray(implied.effects).T[[*map(structure.nodes.index, products)]]
        )
    return {
        "loadings": loadings,
        "factor_correlation": phi,
        "uniquenesses": implied.cov - loadings @ phi @ loadings.T,
        "means": implied.mean,
        "names": roles.observed,
        "factor_names": roles.latent,
        "_stated": StatedPaths(
            effects, sd, np.asarray(implied.latent_mean)[:k], "\n".join(paths), drawn
        ),
    }
