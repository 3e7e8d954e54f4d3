"""`jaxfa sample-size` and `jaxfa fit-cutoffs`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxfa.base.errors import InputError
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.model_input import ModelOptions, read_syntax
from jaxfa.cli.outputs import require_outputs

_Seed = Annotated[int | None, Option(help="Default: a new one, which is printed.")]


def sample_size(
    *,
    population: Annotated[
        Path, Option(help="A text file in lavaan's syntax, with a value for each path.")
    ],
    analysis: ModelOptions,
    parameter: Annotated[str, Option(help="The one to detect, such as 'f1~~f2' or a label.")],
    power: Annotated[float | None, Option(help="The target. Default: 0.8.")] = None,
    level: Annotated[float | None, Option(help="0.95, the default, is a test at 5%.")] = None,
    group_sizes: Annotated[
        common.Names, Option(help="The groups' proportions, such as 2,1. Default: equal.")
    ] = None,
    skewness: Annotated[float | None, Option(help="Of every variable. Default: 0.")] = None,
    kurtosis: Annotated[float | None, Option(help="Their excess kurtosis. Default: 0.")] = None,
    missing_rate: Annotated[float | None, Option(help="The chance of a missing value.")] = None,
    replications: Annotated[int | None, Option(help="At each N. Default: 4000.")] = None,
    max_n_obs: Annotated[int | None, Option(help="The largest N. Default: 100000.")] = None,
    seed: _Seed = None,
    report: common.Report = None,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Find the sample size for a target power."""
    from jaxfa.experiments.planning.sample_size import sample_size as find
    from jaxfa.experiments.simulation.population import Population

    require_outputs(population, analysis.model, report=report)
    settings = common.given(
        group_sizes=_numbers(common.split_names(group_sizes)),
        group_name=analysis.group,
        skewness=skewness,
        kurtosis=kurtosis,
        missing_rate=missing_rate,
    )
    truth = Population.from_syntax(read_syntax(population), **settings)
    options = common.given(
        power=power, level=level, n_replications=replications, max_n_obs=max_n_obs, seed=seed
    )
    result = find(
        analysis.sem(group=truth.group_name), truth, parameter, **options, **running.options
    )
    common.show(result, as_json)
    common.write_report(result, report, population)


def _numbers(words: list[str] | None) -> list[float] | None:
    try:
        return None if words is None else list(map(float, words))
    except ValueError:
        raise InputError(f"--group-sizes takes numbers, such as 2,1, not {words}.") from None


def fit_cutoffs(
    file: common.DataFile,
    *,
    analysis: ModelOptions,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    replications: Annotated[int | None, Option(help="At each level. Default: 4000.")] = None,
    seed: _Seed = None,
    report: common.Report = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Simulate cutoffs for one model's CFI, RMSEA and SRMR."""
    from jaxfa.experiments.planning.cutoffs import fit_cutoffs as simulate

    common.require_only_with("--matrix", matrix, n_obs=n_obs)
    require_outputs(file, analysis.model, report=report)
    model = analysis.sem()
    data: object
    if matrix:
        data = analysis.read_matrix(file, n_obs, reading.options)
    else:
        data = analysis.read_rows(file, reading.options).table
    fit = model.fit(data, **running.options)
    common.notice_data(fit)
    options = common.given(seed=seed, n_replications=replications)
    result = simulate(fit, **options, **running.options)
    common.show(result, as_json)
    common.write_report(result, report, file)
