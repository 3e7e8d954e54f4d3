"""Standard errors and confidence limits from replicates `(B, q)`. NaN replicates are left out."""

from collections.abc import Iterable

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import Tensor, namespace, special_functions


def _deviations(replicates: Tensor) -> tuple[Tensor, Tensor]:
    """The replicates less their mean, with 0 for NaN, and how many are finite."""
    xp = namespace(replicates)
    finite = xp.isfinite(replicates)
    counts = finite.sum(axis=0)
    mean = xp.where(finite, replicates, 0).sum(axis=0) / xp.maximum(counts, 1)
    return xp.where(finite, replicates - mean, 0), counts


def standard_deviations(replicates: Tensor) -> Tensor:
    xp, (deviations, counts) = namespace(replicates), _deviations(replicates)
    return xp.sqrt((deviations**2).sum(axis=0) / xp.where(counts > 1, counts - 1, np.nan))


def limits(
    estimate: Tensor, replicates: Tensor, level: float, method: str, acceleration: Tensor | None
) -> Tensor:
    """`(2, q)` lower and upper limits. Only `"bca"` has an acceleration."""
    xp = namespace(replicates)
    tails = xp.stack([1 - level, 1 + level])[:, None] / 2
    if method == "percentile":
        return _quantiles(replicates, tails)
    if method == "basic":
        return 2 * estimate - _quantiles(replicates, tails)[::-1]
    special = special_functions(replicates)
    if method == "normal":
        return estimate + special.ndtri(tails) * standard_deviations(replicates)
    counts = xp.maximum(xp.isfinite(replicates).sum(axis=0), 1)
    below = ((replicates < estimate).sum(axis=0) + (replicates <= estimate).sum(axis=0)) / 2
    # An estimate beyond all its replicates would make the correction infinite.
    bias = special.ndtri(xp.clip(below, 0.5, counts - 0.5) / counts)
    shifted = bias + special.ndtri(tails)
    stretch = 1 if acceleration is None else xp.maximum(1 - acceleration * shifted, 1e-12)
    return _quantiles(replicates, special.ndtr(bias + shifted / stretch))


def acceleration(strata: Iterable[Tensor]) -> Tensor:
    """BCa's, from each stratum's estimates `(groups, q)` that lack one of its groups each."""
    cubes = squares = np.zeros(())
    for values in strata:
        xp, (deviations, counts) = namespace(values), _deviations(values)
        influence = deviations * (1 - counts) / xp.maximum(counts, 1)
        cubes = cubes + (influence**3).sum(axis=0)
        squares = squares + (influence**2).sum(axis=0)
    return xp.where(squares > 1e-26, cubes / (6 * xp.maximum(squares, 1e-26) ** 1.5), 0)


def null_p_value(discrepancies: Array, used: Array, observed: Array) -> Array:
    """The share of resamples that fit as badly as the sample, which counts as one more.

    The resamples obey the model, and run along the last axis.
    """
    as_bad = used & (discrepancies >= np.asarray(observed)[..., None])
    return (as_bad.sum(axis=-1) + 1) / (used.sum(axis=-1) + 1)


def _quantiles(replicates: Tensor, probabilities: Tensor) -> Tensor:
    """NumPy's linear quantiles, with probabilities and counts that may differ by column."""
    xp = namespace(replicates)
    ordered = xp.sort(replicates.T).T  # NaN sorts last
    last = xp.maximum(xp.isfinite(replicates).sum(axis=0) - 1, 0)
    position = probabilities * last
    below = xp.floor(position).astype(int)
    low, high = (
        xp.take_along_axis(ordered, index, axis=0) for index in (below, xp.minimum(below + 1, last))
    )
    return low + (position - below) * (high - low)
