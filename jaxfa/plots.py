"""Plots of results. Each returns its matplotlib axes; those with one panel also take `ax=`."""

from jaxfa.report.choice_plots import scree, vss
from jaxfa.report.diagram import path_diagram
from jaxfa.report.estimate_plots import bootstrap, loadings, scores
from jaxfa.report.matrix_plots import correlations, residuals
from jaxfa.report.moderation_plot import moderation
from jaxfa.report.study_plot import study

__all__ = [
    "bootstrap",
    "correlations",
    "loadings",
    "moderation",
    "path_diagram",
    "residuals",
    "scores",
    "scree",
    "study",
    "vss",
]
