"""Factor analysis in bulk: thousands of datasets at once, on a CPU or GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfa.version import __version__ as __version__

if TYPE_CHECKING:
    from jaxfa import datasets as datasets
    from jaxfa import plots as plots
    from jaxfa.data.files.matrix import read_matrix as read_matrix
    from jaxfa.data.files.read import read_table as read_table
    from jaxfa.data.moments import Moments as Moments
    from jaxfa.efa.fit import EFAFit as EFAFit
    from jaxfa.efa.model import EFA as EFA
    from jaxfa.engine.status import Status as Status
    from jaxfa.errors import FitWarning as FitWarning
    from jaxfa.errors import InputError as InputError
    from jaxfa.explore.reliability import Reliability as Reliability
    from jaxfa.explore.reliability import reliability as reliability
    from jaxfa.explore.retention import Retention as Retention
    from jaxfa.explore.retention import choose_factors as choose_factors
    from jaxfa.mnlfa.model import MNLFA as MNLFA
    from jaxfa.mnlfa.screen import DIFScreen as DIFScreen
    from jaxfa.mnlfa.screen import dif_screen as dif_screen
    from jaxfa.report.page import write_report as write_report
    from jaxfa.resampling.bootstrap import bootstrap as bootstrap
    from jaxfa.rotation.options import Rotation as Rotation
    from jaxfa.rotation.rotate import rotate as rotate
    from jaxfa.score_regression.model import ScoreRegression as ScoreRegression
    from jaxfa.scoring.scorer import Scorer as Scorer
    from jaxfa.sem.compare import compare as compare
    from jaxfa.sem.fit import SEMFit as SEMFit
    from jaxfa.sem.model import SEM as SEM
    from jaxfa.simulation.monte_carlo import monte_carlo as monte_carlo
    from jaxfa.simulation.population import Population as Population
    from jaxfa.study.study import Study as Study

# Each name loads on first use, so a program pays only for the libraries that it needs.
_HOMES = {
    "DIFScreen": "mnlfa.screen",
    "EFA": "efa.model",
    "EFAFit": "efa.fit",
    "FitWarning": "errors",
    "InputError": "errors",
    "MNLFA": "mnlfa.model",
    "Moments": "data.moments",
    "Population": "simulation.population",
    "Reliability": "explore.reliability",
    "Retention": "explore.retention",
    "Rotation": "rotation.options",
    "SEM": "sem.model",
    "SEMFit": "sem.fit",
    "ScoreRegression": "score_regression.model",
    "Scorer": "scoring.scorer",
    "Status": "engine.status",
    "Study": "study.study",
    "bootstrap": "resampling.bootstrap",
    "choose_factors": "explore.retention",
    "compare": "sem.compare",
    "dif_screen": "mnlfa.screen",
    "monte_carlo": "simulation.monte_carlo",
    "read_matrix": "data.files.matrix",
    "read_table": "data.files.read",
    "reliability": "explore.reliability",
    "rotate": "rotation.rotate",
    "write_report": "report.page",
}
_MODULES = ("datasets", "plots", "sklearn")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jaxfa.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxfa' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"jaxfa.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
