"""The observed information of a solution, and the errors and score tests that follow from it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.mnlfa.likelihood import Block, People, block_deviance, over_blocks
from jaxfa.core.mnlfa.problem import MNLFAEstimate, MNLFAProblem, at_places
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.solver import dataset_of
from jaxfa.core.mnlfa.units import Units, natural
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, places_of
from jaxfa.core.status import Status

# The share of a parameter's information that the others must leave. It is far above rounding
# error, since the information is singular only at the exact solution.
SINGULAR = 1e-6
_VANISHED = 1e-5  # the information on a residual variance that has gone to zero
_IMAGINARY = 1e-30


@dataclass(frozen=True)
class Curvature:
    """Half the gradient of the mean deviance, as a row above half its Hessian.

    Both are by the parameters at some padded `places`.
    """

    shape: Shape

    def __call__(self, people: People, point: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        data = dataset_of(self.shape, people, mask, jnp.zeros(self.shape.n_factors))

        def of_block(block: Block) -> Tensor:
            half = jax.grad(lambda at: block_deviance(self.shape, at, block, data) / 2)
            gradient, change = jax.linearize(half, point)

            def add(turn: Index, rows: jax.Array) -> jax.Array:
                return rows.at[turn].set(change(1.0 * (np.arange(len(point)) == places[turn])))

            count = jnp.sum(places < len(point))
            return jnp.vstack(
                [gradient, for_loop(count, add, jnp.zeros((len(places), len(point))))]
            )

        return at_places(over_blocks(of_block, people.blocks, people.n_blocks), places)


def free_places(problem: MNLFAProblem) -> Tensor:
    return places_of(problem.mask)[: problem.width]


def is_held(information: Tensor) -> Tensor:
    """Padding, and a residual variance that has gone to zero."""
    return diagonal(information) <= _VANISHED


def inverse_of(information: Tensor) -> Tensor:
    """Inverts the information; NaN unless the parameters are identified."""
    inverse = inference.inverse_information(information, is_held(information))
    identified = (diagonal(inverse) * diagonal(information) < 1 / SINGULAR).all()
    return namespace(inverse).where(identified, inverse, np.nan)


def natural_slopes(estimate: MNLFAEstimate, problem: MNLFAProblem, places: Tensor) -> Tensor:
    """The derivatives of `natural` at these places, by the standardised point at the same."""
    point, units = estimate.point, Units.of(estimate._asdict())
    directions = 1.0 * (places[:, None] == np.arange(len(point)))

    def reported(at: Tensor) -> Tensor:
        return at_places(natural(problem.shape, problem.mask, at, units), places)

    if isinstance(point, np.ndarray):  # as exact, and a single fit need not compile it
        return reported(point + 1j * _IMAGINARY * directions).imag.T / _IMAGINARY
    return jax.vmap(lambda along: jax.jvp(reported, (point,), (along,))[1])(directions).T


def with_errors(estimate: MNLFAEstimate, curvature: Tensor, problem: MNLFAProblem) -> MNLFAEstimate:
    xp, information = namespace(curvature), curvature[1:]
    vcov = inverse_of(information) / estimate.n_obs
    se = inference.delta_errors(natural_slopes(estimate, problem, free_places(problem)), vcov)
    converged = estimate.status == int(Status.CONVERGED)
    singular = converged & xp.isnan(vcov).any()
    return estimate._replace(
        se=xp.where(converged & ~is_held(information), se, np.nan),
        status=xp.where(singular, np.int8(Status.NOT_IDENTIFIED), estimate.status),
    )


def score_tests(
    estimate: MNLFAEstimate, curvature: Tensor, absent: Tensor, problem: MNLFAProblem
) -> dict[str, Tensor]:
    """The modification index and expected change of each `absent` parameter.

    `curvature` is by the free places and then the `absent` ones.
    """
    xp, total = namespace(curvature), curvature * estimate.n_obs
    size = curvature.shape[1] - len(absent)
    own, inverse = diagonal(total[1:])[size:], inverse_of(curvature[1 : size + 1, :size])
    mi, change = inference.score_tests(
        -total[0, size:], own, total[size + 1 :, :size], inverse / estimate.n_obs
    )
    # What is left of an effect's information is its score over its change.
    valid = (estimate.status == int(Status.CONVERGED)) & (mi > 1e-4 * xp.abs(own) * change**2)
    scale = diagonal(natural_slopes(estimate, problem, absent))
    return {"mi": xp.where(valid, mi, np.nan), "epc": xp.where(valid, change * scale, np.nan)}
