"""How the analysis of one dataset ended."""

import enum
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array

if TYPE_CHECKING:
    from jaxfa.core.namespace import SomeTensor


class Status(enum.IntEnum):
    """How the analysis of one dataset ended.

    The codes from `NOT_FINITE` on mean that the dataset was refused and its estimates are NaN.

    Attributes:
        message: A sentence that explains the code.
    """

    CONVERGED = 0
    EMPTY_FACTORS = 1
    NOT_CONVERGED = 2
    ROTATION_NOT_CONVERGED = 3
    FACTORS_COLLAPSED = 4
    NOT_IDENTIFIED = 5
    NOT_FINITE = 10
    CONSTANT_VARIABLE = 11
    NOT_SYMMETRIC = 12
    TOO_FEW_ROWS = 13
    NOT_POSITIVE_DEFINITE = 14
    NO_SOLUTION = 15
    UNUSABLE_MODERATOR = 16
    UNDECLARED_CODE = 17
    RAISED = 18

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.EMPTY_FACTORS: "the data hold fewer factors than requested; "
    "the others have zero loadings",
    Status.NOT_CONVERGED: "the estimation did not converge; try fewer factors or a simpler model",
    Status.ROTATION_NOT_CONVERGED: "the rotation did not converge; try another criterion",
    Status.FACTORS_COLLAPSED: "factors merged during rotation; try fewer, or another criterion",
    Status.NOT_IDENTIFIED: "these data do not tell some parameters apart, so they get no errors",
    Status.NOT_FINITE: "the data hold NaN or infinite values",
    Status.CONSTANT_VARIABLE: "a variable has no variance",
    Status.NOT_SYMMETRIC: "the matrix is not symmetric",
    Status.TOO_FEW_ROWS: "there are no more rows than variables",
    Status.NOT_POSITIVE_DEFINITE: "the correlation matrix is singular or indefinite",
    Status.NO_SOLUTION: "no real one-factor solution fits the signs of these correlations",
    Status.UNUSABLE_MODERATOR: "a moderator is missing, constant or collinear",
    Status.UNDECLARED_CODE: "an item holds a far-out value, such as -99; fit this dataset alone to "
    "see which, and say with jaxfa.declare whether it is missing or real",
    Status.RAISED: "your function raised an exception",
}


def is_converged(status: "SomeTensor") -> "SomeTensor":
    """Whether a status stands for a usable solution, in NumPy or JAX."""
    return status <= int(Status.EMPTY_FACTORS)  # type: ignore[return-value]


def is_refused(status: Status | Array) -> Array:
    return np.asarray(status) >= Status.NOT_FINITE
