"""`AnalysisFit`: what a user's own analysis returned, for one dataset or a batch."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import quoted
from jaxfa.base.own_code import name_of
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, numbered_cells

if TYPE_CHECKING:
    from jaxfa.results.fit import Selection

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # the keys of a result, with their shapes


@dataclass(frozen=True, repr=False, eq=False)
class AnalysisFit(Fit):
    """The fit of an `Analysis`. `fit["key"]` is what the function returned under that key.

    Attributes:
        indices: A dict of the values that are single numbers.
        messages: The message of the exception that each dataset raised, or an empty string.
    """

    shapes: Shapes

    def parameter_fields(self) -> Arrays:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = np.split(self.stored["values"], ends[:-1], axis=-1)
        return OrderedDict(
            (name, part.reshape((*self.ids.shape, *shape)))
            for (name, shape), part in zip(self.shapes, parts, strict=True)
        )

    @property
    def listing(self) -> Listing:
        return Listing({name: numbered_cells(name, shape) for name, shape in self.shapes})

    @property
    def indices(self) -> Arrays:
        """The single numbers, whose quantiles and cutoffs a simulation follows."""
        fields = self.parameter_fields()
        return {name: fields[name] for name, shape in self.shapes if not shape}

    @property
    def messages(self) -> Array:
        """The message of the exception that each dataset raised, or an empty string."""
        found = self.stored.get("message", np.zeros(self.ids.shape, "S1"))
        return np.char.decode(found, errors="ignore")

    def __getitem__(  # type: ignore[override]
        self, index: "str | Selection | tuple[Selection, ...]"
    ) -> "Array | AnalysisFit":
        if not isinstance(index, str):
            return super().__getitem__(index)
        if index not in (fields := self.parameter_fields()):
            raise KeyError(f"The analysis returns {quoted(fields)}, and not {index!r}.")
        return fields[index][()]

    def heading(self) -> str:
        return f"Analysis by {name_of(self.model.f)}\n{self.describe_data()}"
