"""Random rows and Wishart matrices. Rows come in blocks of fixed size, so N is not static."""

import operator
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import SomeTensor, Tensor, namespace
from jaxfa.core.numerics import lapack, random

BLOCK_ROWS = 64  # part of the definition of the random stream
_ROWS_STREAM = 2  # 0 and 1 make the Wishart matrix of the same replicate


class Moderation(NamedTuple):
    """How covariates change a factor model. Each effect is `(covariates, items or factors)`."""

    periods: Array  # a binary covariate switches after this many rows; 0 for a normal one
    loadings: Array
    factor_root: Array
    residual_root: Array
    intercept: Array
    loading: Array
    log_residual_variance: Array
    factor_mean: Array
    factor_log_variance: Array

    def apply(self, normal: SomeTensor, covariates: Tensor) -> tuple[SomeTensor, SomeTensor]:
        """Items and factors, from `(n, p + k)` standard normal draws."""
        xp, p = normal.__array_namespace__(), len(self.loadings)
        spread = xp.exp(covariates @ self.factor_log_variance / 2)
        factors = covariates @ self.factor_mean + spread * (normal[:, p:] @ self.factor_root.T)
        residual_spread = xp.exp(covariates @ self.log_residual_variance / 2)
        errors = residual_spread * (normal[:, :p] @ self.residual_root.T)
        own_factors = factors @ (self.loadings != 0).T
        bias = covariates @ self.intercept + (covariates @ self.loading) * own_factors
        return factors @ self.loadings.T + bias + errors, factors


class Curves(NamedTuple):
    """Johnson's curves, one for each variable: sinh or a logistic function, standardised."""

    slope: Array | float
    shift: Array | float
    bounded: Array | float  # 1 or 0
    mean: Array | float
    sd: Array | float

    def apply(self, normal: SomeTensor) -> SomeTensor:
        grown = normal.__array_namespace__().exp(self.slope * normal + self.shift)
        curved = (grown - (1 - self.bounded) / grown) / (1 + self.bounded * grown)
        return cast(SomeTensor, (curved - self.mean) / self.sd)


class Products(NamedTuple):
    """Columns that are the product of two others. They are first drawn like any other variable."""

    columns: Array  # (3, products): each one's own, and those of its parts
    effects: Array  # (products, p): the total effects of each, with 1 on itself

    def errors(self, values: Tensor) -> Tensor:
        own, left, right = (values[:, columns] for columns in self.columns)
        return left * right - own

    def with_gaps(self, values: SomeTensor, missing: Tensor) -> SomeTensor:
        """A product is missing where one of its parts is."""
        xp = namespace(values)
        own = 1.0 * (self.columns[0][:, None] == np.arange(values.shape[1]))
        of_parts = (missing[:, self.columns[1]] | missing[:, self.columns[2]]) @ own > 0
        return xp.where(xp.where(own.any(0), of_parts, missing), np.nan, values)


