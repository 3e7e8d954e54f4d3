"""Whether an extraction needs more starts than the first, and of what kind.

A factor too many settles on one variable, on a few, or thinly on all, and each choice can be a
local optimum. Anchored starts put it in the likeliest of those places. Too few factors leave a
choice of which to keep, and random starts find that. bench/optima.py measures what the rules miss.
"""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import search
from jaxfa.core.efa import indices, spare
from jaxfa.core.efa.solver import MOST_ANCHORS, ExtractionEnd, Known, Starting
from jaxfa.core.namespace import STATIC, Scalar, Tensor, namespace, pytree
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import definite_inverse
from jaxfa.core.screen import Screened

_PLAUSIBLE_FIT = 3.5  # standard deviations of chi-square above its mean
# The strengths of a factor, in multiples of what sampling error alone gives.
_FIRM, _STRONG, _CLEAR = 2, 1.25, 0.75
_FEW_ANCHORS, _RANKED_ANCHORS = 4, 9
_BASIN = 0.2  # its radius, as a share of what the weakest factor takes from the uniquenesses
_RANDOM_STARTS, _STARTS_PER_RIVAL = 10, 6
_THOROUGH_STARTS = 64
_SMALL_SAMPLE = 4  # rows a variable; with fewer, even strong factors can be Heywood cases
_EXACT = 1e-10


class Pilot(NamedTuple):
    """What a thorough search of the full sample tells its resamples."""

    point: Tensor  # see `solver`
    exists: Tensor
    plausible: Tensor  # the model fits the full sample
    unrivalled: Tensor  # no other optimum came close

    @classmethod
    def none(cls, k: int, p: int) -> "Pilot":
        no = np.zeros((), bool)
        return cls(np.zeros((k + 1, p)), no, no, no)

    @classmethod
    def of(cls, point: Tensor, misfit: Tensor, margin: Tensor, n_obs: Tensor) -> "Pilot":
        plausible = _is_plausible(*_test(misfit, n_obs, point.shape[1], len(point) - 1))
        exists = namespace(point).ones((), bool)
        return cls(point, exists, plausible, search.is_unrivalled(misfit, margin, n_obs))


@pytree
class Policy:
    """How hard to search."""

    rank: int  # the factors that are fitted, where the solver has room for more
    n_starts: int | None  # `None` leaves the number to the rules
    thorough: bool  # search even if one start seems enough
    own_discrepancy: bool  # a user's, for which the ranking of anchors is only a guess
    length: int = field(metadata=STATIC)  # see `search.table_length`
    likelihood: bool = field(metadata=STATIC)  # or else least squares


class Doubt(NamedTuple):
    searched: Tensor
    n_anchors: Tensor
    poor_fit: Tensor  # or another reason for random starts
    noise: Tensor  # the size of a factor that sampling error alone would give


def misfit(end: ExtractionEnd, data: Screened) -> Tensor:
    """The ML discrepancy at a solution, whatever method found it."""
    return namespace(data.logdet).maximum(end.likelihood - data.logdet, 0)


