"""Heat maps of correlations and of residuals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.data.moments import Moments
from jaxfa.results.fit import CovarianceFit
from jaxfa.results.report.canvas import (
    MOST_LABELS,
    label_inches,
    one_panel,
    require_single,
    shortened,
    styled,
)

_MOST_NUMBERED = 14


def _clustered(cor: Array) -> Array:
    """An order with strongly related variables side by side, whatever their signs."""
    from scipy.cluster import hierarchy

    if len(cor) < 3:
        return np.arange(len(cor))
    distances = np.maximum(1 - np.abs(np.nan_to_num(cor[np.triu_indices(len(cor), 1)])), 0)
    tree = hierarchy.linkage(distances, "average", optimal_ordering=len(cor) <= MOST_LABELS)
    return hierarchy.leaves_list(tree)


def _heat_map(
    ax: Axes | None, matrix: Array, names: Sequence[str], limit: float, title: str
) -> Axes:
    p = len(matrix)
    labels = names if p <= MOST_LABELS else []
    points = 9 if p <= 30 else 7
    side = 0.42 * max(p, 7) if p <= _MOST_NUMBERED else float(np.clip(0.13 * len(labels), 6, 20))
    margin = label_inches(labels, points)
    upright = label_inches(labels, points) < side / p
    ax = one_panel(ax, side + margin + 1.2, side + 0.7 + margin * (not upright))
    image = ax.imshow(matrix, cmap="RdBu", vmin=-limit, vmax=limit, interpolation="none")
    ax.set_xticks(range(len(labels)), labels, size=points, rotation=0 if upright else 90)
    ax.set_yticks(range(len(labels)), labels, size=points)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title(title)
    ax.figure.colorbar(image, ax=ax, shrink=min(2.5 / side, 0.8)).outline.set_visible(False)
    for i, j in np.argwhere(np.isfinite(matrix)).tolist() if p <= _MOST_NUMBERED else ():
        colour = "white" if abs(matrix[i, j]) > 0.6 * limit else "black"
        text = f"{matrix[i, j]:z.2f}".replace("0.", ".")
        ax.text(j, i, text, ha="center", va="center", size=8, color=colour)
    return ax


@styled
def correlations(
    data: object,
    *,
    cluster: bool = True,
    missing: str = "listwise",
    correlation: str = "pearson",
    ax: Axes | None = None,
) -> Axes:
    """Draw the correlations of a table, an array or `Moments` as a heat map.

    Args:
        cluster: Put similar variables side by side, by average-linkage clustering of 1 - |r|.
        missing, correlation: As for `Moments.from_data`.
    """
    moments = data if isinstance(data, Moments) else Moments.from_data(data, missing, correlation)
    if moments.batch_shape:
        raise InputError("correlations draws one dataset, not a batch.")
    order = _clustered(moments.cor) if cluster else np.arange(len(moments.names))
    names = np.array(shortened(moments.names))[order].tolist()
    return _heat_map(ax, moments.cor[np.ix_(order, order)], names, 1, "Correlations")


@styled
def residuals(fit: CovarianceFit, *, ax: Axes | None = None) -> Axes:
    """Draw the observed less the implied correlations of an EFA or SEM as a heat map.

    With several groups, each cell shows its largest residual.
    """
    require_single(fit, CovarianceFit, "residuals", "a fit")
    p = len(fit.names)
    stack = fit.correlation_residuals.reshape(-1, p, p)
    matrix = np.take_along_axis(stack, np.abs(stack).argmax(axis=0)[None], axis=0)[0]
    np.fill_diagonal(matrix, np.nan)
    limit = np.nanmax(np.abs(matrix), initial=0.1)
    return _heat_map(ax, matrix, shortened(fit.names), limit, "Residual correlations")
