"""An MNLFA's coefficients: a row for each moderated quantity, and a column for each term."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.mnlfa.design import design_of
from jaxfa.core.mnlfa.grid import refinements
from jaxfa.core.mnlfa.problem import MNLFAProblem, width_for
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.namespace import Tensor
from jaxfa.data.syntax.moderators import DesignTerm

KINDS = (
    "intercept",
    "loading",
    "log_residual_variance",
    "factor_mean",
    "factor_log_variance",
    "factor_correlation",
)
OF_ITEMS = KINDS[:3]


class Parameter(NamedTuple):
    type: str
    name: str
    moderator: str | None
    lhs: str
    op: str
    rhs: str

    @property
    def label(self) -> str:
        owner = self.name if self.op != "=~" else f"{self.lhs},{self.rhs}"
        owner = f"{owner},{self.rhs}" if self.op == "|" else owner
        return f"{self.type}[{owner}]" + (f":{self.moderator}" if self.moderator else "")


@dataclass(frozen=True, eq=False)
class MNLFALayout:
    """Where each parameter has its place in a point: the solver's flat vector.

    A point holds all the coefficients and then the thresholds. `mask` marks the free ones.
    """

    items: tuple[str, ...]
    factors: tuple[str, ...]
    covariates: tuple[str, ...]
    centres: Array  # of the covariates; NaN where each dataset has its own
    terms: list[DesignTerm]
    shape: Shape
    moderation: Mapping[str, Mapping[str, tuple[str, ...]]]
    refines: bool  # whether there is a quadrature whose size the user left open

    @cached_property
    def grids(self) -> tuple[Shape, ...]:
        """The shape on each grid that may be tried, from the coarsest."""
        return (self.shape, *(refinements(self.shape) if self.refines else ()))

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The parameter at each place of a point."""
        items, factors = self.items, self.factors
        owners = [
            [(x, x, "~1", "") for x in items],
            [(items[i], factors[f], "=~", items[i]) for i, f in self.shape.loadings],
            [(x, x, "~~", x) for x in items],
            [(f, f, "~1", "") for f in factors],
            [(f, f, "~~", f) for f in factors],
            [(f"{f},{g}", f, "~~", g) for f, g in itertools.combinations(factors, 2)],
        ]
        columns = [None, *(term.label for term in self.terms)]
        listed = [
            Parameter(kind, name, column, *formula)
            for kind, rows in zip(KINDS, owners, strict=True)
            for name, *formula in rows
            for column in columns
        ]
        return listed + [
            Parameter("threshold", x, None, x, "|", f"t{c + 1}")
            for x in items
            for c in range(self.shape.n_cuts)
        ]

    @cached_property
    def possible(self) -> Array:
        """The places that could be free. A binary item shows no change of residual variance."""
        categories = dict(zip(self.items, self.shape.categories, strict=True))

        def is_possible(one: Parameter) -> bool:
            if one.type == "threshold":
                return int(one.rhs[1:]) < categories[one.name]
            if one.moderator is not None:
                return one.type != "log_residual_variance" or categories[one.name] != 2
            scaled = one.type in ("intercept", "log_residual_variance") and categories[one.name]
            return not scaled and one.type not in ("factor_mean", "factor_log_variance")

        return np.array([is_possible(one) for one in self.parameters])

    @cached_property
    def mask(self) -> Array:
        source = {term.label: term.moderator for term in self.terms}
        wanted = [
            one.moderator is None
            or source[one.moderator] in self.moderation.get(one.type, {}).get(one.name, ())
            for one in self.parameters
        ]
        return self.possible & wanted

    @cached_property
    def problem(self) -> MNLFAProblem:
        terms = tuple(
            tuple((self.covariates.index(name), power, code) for name, power, code in term.parts)
            for term in self.terms
        )
        width = width_for(len(self.free), len(self.mask))
        return MNLFAProblem(self.mask, self.centres, self.shape, terms, width)

    def design(self, covariates: Array, centres: Tensor) -> Array:
        """The terms' values `(terms, rows)`, from `(rows, covariates)` in the user's units."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(design_of(self.problem.terms, (covariates - centres).T))

    def bias_of(self, item: str) -> Array:
        """Marks the places of the effects on this item's parameters."""
        own = [
            one.type in OF_ITEMS and one.name == item and one.moderator is not None
            for one in self.parameters
        ]
        return self.possible & own

    @cached_property
    def free(self) -> Array:
        """The free places in the order of reports: baselines, then effects."""
        places = np.flatnonzero(self.mask)
        is_effect = [self.parameters[i].moderator is not None for i in places]
        return places[np.argsort(is_effect, kind="stable")]