class Recipe(NamedTuple):
    """How standard normal rows become a population's. `None` skips a step."""

    root: Array
    polynomials: Array | None = None  # (3, p)
    t_df: float | None = None
    scale: Array | None = None
    cuts: Array | None = None  # (c, p), padded with inf, which is all that a continuous item has
    missing: Array | None = None  # chances (2, p), for a cause at most and above `split`
    split: Array | float = 0.0
    mean: Array | None = None
    moderation: Moderation | None = None
    causes: Array | None = None  # (p,), of gaps; by default the first variable
    sources: Curves | None = None  # of the independent draws, before `root` mixes them
    binary: Array | None = None  # (2, p): the shares of ones, and the cuts of their normal draws
    products: Products | None = None

    @property
    def n_cuts(self) -> Array:
        return np.zeros(len(self.root), int) if self.cuts is None else np.isfinite(self.cuts).sum(0)

    @property
    def is_ordinal(self) -> Array:
        return self.n_cuts > 0

    @property
    def is_binary(self) -> Array:
        return np.zeros(len(self.root), bool) if self.binary is None else self.binary[0] > 0

    @property
    def has_normal_responses(self) -> bool:
        """Whether what `cuts` and `scale` act on is normal."""
        steps = self.polynomials, self.t_df, self.sources, self.binary, self.products
        return all(step is None for step in steps)

    @property
    def width(self) -> int:
        """The normal draws that a row needs."""
        if self.moderation is None:
            return len(self.root)
        return sum(self.moderation.loadings.shape) + len(self.moderation.periods)

    def rows(
        self, normal: SomeTensor, numbers: Tensor, squares: Tensor | None, uniform: Tensor | None
    ) -> SomeTensor:
        """Items, then covariates. `squares` are chi-square draws for t, and `uniform` for gaps."""
        xp = normal.__array_namespace__()
        covariates = normal[:, :0]
        if self.moderation is None:
            sources = normal if self.sources is None else self.sources.apply(normal)
            if self.binary is not None:
                shares, ones = self.binary[0], 1.0 * (normal > self.binary[1])
                sources = xp.where(shares > 0, ones - shares, sources)
            values = sources @ self.root.T
        else:
            periods = self.moderation.periods
            groups = numbers[:, None] // xp.maximum(periods, 1) % 2
            covariates = xp.where(periods > 0, groups, normal[:, -len(periods) :])
            items = self.moderation.apply(normal[:, : -len(periods)], covariates)[0]
            assert self.scale is not None
            values = items / self.scale
        if self.t_df is not None:
            assert squares is not None
            values = values * xp.sqrt((self.t_df - 2) / squares)[:, None]
        values = self.margins(values)
        if self.binary is not None:
            values = xp.where(shares > 0, ones, values)
        if self.products is not None:
            whole = values if self.mean is None else values + self.mean
            values = values + self.products.errors(whole) @ self.products.effects
        if self.missing is not None:
            causes = values[:, :1] if self.causes is None else values[:, self.causes]
            chance = xp.where(causes > self.split, self.missing[1], self.missing[0])
            if self.products is None:
                values = xp.where(uniform < chance, xp.nan, values)
            else:
                values = self.products.with_gaps(values, uniform < chance)
        return xp.concatenate(
            [values if self.mean is None else values + self.mean, covariates], axis=1
        )

    def margins(self, normal: SomeTensor) -> SomeTensor:
        """Each variable's transformation, on the host or the device."""
        values: Tensor = normal
        if self.polynomials is not None:
            b, c, d = self.polynomials
            values = values * (b + values * (c + values * d)) - c
        scaled = values if self.scale is None else values * self.scale
        if self.cuts is not None:
            scores = 1.0 + (values[:, None] > self.cuts).sum(1)
            scaled = normal.__array_namespace__().where(self.cuts[0] < np.inf, scores, scaled)
        return cast(SomeTensor, scaled)


class GroupRecipes(NamedTuple):
    """Groups in consecutive rows, numbered from 1 in a last column.

    Recipes with the same steps are stacked, so that more groups need no more compiled code.
    """

    stacks: tuple[Recipe, ...]
    places: Array  # (stacks, groups): each group's place in its stack, and -1 in the others
    ends: Array  # the rows up to the end of each group

    @classmethod
    def of(cls, recipes: Sequence[Recipe], ends: Array) -> "GroupRecipes":
        alike: dict[object, list[int]] = {}
        for g, recipe in enumerate(recipes):
            alike.setdefault(jax.tree.structure(recipe), []).append(g)
        places, stacks = np.full((len(alike), len(recipes)), -1), []
        for own, members in zip(places, alike.values(), strict=True):
            own[members] = range(len(members))
            chosen = (recipes[g] for g in members)
            stacks.append(jax.tree.map(lambda *each: np.array(np.broadcast_arrays(*each)), *chosen))
        return cls(tuple(stacks), places, ends)

    @property
    def width(self) -> int:
        return int(self.stacks[0].root.shape[-1])


AnyRecipe = Recipe | GroupRecipes


