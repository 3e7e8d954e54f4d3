"""What journals print around a matrix: stars, numbered names, notes, and means and deviations."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.data.files.cells import TypedNumber, is_number, tidy
from jaxfa.data.files.closing import statistic_named
from jaxfa.data.files.header import Rows

_STARRED = re.compile(r"(.*?\d)\s*[*†‡\u2217\u204e]+")
_BRACKETED = re.compile(r"[(\[]\s*(.*?)\s*[)\]]")
_WITH_SPREAD = re.compile(r"(\S+?)\s*(?:\(\s*(\S+?)\s*\)|±\s*(\S+))")
_NUMBERED = re.compile(r"\(?(\d+)(?:[.):]\s*|\s+)(\D.*)")
_NOTE = re.compile(r"notes?[.:]|[*†]+ ?p\b", re.I)

_MEAN = r"m|mw|means?|averages?|avg|mittelwerte?|moyennes?|medias?|x̄"
_SD = r"s ?ds?|std|s|(standard|std|st) ?dev(iations?)?|standardabweichung(en)?|[ée]cart type"
_KINDS = {
    "both": rf"({_MEAN}) ({_SD})",
    "mean": _MEAN,
    "sd": _SD,
    "variance": r"var|variances?",
    "n": r"n|sample size",
    "other": r"(cronbach.?s |coefficient |mcdonald.?s )?(alpha|omega|\u03b1|ω)|reliability|"
    r"cr|ave|kurt|icc|(no of |number of )?items",
}


def kind_of(label: str) -> str | None:
    """The statistic that a row's or column's label names, if any."""
    bare = re.sub(r"[\s.:=_*()/±-]+", " ", tidy(label)).strip()
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, bare))
    return next(kinds, "other" if statistic_named(label) else None)


def plain_lines(rows: Rows) -> list[list[str]]:
    """The rows without stars of significance, and without the notes below the table."""
    lines: list[list[str]] = []
    for row in rows:
        line = [cell if isinstance(cell, TypedNumber) else _plain(cell) for cell in row]
        lead = next(filter(None, line), "")
        if _NOTE.match(lead) and sum(any(map(is_number, above)) for above in lines[-9:]) > 1:
            break
        numbers = [cell.strip("().") for cell in line if re.fullmatch(r"\(?\d+[.)]?", cell)]
        if len(numbers) > 1 and numbers == [str(i + 1) for i in range(len(numbers))]:
            line = [
                c.strip("().") if c.strip("().") in numbers and c[0] != "." else c for c in line
            ]
        lines.append(line)
    return lines


def _plain(cell: str) -> str:
    cell = re.sub(r"^[\u2013-]\s?(?=[.,]?\d)", "-", cell.strip().strip('"'))
    starred = _STARRED.fullmatch(cell)
    return starred[1] if starred and is_number(starred[1]) else cell


def bracketed_number(cell: str) -> bool:
    """Whether the cell is a number in brackets, as a reliability on the diagonal is."""
    inner = _BRACKETED.fullmatch(cell)
    return inner is not None and is_number(inner[1])


def readable(cell: str, kinds: tuple[str | None, ...]) -> str:
    """The cell to parse, given the statistics that its row and column hold; empty if unused."""
    if "other" in kinds or all(kinds):
        return ""
    return cell.strip("()") if "sd" in kinds and bracketed_number(cell) else cell


def _halves(cell: str) -> list[str]:
    found = _WITH_SPREAD.fullmatch(cell)
    return [found[1], found[2] or found[3]] if found else [cell, ""]


def with_spreads_apart(lines: list[list[str]]) -> list[list[str]]:
    """A row or column of cells such as `3.2 (1.1)` becomes two."""
    for i, line in enumerate(lines):
        for j, cell in enumerate(line):
            if not cell[:1].isalpha() or kind_of(cell) != "both":
                continue
            if any(_halves(one)[1] for one in line[j + 1 :]):
                means, spreads = zip(*map(_halves, line[j + 1 :]), strict=True)
                two = [[*line[:j], "M", *means], [*line[:j], "SD", *spreads]]
                return [*lines[:i], *two, *lines[i + 1 :]]
            below = (
                [*row[:j], *_halves("".join(row[j : j + 1])), *row[j + 1 :]]
                for row in lines[i + 1 :]
            )
            return [*lines[:i], [*line[:j], "M", "SD", *line[j + 1 :]], *below]
    return lines


def unnumbered(labels: list[str]) -> list[str]:
    """`1. Anxiety` and `2. Mood` without their numbers."""
    found = [match for label in labels if (match := _NUMBERED.fullmatch(label))]
    if len(found) < 2 or (np.diff([int(match[1]) for match in found]) != 1).any():
        return labels
    return [match[2] if (match := _NUMBERED.fullmatch(label)) else label for label in labels]


def _describes(label: str, cells: Iterable[str]) -> bool:
    """Whether a row or column with this label holds a statistic. N must hold sample sizes."""
    kind = kind_of(label)
    return any(re.match(r"\d\d|\d,\d\d\d$", cell) for cell in cells) if kind == "n" else bool(kind)


def statistics_among(
    names: Sequence[str], labels: Sequence[str], cells: Rows
) -> tuple[list[int], list[int]]:
    """The columns and the rows that hold statistics of the variables, such as means.

    A variable may itself be called N or SD. So such a name counts only if it is missing from the
    other side, and the matrix is square without it.
    """
    across, down = ([name.casefold() for name in side] for side in (names, labels))
    columns = [
        j
        for j, name in enumerate(across)
        if name not in down and _describes(name, ("".join(row[j : j + 1]) for row in cells))
    ]
    rows = [i for i, name in enumerate(down) if name not in across and _describes(name, cells[i])]
    others = [name for j, name in enumerate(across) if j not in columns and name]
    if 2 * len(set(others) & set(down)) > len(others):
        return columns, rows
    if not (others and all(map(is_number, others))) and len(names) <= len(labels):
        columns = []
    p = len(names) - len(columns)
    return columns, [i for i in rows if i >= p]


class Descriptives(NamedTuple):
    """The statistics printed beside a matrix: for each kind, a value for each variable."""

    found: dict[str, Array]

    @classmethod
    def of(cls, labelled: Sequence[tuple[str, Array]], names: Sequence[str]) -> "Descriptives":
        found: dict[str, Array] = {}
        for label, values in labelled:
            if (kind := str(kind_of(label))) in found and kind != "n":
                raise InputError(
                    f"The table gives {label!r} twice, perhaps for two groups. Keep one group."
                )
            if kind in ("mean", "sd", "variance"):
                if len(values) != len(names):
                    raise InputError(
                        f"The table has {len(values)} of {label!r} for {len(names)} variables."
                    )
                bad = ~np.isfinite(values) | ((values <= 0) & (kind != "mean"))
                if bad.any():
                    lacking = quoted(np.array(names)[bad])
                    raise InputError(f"The table has no usable {label!r} for {lacking}.")
            if kind != "other":
                found[kind] = values
        return cls(found)

    def n_obs(self) -> int | None:
        """The sample size, if the table gives the same one for all its variables."""
        sizes = self.found.get("n", np.zeros(0))
        sizes = np.unique(sizes[np.isfinite(sizes)])
        return int(sizes[0]) if len(sizes) == 1 and sizes[0] > 1 and sizes[0] % 1 == 0 else None

    def covariances(self, matrix: Array, names: Sequence[str]) -> Array:
        """Scale correlations by the SDs, or check that covariances agree with them."""
        if not self.found.keys() & {"sd", "variance"}:
            return matrix
        sd = self.found["sd"] if "sd" in self.found else np.sqrt(self.found["variance"])
        if np.allclose(matrix.diagonal(), 1):
            return matrix * np.outer(sd, sd)
        if (off := ~np.isclose(np.sqrt(np.abs(matrix.diagonal())), sd, 0.02, 0.006)).any():
            j = int(off.argmax())
            raise InputError(
                f"The diagonal holds {matrix[j, j]:g} for {names[j]!r}, which is neither 1 nor the "
                f"square of its deviation, {sd[j]:g}. If it holds reliabilities, put them in "
                "parentheses or delete them."
            )
        return matrix
