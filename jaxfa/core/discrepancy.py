"""Discrepancies as users write them: functions of the implied and the sample's moments."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.errors import InputError, user_code
from jaxfa.base.result import picklable
from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.small import inverse_and_logdet
from jaxfa.core.precision import callers_float64, float64


class MeanAndCov(NamedTuple):
    """What a discrepancy is given, of the model and of the sample."""

    cov: Tensor  # (p, p)
    mean: Tensor  # (p,)


DiscrepancyFunction = Callable[[MeanAndCov, MeanAndCov], ArrayLike]


@dataclass(frozen=True)
class UserDiscrepancy:
    """A user's function, known by what it computes today.

    So models share its compiled code, and yet a change to a global that it reads takes effect.
    """

    function: DiscrepancyFunction = field(compare=False)
    digest: str

    @classmethod
    def of(cls, function: DiscrepancyFunction, p: int) -> "UserDiscrepancy":
        moments = MeanAndCov(np.eye(p), np.zeros(p))
        with float64():
            program = jax.jit(lambda *both: cls(function, "")(*both)).lower(moments, moments)
        return cls(function, hashlib.sha256(program.as_text().encode()).hexdigest())

    def __call__(self, implied: MeanAndCov, sample: MeanAndCov) -> jax.Array:
        expected = (
            "A discrepancy must be a JAX function of (implied, sample), written with jax.numpy in "
            "place of numpy, that returns a number"
        )
        with user_code(expected):
            value = jnp.asarray(self.function(implied, sample), float)
        if value.shape:
            raise InputError(f"{expected}, but it gave an array of the shape {value.shape}.")
        return value

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"function": picklable(self.function)}


def ml_discrepancy(implied: ArrayLike, cov: ArrayLike) -> jax.Array:
    """The ML fit function, log|Sigma| + tr(S Sigma^-1) - log|S| - p.

    `implied` is Sigma and `cov` is S, both `(p, p)` and in any units. Each is read as its symmetric
    part, and the result is NaN unless both are positive definite.
    """
    with callers_float64():
        sigma, sample = (jnp.asarray(matrix, float) for matrix in (implied, cov))
        if sigma.shape != sample.shape or sigma.shape != sigma.shape[:1] * 2 or not sigma.size:
            raise InputError(
                f"implied and cov must be square matrices of one size, not of the shapes "
                f"{sigma.shape} and {sample.shape}. For a batch, use jax.vmap."
            )
        return _ml_discrepancy(sigma, sample)


@jax.jit
def _ml_discrepancy(sigma: jax.Array, sample: jax.Array) -> jax.Array:
    inverse, logdet = inverse_and_logdet((sigma + sigma.T) / 2)
    own_logdet = inverse_and_logdet((sample + sample.T) / 2)[1]
    return logdet + (inverse * sample).sum() - own_logdet - len(sigma)
