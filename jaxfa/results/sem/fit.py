"""`SEMFit`: the estimates of one dataset or a batch, as tables and text."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, counted, printable, wrapped
from jaxfa.base.errors import quoted
from jaxfa.base.result import plain
from jaxfa.core.status import is_refused
from jaxfa.data.meaning import Label
from jaxfa.results.fit import Path
from jaxfa.results.parameters import parameter_table
from jaxfa.results.problems import describe_problems
from jaxfa.results.sem import display, solution
from jaxfa.results.sem.derived import SEMDerived
from jaxfa.results.sem.draws import SEMDraws
from jaxfa.results.sem.scores import SEMScores

if TYPE_CHECKING:
    import pandas as pd

_REPORTED = (
    "names group_labels labels estimates se converged admissible status n_obs indices".split()
)


@dataclass(frozen=True, repr=False, eq=False)
class SEMFit(SEMScores, SEMDraws, SEMDerived):
    """The solution of an SEM, in the units of the data.

    With groups, each matrix has an axis for the groups, after those of the batch.

    Attributes:
        estimates, se, vcov: The free parameters, their standard errors and their sampling
            covariances.
        labels: The names of `estimates`, such as `f=~x2`, or `x1~1.g2` in the second group.
        defined: The values of the parameters that `:=` defines.
        standardized: The column `std_all` of `parameters()`. A bootstrap has errors and limits for
            this field and for `defined` too.
        loadings, factor_correlation, uniquenesses: The standardised solution, laid out as in an
            EFA.
        factor_covariance: The covariances of the factors.
        factor_names, group_labels: The names of the factors, and the labels of the groups.
        chi_square, df, p_value: The estimator's own test of fit, which is scaled for a robust one.
        discrepancy: The minimum of the fit function, which is twice lavaan's `fmin`.
        indices: A dict of fit measures under lavaan's names: `npar`, `chisq`, `df`, `pvalue`,
            `cfi`, `tli`, `rmsea` with its 90% limits `rmsea_ci_lower` and `rmsea_ci_upper`, `srmr`,
            `logl`, `aic` and `bic`. Robust estimators add names that end in `_scaled` and
            `_robust`.
        moments: The sample's `Moments`.
        implied, implied_mean: The covariances and means that the model implies.
        residuals, correlation_residuals: The observed less the implied covariances, as they are and
            in units of the observed standard deviations.
        admissible: False if a variance is negative or a correlation is impossible.
        lower_inadmissible: The discrepancy of an inadmissible optimum that fitted better and was
            passed over, or NaN.
        unidentified: The parameters that these data do not determine, if the status is
            `NOT_IDENTIFIED`.
        n_starts, n_optima: How many starts the search made, and how many optima they reached.
    """

    def paths(self, cut: float | None, group: Label | None) -> list[Path]:
        number = {name: i for i, name in enumerate(self.factor_names + self.names)}
        by_group = solution.standardised(self.structure, self.stored["values"])
        paths = []
        for row, value in zip(self.structure.rows, by_group[self.group_number(group)], strict=True):
            hidden = not value or abs(value) < (cut or 0)
            if hidden or row.op not in ("=~", "~", "~~") or row.lhs == row.rhs:
                continue
            source, target = (row.rhs, row.lhs) if row.op == "~" else (row.lhs, row.rhs)
            paths.append(Path(number[source], number[target], value, directed=row.op != "~~"))
        return paths

    def columns(self) -> tuple[dict[str, list[str | int]], Arrays]:
        """The table of parameters: what names each row, and the numbers."""
        rows: list[tuple[str | int, ...]] = [
            (row.lhs, row.op, row.rhs, g + 1, row.label or "")
            for g, own in enumerate(self.structure.table)
            for row in own
        ]
        rows += [
            (name, ":=", text, 0, name) for name, text in self.structure.syntax.wordings.items()
        ]
        fields = "lhs", "op", "rhs", "group", "label"
        names = {field: [row[j] for row in rows] for j, field in enumerate(fields)}
        numbers = {
            "est": self._with_defined(self.stored["values"], self.defined),
            "se": self._with_defined(self._inferred["se"], self._inferred["defined_se"]),
        }
        return names, numbers | {"std_all": self.standardized}

    def _with_defined(self, table: Array, defined: Array) -> Array:
        return np.concatenate(
            [table.reshape(*self.ids.shape, self.structure.offset.size), defined], axis=-1
        )

    def parameters(self) -> "pd.DataFrame":
        """The table of parameters, like lavaan's `parameterEstimates`.

        Its columns are `lhs`, `op`, `rhs`, `group`, `est`, `se`, `z`, `p_value`, the standardised
        value `std_all` and its error `std_se`. `group` counts from 1, and is 0 for a defined
        parameter.
        """
        return self.to_frame().drop(columns=["label", "lower", "upper"])

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """`parameters()`, with each `label` and the confidence limits `lower` and `upper`."""
        names, numbers = self.columns()
        return parameter_table(names, numbers | {"std_se": self.standardized_se}, level)

    def heading(self) -> str:
        groups = f", {len(self.group_labels)} groups" * bool(self.group_labels)
        free = counted(self.structure.n_parameters, "parameter")
        return f"SEM by {self.model.method.title}, {free}{groups}\n{self.describe_data()}"

    def to_dict(self) -> dict[str, object]:
        table = {} if self.ids.ndim else {"parameters": self.to_frame().to_dict("records")}
        model = {"model": {"syntax": self.model.syntax, **self.model.options()}}
        return plain({name: getattr(self, name) for name in _REPORTED} | table | model)

    def blocks(self) -> Blocks:
        if self.ids.ndim:
            return [*display.batch_blocks(self), *self._batch_notices()]
        if is_refused(self.status):
            return [self.heading(), *self._notices()]
        test = float(self.chi_square), int(self.df), float(self.p_value)
        testable = bool(self.stored["testable"])
        tests = display.fit_lines(self.indices, self.model.method.test, test, testable)
        tables = display.parameter_blocks(*self.columns(), self.group_labels, self.stored["sizes"])
        return [self.heading(), tests, *tables, *self._notices()]

    def _batch_notices(self) -> list[str]:
        counts = {
            "a scaling that is not positive, and so no test": self.model.method.is_scaled
            and (np.isnan(self.chi_square) & self.converged & (self.df > 0)).sum(),
            "a lower optimum that is inadmissible": np.isfinite(self.lower_inadmissible).sum(),
        }
        return [f"Datasets with {what}: {count:,}." for what, count in counts.items() if count]

    def _notices(self) -> list[str]:
        lines = describe_problems(np.asarray(self.status))
        if names := self.unidentified:
            lines.append(f"The parameters involved are {quoted(names, 30)}.")
        if not self.admissible and not is_refused(self.status):
            objections = solution.objections(self.structure, self.stored["values"])
            lines.append(f"Inadmissible solution: {'; '.join(objections)}.")
        if self.n_optima > 1:
            lines.append(
                f"This is the best of {self.n_optima} optima, reached from {self.n_starts} starts."
            )
        if np.isfinite(self.lower_inadmissible):
            lines.append(
                f"An inadmissible optimum is lower, with a discrepancy of "
                f"{self.lower_inadmissible:.4g} against {self.discrepancy:.4g}. It was passed over."
            )
        if unpaired := int(self.stored["n_unpaired"]):
            lines.append(
                f"No row has both variables of {counted(unpaired, 'pair')}, so the test has that "
                "many fewer degrees of freedom. The fit indices count them, as lavaan's do."
            )
        return [wrapped(printable(line)) for line in lines]
