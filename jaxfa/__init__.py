"""Factor analysis in bulk: thousands of datasets at once, on a CPU or GPU."""

from jaxfa.data.moments import Moments
from jaxfa.efa.fit import EFAFit
from jaxfa.efa.model import EFA
from jaxfa.engine.status import Status
from jaxfa.errors import FitWarning, InputError
from jaxfa.resampling.bootstrap import bootstrap
from jaxfa.simulation.population import Population
from jaxfa.rotation.options import Rotation
from jaxfa.rotation.rotate import rotate
