"""What a bootstrap draws: rows or clusters, within strata."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxfa.base.arrays import Array, padded, power_of_two
from jaxfa.base.errors import InputError, suggestion
from jaxfa.core.weights import ResamplingPlan
from jaxfa.data.frames import FrameColumns, is_frame

# Past this many units the jackknife leaves out groups, so it costs less than the bootstrap.
MOST_JACKKNIFE_GROUPS = 1000
_LEAST_CAPACITY = 4096


@dataclass(frozen=True, eq=False)
class Design:
    """Units are the rows or clusters that are drawn. They are numbered stratum by stratum."""

    n_rows: int  # in the data, used or not
    rows: Array  # the numbers of the rows that the analysis uses
    unit_of_row: Array  # for each of those
    stratum_of_unit: Array
    clustered: bool

    @property
    def n_units(self) -> int:
        return len(self.stratum_of_unit)

    @cached_property
    def rows_are_units(self) -> bool:
        return bool((self.unit_of_row == np.arange(len(self.rows))).all())

    def describe(self) -> str:
        n_strata = self.stratum_of_unit[-1] + 1
        within = f" within {n_strata:,} strata" if n_strata > 1 else ""
        return f"{self.n_units:,} {'clusters' if self.clustered else 'rows'}{within}"

    def jackknife_groups(self, seed: int) -> tuple[Array, Array]:
        """The group of each unit, and the stratum of each group."""
        return _jackknife_groups(self.stratum_of_unit, seed)

    def plan(self, seed: Array, groups: Array | None = None) -> ResamplingPlan:
        """The plan that draws resamples, or else leaves out each of the `groups` of units."""
        sizes = np.bincount(self.stratum_of_unit)

        def fixed(values: Array) -> Array:
            return padded(values.astype(np.int32), self.capacity)

        return ResamplingPlan(
            seed=seed,
            n_units=self.n_units,
            n_rows=len(self.rows),
            stratum_start=fixed((sizes.cumsum() - sizes)[self.stratum_of_unit]),
            stratum_size=fixed(sizes[self.stratum_of_unit]),
            unit_of_row=fixed(self.unit_of_row),
            group_of_unit=fixed(np.full(self.n_units, -1) if groups is None else groups),
            jackknife=groups is not None,
        )

    @property
    def capacity(self) -> int:
        """The padded number of rows."""
        return power_of_two(len(self.rows), _LEAST_CAPACITY)


def _jackknife_groups(stratum_of_unit: Array, seed: int) -> tuple[Array, Array]:
    n_units = len(stratum_of_unit)
    if n_units <= MOST_JACKKNIFE_GROUPS:
        return np.arange(n_units), stratum_of_unit
    # Dealing out each shuffled stratum gives every group the same mix of strata.
    shuffled = np.lexsort((np.random.default_rng(seed).random(n_units), stratum_of_unit))
    groups = np.empty(n_units, int)
    groups[shuffled] = np.arange(n_units) % MOST_JACKKNIFE_GROUPS
    return groups, np.zeros(MOST_JACKKNIFE_GROUPS, int)


def jackknife_of_rows(n_rows: int, seed: int) -> Array:
    """The group of each row of a sample without strata or clusters."""
    return _jackknife_groups(np.zeros(n_rows, int), seed)[0]


def design_for(
    data: object, used: Array, cluster: object, strata: object, groups: Array | None = None
) -> Design:
    """`used` marks the rows of `data` that have the values that the analysis needs.

    A model's `groups` are strata too, unless clusters reach across them.
    """
    rows = np.flatnonzero(used)
    units = np.arange(len(rows)) if cluster is None else _codes("cluster", cluster, data, used)
    layers = np.zeros(len(rows), int) if strata is None else _codes("strata", strata, data, used)
    if (
        groups is not None
        and len(np.unique(units * (groups[used].max() + 1) + groups[used])) == units.max() + 1
    ):
        layers = np.unique(layers * (groups[used].max() + 1) + groups[used], return_inverse=True)[1]
    stratum_of_unit = np.empty(units.max() + 1, int)
    stratum_of_unit[units] = layers
    if len(split := rows[stratum_of_unit[units] != layers]):
        raise InputError(
            f"The cluster of row {split[0]} lies in more than one stratum. Clusters must nest in "
            "strata; if labels restart in each stratum, make them unique."
        )
    if len(stratum_of_unit) < 2:
        raise InputError("There is only one cluster, so every resample would be the same data.")
    if np.bincount(stratum_of_unit).max() < 2:
        unit = "row" if cluster is None else "cluster"
        raise InputError(
            f"Each of the strata has one {unit}, so every resample would be the same data."
        )
    order = np.argsort(stratum_of_unit, kind="stable")
    return Design(
        len(used), rows, np.argsort(order)[units], stratum_of_unit[order], cluster is not None
    )


def _codes(option: str, labels: object, data: object, used: Array) -> Array:
    """Labels as numbers in order of first appearance, so that their spelling changes no draw."""
    import pandas as pd

    if isinstance(labels, str):
        if not is_frame(data):
            raise InputError(
                f"{option}={labels!r} names a column, but an array has no names. Pass labels."
            )
        columns = FrameColumns(data)
        if labels not in columns:
            raise InputError(
                f"{option}: there is no column {labels!r}.{suggestion(labels, columns)}"
            )
        labels = columns[labels].to_list()
    labels = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if labels.shape != used.shape:
        raise InputError(
            f"{option} needs one label for each of the {len(used):,} rows, but its "
            + (f"length is {len(labels):,}." if labels.ndim == 1 else f"shape is {labels.shape}.")
        )
    codes = pd.factorize(labels[used])[0]
    if (codes < 0).any():
        raise InputError(
            f"The {option} label of row {np.flatnonzero(used)[codes < 0][0]} is missing."
        )
    return codes
