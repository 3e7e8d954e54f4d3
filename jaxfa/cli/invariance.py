"""`jaxfa invariance`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxfa.base.errors import InputError
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.model_input import ModelOptions
from jaxfa.cli.outputs import require_outputs


def invariance(
    file: Annotated[Path, Argument(help="Rows of data.")],
    *,
    options: ModelOptions,
    cluster: common.Cluster = None,
    out: Annotated[Path | None, Option(help="Write the table to this CSV file.")] = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Test whether a model measures alike in all groups, from configural to strict."""
    from jaxfa.data.files.writing import write_table
    from jaxfa.models.sem.invariance import invariance as ladder

    if options.group is None:
        raise InputError("Give --group, the column that labels the groups.")
    require_outputs(file, options.model, out=out)
    rows = options.read_rows(file, reading.options, cluster=cluster)
    keywords = options.keywords | common.given(cluster=cluster)
    found = ladder(options.syntax, rows.table, **keywords, **running.options)
    common.show(found, as_json)
    if out is not None:
        write_table(out, found.to_frame().reset_index())
        common.notice(f"Wrote the table to {out}.")
