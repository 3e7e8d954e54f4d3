"""What follows from a population once it is checked: its columns, and their exact moments."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Grid, as_text
from jaxfa.core.draws import Recipe
from jaxfa.data.table import Table
from jaxfa.experiments.simulation.margins import scored_moments
from jaxfa.experiments.simulation.moderation import Node, conditionals, mixture
from jaxfa.experiments.simulation.recipe import quasi_random_rows

if TYPE_CHECKING:
    from jaxfa.models.sem.population import StatedPaths


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Distribution:
    """The checked form of a `Population`. With groups, its parameters are the first group's."""

    loadings: Array
    factor_correlation: Array
    uniquenesses: Array
    means: Array
    missing_rate: float | None  # the highest, if the variables differ
    moderators: Mapping[str, str] | None
    names: tuple[str, ...]
    factor_names: tuple[str, ...]
    groups: Sequence["Distribution"]
    group_sizes: Array | None
    group_name: str | None
    _stated: "StatedPaths | None"
    latent_cov: Array = field(init=False)  # before thresholds
    latent_cuts: Array | None = field(init=False)  # the thresholds, in the units of `latent_cov`
    is_normal: bool = field(init=False)  # before thresholds, and given the moderators
    recipe: Recipe = field(init=False)

    @property
    def covariates(self) -> tuple[str, ...]:
        return (str(self.group_name),) if self.groups else tuple(self.moderators or ())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a sample: the variables, and then the moderators or the group."""
        return self.names + self.covariates

    @property
    def group_shares(self) -> Array:
        return np.ones(1) if self.group_sizes is None else self.group_sizes / self.group_sizes.sum()

    @property
    def stated(self) -> "StatedPaths | None":
        """What the syntax said, for a population that was made from syntax."""
        return self._stated

    @property
    def is_bare(self) -> bool:
        """Whether the population is only a matrix: its variables covary, but it has no factors."""
        return not self.factor_names and bool(np.triu(self.latent_cov, 1).any())

    @property
    def is_complete_normal(self) -> bool:
        steps = self.recipe.cuts, self.recipe.missing, self.recipe.moderation
        return self.is_normal and not self.groups and all(step is None for step in steps)

    @property
    def n_common_factors(self) -> int:
        """The number of dimensions that the items share. A second-order factor adds none."""
        kept = np.count_nonzero(self.loadings, axis=0) != 1  # one item makes no common factor
        phi = self.factor_correlation
        structure = self.loadings @ phi[:, kept] / np.sqrt(self.latent_cov.diagonal())[:, None]
        return int((np.linalg.svd(structure, compute_uv=False) > 1e-8).sum())

    def nodes(
        self, given: Mapping[str, float] | None = None, latent: bool = False
    ) -> Iterator[Node]:
        """The subpopulations, one for each group or quadrature point of the moderators.

        `given` holds some moderators, or the group, at fixed values. With `latent`, the moments are
        those before any thresholds.
        """
        p, recipe, known = len(self.names), self.recipe, given or {}
        if self.groups:
            chosen = known.get(str(self.group_name))
            for number, (group, share) in enumerate(
                zip(self.groups, self.group_shares, strict=True), 1
            ):
                if chosen in (None, number):
                    node = next(group.nodes(latent=latent))
                    yield Node(1.0 if chosen else share, np.array([float(number)]), *node[2:])
            return
        structure = self.loadings @ self.factor_correlation
        joint = np.block([[self.latent_cov, structure], [structure.T, self.factor_correlation]])
        nodes = iter([Node(1.0, np.empty(0), np.zeros(len(joint)), joint)])
        if recipe.moderation:
            fixed = {j: known[name] for j, name in enumerate(self.covariates) if name in known}
            nodes = conditionals(recipe.moderation, fixed)
        for node in nodes:
            mean, cov = node.mean, node.cov
            mean[:p] += self.means
            if recipe.cuts is not None and not latent:
                mean[:p], cov[:p, :p] = self._scored(node)
                cov[:p, p:] = cov[p:, :p] = np.nan
            yield node

    def _scored(self, node: Node) -> tuple[Array, Array]:
        """A node's means and covariances, once the ordinal items are cut into scores."""
        p, is_ordinal = len(self.names), self.recipe.is_ordinal
        if self.recipe.has_normal_responses:
            normal = self.behind(node).cov[:p, :p]
            return scored_moments(node.mean[:p], normal, self.standard_cuts(node))
        mean, cov = self._quasi_moments
        either = is_ordinal | is_ordinal[:, None]
        return np.where(is_ordinal, mean, node.mean[:p]), np.where(either, cov, node.cov[:p, :p])

    @functools.cached_property
    def _quasi_moments(self) -> tuple[Array, Array]:
        rows = quasi_random_rows(self.recipe)
        return rows.mean(axis=0), np.atleast_2d(np.cov(rows.T, ddof=0))

    def behind(self, node: Node) -> Node:
        """The node with the covariances of the normal variables that underlie skewed ones."""
        if self.is_normal:
            return node
        p, cov = len(self.names), node.cov.copy()
        root = self.recipe.root * np.sqrt(self.latent_cov.diagonal())[:, None]
        cov[:p, :p] = root @ root.T
        return node._replace(cov=cov)

    def standard_cuts(self, node: Node) -> Array:
        """The thresholds as standard scores within this node."""
        p, recipe = len(self.names), self.recipe
        assert recipe.cuts is not None
        distance = recipe.cuts * recipe.scale + (self.means - node.mean[:p])
        return distance / np.sqrt(node.cov.diagonal()[:p])

    def joint_moments(
        self, given: Mapping[str, float] | None = None, latent: bool = False
    ) -> tuple[Array, Array]:
        """The means and covariances of a sample's columns and then the factors, over all `nodes`.

        Covariances between ordinal scores and factors are NaN. Each group's factors are
        standardised.
        """
        parts = []
        for weight, values, mean, cov in self.nodes(given, latent):
            places = [len(self.names)] * len(values)
            cov = np.insert(np.insert(cov, places, 0, axis=0), places, 0, axis=1)
            parts.append((weight, np.insert(mean, places, values), cov))
        return mixture(*map(np.array, zip(*parts, strict=True)))

    def template(self) -> Table:
        """A few rows that show every category of every column, for checking a model."""
        p, recipe, size = len(self.names), self.recipe, max(64, len(self.groups))
        rows = np.random.default_rng(0).standard_normal((size, len(self.columns)))
        items, covariates, numbers = rows[:, :p], rows[:, p:], np.arange(size)[:, None]
        items[:] = np.where(recipe.is_ordinal, 1 + numbers % (1 + recipe.n_cuts), items)
        items[:] = np.where(recipe.is_binary, numbers % 2, items)
        if self.groups:
            covariates[:] = 1 + numbers % len(self.groups)
        elif recipe.moderation is not None:
            periods = recipe.moderation.periods
            covariates[:] = np.where(periods > 0, numbers // np.maximum(periods, 1) % 2, covariates)
        return Table(rows, self.columns)

    def items_biased_by(self, moderators: Collection[str]) -> list[str]:
        biased: Array = np.zeros(len(self.names), bool)
        if self.groups and self.group_name in moderators:
            each = np.array([group._measurement() for group in self.groups])
            biased = np.asarray(~np.isclose(each, each[0], 1e-9, 1e-9).all(axis=(0, 1)))
        elif (effects := self.recipe.moderation) is not None:
            slopes = np.array([effects.intercept, effects.loading, effects.log_residual_variance])
            chosen = slopes[:, np.isin(self.covariates, list(moderators))]
            biased = np.asarray(chosen.any(axis=(0, 1)))
        return np.array(self.names)[biased].tolist()

    def _measurement(self) -> Array:
        """`(parameters, p)`: all that relates each item to the factors, in their stated units."""
        loadings, intercepts = self.loadings, self.means
        if (stated := self._stated) is not None:
            loadings = loadings / stated.factor_sd
            intercepts = intercepts - loadings @ stated.factor_mean
        cuts = [] if self.latent_cuts is None else list(self.latent_cuts)
        return np.vstack([*loadings.T, intercepts, self.uniquenesses, *cuts])

    def _grids(self, title: str) -> list[Grid]:
        factors = self.factor_names
        columns = np.column_stack([self.loadings, self.uniquenesses])
        if not factors:
            return [Grid.of(title, self.latent_cov, self.names, self.names)]
        return [
            Grid.of(title, columns, self.names, [*factors, "u2"]),
            Grid.of("Factor correlations", self.factor_correlation, factors, factors),
        ]

    def __repr__(self) -> str:
        by_group = [one._grids(f"Group {g}") for g, one in enumerate(self.groups, 1)]
        return as_text([grid for own in by_group or [self._grids("Population")] for grid in own])
