"""`MonteCarlo`: the replications of a simulation, and its tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from jaxfa.base.arrays import Arrays
from jaxfa.base.display import Blocks, Grid, printable
from jaxfa.base.errors import InputError, quoted, require_position
from jaxfa.base.result import Result, plain
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.cutoffs import CutoffOption, parse_cutoffs
from jaxfa.experiments.simulation.experiment import uncertainty_in
from jaxfa.experiments.simulation.ledger import Ledger
from jaxfa.experiments.simulation.simulation import Replicated, Simulation
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.statistic import statistic_fields
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Field, nested
from jaxfa.results.problems import describe_problems

if TYPE_CHECKING:
    import pandas as pd

_T = TypeVar("_T")


@dataclass(frozen=True, repr=False, eq=False)
class MonteCarlo(Result):
    """The result of `monte_carlo`.

    Summaries use the replications that converged, Heywood cases included, and none is redrawn. With
    several models, the tables have a column `model`, the first three fields are dicts, and
    `runs[name]` is the result of one model.

    Attributes:
        replicates: The batch of fits, aligned to the population.
        population_fit: The model's fit to the population, which gives the column `limit`.
        uncertainty: A dict with the `se`, `lower` and `upper` of each replication, in the order of
            the summary's rows.
        statistic_replicates: Your statistic in each replication, or `None`.
        seed: The seed that repeats the result.
    """

    _simulation: Simulation
    _found: Replicated
    _fits: dict[str, Fit]

    @classmethod
    def of(cls, simulation: Simulation, found: Replicated, execution: Execution) -> "MonteCarlo":
        return cls(simulation, found, simulation.fits(found, execution))

    def __getitem__(self, name: str) -> "MonteCarlo":
        if ALONE in self._fits:
            raise TypeError("Only a simulation of several models can be indexed.")
        if name not in self._fits:
            raise KeyError(f"The models are {quoted(self._fits)}, and not {name!r}.")
        found = self._found
        own = Replicated(found.ids, {ALONE: found.rows[name]}, {}, found.ledger.of_model(name))
        return MonteCarlo(self._simulation.of_model(name), own, {ALONE: self._fits[name]})

    def _each(self, value: Callable[[str], _T]) -> _T | dict[str, _T]:
        return value(ALONE) if ALONE in self._fits else {name: value(name) for name in self._fits}

    @property
    def seed(self) -> int:
        return self._simulation.trial.first.seed

    @property
    def replicates(self) -> Fit | dict[str, Fit]:
        """The batch of fits, aligned to the population."""
        return self._each(lambda name: self._fits[name])

    @property
    def population_fit(self) -> Fit | dict[str, Fit]:
        """The model's fit to the population: the `limit` values."""
        return self._each(lambda name: self._simulation.experiments[name].population_fit)

    @property
    def statistic_replicates(self) -> Field | None:
        fields = self._found.statistic or statistic_fields(self._found.rows.get(ALONE, {}))
        return nested(fields).get("statistic")

    @property
    def uncertainty(self) -> Arrays | dict[str, Arrays]:
        """`se`, `lower` and `upper` of each replication, in the order of the summary's rows."""
        return self._each(lambda name: uncertainty_in(self._found.rows[name]))

    @property
    def _execution(self) -> Execution:
        return next(iter(self._fits.values())).execution

    def dataset(self, i: int) -> "pd.DataFrame":
        """The rows of replication `i`, drawn again."""
        import pandas as pd

        first = self._simulation.first
        rows = first.dataset(require_position(i, len(self._found.ids)), self._execution)
        return pd.DataFrame(rows, columns=list(first.source.columns))

    def failures(self) -> "pd.DataFrame":
        """A row for each exception that your ordinary Python raised, with its message."""
        return self._found.ledger.failure_table()

    def replay(self, i: int) -> Fit | dict[str, Fit]:
        """Run replication `i` again and return its fit, without catching your code's exceptions."""
        return self._simulation.replay(require_position(i, len(self._found.ids)), self._execution)

    def _measured(self, cutoffs: CutoffOption | None = None, limits: bool = False) -> Ledger:
        if cutoffs is None and not limits:
            return self._as_stated
        return self._measure(cutoffs, limits)

    @cached_property
    def _as_stated(self) -> Ledger:
        return self._measure(None, False)

    def _measure(self, further: CutoffOption | None, limits: bool) -> Ledger:
        simulation, cutoffs = self._simulation, parse_cutoffs(further)
        simulation.require_indices(cutoffs)
        seen = simulation.observe(self._fits, simulation.trial.cutoffs + cutoffs, limits)
        return simulation.measured(self._found.ledger, seen)

    @property
    def _with_rates(self) -> Ledger:
        """The ledger, with fit indices only if some rate needs them, since they take time."""
        trial = self._simulation.trial
        tested = any(one.bollen_stine for one in trial.conditions.values())
        return self._as_stated if trial.cutoffs or tested else self._found.ledger

    def summary(self) -> "pd.DataFrame":
        """A row for each parameter: its bias, spread and coverage, with Monte Carlo errors."""
        return self._found.ledger.summary()

    def rates(self, cutoffs: CutoffOption | None = None) -> "pd.DataFrame":
        """The rates of non-convergence, improper solutions, rejections and cutoffs.

        Args:
            cutoffs: Further rules to count, beside those that `monte_carlo` was given.
        """
        return (self._with_rates if cutoffs is None else self._measured(cutoffs)).rates()

    def indices(self, rmsea_limits: bool = False) -> "pd.DataFrame":
        """A row for each fit index and test: mean, sd and quantiles, with Monte Carlo errors."""
        return self._measured(limits=rmsea_limits).indices()

    def differences(self) -> "pd.DataFrame":
        """The table of `indices()` for the differences between models, and their nested tests."""
        return self._of_several(None).differences()

    def comparisons(self, cutoffs: CutoffOption | None = None) -> "pd.DataFrame":
        """How often nested tests reject, differences meet cutoffs, and AIC or BIC picks a model."""
        return self._of_several(cutoffs).comparison_rates()

    def _of_several(self, cutoffs: CutoffOption | None) -> Ledger:
        if ALONE in self._fits:
            raise InputError("Comparisons need several models: monte_carlo({'a': ..., 'b': ...}).")
        return self._measured(cutoffs)

    def to_frame(self) -> "pd.DataFrame":
        return self.summary()

    def to_dict(self) -> dict[str, object]:
        """The replicates themselves are left out; `replicates.to_dict()` has them."""
        condition = self._simulation.trial.first
        about = {
            "seed": self.seed,
            "n_obs": condition.n_obs,
            "n_replications": len(self._found.ids),
            "truth": condition.truth,
        }
        tables = {"summary": self.summary(), "rates": self.rates(), "indices": self.indices()}
        if ALONE not in self._fits:
            tables |= {"differences": self.differences(), "comparisons": self.comparisons()}
        if self._found.ledger.failures:
            tables["failures"] = self.failures()
        return plain(about | {name: table.to_dict("list") for name, table in tables.items()})

    def blocks(self) -> Blocks:
        ledger = self._with_rates if ALONE in self._fits else self._as_stated
        blocks: Blocks = []
        for name, total in ledger.tallies.items():
            title = printable(f"Model {name}: ") * (name != ALONE)
            if (fits := self._fits.get(name)) is None:
                blocks += ["Statistic of all the models", total.grid()]
                continue
            blocks += [
                f"{title}{fits.heading()}\nMonte Carlo: {total.count:,} replications, seed "
                f"{self.seed}; summaries use the {fits.converged.sum():,} that converged",
                total.grid(),
                *(ledger.measures[name].blocks() if ledger.measures else []),
                Grid("measure", list(total.counted), total.rate_columns()),
                *describe_problems(fits.stored["status"], "replications"),
            ]
        return [*blocks, *ledger.comparison_blocks(), *ledger.failure_blocks()]
