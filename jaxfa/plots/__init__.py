"""Plots of results. Each returns its matplotlib axes; those with one panel also take `ax=`."""

from jaxfa.results.report.choice_plots import comparison_data, hull, scree, vss
from jaxfa.results.report.diagram import path_diagram
from jaxfa.results.report.estimate_plots import bootstrap, scores
from jaxfa.results.report.loading_plots import loadings
from jaxfa.results.report.matrix_plots import correlations, residuals
from jaxfa.results.report.moderation_plot import moderation
from jaxfa.results.report.planning_plots import fit_cutoffs, sample_size
from jaxfa.results.report.precision_plot import precision
from jaxfa.results.report.study_plot import study

__all__ = [
    "bootstrap",
    "comparison_data",
    "correlations",
    "fit_cutoffs",
    "hull",
    "loadings",
    "moderation",
    "path_diagram",
    "precision",
    "residuals",
    "sample_size",
    "scores",
    "scree",
    "study",
    "vss",
]
