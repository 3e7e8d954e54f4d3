"""Start values that follow the data's signs and units.

Each factor is first given loadings on its indicators and correlations with everything else, as if
it stood alone. Regressions and covariances then follow from those correlations. Arrays have an
axis for the groups, and variables are numbered: the observed ones, then the factors.
"""

from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.core.namespace import Index, Tensor, for_loop, namespace, pick, written
from jaxfa.core.numerics.small import inverse_and_pivots
from jaxfa.core.runner import FIRST
from jaxfa.core.sem import algebra
from jaxfa.core.sem.algebra import outer
from jaxfa.core.sem.plan import SEMPlan

OUTWARD = 1  # the start that puts each factor on the indicator most related to other variables
CAUTIOUS = 2  # the start that relates nothing it need not; later numbers are random
_LEAST_MARKER, WEAK_MARKER, _ANCHOR = 0.1, 0.3, 0.9
_REGRESSION_STEPS = _AXIS_ROUNDS = 6


class Exploratory(NamedTuple):
    """Blocks of factors that have the same loadings."""

    items: Tensor  # (blocks, p, variables): which variable each item is
    factors: Tensor  # (blocks, all factors, k): likewise


class Measurement(NamedTuple):
    """A row for each factor."""

    indicators: Tensor  # (k, variables): 0 or 1
    first: Tensor  # likewise: the marker, or else the first indicator
    marker_values: Tensor  # (groups, k); 0 without a marker
    fixed_sd: Tensor  # 0 unless the variance sets the scale
    levels: Tensor  # (orders, k): whether it is of the first order, the second, ...
    chance_of_negative: Tensor  # that a random start gives it a negative variance
    exploratory: tuple[Exploratory, ...]


class Regressions(NamedTuple):
    nodes: Tensor  # (m, variables): which variable each node is
    causes: Tensor  # (m, m): 0 or 1
    caution: Tensor  # (m,): less than 1 for an outcome that has other causes too


class StartPlan(NamedTuple):
    measurement: Measurement | None
    regressions: Regressions | None
    sources: Tensor  # (rows,): each one's place among `_standardised`'s candidates
    stated: Tensor  # (groups, rows): by `start()`, or NaN
    averaging: Tensor | None  # (free, groups * cells): least squares from the moving cells
    of_means: Tensor | None  # (free, any): columns that pick the parameters of the means
    draws: Tensor  # (starts, 4, variables), uniform on (0, 1)


class _Sketch(NamedTuple):
    cor: Tensor
    sd: Tensor
    loadings: Tensor  # (groups, k, variables), standardised
    weakest: Tensor  # of the loadings that set a factor's scale


