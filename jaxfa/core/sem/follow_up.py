"""Stages that run only on demand: of an estimate, its sample and the problem."""

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference
from jaxfa.core.namespace import Tensor, item_of, namespace
from jaxfa.core.sem import linearised
from jaxfa.core.sem.algebra import Derivatives
from jaxfa.core.sem.discrepancy import MaximumLikelihood
from jaxfa.core.sem.least_squares import weighted
from jaxfa.core.sem.problem import SEMEstimate, SEMProblem
from jaxfa.core.sem.sample import SEMSample

_LEAST_AT_ONCE = 200  # candidates


def moments(estimate: SEMEstimate, sample: SEMSample, problem: SEMProblem) -> dict[str, Tensor]:
    """The sample's moments as the estimator took them, but NaN for a pair that no row has."""
    cov = problem.target(sample).cov
    if sample.incomplete is not None:
        cov = namespace(cov).where(sample.incomplete.together > 0, cov, np.nan)
    return {"cov": cov, "mean": sample.mean}


def weighted_slopes(
    estimate: SEMEstimate, sample: SEMSample, problem: SEMProblem
) -> dict[str, Tensor]:
    """`(statistics, free)` derivatives of the statistics, and the information that those give."""
    fit = problem.fitted(sample, None, estimate.values, estimate.discrepancy)
    slopes = linearised.slopes_of(fit)
    information = (slopes.mT @ weighted(linearised.weight_of(fit), slopes)).sum(0) * fit.total
    slopes = slopes / fit.xp.sqrt(fit.shares)[:, None, None]  # as lavaan projects them
    return {"slopes": slopes.reshape(-1, slopes.shape[-1]), "information": information}


def modification_indices(
    estimate: SEMEstimate, sample: SEMSample, candidates: Derivatives, problem: SEMProblem
) -> dict[str, Tensor]:
    """`mi` and `epc`, each `(groups, candidates)`."""
    fit = problem.fitted(sample, None, estimate.values, estimate.discrepancy)
    xp, plan, target, implied = fit.xp, fit.plan, fit.target, fit.implied
    # A user's discrepancy has no known distribution, so its estimates get the test of ML.
    discrepancy = fit.discrepancy if fit.discrepancy.closed_form else MaximumLikelihood()
    metric, counts = discrepancy.expected(implied, target, plan), target.counts[:, None]
    pull = discrepancy.pull(implied, target, plan)
    size, own, cross = len(plan.moving), [], []
    at_once = max(size, _LEAST_AT_ONCE)
    for first in range(0, len(candidates.u), at_once):
        some = item_of(candidates, slice(first, first + at_once))
        information = metric(Derivatives(*map(xp.append, plan.cells, some)))
        own.append(diagonal(information)[:, size:])
        cross.append(information[:, size:, :size])
    inverse = fit.inverted(plan.summed(metric(plan.cells), target.shares))
    between = plan.by_free(xp.concatenate(cross, axis=1))
    # Away from that discrepancy's own minimum, the free parameters would move too.
    step = inverse @ plan.gradient(pull.on_cells(implied, plan.cells), target.shares)
    mi, epc = inference.score_tests(
        counts * (between @ step - pull.on_cells(implied, candidates)),
        counts * xp.concatenate(own, axis=1),
        counts[..., None] * between,
        inverse / fit.total,
    )
    shrink = counts / sample.sizes[:, None]  # as lavaan does, where the multiplier is N - 1
    valid = (estimate.status == 0) & sample.testable
    return {
        "mi": xp.where(valid, mi * shrink, np.nan),
        "epc": xp.where(valid, epc * shrink, np.nan),
    }
