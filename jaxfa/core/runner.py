"""How an analysis of one dataset is written, so that it can also run on a million.

An analysis is a chain of stages: plain functions of one dataset, and solvers. It hands each stage
to a `Runner`, and passes what comes back to later stages without computing on it. The runner
decides whether a value stands for one dataset or a whole chunk, and where it lives.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from jaxfa.core.namespace import T, Tensor, namespace, pytree

FIRST = 0  # the start that a solver derives from its data; later numbers are for the search
GUESS = -1  # the start at a point that the caller supplies
MOST_IN_ORDER = 32


# The data, settings, constants, state or end of one solver. Drivers pass these along unread.
SolverTree = Any
Eager = bool | Literal["at first"]


class Solver(Protocol):
    """An iteration for one dataset. Instances are hashable and key the compiled code.

    One whose attribute `eager` is true also runs in NumPy, which spares a single fit compiling it.
    If it is `"at first"`, single fits turn to compiled code once there have been many of them.
    """

    def init(
        self, data: SolverTree, start: Tensor, settings: SolverTree
    ) -> tuple[SolverTree, SolverTree]:
        """The constants of the problem, and a state whose `done` field is false."""

    def step(self, state: SolverTree, constants: SolverTree, settings: SolverTree) -> SolverTree:
        """The next state. It must set `done` within a bounded number of steps."""

    def finish(self, state: SolverTree, constants: SolverTree, settings: SolverTree) -> SolverTree:
        """The end of a run, as a pytree. A search ranks ends by their field `value`."""


@runtime_checkable
class RoundSolver(Solver, Protocol):
    """Runs in rounds: one costly renewal, then a fixed number of cheap steps."""

    round_length: int

    def renew(
        self, state: SolverTree, constants: SolverTree, settings: SolverTree
    ) -> SolverTree: ...


class Order(NamedTuple):
    """The starts that a dataset asks of a solver: up to `MOST_IN_ORDER` consecutive numbers."""

    start: Tensor
    n_starts: Tensor

    @classmethod
    def of(cls, start: Tensor | int, n_starts: Tensor) -> "Order":
        xp = namespace(start, n_starts)
        return cls(xp.asarray(start, np.int32), xp.asarray(n_starts, np.int32))


@pytree
class Shared(Generic[T]):
    """Marks an argument of a stage that is the same for every dataset."""

    value: T


class Runner(Protocol):
    def map(self, stage: Callable[..., T], *arguments: object, where: Tensor | None = None) -> T:
        """`stage(*arguments)`, in NumPy or JAX. The result is zeros unless `where` is nonzero."""

    def map_heavy(
        self, stage: Callable[..., T], *arguments: object, cells: int, like: Solver | None = None
    ) -> T:
        """As `map`, for a stage that takes much of the time and holds `cells` numbers at once.

        One that is `like` a step of some solver runs in that solver's layout.
        """

    def map_compiled(self, stage: Callable[..., T], *arguments: object, cells: int = 1) -> T:
        """As `map`, for a stage that needs JAX and holds `cells` numbers at a time."""

    def update(self, stage: Callable[..., T], state: T, *arguments: object, where: Tensor) -> T:
        """`stage(state, *arguments)` if `where` is nonzero, or else `state`, which is spent."""

    def solve(self, solver: Solver, data: object, settings: object, order: Order) -> SolverTree:
        """The end of the order's one start, from `Solver.finish`; zeros if it has none."""

    def scout(self, solver: Solver, data: object, settings: object, order: Order) -> Tensor:
        """`(MOST_IN_ORDER,)`: the `value` at the end of each of the order's starts."""

    def skips(self, needed: Tensor, usual: bool = False) -> bool:
        """Whether to leave out some stages, which change nothing unless `needed` is nonzero.

        Stages that many batches need are `usual`. Spare cores compile those with the first batch.
        """

    def repeat(self, stages: Callable[[T], T], state: T, needed: Callable[[T], Tensor]) -> T:
        """Apply `stages` while the field `needed(state)` is nonzero; perhaps once if it is not."""


def unshared(arguments: tuple[object, ...]) -> list[object]:
    return [one.value if isinstance(one, Shared) else one for one in arguments]


@dataclass(frozen=True)
class WithUserCode(Generic[T]):
    """Marks a stage with a user's JAX function inside: see `Worker.suiting`."""

    stage: Callable[..., T]
    sequential = True

    def __call__(self, *arguments: object) -> T:
        return self.stage(*arguments)


def run_in_numpy(
    solver: Solver, data: object, starts: Iterable[Tensor], settings: object
) -> list[SolverTree]:
    """The ends of some runs of an `eager` solver.

    NumPy spends most of a small step on its calls. So if the solver has a method `together`, which
    stacks the constants of several runs or gives `None`, those take their steps as one.
    """
    runs = [solver.init(data, start, settings) for start in starts]
    together = getattr(solver, "together", lambda _: None)
    at_once = len(runs) if together([runs[0][0]]) is not None else 1
    length, ends = getattr(solver, "round_length", 0), {}
    for first in range(0, len(runs), at_once):
        steps, running = 0, dict(list(enumerate(runs))[first : first + at_once])
        while running:
            constants, states = map(list, zip(*running.values(), strict=True))
            stacked = len(running) > 1
            state = (
                type(states[0])(*map(np.stack, zip(*states, strict=True))) if stacked else states[0]
            )
            shared = together(constants) if stacked else constants[0]
            while not state.done.any():
                # A renewal counts as a turn of its own, since it may end a run.
                renews = length and not steps % (length + 1)
                advance = cast(RoundSolver, solver).renew if renews else solver.step
                state, steps = advance(state, shared, settings), steps + 1
            states = list(map(type(state)._make, zip(*state, strict=True))) if stacked else [state]
            running = dict(zip(running, zip(constants, states, strict=True), strict=True))
            for number in [number for number, (_, own) in running.items() if own.done]:
                ends[number] = solver.finish(*running.pop(number)[::-1], settings)
    return [ends[number] for number in range(len(runs))]