def n_blocks(n_obs: int) -> int:
    return -(-n_obs // BLOCK_ROWS)


def block(key: jax.Array, recipe: AnyRecipe, number: jax.Array) -> jax.Array:
    """One block of rows of the sample that has this key."""
    key = random.substream(random.substream(key, _ROWS_STREAM), number)
    normal = random.normal(random.substream(key, 0), (BLOCK_ROWS, recipe.width))
    if isinstance(recipe, Recipe):
        return _block_from(normal, key, recipe)
    stacks, places, ends = jax.tree.map(jnp.asarray, recipe)
    groups = (number * BLOCK_ROWS + jnp.arange(BLOCK_ROWS)[:, None] >= ends[:-1]).sum(axis=1)

    def fill(g: jax.Array, values: jax.Array) -> jax.Array:
        for stack, place in zip(stacks, places[:, g], strict=True):
            own = jax.tree.map(operator.itemgetter(place), stack)
            chosen = (groups[:, None] == g) & (place >= 0)
            values = jnp.where(chosen, _block_from(normal, key, own), values)
        return values

    values = lax.fori_loop(groups[0], groups[-1] + 1, fill, normal)
    return jnp.column_stack([values, 1.0 + groups])


def _block_from(normal: jax.Array, key: jax.Array, recipe: Recipe) -> jax.Array:
    squares = uniform = None
    if recipe.t_df is not None:
        squares = random.chi_square(random.substream(key, 1), jnp.full(BLOCK_ROWS, recipe.t_df))
    if recipe.missing is not None:
        uniform = jax.random.uniform(random.substream(key, 2), (BLOCK_ROWS, len(recipe.root)))
    return recipe.rows(normal, jnp.arange(BLOCK_ROWS), squares, uniform)


def sample(key: jax.Array, recipe: AnyRecipe, n_obs: int) -> jax.Array:
    """All the rows of a sample whose N is known when compiling."""
    blocks = jax.vmap(lambda number: block(key, recipe, number))(jnp.arange(n_blocks(n_obs)))
    return blocks.reshape(-1, blocks.shape[-1])[:n_obs]


def block_within(key: jax.Array, recipe: AnyRecipe, number: jax.Array, n_obs: float) -> jax.Array:
    """A `block`, with NaN in the rows past `n_obs`."""
    inside = number * BLOCK_ROWS + jnp.arange(BLOCK_ROWS) < n_obs
    return jnp.where(inside[:, None], block(key, recipe, number), np.nan)


def rows(key: jax.Array, recipe: AnyRecipe, n_obs: float, length: int) -> jax.Array:
    """`n_obs` rows, and then NaN up to `length`."""

    def draw(number: jax.Array, blocks: jax.Array) -> jax.Array:
        return blocks.at[number].set(block_within(key, recipe, number, n_obs))

    shape = jax.eval_shape(block, key, recipe, 0).shape
    blocks = jnp.full((n_blocks(length), *shape), np.nan)
    drawn = lax.fori_loop(0, jnp.ceil(n_obs / BLOCK_ROWS).astype(int), draw, blocks)
    return drawn.reshape(-1, shape[1])[:length]


def wishart(key: jax.Array, root: jax.Array, n_obs: float) -> tuple[jax.Array, jax.Array]:
    """The covariances and means of normal rows about zero, by Bartlett's decomposition.

    `root @ root.T` are the population's covariances.
    """
    p = root.shape[1]
    lower = np.tril(np.ones((p, p), bool))
    normals = random.normal(random.substream(key, 0), (int(lower.sum()),))
    normals = normals[lower.cumsum().reshape(p, p) - 1]
    squares = random.chi_square(random.substream(key, 1), n_obs - 1 - jnp.arange(p))
    factor = root @ (jnp.tril(normals, -1) + jnp.diag(jnp.sqrt(squares)))
    # The decomposition leaves the diagonal's normals unused, and the means are independent of it.
    return factor @ factor.T / (n_obs - 1), root @ jnp.diagonal(normals) / jnp.sqrt(n_obs)


def rows_given(normal: Tensor, cov: Tensor, mean: Tensor) -> Tensor:
    """Normal rows with these sample moments, from independent standard normal ones.

    Centred and whitened, those are a random orthonormal frame. Rows of NaN stay so, and NumPy
    arrays may have leading axes.
    """
    xp = namespace(normal)
    drawn = ~xp.isnan(normal[..., :1])
    n_obs = drawn.sum(axis=-2, keepdims=True)
    values = xp.where(drawn, normal, 0)
    centred = drawn * (values - values.sum(axis=-2, keepdims=True) / n_obs)
    own = lapack.cholesky(centred.mT @ centred / (n_obs - 1))
    return xp.where(
        drawn,
        centred @ (lapack.cholesky(cov) @ lapack.inverse_of(own)).mT + mean[..., None, :],
        np.nan,
    )
