"""A model's fit to a population, beside the values that generated that population."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError
from jaxfa.core.status import Status
from jaxfa.data.moments import to_correlations
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.ideal import ENDLESS
from jaxfa.experiments.simulation.population import Population
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Data, Model
from jaxfa.results.fit import Fit
from jaxfa.results.parameters import Listing

if TYPE_CHECKING:
    from jaxfa.models.mnlfa.screen import DIFScreen
    from jaxfa.models.retention.model import Retention
    from jaxfa.models.score_regression import ScoreRegression
    from jaxfa.results.efa.fit import EFAFit
    from jaxfa.results.mnlfa.fit import MNLFAFit
    from jaxfa.results.sem.fit import SEMFit


class Reference(NamedTuple):
    fit: Fit  # replications are aligned to it
    listing: Listing  # the rows of the summary
    limit: Arrays
    generating: Arrays  # of the fields that have any; NaN for a parameter that has none

    @classmethod
    def of(cls, fit: Fit, generating: Arrays) -> "Reference":
        return cls(fit, fit.listing, fit.parameter_fields(), generating)

    def judging_by(self, true: Array) -> Fit:
        """The fit to align replications to. For `Retention` it holds the `true` counts to find."""
        if list(self.listing) != ["n_factors"]:
            return self.fit
        counts = true[: len(self.listing.labels)]
        return dataclasses.replace(self.fit, stored=self.fit.stored | {"n_factors": counts})


def reference_of(
    model: Model, population: Population, data: Data, execution: Execution
) -> Reference:
    """`data` are the population without sampling error."""
    kinds = (kind.__name__ for kind in type(model).__mro__)
    return next(filter(None, map(_BY_MODEL.get, kinds)))(model, population, data, execution)


def _fitted(model: Model, data: Data, execution: Execution) -> Fit:
    fit = model.fit_data(data, execution, Guide(thorough=True, infer=False))
    if not fit.converged:
        raise InputError(
            f"The model has no solution in this population: {Status(fit.status).message}."
        )
    return fit


def _endless(data: Data) -> Data:
    """The data with so large an N that dividing by N and by N - 1 give the same."""
    if data.moments is None:
        return data
    return Data(None, dataclasses.replace(data.moments, n_obs=ENDLESS))


# Each of these imports its own model, so that a simulation loads no other.


def _any_model(model: Model, population: Population, data: Data, execution: Execution) -> Reference:
    return Reference.of(_fitted(model, data, execution), {})


def _efa(model: Model, population: Population, data: Data, execution: Execution) -> Reference:
    from jaxfa.experiments.simulation.truth.factors import aligned_efa

    return Reference.of(*aligned_efa(cast("EFAFit", _fitted(model, data, execution)), population))


def _reliability(
    model: Model, population: Population, data: Data, execution: Execution
) -> Reference:
    from jaxfa.experiments.simulation.truth.factors import omega_total

    return Reference.of(_fitted(model, data, execution), omega_total(population, data.names))


def _sem(model: Model, population: Population, data: Data, execution: Execution) -> Reference:
    from jaxfa.experiments.simulation import standardized
    from jaxfa.experiments.simulation.truth.blocks import in_true_order
    from jaxfa.experiments.simulation.truth.sem import generating_values

    fit = in_true_order(cast("SEMFit", _fitted(model, _endless(data), execution)), population)
    listing = Listing(fit.listing | {standardized.FIELD: standardized.cells(fit.structure)})
    return Reference(fit, listing, fit.parameter_fields(), generating_values(fit, population))


def _mnlfa(model: Model, population: Population, data: Data, execution: Execution) -> Reference:
    from jaxfa.experiments.simulation.truth.mnlfa import Baseline

    if population.groups or (population.is_bare and not population.stated):
        return _any_model(model, population, data, execution)
    baseline = Baseline(cast("MNLFAFit", _fitted(model, data, execution)), population)
    reference = Reference.of(baseline.fit, baseline.fields())
    # The fit may be to quasi-random rows, but the limit of a model that is right is known exactly.
    exact = population.is_normal and baseline.is_the_population()
    return reference._replace(limit=reference.generating) if exact else reference


def _regression(
    model: "ScoreRegression", population: Population, data: Data, execution: Execution
) -> Reference:
    from jaxfa.experiments.simulation.truth.regression import generating_values

    fit = _fitted(model, _endless(data), execution)
    return Reference.of(fit, {} if population.groups else generating_values(model, population))


def _retention(
    model: "Retention", population: Population, data: Data, execution: Execution
) -> Reference:
    """Every rule should find the number of factors that generated the data."""
    fit = dataclasses.replace(model, rules=["ekc"]).fit_data(data, execution, Guide())
    count = population.n_common_factors
    if population.is_bare:  # Guttman's lower bound, for want of a stated number
        count = int((np.linalg.eigvalsh(to_correlations(population.latent_cov)) > 1 + 1e-9).sum())
    counts = {"n_factors": np.full(len(model.rules), float(count))}
    fit = dataclasses.replace(fit, model=model, stored=fit.stored | counts)
    return Reference.of(fit, {} if population.is_bare else counts)


def _screen(
    model: "DIFScreen", population: Population, data: Data, execution: Execution
) -> Reference:
    """The items that the model's moderators bias should be flagged, and no others."""
    from jaxfa.results.mnlfa.screen import ScreenResult

    flags = np.isin(model.model.items, population.items_biased_by(model.model.covariates)) * 1.0
    stored = {"imposed": flags, "status": np.zeros((), np.int8)}
    fit = ScreenResult(model, stored, data.table, np.zeros((), int))  # type: ignore[arg-type]
    return Reference.of(fit, {"flagged": flags})


_BY_MODEL: dict[str, Callable[..., Reference]] = {
    "EFA": _efa,
    "Reliability": _reliability,
    "SEM": _sem,
    "MNLFA": _mnlfa,
    "ScoreRegression": _regression,
    "Retention": _retention,
    "DIFScreen": _screen,
    "Model": _any_model,
}
