"""A statistic that reads more than the estimates: tests, errors, rows, or several models' fits.

What it reads is found once, and is then made for a whole chunk at a time. A JAX function is
compiled over the chunk, and any other is called for each replication.
"""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.base.arrays import Array, Arrays, diagonal
from jaxfa.base.errors import InputError, suggestion, user_code
from jaxfa.base.own_code import MESSAGE_LENGTH, Raised, attempted
from jaxfa.base.result import picklable
from jaxfa.core.precision import float64
from jaxfa.data.moments import to_correlations
from jaxfa.data.table import positions_of
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Nested
from jaxfa.engine.worker import Worker
from jaxfa.experiments.simulation.measures import indices_of, with_limits
from jaxfa.experiments.simulation.source import Samples
from jaxfa.experiments.statistic import TracedFit, fields_of, place_of
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing

ALONE = ""  # the name of a simulation's only model
_EXPECTED = "statistic must be a function of the fit that returns a number, an array or a dict"
_ROW_CELLS = 2**21  # held at once by one thread
# The attributes that a sample's fit has, and a population's lacks.
_OF_SAMPLES = set("rows data chi_square p_value index se se_of vcov n_obs method".split())

Path = tuple[str, ...]  # an attribute, and a name within it
_Reader = Callable[[str, Path], object]  # from a model's name


class _Columns:
    """What a statistic may read of a batch of fits. Each array is made when first asked for."""

    def __init__(self, fits: Fit, listing: Listing) -> None:
        self.fits, self.listing = with_limits(fits, False), listing
        self._made: dict[Path, object] = {}

    def __getitem__(self, path: Path) -> object:
        if path not in self._made:
            self._made[path] = self._make(*path)
        return self._made[path]

    def _make(self, kind: str, name: str = "") -> object:
        fits = self.fits
        if kind == "parameter":
            field, position = place_of(self.listing, name)
            return self._fields[field].reshape(len(fits), -1)[:, position]
        if kind == "se_of":
            field, position = place_of(fits.listing, name)
            return self._errors[field].reshape(len(fits), -1)[:, position]
        if kind == "index_names":
            return tuple(indices_of(with_limits(fits.subset(slice(1)), True)))
        if kind == "index":
            found = self._with_limits if name.startswith("rmsea_ci") else self._indices
            if name not in found:
                raise KeyError(f"There is no index {name!r}.{suggestion(name, found)}")
            return found[name]
        if kind in ("rows", "columns"):
            return self._of_samples(kind)
        if kind in self._fields:
            return self._fields[kind]
        if kind in ("cor", "mean", "sd"):
            return self._moments.get(kind)
        if kind == "se" and not hasattr(fits, "se"):
            return fits.listing.flatten(self._errors)
        found = getattr(fits.model if kind == "correlation" else fits, kind)
        return np.full(len(fits), found) if isinstance(found, int | float) else found

    def _of_samples(self, kind: str) -> object:
        source = self.fits.source
        assert isinstance(source, Samples)
        columns = source.columns
        return (
            columns if kind == "columns" else self.drawn[..., positions_of(source.names, columns)]
        )

    @functools.cached_property
    def drawn(self) -> Array:
        """Every column of the samples."""
        source = self.fits.source
        assert isinstance(source, Samples)
        return self.fits.execution.once(
            lambda worker: np.vstack(
                [one.values for one in source.raw_rows(worker, self.fits.ids)]
            ),
            len(source.names) ** 2,
        )

    @functools.cached_property
    def _fields(self) -> Arrays:
        return self.fits.parameter_fields()

    @functools.cached_property
    def _errors(self) -> Mapping[str, Array]:
        errors = getattr(self.fits, "wald_errors", None) or getattr(self.fits, "standard_errors")  # noqa: B009
        return errors().fields

    @functools.cached_property
    def _indices(self) -> Arrays:
        return indices_of(self.fits)

    @functools.cached_property
    def _with_limits(self) -> Arrays:
        return indices_of(with_limits(self.fits, True))

    @functools.cached_property
    def _moments(self) -> Arrays:
        if self.fits.model.reduction is None:
            return {}
        found = self.fits.from_inputs(lambda chunk, _: {"cov": chunk.cov, "mean": chunk.mean})
        cov = found.pop("cov")
        return found | {"cor": to_correlations(cov), "sd": np.sqrt(diagonal(cov))}


