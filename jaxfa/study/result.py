"""`StudyResult`: the tables of a study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxfa.data.files.writing import atomic_write, spreadsheet_text, write_text
from jaxfa.display import Grid
from jaxfa.results import Result, plain
from jaxfa.simulation.summary import Tally
from jaxfa.study.cell import Cell
from jaxfa.study.folder import Folder

_RATES = ("not_converged", "heywood", "local_optima", "rejection")
_PLOTTED = ("loading_rmse", "congruence", "coverage", "heywood", "rejection")
_HEADINGS = {
    "n_replications": "n",
    "loading_abs_bias": "|bias|",
    "loading_rmse": "rmse",
    "not_converged": "failed",
    "local_optima": "optima",
    "rejection": "reject",
}


@dataclass(frozen=True, repr=False, eq=False)
class StudyResult(Result):
    seed: int
    _tallies: dict[Cell, Tally]
    n_run: int  # replications that this run added

    @property
    def design_columns(self) -> list[str]:
        return list(next(iter(self._tallies)).labels)

    def _by_condition(self, table: Any) -> pd.DataFrame:
        frames = []
        for cell, tally in self._tallies.items():
            own = table(tally)
            frames.append(
                pd.concat(
                    [pd.DataFrame({"condition": cell.key, **cell.labels}, own.index), own], axis=1
                )
            )
        return pd.concat(frames, ignore_index=True)

    def summary(self) -> pd.DataFrame:
        """A row for each parameter of each condition, as in `monte_carlo`'s summary."""
        return self._by_condition(Tally.summary)

    def rates(self) -> pd.DataFrame:
        return self._by_condition(Tally.rates)

    def conditions(self) -> pd.DataFrame:
        """A row for each condition: averages over its parameters, and its rates."""
        return self._by_condition(_overview)

    def plot(self, measure: str = "loading_rmse") -> Any:
        """A column of `conditions()` across the design. Returns the matplotlib axes."""
        from jaxfa.report.study_plot import plot_measure

        return plot_measure(self.conditions(), self.design_columns, measure)

    def write(self, folder: Folder) -> None:
        from jaxfa.report.study_plot import plot_measure

        conditions = self.conditions()
        for name, frame in {
            "summary": self.summary(),
            "rates": self.rates(),
            "conditions": conditions,
        }.items():
            safe = frame.rename(columns=spreadsheet_text)
            for column in map(spreadsheet_text, self.design_columns):
                safe[column] = safe[column].map(spreadsheet_text)
            write_text(folder.file(f"{name}.csv"), safe.to_csv(index=False, lineterminator="\n"))
        for measure in _PLOTTED if self.design_columns else ():
            if measure in conditions and conditions[measure].notna().any():
                axes = plot_measure(conditions, self.design_columns, measure, on_screen=False)
                with atomic_write(folder.file(f"plots/{measure}.png")) as file:
                    axes.flat[0].figure.savefig(file, format="png", dpi=130)

    def to_frame(self) -> pd.DataFrame:
        return self.summary()

    def to_dict(self) -> dict[str, Any]:
        tables = {"summary": self.summary(), "rates": self.rates(), "conditions": self.conditions()}
        return plain(
            {"seed": self.seed} | {name: frame.to_dict("list") for name, frame in tables.items()}
        )

    def __str__(self) -> str:
        table = self.conditions().drop(columns="condition")
        design = {name: table.pop(name).map(str).to_list() for name in self.design_columns}
        measures = {
            _HEADINGS.get(str(name), str(name)): column.to_numpy() for name, column in table.items()
        }
        numbers = [str(i + 1) for i in range(len(table))]
        return (
            f"Study of {len(table):,} conditions, "
            f"{table['n_replications'].sum():,} replications, seed {self.seed}\n\n"
            f"{Grid('', numbers, design | measures)}\n\n"
            "|bias| and rmse average over the loadings. Shares: failed, did not converge; "
            "heywood, a uniqueness\n"
            "at its bound; optima, starts reached several optima; reject, the test of fit rejected."
        )


def _overview(tally: Tally) -> pd.DataFrame:
    summary, rates = tally.summary(), tally.rates().set_index("measure")["value"]
    loadings = summary[summary["parameter"].str.startswith("loadings[")]
    row = {
        "n_replications": tally.count,
        "loading_abs_bias": loadings["bias"].abs().mean(),
        "loading_rmse": np.sqrt((loadings["rmse"] ** 2).mean()),
        "congruence": rates[rates.index.str.startswith("congruence")].mean(),
    }
    if "coverage" in summary:
        row["coverage"] = summary["coverage"].mean()
    return pd.DataFrame([row | {name: rates[name] for name in _RATES}])
