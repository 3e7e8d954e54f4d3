"""Where the solver begins, and the curvature that it begins with."""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.mnlfa.likelihood import Block, correlation_root, thresholds_from
from jaxfa.core.mnlfa.shape import Parts, Shape
from jaxfa.core.namespace import Tensor, namespace, pick, special_functions
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.sem.starts import anchored, one_factor

_RIDGE = 0.003  # keeps the first steps short in directions that the data say little of
_OWN_GAP = 0.05  # about the information on a gap between thresholds that no moment carries
_GOOD_FIT = 0.04  # the share of the squared correlations that a start may leave, beyond chance


class Starts(NamedTuple):
    """Points without moderation."""

    first: Tensor  # each factor as if it stood alone
    # Each factor on the item that the first explains worst. An omitted cross-loading, or a second
    # cluster of items, makes a rival optimum there.
    second: Tensor
    needs_second: Tensor


def starts_of(shape: Shape, everyone: Block, n_obs: Tensor) -> Starts:
    items, observed, design, weights = everyone
    xp, apart, members = namespace(items), 1 - np.eye(shape.n_items), shape.members
    shares = observed * weights
    means = (items * shares).sum(-1, keepdims=True) / shares.sum(-1, keepdims=True)
    centred = (items - means) * observed
    cov = centred * weights @ centred.T / xp.maximum(shares @ observed.T, 1e-12)
    cor = xp.clip(cov / xp.sqrt(xp.outer(diagonal(cov), diagonal(cov))), -1, 1)
    divided = members / np.sqrt(members.sum(0))  # an item on several factors is shared among them
    loadings = (one_factor(cor, members) * divided).T
    phi = xp.where(np.eye(shape.n_factors), 1, _factor_correlations(cor, loadings))
    left = ((cor - loadings @ phi @ loadings.T) ** 2 * apart).sum(1)
    rest = 1 - (loadings**2).sum(1)  # two residuals' squared correlation is about 1 / N by chance
    chance = (xp.outer(rest, rest) * apart).sum() / n_obs
    other = (anchored(cor * apart, members, left) * divided).T
    cuts = _standard_cuts(items, shares, shape.n_cuts) if shape.n_cuts else None
    return Starts(
        _point(shape, len(design), cor, loadings, cuts),
        _point(shape, len(design), cor, other, cuts),
        left.sum() - chance > _GOOD_FIT * (cor**2 * apart).sum(),
    )


def _factor_correlations(cor: Tensor, loadings: Tensor) -> Tensor:
    """By least squares. Only the cells off the diagonal are of use."""
    sizes = (loadings**2).sum(0) + 1e-3
    return loadings.T @ cor @ loadings / (sizes[:, None] * sizes)


def _standard_cuts(items: Tensor, shares: Tensor, n_cuts: int) -> Tensor:
    """The thresholds at which a standard normal variable gives each item's shares of answers."""
    xp, at_most = namespace(items), items[:, None] <= np.arange(n_cuts)[:, None]
    below = xp.where(at_most, shares[:, None], 0).sum(-1) / shares.sum(-1, keepdims=True)
    return special_functions(below).ndtri(xp.clip(below, 1e-4, 1 - 1e-4))


def _point(
    shape: Shape, n_columns: int, cor: Tensor, loadings: Tensor, cuts: Tensor | None
) -> Tensor:
    """The point that has these standardised `(p, k)` loadings and thresholds."""
    xp, k, ordinal = namespace(cor), shape.n_factors, shape.is_ordinal
    rest = xp.maximum(1 - (loadings**2).sum(1), 0.1)
    between = xp.clip(_factor_correlations(cor, loadings), -0.7, 0.7)
    stretch = xp.where(ordinal, 1 / xp.sqrt(rest), 1)[:, None]
    baselines = Parts(
        intercept=xp.zeros(shape.n_items),
        loading=(loadings * stretch)[shape.item_of, shape.factor_of],
        log_residual_variance=xp.where(ordinal, 0, xp.log(rest)),
        factor_mean=xp.zeros(k),
        factor_log_variance=xp.zeros(k),
        factor_correlation=0.8 * xp.arctanh(between[np.triu_indices(k, 1)]),
    )
    coefficients = (xp.concatenate(baselines)[:, None] * np.eye(n_columns)[0]).ravel()
    if cuts is None:
        return coefficients
    cuts = cuts * stretch
    steps = xp.concatenate([cuts[:, :1], xp.log(xp.maximum(xp.diff(cuts), 1e-3))], axis=1)
    return xp.concatenate([coefficients, steps.ravel()])


