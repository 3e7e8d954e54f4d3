"""The moderated parameters of an MNLFA, as functions of a covariate."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_choice
from jaxfa.data.columns import name_list
from jaxfa.results.fit import Fit
from jaxfa.results.report import canvas

if TYPE_CHECKING:
    from jaxfa.results.mnlfa.fit import MNLFAFit


_COLOURS = canvas.BLUE, canvas.RED, "#1b7837", "#e08214", "#762a83", "#35978f", "#8c510a", "#de77ae"


def _settings(fit: "MNLFAFit", name: str, values: Array) -> tuple[Array, list[str] | None]:
    """Where to evaluate one covariate, and the labels of those places if they are categories."""
    distinct = np.unique(values)
    if name in fit.levels:
        return distinct, [str(fit.levels[name][int(code)]) for code in distinct]
    if len(distinct) <= 4:
        return distinct, [f"{value:g}" for value in distinct]
    return np.linspace(np.percentile(values, 1), np.percentile(values, 99), 60), None


def _draw(axes: Axes, places: Array, curves: Array, ticks: list[str] | None) -> None:
    """`curves` are `(3, lines, places)`. Lines differ in their dashes too, for print."""
    count, styles = curves.shape[1], zip(_COLOURS, itertools.cycle(["-", "--", "-.", ":"]))
    for i, ((value, low, high), (colour, dashes)) in enumerate(
        zip(curves.swapaxes(0, 1), styles, strict=False)
    ):
        x = places + (0.08 * np.ptp(places) / len(places) * (i - (count - 1) / 2) if ticks else 0)
        axes.plot(
            x, value, marker="o" if ticks else "", markersize=4, color=colour, linestyle=dashes
        )
        if ticks:
            axes.vlines(x, low, high, color=colour, linewidth=1)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.17, linewidth=0)
    axes.margins(x=0.2 if ticks else 0)
    axes.tick_params(labelsize=8)
    if ticks:
        axes.set_xticks(places, canvas.shortened(ticks, 12))


@canvas.styled
def moderation(
    fit: Fit,
    across: str | None = None,
    parameters: Sequence[str] | None = None,
    level: float | None = 0.95,
) -> Array:
    """Draw how the parameters of an MNLFA change across a covariate, with a panel for each.

    A second covariate with few values gives separate lines, and the others are held at their
    medians.

    Args:
        across: The covariate on the horizontal axis. The default is the first continuous one.
        parameters: The parameters to draw. The default is the first 24 that are moderated.
        level: The level of the pointwise bands, which come from the delta method. `None` leaves
            them out.
    """
    from jaxfa.results.mnlfa.curves import moderated_curves
    from jaxfa.results.mnlfa.fit import MNLFAFit

    canvas.require_single(fit, MNLFAFit, "moderation", "the fit of an MNLFA")
    assert isinstance(fit, MNLFAFit)
    names = fit.model.covariates
    rows = fit.covariate_values()
    if all(one.moderator is None for one in fit.free_parameters):
        raise InputError("Nothing is moderated in this model.")
    settings = {
        name: _settings(fit, name, column) for name, column in zip(names, rows.T, strict=True)
    }
    across = across or min(names, key=lambda name: settings[name][1] is not None)
    require_choice("across", across, names)
    by = next(
        (name for name in names if name != across and 0 < len(settings[name][1] or ()) <= 8), None
    )
    places, ticks = settings[across]
    grid = np.tile(np.percentile(rows, 50, axis=0, method="nearest"), (len(places), 1))
    grid[:, names.index(across)] = places
    grids = np.tile(grid, (len(settings[by][0]) if by else 1, 1, 1))
    if by:
        grids[..., names.index(by)] = settings[by][0][:, None]
    curves = moderated_curves(fit, grids, level)
    chosen = (
        list(curves)[: canvas.MOST_PANELS]
        if parameters is None
        else name_list("parameters", parameters)
    )
    for label in chosen:
        require_choice("A moderated parameter", label, list(curves))
    panels = canvas.panels(len(chosen), (2.7, 2.0), (1.2 if by else 0.3, 0.4))
    for axes, label, title in zip(panels.flat, chosen, canvas.shortened(chosen, 34), strict=False):
        _draw(axes, places, curves[label], ticks)
        axes.set_title(title)
    figure = panels.flat[0].figure
    figure.supxlabel(canvas.shortened([across])[0], size=10)
    if level is not None and all(np.isfinite(curves[label]).all() for label in chosen):
        figure.suptitle(f"Estimates with {100 * level:g}% intervals", size=10)
    if by:
        figure.legend(
            panels.flat[0].lines,
            canvas.shortened(settings[by][1] or (), 16),
            title=canvas.shortened([by], 16)[0],
            loc="outside right center",
        )
    return panels
