"""The table of parameters: those that the syntax states, and those that lavaan's `sem` adds."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jaxfa.base.errors import InputError, quoted, suggestion
from jaxfa.data.syntax.statements import Line, Term

Key = tuple[str, str, str]
GROUP_EQUAL = (
    "loadings",
    "intercepts",
    "means",
    "thresholds",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
)


@dataclass(frozen=True)
class Row:
    """One parameter in one group."""

    lhs: str
    op: str
    rhs: str
    line: Line | None = None  # where the syntax states it
    fixed: float | None = None
    label: str | None = None
    start: float | None = None
    lower: float | None = None
    upper: float | None = None
    equal: bool = False  # tied to the same row of the other groups
    # Not estimated, but known from elsewhere: a covariate's moment comes from the sample, and an
    # ordinal item's scale and residual variance each follow from the other.
    given: bool = False

    @property
    def key(self) -> Key:
        return key_of(self.lhs, self.op, self.rhs)

    @property
    def name(self) -> str:
        return f"{self.lhs}{self.op}{self.rhs}"


def key_of(lhs: str, op: str, rhs: str) -> Key:
    """A parameter's identity: the same for `a ~~ b` and `b ~~ a`, and for `f =~ x` and `x ~ f`."""
    if op == "=~":
        return rhs, "~", lhs
    return (min(lhs, rhs), op, max(lhs, rhs)) if op == "~~" else (lhs, op, rhs)


def _unique(names: Iterable[str], without: Collection[str] = ()) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if name and name not in without)


class Roles(NamedTuple):
    latent: tuple[str, ...]
    observed: tuple[str, ...]
    covariates: tuple[str, ...]  # observed causes whose own moments are not modelled
    indicators: tuple[str, ...]
    outcomes: tuple[str, ...]
    predictors: tuple[str, ...]
    random: tuple[str, ...] = ()  # covariates that fixed_x=False makes ordinary variables

    @property
    def exogenous(self) -> tuple[str, ...]:
        """The observed causes that covary freely, in the model and in its baseline."""
        return self.covariates + self.random

    @classmethod
    def of(cls, terms: list[Term]) -> "Roles":
        def side(which: str, *ops: str) -> tuple[str, ...]:
            return _unique(getattr(term, which) for term in terms if term.op in ops)

        latent = side("lhs", "=~")
        indicators = _unique(t.rhs for t in terms if t.op == "=~" and not t.is_phantom)
        outcomes = side("lhs", "~")
        predictors = side("rhs", "~")
        others = side("lhs", "~~", "~1", "|", "~*~") + side("rhs", "~~")
        observed = _unique(indicators + outcomes + predictors + others, set(latent))
        covariates = _unique(predictors, {*latent, *indicators, *outcomes, *others})
        # As in lavaan, a product is a covariate only if none of its parts is modelled.
        modelled = set(observed) - set(covariates)
        covariates = tuple(name for name in covariates if modelled.isdisjoint(name.split(":")))
        return cls(latent, observed, covariates, indicators, outcomes, predictors)


class Options(NamedTuple):
    std_lv: bool
    means: bool
    fixed_x: bool  # the covariates' moments are taken as they are, and not estimated
    n_groups: int
    group_equal: tuple[str, ...]
    group_partial: frozenset[Key]
    categories: Mapping[str, int]  # of each ordinal item
    theta: bool = False  # ordinal items have residual variances as parameters, and not scales
    orthogonal: bool = False  # factors do not covary, unless the syntax says that they do
    growth: bool = False  # factors have the means, and items have no intercepts
    exploratory: Collection[str] = ()  # the factors of `efa()` blocks


