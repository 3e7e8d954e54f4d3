"""`Scales`: mean or sum scores by a key, with alpha and the statistics of the items."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Unpack

import numpy as np
from jax.tree_util import Partial

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, quoted, require_choice
from jaxfa.base.keywords import checks_keywords
from jaxfa.core import scales
from jaxfa.core.rows import padded_length
from jaxfa.core.runner import Shared
from jaxfa.core.saturated import RowReading
from jaxfa.core.scales import CommonTable, KeyMatrix, NeededSums, ScaleEstimate
from jaxfa.core.status import Status, is_refused
from jaxfa.core.summaries import Readout
from jaxfa.data.codes import admitted
from jaxfa.data.columns import coding_of
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.keys import Keys, Range, ScoringKeys, known_ends, mean_scores, seen_ends
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk, Source
from jaxfa.data.table import Levels, Table, as_table
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.engine.runners import AnyRunner, ChunkRunner
from jaxfa.models.estimator import CoreEstimator, Guide, entered
from jaxfa.models.model import Data, Model
from jaxfa.results.scales import ScalesFit

_LANES = 128  # resamples that share the cost of forming the products
_MOST_PAIRS = 5000  # of items that share a scale; with more, resamples are quicker one at a time


@checks_keywords()
@dataclass(frozen=True, eq=False)
class Scales(Model):
    """Scale scores and their alphas, as a model for bootstraps and simulations.

    Args:
        keys: The items of each scale, with a minus sign before a reversed one, as in `{"agree":
            ["-A1", "A2", "A3"]}`.
        method: `"mean"` of the answers given, or `"sum"`, which is that mean times the number of
            items.
        min_answers: A person with fewer answers gets no score. It is a number, a share of the items
            such as 0.8, or `"all"`. A scale that is shorter than the number needs all its items.
        range: The lowest and highest possible answer, or a dict of such pairs by scale or item. A
            reversed answer is their sum less the answer, and an answer outside them is an error. By
            default the range is taken from the data.
        missing: The rows that alpha and the item statistics use: `"pairwise"`, as in psych, or
            `"listwise"` for those that have every item of every scale.
    """

    keys: Keys
    method: str = "mean"
    _: KW_ONLY
    min_answers: float | str = 1
    range: Range = None
    missing: str = "pairwise"

    def __post_init__(self) -> None:
        require_choice("method", self.method, ["mean", "sum"])
        require_choice("missing", self.missing, ["pairwise", "listwise"])
        self.scoring.least_answers(self.min_answers)
        self.scoring.stated_ends(self.range)

    @functools.cached_property
    def scoring(self) -> ScoringKeys:
        return ScoringKeys.of(self.keys)

    @property
    def reduction(self) -> Reduction | None:
        """Pairwise covariances are psych's, which are not rescaled to the items' variances."""
        return Reduction() if self.missing == "listwise" else None

    @property
    def effort(self) -> int:
        return 1 if self.missing == "listwise" else 5

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        return as_table(data, only=self.scoring.items).select(self.scoring.items)

    def moments(self, given: Moments) -> Moments:
        if given.reduction.correlation != "pearson":
            raise InputError(
                f"Alpha is of sums of the answers, so it needs their covariances or rows, and not "
                f"{given.reduction.correlation} correlations."
            )
        return given.select(self.scoring.items)

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple["Scales", Data]:
        """Checks the data, and chooses how to read them.

        Where no answer is missing, resamples need only sums, which is much quicker.
        """
        by_sums = dataclasses.replace(self, missing="listwise")
        if isinstance(given, Moments):
            return by_sums, by_sums.data(given, execution)
        require_only_cases(given)
        table = self._within_range(self.table(given))
        table = admitted(table, coding_of(given), by_dataset=True)
        with np.errstate(invalid="ignore"):
            spread = np.ptp(table.values.astype(float, copy=False), axis=-2)
        model = by_sums if (np.isfinite(spread) & (spread > 0)).all() else self
        return model, model.reduced(table, execution)

    def _within_range(self, table: Table) -> Table:
        """Refuses answers outside `range`. In a batch, only their dataset is refused."""
        if self.range is None:
            return table
        low, high = self.scoring.stated_ends(self.range)
        outside = (table.values < low) | (table.values > high)
        spoilt = outside.any(axis=(-2, -1), keepdims=True)
        if not spoilt.any():
            return table
        if not spoilt.all():
            values = np.where(spoilt, np.nan, table.values)
            return dataclasses.replace(table, values=values, has_codes=spoilt.ravel())
        *_, row, j = place = np.argwhere(outside)[0]
        raise InputError(
            f"Column {table.names[j]!r} holds {table.values[tuple(place)]:g} in row {row}, outside "
            f"the range {low[j]:g} to {high[j]:g}. If that is a code for a missing answer, say so "
            "with --na, or jaxfa.declare(data, na=...) in Python."
        )

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_ScalesEstimator":
        return _ScalesEstimator(self, guide.resampled)

    def fit(self, data: object, **options: Unpack[ExecutionOptions]) -> ScalesFit:
        """Score a table or an array `(..., n, p)`. `Moments` give all but the scores."""
        fit: ScalesFit = super().fit(data, **options)
        return fit.indexed_like(data)

    def fit_data(self, data: Data, execution: Execution, guide: Guide) -> ScalesFit:
        fit: ScalesFit = super().fit_data(data, execution, guide)
        if data.table is None or data.weights is not None:
            return fit
        with np.errstate(all="ignore"):
            scored = self._scored(data.table, is_refused(fit.status))
        return dataclasses.replace(fit, stored=fit.stored | scored)

    def _scored(self, table: Table, refused: Array) -> Arrays:
        keys, values = self.scoring, table.values.astype(float, copy=False)
        scale_of, item_of = keys.places
        ends = known_ends(table, keys.stated_ends(self.range))[:, item_of]
        ends = np.broadcast_to(ends, (*refused.shape, *ends.shape))
        if (guessed := np.isnan(ends[..., 0, :]) & (keys.signs[keys.places] < 0)).any():
            seen, doubtful = seen_ends(values, keys)
            ends = np.where(guessed[..., None, :], seen[..., scale_of], ends)
            self._warn_of_guesses(guessed & doubtful[..., scale_of] & ~refused[..., None], ends)
        means, counts = mean_scores(values, keys, ends)
        lacking = (counts < keys.least_answers(self.min_answers)) | refused[..., None, None]
        scores = means * (keys.signs != 0).sum(axis=1) if self.method == "sum" else means
        return {"scores": np.where(lacking, np.nan, scores), "n_answered": counts, "ends": ends}

    def _warn_of_guesses(self, doubtful: Array, ends: Array) -> None:
        if len(places := np.argwhere(doubtful)):
            names = dict.fromkeys(self.scoring.entries[i].scale for i in places[:, -1])
            low, high = ends.swapaxes(-1, -2)[tuple(places[0])]
            warnings.warn(
                f"The answers leave the range of {quoted(names)} in doubt; the first was reversed "
                f"between {low:g} and {high:g}. Give the lowest and highest possible answer with "
                "--range, or range= in Python.",
                stacklevel=2,
            )

    def explain(self, status: Status, data: Data) -> str:
        if data.table is None or data.moments is not None:
            return super().explain(status, data)
        if len(infinite := np.argwhere(np.isinf(data.table.values))):
            row, j = infinite[0]
            return f"Column {data.names[j]!r} holds an infinite value, in row {row}."
        return "No row has an answer to any of the items."


class _ScalesEstimator(CoreEstimator[ScaleEstimate]):
    def __init__(self, model: Scales, resampled: bool) -> None:
        self.model, keys, p = model, model.scoring, len(model.scoring.items)
        self.keys = Shared(KeyMatrix(keys.signs, keys.places[0] * p + keys.places[1]))
        self.rules = RowReading(np.zeros(p, bool), n_variables=p, n_groups=1, width=4 * p)
        by_pairs = resampled and (np.count_nonzero(keys.signs, axis=1) ** 2).sum() <= _MOST_PAIRS
        self.needed = Shared(NeededSums.of(keys.signs)) if by_pairs else None

    def room(self, source: Source) -> int:
        columns = self.rules.n_variables + 1 if self.needed is None else 1
        return 0 if self.model.reduction else columns * padded_length(source.n_rows)

    def solve(self, run: AnyRunner, chunk: Chunk) -> ScaleEstimate:
        if chunk.cov is not None:
            return run.map(scales.of_matrix, *entered(run, chunk)[:2], self.keys)
        if self.needed is not None:
            return self._solve_resamples(run, chunk)
        raw, rules = chunk.raw_rows(run), self.rules
        return run.map_heavy(scales.of_rows, raw, Shared(rules), self.keys, cells=rules.cells(raw))

    def _solve_resamples(self, run: AnyRunner, chunk: Chunk) -> ScaleEstimate:
        assert chunk.rows is not None
        assert isinstance(run, ChunkRunner)
        parts = list(chunk.rows())
        values, counts = parts[0].values[0], np.vstack([np.asarray(some.weights) for some in parts])
        counts = np.pad(counts, ((0, 0), (0, padded_length(len(values)) - len(values))))
        arguments = run.enter(counts), Shared(CommonTable.of(values)), self.needed, self.keys
        return run.in_lanes(min(run.worker.capacity, _LANES), scales.of_resample, *arguments)

    def reader(self, level: float) -> tuple[Callable[[ScaleEstimate], Readout], list[str]]:
        return Partial(scales.read), []

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> ScalesFit:
        return ScalesFit(self.model, stored, source, ids)
