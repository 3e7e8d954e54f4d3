"""An SEM's generating values, on the scales that its markers and constraints set.

A fitted variable is `scale * (true variable - origin)`. For factors and ordinal items these units
are unknown, and each is found from one constraint of the model. The other constraints are the
model's hypotheses: they move no generating value, so a false one shows as bias.
"""

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.data.syntax.structure import Structure
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.standardized import Sides
from jaxfa.experiments.simulation.truth.blocks import true_places
from jaxfa.experiments.simulation.truth.paths import PathModel, Place
from jaxfa.results.sem.fit import SEMFit

_STEP = 1e-30
_MAX_STEPS = 50


def generating_values(fit: SEMFit, population: Population) -> Arrays:
    structure, group = fit.structure, fit.model.group
    if group is not None and group not in population.covariates:
        return {}
    if not set(fit.names) <= set(population.columns):  # such as a product
        return {}
    if (population.groups and group is None) or (population.is_bare and not population.stated):
        return {}
    groups = [
        PathModel.of(population.groups[int(label) - 1])
        if population.groups
        else PathModel.of(population, {str(group): float(label)})
        for label in fit.group_labels
    ]
    groups = groups or [PathModel.of(population)]
    table = _TrueTable(structure, groups, fit.estimates, true_places(fit, groups[0]))
    with np.errstate(all="ignore"):
        point, undetermined = _identify(table)
        values = np.where(undetermined, np.nan, table.values(point))
        standard = np.where(undetermined & table.is_mean, np.nan, table.standardized(point))
    return {
        "estimates": values[structure.is_free],
        "defined": structure.defined(values),
        "standardized": np.append(standard, structure.defined(standard)),
    }


class _TrueTable:
    """The true value of every row in every group, as a function of the unknown units.

    A point holds changes from a first guess: of the logs of the scales, and then of the origins.
    """

    def __init__(
        self,
        structure: Structure,
        groups: list[PathModel],
        estimates: Array,
        known: dict[str, Place],
    ) -> None:
        self.structure, self.sides = structure, Sides.of(structure)
        self.ops = np.array([row.op for row in structure.rows])
        self.is_mean = np.isin(self.ops, ["~1", "|"])
        names = structure.names + structure.roles.latent
        self.ordinal = np.isin(names, [name for name, _ in structure.thresholds])
        self.unknown = np.flatnonzero(self.ordinal | np.isin(names, structure.roles.latent))
        indicators: dict[str, list[str]] = {name: [] for name in structure.roles.latent}
        causes: dict[str, list[str]] = {name: [] for name in names}
        present = (structure.is_free | (structure.offset != 0)).any(axis=0)
        for row, is_present in zip(structure.rows, present, strict=True):
            if row.op in ("=~", "~") and row.lhs != row.rhs:
                causes[row.key[0]].append(row.key[2])
            if row.op == "=~" and is_present:
                indicators[row.lhs].append(row.rhs)
        found = groups[0].places(structure.names, indicators, known)
        self.places = {name: found[name] for name in names}
        self.raw, self.slopes, self.sd = map(
            np.array, zip(*(self._of_group(one, causes) for one in groups), strict=True)
        )
        self.scale, self.origin = (
            np.tile([0.0 if j is None else part[j] for j in self.places.values()], (len(groups), 1))
            for part in groups[0].score_units()
        )
        self.origin[:, self.unknown] = 0
        self.scale[:, self.unknown] = 1 / self.sd[:, self.unknown]
        fitted = structure.offset.copy()
        fitted[structure.is_free] = estimates
        for name in list(found)[len(structure.names) :]:
            self._guess_scale(names.index(name), fitted)

    def _of_group(self, paths: PathModel, causes: dict[str, list[str]]) -> tuple[Array, ...]:
        """The rows, the slopes and the standard deviations, in the population's own units."""
        slopes, intercepts, cov = paths.equations(self.places, causes)
        places, (left, right) = list(self.places.values()), self.sides
        sd = np.array([np.nan if j is None else paths.sd[j] for j in places])
        given = paths  # an ordinal item's scale is that of its response given the covariates
        if self.structure.plan.layout.covariates:
            given = paths.holding(dict.fromkeys(self.structure.conditioned, 0.0))[0]
        pairs = zip(places, self.ordinal, strict=True)
        response_sd = np.array([given.sd[j] if is_ordinal else 1 for j, is_ordinal in pairs])
        by_op = {
            "=~": slopes[right, left],
            "~": slopes[left, right],
            "~~": cov[left, right],
            "~*~": 1 / response_sd[left],
            # Only its thresholds show the level of an ordinal item, so they take its intercept.
            "~1": np.where(self.ordinal, 0, intercepts)[left],
            "|": -intercepts[left],
        }
        raw = np.select([self.ops == op for op in by_op], list(by_op.values()))
        for i in np.flatnonzero(self.ops == "|"):
            raw[i] += paths.cut(places[left[i]], self.structure.rows[i].rhs)
        return raw, slopes, sd

    def _guess_scale(self, factor: int, fitted: Array) -> None:
        """From the marker, or else the strongest loading. This also settles the factor's sign."""
        left, right = self.sides
        rows = np.flatnonzero((self.ops == "=~") & (left == factor))
        for g, scale in enumerate(self.scale):
            strength = np.nan_to_num(np.abs(self.raw[g]) / self.sd[g, right]) * (fitted[g] != 0)
            if usable := [i for i in rows if strength[i]]:
                i = max(usable, key=lambda i: (not self.structure.is_free[g, i], strength[i]))
                scale[factor] = self.raw[g, i] * scale[right[i]] / fitted[g, i]

    @property
    def size(self) -> int:
        return 2 * len(self.scale) * len(self.unknown)

    def _units(self, point: Array) -> tuple[Array, Array]:
        changes = np.zeros((*point.shape[:-1], 2, *self.scale.shape), point.dtype)
        changes[..., self.unknown] = point.reshape(*changes.shape[:-1], len(self.unknown))
        stretch, shift = np.moveaxis(changes, -3, 0)
        return self.scale * np.exp(stretch), self.origin + shift * np.nan_to_num(self.sd)

    def in_units(self, scale: Array, origin: Array) -> Array:
        left, right = (scale[..., side] for side in self.sides)
        passed_on = (np.nan_to_num(self.slopes) @ origin[..., None])[..., 0]
        moved = (self.ops == "~1") * passed_on[..., self.sides.left] - origin[..., self.sides.left]
        by_op = {"=~": right / left, "~": left / right, "~~": left * right, "~*~": 1 / left}
        factor = np.select([self.ops == op for op in by_op], list(by_op.values()), left)
        return factor * (self.raw + self.is_mean * moved)

    def values(self, point: Array) -> Array:
        return self.in_units(*self._units(point))

    def slopes_at(self, point: Array) -> Array:
        """`(point, groups, rows)`: exact derivatives, from a tiny imaginary step."""
        return self.values(point + 1j * _STEP * np.eye(len(point))).imag / _STEP

    def standardized(self, point: Array) -> Array:
        scale, origin = self._units(point)
        values = self.in_units(np.sign(scale) / self.sd, origin)
        return np.where(values == 0, 0, values / self.sides.residual_units(self.ops, values))


