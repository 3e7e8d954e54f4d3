"""Runs a user's function of each aligned fit and its row weights, on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.data.moments import Moments
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.worker import Worker, fetch
from jaxfa.errors import InputError
from jaxfa.model import Fit
from jaxfa.resampling.source import Resamples
from jaxfa.resampling.weights import unit_weights
from jaxfa.results import picklable

_FULL_SAMPLE = -1


# Compared by identity, so each bootstrap traces the function afresh and sees today's globals.
@dataclass(frozen=True, eq=False)
class Statistic:
    function: Callable[[Any, Any], Any]
    moments: Moments  # of the full sample
    n_rows: int | None  # None where resamples have no rows

    def __call__(self, data: tuple[jax.Array, Arrays, jax.Array, Any, jax.Array], shared: Any) -> Any:
        replicate, fields, cov, shift, n_obs = data
        scale = np.sqrt(self.moments.cov.diagonal())
        spread = jnp.sqrt(jnp.diagonal(cov))
        weights = mean = None
        if shared is not None:
            plan, rows = shared
            counts = unit_weights(replicate, plan)[plan.unit_of_row[: len(rows)]]
            weights = jnp.zeros(self.n_rows).at[rows].set(jnp.where(replicate == _FULL_SAMPLE, 1, counts))
            mean = self.moments.mean + shift * scale
        fit = SimpleNamespace(
            **fields, cor=cov / jnp.outer(spread, spread), mean=mean, sd=spread * scale, n_obs=n_obs
        )
        try:
            value = self.function(fit, weights)
            named = value if isinstance(value, dict) else {None: value}
            return {
                "statistic" if name is None else f"statistic.{name}": jnp.asarray(part, float)
                for name, part in named.items()
            }
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise InputError(
                "statistic must be a JAX function of (fit, weights) that returns a number, an array "
                f"or a dict of them, but it gave {cause}"
            ) from error

    def of_chunk(self, worker: Worker, fits: Fit, source: Source, ids: Array, chunk: Chunk) -> Arrays:
        shared = None
        if isinstance(source, Resamples):
            shared = source.shared(worker)[0], source.design.rows
        fields = {name: worker.put(part) for name, part in fits.parameter_fields().items()}
        data = worker.put(ids.astype(np.int32)), fields, chunk.cov, chunk.mean, worker.put(chunk.n_obs)
        # One at a time: that bounds memory, and batched LAPACK calls in users' code could deadlock.
        lanes = 1 if worker.device.platform == "cpu" else max(2**24 // (self.n_rows or 1) // 64, 1)
        return fetch(worker.map(self, data, len(ids), shared, lanes), len(ids))

    def of_full_sample(self, worker: Worker, fit: Fit, source: Source) -> Arrays:
        shift = worker.put(np.zeros((1, len(source.names)))) if self.n_rows else None
        chunk = Chunk(worker.put(self.moments.cor[None]), np.array([self.moments.n_obs]), np.ones(1, bool), shift)
        found = self.of_chunk(worker, fit[None], source, np.array([_FULL_SAMPLE]), chunk)
        return {name: part[0] for name, part in found.items()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"function": picklable(self.function)}
