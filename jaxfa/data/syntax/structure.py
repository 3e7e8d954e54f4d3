"""A table of parameters laid out in matrices: all that kernels and reports need of a model."""

import graphlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.limits import require_size
from jaxfa.core.sem.algebra import Derivatives, Implied, Matrices
from jaxfa.core.sem.formulas import Constraints, Definitions
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.plan import SEMPlan, Ties
from jaxfa.core.sem.reading import SEMParameters
from jaxfa.data.syntax.blocks import turns_of
from jaxfa.data.syntax.constraints import affine_map
from jaxfa.data.syntax.expressions import Formulas
from jaxfa.data.syntax.statements import Equation, Syntax
from jaxfa.data.syntax.table import Roles, Row

_PADDING = 8  # so that most edits of a model leave the shapes of its compiled code as they are
_MOST_TIED = 8  # the most groups for `Ties`, which hold a large matrix for each

Place = tuple[str, int, int]  # a field of `Matrices`, and a cell of it


def padded_to(values: Array, *shape: int, filler: float = 0) -> Array:
    """Pad the last axes of `values` to `shape`."""
    extra = np.subtract(shape, values.shape[values.ndim - len(shape) :])
    widths = [(0, 0)] * (values.ndim - len(shape)) + [(0, int(more)) for more in extra]
    return np.pad(values, widths, constant_values=filler)


