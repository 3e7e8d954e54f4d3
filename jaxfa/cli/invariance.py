"""`jaxfa invariance`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.model_input import names_or_all, read_syntax, roles_in, spelt_as_in_model
from jaxfa.cli.outputs import require_outputs


def invariance(
    file: Annotated[Path, Argument(help="Rows of data.")],
    *,
    model: Annotated[Path, Option(help="A text file in lavaan's syntax.")],
    group: Annotated[str, Option(help="The column that labels the groups.")],
    group_partial: Annotated[
        common.Names, Option(help="Parameters to leave free, such as 'x3~1,f=~x2'.")
    ] = None,
    estimator: Annotated[str | None, Option(help="As for `jaxfa sem`.")] = None,
    missing: Annotated[
        str | None, Option(help="listwise (the default), fiml, or pairwise.")
    ] = None,
    ordered: Annotated[common.Names, Option(help="The ordinal items: a,b,c or all.")] = None,
    std_lv: Annotated[
        bool | None, Option("--std-lv", help="Fix factor variances, and not first loadings.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write the table to this CSV file.")] = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Test whether a model measures alike in all groups, from configural to strict."""
    from jaxfa.data.files.read import column_names, read_variables
    from jaxfa.data.files.writing import write_table
    from jaxfa.models.sem.invariance import invariance as ladder

    require_outputs(file, model, out=out)
    syntax = read_syntax(model)
    spelt_as_in_model(syntax, column_names(file, reading.options))
    rows = read_variables(file, roles_in(syntax).observed, [], [group], [], reading.options)
    options = common.given(
        estimator=estimator,
        missing=missing,
        std_lv=std_lv,
        group_partial=common.split_names(group_partial),
    )
    found = ladder(
        syntax, rows.table, group, ordered=names_or_all(ordered), **options, **running.options
    )
    common.show(found, as_json)
    if out is not None:
        write_table(out, found.to_frame().reset_index())
        common.notice(f"Wrote the table to {out}.")
