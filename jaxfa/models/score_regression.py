"""`ScoreRegression`: regressions on factor scores, with or without Croon's correction."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from jax.tree_util import Partial

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, quoted, require_choice, require_flag
from jaxfa.base.keywords import checks_keywords
from jaxfa.core.mnlfa.errors import free_places
from jaxfa.core.mnlfa.regression import OnScores, ScoredSlopes, estimate_of
from jaxfa.core.runner import Shared
from jaxfa.core.samplers import Selection
from jaxfa.core.score_regression import Equations, LinearScores, RegressionEstimate, read, wald
from jaxfa.core.status import Status
from jaxfa.core.summaries import Readout, Uncertainty
from jaxfa.data.columns import Columns, coding_of
from jaxfa.data.meaning import PLAIN
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk, Source
from jaxfa.data.syntax.parser import parse, require_variables
from jaxfa.data.syntax.table import Roles
from jaxfa.data.table import Levels, Table
from jaxfa.engine.runners import AnyRunner
from jaxfa.models.estimator import Guide, InferringEstimator, entered
from jaxfa.models.mnlfa.estimator import MNLFAEstimator
from jaxfa.models.mnlfa.model import MNLFA
from jaxfa.models.model import Data, Model
from jaxfa.models.sem.estimator import SEMEstimator
from jaxfa.models.sem.model import SEM
from jaxfa.results.score_regression import RegressionFit

SCORES = ("regression", "bartlett", "sum", "mnlfa")


@checks_keywords()
@dataclass(frozen=True)
class ScoreRegression(Model):
    """Scores the factors, and then runs regressions on the scores by least squares.

    Slopes are for standardised factors, and for observed variables in their own units. Its `fit`
    returns a `RegressionFit`.

    Args:
        syntax: The factors as `=~` lines of lavaan's syntax, and the regressions as `~` lines.
        scores: `"regression"` or `"bartlett"`, from a separate fit of each factor; standardised
            `"sum"` scores; or `"mnlfa"`.
        croon: Correct the scores' covariances for their unreliability, by Croon's method.
        moderators, dif, ordered: The options of the `MNLFA` behind `scores="mnlfa"`.
    """

    syntax: str
    _: KW_ONLY
    scores: str = "regression"
    croon: bool = False
    moderators: Sequence[str] = ()
    dif: Sequence[str] | str | bool = ()
    ordered: Sequence[str] | bool = ()

    missing = "listwise"

    def __post_init__(self) -> None:
        require_choice("scores", self.scores, SCORES)
        syntax, roles = parse(self.syntax), self.roles
        for term in syntax.terms:
            nested = term.op == "=~" and term.rhs in roles.latent
            marked = term.modifiers or term.lhs in syntax.blocks or ":" in term.rhs
            if term.op not in ("=~", "~") or marked or nested or term.lhs == term.rhs:
                raise term.line.error(
                    "a regression on scores takes only plain factors and regressions."
                )
        for equation in syntax.definitions + syntax.constraints:
            raise equation.line.error(
                "a regression on scores has no defined parameters or constraints."
            )
        if not (roles.latent and roles.outcomes):
            raise InputError("The syntax needs a factor (=~) and a regression (~).")
        uses = [item for items in self.blocks.values() for item in items] + list(self.others)
        if twice := [item for item in roles.indicators if uses.count(item) > 1]:
            raise InputError(
                f"Each item must serve one factor and no regression; {quoted(twice)} does not."
            )
        if self.scores != "mnlfa" and (self.moderators or self.dif or self.ordered):
            raise InputError("moderators, dif and ordered apply only with scores='mnlfa'.")
        if require_flag("croon", self.croon) and self.scores == "mnlfa":
            raise InputError("Croon's correction is for linear scores, not those of MNLFA.")
        _ = self.measurement

    @functools.cached_property
    def roles(self) -> Roles:
        return Roles.of(parse(self.syntax).terms)

    def _right_sides(self, op: str) -> dict[str, tuple[str, ...]]:
        terms = [term for term in parse(self.syntax).terms if term.op == op]
        return {
            lhs: tuple(dict.fromkeys(t.rhs for t in terms if t.lhs == lhs))
            for lhs in dict.fromkeys(t.lhs for t in terms)
        }

    @functools.cached_property
    def blocks(self) -> dict[str, tuple[str, ...]]:
        return self._right_sides("=~")

    @functools.cached_property
    def regressions(self) -> dict[str, tuple[str, ...]]:
        return self._right_sides("~")

    @property
    def others(self) -> tuple[str, ...]:
        """The observed variables of the regressions."""
        roles = self.roles
        return tuple(
            name
            for name in dict.fromkeys(roles.outcomes + roles.predictors)
            if name not in roles.latent
        )

    @functools.cached_property
    def measurement(self) -> MNLFA | SEM:
        """The model behind the scores. Uncorrelated factors fit as if each were fitted alone."""
        lines = [f"{name} =~ {' + '.join(items)}" for name, items in self.blocks.items()]
        factors = list(self.blocks)
        if self.scores == "mnlfa":
            return MNLFA(
                "\n".join(lines), moderators=self.moderators, dif=self.dif, ordered=self.ordered
            )
        lines += [f"{a} ~~ 0*{b}" for i, a in enumerate(factors) for b in factors[:i]]
        return SEM("\n".join(lines), std_lv=True)

    @property
    def reduction(self) -> Reduction | None:
        return self.measurement.reduction

    @property
    def effort(self) -> int:
        return self.measurement.effort

    def suited_to(self, data: object) -> "ScoreRegression":
        coding = coding_of(data)
        ordered = [item for item in self.roles.indicators if coding.get(item, PLAIN).categories]
        if not ordered:
            return self
        if self.scores != "mnlfa":
            raise InputError(
                f"{quoted(ordered)} is an ordered categorical, and {self.scores} scores take "
                "continuous items. Use scores='mnlfa', or convert it to numbers."
            )
        return dataclasses.replace(self, ordered=self.measurement.suited_to(data).ordered)

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        """The measurement model's columns, then those of the regressions."""
        columns = Columns(data)
        require_variables(parse(self.syntax).terms, columns.names, self.roles.latent)
        own = self.measurement.table(data, without, levels)
        values = np.concatenate(
            [own.values, *(columns.numbers(name)[..., None] for name in self.others)], axis=-1
        )
        return Table(values, own.names + self.others, own.levels)

    def moments(self, given: Moments) -> Moments:
        return given.select(self.measurement.moments(given).names + self.others)

    def used_rows(self, table: Table) -> Array:
        if self.scores == "mnlfa":
            return self.measurement.used_rows(table)
        return super().used_rows(table)

    def explain(self, status: Status, data: Data) -> str:
        if data.table is None or data.moments is not None:
            return super().explain(status, data)
        own = Table(
            data.table.values[:, : len(data.names) - len(self.others)], data.names, data.levels
        )
        return self.measurement.explain(status, Data(own, None))

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_RegressionEstimator":
        inner = self.measurement.estimator((), Guide(infer=guide.infer, levels=guide.levels))
        if isinstance(inner, MNLFAEstimator):
            return _OnModeratedScores(self, inner)
        return _OnLinearScores(self, inner)

    def with_errors(self, kind: str, n_variables: int) -> "ScoreRegression":
        if self.croon or kind != "information":
            raise InputError(
                "A regression on scores has analytic errors only with se='information', and none "
                "with Croon's correction. Use bootstrap=."
            )
        return self

    @property
    def equations(self) -> Equations:
        number = (self.roles.latent + self.others).index
        return tuple((number(y), tuple(map(number, x))) for y, x in self.regressions.items())


