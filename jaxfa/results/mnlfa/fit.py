"""`MNLFAFit`: the estimates of one dataset or a batch, and all that follows from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, counted, printable, wrapped
from jaxfa.base.errors import InputError, quoted
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import plain
from jaxfa.core.mnlfa.bounds import has_vanished, is_admissible
from jaxfa.core.mnlfa.likelihood import correlation_root
from jaxfa.core.mnlfa.shape import Parts
from jaxfa.core.mnlfa.units import Units, natural, uncentred
from jaxfa.core.posterior.fixed import padded_cuts
from jaxfa.core.posterior.moderated import ModeratedParameters
from jaxfa.core.scores import POSTERIOR_METHODS, require_method
from jaxfa.core.status import Status, is_refused
from jaxfa.data.syntax.coefficients import MNLFALayout, Parameter
from jaxfa.data.table import Levels
from jaxfa.engine.worker import Worker
from jaxfa.results.fit import VectorFit
from jaxfa.results.mnlfa.protocols import MNLFADescription, MNLFAFollowUp
from jaxfa.results.modification import ranked_tests
from jaxfa.results.parameters import parameter_table, wald_tests
from jaxfa.results.problems import describe_problems
from jaxfa.results.scoring.posterior import PosteriorRule
from jaxfa.results.scoring.record import ScoringOptions
from jaxfa.results.scoring.scorer import Scorer, batch_rules, with_labels
from jaxfa.results.sem.display import batch_blocks

if TYPE_CHECKING:
    import pandas as pd

_REPORTED = (
    "names labels centres estimates se minus2ll converged admissible status n_obs indices".split()
)


@dataclass(frozen=True, repr=False, eq=False)
class MNLFAFit(VectorFit):
    """The solution of an MNLFA. Baselines are the values for a person at the `centres`.

    Attributes:
        estimates, se: The free parameters, and their standard errors from the observed information.
        labels: The names of `estimates`: `loading[f,x1]` for a baseline, and `loading[f,x1]:age`
            for an effect.
        centres: A dict with what was subtracted from each numeric moderator.
        minus2ll: Minus twice the log-likelihood.
        indices: A dict with `npar`, `minus2ll`, `logl`, `aic` and `bic`.
        admissible: False if a variance has gone to zero or a correlation to its limit.
        n_nodes: The quadrature nodes on each factor that the fit ended with, or 0 if it needed
            none.
    """

    model: MNLFADescription
    levels: Levels

    @cached_property
    def layout(self) -> MNLFALayout:
        return self.model.layout(self.levels)

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.items

    @property
    def factor_names(self) -> tuple[str, ...]:
        return self.model.factors

    @property
    def centres(self) -> dict[str, float]:
        """What was subtracted from each numeric moderator. All datasets of a batch share them."""
        centres = self.stored["centres"]  # NaN for a refused dataset
        shared = np.fmax.reduce(centres, tuple(range(self.ids.ndim)), initial=np.nan)
        return {
            name: float(centre)
            for name, centre in zip(self.model.covariates, shared, strict=True)
            if name not in self.levels and not np.isnan(centre)
        }

    @property
    def free_parameters(self) -> list[Parameter]:
        return [self.layout.parameters[i] for i in self.layout.free]

    @property
    def labels(self) -> list[str]:
        """The names of `estimates`: `loading[f,x1]`, or for an effect `loading[f,x1]:age`."""
        return [one.label for one in self.free_parameters]

    @cached_property
    def _natural(self) -> Array:
        """All parameters in the data's units. The solver's point is in standardised ones."""
        with np.errstate(all="ignore"):
            return natural(
                self.layout.shape, self.layout.mask, self.stored["point"], Units.of(self.stored)
            )

    @property
    def estimates(self) -> Array:
        return self._natural[..., self.layout.free]

    @property
    def follow_up(self) -> MNLFAFollowUp:
        return self.model.follow_up(self, self.levels)

    @cached_property
    def se(self) -> Array:
        """Standard errors from the observed information."""
        return self.stored["se"] if "se" in self.stored else self.follow_up.se()

    @property
    def minus2ll(self) -> Array:
        return self._field("minus2ll")

    @property
    def vanished(self) -> Array:
        """The items whose residual variance has gone to zero."""
        return np.asarray(has_vanished(self.layout.shape, self.stored["point"]))

    @property
    def admissible(self) -> Array:
        """False where a variance or correlation is at its limit; none can pass it."""
        return np.asarray(is_admissible(self.layout.shape, self.stored["point"]))[()]

    @property
    def n_nodes(self) -> Array:
        """The nodes on each factor in the last quadrature, or 0 if none was needed."""
        return np.array([shape.n_nodes for shape in self.layout.grids])[self.stored["grid"]]

    @property
    def indices(self) -> Arrays:
        count, misfit = len(self.layout.free), self.minus2ll
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                "npar": np.full(self.ids.shape, count)[()],
                "minus2ll": misfit,
                "logl": -misfit / 2,
                "aic": misfit + 2 * count,
                "bic": misfit + count * np.log(self.n_obs),
            }

    def covariate_values(self) -> Array:
        """The covariates of the rows that were fitted, with categories as codes."""
        self.require_single("This")

        def load(worker: Worker) -> Array:
            rows = self.source.load(worker, self.ids.ravel()).rows
            assert rows is not None
            return next(next(rows()).each())[0]

        values = self.execution.once(load, len(self.names) ** 2)
        p = len(self.names)
        return values[~np.isnan(values[:, :p]).all(axis=1), p:]

    def values_for(self, covariates: Array) -> Parts[Array]:
        """Every parameter's value for each person, from coded `(people, covariates)`.

        Each part is `(parameters, people)` in the data's units, except that `factor_correlation`
        holds Cholesky factors `(k, k, people)`.
        """
        self.require_single("This")
        shape, units = self.layout.shape, Units.of(self.stored)
        design = self.layout.design(covariates, units.centres).T

        def values_at(point: Array, terms: Array) -> Parts[Array]:
            columns = np.column_stack([np.ones(len(terms)), terms])
            return shape.split(shape.unpack(point)[0] @ columns.T)

        standard = values_at(self.stored["point"], (design - units.term_mean) / units.term_sd)
        root = correlation_root(standard.factor_correlation, shape.n_factors)
        return values_at(self._natural, design)._replace(factor_correlation=root)

    def responses(self, values: Array, normal: Array) -> Array:
        """`(datasets, n, columns)` drawn from the model, for the covariates in `values`."""
        p, shape = len(self.names), self.layout.shape
        own = self.values_for(values[:, p:])
        correlated = np.einsum("fgn,bng->bfn", own.factor_correlation, normal[..., p:])
        factors = own.factor_mean + np.exp(own.factor_log_variance / 2) * correlated
        common = shape.by_item(own.loading * factors[:, shape.factor_of])
        residual = np.exp(own.log_residual_variance.T / 2) * normal[..., :p]
        items = (own.intercept + common).mT + residual
        cuts = np.where(shape.unpack(self.layout.mask)[1], shape.unpack(self._natural)[1], np.inf)
        drawn = np.tile(values, (len(normal), 1, 1))
        drawn[..., :p] = np.where(shape.is_ordinal, (items[..., None] > cuts).sum(axis=-1), items)
        return drawn

    @checks_keywords()
    def scorer(self, method: str = "eap", **options: Unpack[ScoringOptions]) -> Scorer:
        """Make a `Scorer`, whose factor scores are corrected for the item bias in the model.

        Args:
            method: The posterior mean `"eap"` or mode `"map"`, given a person's answers and
                moderators.
            options: The options of `Scorer.with_options`.
        """
        method = require_method(method, [*POSTERIOR_METHODS, "regression"])
        method, covariates = "eap" if method == "regression" else method, self.model.covariates
        labels = {name: self.levels[name] for name in covariates if name in self.levels}
        ranks = {name: tuple(range(1, len(own) + 1)) for name, own in labels.items()}
        names, known = self.names + covariates, {**self.levels, **ranks}
        levels = {j: tuple(map(float, known[x])) for j, x in enumerate(names) if x in known}
        rule = batch_rules(
            self.ids.shape, lambda index: PosteriorRule(method, self._moderated(index), levels)
        )
        scorer = Scorer(method, names, self.factor_names, rule, {}, covariates, by_number=True)
        return scorer.with_coding(with_labels(self.coding, labels)).with_options(**options)

    def _moderated(self, index: tuple[int, ...]) -> ModeratedParameters:
        if is_refused(self.stored["status"][index]):
            raise InputError("The fit failed, so there are no scores.")
        shape, units = self.layout.shape, Units(*(part[index] for part in Units.of(self.stored)))
        coefficients, cuts = shape.unpack(self._natural[index])
        z = uncentred(shape.parts(self.stored["point"][index]).factor_correlation, units)
        return ModeratedParameters(
            np.concatenate(shape.split(coefficients)._replace(factor_correlation=np.asarray(z))),
            padded_cuts(
                [own[: max(n - 1, 0)] for own, n in zip(cuts, shape.categories, strict=True)]
            ),
            np.asarray(units.centres),
            shape.loadings,
            self.layout.problem.terms,
        )

    def scores(
        self,
        data: object,
        method: str = "eap",
        *,
        se: bool = False,
        **options: Unpack[ScoringOptions],
    ) -> "Array | pd.DataFrame":
        """Factor scores of `data`. This is short for `fit.scorer(method)(data)`."""
        return self.scorer(method, **options)(data, se=se)

    def modification_indices(self) -> "pd.DataFrame":
        """A score test of each effect that the model leaves out.

        `mi` is the expected fall in -2 log L, and `epc` the expected value of the effect. A batch
        has rows for each of its converged fits, under the fit's number.
        """
        import pandas as pd

        if not self.ids.ndim and not self.converged:
            raise InputError("Modification indices need a converged fit.")
        layout = self.layout
        absent = np.flatnonzero(layout.possible & ~layout.mask)
        names = pd.DataFrame(
            [layout.parameters[i] for i in absent], columns=list(Parameter._fields)
        )
        found = self.follow_up.score_tests(absent)
        return ranked_tests(names, found["mi"], found["epc"])

    def flags(self) -> Arrays:
        return {"inadmissible": ~np.asarray(self.admissible)}

    def _standardised(self) -> Array:
        """Baseline loadings and correlations, standardised at the centres."""
        shape = self.layout.shape
        p, k = shape.n_items, shape.n_factors
        own = Parts(*(part[..., 0] for part in shape.parts(self._natural)))
        loadings = np.zeros((*self.ids.shape, p, k))
        loadings[..., shape.item_of, shape.factor_of] = own.loading
        upper = np.zeros((*self.ids.shape, k, k))
        upper[..., *np.triu_indices(k, 1)] = own.factor_correlation
        result = np.full(self._natural.shape, np.nan)
        shape.parts(result).factor_correlation[..., 0] = own.factor_correlation
        with np.errstate(all="ignore"):
            common = (loadings @ (np.eye(k) + upper + upper.mT) * loadings).sum(axis=-1)
            sd = np.sqrt(common + np.exp(own.log_residual_variance))
            shape.parts(result).loading[..., 0] = own.loading / sd[..., shape.item_of]
        return result[..., self.layout.free]

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """`parameters()`, with the confidence limits `lower` and `upper`."""
        import pandas as pd

        listed = self.free_parameters
        names = {field: [getattr(one, field) for one in listed] for field in Parameter._fields}
        numbers = {"est": self.estimates, "se": self.se, "std_all": self._standardised()}
        table = parameter_table(names | {"group": [1] * len(listed)}, numbers, level)
        return table.assign(moderator=pd.Series(names["moderator"] * self.ids.size, dtype=object))

    def parameters(self) -> "pd.DataFrame":
        """The table of parameters, with an SEM's columns and `type`, `name` and `moderator`.

        The moderator of a baseline is `None`.
        """
        return self.to_frame().drop(columns=["lower", "upper"])

    def heading(self) -> str:
        moderators = printable(", ".join(self.model.moderators)) or "nothing"
        free = counted(len(self.labels), "parameter")
        lines = [f"MNLFA, {free}, moderated by {moderators}", self.describe_data()]
        origin = {name: f"{centre:.7g}" for name, centre in self.centres.items()}
        origin |= {x: str(self.levels[x][0]) for x in self.model.covariates if x in self.levels}
        if places := ", ".join(f"{name} = {value}" for name, value in origin.items()):
            lines.append(wrapped(printable(f"Baselines are at {places}")))
        return "\n".join(lines)

    def to_dict(self) -> dict[str, object]:
        table = {} if self.ids.ndim else {"parameters": self.to_frame().to_dict("records")}
        model = {
            name: getattr(self.model, name)
            for name in ("syntax", "moderators", "effects", "ordered")
        }
        return plain({name: getattr(self, name) for name in _REPORTED} | table | {"model": model})

    def blocks(self) -> Blocks:
        if self.ids.ndim:
            return batch_blocks(self)
        problems = describe_problems(np.asarray(self.status))
        if is_refused(self.status):
            return [self.heading(), *problems]
        z, p = wald_tests(self.estimates, self.se)
        columns = {"estimate": self.estimates, "se": self.se, "z": z, "p": p}
        labels = np.array(self.labels)
        is_effect = np.array([one.moderator is not None for one in self.free_parameters])
        tables = [
            Grid(title, labels[rows].tolist(), {name: part[rows] for name, part in columns.items()})
            for title, rows in (("Baselines", ~is_effect), ("Effects", is_effect))
            if rows.any()
        ]
        criteria = "-2 log L {minus2ll:.2f}, AIC {aic:.1f}, BIC {bic:.1f}".format_map(self.indices)
        return [self.heading(), criteria, *tables, *map(wrapped, problems + self._doubts())]

    def _doubts(self) -> list[str]:
        lines = []
        if self.stored["too_coarse"]:
            lines.append(
                f"The estimates still depend on the quadrature at {self.n_nodes} nodes: some item "
                "measures its factor almost without error, or some answers are far out of range."
            )
        if self.status == Status.NOT_IDENTIFIED:
            loose = [self.layout.parameters[i].label for i in self.follow_up.unidentified()]
            lines.append(f"The parameters involved are {quoted(loose, 30)}.")
        if items := quoted(np.array(self.names)[self.vanished]):
            lines.append(
                f"Inadmissible solution: the residual variance of {items} has gone to zero."
            )
        elif not self.admissible:
            lines.append(
                "Inadmissible solution: a correlation or an ordinal item's loading is at its limit."
            )
        return lines
