"""Says, in the user's names, why one dataset cannot be analysed."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.core.status import Status
from jaxfa.data.pearson import stack_moments
from jaxfa.data.reduction import Reduction
from jaxfa.data.table import Table


def _named(names: Sequence[str], chosen: Array) -> str:
    return quoted(itertools.compress(names, chosen))


def require_usable_rows(table: Table, cov: Array, n_obs: int, reduction: Reduction) -> None:
    """Raise if the covariances of a single table came out undefined."""
    if np.isfinite(cov).all() and (cov.diagonal() > 0).all():
        return
    values, names = table.values, table.names
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(f"Column {names[column]!r} holds an infinite value, in row {row}.")
    counts = (~np.isnan(values)).sum(axis=0)
    if len(values) > 1 and (counts < 2).any():
        raise InputError(f"Column {_named(names, counts < 2)} is empty, or has only one value.")
    if n_obs < 2:
        hint = " Try missing='pairwise'." if len(values) > 1 else ""
        raise InputError(f"Too few rows: {n_obs} of {len(values):,} are complete.{hint}")
    if (cov.diagonal() == 0).any():
        raise InputError(explain(Status.CONSTANT_VARIABLE, cov, names, n_obs))
    if reduction.missing == "fiml" and np.isnan(cov).all():
        pairwise = stack_moments(values[None], pairwise=True)["cov"][0]
        raise InputError(
            "The EM estimates are singular: some columns are linearly dependent on the rows that "
            "have them all, or too few rows have them together. Most involved: "
            f"{_named(names, _weakest_direction(pairwise))}. Drop one, or use missing='pairwise'."
        )
    if not reduction.keeps_incomplete or not np.isfinite(cov.diagonal()).all():
        raise InputError(
            f"Column {_named(names, ~np.isfinite(cov.diagonal()))} is too large to square."
        )
    i, j = map(int, np.argwhere(~np.isfinite(cov))[0])
    together = (~np.isnan(values[:, [i, j]])).all(axis=1).sum()
    raise InputError(
        f"Columns {names[i]!r} and {names[j]!r} have no correlation: they are observed together "
        f"in {together} rows, and do not both vary there."
    )


def explain(status: Status, cov: Array, names: Sequence[str], n_obs: int) -> str:
    """The message for a single dataset that was refused with `status`."""
    match status:
        case Status.NOT_FINITE:
            i, j = map(int, np.argwhere(~np.isfinite(cov))[0])
            return (
                f"The matrix holds {cov[i, j]} for {names[i]!r} and {names[j]!r}; "
                "it must be finite."
            )
        case Status.CONSTANT_VARIABLE:
            return (
                f"Column {_named(names, cov.diagonal() <= 0)} is constant in the rows used, "
                "with one category or no positive variance, so its correlations are undefined. "
                "Drop it, or check its coding."
            )
        case Status.NOT_SYMMETRIC:
            sd = np.sqrt(cov.diagonal())
            i, j = np.unravel_index((np.abs(cov - cov.T) / np.outer(sd, sd)).argmax(), cov.shape)
            return (
                f"The matrix is not symmetric: {names[i]!r} with {names[j]!r} is {cov[i, j]:.7g} "
                f"one way and {cov[j, i]:.7g} the other."
            )
        case Status.TOO_FEW_ROWS:
            hint = (
                " If this is a correlation or covariance matrix, pass Moments(matrix, n_obs=...), "
                "or --matrix on the command line."
            )
            return (
                f"Too few rows: {n_obs:.0f} observations of {len(names)} variables give a singular "
                "correlation matrix. "
                f"There must be more rows than variables.{hint * int(n_obs == len(names))}"
            )
        case Status.NOT_POSITIVE_DEFINITE:
            return _explain_eigenvalues(cov, names)
    return f"{status.message[0].upper()}{status.message[1:]}."


def _weakest_direction(cov: Array) -> Array:
    """Which variables weigh most in the eigenvector of the smallest eigenvalue."""
    sd = np.sqrt(cov.diagonal())
    weights = np.abs(np.linalg.eigh(cov / np.outer(sd, sd)).eigenvectors[:, 0])
    return weights > weights.max() / 2


def _explain_eigenvalues(cov: Array, names: Sequence[str]) -> str:
    sd = np.sqrt(cov.diagonal())
    values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
    if values[0] < -1e-8:
        return (
            "The correlation matrix is not positive definite: it is indefinite, "
            "with an eigenvalue of "
            f"{values[0]:.3g}, mostly from {_named(names, _weakest_direction(cov))}. Pairwise "
            "deletion, polychoric correlations, rounding or a mistyped cell can cause this. To "
            "repair it, use EFA(smooth=True), --smooth or Moments.smoothed()."
        )
    involved = np.linalg.norm(vectors[:, values <= max(values[0], 1e-9)], axis=1) > 1e-4
    return (
        "The correlation matrix is singular, so not positive definite: "
        f"columns {_named(names, involved)} "
        "are linearly dependent, as a duplicate or a sum of others is. Drop one of them."
    )
