"""What replications say of fit: indices, their changes between models, tests and selections."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid
from jaxfa.base.errors import InputError
from jaxfa.experiments.simulation.cutoffs import CHANGE, Cutoff
from jaxfa.experiments.simulation.histogram import Histogram, StoredHistogram
from jaxfa.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd

BOLLEN_STINE = "pvalue_bollen_stine"
_CRITERIA = "aic", "bic"
_TIE = 1e-6  # between the criteria of equivalent models
_PRINTED = "mean sd q05 q50 q95 rejection".split()
_UNPRINTED = "npar", "df", "baseline", "logl", "minus2ll", "rmsea_ci"


class Observed(NamedTuple):
    """The indices and events of a model or a pair, by replication; NaN where undefined."""

    indices: Arrays
    events: Arrays


def indices_of(fits: Fit) -> Arrays:
    """The fit indices, the test and any bootstrap's p-value; NaN for a fit that failed."""
    found = dict(getattr(fits, "indices", {}))
    if found and "chisq" not in found and hasattr(fits, "chi_square"):
        test = {"chisq": "chi_square", "df": "df", "pvalue": "p_value"}
        found = {name: getattr(fits, field) for name, field in test.items()} | found
    if BOLLEN_STINE in fits.stored:
        found[BOLLEN_STINE] = fits.stored[BOLLEN_STINE]
    good = fits.converged
    return {
        name: np.where(good, part, np.nan)
        for name, part in found.items()
        if fits.rmsea_limits or not name.startswith("rmsea_ci")
    }


def with_limits(fits: Fit, wanted: bool) -> Fit:
    return fits if fits.rmsea_limits == wanted else dataclasses.replace(fits, rmsea_limits=wanted)


def rejects(p_value: Array, level: float) -> Array:
    """1 where the test rejects. That includes equality, which a bootstrap's p-value can reach."""
    return np.where(np.isnan(p_value), np.nan, p_value <= 1 - level + 1e-12)


def events_of(indices: Arrays, cutoffs: Sequence[Cutoff], level: float) -> Arrays:
    events = {str(one): one.holds(indices) for one in cutoffs if one.names <= indices.keys()}
    if BOLLEN_STINE not in indices:
        return events
    return {"rejection_bollen_stine": rejects(indices[BOLLEN_STINE], level)} | events


def contrast(
    fits: tuple[Fit, Fit], indices: tuple[Arrays, Arrays], cutoffs: Sequence[Cutoff], level: float
) -> Observed:
    """The second model's indices less the first's, and the nested test where there is one."""
    from jaxfa.models.sem.compare import compare

    first, second = indices
    changes = {
        CHANGE + name: second[name] - first[name]
        for name in first
        if name in second and not name.startswith(("pvalue", "baseline", "rmsea_ci"))
    }
    test, events = {}, {}
    with contextlib.suppress(InputError), np.errstate(all="ignore"):
        nested = compare(*fits)
        test = {"chisq_nested": nested.chi_square, "pvalue_nested": nested.p_value}
        events = {"rejection": rejects(nested.p_value, level)}
    both = second | test | changes
    events |= {
        str(one): one.holds(both)
        for one in cutoffs
        if one.is_of_changes and one.names <= both.keys()
    }
    return Observed(test | changes, events)


def selections(fits: Mapping[str, Fit], indices: Mapping[str, Arrays]) -> dict[str, Arrays]:
    """By model: whether each criterion prefers it. Models that tie share the replication."""
    rivals = [
        name
        for name, own in fits.items()
        if indices[name].keys() >= set(_CRITERIA)
        and getattr(getattr(own.model, "method", None), "has_likelihood", True)
    ]
    if len(rivals) < 2 or len({_likelihood_of(fits[name]) for name in rivals}) > 1:
        return {}
    chosen: dict[str, Arrays] = {name: {} for name in rivals}
    for criterion in _CRITERIA:
        values = np.array([indices[name][criterion] for name in rivals])
        best = values <= values.min(axis=0) + _TIE
        shares = best / np.where(np.isfinite(values).all(axis=0), best.sum(axis=0), np.nan)
        for name, share in zip(rivals, shares, strict=True):
            chosen[name][f"selected_by_{criterion}"] = share
    return chosen


def _likelihood_of(fits: Fit) -> tuple[object, ...]:
    """What must be equal for two models' AIC or BIC to be comparable."""
    model = fits.model
    kind = (getattr(model, name, None) for name in ("ordered", "correlation"))
    return type(fits), frozenset(fits.names), fits.source.origin, *kind


class StoredMeasures(TypedDict):
    count: int
    indices: dict[str, StoredHistogram]
    events: dict[str, list[float]]


@dataclass(frozen=True)
class Measures:
    """The sums of what was `Observed`. Adding two pools their replications."""

    count: int
    indices: dict[str, Histogram]
    events: Arrays  # the count of values, their sum and their sum of squares

    @classmethod
    def of(cls, observed: Observed, count: int, level: float) -> "Measures":
        indices = {
            name: Histogram.of(
                values, int(np.nansum(rejects(values, level))) if name[:6] == "pvalue" else None
            )
            for name, values in observed.indices.items()
        }
        return cls(count, indices, {name: sums_of(one) for name, one in observed.events.items()})

    def __add__(self, other: "Measures") -> "Measures":
        indices, events = other.indices | self.indices, other.events | self.events
        for name in self.indices.keys() & other.indices.keys():
            indices[name] += other.indices[name]
        for name in self.events.keys() & other.events.keys():
            events[name] = events[name] + other.events[name]
        return Measures(self.count + other.count, indices, events)

    def binned(self) -> "Measures":
        indices = {name: one.binned() for name, one in self.indices.items()}
        return Measures(self.count, indices, self.events)

    def rows(self) -> list[dict[str, object]]:
        """A row for each index that is defined in some replication."""
        return [{"index": name, **one.row()} for name, one in self.indices.items() if one.sums[0]]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = self.rows()
        return pd.DataFrame(rows, columns=None if rows else ["index", "n", "mean", "sd"])

    def blocks(self) -> Blocks:
        rows = {
            name: one.row()
            for name, one in self.indices.items()
            if one.sums[0] and not name.removeprefix(CHANGE).startswith(_UNPRINTED)
        }
        columns = {name: [row.get(name) for row in rows.values()] for name in _PRINTED}
        return [Grid("index", list(rows), columns)] if rows else []

    def to_json(self) -> dict[str, object]:
        indices = {name: one.to_json() for name, one in self.indices.items()}
        return {"count": self.count, "indices": indices, "events": self.events}

    @classmethod
    def from_json(cls, stored: StoredMeasures) -> "Measures":
        indices = {name: Histogram.from_json(one) for name, one in stored["indices"].items()}
        events = {name: np.array(sums, float) for name, sums in stored["events"].items()}
        return cls(int(stored["count"]), indices, events)


def sums_of(event: Array) -> Array:
    """The count, the sum and the sum of squares of the finite values."""
    values = event[np.isfinite(event)].astype(float)
    return np.array([len(values), values.sum(), values @ values])
