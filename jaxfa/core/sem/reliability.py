"""How much of the sum of a factor's items is due to the factors: omega, AVE, ECV and HTMT.

Arrays have an axis for the groups. An ordinal answer is a step function of its normal variable, and
counts 0, 1, 2, ... as in Green and Yang (2009).
"""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import scales
from jaxfa.core.namespace import (
    STATIC,
    Index,
    Tensor,
    for_loop,
    namespace,
    pick,
    pytree,
    special_functions,
)
from jaxfa.core.sem.algebra import Implied, or_zero, outer
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.status import is_converged

_TERMS = 128  # of Mehler's series: enough for five digits of a covariance at a correlation of 0.95


@pytree
class Composites:
    """The sum of each factor's items, and last the sum of all of them."""

    plan: SEMPlan
    loadings: Tensor  # (p + k, k): the row of each `=~`, or one past the padded rows
    members: Tensor  # (groups, k + 1, p): also the items of the factors below
    direct: Tensor  # (groups, k, p + k): each factor's own indicators
    depth: int = field(metadata=STATIC)  # the most factors that stand above another


class _Common(NamedTuple):
    """Covariances of the items, or of the sums: all of them, and the factors' parts."""

    total: Tensor
    common: Tensor
    by_factor: Tensor


_Series = tuple[Tensor, Tensor, _Common, _Common]


def coefficients(
    composites: Composites, values: Tensor, status: Tensor, observed: Tensor
) -> dict[str, Tensor]:
    """Every reliability coefficient, or NaN unless the fit converged.

    Each kind is `(groups, k + 1)`, and the HTMTs are `(groups, k, k)`. `observed` are the sample's
    covariances. All else is of the moments that `values` imply.
    """
    xp, (p, k) = namespace(values), (observed.shape[-1], composites.loadings.shape[1])
    implied, members = composites.plan.implied(values), composites.members
    phi, variances = implied.latent_cov[..., :k, :k], diagonal(implied.cov)
    table = pick(or_zero(values), composites.loadings)
    loadings, higher = table[:, :p], table[:, p:]
    effects = loadings
    for _ in range(composites.depth):
        effects = loadings + effects @ higher
    # Each factor whole, and then the part of it that the factors above it leave.
    own = diagonal(phi), diagonal(phi) - diagonal(higher @ phi @ higher.mT)
    common = loadings @ phi @ loadings.mT
    sizes = xp.sqrt(variances)
    if implied.thresholds is None:
        sums = _of_sums(members, implied.cov, common, effects.mT.sum(-1) ** 2 * xp.stack(own))
        latent = {}
    else:
        standard = effects.mT / sizes[:, None] * xp.sqrt(xp.stack(own))[..., None]
        cor, common_cor = implied.cov / outer(sizes), common / outer(sizes)
        sums = _of_answers(composites, implied, _Common(cor, common_cor, standard))
        normal = _of_sums(members, cor, common_cor, standard.sum(-1) ** 2)
        latent = {"omega_latent": _omega(normal)}
    explained = (effects**2 / variances[..., None]).sum(-2) * own[1]
    communalities = (members * (diagonal(common) / variances)[:, None]).sum(-1)
    found = dict(
        omega=_omega(sums),
        **latent,
        omega_total=sums.common / sums.total,
        omega_hierarchical=_with_total(sums.by_factor[1], np.nan) / sums.total,
        ecv=_with_total(explained, np.nan) / communalities,
        ave=_extracted(composites, table, diagonal(phi), variances, diagonal(common)),
        alpha=scales.scale_alphas(observed, members),
    )
    found.update(_htmt(observed, composites.direct[..., :p]))
    return {name: xp.where(is_converged(status), part, np.nan) for name, part in found.items()}


def _with_total(by_factor: Tensor, total: Tensor | float) -> Tensor:
    xp = namespace(by_factor)
    return xp.concatenate([by_factor, xp.zeros((len(by_factor), 1)) + total], axis=-1)


def _omega(sums: _Common) -> Tensor:
    return _with_total(sums.by_factor[0], sums.common[:, -1:]) / sums.total


def _of_sums(members: Tensor, total: Tensor, common: Tensor, by_factor: Tensor) -> _Common:
    total, common = (scales.with_sums(cov, members).sum(-1) for cov in (total, common))
    return _Common(total, common, by_factor)


