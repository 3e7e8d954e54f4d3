"""From rows to a matrix, where sums of cross-products will not do: ranks, polychorics and EM."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxfa.base.arrays import Array, diagonal, power_of_two
from jaxfa.core import polychoric, ranks, saturated
from jaxfa.core import rows as blocks
from jaxfa.core.incomplete import EMEnd
from jaxfa.core.moments import used_rows
from jaxfa.core.namespace import STATIC, Tensor, item_of, namespace, pytree
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import FIRST, Order, Runner, Shared
from jaxfa.core.saturated import Incomplete, RowReading


class Reduced(NamedTuple):
    cov: Tensor  # EM's, with the divisor N; or correlations scaled by the variables' deviations
    mean: Tensor
    n_obs: Tensor
    testable: Tensor  # see `Moments.testable`
    complete: Tensor
    thresholds: Tensor | None = None  # (p, c - 1); NaN beside a category that has no rows


@pytree
class Tables:
    """Makes a dataset's rows inside the stage that reads them, so that no chunk need hold them."""

    draw: Callable[..., RawRows]  # a pytree; takes what a chunk has for each dataset
    shape: tuple[int, int] = field(metadata=STATIC)  # without the columns of a design

    @classmethod
    def given(cls, n_rows: int, p: int) -> "Tables":
        """The tables of a chunk that holds the `RawRows` themselves, so that nothing is drawn."""
        return cls(Partial(_same), (blocks.padded_length(n_rows), p))

    def rows(self, dataset: object) -> RawRows:
        raw = self.draw(dataset)
        # XLA would otherwise draw them afresh inside each loop that reads them.
        return raw if namespace(*raw) is np else lax.optimization_barrier(raw)


def _same(raw: RawRows) -> RawRows:
    return raw


def room(n_rows: int, p: int) -> int:
    """See `Workload.room`."""
    return 2 * (p + 1) * blocks.padded_length(n_rows)


def reading(p: int, keeps_incomplete: bool, width: int) -> RowReading:
    """How to read a plain table of one group.

    `width` is the numbers that the work holds for each value.
    """
    return RowReading(np.full(p, not keeps_incomplete), n_variables=p, n_groups=1, width=p * width)


def design_reading(p: int, keeps_incomplete: bool, weighted: bool, clustered: bool) -> RowReading:
    needed = np.arange(p + weighted + clustered) < (0 if keeps_incomplete else p)
    flags = {"weighted": weighted, "clustered": clustered}
    return RowReading(needed, n_variables=p, n_groups=1, width=p * (p + 4), **flags)


def em_reading(p: int) -> RowReading:
    return reading(p, True, 4)


@pytree
class Reducer:
    kind: str = field(metadata=STATIC)  # "spearman", "polychoric", "fiml"; with a design "pearson"
    pairwise: bool = field(metadata=STATIC)  # incomplete rows can occur, and are kept
    levels: Tensor | None = None  # (p, c): the categories of ordinal items, padded with NaN
    codes: Tensor | None = None  # the `order_codes` of a table that all datasets share,
    n_codes: int = field(metadata=STATIC, default=0)  # which are below this
    design: RowReading | None = None  # of tables whose last columns are weights or clusters

    @property
    def holds_rows(self) -> bool:
        """Whether the rows are kept from one stage to the next, which takes room."""
        return self.kind == "fiml"

    def for_one_table(self, values: Array) -> "Reducer":
        """Sorts the table once, for datasets that differ only in their rows' weights."""
        if self.kind != "spearman" or self.levels is not None:
            return self
        spare = blocks.padded_length(len(values)) - len(values)
        values = values if self.design is None else values[:, : self.design.n_variables]
        codes = np.pad(ranks.order_codes(values.T), ((0, 0), (0, spare)))
        return replace(self, codes=codes, n_codes=power_of_two(int(codes.max()) + 1, 8))

    def rows(self, tables: Tables, dataset: object) -> RawRows:
        """A dataset's variables without a design's columns.

        Any sampling weights go into the rows' counts.
        """
        raw = tables.rows(dataset)
        if self.design is None:
            return raw
        xp, rows, (n_rows, p) = (
            namespace(*raw),
            self.design.in_blocks(raw),
            (len(raw.weights), tables.shape[1]),
        )
        values, weights = rows.values.reshape(-1, p)[:n_rows], rows.weights.ravel()[:n_rows]
        unused = xp.isnan(values).all(-1)
        return RawRows(
            xp.where(unused[:, None], raw.values[:, :p], values),
            xp.where(unused, raw.weights, weights),
        )

    def __call__(self, run: Runner, tables: Tables, dataset: object) -> Reduced:
        n_rows, p = tables.shape
        if self.kind != "fiml":
            width = 0 if self.levels is None else self.levels.size
            cells = 4 * n_rows * p + 4 * width**2
            return run.map_heavy(_correlated, Shared(self), Shared(tables), dataset, cells=cells)
        cells = n_rows * em_reading(p).width
        pairwise, rows, shares, order = run.map_heavy(
            _before_em, Shared(self), Shared(tables), dataset, cells=cells
        )
        end = saturated.em_moments(run, rows, shares, order, cells)
        return run.map(_after_em, pairwise, end, order)


