"""The test of fit for incomplete rows: the ratio of casewise likelihoods, each at its maximum.

The usual chi-square of an EM matrix rejects true models. So from the solution for that matrix, the
factor model climbs to the peak of its own casewise likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import incomplete, saturated
from jaxfa.core.efa import axes
from jaxfa.core.efa.analysis import EFAEstimate
from jaxfa.core.efa.solver import project_point, scoring_direction
from jaxfa.core.incomplete import Gaps
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics import descent
from jaxfa.core.reduction import em_reading
from jaxfa.core.rows import RawRows
from jaxfa.core.runner import FIRST, Order, Runner

_TOLERANCE, _MAX_STEPS = 1e-6, 5000  # the deviance errs by the square of the tolerance

Point = tuple[Tensor, Tensor, Tensor]  # (k, p) loadings, uniquenesses and means


class _Ascent(NamedTuple):
    gaps: Gaps  # in units of the EM deviations
    start: Point


class _Peak(NamedTuple):
    deviance: Tensor
    converged: Tensor


def casewise_discrepancies(
    run: Runner, raw: RawRows, cov: Tensor, mean: Tensor, estimate: EFAEstimate, floor: float
) -> Tensor:
    """The FIML discrepancies of the model and of no factors, against the EM moments.

    They are NaN for complete rows.
    """
    cells = em_reading(cov.shape[-1]).cells(raw)
    problem, references, order = run.map_heavy(_problem, raw, cov, mean, estimate, cells=cells)
    peak = run.solve(_CasewiseSolver(cells), problem, floor, order)
    return run.map(_discrepancies, peak, references, order)


def _problem(
    raw: RawRows, cov: Tensor, mean: Tensor, estimate: EFAEstimate
) -> tuple[_Ascent, tuple[Tensor, Tensor], Order]:
    """Prepares the casewise fit, and finds the deviances of no factors and of the EM moments."""
    xp, sd = namespace(cov), namespace(cov).sqrt(diagonal(cov))
    standardised = raw._replace(values=(raw.values - mean) / sd)
    rows = saturated.incomplete_rows(standardised, em_reading(len(cov)))[1]
    least = incomplete.deviance((cov / sd / sd[:, None])[None], -rows.mean, rows.gaps).value[0]
    unrelated = (diagonal(rows.together) * (xp.log(rows.variances) + 1)).sum()
    loadings = axes.uncorrelated(estimate.loadings, estimate.factor_correlation).T
    problem = _Ascent(rows.gaps, (loadings, estimate.uniquenesses, -rows.mean[0]))
    wanted = xp.isfinite(estimate.discrepancy) & ~estimate.testable
    return problem, (unrelated, least), Order.of(FIRST, wanted)


def _discrepancies(peak: _Peak, references: tuple[Tensor, Tensor], order: Order) -> Tensor:
    xp, (unrelated, least) = namespace(peak.deviance), references
    both = xp.stack([xp.where(peak.converged, peak.deviance, np.nan), unrelated])
    return xp.where(order.n_starts > 0, xp.maximum(both - least, 0), np.nan)


@dataclass(frozen=True)
class _CasewiseSolver:
    """Takes the steps that ML would take for the rows as the model completes them."""

    step_cells: int
    eager, branchless = True, False

    def init(self, problem: _Ascent, start: Tensor, floor: float) -> tuple[Gaps, descent.Descent]:
        return problem.gaps, descent.init(_projected(problem.start, floor))

    def step(self, state: descent.Descent, gaps: Gaps, floor: float) -> descent.Descent:
        loadings, psi, mean = state.trial
        cov = loadings.T @ loadings + np.eye(len(psi)) * psi
        value, by_cov, by_mean = (x[0] for x in incomplete.deviance(cov[None], mean[None], gaps))
        gradient, sizes = (2 * loadings @ by_cov, diagonal(by_cov)), loadings / psi @ loadings.T
        direction = scoring_direction((loadings, psi), gradient, sizes, True, (floor, np.inf))
        noise = 1e-13 * ((1 / psi).sum() + abs(value))
        slope = descent.Slope(value, (*gradient, 2 * by_mean), (*direction, -cov @ by_mean), noise)
        return descent.step(state, slope, lambda x: _projected(x, floor), _TOLERANCE, _MAX_STEPS)

    def finish(self, state: descent.Descent, gaps: Gaps, floor: float) -> _Peak:
        return _Peak(state.value, state.converged)


def _projected(point: Point, floor: float) -> Point:
    return *project_point(point[:2], floor), point[2]
