"""One measure of a study across its design."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from jaxfa.display import printable
from jaxfa.errors import InputError, require_choice

MAX_PANELS = 24
_MARKERS = "osD^vP*X"
_TITLES = {
    "loading_rmse": "RMSE of loadings",
    "loading_abs_bias": "Mean absolute bias of loadings",
    "congruence": "Mean congruence",
    "coverage": "Mean coverage",
    "heywood": "Share of Heywood cases",
    "rejection": "Share rejected by the test of fit",
    "local_optima": "Share with local optima",
    "not_converged": "Share not converged",
}


def _text(value: object, width: int = 34) -> str:
    return textwrap.fill(printable(str(value)), width, max_lines=3)


@mpl.rc_context({"text.parse_math": False, "text.usetex": False})
def plot_measure(
    table: pd.DataFrame, design: Sequence[str], measure: str, on_screen: bool = True
) -> Any:
    """Sample size runs across, the next column of the design gives lines, and the rest panels.

    Past `MAX_PANELS`, the last columns are averaged over.
    """
    require_choice("measure", measure, [name for name in _TITLES if name in table])
    if not design:
        raise InputError("Nothing varies in this study, so there is nothing to plot across.")
    across, *others = sorted(design, key=lambda name: name != "n_obs")
    lines, panels = others[:1], others[1:]
    while panels and table.groupby(panels).ngroups > MAX_PANELS:
        panels.pop()
    averaged = others[1 + len(panels) :]

    def split(frame: pd.DataFrame, columns: list[str]) -> list[tuple[Any, pd.DataFrame]]:
        return list(frame.groupby(columns, sort=False)) if columns else [((), frame)]

    parts = split(table, panels)
    n_columns = len(parts) if len(parts) <= 3 else math.ceil(math.sqrt(len(parts)))
    n_rows = math.ceil(len(parts) / n_columns)
    layout: dict[str, Any] = {
        "figsize": (3.2 * n_columns + 2, 2.8 * n_rows + 0.6),
        "layout": "constrained",
    }
    if on_screen:
        from matplotlib import pyplot
    figure = pyplot.figure(**layout) if on_screen else Figure(**layout)
    grid = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False)

    levels = list(table[across].unique())
    levels = sorted(levels) if pd.api.types.is_numeric_dtype(table[across]) else levels
    for axes, (values, panel) in zip(grid.flat, parts, strict=False):
        for i, (_, line) in enumerate(split(panel, lines)):
            means = line.groupby(across)[measure].mean().reindex(levels)
            axes.plot(range(len(levels)), means, marker=_MARKERS[i % len(_MARKERS)], markersize=4)
        axes.set_xticks(range(len(levels)), [_text(level, 14) for level in levels])
        axes.set_xlabel(_text(across))
        axes.set_title(
            "\n".join(
                _text(f"{name} = {value}") for name, value in zip(panels, values, strict=True)
            ),
            size=10,
        )
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid.flat[len(parts) :]:
        axes.set_visible(False)
    figure.suptitle(
        _TITLES[measure] + f", averaged over {_text(', '.join(averaged), 80)}" * bool(averaged)
    )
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
