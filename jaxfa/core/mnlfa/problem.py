"""A moderated factor model as the stages take it. Which parameters are free is data."""

from dataclasses import field
from typing import NamedTuple

from jaxfa.core.mnlfa.design import Term
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.namespace import STATIC, Tensor, namespace, pick, pytree

_WIDTH_STEP = 64


@pytree
class MNLFAProblem:
    mask: Tensor  # of the free places of a point
    centres: Tensor  # of the covariates; NaN where each dataset has its own
    shape: Shape = field(metadata=STATIC)
    terms: tuple[Term, ...] = field(metadata=STATIC)
    width: int = field(metadata=STATIC)  # room for the free places: see `width_for`


def width_for(n_free: int, n_places: int) -> int:
    """Rounded up, so that freeing a parameter seldom compiles."""
    return min(-(-n_free // _WIDTH_STEP) * _WIDTH_STEP, n_places)


def at_places(values: Tensor, places: Tensor) -> Tensor:
    """Along the last axis. A place past the end is padding, and gives zero."""
    xp = namespace(values, places)
    return xp.where(places < values.shape[-1], pick(values, places), 0)


def spread(packed: Tensor, mask: Tensor) -> Tensor:
    """Makes a whole point of the values of the marked places, with zeros elsewhere."""
    return namespace(packed, mask).where(mask, pick(packed, mask.cumsum() - 1), 0)


class MNLFAEstimate(NamedTuple):
    point: Tensor  # in standard units
    item_mean: Tensor  # this and the next four are the `Units`
    item_sd: Tensor
    term_mean: Tensor
    term_sd: Tensor
    centres: Tensor
    minus2ll: Tensor
    fingerprint: Tensor
    n_obs: Tensor
    status: Tensor
    grid: Tensor  # a position among the model's grids
    too_coarse: Tensor  # even the finest
    se: Tensor | None = None  # of the free places, in their order in a point, and padded
