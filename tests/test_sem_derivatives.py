"""The closed forms that let a single fit run in NumPy, against JAX's own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxfa import SEM
from jaxfa.core import incomplete, rows
from jaxfa.core.precision import float64
from jaxfa.core.sem import algebra, solver
from jaxfa.core.sem.problem import with_details
from jaxfa.core.sem.responses import Responses
from jaxfa.engine.execution import Execution
from jaxfa.engine.runners import runner_for
from tests.helpers import close

PATHS = "f =~ x1 + x2 + x3; x4 ~ f + x5; x6 ~ x4; x1 ~~ x2; f ~ 1; x1 ~ 0*1"


def away_from_the_optimum(model, data):
    """The model's `Fitted` at values that fit badly, so that no term of a derivative vanishes."""
    fit = model.fit(data)
    estimator = fit.follow_up.estimator

    def job(worker):
        run = runner_for(worker, 1)
        return estimator.sample(run, fit.source.produce(worker, np.zeros(1, int)))[0]

    sample, problem = Execution().once(job, 36), estimator.program.problem
    values = fit.structure.padded(fit.stored["values"])
    values = values * np.random.default_rng(0).uniform(0.95, 1.05, values.shape)
    fitted = problem.fitted(sample, None, values, 0.0)
    target = with_details(problem.target(sample), sample)
    return fitted, problem.plan.free_of(fitted.values), problem.plan.base(target.cov, target.mean)


def distance(weight, implied, target):
    gap = (target.mean - implied.mean)[0]
    return gap @ weight @ gap


def ml(implied, target, plan):
    weight = jnp.linalg.inv(implied.cov[0])
    misfit = jnp.trace(weight @ target.cov[0]) - jnp.linalg.slogdet(weight)[1]
    return misfit + distance(weight, implied, target)


def gls(implied, target, plan):
    weight = np.linalg.inv(target.cov[0])
    gap = weight @ (target.cov - implied.cov)[0]
    return jnp.trace(gap @ gap) / 2 + distance(weight, implied, target)


def uls(implied, target, plan):
    gap = jnp.tril((target.cov - implied.cov)[0])
    return (gap**2).sum() + distance(np.eye(6), implied, target)


def derivatives(textbook, fitted, free, base):
    plan = fitted.plan

    def half(free):
        return textbook(plan.implied(plan.values(base, free)), fitted.target, plan) / 2

    with float64():
        both = jax.jit(lambda free: (jax.value_and_grad(half)(free), jax.hessian(half)(free)))
        return jax.tree.map(np.asarray, both(free))


@pytest.mark.parametrize(("estimator", "textbook"), [("ml", ml), ("gls", gls), ("uls", uls)])
def test_values_gradients_and_information(hs, estimator, textbook):
    fitted, free, base = away_from_the_optimum(SEM(PATHS, estimator=estimator), hs)
    (value, gradient), hessian = derivatives(textbook, fitted, free, base)
    own = solver.half_with_gradient(fitted.discrepancy, free, fitted.target, base, fitted.plan)
    close(own[0], value, 1e-12)
    close(own[1], gradient, 1e-11)
    close(fitted.observed(), hessian, 1e-9)


def test_the_expected_information_is_the_hessian_of_a_perfect_fit(hs):
    fitted, _, _ = away_from_the_optimum(SEM(PATHS), hs)
    fitted.target = fitted.target._replace(cov=fitted.implied.cov, mean=fitted.implied.mean)
    expected = algebra.information(fitted.implied, fitted.weight, fitted.plan.cells)
    close(fitted.summed(expected), fitted.observed(), 1e-10)


def textbook_statistics(plan, values):
    """From the joint moments of a `completed` table, by the formulas of a normal regression."""
    implied, layout = plan.implied(plan.completed(values)), plan.layout
    x, (first, second) = layout.given, layout.pairs
    slopes = implied.cov[..., x] @ jnp.linalg.inv(implied.cov[:, x][..., x])
    cov = implied.cov - slopes @ implied.cov[:, x]
    mean = implied.mean - (slopes @ implied.mean[:, x, None])[..., 0]
    sd = jnp.sqrt(jnp.where(layout.is_ordinal, jnp.diagonal(cov, 0, 1, 2), 1))
    whole = jnp.concatenate([cov.at[..., x].set(slopes) / sd[:, None], mean[..., None]], axis=-1)
    cuts = (implied.thresholds - mean[:, plan.cut_items]) / sd[:, plan.cut_items]
    return jnp.hstack([cuts, (whole / sd[..., None])[:, first, second]])


