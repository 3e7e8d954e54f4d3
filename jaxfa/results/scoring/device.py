"""Scores of JAX arrays. The rest of scoring needs no JAX, and so starts a second sooner."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.precision import float64
from jaxfa.data.cleaning import Cleaner
from jaxfa.data.far_out import ordinary_limits
from jaxfa.data.meaning import Label, Strays
from jaxfa.results.scoring.admission import Admission
from jaxfa.results.scoring.linear import LinearRule


def traced(rule: LinearRule, clean: Cleaner, values: jax.Array) -> jax.Array:
    """Scores under `jit`, where a row with a gap or a code gets NaN."""
    values = jnp.where(_are_codes(clean, values), jnp.nan, values)
    return _standardise_and_weigh(values, *rule.folded[:3])[0]


def through_host(score: Callable[[Array], Array], values: jax.Array) -> jax.Array:
    """Scores a JAX array in NumPy, which on a CPU reads the same memory four times as fast.

    The result has JAX's current precision.
    """
    scores = score(np.asarray(values)).astype(jnp.result_type(float))
    return jax.device_put(scores, next(iter(values.devices())))


def _are_codes(clean: Cleaner, values: jax.Array) -> jax.Array:
    """Traced code cannot raise or read digits, so any far-out whole number counts as a code."""

    def among(lists: list[list[float]]) -> jax.Array:
        width = max(map(len, lists))
        codes = np.array([own + [np.nan] * (width - len(own)) for own in lists])
        return (jnp.abs(values[..., None] - codes) <= 1e-7 * np.abs(codes)).any(axis=-1)

    def numbers(labels: Iterable[Label]) -> list[float]:
        return [label for label in labels if not isinstance(label, str)]

    least, most = np.array([ordinary_limits(own) for own in clean.columns]).T
    low, high = clean.ends.T
    whole = values == jnp.rint(values)
    far = whole & ((values <= least) | (values >= most) | (values < low) | (values > high))
    real = among([[] if own.real is True else numbers(own.real) for own in clean.columns])
    return among([numbers(own.na) for own in clean.columns]) | (far & ~real)


def on_accelerator(
    rule: LinearRule, admit: Admission, strays: Strays | None, values: jax.Array
) -> jax.Array:
    """Scores an array where it is.

    Only rows that are incomplete, or may hold a code, visit the host.
    """
    dtype = jnp.result_type(float)
    with float64():
        scores, finite = _standardise_and_weigh(values, *rule.folded[:3])
        plain = finite & _within(values, admit.cleaner.least, admit.cleaner.most)
        if not plain.all():
            some = np.flatnonzero(~np.asarray(plain))
            rows = admit(np.asarray(values[some]), some, strays)
            admit.refuse_infinite(rows, some)
            scores = scores.at[some].set(rule.from_observed(rows))
        return scores.astype(dtype)


@jax.jit
def _within(values: jax.Array, least: Array, most: Array) -> jax.Array:
    return ((values > least) & (values < most)).all(axis=-1)


@jax.jit
def _standardise_and_weigh(
    values: jax.Array, mean: Array, weights: Array, origin: Array | float
) -> tuple[jax.Array, jax.Array]:
    scores = jnp.matmul(values - mean, weights, precision="highest") + origin
    return scores, jnp.isfinite(scores.sum(axis=-1))
