"""The criteria for the number of factors of one correlation matrix, and what each rule suggests."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core import hull
from jaxfa.core.efa import indices
from jaxfa.core.efa.extraction import Extraction
from jaxfa.core.namespace import STATIC, Tensor, namespace, pytree, ranks
from jaxfa.core.numerics import lapack
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.rotation.rotator import RotatedLoadings
from jaxfa.core.screen import Screened
from jaxfa.core.status import is_converged
from jaxfa.core.summaries import Readout

OUTCOMES = {"correct": 0, "too_few": -1, "too_many": 1}


class Criteria(NamedTuple):
    """All that a fit keeps of a dataset. What the rules do not need is `None`."""

    eigenvalues: Tensor
    map: Tensor  # from no components on
    kmo: Tensor
    kmo_items: Tensor
    parallel_observed: Tensor | None
    logdet: Tensor
    n_obs: Tensor
    testable: Tensor
    status: Tensor
    parallel_limits: Tensor | None = None
    permuted: Tensor | None = None
    discrepancies: Tensor | None = None  # of ML fits, from no factors on
    vss: Tensor | None = None  # (2, factors)
    caf: Tensor | None = None  # from no factors on
    beyond_noise: Tensor | None = None  # the factors that bound the Hull method
    comparison_errors: Tensor | None = None  # from one factor on
    comparison_count: Tensor | None = None
    n_factors: Tensor | None = None  # by rule; NaN where a rule has no answer


def _off_diagonal_squares(matrix: jax.Array) -> jax.Array:
    """Row sums of the squared correlations in a covariance matrix, less the diagonal."""
    variances = jnp.diagonal(matrix)
    return (matrix**2 / variances).sum(1) / variances - 1


@dataclass(frozen=True)
class Spectrum:
    """The criteria that need no fit."""

    most_factors: int
    parallel: str | None  # the kind of eigenvalues that parallel analysis compares

    def __call__(self, data: Screened, testable: jax.Array) -> Criteria:
        cor, p = jnp.asarray(data.cor), len(data.cor)
        values, vectors = lapack.eigh(cor)

        def remove(rest: jax.Array, axis: jax.Array) -> tuple[jax.Array, jax.Array]:
            return rest - jnp.outer(axis, axis), _off_diagonal_squares(rest).sum() / (p * (p - 1))

        axes = (vectors * jnp.sqrt(values)[:, None])[: self.most_factors + 1]
        inverse = vectors.T / values @ vectors
        plain, partial = _off_diagonal_squares(cor), _off_diagonal_squares(inverse)
        observed: Tensor | None = values if self.parallel else None
        if self.parallel == "factors":
            observed = factor_eigenvalues(cor, inverse)
        kmo = plain.sum() / (plain + partial).sum()
        found = values, jax.lax.scan(remove, cor, axes)[1], kmo, plain / (plain + partial), observed
        blanked = jax.tree.map(lambda part: jnp.where(data.status == 0, part, np.nan), found)
        known = [*blanked, data.logdet, data.n_obs, testable, data.status]
        return Criteria._make([*known, *Criteria._field_defaults.values()])


def factor_eigenvalues(cor: Tensor, inverse: Tensor) -> Tensor:
    """The eigenvalues with squared multiple correlations on the diagonal."""
    return lapack.eigenvalues(cor - np.eye(cor.shape[-1]) / diagonal(inverse)[..., None])


def empirical_kaiser(criteria: Criteria) -> Tensor:
    """What each eigenvalue must exceed (Braeken and van Assen, 2017)."""
    xp, values = namespace(criteria.eigenvalues), criteria.eigenvalues
    p = values.shape[-1]
    left = p - values @ np.tri(p, k=-1).T
    noise = (1 + xp.sqrt(p / xp.where(criteria.testable, criteria.n_obs, np.nan)))[..., None] ** 2
    return xp.maximum(left / np.arange(p, 0, -1) * noise, 1)


def converged(found: Extraction) -> tuple[Tensor, Tensor]:
    """Whether a fit counts, and its discrepancy if so."""
    good = is_converged(found.status)
    return good, namespace(good).where(good, found.discrepancy, np.nan)


def very_simple_structure(cor: Tensor, rotated: RotatedLoadings, n_factors: int) -> Tensor:
    """Revelle and Rocklin's fit of the loadings cut down to the largest one or two of each row."""
    xp, loadings, complexities = namespace(cor), rotated.loadings, np.array([1, 2])
    kept = loadings * (ranks(-xp.abs(loadings)) < complexities[:, None, None])
    explained = 2 * (cor @ kept * kept).sum((1, 2)) - ((kept.mT @ kept) ** 2).sum((1, 2))
    defined = is_converged(rotated.status) & (complexities <= n_factors)
    return xp.where(defined, explained / (cor**2).sum(), np.nan)


