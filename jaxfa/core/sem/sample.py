"""The sample's side of a fit: each group's moments, from a matrix or from rows."""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.core import rows as blocks
from jaxfa.core import saturated
from jaxfa.core.incomplete import EMEnd
from jaxfa.core.namespace import STATIC, Tensor, namespace, over_first_axis, pytree
from jaxfa.core.numerics.small import inverse_and_logdet
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import FIRST, Order, Runner, Shared
from jaxfa.core.saturated import Incomplete, RowReading
from jaxfa.core.screen import correlations, screen
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.mixed import Mixed
from jaxfa.core.sem.ordinal import Ordinal
from jaxfa.core.status import Status


class Statistics(NamedTuple):
    """What least squares fits, in the order of a `StatisticsLayout`, for each group."""

    values: Tensor
    weight: Tensor  # (groups, n) for a diagonal one, or (groups, n, n)
    tabled: Ordinal | None = None  # how rows influence those that tables gave
    mixed: Mixed | None = None  # and the others, where there are ordinal items


class SEMSample(NamedTuple):
    """Arrays have an axis for the groups."""

    cov: Tensor  # divided by N - 1; for incomplete rows ML estimates; of ordinal items' responses
    mean: Tensor  # zeros where unknown
    sizes: Tensor  # rows
    logdet: Tensor  # of the correlations
    status: Tensor  # of the whole dataset
    testable: Tensor  # see `Moments.testable`
    has_mean: Tensor | bool = True
    incomplete: Incomplete | None = None
    statistics: Statistics | None = None


@pytree
class RowRules(RowReading):
    """A `RowReading` with what ordinal items need besides."""

    cut_items: Tensor
    cut_numbers: Tensor  # each threshold's place among those of its item
    fixed: Tensor | None  # see `SEMPlan.fixed`
    n_categories: int = field(metadata=STATIC)  # the most that an item has
    pairwise: bool = field(metadata=STATIC)
    layout: StatisticsLayout = field(metadata=STATIC)


def of_moments(cov: Tensor, mean: Tensor, sizes: Tensor, testable: Tensor) -> SEMSample:
    found = over_first_axis(screen, cov, sizes)
    return SEMSample(cov, mean, sizes, found.logdet, found.status.max(), testable)


def of_matrix(cov: Tensor, n_obs: Tensor, testable: Tensor, mean: Tensor | None) -> SEMSample:
    """The sample of a single group, from its covariances and any means."""
    known = namespace(cov).zeros(len(cov)) if mean is None else mean
    sample = of_moments(cov[None], known[None], n_obs[None], testable)
    return sample._replace(has_mean=mean is not None)


def differentiable(frozen: SEMSample, cov: Tensor, n_obs: Tensor, mean: Tensor | None) -> SEMSample:
    """The same sample, as a function of its moments. The screen has no derivative."""
    logdet = inverse_and_logdet(correlations(cov))[1]
    mean = frozen.mean if mean is None else mean[None]
    symmetric = (cov + cov.T)[None] / 2
    return frozen._replace(cov=symmetric, mean=mean, sizes=n_obs[None], logdet=logdet[None])


def of_complete_rows(run: Runner, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
    return run.map_heavy(_complete, raw, Shared(rules), cells=rules.cells(raw))


def _complete(raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
    rows = rules.in_blocks(raw)
    return of_blocks(rows, rules.n_groups), rows


def of_blocks(rows: RowBlocks, n_groups: int) -> SEMSample:
    cov, mean, sizes, _ = blocks.moments_by_group(rows, blocks.margins_of(rows, n_groups).mean)
    return of_moments(cov, mean, sizes, namespace(cov).array(True))


def of_incomplete_rows(run: Runner, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
    cells = rules.cells(raw)
    rows, sample, shares, order = run.map_heavy(_incomplete, raw, Shared(rules), cells=cells)
    details = sample.incomplete
    assert details is not None
    end = saturated.em_moments(run, details, shares, order, cells)
    sample, deviance = run.map(_after_em, sample._replace(incomplete=None), end)
    return sample._replace(incomplete=details._replace(deviance=deviance)), rows


def _incomplete(raw: RawRows, rules: RowRules) -> tuple[RowBlocks, SEMSample, Tensor, Order]:
    """Prepares rows with gaps for EM. Until EM has run, the sample is that of unrelated variables.

    EM works about their means.
    """
    rows, details, sizes = saturated.incomplete_rows(raw, rules)
    xp, mean, variances = namespace(sizes), details.mean, details.variances
    unrelated = variances[..., None] * np.eye(rules.n_variables)
    sample = of_moments(unrelated, mean, sizes, xp.array(True))._replace(incomplete=details)
    return rows, sample, sizes / sizes.sum(), Order.of(FIRST, sample.status == 0)


def _after_em(before: SEMSample, end: EMEnd) -> tuple[SEMSample, Tensor]:
    """EM fails to converge only on its way to a singular matrix."""
    xp = namespace(end.cov)
    after = of_moments(end.cov, before.mean + end.mean, before.sizes, before.testable)
    status = xp.where(end.converged, after.status, int(Status.NOT_POSITIVE_DEFINITE))
    status = xp.where(before.status == 0, status, before.status).astype(np.int8)
    return after._replace(status=status), end.deviance