def rough_hessian(shape: Shape, point: Tensor, gram: Tensor, places: Tensor) -> Tensor:
    """The Hessian of the mean deviance, were all people average and their answers normal.

    It only guides the steps. Padding is unrelated to the other places.
    """
    xp, n_columns, n_rows = namespace(point, gram), len(gram), sum(shape.sizes)
    is_cut, is_real = places >= n_rows * n_columns, places < len(point)
    rows = xp.where(is_cut, places - n_rows * (n_columns - 1), places // n_columns)
    columns = xp.where(is_cut, 0, places % n_columns)
    information = pick(pick(_normal_information(shape, point), rows), rows, 0)
    information = information * pick(pick(gram, columns), columns, 0)
    is_gap = is_cut & ((rows - n_rows) % max(shape.n_cuts, 1) > 0)
    own = np.eye(len(places)) * (_RIDGE + _OWN_GAP * is_gap)
    return 2 * (xp.where(is_real & is_real[:, None], information, 0) + own)


def _normal_information(shape: Shape, point: Tensor) -> Tensor:
    """The information of the baselines and thresholds, if the answers were normal.

    Each parameter moves the means by m, and the covariances by a b' + b a'.
    """
    xp, p, k = namespace(point), shape.n_items, shape.n_factors
    own, items = Parts(*(part[:, 0] for part in shape.parts(point))), np.eye(p)
    loadings = np.eye(k)[:, shape.factor_of] * own.loading @ items[shape.item_of]
    root = correlation_root(own.factor_correlation, k)
    phi, residual = root @ root.T, xp.exp(own.log_residual_variance)
    with_factors = phi @ loadings
    cov = loadings.T @ with_factors + items * residual
    first, second = np.triu_indices(k, 1)
    none = np.zeros((1, p))
    changes: list[tuple[Tensor, Tensor, Tensor]] = [  # m, a and b
        (items, none, none),
        (none, items[shape.item_of], with_factors[shape.factor_of]),
        (none, items, items * residual / 2),
        (loadings, none, none),
        (none, loadings, with_factors / 2),
        (none, loadings[first], loadings[second] * (1 - phi[first, second] ** 2)[:, None]),
    ]
    if shape.n_cuts:
        changes.append(_threshold_changes(shape, shape.unpack(point)[1], cov))
    m, a, b = (
        xp.concatenate(rows)
        for rows in zip(*(xp.broadcast_arrays(*three) for three in changes), strict=True)
    )
    # Categories lose about as much as this further error would.
    lost = np.array([1.6 * count**-1.6 if count else 0 for count in shape.categories])
    inverse = inverse_and_pivots(cov * (1 + items * lost))[0]
    crossed = a @ inverse @ b.T
    return m @ inverse @ m.T + (a @ inverse @ a.T) * (b @ inverse @ b.T) + crossed * crossed.T


def _threshold_changes(shape: Shape, steps: Tensor, cov: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Moving an item's thresholds is much like shifting and stretching the item the other way."""
    xp, numbers, cuts = namespace(steps), np.arange(shape.n_cuts), thresholds_from(steps)
    exists = numbers < np.array(shape.categories)[:, None] - 1
    weights = exists * xp.exp(-(cuts**2) / diagonal(cov)[:, None] / 2)
    weights = weights / (weights.sum(1, keepdims=True) + 1e-100)
    middle = (weights * cuts).sum(1, keepdims=True)
    apart, moved = cuts - middle, 1.0 * (numbers[:, None] >= numbers)
    size = xp.where(numbers > 0, xp.exp(steps), 1)
    stretch = size * (weights * apart @ moved) / ((weights * apart**2).sum(1)[:, None] + 1e-6)
    shift = size * (weights @ moved) - stretch * middle
    owners = np.repeat(np.eye(shape.n_items), shape.n_cuts, axis=0)
    return -shift.reshape(-1, 1) * owners, owners, -stretch.reshape(-1, 1) * (owners @ cov)
