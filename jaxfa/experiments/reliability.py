"""`reliability` and `score_scales`: the coefficients of a table, with a bootstrap on request."""

import dataclasses
from collections.abc import Callable
from typing import cast

from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.data.keys import Keys
from jaxfa.engine.execution import Execution, ExecutionOptions, split_options
from jaxfa.experiments.resampling.bootstrap import bootstrap as run_bootstrap
from jaxfa.models.model import Model
from jaxfa.models.reliability import Reliability
from jaxfa.models.scales import Scales
from jaxfa.results.reliability import ReliabilityFit
from jaxfa.results.scales import ScalesFit


@checks_keywords(Reliability, Execution)
def reliability(
    data: object,
    n_factors: int = 3,
    method: str = "minres",
    *,
    bootstrap: int | None = None,
    seed: int | None = None,
    **options: object,
) -> ReliabilityFit:
    """Estimate alpha, omega and the Schmid-Leiman loadings, and return a `ReliabilityFit`.

    Args:
        data: A table, an array `(..., n, p)` or `Moments`.
        n_factors, method: As for `Reliability`.
        bootstrap, seed: The number of resamples for confidence intervals, and their seed.
        options: The other options of `Reliability`, and `chunk_size`, `n_threads`, `device` and
            `progress`.
    """
    settings, execution = split_options(options)
    build: Callable[..., Reliability] = Reliability  # which checks its own options
    model = build(n_factors, method, **settings)
    return cast(ReliabilityFit, _fitted(model, data, bootstrap, seed, execution))


@checks_keywords(Scales, Execution)
def score_scales(
    data: object,
    keys: Keys,
    method: str = "mean",
    *,
    bootstrap: int | None = None,
    seed: int | None = None,
    **options: object,
) -> ScalesFit:
    """Score a questionnaire by its key, and return a `ScalesFit` with scores and alphas.

    Args:
        data: A table or an array `(..., n, p)`. `Moments` give everything but the scores.
        keys, method: As for `Scales`.
        bootstrap, seed: The number of resamples for confidence intervals, and their seed.
        options: The other options of `Scales`, and `chunk_size`, `n_threads`, `device` and
            `progress`.
    """
    settings, execution = split_options(options)
    build: Callable[..., Scales] = Scales
    model = build(keys, method, **settings)
    return cast(ScalesFit, _fitted(model, data, bootstrap, seed, execution)).indexed_like(data)


def _fitted(
    model: Model,
    data: object,
    n_resamples: int | None,
    seed: int | None,
    execution: ExecutionOptions,
) -> ReliabilityFit | ScalesFit:
    if n_resamples is None:
        if seed is not None:
            raise InputError("seed applies only with bootstrap=.")
        return model.fit(data, **execution)
    boot = run_bootstrap(model, data, n_resamples, seed=seed, **execution)
    return dataclasses.replace(boot.fit, bootstrap=boot)
