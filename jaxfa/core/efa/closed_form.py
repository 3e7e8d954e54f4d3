"""Extractions that need no iteration. Each gives `(k, p)` loadings of one correlation matrix."""

from dataclasses import dataclass

import numpy as np

from jaxfa.core.efa.discrepancy import maximum_likelihood
from jaxfa.core.efa.solver import ExtractionEnd
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.numerics import lapack


def _leading_axes(matrix: Tensor, k: int) -> Tensor:
    xp, (values, vectors) = namespace(matrix), lapack.eigh(matrix)
    sizes = xp.where(values[:k] > 1e-12, values[:k], 0)
    return vectors[:k] * xp.sqrt(sizes)[:, None]


def reduced(cor: Tensor) -> Tensor:
    """The correlations with squared multiple correlations on the diagonal."""
    return cor - namespace(cor).diag(1 / lapack.inverse_of(cor).diagonal())


def principal_factors(cor: Tensor, k: int) -> Tensor:
    return _leading_axes(reduced(cor), k)


def triads(cor: Tensor, k: int) -> Tensor:
    """Loading i squared is r_ij r_il / r_jl, pooled by least squares; NaN if negative."""
    xp = namespace(cor)
    off = xp.where(np.eye(len(cor), dtype=bool), 0, cor)
    pairs = (1 - np.eye(len(cor))) @ off**2
    pairs = xp.where(np.eye(len(cor), dtype=bool), 0, pairs).sum(1)
    products = ((off @ off) * off).sum(1)
    # A variable that correlates with nothing loads zero; one whose triads are 0/0 is undefined.
    alone = (off == 0).all(1)
    sizes = ~alone * xp.sqrt(xp.where(alone, 1, products) / xp.where(alone, 1, pairs))
    strongest = xp.argmax(sizes)
    marks = xp.where(cor[strongest] < 0, -sizes, sizes)
    return xp.where(cor @ marks < 0, -sizes, sizes)[None]


METHODS = {"pf": principal_factors, "pca": _leading_axes, "triads": triads}


@dataclass(frozen=True)
class ClosedForm:
    method: str
    n_factors: int

    def __call__(self, cor: Tensor, rank: int) -> ExtractionEnd:
        xp, loadings = namespace(cor), METHODS[self.method](cor, self.n_factors)
        loadings = xp.where(np.arange(self.n_factors)[:, None] < rank, loadings, 0)
        uniquenesses = 1 - (loadings**2).sum(0)
        likelihood = maximum_likelihood(loadings, uniquenesses, cor, 1.0)[0]
        point = xp.vstack([loadings, uniquenesses])
        return ExtractionEnd(point, likelihood, likelihood, xp.array(True))
