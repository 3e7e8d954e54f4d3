"""What start values need to know of a model's structure."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.sem.starts import Exploratory, Measurement, Regressions, StartPlan
from jaxfa.data.syntax.structure import Structure, padded_size, padded_to
from jaxfa.data.syntax.table import Row

_MOST_FOR_NEGATIVE = 4  # indicators; more cannot all correlate negatively


def start_plan(structure: Structure, n_starts: int) -> StartPlan:
    plan, size = structure.plan, len(structure.number)
    present = np.ravel(structure.is_free.any(axis=0) | structure.offset.any(axis=0))
    rows = _with_effects_as_loadings(
        {i: row for i, row in enumerate(structure.rows) if present[i]}, structure.roles.latent
    )
    stated = [
        [np.nan if row.start is None else row.start for row in own] for own in structure.table
    ]
    averaging = of_means = None
    if plan.basis is not None:
        basis = np.reshape(plan.basis, (-1, len(plan.spare)))
        averaging = np.linalg.solve(plan.invertible(basis.T @ basis), basis.T)
    if structure.has_means and len(plan.layout.continuous):
        is_mean = np.array([row.op == "~1" for row in structure.rows])[structure.moving]
        own = np.eye(len(plan.spare))[
            :, np.flatnonzero(structure.basis[:, is_mean].any(axis=(0, 1)))
        ]
        of_means = padded_to(own, padded_size(own.shape[1]))
    regressions = _regressions(structure, rows)
    return StartPlan(
        _measurement(structure, rows) if structure.roles.latent else None,
        regressions,
        _sources(structure, rows, regressions is not None),
        structure.padded(np.array(stated), np.nan),
        averaging,
        of_means,
        np.random.default_rng(2).random((n_starts, 4, size)),
    )


def _with_effects_as_loadings(rows: dict[int, Row], latent: tuple[str, ...]) -> dict[int, Row]:
    """A factor without indicators is placed by its outcomes. Paths of zero would be a saddle."""
    unmeasured = set(latent) - {row.lhs for row in rows.values() if row.op == "=~"}
    return {
        i: Row(row.rhs, "=~", row.lhs) if row.op == "~" and row.rhs in unmeasured else row
        for i, row in rows.items()
    }


def _exploratory(structure: Structure) -> tuple[Exploratory, ...]:
    """One for all groups, so that groups with equal loadings begin with the same."""
    found = {}
    variables, latent = np.eye(len(structure.number)), structure.roles.latent
    for turn in structure.turns:
        items, factors = [], []
        for block in turn.blocks:
            rows = [[structure.rows[i] for i in each] for each in block.effects]
            loadings = [each for each in rows if each[0].op == "=~"]
            items.append(variables[[structure.number[each[0].rhs] for each in loadings]])
            factors.append(np.eye(len(latent))[:, [latent.index(row.lhs) for row in loadings[0]]])
        found[np.array(factors).tobytes()] = Exploratory(np.array(items), np.array(factors))
    return tuple(found.values())


def _measurement(structure: Structure, rows: dict[int, Row]) -> Measurement:
    latent, number, is_free = structure.roles.latent, structure.number, structure.is_free
    indicators, first = np.zeros((2, len(latent), len(number)))
    marker_values = np.zeros((structure.n_groups, len(latent)))
    fixed_sd, chances, levels = np.zeros((3, len(latent)))
    for j in (j for j in reversed(structure.order) if j < len(latent)):
        own = [i for i, row in rows.items() if row.op == "=~" and row.lhs == latent[j]]
        if not own:
            levels[j] = -1
            continue
        places = [number[rows[i].rhs] for i in own]
        markers = [i for i in own if structure.offset[0, i] and not is_free[0, i]]
        indicators[j, places], first[j, number[rows[(markers or own)[0]].rhs]] = 1, 1
        variance = [row.key for row in structure.rows].index((latent[j], "~~", latent[j]))
        if latent[j] in structure.syntax.blocks:
            first[j], fixed_sd[j] = 0, 1
        elif markers:
            marker_values[:, j] = structure.offset[:, markers[0]]
        elif not is_free[0, variance]:
            fixed_sd[j] = np.sqrt(max(structure.offset[0, variance], 0))
        if markers and is_free[:, variance].all() and len(own) <= _MOST_FOR_NEGATIVE:
            chances[j] = 0.7 / len(latent)
        below = [
            levels[place - len(structure.names)]
            for place in places
            if place >= len(structure.names)
        ]
        levels[j] = 1 + max(below, default=-1)
    orders = levels == np.arange(levels.max() + 1)[:, None]
    return Measurement(
        indicators, first, marker_values, fixed_sd, orders, chances, _exploratory(structure)
    )


def _regressions(structure: Structure, rows: dict[int, Row]) -> Regressions | None:
    nodes = structure.nodes
    causes = np.zeros((len(nodes),) * 2)
    for row in (row for row in rows.values() if row.op == "~"):
        causes[nodes.index(row.lhs), nodes.index(row.rhs)] = 1
    if not causes.any():
        return None
    measured = np.isin(nodes, [row.rhs for row in rows.values() if row.op == "=~"])
    variables = np.eye(len(structure.number))[[structure.number[name] for name in nodes]]
    return Regressions(variables, causes, np.where(measured | (structure.depth is None), 0.25, 1))


def _sources(structure: Structure, rows: dict[int, Row], with_regressions: bool) -> Array:
    number, nodes, p = structure.number, structure.nodes, len(structure.names)
    size, blocks = len(number), structure.syntax.blocks
    lengths = 2, size, size**2, (size - p) * size, len(nodes) ** 2 * with_regressions
    variances, covariances, loadings, weights, cuts = np.cumsum(lengths).tolist()
    caused = {row.key[0] for row in rows.values() if row.op in ("=~", "~")}

    def source(row: Row) -> int:
        left, right = number[row.lhs], number.get(row.rhs, 0)
        if row.op == "~~" and left == right:
            return variances + left
        if row.op == "~~" and blocks.get(row.lhs, 0) == blocks.get(row.rhs):
            return 0
        if row.op == "~~" and not {row.lhs, row.rhs} & caused:
            return covariances + left * size + right
        if row.op == "=~":
            return loadings + (left - p) * size + right
        if row.op == "~":
            return weights + nodes.index(row.lhs) * len(nodes) + nodes.index(row.rhs)
        if row.op == "|":
            return cuts + structure.thresholds.index((row.lhs, row.rhs))
        return int(row.op == "~*~")

    found = [source(rows[i]) if i in rows else 0 for i in range(len(structure.rows))]
    return structure.by_row(found, 0)
