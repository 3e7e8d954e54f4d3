"""`standard_errors` of a fit: what they need of it and of its data."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxfa.base.arrays import Array, power_of_two, with_batch_shape
from jaxfa.base.errors import InputError, require_choice
from jaxfa.core.efa import closed_form, errors
from jaxfa.core.namespace import Tensor
from jaxfa.data.columns import Columns
from jaxfa.data.frames import is_frame, is_frame_list
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Stored
from jaxfa.data.table import as_table
from jaxfa.data.weighted import design_columns
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Execution, Span
from jaxfa.engine.runners import runner_for
from jaxfa.engine.worker import Worker
from jaxfa.models.efa.estimator import design_of, program_for
from jaxfa.models.estimator import EFFORT_OF_ERRORS, Guide
from jaxfa.results.efa.fit import EFADescription, EFAFit
from jaxfa.results.efa.standard_errors import StandardErrors

KINDS = ("information", "sandwich")
MAX_PARAMETERS = 4000


def standard_errors(fit: EFAFit, kind: str, data: object, execution: Execution) -> StandardErrors:
    *batch, p, k = fit.loadings.shape
    require_choice("kind", kind, KINDS)
    if (design := design_of(fit.model, p)) is not None:  # no other errors hold
        kind = "sandwich"
    rows = _checked_rows(fit, kind, data, execution, design is not None)
    program = program_for(fit.model, p, Guide())
    estimates = fit.flattened().estimate._replace(n_obs=np.ravel(fit.n_obs).astype(float))
    length = 0 if rows is None else power_of_two(rows.shape[1], errors.LEAST_ROWS)

    def narrowed(worker: Worker) -> Worker:
        """Rows take far more room than matrices."""
        return worker if rows is None else worker.for_cells(errors.cells_for(p, k, length))

    def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
        some, own_rows = jax.tree.map(lambda part: part[span], (estimates, rows))
        if own_rows is not None:
            padding = (0, 0), (0, length - own_rows.shape[1]), (0, 0)
            own_rows = np.pad(own_rows.astype(float), padding, constant_values=np.nan)
        run = runner_for(narrowed(worker), len(some.status))
        return run.leave(
            errors.standard_errors(run, program, *run.enter((some, own_rows)), design=design)
        )

    work = Workload(
        "Standard errors",
        fit.ids.size,
        p * p,
        EFFORT_OF_ERRORS,
        compiled=True,
        single=not batch,
        most_at_once=lambda worker: narrowed(worker).capacity,
    )
    return StandardErrors(kind, with_batch_shape(execution.collect(job, work), batch), fit)


def is_closed_form(method: object) -> bool:
    return isinstance(method, str) and method in closed_form.METHODS


def require_errors_of(model: EFADescription, p: int) -> None:
    if is_closed_form(model.method):
        raise InputError(
            f"Standard errors need ml, minres or ipf. For {model.method}, use bootstrap."
        )
    if (size := p * (model.n_factors + 1)) > MAX_PARAMETERS:
        raise InputError(
            f"Standard errors take at most {MAX_PARAMETERS:,} parameters, not {size:,}. "
            "Use bootstrap."
        )


def _checked_rows(
    fit: EFAFit, kind: str, data: object, execution: Execution, designed: bool
) -> Array | None:
    """Check a user's request, and return the rows that it needs."""
    require_errors_of(fit.model, len(fit.names))
    if designed and data is None and isinstance(source := fit.source, Stored):
        assert source.values is not None
        return source.values[fit.ids.ravel()]
    if kind == "sandwich" and (data is None or isinstance(data, Moments)):
        raise InputError("Sandwich errors need the raw data: standard_errors('sandwich', data).")
    if kind == "information" and data is not None:
        raise InputError("Information errors do not use the data. Did you mean kind='sandwich'?")
    if np.isnan(fit.n_obs).any():
        raise InputError("Standard errors need the sample size: give n_obs.")
    if not (designed or fit.stored["testable"].any()):
        raise InputError(f"These errors do not hold after {fit.source.origin}. Use bootstrap.")
    return None if data is None else _matching_rows(fit, data, execution)


def _matching_rows(fit: EFAFit, data: object, execution: Execution) -> Array:
    """The raw data `(datasets, n, p)`, once they prove to be those that were fitted."""
    design, named = fit.model.reduction.design, is_frame(data) or is_frame_list(data)
    values = as_table(data, only=fit.names if named or design else None).values
    if (*values.shape[:-2], values.shape[-1]) != fit.uniquenesses.shape:
        raise InputError(
            f"data has the shape {values.shape}, which is not that of the data fitted."
        )
    if design and isinstance(fit.source, Stored) and (own := fit.source.values) is not None:
        if own.shape[1] != values.shape[-2]:
            raise InputError("These are not the data that were fitted: their rows differ.")
        values = np.concatenate([values, own[fit.ids][..., len(fit.names) :]], axis=-1)
    elif design:
        values = np.concatenate([values, np.stack(design_columns(design, Columns(data)), -1)], -1)
    moments = Moments.reduced(as_table(values), Reduction(design=design), execution.quiet())
    with np.errstate(invalid="ignore"):
        same = np.abs(moments.cor - fit.implied - fit.residuals).max(axis=(-2, -1)) < 1e-6
    checked = (fit.stored["testable"] | bool(design)) & fit.converged
    if (checked & ~(same & (moments.n_obs == fit.n_obs))).any():
        raise InputError(
            "These are not the data that were fitted: their rows or correlations differ."
        )
    return values.reshape(-1, *values.shape[-2:])
