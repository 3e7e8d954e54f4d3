"""`Scorer`: scores new data, of any kind of table, by any rule."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack, get_args

import numpy as np

from jaxfa.base.arrays import Array, real_array
from jaxfa.base.errors import FitWarning, InputError, require_choice, require_count, require_flag
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.scores import POSTERIOR_METHODS
from jaxfa.data.columns import Columns
from jaxfa.data.declaring import Declared, declarations
from jaxfa.data.files.writing import FileName
from jaxfa.data.frames import as_narwhals, is_frame, is_frame_list, require_names
from jaxfa.data.meaning import PLAIN, Coding, ColumnCoding, Strays, merged
from jaxfa.data.syntax.products import columns_behind
from jaxfa.data.table import Table, default_names, positions_of
from jaxfa.results.scoring import storage
from jaxfa.results.scoring.admission import Admission, NewRows, OutOfRange, RowReader
from jaxfa.results.scoring.description import DescribedScorer
from jaxfa.results.scoring.linear import LinearRule
from jaxfa.results.scoring.record import ScoringOptions
from jaxfa.results.scoring.rule import BatchRules, Rule, ScoringRun

if TYPE_CHECKING:
    import jax

_BLOCK_CELLS = 2**15  # admitted at once
_STRETCH_CELLS = 2**22  # given to a rule at once
N_ANSWERED = "n_answered"


def like_input(data: object, scores: Array, names: tuple[str, ...]) -> Any:
    """A frame of the same library and index for a frame; the array for an array."""
    import narwhals.stable.v2 as nw

    if not is_frame(data):
        return scores
    frame = as_narwhals(data)
    if frame.implementation.is_pandas_like():
        return nw.get_native_namespace(frame).DataFrame(
            scores, frame.to_native().index, list(names), copy=False
        )
    return nw.from_numpy(scores, names, backend=frame.implementation).to_native()


def score_columns(factors: tuple[str, ...], se: bool) -> tuple[str, ...]:
    return require_names((*factors, *(f"{f}_se" for f in factors), N_ANSWERED) if se else factors)


def with_labels(coding: Coding, labels: Mapping[str, Iterable[object]]) -> Coding:
    """A fit's coding, in which these columns hold groups."""
    added = {
        name: ColumnCoding(
            coding.get(name, PLAIN).na,
            categories=tuple(x if isinstance(x, str | int | float) else str(x) for x in own),
            is_label=True,
        )
        for name, own in labels.items()
    }
    return {**coding, **added}


def batch_rules(
    shape: tuple[int, ...], rule_of: Callable[[tuple[int, ...]], Rule]
) -> Rule | BatchRules:
    """The rule of one fit, or of each in a batch, where a refusal harms no other fit."""

    def if_any(index: tuple[int, ...]) -> Rule | None:
        with contextlib.suppress(InputError):
            return rule_of(index)
        return None

    return BatchRules(shape, tuple(map(if_any, np.ndindex(*shape)))) if shape else rule_of(())


