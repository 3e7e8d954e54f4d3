"""`MNLFAFit`: the estimates of one dataset or a batch, and all that follows from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfa.arrays import Array, Arrays, joined, spread_rows, with_batch_shape
from jaxfa.data.table import Levels
from jaxfa.display import Blocks, Grid, counted, printable, wrapped
from jaxfa.engine.execution import Execution
from jaxfa.engine.status import describe_problems, is_refused
from jaxfa.engine.worker import Worker
from jaxfa.errors import InputError, quoted
from jaxfa.fit import Fit
from jaxfa.mnlfa.layout import Layout, Parameter, Parts
from jaxfa.mnlfa.likelihood import correlation_root
from jaxfa.mnlfa.sample import Sample
from jaxfa.mnlfa.scores import MNLFAScorer
from jaxfa.mnlfa.terms import design_matrix
from jaxfa.mnlfa.units import Units, natural
from jaxfa.model import Guide
from jaxfa.parameters import Cells, Listing, WaldErrors, parameter_table, wald_tests
from jaxfa.results import plain
from jaxfa.sem.display import batch_blocks

if TYPE_CHECKING:
    import pandas as pd

    from jaxfa.mnlfa.model import MNLFA

_REPORTED = "names labels estimates se minus2ll converged admissible status n_obs indices".split()
_VANISHED = np.log(1e-4)  # a standardised residual variance


@dataclass(frozen=True, repr=False, eq=False)
class MNLFAFit(Fit):
    """Baselines are the values for a person whose moderators are all zero."""

    model: "MNLFA"
    levels: Levels

    @cached_property
    def layout(self) -> Layout:
        return self.model.layout(self.levels)

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.items

    @property
    def factor_names(self) -> tuple[str, ...]:
        return self.model.factors

    @property
    def free_parameters(self) -> list[Parameter]:
        return [self.layout.parameters[i] for i in self.layout.free]

    @property
    def labels(self) -> list[str]:
        """Of `estimates`: `loading[f,x1]` for a baseline, and `loading[f,x1]:age` for an effect."""
        return [one.label for one in self.free_parameters]

    @cached_property
    def _natural(self) -> Array:
        with np.errstate(all="ignore"):
            return natural(self.layout, self.stored["point"], Units.of(self.stored))

    @property
    def estimates(self) -> Array:
        return self._natural[..., self.layout.free]

    def over_samples(
        self, function: Callable[[Any, Worker, list[Sample], Arrays], Arrays]
    ) -> Arrays:
        """`function(estimator, worker, samples, stored)` on the fitted data, made again."""
        flat = self.flattened()
        estimator = self.model.estimator(self.names, Guide(levels=self.levels))

        def job(worker: Worker, span: slice) -> Arrays:
            parts, first = [], span.start
            for prepared in estimator.samples(self.source.load(worker, flat.ids[span])):
                usable = np.array([isinstance(sample, Sample) for sample in prepared])
                stored = flat.subset(first + np.flatnonzero(usable)).stored
                good = [sample for sample in prepared if isinstance(sample, Sample)]
                parts.append(spread_rows(function(estimator, worker, good, stored), usable))
                first += len(prepared)
            return joined(parts)

        found = Execution().collect(
            job, len(flat), len(self.names) ** 2, "Inference", self.model.effort
        )
        return with_batch_shape(found, self.ids.shape)

    @cached_property
    def se(self) -> Array:
        """From the observed information."""
        if "se" in self.stored:
            return self.stored["se"]
        return self.over_samples(
            lambda estimator, worker, good, stored: estimator.errors(
                worker, good, stored["point"], stored["status"]
            )
        )["se"]

    @property
    def minus2ll(self) -> Any:
        return self._field("minus2ll")

    def _parts(self, point: Array) -> Parts:
        """Views of `point`; the last axis holds the baseline and then the effects."""
        shape = self.layout.shape
        return shape.split(shape.unpack(point)[0], -2)

    @property
    def _vanished(self) -> Array:
        return self._parts(self.stored["point"]).log_residual_variance[..., 0] < _VANISHED

    @property
    def admissible(self) -> Any:
        """False where a variance or correlation is at its limit; none can pass it."""
        parts = self._parts(self.stored["point"])
        sound = (np.abs(parts.factor_correlation[..., 0]) < 4).all(axis=-1) & (
            np.abs(parts.loading[..., 0]) < 15
        ).all(axis=-1)
        return (sound & ~self._vanished.any(axis=-1))[()]

    @property
    def indices(self) -> dict[str, Any]:
        count, misfit = len(self.layout.free), self.minus2ll
        with np.errstate(divide="ignore", invalid="ignore"):
            criteria = {"aic": misfit + 2 * count, "bic": misfit + count * np.log(self.n_obs)}
        return {
            "npar": np.full(self.ids.shape, count)[()],
            "minus2ll": misfit,
            "logl": -misfit / 2,
        } | criteria

    def covariate_values(self) -> Array:
        """`(rows, covariates)`, coded, of the rows that were fitted."""
        self.require_single("This")

        def load(worker: Worker) -> Array:
            rows: Any = self.source.load(worker, self.ids.ravel()).rows
            return next(next(rows()).each())[0]

        values = Execution().once(load, len(self.names) ** 2)
        p = len(self.names)
        return values[~np.isnan(values[:, :p]).all(axis=1), p:]

    def values_for(self, covariates: Array) -> Parts:
        """Each quantity `(rows, people)` on the user's scales, for coded `(people, covariates)`.

        `factor_correlation` is `(k, k, people)`: the Cholesky factors of the correlations.
        """
        self.require_single("This")
        shape, units = self.layout.shape, Units.of(self.stored)
        design = design_matrix(self.layout.terms, covariates, self.model.covariates)
        values, standard = (
            shape.split(shape.unpack(point)[0] @ np.column_stack([np.ones(len(terms)), terms]).T)
            for point, terms in (
                (self._natural, design),
                (self.stored["point"], (design - units.term_mean) / units.term_sd),
            )
        )
        return values._replace(
            factor_correlation=correlation_root(standard.factor_correlation, shape.n_factors)
        )

    def responses(self, values: Array, normal: Array) -> Array:
        """`(datasets, n, columns)` drawn from the model, for the covariates in `values`."""
        p, shape = len(self.names), self.layout.shape
        own = self.values_for(values[:, p:])
        drawn = np.tile(values, (len(normal), 1, 1))
        spread = np.einsum("fgn,bng->bnf", own.factor_correlation, normal[..., p:]) * np.exp(
            own.factor_log_variance.T / 2
        )
        common = (
            (own.factor_mean.T + spread)[..., shape.factor_of]
            * own.loading.T
            @ np.eye(p)[shape.item_of]
        )
        items = own.intercept.T + common + np.exp(own.log_residual_variance.T / 2) * normal[..., :p]
        cuts = np.where(shape.unpack(self.layout.mask)[1], shape.unpack(self._natural)[1], np.inf)
        drawn[..., :p] = np.where(
            np.array(shape.categories) > 0, (items[..., None] > cuts).sum(axis=-1), items
        )
        return drawn

    def scorer(self, method: str = "regression") -> MNLFAScorer:
        """Expected factors given a person's answers and moderators, so corrected for item bias."""
        self.require_single("scorer")
        if method not in ("regression", "eap"):
            raise InputError(
                f"MNLFA has expected a posteriori scores ('eap' or 'regression'), not {method!r}."
            )
        if is_refused(self.status):
            raise InputError("The fit failed, so there are no scores.")
        return MNLFAScorer(self.model, self.levels, self.stored["point"], Units.of(self.stored))

    def scores(self, data: Any, method: str = "regression") -> Any:
        return self.scorer(method)(data)

    def modification_indices(self) -> "pd.DataFrame":
        """Score tests of the effects left out: the fall in -2 log L, and the change `epc`."""
        import pandas as pd

        self.require_single("modification_indices")
        if not self.converged:
            raise InputError("Modification indices need a converged fit.")
        layout, units = self.layout, Units.of(self.stored)
        absent = np.flatnonzero(layout.possible & ~layout.mask)
        size = len(layout.free)

        def of_sample(estimator: Any, worker: Worker, good: list[Sample], stored: Arrays) -> Arrays:
            slopes, information = estimator.curvature(
                worker, good[0].data, stored["point"][0], np.append(layout.free, absent)
            )
            cross = information[size:, :size]
            own = information.diagonal()[size:]
            left = own - (cross @ np.linalg.pinv(information[:size, :size]) * cross).sum(axis=1)
            change = -slopes[size:] / np.where(left > 1e-4 * np.abs(own), left, np.nan)
            return {"mi": (-self.n_obs * slopes[size:] * change)[None], "change": change[None]}

        found = self.over_samples(of_sample)
        stepped = self.stored["point"] + 1e-30j * np.eye(len(layout.mask))[absent]
        scale = natural(layout, stepped, units).imag[np.arange(len(absent)), absent] * 1e30
        table = pd.DataFrame(
            [layout.parameters[i] for i in absent], columns=list(Parameter._fields)
        )
        table = table.assign(mi=found["mi"], epc=found["change"] * scale).dropna(subset="mi")
        return table.sort_values("mi", ascending=False, kind="stable", ignore_index=True)

    def errors_from(self, kind: str, rows: Array | None, execution: Execution) -> WaldErrors:
        return WaldErrors({"estimates": self.se}, self)

    @property
    def listing(self) -> Listing:
        return Listing(estimates=Cells.of(self.labels))

    def parameter_fields(self) -> Arrays:
        return {"estimates": self.estimates}

    def flags(self) -> Arrays:
        return {"inadmissible": ~np.asarray(self.admissible)}

    def _standardised(self) -> Array:
        """Baseline loadings and correlations, standardised where the moderators are zero."""
        shape = self.layout.shape
        result = np.full(self._natural.shape, np.nan)
        own = self._parts(self._natural)
        out = self._parts(result)
        loadings = np.zeros((*self.ids.shape, shape.n_items, shape.n_factors))
        loadings[..., shape.item_of, shape.factor_of] = own.loading[..., 0]
        upper = np.zeros((*self.ids.shape, shape.n_factors, shape.n_factors))
        upper[..., *np.triu_indices(shape.n_factors, 1)] = out.factor_correlation[..., 0] = (
            own.factor_correlation[..., 0]
        )
        with np.errstate(all="ignore"):
            total = (loadings @ (np.eye(shape.n_factors) + 2 * upper) * loadings).sum(
                axis=-1
            ) + np.exp(own.log_residual_variance[..., 0])
            out.loading[..., 0] = own.loading[..., 0] / np.sqrt(total[..., shape.item_of])
        return result[..., self.layout.free]

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """`parameters()`, with the limits `lower` and `upper`."""
        import pandas as pd

        names = dict(
            zip(Parameter._fields, map(list, zip(*self.free_parameters, strict=True)), strict=True)
        )
        numbers = {"est": self.estimates, "se": self.se, "std_all": self._standardised()}
        table = parameter_table(names | {"group": [1] * len(self.labels)}, numbers, level)
        return table.assign(moderator=pd.Series(names["moderator"] * self.ids.size, dtype=object))

    def parameters(self) -> "pd.DataFrame":
        """A row for each parameter: its `type`, `name` and `moderator` (`None` for a baseline)."""
        return self.to_frame().drop(columns=["lower", "upper"])

    def heading(self) -> str:
        moderators = printable(", ".join(self.model.moderators)) or "nothing"
        free = counted(len(self.labels), "parameter")
        return f"MNLFA, {free}, moderated by {moderators}\n{self.describe_data()}"

    def to_dict(self) -> dict[str, Any]:
        table = {} if self.ids.ndim else {"parameters": self.to_frame().to_dict("records")}
        model = {
            name: getattr(self.model, name)
            for name in ("syntax", "moderators", "effects", "ordered")
        }
        return plain({name: getattr(self, name) for name in _REPORTED} | table | {"model": model})

    def blocks(self) -> Blocks:
        if self.ids.ndim:
            return batch_blocks(self)
        notices = describe_problems(np.asarray(self.status))
        if is_refused(self.status):
            return [self.heading(), *notices]
        if (loose := self.stored.get("loose", np.zeros(1, bool))).any():
            notices.append(
                f"The parameters involved are {quoted(np.array(self.labels)[loose], 30)}."
            )
        if not self.admissible:
            items = quoted(np.array(self.names)[self._vanished])
            notices.append(
                "Inadmissible solution: "
                + (
                    f"the residual variance of {items} has gone to zero."
                    if items
                    else "a correlation or an ordinal item's loading is at its limit."
                )
            )
        columns = {"estimate": self.estimates, "se": self.se} | dict(
            zip("zp", wald_tests(self.estimates, self.se), strict=True)
        )
        labels = np.array(self.labels)
        is_effect = np.array([one.moderator is not None for one in self.free_parameters])
        tables = [
            Grid(title, labels[rows].tolist(), {name: part[rows] for name, part in columns.items()})
            for title, rows in (("Baselines", ~is_effect), ("Effects", is_effect))
            if rows.any()
        ]
        fit = "-2 log L {minus2ll:.2f}, AIC {aic:.1f}, BIC {bic:.1f}".format(**self.indices)
        return [self.heading(), fit, *tables, *map(wrapped, notices)]
