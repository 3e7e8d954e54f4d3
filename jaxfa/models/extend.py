"""The public names that a new kind of model is built from. docs/architecture.md has an example."""

from jaxfa.core.screen import screen
from jaxfa.core.summaries import Readout
from jaxfa.models.estimator import CoreEstimator, entered
from jaxfa.models.model import Model
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, all_cells

__all__ = ["CoreEstimator", "Fit", "Listing", "Model", "Readout", "all_cells", "entered", "screen"]
