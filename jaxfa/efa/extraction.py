"""Extracts the factors of a chunk: one start, then a search only where it could matter."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.data.screen import Screened
from jaxfa.efa import closed_form, indices
from jaxfa.efa.solver import ExtractionSolver, Settings
from jaxfa.engine import search
from jaxfa.engine.status import Status
from jaxfa.engine.worker import Worker, fetch

METHODS = ("ml", "minres", "ipf", *closed_form.METHODS)

# bench/optima.py measures what these rules miss.
_STRONG, _CLEAR = 1.0, 0.5  # the weakest factor, in multiples of what sampling error alone gives
_PLAUSIBLE_FIT = 3.5  # standard deviations of chi-square above its mean
_FEW_STARTS, _MANY_STARTS, _STARTS_PER_RIVAL = 8, 15, 10
_THOROUGH_STARTS = 64

_SAFE_FLOOR = 1e-3  # below this, the low-rank discrepancy loses too many digits on arbitrary axes
_EXACT = 1e-6  # a discrepancy that invites a try with fewer factors
_EMPTY = 1e-9


class Pilot(NamedTuple):
    """What a thorough search of the full sample tells its resamples."""

    point: Array
    plausible: bool  # the model fits it
    unrivalled: bool  # no other optimum came close


@functools.cache
def _random_starts(p: int, count: int) -> Array:
    return np.random.default_rng(p).random((count, 2, p))


def _is_plausible(chi_square: Array, df: int) -> Array:
    return chi_square < df + _PLAUSIBLE_FIT * np.sqrt(2 * df)


def _weakest_factor(points: Array) -> Array:
    """A lower bound on the least eigenvalue of L' Psi^-1 L, once any one variable is left out.

    Leaving one out exposes a factor that rests on a single variable with a small uniqueness.
    """
    scaled = np.nan_to_num(points[:, :-1] / np.sqrt(points[:, -1:]))
    inverse = np.linalg.inv(scaled @ scaled.mT + 1e-6 * np.eye(scaled.shape[1]))
    dual = inverse @ scaled
    leverage, lengths = (np.einsum("nkp,nkp->np", dual, other) for other in (scaled, dual))
    largest = np.abs(inverse).sum(axis=2).max(axis=1, initial=0)  # bounds the inverse's eigenvalues
    return 1 / (largest + (lengths / np.maximum(1 - leverage, 1e-12)).max(axis=1, initial=0))


@dataclass(frozen=True)
class Extractor:
    method: str
    n_factors: int
    n_starts: search.Starts
    floor: float
    # Compile for this many factors, so that extractions of different sizes share their code.
    width: int = 0

    def __call__(
        self, worker: Worker, data: Screened, n_obs: Array, pilot: Pilot | None, thorough: bool
    ) -> Arrays:
        """Results for the datasets that passed the screen; see `solver` for `point`."""
        job = _Job(self, worker, data, n_obs)
        found = (
            job.closed_form()
            if self.method in closed_form.METHODS
            else job.iterate(pilot, thorough)
        )
        loadings = found["point"][:, :-1]
        empty = np.einsum("nkp,nkp->nk", loadings, loadings) < _EMPTY
        if empty.any():
            # Empty factors go last and become exact zeros, which rotation leaves alone.
            order = np.argsort(empty, axis=1, kind="stable")[..., None]
            loadings[:] = np.take_along_axis(loadings * ~empty[..., None], order, axis=1)
        status = np.where(empty.any(axis=1), Status.EMPTY_FACTORS, Status.CONVERGED)
        status = np.where(found["converged"], status, Status.NOT_CONVERGED)
        status = np.where(
            np.isfinite(found["point"][:, -1]).all(axis=1), status, Status.NO_SOLUTION
        )
        return found | {"status": status.astype(np.int8), "discrepancy": job.discrepancy(found)}

    def resumed(self, worker: Worker, data: Screened, points: Array) -> Array:
        """The optima nearest to `points`, for the datasets that passed the screen."""
        job = _Job(self, worker, data, np.zeros(len(points)))
        return job.solve(job.rows, search.GUESS, search.TOLERANCE, points)["point"]


class _Job:
    def __init__(self, extractor: Extractor, worker: Worker, data: Screened, n_obs: Array) -> None:
        self.options, self.worker, self.cor = extractor, worker, data.cor
        self.count = len(n_obs)
        self.rows = np.flatnonzero(data.status == Status.CONVERGED)
        self.n_obs, self.logdet = n_obs[self.rows], data.logdet[self.rows]
        self.p, self.k = data.cor.shape[-1], extractor.n_factors
        self.floor = max(extractor.floor, _SAFE_FLOOR)
        self.width = max(extractor.width, self.k)
        self.no_guess = worker.put(np.zeros((0, self.width + 1, self.p)))

    def closed_form(self) -> Arrays:
        kernel = closed_form.ClosedForm(self.options.method, self.width)
        found = fetch(self.worker.map(kernel, self.cor, self.count, self.k), self.count)
        kept = self._narrowed({name: part[self.rows] for name, part in found.items()})
        return (
            kept | {"converged": np.ones(len(self.rows), bool)} | search.no_search(len(self.rows))
        )

    def iterate(self, pilot: Pilot | None, thorough: bool) -> Arrays:
        if pilot is None:
            best = self.solve(self.rows, search.FIRST, search.TOLERANCE, None)
        else:
            guess = np.broadcast_to(pilot.point, (self.count, *pilot.point.shape))
            best = self.solve(self.rows, search.GUESS, search.TOLERANCE, guess)
        budget = self._budget(best, pilot, thorough)
        report = search.search(self.solve, best, self.rows, budget, self.worker.capacity)
        self._drop_needless_factors(best)
        self._lower_the_floor(best)
        return best | report

    def discrepancy(self, found: Arrays) -> Array:
        """The ML discrepancy at each solution, whatever method found it."""
        return np.maximum(found["likelihood"] - self.logdet, 0)

    def solve(
        self,
        rows: Array,
        starts: Array | int,
        tolerance: float,
        guess: Array | None,
        rank: int | None = None,
    ) -> Arrays:
        random = _random_starts(self.p, search.table_length(self.options.n_starts))
        settings = Settings(self.floor, tolerance, self.k if rank is None else rank, random)
        if guess is not None and self.width > self.k:
            guess = np.insert(guess, [self.k] * (self.width - self.k), 0, axis=1)
        data = (self.cor, self.no_guess if guess is None else self.worker.put(guess))
        solver = ExtractionSolver(self.width, likelihood=self.options.method == "ml")
        return self._narrowed(self.worker.solve(solver, data, rows, starts, settings))

    def _narrowed(self, found: Arrays) -> Arrays:
        if self.width == self.k:
            return found
        return found | {"point": np.delete(found["point"], range(self.k, self.width), axis=1)}

    def _budget(self, first: Arrays, pilot: Pilot | None, thorough: bool) -> search.Budget:
        """One start is enough where every factor is strong and the fit is good.

        Too many factors leave a weak one, and too few leave a poor fit. A resample fits worse by
        construction, so there the full sample must fit, or have shown no close rival.
        """
        if self.options.n_starts != "auto":
            return search.Budget.exactly(self.options.n_starts)
        misfit, df = self.discrepancy(first), max(indices.degrees_of_freedom(self.p, self.k), 1)
        chi_square = indices.bartlett(self.n_obs, self.p, self.k) * misfit
        fits = (
            _is_plausible(chi_square, df) if pilot is None else pilot.plausible or pilot.unrivalled
        )
        ratio = self.p / self.n_obs
        # The largest eigenvalue of pure noise, less 1; scaled up when more than noise is left.
        noise = 2 * np.sqrt(ratio) + ratio
        if pilot is None or not pilot.unrivalled:
            noise = noise * np.sqrt(np.maximum(chi_square / df, 1))
        strength = np.where(fits & first["converged"], _weakest_factor(first["point"]) / noise, 0)
        least = np.select([strength > _STRONG, strength > _CLEAR], [1, _FEW_STARTS], _MANY_STARTS)
        least = np.where(misfit < 1e-10, 1, np.maximum(least, _THOROUGH_STARTS * thorough))
        return search.Budget(least, _STARTS_PER_RIVAL)

    def _lower_the_floor(self, best: Arrays) -> None:
        """Go on from `_SAFE_FLOOR` to a lower one, on axes that keep huge and small terms apart."""
        while self.floor > self.options.floor:
            held = best["point"][:, -1].min(axis=1, initial=1) <= self.floor
            self.floor = max(self.floor / 32, self.options.floor)
            loadings, psi = best["point"][held, :-1], best["point"][held, -1]
            axes = np.linalg.eigh(loadings / psi[:, None] @ loadings.mT).eigenvectors
            guess = np.zeros((self.count, self.k + 1, self.p))
            guess[self.rows[held]] = np.concatenate([axes.mT @ loadings, psi[:, None]], axis=1)
            for name, column in self.solve(
                self.rows[held], search.GUESS, search.TOLERANCE, guess
            ).items():
                best[name][held] = column

    def _drop_needless_factors(self, best: Arrays) -> None:
        """Where fewer factors fit exactly, the spare ones are arbitrary: make them zero."""
        exact = np.flatnonzero(self.discrepancy(best) < _EXACT)
        for rank in range(self.k - 1, -1, -1):
            if not len(exact):
                return
            fewer = self.solve(self.rows[exact], search.FIRST, search.TOLERANCE, None, rank)
            excess = fewer["value"] - best["value"][exact]
            as_good = (excess < 1e-11) & fewer["converged"]
            for name, column in fewer.items():
                best[name][exact[as_good]] = column[as_good]
            exact = exact[excess < _EXACT]


def pilot_from(stored: Arrays, point: Array) -> Pilot:
    misfit, margin, n_obs = (stored[name] for name in ("discrepancy", "margin", "n_obs"))
    k, p = len(point) - 1, point.shape[1]
    plausible = _is_plausible(
        indices.bartlett(n_obs, p, k) * misfit, max(indices.degrees_of_freedom(p, k), 1)
    )
    return Pilot(point, bool(plausible), search.is_unrivalled(misfit, margin, n_obs))
