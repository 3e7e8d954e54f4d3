"""Replications of an SEM at the least cost in compiling, which is most of a planner's wait.

Each fit starts from the population's, and normal covariances are drawn in NumPy. The model's own
search is compiled only where that start is in doubt.
"""

import dataclasses

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core import search
from jaxfa.core.samplers import NormalSampler
from jaxfa.core.sem.warm import WarmProgram
from jaxfa.core.status import Status, is_converged
from jaxfa.data.moments import Moments
from jaxfa.data.source import Source, Stored
from jaxfa.data.table import positions_of
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.experiment import Experiment
from jaxfa.models.estimator import estimates_of, workload
from jaxfa.models.sem.estimator import SEMEstimator
from jaxfa.results.sem.fit import SEMFit

_MOST_STUCK = 0.02  # the share of runs that may fail from that start before others are tried
_MOST_CELLS = 2**24  # of covariances that are drawn at once


def sem_replications(condition: Condition, count: int, execution: Execution) -> SEMFit:
    experiment, ids = Experiment(condition, execution), np.arange(count)
    searching, source = experiment.pipeline.estimator, _source(experiment, count)
    assert isinstance(searching, SEMEstimator)

    def fitted(estimator: SEMEstimator, ids: Array) -> Arrays:
        work = workload("Simulating", len(ids), estimator, source, condition.model.effort)
        return execution.collect(
            lambda worker, span: estimates_of(estimator, worker, source, ids[span]), work
        )

    best = experiment.population_fit.stored
    if search.is_unrivalled(best["discrepancy"], best["margin"], condition.n_obs):
        stored = fitted(_warm(searching), ids)
        stuck = ids[~is_converged(stored["status"]) & (stored["status"] < Status.NOT_FINITE)]
        if len(stuck) > _MOST_STUCK * count:
            for name, part in fitted(searching, stuck).items():
                stored[name][stuck] = part
    else:
        stored = fitted(searching, ids)
    fits = searching.assemble(stored, source, ids)
    assert isinstance(fits, SEMFit)
    return dataclasses.replace(fits, rmsea_limits=False)


def _warm(estimator: SEMEstimator) -> SEMEstimator:
    guide = dataclasses.replace(estimator.guide, resampled=True)
    warm = SEMEstimator(estimator.model, estimator.structure, guide)
    warm.program = WarmProgram(**vars(warm.program))
    return warm


def _source(experiment: Experiment, count: int) -> Source:
    samples, condition = experiment.source, experiment.condition
    population, n_obs, p = condition.population, condition.n_obs, len(samples.names)
    is_wishart = samples.from_sums and isinstance(samples.selection.sampler, NormalSampler)
    if not is_wishart or count * p * p > _MOST_CELLS:
        return samples
    used, rng = positions_of(samples.names, population.columns), np.random.default_rng(samples.seed)
    root = np.linalg.cholesky(population.cov[np.ix_(used, used)])
    # Bartlett's decomposition.
    factor = rng.standard_normal((count, p, p)) * np.tri(p, k=-1)
    factor[:, range(p), range(p)] = np.sqrt(rng.chisquare(n_obs - 1 - np.arange(p), (count, p)))
    factor = root @ factor / np.sqrt(n_obs - 1)
    mean = population.means[used] + rng.standard_normal((count, p)) @ root.T / np.sqrt(n_obs)
    return Stored(Moments(factor @ factor.mT, n_obs, mean, samples.names))
