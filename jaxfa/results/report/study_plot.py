"""One measure of a study across its design."""

import textwrap
from collections.abc import Hashable

import pandas as pd

from jaxfa.base.arrays import Array
from jaxfa.base.display import printable
from jaxfa.base.errors import InputError, require_choice
from jaxfa.results.report import canvas
from jaxfa.results.report.protocols import Studied

_MARKERS = "osD^vP*X"
_TITLES = {
    "loading_rmse": "RMSE of loadings",
    "loading_abs_bias": "Mean absolute bias of loadings",
    "congruence": "Mean congruence",
    "correct": "Share with the right number of factors",
    "coverage": "Coverage",
    "bias": "Bias",
    "rmse": "RMSE",
    "power": "Share of intervals that exclude 0",
    "flagged": "Share flagged",
    "inadmissible": "Share of inadmissible solutions",
    "heywood": "Share of Heywood cases",
    "rejection": "Share rejected by the test of fit",
    "rejection_bollen_stine": "Share rejected by the Bollen-Stine test",
    "rate": "Share of replications",
    "selected_by_aic": "Share selected by AIC",
    "selected_by_bic": "Share selected by BIC",
    "local_optima": "Share with local optima",
    "not_converged": "Share not converged",
}


def _text(value: object, width: int = 34) -> str:
    return textwrap.fill(printable(str(value)), width, max_lines=3)


def _title(measure: str) -> str:
    """A measure's title, or an empty string if it is not plotted."""
    kind = measure.partition("[")[0]
    family, _, interval = kind.partition("_")
    if family in ("coverage", "power") and interval:
        return f"{_TITLES[family]} ({interval})"
    return _TITLES.get(kind, "")


@canvas.styled
def study(result: Studied, measure: str | None = None) -> Array:
    """Draw one outcome of a study across its design.

    Sample size is on the horizontal axis. The next setting that varies gives the lines, and the
    others give the panels. Past 24 panels, the last settings are averaged over.

    Args:
        measure: A column of `result.conditions()`. The default is the first that the study's folder
            has a plot of.
    """
    if not isinstance(result, Studied):
        raise InputError(f"This plot takes the result of a Study, not a {type(result).__name__}.")
    table = result.conditions()
    design = result.row_columns
    if not design:
        raise InputError("Nothing varies in this study, so there is nothing to plot across.")
    measure = result.plotted[0] if measure is None else measure
    require_choice("measure", measure, [name for name in table.columns if _title(name)])
    across, *others = sorted(design, key=lambda name: name != "n_obs")
    if "model" in design and "model" not in result.design_columns:
        table = table[table.groupby("model")[measure].transform("count") > 0]
        others.sort(key=lambda name: name != "model")
    lines, panels = others[:1], others[1:]
    while panels and table.groupby(panels).ngroups > canvas.MOST_PANELS:
        panels.pop()
    averaged = others[1 + len(panels) :]

    def split(
        frame: pd.DataFrame, columns: list[str]
    ) -> list[tuple[tuple[Hashable, ...], pd.DataFrame]]:
        return list(frame.groupby(columns, sort=False)) if columns else [((), frame)]

    parts = split(table, panels)
    grid = canvas.panels(len(parts), (3.2, 2.8), (2, 0.6), sharey=True)
    figure = grid.flat[0].figure

    levels = list(table[across].unique())
    levels = sorted(levels) if pd.api.types.is_numeric_dtype(table[across]) else levels
    for axes, (values, panel) in zip(grid.flat, parts, strict=False):
        for i, (_, line) in enumerate(split(panel, lines)):
            means = line.groupby(across)[measure].mean().reindex(levels)
            axes.plot(range(len(levels)), means, marker=_MARKERS[i % len(_MARKERS)], markersize=4)
        axes.set_xticks(range(len(levels)), [_text(level, 14) for level in levels])
        axes.set_xlabel(_text(across))
        settings = (_text(f"{name} = {value}") for name, value in zip(panels, values, strict=True))
        axes.set_title("\n".join(settings), size=10)
        axes.grid(axis="y", alpha=0.3)
    which = measure.partition("[")[2]
    title = _title(measure) + f": {_text(which[:-1], 60)}" * bool(which)
    figure.suptitle(title + f", averaged over {_text(', '.join(averaged), 80)}" * bool(averaged))
    if lines:
        labels = [_text(level, 20) for level in table[lines[0]].unique()]
        figure.legend(
            grid.flat[0].lines,
            labels,
            title=_text(lines[0]),
            loc="outside right center",
            frameon=False,
        )
    return grid
