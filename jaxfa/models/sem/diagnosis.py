"""Says, in the user's names, why the rows of one dataset do not suit an SEM."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.sem.estimators import Method
from jaxfa.core.status import Status
from jaxfa.data import diagnose
from jaxfa.data.moments import Moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.syntax.table import Roles
from jaxfa.data.table import Table, positions_of
from jaxfa.engine.execution import Execution


def _groups(table: Table) -> Iterator[tuple[object, Array]]:
    """Each group's label and rows. The last column holds their codes."""
    for code, label in enumerate(table.levels[table.names[-1]]):
        yield label, table.values[table.values[:, -1] == code, :-1]


def require_every_category(table: Table, ordered: Sequence[str]) -> None:
    """Refuse a group that lacks a category, since it could not have all the thresholds."""
    for label, rows in _groups(table) if ordered else ():
        for name in ordered if len(rows) else ():
            levels = table.levels[name]
            lacking = np.setdiff1d(np.arange(len(levels)), rows[:, table.names.index(name)])
            if len(lacking):
                raise InputError(
                    f"In the group {label!r}, nobody gave {name!r} the answer "
                    f"{levels[lacking[0]]:g}, so the groups do not have the same thresholds. "
                    "Merge that category with a neighbour in all groups."
                )


def why_refused(status: Status, table: Table, roles: Roles, method: Method) -> str:
    names = roles.observed
    grouped = table.names[-1] not in names and table.names[-1] in table.levels
    ordinal = [name for name in names if name in table.levels]
    measured = [name for name in names if name not in ordinal]
    for label, rows in _groups(table) if grouped else [(None, table.values)]:
        for some, kind in ((ordinal, "polychoric"), (measured, "pearson")):
            own = Table(rows[:, positions_of(some, names)], tuple(some))
            if some and (problem := _problem_with(own, Reduction(method.missing, kind))):
                return problem if label is None else f"In the group {label!r}: {problem}"
    if status == Status.NOT_POSITIVE_DEFINITE and method.name == "wls":
        return (
            "WLS cannot weight these statistics, because their sampling covariances are singular. "
            "Each group needs more rows than statistics, and no variable with only two values may "
            "be taken as continuous in a model with means. WLSMV needs neither."
        )
    if status == Status.NOT_FINITE and ordinal:
        return (
            "Some slope or correlation has no estimate. Look for covariates that predict an "
            "ordinal item perfectly, and for pairs of items that too few rows have together."
        )
    if status == Status.TOO_FEW_ROWS:
        n_rows = (~np.isnan(table.values[:, : len(names)]).all(axis=1)).sum()
        return diagnose.explain(status, np.eye(len(names)), names, int(n_rows))
    return f"{status.message[0].upper()}{status.message[1:]}."


def _problem_with(table: Table, reduction: Reduction) -> str:
    """Why these rows have no usable matrix; empty if they have one."""
    if len(table.values) <= len(table.names):
        return diagnose.explain(Status.TOO_FEW_ROWS, np.empty(0), table.names, len(table.values))
    try:
        moments = Moments.reduced(table, reduction, Execution(progress=False))
    except InputError as error:
        return str(error)
    if moments.n_obs <= len(table.names):
        return diagnose.explain(Status.TOO_FEW_ROWS, moments.cov, table.names, moments.n_obs)
    if reduction.correlation == "pearson" and np.linalg.eigvalsh(moments.cor)[0] < 1e-9:
        singular = Status.NOT_POSITIVE_DEFINITE
        return diagnose.explain(singular, moments.cov, table.names, moments.n_obs)
    return ""
