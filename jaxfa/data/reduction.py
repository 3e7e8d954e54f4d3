"""How rows become covariances: the kind of correlation, and what is done about missing values."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined
from jaxfa.base.errors import InputError, require_choice
from jaxfa.core import reduction as core
from jaxfa.core.moments import used_rows
from jaxfa.core.polychoric import scaled_like
from jaxfa.core.reduction import Reducer, Tables
from jaxfa.core.rows import RawRows, padded_length
from jaxfa.core.saturated import RowReading
from jaxfa.data import categories
from jaxfa.data.design import SurveyDesign
from jaxfa.data.pearson import pearson
from jaxfa.data.rows import Rows
from jaxfa.engine.runners import ChunkRunner, SingleRunner
from jaxfa.engine.worker import Worker

MISSING_POLICIES = ("listwise", "pairwise", "fiml")
CORRELATIONS = ("pearson", "spearman", "polychoric")


@dataclass(frozen=True)
class Reduction:
    """The options that turn rows into a matrix. Calling it does so."""

    missing: str = "listwise"
    correlation: str = "pearson"
    design: SurveyDesign = field(default_factory=SurveyDesign)  # whose columns follow the variables

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, MISSING_POLICIES)
        require_choice("correlation", self.correlation, CORRELATIONS)
        if self.missing == "fiml" and self.correlation != "pearson":
            raise InputError(
                f"missing='fiml' assumes normal data, so it gives no {self.correlation} "
                "correlations. Use missing='pairwise'."
            )

    @property
    def from_sums(self) -> bool:
        """Whether sums of the rows' cross-products are all that it needs."""
        return self.correlation == "pearson" and self.missing != "fiml" and not self.design

    @property
    def keeps_incomplete(self) -> bool:
        return self.missing != "listwise"

    def variables(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """The names of a table's columns, without those of the survey design."""
        return columns[: len(columns) - len(self.design.names)]

    def reading(self, p: int) -> RowReading | None:
        """How the core reads a table with weights or clusters; `None` without a design."""
        own = core.design_reading(p, self.keeps_incomplete, **self.design.flags)
        return own if self.design else None

    def weighted_rows(self, parts: Iterable[Rows]) -> Iterator[Rows]:
        """Each table on its own, with the sampling weights moved into `Rows.weights`."""
        for some in parts:
            p = some.values.shape[-1] - len(self.design.names)
            for i, (values, counts) in enumerate(
                zip(*some.spelled_out(), strict=True), some.span.start
            ):
                used = used_rows(~np.isnan(values[:, :p]), self.keeps_incomplete)
                weights = (
                    counts * used
                    if self.design.weights is None
                    else np.where(used, counts * values[:, p], 0)
                )
                yield Rows(
                    slice(i, i + 1),
                    values[None, :, :p],
                    weights[None] * (counts @ used / weights.sum()),
                )

    def origin(self, n_rows: int, complete: bool) -> str:
        """How a printed result describes the matrix; empty for Pearson's of complete rows."""
        kind = "" if self.correlation == "pearson" else f"{self.correlation} correlations"
        if complete:
            gaps = ""
        elif self.missing == "fiml":
            gaps = "EM estimates from incomplete rows"
        else:
            gaps = f"{self.missing} deletion from {n_rows:,} rows"
        return ", ".join(filter(None, [kind, self.design.describe(), gaps]))

    def reducer(self, p: int, has_gaps: bool, levels: Array | None = None) -> Reducer:
        """The core's form of these options, which is needed unless `from_sums` holds.

        Polychoric correlations need the items' `levels`.
        """
        kind = "fiml" if self.missing == "fiml" else self.correlation
        pairwise = kind == "fiml" or (self.keeps_incomplete and has_gaps)
        if kind == "polychoric":
            assert levels is not None
            categories.require_room(*levels.shape)
        elif levels is None or not (kind == "spearman" and pairwise and categories.are_few(levels)):
            levels = None
        return Reducer(kind, pairwise, levels, design=self.reading(p))

    def reducer_of(self, values: Array, names: Sequence[str]) -> Reducer:
        """A `reducer` that suits the tables `(..., n, p)`, however their rows are weighted."""
        values = values[..., : len(names)]
        observed, levels = ~np.isnan(values), None
        has_gaps = not observed.all()
        if self.correlation == "polychoric":
            used = values[used_rows(observed, self.keeps_incomplete)] if has_gaps else values
            levels = categories.all_levels(used, names)
        elif self.correlation == "spearman" and has_gaps and self.keeps_incomplete:
            with contextlib.suppress(InputError):  # measurements have no levels, and need none
                levels = categories.all_levels(values, names)
        return self.reducer(len(names), has_gaps, levels)

    def __call__(self, worker: Worker, rows: Rows, names: Sequence[str]) -> Arrays:
        """The fields that `pearson` gives, for this kind of correlation.

        `cov` then holds the correlations times the variables' standard deviations.
        """
        if self.from_sums:
            return pearson(rows, self.keeps_incomplete)
        reducer, n_rows, p = self.reducer_of(rows.values, names), rows.values.shape[1], len(names)
        narrow = replace(worker, postponed=None).for_cells(core.room(n_rows, p))
        # NumPy sorts several times as quickly as XLA does on a CPU.
        in_numpy = worker.single or (worker.on_cpu and self.correlation == "spearman")
        if in_numpy and reducer.kind == "spearman" and reducer.levels is None and not self.design:
            return _with_ranks(pearson(rows, self.keeps_incomplete), rows, reducer)
        parts = []
        for some in rows.parts(1, 1 if in_numpy else narrow.capacity):
            run = SingleRunner(narrow) if in_numpy else ChunkRunner(narrow, some.size)
            found = run.fetch(reducer(run, Tables.given(n_rows, p), entered_rows(run, [some])))
            parts.append({name: x for name, x in found._asdict().items() if x is not None})
        whole = joined(parts)
        if "thresholds" in whole:
            whole["thresholds"] = categories.without_gaps(whole["thresholds"])
        return whole | {"n_obs": np.rint(whole["n_obs"]).astype(np.int64)}


def _with_ranks(found: Arrays, rows: Rows, reducer: Reducer) -> Arrays:
    """Replace the Pearson correlations in `found` by Spearman's, keeping the variances."""
    with np.errstate(all="ignore"):
        cor = np.array([core.rank_correlations(RawRows(*one), reducer) for one in rows.each()])
        cov = np.asarray(scaled_like(found["cov"], cor))
    return found | {"cov": cov, "testable": np.zeros(rows.size, bool)}


def entered_rows(run: ChunkRunner | SingleRunner, parts: Iterable[Rows]) -> RawRows:
    """Hand tables from the host to a runner, padded to a length that shares compiled code."""
    values, weights = zip(*(some.spelled_out() for some in parts), strict=True)
    tables, counts = np.concatenate(values, dtype=float), np.concatenate(weights)
    if isinstance(run, ChunkRunner):
        spare = (0, 0), (0, padded_length(counts.shape[1]) - counts.shape[1])
        tables, counts = np.pad(tables, (*spare, (0, 0))), np.pad(counts, spare)
    return run.enter(RawRows(tables, counts))
