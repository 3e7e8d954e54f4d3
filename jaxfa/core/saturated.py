"""The moments that rows have under no model, by EM or from tables. EFA and SEM share them."""

from dataclasses import KW_ONLY, field
from typing import NamedTuple

import numpy as np

from jaxfa.core import incomplete, polychoric, survey
from jaxfa.core import rows as blocks
from jaxfa.core.incomplete import EMEnd, EMSolver, Gaps
from jaxfa.core.namespace import STATIC, Tensor, namespace, pytree
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import Order, Runner


class Incomplete(NamedTuple):
    gaps: Gaps
    together: Tensor  # (groups, p, p): the share of the rows that have both variables
    mean: Tensor  # of each variable by itself
    variances: Tensor
    deviance: Tensor  # that the ML moments reach


@pytree
class RowReading:
    """How a model reads a table: its variables; then any weights, clusters and codes of groups."""

    needed: Tensor  # (columns,): whether a row without it is of no use
    _: KW_ONLY
    n_variables: int = field(metadata=STATIC)
    n_groups: int = field(metadata=STATIC)
    width: int = field(metadata=STATIC)  # the most numbers that work holds for a row
    weighted: bool = field(metadata=STATIC, default=False)
    clustered: bool = field(metadata=STATIC, default=False)

    def in_blocks(self, raw: RawRows, by_gaps: bool = False, packed: bool = False) -> RowBlocks:
        xp, p = namespace(raw.values), self.n_variables
        absent, n_kept = xp.isnan(raw.values), p + self.weighted + self.clustered
        used = ~(absent & self.needed).any(-1) & ~absent[:, :p].all(-1)
        values, counts = raw.values[:, :n_kept], xp.where(used, raw.weights, 0)
        codes = raw.values[:, -1] if raw.values.shape[1] > n_kept else None
        size = blocks.block_size(values, self.width, self.n_groups)
        if codes is not None:  # a row of no known group spoils the dataset
            values = xp.where(xp.isinf(codes)[:, None], np.inf, values)
            codes = xp.where(xp.isinf(codes), 0, codes)
        if self.clustered:
            numbers = survey.cluster_numbers(values[:, -1], codes, counts != 0)
            values = xp.column_stack([values[:, :-1], numbers])
        rows = blocks.in_blocks(
            RawRows(values, counts),
            codes,
            self.n_groups,
            min(size, incomplete.MOST_IN_BLOCK) if by_gaps else size,
            incomplete.priority_of(values[:, :p]) if by_gaps else None,
            packed,
        )
        if n_kept == p:
            return rows
        n_clusters = len(counts) if self.clustered else None
        return survey.designed(rows, self.n_groups, self.weighted, n_clusters)

    def cells(self, raw: RawRows) -> int:
        return raw.weights.shape[-1] * self.width


def incomplete_rows(raw: RawRows, rules: RowReading) -> tuple[RowBlocks, Incomplete, Tensor]:
    """The rows in blocks, what FIML needs of them, and the groups' sizes.

    The condensed rows are deviations from each variable's own mean.
    """
    rows = rules.in_blocks(raw, by_gaps=True)
    xp, margins = namespace(rows.values), blocks.margins_of(rows, rules.n_groups)
    sizes, counts, mean = margins

    def term(values: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        present = 1.0 * ~xp.isnan(values)
        return present.T @ (present * weights[:, None])

    together, variances = blocks.total(rows, term, mean), blocks.variances_of(rows, margins)
    # With fewer than two values a variable counts as constant. An infinite value leaves NaN.
    variances = xp.where(xp.isfinite(variances), variances * (counts - 1) / counts, 0 * mean)
    gaps = incomplete.condensed(incomplete.gaps_of(rows, mean, sizes))
    details = Incomplete(
        gaps._replace(centre=xp.zeros_like(mean)),
        together / sizes[:, None, None],
        mean,
        variances,
        xp.zeros(()),
    )
    return rows, details, sizes


def em_moments(run: Runner, rows: Incomplete, shares: Tensor, order: Order, cells: int) -> EMEnd:
    """The means of the result are about `rows.mean`."""
    return run.solve(EMSolver(cells), (rows.gaps, shares, rows.variances), (), order)


def contingencies(
    codes: RowBlocks, n_groups: int, size: int, gaps_count: bool, weighted: bool = False
) -> Tensor:
    """Each group's `polychoric.category_products`."""

    def term(codes: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        return polychoric.category_products(codes, weights, size, gaps_count, not weighted)

    return blocks.total(codes, term, np.zeros(n_groups))