def _identify(table: _TrueTable) -> tuple[Array, Array]:
    """The point at which the variables have the model's units, and the rows left undetermined."""
    chosen = _identifying_rows(table)
    while (point := _solve(table, chosen)) is None:
        chosen = chosen[:-1]  # no units satisfy them all, so drop the least trusted
    slopes = np.nan_to_num(table.slopes_at(point))
    settled = np.linalg.qr(_departures(table.structure, slopes, chosen))[0]
    rest = slopes - np.tensordot(settled, np.tensordot(settled.T, slopes, 1), 1)
    return point, np.linalg.norm(rest, axis=0) > 1e-7 * np.linalg.norm(slopes, axis=0)


def _departures(structure: Structure, values: Array, rows: Array) -> Array:
    """Some rows of the flat table, less the part that the free parameters determine."""
    flat, affine = values.reshape(*values.shape[:-2], structure.offset.size), structure.affine
    return flat[..., rows] - np.nan_to_num(flat[..., affine.owners]) @ affine.basis[rows].T


def _identifying_rows(table: _TrueTable) -> Array:
    """One constraint for each unknown: markers first, and true ones before false ones."""
    structure, raw = table.structure, table.raw.ravel()
    affine, every = structure.affine, np.arange(table.raw.size)
    fixed, is_mean = ~structure.is_free.ravel(), np.tile(table.is_mean, structure.n_groups)
    from_data = np.array([row.given for group in structure.table for row in group])
    unusable = np.isnan(raw) | (affine.basis[:, np.isnan(raw[affine.owners])] != 0).any(axis=1)
    unusable |= from_data | np.isin(every, affine.owners)
    unusable |= fixed & ~is_mean & (affine.offset == 0)
    holds = np.isclose(_departures(structure, table.raw, every), affine.offset, 1e-9, 0)
    is_tie = ~fixed & (affine.offset == 0)
    is_loading = np.tile(np.isin(table.ops, ["=~", "~*~"]), structure.n_groups)
    order = np.lexsort((~holds, ~is_loading, ~fixed, is_mean, is_tie & ~holds))
    order = order[~unusable[order]]
    slopes = _departures(structure, table.slopes_at(np.zeros(table.size)), order)
    chosen, known = [], np.empty((0, table.size))
    for row, slope in zip(order, np.nan_to_num(slopes.T), strict=True):
        news = slope - known @ slope @ known
        if np.linalg.norm(news) > 1e-7 * np.linalg.norm(slope):
            chosen.append(row)
            known = np.vstack([known, news / np.linalg.norm(news)])
    return np.array(chosen, int)


def _solve(table: _TrueTable, rows: Array) -> Array | None:
    """Newton's method, for the point at which these constraints hold."""
    structure, point = table.structure, np.zeros(table.size)
    for _ in range(_MAX_STEPS):
        gaps = structure.affine.offset[rows] - _departures(structure, table.values(point), rows)
        slopes = _departures(structure, table.slopes_at(point), rows)
        sizes = np.linalg.norm(slopes, axis=0)
        if not np.isfinite(gaps / sizes).all():
            break
        step = np.linalg.lstsq((slopes / sizes).T, gaps / sizes)[0]
        stretches = step[: len(step) // 2]
        np.clip(stretches, -1, 1, out=stretches)
        point = point + step
        if (np.abs(step) <= 1e-9 * (1 + np.abs(point))).all():
            return point
    return None
