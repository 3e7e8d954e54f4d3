"""Whole columns of a file, each as numbers, categories or labels."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data.declaring import Declared, declarations
from jaxfa.data.files import cells
from jaxfa.data.files.closing import ClosingRows
from jaxfa.data.files.identifiers import digit_labels, has_id_name
from jaxfa.data.files.sheet import Sheet
from jaxfa.data.meaning import Coding

if TYPE_CHECKING:
    import pandas as pd

# With a smaller share of numbers, a column is text that happens to hold some.
_NUMERIC_SHARE = 0.2


class Contents:
    """Reads the columns at the positions `values` and `labels`. Labels never become numbers."""

    def __init__(self, sheet: Sheet, values: Iterable[int], labels: Iterable[int] = ()) -> None:
        self.sheet, values = sheet, list(values)
        parts: dict[int, list[pa.Array]] = {j: [] for j in (*values, *labels)}
        closing, filled, done = ClosingRows(), [np.empty(0, bool)], 0
        for batch in sheet.batches():
            closing.add_cells(done, batch)
            filled.append(cells.filled_rows(batch))
            done += len(batch[0])
            for j, own in parts.items():
                own.append(batch[j])
        self.filled: Array = np.concatenate(filled)  # the rows that have something in some cell
        if not self.filled.any():
            raise InputError("The file has no rows of data.")
        self.columns = {j: _joined(self.name(j), own) for j, own in parts.items()}
        self._parsed = {j: self._parse(j) for j in values}
        if values:
            closing.add_numbers(0, [numbers for numbers, _ in self._parsed.values()])
        closing.refuse()

    def _parse(self, j: int) -> tuple[Array, Array]:
        notation, name = self.sheet.notation_in(j), self.sheet.names[j]
        if notation.missing_numbers and (not name or has_id_name(name)):
            values, strays = notation.with_codes(()).numbers(self.columns[j])
            present = values[~np.isnan(values)]
            if not len(strays) and len(np.unique(present)) == len(present):
                return values, strays  # case 99 keeps its number, though 99 marks a missing answer
        return notation.numbers(self.columns[j])

    def coding(self, places: Mapping[str, int], real: Declared) -> Coding:
        """What the user declared about these columns, for the fit and its scorer to keep."""
        na = {name: self.sheet.notation_in(j).declared for name, j in places.items()}
        if isinstance(real, Mapping):
            by_place = {self.sheet.find(str(name)): values for name, values in real.items()}
            real = {name: by_place.get(j) for name, j in places.items()}
        return declarations(list(places), na, real)

    def name(self, j: int) -> str:
        return self.sheet.names[j] or f"column {j + 1}"

    def required_numbers(self, j: int) -> Array:
        values, strays = self._parsed[j]
        if len(strays):
            raise self.sheet.stray_error(j, self.columns[j], strays[0])
        return values

    def numbers(self, j: int) -> Array | None:
        """The column's numbers, or `None` if it is text."""
        values, strays = self._parsed[j]
        name, n_numbers = self.sheet.names[j], np.count_nonzero(~np.isnan(values))
        is_numeric = n_numbers >= _NUMERIC_SHARE * (n_numbers + len(strays))
        if len(strays) and not (is_numeric and name and not has_id_name(name)):
            return None
        return self.required_numbers(j)

    @cached_property
    def digit_labels(self) -> set[int]:
        clean = {j: values for j, (values, strays) in self._parsed.items() if not len(strays)}
        return digit_labels(self.sheet.names, self.columns, clean)

    def is_ordered(self, j: int) -> bool:
        return j in self.sheet.ranked or getattr(self.columns[j].type, "ordered", False)

    def is_categorical(self, j: int) -> bool:
        return j in self.sheet.ranked or pa.types.is_dictionary(self.columns[j].type)

    def categories(self, j: int) -> "pd.Categorical":
        """A categorical in the file's order of levels, without those that mark a missing value."""
        import pandas as pd

        column = self.columns[j]
        if j in self.sheet.ranked:
            levels = column.drop_null().unique().sort()
            codes = pc.index_in(column, levels)
        else:
            levels, codes = column.dictionary, column.indices
        found = pd.Categorical.from_codes(
            codes.cast(pa.int64()).fill_null(-1).to_numpy(),
            pd.Index(levels.to_pylist()),
            ordered=self.is_ordered(j),
        )
        return found.remove_categories(found.categories[self.sheet.notation_in(j).missing(levels)])

    def labels(self, j: int) -> Array:
        """Text, with `None` where missing."""
        text = pc.utf8_normalize(pc.utf8_trim_whitespace(cells.as_text(self.columns[j])), "NFC")
        missing = self.sheet.notation_in(j).missing(self.columns[j])
        return np.where(missing, np.array(None), text.to_numpy(zero_copy_only=False))


def _joined(name: str, parts: list[pa.Array]) -> pa.Array:
    whole = pa.concat_arrays(parts)
    if getattr(whole.type, "ordered", False):
        # Arrow appends levels that earlier parts lack, which would make them the highest.
        longest = max((part.dictionary for part in parts), key=len)
        if not whole.dictionary.equals(longest):
            raise InputError(
                f"The parts of the file order the levels of {name!r} differently. "
                "Save it again with one list of levels."
            )
    return whole
