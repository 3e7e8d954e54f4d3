"""The whole analysis of one sample: its solution on ever finer grids, its signs, and its errors."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.core.mnlfa import errors
from jaxfa.core.mnlfa.bounds import is_admissible
from jaxfa.core.mnlfa.grid import finer_grids, half_steps, is_ridge
from jaxfa.core.mnlfa.likelihood import People
from jaxfa.core.mnlfa.problem import MNLFAEstimate, MNLFAProblem
from jaxfa.core.mnlfa.sample import MNLFASample
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.solver import (
    MAX_STEPS,
    TOLERANCE,
    MNLFAEnd,
    MNLFASettings,
    MNLFASolver,
    MNLFATask,
)
from jaxfa.core.mnlfa.starts import Starts, rough_hessian
from jaxfa.core.mnlfa.units import Units, natural, reflected
from jaxfa.core.namespace import T, Tensor, choose, namespace, pick, places_of, pytree
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.runner import FIRST, Order, Runner, Shared
from jaxfa.core.status import Status
from jaxfa.core.summaries import Readout, Uncertainty, wald_limits

# What half a step of the grid may change in the mean deviance, and in the length of its gradient.
# Estimates are then good to about 1e-4.
_VALUE_HOLDS, _GRADIENT_HOLDS = 2e-6, 1e-4
_ANOTHER_OPTIMUM = 1e-5  # a fall in the mean deviance that no change of grid could explain


class MNLFALead(NamedTuple):
    """What a reference fit gives other datasets."""

    point: Tensor  # that signs follow
    grid: Tensor
    resampled: Tensor  # whether they start there


class Attempt(NamedTuple):
    """One model's solution for one dataset, as far as it has come."""

    wanted: Tensor
    mask: Tensor
    point: Tensor
    start: Tensor  # to go back to from an unsound point
    grid: Tensor
    deviance: Tensor
    converged: Tensor
    too_coarse: Tensor

    @classmethod
    def of(cls, wanted: Tensor, mask: Tensor, start: Tensor, grid: Tensor) -> "Attempt":
        xp = namespace(wanted, mask, start)
        start, no = xp.where(mask, start, 0), xp.zeros((), bool)
        return cls(wanted, mask, start, start, xp.asarray(grid, np.int8), xp.zeros(()), no, no)


