"""Rotates one matrix of loadings: the first start, the search where needed, order and signs."""

import functools
from dataclasses import field
from typing import NamedTuple

import jax
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, user_code
from jaxfa.core import search
from jaxfa.core.namespace import STATIC, Tensor, choose, namespace, pytree
from jaxfa.core.precision import float64
from jaxfa.core.rotation import align
from jaxfa.core.rotation.criteria import SMOOTH, Function, UserFunction
from jaxfa.core.rotation.options import Rotation
from jaxfa.core.rotation.solver import RotationEnd, RotationSettings, RotationSolver
from jaxfa.core.runner import FIRST, Order, Runner, Shared
from jaxfa.core.status import Status

# bench/optima.py measures what these rules miss. See `RotationEnd` for the two measures.
_CLEAR_STRUCTURE, _BALANCED = 0.3, 0.25


class RotatedLoadings(NamedTuple):
    """The result of `core.rotate`, as a named tuple of JAX arrays.

    Attributes:
        loadings, factor_correlation, rotation_matrix, criterion, status: As in `Rotated`.
    """

    loadings: Tensor
    factor_correlation: Tensor
    rotation_matrix: Tensor
    criterion: Tensor  # NaN for promax and for one factor, which minimise nothing
    status: Tensor


@pytree
class _Rules:
    budget: search.Budget
    trusts_clear_structure: bool
    # Random starts would spread the real factors over empty ones, so these must not be empty.
    needed_factors: Tensor
    length: int = field(metadata=STATIC)


@functools.lru_cache(maxsize=32)
def _random_rotations(k: int, count: int, width: int) -> Array:
    """Orthogonal matrices that turn the first `k` of `width` factors, and leave the others."""
    q, r = np.linalg.qr(np.random.default_rng(k).standard_normal((count, k, k)))
    turns = np.tile(np.eye(width), (count, 1, 1))
    turns[:, :k, :k] = q * np.sign(r.diagonal(axis1=1, axis2=2))[:, None, :]
    return turns


class Rotator:
    """A `Rotation` made ready for `p` variables and `k` factors.

    With `rank`, the factors past that number are empty and stay so, and solutions of different
    sizes share their compiled code.
    """

    def __init__(self, rotation: Rotation, p: int, k: int, rank: int | None = None) -> None:
        self.rotation, self.shape, rank = rotation, (k, p), rank or k
        promax = rotation.definition.option == "power"
        if rotation.criterion == "bifactor" and k == 2:
            raise InputError(
                "Bifactor rotation needs at least 3 factors: with a single group factor, every "
                "rotation satisfies it. Use more factors, or another criterion."
            )
        function = rotation.definition.function
        if isinstance(function, UserFunction):
            function = _inspect(function, rotation.name, p, k)
        self.solver = RotationSolver(function, bool(rotation.oblique) and not promax, promax)
        length = search.table_length(rotation.n_starts)
        self.settings = RotationSettings(
            rotation.parameter(p, k),
            bool(rotation.normalize),
            rotation.power or 1.0,
            bool(rotation.normalize_target),
            rotation.criterion == "promax-psych",
            search.TOLERANCE,
            _random_rotations(rank, length, k),
        )
        self.freedom = _freedom(rotation, function, p, k)
        budget = rotation.definition.starts
        if rotation.n_starts != "auto":
            budget = search.Budget.exactly(rotation.n_starts)
        needed = np.arange(k) < (rank if rotation.target is None else 0)
        self._rules = Shared(_Rules(budget, budget is SMOOTH, needed, length))

    def __call__(self, run: Runner, unrotated: Tensor, usable: Tensor) -> RotatedLoadings:
        """Rotates `(k, p)` loadings. Those that are not `usable` get NaN."""
        freedom = Shared(self.freedom)
        if self.shape[0] == 1:
            wanted = np.nan_to_num(self.settings.parameter) * (self.rotation.target is not None)
            return run.map(_reflected, unrotated, usable, Shared(wanted), freedom)
        ends = self.ends(run, unrotated, usable)
        return run.map(_better, *ends, unrotated, usable, Shared(self.solver.promax), freedom)

    def ends(
        self, run: Runner, unrotated: Tensor, usable: Tensor
    ) -> tuple[RotationEnd, RotationEnd, search.Findings]:
        """The ends of the first start and of the search's winner, and which of them holds."""
        order, findings = run.map(_first_start, usable)
        first = run.solve(self.solver, unrotated, self.settings, order)
        if self.rotation.n_starts != 1:
            searched = run.map(_in_doubt, first, unrotated, usable, self._rules)
            if not run.skips(searched, usual=True):
                begun = run.map(_begin, first, self._rules, where=searched)
                return first, *search.carry_out(run, self.solver, unrotated, self.settings, begun)
        return first, first, findings


_named_rotator = functools.lru_cache(maxsize=64)(Rotator)


def rotator_for(rotation: Rotation, p: int, k: int, rank: int | None = None) -> Rotator:
    """A user's criterion is inspected afresh each time, since its globals may have changed."""
    build = _named_rotator if isinstance(rotation.criterion, str) else Rotator
    return build(rotation, p, k, rank)


def as_solved(loadings: Tensor) -> tuple[Tensor, Tensor]:
    """A user's `(p, k)` loadings as the two arguments of a `Rotator`."""
    return loadings.T, namespace(loadings).isfinite(loadings).all()


