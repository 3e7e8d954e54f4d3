"""`sample_size`: the N at which the test of one parameter has a target power."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, Unpack

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, require_count, require_number, require_seed
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.status import is_converged
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.experiments.planning import series
from jaxfa.experiments.planning.curve import PowerPoint, PowerTarget, crossing, locate
from jaxfa.experiments.planning.tested import Tested, tested_parameter
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.groups import group_ends
from jaxfa.experiments.simulation.population import Population
from jaxfa.models.model import Model, require_model
from jaxfa.results.parameters import normal_quantile
from jaxfa.results.planning.power import RequiredSample

_FIRST_N, _SCOUTS = 200, 1000  # the rows of the first trial; the replications of each
_NEAR, _FAR = (0.85, 1, 1.15), (0.4, 0.6, 1.5, 2)  # the curve's points, as multiples of the answer
_HOPELESS = 4  # times `max_n_obs`


class PowerTrial(NamedTuple):
    point: PowerPoint
    status: Array
    typical_se: float

    @classmethod
    def of(
        cls, n_obs: int, status: Array, estimates: Array, se: Array, level: float
    ) -> "PowerTrial":
        usable = is_converged(status) & np.isfinite(se) & (se > 0)
        hits = int((usable & (np.abs(estimates) > normal_quantile(level) * se)).sum())
        typical = float(np.median(se[usable])) if usable.any() else math.nan
        return cls(PowerPoint(n_obs, hits, len(status)), status, typical)


@checks_keywords()
def sample_size(
    model: Model,
    population: Population,
    parameter: str,
    *,
    power: float = 0.8,
    seed: int | None = None,
    level: float = 0.95,
    se: str = "information",
    n_replications: int = 4000,
    max_n_obs: int = 100_000,
    **options: Unpack[ExecutionOptions],
) -> RequiredSample:
    """Find by simulation the N at which a Wald test of one parameter has a target power.

    Returns a `RequiredSample`. A replication that does not converge counts as a miss.

    Args:
        model, population: As for `monte_carlo`.
        parameter: A row of `monte_carlo`'s summary, such as `"f=~x2"`, `"f~1.g2"` or
            `"standardized[y~x]"`, or a label in the model's syntax.
        power: The target.
        level: The test rejects when the confidence interval at this level leaves out zero.
        se: `"information"` or `"sandwich"`. A robust estimator uses its own errors.
        n_replications: The number of samples at each point of the power curve.
        max_n_obs: The largest N that is tried. A power that needs more rows is refused.
    """
    require_model(model)
    if not isinstance(population, Population):
        raise InputError(f"population must be a jaxfa.Population, not {type(population).__name__}.")
    require_number("level", level, 0, 1, strict=True)
    require_number("power", power, round(1 - level, 12), 1, strict=True)
    count, seed = series.require_replications(n_replications), require_seed(seed)
    if count * (1 - power) < 10:
        raise InputError(
            f"{count:,} replications cannot measure a power of {power:g}. Give n_replications of "
            f"at least {math.ceil(10 / (1 - power)):,}."
        )
    n_variables = len(model.table(population.template(), population.covariates).names)
    least = math.ceil((n_variables + 1) / population.group_shares.min())
    target = PowerTarget(power, level, least, require_count("max_n_obs", max_n_obs, 2 * least))
    first = target.within(max(_FIRST_N, 4 * least))
    execution, steps = Execution(**options), itertools.count()
    tested = tested_parameter(
        Condition(model, population, first, seed, se=se), parameter, execution
    )

    def trial(n_obs: int, count: int) -> PowerTrial:
        # A seed of its own makes each point's error independent of the others'.
        own = int(np.random.SeedSequence([seed, next(steps)]).generate_state(1)[0])
        condition = Condition(model, population, n_obs, own, se=se)
        return PowerTrial.of(n_obs, *tested.replicated(condition, count, execution), level)

    scouts = min(count, max(_SCOUTS, math.ceil(10 / (1 - power))))
    centre = _rough_answer(lambda n_obs: trial(n_obs, scouts), first, tested, target)
    trials, found = _curve(lambda n_obs: trial(n_obs, count), centre, target)
    if found[0] > target.most:
        raise _out_of_reach(tested, target, f"about {found[0]:,.0f} rows are needed")
    n_obs, lower, upper = (max(math.ceil(size), least) for size in found)
    series.warn_if_many_failed(min(trials, key=lambda one: abs(one.point.n_obs - n_obs)).status)
    sizes = np.diff(group_ends(population.group_shares, n_obs), prepend=0)
    return RequiredSample(
        tested.name,
        tested.value,
        power,
        level,
        n_obs,
        (lower, upper),
        tuple(sizes.tolist()) if population.groups else (),
        n_obs == least,
        seed,
        _columns(trials),
    )


def _rough_answer(
    trial: Callable[[int], PowerTrial], first: int, tested: Tested, target: PowerTarget
) -> int:
    pilot, start = trial(first), first
    if math.isfinite(pilot.typical_se):
        needed = target.projected(first, abs(tested.value) / pilot.typical_se)
        if needed > _HOPELESS * target.most:
            raise _out_of_reach(tested, target, f"roughly {float(f'{needed:.2g}'):,.0f} are needed")
        start = target.within(needed)
    elif is_converged(pilot.status).any():
        raise InputError(f"{tested.name!r} has no standard error, so it cannot be tested.")
    point = locate(lambda n_obs: trial(n_obs).point, start, target)
    if point.n_obs == target.most and target.probit - point.probit > 2 * point.probit_error:
        raise _out_of_reach(tested, target, f"its power there is {point.power:.2f}")
    return point.n_obs


def _curve(
    trial: Callable[[int], PowerTrial], centre: int, target: PowerTarget
) -> tuple[list[PowerTrial], tuple[float, ...]]:
    """The curve's points in order, and the answer with its limits."""
    trials: dict[int, PowerTrial] = {}

    def around(centre: int, multiples: tuple[float, ...]) -> tuple[float, ...]:
        for size in sorted({target.within(centre * one) for one in multiples} - trials.keys()):
            trials[size] = trial(size)
        return crossing([one.point for one in trials.values()], centre, target.power)

    found = around(centre, _NEAR + _FAR)
    if centre == target.least and trials[centre].point.power >= target.power:
        found = (centre,) * 3
    elif math.isnan(found[0]):
        raise InputError(
            f"The power does not clearly rise with N near {centre:,} rows, where it is "
            f"{trials[centre].point.power:.2f}. Give more n_replications."
        )
    elif not _NEAR[0] < found[0] / centre < _NEAR[-1]:
        closer = around(target.within(found[0]), _NEAR)
        found = found if math.isnan(closer[0]) else closer
    return [trials[size] for size in sorted(trials)], found


def _columns(trials: list[PowerTrial]) -> Arrays:
    sizes, hits, counts = np.array([one.point for one in trials]).T
    power = hits / counts
    return {
        "n_obs": sizes,
        "power": power,
        "power_mcse": np.sqrt(power * (1 - power) / counts),
        "not_converged": np.array([np.mean(~is_converged(one.status)) for one in trials]),
        "n_replications": counts,
    }


def _out_of_reach(tested: Tested, target: PowerTarget, finding: str) -> InputError:
    return InputError(
        f"A power of {target.power:g} for {tested.name!r}, which is {tested.value:.3g} in this "
        f"population, is out of reach with {target.most:,} rows: {finding}. Raise max_n_obs, or "
        "plan for a larger effect."
    )
