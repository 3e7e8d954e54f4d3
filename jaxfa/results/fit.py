"""What the fits of all models share: stored arrays with batch axes, indexing, and the status."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from jaxfa.base.arrays import Array, Arrays, joined, with_batch_shape
from jaxfa.base.display import Blocks
from jaxfa.base.errors import InputError
from jaxfa.base.result import Result, plain
from jaxfa.core.status import Status, is_converged
from jaxfa.data.answers import Answers, answers_of
from jaxfa.data.meaning import Coding, Label
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk, Source, Stored, map_chunks
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Span
from jaxfa.engine.worker import Worker
from jaxfa.results.parameters import Cells, Listing, WaldErrors, parameter_frame, parameter_grid
from jaxfa.results.problems import as_status, describe_problems

if TYPE_CHECKING:
    import pandas as pd

_Fields = TypeVar("_Fields", bound=NamedTuple)
Selection = int | np.integer | slice | EllipsisType | Sequence[int] | Array | None


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Result):
    """What the fits of all models have in common.

    The fit of a batch holds many datasets. Each of its fields has the batch axes first, and
    `fits[i]` or any other NumPy index selects from them. What is not stored is computed on demand.

    Attributes:
        model: The model that was fitted.
        names: The names of the variables.
        n_obs: The number of rows used, or NaN for a matrix that was given without it.
        status: How the fit ended, as a `Status`. A batch has an array of their numbers.
        converged: Whether the status is `CONVERGED` or `EMPTY_FACTORS`.
    """

    model: Any
    stored: Arrays
    source: Source
    ids: Array  # each dataset's number in `source`
    # Where the fit ran, and so where its lazy fields do.
    execution: Execution = dataclasses.field(default=Execution(), kw_only=True)
    # How the user's columns became numbers. `Columns(data, fit.coding)` reads new data likewise.
    coding: Coding = dataclasses.field(default_factory=dict, kw_only=True)
    # Whether `indices` has the limits of RMSEA, which cost more than a fit.
    rmsea_limits: bool = dataclasses.field(default=True, kw_only=True)

    def run_by(self, execution: Execution) -> Self:
        lazy = dataclasses.replace(execution, progress=execution.progress and None)
        return dataclasses.replace(self, execution=lazy)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"execution": self.execution.portable()}

    def __len__(self) -> int:
        if not self.ids.ndim:
            raise TypeError("A single fit has no length.")
        return len(self.ids)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Selection | tuple[Selection, ...]) -> Self:
        """Some datasets of a batch, by any NumPy index over the batch axes."""
        if not self.ids.ndim and index is not None:
            raise TypeError("A single fit cannot be indexed.")
        index = index if isinstance(index, tuple) else (index,)
        source, ids = self.source.narrowed(np.asarray(self.ids[index]))
        chosen = {
            name: np.asarray(part[(*index, *[slice(None)] * (part.ndim - self.ids.ndim))])
            for name, part in self.stored.items()
        }
        return dataclasses.replace(self, stored=chosen, source=source, ids=ids)

    def flattened(self) -> Self:
        """The same fits along one batch axis."""
        flat = {
            name: part.reshape(self.ids.size, *part.shape[self.ids.ndim :])
            for name, part in self.stored.items()
        }
        return dataclasses.replace(self, stored=flat, ids=self.ids.ravel())

    def subset(self, index: Selection) -> Self:
        """As `fits[index]` on the first axis, but sharing the source instead of copying from it."""
        chosen = {name: np.asarray(part[index]) for name, part in self.stored.items()}
        return dataclasses.replace(self, stored=chosen, ids=np.asarray(self.ids[index]))

    def _stored_as(self, kind: type[_Fields]) -> _Fields:
        return kind._make(map(self.stored.get, kind._fields))

    def _field(self, name: str) -> Array:
        return self.stored[name][()]

    @property
    def names(self) -> tuple[str, ...]:
        return self.source.names

    @property
    def status(self) -> Status | Array:
        return as_status(self.stored["status"])

    @property
    def converged(self) -> Array:
        return is_converged(self.stored["status"])

    @property
    def n_obs(self) -> Array:
        """The rows used; NaN if the moments did not say."""
        return self._field("n_obs")

    @property
    @abc.abstractmethod
    def listing(self) -> Listing:
        """The labels of `parameter_fields`, as the rows of a table."""

    @abc.abstractmethod
    def parameter_fields(self) -> Arrays:
        """The arrays, by name, that a bootstrap or a simulation summarises."""

    @abc.abstractmethod
    def heading(self) -> str:
        """The lines that are printed above the fit's tables."""

    def _estimates(self) -> Arrays:
        return {"estimate": self.listing.flatten(self.parameter_fields())}

    def to_frame(self) -> "pd.DataFrame":
        return parameter_frame(self.listing, self._estimates())

    def to_dict(self) -> dict[str, object]:
        about = {name: getattr(self, name) for name in ("names", "n_obs", "status")}
        return plain(about | self.parameter_fields())

    def blocks(self) -> Blocks:
        table = parameter_grid(self.listing, self._estimates())
        return [self.heading(), table, *describe_problems(self.stored["status"])]

    def flags(self) -> Arrays:
        """Doubts about converged fits, which bootstraps and simulations count."""
        return {}

    def events(self, level: float) -> Arrays:
        """Indicators and scores that a simulation averages; NaN where one is undefined."""
        return self.flags()

    def null_moments(self, kind: str) -> list[tuple[Array | None, Array]]:
        """For each group, the means and covariances of a sample in which the fitted model holds."""
        raise InputError(f"A {kind} bootstrap does not apply to {type(self.model).__name__}.")

    def describe_data(self) -> str:
        """A line with the numbers of variables and rows, for a heading."""
        rows = "sample size not given"
        if np.size(self.n_obs) and np.isfinite(self.n_obs).all():
            least = int(np.min(self.n_obs))
            most = int(np.max(self.n_obs))
            rows = f"{least:,} rows" if least == most else f"{least:,} to {most:,} rows"
        origin = f" ({self.source.origin})" if self.source.origin else ""
        return f"{len(self.names)} variables, {rows}{origin}"

    @property
    def moments(self) -> Moments:
        """The covariances that were fitted, made again from their source."""
        found = self.from_inputs(lambda chunk, _: {"cov": chunk.cov, "testable": chunk.testable})
        n_obs = self.n_obs if np.isfinite(self.n_obs).all() else None
        return Moments(
            found["cov"],
            n_obs,
            names=self.names,
            testable=found["testable"],
            origin=self.source.origin,
            coding=self.coding,
            reduction=self._reduction,
            answers=self.answers,
        )

    @property
    def _reduction(self) -> Reduction:
        if isinstance(self.source, Stored):
            return self.source.moments.reduction
        return self.model.reduction or Reduction()

    @property
    def answers(self) -> Answers | None:
        """How the answers relate to what was fitted; `None` if that is their own covariances."""
        source, reduction, ids = self.source, self._reduction, self.ids.ravel()
        if isinstance(source, Stored):
            return source.moments.answers and source.moments.take(self.ids).answers
        if reduction.correlation == "pearson" or not len(ids):
            return None

        def job(worker: Worker, span: slice) -> Arrays:
            rows = source.load(worker, ids[span]).rows
            assert rows is not None
            return joined([answers_of(some, reduction) for some in rows()])

        work = Workload("Reading rows", len(ids), len(self.names) ** 2, self.model.effort)
        return Answers.among(with_batch_shape(self.execution.collect(job, work), self.ids.shape))

    def require_single(self, what: str) -> None:
        if self.ids.ndim:
            raise InputError(f"{what} takes one fit. Choose one from the batch, as in fits[0].")

    def require_unchanged(self, chunk: Chunk, span: Span) -> None:
        if chunk.checksum is not None:
            then = self.stored["checksum"].ravel()[span]
            if not np.allclose(chunk.checksum, then, rtol=1e-10, atol=0, equal_nan=True):
                raise InputError(
                    "The stack of matrices has changed since it was fitted, and a stack this "
                    "large is not copied. Fit a copy of it."
                )

    def from_inputs(self, function: Callable[[Chunk, slice], Arrays]) -> Arrays:
        """`map_chunks` over the datasets that were fitted."""

        def checked(chunk: Chunk, span: slice) -> Arrays:
            self.require_unchanged(chunk, span)
            return function(chunk, span)

        return map_chunks(checked, self.source, self.ids, self.execution)


