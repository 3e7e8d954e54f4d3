"""The numbered samples of a simulation: each gives its rows, or only their moments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.base.errors import InputError, user_code
from jaxfa.base.result import picklable
from jaxfa.core import draws, moments
from jaxfa.core.moments import SampleMoments
from jaxfa.core.namespace import STATIC, Tensor, pytree
from jaxfa.core.numerics import random
from jaxfa.core.rows import RawRows


class Sampler(Protocol):
    """A pytree. Replicate `i` is the same dataset whether its moments or its rows are asked for."""

    def moments(
        self, replicate: jax.Array, columns: Tensor | None, pairwise: bool
    ) -> SampleMoments:
        """One replicate's moments, of these columns or of all."""

    def rows(self, replicate: jax.Array, length: int) -> jax.Array:
        """`(length, p)`: the sample, followed by rows of NaN. `length` is a number of blocks."""


@pytree
class NormalSampler:
    """Complete normal data, whose moments need no rows."""

    seed: Tensor  # see `random.seed_words`
    root: Tensor  # Cholesky factor of the population's covariances
    mean: Tensor
    n_obs: float

    def moments(
        self, replicate: jax.Array, columns: Tensor | None, pairwise: bool
    ) -> SampleMoments:
        root, mean = _chosen(self.root.T, columns).T, _chosen(self.mean, columns)
        cov, shift = draws.wishart(random.stream(self.seed, replicate), root, self.n_obs)
        return SampleMoments(cov, mean + shift, jnp.asarray(self.n_obs), jnp.array(True))

    def rows(self, replicate: jax.Array, length: int) -> jax.Array:
        cov, mean, *_ = self.moments(replicate, None, False)
        key, standard = random.stream(self.seed, replicate), draws.Recipe(np.eye(len(cov)))
        return jnp.asarray(
            draws.rows_given(draws.rows(key, standard, self.n_obs, length), cov, mean)
        )


@pytree
class RecipeSampler:
    seed: Tensor
    recipe: draws.AnyRecipe
    mean: Tensor  # of the population, about which sums stay accurate
    n_obs: int

    def moments(
        self, replicate: jax.Array, columns: Tensor | None, pairwise: bool
    ) -> SampleMoments:
        """A block of rows at a time, so that any N takes the same code and memory."""
        key, centre = random.stream(self.seed, replicate), _chosen(self.mean, columns)

        def add_block(number: jax.Array, sums: jax.Array) -> jax.Array:
            block = _chosen(draws.block_within(key, self.recipe, number, self.n_obs), columns)
            terms = moments.row_terms(block - centre, pairwise)
            return sums + terms.T @ terms

        width = moments.n_terms(len(centre), pairwise)
        sums = lax.fori_loop(0, draws.n_blocks(self.n_obs), add_block, jnp.zeros((width, width)))
        return moments.from_sums(sums, centre, self.n_obs)

    def rows(self, replicate: jax.Array, length: int) -> jax.Array:
        return draws.rows(random.stream(self.seed, replicate), self.recipe, self.n_obs, length)


# Compared by identity, so each experiment traces the function afresh and sees today's globals.
@dataclass(frozen=True, eq=False)
class CompiledGenerator:
    """A user's JAX function from a key and N to `(N, p)` rows."""

    function: Callable[[jax.Array, int], jax.Array]
    n_obs: int
    n_variables: int

    def __call__(self, replicate: jax.Array, seed: Tensor) -> jax.Array:
        with user_code("generator must be a JAX function of (key, n_obs) that returns rows"):
            rows = jnp.asarray(self.function(random.stream(seed, replicate), self.n_obs), float)
        if rows.shape != (self.n_obs, self.n_variables):
            raise InputError(
                f"generator returned the shape {rows.shape}, not {self.n_obs, self.n_variables}."
            )
        return rows

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"function": picklable(self.function)}


@pytree
class UserSampler:
    seed: Tensor
    generator: CompiledGenerator = field(metadata=STATIC)

    def moments(
        self, replicate: jax.Array, columns: Tensor | None, pairwise: bool
    ) -> SampleMoments:
        return moments.of_rows(_chosen(self.generator(replicate, self.seed), columns), pairwise)

    def rows(self, replicate: jax.Array, length: int) -> jax.Array:
        rows = self.generator(replicate, self.seed)
        return jnp.pad(rows, ((0, length - len(rows)), (0, 0)), constant_values=np.nan)


@pytree
class Selection:
    """A sampler as one analysis sees it."""

    sampler: Sampler
    columns: Tensor | None
    pairwise: bool = field(metadata=STATIC, default=False)
    length: int = field(metadata=STATIC, default=0)  # of `rows`
    partners: Tensor | None = None  # the column that each of `rows` is multiplied by, or -1

    @property
    def sequential(self) -> bool:
        """Whether a user's code runs inside."""
        return isinstance(self.sampler, UserSampler)

    def moments(self, replicate: jax.Array) -> SampleMoments:
        return self.sampler.moments(replicate, self.columns, self.pairwise)

    def rows(self, replicate: jax.Array) -> jax.Array:
        drawn = self.sampler.rows(replicate, self.length)
        if self.partners is None:
            return _chosen(drawn, self.columns)
        return _chosen(drawn, self.columns) * jnp.where(
            self.partners < 0, 1, drawn[:, self.partners]
        )


@pytree
class CodedRows:
    """Samples whose ordinal items and groups are numbered 0, 1, ..., as models take them."""

    selection: Selection
    levels: Tensor  # (columns, most levels), padded with NaN; all NaN for a measurement
    n_obs: int

    def draw(self, replicate: jax.Array) -> RawRows:
        """A value that is none of its column's levels becomes infinite, and so is refused."""
        values = self.selection.rows(replicate)
        if self.levels.size:
            codes = jnp.where(jnp.isnan(values), np.nan, np.inf)
            for code, level in enumerate(self.levels.T):
                codes = jnp.where(values == level, code, codes)
            values = jnp.where(jnp.isnan(self.levels[:, 0]), values, codes)
        return RawRows(values, 1.0 * (jnp.arange(len(values)) < self.n_obs))


def _chosen(values: Tensor, columns: Tensor | None) -> jax.Array:
    return jnp.asarray(values) if columns is None else jnp.asarray(values)[..., columns]
