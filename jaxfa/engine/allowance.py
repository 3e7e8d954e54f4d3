"""Decides when single fits should leave NumPy for compiled code.

A solver takes about a second to compile, and its steps then run tens of times faster. So each
solver and shape may take about a second's worth of steps in NumPy. The allowance is counted in
steps and not in time, so a program does the same on every run.
"""

import collections

import jax

from jaxfa.core.runner import Solver, SolverTree

STEPS_IN_NUMPY = 15_000
# Each call costs this many steps too: a program that has made thirty fits of one shape is in a
# loop, and will probably make many more.
_STEPS_A_CALL = 500

spent: collections.Counter[tuple[object, ...]] = collections.Counter()


class AllowanceSpentError(Exception):
    """The runs must be made by compiled code."""


class Metered:
    """A solver for one call in NumPy. It raises once the allowance for these data is spent."""

    def __init__(self, solver: Solver, data: object) -> None:
        self.init, self.finish, self._step = solver.init, solver.finish, solver.step
        self._key = solver, *(leaf.shape for leaf in jax.tree.leaves(data))
        self._spend(_STEPS_A_CALL)

    def step(self, state: SolverTree, constants: SolverTree, settings: SolverTree) -> SolverTree:
        self._spend(1)
        return self._step(state, constants, settings)

    def _spend(self, steps: int) -> None:
        spent[self._key] += steps
        if spent[self._key] > STEPS_IN_NUMPY:
            raise AllowanceSpentError
