"""Samples from a population as a source of datasets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxfa.arrays import Array
from jaxfa.data.moments import stack_moments
from jaxfa.data.source import Chunk, Drawn
from jaxfa.data.wishart import Wishart
from jaxfa.engine.worker import Worker, fetch
from jaxfa.simulation.population import Population
from jaxfa.simulation.rows import Generator, Recipe, draw_rows, rows_given

_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Samples(Drawn):
    """Replicate `i` is the same dataset whether its matrix or its rows are asked for."""

    population: Population
    n_obs: int
    seed: Array
    missing: str
    generator: Generator | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.population.names

    @property
    def origin(self) -> str:
        return (
            f"{self.missing} deletion from {self.n_obs:,} rows"
            if self.population.missing_rate
            else ""
        )

    @property
    def _wishart(self) -> Wishart | None:
        if self.generator is not None or not self.population.is_complete_normal:
            return None
        return Wishart(self.population.cov, self.n_obs, self.seed, self.names)

    def load(self, worker: Worker, ids: Array) -> Chunk:
        if wishart := self._wishart:
            return wishart.load(worker, ids)
        parts = [
            stack_moments(rows, self.missing == "pairwise") for _, rows in self.rows(worker, ids)
        ]
        cov, n_obs, testable = (
            np.concatenate([part[name] for part in parts]) for name in ("cov", "n_obs", "testable")
        )
        return Chunk(cov, n_obs.astype(np.int64), testable)

    def rows(self, worker: Worker, ids: Array) -> Iterator[tuple[slice, Array]]:
        """Raw data `(datasets, n, p)` for successive spans of `ids`, a few megabytes at a time."""
        p, wishart = len(self.names), self._wishart
        step = max(_CELLS_AT_ONCE // (self.n_obs * p), 1)
        cov = fetch(wishart.load(worker, ids).cov, len(ids)) if wishart else None
        for first in range(0, len(ids), step):
            span = slice(first, first + step)
            if self.generator is not None:
                yield span, self.generator.draw(worker, self.seed, ids[span])
            elif cov is None:
                yield (
                    span,
                    draw_rows(worker, self.population.recipe, self.seed, ids[span], self.n_obs),
                )
            else:
                normal = draw_rows(worker, Recipe(np.eye(p)), self.seed, ids[span], self.n_obs)
                yield span, rows_given(normal, cov[span], np.linalg.cholesky(self.population.cov))