def _reduced(raw: RawRows, cov: Tensor, mean: Tensor, n_obs: Tensor) -> Reduced:
    xp, counted = namespace(*raw), raw.weights[:, None] != 0
    complete = ~(xp.isnan(raw.values) & counted).any()
    cov = xp.where((xp.isinf(raw.values) & counted).any(), np.nan, cov)
    return Reduced(cov, mean, n_obs, complete, complete)


def _pearson(raw: RawRows, rows: RowBlocks, centre: Tensor, pairwise: bool) -> Reduced:
    return _reduced(raw, *item_of(blocks.moments_by_group(rows, centre, pairwise), 0)[:3])


def _correlated(reducer: Reducer, tables: Tables, dataset: object) -> Reduced:
    raw, levels = reducer.rows(tables, dataset), reducer.levels
    xp, thresholds = namespace(*raw), None
    width = 3 if levels is None else levels.shape[1]
    rows = reading(tables.shape[1], reducer.pairwise, width).in_blocks(raw)
    margins = blocks.margins_of(rows, 1)
    if reducer.kind == "pearson":
        found = _pearson(raw, rows, margins.mean, reducer.pairwise)
        return found._replace(testable=xp.array(False))
    if levels is None:
        cor = rank_correlations(raw, reducer)
    elif reducer.kind == "spearman":
        cor = ranks.spearman_of_tables(_contingencies(rows, levels, reducer.design is not None))
    else:
        cor, thresholds = _polychoric(_contingencies(rows, levels, reducer.design is not None))
    cov = polychoric.scaled_like(xp.diag(blocks.variances_of(rows, margins)[0]), cor)
    found = _reduced(raw, cov, margins.mean[0], margins.sizes[0])
    return found._replace(testable=xp.array(False), thresholds=thresholds)


def rank_correlations(raw: RawRows, reducer: Reducer) -> Tensor:
    xp, observed = namespace(*raw), ~namespace(*raw).isnan(raw.values)
    codes, size = reducer.codes, reducer.n_codes
    if codes is None:
        codes = ranks.order_codes(raw.values.T)
        size = int(codes.max()) + 1 if xp is np else len(observed)
    if reducer.pairwise:
        return ranks.pairwise_spearman(codes, observed.T, raw.weights, size)
    return ranks.spearman(codes, xp.where(used_rows(observed, False), raw.weights, 0), size)


def _contingencies(rows: RowBlocks, levels: Tensor, weighted: bool) -> Tensor:
    xp, size = namespace(rows.values), levels.shape[1]
    codes = sum((rows.values > level).astype(np.int8) for level in levels.T[:-1])
    coded = rows._replace(values=xp.where(xp.isnan(rows.values), size, codes))
    return saturated.contingencies(coded, 1, size, False, weighted)[0]


def _polychoric(products: Tensor) -> tuple[Tensor, Tensor]:
    xp, found = namespace(products), polychoric.polychorics(products, products.shape[1])
    real = (found.margins[:, :-1] > 0) & xp.isfinite(found.thresholds)
    return found.cor, xp.where(real, found.thresholds, np.nan)


def _before_em(
    reducer: Reducer, tables: Tables, dataset: object
) -> tuple[Reduced, Incomplete, Tensor, Order]:
    raw, p = reducer.rows(tables, dataset), tables.shape[1]
    rows, details, sizes = saturated.incomplete_rows(raw, em_reading(p))
    found = _pearson(raw, rows, details.mean, pairwise=True)._replace(mean=details.mean[0])
    found = found._replace(testable=found.testable & (reducer.design is None))
    xp, varies = namespace(sizes), (diagonal(found.cov) > 0).all()
    usable = xp.isfinite(found.cov).all() & varies & (found.n_obs > p)
    return found, details, xp.ones(1), Order.of(FIRST, usable)


def _after_em(pairwise: Reduced, end: EMEnd, order: Order) -> Reduced:
    """A dataset keeps its pairwise covariances where those are undefined, which says why."""
    xp = namespace(end.cov)
    cov = xp.where(order.n_starts > 0, xp.where(end.converged, end.cov[0], np.nan), pairwise.cov)
    return pairwise._replace(cov=cov, mean=pairwise.mean + end.mean[0])
