"""Samples from a population as a source of datasets."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxfa.arrays import Array
from jaxfa.data.moments import stack_moments
from jaxfa.data.source import Chunk, Drawn, Rows, spans
from jaxfa.data.wishart import Wishart
from jaxfa.engine.worker import Worker, fetch
from jaxfa.simulation.population import Population
from jaxfa.simulation.rows import Generator, Recipe, draw_rows, rows_given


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
        rows = functools.partial(self.rows, worker, ids)
        if wishart := self._wishart:
            return wishart.load(worker, ids)._replace(rows=rows)
        parts = [stack_moments(some.values, self.missing == "pairwise") for some in rows()]
        cov, n_obs, testable = (
            np.concatenate([part[name] for part in parts]) for name in ("cov", "n_obs", "testable")
        )
        return Chunk(cov, n_obs.astype(np.int64), testable, rows=rows)

    def rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        p, wishart = len(self.names), self._wishart
        cov = fetch(wishart.load(worker, ids).cov, len(ids)) if wishart else None
        for span in spans(len(ids), self.n_obs * p):
            if self.generator is not None:
                values = self.generator.draw(worker, self.seed, ids[span])
            elif cov is None:
                values = draw_rows(worker, self.population.recipe, self.seed, ids[span], self.n_obs)
            else:
                normal = draw_rows(worker, Recipe(np.eye(p)), self.seed, ids[span], self.n_obs)
                values = rows_given(normal, cov[span], np.linalg.cholesky(self.population.cov))
            yield Rows(span, values)
