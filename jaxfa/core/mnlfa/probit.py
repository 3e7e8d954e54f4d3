"""The chance that normal variables lie between their edges, with its first two derivatives.

JAX's own derivatives evaluate the tails several times over, and take twice as long.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.core.namespace import Tensor
from jaxfa.core.numerics.normal import upper_tail

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


@jax.custom_jvp
def _log_and_hazards(below: Tensor, above: Tensor) -> Triple:
    """A hazard is the density at an edge over the chance between the two."""
    # Reflected into the upper tail, where the difference keeps its digits.
    sign = jnp.where(below + above < 0, -1, 1)
    # XLA does not repeat a division, so the tails stay out of the slow loop of the logarithm.
    inverse = 1 / (sign * (upper_tail(sign * below) - upper_tail(sign * above)) + 1e-100)
    # One logarithm serves all. The product overflows only at nodes that have no weight.
    log = -jnp.log(jnp.minimum(functools.reduce(jnp.multiply, inverse), 1e300))
    low, high = (jnp.exp(-(x**2) / 2) * inverse / np.sqrt(2 * np.pi) for x in (below, above))
    return log, low, high


@_log_and_hazards.defjvp
def _log_and_hazards_jvp(edges: Pair, changes: Pair) -> tuple[Triple, Triple]:
    _, low, high = found = _log_and_hazards(*edges)
    rise = high * changes[1] - low * changes[0]
    by_low, by_high = (-(rise + x * change) for x, change in zip(edges, changes, strict=True))
    return found, (rise.sum(0), low * by_low, high * by_high)


def log_chance_between(below: Tensor, above: Tensor) -> Tensor:
    """The log chance that standard normal variables all lie between their limits.

    They are independent, and run along the first axis.
    """
    return _log_and_hazards(below, above)[0]