def stated_rows(terms: list[Term], group: int, n_groups: int) -> dict[Key, Row]:
    """One group's rows, where `fixed` is NaN for NA. A term may be repeated to add a modifier."""
    rows: dict[Key, Row] = {}
    for term in terms:
        line, lhs, op, rhs, modifiers = term
        if op in ("=~", "~") and lhs == rhs and not term.is_phantom:
            raise line.error(f"{lhs!r} cannot be its own cause.")
        row = rows.get(key := key_of(lhs, op, rhs), Row(lhs, op, rhs, line))
        modified = modifiers or row != Row(row.lhs, row.op, row.rhs, row.line)
        if key in rows and (row.op != op or not modified):
            raise line.error(
                f"{row.name} is stated twice; see line {row.line and row.line.number}."
            )
        for settings in modifiers:
            if len(settings) not in (1, n_groups):
                groups = f"{n_groups} groups" if n_groups > 1 else "no groups"
                raise line.error(f"c() lists {len(settings)} values, but there are {groups}.")
            kind, value = settings[group % len(settings)]
            if kind == "nothing":
                continue
            if (old := getattr(row, kind)) is not None and repr(old) != repr(value):
                shown = ["NA" if one != one else one for one in (old, value)]
                raise line.error(
                    f"conflicting modifiers for {row.name}: {shown[0]} and {shown[1]}."
                )
            row = dataclasses.replace(row, **{kind: value})  # type: ignore[arg-type]
        rows[key] = row
    return rows


def _default_rows(roles: Roles, terms: list[Term], options: Options) -> Iterator[Row]:
    """The parameters that lavaan adds by default, in its order."""
    ordinal, covariates = options.categories, roles.exogenous
    modelled = _unique(roles.observed, covariates)
    for name in (name for name in modelled if name in ordinal):
        yield from (Row(name, "|", f"t{c}") for c in range(1, ordinal[name]))
    loadings = {(term.lhs, term.rhs) for term in terms if term.op == "=~" and not term.is_phantom}
    factors, items = zip(*loadings, strict=True) if loadings else ((), ())
    for name in modelled:
        alone = items.count(name) == 1 and factors.count(factors[items.index(name)]) == 1
        if name in ordinal:
            yield Row(
                name, "~~", name, fixed=1.0 if options.theta else None, given=not options.theta
            )
        else:
            yield Row(name, "~~", name, fixed=0.0 if alone else None)
    yield from (Row(name, "~~", name) for name in roles.latent)
    causes = _unique(roles.latent, {*roles.indicators, *roles.outcomes})
    ends = _unique(roles.outcomes, {*roles.indicators, *roles.predictors})
    ends = _unique(name for name in roles.latent + ends if name in ends)
    for a, b in (pair for names in (causes, ends) for pair in itertools.combinations(names, 2)):
        unrelated = options.orthogonal and a in roles.latent and b in roles.latent
        yield Row(a, "~~", b, fixed=0.0 if unrelated else None)
    for a, b in itertools.combinations_with_replacement(covariates, 2):
        yield Row(a, "~~", b, given=options.fixed_x)
    for name in (name for name in modelled if name in ordinal):
        yield Row(name, "~*~", name, fixed=None if options.theta else 1.0, given=options.theta)
    if options.means:
        for name in roles.observed:
            given = options.fixed_x and name in covariates
            at_zero = name in ordinal or (options.growth and name not in covariates)
            yield Row(name, "~1", "", fixed=0.0 if at_zero else None, given=given)
        level = None if options.growth else 0.0
        yield from (Row(name, "~1", "", fixed=level) for name in roles.latent)


def _kind(row: Row, roles: Roles) -> str | None:
    """The name of this kind of parameter in `group_equal`."""
    latent = row.lhs in roles.latent
    if row.op == "~~" and latent == (row.rhs in roles.latent):
        names = (
            ("lv.variances", "lv.covariances") if latent else ("residuals", "residual.covariances")
        )
        return names[row.lhs != row.rhs]
    kinds = {
        "=~": "loadings",
        "~": "regressions",
        "|": "thresholds",
        "~1": "means" if latent else "intercepts",
    }
    return kinds.get(row.op)


def _freed_by_equalities(row: Row, roles: Roles, options: Options) -> bool:
    """Whether equalities across groups identify this row in the groups after the first."""
    equal, kind = options.group_equal, _kind(row, roles)
    if kind == "means":
        return "intercepts" in equal and kind not in equal
    if kind == "intercepts":  # Wu and Estabrook (2016)
        return row.lhs in options.categories and "thresholds" in equal and kind not in equal
    if kind == "lv.variances":
        return "loadings" in equal and kind not in equal
    sets_scale = kind == "residuals" if options.theta else row.op == "~*~"
    return sets_scale and "thresholds" in equal and options.categories.get(row.lhs, 0) > 2


