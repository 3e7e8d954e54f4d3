"""`jaxfa scales`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from jaxfa.base.errors import InputError, quoted
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.outputs import require_outputs
from jaxfa.cli.uncertainty import UncertaintyOptions


def scales(
    file: common.DataFile,
    *,
    keys: Annotated[
        Path, Option(help="TOML, JSON, or a table with the columns scale, item and reversed.")
    ],
    out: Annotated[
        Path | None, Option(help="Write each row's scores to this .csv, .tsv or .parquet.")
    ] = None,
    keep: Annotated[
        common.Names, Option(help="Columns to copy there. Default: identifiers and unused text.")
    ] = None,
    method: Annotated[str | None, Option(help="mean (the default) or sum.")] = None,
    min_answers: Annotated[
        str | None, Option(help="For a score: a number of items, a share, or all. Default: 1.")
    ] = None,
    ranges: Annotated[
        common.Names,
        Option("--range", help="The possible answers: 1:5, or by scale or item, as in mood=0:10."),
    ] = None,
    missing: Annotated[
        str | None, Option(help="For alpha: pairwise (the default) or listwise.")
    ] = None,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    errors: UncertaintyOptions,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Score scales by a key, and give their alphas and item statistics."""
    from jaxfa.data.files.keys import read_keys
    from jaxfa.data.files.matrix import read_matrix
    from jaxfa.data.files.output import output_format
    from jaxfa.data.files.read import read_variables
    from jaxfa.models.scales import Scales
    from jaxfa.results.scoring.stream import columns_to_keep, write_scores

    of_scores = common.given(method=method, min_answers=min_answers, range=ranges)
    common.require_only_with("--bootstrap", errors.resampled, level=errors.level)
    common.require_only_with("--out", out is not None, keep=keep)
    common.require_only_with("--matrix", matrix, n_obs=n_obs)
    common.require_only_with("rows of data", not matrix, out=out, missing=missing, **of_scores)
    require_outputs(file, keys, out=out)
    listed, least = read_keys(keys), min_answers and _count_or_share(min_answers)
    settings = common.given(method=method, min_answers=least, missing=missing)
    model = Scales(listed, range=_ranges(common.split_names(ranges), list(listed)), **settings)
    items, names, options = model.scoring.items, model.scoring.scales, reading.options
    if matrix:
        whole = read_matrix(file, n_obs, items, **options)
        fit, boot = errors.fit(model, dataclasses.replace(whole, names=items), {}, running.options)
        return errors.show(fit, boot, as_json)
    rows = read_variables(file, items, [], [], errors.labels, options)
    if out is not None:
        output_format(out)
        kept = columns_to_keep(file, common.split_names(keep), items, names, options)
    fit, boot = errors.fit(model, rows.table, rows.labels, running.options)
    errors.show(fit, boot, as_json)
    if out is not None:
        scores = np.full((len(rows.filled), len(names)), np.nan)
        scores[rows.filled] = fit.scores
        copied = write_scores(scores, names, file, out, kept, options)
        common.notice(
            f"Wrote {len(scores):,} rows of scores to {out}. "
            f"Kept: {quoted(copied) or 'no other column'}."
        )


def _count_or_share(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def _ranges(texts: list[str] | None, scales: list[str]) -> dict[str, list[float]] | None:
    """One without a name is for every scale that has none of its own."""
    if texts is None:
        return None
    if len(texts) == 2 and not any(":" in text for text in texts):
        texts = [":".join(texts)]  # written as 1,5
    pairs = (text.rpartition("=") for text in texts)
    try:
        found = {name.strip(): [*map(float, ends.split(":"))] for name, _, ends in pairs}
    except ValueError:
        raise InputError(
            f"--range takes the lowest and highest answer, as in 1:5 or mood=0:10, not "
            f"{','.join(texts)!r}."
        ) from None
    usual = found.pop("", None)
    return {scale: usual for scale in scales if usual and scale not in found} | found
