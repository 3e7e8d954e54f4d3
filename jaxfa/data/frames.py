"""The columns of pandas, Polars and Arrow tables, and what was declared about them."""

import collections
import functools
import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data.meaning import Coding, ColumnCoding, Label, as_label, holds

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas as pd

Series: TypeAlias = "nw.Series[Any]"
_ATTRIBUTE = "jaxfa"  # in `DataFrame.attrs`; as JSON, which pandas copies cheaply and can store


def require_names(names: object, p: int | None = None) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"names must be a list of names, not {names!r}.")
    text = tuple(map(str, names))
    if p is not None and len(text) != p:
        raise InputError(f"There are {len(text)} names for {p} variables.")
    if repeated := [name for name, count in collections.Counter(text).items() if count > 1]:
        raise InputError(f"Duplicate column names: {quoted(repeated)}. Rename or drop them.")
    return text


class Frame(Protocol):
    """What the tables of pandas, Polars and Arrow have in common."""

    @property
    def columns(self) -> Collection[object]: ...
    def __len__(self) -> int: ...


def is_frame(data: object) -> TypeGuard[Frame]:
    return hasattr(data, "columns") and not isinstance(data, np.ndarray)


def as_narwhals(data: Any) -> "nw.DataFrame[Any]":
    import narwhals.stable.v2 as nw

    try:
        return nw.from_native(data, eager_only=True)
    except (TypeError, ValueError) as error:
        require_names(getattr(data, "column_names", None) or data.columns)
        raise InputError(f"Cannot read a {type(data).__name__} as a table: {error}") from None


class FrameColumns(Mapping[str, Series]):
    """A frame's columns by name. Each is made on demand, which saves a small fit much time."""

    def __init__(self, data: object) -> None:
        pandas = sys.modules.get("pandas")
        self._pandas = data if pandas and isinstance(data, pandas.DataFrame) else None
        self._data, self._made = data, dict[str, Series]()
        keys = self._frame.columns if self._pandas is None else self._pandas.columns.tolist()
        self._keys = dict(zip(require_names(keys), keys, strict=True))
        types = () if self._pandas is None else zip(self, self._pandas.dtypes.tolist(), strict=True)
        self._plain = {
            name for name, own in types if isinstance(own, np.dtype) and own.kind in "iuf"
        }

    @functools.cached_property
    def _frame(self) -> "nw.DataFrame[Any]":
        return as_narwhals(self._data)

    def __getitem__(self, name: str) -> Series:
        if name not in self._made:
            self._made[name] = self._frame.get_column(self._keys[name])
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def may_hold_labels(self) -> list[str]:
        """The names of all columns, except those of a pandas frame that are plain numbers."""
        return [name for name in self if name not in self._plain]

    def numbers(self, name: str, coding: ColumnCoding) -> Array:
        """As `column_numbers`, with a short cut for the plain columns of pandas."""
        if self._pandas is not None and name in self._plain and not coding.categories:
            return self._pandas[self._keys[name]].to_numpy()
        return column_numbers(name, self[name], coding)

    def last_words(self, count: int) -> set[str]:
        """The text in the last rows."""
        if self._pandas is None:
            ends = (
                one.tail(count).to_list() for one in self.values() if not one.dtype.is_numeric()
            )
        else:
            names = self.may_hold_labels()
            ends = (self._pandas[self._keys[name]].array[-count:].tolist() for name in names)
        return {cell for end in ends for cell in end if isinstance(cell, str)}


def as_pandas(data: object) -> "pd.DataFrame":
    """A new frame, in which every categorical has the order and levels that `levels_of` gives."""
    import pandas as pd

    frame = as_narwhals(data)
    result: pd.DataFrame = frame.to_pandas().copy(deep=False)
    for key, series in zip(frame.columns, FrameColumns(data).values(), strict=True):
        if is_categorical(series) and not _is_pandas_categorical(series):
            cells = cells_of(series)
            levels = levels_of(series) or sorted(set(cells) - {None}, key=str)
            result[key] = pd.Categorical(cells, list(levels), is_ordered(series))
    return result


def declared_in(data: object) -> Coding:
    """The codes that `declare` or `read_table` left on a frame."""
    stored = json.loads(getattr(data, "attrs", {}).get(_ATTRIBUTE, "{}"))
    return {
        name: ColumnCoding(tuple(na), real is True or tuple(real))
        for name, (na, real) in stored.items()
    }


def keep_declared(frame: "pd.DataFrame", coding: Coding) -> None:
    stored = {name: (own.na, own.real) for name, own in coding.items() if own.na or own.real}
    frame.attrs = {**frame.attrs, _ATTRIBUTE: json.dumps(stored)} if stored else frame.attrs


def is_categorical(series: Series) -> bool:
    import narwhals.stable.v2 as nw

    return isinstance(series.dtype, nw.Enum | nw.Categorical)


def _is_pandas_categorical(series: Series) -> bool:
    return series.implementation.is_pandas() and series.to_native().dtype.name == "category"


def is_ordered(series: Series) -> bool:
    if not is_categorical(series):
        return False
    if series.implementation.is_polars():
        return hasattr(series.dtype, "categories")  # an Enum
    if _is_pandas_categorical(series):
        return bool(series.to_native().cat.ordered)
    return bool(series.to_arrow().type.ordered)


