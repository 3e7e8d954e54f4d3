"""What experiments read of an estimate: its parameters, their errors, and events."""

from collections import OrderedDict

import jax.numpy as jnp
import numpy as np

from jaxfa.core import inference
from jaxfa.core.namespace import Tensor, namespace, pick, pytree
from jaxfa.core.sem.formulas import Definitions
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.problem import SEMEstimate, own_statistic
from jaxfa.core.sem.solution import standardised
from jaxfa.core.summaries import Readout, Uncertainty, wald_limits

_ROUNDING = 1e-9


@pytree
class SEMParameters:
    """Lays a table `(..., groups, rows)` out as the fields of a fit."""

    plan: SEMPlan
    free: Tensor  # (2, estimates): the group and row of each
    residuals: Tensor  # (2, rows), without padding: see `standardised`
    definitions: Definitions | None

    def estimates(self, table: Tensor) -> Tensor:
        return table[..., self.free[0], self.free[1]]

    def defined(self, table: Tensor) -> Tensor:
        return table[..., 0, :0] if self.definitions is None else self.definitions(table)

    def standard_table(self, table: Tensor) -> Tensor:
        return standardised(self.plan, table[..., : self.residuals.shape[1]], self.residuals)

    def standardized(self, table: Tensor) -> Tensor:
        """The standardised value of every row, and then of the defined parameters."""
        scaled = self.standard_table(table)
        flat = scaled.reshape(*scaled.shape[:-2], scaled.shape[-2] * scaled.shape[-1])
        return namespace(table).concatenate([flat, self.defined(scaled)], axis=-1)

    def fields(self, table: Tensor) -> OrderedDict[str, Tensor]:
        return OrderedDict(
            estimates=self.estimates(table),
            defined=self.defined(table),
            standardized=self.standardized(table),
        )


@pytree
class SEMReader:
    parameters: SEMParameters
    critical: Tensor  # the chi-square that rejects, by the degrees of freedom; NaN for none
    is_scaled: bool

    def __call__(self, estimate: SEMEstimate) -> Readout:
        xp, df = namespace(estimate.values), len(self.critical) - 1
        excess = xp.asarray(np.nan)
        if estimate.tests is not None:
            critical = pick(self.critical, df - estimate.n_unpaired)
            excess = (
                own_statistic(estimate.tests, df, estimate.n_unpaired, self.is_scaled) - critical
            )
        events = [
            ~estimate.admissible,
            estimate.n_optima > 1,
            xp.where(xp.isnan(excess), np.nan, excess > 0),
        ]
        return Readout(self.parameters.fields(estimate.values), xp.stack(events), estimate.status)


EVENTS = ["inadmissible", "local_optima", "rejection"]


def standardized_errors(parameters: SEMParameters, values: Tensor, vcov: Tensor) -> Tensor:
    """The errors of the standardised solution, by the delta method.

    They are zero for what standardising fixes, such as the variance of a factor.
    """
    xp, plan = namespace(values), parameters.plan

    def standardized(change: Tensor) -> Tensor:
        return parameters.standardized(plan.completed(plan.values(values, change)))

    errors = inference.delta_errors(inference.slopes_of(standardized, vcov), vcov)
    return xp.where(errors < _ROUNDING, 0, errors)


def wald_uncertainty(
    estimate: SEMEstimate, parameters: SEMParameters, z: float, positions: Tensor
) -> Uncertainty:
    """Errors and Wald limits at the `positions` of `summaries.outcome`.

    Positions past the fit's own fields get NaN.
    """
    values, vcov = estimate.values, estimate.vcov
    assert estimate.se is not None and estimate.defined_se is not None and vcov is not None
    errors = [parameters.estimates(estimate.se), estimate.defined_se]
    errors.append(standardized_errors(parameters, values, vcov))
    centre = jnp.concatenate(list(parameters.fields(values).values()))
    return wald_limits(centre, jnp.concatenate(errors), z, positions)
