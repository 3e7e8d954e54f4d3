"""The sample's side of least squares: the statistics, their weights, and their covariances."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import inference, polychoric, saturated, survey
from jaxfa.core import rows as blocks
from jaxfa.core.namespace import Tensor, namespace, over_first_axis, pick
from jaxfa.core.rows import RawRows, RowBlocks
from jaxfa.core.runner import Runner, Shared
from jaxfa.core.sem import mixed, ordinal
from jaxfa.core.sem import sample as samples
from jaxfa.core.sem.algebra import or_zero
from jaxfa.core.sem.layout import StatisticsLayout
from jaxfa.core.sem.margins import OrdinalItems
from jaxfa.core.sem.mixed import Mixed
from jaxfa.core.sem.ordinal import Ordinal
from jaxfa.core.sem.sample import RowRules, SEMSample, Statistics
from jaxfa.core.status import Status

Weighting = Literal["unit", "diagonal", "full"]  # of Gamma, whose inverse gives the weights


def _bordered(cov: Tensor, mean: Tensor, corner: float) -> Tensor:
    xp = namespace(cov)
    last = (or_zero(mean) + corner * np.eye(len(mean[0]) + 1)[-1])[:, None]
    return xp.concatenate([xp.concatenate([cov, mean[..., None]], axis=-1), last], axis=-2)


def listed(cov: Tensor, mean: Tensor, layout: StatisticsLayout) -> Tensor:
    """Each group's moments, in the layout's order."""
    first, second = layout.pairs
    flat = _bordered(cov, mean, 0).reshape(len(cov), -1)
    return pick(flat, first * (layout.n_variables + 1) + second)


def _regression(cov: Tensor, fixed: Tensor) -> Tensor:
    """What takes a row to the part of it that the `fixed` variables explain."""
    return inference.inverse_information(cov, ~fixed) @ cov


def is_random(layout: StatisticsLayout, fixed: Tensor | None) -> Tensor:
    """Whether each pair's moment has any sampling error. Those of `fixed` covariates have none."""
    if fixed is None:
        return np.array(True)
    varies = namespace(fixed).append(~fixed, False)
    return pick(varies, layout.pairs[0]) | pick(varies, layout.pairs[1])


def inverse_of(matrix: Tensor) -> Tensor:
    """Inverts Gamma or a weight, with zeros for the statistics that have no sampling error."""
    return inference.inverse_information(matrix, diagonal(matrix) == 0)


def normal_variances(cov: Tensor, layout: StatisticsLayout, fixed: Tensor | None = None) -> Tensor:
    """The diagonal of `normal_gamma`."""
    (first, second), variances = layout.pairs, diagonal(_bordered(cov, 0 * cov[:, 0], 1))
    whole = (
        pick(variances, first) * pick(variances, second) + listed(cov, 0 * cov[:, 0], layout) ** 2
    )
    if fixed is None:
        return whole
    return (whole - normal_variances(cov @ _regression(cov, fixed), layout)) * is_random(
        layout, fixed
    )