class VectorFit(Fit):
    """A fit whose parameters are one labelled vector."""

    @property
    @abc.abstractmethod
    def labels(self) -> list[str]: ...

    @property
    @abc.abstractmethod
    def estimates(self) -> Array: ...

    @property
    @abc.abstractmethod
    def se(self) -> Array: ...

    @property
    def listing(self) -> Listing:
        return Listing(estimates=Cells.of(self.labels))

    def parameter_fields(self) -> Arrays:
        return {"estimates": self.estimates}

    def wald_errors(self) -> WaldErrors:
        return WaldErrors({"estimates": self.se}, self)


class Path(NamedTuple):
    """An arrow of a path diagram. Nodes are numbered: the factors, then the observed variables."""

    source: int
    target: int
    value: float  # standardised
    directed: bool = True


class CovarianceFit(Fit):
    """The fit of a model that implies the covariances of its variables."""

    @property
    def n_starts(self) -> Array:
        """The starts that the search used."""
        return self._field("n_starts")

    @property
    def n_optima(self) -> Array:
        """The distinct optima that those starts reached."""
        return self._field("n_optima")

    @property
    @abc.abstractmethod
    def factor_names(self) -> tuple[str, ...]: ...

    @property
    @abc.abstractmethod
    def correlation_residuals(self) -> Array: ...

    @abc.abstractmethod
    def paths(self, cut: float | None, group: Label | None) -> list[Path]: ...


def about(chunk: Chunk) -> Arrays:
    """What every fit stores of its datasets."""
    guard = {} if chunk.checksum is None else {"checksum": chunk.checksum}
    return {"n_obs": chunk.n_obs, "testable": chunk.testable, **guard}


def not_definite(kind: str) -> InputError:
    return InputError(
        f"A {kind} bootstrap needs a model whose implied matrix is positive definite."
    )


def rejected(p_value: Array, level: float) -> Array:
    return np.where(np.isnan(p_value), np.nan, p_value < 1 - level)
