"""Plots of loadings: dots with intervals, or a shaded table for many items."""

import math

import numpy as np
from matplotlib.axes import Axes

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_choice
from jaxfa.data.meaning import Label
from jaxfa.results.arranged import by_item_and_factor, loading_table, with_loadings
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.efa.standard_errors import StandardErrors
from jaxfa.results.loadings import SALIENT, LoadingTable
from jaxfa.results.parameters import normal_quantile
from jaxfa.results.report import canvas
from jaxfa.results.report.canvas import BLUE, GREY, RED, label_inches, shortened, styled
from jaxfa.results.report.protocols import Resampled
from jaxfa.results.sem.fit import SEMFit

MOST_DOTTED = 60  # items; the dots of more would not fit a page
_MOST_IN_TABLE, _ROWS = 600, 48  # items, and about how many of them make a column
_MOST_ACROSS = 40  # cells, past which the table grows downwards
_CELL, _POINTS = (0.3, 0.16), 7.5  # inches, and the size of the font


@styled
def loadings(
    result: object,
    level: float = 0.95,
    *,
    sort: bool = False,
    cut: float = 0,
    kind: str | None = None,
    group: Label | None = None,
    **interval: str,
) -> Array:
    """Draw the loadings of a fit, with confidence intervals where there are any.

    Args:
        result: A fit that `loading_table` takes, its bootstrap, or an EFA's standard errors. The
            last two have intervals, and so has an SEM.
        level: The level of those intervals.
        sort, cut, group: As for `loading_table`.
        kind: `"dots"` has a panel for each factor. `"table"` has shaded numbers and no intervals,
            in columns side by side, so that 135 items fit a page. It is the default for a fit of
            more than 60 items.
        interval: The `method` of a bootstrap's intervals.
    """
    fit, table = with_loadings(result), loading_table(result, sort=sort, cut=cut, group=group)
    is_long = fit is result and MOST_DOTTED < len(table.names) <= _MOST_IN_TABLE
    kind = ("table" if is_long else "dots") if kind is None else kind
    require_choice("kind", kind, ["dots", "table"])
    if interval and not isinstance(result, Resampled):
        raise InputError(f"{min(interval)} applies only to the plot of a bootstrap.")
    if kind == "table":
        return _shaded(table)
    limits: list[Array] = []
    if isinstance(result, Resampled | StandardErrors):
        ends = result.interval(level, **interval)
        if isinstance(fit, SEMFit):
            limits = [by_item_and_factor(fit, end.standardized, group) for end in ends]
        else:
            limits = [
                end.loadings if isinstance(fit, EFAFit) else end.schmid_leiman for end in ends
            ]
    elif isinstance(fit, SEMFit):
        reach = normal_quantile(level) * by_item_and_factor(fit, fit.standardized_se, group)
        limits = [table.matrix - reach, table.matrix + reach] if np.isfinite(reach).all() else []
    grid = _dotted(table, [limit[table.order] for limit in limits])
    intervals = f" with {100 * level:g}% intervals" * bool(limits)
    grid.flat[0].figure.suptitle(_heading(table, intervals), size=11)
    return grid


def _heading(table: LoadingTable, intervals: str = "") -> str:
    kind, _, where = table.title.partition(" ")
    title = "Loadings" if kind in ("Loadings", "Pattern") else f"{kind} loadings {where}".strip()
    cut = table.arrangement.cut
    return title + f" of {cut:g} or more" * bool(cut) + intervals


def _dotted(table: LoadingTable, limits: list[Array]) -> Array:
    p, k = table.shown.shape
    labels = shortened(table.labels) if p <= canvas.MOST_LABELS else []
    points, step = (9, 0.2) if p <= MOST_DOTTED else (7, 0.125)
    size = 2.4 if k <= 3 else 1.7, max(step * min(p, canvas.MOST_LABELS), 1) + 0.6
    margin = label_inches(labels, points) + 0.3, 0.4
    grid = canvas.panels(k, size, margin, min(k, 10), sharex=True, sharey=True)
    titles = shortened(table.factor_names, 22)
    for j, (axes, column) in enumerate(zip(grid.flat, table.shown.T, strict=False)):
        rows = np.flatnonzero(np.isfinite(column))
        values = column[rows]
        colours = np.where(np.abs(values) < SALIENT, GREY, np.where(values > 0, BLUE, RED))
        axes.axvline(0, color="black", linewidth=0.6)
        if limits:
            axes.hlines(rows, *(limit[rows, j] for limit in limits), colors=colours, linewidth=1.2)
        axes.scatter(values, rows, s=14, c=colours, zorder=3)
        for row in table.breaks:
            axes.axhline(row - 0.5, color=GREY, linewidth=0.5)
        axes.set(ylim=(p - 0.4, -0.6), title=titles[j])
        axes.grid(axis="x", alpha=0.2)
        axes.tick_params(axis="x", labelsize=points, labeltop=p > MOST_DOTTED)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        # Stripes lead the eye from a name to its dots, and cost less than a tick in each panel.
        axes.barh(
            range(0, p, 2), 1, 1, transform=axes.get_yaxis_transform(), color="#f3f3f3", zorder=0
        )
    grid.flat[0].set_yticks(range(len(labels)), labels)
    for axes in grid[:, 0]:
        axes.tick_params(axis="y", labelsize=points)
    return grid