def build_table(terms: list[Term], roles: Roles, options: Options) -> list[list[Row]]:
    """For each group, the same parameters in the same order."""
    defaults = {row.key: row for row in _default_rows(roles, terms, options)}
    loadings = [term for term in terms if term.op == "=~" and not term.is_phantom]
    markers = {term.lhs: key_of(*term[1:4]) for term in reversed(loadings)}
    table = []
    for group in range(options.n_groups):
        rows = []
        stated = stated_rows(terms, group, options.n_groups)
        added = {key: row for key, row in defaults.items() if key not in stated}
        for key, row in (stated | added).items():
            _require_possible(row, defaults, options)
            fixed = row.fixed
            by_default = key not in stated or row.fixed is None
            is_marker = row.op == "=~" and markers.get(row.lhs) == key
            by_variance = options.std_lv or row.lhs in options.exploratory
            sets_scale = _kind(row, roles) == "lv.variances" if by_variance else is_marker
            if by_default and sets_scale:
                fixed = 1.0
            if by_default and group and _freed_by_equalities(row, roles, options):
                fixed = None
            equal = _kind(row, roles) in options.group_equal
            if equal and key in options.group_partial:
                equal, fixed = False, None if group and by_default else fixed
            equal &= row.op == "=~" or row.lhs not in roles.exogenous
            fixed = None if fixed is not None and math.isnan(fixed) else fixed
            rows.append(dataclasses.replace(row, fixed=fixed, equal=equal and not row.given))
        table.append(rows)
    if unknown := options.group_partial - {row.key for row in table[0]}:
        names = sorted(map("".join, unknown))
        raise InputError(f"group_partial names {quoted(names)}, which is not in the model.")
    for first, *later in zip(*table, strict=True):
        alike = all(row.fixed == first.fixed is not None for row in later)
        if first.key in options.group_partial and alike:
            raise InputError(
                f"group_partial cannot free {first.name!r}, which is fixed in every group. "
                f"Write c({first.fixed:g}, NA)* before it in the model."
            )
    return _with_named_rows_labelled(table)


def _with_named_rows_labelled(table: list[list[Row]]) -> list[list[Row]]:
    """`equal("f=~x2")*x3` labels one row with the name of another, which must share that label."""
    naming = {row.label: row for rows in table for row in rows if set(row.label or "") & {*"~|"}}
    if not naming:
        return table
    places = {
        name + f".g{group + 1}" * bool(group): (group, i)
        for group, rows in enumerate(table)
        for i, row in enumerate(rows)
        for name in (row.name, f"{row.rhs}~~{row.lhs}" if row.op == "~~" else row.name)
    }
    for name, row in naming.items():
        if name not in places:
            assert row.line is not None
            raise row.line.error(f"the model has no parameter {name}.{suggestion(name, places)}")
        group, i = places[name]
        label = table[group][i].label or name
        table[group][i] = dataclasses.replace(table[group][i], label=label)
        table = [
            [dataclasses.replace(one, label=label) if one.label == name else one for one in rows]
            for rows in table
        ]
    return table


def _require_possible(row: Row, defaults: Mapping[Key, Row], options: Options) -> None:
    if row.line is None:
        return
    ordinal = options.categories.get(row.lhs)
    if row.op in ("|", "~*~") and row.key not in defaults:
        if ordinal is None:
            raise row.line.error(
                f"{row.op} applies only to ordered items, and {row.lhs!r} is not among them."
            )
        wanted = (
            f"the thresholds t1 to t{ordinal - 1}" if row.op == "|" else "its own name on the right"
        )
        raise row.line.error(f"{row.lhs!r} has {wanted}, not {row.rhs!r}.")
    if ordinal and row.op == "~~" and row.lhs == row.rhs and not options.theta:
        raise row.line.error(
            "the residual variance of an ordered item follows from its scale, ~*~. To make it a "
            "parameter, use parameterization='theta'."
        )
    if row.op == "~*~" and options.theta:
        raise row.line.error(
            "with parameterization='theta', a scale follows from the variance, ~~."
        )
    if row.op == "~1" and not options.means:
        raise row.line.error("an intercept needs a mean structure, but meanstructure is False.")
