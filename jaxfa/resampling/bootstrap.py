"""`bootstrap`: checks the request, and builds the source of resamples."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from jaxfa.data import sums
from jaxfa.data.moments import Moments, as_moments
from jaxfa.data.source import Source
from jaxfa.data.table import Table, as_table
from jaxfa.data.wishart import Wishart
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.engine.status import Status, warn_of_problems
from jaxfa.errors import InputError, require_choice, require_count, require_seed
from jaxfa.limits import MAX_DATASETS, require_memory
from jaxfa.model import Guide, Model, require_model
from jaxfa.numerics.random import seed_words
from jaxfa.resampling.design import Design, design_for
from jaxfa.resampling.pipeline import Pipeline
from jaxfa.resampling.result import Bootstrap
from jaxfa.resampling.source import Resamples, impose, standardised_terms
from jaxfa.resampling.statistic import Statistic
from jaxfa.resampling.weights import plan_for

KINDS = ("rows", "parametric", "bollen-stine")
ALIGNMENTS = ("order", "procrustes")
_STREAM = 1  # keeps resamples apart from simulated draws of the same seed


def bootstrap(
    model: Model,
    data: Any,
    n_resamples: int = 2000,
    *,
    seed: int | None = None,
    kind: str = "rows",
    cluster: Any = None,
    strata: Any = None,
    statistic: Callable[[Any, Any], Any] | None = None,
    align: str = "order",
    **options: Unpack[ExecutionOptions],
) -> Bootstrap:
    """Repeat the whole analysis on resamples of one table, and align each to the full sample's.

    Args:
        seed: Resample `i` depends on this and `i` alone. The result records a fresh seed.
        kind: `"rows"`; `"parametric"`, normal draws from the fitted model; or `"bollen-stine"`,
            rows transformed so that the model holds.
        cluster: A column's name, or a label for each row. Whole clusters are drawn.
        strata: Likewise. Each stratum keeps its number of rows or clusters.
        statistic: A JAX function of the aligned fit and the resample's row weights.
        align: `"order"` matches order and signs. `"procrustes"` rotates to the full sample's
            loadings instead, which leaves out the uncertainty of the rotation itself.
    """
    require_model(model)
    require_count("n_resamples", n_resamples, 2, MAX_DATASETS)
    require_choice("kind", kind, KINDS)
    require_choice("align", align, ALIGNMENTS)
    seed, execution = require_seed(seed), Execution(**options)
    if statistic is not None and not callable(statistic):
        raise InputError(f"statistic must be a function of (fit, weights), not {statistic!r}.")
    table, moments = _one_dataset(model, data, kind, cluster, strata)
    design = (
        None
        if table is None or kind == "parametric"
        else _design(model, table, data, cluster, strata)
    )
    fit = model.fit_moments(moments, table, execution.quiet(), Guide(thorough=True))
    require_memory(n_resamples, len(fit.listing.labels), "resamples")
    _require_reference(fit, moments, kind)
    function = statistic and Statistic(statistic, design.n_rows if design else None)
    boot = resample(
        model,
        fit,
        table,
        moments,
        n_resamples,
        (seed, _STREAM),
        execution,
        kind,
        design,
        function,
        align,
    )
    warn_of_problems(boot.replicates.status, "resamples")
    return boot


def resample(
    model: Model,
    fit: Any,
    table: Table | None,
    moments: Moments,
    n_resamples: int,
    stream: tuple[int, ...],
    execution: Execution,
    kind: str = "rows",
    design: Design | None = None,
    statistic: Statistic | None = None,
    align: str = "order",
) -> Bootstrap:
    """The bootstrap of a checked fit. `stream` is a seed and a path within it."""
    source: Source
    if table is None or kind == "parametric":
        sd = np.sqrt(moments.cov.diagonal())
        source = Wishart(
            fit.implied * np.outer(sd, sd), moments.n_obs, seed_words(*stream), moments.names
        )
    else:
        design = design or _design(model, table, table, None, None)
        terms = standardised_terms(table, design, moments, pairwise=not moments.testable)
        if kind == "bollen-stine":
            impose(terms, moments.cor, fit.implied)
        values = table.values[design.rows].astype(np.float64) if model.needs_rows else None
        source = Resamples(moments, design, plan_for(design, seed_words(*stream)), terms, values)
    observed = {}
    if statistic is not None:
        observed = execution.once(
            lambda worker: statistic.of_one(worker, fit, moments, source), moments.cov.size
        )
    pipeline = Pipeline(
        model, Guide(fit, resampled=True, procrustes=align == "procrustes"), statistic
    )
    replicates, statistics = pipeline.run(source, n_resamples, execution, "Resampling")
    return Bootstrap(
        fit, replicates, stream[0], kind, observed, statistics, pipeline, source, execution
    )


def _design(model: Model, table: Table, data: Any, cluster: Any, strata: Any) -> Design:
    used = sums.used_rows(~np.isnan(table.values), model.missing == "pairwise")
    return design_for(data, used, cluster, strata)


def _one_dataset(
    model: Model, data: Any, kind: str, cluster: Any, strata: Any
) -> tuple[Table | None, Moments]:
    if kind == "parametric" and (cluster is not None or strata is not None):
        raise InputError(
            "cluster and strata do not apply to a parametric bootstrap, which draws no rows."
        )
    table = None
    if not isinstance(data, Moments):
        table = as_table(
            data, without=[name for name in (cluster, strata) if isinstance(name, str)]
        )
    elif kind != "parametric":
        raise InputError(
            "A matrix has no rows to resample. Pass the raw data, or use kind='parametric'."
        )
    elif data.n_obs is None:
        raise InputError("A parametric bootstrap needs the sample size: give n_obs.")
    if (data.cov if table is None else table.values).ndim != 2:
        raise InputError("bootstrap takes one dataset, not a batch.")
    return table, as_moments(table or data, model.missing)


def _require_reference(fit: Any, moments: Moments, kind: str) -> None:
    if not fit.converged:
        raise InputError(
            f"The full sample gives no solution to resample: {Status(fit.status).message}."
        )
    if kind == "rows":
        return
    if not hasattr(fit, "implied"):
        raise InputError(f"A {kind} bootstrap needs a model that implies covariances.")
    if not moments.testable:
        raise InputError(
            f"A {kind} bootstrap needs the covariances of complete rows, not those of "
            f"{moments.origin}. Use kind='rows', or missing='listwise'."
        )
    if np.linalg.eigvalsh(fit.implied)[0] < 1e-10:
        raise InputError(
            f"A {kind} bootstrap needs a model whose implied matrix is positive definite."
        )
