"""Extracts the factors of one dataset: one start, then a search only where it could matter."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core import search
from jaxfa.core.efa import closed_form, starts
from jaxfa.core.efa.discrepancy import Objective
from jaxfa.core.efa.scoring import ScoringSolver
from jaxfa.core.efa.solver import ExtractionEnd, ExtractionSettings, ExtractionSolver, Starting
from jaxfa.core.efa.starts import Pilot
from jaxfa.core.namespace import Tensor, choose, namespace, ranks
from jaxfa.core.numerics import lapack
from jaxfa.core.runner import FIRST, GUESS, Order, Runner, Shared, Solver
from jaxfa.core.screen import Screened
from jaxfa.core.status import Status

METHODS = ("ml", "minres", "ipf", *closed_form.METHODS)

_SAFE_FLOOR = 1e-3  # below this, the low-rank discrepancy loses too many digits on arbitrary axes
_EXACT = 1e-6  # a discrepancy that invites a try with fewer factors
_EMPTY = 1e-9


class Extraction(NamedTuple):
    """The numbers of a dataset that is not `solved` mean nothing."""

    loadings: Tensor  # (k, p), on uncorrelated factors that are turned in no particular way
    uniquenesses: Tensor
    value: Tensor  # of what the method minimises
    discrepancy: Tensor  # ML's, whatever the method
    status: Tensor
    solved: Tensor
    unfinished: Tensor  # the solver did not converge
    ranks_to_try: Tensor  # lower ones, from the highest down, that might fit exactly too


@functools.lru_cache(maxsize=32)
def _random_starts(p: int, count: int) -> Array:
    return np.random.default_rng(p).random((count, 2, p))


@dataclass(frozen=True)
class Extractor:
    method: str | Objective  # one of `METHODS`, or a user's own
    n_factors: int
    n_starts: search.Starts
    floor: float
    thorough: bool = False  # search even if one start seems enough
    # Compile for this many factors, so that extractions of different sizes share their code.
    width: int = 0

    def __call__(
        self, run: Runner, data: Screened, pilot: Pilot | Shared[Pilot] | None = None
    ) -> tuple[Extraction, search.Findings]:
        p, rank = data.cor.shape[-1], Shared(self.n_factors)
        if isinstance(self.method, str) and self.method in closed_form.METHODS:
            formula = closed_form.ClosedForm(self.method, self.solver.n_factors)
            end = run.map_heavy(formula, data.cor, rank, cells=p * p)
            findings = run.map(search.no_findings)
            return run.map(_better, end, end, findings, data, rank), findings

        pilot = pilot or Shared(Pilot.none(self.solver.n_factors, p))
        settings = self._settings(p)
        starting, order, findings = run.map(_first_start, pilot, data.status, rank)
        solver = self._usual_solver
        first = rerun = run.solve(self.scoring, (data.cor, starting), settings, order)
        if self.objective.own is not None:
            # The built-in discrepancy that is most like a user's has only brought it near.
            starting, order = run.map(_from_end, first, data.status, rank)
            first = rerun = run.solve(solver, (data.cor, starting), settings, order)
        if self.n_starts != 1:
            doubt = run.map(starts.doubt, first, data, pilot, self._policy)
            if not run.skips(doubt.searched, usual=True):
                starting, begun = run.map(
                    starts.plan, first, data, doubt, self._policy, where=doubt.searched
                )
                problem = data.cor, starting
                rerun, findings = search.carry_out(run, solver, problem, settings, begun)
        found = run.map(_better, first, rerun, findings, data, rank)
        for further in (self._finished, self._fewest_factors, self._to_the_floor):
            found = further(run, data, found)
        return found, findings

    @property
    def objective(self) -> Objective:
        return Objective(self.method == "ml") if isinstance(self.method, str) else self.method

    @property
    def safe_floor(self) -> float:
        return max(self.floor, _SAFE_FLOOR)

    @property
    def solver(self) -> ExtractionSolver:
        return ExtractionSolver(max(self.width, self.n_factors), self.objective)

    @property
    def scoring(self) -> ScoringSolver:
        return ScoringSolver(self.solver.n_factors, self.objective.likelihood)

    @property
    def _usual_solver(self) -> Solver:
        return self.scoring if self.objective.own is None else self.solver

    @property
    def _policy(self) -> Shared[starts.Policy]:
        fixed = None if self.n_starts == "auto" else self.n_starts
        length = search.table_length(self.n_starts)
        own, likelihood = self.objective.own is not None, self.objective.likelihood
        return Shared(starts.Policy(self.n_factors, fixed, self.thorough, own, length, likelihood))

    def _settings(self, p: int) -> ExtractionSettings:
        random = _random_starts(p, search.table_length(self.n_starts))
        return ExtractionSettings(self.safe_floor, search.TOLERANCE, random)

    def _finished(self, run: Runner, data: Screened, found: Extraction) -> Extraction:
        """Where scoring has not converged, go on with a line search."""
        if self.objective.own is not None or run.skips(found.unfinished):
            return found
        settings, rank = self._settings(data.cor.shape[-1]), Shared(self.n_factors)
        starting, order = run.map(_from_unfinished, found, rank)
        end = run.solve(self.solver, (data.cor, starting), settings, order)
        return run.update(_replaced, found, end, data, rank, where=order.n_starts)

    def _fewest_factors(self, run: Runner, data: Screened, found: Extraction) -> Extraction:
        """Where fewer factors fit exactly, the spare ones are arbitrary: make them zero."""
        if run.skips(found.ranks_to_try):
            return found
        settings, rank = self._settings(data.cor.shape[-1]), Shared(self.n_factors)

        def try_one_fewer(found: Extraction) -> Extraction:
            starting, order = run.map(_one_fewer, found)
            fewer = run.solve(self._usual_solver, (data.cor, starting), settings, order)
            return run.update(_if_as_good, found, fewer, data, rank, where=order.n_starts)

        return run.repeat(try_one_fewer, found, lambda found: found.ranks_to_try)

    def _to_the_floor(self, run: Runner, data: Screened, found: Extraction) -> Extraction:
        """Go on from `_SAFE_FLOOR` to a lower one, by stages."""
        settings, rank = self._settings(data.cor.shape[-1]), Shared(self.n_factors)
        while settings.floor > self.floor:
            starting, order = run.map(_from_the_bound, found, Shared(settings.floor), rank)
            if run.skips(order.n_starts):
                break
            settings = settings._replace(floor=max(settings.floor / 32, self.floor))
            lower = run.solve(self.solver, (data.cor, starting), settings, order)
            found = run.update(_replaced, found, lower, data, rank, where=order.n_starts)
        return found


def _first_start(
    pilot: Pilot, status: Tensor, rank: int
) -> tuple[Starting, Order, search.Findings]:
    start = namespace(status).where(pilot.exists, GUESS, FIRST)
    return Starting.at(pilot.point, rank), Order.of(start, status == 0), search.no_findings()


def _from_end(end: ExtractionEnd, status: Tensor, rank: int) -> tuple[Starting, Order]:
    return Starting.at(end.point, rank), Order.of(GUESS, status == 0)


def _better(
    first: ExtractionEnd, rerun: ExtractionEnd, findings: search.Findings, data: Screened, rank: int
) -> Extraction:
    end = choose(search.improves(rerun.value, first.value, findings), rerun, first)
    return _extraction(end, data, rank)


def _extraction(end: ExtractionEnd, data: Screened, rank: int) -> Extraction:
    xp = namespace(end.point)
    loadings, uniquenesses = end.point[:-1], end.point[-1]
    # Empty factors go last and become exact zeros, which rotation leaves alone.
    empty = (loadings**2).sum(1) < _EMPTY
    moved = (ranks(1 * empty) == np.arange(len(empty))[:, None]) & ~empty
    lacking = (~empty).sum() < rank
    status = xp.where(lacking, int(Status.EMPTY_FACTORS), int(Status.CONVERGED))
    status = xp.where(end.converged, status, int(Status.NOT_CONVERGED))
    status = xp.where(xp.isfinite(uniquenesses).all(), status, int(Status.NO_SOLUTION))
    status = xp.where(data.status == 0, status, data.status).astype(np.int8)
    solved, discrepancy = status < int(Status.NOT_FINITE), starts.misfit(end, data)
    return Extraction(
        (moved[..., None] * loadings).sum(1),
        uniquenesses,
        end.value,
        discrepancy,
        status,
        solved,
        status == int(Status.NOT_CONVERGED),
        _worth_trying(solved & (discrepancy < _EXACT), rank, data),
    )


def _worth_trying(exact: Tensor, rank: Tensor | int, data: Screened) -> Tensor:
    """No factors at all fit only a matrix without correlations."""
    hopeful = exact & ((rank > 1) | (-data.logdet < _EXACT))
    return namespace(exact).where(hopeful, rank, 0).astype(np.int32)


def _stacked(loadings: Tensor, uniquenesses: Tensor) -> Tensor:
    return namespace(loadings).concatenate([loadings, uniquenesses[None]])


def _from_unfinished(found: Extraction, rank: int) -> tuple[Starting, Order]:
    starting = Starting.at(_stacked(found.loadings, found.uniquenesses), rank)
    return starting, Order.of(GUESS, found.unfinished)


def _one_fewer(found: Extraction) -> tuple[Starting, Order]:
    starting = Starting.at(_stacked(found.loadings, found.uniquenesses), found.ranks_to_try - 1)
    return starting, Order.of(FIRST, found.ranks_to_try > 0)


def _if_as_good(found: Extraction, fewer: ExtractionEnd, data: Screened, rank: int) -> Extraction:
    excess = fewer.value - found.value
    best = choose((excess < 1e-11) & fewer.converged, _extraction(fewer, data, rank), found)
    return best._replace(ranks_to_try=_worth_trying(excess < _EXACT, found.ranks_to_try - 1, data))


def _from_the_bound(found: Extraction, floor: float, rank: int) -> tuple[Starting, Order]:
    """A start from a solution that has a uniqueness at its floor.

    It is on axes that keep huge and small terms apart.
    """
    loadings, uniquenesses = found.loadings, found.uniquenesses
    axes = lapack.eigh(loadings / uniquenesses @ loadings.T)[1][::-1]
    held = found.solved & (uniquenesses.min() <= floor)
    return Starting.at(_stacked(axes @ loadings, uniquenesses), rank), Order.of(GUESS, held)


def _replaced(_: Extraction, end: ExtractionEnd, data: Screened, rank: int) -> Extraction:
    return _extraction(end, data, rank)
