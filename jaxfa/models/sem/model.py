"""`SEM`: a checked, frozen description of a structural equation model."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted, require_choice, require_flag, suggestion
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.discrepancy import DiscrepancyFunction, UserDiscrepancy
from jaxfa.core.precision import callers_float64
from jaxfa.core.search import Starts, require_starts
from jaxfa.core.sem import estimators
from jaxfa.core.sem import function as sem_function
from jaxfa.core.sem.estimators import Method
from jaxfa.core.sem.function import SEMSolution
from jaxfa.core.status import Status
from jaxfa.data.codes import admitted
from jaxfa.data.coding import Columns, coding_of, name_list, ordinal_codes
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.meaning import PLAIN, ColumnCoding
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import MISSING_POLICIES, Reduction
from jaxfa.data.syntax.blocks import with_covariances
from jaxfa.data.syntax.parser import parse, require_variables
from jaxfa.data.syntax.products import columns_behind, multiplied
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.syntax.table import GROUP_EQUAL, Options, Roles, build_table, key_of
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
from jaxfa.models.sem.rotations import (
    LAVAANS,
    BlockRotations,
    RotationOption,
    by_block,
    orthogonal_blocks,
    rotators_for,
)
from jaxfa.results.fit import Fit
from jaxfa.results.sem.fit import SEMFit


@checks_keywords()
@dataclass(frozen=True, init=False)
class SEM(Model):
    """A model in lavaan's syntax, with the defaults of its `sem()` and `cfa()`.

    Args:
        estimator: `"ml"`, `"mlm"`, `"mlmv"`, `"mlr"`, `"gls"`, `"uls"`, `"ulsmv"`, `"dwls"`,
            `"wls"`, `"wlsmv"`, or your own discrepancy, a JAX function of `(implied, sample)`. By
            default ML, or WLSMV for ordered items.
        missing: `"listwise"`; `"fiml"` with ML or MLR; `"pairwise"` with ordered items.
        std_lv: Fix the factors' variances at 1, and not their first loadings.
        meanstructure: By default, means are modelled only where the model or options need them.
        group: The column that labels the groups, which are numbered as they first appear.
        group_equal: The kinds of parameter that are equal across groups, such as `"loadings"`.
        group_partial: Exceptions to that, such as `"x3 ~ 1"`.
        ordered: The ordinal items, or `True` for all but covariates. Ordered categoricals need not
            be named.
        parameterization: `"delta"` fixes the scales of ordinal items, and `"theta"` their residual
            variances.
        orthogonal: Factors do not covary, unless the syntax says that they do.
        growth: As lavaan's `growth()`: the factors have means, and the items no intercepts.
        fixed_x: Take the moments of observed predictors as they are, and do not estimate them.
            That is the default for ML. With FIML, `False` keeps the rows that lack a predictor.
        likelihood: `"wishart"` gives ML the multiplier N - 1, as in LISREL, EQS and Amos.
        rotation: Of the `efa()` blocks: anything that `EFA` takes, or a dict with one for each.
        weights: The column of sampling weights. With it or `cluster`, errors and tests are robust.
        cluster: The column that labels the clusters that rows were sampled in.
        n_starts: A number, or `"auto"` to search wherever the first solution is in doubt.
    """

    syntax: str
    chosen_estimator: str | UserDiscrepancy | None
    missing: str
    std_lv: bool
    chosen_meanstructure: bool | None
    group: str | None
    group_equal: tuple[str, ...]
    group_partial: tuple[str, ...]
    ordered: tuple[str, ...]
    parameterization: str
    weights: str | None
    cluster: str | None
    orthogonal: bool
    growth: bool
    fixed_x: bool | None
    likelihood: str
    rotations: BlockRotations
    n_starts: Starts
    by_number = False  # whether it was fitted to an array, whose columns are x1, x2, ...

    def __init__(
        self,
        syntax: str,
        *,
        estimator: str | DiscrepancyFunction | None = None,
        missing: str = "listwise",
        std_lv: bool = False,
        meanstructure: bool | None = None,
        group: str | None = None,
        group_equal: Sequence[str] | str = (),
        group_partial: Sequence[str] | str = (),
        ordered: Sequence[str] | str | bool = (),
        parameterization: str = "delta",
        weights: str | None = None,
        cluster: str | None = None,
        orthogonal: bool = False,
        growth: bool = False,
        fixed_x: bool | None = None,
        likelihood: str = "normal",
        rotation: RotationOption = LAVAANS,
        n_starts: Starts = "auto",
    ) -> None:
        roles = Roles.of(parse(syntax).terms)
        observed = roles.observed
        chosen: str | UserDiscrepancy | None = None
        if callable(estimator):
            chosen = UserDiscrepancy.of(estimator, len(observed))
        elif estimator is not None:
            chosen = estimator.lower() if isinstance(estimator, str) else estimator
            require_choice("estimator", chosen, list(estimators.ESTIMATORS))
        require_choice("missing", missing, MISSING_POLICIES)
        require_choice("parameterization", parameterization, ["delta", "theta"])
        require_choice("likelihood", likelihood, ["normal", "wishart"])
        require_starts(n_starts)
        if meanstructure is not None:
            meanstructure = require_flag("meanstructure", meanstructure)
        equal = tuple(kind.replace("_", ".") for kind in name_list("group_equal", group_equal))
        named = chosen_items("ordered", ordered, observed)
        vars(self).update(
            syntax=syntax,
            chosen_estimator=chosen,
            missing=missing,
            std_lv=require_flag("std_lv", std_lv),
            chosen_meanstructure=meanstructure,
            group=group,
            group_equal=equal,
            group_partial=name_list("group_partial", group_partial),
            ordered=tuple(name for name in named if name not in roles.covariates),
            parameterization=parameterization,
            weights=weights,
            cluster=cluster,
            orthogonal=require_flag("orthogonal", orthogonal),
            growth=require_flag("growth", growth),
            fixed_x=None if fixed_x is None else require_flag("fixed_x", fixed_x),
            likelihood=likelihood,
            rotations=by_block(rotation, parse(syntax).blocks),
            n_starts=n_starts,
        )
        self._require_groups()
        self.design.require_apart_from([*observed, group])
        # The data may yet turn out to hold ordered categoricals, which would make sense of these.
        ordinal = missing == "pairwise" or "thresholds" in equal
        takes_them = chosen is None or any(
            method.is_ordinal for method in estimators.methods_of(chosen, len(observed))
        )
        awaits_data = takes_them and (ordinal or chosen == "wlsmv" or self.ordered)
        if not awaits_data or len(self.ordered) == len(observed):
            _ = self.method, self.meanstructure
            if group is None and not self.ordered:
                rotators_for(_structure(self, 1, ()), self.rotations)

    def _require_groups(self) -> None:
        for kind in self.group_equal:
            require_choice("Each of group_equal", kind, GROUP_EQUAL)
        if self.group is None and (self.group_equal or self.group_partial):
            raise InputError("group_equal and group_partial apply only with group=.")
        if self.group is not None and (
            not isinstance(self.group, str) or self.group in self.roles.observed
        ):
            raise InputError(
                f"group must name a column that is not in the model, not {self.group!r}."
            )

    @functools.cached_property
    def roles(self) -> Roles:
        roles = Roles.of(parse(self.syntax).terms)
        if self.fixed_x is False:
            return roles._replace(covariates=(), random=roles.covariates)
        return roles

    @functools.cached_property
    def meanstructure(self) -> bool:
        needed = bool(self.ordered) or self.missing == "fiml" or self.growth
        if self.chosen_meanstructure is None:
            stated = any(term.op == "~1" for term in parse(self.syntax).terms)
            return needed or stated or self.group is not None or self.cluster is not None
        if needed and not self.chosen_meanstructure:
            raise InputError(
                "FIML, growth and ordered items need the means, so meanstructure cannot be False."
            )
        if {"intercepts", "means"} & set(self.group_equal) and not self.chosen_meanstructure:
            raise InputError("Equal intercepts or means need a mean structure.")
        return self.chosen_meanstructure

    @functools.cached_property
    def method(self) -> Method:
        """The estimator. Raises `InputError` if it does not suit the other options."""
        chosen = self.chosen_estimator or ("wlsmv" if self.ordered else "ml")
        methods = estimators.methods_of(chosen, len(self.roles.observed))
        self._require_items_for(methods)
        for method in methods:
            if (method.missing, method.is_ordinal) == (self.missing, bool(self.ordered)):
                is_held = method.discrepancy.likelihood or method.is_ordinal or method.name == "gls"
                if self.fixed_x and self.roles.covariates and not is_held:
                    raise InputError(
                        f"fixed_x=True works with ML and GLS, not with {method.title}."
                    )
                method = estimators.for_survey(method, **self.design.flags)
                return method if self.likelihood == "normal" else estimators.by_wishart(method)
        pairwise = self.missing == "pairwise"
        kind = "ordered items, and " * pairwise + estimators.names_with(self.missing, pairwise)
        items = " and ordered items" if self.ordered else " and continuous items" * pairwise
        raise InputError(
            f"missing={self.missing!r} works with {kind}; not with {methods[0].title}{items}."
        )

    def _require_items_for(self, methods: list[Method]) -> None:
        items = self.ordered
        if items and not any(method.is_ordinal for method in methods):
            raise InputError(
                f"Ordered items such as {items[0]!r} need the estimator WLSMV, or another kind of "
                f"least squares, not {methods[0].title}. To treat them as continuous, give them as "
                "plain numbers, without ordered=."
            )
        if items and self.roles.random:
            raise InputError(
                "With ordered items a model is given its covariates, so fixed_x holds."
            )
        if not items and "thresholds" in self.group_equal:
            raise InputError("Equal thresholds need ordered=, the ordinal items.")
        all_follow = {*items, *self.roles.covariates} == set(self.roles.observed)
        if all_follow and "residuals" in self.group_equal and self.parameterization == "delta":
            raise InputError(
                "The residual variances of ordered items follow from their scales, so group_equal "
                "cannot make them equal. Use parameterization='theta'."
            )

    @property
    def estimator_name(self) -> str:
        return self.method.name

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
        """Takes a frame apart once, which is a large part of a single fit."""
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

    def changed(self, **options: object) -> "SEM":
        chosen = self.chosen_estimator
        own = chosen.function if isinstance(chosen, UserDiscrepancy) else chosen
        given: dict[str, object] = {"estimator": own, "meanstructure": self.chosen_meanstructure}
        given |= {"rotation": dict(self.rotations)}
        return SEM(self.syntax, **{**self._plain_options(), **given, **options})  # type: ignore[arg-type]

    def origin(self, n_rows: int, complete: bool) -> str:
        gaps = "casewise likelihood" if self.missing == "fiml" else super().origin(n_rows, complete)
        return ", ".join(filter(None, [self.design.describe(), "" if complete else gaps]))

    def structure(self, levels: Levels) -> Structure:
        n_groups = 1 if self.group is None else len(levels[self.group])
        return _structure(self, n_groups, tuple(len(levels[name]) for name in self.ordered))

    def estimator(self, names: tuple[str, ...], guide: Guide) -> SEMEstimator:
        return SEMEstimator(self, _identified(self.structure(guide.levels)), guide)

    def follow_up(self, fit: Fit, levels: Levels) -> SEMSolutions:
        return SEMSolutions(self.estimator(fit.names, Guide(levels=levels)), fit, self.effort)

    if TYPE_CHECKING:

        def fit(self, data: Any, **options: Unpack[ExecutionOptions]) -> SEMFit: ...

    def table(self, data: Any, without: Sequence[str] = (), levels: Levels | None = None) -> Table:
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

    def _plain_options(self) -> dict[str, object]:
        names = "missing std_lv group group_equal group_partial ordered n_starts".split()
        names += ["weights", "cluster"]
        names += ["parameterization", "orthogonal", "growth", "fixed_x", "likelihood"]
        return {name: getattr(self, name) for name in names}

    def options(self) -> dict[str, object]:
        """As they took effect."""
        chosen = {"estimator": self.method.name, "meanstructure": self.meanstructure}
        rotations = {block: one and one.to_dict() for block, one in self.rotations}
        return chosen | self._plain_options() | ({"rotation": rotations} if rotations else {})

    def function(self, variables: int | Sequence[str]) -> Callable[..., SEMSolution]:
        """A pure function of `(cov, n_obs, mean=None)` that equals `fit` on those `Moments`.

        It takes one dataset, and works under `jit`, `vmap`, `grad` and `jvp`, in float64. A matrix
        that cannot be analysed gets a status and NaN.

        Args:
            variables: The names of the matrix's variables, or their number if they are `x1`, ...
        """
        names = names_of(variables)
        self.moments(Moments(np.eye(len(names)), 1, np.zeros(len(names)), names))
        order, structure = (
            np.array(positions_of(self.roles.observed, names)),
            _identified(self.structure({})),
        )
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


def chosen_items(option: str, chosen: object, items: tuple[str, ...]) -> tuple[str, ...]:
    """Some of the model's items by name, or all for `True`, in the model's order."""
    if isinstance(chosen, bool) or chosen is None:
        return items if chosen else ()
    named = name_list(option, chosen)
    if unknown := [name for name in named if name not in items]:
        raise InputError(
            f"{option} names {quoted(unknown)}, which is no item of the "
            f"model.{suggestion(unknown[0], items)}"
        )
    return tuple(name for name in items if name in named)


@functools.lru_cache(maxsize=32)
def _structure(model: SEM, n_groups: int, categories: tuple[int, ...]) -> Structure:
    syntax = parse(model.syntax)
    partial = frozenset(
        key_of(*term[1:4]) for text in model.group_partial for term in parse(text).terms
    )
    options = Options(
        model.std_lv,
        model.meanstructure,
        model.method.discrepancy.likelihood or bool(model.ordered)
        if model.fixed_x is None
        else model.fixed_x,
        n_groups,
        model.group_equal,
        partial,
        dict(zip(model.ordered, categories, strict=True)),
        model.parameterization == "theta",
        orthogonal=model.orthogonal,
        growth=model.growth,
        exploratory=syntax.blocks,
    )
    table = with_covariances(
        build_table(syntax.terms, model.roles, options),
        syntax.blocks,
        orthogonal_blocks(model.rotations),
        equal="lv.covariances" in model.group_equal,
    )
    return Structure(model.roles, table, syntax)


@functools.lru_cache(maxsize=32)
def _identified(structure: Structure) -> Structure:
    if not structure.n_free:
        raise InputError("Every parameter is fixed, so there is nothing to estimate.")
    require_identified(structure)
    return structure