class _RegressionEstimator(InferringEstimator[RegressionEstimate]):
    def __init__(self, model: ScoreRegression) -> None:
        self.model, self.lead = model, _no_lead

    def wald(
        self,
        run: AnyRunner,
        estimate: RegressionEstimate,
        rows: tuple[Selection, Array] | None,
        z: float,
        positions: Array,
    ) -> Uncertainty:
        return run.map(wald, estimate, Shared(z), Shared(positions))

    def reader(self, level: float) -> tuple[Callable[[RegressionEstimate], Readout], list[str]]:
        return Partial(read), []

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> RegressionFit:
        return RegressionFit(self.model, stored, source, ids)


def _no_lead(estimate: RegressionEstimate) -> None:
    """Nothing, since a resample does not start from its sample's solution."""


class _OnLinearScores(_RegressionEstimator):
    def __init__(self, model: ScoreRegression, inner: SEMEstimator) -> None:
        super().__init__(model)
        self.inner, structure = inner, inner.structure
        members = 1.0 * (structure.places.loadings > 1)
        self.scores = LinearScores(
            inner.program.problem.plan, members, model.equations, model.scores, model.croon
        )

    def room(self, source: Source) -> int:
        return self.inner.room(source)

    def solve(self, run: AnyRunner, chunk: Chunk, leads: None = None) -> RegressionEstimate:
        (cov, n_obs, testable), scores, fit = entered(run, chunk), Shared(self.scores), None
        if self.scores.need_a_fit:
            sample = run.map(LinearScores.sample, scores, cov, n_obs, testable)
            fit = self.inner.program(run, sample, None)
        return run.map(LinearScores.regression, scores, cov, n_obs, fit)


class _OnModeratedScores(_RegressionEstimator):
    def __init__(self, model: ScoreRegression, inner: MNLFAEstimator) -> None:
        super().__init__(model)
        self.inner = inner

    def room(self, source: Source) -> int:
        return self.inner.room(source)

    def solve(self, run: AnyRunner, chunk: Chunk, leads: None = None) -> RegressionEstimate:
        run, program, sample = self.inner.prepare(run, chunk)
        with self.inner.compiling_errors(run, sample):
            fit, curvature = program.estimate(run, sample, None), None
        if self.inner.guide.infer:
            curvature = program.curvature(run, sample, fit, free_places(program.problem))
        stage = functools.partial(OnScores, equations=self.model.equations)
        found = program.on_own_grid(run, stage, sample.people, fit, sample.others, curvature)
        unknown = np.full(sum(len(x) for _, x in self.model.equations), np.nan)
        nothing = Shared(ScoredSlopes(unknown, unknown, np.ones(())))
        return run.map(estimate_of, found or nothing, fit)
