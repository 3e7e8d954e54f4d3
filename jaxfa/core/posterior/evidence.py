"""What the answers of some people say of their factors. People run along the last axis.

The factors are `origin + root z`, where z is standard normal beforehand. Each item is a line in z
plus an independent standard normal error; of an ordinal item, only two edges around it are known.
"""

from typing import NamedTuple, Protocol

import numpy as np

from jaxfa.core.namespace import Tensor, namespace, special_functions
from jaxfa.core.numerics.normal import upper_tail

FAR = 1e10  # stands for an infinite edge
_DEEPEST, _NO_TAIL = 20, 30


class Evidence(NamedTuple):
    lower: Tensor  # (ordinal items, n)
    upper: Tensor
    slopes: Tensor  # (ordinal items, d), and then n if they differ between people
    precision: Tensor  # (d, d, n or 1): of z, given the continuous items
    pull: Tensor  # (d, n): that times its mean
    origin: Tensor  # (k, n or 1)
    root: Tensor  # (k, d, n or 1)

    def of_some(self, people: Tensor) -> "Evidence":
        n = self.pull.shape[1]
        own = Evidence(*(x[..., people] if x.shape[-1] == n else x for x in self))
        return own._replace(slopes=self.slopes) if self.slopes.ndim == 2 else own

    def in_factors(self, point: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        """The factors where z is `point + root v`: `(k, n)` at 0, and their slopes `(k, d, n)`."""
        centre = self.origin + (self.root * point).sum(1)
        return centre, (self.root[:, :, None] * root).sum(1)


class Witness(Protocol):
    """A fitted model, as a pytree."""

    @property
    def n_integrated(self) -> int:
        """The ordinal items depend only on this many of z, the first."""

    def evidence(self, columns: Tensor) -> Evidence:
        """What `(columns, n)` answers say of the factors.

        They have NaN where missing, and codes from 0 for categories.
        """


def along(slopes: Tensor, z: Tensor) -> Tensor:
    """`(items, n)`: each item's line at z."""
    return slopes @ z if slopes.ndim == 2 else (slopes * z).sum(1)


def summed(slopes: Tensor, values: Tensor) -> Tensor:
    """`(d, n)`: the slopes, weighted by a value for each item."""
    return slopes.T @ values if slopes.ndim == 2 else (slopes * values[:, None]).sum(0)


def squares(slopes: Tensor, weights: Tensor) -> Tensor:
    """`(d, d, n)`: the same of their outer products."""
    (p, d), products = slopes.shape[:2], slopes[:, None] * slopes[:, :, None]
    return summed(products.reshape(p, d * d, *slopes.shape[2:]), weights).reshape(d, d, -1)


def edges_of(cuts: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """The two of each item's `cuts`, which begin and end with `FAR`, around each answer."""
    xp, (p, width) = namespace(cuts, codes), cuts.shape
    if not p:
        return codes, codes
    missing = xp.isnan(codes)
    below = xp.where(missing, 0, codes).astype(np.int32) + width * np.arange(p)[:, None]
    lower, upper = (xp.take(cuts.ravel(), below + side, mode="clip") for side in (0, 1))
    return lower, xp.where(missing, FAR, upper)


def given_continuous(slopes: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """`Evidence.precision` and `pull`, from items less their intercepts."""
    xp, d = namespace(slopes, values), slopes.shape[1]
    prior, seen = np.eye(d)[..., None], ~xp.isnan(values)
    if not len(values):
        return prior, xp.zeros((d, values.shape[1]))
    return prior + squares(slopes, xp.where(seen, 1.0, 0)), summed(
        slopes, xp.where(seen, values, 0)
    )


def chance_between(low: Tensor, high: Tensor) -> Tensor:
    """The standard normal chance of an interval. It keeps its digits in the upper tail."""
    if namespace(low) is not np:
        return upper_tail(low) - upper_tail(high)
    ndtr = special_functions(low).ndtr
    return ndtr(-low) - ndtr(-high)


class Intervals(NamedTuple):
    """Where the errors of ordinal items must lie, reflected into the upper tail."""

    low: Tensor
    high: Tensor
    sign: Tensor  # -1 if reflected
    chance: Tensor
    mean: Tensor  # of the error in there
    weight: Tensor  # 1 less its variance: the curvature of the log chance
    excess: Tensor  # how much further out it really is: so deep in a tail, only the mean changes

    @classmethod
    def of(cls, lower: Tensor, upper: Tensor) -> "Intervals":
        xp = namespace(lower)
        low, high = xp.maximum(lower, -upper), xp.maximum(upper, -lower)
        excess = xp.maximum(low - _DEEPEST, 0)
        low, high = low - excess, high - excess
        near, far = xp.maximum(low, -_NO_TAIL), xp.minimum(high, _NO_TAIL)
        chance = chance_between(near, far)
        scale = (2 * np.pi) ** -0.5 / chance
        at_near, at_far = xp.exp(-0.5 * near * near) * scale, xp.exp(-0.5 * far * far) * scale
        mean = at_near - at_far
        weight = mean * mean - near * at_near + far * at_far
        return cls(low, high, xp.copysign(1.0, lower + upper), chance, mean, weight, excess)

    @property
    def slope(self) -> Tensor:
        """The slope of the log chance, along the item's line."""
        return self.sign * (self.mean + self.excess)
