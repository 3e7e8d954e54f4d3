"""The power curve of `sample_size`, and the distributions behind `fit_cutoffs`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.results.parameters import normal_quantile
from jaxfa.results.planning.cutoffs import FitCutoffs
from jaxfa.results.planning.power import RequiredSample
from jaxfa.results.report.canvas import BLUE, GREY, RED, one_panel, panels, shortened, styled


def _require_result(result: object, kind: type, name: str) -> None:
    if not isinstance(result, kind):
        raise InputError(f"This plot takes the result of {name}, not a {type(result).__name__}.")


@styled
def sample_size(result: RequiredSample, *, ax: Axes | None = None) -> Axes:
    """Draw the power curve with 95% Monte Carlo limits, and mark the N that reaches the target."""
    _require_result(result, RequiredSample, "sample_size")
    ax, points = one_panel(ax, 6, 3.8), result.points
    reach = normal_quantile(0.95) * points["power_mcse"]
    ax.errorbar(points["n_obs"], points["power"], reach, marker="o", markersize=3, color=BLUE)
    ax.axhline(result.power, color=GREY, linewidth=0.8)
    ax.axvspan(*result.interval, color=RED, alpha=0.15, linewidth=0)
    ax.axvline(result.n_obs, color=RED, linewidth=0.8)
    (name,) = shortened([result.parameter])
    title = f"{name}: a power of {result.power:g} needs N = {result.n_obs:,}"
    ax.set(xlabel="Sample size", ylabel="Power", ylim=(0, 1.02), title=title)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


@styled
def fit_cutoffs(result: FitCutoffs) -> Array:
    """Draw each index under the right model and each wrong one, with its cutoff and your value."""
    _require_result(result, FitCutoffs, "fit_cutoffs")
    n_levels, n_indices = len(result.omitted) - 1, len(result.replicates)
    grid = panels(n_levels * n_indices, (3.1, 1.9), (0.3, 0.7), n_indices, sharex="col")  # type: ignore[arg-type]
    for column, (name, values) in zip(grid.T, result.replicates.items(), strict=True):
        ends = np.nanquantile(values, [0.001, 0.999])
        edges = np.histogram_bin_edges(ends, 60)
        for level, ax in enumerate(column, 1):
            for own, colour, label in ((0, BLUE, "model is right"), (level, RED, "misspecified")):
                counts = np.histogram(values[own][np.isfinite(values[own])], edges)[0]
                ax.stairs(
                    counts / counts.max(initial=1),
                    edges,
                    fill=True,
                    color=colour,
                    alpha=0.5,
                    label=label,
                )
            cutoff = result.by_index[name][level].cutoff
            ax.axvline(cutoff, color="black", linestyle="--", linewidth=1, label="cutoff")
            ax.axvline(result.observed[name], color="black", linewidth=1.5, label="this fit")
            shown = "no cutoff" if np.isnan(cutoff) else f"{cutoff:.3f}"
            ax.set(title=f"Level {level}: {shown}", yticks=[])
            ax.locator_params(axis="x", nbins=5)
            ax.spines["left"].set_visible(False)
        column[-1].set_xlabel(result.index_names[name].upper().replace("_", " "))
    handles, labels = grid[0, 0].get_legend_handles_labels()
    grid[0, 0].figure.legend(handles, labels, loc="outside upper center", ncols=4)
    return grid
