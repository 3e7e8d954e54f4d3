"""Samples from a population as a source of datasets."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jax.tree_util import Partial

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.draws import BLOCK_ROWS, Recipe, rows_given
from jaxfa.core.reduction import Reducer, Tables
from jaxfa.core.rows import RawRows, padded_length
from jaxfa.core.runner import Shared, WithUserCode
from jaxfa.core.samplers import (
    CodedRows,
    CompiledGenerator,
    NormalSampler,
    RecipeSampler,
    Selection,
    UserSampler,
)
from jaxfa.data.drawing import draw_rows, normal_chunk
from jaxfa.data.reduced_draws import reduced_draws
from jaxfa.data.rows import Rows, spans
from jaxfa.data.source import Chunk, Source, chunk_of_rows
from jaxfa.data.syntax.products import multiplied
from jaxfa.data.table import Levels, Table, positions_of
from jaxfa.engine.runners import AnyRunner, ChunkRunner
from jaxfa.engine.transfer import fetch
from jaxfa.engine.worker import Worker
from jaxfa.experiments.simulation.population import Population
from jaxfa.models.model import Model

_CELLS_A_FIT = 1500  # drawing this many costs about as much as a plain fit


def with_design(table: Table, model: Model) -> Table:
    """Add weights of 1 and a cluster for each row, if the model reads such columns."""
    design = model.design
    if not design:
        return table
    kept = table.select([name for name in table.names if name not in design.names])
    n_rows = len(table.values)
    parts = {design.weights: np.ones(n_rows), design.cluster: np.arange(n_rows)}
    values = np.column_stack([kept.values, *(parts[name] for name in design.names)])
    return Table(values, kept.names + design.names)


def template_of(model: Model, population: Population) -> Table:
    """A few rows of the population, as the model reads them."""
    return model.table(with_design(population.template(), model), population.covariates)


@dataclass(frozen=True, eq=False)
class Samples(Source):
    """Replicate `i` is the same dataset whether its matrix or its rows are asked for."""

    population: Population
    n_obs: int
    seed: Array
    generator: CompiledGenerator | None
    model: Model
    inputs: tuple[str, ...]  # the columns that the model uses
    levels: Levels
    columns: tuple[str, ...]  # of a sample: the population's, and then a generator's design

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        reduction = self.model.reduction
        return self.inputs if reduction is None else reduction.variables(self.inputs)

    @property
    def origin(self) -> str:  # type: ignore[override]
        return self.model.origin(self.n_obs, complete=not self.population.missing_rate)

    @property
    def from_sums(self) -> bool:
        reduction = self.model.reduction
        return reduction is not None and reduction.from_sums and self._sources[1] is None

    @functools.cached_property
    def _sources(self) -> tuple[Array, Array | None]:
        """Each input's column, and the second column of a product (-1 for other inputs)."""
        parts = [positions_of(multiplied(name, self.columns), self.columns) for name in self.inputs]
        if max(map(len, parts)) > 2:
            raise InputError("In a simulation, a product has two parts.")
        columns, partners = np.array([[*own, -1][:2] for own in parts]).T
        return columns, partners if partners.max() >= 0 else None

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        return self.from_sums or self.model.reduction is None or self._reducer is not None

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return 0 if self.from_sums else self.n_obs

    @property
    def effort(self) -> int:  # type: ignore[override]
        is_wishart = isinstance(self.selection.sampler, NormalSampler)
        return 0 if is_wishart else self.n_obs * len(self.names) // _CELLS_A_FIT

    @functools.cached_property
    def selection(self) -> Selection:
        """The samples as the core draws them, for a model that takes their covariances."""
        population, columns = self.population, None
        if (self.from_sums or self.model.design) and self.inputs != self.columns:
            columns = self._sources[0]
        pairwise = self._may_have_gaps and self.model.missing != "listwise"
        if self.generator is not None:
            return Selection(UserSampler(self.seed, self.generator), columns, pairwise)
        if population.is_complete_normal:
            root, mean = np.linalg.cholesky(population.cov), np.array(population.means)
            return Selection(NormalSampler(self.seed, root, mean, float(self.n_obs)), columns)
        mean = population.joint_moments()[0][: len(population.columns)]
        sampler = RecipeSampler(self.seed, population.recipe_for(self.n_obs), mean, self.n_obs)
        return Selection(sampler, columns, pairwise)

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        rows, selection = functools.partial(self.rows, worker, ids), self.selection
        if not self.from_sums:
            return self._of_rows(worker, ids)._replace(table=functools.partial(self._table, ids))
        if isinstance(selection.sampler, NormalSampler):
            return normal_chunk(worker, selection.sampler, selection.columns, ids)._replace(
                rows=rows
            )
        run = ChunkRunner(worker.suiting(selection), len(ids))
        held = self.n_obs if self.generator else BLOCK_ROWS
        cov, mean, n_obs, testable = run.map_compiled(
            Selection.moments,
            Shared(selection),
            run.enter(ids.astype(np.uint32)),
            cells=4 * held * len(self.columns),
        )
        if not self._may_have_gaps:  # known without a fetch
            return Chunk(
                cov, np.full(len(ids), self.n_obs), np.ones(len(ids), bool), mean, rows=rows
            )
        return Chunk(cov, n_obs, testable, mean, rows=rows)

    @property
    def _may_have_gaps(self) -> bool:
        return self.generator is not None or bool(self.population.missing_rate)

    @functools.cached_property
    def _reducer(self) -> Reducer | None:
        """`None` if there is no reduction, or if only the host can find the items' categories."""
        reduction, cuts = self.model.reduction, self.population.recipe.cuts
        levels = None
        if cuts is not None and np.isfinite(cuts[0]).all() and self.generator is None:
            levels = np.tile(1.0 + np.arange(len(cuts) + 1), (len(self.names), 1))
        if reduction is None or (levels is None and reduction.correlation == "polychoric"):
            return None
        return reduction.reducer(len(self.names), self._may_have_gaps, levels)

    def _of_rows(self, worker: Worker, ids: Array) -> Chunk:
        rows, coded = functools.partial(self.rows, worker, ids), self._coded
        if self._reducer is None:
            return chunk_of_rows(worker, rows, len(ids), self.model.reduction, self.names)
        tables = Tables(Partial(CodedRows.draw, coded), (coded.selection.length, len(self.names)))
        suited = worker.suiting(coded.selection)
        found = reduced_draws(suited, self._reducer, tables, ids.astype(np.uint32))
        chunk = Chunk(found.cov, found.n_obs, found.testable, found.mean, rows=rows)
        return chunk.reduced_by(self.model.reduction)

    @functools.cached_property
    def _coded(self) -> CodedRows:
        longest = max(map(len, self.levels.values()), default=0)
        levels = np.full((len(self.inputs), longest), np.nan)
        for name, own in self.levels.items():
            levels[self.inputs.index(name), : len(own)] = own
        (columns, partners), length = self._sources, padded_length(self.n_obs)
        selection = Selection(self.selection.sampler, columns, length=length, partners=partners)
        return CodedRows(selection, levels, self.n_obs)

    def _table(self, ids: Array, run: AnyRunner) -> RawRows:
        coded, replicates = self._coded, run.enter(ids.astype(np.uint32))
        stage = WithUserCode(CodedRows.draw) if coded.selection.sequential else CodedRows.draw
        cells = 4 * coded.selection.length * len(self.columns)
        return run.map_compiled(stage, Shared(coded), replicates, cells=cells)

    def rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        """The samples on the host, with the columns and codes that the model reads."""
        without = *self.population.covariates, *self.columns[len(self.population.columns) :]
        for span, values, _ in self.raw_rows(worker, ids):
            table = Table(values, self.columns)
            yield Rows(span, self.model.table(table, without, self.levels).values)

    def raw_rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        """The samples on the host, with every column as it was drawn."""
        p, sampler = len(self.columns), self.selection.sampler
        if isinstance(sampler, NormalSampler):
            chunk = normal_chunk(worker, sampler, None, ids)
            cov, mean = fetch((chunk.cov, chunk.mean), len(ids))
        for span in spans(len(ids), self.n_obs * p):
            if self.generator is not None:
                narrow = worker.for_user_code().for_cells(self.n_obs * p)
                values = narrow.map_host(self.generator, ids[span].astype(np.uint32), self.seed)
            elif isinstance(sampler, NormalSampler):
                normal = draw_rows(worker, Recipe(np.eye(p)), self.seed, ids[span], self.n_obs)
                values = rows_given(normal, cov[span], mean[span])
            else:
                recipe = self.population.recipe_for(self.n_obs)
                values = draw_rows(worker, recipe, self.seed, ids[span], self.n_obs)
            yield Rows(span, np.asarray(values))