def _columns(table: LoadingTable) -> tuple[list[slice], list[Array]]:
    """The items and factors of each column. Of many factors, only those with a loading there."""
    shown, count = np.isfinite(table.shown), math.ceil(len(table.names) / _ROWS - 0.25) or 1
    while True:
        spans = _spans(table, count)
        used = [shown[span].any(axis=0) | (shown.shape[1] <= 6) for span in spans]
        if count == 1 or np.sum(used) <= _MOST_ACROSS:
            return spans, [np.flatnonzero(own | ~own.any()) for own in used]
        count -= 1


def _spans(table: LoadingTable, count: int) -> list[slice]:
    """Columns of about one length, which end where a factor's items do if that is near."""
    p, ends = len(table.names), [0]
    for wanted in (round(p * i / count) for i in range(1, count)):
        near = min(table.breaks.tolist(), key=lambda row: abs(row - wanted), default=wanted)
        ends.append(near if abs(near - wanted) <= _ROWS // 8 else wanted)
    return list(map(slice, ends, [*ends[1:], p]))


def _shaded(table: LoadingTable) -> Array:
    if len(table.names) > _MOST_IN_TABLE:
        raise InputError(f"A shaded table takes at most {_MOST_IN_TABLE} items. Use kind='dots'.")
    spans, used = _columns(table)
    labels, factors = shortened(table.labels), shortened(table.factor_names, 22)
    upright = label_inches(factors, _POINTS) <= _CELL[0]
    top = 0.6 + (0 if upright else label_inches(factors, _POINTS))
    lefts = [label_inches(labels[span], _POINTS) + 0.25 for span in spans]
    sizes = [
        (len(own) * _CELL[0], len(labels[s]) * _CELL[1]) for own, s in zip(used, spans, strict=True)
    ]
    width = max(sum(lefts) + sum(w for w, _ in sizes) + 0.15, 3)
    height = top + max(h for _, h in sizes) + 0.15
    figure, x = canvas.new_figure(width, height, fitted=False), 0.0
    for span, own, left, (w, h) in zip(spans, used, lefts, sizes, strict=True):
        axes = figure.add_axes(((x + left) / width, 1 - (top + h) / height, w / width, h / height))
        _shade(axes, table.shown[span][:, own], table.breaks - span.start)
        axes.set_yticks(range(len(labels[span])), labels[span], size=_POINTS)
        names = [factors[j] for j in own]
        axes.set_xticks(range(len(own)), names, size=_POINTS, rotation=0 if upright else 90)
        x += left + w
    figure.suptitle(_heading(table), y=1 - 0.1 / height, size=10)
    return np.array([figure.axes])


def _shade(axes: Axes, values: Array, breaks: Array) -> None:
    n_rows, n_columns = values.shape
    edges = np.arange(n_columns + 1) - 0.5, np.arange(n_rows + 1) - 0.5
    axes.pcolormesh(*edges, values, cmap="RdBu", vmin=-1.15, vmax=1.15)
    for i, j in np.argwhere(np.isfinite(values)):
        text = f"{values[i, j]:z.2f}".replace("0.", ".").replace("-", "\N{MINUS SIGN}")
        colour = "white" if abs(values[i, j]) > 0.65 else "black"
        axes.text(
            j + 0.4,
            int(i),
            text,
            ha="right",
            va="center_baseline",
            size=_POINTS - 0.5,
            color=colour,
        )
    axes.vlines(edges[0][1:-1], -0.5, n_rows - 0.5, color="#e4e4e4", linewidth=0.4)
    rules = breaks[(breaks > 0) & (breaks < n_rows)] - 0.5
    axes.hlines(rules, -0.5, n_columns - 0.5, color=GREY, linewidth=0.4)
    axes.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[["top", "bottom"]].set(visible=True, linewidth=0.7)
    axes.spines["left"].set_visible(False)