def start_values(
    plan: SEMPlan,
    starts: StartPlan,
    number: Tensor,
    cov: Tensor,
    mean: Tensor,
    cuts: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """A table, and the weakest standardised loading that sets a factor's scale."""
    xp, (n_groups, p), k = namespace(cov), mean.shape, plan.n_factors
    draws, sd = pick(starts.draws, number, 0), xp.sqrt(diagonal(cov))
    cor = xp.concatenate([cov / outer(sd), xp.zeros((n_groups, p, k))], axis=2)
    cor = xp.concatenate([cor, xp.zeros((n_groups, 1, 1)) + np.eye(k, p + k, p)], axis=1)
    sizes = xp.concatenate([sd, xp.ones((n_groups, k))], axis=1)
    sketch = _Sketch(cor, sizes, xp.zeros((n_groups, k, p + k)), xp.ones(()))
    if starts.measurement is not None:
        for level in starts.measurement.levels:
            sketch = _with_factors(sketch, starts.measurement, level, number, draws)
    values = pick(_standardised(sketch, starts, number, draws, cuts), starts.sources)
    values = values * plan.in_units(sketch.sd)
    values = xp.where((number == FIRST) & ~xp.isnan(starts.stated), starts.stated, values)
    base = plan.base(cov, mean)
    free = pick(values - base, plan.moving).ravel()
    free = free * (1 - plan.spare) if starts.averaging is None else starts.averaging @ free
    if starts.of_means is not None:
        free = free + _for_the_means(plan, plan.values(base, free), starts.of_means, mean, sd)
    free = free if plan.bounds is None else xp.clip(free, *plan.bounds)
    return plan.values(base, free), sketch.weakest


def _with_factors(
    sketch: _Sketch, model: Measurement, active: Tensor, number: Tensor, draws: Tensor
) -> _Sketch:
    """Places the `active` factors, whose indicators all have their correlations by now."""
    (cor, sd, placed, weakest), (indicators, first, marker_values, *_) = sketch, model
    xp, p = namespace(cor), sd.shape[-1] - len(first)
    loadings = fitted = one_factor(cor, indicators)
    has_marker = marker_values != 0
    fixed = xp.where(has_marker, marker_values, 1)
    marker = xp.where(has_marker, abs((fitted * first).sum(-1)), 1)
    flip = xp.ones(())
    if xp is not np or number != FIRST:
        off = cor * (1 - np.eye(len(cor[0])))
        near = _near(off, indicators, draws[0]) * (0.4 + draws[1])
        loadings = xp.where(number > CAUTIOUS, xp.clip(near, -0.95, 0.95), fitted)
        loadings = xp.where(number == OUTWARD, _outward(off, indicators, p), loadings)
        # A weak marker may belong on the other side of the remaining indicators.
        flip = xp.where((number > CAUTIOUS) & (marker < WEAK_MARKER) & (draws[2, p:] < 0.4), -1, 1)
    loadings = loadings / xp.sqrt(xp.maximum(indicators.sum(0), 1))
    for items, factors in model.exploratory:
        pooled = (items @ cor.mean(0) @ items.mT).mean(0)
        axes = _principal_axes(pooled, factors.shape[-1], number, items[0] @ draws[1])
        loadings = xp.where(
            xp.any(factors, (0, 2))[:, None], (factors @ axes @ items).sum(0), loadings
        )
    leading = (loadings * first).sum(-1)
    loadings = loadings * (flip * xp.where(leading * fixed < 0, -1, 1))[..., None]
    weights = loadings / ((loadings**2).sum(-1, keepdims=True) + 1e-3)
    with_others = weights @ cor
    among = with_others @ weights.mT
    leading = xp.maximum(abs(leading), _LEAST_MARKER) * xp.sign(fixed)
    loadings = xp.where(first > 0, leading[..., None], loadings)

    rows = xp.where(active[:, None], xp.where(indicators > 0, loadings, with_others), cor[:, p:])
    block = xp.where(active[:, None], rows[..., p:], rows[..., p:].mT)
    block = xp.where(np.eye(len(first), dtype=bool), 1, xp.where(outer(active), among, block))
    rows = xp.clip(xp.concatenate([rows[..., :p], block], axis=-1), -1, 1)
    top = xp.concatenate([cor[:, :p, :p], rows[..., :p].mT], axis=-1)

    raw = loadings * sd[:, None]
    # Without a marker or a fixed variance, a constraint such as a mean loading of 1 sets the scale.
    size = xp.where(model.fixed_sd > 0, model.fixed_sd, abs(raw).sum(-1) / indicators.sum(-1))
    size = xp.where(has_marker, (raw * first).sum(-1) / fixed, size)
    return _Sketch(
        xp.concatenate([top, rows], axis=1),
        xp.concatenate([sd[:, :p], xp.where(active, size, sd[:, p:])], axis=1),
        xp.where(active[:, None], loadings, placed),
        xp.minimum(weakest, xp.where(active, marker, 1).min()),
    )


def _standardised(
    sketch: _Sketch, starts: StartPlan, number: Tensor, draws: Tensor, cuts: Tensor | None
) -> Tensor:
    """End to end: 0, 1, variances, covariances, loadings, and any regressions and thresholds."""
    cor, loadings = sketch.cor, sketch.loadings
    xp, (n_groups, k, size) = namespace(cor), loadings.shape
    random, bold = number > CAUTIOUS, number != CAUTIOUS
    explained, others = (loadings**2).sum(1), [] if cuts is None else [cuts]
    if starts.regressions is not None:
        nodes, causes, caution = starts.regressions
        among, spread = nodes @ cor @ nodes.T, nodes @ draws[3]
        weights = xp.clip(_regression_weights(among, causes) * caution[:, None], -1, 1) * bold
        weights = weights * xp.where(random, 2 * ((spread + 7 * spread[:, None]) % 1) - 0.5, 1)
        explained, others = explained + (weights * among).sum(-1) @ nodes, [weights, *others]
    variances = xp.where(bold | (np.arange(size) >= size - k), xp.clip(1 - explained, 0.1, 1), 1)
    if starts.measurement is not None:
        # No run leads from a positive factor variance to a negative one, so some begin there.
        turned = random & (draws[0, size - k :] < starts.measurement.chance_of_negative)
        loadings = xp.where(turned[:, None], -0.7 * loadings, loadings)
        factors = xp.where(turned, -0.2, 1) * variances[:, size - k :]
        variances = xp.concatenate([variances[:, : size - k], factors], axis=1)
    covariances = xp.where(random, 0.8 * draws[2, 0], 0.9) * bold * xp.clip(cor, -0.9, 0.9)
    parts = xp.zeros((n_groups, 2)) + np.arange(2), variances, covariances, loadings, *others
    return xp.concatenate([part.reshape(n_groups, part.size // n_groups) for part in parts], axis=1)


def _regression_weights(cor: Tensor, causes: Tensor) -> Tensor:
    """A few steps of conjugate gradients, for every outcome at once."""
    xp = namespace(cor)

    def step(_: Index, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        weights, left, direction = state
        image, size = causes * (direction @ cor + 0.02 * direction), (left**2).sum(-1)[..., None]
        bend = (direction * image).sum(-1)[..., None]
        length = xp.where(bend > 1e-20, size / xp.where(bend > 1e-20, bend, 1), 0)
        left = left - length * image
        turn = (left**2).sum(-1)[..., None] / (size + 1e-30)
        return weights + length * direction, left, left + turn * direction

    return for_loop(_REGRESSION_STEPS, step, (xp.zeros_like(cor), causes * cor, causes * cor))[0]


def _for_the_means(plan: SEMPlan, values: Tensor, own: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    """The means are linear in their own parameters, so least squares finds those."""
    xp, implied, p = namespace(values), plan.implied(values), mean.shape[-1]
    assert implied.mean is not None
    slopes = algebra.moment_slopes(implied, plan.cells, np.arange(p), np.full(p, p)) / sd[..., None]
    slopes = (slopes @ (own if plan.basis is None else plan.basis @ own)).reshape(mean.size, -1)
    normal, eye = slopes.T @ slopes, np.eye(slopes.shape[1])
    normal = normal + eye * xp.where(diagonal(normal) > 0, 1e-12 * diagonal(normal), 1)
    return own @ (inverse_and_pivots(normal)[0] @ (((mean - implied.mean) / sd).ravel() @ slopes))


def _near(off: Tensor, indicators: Tensor, preference: Tensor) -> Tensor:
    """Loadings on a factor through its most preferred indicator. `off` has a zero diagonal."""
    xp, chosen = namespace(off), _preferred(indicators, preference)
    row = indicators * (chosen @ off)
    shared = xp.where(indicators.sum(-1) > 1, xp.abs(row).max(-1) + 1e-3, 0.8)[..., None]
    return (row + chosen * shared) / xp.sqrt(shared)


def _outward(off: Tensor, indicators: Tensor, p: int) -> Tensor:
    """Loadings on a factor that is nearly its indicator most related to the other variables.

    An omitted cross-loading makes two optima: the factor follows what its indicators share, as in
    the first start, or it follows the one that has the cross-loading.
    """
    outside = (1 - indicators) * (np.arange(off.shape[-1]) < p)
    return anchored(off, indicators, outside @ off**2)


def anchored(off: Tensor, indicators: Tensor, preference: Tensor) -> Tensor:
    """Loadings on factors that are each nearly their most preferred indicator."""
    chosen = _preferred(indicators, preference)
    others = namespace(off).clip(indicators * (chosen @ off) / _ANCHOR, -_ANCHOR, _ANCHOR)
    return others + chosen * _ANCHOR


def _preferred(indicators: Tensor, preference: Tensor) -> Tensor:
    """Keeps only the most preferred 1 in each row of `indicators`."""
    anchor = namespace(preference).where(indicators > 0, preference, -1).argmax(-1)[..., None]
    return indicators * (anchor == np.arange(indicators.shape[-1]))


def one_factor(cor: Tensor, indicators: Tensor) -> Tensor:
    """Rough loadings for each row of `indicators`, from a few rounds of principal factors."""
    xp, off = namespace(cor), cor * (1 - np.eye(cor.shape[-1]))

    def improve(_: Index, loadings: Tensor) -> Tensor:
        image = indicators * (loadings @ off) + xp.minimum(loadings**2, 0.9) * loadings
        return image / xp.sqrt(abs(image * loadings).sum(-1, keepdims=True) + 1e-12)

    return xp.clip(for_loop(5, improve, _near(off, indicators, indicators @ off**2)), -0.95, 0.95)


def _principal_axes(cor: Tensor, k: int, number: Tensor, draws: Tensor) -> Tensor:
    """Rough `(k, p)` loadings, by power steps on what the earlier factors leave of `cor`.

    A random start keeps random communalities, which is what leads to other optima.
    """
    xp, eye = namespace(cor), np.eye(len(cor))
    off = cor * (1 - eye)

    def improve(turn: Index, loadings: Tensor) -> Tensor:
        j, begins = turn % k, turn < k
        shared = xp.where(begins, xp.abs(off).max(0), (loadings**2).sum(0))
        shared = xp.where(number == CAUTIOUS, 1, xp.clip(shared, 0.1, 0.9))
        shared = xp.where(number > CAUTIOUS, 0.2 + 0.9 * draws, shared)
        earlier = loadings * (np.arange(k) < j)[:, None]
        left = off + eye * shared - earlier.T @ earlier
        last = xp.where(
            begins, np.arange(len(cor)) == diagonal(left).argmax(), pick(loadings, j, 0)
        )
        # The shift keeps the steps from a negative eigenvalue, and a spare factor from vanishing.
        image = last @ left + 0.05 * last
        return written(loadings, j, image / xp.sqrt(abs(image @ last) + 1e-12))

    loadings = for_loop(k * _AXIS_ROUNDS, improve, xp.zeros((k, len(cor))))
    return loadings / xp.sqrt(xp.maximum((loadings**2).sum(0) / 0.9, 1))
