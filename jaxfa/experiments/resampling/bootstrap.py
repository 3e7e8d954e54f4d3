"""`bootstrap`: checks the request, and builds the source of resamples."""

import dataclasses
from collections.abc import Callable
from typing import Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_choice, require_count, require_seed
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import MAX_DATASETS, require_memory
from jaxfa.core.numerics.random import seed_words
from jaxfa.core.samplers import NormalSampler
from jaxfa.core.status import Status
from jaxfa.data.design import SurveyDesign
from jaxfa.data.drawing import NormalDraws
from jaxfa.data.moments import Moments
from jaxfa.data.source import Source
from jaxfa.data.table import Table
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.experiments.resampling.design import Design, design_for
from jaxfa.experiments.resampling.replication import Replication
from jaxfa.experiments.resampling.result import Bootstrap
from jaxfa.experiments.resampling.source import (
    Generative,
    Regenerated,
    Resamples,
    impose,
    standardised_terms,
)
from jaxfa.experiments.statistic import Statistic
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Data, Model, require_model
from jaxfa.results.fit import Fit
from jaxfa.results.problems import warn_of_problems

KINDS = ("rows", "parametric", "bollen-stine")
ALIGNMENTS = ("order", "procrustes")
_STREAM = 1  # keeps resamples apart from simulated draws of the same seed


@checks_keywords()
def bootstrap(
    model: Model,
    data: object,
    n_resamples: int = 2000,
    *,
    seed: int | None = None,
    kind: str = "rows",
    cluster: object = None,
    strata: object = None,
    statistic: Callable[..., object] | None = None,
    align: str = "order",
    **options: Unpack[ExecutionOptions],
) -> Bootstrap:
    """Repeat a whole analysis on resamples of one table, and return a `Bootstrap`.

    The factors of each resample are aligned to those of the full sample.

    Args:
        seed: Resample `i` depends only on this and `i`. By default a fresh seed is drawn, which the
            result records.
        kind: `"rows"` draws rows with replacement, `"parametric"` draws normal samples from the
            fitted model, and `"bollen-stine"` draws rows that were transformed so that the model
            holds.
        cluster: A column's name, or a label for each row. Whole clusters are then drawn. The
            default is the model's own `cluster`, and rows keep their sampling weights.
        strata: A column's name, or a label for each row. Each stratum keeps its number of rows or
            clusters.
        statistic: A JAX function `f(fit, weights)` to bootstrap too. It gets the aligned fit, and
            how often each row was drawn.
        align: `"order"` matches the order and signs of the factors. `"procrustes"` rotates to the
            full sample's loadings instead, which leaves out the uncertainty of the rotation itself.
    """
    require_model(model)
    require_count("n_resamples", n_resamples, 2, MAX_DATASETS)
    require_choice("kind", kind, KINDS)
    require_choice("align", align, ALIGNMENTS)
    seed = require_seed(seed)
    execution = Execution(**options)
    if statistic is not None and not callable(statistic):
        raise InputError(f"statistic must be a function of (fit, weights), not {statistic!r}.")
    model, sample = _one_dataset(model, data, kind, cluster, strata, execution.quiet())
    design = None if kind == "parametric" else _design(model, sample, data, cluster, strata)
    fit = model.fit_data(sample, execution.quiet(), Guide(thorough=True))
    require_memory(n_resamples, len(fit.listing.labels), "resamples")
    if not fit.converged:
        raise InputError(
            f"The full sample gives no solution to resample: {Status(fit.status).message}."
        )
    if align != "order" and not hasattr(model, "rotation"):
        raise InputError(f"align={align!r} applies only to an EFA.")
    function = statistic and Statistic(
        statistic, design.n_rows if design else None, model.correlation, fit.listing
    )
    boot = resample(
        fit, sample, n_resamples, (seed, _STREAM), execution, kind, design, function, align
    )
    warn_of_problems(boot.replicates.status, "resamples")
    return boot


def resample(
    fit: Fit,
    sample: Data,
    n_resamples: int,
    stream: tuple[int, ...],
    execution: Execution,
    kind: str = "rows",
    design: Design | None = None,
    statistic: Statistic | None = None,
    align: str = "order",
) -> Bootstrap:
    """The bootstrap of a checked fit. `stream` is a seed and a path within it."""
    model, seed = fit.model, seed_words(*stream)
    if kind == "parametric":
        source = _parametric(fit, sample, seed)
    else:
        design = design or _design(model, sample, sample.table, None, None)
        source = _resamples(fit, sample, design, seed, imposed=kind == "bollen-stine")
    observed = {} if statistic is None else statistic.of_one(fit, sample.moments, execution, source)
    guide = Guide(
        fit, resampled=True, infer=False, procrustes=align == "procrustes", levels=sample.levels
    )
    replication = Replication(model, guide, statistic, fit.parameter_fields() | observed)
    replicates = replication.run(source, n_resamples, execution, "Resampling")
    fits = dataclasses.replace(replicates.fits, coding=fit.coding)
    return Bootstrap(fit, fits, stream[0], kind, replication, *replicates[1:], source)