@dataclass(frozen=True)
class MNLFAProgram:
    problem: MNLFAProblem
    grids: tuple[Shape, ...]
    solver: Callable[[Shape], MNLFASolver]
    usual: int | None  # the grid that is run without asking whether any dataset needs it

    def solved(
        self, run: Runner, sample: MNLFASample, attempt: Attempt, tolerance: float = TOLERANCE
    ) -> Attempt:
        problem, finer = Shared(self.problem), Shared(finer_grids(self.grids))
        for grid, shape in enumerate(self.grids):
            if (due := self._due(run, grid, attempt.wanted, attempt.grid)) is None:
                continue
            task, order = run.map(_task, attempt, sample.findings.gram, due, problem)
            solver = self.solver(shape)
            settings = MNLFASettings(np.zeros(shape.n_factors), MAX_STEPS, tolerance)
            end, moved = run.solve(solver, (sample.people, task), settings, order), []
            if len(self.grids) > 1:
                there = sample.people, task._replace(point=run.map(_point, end))
                moved = [
                    run.solve(solver, there, MNLFASettings(by, 1), order)
                    for by in half_steps(shape)
                ]
            attempt = run.map(_reviewed, attempt, due, end, moved, finer, problem)
        return attempt

    def searched(
        self, run: Runner, sample: MNLFASample, attempt: Attempt, tolerance: float = TOLERANCE
    ) -> Attempt:
        """The better of this attempt and, where the fit is in doubt, one from the second start."""
        first = self.solved(run, sample, attempt, tolerance)
        second = run.map(_from_second_start, first, sample.starts)
        if run.skips(second.wanted):
            return first
        second = self.solved(run, sample, second, tolerance)
        return run.map(_better, first, second, Shared(self.problem))

    def _due(self, run: Runner, grid: int, wanted: Tensor, own: Tensor) -> Tensor | None:
        """Whether each dataset is on this grid; `None` if the grid can be left out."""
        if grid < (self.usual or 0):
            return None
        due = run.map(_is_due, wanted, own, Shared(grid))
        return due if grid == self.usual or not run.skips(due) else None

    def estimate(
        self, run: Runner, sample: MNLFASample, lead: MNLFALead | Shared[MNLFALead] | None
    ) -> MNLFAEstimate:
        problem, brief = Shared(self.problem), without_people(sample)
        attempt = self.searched(run, sample, run.map(_opening, brief, lead, problem))
        return run.map(_estimate, attempt, brief, lead, problem)

    def on_own_grid(
        self,
        run: Runner,
        stage: Callable[[Shape], Callable[..., T]],
        people: People,
        estimate: MNLFAEstimate,
        *arguments: object,
    ) -> T | None:
        """`stage(shape)(people, point, mask, *arguments)` of each converged dataset.

        Others count as having no people. `None` if there is no need to run it.
        """
        found, wanted = None, run.map(_has_solution, estimate.status)
        for grid, shape in enumerate(self.grids):
            if (due := self._due(run, grid, wanted, estimate.grid)) is None:
                continue
            some = people._replace(n_blocks=run.map(_only, people.n_blocks, due))
            inputs = some, estimate.point, Shared(self.problem.mask), *arguments
            own = run.map_compiled(stage(shape), *inputs, cells=4 * self.solver(shape).step_cells)
            found = own if found is None else run.map(choose, due, own, found)
        return found

    def curvature(
        self, run: Runner, sample: MNLFASample, estimate: MNLFAEstimate, places: Tensor
    ) -> Tensor | Shared[Tensor]:
        found = self.on_own_grid(run, errors.Curvature, sample.people, estimate, Shared(places))
        return Shared(np.zeros((len(places) + 1, len(places)))) if found is None else found

    def inferred(self, run: Runner, sample: MNLFASample, estimate: MNLFAEstimate) -> MNLFAEstimate:
        curvature = self.curvature(run, sample, estimate, errors.free_places(self.problem))
        return run.map(errors.with_errors, estimate, curvature, Shared(self.problem))


def without_people(sample: MNLFASample) -> MNLFASample:
    """Drops the rows, so that a stage that reads none need not compile again for another N."""
    return sample._replace(people=None, others=None)  # type: ignore[arg-type]


def _opening(sample: MNLFASample, lead: MNLFALead | None, problem: MNLFAProblem) -> Attempt:
    start: tuple[Tensor, Tensor] = sample.starts.first, np.zeros((), np.int8)
    if lead is not None:
        start = choose(lead.resampled, (lead.point, lead.grid), start)
    return Attempt.of(sample.status == 0, problem.mask, *start)


def _from_second_start(first: Attempt, starts: Starts) -> Attempt:
    return Attempt.of(first.wanted & starts.needs_second, first.mask, starts.second, first.grid)


def _better(first: Attempt, second: Attempt, problem: MNLFAProblem) -> Attempt:
    sound = second.wanted & second.converged & is_admissible(problem.shape, second.point)
    lower = second.deviance < first.deviance - _ANOTHER_OPTIMUM
    return choose(sound & (lower | ~first.converged), second, first)


def _is_due(wanted: Tensor, grid: Tensor, turn: Tensor) -> Tensor:
    return wanted & (grid == turn)


def _has_solution(status: Tensor) -> Tensor:
    return (status == int(Status.CONVERGED)) | (status == int(Status.NOT_IDENTIFIED))


def _only(count: Tensor, due: Tensor) -> Tensor:
    return namespace(count).where(due, count, 0)


def _point(end: MNLFAEnd) -> Tensor:
    return end.point


