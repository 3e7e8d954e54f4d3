"""`SEM`: a structural equation model, and how it reads its data."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.precision import callers_float64
from jaxfa.core.sem import function as sem_function
from jaxfa.core.sem.function import SEMSolution
from jaxfa.core.status import Status
from jaxfa.data.codes import admitted
from jaxfa.data.columns import Columns, coding_of, ordinal_codes
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.meaning import PLAIN, ColumnCoding
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.syntax.parser import parse, require_variables
from jaxfa.data.syntax.products import columns_behind, multiplied
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.table import Levels, Table, default_names, positions_of
from jaxfa.data.weighted import design_columns
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.models.estimator import Guide
from jaxfa.models.function import names_of, one_dataset
from jaxfa.models.model import Data, Model
from jaxfa.models.sem.diagnosis import require_every_category, why_refused
from jaxfa.models.sem.estimator import SEMEstimator, program_for
from jaxfa.models.sem.follow_up import SEMSolutions
from jaxfa.models.sem.identification import require_identified
from jaxfa.models.sem.options import SEMOptions
from jaxfa.results.fit import Fit
from jaxfa.results.sem.fit import SEMFit


@checks_keywords()
@dataclass(frozen=True, init=False)
class SEM(SEMOptions):
    """A confirmatory factor or structural equation model. Its `fit` returns an `SEMFit`.

    Args:
        syntax: The model in lavaan's syntax. The defaults are those of its `sem()` and `cfa()`.
        estimator: `"ml"`, `"mlm"`, `"mlmv"`, `"mlr"`, `"gls"`, `"uls"`, `"ulsmv"`, `"dwls"`,
            `"wls"`, `"wlsmv"`, or a JAX function `f(implied, sample)` to minimise. The default is
            ML, or WLSMV if some items are ordinal.
        missing: `"listwise"`; `"fiml"` with ML or MLR; or `"pairwise"` with ordinal items.
        std_lv: Fix the factors' variances at 1, and not their first loadings.
        meanstructure: Whether to model the means. By default they are modelled with groups,
            intercepts, FIML, `growth`, `cluster` or ordinal items.
        group: The column that labels the groups.
        group_equal: The kinds of parameter that are equal across groups, such as `"loadings"`.
        group_partial: Parameters that are exempt from `group_equal`, such as `"x3 ~ 1"`.
        ordered: The ordinal variables, or `True` for all but the covariates. Ordered categoricals
            need not be named.
        parameterization: `"delta"` fixes the scales of ordinal items, and `"theta"` their residual
            variances.
        weights, cluster: The columns of sampling weights and of cluster labels. With either,
            standard errors and tests are robust.
        orthogonal: Fix the factors' covariances at 0, except for those that the syntax states.
        growth: Free the factors' means and fix the items' intercepts at 0, as lavaan's `growth()`.
        fixed_x: Whether observed predictors keep their sample moments, as they do by default under
            ML and with ordinal items. `False` estimates those moments, so that FIML keeps the rows
            that lack a predictor.
        likelihood: `"wishart"` gives ML the multiplier N - 1, as in LISREL, EQS and Amos.
        rotation: The rotation of `efa()` blocks: anything that `EFA` takes, or a dict with one for
            each block.
        n_starts: The number of starts, or `"auto"` to search wherever the first solution is in
            doubt.
    """

    @property
    def reduction(self) -> Reduction | None:
        method = self.method
        reads_rows = method.needs_rows or method.uses_rows or self.group or self.design
        return None if reads_rows else Reduction()

    def suited_to(self, data: object) -> "SEM":
        coding = {} if isinstance(data, Moments) else coding_of(data)
        found = [name for name in self.roles.observed if coding.get(name, PLAIN).categories]
        found = [name for name in found if name not in self.roles.covariates]
        return (
            self.changed(ordered=[*self.ordered, *found]) if set(found) - {*self.ordered} else self
        )

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple[Model, Data]:
        """Splits a frame into columns only once, since that is much of a single fit's time."""
        if isinstance(given, Moments):
            names, is_labelled = given.names, False
        else:
            require_only_cases(given)
            given = self._vouching_for_products(Columns(given))
            names, is_labelled = given.names, given.table is None
        model, data = super().prepared(given, execution)
        if not is_labelled and names == default_names(len(names)):
            model = copy.copy(model)
            vars(model)["by_number"] = True
        return model, data

    def _vouching_for_products(self, columns: Columns) -> Columns:
        """A product has far-out values by nature, so only its parts are searched for codes."""
        names = self.roles.observed
        products = [name for name in names if len(multiplied(name, columns.names)) > 1]
        if others := [one for one in columns_behind(products, columns.names) if one not in names]:
            require_variables(parse(self.syntax).terms, columns.names, self.roles.latent)
            admitted(columns.select(tuple(others)), columns.coding)
        columns.coding = {**columns.coding, **dict.fromkeys(products, ColumnCoding(real=True))}
        return columns

    def origin(self, n_rows: int, complete: bool) -> str:
        gaps = "casewise likelihood" if self.missing == "fiml" else super().origin(n_rows, complete)
        return ", ".join(filter(None, [self.design.describe(), "" if complete else gaps]))

    def estimator(self, names: tuple[str, ...], guide: Guide) -> SEMEstimator:
        return SEMEstimator(self, _identified(self.structure(guide.levels)), guide)

    def follow_up(self, fit: Fit, levels: Levels) -> SEMSolutions:
        return SEMSolutions(self.estimator(fit.names, Guide(levels=levels)), fit, self.effort)

    if TYPE_CHECKING:

        def fit(self, data: object, **options: Unpack[ExecutionOptions]) -> SEMFit: ...

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        columns = Columns(data)
        names = self.roles.observed
        known = levels or {}
        require_variables(parse(self.syntax).terms, columns.names, self.roles.latent)
        if self.reduction is not None:
            return columns.select(names)
        ranked = (*self.ordered, *self.roles.covariates) if self.ordered else ()
        parts = [columns.numbers(name, name in ranked) for name in names]
        parts, names = parts + design_columns(self.design, columns), names + self.design.names
        found = {}
        if self.group is not None:
            codes, found[self.group] = columns.labels(self.group, known.get(self.group))
            parts, names = [*parts, codes], (*names, self.group)
        values = np.stack(parts, axis=-1)
        # Like lavaan, this conditions on the covariates, so a row without them is of no use.
        needed = (
            names
            if self.missing == "listwise"
            else (*self.roles.covariates, *names[len(self.roles.observed) :])
        )
        needed = tuple(name for name in needed if name not in self.design.names)
        unused = np.isnan(values[..., positions_of(needed, names)]).any(axis=-1)
        given = self.roles.covariates if self.ordered else ()
        responses = positions_of([x for x in self.roles.observed if x not in given], names)
        values[unused | np.isnan(values[..., responses]).all(axis=-1)] = np.nan
        if self.group is not None and not known and len(found[self.group]) < 2:
            raise InputError(f"Column {self.group!r} has fewer than two groups.")
        return Table(values, names, found | dict(ordinal_codes(values, names, self.ordered, known)))

    def data(self, given: object, execution: Execution, without: Sequence[str] = ()) -> Data:
        data = super().data(given, execution, without)
        if self.group is not None and data.table is not None and not data.batch_shape:
            require_every_category(data.table, self.ordered)
        return data

    def moments(self, given: Moments) -> Moments:
        self.design.require_rows()
        if self.method.needs_rows or self.group:
            raise InputError(
                "Groups, FIML and the robust estimators need the rows of data, not a matrix."
            )
        require_variables(parse(self.syntax).terms, given.names, self.roles.latent)
        self._require_moments(given.n_obs, given.mean)
        return given.select(self.roles.observed)

    def _require_moments(self, n_obs: object, mean: object) -> None:
        if n_obs is None:
            raise InputError("An SEM needs the sample size: give n_obs.")
        if self.meanstructure and mean is None:
            raise InputError("This model has means, so the moments need them: give mean.")

    def groups(self, table: Table) -> Array | None:
        return None if self.group is None else table.values[..., -1]

    def with_errors(self, kind: str, n_variables: int) -> "SEM":
        method = self.method
        if kind == "information" or method.with_sandwich == method.name:
            return self
        if method.with_sandwich is None:
            raise InputError(
                f"{method.title} has no sandwich errors. Use se='information', or bootstrap=."
            )
        return self.changed(estimator=method.with_sandwich)

    def function(self, variables: int | Sequence[str]) -> Callable[..., SEMSolution]:
        """The fit as a pure JAX function of `(cov, n_obs, mean=None)`, for `jit`, `vmap`, `grad`.

        The function takes one dataset in float64, and returns an `SEMSolution`. A matrix that
        cannot be analysed gets a status and NaN.

        Args:
            variables: The names of the matrix's variables, or their number if they are `x1`, `x2`,
                and so on.
        """
        names = names_of(variables)
        self.moments(Moments(np.eye(len(names)), 1, np.zeros(len(names)), names))
        order = np.array(positions_of(self.roles.observed, names))
        structure = _identified(self.structure({}))
        program = program_for(self, structure, Guide())
        solve = jax.jit(functools.partial(sem_function.solve, program, structure.parameters))

        def estimate(
            cov: ArrayLike, n_obs: ArrayLike, mean: ArrayLike | None = None
        ) -> SEMSolution:
            with callers_float64():
                matrix, size, means = one_dataset(len(names), cov, n_obs, mean)
                self._require_moments(n_obs, mean)
                return solve(matrix[order][:, order], size, None if means is None else means[order])

        return estimate

    def explain(self, status: Status, data: Data) -> str:
        if data.table is None or data.moments is not None:
            return super().explain(status, data)
        return why_refused(status, data.table, self.roles, self.method)


@functools.lru_cache(maxsize=32)
def _identified(structure: Structure) -> Structure:
    if not structure.n_free:
        raise InputError("Every parameter is fixed, so there is nothing to estimate.")
    require_identified(structure)
    return structure
