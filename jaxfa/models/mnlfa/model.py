"""`MNLFA`: a checked, frozen description of a moderated factor model."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import (
    InputError,
    quoted,
    require_choice,
    require_count,
    require_flag,
    require_number,
)
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_size
from jaxfa.core.mnlfa.grid import usual_nodes
from jaxfa.core.mnlfa.shape import Shape
from jaxfa.core.moments import used_rows
from jaxfa.core.status import Status
from jaxfa.data.columns import Columns, coding_of, name_list, ordinal_codes
from jaxfa.data.meaning import PLAIN
from jaxfa.data.moments import Moments
from jaxfa.data.syntax.coefficients import KINDS, MNLFALayout
from jaxfa.data.syntax.constraints import MAX_PARAMETERS
from jaxfa.data.syntax.moderators import covariates_of, terms_of
from jaxfa.data.syntax.parser import parse, require_variables
from jaxfa.data.table import Levels, Table, positions_of
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.models.estimator import Guide
from jaxfa.models.mnlfa.estimator import MNLFAEstimator
from jaxfa.models.mnlfa.follow_up import MNLFASolutions
from jaxfa.models.mnlfa.refusal import explanation
from jaxfa.models.model import Data, Model
from jaxfa.models.sem.options import chosen_items
from jaxfa.results.fit import Fit
from jaxfa.results.mnlfa.fit import MNLFAFit

MAX_FACTORS = 12
# An effect on a factor cannot be told from the matching effect on all its items.
_CONFOUNDED = {"factor_mean": "intercept", "factor_log_variance": "loading"}


@checks_keywords()
@dataclass(frozen=True)
class MNLFA(Model):
    """Moderated nonlinear factor analysis: a CFA whose parameters depend on covariates.

    Its `fit` returns an `MNLFAFit`.

    Args:
        syntax: The factors and their items, as `=~` lines of lavaan's syntax.
        moderators: The covariates: columns, powers such as `"age^2"`, and products such as
            `"age:sex"`. A column of text or categories is dummy coded against its first level,
            which for text is the first in sorted order.
        dif: The items whose intercept, loading and residual variance are moderated, or `"all"`. The
            residual variance of a binary item never is.
        impact: Whether the factors' means and variances are moderated. Their correlations always
            are.
        moderation: An exact list of effects, in place of `dif`, `impact` and the moderated
            correlations, such as `{"intercept": {"x2": ["sex"]}}`.
        ordered: The binary and ordinal items, or `True` for all. Ordered categoricals need not be
            named.
        centres: The values of the numeric moderators at which the baselines are estimated: a dict
            such as `{"age": 40}`, or one number for all. The default is their means, but a
            moderator coded 0 and 1 stays as it is.
        n_nodes: Integrate ordinal items over this many nodes on each factor, from -6 to 6. By
            default the grid is refined until the estimates stop changing.
    """

    syntax: str
    _: KW_ONLY
    moderators: Sequence[str]
    dif: Sequence[str] | str | bool = ()
    impact: bool = True
    moderation: Mapping[str, Mapping[str, Sequence[str]]] | None = None
    ordered: Sequence[str] | bool = ()
    centres: Mapping[str, float] | float | None = None
    n_nodes: int | None = None

    missing = "fiml"
    reduction = None

    def __post_init__(self) -> None:
        syntax = parse(self.syntax)
        for term in syntax.terms:
            by_default = term.op == "~~" and len({term.lhs, term.rhs} & set(self.factors)) == 2
            is_loading = term.op == "=~" and term.rhs not in self.factors
            is_plain = not (term.modifiers or term.lhs in syntax.blocks or ":" in term.rhs)
            if not (is_plain and (is_loading or by_default)):
                raise term.line.error(
                    "MNLFA takes only factors and their items, as in f =~ x1 + x2 + x3."
                )
        for equation in syntax.definitions + syntax.constraints:
            raise equation.line.error("MNLFA has no defined parameters or constraints.")
        if self.moderation is not None and (self.dif or self.impact is not True):
            raise InputError("moderation replaces dif and impact. Give it alone.")
        dif = True if isinstance(self.dif, str) and self.dif == "all" else self.dif
        vars(self).update(
            moderators=name_list("moderators", self.moderators),
            dif=chosen_items("dif", dif, self.items),
            impact=require_flag("impact", self.impact),
            ordered=self.ordinal_items,
        )
        require_size(len(self.items))
        require_count("The number of factors", len(self.factors), most=MAX_FACTORS)
        if both := [name for name in self.covariates if name in self.items + self.factors]:
            raise InputError(f"{quoted(both)} cannot be both a moderator and part of the model.")
        if self.ordered and (len(self.factors) > 2 or len(self.loadings) > len(self.items)):
            raise InputError(
                "With ordered items, MNLFA takes one or two factors, and one loading an item. "
                f"To treat {quoted(self.ordinal_items, 3)} as continuous, give them as plain "
                "numbers."
            )
        if self.n_nodes is not None:
            require_count("n_nodes", self.n_nodes, 11, 401)
            if not self.ordered:
                raise InputError("n_nodes applies only with ordered items. Name them in ordered=.")
        if not self.moderators and (self.dif or self.centres is not None):
            raise InputError(f"{'dif' if self.dif else 'centres'} applies only with moderators.")
        vars(self).update(centres=self._checked_centres())
        _ = self.effects

    def _checked_centres(self) -> dict[str, float] | float | None:
        if not isinstance(self.centres, Mapping):
            return None if self.centres is None else require_number("centres", self.centres)
        for name in self.centres:
            require_choice("A name in centres", name, self.covariates)
        return {
            name: require_number(f"The centre of {name!r}", value)
            for name, value in self.centres.items()
        }

    def _centres_given(self, levels: Levels) -> Array:
        """Each covariate's centre: NaN if the data are to decide it, and 0 for a categorical."""
        named = self.centres if isinstance(self.centres, Mapping) else {}
        if categorical := [name for name in named if name in levels]:
            raise InputError(
                f"The moderator {quoted(categorical)} is categorical, so it has no centre. "
                "Its baseline is its first level."
            )
        usual = self.centres if isinstance(self.centres, float) else np.nan
        return np.array(
            [0 if name in levels else named.get(name, usual) for name in self.covariates], float
        )

    def _centred_at(self, centres: Array, levels: Levels) -> "MNLFA":
        pairs = zip(self.covariates, centres.tolist(), strict=True)
        return replace(self, centres={name: at for name, at in pairs if name not in levels} or None)

    @functools.cached_property
    def loadings(self) -> tuple[tuple[str, str], ...]:
        """The pairs of an item and a factor that it loads on."""
        terms = parse(self.syntax).terms
        return tuple(dict.fromkeys((term.rhs, term.lhs) for term in terms if term.op == "=~"))

    @property
    def items(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for item, _ in self.loadings))

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor for _, factor in self.loadings))

    @functools.cached_property
    def ordinal_items(self) -> tuple[str, ...]:
        return chosen_items("ordered", self.ordered, self.items)

    def items_of(self, factor: str) -> list[str]:
        return [item for item, own in self.loadings if own == factor]

    @property
    def covariates(self) -> tuple[str, ...]:
        return covariates_of(self.moderators)

    @functools.cached_property
    def effects(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """All the effects in the form of `moderation`, also if `dif` and `impact` gave them."""
        pairs = tuple(map(",".join, itertools.combinations(self.factors, 2)))
        if self.moderation is None:
            biased = chosen_items("dif", self.dif, self.items)
            chosen = [biased] * 3 + [self.factors * self.impact] * 2 + [pairs]
            return {
                kind: dict.fromkeys(names, tuple(self.moderators))
                for kind, names in zip(KINDS, chosen, strict=True)
            }
        owners = dict(zip(KINDS, [self.items] * 3 + [self.factors] * 2 + [pairs], strict=True))
        if not isinstance(self.moderation, Mapping) or not all(
            isinstance(part, Mapping) for part in self.moderation.values()
        ):
            raise InputError("moderation must be a dict: kind -> item or factor -> moderators.")
        effects: dict[str, dict[str, tuple[str, ...]]] = {}
        for kind, by_owner in self.moderation.items():
            require_choice("A kind of moderation", kind, KINDS)
            effects[kind] = {
                owner: name_list("moderation", listed) for owner, listed in by_owner.items()
            }
            for owner, listed in effects[kind].items():
                require_choice(f"A name under {kind!r}", owner, owners[kind])
                for moderator in listed:
                    require_choice(f"A moderator of {owner!r}", moderator, self.moderators)
        return effects

    def layout(self, levels: Levels) -> MNLFALayout:
        items, factors = self.items, self.factors
        loadings = tuple(
            (items.index(item), factors.index(factor)) for item, factor in self.loadings
        )
        nodes = usual_nodes(int(np.bincount([factor for _, factor in loadings]).max()))
        categories = tuple(len(levels[item]) if item in self.ordinal_items else 0 for item in items)
        shape = Shape(
            len(factors), loadings, categories, (self.n_nodes or nodes) * bool(self.ordered)
        )
        centres, terms = self._centres_given(levels), terms_of(self.moderators, levels)
        refines = bool(self.ordered) and self.n_nodes is None
        return MNLFALayout(
            items, factors, self.covariates, centres, terms, shape, self.effects, refines
        )

    def estimator(self, names: tuple[str, ...], guide: Guide) -> MNLFAEstimator:
        """Resamples and replications keep the centres of their reference, to be comparable."""
        centred = guide.reference is not None and guide.reference.centres
        layout = (replace(self, centres=centred) if centred else self).layout(guide.levels)
        require_count("The number of parameters", len(layout.free), most=MAX_PARAMETERS)
        self._require_identified(layout)
        return MNLFAEstimator(self, layout, guide)

    def follow_up(self, fit: Fit, levels: Levels) -> MNLFASolutions:
        estimator = self.estimator(fit.names, Guide(fit, levels=levels))
        return MNLFASolutions(estimator, fit)

    def fit_data(self, data: Data, execution: Execution, guide: Guide) -> MNLFAFit:
        model = self
        if data.batch_shape and np.isnan(self._centres_given(data.levels)).any():
            estimator = self.estimator(data.names, Guide(levels=data.levels))
            centres = estimator.shared_centres(self._source(data), data.batch_shape, execution)
            model = self._centred_at(centres, data.levels)
        return Model.fit_data(model, data, execution, guide)

    def _moderators_of(self, kind: str, owner: str) -> tuple[str, ...]:
        return self.effects.get(kind, {}).get(owner, ())

    def _require_identified(self, layout: MNLFALayout) -> None:
        for factor in self.factors:
            items = self.items_of(factor)
            if len(items) < (3 if len(self.factors) == 1 else 2):
                raise InputError(
                    f"The factor {factor!r} has too few items to be identified: {quoted(items)}."
                )
            for of_factor, of_items in _CONFOUNDED.items():
                for moderator in self._moderators_of(of_factor, factor):
                    if all(moderator in self._moderators_of(of_items, item) for item in items):
                        raise InputError(
                            f"The model is not identified: {moderator!r} moderates the "
                            f"{of_factor} of {factor!r} and the {of_items} of all its items. "
                            "Keep at least one item as an anchor, or set impact=False."
                        )
        binary = [
            item
            for item, count in zip(self.items, layout.shape.categories, strict=True)
            if count == 2 and self._moderators_of("log_residual_variance", item)
        ]
        if self.moderation and binary:
            raise InputError(
                f"The residual variance of the binary item {quoted(binary)} cannot be moderated."
            )

    if TYPE_CHECKING:

        def fit(self, data: object, **options: Unpack[ExecutionOptions]) -> MNLFAFit: ...

    def suited_to(self, data: object) -> "MNLFA":
        coding = coding_of(data)
        added = tuple(item for item in self.items if coding.get(item, PLAIN).categories)
        return replace(self, ordered=self.ordinal_items + added) if added else self

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        """The items, then the covariates. A fit's `levels` decide which are categorical."""
        columns, known, found = Columns(data), levels or {}, {}
        require_variables(parse(self.syntax).terms, columns.names, self.factors)
        positions_of(self.covariates, columns.names)
        parts = [columns.numbers(name, name in self.ordinal_items) for name in self.items]
        for name in self.covariates:
            if not (columns.is_text(name) if levels is None else name in levels):
                parts.append(columns.numbers(name))
                continue
            codes, found[name] = columns.labels(name, known.get(name) or columns.categories(name))
            if len(found[name]) < 2:
                raise InputError(f"The moderator {name!r} is constant. Drop it.")
            parts.append(codes)
        values = np.stack(parts, axis=-1)
        names = self.items + self.covariates
        return Table(
            values, names, found | dict(ordinal_codes(values, names, self.ordinal_items, known))
        )

    def moments(self, given: Moments) -> Moments:
        raise InputError("MNLFA needs the rows of data, not a matrix.")

    def used_rows(self, table: Table) -> Array:
        return used_rows(~np.isnan(table.values[..., : len(self.items)]), pairwise=True)

    def origin(self, n_rows: int, complete: bool) -> str:
        return "" if complete else "casewise likelihood"

    def with_errors(self, kind: str, n_variables: int) -> "MNLFA":
        if kind != "information":
            raise InputError("MNLFA has no sandwich errors. Use se='information', or bootstrap=.")
        return self

    @property
    def effort(self) -> int:
        return 400 if self.ordered else 50

    def explain(self, status: Status, data: Data) -> str:
        assert data.table is not None
        return explanation(self.layout(data.levels), data.table.values)
