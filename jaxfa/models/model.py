"""What the bootstrap and simulations need of a model, and the steps that all fitting shares."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.core import moments as sums
from jaxfa.core.status import Status, is_refused
from jaxfa.data import diagnose
from jaxfa.data.columns import coding_of
from jaxfa.data.design import SurveyDesign
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.meaning import Coding
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Source, Stored, StoredRows
from jaxfa.data.table import Levels, Table, as_table, positions_of
from jaxfa.data.weighted import admitted_with
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.models.estimator import Estimator, Guide, estimates_of, workload
from jaxfa.results.problems import warn_of_problems


class Data(NamedTuple):
    """One dataset or a batch, as a model reads it: rows, their moments, or both."""

    table: Table | None
    moments: Moments | None
    weights: Array | None = None  # see `StoredRows`

    @property
    def batch_shape(self) -> tuple[int, ...]:
        whole = self._whole
        return (whole.values if isinstance(whole, Table) else whole.cov).shape[:-2]

    @property
    def names(self) -> tuple[str, ...]:
        return self._whole.names

    @property
    def levels(self) -> Levels:
        return {} if self.table is None else self.table.levels

    @property
    def coding(self) -> Coding:
        coding: Coding = (self.table or self._whole).coding
        return coding

    @property
    def _whole(self) -> Moments | Table:
        whole = self.moments or self.table
        assert whole is not None
        return whole


class Model(abc.ABC):
    """The base of all models. A model describes an analysis, and holds no data.

    Every model has `fit`, and can be given to `bootstrap` and `monte_carlo`.
    """

    missing: str
    correlation: str = "pearson"

    @property
    def design(self) -> SurveyDesign:
        """The survey design, for a model that has the options `weights` and `cluster`."""
        return SurveyDesign(getattr(self, "weights", None), getattr(self, "cluster", None))

    @property
    def reduction(self) -> Reduction | None:
        """How rows become `Chunk.cov`; `None` if the estimator reads only the rows."""
        return Reduction(self.missing, self.correlation)

    @property
    def needs_rows(self) -> bool:
        """Whether the estimator reads `Chunk.rows`."""
        return self.reduction is None

    @abc.abstractmethod
    def estimator(self, names: tuple[str, ...], guide: Guide) -> Estimator:
        """A subclass returns here the object that fits datasets with these variables.

        It raises `InputError` if the model does not suit them. `guide` holds what is known
        beforehand, such as a solution to align to.
        """

    def with_errors(self, kind: str, n_variables: int) -> "Model":
        """A model whose fits have errors of this kind. Raises `InputError` if none does."""
        raise InputError(f"{type(self).__name__} has no analytic errors. Use bootstrap=.")

    def function(self, variables: int | Sequence[str]) -> Callable[..., NamedTuple]:
        """The fit of one dataset as a pure function, for use in `jit`, `vmap` and `grad`."""
        raise InputError(f"{type(self).__name__} has no form as a JAX function. EFA and SEM have.")

    def suited_to(self, data: object) -> "Model":
        """The model that these data call for, such as an ordinal one for ordered categoricals.

        `data` is whatever the user gave, `Moments` included. `prepared` calls this first.
        `coding_of(data)` and `Columns.is_ordered` tell which columns are ordered.
        """
        return self

    def changed(self, **options: object) -> "Model":
        """The same model with these options."""
        return dataclasses.replace(self, **options)  # type: ignore[type-var]

    def of_items(self, items: Sequence[str]) -> "Model":
        """The model that does the work, for one that cannot be stated until its items are known."""
        return self

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        """The columns that the model uses. Those `without` are no items, unless it names them."""
        return as_table(data, without)

    def moments(self, given: Moments) -> Moments:
        """The part of a user's matrices that the model uses."""
        return given

    def used_rows(self, table: Table) -> Array:
        read = ~np.isin(table.names, self.design.names)
        return sums.used_rows(~np.isnan(table.values)[..., read], self.missing != "listwise")

    def groups(self, table: Table) -> Array | None:
        """Codes of the groups whose sizes are fixed by design, so that resamples keep them."""
        return None

    def origin(self, n_rows: int, complete: bool) -> str:
        """What a printed result should say of its data; may be empty."""
        return (self.reduction or Reduction(self.missing)).origin(n_rows, complete)

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple["Model", Data]:
        """The model that suits a user's data, and the data as it reads them."""
        require_only_cases(given)
        model = self.suited_to(given)
        return model, model.data(given, execution, without)

    def data(self, given: object, execution: Execution, without: Sequence[str] = ()) -> Data:
        """Reads a user's data, and checks them for codes. Simulated data skip this."""
        if isinstance(given, Moments):
            self.design.require_rows()
            return Data(None, self.moments(given))
        table = admitted_with(self.design, self.table(given, without), coding_of(given))
        if self.design and table.values.ndim == 2:
            self._require_usable_design(table)
        return self.reduced(table, execution)

    def _require_usable_design(self, table: Table) -> None:
        used, groups = self.used_rows(table), self.groups(table)
        columns = table.values[:, positions_of(self.design.names, table.names)]
        self.design.require_usable(columns, used)
        for code, label in enumerate(() if groups is None else table.levels[table.names[-1]]):
            self.design.require_usable(columns, used & (groups == code), f" in the group {label!r}")

    def reduced(self, table: Table, execution: Execution) -> Data:
        if (reduction := self.reduction) is None:
            return Data(table, None)
        return Data(table, Moments.reduced(table, reduction, execution))

    @checks_keywords()
    def fit(self, data: object, **options: Unpack[ExecutionOptions]) -> Any:
        """Fit the model to one dataset, or to each dataset of a batch.

        Args:
            data: A pandas, Polars or Arrow table, a list of tables, an array `(..., n, p)` of raw
                data, or `Moments`.
        """
        execution = Execution(**options)
        model, sample = self.prepared(data, execution)
        fit = model.fit_data(sample, execution, Guide())
        warn_of_problems(fit.status)
        return fit

    def fit_data(self, data: Data, execution: Execution, guide: Guide) -> Any:
        """A batch gives refused datasets a status; a single dataset raises, naming the cause."""
        source, shape = self._source(data), data.batch_shape
        estimator = self.estimator(source.names, dataclasses.replace(guide, levels=data.levels))
        ids = np.arange(math.prod(shape))
        work = workload("Fitting", len(ids), estimator, source, self.effort)
        stored = execution.collect(
            lambda worker, span: estimates_of(estimator, worker, source, ids[span]),
            dataclasses.replace(work, single=not shape, leads_batch=guide.thorough),
        )
        # A fit need not hold on to the rows behind its matrices, unless its errors need them.
        if isinstance(source, Stored) and not self.design:
            source = Stored(source.moments)
        if data.table is not None and data.table.has_codes is not None:
            status = np.where(data.table.has_codes, Status.UNDECLARED_CODE, stored["status"])
            stored = stored | {"status": status.astype(np.int8)}
        fit = estimator.assemble(stored, source, ids.reshape(shape)).run_by(execution)
        fit = dataclasses.replace(fit, coding=data.coding)
        if not shape and is_refused(fit.status):
            raise InputError(self.explain(Status(int(fit.status)), data))
        return fit

    @property
    def effort(self) -> int:
        """About how many plain fits one dataset costs. Costly ones run in smaller chunks."""
        reduction = self.reduction
        return 1 if reduction is not None and reduction.from_sums else 50

    def explain(self, status: Status, data: Data) -> str:
        """Why one dataset was refused."""
        moments = data.moments
        assert moments is not None
        return diagnose.explain(status, moments.cov, moments.names, moments.n_obs)

    def _source(self, data: Data) -> Source:
        table, moments, weights = data
        values = None if table is None else table.values.reshape(-1, *table.values.shape[-2:])
        if moments is not None:
            return Stored(moments, values)
        assert table is not None and values is not None
        origin = self.origin(values.shape[1], complete=not np.isnan(values).any())
        return StoredRows(table.names, origin, values, weights)


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"model must be a jaxfa model such as EFA(2), not {type(model).__name__}.")
