"""`jaxfa factors`."""

from typing import Annotated

from typer import Option

from jaxfa.cli import common
from jaxfa.explore.choice import RULES
from jaxfa.explore.retention import Retention


def factors(
    file: common.DataFile,
    columns: common.Columns = None,
    max_factors: Annotated[int, Option(help="The most factors to fit.")] = 8,
    method: Annotated[str, Option(help="For VSS: minres, ml, ipf, pf or pca.")] = "minres",
    rules: Annotated[str | None, Option(help=f"Some of {','.join(RULES)}. Default: all.")] = None,
    eigenvalues: Annotated[
        str, Option(help="What parallel analysis compares: components or factors.")
    ] = "components",
    null: Annotated[
        str | None, Option(help="Its data without factors: normal or permuted.")
    ] = None,
    draws: Annotated[int, Option(help="How many such datasets.")] = 1000,
    seed: Annotated[int, Option(help="Of those datasets.")] = 0,
    missing: common.Missing = None,
    correlation: common.Correlation = None,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    report: common.Report = None,
    na: common.Na = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    header_row: common.HeaderRow = None,
    sheet: common.SheetName = None,
    threads: common.Threads = None,
    device: common.Device = None,
    as_json: common.Json = False,
) -> None:
    """Suggest how many factors one file holds."""
    common.require_only_with("rows of data", not matrix, missing=missing, correlation=correlation)
    common.require_outputs(file, report=report)
    model = Retention(
        max_factors,
        method.lower(),
        seed,
        rules=tuple(RULES) if rules is None else common.split_names(rules.lower()),
        eigenvalues=eigenvalues,
        null=null,
        n_draws=draws,
        missing=missing or "listwise",
        correlation=correlation or "pearson",
    )
    reading = common.read_options(na, separator, decimal, encoding, header_row, sheet)
    data, _ = common.read_data(file, matrix, n_obs, common.split_names(columns), [], reading)
    choice = model.fit(data, n_threads=threads, device=device)
    common.notice_data(choice)
    common.show(choice, as_json)
    common.write_report(choice, report, file)
