"""Factor analysis in bulk: thousands of datasets at once, on a CPU or GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfa.data.moments import Moments
from jaxfa.efa.fit import EFAFit
from jaxfa.efa.model import EFA
from jaxfa.engine.status import Status
from jaxfa.errors import FitWarning, InputError
from jaxfa.resampling.bootstrap import bootstrap
from jaxfa.rotation.options import Rotation
from jaxfa.rotation.rotate import rotate
from jaxfa.scoring.scorer import Scorer
from jaxfa.scoring.weights import score_weights
from jaxfa.simulation.monte_carlo import monte_carlo
from jaxfa.simulation.population import Population
from jaxfa.version import __version__

if TYPE_CHECKING:
    from jaxfa.data.files.matrix import read_matrix
    from jaxfa.data.files.read import read_table
    from jaxfa.study.study import Study

__all__ = [
    "EFA", "EFAFit", "FitWarning", "InputError", "Moments", "Population", "Rotation", "Scorer",
    "Status", "Study", "__version__", "bootstrap", "monte_carlo", "read_matrix", "read_table",
    "rotate", "score_weights",
]  # fmt: skip

# These bring in libraries that are slow to import, so they load on first use.
_LAZY = {
    "Study": "jaxfa.study.study",
    "read_matrix": "jaxfa.data.files.matrix",
    "read_table": "jaxfa.data.files.read",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return importlib.import_module("jaxfa.sklearn")
    if name not in _LAZY:
        raise AttributeError(f"module 'jaxfa' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