def levels_of(series: Series) -> tuple[object, ...]:
    """A categorical's levels in its own order, used or not. Polars orders only those of an Enum."""
    if not is_categorical(series):
        return ()
    if series.implementation.is_polars():
        return tuple(getattr(series.dtype, "categories", ()))
    if _is_pandas_categorical(series):
        return tuple(series.to_native().cat.categories.tolist())
    return tuple(level for level in series.to_arrow().dictionary.to_pylist() if level is not None)


def ordered_levels(series: Series) -> tuple[Label, ...]:
    """The levels of an ordered categorical as plain numbers or text; none for another column."""
    levels = levels_of(series) if is_ordered(series) else ()
    return tuple(level if isinstance(level, str) else as_label(level) for level in levels)


def cells_of(series: Series) -> Array:
    """Python objects, with `None` where a value is missing."""
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def column_numbers(name: str, series: Series, coding: ColumnCoding) -> Array:
    """A column as numbers. A numeric one is not copied, so it keeps any missing codes."""
    import narwhals.stable.v2 as nw

    if coding.is_ranked:
        return coding.ranks(name, cells_of(series))
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        plain = series.to_numpy()
        if plain.dtype.kind in "biuf":
            return plain
        return series.cast(nw.Float64).to_numpy().astype(np.float64)
    if dtype.is_temporal():
        raise InputError(f"Column {name!r} holds dates or times. Convert it to numbers or drop it.")
    if _is_pandas_categorical(series) and series.to_native().cat.categories.dtype.kind in "biuf":
        return np.asarray(series.to_native().astype(np.float64))
    values = np.full(len(series), np.nan)
    for row, cell in enumerate(cells_of(series)):
        if cell is None or (isinstance(cell, str) and as_label(cell) in coding.na):
            continue
        if isinstance(cell, str | bytes | complex) or not hasattr(cell, "__float__"):
            raise InputError(
                f"Column {name!r} is not numeric: row {row} holds {cell!r}. "
                "Convert it to numbers or drop it."
            )
        values[row] = cell
    return values


def without_codes(column: "pd.Series", na: tuple[Label, ...]) -> "pd.Series":
    """The column with NaN in place of the missing codes `na`."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Series(column.cat.categories)
        return column.cat.remove_categories(list(levels[without_codes(levels, na).isna()]))
    if column.dtype.kind in "iuf":
        coded = holds(column.to_numpy(np.float64, na_value=np.nan), na)
    elif column.dtype.kind in "OU":
        words = [cell for cell in column.dropna().unique() if as_label(cell) in na]
        coded = column.isin(words).to_numpy()
    else:
        return column
    return column.mask(coded).infer_objects() if coded.any() else column


def is_frame_list(data: object) -> TypeGuard[Sequence[object]]:
    """Whether `data` is a list of frames, or of such lists."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if isinstance(data[0], list | tuple):
        return is_frame_list(data[0])
    return not np.isscalar(data[0]) and any(map(is_frame, data))


def end_to_end(frames: Sequence[object]) -> tuple["pd.DataFrame", tuple[int, ...]]:
    """A list of frames as one, matched by name, and the shape `(..., n)` of its rows."""
    import pandas as pd

    def joined(one: object) -> tuple[pd.DataFrame, tuple[int, ...]]:
        if is_frame(one):
            return as_pandas(one), (len(one),)
        if is_frame_list(one):
            return end_to_end(one)
        raise InputError("A list of frames matches columns by name, so it can hold only frames.")

    parts, shapes = zip(*map(joined, frames), strict=True)
    if len(set(shapes)) > 1:
        raise InputError(
            "The frames of a list must have the same number of rows. Fit them one at a time."
        )
    for i, part in enumerate(parts):
        if odd := set(part.columns) ^ set(parts[0].columns):
            raise InputError(
                f"The frames of a list must have the same columns, but frames 0 and {i} differ in "
                f"{quoted(sorted(odd, key=str))}."
            )
    whole = pd.concat(parts, ignore_index=True)
    for key in {key for part in parts for key in part.select_dtypes("category")}:
        if not isinstance(whole[key].dtype, pd.CategoricalDtype):
            whole[key] = _with_shared_levels(key, whole[key], [part[key].dtype for part in parts])
    return whole, (len(parts), *shapes[0])


def _with_shared_levels(
    key: object, column: "pd.Series", dtypes: list["pd.CategoricalDtype"]
) -> "pd.Series | pd.Categorical":
    """The joined column as one ordered categorical, if the frames agree on the order."""
    import pandas as pd

    if not any(getattr(dtype, "ordered", False) for dtype in dtypes):
        return column
    orders = [list(dtype.categories) for dtype in dtypes if getattr(dtype, "ordered", False)]
    levels = max(orders, key=len)
    if not any(ColumnCoding(categories=tuple(order)).is_ranked for order in orders):
        levels = sorted(set().union(*orders))
    if len(orders) < len(dtypes) or any(
        order != [level for level in levels if level in order] for order in orders
    ):
        raise InputError(f"The frames of the list order the levels of {key!r} differently.")
    return pd.Categorical(column, levels, ordered=True)
