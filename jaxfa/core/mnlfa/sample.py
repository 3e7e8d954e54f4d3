"""One dataset made ready for the likelihood: checked, standardised, and in blocks."""

from typing import NamedTuple

import numpy as np

from jaxfa.core.mnlfa.design import CONSTANT, centres_of, design_of
from jaxfa.core.mnlfa.likelihood import Block, People
from jaxfa.core.mnlfa.problem import MNLFAProblem
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.mnlfa.starts import Starts, starts_of
from jaxfa.core.mnlfa.units import Units
from jaxfa.core.namespace import Tensor, namespace, pick, places_of
from jaxfa.core.numerics.small import pivots_of
from jaxfa.core.rows import RawRows
from jaxfa.core.status import Status

_COLLINEAR = 1e-11  # the share of a term's variance that the others must leave


class Checks(NamedTuple):
    """What decides whether a dataset can be fitted."""

    n_obs: Tensor
    infinite_items: Tensor
    constant_items: Tensor
    missing_terms: Tensor  # the rows that lack each
    infinite_terms: Tensor
    constant_terms: Tensor
    gram: Tensor  # the mean products of the standardised design, whose first row is all ones

    def status(self) -> Tensor:
        xp, n_columns = namespace(self.gram), len(self.constant_items) + len(self.constant_terms)
        unusable = ((self.missing_terms + self.infinite_terms > 0) | self.constant_terms).any()
        status = xp.zeros((), np.int8)
        for cause, found in (  # the later ones explain the earlier
            (Status.UNUSABLE_MODERATOR, unusable | ~(pivots_of(self.gram) > _COLLINEAR).all()),
            (Status.CONSTANT_VARIABLE, self.constant_items.any()),
            (Status.NOT_FINITE, self.infinite_items.any()),
            (Status.TOO_FEW_ROWS, self.n_obs <= n_columns),
        ):
            status = xp.where(found, np.int8(cause), status)
        return status


class MNLFASample(NamedTuple):
    people: People
    others: Tensor  # (blocks, columns, people): whatever the table holds after the covariates
    units: Units
    findings: Checks
    status: Tensor
    starts: Starts
    constant: Tensor  # what the mean deviance lacks of -2 log L / N
    fingerprint: Tensor  # tells other data from these, whatever the order of the items


def distinct(raw: RawRows, shape: Shape) -> RawRows:
    """Merges the equal rows of one NumPy table, which are many if all its items are ordinal."""
    values = np.ascontiguousarray(raw.values)
    if not shape.is_ordinal.all() or not np.isfinite(values[:, shape.n_items :]).all():
        return raw  # a refusal counts the rows that lack a moderator
    as_bytes = values.view(f"V{values.itemsize * values.shape[1]}").ravel()  # so NaN equals NaN
    _, firsts, patterns = np.unique(as_bytes, return_index=True, return_inverse=True)
    return RawRows(values[firsts], np.bincount(patterns, raw.weights))


def prepared(raw: RawRows, problem: MNLFAProblem) -> MNLFASample:
    """The table has the items, then the covariates. Rows without an item are left out."""
    xp, shape = namespace(*raw), problem.shape
    used = (raw.weights != 0) & ~xp.isnan(raw.values[:, : shape.n_items]).all(-1)
    order = places_of(used)
    used = order < len(order)
    weights = xp.where(used, pick(raw.weights, order), 0)
    n_obs = weights.sum()
    weights = weights / n_obs
    columns = xp.where(used, pick(raw.values, order, 0).T, np.nan)
    items, covariates, others = xp.split(columns, np.cumsum([shape.n_items, len(problem.centres)]))

    centres = xp.where(xp.isnan(problem.centres), centres_of(covariates, weights), problem.centres)
    design = xp.where(used, design_of(problem.terms, covariates - centres[:, None]), 0)
    observed, ordinal = ~xp.isnan(items), shape.is_ordinal
    mean, sd = _mean_and_sd(xp.where(observed, items, 0), xp.where(observed, weights, 0))
    units = Units(
        xp.where(ordinal, 0, mean),
        xp.where(ordinal, 1, sd),
        *_mean_and_sd(design, weights),
        centres,
    )
    everyone = standardised(items, design, weights, units)
    low = xp.where(observed, items, np.inf).min(-1)
    high = xp.where(observed, items, -np.inf).max(-1)
    findings = Checks(
        n_obs,
        xp.isinf(items).any(-1),
        ~(high - low > 1e-14 * xp.abs(high)),
        xp.isnan(design).sum(-1),
        xp.isinf(design).sum(-1),
        units.term_sd <= CONSTANT * xp.sqrt((design**2 * weights).sum(-1)),
        everyone.design * weights @ everyone.design.T,
    )
    blocks = Block(*(in_blocks(part, shape) for part in everyone))
    constants = (everyone.observed * weights).sum(-1) * xp.log(2 * np.pi * sd**2)
    return MNLFASample(
        People(blocks, -(-xp.sum(used) // shape.block_length), units.origin),
        in_blocks(others, shape),
        units,
        findings,
        findings.status(),
        starts_of(shape, everyone, n_obs),
        xp.where(ordinal, 0, constants).sum(),
        n_obs * (1 + everyone.items.sum(0) ** 2 @ weights),
    )


def _mean_and_sd(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    total = weights.sum(-1)
    mean = (rows * weights).sum(-1) / total
    return mean, namespace(rows).sqrt(((rows - mean[:, None]) ** 2 * weights).sum(-1) / total)


def standardised(items: Tensor, design: Tensor, weights: Tensor, units: Units) -> Block:
    """All the people as one block."""
    xp = namespace(items, design)
    observed = ~xp.isnan(items)
    terms = (design - units.term_mean[:, None]) / units.term_sd[:, None]
    return Block(
        xp.where(observed, (items - units.item_mean[:, None]) / units.item_sd[:, None], 0),
        xp.where(observed, 1.0, 0.0),
        xp.concatenate([xp.ones((1, len(weights))), xp.where(weights != 0, terms, 0)]),
        weights,
    )


def in_blocks(rows: Tensor, shape: Shape) -> Tensor:
    """Cuts `(..., people)` into `(blocks, ..., people in a block)`, padded with zeros."""
    xp, length, (*lead, n_people) = namespace(rows), shape.block_length, rows.shape
    n_blocks = -(-n_people // length)
    whole = xp.concatenate([rows, xp.zeros((*lead, n_blocks * length - n_people))], axis=-1)
    return xp.moveaxis(whole.reshape(*lead, n_blocks, length), -2, 0)
