"""Lets users say which values are codes for missing answers, and which outlying ones are real.

Every file reader ends by calling `declare`. Its result carries the codes into the fit and the
fit's scorer. `codes.py` refuses the codes that nobody has declared.
"""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data import frames
from jaxfa.data.meaning import PLAIN, Coding, ColumnCoding, Label, as_label, holds, merged
from jaxfa.data.table import Table, as_table, positions_of

if TYPE_CHECKING:
    import pandas as pd

_Values = Label | Iterable[Label] | None
Declared = _Values | Mapping[str, _Values]  # for every column, or by column


def declarations(names: Sequence[str], na: Declared, real: Declared) -> Coding:
    """Check the options `na` and `real`, and return the coding that they give each column."""

    def by_column(option: str, given: Declared) -> Mapping[str, tuple[Label, ...] | Literal[True]]:
        if not isinstance(given, Mapping):
            return dict.fromkeys(names, _listed(option, given))
        positions_of(list(map(str, given)), names)
        return {str(name): _listed(option, values) for name, values in given.items()}

    missing, answers = by_column("na", na), by_column("real", real)
    codes = {name: own for name, own in missing.items() if own is not True}
    coding = {name: ColumnCoding(codes.get(name, ()), answers.get(name, ())) for name in names}
    for own in coding.values():
        if own.real is not True and (both := set(own.na) & set(own.real)):
            raise InputError(f"{both.pop()!r} cannot be both missing and real.")
    return {name: own for name, own in coding.items() if own != PLAIN}


def _listed(option: str, given: object) -> tuple[Label, ...] | Literal[True]:
    """One value of `na` or `real` as a tuple of labels, or `True` for `real="all"`."""
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given) if several else [given]  # type: ignore[call-overload]
    if option == "real" and any(value is True or value == "all" for value in values):
        return True
    labels = tuple(dict.fromkeys(map(as_label, values)))
    if any(isinstance(v, bool) or not isinstance(v, str | numbers.Real) for v in values) or (
        option == "real" and any(isinstance(label, str) for label in labels)
    ):
        allowed = "numbers, or 'all'" if option == "real" else "numbers or words"
        raise InputError(f"{option} takes {allowed}, not {given!r}.")
    return labels


@overload
def declare(
    data: "pd.DataFrame", *, na: Declared = ..., real: Declared = ...
) -> "pd.DataFrame": ...


@overload
def declare(data: Table | Array, *, na: Declared = ..., real: Declared = ...) -> Table: ...
@overload
def declare(
    data: object, *, na: Declared = ..., real: Declared = ...
) -> "pd.DataFrame | Table": ...
def declare(data: object, *, na: Declared = None, real: Declared = None) -> "pd.DataFrame | Table":
    """Say which values are codes for missing answers, and which outlying ones are real.

    Returns a copy of the data: a pandas frame for any frame, and for an array a table that every
    model and scorer takes. A fit of that copy, and the fit's scorer, keep the codes.

    Args:
        na: A number or word that stands for a missing answer, a list of them, or a dict of either
            by column. Those cells become NaN.
        real: Outlying numbers that are real answers, given in the same way. `"all"` accepts every
            value.
    """
    if frames.is_frame(data):
        frame = frames.as_pandas(data)
        keys = dict(zip(frames.require_names(frame.columns), frame.columns, strict=True))
        added = declarations(list(keys), na, real)
        for name in (name for name in added if added[name].na):
            frame[keys[name]] = frames.without_codes(frame[keys[name]], added[name].na)
        frames.keep_declared(frame, merged(frames.declared_in(data), added))
        return frame
    table = as_table(data)
    added, values = declarations(table.names, na, real), table.values
    for j, name in enumerate(table.names):
        if name in added and not table.coding.get(name, PLAIN).is_ranked:
            coded = holds(values[..., j], added[name].na)
            if coded.any():
                values = values.astype(np.float64, copy=values is table.values)
                values[coded, j] = np.nan
    return dataclasses.replace(table, values=values, coding=merged(table.coding, added))