def _of_answers(composites: Composites, implied: Implied, normal: _Common) -> _Common:
    """Two answers covary by the sum of b b' r^n, where b are their Hermite coefficients."""
    assert implied.thresholds is not None
    xp, items, p = namespace(implied.cov), composites.plan.cut_items, implied.cov.shape[-1]
    sizes, owners = xp.sqrt(diagonal(implied.cov)), 1.0 * (items[:, None] == np.arange(p))
    centred = implied.thresholds - (0 if implied.mean is None else pick(implied.mean, items))
    cuts, linear = centred / pick(sizes, items), xp.where(owners.any(0), 0, sizes)
    cor = _Common(*(xp.clip(part, -1, 1) for part in normal))

    def add(n: Index, state: _Series) -> _Series:
        """`hermite` is the normal density times the orthonormal polynomial of degree n."""
        before, hermite, powers, sums = state
        series = hermite @ owners / xp.sqrt(n + 1.0) + linear * (n == 0)
        sums = _Common(
            sums.total + outer(series) * powers.total,
            sums.common + outer(series) * powers.common,
            sums.by_factor + (series[:, None] * powers.by_factor).sum(-1) ** 2,
        )
        following = (cuts * hermite - xp.sqrt(1.0 * n) * before) / xp.sqrt(n + 1.0)
        return hermite, following, _Common(*map(xp.multiply, powers, cor)), sums

    density = xp.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    zeros = _Common(0 * cor.total, 0 * cor.common, 0 * cor.by_factor[..., 0])
    sums = for_loop(_TERMS, add, (0 * cuts, density, cor, zeros))[3]
    # The series is slow at a correlation of 1, where the margins give the answer.
    below = special_functions(cuts).ndtr(cuts)
    steps = xp.minimum(below[..., None], below[:, None]) - outer(below)
    variances = (steps @ owners * owners).sum(-2) + linear**2
    total = xp.where(np.eye(p), variances[:, None], sums.total)
    return _of_sums(composites.members, total, sums.common, sums.by_factor)


def _extracted(
    composites: Composites, table: Tensor, factors: Tensor, items: Tensor, common: Tensor
) -> Tensor:
    """The average variance extracted (AVE) by each factor, and by all.

    It takes the variances of the factors, of the items, and of the items' common parts. Indicators
    that are factors have no units of their own, so they are standardised.
    """
    xp, direct, p = namespace(table), composites.direct, items.shape[-1]
    weights = xp.concatenate([xp.ones_like(items), 1 / factors], axis=-1)[:, None]
    totals = xp.concatenate([items, factors], axis=-1)[:, None]
    explained = xp.where(direct > 0, table.mT**2 * weights, 0).sum(-1) * factors
    shares = explained / xp.where(direct > 0, totals * weights, 0).sum(-1)
    shared = (direct * (direct.sum(-2, keepdims=True) > 1)).any(-1)
    mixed = direct[..., :p].any(-1) & direct[..., p:].any(-1)
    every = composites.members[:, -1]
    overall = (every * common).sum(-1, keepdims=True) / (every * items).sum(-1, keepdims=True)
    return _with_total(xp.where(shared | mixed, np.nan, shares), overall)


def _htmt(cov: Tensor, members: Tensor) -> dict[str, Tensor]:
    """The heterotrait-monotrait ratios.

    They take arithmetic means (Henseler et al., 2015) or geometric ones (Roemer et al., 2021).
    """
    xp, apart = namespace(cov), 1 - np.eye(cov.shape[-1])
    sizes = xp.abs(cov) / outer(xp.sqrt(diagonal(cov)))
    known = xp.isfinite(sizes) * apart

    def means(cells: Tensor) -> Tensor:
        sums = members @ xp.where(known > 0, cells, 0) @ members.mT
        return sums / (members @ known @ members.mT)

    arithmetic, geometric = means(sizes), xp.exp(means(xp.log(xp.maximum(sizes, 1e-300))))
    overlap = members @ members.mT > 0
    return {
        name: xp.where(overlap, np.nan, mean / outer(xp.sqrt(diagonal(mean))))
        for name, mean in (("htmt", arithmetic), ("htmt2", geometric))
    }
