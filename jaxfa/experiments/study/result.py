"""`StudyResult`: the tables of a study."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxfa.base.arrays import Array
from jaxfa.base.display import Blocks, Grid, counted, printable, wrapped
from jaxfa.base.result import Result, plain
from jaxfa.data.files.writing import atomic_write, write_table
from jaxfa.experiments.simulation.ledger import Ledger
from jaxfa.experiments.simulation.summary import Tally, rate_columns
from jaxfa.experiments.simulation.truth.choice import TruthOption
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.study.cell import Cell
from jaxfa.experiments.study.folder import Folder

_RATES = """correct not_converged heywood inadmissible smoothed local_optima rejection
rejection_bollen_stine no_test exception statistic_exception""".split()
_PLOTTED = """loading_rmse bias power correct congruence coverage heywood inadmissible rejection
rejection_bollen_stine rate selected_by_aic selected_by_bic""".split()
_FEW = 2  # a model with no more parameters than this has them all in focus
_MOST_REPORTED_ROWS = 20_000
_LEGEND = {
    "loading_rmse": "|bias| and rmse average over the loadings.",
    "correct": "Under each rule: the share of replications with the true number of factors.",
    "not_converged": "failed: the share that did not converge.",
    "heywood": "heywood: a uniqueness at its bound.",
    "inadmissible": "inadmissible: a negative variance or an impossible correlation.",
    "local_optima": "optima: starts reached several optima.",
    "rejection": "reject: the test of fit rejected.",
    "rate": "Under each cutoff: the share of replications that meet it.",
    "exception": "exception: the share in which your code raised one; see failures.csv.",
    "n_unrecorded": "n_unrecorded: replications that ran before fit indices were kept, and "
    "that indices.csv leaves out.",
    "no_test": "no_test: the share without a test statistic, which reject leaves out.",
}
_HEADINGS = {
    "n_replications": "reps",
    "loading_abs_bias": "|bias|",
    "loading_rmse": "rmse",
    "not_converged": "failed",
    "local_optima": "optima",
    "rejection": "reject",
    "rejection_bollen_stine": "reject_bs",
}


@dataclass(frozen=True, repr=False, eq=False)
class StudyResult(Result):
    """The tables of a study. They are those of a `MonteCarlo`, with rows for each condition.

    Attributes:
        seed: The study's seed.
        n_run: The number of replications that this run added.
    """

    seed: int
    truth: TruthOption
    _tallies: dict[Cell, Ledger]
    n_run: int
    focus: list[str]  # parameters that get columns of their own in `conditions()`

    @property
    def design_columns(self) -> list[str]:
        return list(next(iter(self._tallies)).labels)

    @property
    def row_columns(self) -> list[str]:
        """The columns that tell the rows of `conditions()` apart."""
        several = any(ALONE not in ledger.models for ledger in self._tallies.values())
        return self.design_columns + ["model"] * several

    def _by_condition(self, table: Callable[[Ledger], pd.DataFrame]) -> pd.DataFrame:
        frames = []
        for cell, ledger in self._tallies.items():
            own = table(ledger)
            design = pd.DataFrame({"condition": cell.key, **cell.labels}, own.index)
            frames.append(pd.concat([design, own], axis=1))
        return pd.concat([one for one in frames if len(one)] or frames[:1], ignore_index=True)

    def summary(self) -> pd.DataFrame:
        """A row for each parameter of each condition, as in `monte_carlo`'s summary."""
        return self._by_condition(Ledger.summary)

    def rates(self) -> pd.DataFrame:
        """The rates of non-convergence, improper solutions, rejections and cutoffs."""
        return self._by_condition(Ledger.rates)

    def indices(self) -> pd.DataFrame:
        """A row for each fit index and test of each condition."""
        return self._by_condition(lambda ledger: self._marked(ledger.indices(), ledger))

    def _marked(self, table: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
        return table.assign(n_unrecorded=ledger.n_unrecorded) if self._has_unrecorded else table

    @cached_property
    def _has_unrecorded(self) -> bool:
        return any(ledger.n_unrecorded for ledger in self._tallies.values())

    def differences(self) -> pd.DataFrame:
        """The changes in fit indices between pairs of models, and their nested tests."""
        return self._by_condition(Ledger.differences)

    def comparisons(self) -> pd.DataFrame:
        """The rates of nested tests, of cutoffs for changes, and of selection by AIC and BIC."""
        return self._by_condition(Ledger.comparison_rates)

    def failures(self) -> pd.DataFrame:
        """The first hundred exceptions that your ordinary Python raised in each condition."""
        return self._by_condition(Ledger.failure_table)

    @property
    def plotted(self) -> list[str]:
        """The columns of `conditions()` that the folder and the report have plots of."""
        names = self.conditions().dropna(axis=1, how="all") if self.row_columns else ()
        return [str(name) for kind in _PLOTTED for name in names if _family(name) == kind]

    def plot(self, measure: str | None = None) -> Array:
        """Draw a column of `conditions()` across the design, and return the matplotlib axes."""
        from jaxfa.results.report.study_plot import study

        return study(self, measure)

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {"summary": self.summary(), "rates": self.rates(), "indices": self.indices()}
        tables["conditions"], ledgers = self.conditions(), self._tallies.values()
        if any(ledger.comparisons for ledger in ledgers):
            tables |= {"differences": self.differences(), "comparisons": self.comparisons()}
        if any(ledger.failures for ledger in ledgers):
            tables["failures"] = self.failures()
        return tables

    def write(self, folder: Folder) -> None:
        from jaxfa.results.report.canvas import off_screen

        for name, frame in self._tables().items():
            write_table(folder.file(f"{name}.csv"), frame)
        for measure in self.plotted:
            worded = measure.replace(" <", " below ").replace(" >", " above ")
            name = re.sub(r"\W+", "_", worded).strip("_")[:200]
            with off_screen(), atomic_write(folder.file(f"plots/{name}.png")) as file:
                self.plot(measure).flat[0].figure.savefig(file, format="png", dpi=130)

    def to_frame(self) -> pd.DataFrame:
        return self.summary()

    def to_dict(self) -> dict[str, object]:
        tables = {name: frame.to_dict("list") for name, frame in self._tables().items()}
        return plain({"seed": self.seed, "truth": self.truth} | tables)

    def blocks(self) -> Blocks:
        table = self.conditions()
        numbers = [str(i + 1) for i in pd.factorize(table.pop("condition"))[0]]
        design = {name: table.pop(name).map(str).to_list() for name in self.row_columns}
        measures = {_heading(name): table[name].to_numpy() for name in map(str, table)}
        kinds = set(map(_kind, table))
        return [
            f"Study of {counted(len(self._tallies), 'condition')}, "
            f"{sum(one.count for one in self._tallies.values()):,} replications, seed {self.seed}"
            + ("; bias and coverage refer to the limit" * (self.truth == "limit")),
            Grid("", numbers, design | measures),
            wrapped(" ".join(text for kind, text in _LEGEND.items() if kind in kinds)),
        ]

    def parameter_blocks(self) -> Blocks:
        """A table of parameters for each condition, unless they are too many to read."""
        tallies = (own for ledger in self._tallies.values() for own in ledger.tallies.values())
        if sum(len(tally.truth.true) for tally in tallies) > _MOST_REPORTED_ROWS:
            return ["There are too many parameters to list here. summary.csv has them all."]
        blocks: Blocks = []
        for number, (cell, ledger) in enumerate(self._tallies.items(), 1):
            title = f"Condition {number}{': ' * bool(cell.labels)}{cell}"
            for name, tally in ledger.tallies.items():
                blocks += [printable(title + f", model {name}" * (name != ALONE)), tally.grid()]
                blocks += ledger.measures[name].blocks() if name in ledger.measures else []
            blocks += ledger.comparison_blocks()
        return blocks

    def conditions(self) -> pd.DataFrame:
        """A row for each condition, and model or pair: averages over parameters, and rates."""
        return self._conditions.copy()

    @cached_property
    def _conditions(self) -> pd.DataFrame:
        return self._by_condition(lambda ledger: self._marked(_rows(ledger, self.focus), ledger))


def _kind(measure: Hashable) -> str:
    return str(measure).partition("[")[0]


def _family(measure: Hashable) -> str:
    """The kind of measure, without the kind of interval that follows coverage or power."""
    return re.sub(r"^(coverage|power)_\w+", r"\1", _kind(measure))


def _heading(measure: str) -> str:
    if _kind(measure) == "correct":  # the rule's name says enough
        return measure.removeprefix("correct[").removesuffix("]")
    if _kind(measure) == "rate":
        return measure.removeprefix("rate[").removesuffix("]")
    return _HEADINGS.get(measure, measure)


def _rows(ledger: Ledger, focus: list[str]) -> pd.DataFrame:
    rows = {name: _overview(tally, focus) for name, tally in ledger.tallies.items()}
    for name, own in ledger.comparisons.items():
        if not own.events:
            continue
        rates = rate_columns(own.events)["value"]
        row = rows.setdefault(name, {"n_replications": ledger.count})
        row |= {_column(event): rate for event, rate in zip(own.events, rates, strict=True)}
    return pd.DataFrame(
        [{"model": name} | row if name != ALONE else row for name, row in rows.items()]
    )


def _column(event: str) -> str:
    return f"rate[{event}]" if _is_cutoff(event) else event


def _is_cutoff(event: str) -> bool:
    return " <" in event or " >" in event


def _overview(tally: Tally, focus: list[str]) -> dict[str, object]:
    summary = tally.summary()
    rates = tally.rates().set_index("measure")["value"]
    row: dict[str, object] = {"n_replications": tally.count}
    if len(loadings := summary[summary["parameter"].str.startswith("loadings[")]):
        row["loading_abs_bias"] = loadings["bias"].abs().mean()
        row["loading_rmse"] = np.sqrt((loadings["rmse"] ** 2).mean())
        row["congruence"] = rates[rates.index.str.startswith("congruence")].mean()
    by_label = summary.set_index("parameter")
    shown = [label for label in focus if label in by_label.index]
    own = by_label[[_kind(label) != "standardized" for label in by_label.index]]
    if not shown and len(own) <= _FEW:
        shown = list(own.index)
    kinds = [name for name in tally.sums if name.startswith(("coverage_", "power_"))]
    for label in shown:
        row |= {
            f"{name}[{label}]": by_label.loc[label, name]
            for name in ("true", "bias", "rmse", *(sorted(kinds) or ("coverage", "power")))
            if name in by_label
        }
    if flags := [label for label in by_label.index if _kind(label) == "flagged"]:
        row |= {label: by_label.loc[label, "mean"] for label in flags}
    if "coverage" in summary and not shown:
        row["coverage"] = own["coverage"].mean()
    shares = {name: rates[name] for kind in _RATES for name in rates.index if _kind(name) == kind}
    return row | shares | {_column(name): rates[name] for name in rates.index if _is_cutoff(name)}