def with_hull(criteria: Criteria, data: Screened, limits: Tensor, caf: list[Tensor]) -> Criteria:
    """Adds what the Hull method needs.

    `limits` are those of parallel analysis for factors, and `caf` starts at one factor.
    """
    xp = namespace(data.cor)
    observed = factor_eigenvalues(data.cor, inverse_and_pivots(data.cor)[0])
    count = _leading(observed > limits, xp.isfinite(observed + limits) & (data.status == 0))
    return criteria._replace(caf=xp.stack([1 - criteria.kmo, *caf]), beyond_noise=count)


def concluded(
    criteria: Criteria,
    misfits: list[Tensor],
    vss: list[Tensor],
    critical: dict[str, Tensor],
    rules: "Rules",
) -> Criteria:
    """Adds the criteria of the fits of 1, 2, ... factors, and what each rule suggests.

    `critical` has the chi-squares at which `"rmsea"` and `"chi_square"` reject each number.
    """
    xp = namespace(criteria.logdet)
    if criteria.parallel_limits is not None:
        limits = xp.where(criteria.status == 0, criteria.parallel_limits, np.nan)
        criteria = criteria._replace(parallel_limits=limits)
    if misfits:
        unrelated = xp.where(criteria.status == 0, -criteria.logdet, np.nan)
        criteria = criteria._replace(discrepancies=xp.stack([unrelated, *misfits]))
    if vss:
        criteria = criteria._replace(vss=xp.stack(vss, axis=1))
    counts = [_suggestion(rule, criteria, critical) for rule in rules.names]
    return criteria._replace(n_factors=xp.stack(counts))


def _suggestion(rule: str, criteria: Criteria, critical: dict[str, Tensor]) -> Tensor:
    xp = namespace(criteria.logdet)
    if rule == "map":
        return _least(criteria.map)
    if rule == "hull":
        assert criteria.caf is not None and criteria.beyond_noise is not None
        elbow = hull.elbow(criteria.caf, len(criteria.eigenvalues), criteria.beyond_noise)
        return xp.minimum(elbow, len(criteria.map) - 1)
    if rule == "comparison_data":
        assert criteria.comparison_count is not None
        return criteria.comparison_count
    if rule in ("parallel", "ekc"):
        observed, limits = criteria.parallel_observed, criteria.parallel_limits
        if rule == "ekc":
            observed, limits = criteria.eigenvalues, empirical_kaiser(criteria)
        assert observed is not None and limits is not None
        return _leading(observed > limits, xp.isfinite(observed + limits))
    if rule in ("vss1", "vss2"):
        assert criteria.vss is not None
        return _least(-criteria.vss[int(rule == "vss2")]) + 1
    assert criteria.discrepancies is not None
    p, counts = len(criteria.eigenvalues), np.arange(len(criteria.discrepancies))
    tests = indices.chi_square(criteria.discrepancies, criteria.n_obs, p, counts, criteria.testable)
    if rule == "bic":
        return _least(tests - indices.degrees_of_freedom(p, counts) * xp.log(criteria.n_obs))
    return _leading(tests > critical[rule], xp.isfinite(tests))


def _leading(passed: Tensor, defined: Tensor) -> Tensor:
    """How many pass before the first that fails; NaN unless all up to there are defined."""
    xp, size = namespace(passed), len(passed)
    count, n_defined = (xp.where(run, size, np.arange(size)).min() for run in (passed, defined))
    return xp.where(n_defined > xp.minimum(count, size - 1), count, np.nan)


def _least(values: Tensor) -> Tensor:
    xp = namespace(values)
    defined = xp.isfinite(values)
    return xp.where(defined.any(), xp.where(defined, values, np.inf).argmin(), np.nan)


@pytree
class Rules:
    names: tuple[str, ...] = field(metadata=STATIC)


@pytree
class CriteriaReader:
    """Reads the suggestions, and whether each is right, too low or too high."""

    expected: Tensor

    def __call__(self, criteria: Criteria) -> Readout:
        assert criteria.n_factors is not None
        xp = namespace(criteria.n_factors)
        errors = xp.sign(criteria.n_factors - self.expected)
        events = [xp.where(xp.isnan(errors), np.nan, errors == sign) for sign in OUTCOMES.values()]
        fields = OrderedDict(n_factors=criteria.n_factors)
        return Readout(fields, xp.concatenate(events, axis=-1), criteria.status)