def _resamples(fit: Fit, sample: Data, design: Design, seed: Array, imposed: bool) -> Source:
    model, (table, moments, _), terms, values = fit.model, sample, None, None
    assert table is not None
    if imposed:
        groups = model.groups(table)
        table = Table(table.values.astype(np.float64), table.names)
        for code, (mean, cov) in enumerate(fit.null_moments("bollen-stine")):
            chosen = design.rows if groups is None else design.rows[groups[design.rows] == code]
            rows = table.values[chosen, : len(cov)]
            weights = np.ones(len(rows))
            if model.design.weights is not None:
                weights = table.values[chosen, table.names.index(model.design.weights)]
            centre = np.average(rows, axis=0, weights=weights)
            rows -= centre
            impose(rows, rows.T * (weights / weights.mean()) @ rows / (len(rows) - 1), cov)
            table.values[chosen, : len(cov)] = rows + (centre if mean is None else mean)
    reduction, reducer = model.reduction, None
    names = table.names if reduction is None else reduction.variables(table.names)
    # Clusters change no covariance, so only a design with weights needs more than sums.
    if (
        moments is not None
        and model.design.weights is None
        and dataclasses.replace(reduction, design=SurveyDesign()).from_sums
    ):
        pairwise = reduction.keeps_incomplete and not moments.testable
        terms = standardised_terms(table.select(names), design, moments, pairwise)
    if terms is None or model.needs_rows or model.design:
        values = table.values[design.rows].astype(np.float64, copy=False)
        if terms is None and reduction is not None:
            reducer = reduction.reducer_of(values, names)
            reducer = reducer.for_one_table(values)
    plan = design.plan(seed)
    return Resamples(names, fit.source.origin, design, plan, moments, terms, reducer, values)


def _parametric(fit: Fit, sample: Data, seed: Array) -> Source:
    model, (table, moments, _) = fit.model, sample
    if table is not None and model.needs_rows and isinstance(fit, Generative):
        return Regenerated(
            fit, table.values[model.used_rows(table)], seed, fit.source.origin, model.reduction
        )
    ((mean, cov),) = fit.null_moments("parametric")
    assert moments is not None
    mean = next(one for one in (mean, moments.mean, np.zeros(len(cov))) if one is not None)
    sampler = NormalSampler(seed, np.linalg.cholesky(cov), np.array(mean), float(moments.n_obs))
    return NormalDraws(sampler, moments.names)


def _design(model: Model, sample: Data, data: object, cluster: object, strata: object) -> Design:
    assert sample.table is not None
    table, own = sample.table, None
    if model.design.cluster is not None:
        own = table.values[:, table.names.index(model.design.cluster)]
    used = model.used_rows(table)
    design = design_for(
        data, used, own if cluster is None else cluster, strata, model.groups(table)
    )
    if own is not None:
        pairs = np.unique(np.column_stack([own[used], design.unit_of_row]), axis=0)
        if len(pairs) > len(np.unique(own[used])):
            raise InputError(
                f"The clusters to draw split those of the model, in {model.design.cluster!r}. "
                "Leave cluster= out, and the model's are drawn."
            )
    return design


def _one_dataset(
    model: Model, data: object, kind: str, cluster: object, strata: object, execution: Execution
) -> tuple[Model, Data]:
    if kind == "parametric" and (cluster is not None or strata is not None):
        raise InputError(
            "cluster and strata do not apply to a parametric bootstrap, which draws no rows."
        )
    if kind == "parametric" and model.design:
        raise InputError(
            "A parametric bootstrap cannot draw the weights or clusters. Use kind='rows'."
        )
    if isinstance(data, Moments) and kind != "parametric":
        raise InputError(
            "A matrix has no rows to resample. Pass the raw data, or use kind='parametric'."
        )
    if isinstance(data, Moments) and data.n_obs is None:
        raise InputError("A parametric bootstrap needs the sample size: give n_obs.")
    model, sample = model.prepared(
        data, execution, [name for name in (cluster, strata) if isinstance(name, str)]
    )
    if sample.batch_shape:
        raise InputError("bootstrap takes one dataset, not a batch.")
    return model, sample
