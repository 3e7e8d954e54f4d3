"""The casewise normal likelihood of incomplete rows, grouped by their pattern of missing values.

With W the inverse covariances and m a pattern's missing variables, the inverse of its observed
block is W - W[:, m] W[m, m]^-1 W[m, :]. Few variables are missing, so each pattern is cheap.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.arrays import Array, diagonal
from jaxfa.data.rows import Rows, spans
from jaxfa.errors import InputError
from jaxfa.numerics.small import inverse_and_logdet, quadratic_form

MAX_PATTERN_CELLS = 2**27


class Patterns(NamedTuple):
    """Of one dataset, or with leading axes of many. Unused places hold zeros."""

    missing: Any  # (patterns, most missing): variables' numbers, padded with p
    sums: Any  # (patterns, 1 + p, 1 + p): of u u' / N, where u = [1, z] and z is 0 if missing
    centre: Any  # (p,): z is the data less this,
    scale: Any  # (p,): and divided by this


def _rounded_up(count: int) -> int:
    """To 1, 2, 3, 4, 6, 8, 12, ..., so that similar data share compiled code."""
    step = 1 << max((count - 1).bit_length() - 2, 0)
    return max(-(-count // step) * step, 1)


def in_parts(rows: Rows) -> Iterator[Rows]:
    """Groups of datasets whose patterns fit in memory together."""
    p, gaps = rows.values.shape[-1], np.isnan(rows.values)
    incomplete = int((gaps.any(axis=2) & ~gaps.all(axis=2)).sum(axis=1).max())
    return rows.parts(min(incomplete + 1, 2 ** min(p, 30)) * (p + 1) ** 2)


def group_by_pattern(rows: Rows, centre: Array, scale: Array) -> Patterns:
    """`centre` and `scale` `(datasets, p)` need only be roughly the means and deviations."""
    from scipy.sparse import csc_array

    tables, n, p = rows.values.shape
    if rows.weights is not None:  # one table serves every dataset, so its units must too
        centre, scale = (
            np.broadcast_to(np.median(part, axis=0), part.shape) for part in (centre, scale)
        )
    gaps = np.isnan(rows.values).reshape(-1, p)
    table = np.repeat(np.arange(tables, dtype=">u4"), n)
    keys = np.hstack([table.view(np.uint8).reshape(-1, 4), np.packbits(gaps, axis=1)])
    keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    used = np.flatnonzero(~gaps.all(axis=1))
    _, firsts, pattern = np.unique(keys[used], return_index=True, return_inverse=True)
    owner, kinds = table[used[firsts]].astype(int), gaps[used[firsts]]
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    n_patterns = _rounded_up(int(place.max(initial=0)) + 1)
    if n_patterns * (p + 1) ** 2 > MAX_PATTERN_CELLS:
        raise InputError(
            f"There are {place.max() + 1:,} patterns of missing values; with {p} variables the "
            f"limit is about {MAX_PATTERN_CELLS // (p + 1) ** 2:,}. Use pairwise deletion."
        )
    most = min(_rounded_up(int(kinds.sum(axis=1).max(initial=0))), p)
    missing = np.full((tables, n_patterns, most), p, np.int32)
    missing[owner, place] = np.sort(np.where(kinds, np.arange(p), p), axis=1)[:, :most]

    sums = np.zeros((rows.size * n_patterns, (p + 1) ** 2))
    for span in spans(len(used), (p + 1) ** 2 + rows.size * (rows.weights is not None)):
        some, own = used[span], table[used[span]].astype(int)
        z = np.nan_to_num(
            (rows.values.reshape(-1, p)[some] - centre[own]) / scale[own], posinf=0, neginf=0
        )
        terms = np.hstack([np.ones((len(some), 1)), z])
        weights = np.ones((len(some), 1)) if rows.weights is None else rows.weights[:, some].T
        targets = (own[:, None] + np.arange(weights.shape[1])) * n_patterns + place[
            pattern[span], None
        ]
        starts = np.arange(len(some) + 1) * weights.shape[1]
        adding = csc_array(
            (weights.ravel().astype(float), targets.ravel(), starts), (len(sums), len(some))
        )
        sums += adding @ (terms[:, :, None] * terms[:, None]).reshape(len(some), -1)
    sums = sums.reshape(rows.size, n_patterns, p + 1, p + 1)
    sums /= np.maximum(sums[:, :, :1, :1].sum(axis=1, keepdims=True), 1e-300)
    return Patterns(np.broadcast_to(missing, (rows.size, n_patterns, most)), sums, centre, scale)


def stacked(groups: Sequence[Patterns]) -> Patterns:
    """Patterns of several groups along a second axis, padded to one size."""
    p = groups[0].centre.shape[-1]
    count, most = np.max([group.missing.shape[1:] for group in groups], axis=0)

    def widened(group: Patterns) -> Patterns:
        more = (0, count - group.missing.shape[1])
        missing = np.pad(
            group.missing, ((0, 0), more, (0, most - group.missing.shape[2])), constant_values=p
        )
        return group._replace(
            missing=missing, sums=np.pad(group.sums, ((0, 0), more, (0, 0), (0, 0)))
        )

    return Patterns(*(np.stack(parts, axis=1) for parts in zip(*map(widened, groups), strict=True)))


def observed_masks(patterns: Patterns) -> Array:
    """`(..., patterns, p)`."""
    return ~(patterns.missing[..., None] == np.arange(patterns.centre.shape[-1])).any(axis=-2)


def univariate(patterns: Patterns) -> tuple[Array, Array, Array]:
    """The mean and ML variance of each z by itself, and the share of the rows that have it."""
    present = np.einsum("...k,...kp->...p", patterns.sums[..., 0, 0], observed_masks(patterns))
    total = patterns.sums.sum(axis=-3)
    mean = total[..., 0, 1:] / present
    return mean, diagonal(total)[..., 1:] / present - mean**2, present


def standardised_deviance(
    cov: jax.Array, mean: jax.Array, patterns: Patterns
) -> tuple[jax.Array, jax.Array]:
    """-2 log L / N of z, without its constant; and the inverse of `cov`."""
    p = len(mean)
    inverse, logdet = inverse_and_logdet(cov)
    weighted = jnp.concatenate(
        [-(inverse @ mean)[:, None], inverse], axis=1
    )  # takes u to W (z - mean)
    total = patterns.sums.sum(0)
    fit = ((weighted @ total) * jnp.concatenate([-mean[:, None], np.eye(p)], axis=1)).sum()
    chosen = (patterns.missing[..., None] == np.arange(p)).astype(float)

    def correction(chosen: jax.Array, lacking: jax.Array, sums: jax.Array) -> jax.Array:
        block = lacking[:, 1:] @ chosen.T + np.eye(len(chosen)) * (1 - chosen.sum(1))
        inner, inner_logdet = inverse_and_logdet(block)
        return sums[0, 0] * inner_logdet - (inner * quadratic_form(lacking, sums)).sum()

    return logdet + fit + jax.vmap(correction)(
        chosen, chosen @ weighted, patterns.sums
    ).sum(), inverse


def deviance(cov: jax.Array, mean: jax.Array, patterns: Patterns) -> tuple[jax.Array, jax.Array]:
    """As `standardised_deviance`, from and to the data's own units."""
    units = jnp.outer(patterns.scale, patterns.scale)
    value, inverse = standardised_deviance(
        cov / units, (mean - patterns.centre) / patterns.scale, patterns
    )
    return value, inverse / units


def deviance_constant(patterns: Patterns) -> Array:
    """What `deviance` lacks of -2 log L / N."""
    return (univariate(patterns)[2] * np.log(2 * np.pi * patterns.scale**2)).sum(axis=-1)
