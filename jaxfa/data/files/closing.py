"""Finds rows of statistics below the data, such as means, which would be taken for cases."""

import collections
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data.files import cells

_LAST_ROWS, _LAST_UNLABELLED = 30, 8
_RECENT_ROWS = 2000
_ID = r"^[^.,]*\d[^.,]*$"
_WORDS = (
    r"totals?|subtotals?|sums?|means?|averages?|avg|counts?|medians?|mode|variances?|range|"
    r"(standard|std|st) ?(dev(iations?)?|err(ors?)?)( [sp])?|std|minimum|maximum|skew(ness)?|"
    r"kurtosis|iqr|valid|missing|overall|summe|gesamt|mittelwert|durchschnitt|anzahl|"
    r"standardabweichung|moyenne|somme|[ée]cart type|media|promedio|suma|totale|totaal|"
    r"gemiddelde|média"
)
# These can also be names, countries or answers, so they count only if the row's numbers agree.
_SHORT = {"n": "n", "m": "mean", "mw": "mean", "sd": "sd", "s d": "sd", "se": "se", "sem": "se"}
_SHORT |= {"var": "var", "min": "min", "max": "max", "md": "median", "mdn": "median"}
_LABEL = re.compile(
    r"((grand|column|col|item|overall|sample|valid|total) )?"
    rf"(?:(?P<word>{_WORDS})|(?P<short>{'|'.join(_SHORT)}|[27]5%|50%))"
    r"( (n|all|scores?|values?|cases|responses))?"
)


def statistic_named(cell: str) -> re.Match[str] | None:
    bare = re.sub(r"\(.*\)", "", cells.tidy(cell))
    return _LABEL.fullmatch(re.sub(r"[\s.:=_*-]+", " ", bare).strip())


class _Label(NamedTuple):
    text: str
    position: int
    short: str | None
    is_clear: bool  # it comes first in its row, and cannot be a person's name


