"""`Analysis`: a user's function of the rows, as a model."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.base.errors import InputError, require_flag, user_code
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.own_code import MESSAGE_LENGTH, Raised, attempted
from jaxfa.base.result import picklable
from jaxfa.core.precision import float64
from jaxfa.core.status import Status
from jaxfa.data.moments import Moments
from jaxfa.data.rows import Rows
from jaxfa.data.source import Chunk, Source
from jaxfa.data.table import Levels, Table, as_table
from jaxfa.engine.execution import Execution
from jaxfa.engine.worker import Worker
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Data, Model
from jaxfa.results.analysis import AnalysisFit, Shapes

_EXPECTED = "An Analysis must be a function of the rows that returns a dict of numbers or arrays"
_EXPECTED_OF_JAX = f"{_EXPECTED}, written in JAX unless it has jit=False"


@checks_keywords()
@dataclass(frozen=True, eq=False)
class Analysis(Model):
    """Makes your own function a model, which can be fitted, bootstrapped and simulated.

    Args:
        f: A JAX function of the rows `(n, p)`, which have NaN where a value is missing. It returns
            a dict of numbers or arrays.
        jit: If false, `f` is ordinary Python and gets a pandas frame. A dataset on which it raises
            an exception gets the status `RAISED`.
    """

    f: Callable[..., object]
    jit: bool = True
    shapes: Shapes = field(default=(), init=False, repr=False)  # known once `f` has been tried

    missing = "pairwise"  # `f` sees incomplete rows too

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(f"{_EXPECTED}, not {self.f!r}.")
        require_flag("jit", self.jit)

    def __call__(self, rows: object) -> object:
        return self.f(rows)

    @property
    def reduction(self) -> None:
        return None

    def origin(self, n_rows: int, complete: bool) -> str:
        return ""

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        """All the columns. Those of a population include its covariates, despite `without`."""
        return as_table(data, () if isinstance(data, Table) else without)

    def moments(self, given: Moments) -> Moments:
        raise InputError("An Analysis needs the rows of data, not a matrix.")

    def called(self, rows: Array, names: Sequence[str]) -> Arrays:
        """Call the function on one dataset. Any exception is passed on."""
        import pandas as pd

        with float64():
            given = jnp.asarray(rows) if self.jit else pd.DataFrame(rows.copy(), None, list(names))
            return {name: np.asarray(part, float) for name, part in _keyed(self.f(given)).items()}

    def tried_on(self, datasets: Iterable[Array], names: Sequence[str]) -> "Analysis":
        """A copy that knows the result's keys and shapes, from the first dataset that works."""
        first: tuple[Array, Raised] | None = None
        for rows in datasets:
            if self.jit:
                with float64(), user_code(_EXPECTED_OF_JAX):
                    found = jax.eval_shape(_Traced(self.f), rows)
            elif isinstance(found := attempted(self.f, self.called, rows, names), Raised):
                first = first or (rows, found)
                continue
            tried = dataclasses.replace(self)
            vars(tried)["shapes"] = _shapes_of(found)
            return tried
        assert first is not None
        with user_code(_EXPECTED):
            self.called(first[0], names)  # for its traceback
        raise InputError(f"{_EXPECTED}, but it gave {first[1].message}")

    def fit_data(self, data: Data, execution: Execution, guide: Guide) -> AnalysisFit:
        assert data.table is not None
        values = data.table.values.astype(float, copy=False)
        tried = self.tried_on(values.reshape(-1, *values.shape[-2:]), data.names)
        return Model.fit_data(tried, data, execution, guide)

    def explain(self, status: Status, data: Data) -> str:
        return status.message

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "AnalysisEstimator":
        return AnalysisEstimator(self, names)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"f": picklable(self.f)}


def _keyed(value: object) -> dict[str, object]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if not hasattr(value, "items"):
        raise TypeError(f"the result is a {type(value).__name__}, not a dict")
    if not len(parts := {str(name): part for name, part in value.items()}):
        raise TypeError("the result is empty")
    return parts


def _shapes_of(found: Mapping[str, Array]) -> Shapes:
    return tuple((name, part.shape) for name, part in found.items())


# Compared by identity, so each run traces the function afresh and sees today's globals.
@dataclass(frozen=True, eq=False)
class _Traced:
    function: Callable[..., object]

    def __call__(self, rows: jax.Array, _: object = None) -> OrderedDict[str, jax.Array]:
        with user_code(_EXPECTED_OF_JAX):
            found = _keyed(self.function(rows))
            return OrderedDict((name, jnp.asarray(part, float)) for name, part in found.items())


class AnalysisEstimator:
    def __init__(self, model: Analysis, names: tuple[str, ...]) -> None:
        self.model, self.names, self._traced = model, names, _Traced(model.f)

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        assert chunk.rows is not None
        model, count = self.model, len(chunk.n_obs)
        found = {
            "values": np.full((count, sum(math.prod(shape) for _, shape in model.shapes)), np.nan),
            "status": np.zeros(count, np.int8),
            "n_obs": np.zeros(count, np.int64),
        }
        if not model.jit:
            found["message"] = np.zeros(count, f"S{MESSAGE_LENGTH}")
        for some in chunk.rows():
            for places, tables in _by_size(some):
                found["n_obs"][places] = tables.shape[1]
                empty = np.isnan(tables).all(axis=(1, 2))
                found["status"][places[empty]] = Status.NOT_FINITE
                if model.jit:
                    found["values"][places] = self._compiled(worker, tables)
                    continue
                for i, rows in zip(places[~empty], tables[~empty], strict=True):
                    if isinstance(values := attempted(model.f, self._plain, rows), Raised):
                        found["status"][i] = Status.RAISED
                        found["message"][i] = values.message.encode(errors="replace")
                    else:
                        found["values"][i] = values
        return found

    def _compiled(self, worker: Worker, tables: Array) -> Array:
        parts = worker.for_user_code().for_cells(tables[0].size).map_host(self._traced, tables)
        return np.hstack([part.reshape(len(tables), -1) for part in parts.values()])

    def _plain(self, rows: Array) -> Array:
        found, shapes = self.model.called(rows, self.names), dict(self.model.shapes)
        if (own := dict(_shapes_of(found))) != shapes:
            raise ValueError(f"the result has the keys and shapes {own}, and not {shapes}")
        return np.concatenate([found[name].ravel() for name in shapes])

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> AnalysisFit:
        stored = with_batch_shape(stored, ids.shape)
        return AnalysisFit(self.model, stored, source, ids, self.model.shapes)

    def __reduce__(self) -> tuple[object, ...]:
        return AnalysisEstimator, (self.model, self.names)


def _by_size(some: Rows) -> Iterator[tuple[Array, Array]]:
    """Group datasets of equal length, as their places in the chunk and their tables.

    In a resample, each row is repeated as often as it was drawn.
    """
    places = np.arange(some.span.start, some.span.stop)
    if some.weights is None:
        yield places, some.values
        return
    counts, (table,) = some.weights.astype(int), some.values
    sizes = counts.sum(axis=1)
    for size in np.unique(sizes):
        own = counts[sizes == size]
        drawn = np.repeat(np.tile(np.arange(len(table)), len(own)), own.ravel())
        yield places[sizes == size], table[drawn.reshape(len(own), size)]
