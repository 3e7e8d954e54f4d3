"""Runs a user's function of each aligned fit and its row weights, on the device."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError, suggestion, user_code
from jaxfa.base.result import picklable
from jaxfa.core.namespace import T, Tensor
from jaxfa.core.runner import Shared
from jaxfa.core.scores import score_weights
from jaxfa.core.weights import ResamplingPlan, unit_weights
from jaxfa.data.moments import Moments
from jaxfa.data.source import Chunk, Source, Stored
from jaxfa.engine.execution import Execution
from jaxfa.engine.runners import ChunkRunner
from jaxfa.engine.worker import Worker
from jaxfa.experiments.resampling.source import Resamples
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing, numbered_cells

_FIELD = "statistic"
_FULL_SAMPLE = -1


def statistic_fields(found: Mapping[str, T]) -> dict[str, T]:
    return {name: part for name, part in found.items() if name.partition(".")[0] == _FIELD}


def listing_with(listing: Listing, statistic: Arrays) -> Listing:
    """The model's parameters, followed by the cells of one value of the statistic."""
    numbered = {name: numbered_cells(name, np.shape(part)) for name, part in statistic.items()}
    return Listing(listing | numbered)


def fields_of(value: object) -> dict[str, object]:
    """Name what a statistic returned: `statistic`, or `statistic.key` for each key of a dict."""
    if isinstance(value, Mapping):
        if not value:
            raise ValueError("the dict is empty")
        return {f"{_FIELD}.{name}": part for name, part in value.items()}
    if value is None:
        raise ValueError("the result is None")
    return {_FIELD: value}


def place_of(listing: Listing, label: str) -> tuple[str, int]:
    """A parameter's field, and its position in the flattened field."""
    for wanted in (label, "".join(str(label).split())):
        for field, cells in listing.items():
            if wanted in cells.labels:
                return field, int(cells.positions[cells.labels.index(wanted)])
    raise KeyError(f"There is no parameter {label!r}.{suggestion(label, listing.labels)}")


class TracedFit(SimpleNamespace):
    """What a statistic sees: the fit's parameter fields, and `cor`, `mean`, `sd` and `n_obs`."""

    def __getitem__(self, label: str) -> jax.Array:
        field, position = place_of(self._listing, label)
        return jnp.ravel(getattr(self, field))[position]

    def scores(self, rows: ArrayLike, method: str = "regression") -> jax.Array:
        """Scores of complete `(n, p)` rows, with this dataset's own weights, means and scales."""
        if self.mean is None or not hasattr(self, "uniquenesses"):
            raise InputError("Scores inside a statistic need an EFA of rows.")
        if self.correlation != "pearson" and method != "regression":
            raise InputError(
                f"After {self.correlation} correlations, a statistic has only regression scores."
            )
        return (jnp.asarray(rows) - self.mean) / self.sd @ score_weights(self, method)


# Compared by identity, so each call traces the function afresh and sees today's globals.
@dataclass(frozen=True, eq=False)
class Statistic:
    function: Callable[..., object]  # of a fit and the weights
    n_rows: int | None  # the length of the weights; None if there are none
    correlation: str
    listing: Listing  # the parameters that `fit[label]` finds

    sequential = True  # see `Worker.suiting`

    def __call__(
        self,
        fields: Mapping[str, jax.Array],
        moments: tuple[jax.Array | None, jax.Array | None, jax.Array],
        replicate: jax.Array | None,
        resampling: tuple[ResamplingPlan, jax.Array] | None,
    ) -> dict[str, jax.Array]:
        weights, (cov, mean, n_obs) = None, moments
        if resampling is not None and replicate is not None:
            plan, rows = resampling
            counts = unit_weights(replicate, plan, "int32")[plan.unit_of_row[: len(rows)]]
            weights = (
                jnp.zeros(self.n_rows).at[rows].set(jnp.where(replicate == _FULL_SAMPLE, 1, counts))
            )
        sd = None if cov is None else jnp.sqrt(jnp.diagonal(cov))
        fit = TracedFit(
            cor=None if cov is None or sd is None else cov / jnp.outer(sd, sd),
            mean=mean,
            sd=sd,
            n_obs=n_obs,
            correlation=self.correlation,
            _listing=self.listing,
        )
        vars(fit).update(fields)  # an `Analysis` may have a `mean` of its own
        with user_code(
            "statistic must be a JAX function that returns a number, an array or a dict of them"
        ):
            found = fields_of(self.function(fit, weights))
            return {name: jnp.asarray(part, float) for name, part in found.items()}

    def of_chunk(
        self,
        run: ChunkRunner,
        fields: Mapping[str, Tensor],
        chunk: Chunk,
        source: Source | None = None,
        ids: Array | None = None,
    ) -> dict[str, jax.Array]:
        """`source` and `ids` say which resamples these are, where there are weights."""
        resampling = replicates = None
        if self.n_rows is not None and isinstance(source, Resamples) and ids is not None:
            resampling = (source.shared(run.worker).plan, source.design.rows)
            replicates = ids.astype(np.int32)
        data = run.enter((fields, (chunk.cov, chunk.mean, chunk.n_obs), replicates))
        return run.map_compiled(self, *data, Shared(resampling), cells=64 * (self.n_rows or 1))

    def of_one(
        self, fit: Fit, moments: Moments | None, execution: Execution, source: Source | None = None
    ) -> Arrays:
        """The statistic of the full sample, where every row that is used has the weight 1."""

        def job(worker: Worker) -> Arrays:
            run, chunk = ChunkRunner(worker, 1), Chunk(None, np.ones(1), np.ones(1, bool))
            if moments is not None:
                chunk = Stored(moments).load(worker, np.zeros(1, int))
            chunk = chunk._replace(n_obs=np.array([fit.n_obs], float))
            fields = OrderedDict(fit[None].parameter_fields())
            found = run.fetch(self.of_chunk(run, fields, chunk, source, np.array([_FULL_SAMPLE])))
            return {name: np.array(part[0]) for name, part in found.items()}

        return execution.once(job, len(fit.source.names) ** 2)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"function": picklable(self.function)}