def doubt(first: ExtractionEnd, data: Screened, pilot: Pilot, policy: Policy) -> Doubt:
    """The cheap test that every dataset takes."""
    xp, p, sound = namespace(data.logdet), first.point.shape[1], data.status == 0
    if policy.n_starts is not None:
        n_anchors = xp.minimum(policy.n_starts // 2, min(MOST_ANCHORS, p + 1))
        return Doubt(sound, n_anchors, sound, data.logdet)

    discrepancy = misfit(first, data)
    chi_square, df = _test(discrepancy, data.n_obs, p, policy.rank)
    # A resample fits worse by construction, so the full sample must fit, or have no close rival.
    fits = xp.where(pilot.exists, pilot.plausible | pilot.unrivalled, _is_plausible(chi_square, df))
    ratio = p / data.n_obs
    noise = 2 * xp.sqrt(ratio) + ratio  # the largest eigenvalue of pure noise, less 1
    noise = noise * xp.where(pilot.unrivalled, 1, xp.sqrt(xp.maximum(chi_square / df, 1)))

    trusted = first.converged & xp.logical_not(policy.thorough)
    strength = xp.where(trusted, _weakest_factor(first.point, policy.rank) / noise, 0)
    n_anchors = xp.where(strength > _CLEAR, min(_FEW_ANCHORS, p + 1), min(MOST_ANCHORS, p + 1))
    n_anchors = xp.where(strength > _STRONG, 0, n_anchors)
    poor_fit = ~(fits & trusted)
    searched = sound & ((n_anchors > 0) | poor_fit) & ~(discrepancy < _EXACT)
    return Doubt(searched, n_anchors, poor_fit, noise)


def plan(
    first: ExtractionEnd, data: Screened, doubt: Doubt, policy: Policy
) -> tuple[Starting, search.Search]:
    """The starts of a dataset that is in doubt."""
    xp, p = namespace(data.cor), len(data.cor)
    unexplained = 1 / xp.maximum(diagonal(definite_inverse(data.cor)), 1)
    loadings = xp.where(xp.isfinite(first.point[:-1]), first.point[:-1], 0)
    rest = spare.without_weakest(data.cor, loadings, policy.rank, policy.likelihood)
    if policy.n_starts is None:
        clear = _clear_factors(data.cor, unexplained, loadings, doubt.noise)
        n_anchors, budget = _spending(clear, rest, data, doubt, policy)
        moved = xp.sqrt(((rest.uniquenesses - first.point[-1]) ** 2).sum())
        radius = xp.where(first.converged, _BASIN * moved, 0)
    else:
        n_anchors, budget = doubt.n_anchors, search.Budget.exactly(policy.n_starts)
        radius = xp.zeros(())

    places, numbers = spare.places_as_anchors(rest), np.arange(MOST_ANCHORS)
    anchors = xp.where(numbers == 0, p, (places == numbers[:, None] - 1).argmax(1))
    guess = xp.vstack([spare.with_spread_factor(rest, places, policy.rank), unexplained])
    starting = Starting(
        # A start needs few digits, and without the last ones it is the same on any device.
        xp.round(guess * 2**20) / 2**20,
        xp.where(numbers < n_anchors, anchors, -1).astype(np.int32),
        xp.asarray(policy.rank, np.int32),
        Known(first.point[-1], first.value, radius),
    )
    return starting, search.begin(first.value, budget, policy.length)


def _spending(
    n_clear: Tensor, rest: spare.Remainder, data: Screened, doubt: Doubt, policy: Policy
) -> tuple[Tensor, search.Budget]:
    """The number of anchored starts, and the budget of the whole search."""
    xp, p = namespace(data.cor), len(data.cor)
    # Anchors move one factor. Where a second is in doubt too, random starts follow.
    weak = (n_clear < policy.rank - 1) | (data.n_obs < _SMALL_SAMPLE * p)
    random = doubt.poor_fit | ((policy.rank > 1) & weak)
    # If the other factors will hardly move, the ranking of the anchors can be relied on.
    others = _weakest_factor(xp.vstack([rest.loadings, rest.uniquenesses]), policy.rank - 1)
    firm = (policy.rank == 1) | (others > _FIRM * doubt.noise)
    reliable = firm & ~(random | policy.own_discrepancy)
    n_anchors = xp.where(reliable, xp.minimum(doubt.n_anchors, _RANKED_ANCHORS), doubt.n_anchors)
    least = xp.maximum(1 + n_anchors + _RANDOM_STARTS * random, _THOROUGH_STARTS * policy.thorough)
    return n_anchors, search.Budget(least, _STARTS_PER_RIVAL * random)


def _test(misfit: Tensor, n_obs: Tensor, p: int, k: int) -> tuple[Tensor, Tensor]:
    """Chi-square and its degrees of freedom."""
    df = namespace(misfit).maximum(indices.degrees_of_freedom(p, k), 1)
    return indices.bartlett(n_obs, p, k) * misfit, df


def _is_plausible(chi_square: Tensor, df: Scalar) -> Tensor:
    return chi_square < df + _PLAUSIBLE_FIT * (2 * df) ** 0.5


def _weakest_factor(point: Tensor, rank: int) -> Tensor:
    """A lower bound on the least eigenvalue of L' Psi^-1 L, once any one variable is left out.

    Leaving one out exposes a factor that rests on a single variable with a small uniqueness.
    """
    xp, k = namespace(point), len(point) - 1
    scaled = point[:-1] / xp.sqrt(point[-1])
    scaled = xp.where(xp.isfinite(scaled), scaled, 0)
    fitted = np.arange(k) < rank
    inverse = definite_inverse(scaled @ scaled.T + xp.where(fitted, 1e-6, 1) * np.eye(k)) * fitted
    dual = inverse @ scaled
    leverage, lengths = (dual * scaled).sum(0), (dual**2).sum(0)
    largest = xp.abs(inverse).sum(1).max()  # bounds the inverse's eigenvalues
    return 1 / (largest + (lengths / xp.maximum(1 - leverage, 1e-12)).max())


def _clear_factors(cor: Tensor, unexplained: Tensor, loadings: Tensor, noise: Tensor) -> Tensor:
    """How many eigenvalues of L' Psi^-1 L exceed the noise, with Psi guessed and not fitted.

    They are counted within the span that one power step takes the loadings to, which spares the
    p x p eigenvalues and can only count too few.
    """
    xp = namespace(cor)
    weights = loadings / unexplained @ cor / unexplained
    weights = weights / xp.maximum(xp.abs(weights).max(1, keepdims=True), _EXACT)
    excess = (weights @ cor - (1 + noise) * weights * unexplained) @ weights.T
    known = xp.where(xp.isfinite(excess), excess, 0)  # without N there is no `noise`
    return xp.sum(lapack.eigenvalues(known) > _EXACT)
