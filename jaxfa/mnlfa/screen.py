"""`dif_screen`: a likelihood ratio test of every item for differential functioning."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfa.arrays import Array, Arrays, with_batch_shape
from jaxfa.data.moments import Moments
from jaxfa.data.source import Chunk, Source
from jaxfa.data.table import Levels, Table
from jaxfa.display import Blocks, Grid, wrapped
from jaxfa.engine.execution import split_options
from jaxfa.engine.status import Status, describe_problems
from jaxfa.engine.worker import Worker
from jaxfa.errors import InputError, quoted, require_choice, require_number
from jaxfa.fit import Fit
from jaxfa.mnlfa.model import MNLFA
from jaxfa.mnlfa.sample import Sample, start_of, with_mask
from jaxfa.model import Data, Guide, Model
from jaxfa.parameters import Listing, all_cells
from jaxfa.results import batch_index, plain
from jaxfa.sem.model import chosen_items

if TYPE_CHECKING:
    import pandas as pd

CORRECTIONS = {
    "holm": "Holm's method",
    "fdr": "Benjamini and Hochberg's method",
    "none": "no correction",
}


def adjusted(p_values: Array, correction: str) -> Array:
    """Along the last axis, counting only those that are not NaN."""
    if correction == "none":
        return p_values
    order = np.argsort(p_values, axis=-1)
    ranked = np.take_along_axis(p_values, order, -1)
    rank = np.arange(p_values.shape[-1])
    count = np.isfinite(p_values).sum(axis=-1, keepdims=True)
    if correction == "holm":
        ranked = np.maximum.accumulate(ranked * (count - rank), axis=-1)
    else:
        ranked = np.fmin.accumulate((ranked * count / (rank + 1))[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(np.take_along_axis(ranked, np.argsort(order, axis=-1), -1), 1)


@dataclass(frozen=True)
class DIFScreen(Model):
    """Tests each item's intercept, loading and residual variance on all moderators at once.

    Args:
        model: An `MNLFA` without item bias. What it says of the factors is kept.
        anchors: Items known to be unbiased. All others are then free, and are tested by fixing one
            at a time. Without anchors, each item is freed in turn; the worst that is significant
            stays free, and the rest are tested again.
        correction: `"holm"`, `"fdr"` or `"none"`.
    """

    model: MNLFA
    _: KW_ONLY
    anchors: Any = ()
    correction: str = "holm"
    alpha: float = 0.05

    missing = "fiml"
    reduction = None
    effort = 4000

    def __post_init__(self) -> None:
        model = self.model
        if not isinstance(model, MNLFA) or not model.moderators:
            raise InputError("The screen takes an MNLFA with moderators.")
        if any(
            model.effects.get(kind) for kind in ("intercept", "loading", "log_residual_variance")
        ):
            raise InputError(
                "The screen decides which items are biased, so give it a model without dif."
            )
        vars(self).update(anchors=chosen_items("anchors", self.anchors, model.items))
        require_choice("correction", self.correction, list(CORRECTIONS))
        require_number("alpha", self.alpha, 0, 1, strict=True)
        anchored = {factor for item, factor in model.loadings if item in self.anchors}
        if self.anchors and (
            lacking := [factor for factor in model.factors if factor not in anchored]
        ):
            raise InputError(f"The factor {quoted(lacking)} needs an anchor too.")
        if len(self.anchors) == len(model.items):
            raise InputError("Every item is an anchor, so there is nothing to test.")

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_Estimator":
        return _Estimator(self, names, guide)

    def table(self, data: Any, without: Sequence[str] = (), levels: Levels | None = None) -> Table:
        return self.model.table(data, without, levels)

    def moments(self, given: Moments) -> Moments:
        return self.model.moments(given)

    def used_rows(self, table: Table) -> Array:
        return self.model.used_rows(table)

    def origin(self, n_rows: int, complete: bool) -> str:
        return self.model.origin(n_rows, complete)

    def explain(self, status: Status, data: Data) -> str:
        return self.model.explain(status, data)

    def truth(self, population: Any, data: Data, execution: Any) -> tuple[Any, Arrays]:
        """The items that the population biases should be flagged, and no others."""
        items = self.model.items
        biased = np.array([item in population.biased_items for item in items], float)
        stored = {"imposed": biased, "status": np.zeros((), np.int8)}
        return ScreenResult(self, stored, data.table, np.zeros((), int)), {"flagged": biased}  # type: ignore[arg-type]


class _Estimator:
    def __init__(self, screen: DIFScreen, names: tuple[str, ...], guide: Guide) -> None:
        self.screen = screen
        self.inner = screen.model.estimator(names, Guide(levels=guide.levels))
        layout = self.inner.layout
        self.bias = np.array([layout.bias_of(item) for item in layout.items])
        self.members = (
            np.eye(len(layout.factors))[layout.shape.factor_of].T
            @ np.eye(len(layout.items))[layout.shape.item_of]
        )

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        tests, status, n_obs = [], [], []
        for sample in (one for part in self.inner.samples(chunk) for one in part):
            found = (
                self._tests(worker, sample)
                if isinstance(sample, Sample)
                else np.full(len(self.bias), np.nan)
            )
            failed = Status.NOT_CONVERGED if np.isnan(found).all() else Status.CONVERGED
            tests.append(found)
            status.append(failed if isinstance(sample, Sample) else sample.status)
            n_obs.append(round(sample.n_obs) if isinstance(sample, Sample) else 0)
        df = np.tile(self.bias.sum(axis=1), (len(tests), 1))
        return {
            "chi_square": np.array(tests),
            "df": df,
            "status": np.array(status, np.int8),
            "n_obs": np.array(n_obs),
        }

    def _fits(
        self, worker: Worker, sample: Sample, freed: Array, start: Array
    ) -> tuple[Array, Array]:
        """One batch, with a model for each row of `freed`: their deviances, and their points."""
        layout = self.inner.layout
        masks = layout.mask | (freed @ self.bias)
        found = self.inner.solve(
            worker, [with_mask(layout, sample.data, mask) for mask in masks], list(start * masks)
        )
        return np.where(found["converged"], found["value"] * sample.n_obs, np.nan), found["point"]

    def _tests(self, worker: Worker, sample: Sample) -> Array:
        from scipy.special import chdtrc

        screen, items = self.screen, self.inner.layout.items
        anchors = np.isin(items, screen.anchors)
        freed = ~anchors & anchors.any()
        single = np.eye(len(items), dtype=bool)
        (base,), (point,) = self._fits(
            worker, sample, freed[None], start_of(self.inner.layout, sample)
        )
        while True:
            # An item can be freed only while its factor keeps another that is not.
            last = ((self.members @ ~freed) < 2) @ self.members > 0
            tested = np.flatnonzero(~anchors & (freed | ~last))
            values, points = self._fits(worker, sample, freed ^ single[tested], point)
            tests = np.full(len(items), np.nan)
            tests[tested] = np.maximum(np.where(freed[tested], values - base, base - values), 0)
            p_values = chdtrc(self.bias.sum(axis=1), tests)
            open_to_doubt = ~freed & (adjusted(p_values, screen.correction) < screen.alpha)
            if not open_to_doubt.any():
                return tests
            worst = np.argmax(np.where(open_to_doubt, tests / self.bias.sum(axis=1), -1))
            freed[worst] = True
            (place,) = np.flatnonzero(tested == worst)
            base, point = values[place], points[place]

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> "ScreenResult":
        return ScreenResult(self.screen, with_batch_shape(stored, ids.shape), source, ids)


@dataclass(frozen=True, repr=False, eq=False)
class ScreenResult(Fit):
    """Arrays have an element for each item. Anchors are not tested, and have NaN."""

    model: DIFScreen

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.model.items

    @property
    def chi_square(self) -> Array:
        return self.stored["chi_square"]

    @property
    def df(self) -> Array:
        return self.stored["df"]

    @cached_property
    def p_value(self) -> Array:
        from scipy.special import chdtrc

        return chdtrc(self.df, self.chi_square)

    @property
    def p_adjusted(self) -> Array:
        return adjusted(self.p_value, self.model.correction)

    @property
    def flagged(self) -> Array:
        return (
            self.stored["imposed"] > 0
            if "imposed" in self.stored
            else self.p_adjusted < self.model.alpha
        )

    @property
    def biased(self) -> list[str]:
        """The names of the flagged items, ready for `MNLFA(dif=...)`."""
        self.require_single("biased")
        return np.array(self.names)[self.flagged].tolist()

    @property
    def listing(self) -> Listing:
        return Listing(flagged=all_cells("flagged", self.names))

    def parameter_fields(self) -> Arrays:
        return {"flagged": self.flagged.astype(float)}

    def events(self, level: float) -> Arrays:
        rejections = np.moveaxis(
            np.where(np.isnan(self.p_value), np.nan, self.p_value < self.model.alpha), -1, 0
        )
        return {
            f"uncorrected[{item}]": part for item, part in zip(self.names, rejections, strict=True)
        }

    def _columns(self) -> Arrays:
        return {
            name: getattr(self, name)
            for name in ("chi_square", "df", "p_value", "p_adjusted", "flagged")
        }

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            {name: part.ravel() for name, part in self._columns().items()},
            batch_index(self.ids.shape, item=self.names),
        )

    def to_dict(self) -> dict[str, Any]:
        about = {
            "names": self.names,
            "n_obs": self.n_obs,
            "status": self.status,
            "anchors": self.model.anchors,
        }
        return plain(about | self._columns())

    def heading(self) -> str:
        return f"Screen for differential item functioning\n{self.describe_data()}"

    def blocks(self) -> Blocks:
        model = self.model
        problems = describe_problems(np.asarray(self.status))
        if self.ids.ndim:
            shares = {"share flagged": self.flagged[self.converged].mean(axis=0)}
            return [
                self.heading(),
                Grid(f"{self.ids.size:,} datasets", self.names, shares),
                *problems,
            ]
        marks = [
            "anchor" if item in model.anchors else "yes" * bool(flag)
            for item, flag in zip(self.names, self.flagged, strict=True)
        ]
        moderators = quoted(model.model.moderators, 40)
        correction = CORRECTIONS[model.correction]
        rule = f"Likelihood ratio tests on {moderators}, at {model.alpha:g} with {correction}."
        return [
            self.heading(),
            Grid("Item", self.names, self._columns() | {"flagged": marks}),
            wrapped(rule),
            *problems,
        ]


def dif_screen(model: MNLFA, data: Any, **options: Any) -> ScreenResult:
    """`options` are those of `DIFScreen`, and those that every batch call takes."""
    settings, execution = split_options(options)
    return DIFScreen(model, **settings).fit(data, **execution)
