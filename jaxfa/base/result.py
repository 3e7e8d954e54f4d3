"""What all results share: printing, frames and plain dictionaries."""

import abc
import enum
import pickle
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, overload

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, as_html, as_text
from jaxfa.base.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class Result(abc.ABC):
    """What every result can do. A result prints as tables, and can be pickled.

    Some results hold the rows of your data, and so do their pickles: a bootstrap, and the fit of a
    model that reads rows (groups, weights, clusters, robust estimators, FIML in an SEM, MNLFA).
    Pickling drops a lambda, so whatever needs it again, such as a BCa interval for a `statistic`,
    then raises an error.
    """

    @abc.abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """The result's main table, as a pandas frame."""

    @abc.abstractmethod
    def to_dict(self) -> dict[str, object]:
        """The result's fields as numbers and nested lists, ready for JSON. NaN becomes `None`."""

    @abc.abstractmethod
    def blocks(self) -> Blocks:
        """What printing shows."""

    def __str__(self) -> str:
        return as_text(self.blocks())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


@overload
def plain(value: Mapping[str, object]) -> dict[str, object]: ...
@overload
def plain(value: object) -> object: ...
def plain(value: object) -> object:
    """`value` in Python's own types, with `None` for numbers that JSON lacks."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            array = np.where(np.isfinite(array), array.astype(object), np.array(None))
        return array.tolist()
    return value


class _LostFunction:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: object) -> NoReturn:
        raise InputError(
            f"{self.__name__} could not be pickled with this result. "
            "Define it at the top of a module."
        )


def picklable(function: object) -> object:
    """A user's function, or a stand-in if it is a lambda: results must survive pickling."""
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _LostFunction(getattr(function, "__name__", "A function"))
    return function


def factor_names(k: int) -> tuple[str, ...]:
    return tuple(f"F{j + 1}" for j in range(k))


def batch_index(batch: Sequence[int], **inner: Sequence[Hashable]) -> "pd.Index":
    """Row labels: a level for each batch axis, then the levels in `inner`."""
    import pandas as pd

    axes = ["dataset"] if len(batch) == 1 else [f"dataset_{i}" for i in range(len(batch))]
    index = pd.MultiIndex.from_product([*map(range, batch), *inner.values()], names=[*axes, *inner])
    return index if index.nlevels > 1 else index.get_level_values(0)


def matrix_frame(matrices: Array, names: Sequence[str], columns: Sequence[str]) -> "pd.DataFrame":
    """A row for each variable of each dataset."""
    import pandas as pd

    index = batch_index(matrices.shape[:-2], variable=names)
    return pd.DataFrame(matrices.reshape(-1, len(columns)), index, list(columns))