def paired_products(matrix: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """X[a, c] X[b, d] + X[a, d] X[b, c], for each two pairs (a, b) and (c, d)."""
    left, right = pick(matrix, first, -2), pick(matrix, second, -2)
    return pick(left, first) * pick(right, second) + pick(left, second) * pick(right, first)


def normal_gamma(cov: Tensor, layout: StatisticsLayout, fixed: Tensor | None = None) -> Tensor:
    """N times the covariances of the moments of normal data."""
    whole = paired_products(_bordered(cov, 0 * cov[:, 0], 1), *layout.pairs)
    return whole if fixed is None else whole - normal_gamma(cov @ _regression(cov, fixed), layout)


def normal_weight(inverse: Tensor, layout: StatisticsLayout) -> Tensor:
    """The inverse of `normal_gamma`, from that of the covariances."""
    halves = np.where(np.equal(*layout.pairs), 0.5, 1)
    return normal_gamma(inverse, layout) * np.outer(halves, halves)


def moment_gamma(
    rows: RowBlocks,
    sample: SEMSample,
    layout: StatisticsLayout,
    fixed: Tensor | None,
    diagonal_only: bool = False,
) -> Tensor:
    """N times the covariances of the moments, whatever the distribution (Browne, 1984)."""
    (first, second), sizes = layout.pairs, sample.sizes[:, None, None]
    cov = sample.cov * (sizes - 1) / sizes
    regression = None if fixed is None else _regression(cov, fixed)
    left = cov if regression is None else cov - cov @ regression

    def products(deviations: Tensor) -> Tensor:
        whole = namespace(deviations).pad(deviations, ((0, 1), (0, 0)), constant_values=1)
        return pick(whole, first, 0) * pick(whole, second, 0)

    def influences(values: Tensor, own: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        deviations = blocks.deviations(values, own[0]).T
        found = products(deviations) - own[1][:, None]
        if fixed is None:
            return found
        return (found - products(own[2].T @ deviations)) * is_random(layout, fixed)[:, None]

    own = sample.mean, listed(left, 0 * sample.mean, layout), regression
    return survey.spread(rows, influences, own, sample.sizes, diagonal_only)


def gamma_of(
    rows: RowBlocks,
    sample: SEMSample,
    layout: StatisticsLayout,
    cut_items: Tensor,
    fixed: Tensor | None,
) -> Tensor:
    """N times the covariances of the statistics."""
    if not layout.ordinal:
        return moment_gamma(rows, sample, layout, fixed)
    assert sample.statistics is not None

    def influences(values: Tensor, own: tuple[Ordinal | None, Mixed | None]) -> Tensor:
        parts = []
        if own[0] is not None:
            parts.append(ordinal.row_influences(own[0], *_of_items(values, layout, cut_items)))
        if own[1] is not None:
            parts.append(mixed.row_influences(own[1], values, layout))
        return parts[0] if len(parts) == 1 else namespace(values).concatenate(parts)

    return survey.spread(rows, influences, sample.statistics[2:], sample.sizes)


def _of_items(values: Tensor, layout: StatisticsLayout, cut_items: Tensor) -> tuple[Tensor, Tensor]:
    """The columns of the ordinal items, and the place among those of each threshold's item."""
    if layout.is_tabled:
        return values, cut_items
    return pick(values, np.array(layout.ordinal)), pick(layout.is_ordinal.cumsum() - 1, cut_items)


def of_rows(
    run: Runner, raw: RawRows, rules: RowRules, weighting: Weighting
) -> tuple[SEMSample, RowBlocks]:
    return run.map_heavy(DescribedRows(weighting), raw, Shared(rules), cells=rules.cells(raw))


@dataclass(frozen=True)
class DescribedRows:
    weighting: Weighting

    def __call__(self, raw: RawRows, rules: RowRules) -> tuple[SEMSample, RowBlocks]:
        """Clusters change no weight, and so no estimate."""
        xp, layout = namespace(raw.values), rules.layout
        if layout.covariates:  # as in lavaan, a row that has nothing else does not count
            empty = xp.isnan(pick(raw.values, layout.responses)).all(-1)
            raw = raw._replace(weights=xp.where(empty, 0, raw.weights))
        rows = rules.in_blocks(raw, packed=not layout.is_tabled)
        unclustered = survey.unclustered(rows)
        sample = (_with_ordinal_items if layout.ordinal else _continuous)(unclustered, rules)
        assert sample.statistics is not None
        values, variances, *_ = sample.statistics
        random = is_random(layout, rules.fixed)
        weight = xp.where(random, 1 / variances, 0)
        if self.weighting == "unit":
            weight = xp.ones_like(variances)
        if self.weighting == "full":
            gamma = gamma_of(unclustered, sample, layout, rules.cut_items, rules.fixed)
            own = (variances - diagonal(gamma))[..., None] * np.eye(variances.shape[-1])
            weight = inverse_of(gamma + own)  # a made-up threshold has no rows
        status = xp.where(xp.isfinite(weight).all(), 0, int(Status.NOT_POSITIVE_DEFINITE))
        sound = (xp.isfinite(values + variances) & ((variances > 0) | ~random)).all()
        status = xp.where(sound, status, int(Status.NOT_FINITE))
        status = xp.where(sample.status == 0, status, sample.status)
        status = xp.where(xp.isinf(rows.values).any(), int(Status.NOT_FINITE), status).astype(
            np.int8
        )
        found = sample.statistics._replace(weight=weight)
        return sample._replace(status=status, statistics=found), rows


# Each of these leaves the statistics' variances in the place of their weights.


def _continuous(rows: RowBlocks, rules: RowRules) -> SEMSample:
    sample = samples.of_blocks(rows, rules.n_groups)
    variances = moment_gamma(rows, sample, rules.layout, rules.fixed, diagonal_only=True)
    values = listed(sample.cov, sample.mean, rules.layout)
    return sample._replace(statistics=Statistics(values, variances))


def _with_ordinal_items(rows: RowBlocks, rules: RowRules) -> SEMSample:
    """The sample of a model that has ordinal items.

    Without covariates, the statistics of the ordinal items alone come from their tables.
    """
    xp, layout, size = namespace(rows.values), rules.layout, rules.n_categories
    codes, items = _of_items(rows.values, layout, rules.cut_items)
    tabled = others = None
    if layout.covariates:
        counts = _counts(rows._replace(values=codes), rules)
    else:
        counts, tabled = _from_tables(rows._replace(values=codes), rules, items)
    sizes, constant = counts[:, 0].sum(-1), ((counts[..., :size] > 0).sum(-1) < 2).any()
    status = xp.zeros((), np.int8)
    mean = xp.zeros((rules.n_groups, layout.n_variables))
    if not layout.is_tabled:
        others, status = mixed.described(
            rows, layout, OrdinalItems(counts, items, rules.cut_numbers, size, rules.pairwise)
        )
        mean = others.mean
        if rules.weighted:  # lavaan then divides by N
            shrink = ((sizes - 1) / sizes)[:, None, None]
            others = others._replace(among_covariates=others.among_covariates * shrink)
    parts = [part[:2] for part in (tabled, others) if part is not None]
    values, variances = (xp.concatenate(both, axis=-1) for both in zip(*parts, strict=True))
    for cause, found in (  # the later ones explain the earlier
        (Status.CONSTANT_VARIABLE, constant),
        (Status.TOO_FEW_ROWS, (sizes <= rules.n_variables).any()),
    ):
        status = xp.where(found, np.int8(cause), status)
    cov = _joint(values[:, len(items) :], layout, others)
    found = Statistics(values, variances, tabled, others and others.influences)
    return SEMSample(cov, mean, sizes, 0 * sizes, status, xp.array(True), statistics=found)


def _counts(codes: RowBlocks, rules: RowRules) -> Tensor:
    """`(groups, items, categories + 1)`: the count of each answer, and last of missing ones."""
    xp, size = namespace(codes.values), rules.n_categories

    def term(codes: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        marks = xp.where(xp.isnan(codes), size, codes).T[:, None] == np.arange(size + 1)[:, None]
        return (1.0 * marks) @ weights

    return blocks.total(codes, term, np.zeros(rules.n_groups))


def _from_tables(codes: RowBlocks, rules: RowRules, items: Tensor) -> tuple[Tensor, Ordinal]:
    size = rules.n_categories
    tables: Callable[[RowBlocks], Tensor] = functools.partial(
        saturated.contingencies,
        n_groups=rules.n_groups,
        size=size,
        gaps_count=rules.pairwise,
        weighted=rules.weighted,
    )

    def of_group(products: Tensor, squares: Tensor | None) -> tuple[Tensor, Ordinal]:
        found = polychoric.polychorics(products, size)
        return found.margins, ordinal.described(found, squares, items, rules.cut_numbers)

    squared = codes._replace(weights=survey.squared_weights(codes))
    return over_first_axis(of_group, tables(codes), tables(squared) if rules.weighted else None)


def _joint(moments: Tensor, layout: StatisticsLayout, others: mixed.Described | None) -> Tensor:
    """The covariances of all variables. Given the covariates, an ordinal item's variance is 1."""
    cov = pick(or_zero(moments), layout.places[:-1, :-1]) + np.diag(1.0 * layout.is_ordinal)
    if others is None or not layout.covariates:
        return cov
    is_response = np.isin(np.arange(layout.n_variables), layout.responses)
    slopes = pick(cov, layout.given) + np.eye(layout.n_variables)[:, layout.given]
    return cov * np.outer(is_response, is_response) + slopes @ others.among_covariates @ slopes.mT
