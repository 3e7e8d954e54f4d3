"""The settings of the population in which a fitted model is true."""

from jaxfa.base.errors import InputError
from jaxfa.core.status import Status
from jaxfa.data.source import Stored
from jaxfa.models.sem.population import Arguments, syntax_with_values
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.sem.fit import SEMFit


def describe_fit(fit: object) -> tuple[Arguments, Arguments]:
    """The arguments of `Population` that the fit fixes, and those that a user may override."""
    if not isinstance(fit, EFAFit | SEMFit):
        raise InputError(f"from_fit takes the fit of an EFA or an SEM, not {type(fit).__name__}.")
    fit.require_single("from_fit")
    if not fit.converged:
        raise InputError(f"This fit cannot be a population: {Status(int(fit.status)).message}.")
    return _of_efa(fit) if isinstance(fit, EFAFit) else _of_sem(fit)


def _of_efa(fit: EFAFit) -> tuple[Arguments, Arguments]:
    described: Arguments = {
        "loadings": fit.loadings,
        "factor_correlation": fit.factor_correlation,
        "uniquenesses": fit.uniquenesses,
    }
    suggested: Arguments = {"names": fit.names, "factor_names": fit.factor_names}
    if isinstance(fit.source, Stored) and (cuts := fit.source.moments.take(fit.ids).thresholds):
        suggested["thresholds"] = cuts
    return described, suggested


def _of_sem(fit: SEMFit) -> tuple[Arguments, Arguments]:
    if not fit.admissible:
        raise InputError(
            "This fit cannot be a population: it has a negative variance or an impossible "
            "correlation. Constrain that parameter, and fit again."
        )
    groups: Arguments = {"group_name": fit.model.group, "group_sizes": fit.stored["sizes"]}
    syntax = syntax_with_values(fit.structure.rows, fit.stored["values"])
    return {"syntax": syntax}, groups if fit.group_labels else {}
