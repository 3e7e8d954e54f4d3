"""The maximum of one dataset's likelihood, by the quasi-Newton steps that SEMs take too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax

from jaxfa.core.mnlfa.likelihood import Dataset, People, block_deviance, over_blocks
from jaxfa.core.mnlfa.problem import at_places, spread
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.units import unmatched_terms
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics import quasi_newton
from jaxfa.core.numerics.quasi_newton import State

MAX_STEPS = 1500
# Of the gradient in standard units. One measured by the curvature would follow a vanishing
# variance until the likelihood had no digits left.
TOLERANCE = 2e-7


class MNLFATask(NamedTuple):
    point: Tensor
    mask: Tensor
    places: Tensor  # that the mask marks, padded
    inverse: Tensor  # of a rough Hessian by those places


class MNLFASettings(NamedTuple):
    offset: Tensor  # see `Dataset`
    max_steps: int  # the first only evaluates the start
    tolerance: float = TOLERANCE


class MNLFAEnd(NamedTuple):
    point: Tensor
    deviance: Tensor
    gradient: Tensor
    converged: Tensor


def dataset_of(shape: Shape, people: People, mask: Tensor, offset: Tensor) -> Dataset:
    return Dataset(people.origin, unmatched_terms(shape, mask), offset)


@dataclass(frozen=True)
class MeanDeviance:
    """The mean deviance at a point, followed by its gradient."""

    shape: Shape

    def __call__(self, people: People, point: Tensor, mask: Tensor, offset: Tensor) -> Tensor:
        data = dataset_of(self.shape, people, mask, offset)
        of_block = jax.value_and_grad(block_deviance, 1)
        value, gradient = over_blocks(
            lambda block: of_block(self.shape, point, block, data), people.blocks, people.n_blocks
        )
        return jax.numpy.append(value, gradient)


@dataclass(frozen=True)
class MNLFASolver:
    """BFGS on the mean deviance. It is `eager` if `deviance` takes and gives NumPy arrays."""

    deviance: Callable[[People, Tensor, Tensor, Tensor], Tensor]
    step_cells: int
    eager: bool = False

    branchless = False

    def init(
        self, data: tuple[People, MNLFATask], start: Tensor, settings: MNLFASettings
    ) -> tuple[tuple[People, MNLFATask], State]:
        task = data[1]
        state = quasi_newton.init(at_places(task.point, task.places))
        return data, state._replace(inverse=task.inverse)

    def step(self, state: State, data: tuple[People, MNLFATask], settings: MNLFASettings) -> State:
        xp, (people, task) = namespace(state.point), data

        def evaluate(packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            found = self.deviance(people, spread(packed, task.mask), task.mask, settings.offset)
            return found[0], at_places(found[1:], task.places), 1e-14 * (1 + xp.abs(found[0]))

        state = quasi_newton.step(state, evaluate, None, 0, settings.max_steps)
        flat = state.gradient @ state.gradient < settings.tolerance**2
        converged = xp.isfinite(state.value) & flat
        return state._replace(converged=converged, done=state.done | converged)

    def finish(
        self, state: State, data: tuple[People, MNLFATask], settings: MNLFASettings
    ) -> MNLFAEnd:
        point = spread(state.point, data[1].mask)
        return MNLFAEnd(point, state.value, state.gradient, state.converged)