class _Indices(Mapping[str, object]):
    def __init__(self, read: Callable[[Path], object]) -> None:
        self._read = read

    def __getitem__(self, name: str) -> object:
        return self._read(("index", name))

    def __iter__(self) -> Iterator[str]:
        names = self._read(("index_names",))
        assert isinstance(names, tuple)
        return iter(names)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class SeenFit(TracedFit):
    """What a statistic sees of one replication: any attribute that the model's fit has."""

    def __init__(self, read: Callable[[Path], object]) -> None:
        self._read, self.indices = read, _Indices(read)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._read((name,))

    def __getitem__(self, name: str) -> jax.Array:
        return self._read(("parameter", name))  # type: ignore[return-value]

    def se_of(self, name: str) -> object:
        return self._read(("se_of", name))


@dataclass(frozen=True, eq=False)
class _Call:
    """Calls the statistic. It is compared by identity, so each simulation traces it afresh."""

    function: Callable[..., object]
    models: tuple[str, ...]
    constants: Mapping[Path, object]  # what it reads that is no array, such as names

    def of(self, read: _Reader) -> dict[str, object]:
        fits = {name: SeenFit(functools.partial(read, name)) for name in self.models}
        return fields_of(self.function(fits.get(ALONE, fits)))

    def traced(self, read: _Reader) -> OrderedDict[str, jax.Array]:
        return OrderedDict((name, jnp.asarray(one, float)) for name, one in self.of(read).items())

    def __call__(
        self, data: tuple[jax.Array, Mapping[Path, jax.Array]], _: object
    ) -> OrderedDict[str, jax.Array]:
        known = {**self.constants, **data[1]}
        return self.traced(lambda model, path: known[model, *path])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"function": picklable(self.function)}


class _Unmade(BaseException):
    """Interrupts a trace that reads an array which has yet to be computed outside it."""


class Evaluated(NamedTuple):
    fields: Arrays  # NaN where a fit failed or the function raised
    messages: Array | None  # of exceptions, where the function is ordinary Python


