"""`ScalesFit`: the scores of keyed scales, their alphas, and the statistics of their items."""

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, counted, printable, wrapped
from jaxfa.base.errors import InputError, quoted
from jaxfa.base.result import batch_index, plain
from jaxfa.core.scales import FIELDS
from jaxfa.data.keys import ScoringKeys
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Cells, Listing, all_cells, parameter_grid
from jaxfa.results.problems import describe_problems
from jaxfa.results.reliability import ResampledCoefficients

if TYPE_CHECKING:
    import pandas as pd

_OF_SCALES, _OF_ITEMS = FIELDS[:2], FIELDS[2:]


class ScalesDescription(Protocol):
    """What the fit reads from its model, `Scales`."""

    @property
    def scoring(self) -> ScoringKeys: ...
    @property
    def method(self) -> str: ...


@dataclass(frozen=True, repr=False, eq=False)
class ScalesFit(Fit):
    """The result of `score_scales`. For a batch, each index also has the dataset's number.

    Attributes:
        scores, n_answered: Frames with a row for each row of the data and a column for each scale.
        alpha, alpha_standardized: Series by scale, from the covariances and from the correlations.
        items: A frame with a row for each item of each scale. `item_rest` is its correlation with
            the sum of the others, and `alpha_if_dropped` is the scale's alpha without it.
        bootstrap: The `Bootstrap`, if one was asked for.
    """

    model: ScalesDescription
    bootstrap: ResampledCoefficients | None = None  # if `score_scales` was asked for one
    index: "pd.Index | None" = None  # of the rows that were scored

    def indexed_like(self, data: object) -> "ScalesFit":
        """The same fit, whose scores have the row labels of `data` if that is a pandas frame."""
        import pandas as pd

        return replace(self, index=data.index) if isinstance(data, pd.DataFrame) else self

    @property
    def scale_names(self) -> tuple[str, ...]:
        return self.model.scoring.scales

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each row of the data, and a column for each scale."""
        return self._by_row("scores")

    @property
    def n_answered(self) -> "pd.DataFrame":
        """How many of each scale's items each row answered."""
        return self._by_row("n_answered")

    def _by_row(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        if name not in self.stored:
            raise InputError("Matrices, resamples and simulated samples have no scores.")
        values, index = self.stored[name], self.index
        if self.ids.ndim:
            index = batch_index(self.ids.shape, row=range(values.shape[-2]))
        return pd.DataFrame(values.reshape(-1, values.shape[-1]), index, list(self.scale_names))

    @property
    def alpha(self) -> "pd.Series":
        return self._by_scale("alpha")

    @property
    def alpha_standardized(self) -> "pd.Series":
        """Alpha from the correlations."""
        return self._by_scale("alpha_standardized")

    def _by_scale(self, name: str) -> "pd.Series":
        import pandas as pd

        index = batch_index(self.ids.shape, scale=self.scale_names)
        return pd.Series(self.stored[name].ravel(), index, name=name)

    @property
    def items(self) -> "pd.DataFrame":
        """A row for each item of each scale, with `item_rest` and `alpha_if_dropped`."""
        import pandas as pd

        entries = self.model.scoring.entries
        table = pd.DataFrame(list(entries) * self.ids.size, columns=["scale", "item", "reversed"])
        table = table.assign(**{name: self.stored[name].ravel() for name in _OF_ITEMS})
        if self.ids.ndim:
            return table.set_axis(batch_index(self.ids.shape).repeat(len(entries)))
        return table

    @property
    def listing(self) -> Listing:
        pairs = [f"{one.scale},{one.item}" for one in self.model.scoring.entries]
        return Listing(
            {name: all_cells(name, self.scale_names) for name in _OF_SCALES}
            | {name: Cells.of([f"{name}[{pair}]" for pair in pairs]) for name in _OF_ITEMS}
        )

    def parameter_fields(self) -> Arrays:
        return {name: self.stored[name] for name in FIELDS}

    def heading(self) -> str:
        scales = counted(len(self.scale_names), "scale")
        return f"{self.model.method.title()} scores of {scales}\n{self.describe_data()}"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each coefficient, with errors and limits after a bootstrap."""
        return super().to_frame() if self.bootstrap is None else self.bootstrap.to_frame()

    def to_dict(self) -> dict[str, object]:
        """The coefficients and the keys, without the scores."""
        entries = [one._asdict() for one in self.model.scoring.entries]
        resampled = {} if self.bootstrap is None else {"bootstrap": self.bootstrap.to_dict()}
        return super().to_dict() | plain({"scales": self.scale_names, "items": entries}) | resampled

    def blocks(self) -> Blocks:
        problems = describe_problems(np.asarray(self.status))
        if self.ids.ndim or not self.converged:
            return [self.heading(), parameter_grid(self.listing, self._estimates()), *problems]
        keys = self.model.scoring
        parts: Blocks = [self.heading(), Grid("Scale", self.scale_names, self._scale_columns())]
        for number, scale in enumerate(keys.scales):
            own = keys.places[0] == number
            labels = ["-" * one.reversed + one.item for one in keys.entries if one.scale == scale]
            parts.append(Grid(scale, labels, {name: self.stored[name][own] for name in _OF_ITEMS}))
        resampled = [] if self.bootstrap is None else self.bootstrap.report()
        return [*parts, *resampled, *(wrapped(printable(line)) for line in self._notices())]

    def _scale_columns(self) -> dict[str, Array]:
        columns = {"items": (self.model.scoring.signs != 0).sum(axis=1)}
        columns |= {name: self.stored[name] for name in _OF_SCALES}
        if "scores" not in self.stored:
            return columns
        scores = self.scores
        spread = {"scored": scores.count(), "mean": scores.mean(), "sd": scores.std()}
        return columns | {name: part.to_numpy() for name, part in spread.items()}

    def _notices(self) -> list[str]:
        entries, lines = self.model.scoring.entries, []
        ranges: dict[tuple[float, ...], dict[str, None]] = {}
        for one, ends in zip(entries, self.stored.get("ends", np.empty((2, 0))).T, strict=False):
            if one.reversed:
                ranges.setdefault(tuple(ends), {})[one.scale] = None
        for (low, high), scales in ranges.items():
            lines.append(f"Reversed between {low:g} and {high:g} in {quoted(scales, 30)}.")
        if against := list(itertools.compress(entries, self.stored["item_rest"] < 0)):
            names = quoted(dict.fromkeys(one.item for one in against), 30)
            lines.append(f"Negatively related to the rest of the scale: {names}. Check the keys.")
        if flat := list(itertools.compress(self.names, ~(self.stored["variances"] > 0))):
            lines.append(f"Constant or unanswered, so with no correlations: {quoted(flat, 30)}.")
        return lines
