"""The checked arguments of one simulation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax

from jaxfa.base.choices import INTERVALS
from jaxfa.base.errors import InputError, require_choice, require_count, require_number
from jaxfa.base.limits import MAX_DATASETS, require_sample_size
from jaxfa.base.result import picklable
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.source import template_of
from jaxfa.experiments.simulation.truth.choice import TruthOption, require_truth
from jaxfa.models.analysis import Analysis
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Model, require_model

WALD = "wald"
RowGenerator = Callable[[jax.Array, int], jax.Array]  # from a key and n_obs
StatisticFunction = Callable[..., object]  # of a fit, whose fields depend on the model


@dataclass(frozen=True)
class Condition:
    """One model, population and sample size, with their options. Making it fits nothing."""

    model: Model
    population: Population
    n_obs: int
    seed: int
    stream: tuple[int, ...] = ()  # sets this condition's draws apart from others of the same seed
    se: str | None = None
    bootstrap: int | None = None
    level: float = 0.95
    interval: str | Sequence[str] | None = None
    generator: RowGenerator | Generator | None = None
    bollen_stine: int | None = None
    truth: TruthOption = "generating"
    beside: tuple[Model, ...] = ()  # all the models that are fitted to these draws, if several

    def __post_init__(self) -> None:
        require_model(self.model)
        if not isinstance(self.population, Population):
            raise InputError(
                f"population must be a jaxfa.Population, not {type(self.population).__name__}."
            )
        # The sizes of the groups may come as a list, and stay with the population.
        population, total = self.population.sized(self.n_obs)
        vars(self).update(
            population=population, n_obs=total, model=self.model.of_items(population.names)
        )
        if self.design_columns and self.generator is None:
            raise InputError(
                f"The population has no column {self.design_columns[0]!r}. Give a generator that "
                "draws the population's columns, then any weights, and then any clusters."
            )
        template, reduction = template_of(self.model, self.population), self.model.reduction
        names = template.names if reduction is None else reduction.variables(template.names)
        self.model.estimator(names, Guide(levels=template.levels))
        if require_count("n_obs", self.n_obs, most=10**12) <= len(names):
            raise InputError(
                f"n_obs is {self.n_obs}, "
                f"but there must be more rows than the {len(names)} variables."
            )
        object.__setattr__(self, "truth", require_truth(self.truth))
        require_number("level", self.level, 0, 1, strict=True)
        self._require_intervals()
        if self.bootstrap is None and self.interval is not None:
            raise InputError("interval applies only with bootstrap=.")
        if self.bootstrap is not None:
            require_count("bootstrap", self.bootstrap, 2, MAX_DATASETS)
        if self.bollen_stine is not None:
            require_count("bollen_stine", self.bollen_stine, 2, MAX_DATASETS)
        if self.se is None and WALD in self.methods:
            object.__setattr__(self, "se", "information")
        if self.se is not None:
            require_choice("se", self.se, ["information", "sandwich"])
            if self.model.design:  # no other errors hold
                object.__setattr__(self, "se", "sandwich")
            if self.bootstrap is not None and WALD not in self.methods:
                raise InputError(
                    "Give se= or bootstrap=, not both; or list 'wald' beside other kinds in "
                    "interval=."
                )
            if (
                self.population.missing_rate
                and self.model.missing != "listwise"
                and self.model.reduction
            ):
                raise InputError(
                    f"{self.se} errors do not hold with missing={self.model.missing!r}. Use "
                    "bootstrap=."
                )
            object.__setattr__(self, "model", self.model.with_errors(str(self.se), len(names)))
        if not (self.generator is None or callable(self.generator)):
            raise InputError(f"generator must be a function, not {self.generator!r}.")
        if (
            self.needs_rows
            or self.model.needs_rows
            or self.generator
            or not self.population.is_complete_normal
        ):
            require_sample_size(self.n_obs, len(names))

    def _require_intervals(self) -> None:
        for method in self.methods:
            require_choice("The interval's method", method, [*INTERVALS, WALD])
        if self.bootstrap is not None and not self.resampled_methods:
            raise InputError(
                "interval must name one of the bootstrap's kinds. For Wald's, use se=."
            )
        if len(set(self.methods)) < len(self.methods):
            raise InputError("interval lists a kind twice.")

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The weights and then clusters that the models name, but the population lacks."""
        designs = [model.design for model in self.beside or [self.model]]
        named = [own.weights for own in designs] + [own.cluster for own in designs]
        lacking = (name for name in named if name and name not in self.population.columns)
        return tuple(dict.fromkeys(lacking))

    @property
    def methods(self) -> tuple[str, ...]:
        """The kinds of interval. The first gives the plain `coverage` and `power`."""
        if isinstance(self.interval, list | tuple):
            return tuple(self.interval)
        if self.interval is not None:
            return (str(self.interval),)
        return ("percentile",) if self.bootstrap is not None else (WALD,) * (self.se is not None)

    @property
    def resampled_methods(self) -> tuple[str, ...]:
        return tuple(method for method in self.methods if method != WALD)

    @property
    def lists_intervals(self) -> bool:
        return isinstance(self.interval, list | tuple)

    @property
    def has_plain_code(self) -> bool:
        """Whether the generator or the model is ordinary Python."""
        own = self.generator, self.model
        return any(isinstance(one, Generator | Analysis) and not one.jit for one in own)

    @property
    def needs_rows(self) -> bool:
        return self.se == "sandwich" or self.bootstrap is not None or self.bollen_stine is not None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"generator": picklable(self.generator)}
