"""The options of an SEM: their checks, and the estimator and the structure that they ask for."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from jaxfa.base.errors import InputError, quoted, require_choice, require_flag, suggestion
from jaxfa.core.discrepancy import DiscrepancyFunction, UserDiscrepancy
from jaxfa.core.search import Starts, require_starts
from jaxfa.core.sem import estimators
from jaxfa.core.sem.estimators import Method
from jaxfa.data.columns import name_list
from jaxfa.data.reduction import MISSING_POLICIES
from jaxfa.data.syntax.blocks import with_covariances
from jaxfa.data.syntax.parser import parse
from jaxfa.data.syntax.structure import Structure
from jaxfa.data.syntax.table import GROUP_EQUAL, Options, Roles, build_table, key_of
from jaxfa.data.table import Levels
from jaxfa.models.model import Model
from jaxfa.models.sem.rotations import (
    LAVAANS,
    BlockRotations,
    RotationOption,
    by_block,
    orthogonal_blocks,
    rotators_for,
)


@dataclass(frozen=True, init=False)
class SEMOptions(Model):
    """The options of `SEM`, which documents them."""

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
        # Some options are valid only with ordinal items, which the data may yet turn out to hold.
        # Their checks wait for the data.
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
                return self._adapted(method)
        pairwise = self.missing == "pairwise"
        kind = "ordered items, and " * pairwise + estimators.names_with(self.missing, pairwise)
        items = " and ordered items" if self.ordered else " and continuous items" * pairwise
        raise InputError(
            f"missing={self.missing!r} works with {kind}; not with {methods[0].title}{items}."
        )

    def _adapted(self, method: Method) -> Method:
        can_hold = method.discrepancy.likelihood or method.is_ordinal or method.name == "gls"
        if self.fixed_x and self.roles.covariates and not can_hold:
            raise InputError(f"fixed_x=True works with ML and GLS, not with {method.title}.")
        method = estimators.for_survey(method, **self.design.flags)
        return method if self.likelihood == "normal" else estimators.by_wishart(method)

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
                "With ordered items the covariates are always fixed: leave fixed_x out."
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

    def changed(self, **options: object) -> Self:
        """A copy of the model with these options replaced."""
        chosen = self.chosen_estimator
        own = chosen.function if isinstance(chosen, UserDiscrepancy) else chosen
        given: dict[str, object] = {"estimator": own, "meanstructure": self.chosen_meanstructure}
        given |= {"rotation": dict(self.rotations)}
        return type(self)(self.syntax, **{**self._plain_options(), **given, **options})  # type: ignore[arg-type]

    def _plain_options(self) -> dict[str, object]:
        """The options that are kept in a field of their own name."""
        options = inspect.signature(SEMOptions).parameters.keys() - {"syntax"}
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name in options}

    def options(self) -> dict[str, object]:
        """The options as they took effect, with defaults resolved."""
        chosen = {"estimator": self.method.name, "meanstructure": self.meanstructure}
        rotations = {block: one and one.to_dict() for block, one in self.rotations}
        return chosen | self._plain_options() | ({"rotation": rotations} if rotations else {})

    def structure(self, levels: Levels) -> Structure:
        n_groups = 1 if self.group is None else len(levels[self.group])
        return _structure(self, n_groups, tuple(len(levels[name]) for name in self.ordered))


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
def _structure(model: SEMOptions, n_groups: int, categories: tuple[int, ...]) -> Structure:
    syntax = parse(model.syntax)
    partial = frozenset(
        key_of(*term[1:4]) for text in model.group_partial for term in parse(text).terms
    )
    fixed_by_default = model.method.discrepancy.likelihood or bool(model.ordered)
    options = Options(
        model.std_lv,
        model.meanstructure,
        fixed_by_default if model.fixed_x is None else model.fixed_x,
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