class ClosingRows:
    """Watches a file go by in constant memory, and then refuses it if it ends with statistics."""

    def __init__(self) -> None:
        self._batches: collections.deque[tuple[int, Sequence[pa.Array]]]
        self._batches = collections.deque(maxlen=2)
        self._recent: list[tuple[Array, Array]] = []  # the last rows with numbers, and their places
        self._count: Array = np.zeros(())
        self._sum: Array = np.zeros(())

    def add_cells(self, first_row: int, columns: Sequence[pa.Array]) -> None:
        if any(column.null_count < len(column) for column in columns):
            self._batches.append((first_row, columns))

    def add_numbers(self, first_row: int, columns: Sequence[Array]) -> None:
        counts, sums = [], []
        answered = np.full(len(columns[0]), False)
        with np.errstate(all="ignore"):
            for column in columns:
                total, present = column.sum(), None
                if np.isnan(total):
                    present = ~np.isnan(column)
                    total = column[present].sum()
                answered |= True if present is None else present
                counts.append(len(column) if present is None else np.count_nonzero(present))
                sums.append(total)
            self._count, self._sum = self._count + counts, self._sum + sums
        if len(rows := np.flatnonzero(answered)[-_RECENT_ROWS:]):
            values = np.stack([column[rows] for column in columns], axis=1)
            self._recent = [*self._recent[-1:], (values, first_row + rows)]

    def refuse(self) -> None:
        if not self._recent:
            return
        values, places = map(np.concatenate, zip(*self._recent, strict=True))
        last = range(max(len(places) - _LAST_ROWS, 1), len(places))
        labels = self._labels(places[last.start :])
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", RuntimeWarning)  # empty columns give NaN
            for i in last:
                label = labels.get(places[i])
                below = labels.get(places[i + 1]) if i + 1 < len(places) else None
                if label and (
                    (label.is_clear and i >= len(places) - 3)
                    or (below and below.position == label.position)
                    or self._bears_out(label, values, i)
                ):
                    found = [labels[row].text for row in places[i:] if row in labels]
                    raise InputError(
                        f"The file ends with rows labelled {quoted(found)}, from data row "
                        f"{places[i] + 1}. They seem to be statistics and not cases. Delete them."
                    )
                if name := self._betrayed(values, i, places[i]):
                    raise InputError(
                        f"Data row {places[i] + 1} holds the {name} of each column above it, so "
                        "it is not a case. Delete the statistics at the end of the file."
                    )

    def _has_id(self, row: int) -> bool:
        """Whether the row begins with something like 17 or p17."""
        first, columns = next((one for one in reversed(self._batches) if one[0] <= row), (row, []))
        lead = [column[row - first : row - first + 1] for column in columns[:1]]
        return any(
            not pa.types.is_nested(cell.type) and cells.matching(cells.as_text(cell), _ID)[0]
            for cell in lead
        )

    def _labels(self, rows: Array) -> dict[int, _Label]:
        """The statistics that these rows are labelled as. A label that is repeated is an answer."""
        labels: dict[int, _Label] = {}
        texts = [(first, list(map(cells.text_cells, batch))) for first, batch in self._batches]
        for (first, batch), (_, columns) in zip(texts, self._batches, strict=True):
            own = [int(row) for row in rows if 0 <= row - first < len(columns[0])]
            for j, text in enumerate(batch):
                if text is None or not own:
                    continue
                tail = pa.concat_arrays([text[row - first : row - first + 1] for row in own])
                for row, cell in zip(own, tail.to_pylist(), strict=True):
                    has_word = cell and any(letter.isalpha() or letter == "%" for letter in cell)
                    if not has_word or not (named := statistic_named(cell)):
                        continue
                    whole = pa.concat_arrays([one[j] for _, one in texts]).drop_null()
                    if row in labels or pc.sum(pc.equal(whole, cell)).as_py() > 1:
                        continue
                    leads = not any(column[row - first].is_valid for column in columns[:j])
                    n_words = (~cells.matching(whole, r"\d")).sum()
                    among_numbers = n_words <= max(len(whole) // 10, 1)
                    clear = leads and (not named["short"] or among_numbers)
                    labels[row] = _Label(cell, j, named["short"], bool(clear))
        return labels

    def _exact(self, values: Array, i: int) -> dict[str, Array]:
        """The count, sum and mean of each column above row `i`, over the whole file."""
        count = self._count - (~np.isnan(values[i:])).sum(axis=0)
        total = self._sum - np.nansum(values[i:], axis=0)
        return {"n": count, "sum": total, "mean": total / count}

    def _bears_out(self, label: _Label, values: Array, i: int) -> bool:
        """Whether row `i` holds about the statistic that its label names."""
        row, above, known = values[i], values[:i], self._exact(values, i)
        sd = np.nanstd(above, axis=0, ddof=1)
        known |= {"sd": sd, "var": sd**2, "se": sd / np.sqrt(known["n"])}
        known["median"] = np.nanmedian(above, axis=0)
        known["min"] = np.fmin(np.nanmin(above, axis=0), row)
        known["max"] = np.fmax(np.nanmax(above, axis=0), row)
        named = (
            known.values() if label.short is None else [known[_SHORT.get(label.short, "median")]]
        )
        slack = _rounding(row) + 0.05 * sd  # some statistics are from the recent rows only
        return any(_mostly(np.abs(row - value) <= slack, row) for value in named)

    def _betrayed(self, values: Array, i: int, place: int) -> str | None:
        """The statistic that an unlabelled row equals more closely than a case could by chance."""
        row, known = values[i], self._exact(values, i)
        given = ~np.isnan(row)
        if i < max(5, len(values) - _LAST_UNLABELLED) or given.sum() < max(3, len(row) / 2):
            return None
        slack = _rounding(row)
        near = np.abs(values[:i, given] - row[given]) <= slack
        chance = np.maximum(near.mean(axis=0), 0.1 / i)
        if slack > 0.5:  # a case may answer 3, 3, 3 where the means round to that
            chance = chance[~near.any(axis=0)]
        if np.prod(chance) > 1e-7 or near.all(axis=1).any():
            return None
        for key, name in (("mean", "mean"), ("sum", "sum"), ("n", "count")):
            # A case whose answers were all imputed holds the means too.
            agrees = (abs(row - known[key]) <= slack)[given].all()
            if agrees and not (key == "mean" and self._has_id(place)):
                return name
        return None


def _rounding(row: Array) -> float:
    """Half a unit of the last decimal that the row shows."""
    exact = (d for d in range(6) if not (np.abs(np.round(row, d) - row) > 1e-9).any())
    return 0.5001 * 10.0 ** -next(exact, 6)


def _mostly(agrees: Array, row: Array) -> bool:
    return bool(agrees.sum() >= 0.75 * np.count_nonzero(~np.isnan(row)))
