"""What the bootstrap and simulations need of a model, and the steps that all fitting shares."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.data import diagnose
from jaxfa.data.moments import Moments
from jaxfa.data.source import Chunk, Source, Stored
from jaxfa.engine.execution import Execution
from jaxfa.engine.status import Status, is_refused
from jaxfa.engine.worker import Worker
from jaxfa.errors import InputError
from jaxfa.parameters import Listing


class Fit(Protocol):
    """One fit or a batch. Arrays have the batch axes first."""

    @property
    def status(self) -> Any: ...

    @property
    def converged(self) -> Array: ...

    @property
    def improper(self) -> Array:
        """Whether the solution is a Heywood case."""

    @property
    def congruence(self) -> Array:
        """`(..., k)`: how well each factor matches the reference that it was aligned to."""

    @property
    def discrepancy(self) -> Array: ...

    @property
    def p_value(self) -> Array: ...

    @property
    def n_optima(self) -> Array: ...

    @property
    def implied(self) -> Array:
        """The covariance matrix that the estimates imply."""

    @property
    def listing(self) -> Listing: ...

    def parameter_fields(self) -> Arrays: ...

    def errors_from(self, kind: str, rows: Array | None, execution: Execution) -> Any:
        """`Parameters` of standard errors, with an `interval(level)`."""

    def subset(self, index: Any) -> Self: ...

    def heading(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    def __getitem__(self, index: Any) -> Self: ...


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

    def assemble(self, estimates: Arrays, source: Source, ids: Array) -> Fit:
        """The fit of the datasets `ids`, whose shape becomes the batch's."""


class Model(Protocol):
    @property
    def missing(self) -> str: ...

    def estimator(self, names: tuple[str, ...], guide: Guide) -> Estimator:
        """Raises `InputError` if the model does not suit these variables."""

    def require_standard_errors(self, n_variables: int) -> None:
        """Raises `InputError` if the model's fits have no `errors_from`."""

    def match(self, fit: Any, population: Any) -> tuple[Fit, Arrays]:
        """A fit to a population, with factors in its order, and the generating values."""


def require_model(model: object) -> None:
    if isinstance(model, type) or not hasattr(model, "estimator"):
        raise InputError(f"model must be a jaxfa model such as EFA(2), not {type(model).__name__}.")


def fit_source(
    estimator: Estimator, source: Source, ids: Array, execution: Execution, label: str
) -> Fit:
    flat = ids.ravel()
    estimates = execution.collect(
        lambda worker, span: estimator.estimate(worker, source.load(worker, flat[span])),
        len(flat),
        len(source.names) ** 2,
        label,
    )
    return estimator.assemble(estimates, source, ids)


def fit_moments(model: Model, moments: Moments, execution: Execution, guide: Guide) -> Fit:
    """A batch gives refused datasets a status; a single dataset raises, naming the cause."""
    ids = np.arange(np.prod(moments.batch_shape, dtype=int)).reshape(moments.batch_shape)
    fit = fit_source(
        model.estimator(moments.names, guide), Stored(moments), ids, execution, "Fitting"
    )
    if not moments.batch_shape and is_refused(fit.status):
        raise InputError(
            diagnose.explain(Status(fit.status), moments.cov, moments.names, moments.n_obs)
        )
    return fit
