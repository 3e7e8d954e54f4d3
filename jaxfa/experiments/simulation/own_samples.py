"""Samples from a user's generator, and the checks that it draws afresh for each replication."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted, user_code
from jaxfa.base.own_code import Raised, attempted
from jaxfa.core.samplers import CompiledGenerator
from jaxfa.data.columns import Columns
from jaxfa.data.rows import Rows, spans
from jaxfa.data.source import Chunk, chunk_of_rows
from jaxfa.data.table import as_table, is_frame
from jaxfa.engine.execution import Execution
from jaxfa.engine.worker import Worker
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.source import Samples, template_of
from jaxfa.models.model import Model

_MOST_TRIED, _MOST_CELLS = 128, 2**20
_CHANCE_REPEATS = 1 / 4  # small samples of a few categories can repeat by chance
_REMEDY = (
    "Draw every random number with jax.random from the key that it is given. NumPy's random "
    "numbers are drawn only once, when the function is compiled."
)


_EXPECTED = "A Generator with jit=False must be a function of (rng, n_obs) that returns rows"


@dataclass(frozen=True, eq=False)
class PlainSamples(Samples):
    """Samples from ordinary Python. If it raises, that replication has only missing values."""

    plain: Generator = field(kw_only=True)
    _raised: dict[int, str] = field(default_factory=dict, init=False)

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        return False

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.n_obs

    def draw(self, replicate: int) -> Array:
        """One replication's rows. Any exception is passed on."""
        rng = np.random.default_rng([*self.seed.tolist(), int(replicate)])
        drawn, columns = self.plain(rng, self.n_obs), self.columns
        if is_frame(drawn):
            given = Columns(drawn)
            if set(given.names) >= set(columns):
                n_own = len(self.population.columns)
                design = map(given.identifiers, columns[n_own:])
                drawn = np.column_stack([as_table(drawn, only=columns[:n_own]).values, *design])
            elif set(given.names) & set(columns):
                raise ValueError(f"the columns are {quoted(given.names)}, not {quoted(columns)}")
            else:
                drawn = as_table(drawn).values
        if (rows := np.asarray(drawn, float)).shape != (self.n_obs, len(columns)):
            raise ValueError(f"the shape is {rows.shape}, not {self.n_obs, len(columns)}")
        return rows

    def require_fresh_draws(self) -> None:
        tried = ((i, attempted(self.plain.f, self.draw, i)) for i in range(_MOST_TRIED))
        drawn = ((i, rows) for i, rows in tried if not isinstance(rows, Raised))
        with user_code(_EXPECTED):
            i, rows = next(drawn, None) or (0, self.draw(0))
            again = self.draw(i)
        if not np.array_equal(rows, again, equal_nan=True):
            raise InputError(
                "generator has random numbers that do not come from its rng, so no replication "
                "could be drawn again. Draw every one from the rng that it is given."
            )
        other = next(drawn, (0, np.nan * rows))[1]
        if np.array_equal(rows, other) and (np.nan_to_num(rows) % 1).any():
            raise InputError(
                "generator repeats its draws. Draw every random number from the rng that it is "
                "given."
            )

    def exceptions(self, ids: Array) -> dict[int, str]:
        """The messages of the exceptions that were raised when these replications were drawn."""
        return {i: self._raised[i] for i in ids.tolist() if i in self._raised}

    def produce(self, worker: Worker, ids: Array) -> Chunk:
        rows = functools.partial(self.rows, worker, ids)
        return chunk_of_rows(worker, rows, len(ids), self.model.reduction, self.names)

    def raw_rows(self, worker: Worker, ids: Array) -> Iterator[Rows]:
        shape = self.n_obs, len(self.columns)
        for span in spans(len(ids), shape[0] * shape[1]):
            values = np.full((len(ids[span]), *shape), np.nan)
            for place, i in enumerate(ids[span].tolist()):
                if isinstance(rows := attempted(self.plain.f, self.draw, i), Raised):
                    self._raised[i] = rows.message
                else:
                    values[place] = rows
            yield Rows(span, values)


def samples_of(
    model: Model,
    population: Population,
    n_obs: int,
    seed: Array,
    own: Callable[..., object] | None,
    execution: Execution,
    design: tuple[str, ...] = (),
) -> Samples:
    """The samples of a simulation: the population's, or those of the user's `own` generator.

    `design` names the columns of weights and clusters, which a generator draws after the
    population's.
    """
    template, columns = template_of(model, population), population.columns + design
    read = model, template.names, template.levels, columns
    if own is None:
        return Samples(population, n_obs, seed, None, *read)
    if isinstance(own, Generator) and not own.jit:
        plain = PlainSamples(population, n_obs, seed, None, *read, plain=own)
        plain.require_fresh_draws()
        return plain
    generator = CompiledGenerator(own, n_obs, len(columns))  # type: ignore[arg-type]
    execution.once(lambda worker: require_fresh_draws(worker, generator, seed), 1)
    return Samples(population, n_obs, seed, generator, *read)


def require_fresh_draws(worker: Worker, generator: CompiledGenerator, seed: Array) -> None:
    cells = generator.n_obs * generator.n_variables
    ids = np.arange(np.clip(_MOST_CELLS // cells, 2, _MOST_TRIED), dtype=np.uint32)
    narrow = worker.for_user_code().for_cells(cells)
    drawn = np.asarray(narrow.map_host(generator, ids, seed))
    # Rows in another order are the same dataset.
    distinct = len({rows[np.lexsort(rows.T)].tobytes() for rows in drawn})
    by_chance = _CHANCE_REPEATS * len(ids) * (np.nan_to_num(drawn) % 1 == 0).all()
    if len(ids) - distinct > by_chance:
        raise InputError(
            f"generator repeats its draws: {len(ids)} keys gave only {distinct} different "
            f"dataset{'s' * (distinct > 1)}. {_REMEDY}"
        )
    compiled_again = narrow.map_host(dataclasses.replace(generator), ids[:1], seed)
    if not np.allclose(compiled_again[0], drawn[0], 1e-9, 1e-12, equal_nan=True):
        raise InputError(
            "generator has random numbers that do not come from its key, so every replication "
            f"would share them. {_REMEDY}"
        )
