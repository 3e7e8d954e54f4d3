"""The options for scores that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from jaxfa.base.errors import quoted, require_choice
from jaxfa.cli import common

if TYPE_CHECKING:
    from jaxfa.data.files.sheet import ReadOptions
    from jaxfa.results.scoring.record import ScoringOptions
    from jaxfa.results.scoring.rule import ScoringRun
    from jaxfa.results.scoring.scorer import Scorer
    from jaxfa.results.scoring.stream import Scored

MinAnswered = Annotated[int | None, Option(min=1, help="A row with fewer answers gets no score.")]
OutOfRangeChoice = Annotated[
    str | None,
    Option(help="What a value outside the fitted range does: stop, missing or allow."),
]


def scoring_options(min_answered: int | None, out_of_range: str | None) -> "ScoringOptions":
    if out_of_range is not None:
        require_choice("--out-of-range", out_of_range, ["stop", "missing", "allow"])
    return cast(
        "ScoringOptions", common.given(min_answered=min_answered, out_of_range=out_of_range)
    )


@dataclass(frozen=True)
class ScoreOutputs:
    """The options by which a command that fits a model saves its scorer or its scores."""

    save: Annotated[Path | None, Option(help="Write the scorer here, for `jaxfa score`.")] = None
    scores_out: Annotated[
        Path | None, Option(help="Write each row's factor scores to this .csv, .tsv or .parquet.")
    ] = None
    scores: Annotated[
        str | None,
        Option(help="regression, bartlett, map or eap; for an EFA also anderson-rubin, ten-berge."),
    ] = None
    scores_se: Annotated[
        bool | None, Option("--scores-se", help="Also write each score's error, and n_answered.")
    ] = None
    keep: Annotated[
        common.Names, Option(help="Columns to copy there. Default: identifiers and unused text.")
    ] = None
    min_answered: MinAnswered = None
    out_of_range: OutOfRangeChoice = None

    def __post_init__(self) -> None:
        from jaxfa.data.files.output import output_format

        common.require_only_with(
            "--save or --scores-out", self.wanted, scores=self.scores, **self.options
        )
        written = self.scores_out is not None
        common.require_only_with("--scores-out", written, keep=self.keep, scores_se=self.scores_se)
        if self.scores_out is not None:
            output_format(self.scores_out)

    @property
    def wanted(self) -> bool:
        return self.save is not None or self.scores_out is not None

    @property
    def options(self) -> "ScoringOptions":
        return scoring_options(self.min_answered, self.out_of_range)

    def kept(
        self, file: Path, used: Sequence[str], factors: tuple[str, ...], reading: "ReadOptions"
    ) -> list[int]:
        """The columns to copy. Asking before the fit finds a mistake early."""
        from jaxfa.results.scoring.scorer import score_columns
        from jaxfa.results.scoring.stream import columns_to_keep

        if self.scores_out is None:
            return []
        headings = score_columns(factors, bool(self.scores_se))
        return columns_to_keep(file, common.split_names(self.keep), used, headings, reading)

    def write(
        self,
        scorer: "Scorer",
        file: Path,
        kept: list[int],
        reading: "ReadOptions",
        progress: bool | None,
    ) -> None:
        from jaxfa.results.scoring.stream import score_file

        if self.save is not None:
            scorer.save(self.save)
            common.notice(f"Saved the scorer, for {scorer.method} scores, to {self.save}.")
        if self.scores_out is not None:
            run = scorer.new_run(bool(self.scores_se))
            done = score_file(scorer, file, self.scores_out, kept, reading, progress, run)
            notice_scored(done, run, self.scores_out)


def notice_scored(done: "Scored", run: "ScoringRun", out: Path) -> None:
    for line in run.notices():
        common.notice(line)
    common.notice(
        f"Wrote {done.rows:,} rows to {out}: {done.partial:,} scored from some of the items, "
        f"{done.unscored:,} left empty. Kept: {quoted(done.kept) or 'no other column'}."
    )
