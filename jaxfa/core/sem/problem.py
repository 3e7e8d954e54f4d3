"""All that the stages of a fit are told of a model, and what they make of a dataset."""

from dataclasses import field
from typing import NamedTuple

from jaxfa.core.namespace import STATIC, Tensor, namespace, pick, pytree
from jaxfa.core.rows import RowBlocks
from jaxfa.core.sem.algebra import or_zero
from jaxfa.core.sem.discrepancy import Target
from jaxfa.core.sem.estimators import Method
from jaxfa.core.sem.fitted import BaselinePlan, Fitted
from jaxfa.core.sem.formulas import Definitions
from jaxfa.core.sem.plan import SEMPlan
from jaxfa.core.sem.sample import SEMSample
from jaxfa.core.sem.solution import Reflections, Twin
from jaxfa.core.sem.starts import StartPlan


@pytree
class SEMProblem:
    plan: SEMPlan
    twin: Twin
    unscaled: Twin  # one that rescales no factor
    starts: StartPlan
    reflections: Reflections | None
    baseline: BaselinePlan
    definitions: Definitions | None
    # (groups, p): the place among the means of each variable's origin; one past them, unless its
    # intercepts can take up any shift of its values.
    origins: Tensor
    intercept_of: Tensor  # (rows,): the variable whose intercept each is, or p
    df: Tensor
    method: Method = field(metadata=STATIC)

    def target(self, sample: SEMSample) -> Target:
        return self.method.discrepancy.target(
            sample, pick(or_zero(sample.mean.ravel()), self.origins), self.plan
        )

    def shift(self, target: Target) -> Tensor:
        """What to add to values about the target's origin, to get those of the data."""
        return pick(or_zero(target.origin), self.intercept_of)

    def about_origin(self, values: Tensor, target: Target) -> Tensor:
        """Moves a table's free parameters to this dataset's origin and covariates."""
        free = self.plan.free_of(values - self.shift(target))
        return self.plan.values(self.plan.base(target.cov, target.mean), free)

    def fitted(
        self, sample: SEMSample, rows: RowBlocks | None, values: Tensor, discrepancy: Tensor
    ) -> Fitted:
        target = with_details(self.target(sample), sample)
        values = self.plan.completed(self.about_origin(values, target))
        parts = self.method.discrepancy, self.plan, self.baseline
        return Fitted(*parts, sample, target, rows, values, discrepancy)


def with_details(target: Target, sample: SEMSample) -> Target:
    """Stages leave these large arrays out of what they return, which would copy them."""
    return target._replace(incomplete=sample.incomplete)


class SEMEstimate(NamedTuple):
    """All that a fit keeps of a dataset. See `SEMFit` for most of the fields."""

    values: Tensor  # (groups, rows)
    discrepancy: Tensor
    status: Tensor
    admissible: Tensor
    lower_inadmissible: Tensor  # the discrepancy of an impossible optimum below this one, or NaN
    n_starts: Tensor
    n_optima: Tensor
    margin: Tensor
    sizes: Tensor  # of the groups
    n_obs: Tensor
    n_unpaired: Tensor  # covariances that no row has both variables of
    fingerprint: Tensor  # tells other data from these, whatever the order of the variables
    testable: Tensor
    has_mean: Tensor
    se: Tensor | None = None  # like `values`
    defined_se: Tensor | None = None
    tests: Tensor | None = None  # (2 or 4, 3): see `Inference`
    srmr: Tensor | None = None
    logl: Tensor | None = None
    vcov: Tensor | None = None

    @property
    def transient(self) -> tuple[str, ...]:
        return ("vcov",)


def statistic_of(tests: Tensor) -> Tensor:
    """The scaled and shifted statistic of a stored `Test`, `(..., 3)`."""
    return tests[..., 0] / tests[..., 1] + tests[..., 2]


def own_statistic(tests: Tensor, df: int, n_unpaired: Tensor, is_scaled: Tensor | bool) -> Tensor:
    """The estimator's chi-square, whose degrees of freedom are `df` less `n_unpaired`."""
    test, left = tests[..., 0, :], df - n_unpaired
    scaled = statistic_of(test) * left / max(df, 1)
    return namespace(tests).where(is_scaled & (left > 0), scaled, test[..., 0])
