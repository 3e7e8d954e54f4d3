"""One self-contained HTML file for a result: its tables, then its plots."""

import base64
import functools
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Unpack

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from jaxfa.base.arrays import Array
from jaxfa.base.choices import IntervalOptions
from jaxfa.base.display import Blocks, as_html, escaped, printable
from jaxfa.base.errors import InputError
from jaxfa.base.result import Result
from jaxfa.base.version import __version__
from jaxfa.core.status import is_refused
from jaxfa.data.files.writing import FileName, write_text
from jaxfa.results.arranged import Arranged, has_loadings, with_loadings
from jaxfa.results.choice import FactorChoice
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.efa.standard_errors import StandardErrors
from jaxfa.results.fit import CovarianceFit, Fit
from jaxfa.results.loadings import Arrangement
from jaxfa.results.planning.cutoffs import FitCutoffs
from jaxfa.results.planning.power import RequiredSample
from jaxfa.results.report import (
    choice_plots,
    diagram,
    estimate_plots,
    loading_plots,
    matrix_plots,
    moderation_plot,
    planning_plots,
)
from jaxfa.results.report.canvas import off_screen
from jaxfa.results.report.protocols import Resampled, Studied

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62em;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid #ddd }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 1.2em 0;
  font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 0.15em 0.7em; text-align: right }
thead th { border-bottom: 1px solid #222 }
tbody th { font-weight: normal }
tbody tr:nth-child(even) { background: #f4f6f8 }
img { display: block; max-width: 100%; margin: 1.5em 0 }
footer { margin-top: 3em; color: #666; font-size: 85% }
"""
_Plots = dict[str, Callable[[], Axes | Array]]


def _image(description: str, draw: Callable[[], Axes | Array]) -> str:
    """A plot as an SVG inside an `<img>`, where it can neither run nor load anything."""
    content = io.BytesIO()
    with off_screen(), mpl.rc_context({"svg.hashsalt": "jaxfa"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still show such names
        np.ravel(np.asarray(draw()))[0].figure.savefig(
            content, format="svg", metadata={"Date": None}
        )
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escaped(description)}" src="data:image/svg+xml;base64,{encoded}">'


def _fit_plots(
    fit: Fit, result: Result, data: object, arrangement: Arrangement, interval: IntervalOptions
) -> _Plots:
    figures: _Plots = {}
    if fit.ids.ndim or is_refused(fit.status):
        return figures
    if isinstance(fit, FactorChoice):
        figures["Scree plot"] = lambda: choice_plots.scree(fit)
        if np.isfinite(fit.vss1).any():
            figures["Very simple structure"] = lambda: choice_plots.vss(fit)
        if fit.suggested.get("hull") is not None:
            figures["Hull method"] = lambda: choice_plots.hull(fit)
        if fit.suggested.get("comparison_data") is not None:
            figures["Comparison data"] = lambda: choice_plots.comparison_data(fit)
    sort, cut = arrangement.sort, arrangement.cut
    if has_loadings(fit):
        shown = result if isinstance(result, Resampled | StandardErrors) else fit
        figures["Loadings"] = lambda: loading_plots.loadings(shown, sort=sort, cut=cut, **interval)
    if isinstance(fit, CovarianceFit):
        if len(fit.names) + len(fit.factor_names) <= diagram.MOST_NODES:
            figures["Path diagram"] = lambda: diagram.path_diagram(fit, cut or None)
        figures["Residual correlations"] = lambda: matrix_plots.residuals(fit)
    if any(one.moderator for one in getattr(fit, "free_parameters", ())):
        figures["Moderated parameters"] = lambda: moderation_plot.moderation(fit)
    if isinstance(fit, EFAFit | FactorChoice):
        figures["Correlations"] = lambda: matrix_plots.correlations(fit.moments)
    if isinstance(fit, EFAFit) and data is not None:
        figures["Factor scores"] = lambda: estimate_plots.scores(fit.scores(data))
    return figures


def _sections(
    result: Result, data: object, arrangement: Arrangement, interval: IntervalOptions
) -> Iterator[tuple[str, Blocks, _Plots]]:
    if isinstance(result, Studied):
        figures: _Plots = {name: functools.partial(result.plot, name) for name in result.plotted}
        yield "Conditions", result.blocks(), figures
        yield "Parameters", result.parameter_blocks(), {}
        return
    fit = result.fit if isinstance(result, Resampled | StandardErrors) else result
    figures = _fit_plots(fit, result, data, arrangement, interval) if isinstance(fit, Fit) else {}
    if isinstance(result, RequiredSample):
        figures["Power curve"] = functools.partial(planning_plots.sample_size, result)
    if isinstance(result, FitCutoffs):
        figures["Simulated fit indices"] = functools.partial(planning_plots.fit_cutoffs, result)
    yield "Results", Arranged(fit, arrangement).blocks(), figures
    if isinstance(result, Resampled):
        draw = functools.partial(estimate_plots.bootstrap, result, **interval)
        yield "Uncertainty", result.report(**interval), {"Bootstrap distributions": draw}
    elif isinstance(result, StandardErrors):
        report: Callable[..., Blocks] = result.report
        yield "Uncertainty", report(**interval), {}


def write_report(
    result: Result,
    path: FileName,
    *,
    title: str = "jaxfa report",
    data: object = None,
    sort: bool = False,
    cut: float = 0,
    **interval: Unpack[IntervalOptions],
) -> None:
    """Write any result's tables and plots to one HTML file, which needs no network or script.

    Args:
        data: The rows that an EFA was fitted to, which add histograms of their scores.
        sort, cut: Arrange the tables and plots of loadings, as in `loading_table`.
        interval: The `level` and `method` of the intervals of a bootstrap or of standard errors.
    """
    if not isinstance(result, Result):
        raise InputError(f"write_report takes a jaxfa result, not a {type(result).__name__}.")
    if interval and not isinstance(result, Resampled | StandardErrors):
        raise InputError(f"{min(interval)} applies only to a bootstrap or standard errors.")
    if arrangement := Arrangement(sort, cut):
        with_loadings(result)
    heading = escaped(printable(str(title)))
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f"<title>{heading}</title><style>{_STYLE}</style></head><body><h1>{heading}</h1>",
    ]
    for name, blocks, figures in _sections(result, data, arrangement, interval):
        parts += [f"<h2>{name}</h2>", as_html(blocks), *(_image(*item) for item in figures.items())]
    write_text(path, "\n".join([*parts, f"<footer>jaxfa {__version__}</footer></body></html>\n"]))