def padded_size(count: int) -> int:
    return -(-max(count, 1) // _PADDING) * _PADDING


class Structure:
    """A model's table, with each row's place in the matrices.

    Its values have the shape `(..., groups, rows)`. The nodes of the path matrices are the factors,
    and a latent stand-in for each observed variable that takes part in a path.
    """

    def __init__(self, roles: Roles, table: list[list[Row]], syntax: Syntax) -> None:
        self.roles = roles
        self.table = table
        self.syntax = syntax
        self.rows = table[0]
        self.names, self.n_groups = roles.observed, len(table)
        require_size(len(self.names), len(roles.latent))
        # A nameless node avoids empty matrices.
        self.nodes = roles.latent + self._stand_ins() or ("",)
        self.has_means = any(row.op == "~1" for row in self.rows)
        self.conditioned = {row.lhs for row in self.rows if row.given} & set(roles.covariates)
        self.thresholds = [(row.lhs, row.rhs) for row in self.rows if row.op == "|"]
        self.thresholds.sort(key=lambda cut: (self.names.index(cut[0]), int(cut[1][1:])))
        self._item = {name: i for i, name in enumerate(self.names)}
        self._node = {name: j for j, name in enumerate(self.nodes)}
        self.number = {name: i for i, name in enumerate(self.names + roles.latent)}
        self.cells_of_rows = [self._place(row.lhs, row.op, row.rhs) for row in self.rows]

        self.affine = affine_map(table, syntax)
        shape = self.n_groups, len(self.rows)
        self.offset = self.affine.offset.reshape(shape)
        self.n_free = self.affine.basis.shape[1]
        self.is_free: Array = np.reshape(self.affine.basis.any(axis=1), shape)
        self.moving = np.flatnonzero(self.is_free.any(axis=0))
        self.basis = self.affine.basis.reshape(*shape, self.n_free)[:, self.moving]
        self.depth, self.order = self._depth_and_order()
        self.turns = turns_of(table, self.affine, syntax.blocks, padded_size(len(self.rows)))

    def _stand_ins(self) -> tuple[str, ...]:
        inside = {*self.roles.latent, *self.roles.outcomes, *self.roles.predictors}
        pairs = [{row.lhs, row.rhs} for row in self.rows if row.op == "~~"]
        while crossing := [pair for pair in pairs if len(pair & inside) == 1 < len(pair)]:
            inside.update(*crossing)
        return tuple(name for name in self.names if name in inside)

    def _place(self, lhs: str, op: str, rhs: str) -> Place:
        item, node = self._item, self._node
        if op in ("=~", "~"):
            effect, cause = (rhs, lhs) if op == "=~" else (lhs, rhs)
            if effect in node:
                return "paths", node[effect], node[cause]
            return "loadings", item[effect], node[cause]
        if op == "~~":
            return ("psi", node[lhs], node[rhs]) if lhs in node else ("theta", item[lhs], item[rhs])
        if op == "~1":
            return ("alpha", node[lhs], 0) if lhs in node else ("intercepts", item[lhs], 0)
        if op == "~*~":
            return "scales", item[lhs], 0
        return "thresholds", self.thresholds.index((lhs, rhs)), 0

    def _depth_and_order(self) -> tuple[int | None, list[int]]:
        """The longest chain of paths (`None` if they loop), and the nodes with causes first."""
        causes: dict[int, list[int]] = {j: [] for j in range(len(self.nodes))}
        for _, effect, cause in self.cells_in("paths").values():
            if cause != effect:  # as for a phantom factor
                causes[effect].append(cause)
        try:
            order = list(graphlib.TopologicalSorter(causes).static_order())
        except graphlib.CycleError:
            return None, list(causes)
        depths: dict[int, int] = {}
        for j in order:
            depths[j] = max((depths[cause] + 1 for cause in causes[j]), default=0)
        return max(depths.values()), order

    def cells_in(self, *matrices: str) -> dict[int, Place]:
        return {i: cell for i, cell in enumerate(self.cells_of_rows) if cell[0] in matrices}

    @cached_property
    def places(self) -> Matrices:
        """The index arrays with which `matrices_from` fills the matrices from a table."""
        p, m = len(self.names), len(self.nodes)
        shapes = (p, m), (m, m), (m, m), (p, p), (p, 1), (m, 1), (len(self.thresholds), 1), (p, 1)
        places: dict[str, Array] = {
            name: np.zeros(shape, np.int32)
            for name, shape in zip(Matrices._fields, shapes, strict=True)
        }
        places["scales"][:] = 1  # of a continuous variable
        for name in set(self.nodes) & set(self.names):
            places["loadings"][self._item[name], self._node[name]] = 1
        for row, (name, i, j) in self.cells_in(*Matrices._fields).items():
            places[name][i, j] = 2 + row
            if name in ("psi", "theta"):
                places[name][j, i] = 2 + row
        present = {"paths": self.depth != 0, "intercepts": self.has_means, "alpha": self.has_means}
        present |= dict.fromkeys(["thresholds", "scales"], bool(self.thresholds))
        for name in Matrices._fields[4:]:
            places[name] = places[name][:, 0]
        return Matrices._make(
            place if present.get(name, True) else None for name, place in places.items()
        )

    def derivatives(self, rows: Sequence[Row], length: int = 0) -> Derivatives:
        """How each of these rows changes the implied moments, padded to `length` rows.

        A row need not be in the table, so long as its cause is a node.
        """
        p, m, n_cuts = len(self.names), len(self.nodes), len(self.thresholds)
        first_node, nothing = p + self.has_means, (0, 0, 0, n_cuts + p)

        def effect(name: str) -> int:
            return first_node + self._node[name] if name in self._node else self._item[name]

        def of(row: Row) -> tuple[int, int, float, int]:
            if row.op in ("=~", "~"):
                outcome, _, cause = row.key
                return effect(outcome), first_node + m + self._node[cause], 1, nothing[3]
            if row.op == "~~":
                return effect(row.lhs), effect(row.rhs), 1 - (row.lhs == row.rhs) / 2, nothing[3]
            if row.op == "~1":
                return effect(row.lhs), p, 1, nothing[3]
            return 0, 0, 0, self._place(row.lhs, row.op, row.rhs)[1] + n_cuts * (row.op == "~*~")

        cells = [*map(of, rows), *[nothing] * (length - len(rows))]
        u, v, weight, direct = np.array(cells, float).reshape(-1, 4).T
        return Derivatives(u.astype(np.int32), v.astype(np.int32), weight, direct.astype(np.int32))

    def by_row(self, numbers: Sequence[int], filler: int) -> Array:
        """A whole number for each row, padded as a plan's tables are."""
        return padded_to(np.array(numbers, np.int32), padded_size(len(self.rows)), filler=filler)

    def padded(self, table: Array, filler: float = 0) -> Array:
        return padded_to(table, padded_size(len(self.rows)), filler=filler)

    def _given(self, row: Row) -> int:
        """See `SEMPlan.given`."""
        p = len(self.names)
        if not (row.given and row.lhs in self.conditioned):
            return p * p + p
        return self._item[row.lhs] + p * (self._item[row.rhs] if row.rhs else p)

    def _units(self, row: Row) -> tuple[int, int]:
        """See `SEMPlan.in_units`."""
        size, (effect, _, cause) = len(self.number), row.key
        if row.op in ("=~", "~"):
            return self.number[effect], size + self.number[cause]
        if row.op == "~~":
            return self.number[row.lhs], self.number[row.rhs]
        return self.number[row.lhs] + size * (row.op == "~*~"), 2 * size

    def _ties(self, n_cells: int, n_free: int) -> Ties | None:
        basis = padded_to(self.basis, n_cells, n_free)
        ones = basis == 1
        simple = (basis == ones).all() and max(ones.sum(1).max(), ones.sum(2).max()) == 1
        if not simple or not 1 < self.n_groups <= _MOST_TIED:
            return None
        cells = ones.argmax(1) + n_cells * np.arange(self.n_groups)[:, None]
        return Ties(
            np.where(ones.any(1), cells, self.n_groups * n_cells).astype(np.int32),
            np.where(ones.any(2), ones.argmax(2), n_free).astype(np.int32),
        )

    def _layout(self) -> StatisticsLayout:
        if not self.thresholds:
            return StatisticsLayout(len(self.names), self.has_means)
        ordinal = {name for name, _ in self.thresholds}
        theta = any(row.op == "~*~" and row.given for row in self.rows)
        mediators = set() if theta else ordinal & set(self.roles.predictors)
        nodes = (
            tuple(sorted((self._item[name], self._node[name]) for name in names))
            for names in (self.conditioned, mediators)
        )
        items = tuple(sorted(self._item[name] for name in ordinal))
        return StatisticsLayout(len(self.names), True, items, next(nodes), next(nodes), theta)

    @cached_property
    def plan(self) -> SEMPlan:
        p, rows, (_, _, owners, lower, upper, *_) = len(self.names), self.rows, self.affine
        n_cells, n_free = padded_size(len(self.moving)), padded_size(self.n_free)
        slots = np.full(len(rows), n_cells)
        slots[self.moving] = np.arange(len(self.moving))
        groups, own_rows = np.divmod(owners, len(rows))
        bounds = padded_to(lower, n_free, filler=-np.inf), padded_to(upper, n_free, filler=np.inf)
        plain = np.array_equal(self.basis, np.eye(self.n_free)[None])
        follows = [row.given and row.lhs not in self.conditioned for row in rows]
        leftover = [
            self._item.get(row.lhs, p) if own else p for row, own in zip(rows, follows, strict=True)
        ]
        units = np.array([self._units(row) for row in rows], np.int32).T
        return SEMPlan(
            places=self.places,
            offset=self.padded(self.offset),
            given=self.by_row([*map(self._given, rows)], p * p + p) if self.conditioned else None,
            slots=self.by_row(slots.tolist(), n_cells),
            moving=padded_to(self.moving, n_cells),
            cells=self.derivatives([rows[i] for i in self.moving], n_cells),
            basis=None if plain else padded_to(self.basis, n_cells, n_free),
            ties=self._ties(n_cells, n_free),
            owners=padded_to(groups * padded_size(len(rows)) + own_rows, n_free),
            spare=1.0 * (np.arange(n_free) >= self.n_free),
            bounds=bounds if np.isfinite(np.array(bounds)).any() else None,
            units=self.padded(units, 2 * len(self.number)),
            cut_items=np.array([self._item[name] for name, _ in self.thresholds], np.int32),
            leftover=self.by_row(leftover, p) if self.thresholds else None,
            layout=self._layout(),
            turns=self.turns,
            constraints=self._constraints(),
            depth=self.depth and 2 ** max(self.depth.bit_length(), 2) - 1,
            n_factors=len(self.roles.latent),
        )

    @cached_property
    def parameters(self) -> SEMParameters:
        rows = self.rows
        own = {row.lhs: i for i, row in enumerate(rows) if row.op == "~~" and row.lhs == row.rhs}
        residuals = [
            (own[row.lhs], own[row.rhs]) if row.op == "~~" and row.lhs != row.rhs else (-1, -1)
            for row in rows
        ]
        for i in self.cells_in("scales"):  # which are 1, once standardised
            residuals[i] = i, i
        definitions = self._formulas(()) if self.syntax.definitions else None
        free = np.argwhere(self.is_free).T
        return SEMParameters(self.plan, free, np.array(residuals).T, definitions)

    def _formulas(self, constraints: tuple[Equation, ...]) -> Definitions:
        places = np.array(np.divmod(np.array([*self.labelled.values()], int), len(self.rows)))
        definitions = tuple(self.syntax.definitions)
        return Definitions(places, Formulas(tuple(self.labelled), definitions, constraints))

    def _constraints(self) -> Constraints | None:
        general = self.affine.general
        equalities = np.array([one.op == "==" for one in general])
        return Constraints(self._formulas(general), equalities) if general else None

    def implied(self, values: Array) -> Implied:
        return self.plan.implied(values)

    def label(self, group: int, i: int) -> str:
        return self.rows[i].name + f".g{group + 1}" * bool(group)

    @cached_property
    def labelled(self) -> dict[str, int]:
        """The position in the flattened table of each label."""
        rows = (row for group in self.table for row in group)
        return {row.label: i for i, row in enumerate(rows) if row.label}

    def defined(self, values: Array) -> Array:
        """The values `(..., definitions)` of the parameters that `:=` defines."""
        return np.asarray(self.parameters.defined(values))

    @cached_property
    def n_moments(self) -> int:
        """The moments that the model explains, which exclude those of fixed covariates."""
        p, x = len(self.names), len(self.conditioned)
        if self.thresholds:
            return self.n_groups * (len(self.plan.layout.pairs[0]) + len(self.thresholds))
        return self.n_groups * ((p * (p + 1) - x * (x + 1)) // 2 + (p - x) * self.has_means)

    @property
    def baseline_df(self) -> int:
        """The df of the baseline model. With ordinal items it keeps the covariates' slopes."""
        p, x = len(self.names), len(self.roles.exogenous)
        couples = (
            self.plan.layout.n_couples if self.thresholds else (p * (p - 1) - x * (x - 1)) // 2
        )
        return self.n_groups * couples

    @cached_property
    def baseline(self) -> "Structure":
        """The model of unrelated variables, in which the exogenous ones are as they are here."""
        exogenous = self.roles.exogenous
        rows = [row for row in self.rows if row.lhs in exogenous and row.op in ("~~", "~1")]
        rows = [Row(row.lhs, row.op, row.rhs, given=row.given) for row in rows]
        for name in (name for name in self.names if name not in exogenous):
            rows += [Row(name, "~~", name), *[Row(name, "~1", "")] * self.has_means]
        roles = Roles((), self.names, self.roles.covariates, (), (), ())
        return Structure(roles, [rows] * self.n_groups, Syntax([], [], []))

    @property
    def n_parameters(self) -> int:
        """The free parameters, less those that a rotation or a nonlinear equality determines."""
        equalities = sum(one.op == "==" for one in self.affine.general)
        return self.n_free - equalities - sum(turn.n_directions for turn in self.turns)

    @property
    def df(self) -> int:
        return self.n_moments - self.n_parameters