@dataclass(frozen=True, repr=False, eq=False)
class Scorer(DescribedScorer):
    """Computes factor scores. Get one from `fit.scorer()` or `Scorer.load`, and call it on data.

    Attributes:
        method: The scoring method.
        names: The columns that it reads, in the order that an array must have them.
        factor_names: The factors that it scores.
        coding: A dict with each column's declared codes, ordered categories and range.
        weights, mean, sd: The weights `(p, k)` of a weighted sum, and the means and standard
            deviations by which the items are standardised first.
        determinacy: The correlation of each weighted sum with its factor, for complete rows.
        standard_errors: The root mean square difference between each weighted sum and its factor,
            for complete rows.
    """

    def with_coding(self, coding: Coding) -> "Scorer":
        """This scorer, reading new data as a fit with that `coding` read its own."""
        own = {name: coding[name] for name in self.names if name in coding}
        return dataclasses.replace(self, coding=own)

    def declare(self, *, na: Declared = None, real: Declared = None) -> "Scorer":
        """A copy of this scorer that knows further codes, given as to `jaxfa.declare`."""
        return self.with_coding(merged(self.coding, declarations(self.names, na, real)))

    @checks_keywords()
    def with_options(self, **options: Unpack[ScoringOptions]) -> "Scorer":
        """A copy of this scorer with other defaults. The first two are saved with it.

        Args:
            min_answered: A row with fewer answers gets NaN.
            out_of_range: What to do with a value outside the fitted range. `"stop"` raises an
                error, `"missing"` counts the value as missing and warns, and `"allow"` scores it
                unless it looks like a code.
            device: Compile posterior scores at once, and run them on this device. By default small
                jobs run in NumPy.
            n_threads: The number of threads for compiled code.
        """
        if not options:
            return self
        changed = dataclasses.replace(self, **options)
        require_count("min_answered", changed.min_answered, most=len(self.items))
        require_choice("out_of_range", changed.out_of_range, get_args(OutOfRange))
        if changed.n_threads is not None:
            require_count("n_threads", changed.n_threads)
        if changed.device is not None and self.method not in POSTERIOR_METHODS:
            raise InputError(f"device applies only to 'map' and 'eap', not {self.method!r}.")
        return changed

    def new_run(self, se: bool) -> ScoringRun:
        strays = Strays() if self.out_of_range == "missing" else None
        return ScoringRun(require_flag("se", se), strays, self.device, self.n_threads)

    def coding_for(self, run: ScoringRun) -> Coding:
        """A reader treats the words in `na` as missing, and passes ranked columns to `ranks`."""
        if run.strays is None:
            return self.coding
        return {x: dataclasses.replace(own, strays=run.strays) for x, own in self.coding.items()}

    def __call__(self, data: object, *, se: bool = False, **options: Unpack[ScoringOptions]) -> Any:
        """Score each row of `data`. A frame gives a frame, and an array gives an array `(n, k)`.

        A row is scored from the items that it has. A row with too few answers, or without its group
        or a moderator, gets NaN.

        Args:
            se: Add a column `<factor>_se` for each factor, and then `n_answered`.
            options: The options of `with_options`.
        """
        if options:
            return self.with_options(**options)(data, se=se)
        run = self.new_run(se)
        scores = self.scored(data, run)
        for line in run.notices():
            warnings.warn(line, FitWarning, stacklevel=2)
        return scores

    def scored(self, data: object, run: ScoringRun) -> Any:
        """Scores as a call does, but leaves the notices in `run` for the caller to give."""
        if isinstance(data, np.ndarray):
            return self._score_array(real_array("data", data), run)
        if hasattr(data, "to_frame") and hasattr(data, "index"):  # one row of a pandas frame
            return self.scored(data.to_frame().T, run).iloc[0]
        if is_frame(data) or is_frame_list(data) or isinstance(data, Table):
            scores = self._score_columns(data, run)
            return self._labelled(data, scores, run.se) if scores.ndim == 2 else scores
        if isinstance(data, list | tuple) or self.batch_shape:
            return self._score_array(real_array("data", data), run)
        return self._score_jax(data, run)

    def _labelled(self, data: object, scores: Array, se: bool) -> Any:
        import narwhals.stable.v2 as nw

        frame = like_input(data, scores, score_columns(self.factor_names, se))
        if not se or not is_frame(frame):
            return frame
        return as_narwhals(frame).with_columns(nw.col(N_ANSWERED).cast(nw.Int64)).to_native()

    def _score_jax(self, data: object, run: ScoringRun) -> "jax.Array":
        import jax

        from jaxfa.results.scoring import device

        if not isinstance(data, jax.Array):
            raise InputError(f"data must be a table or an array, not a {type(data).__name__}.")
        rule, is_traced = self.rule, isinstance(data, jax.core.Tracer)
        is_plain = not (run.se or self._is_ranked or self._counts_answers)
        if not (isinstance(rule, LinearRule) and is_plain):
            if is_traced:
                raise InputError(
                    "Under jit, only weighted sums of numbers can be scored, with no groups, se "
                    "or min_answered."
                )
            return device.through_host(partial(self._score_array, run=run), data)
        columns = self._names_in_array(data.shape)
        if not is_traced and next(iter(data.devices())).platform == "cpu":
            return device.through_host(partial(self._score_array, run=run), data)
        rows = data.reshape(-1, len(columns))
        rows = rows if columns == self.names else rows[:, positions_of(self.names, columns)]
        if is_traced:
            scores = device.traced(rule, self._admission.cleaner, rows)
        else:
            scores = device.on_accelerator(rule, self._admission, run.strays, rows)
        return scores.reshape(*data.shape[:-1], len(self.factor_names))

    @cached_property
    def _is_ranked(self) -> bool:
        return any(own.is_ranked for own in self.coding.values())

    @cached_property
    def _is_item(self) -> Array:
        return np.array([name not in self.covariates for name in self.names], np.float32)

    @property
    def _counts_answers(self) -> bool:
        return self.min_answered > 1

    @cached_property
    def _admission(self) -> Admission:
        assert not isinstance(self.rule, BatchRules)
        allows = self.out_of_range == "allow"
        return Admission(self.names, self.coding, self.covariates, self.rule.levels, allows)

    def of_rows(
        self,
        read: RowReader,
        count: int,
        run: ScoringRun,
        first_row: int = 0,
        counted: bool = False,
    ) -> tuple[Array, Array | None]:
        """The columns of `score_columns`; and, if they are `counted`, each row's answers."""
        rule, k = self.rule, len(self.factor_names)
        assert not isinstance(rule, BatchRules)
        answered = np.empty(count) if counted or run.se or self._counts_answers else None
        rows = NewRows(read, first_row, self._admission, run.strays, self._is_item, answered)
        if isinstance(rule, LinearRule):
            scores = rule.in_blocks(rows.block, rows.again, count, run.se)
        else:
            scores, step = np.empty((count, k * (1 + run.se))), -(-_BLOCK_CELLS // len(self.names))
            stretch = step * (_STRETCH_CELLS // _BLOCK_CELLS)
            for start in range(0, count, stretch):
                firsts = range(start, min(start + stretch, count), step)
                blocks = [rows.finite_block(slice(first, first + step)) for first in firsts]
                scores[start : start + stretch] = rule(np.concatenate(blocks), run)
        if answered is not None and self._counts_answers:
            scores[answered < self.min_answered] = np.nan
        if answered is not None and run.se:
            scores = np.column_stack([scores, answered])
        return scores, answered

    def _require_width(self, shape: tuple[int, ...]) -> int:
        if shape[-1:] != (len(self.names),):
            raise InputError(
                f"data must have the {len(self.names)} columns that were fitted, "
                f"but its shape is {shape}."
            )
        return len(self.names)

    def _names_in_array(self, shape: tuple[int, ...]) -> tuple[str, ...]:
        if self.by_number and shape and set(self.names) <= set(default_names(shape[-1])):
            return default_names(shape[-1])
        self._require_width(shape)
        return self.names

    def _score_array(self, values: Array, run: ScoringRun) -> Array:
        names = self._names_in_array(values.shape)
        if self._is_ranked or names != self.names or self.batch_shape:
            scores = self._score_table(Table(np.atleast_2d(values), names), run)
            return scores[..., 0, :] if values.ndim == 1 and not self.batch_shape else scores
        rows = values.reshape(-1, len(names))
        scores = self.of_rows(rows.__getitem__, len(rows), run)[0]
        return scores.reshape(*values.shape[:-1], scores.shape[-1])

    def _score_columns(self, data: object, run: ScoringRun) -> Array:
        if isinstance(data, Table) and data.names == default_names(len(data.names)):
            names = self._names_in_array(data.values.shape)  # a declared array
            if set(data.names) != set(names):
                renamed = dict(zip(data.names, names, strict=True))
                coding = {renamed[name]: own for name, own in data.coding.items()}
                data = Table(data.values, names, coding=coding)
        return self._score_table(data, run)

    def _score_table(self, data: object, run: ScoringRun) -> Array:
        if isinstance(data, Table) and not data.values.size:
            width = len(score_columns(self.factor_names, run.se))
            return np.empty((*(self.batch_shape or data.values.shape[:-2]), 0, width))
        columns = Columns(data, self.coding_for(run))
        positions_of(columns_behind(self.names, columns.names), columns.names)
        scorer = self if columns.coding == self.coding else self.with_coding(columns.coding)
        parts = [columns.uncleaned(name) for name in self.names]
        if self.batch_shape:
            return scorer._score_batch(np.stack(parts).T.reshape(*columns.shape, len(parts)), run)
        scores, _ = scorer.of_rows(
            lambda some: np.stack([part[some] for part in parts]).T, len(parts[0]), run
        )
        return scores.reshape(*columns.shape, scores.shape[-1])

    def _score_batch(self, values: Array, run: ScoringRun) -> Array:
        """`(..., n, k)`: each fit scores its own rows `(..., n, p)`, or all score the same."""
        batch, (n, p) = self.batch_shape, values.shape[-2:]
        assert isinstance(self.rule, LinearRule | BatchRules)
        if values.shape[:-2] not in ((), batch):
            raise InputError(
                f"A batch of fits of shape {batch} cannot score data of shape {values.shape}."
            )
        values = np.broadcast_to(values, (*batch, n, p))
        scores = np.full((*batch, n, len(score_columns(self.factor_names, run.se))), np.nan)
        for index in np.ndindex(*batch):
            if (rule := self.rule.member(index)) is not None:
                own = dataclasses.replace(self, rule=rule)
                if isinstance(rule, LinearRule):  # all read their rows alike
                    vars(own)["_admission"] = self._admission
                scores[index] = own.of_rows(values[index].__getitem__, n, run)[0]
        return scores

    def save(self, path: FileName) -> None:
        """Write the scorer to a JSON file, which holds nobody's answers."""
        if self.batch_shape:
            raise InputError(
                "A batch of scorers cannot be saved. Save one: fits[i].scorer().save(path)."
            )
        storage.save(path, self)

    @classmethod
    def load(cls, path: FileName) -> "Scorer":
        """Read a scorer that `save` or the option `--save` wrote."""
        return cls(**vars(storage.load(path)))
