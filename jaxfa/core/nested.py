"""A bootstrap inside each replication of a simulation."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfa.core import intervals, moments, weights
from jaxfa.core.moments import SampleMoments
from jaxfa.core.namespace import Tensor
from jaxfa.core.samplers import Selection
from jaxfa.core.summaries import Uncertainty


class Resampleable(NamedTuple):
    """One replication's sample."""

    terms: Tensor  # standardised; the rows that are used come first
    n_rows: Tensor
    units: tuple[Tensor, Tensor]
    testable: Tensor


def prepare(selection: Selection, replicate: jax.Array) -> Resampleable:
    rows = selection.rows(replicate)
    sample = selection.moments(replicate)
    sd = jnp.sqrt(jnp.diagonal(sample.cov))
    terms = moments.row_terms((rows - sample.mean) / sd, selection.pairwise)
    used = terms[:, 0] > 0
    places = jnp.where(used, jnp.cumsum(used) - 1, len(used))
    packed = jnp.zeros_like(terms).at[places].set(terms, mode="drop")
    return Resampleable(packed, jnp.sum(used), (sample.mean, sd), sample.testable)


def imposed(sample: Resampleable, mixing: Tensor, mean: Tensor) -> Resampleable:
    """Transforms complete rows: their deviations are multiplied by `mixing`, about a new mean."""
    sd = sample.units[1]
    deviations = sample.terms[:, 1:] @ (mixing * sd[:, None] / sd)
    terms = jnp.concatenate([sample.terms[:, :1], deviations], axis=1)
    return sample._replace(terms=terms, units=(mean, sd))


@dataclass(frozen=True)
class ResampleGroup:
    """Some consecutive resamples of one sample, which share the cross-products of its rows."""

    size: int
    kernel: weights.WeightedMoments

    def __call__(
        self, sample: Resampleable, seed: Tensor, groups: Tensor | None, first: Tensor, stop: Tensor
    ) -> SampleMoments:
        """The moments of some resamples, or with `groups` of a jackknife.

        Those from `stop` on have no rows, and get no fit.
        """
        length = len(sample.terms)
        units = jnp.arange(length, dtype=np.int32)
        plan = weights.ResamplingPlan(
            seed,
            n_units=sample.n_rows,
            n_rows=sample.n_rows,
            stratum_start=0 * units,
            stratum_size=jnp.where(units < sample.n_rows, sample.n_rows, 0).astype(np.int32),
            unit_of_row=units,
            group_of_unit=units if groups is None else groups,
            jackknife=groups is not None,
        )
        numbers = jnp.arange(self.size, dtype=np.int32) + first
        shared = plan, sample.terms, sample.units, sample.testable
        found = jax.vmap(self.kernel, (0, None))(numbers, shared)
        return found._replace(n_obs=jnp.where(numbers < stop, found.n_obs, 0))


class Stretch(NamedTuple):
    """The estimates of many replications' resamples, one replication after another."""

    table: Tensor  # (resamples, parameters)
    stride: int
    n_each: int

    def of(self, number: jax.Array, length: int) -> jax.Array:
        """One replication's, padded with NaN."""
        inside = jnp.arange(length) < self.n_each
        rows = lax.min(number * self.stride + jnp.arange(length), len(self.table) - 1)
        return jnp.where(inside[:, None], jnp.asarray(self.table)[rows], np.nan)


@dataclass(frozen=True)
class NestedIntervals:
    method: str
    lengths: tuple[int, int]  # room for the resamples, and for the jackknife

    def __call__(
        self,
        number: jax.Array,
        estimates: jax.Array,
        resamples: Stretch,
        jackknife: Stretch | None,
        level: float,
    ) -> Uncertainty:
        replicates, acceleration = resamples.of(number, self.lengths[0]), None
        if jackknife is not None:
            acceleration = intervals.acceleration([jackknife.of(number, self.lengths[1])])
        lower, upper = intervals.limits(estimates, replicates, level, self.method, acceleration)
        return Uncertainty(intervals.standard_deviations(replicates), lower, upper)
