"""What extraction minimises, in forms that cost one (k x p)(p x p) product.

Loadings are stored k x p here. Each function returns its value and a by-product that the
preconditioner reuses: the k x k cross-products of the loadings, in the method's own metric.
A caller that knows the diagonal of `cov`, as of correlations, saves time by passing `variances`.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.discrepancy import MeanAndCov, UserDiscrepancy
from jaxfa.core.namespace import Tensor, namespace, rsqrt
from jaxfa.core.precision import float64
from jaxfa.core.products import gram, inverse_and_logdet, quadratic_form


def maximum_likelihood(
    loadings: Tensor, uniquenesses: Tensor, cov: Tensor, variances: float | None = None
) -> tuple[Tensor, Tensor]:
    """log|Sigma| + tr(Sigma^-1 S) - p by Woodbury's identity; less log|S|, the ML discrepancy."""
    xp = namespace(loadings, uniquenesses, cov)
    diagonal = cov.diagonal() if variances is None else variances
    scale = rsqrt(uniquenesses)
    scaled = loadings * scale
    cross = gram(scaled)
    inverse, logdet = inverse_and_logdet(np.eye(len(loadings)) + cross)
    explained = (inverse * quadratic_form(scaled * scale, cov)).sum()
    return (xp.log(uniquenesses) + diagonal * scale**2 - 1).sum() + logdet - explained, cross


def least_squares(
    loadings: Tensor, uniquenesses: Tensor, cov: Tensor, variances: float | None = None
) -> tuple[Tensor, Tensor]:
    """Half the sum of squares of S - Sigma, less half that of S."""
    diagonal = cov.diagonal() if variances is None else variances
    cross = gram(loadings)
    communalities = (loadings**2).sum(0)
    value = (
        (cross**2).sum() / 2
        - quadratic_form(loadings, cov).trace()
        + (uniquenesses * (uniquenesses / 2 + communalities - diagonal)).sum()
    )
    return value, cross


@dataclass(frozen=True)
class Objective:
    """What an extraction minimises for a matrix with a unit diagonal."""

    likelihood: bool  # whether it is ML, or else least squares; or curves more like the one
    own: UserDiscrepancy | None = None
    unit: float = 1.0  # of `own`, which this divides so that it curves as the built-in one does
    sequential: bool = False  # it calls LAPACK: see `Worker.suiting`

    def __call__(
        self, loadings: Tensor, uniquenesses: Tensor, cor: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.own is None:
            function = maximum_likelihood if self.likelihood else least_squares
            return function(loadings, uniquenesses, cor, 1.0)
        implied = gram(loadings.T) + np.eye(len(cor)) * uniquenesses
        value = _of_matrices(self.own, implied, (cor + cor.T) / 2) / self.unit
        return value, gram(loadings * rsqrt(uniquenesses) if self.likelihood else loadings)


MAXIMUM_LIKELIHOOD, LEAST_SQUARES = Objective(True), Objective(False)


def _of_matrices(own: UserDiscrepancy, implied: Tensor, cor: Tensor) -> jax.Array:
    mean = jnp.zeros(len(cor))
    return own(MeanAndCov(implied, mean), MeanAndCov(cor, mean))


@functools.lru_cache(maxsize=32)
def objective_for(own: UserDiscrepancy, p: int) -> Objective:
    """Measures how a user's function curves. Correlations make ML's steeper, and not the other."""
    change = np.triu(np.random.default_rng(0).normal(size=(p, p)), 1)
    change = 0.01 * (change + change.T) / np.linalg.norm(change)
    weak, strong = (r + (1 - r) * np.eye(p) for r in (0.05, 0.6))
    with float64():
        lowered = jax.jit(functools.partial(_of_matrices, own)).lower(weak, weak)
        function = lowered.compile()
        flat, steep = (
            sum(float(function(cor + s * change, cor)) * w for s, w in ((1, 1), (0, -2), (-1, 1)))
            for cor in (weak, strong)
        )
    likelihood = not steep < 2 * flat
    relative = np.linalg.solve(strong, change) if likelihood else change
    unit = float(steep / np.trace(relative @ relative))
    calls_out = "custom_call" in lowered.as_text()
    return Objective(likelihood, own, unit if 0 < unit < np.inf else 1.0, calls_out)
