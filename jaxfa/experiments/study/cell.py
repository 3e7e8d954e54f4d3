"""One condition of a study, and the simulation that its settings describe."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NotRequired, TypedDict, cast

import numpy as np

from jaxfa.base.errors import InputError, whole_as_int
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.cutoffs import Cutoff
from jaxfa.experiments.simulation.generator import Generator
from jaxfa.experiments.simulation.population import Population
from jaxfa.experiments.simulation.simulation import Trial, require_model_names
from jaxfa.experiments.simulation.summary import CHECK_EVERY
from jaxfa.experiments.simulation.truth.choice import TruthOption
from jaxfa.experiments.simulation.whole_fit import ALONE
from jaxfa.experiments.study.functions import GENERATOR, ROLES, STATISTIC, Function, Functions, Role
from jaxfa.experiments.study.kinds import OF_ERRORS, kind_of, model_of, options_of, with_shared
from jaxfa.models.analysis import Analysis
from jaxfa.models.model import Model

FORMAT_VERSION = 2
_FITS_A_TASK = 20_000
_SHORT_DESCRIPTION = {
    "n_factors",
    "items_per_factor",
    "communality",
    "cross_loading",
    "n_cross_loadings",
}


def _text(settings: object) -> str:
    return json.dumps(settings, sort_keys=True)


def _digest(settings: object) -> str:
    return hashlib.sha256(_text(settings).encode()).hexdigest()[:16]


Label = str | float


class Settings(TypedDict):
    n_obs: int | list[int]
    population: dict[str, object]
    analysis: NotRequired[dict[str, object]]


@dataclass(frozen=True)
class Terms:
    """What holds for all the conditions of a study, from its first run to its last."""

    seed: int
    level: float
    truth: TruthOption = field(default="generating", hash=False)
    functions: Functions = field(default_factory=Functions)
    cutoffs: tuple[Cutoff, ...] = ()
    # The format in which the study began. Format 1 counted second-order factors among the true
    # ones, and always judged a regression on scores by its generating slopes.
    first_format: int = FORMAT_VERSION


@dataclass(frozen=True)
class Cell:
    labels: dict[str, Label]  # its level in each column of the design
    settings: Settings  # n_obs, population and analysis, without defaults
    stated: Settings  # the same, with the defaults that the config spells out

    # Columns of the output, which a column of the design must not be named.
    RESERVED: ClassVar = frozenset(
        "condition parameter measure value mcse n true generating mean bias relative_bias sd rmse "
        "mean_se coverage power replication status heywood rejection congruence"
        " inadmissible limit index".split()
    )

    @functools.cached_property
    def key(self) -> str:
        return _digest(self.settings)

    def task_size(self, terms: Terms) -> int:
        """The replications in a task: a few seconds' worth, and a divisor of `CHECK_EVERY`."""
        fits = sum(
            ((one.bootstrap or 1) + (one.bollen_stine or 0))
            * (200 if one.has_plain_code else min(one.model.effort, 200))
            for one in self.trial(terms).conditions.values()
        )
        return next((size for size in (CHECK_EVERY, 100, 20, 5) if size * fits <= _FITS_A_TASK), 1)

    @property
    def analyses(self) -> dict[str, dict[str, object]]:
        """The settings of each model, by its name."""
        stated = self.stated.get("analysis", {})
        if not isinstance(models := stated.get("models"), list):
            return {ALONE: with_shared({}, stated)}
        with self.naming("analysis.models"):
            require_model_names([own["name"] for own in models])
        each = [with_shared(own, stated) for own in models]
        return {str(own.pop("name")): own for own in each}

    def named_functions(self, functions: Functions) -> list[tuple[Role, str, str]]:
        """The role and name of each function that it uses, and the name of that model."""
        analyses = self.analyses
        with self.naming("population"):
            found = {
                (ALONE, "population"): functions.named_in(self.stated["population"], [GENERATOR])
            }
        with self.naming("analysis"):
            found[ALONE, "analysis"] = functions.named_in(
                self.stated.get("analysis", {}), [STATISTIC]
            )
            for model, own in analyses.items():
                found[model, "model"] = functions.named_in(own, ROLES.get(kind_of(own), ()))
        return [(*use, model) for (model, _), uses in found.items() for use in uses.items()]

    def trial(self, terms: Terms) -> Trial:
        own = {
            (role.setting, model): terms.functions.resolved(name)
            for role, name, model in self.named_functions(terms.functions)
        }
        described = dict(self.stated["population"])
        described.pop("generator", None)
        with self.naming("population"):
            generator = _wrapped(
                Generator, own.get(("generator", ALONE)), described.pop("jit", None)
            )
            population = _population(_text(described))
        conditions = {}
        for name, analysis in self.analyses.items():
            analysis |= {key: own[key, name] for key in analysis if (key, name) in own}
            conditions[name] = self._condition(terms, population, generator, analysis, name)
        compare = self.stated.get("analysis", {}).get("compare")
        assert compare is None or isinstance(compare, list)
        with self.naming("analysis"):
            return Trial(conditions, own.get(("statistic", ALONE)), terms.cutoffs, compare)

    def _condition(
        self,
        terms: Terms,
        population: Population,
        generator: object,
        analysis: dict[str, object],
        name: str,
    ) -> Condition:
        errors = {key: whole_as_int(analysis.pop(key)) for key in OF_ERRORS if key in analysis}
        # The analysis is no part of the stream, so all analyses see the same draws.
        stream = int(_digest([self.settings["population"], self.settings["n_obs"]]), 16)
        n_factors, truth = population.loadings.shape[1], terms.truth
        if terms.first_format > 1:
            n_factors = population.n_common_factors or n_factors
        elif analysis.get("kind") == "score_regression":
            truth = "generating"
        section = f"analysis.models.{name}" * bool(name)
        with self.naming(section or "analysis"):
            model = _model(analysis, n_factors)
        checked: Callable[..., Condition] = Condition
        with self.naming(section):
            return checked(
                model,
                population,
                self.settings["n_obs"],
                terms.seed,
                (stream,),
                level=terms.level,
                truth=truth,
                generator=generator,
                **errors,
            )

    @contextlib.contextmanager
    def naming(self, section: str) -> Iterator[None]:
        """Make an error inside name the config's `section`, and this condition."""
        try:
            yield
        except InputError as error:
            where = f" (in the condition {self})" if self.labels else ""
            raise InputError(f"{section}: " * bool(section) + f"{error}{where}") from None

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return ", ".join(f"{column} = {label}" for column, label in self.labels.items())