def _task(
    attempt: Attempt, gram: Tensor, due: Tensor, problem: MNLFAProblem
) -> tuple[MNLFATask, Order]:
    places = places_of(attempt.mask)[: problem.width]
    inverse = inverse_and_pivots(rough_hessian(problem.shape, attempt.point, gram, places))[0]
    return MNLFATask(attempt.point, attempt.mask, places, inverse), Order.of(FIRST, due)


def _reviewed(
    attempt: Attempt,
    due: Tensor,
    end: MNLFAEnd,
    moved: list[MNLFAEnd],
    finer: Tensor,
    problem: MNLFAProblem,
) -> Attempt:
    """Judges whether a run's grid was fine enough.

    `moved` are the evaluations of the end on the grid's `half_steps`.
    """
    xp = namespace(end.point)
    holds = xp.ones((), bool)
    for other in moved:
        holds &= xp.abs(other.deviance - end.deviance) < _VALUE_HOLDS
        holds &= xp.linalg.norm(other.gradient - end.gradient) < _GRADIENT_HOLDS
    sound = end.converged & is_admissible(problem.shape, end.point)
    # A failure on the first grid may be the grid's fault. On a finer one it is reported.
    rough = ~holds & (sound | (attempt.grid == 0))
    ridge, options = is_ridge(problem.shape, end.point), pick(finer, attempt.grid, 0)
    following = xp.where(ridge, options[1], options[0])
    goes_on = rough & (following >= 0)
    reached = attempt._replace(
        point=xp.where(goes_on & ~sound, attempt.start, end.point),
        grid=xp.where(goes_on, following, attempt.grid),
        deviance=end.deviance,
        converged=end.converged & ~rough,
        too_coarse=rough & ~goes_on,
    )
    return choose(due, reached, attempt)


def _estimate(
    attempt: Attempt, sample: MNLFASample, lead: MNLFALead | None, problem: MNLFAProblem
) -> MNLFAEstimate:
    xp, shape, n_obs = namespace(attempt.point), problem.shape, sample.findings.n_obs
    loadings = shape.parts(attempt.point).loading[:, 0]
    wanted = 1 if lead is None else shape.parts(lead.point).loading[:, 0]
    agreement = (loadings * wanted) @ np.eye(shape.n_factors)[shape.factor_of]
    point = reflected(shape, attempt.point, xp.where(agreement < 0, -1, 1))
    numbers = point, *sample.units, n_obs * (attempt.deviance + sample.constant), sample.fingerprint
    status = xp.where(attempt.converged, int(Status.CONVERGED), int(Status.NOT_CONVERGED))
    status = xp.where(attempt.wanted, status, sample.status).astype(np.int8)
    known = (xp.where(attempt.wanted, part, np.nan) for part in numbers)
    return MNLFAEstimate._make([*known, n_obs, status, attempt.grid, attempt.too_coarse, None])


EVENTS = ["inadmissible"]


@pytree
class MNLFAReader:
    """What experiments read of an estimate."""

    problem: MNLFAProblem
    free: Tensor  # in the order of reports

    def __call__(self, estimate: MNLFAEstimate) -> Readout:
        shape, units = self.problem.shape, Units.of(estimate._asdict())
        values = pick(natural(shape, self.problem.mask, estimate.point, units), self.free)
        events = 1.0 * ~is_admissible(shape, estimate.point)[None]
        return Readout(OrderedDict(estimates=values), events, estimate.status)

    def errors(self, se: Tensor) -> Tensor:
        """The errors of the listed parameters, from `MNLFAEstimate.se` with any leading axes."""
        return pick(se, pick(self.problem.mask.cumsum() - 1, self.free))

    def wald(self, estimate: MNLFAEstimate, z: float, positions: Tensor) -> Uncertainty:
        assert estimate.se is not None
        values = self(estimate).fields["estimates"]
        return wald_limits(values, self.errors(estimate.se), z, positions)