class WholeFitStatistic:
    def __init__(
        self,
        function: Callable[..., object],
        fits: Mapping[str, Fit],
        listings: Mapping[str, Listing],
    ) -> None:
        """`fits` are of the first few replications, on which the function is tried."""
        self._listings, self._kinds, arrays = listings, set[str](), dict[Path, Array]()
        constants: dict[Path, object] = {}
        self._call, columns = _Call(function, tuple(fits), constants), self._columns(fits)

        def read(i: jax.Array, model: str, path: Path) -> object:
            if (key := (model, *path)) in arrays:
                return jnp.asarray(arrays[key])[i]
            if key not in constants:
                raise _Unmade(key)
            return constants[key]

        def trace() -> Mapping[str, jax.ShapeDtypeStruct]:
            while True:
                try:
                    return jax.eval_shape(
                        lambda i: self._call.traced(functools.partial(read, i)), 0
                    )
                except _Unmade as unmade:
                    (key,) = unmade.args
                self._kinds.add(key[1])
                if callable(made := columns[key[0]][key[1:]]):
                    raise TypeError(f"{key[1]} is ordinary Python")
                if isinstance(made, np.ndarray):
                    arrays[key] = made
                else:
                    constants[key] = made

        with float64():
            found: Mapping[str, jax.ShapeDtypeStruct | Array] | Raised = attempted(function, trace)
        self._arrays = list(arrays)
        self.is_compiled = not isinstance(found, Raised)
        if isinstance(found, Raised):
            found = self._first_result(columns)
        self.shapes = {name: part.shape for name, part in found.items()}

    def _columns(self, fits: Mapping[str, Fit]) -> dict[str, _Columns]:
        return {name: _Columns(own, self._listings[name]) for name, own in fits.items()}

    def _first_result(self, columns: Mapping[str, _Columns]) -> Arrays:
        usable = np.flatnonzero(_all_converged(columns))
        for i in usable:
            if not isinstance(
                found := attempted(self._call.function, self._of_one, columns, i), Raised
            ):
                return found
        with user_code(_EXPECTED):
            return self._of_one(columns, int(usable[0]) if len(usable) else 0)

    def _of_one(self, columns: Mapping[str, _Columns], i: int) -> Arrays:
        def read(model: str, path: Path) -> object:
            self._kinds.add(path[0])
            own = columns[model]
            if path == ("data",):
                import pandas as pd

                return pd.DataFrame(own.drawn[i], columns=own["columns",], copy=True)  # type: ignore[call-overload]
            if callable(found := own[path]):
                self._kinds.add("method")
                return getattr(with_limits(own.fits.subset(i), True), path[0])
            return found[i].copy() if isinstance(found, np.ndarray) else found

        with float64():
            return {name: np.asarray(part, float) for name, part in self._call.of(read).items()}

    def replay(self, fits: Mapping[str, Fit]) -> Arrays:
        """Evaluate a batch of one fit. Any exception is passed on."""
        return self._of_one(self._columns(fits), 0)

    def limit(self, fits: Mapping[str, Fit], execution: Execution) -> Arrays:
        """The value for the population's fits, or NaN if it reads what only a sample has."""
        if self._kinds & _OF_SAMPLES:
            return self._blank()
        try:
            found = self({name: fit[None] for name, fit in fits.items()}, execution).fields
        except InputError:
            return self._blank()
        return {name: part[0] for name, part in found.items()}

    def _blank(self, *batch: int) -> Arrays:
        return {name: np.full((*batch, *shape), np.nan) for name, shape in self.shapes.items()}

    def __call__(self, fits: Mapping[str, Fit], execution: Execution) -> Evaluated:
        def job(worker: Worker, span: slice) -> Arrays:
            here = Nested(worker=worker)
            columns = self._columns(
                {name: own.subset(span).run_by(here) for name, own in fits.items()}
            )
            return self._compiled(worker, columns) if self.is_compiled else self._plain(columns)

        first = next(iter(fits.values()))
        work = Workload("Statistic", len(first), len(first.source.names) ** 2)
        if isinstance(first.source, Samples) and ("rows" in self._kinds or not self.is_compiled):
            cells = first.source.n_obs * len(first.source.columns)
            work = replace(work, most_at_once=lambda _: max(_ROW_CELLS // cells, 1))
        found = execution.collect(job, work)
        return Evaluated({name: found[name] for name in self.shapes}, found.get("message"))

    def _compiled(self, worker: Worker, columns: Mapping[str, _Columns]) -> Arrays:
        good = _all_converged(columns)
        arrays = {path: np.asarray(columns[path[0]][path[1:]]) for path in self._arrays}
        cells = 1 + sum(part[0].size for part in arrays.values())
        narrow = worker.for_user_code().for_cells(cells)
        if worker.on_cpu:
            narrow = narrow.resized(max(narrow.capacity, min(2**16 // cells, 512)), 1)
        found = narrow.map_host(self._call, (good, arrays))
        for part in found.values():
            part[~good] = np.nan
        return dict(found)

    def _plain(self, columns: Mapping[str, _Columns]) -> Arrays:
        good = _all_converged(columns)
        fields, messages = self._blank(len(good)), np.zeros(len(good), f"S{MESSAGE_LENGTH}")

        def store(i: int) -> None:
            found = self._of_one(columns, i)
            if (own := {name: part.shape for name, part in found.items()}) != self.shapes:
                raise ValueError(f"the result has the shapes {own}, and not {self.shapes}")
            for name, part in found.items():
                fields[name][i] = part

        for i in np.flatnonzero(good):
            if isinstance(raised := attempted(self._call.function, store, i), Raised):
                messages[i] = raised.message.encode(errors="replace")
        return fields | {"message": messages}


def _all_converged(columns: Mapping[str, _Columns]) -> Array:
    return np.logical_and.reduce([own.fits.converged for own in columns.values()])
