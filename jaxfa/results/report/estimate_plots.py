"""Plots of bootstrap replicates and of scores."""

import textwrap
from collections.abc import Sequence

import numpy as np

from jaxfa.base.arrays import Array, real_array
from jaxfa.base.errors import InputError, suggestion
from jaxfa.base.limits import MAX_FACTORS
from jaxfa.base.result import factor_names
from jaxfa.data.table import as_table, is_frame
from jaxfa.results.report import canvas
from jaxfa.results.report.canvas import BLUE, RED, shortened, styled
from jaxfa.results.report.protocols import Resampled

_DEFAULT_PANELS = 9


def _histograms(columns: Sequence[Array], titles: Sequence[str]) -> Array:
    grid = canvas.panels(len(titles), (2.9, 2.1))
    for axes, values, title in zip(grid.flat, columns, titles, strict=False):
        finite = values[np.isfinite(values)]
        bins = int(np.clip(np.sqrt(len(finite)), 10, 50))
        constant = len(finite) and np.ptp(finite) < 1e-9
        axes.hist(
            finite,
            bins,
            range=(finite[0] - 0.5, finite[0] + 0.5) if constant else None,
            color=BLUE,
            alpha=0.6,
        )
        axes.set_title(title)
        axes.locator_params(axis="x", nbins=5)
    return grid


@styled
def scores(scores: object) -> Array:
    """Draw a histogram of each column of a frame or array of factor scores."""
    if is_frame(scores):
        table = as_table(scores)
        values, names = table.values, table.names
    else:
        values = real_array("scores", scores)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or not values.size:
            raise InputError(f"scores must have rows and columns, not the shape {values.shape}.")
        names = factor_names(values.shape[1])
    if len(names) > MAX_FACTORS:
        raise InputError(f"scores draws at most {MAX_FACTORS} columns, not {len(names):,}.")
    grid = _histograms(list(values.T), shortened(names, 30))
    grid.flat[0].figure.suptitle("Factor scores")
    return grid


@styled
def bootstrap(
    boot: Resampled,
    parameters: Sequence[str] | str | None = None,
    level: float = 0.95,
    method: str = "percentile",
) -> Array:
    """Draw a histogram of each parameter's replicates, with its estimate and interval.

    Args:
        parameters: Their names, as in `boot.to_frame()`. The default is the nine with the largest
            standard errors.
        level, method: As for `Bootstrap.interval`.
    """
    if not isinstance(boot, Resampled):
        raise InputError(f"This plot takes the result of bootstrap, not a {type(boot).__name__}.")
    table = boot.to_frame(level, method)
    labels = table["parameter"].to_list()
    if parameters is None:
        chosen = np.sort(np.argsort(-table["se"].to_numpy())[:_DEFAULT_PANELS]).tolist()
    else:
        wanted = [parameters] if isinstance(parameters, str) else list(parameters)
        if unknown := [name for name in wanted if name not in labels]:
            raise InputError(
                f"There is no parameter {unknown[0]!r}.{suggestion(unknown[0], labels)}"
            )
        if not 0 < len(wanted) <= canvas.MOST_PANELS:
            raise InputError(f"Name 1 to {canvas.MOST_PANELS} parameters, not {len(wanted)}.")
        chosen = [labels.index(name) for name in wanted]
    titles = [textwrap.fill(title, 34) for title in shortened([labels[i] for i in chosen], 90)]
    grid = _histograms(list(boot.replicate_rows()[:, chosen].T), titles)
    for axes, row in zip(grid.flat, table.iloc[chosen].itertuples(), strict=False):
        axes.axvline(row.estimate, color="black")
        for limit in (row.lower, row.upper):
            axes.axvline(limit, color=RED, linestyle="--", linewidth=1)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    axes.figure.suptitle(f"Resamples, the estimate, and its {100 * level:g}% interval")
    return grid
