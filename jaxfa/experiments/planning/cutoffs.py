"""`fit_cutoffs`: what CFI, RMSEA and SRMR would be for one model, were it right or wrong."""

from typing import Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_seed
from jaxfa.base.keywords import checks_keywords
from jaxfa.data.source import StoredRows
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.experiments.planning import series
from jaxfa.experiments.planning.misspecification import Misspecifier
from jaxfa.experiments.planning.replications import sem_replications
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.fitted import describe_fit
from jaxfa.experiments.simulation.population import Population
from jaxfa.models.model import Model
from jaxfa.results.planning.cutoffs import INDICES, FitCutoffs
from jaxfa.results.sem.fit import SEMFit
from jaxfa.results.sem.indices import own_suffix


@checks_keywords()
def fit_cutoffs(
    fit: SEMFit,
    *,
    seed: int | None = None,
    n_replications: int = 4000,
    **options: Unpack[ExecutionOptions],
) -> FitCutoffs:
    """Simulate cutoffs for CFI, RMSEA and SRMR that suit one SEM and its N, as `FitCutoffs`.

    This is McNeish and Wolf's (2023) method. The model is fitted to samples from its own estimates,
    which is level 0, and to samples from populations that also have cross-loadings or correlated
    residuals.

    Args:
        n_replications: The number of samples at each level.
    """
    if not isinstance(fit, SEMFit):
        raise InputError(f"fit_cutoffs takes the fit of an SEM, not {type(fit).__name__}.")
    fit.require_single("fit_cutoffs")
    count, seed = series.require_replications(n_replications), require_seed(seed)
    execution = Execution(**options)
    settings = describe_fit(fit)[1] | _missing_rates(fit)
    if fit.df <= 0:
        raise InputError("This model has no degrees of freedom, so it fits any data perfectly.")
    keys = {name: name + own_suffix(fit.indices) * (name != "srmr") for name in INDICES}
    observed = {name: float(fit.indices[key]) for name, key in keys.items()}
    if not np.isfinite(list(observed.values())).all():
        raise InputError("This fit has no test statistic, and so no CFI or RMSEA to judge.")
    misspecifier, model = Misspecifier(fit), fit.model
    assert isinstance(model, Model)
    levels = [[], *misspecifier.levels()]
    populations = [Population.from_syntax(misspecifier.syntax(one), **settings) for one in levels]
    batches = [
        sem_replications(Condition(model, one, int(fit.n_obs), seed), count, execution)
        for one in populations
    ]
    series.warn_if_many_failed(np.concatenate([fits.status for fits in batches]))
    values = np.array([_indices(fits, list(keys.values())) for fits in batches])
    if (usable := np.isfinite(values).all(axis=1).sum(axis=1).min()) < count / 4:
        raise InputError(
            f"Only {usable:,} of {count:,} samples of {int(fit.n_obs):,} rows could be fitted, "
            "which is too few for cutoffs."
        )
    omitted = [
        {one.row.name: float(one.standardized @ misspecifier.shares) for one in omissions}
        for omissions in levels
    ]
    replicates = dict(zip(INDICES, values.swapaxes(0, 1), strict=True))
    return FitCutoffs(observed, keys, omitted, replicates, populations, int(fit.n_obs), seed)


def _indices(fits: SEMFit, keys: list[str]) -> list[Array]:
    return [np.where(fits.converged, fits.indices[key], np.nan) for key in keys]


def _missing_rates(fit: SEMFit) -> dict[str, object]:
    """Among the rows that the fit used."""
    if fit.model.method.missing == "listwise" or not isinstance(fit.source, StoredRows):
        return {}
    gaps = np.isnan(fit.source.values[int(fit.ids), :, : len(fit.names)])
    rates = gaps[~gaps.all(axis=1)].mean(axis=0)
    return (
        {"missing_rate": dict(zip(fit.names, rates.tolist(), strict=True))} if rates.any() else {}
    )
