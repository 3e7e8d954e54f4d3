"""Writes a row of scores for each row of a file, of any length, in constant memory."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data.files import cells
from jaxfa.data.files.closing import ClosingRows
from jaxfa.data.files.identifiers import identifies_rows
from jaxfa.data.files.output import table_writer
from jaxfa.data.files.sheet import ReadOptions, Sheet, notation_of, open_sheet, reading
from jaxfa.data.files.writing import FileName
from jaxfa.data.meaning import ColumnCoding
from jaxfa.engine.progress import progress_bar
from jaxfa.results.scoring.rule import ScoringRun
from jaxfa.results.scoring.scorer import N_ANSWERED, Scorer, score_columns


class Scored(NamedTuple):
    rows: int
    partial: int  # scored from some of the items
    unscored: int
    kept: list[str]


def score_file(
    scorer: Scorer,
    path: FileName,
    out: FileName,
    keep: Sequence[str] | Sequence[int] | None,
    options: ReadOptions,
    progress: bool | None,
    run: ScoringRun | None = None,
) -> Scored:
    """Write the kept columns (by default all but the items) and the scores, atomically."""
    run = run or scorer.new_run(se=False)
    run.is_frugal, headings = True, score_columns(scorer.factor_names, run.se)
    scorer = scorer.declare(na=notation_of(list, options).declared, real=options.get("real"))
    coding = list(map(scorer.coding_for(run).get, scorer.names))
    is_read = {name: ":" not in name or own.real is not True for name, own in scorer.coding.items()}
    codes = {name: own.na for name, own in scorer.coding.items() if is_read[name]}  # not products
    options = options | {"na": codes}
    with reading(path) as file:
        sheet = open_sheet(file, options)
        read = {name: _columns_of(sheet, name) for name in scorer.names}
        if run.strays is not None and max(map(len, read.values())) > 1:
            raise InputError(
                "With a product, name the codes with --na, not --out-of-range missing."
            )
        items = [j for name in scorer.items for j in read[name]]
        kept = _other_columns(sheet, items) if keep is None else _positions(sheet, keep)
        names = _kept_names(sheet, kept, headings)

    def scored_batches() -> Iterator[tuple[list[pa.Array], Array, Array]]:
        closing, done = ClosingRows(), 0
        with reading(path):
            batches = (batch for batch in sheet.batches() if len(batch[0]))
            for batch, following in itertools.pairwise(itertools.chain(batches, [[]])):
                columns = [
                    reduce(mul, (_answers(sheet, j, batch[j], own, done) for j in parts))
                    for parts, own in zip(read.values(), coding, strict=True)
                ]
                closing.add_cells(done, batch)
                closing.add_numbers(done, columns)
                if not following:
                    closing.refuse()  # before a count or a sum is refused as a far-out value
                values = np.stack(columns).T
                scores, answered = scorer.of_rows(
                    values.__getitem__, len(values), run, done + 1, counted=True
                )
                assert answered is not None
                yield [batch[j] for j in kept], answered, scores
                done += len(values)
            if not done:
                raise InputError("The file has no rows of data.")

    rows = partial = unscored = 0
    with (
        table_writer(out, [*names, *headings]) as write,
        progress_bar("Scoring", sheet.n_rows, progress) as advance,
    ):
        for others, answered, scores in scored_batches():
            blank = np.isnan(scores[:, 0])
            write([*others, *_columns(scores, headings)])
            rows += len(scores)
            unscored += int(blank.sum())
            partial += int(((answered < len(scorer.items)) & ~blank).sum())
            advance(len(scores))
    return Scored(rows, partial, unscored, names)


def _columns_of(sheet: Sheet, name: str) -> list[int]:
    """The one column of that name, or else the parts of a product."""
    present = {one.casefold() for one in sheet.names}
    return [*map(sheet.find, [name] if name.casefold() in present else name.split(":"))]


def _answers(
    sheet: Sheet, j: int, column: pa.Array, own: ColumnCoding | None, rows_before: int
) -> Array:
    """One item as the numbers that were fitted. The file's own order of levels plays no part."""
    if own is None or not own.is_ranked:
        return sheet.numbers(j, column, rows_before)
    text = cells.as_text(column)
    labels = text.to_numpy(zero_copy_only=False)
    is_level = pc.is_in(text, cells.strings(map(str, own.categories)))
    labels[sheet.notation_in(j).missing(column) & (cells.floats(is_level) == 0)] = None
    return own.ranks(sheet.names[j], labels, rows_before + 1)


def columns_to_keep(
    path: FileName,
    keep: Sequence[str] | None,
    used: Sequence[str],
    factors: Sequence[str],
    options: ReadOptions,
) -> list[int]:
    """The positions of those in `keep`, or else the labels and identifiers not `used`."""
    with reading(path) as file:
        sheet = open_sheet(file, options)
        if keep is None:
            taken = {j for name in used for j in _columns_of(sheet, name)}
            others = [j for j in range(len(sheet.names)) if j not in taken]
            batches = [[batch[j] for j in others] for batch in sheet.batches()]
            kept = [
                j
                for j, parts in zip(others, zip(*batches, strict=True), strict=True)
                if identifies_rows(sheet.names[j], pa.concat_arrays(parts))
            ]
        else:
            kept = sheet.select(keep)
        _kept_names(sheet, kept, factors)
        return kept


def write_scores(
    scores: Array,
    factors: Sequence[str],
    path: FileName,
    out: FileName,
    kept: list[int],
    options: ReadOptions,
) -> list[str]:
    """Write the scores of all the file's rows beside its `kept` columns, and name those."""
    with reading(path) as file:
        sheet = open_sheet(file, options)
    names, done = _kept_names(sheet, kept, factors), 0
    with table_writer(out, [*names, *factors]) as write:
        for batch in sheet.batches():
            own = scores[done : done + len(batch[0])]
            write([*(batch[j] for j in kept), *_columns(own, factors)])
            done += len(own)
    return names


def _positions(sheet: Sheet, keep: Sequence[str] | Sequence[int]) -> list[int]:
    return [j for one in keep for j in (sheet.select([one]) if isinstance(one, str) else [one])]


def _columns(scores: Array, headings: Sequence[str]) -> list[pa.Array]:
    columns = [pa.array(column, mask=np.isnan(column)) for column in scores.T]
    if headings[-1] == N_ANSWERED:
        columns[-1] = pa.array(np.nan_to_num(scores[:, -1]).astype(np.int64))
    return columns


def _kept_names(sheet: Sheet, kept: list[int], factors: Sequence[str]) -> list[str]:
    names = [sheet.names[j] for j in kept]
    if taken := set(names) & set(factors):
        raise InputError(
            f"The column {quoted(taken)} has the name of a score. "
            "Choose the columns to keep with --keep."
        )
    return names


def _other_columns(sheet: Sheet, items: list[int]) -> list[int]:
    """A last column with no name is only the trace of a separator at the end of each line."""
    trace = None if sheet.is_typed else len(sheet.names) - 1
    return [j for j, name in enumerate(sheet.names) if j not in items and (name or j != trace)]
