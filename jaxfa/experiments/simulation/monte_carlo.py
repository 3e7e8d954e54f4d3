"""`monte_carlo`: one model or several on many samples from one population."""

from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import require_count, require_number, require_seed
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import MAX_DATASETS, require_memory
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.engine.progress import progress_bar
from jaxfa.experiments.simulation.condition import Condition, RowGenerator, StatisticFunction
from jaxfa.experiments.simulation.cutoffs import CutoffOption, parse_cutoffs
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.experiments.simulation.groups import SampleSize
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.result import MonteCarlo
from jaxfa.experiments.simulation.simulation import (
    Replicated,
    Simulation,
    Trial,
    require_model_names,
)
from jaxfa.experiments.simulation.summary import CHECK_EVERY
from jaxfa.experiments.simulation.truth.choice import TruthOption, require_parameters
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.models.analysis import Analysis
from jaxfa.models.model import Model
from jaxfa.results.problems import warn_of_problems


@checks_keywords()
def monte_carlo(
    model: Model | Mapping[str, Model],
    population: Population,
    n_obs: SampleSize,
    n_replications: int,
    *,
    seed: int | None = None,
    truth: TruthOption = "generating",
    se: str | None = None,
    bootstrap: int | None = None,
    level: float = 0.95,
    interval: str | Sequence[str] | None = None,
    bollen_stine: int | None = None,
    cutoffs: CutoffOption | None = None,
    compare: Sequence[Sequence[str]] | None = None,
    generator: RowGenerator | Generator | None = None,
    statistic: StatisticFunction | None = None,
    target_mcse: float | None = None,
    **options: Unpack[ExecutionOptions],
) -> MonteCarlo:
    """Fit a model to many samples from a population, and return a `MonteCarlo`.

    Args:
        model: A model, or a dict of models by name, which are all fitted to the same samples.
        population: The `Population` to draw from.
        n_obs: The size of each sample. With groups, their total or a list with the size of each.
        n_replications: The number of samples.
        seed: Replication `i` depends only on this, the population, `n_obs` and `i`. Runs with one
            seed therefore compare analyses on the same samples.
        truth: What bias and coverage refer to: the `"generating"` values on the model's own scale;
            the `"limit"`, which is the model's fit to the population; or a dict of numbers by
            parameter, which replace the generating ones.
        se: Compute `"information"` or `"sandwich"` standard errors in each replication.
        bootstrap: Draw this many resamples in each replication, in place of `se`.
        level: The level of confidence intervals. The test of fit rejects below `1 - level`.
        interval: The method of the bootstrap's intervals, `"percentile"` by default. A list gives
            several, and may include `"wald"`.
        bollen_stine: Draw this many resamples in each replication, for a bootstrap test of fit.
        cutoffs: Rules such as `"cfi < 0.95 and srmr > 0.08"`, whose rates are counted.
        compare: The pairs of models to compare, by name. By default each is compared with the one
            before it.
        generator: A JAX function `f(key, n_obs)` or a `Generator`, which draws the rows in the
            population's place.
        statistic: A function of the aligned fit, or of a dict of fits, which is summarised like a
            parameter.
        target_mcse: Stop early, once no parameter's bias has a larger Monte Carlo error than this.
    """
    execution = Execution(**options)
    ids = np.arange(require_count("n_replications", n_replications, most=MAX_DATASETS))
    if target_mcse is not None:
        require_number("target_mcse", target_mcse, 0, strict=True)
    seed, several = require_seed(seed), isinstance(model, Mapping)
    models = dict(model) if isinstance(model, Mapping) else {ALONE: model}
    if several:
        require_model_names(list(models))
    conditions = {}
    for name, one in models.items():
        # Beside other models, a user's own brings its own errors and tests.
        shared = not (several and isinstance(one, Analysis))
        conditions[name] = Condition(
            one,
            population,
            n_obs,  # type: ignore[arg-type]
            seed,
            se=se if shared else None,
            bootstrap=bootstrap,
            level=level,
            interval=interval,
            generator=generator,
            bollen_stine=bollen_stine if shared else None,
            truth=truth,
        )
    trial = Trial(conditions, statistic, parse_cutoffs(cutoffs), compare)
    simulation = Simulation(trial, execution)
    simulation.require_indices(trial.cutoffs)
    if not isinstance(trial.first.truth, str):
        require_parameters("truth", trial.first.truth, simulation.labels)
    require_memory(len(ids), len(simulation.labels), "replications")
    if target_mcse is None:
        found = simulation.replicate(ids, execution, "fits")
    else:
        found = _until_precise(simulation, ids, execution, target_mcse)
    result = MonteCarlo.of(simulation, found, execution)
    statuses = np.concatenate([rows["status"] for rows in found.rows.values()])
    warn_of_problems(statuses, "fits" if several else "replications", found.ledger.failure_blocks())
    return result


def _until_precise(
    simulation: Simulation, ids: Array, execution: Execution, target_mcse: float
) -> Replicated:
    parts, total = [], None
    with progress_bar("Simulating", len(ids), execution.progress) as advance:
        for first in range(0, len(ids), CHECK_EVERY):
            some = ids[first : first + CHECK_EVERY]
            parts.append(latest := simulation.replicate(some, execution.quiet(), "fits"))
            total = latest.ledger if total is None else total + latest.ledger
            advance(len(some))
            if total.reaches(target_mcse):
                break
    assert total is not None
    return Replicated.joined(parts, total)