def _first_start(usable: Tensor) -> tuple[Order, search.Findings]:
    return Order.of(FIRST, usable), search.no_findings()


def _in_doubt(first: RotationEnd, unrotated: Tensor, usable: Tensor, rules: _Rules) -> Tensor:
    clear = (first.complexity < _CLEAR_STRUCTURE) & (first.balance > _BALANCED)
    settled = rules.trusts_clear_structure & clear & (first.value < np.inf)
    return usable & ~settled & ~(rules.needed_factors & (unrotated == 0).all(1)).any()


def _begin(first: RotationEnd, rules: _Rules) -> search.Search:
    return search.begin(first.value, rules.budget, rules.length)


def winning(first: RotationEnd, rerun: RotationEnd, findings: search.Findings) -> RotationEnd:
    return choose(search.improves(rerun.value, first.value, findings), rerun, first)


def _better(
    first: RotationEnd,
    rerun: RotationEnd,
    findings: search.Findings,
    unrotated: Tensor,
    usable: Tensor,
    promax: bool,
    freedom: align.Freedom,
) -> RotatedLoadings:
    return concluded(winning(first, rerun, findings), unrotated, usable, promax, freedom)


def concluded(
    end: RotationEnd, unrotated: Tensor, usable: Tensor, promax: bool, freedom: align.Freedom
) -> RotatedLoadings:
    xp = namespace(end.turn)
    status = xp.where(end.value < np.inf, int(Status.CONVERGED), int(Status.ROTATION_NOT_CONVERGED))
    status = xp.where(end.collapsed, int(Status.FACTORS_COLLAPSED), status)
    phi = xp.where(np.eye(len(end.phi), dtype=bool), 1, (end.phi + end.phi.T) / 2)
    criterion = xp.where(promax, np.nan, end.criterion)
    found = RotatedLoadings((end.turn @ unrotated).T, phi, end.turn.T, criterion, status)
    return _in_order(found, usable, freedom)


def _reflected(
    unrotated: Tensor, usable: Tensor, wanted: Tensor, freedom: align.Freedom
) -> RotatedLoadings:
    """One factor has nothing to turn against, but a target can still ask for its reflection."""
    xp = namespace(unrotated)
    turn = xp.where((unrotated * wanted).sum(keepdims=True) < 0, -1.0, 1.0)
    found = RotatedLoadings(unrotated.T * turn, turn**2, turn, xp.array(np.nan), xp.array(0))
    return _in_order(found, usable, freedom)


def _in_order(found: RotatedLoadings, usable: Tensor, freedom: align.Freedom) -> RotatedLoadings:
    xp = namespace(found.loadings)
    turn = align.conventional(found.loadings, found.factor_correlation, freedom)
    turn = xp.where(usable, turn, np.nan)
    return RotatedLoadings(
        *align.turned(found.loadings, found.factor_correlation, turn),
        found.rotation_matrix @ turn,
        xp.where(usable, found.criterion, np.nan),
        xp.where(usable, found.status, int(Status.NOT_FINITE)).astype(np.int8),
    )


def _inspect(criterion: UserFunction, name: str, p: int, k: int) -> UserFunction:
    expectation = (
        f"The criterion {name} must be a differentiable JAX function from a ({p}, "
        f"{k}) matrix to one number"
    )
    with user_code(expectation), float64():
        with_gradient = jax.jit(jax.value_and_grad(lambda rows: criterion(rows, None)))
        return UserFunction(criterion.function, with_gradient.lower(np.zeros((k, p))).as_text())


def _freedom(rotation: Rotation, function: Function, p: int, k: int) -> align.Freedom:
    if isinstance(function, UserFunction):
        return _probe(function, p, k)
    if rotation.target is not None:
        signed = np.nan_to_num(rotation.parameter(p, k)).any(axis=1)
        return align.Freedom(np.zeros(k, bool), np.asarray(~signed))
    first_movable = 1 if rotation.criterion == "bifactor" else 0
    return align.Freedom(np.arange(k) >= first_movable, np.ones(k, bool))


@functools.lru_cache(maxsize=64)
def _probe(criterion: UserFunction, p: int, k: int) -> align.Freedom:
    """Find the swaps and reflections that a user's criterion cannot tell apart."""
    loadings = np.random.default_rng(0).uniform(-0.7, 0.7, (k, p)) / np.sqrt(k)
    pairs = list(zip(*np.triu_indices(k, 1), strict=True))
    trials = [loadings, *(loadings * (1 - 2 * row[:, None]) for row in np.eye(k))]
    for a, b in pairs:
        trials.append(loadings.copy())
        trials[-1][[a, b]] = loadings[[b, a]]
    with float64(), jax.ensure_compile_time_eval():
        values = np.asarray(jax.lax.map(lambda rows: criterion(rows, None), np.stack(trials)))
    same = np.isclose(values[1:], values[0], rtol=1e-9, atol=0, equal_nan=True)
    swaps = np.eye(k, dtype=bool)
    for (a, b), allowed in zip(pairs, same[k:], strict=True):
        swaps[a, b] = swaps[b, a] = allowed
    largest = swaps[swaps.sum(axis=1).argmax()]  # the largest set of interchangeable factors
    return align.Freedom(largest, same[:k])
