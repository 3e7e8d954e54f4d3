"""Factor analysis in bulk: thousands of datasets at once, on a CPU or GPU."""

import importlib
from typing import TYPE_CHECKING

from jaxfa.base.version import __version__ as __version__

if TYPE_CHECKING:
    from jaxfa import core as core
    from jaxfa import datasets as datasets
    from jaxfa import plots as plots
    from jaxfa.base.errors import FitWarning as FitWarning
    from jaxfa.base.errors import InputError as InputError
    from jaxfa.core.rotation.options import Rotation as Rotation
    from jaxfa.core.status import Status as Status
    from jaxfa.data.declaring import declare as declare
    from jaxfa.data.files.keys import read_keys as read_keys
    from jaxfa.data.files.matrix import read_matrix as read_matrix
    from jaxfa.data.files.read import read_table as read_table
    from jaxfa.data.moments import Moments as Moments
    from jaxfa.experiments.planning.cutoffs import fit_cutoffs as fit_cutoffs
    from jaxfa.experiments.planning.sample_size import sample_size as sample_size
    from jaxfa.experiments.reliability import reliability as reliability
    from jaxfa.experiments.reliability import score_scales as score_scales
    from jaxfa.experiments.resampling.bootstrap import bootstrap as bootstrap
    from jaxfa.experiments.simulation.generator import Generator as Generator
    from jaxfa.experiments.simulation.monte_carlo import monte_carlo as monte_carlo
    from jaxfa.experiments.simulation.population import Population as Population
    from jaxfa.experiments.study.study import Study as Study
    from jaxfa.models.analysis import Analysis as Analysis
    from jaxfa.models.efa.model import EFA as EFA
    from jaxfa.models.mnlfa.model import MNLFA as MNLFA
    from jaxfa.models.mnlfa.screen import DIFScreen as DIFScreen
    from jaxfa.models.mnlfa.screen import dif_screen as dif_screen
    from jaxfa.models.reliability import Reliability as Reliability
    from jaxfa.models.retention.model import Retention as Retention
    from jaxfa.models.retention.model import choose_factors as choose_factors
    from jaxfa.models.rotate import rotate as rotate
    from jaxfa.models.scales import Scales as Scales
    from jaxfa.models.score_regression import ScoreRegression as ScoreRegression
    from jaxfa.models.sem.compare import compare as compare
    from jaxfa.models.sem.invariance import invariance as invariance
    from jaxfa.models.sem.model import SEM as SEM
    from jaxfa.models.sem.reliability import CompositeReliability as CompositeReliability
    from jaxfa.results.arranged import loading_table as loading_table
    from jaxfa.results.efa.fit import EFAFit as EFAFit
    from jaxfa.results.report.page import write_report as write_report
    from jaxfa.results.scoring.scorer import Scorer as Scorer
    from jaxfa.results.sem.fit import SEMFit as SEMFit

# Each name loads on first use, so a program pays only for the libraries that it needs.
_HOMES = {
    "Analysis": "models.analysis",
    "CompositeReliability": "models.sem.reliability",
    "DIFScreen": "models.mnlfa.screen",
    "EFA": "models.efa.model",
    "EFAFit": "results.efa.fit",
    "FitWarning": "base.errors",
    "Generator": "experiments.simulation.generator",
    "InputError": "base.errors",
    "MNLFA": "models.mnlfa.model",
    "Moments": "data.moments",
    "Population": "experiments.simulation.population",
    "Reliability": "models.reliability",
    "Retention": "models.retention.model",
    "Rotation": "core.rotation.options",
    "SEM": "models.sem.model",
    "SEMFit": "results.sem.fit",
    "Scales": "models.scales",
    "ScoreRegression": "models.score_regression",
    "Scorer": "results.scoring.scorer",
    "Status": "core.status",
    "Study": "experiments.study.study",
    "bootstrap": "experiments.resampling.bootstrap",
    "choose_factors": "models.retention.model",
    "compare": "models.sem.compare",
    "declare": "data.declaring",
    "dif_screen": "models.mnlfa.screen",
    "fit_cutoffs": "experiments.planning.cutoffs",
    "invariance": "models.sem.invariance",
    "loading_table": "results.arranged",
    "monte_carlo": "experiments.simulation.monte_carlo",
    "read_keys": "data.files.keys",
    "read_matrix": "data.files.matrix",
    "read_table": "data.files.read",
    "reliability": "experiments.reliability",
    "rotate": "models.rotate",
    "sample_size": "experiments.planning.sample_size",
    "score_scales": "experiments.reliability",
    "write_report": "results.report.page",
}
_MODULES = ("core", "datasets", "plots", "sklearn")
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return importlib.import_module(f"jaxfa.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxfa' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"jaxfa.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
