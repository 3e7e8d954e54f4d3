"""Rules such as `cfi < 0.95 and srmr > 0.08`, whose rates a simulation counts."""

import functools
import math
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, require_number, suggestion

CutoffOption = str | Sequence[str] | Mapping[str, float | Sequence[float]]

CHANGE = "delta_"  # a prefix for an index's difference between two models
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CLAUSE = re.compile(r"\s*([^<>\s]+)\s*([<>]=?)\s*(\S+)\s*")
_FALL_WITH_MISFIT = "cfi", "tli", "pvalue", "logl"
_FAMILY = "chisq df pvalue baseline_chisq baseline_df cfi tli rmsea rmsea_ci_lower rmsea_ci_upper"
INDICES = [
    *(name + kind for name in _FAMILY.split() for kind in ("", "_scaled", "_robust")),
    *"npar srmr rmsr logl minus2ll aic bic chisq_scaling_factor pvalue_bollen_stine".split(),
]


class Clause(NamedTuple):
    name: str
    sign: str
    value: float

    def __str__(self) -> str:
        return f"{self.name} {self.sign} {self.value:.12g}"


class Cutoff(NamedTuple):
    """A rule, which holds if all the clauses of one of its alternatives hold."""

    alternatives: tuple[tuple[Clause, ...], ...]

    @property
    def names(self) -> set[str]:
        return {clause.name for clauses in self.alternatives for clause in clauses}

    @property
    def is_of_changes(self) -> bool:
        return any(name.startswith(CHANGE) for name in self.names)

    def holds(self, indices: Arrays) -> Array:
        """1 where the rule holds and 0 where not; NaN where one of its indices is undefined."""
        met = [
            np.all([_OPERATORS[sign](indices[name], value) for name, sign, value in clauses], 0)
            for clauses in self.alternatives
        ]
        defined = functools.reduce(operator.and_, (np.isfinite(indices[one]) for one in self.names))
        return np.where(defined, np.any(met, axis=0), np.nan)

    def __str__(self) -> str:
        return " or ".join(" and ".join(map(str, clauses)) for clauses in self.alternatives)


def parse_cutoffs(option: object) -> tuple[Cutoff, ...]:
    """Read rules in words, or a dict of cutoffs by index, which reject on the side of misfit."""
    if option is None:
        return ()
    if isinstance(option, Mapping):
        rules = [
            _towards_misfit(str(name), value)
            for name, values in option.items()
            for value in (values if isinstance(values, list | tuple | np.ndarray) else [values])
        ]
    else:
        rules = list(map(_rule, option if isinstance(option, list | tuple) else [option]))
    return tuple(dict.fromkeys(rules))


def _towards_misfit(name: str, value: object) -> Cutoff:
    sign = "<" if name.removeprefix(CHANGE).startswith(_FALL_WITH_MISFIT) else ">"
    return Cutoff(((Clause(name, sign, require_number(f"cutoffs[{name!r}]", value)),),))


def _rule(text: object) -> Cutoff:
    def clause(part: str) -> Clause:
        found = _CLAUSE.fullmatch(part)
        if found is None or not math.isfinite(value := float(found[3])):
            raise ValueError
        return Clause(found[1], found[2], value)

    try:
        words = " ".join(text.split()) if isinstance(text, str) else ""
        return Cutoff(tuple(tuple(map(clause, one.split(" and "))) for one in words.split(" or ")))
    except ValueError:
        raise InputError(
            "Each of cutoffs must be a rule such as 'cfi < 0.95' or 'cfi < 0.95 and srmr > 0.08', "
            f"not {text!r}."
        ) from None


def require_indices(cutoffs: Sequence[Cutoff], known: Collection[str], has_pairs: bool) -> None:
    for cutoff in cutoffs:
        if cutoff.is_of_changes and not has_pairs:
            raise InputError(f"cutoffs: {str(cutoff)!r} needs several models.")
        for name in sorted(name.removeprefix(CHANGE) for name in cutoff.names):
            if name not in known:
                raise InputError(f"cutoffs: there is no index {name!r}.{suggestion(name, known)}")
