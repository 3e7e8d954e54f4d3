"""What the bootstrap and simulations need of a model, and the steps that all fitting shares."""

import abc
import math
from dataclasses import dataclass
from typing import Any, Protocol, Unpack

import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.data import diagnose
from jaxfa.data.moments import Moments, as_moments
from jaxfa.data.source import Chunk, Source, Stored
from jaxfa.data.table import Table, as_table
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.engine.status import Status, is_refused, warn_of_problems
from jaxfa.engine.worker import Worker
from jaxfa.errors import InputError
from jaxfa.fit import Fit


@dataclass(frozen=True)
class Guide:
    """How the datasets of a batch relate to a fit that is already known."""

    reference: Any = None  # the fit to align factors to
    resampled: bool = False  # the datasets are resamples of the reference's, and may start from it
    procrustes: bool = False  # rotate to the reference, instead of by the model's criterion
    thorough: bool = False  # this fit will be a reference, so search even if one start seems enough


class Estimator(Protocol):
    """A model made ready for some variables."""

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        """Arrays with a row for each dataset, `status` among them."""

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> Fit:
        """The fit of the datasets `ids`, whose shape becomes the batch's."""


class Model(abc.ABC):
    """A frozen description of an analysis, which any source of datasets can run."""

    missing: str
    correlation: str

    @property
    def needs_rows(self) -> bool:
        """Whether the estimator reads `Chunk.rows`."""
        return False

    @abc.abstractmethod
    def estimator(self, names: tuple[str, ...], guide: Guide) -> Estimator:
        """Raises `InputError` if the model does not suit these variables."""

    @abc.abstractmethod
    def truth(self, population: Any, n_obs: int, execution: Execution) -> tuple[Any, Arrays]:
        """What the model estimates in a population, as a fit; and the generating values."""

    def require_standard_errors(self, n_variables: int) -> None:
        """Raises `InputError` unless the model's fits have `errors_from`."""
        raise InputError(f"{type(self).__name__} has no analytic errors. Use bootstrap=.")

    def fit(self, data: Any, **options: Unpack[ExecutionOptions]) -> Any:
        """Fit a table, an array `(..., n, p)` of raw data, or `Moments`."""
        execution = Execution(**options)
        table = None if isinstance(data, Moments) else as_table(data)
        moments = as_moments(table or data, self.missing, **options)
        fit = self.fit_moments(moments, table, execution, Guide())
        warn_of_problems(fit.status)
        return fit

    def fit_moments(
        self, moments: Moments, table: Table | None, execution: Execution, guide: Guide
    ) -> Any:
        """A batch gives refused datasets a status; a single dataset raises, naming the cause."""
        estimator, count = self.estimator(moments.names, guide), math.prod(moments.batch_shape)
        values = None if table is None else table.values.reshape(count, *table.values.shape[-2:])
        source, ids = Stored(moments, values), np.arange(count)
        stored = execution.collect(
            lambda worker, span: estimator.estimate(worker, source.load(worker, ids[span])),
            count,
            len(moments.names) ** 2,
            "Fitting",
        )
        fit = estimator.assemble(stored, Stored(moments), ids.reshape(moments.batch_shape))
        if not moments.batch_shape and is_refused(fit.status):
            raise InputError(
                diagnose.explain(Status(fit.status), moments.cov, moments.names, moments.n_obs)
            )
        return fit

    def fit_population(self, population: Any, n_obs: int, execution: Execution) -> Any:
        moments = Moments(population.cov, n_obs, names=population.names)
        fit = self.fit_moments(moments, None, execution, Guide(thorough=True))
        if not fit.converged:
            raise InputError(
                f"The model has no solution in this population: {Status(fit.status).message}."
            )
        return fit


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"model must be a jaxfa model such as EFA(2), not {type(model).__name__}.")
