"""`EFA`: a checked, frozen description of an exploratory factor analysis."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Unpack

import jax
from jax.typing import ArrayLike

from jaxfa.base.errors import (
    InputError,
    require_choice,
    require_count,
    require_flag,
    require_number,
)
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import MAX_FACTORS
from jaxfa.base.result import picklable
from jaxfa.core.discrepancy import DiscrepancyFunction
from jaxfa.core.efa import function as efa_function
from jaxfa.core.efa import indices
from jaxfa.core.efa.extraction import METHODS
from jaxfa.core.efa.function import EFASolution
from jaxfa.core.precision import callers_float64
from jaxfa.core.rotation.options import Rotation, RotationLike, as_rotation
from jaxfa.core.search import Starts, require_starts
from jaxfa.data.columns import DEFAULT_CORRELATION, Columns, name_list
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.models.efa.as_sem import as_sem, require_structural
from jaxfa.models.efa.errors import is_closed_form, require_errors_of, standard_errors
from jaxfa.models.efa.estimator import EFAEstimator, program_for
from jaxfa.models.estimator import Guide
from jaxfa.models.function import names_of, one_dataset
from jaxfa.models.matrix_model import MatrixModel
from jaxfa.models.model import Data, Model
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.efa.standard_errors import StandardErrors


@checks_keywords()
@dataclass(frozen=True)
class EFA(MatrixModel):
    """Exploratory factor analysis of the correlation matrix. Its `fit` returns an `EFAFit`.

    With `group` or `method="wlsmv"`, it is fitted as an SEM and returns an `SEMFit`.

    Args:
        n_factors: The number of factors to extract.
        method: The extraction: `"ml"`, `"minres"`, `"ipf"`, `"pf"`, `"pca"`, `"triads"`, or
            `"wlsmv"` for ordinal items. It can also be a JAX function `f(implied, sample)` to
            minimise, whose arguments hold correlations in `cov`.
        rotation: The name of a criterion, a JAX function, a `Rotation`, or `None` for no rotation.
        missing: How missing values are handled: `"listwise"`, `"pairwise"` or `"fiml"`.
        correlation: `"pearson"`, `"spearman"` or `"polychoric"`. The last is the default for
            ordered categoricals.
        n_starts: The number of starts, or `"auto"` to search wherever a better optimum is likely.
            With `1` the rotation makes one start too, unless it is given as a `Rotation`.
        min_uniqueness: The lower bound on uniquenesses, from 1e-6 to 0.9. A variable at the bound
            is a Heywood case.
        smooth: Repair a matrix that is not positive definite, as `Moments.smoothed` does.
        weights, cluster: The columns of sampling weights and of cluster labels. With either,
            standard errors and tests are robust.
        group, group_equal, group_partial: As for `SEM`.
    """

    n_factors: int
    _: KW_ONLY
    method: str | DiscrepancyFunction = "ml"
    rotation: RotationLike | None = "oblimin"
    missing: str = "listwise"
    correlation: str = DEFAULT_CORRELATION
    n_starts: Starts = "auto"
    min_uniqueness: float = 0.005
    smooth: bool = False
    weights: str | None = None
    cluster: str | None = None
    group: str | None = None
    group_equal: Sequence[str] | str = ()
    group_partial: Sequence[str] | str = ()

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "n_factors", require_count("n_factors", self.n_factors, most=MAX_FACTORS)
        )
        if not callable(self.method):
            require_choice("method", self.method, [*METHODS, "wlsmv"])
        require_flag("smooth", self.smooth)
        require_starts(self.n_starts)
        self.design.require_apart_from([self.group])
        floor = require_number("min_uniqueness", self.min_uniqueness, 1e-6, 0.9)
        object.__setattr__(self, "min_uniqueness", floor)
        if is_closed_form(self.method) and self.n_starts not in ("auto", 1):
            raise InputError(f"n_starts does not apply to {self.method}, which has a closed form.")
        if self.method == "triads" and self.n_factors != 1:
            raise InputError(
                f"triads solves one factor only, not {self.n_factors}. Try 'ml' or 'minres'."
            )
        for option in ("group_equal", "group_partial"):
            object.__setattr__(self, option, name_list(option, getattr(self, option)))
        if self.group is None and (self.group_equal or self.group_partial):
            raise InputError("group_equal and group_partial apply only with group=.")
        if self.is_structural:
            require_structural(self, is_bounded=floor != EFA.min_uniqueness)
        _ = self.resolved_rotation, self.reduction

    @property
    def is_structural(self) -> bool:
        """Whether it is fitted as an SEM."""
        return self.group is not None or self.method == "wlsmv"

    def of_items(self, items: Sequence[str]) -> Model:
        if not self.is_structural:
            return self
        items = [name for name in items if name not in (self.group, *self.design.names)]
        self.require_identified(len(items))
        return as_sem(self, items).changed(weights=self.weights, cluster=self.cluster)

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple[Model, Data]:
        if not self.is_structural:
            return super().prepared(given, execution, without)
        names = given.names if isinstance(given, Moments) else Columns(given).names
        items = [name for name in names if name not in without]
        return self.of_items(items).prepared(given, execution, without)

    @property
    def needs_rows(self) -> bool:
        return self.missing == "fiml" or bool(self.design)  # for the test of fit

    @property
    def resolved_rotation(self) -> Rotation | None:
        """The rotation with its defaults filled in."""
        if self.rotation is None:
            return None
        return as_rotation(self.rotation, 1 if self.n_starts == 1 else "auto")

    if TYPE_CHECKING:

        def fit(self, data: object, **options: Unpack[ExecutionOptions]) -> EFAFit: ...

    def estimator(self, names: tuple[str, ...], guide: Guide) -> EFAEstimator:
        self.require_identified(len(names))
        if rotation := self.resolved_rotation:
            rotation.require_order(names)
        return EFAEstimator(self, len(names), guide)

    def function(self, variables: int | Sequence[str]) -> Callable[..., EFASolution]:
        """The fit as a pure JAX function of `(cov, n_obs, mean=None)`, for `jit`, `vmap`, `grad`.

        The function takes one dataset in float64, and returns a `core.EFASolution`. A matrix that
        cannot be analysed gets a status and NaN. Means do not change an EFA.

        Args:
            variables: The number of variables, or their names.
        """
        if self.is_structural:
            raise InputError("Groups and WLSMV need the rows of data, not a matrix.")
        p = len(names_of(variables))
        self.require_made_by(Reduction())
        self.design.require_rows()
        self.require_identified(p)
        solve = jax.jit(functools.partial(efa_function.solve, program_for(self, p, Guide())))

        def estimate(
            cov: ArrayLike, n_obs: ArrayLike | None, mean: ArrayLike | None = None
        ) -> EFASolution:
            with callers_float64():
                return solve(*one_dataset(p, cov, n_obs, mean)[:2])

        return estimate

    def standard_errors(
        self, fit: EFAFit, kind: str, data: object, execution: Execution
    ) -> StandardErrors:
        """See `EFAFit.standard_errors`."""
        return standard_errors(fit, kind, data, execution)

    def require_identified(self, p: int) -> None:
        k = self.n_factors
        if self.method == "pca":
            if p < 2 or k > p:
                raise InputError(
                    f"Too many factors: {k} components need {max(k, 2)} variables, not {p}."
                )
        elif k > indices.most_factors(p):
            most = indices.most_factors(p)
            remedy = f"at most {most}" if most else "none; one factor needs 3 variables"
            raise InputError(
                f"Too many factors: n_factors={k} leaves negative degrees of freedom. "
                f"{p} variables identify {remedy}."
            )

    def with_errors(self, kind: str, n_variables: int) -> "EFA":
        require_errors_of(self, n_variables)
        if self.correlation != "pearson":
            raise InputError(
                f"{kind} errors do not hold for {self.correlation} correlations. Use bootstrap=."
            )
        if self.design and self.missing != "listwise":
            raise InputError("These errors need missing='listwise'. Use bootstrap=.")
        return self

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"method": picklable(self.method)}
        if callable(self.rotation):  # `Rotation` knows how to pickle a lambda
            return state | {"rotation": self.resolved_rotation}
        return state
