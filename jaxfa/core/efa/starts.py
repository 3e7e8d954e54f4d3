"""Whether an extraction needs more starts than the first, and of what kind.

A factor too many settles on one variable or a few, and each choice can be a local optimum. Starts
that anchor a factor on one variable find those. Too few factors leave a choice of which to keep,
and random starts find that. bench/optima.py measures what these rules miss.
"""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import search
from jaxfa.core.efa import indices
from jaxfa.core.efa.solver import MOST_ANCHORS, ExtractionEnd, Starting
from jaxfa.core.namespace import STATIC, Scalar, Tensor, namespace, pytree, ranks
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import definite_inverse
from jaxfa.core.screen import Screened

_PLAUSIBLE_FIT = 3.5  # standard deviations of chi-square above its mean
_STRONG, _CLEAR = 1.25, 0.75  # a factor, in multiples of what sampling error alone gives
_FEW_ANCHORS = 4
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
    length: int = field(metadata=STATIC)  # see `search.table_length`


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
        n_anchors = xp.minimum(policy.n_starts // 2, min(MOST_ANCHORS, p))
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
    n_anchors = xp.where(strength > _CLEAR, min(_FEW_ANCHORS, p), min(MOST_ANCHORS, p))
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
    places = _by_promise(data.cor, unexplained, loadings, policy.rank)
    numbers = np.arange(MOST_ANCHORS)
    anchors = xp.where(numbers < doubt.n_anchors, (places == numbers[:, None]).argmax(1), -1)
    # A start needs few digits, and without the last ones it is the same in NumPy and on any device.
    guess = xp.broadcast_to(xp.round(unexplained * 2**20) / 2**20, first.point.shape)
    starting = Starting.at(guess, policy.rank)._replace(anchors=anchors.astype(np.int32))
    if policy.n_starts is not None:
        budget = search.Budget.exactly(policy.n_starts)
        return starting, search.begin(first.value, budget, policy.length)

    # Anchors move one factor. Where a second is in doubt too, random starts follow.
    clear = _clear_factors(data.cor, unexplained, loadings, doubt.noise)
    weak = (clear < policy.rank - 1) | (data.n_obs < _SMALL_SAMPLE * p)
    random = doubt.poor_fit | ((policy.rank > 1) & weak)
    least = 1 + doubt.n_anchors + _RANDOM_STARTS * random
    budget = search.Budget(
        xp.maximum(least, _THOROUGH_STARTS * policy.thorough), _STARTS_PER_RIVAL * random
    )
    return starting, search.begin(first.value, budget, policy.length)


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


def _by_promise(cor: Tensor, unexplained: Tensor, loadings: Tensor, rank: int) -> Tensor:
    """Each variable's place, by what the weakest factor would gain by moving to it.

    A factor anchored on a variable frees its regression on the others. The gain is the ratio of
    its residual variances before and after.
    """
    xp = namespace(cor)
    axes = lapack.eigh(loadings @ loadings.T)[1]
    kept = (np.arange(len(loadings)) < rank - 1)[:, None] * (axes @ loadings)
    uniquenesses = xp.maximum(1 - (kept**2).sum(0), 0.005)
    scaled = kept / uniquenesses  # the implied matrix is inverted by Woodbury's identity
    inner = definite_inverse(np.eye(len(kept)) + scaled @ kept.T)
    weights = np.eye(len(cor)) / uniquenesses - scaled.T @ inner @ scaled
    before = (weights @ cor * weights).sum(1) / diagonal(weights) ** 2
    # Rounding keeps ties in the order of the variables.
    return ranks(xp.round(1e7 * unexplained / before))
