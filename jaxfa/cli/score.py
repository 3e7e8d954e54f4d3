"""`jaxfa score`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.outputs import require_outputs
from jaxfa.cli.scoring import MinAnswered, OutOfRangeChoice, notice_scored, scoring_options
from jaxfa.results.scoring.scorer import Scorer


def score(
    model: Annotated[
        Path, typer.Argument(help="Saved by `jaxfa fit --save` or `jaxfa sem --save`.")
    ],
    file: Annotated[Path, typer.Argument(help="The rows to score. Columns match by name.")],
    *,
    out: Annotated[
        Path, typer.Option(help="A .csv, .tsv or .parquet file. It appears when complete.")
    ],
    keep: Annotated[
        common.Names,
        typer.Option(help="Columns to copy to the output. Default: all but the items."),
    ] = None,
    se: Annotated[
        bool, typer.Option("--se", help="Add each score's standard error, and n_answered.")
    ] = False,
    min_answered: MinAnswered = None,
    out_of_range: OutOfRangeChoice = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Score a file of any length with a saved model."""
    from jaxfa.results.scoring.stream import score_file

    require_outputs(model, file, out=out)
    scorer = Scorer.load(model).with_options(**scoring_options(min_answered, out_of_range))
    scorer = scorer.with_options(device=running.device, n_threads=running.threads)
    run, kept = scorer.new_run(se), common.split_names(keep)
    done = score_file(scorer, file, out, kept, reading.options, running.progress, run)
    common.notice(
        f"{scorer.title} scores from {len(scorer.names)} columns: {', '.join(scorer.names)}"
    )
    notice_scored(done, run, out)
    if as_json:
        common.print_json(
            done._asdict() | common.given(out_of_range=run.strays and run.strays.counts)
        )
