"""`dif_screen`: a likelihood ratio test of every item for differential functioning."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TypedDict, Unpack, cast

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, quoted, require_choice, require_number
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.mnlfa.problem import width_for
from jaxfa.core.mnlfa.screen import ScreenEstimate, ScreenRules, screened
from jaxfa.core.summaries import Readout
from jaxfa.data.source import Chunk, Source
from jaxfa.data.syntax.coefficients import OF_ITEMS
from jaxfa.engine.execution import Execution, ExecutionOptions, split_options
from jaxfa.engine.runners import AnyRunner
from jaxfa.models.estimator import CoreEstimator, Guide
from jaxfa.models.mnlfa.model import MNLFA
from jaxfa.models.sem.options import chosen_items
from jaxfa.models.wrapping import WrappingModel
from jaxfa.results.mnlfa.screen import CORRECTIONS, ScreenResult


@checks_keywords()
@dataclass(frozen=True)
class DIFScreen(WrappingModel):
    """Tests each item for differential item functioning (DIF), as a model for simulations.

    An item's test covers the effects of all moderators on its intercept, loading and residual
    variance.

    Args:
        model: An `MNLFA` without `dif`. Its effects on the factors are kept in every test.
        anchors: Items that are known to be unbiased. Without any, the screen searches for the
            biased items one at a time.
        correction: The correction for testing many items: `"holm"`, `"fdr"` or `"none"`.
        alpha: An item is flagged if its corrected p-value is below this.
    """

    model: MNLFA
    _: KW_ONLY
    anchors: Sequence[str] = ()
    correction: str = "holm"
    alpha: float = 0.05

    missing = "fiml"
    reduction = None

    def __post_init__(self) -> None:
        model = self.model
        if not isinstance(model, MNLFA) or not model.moderators:
            raise InputError("The screen takes an MNLFA with moderators.")
        if any(model.effects.get(kind) for kind in OF_ITEMS):
            raise InputError(
                "The screen decides which items are biased, so give it a model without dif."
            )
        vars(self).update(anchors=chosen_items("anchors", self.anchors, model.items))
        require_choice("correction", self.correction, list(CORRECTIONS))
        require_number("alpha", self.alpha, 0, 1, strict=True)
        anchored = {factor for item, factor in model.loadings if item in self.anchors}
        lacking = [factor for factor in model.factors if factor not in anchored]
        if self.anchors and lacking:
            raise InputError(f"The factor {quoted(lacking)} needs an anchor too.")
        if len(self.anchors) == len(model.items):
            raise InputError("Every item is an anchor, so there is nothing to test.")

    @property
    def effort(self) -> int:
        return 4 * self.model.effort

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_ScreenEstimator":
        return _ScreenEstimator(self, names, guide)

    def suited_to(self, data: object) -> "DIFScreen":
        return replace(self, model=self.model.suited_to(data))


class _ScreenEstimator(CoreEstimator[ScreenEstimate]):
    def __init__(self, screen: DIFScreen, names: tuple[str, ...], guide: Guide) -> None:
        self.screen = screen
        self.inner = screen.model.estimator(names, Guide(levels=guide.levels))
        layout = self.inner.layout
        bias = np.array([layout.bias_of(item) for item in layout.items])
        anchors = np.isin(layout.items, screen.anchors)
        self.rules = ScreenRules(bias, anchors, screen.alpha, screen.correction)
        widest = int((layout.mask | bias[~anchors].any(axis=0)).sum())
        self.inner.problem = replace(layout.problem, width=width_for(widest, len(layout.mask)))

    def room(self, source: Source) -> int:
        return self.inner.room(source)

    def solve(self, run: AnyRunner, chunk: Chunk) -> ScreenEstimate:
        return screened(*self.inner.prepare(run, chunk), self.rules)

    def reader(self, level: float) -> tuple[Callable[[ScreenEstimate], Readout], list[str]]:
        return self.rules, [f"uncorrected[{item}]" for item in self.inner.layout.items]

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> ScreenResult:
        return ScreenResult(self.screen, stored, source, ids)


class _Settings(TypedDict, total=False):
    anchors: Sequence[str]
    correction: str
    alpha: float


class _Options(_Settings, ExecutionOptions):
    pass


@checks_keywords(DIFScreen, Execution)
def dif_screen(model: MNLFA, data: object, **options: Unpack[_Options]) -> ScreenResult:
    """Test each item of an `MNLFA` for bias in `data`, and return a `ScreenResult`.

    Args:
        options: The options of `DIFScreen`, and `chunk_size`, `n_threads`, `device` and `progress`.
    """
    settings, execution = split_options(options)
    return DIFScreen(model, **cast(_Settings, settings)).fit(data, **execution)
