"""Rotation criteria: functions of `(k, p)` loadings and one parameter, to be minimised.

JAX differentiates them, so a new criterion is one function and one row of `CRITERIA`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxfa.base.result import picklable
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics.small import gram, inverse_and_logdet
from jaxfa.core.search import Budget

Function = Callable[..., Tensor]  # of the loadings, and a parameter: a number or a target

# How far to search for a criterion's best minimum. bench/optima.py measures what these miss.
SMOOTH = Budget(least=8, per_rival=20)  # no rivals where the structure is clear
RUGGED = Budget(least=16, per_rival=24, agreeing=6)  # rivals even then, but the best is easy to hit
WARY = Budget(least=22, per_rival=26)  # few starts may lead to the best

_TINY = 1e-100  # keeps logarithms and their derivatives finite at exact zeros


def orthomax(loadings: Tensor, weight: float) -> Tensor:
    """Quartimax at weight 0, varimax at weight 1."""
    squares = loadings**2
    return (weight * (squares.sum(1) ** 2).sum() / squares.shape[1] - (squares**2).sum()) / 4


def crawford_ferguson(loadings: Tensor, kappa: float) -> Tensor:
    squares = loadings**2
    by_variable = (squares.sum(0) ** 2).sum()
    by_factor = (squares.sum(1) ** 2).sum()
    return ((1 - kappa) * by_variable + kappa * by_factor - (squares**2).sum()) / 4


def quartimin(loadings: Tensor, _: object = None) -> Tensor:
    squares = loadings**2
    return (squares.sum(0) ** 2 - (squares**2).sum(0)).sum() / 4


def oblimin(loadings: Tensor, gamma: float) -> Tensor:
    sizes = (loadings**2).sum(1)
    return quartimin(loadings) - gamma * (sizes.sum() ** 2 - (sizes**2).sum()) / (
        4 * loadings.shape[1]
    )


QUARTIC = (orthomax, crawford_ferguson, quartimin, oblimin)


def geomin(loadings: Tensor, delta: float) -> Tensor:
    xp = namespace(loadings)
    return xp.exp(xp.log(loadings**2 + delta).mean(0)).sum()


def _misses(loadings: Tensor, wanted: Tensor) -> Tensor:
    xp = namespace(loadings, wanted)
    return xp.where(xp.isnan(wanted), 0, loadings - wanted)


def target(loadings: Tensor, wanted: Tensor) -> Tensor:
    """Squared distance from the cells of `wanted` that are not NaN."""
    return (_misses(loadings, wanted) ** 2).sum()


def bifactor(loadings: Tensor, _: object) -> Tensor:
    """Quartimin of all factors but the first (Jennrich and Bentler's bi-quartimin)."""
    return 4 * quartimin(jnp.where(jnp.arange(len(loadings))[:, None] > 0, loadings, 0))


def _entropy(shares: jax.Array) -> jax.Array:
    return -(shares * jnp.log(shares + _TINY)).sum()


def entropy(loadings: jax.Array, _: object) -> jax.Array:
    return _entropy(loadings**2) / 2


def infomax(loadings: jax.Array, _: object) -> jax.Array:
    # The entropy of the shares x / t is that of x over t, plus log t. That saves the divisions.
    squares = loadings**2
    total = jnp.where(squares.sum() > 0, squares.sum(), 1)
    margins = _entropy(squares.sum(0)) + _entropy(squares.sum(1))
    return jnp.log(len(loadings) / total) + (_entropy(squares) - margins) / total


def bentler(loadings: jax.Array, _: object) -> jax.Array:
    squares = loadings**2
    cosines = gram(squares * lax.rsqrt((squares**2).sum(1, keepdims=True) + _TINY))
    return -inverse_and_logdet(jnp.where(jnp.eye(len(loadings), dtype=bool), 1, cosines))[1] / 4


def _quartic_gradient(loadings: Tensor, variable: float, factor: float, total: float = 0) -> Tensor:
    """The `QUARTIC` criteria differ only in how they weigh these three sums of squares."""
    squares = loadings**2
    sizes = squares.sum(1, keepdims=True)
    return loadings * (variable * squares.sum(0) + (factor * sizes + total * sizes.sum()) - squares)


def _oblimin_gradient(loadings: Tensor, gamma: float) -> Tensor:
    share = gamma / loadings.shape[1]
    return _quartic_gradient(loadings, 1, share, -share)


def _geomin_gradient(loadings: Tensor, delta: float) -> Tensor:
    raised = loadings**2 + delta
    return 2 / len(loadings) * loadings / raised * np.exp(np.log(raised).mean(0))


# With these a single fit can rotate in NumPy, and need not wait for JAX to compile.
NUMPY_GRADIENTS: dict[Function, Function] = {
    orthomax: lambda loadings, weight: _quartic_gradient(loadings, 0, weight / loadings.shape[1]),
    crawford_ferguson: lambda loadings, kappa: _quartic_gradient(loadings, 1 - kappa, kappa),
    quartimin: lambda loadings, _: _quartic_gradient(loadings, 1, 0),
    oblimin: _oblimin_gradient,
    geomin: _geomin_gradient,
    target: lambda loadings, wanted: 2 * _misses(loadings, wanted),
}


def gradient(criterion: Function, loadings: Tensor, parameter: Tensor | float) -> Tensor:
    in_numpy = isinstance(loadings, np.ndarray)
    return (NUMPY_GRADIENTS[criterion] if in_numpy else jax.grad(criterion))(loadings, parameter)


def value_and_gradient(
    criterion: Function, loadings: Tensor, parameter: Tensor | float
) -> tuple[Tensor, Tensor]:
    if isinstance(loadings, np.ndarray):
        return criterion(loadings, parameter), gradient(criterion, loadings, parameter)
    return jax.value_and_grad(criterion)(loadings, parameter)


@dataclass(frozen=True)
class Criterion:
    function: Function
    oblique: tuple[bool, ...]  # the kinds of rotation that make sense; the usual one first
    option: str | None = None  # the keyword of `Rotation` that belongs to it
    default: float | None = None
    # Where no option gives the function's parameter: (p, k) -> parameter.
    parameter: Callable[[int, int], float] | None = None
    normalize: bool = False
    starts: Budget = SMOOTH


CRITERIA = {
    "varimax": Criterion(orthomax, (False,), parameter=lambda p, k: 1.0, normalize=True),
    "quartimax": Criterion(orthomax, (False,), parameter=lambda p, k: 0.0),
    "equamax": Criterion(crawford_ferguson, (False, True), parameter=lambda p, k: k / (2 * p)),
    "parsimax": Criterion(
        crawford_ferguson, (False, True), parameter=lambda p, k: (k - 1) / (p + k - 2)
    ),
    "cf": Criterion(crawford_ferguson, (True, False), "kappa", 0.0),
    "quartimin": Criterion(quartimin, (True, False)),
    "oblimin": Criterion(oblimin, (True, False), "gamma", 0.0),
    "geomin": Criterion(geomin, (True, False), "delta", 0.01, starts=RUGGED),
    "promax": Criterion(orthomax, (True,), "power", 4.0, lambda p, k: 1.0, normalize=True),
    "promax-psych": Criterion(orthomax, (True,), "power", 4.0, lambda p, k: 1.0, normalize=True),
    "target": Criterion(target, (True, False), "target", starts=RUGGED),
    "bifactor": Criterion(bifactor, (False, True), starts=RUGGED),
    "infomax": Criterion(infomax, (True, False), starts=WARY),
    "entropy": Criterion(entropy, (False,), starts=RUGGED),
    "bentler": Criterion(bentler, (True, False), starts=RUGGED),
}


@dataclass(frozen=True)
class UserFunction:
    """A user's function of `(p, k)` loadings, in the form of the functions above."""

    function: Callable[[jax.Array], ArrayLike] = field(compare=False)
    # Its lowered code. Comparing that notices a changed global, and lets equal lambdas share code.
    fingerprint: str = ""

    def __call__(self, loadings: jax.Array, _: object) -> jax.Array:
        return cast(jax.Array, self.function(loadings.T))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"function": picklable(self.function)}
