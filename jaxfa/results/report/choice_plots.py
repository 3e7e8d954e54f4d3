"""Plots for choosing the number of factors."""

import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxfa.base.arrays import Array
from jaxfa.base.choices import RULES
from jaxfa.base.display import counted
from jaxfa.base.errors import InputError
from jaxfa.results.choice import FactorChoice
from jaxfa.results.report.canvas import BLUE, GREY, RED, one_panel, require_single, styled

_WANTED = "the result of choose_factors"
_LEAST_SHOWN = 25


@styled
def scree(choice: FactorChoice, *, ax: Axes | None = None) -> Axes:
    """Draw a scree plot of the leading eigenvalues, with the limits of parallel analysis."""
    require_single(choice, FactorChoice, "scree", _WANTED)
    ax = one_panel(ax, 6, 3.8)
    kept = choice.suggested.get("parallel")
    values = choice.eigenvalues if kept is None else choice.parallel_observed
    values = values[: max(_LEAST_SHOWN, 2 * (kept or 0))]
    places = np.arange(1, len(values) + 1)
    ax.plot(places, values, "o-", color=BLUE, markerfacecolor="white", label="data")
    if kept is None:
        ax.axhline(1, color=GREY, linewidth=0.8)
    else:
        label = f"noise, percentile {choice.model.percentile:g}"
        ax.plot(places, choice.parallel_limits[: len(values)], "--", color=RED, label=label)
        ax.plot(places[:kept], values[:kept], "o", color=BLUE)
        ax.set_title(f"Parallel analysis keeps {counted(int(kept), 'factor')}")
        ax.legend()
    kind = "components" if kept is None else choice.model.eigenvalues
    ax.set(xlabel="Number", ylabel=f"Eigenvalue of {kind}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


@styled
def vss(choice: FactorChoice, *, ax: Axes | None = None) -> Axes:
    """Draw very simple structure at complexity 1 and 2 by the number of factors, with its peaks."""
    require_single(choice, FactorChoice, "vss", _WANTED)
    if np.isnan(choice.vss1).all():
        raise InputError("There is no VSS to draw: include 'vss1' in the rules.")
    ax = one_panel(ax, 6, 3.8)
    counts = np.arange(1, len(choice.vss1) + 1)
    for complexity, values, colour, marker in (
        (1, choice.vss1, BLUE, "o"),
        (2, choice.vss2, RED, "s"),
    ):
        if np.isfinite(values).any():
            draw = functools.partial(ax.plot, color=colour, marker=marker)
            draw(counts, values, markerfacecolor="white", label=f"complexity {complexity}")
            draw(np.nanargmax(values) + 1, np.nanmax(values))
    ax.set(xlabel="Factors", ylabel="Fit", title="Very simple structure")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend()
    return ax


@styled
def hull(choice: FactorChoice, *, ax: Axes | None = None) -> Axes:
    """Draw the Hull method's measure of fit by the number of factors, and mark its elbow."""
    require_single(choice, FactorChoice, "hull", _WANTED)
    values = np.append(1 - choice.kmo, choice.caf)
    ax = _chosen_among(choice, "hull", np.arange(len(values)), values, ax)
    ax.set_ylabel("Common part accounted for")
    return ax


@styled
def comparison_data(choice: FactorChoice, *, ax: Axes | None = None) -> Axes:
    """Draw how far the eigenvalues lie from those of data with each number of factors."""
    require_single(choice, FactorChoice, "comparison_data", _WANTED)
    values = choice.comparison_error
    ax = _chosen_among(choice, "comparison_data", 1 + np.arange(len(values)), values, ax)
    ax.set(ylabel="Error of the eigenvalues (RMS)", ylim=(0, None))
    return ax


def _chosen_among(
    choice: FactorChoice, rule: str, counts: Array, values: Array, ax: Axes | None
) -> Axes:
    if (kept := choice.suggested.get(rule)) is None:
        raise InputError(f"There is nothing to draw without a suggestion from the rule {rule!r}.")
    ax = one_panel(ax, 6, 3.8)
    ax.plot(counts, values, "o-", color=BLUE, markerfacecolor="white")
    ax.plot(kept, values[counts == kept], "o", color=BLUE)
    ax.set(xlabel="Factors", title=f"{RULES[rule]}: {counted(int(kept), 'factor')}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