@functools.lru_cache(maxsize=256)
def _population(text: str) -> Population:
    settings = json.loads(text)
    builders: dict[str, Callable[..., Population]] = {
        "syntax": Population.from_syntax,
        "cov": Population.from_cov,
    }
    for key in filter(settings.__contains__, builders):
        if foreign := settings.keys() - {*options_of(builders[key]), *options_of(Population)}:
            raise InputError(f"{min(foreign)} does not apply with {key}.")
        return builders[key](**settings)
    n_given = ("communality" in settings) + ("loadings" in settings)
    if n_given > 1 or not (n_given or settings.get("n_factors") == 0):
        raise InputError("Give either loadings or communality, or else syntax or cov.")
    short = settings.keys() & _SHORT_DESCRIPTION
    if not short:
        return Population(**settings)
    if not {"n_factors", "items_per_factor"} <= short:
        raise InputError(
            f"{min(short)} is part of a short description, "
            "which needs n_factors and items_per_factor."
        )
    if "communality" in settings:
        settings["loadings"] = np.sqrt(settings.pop("communality"))
    return Population.simple(**settings)


def _wrapped(
    kind: type[Analysis] | type[Generator], function: Function | None, jit: object
) -> Analysis | Generator | None:
    """The function as a `kind`. The config's `jit` overrules that of one which is wrapped."""
    if function is None:
        if jit is not None:
            raise InputError("jit applies only beside the name of a function.")
        return None
    if isinstance(function, kind):
        return function if jit is None else kind(function.f, bool(jit))
    return kind(function, jit is not False)


def _model(settings: dict[str, object], true_factors: int) -> Model:
    kind = kind_of(settings)
    settings.pop("kind", None)
    if kind != "function":
        return model_of(kind, settings, true_factors)
    function, jit = settings.pop("function", None), settings.pop("jit", None)
    if settings:
        raise InputError(f"{min(settings)} does not apply where kind is 'function'.")
    if not callable(function):
        raise InputError("function is required where kind is 'function'.")
    return cast(Analysis, _wrapped(Analysis, function, jit))
