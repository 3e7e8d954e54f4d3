"""Parallel analysis: the eigenvalues that data without any factors would reach.

A seed stands for NumPy's draws, so these run on the host. The limits of normal data depend on the
shape alone, and so cost the same however many datasets are compared with them.
"""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.moments import used_rows
from jaxfa.core.numerics import lapack
from jaxfa.core.retention import factor_eigenvalues
from jaxfa.data.moments import to_correlations
from jaxfa.data.reduction import Reduction
from jaxfa.data.rows import Rows, spans
from jaxfa.data.table import default_names
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution
from jaxfa.engine.worker import Worker

EIGENVALUES = ("components", "factors")
NULLS = ("normal", "permuted")


def eigenvalues(cor: Array, kind: str) -> Array:
    """The eigenvalues of `(n, p, p)` correlations.

    For `"factors"`, the diagonal holds squared multiple correlations.
    """
    values = (
        factor_eigenvalues(cor, np.linalg.inv(cor))
        if kind == "factors"
        else lapack.eigenvalues(cor)
    )
    return np.asarray(values)


def _normal(p: int, n_obs: int, rng: np.random.Generator) -> Array:
    root = rng.standard_normal((p, p)) * np.tri(p, k=-1)
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_obs - 1 - np.arange(p))))
    return root @ root.T


def _permuted(centred: Array, rng: np.random.Generator) -> Array:
    shuffled = rng.permuted(centred, axis=1)
    return shuffled @ shuffled.T


def _permuted_in_place(columns: Array, rng: np.random.Generator) -> Array:
    """The rows themselves. Missing cells stay where they are, so each pair keeps its count."""
    shuffled = columns.copy()
    for column, present in zip(shuffled, ~np.isnan(columns), strict=True):
        column[present] = rng.permutation(column[present])
    return shuffled.T


@dataclass(frozen=True)
class Parallel:
    kind: str
    n_draws: int
    percentile: float
    seed: int

    def of_normal(self, p: int, n_obs: int, execution: Execution) -> Array:
        known = _known_limits(self, p, n_obs)
        with known.lock:  # the threads of a batch all ask at once
            if known.limits is None:
                known.limits = self._limits(
                    lambda _, streams: np.array([_normal(p, n_obs, rng) for rng in streams]),
                    p,
                    execution,
                )
            return known.limits

    def of_permuted(self, rows: Array, reduction: Reduction, execution: Execution) -> Array:
        rows = rows[used_rows(~np.isnan(rows), reduction.keeps_incomplete)]
        columns = np.ascontiguousarray((rows - np.nanmean(rows, axis=0)).T)
        plain = reduction.from_sums and not np.isnan(columns).any()
        names = default_names(len(columns))

        def draw(worker: Worker, streams: list[np.random.Generator]) -> Array:
            if plain:
                return np.array([_permuted(columns, rng) for rng in streams])
            parts = []
            for span in spans(len(streams), columns.size):
                tables = np.array([_permuted_in_place(columns, rng) for rng in streams[span]])
                parts.append(reduction(worker, Rows(span, tables), names)["cov"])
            return np.concatenate(parts)

        return self._limits(draw, len(columns), execution)

    def _limits(
        self,
        draw: Callable[[Worker, list[np.random.Generator]], Array],
        p: int,
        execution: Execution,
    ) -> Array:
        def job(worker: Worker, span: slice) -> Arrays:
            streams = [np.random.default_rng([self.seed, i]) for i in range(span.start, span.stop)]
            cor = to_correlations(draw(worker, streams))
            # Shuffling a few rows of coarse values can make columns equal, or a pair constant.
            usable = np.isfinite(cor).all(axis=(1, 2))
            if self.kind == "factors":
                usable &= np.linalg.slogdet(np.nan_to_num(cor)).sign > 0
            values = np.full(cor.shape[:2], np.nan)
            values[usable] = eigenvalues(cor[usable], self.kind)
            return {"values": values}

        values = execution.collect(job, Workload("Parallel analysis", self.n_draws, p * p))[
            "values"
        ]
        values = values[np.isfinite(values[:, 0])]
        return np.percentile(values, self.percentile, axis=0) if len(values) else np.full(p, np.nan)


@dataclass
class _Known:
    lock: threading.Lock = field(default_factory=threading.Lock)
    limits: Array | None = None


@functools.lru_cache(maxsize=4096)
def _known_limits(parallel: Parallel, p: int, n_obs: int) -> _Known:
    return _Known()