@pytest.mark.parametrize("parameterization", ["delta", "theta"])
def test_ordinal_gradients_and_slopes(school, parameterization):
    items = ["x4", "x5", "x6"]
    answers = school.assign(**{name: pd.qcut(school[name], 3, labels=False) for name in items})
    model = SEM(
        "x4 ~ x1; x5 ~ x4; f =~ x7 + x8 + x9; f ~ x5 + x1; x6 ~ x5 + f",
        ordered=items,
        group="school",
        group_equal="thresholds",
        parameterization=parameterization,
    )
    fitted, free, base = away_from_the_optimum(model, answers)
    plan, target = fitted.plan, fitted.target

    def statistics(free):
        return textbook_statistics(plan, plan.values(base, free))

    with float64():
        values, slopes = jax.jit(lambda x: (statistics(x), jax.jacfwd(statistics)(x)))(free)
    gap, responses = np.asarray(values) - target.statistics, Responses(fitted.implied, plan)
    close(responses.statistics, values, 1e-12)
    close(plan.by_free(responses.slopes(plan.cells)), slopes, 1e-11)
    own = solver.half_with_gradient(fitted.discrepancy, free, target, base, plan)[1]
    close(own, np.einsum("g,gs,gsf->f", target.shares, gap * target.weight, slopes), 1e-11)


def gappy(n=400):
    """A few common patterns, which are condensed, and many rare ones."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n, 4)) @ rng.normal(size=(4, 4)) + 3
    values[:100, 0] = values[100:180, 1:3] = np.nan
    values[300:][rng.random((n - 300, 4)) < 0.3] = np.nan
    values = values[~np.isnan(values).all(axis=1)]
    return values, rng.integers(0, 3, len(values)).astype(float)


def condensed_gaps(values, weights):
    blocks = rows.in_blocks(
        rows.RawRows(values, weights), None, 1, 64, incomplete.priority_of(values)
    )
    sizes, _, mean = rows.margins_of(blocks, 1)
    return incomplete.condensed(incomplete.gaps_of(blocks, mean, sizes))


@pytest.mark.parametrize("compiled", [False, True])
def test_the_casewise_likelihood(compiled):
    values, weights = gappy()
    cov, mean = np.eye(4) + 0.5, np.array([3, 2.5, 3.2, 2.9])

    def deviance(values, weights):
        gaps = condensed_gaps(values, weights)
        return incomplete.deviance(cov[None] + 0 * gaps.centre[0, 0], mean[None], gaps), gaps.shares

    with float64():
        (value, *_), shares = (jax.jit(deviance) if compiled else deviance)(values, weights)
    densities = [
        stats.multivariate_normal.logpdf(row[seen], mean[seen], cov[np.ix_(seen, seen)])
        + seen.sum() * np.log(2 * np.pi) / 2
        for row, seen in zip(values, ~np.isnan(values), strict=True)
    ]
    close(value, [-2 * np.average(densities, weights=weights)], 1e-12)
    assert np.count_nonzero(shares) < 100


def test_derivatives_of_the_casewise_likelihood():
    values, weights = gappy()
    gaps, (first, second) = condensed_gaps(values, weights), incomplete.moment_pairs(4)
    cov, mean, seen = np.eye(4) + 0.5, np.array([3, 2.5, 3.2, 2.9]), ~np.isnan(values)

    def half(moments):
        both = jnp.zeros((5, 5)).at[first, second].set(moments).at[second, first].set(moments)
        blocks = jnp.where(seen[:, None] & seen[..., None], both[:4, :4], np.eye(4))
        gap = jnp.where(seen, np.nan_to_num(values) - both[4, :4], 0)
        distances = (jnp.linalg.solve(blocks, gap[..., None])[..., 0] * gap).sum(-1)
        return jnp.average(jnp.linalg.slogdet(blocks)[1] + distances, weights=weights) / 2

    with float64():
        moments = np.append(cov[np.triu_indices(4)], mean)
        gradient, hessian = jax.jit(lambda x: (jax.grad(half)(x), jax.hessian(half)(x)))(moments)
    _, (by_cov,), (by_mean,) = incomplete.deviance(cov[None], mean[None], gaps)
    close(np.append((by_cov * (1 - np.eye(4) / 2))[np.triu_indices(4)], by_mean), gradient, 1e-12)
    close(incomplete.moment_information(cov[None], mean[None], gaps, True)[0], hessian, 1e-11)
