"""What a scorer holds: all that is needed to score new data, and nobody's own data."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from jaxfa.data.meaning import Coding
from jaxfa.results.scoring.admission import OutOfRange
from jaxfa.results.scoring.rule import BatchRules, Rule

if TYPE_CHECKING:
    from jaxfa.engine.devices import Devices


class ScoringOptions(TypedDict, total=False):
    """The keywords that making a scorer and calling it both take. See `Scorer.with_options`."""

    min_answered: int
    out_of_range: OutOfRange
    device: "Devices"
    n_threads: int | None


@dataclass(frozen=True, repr=False, eq=False)
class ScorerRecord:
    method: str
    names: tuple[str, ...]  # every column that it reads
    factor_names: tuple[str, ...]
    rule: Rule | BatchRules
    coding: Coding = field(default_factory=dict)  # each column's codes, categories and range
    covariates: tuple[str, ...] = ()  # the columns that are no answers, groups included
    by_number: bool = False  # an array's columns are x1, x2, ..., as the model's syntax took them
    min_answered: int = 1
    out_of_range: OutOfRange = "stop"
    device: "Devices" = None  # this and the next are not saved
    n_threads: int | None = None
