"""What one dataset adds to the running sums of a bootstrap or a simulation.

NumPy arrays may have leading axes.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.namespace import Tensor, namespace, pick
from jaxfa.core.status import is_converged


class Readout(NamedTuple):
    """One estimate, in the form that a bootstrap or a simulation summarises.

    Attributes:
        fields: The parameters by name. JAX sorts a plain dict, and keeps an `OrderedDict` in order.
        events: A vector of indicators or scores to average, with NaN where one is undefined.
        status: The number of the fit's `Status`.
    """

    fields: Mapping[str, Tensor]  # the parameters; JAX keeps the order of an `OrderedDict`
    events: Tensor  # indicators and scores; NaN where one is undefined
    status: Tensor


class Outcome(NamedTuple):
    """What a simulation keeps of one fit. NaN keeps a value out of its summary and its count."""

    estimates: Tensor
    events: Tensor  # whether the fit failed, and then those of the `Readout`


class Uncertainty(NamedTuple):
    se: Tensor
    lower: Tensor
    upper: Tensor


class Sums(NamedTuple):
    """Along the first axis: the count of finite values, their sum, their sum of squares, ..."""

    error: Tensor
    events: Tensor
    mean_se: Tensor | None = None
    coverage: Tensor | None = None
    power: Tensor | None = None


def side_by_side(fields: Mapping[str, Tensor], batch: tuple[int, ...] = ()) -> Tensor:
    parts = [part.reshape((*batch, -1)) for part in fields.values()]
    return namespace(*parts).concatenate(parts, axis=-1)


def outcome(reading: Readout, statistic: Mapping[str, Tensor], positions: Tensor) -> Outcome:
    """`positions` pick from the fields and the statistic, side by side."""
    xp, good = namespace(reading.status), is_converged(reading.status)[..., None]
    row = side_by_side({**reading.fields, **statistic}, reading.status.shape)[..., positions]
    return Outcome(
        xp.where(good & xp.isfinite(row), row, np.nan),
        xp.concatenate([1.0 - good, xp.where(good, reading.events, np.nan)], axis=-1),
    )


def wald_limits(values: Tensor, se: Tensor, z: float, positions: Tensor) -> Uncertainty:
    """Errors and Wald limits at the `positions` of `outcome`; NaN for those past the values."""
    xp = namespace(values)
    values, se = (xp.where(positions < len(x), pick(x, positions), np.nan) for x in (values, se))
    return Uncertainty(se, values - z * se, values + z * se)


def terms(found: Outcome, uncertainty: Uncertainty | None, true: Tensor) -> Sums:
    """Errors are taken from `true`, which also keeps their sums accurate."""
    sums = Sums(powers(found.estimates - true, 4), powers(found.events, 2))
    if uncertainty is None:
        return sums
    xp, (se, lower, upper) = namespace(found.estimates), uncertainty
    defined = xp.isfinite(found.estimates + se + lower + upper)
    measures = se, (lower <= true) & (true <= upper), (lower > 0) | (upper < 0)
    return Sums(*sums[:2], *(powers(xp.where(defined, one, np.nan), 2) for one in measures))


def interval_terms(
    estimates: Tensor, kinds: Mapping[str, Uncertainty], true: Tensor
) -> OrderedDict[str, Tensor]:
    """What one replication adds to the summaries of each kind of interval.

    An interval is `too_low` if it lies wholly below the true value.
    """
    xp, found = namespace(estimates), OrderedDict()
    for kind, (se, lower, upper) in kinds.items():
        measures = {
            "coverage": (lower <= true) & (true <= upper),
            "too_low": upper < true,
            "too_high": lower > true,
            "power": (lower > 0) | (upper < 0),
            "width": upper - lower,
        }
        defined = xp.isfinite(estimates + se + lower + upper)
        for name, one in measures.items():
            found[f"{name}_{kind}"] = powers(xp.where(defined, one, np.nan), 2)
    return found


def powers(values: Tensor, highest: int) -> Tensor:
    xp = namespace(values)
    finite = xp.isfinite(values)
    found, values = [1.0 * finite], xp.where(finite, values, 0)
    for _ in range(highest):
        found.append(found[-1] * values)
    return xp.stack(found, axis=-2)


def mean_and_sd(sums: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation from sums of powers.

    The divisor is n - 1, and fewer than two values give NaN.
    """
    xp, (n, total, squares) = namespace(sums), sums[:3]
    return total / n, xp.sqrt(
        xp.maximum(squares - total**2 / n, 0) / xp.where(n > 1, n - 1, np.nan)
    )


def moved(sums: Array, by: Array | float) -> Array:
    """The sums of the powers of x + `by`, from those of x."""
    return np.array(
        [
            sum(math.comb(k, j) * sums[j] * by ** (k - j) for j in range(k + 1))
            for k in range(len(sums))
        ]
    )


def spread_of(sums: Array) -> tuple[Array, Array]:
    """The deviation, and its error by the delta method, which assumes no normal values."""
    n = sums[0]
    mean, m2, m3, m4 = sums[1:] / n
    variance = np.maximum(m2 - mean**2, 0)
    fourth = m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4
    error = np.sqrt(np.maximum(fourth / variance - variance, 0) / (4 * (n - 1)))
    return np.sqrt(variance * n / (n - 1)), error
