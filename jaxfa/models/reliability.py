"""`Reliability`: alpha, and omega from a Schmid-Leiman transformation."""

import dataclasses
from dataclasses import KW_ONLY, dataclass

import numpy as np

from jaxfa.base.arrays import Array, Arrays, diagonal, joined
from jaxfa.base.errors import require_choice
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import factor_names
from jaxfa.core.status import Status, is_converged
from jaxfa.data.answers import answers_of
from jaxfa.data.columns import DEFAULT_CORRELATION
from jaxfa.data.moments import to_correlations
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.transfer import fetch
from jaxfa.engine.worker import Worker
from jaxfa.models.efa.model import EFA
from jaxfa.models.estimator import Guide
from jaxfa.models.matrix_model import MatrixModel
from jaxfa.results.reliability import ReliabilityFit


@checks_keywords()
@dataclass(frozen=True)
class Reliability(MatrixModel):
    """Alpha and omega of the sum of all items, as a model for bootstraps and simulations.

    Args:
        n_factors: The number of group factors below the general factor.
        method: The extraction at both levels: `"minres"`, `"ml"`, `"ipf"` or `"pf"`.
        missing, correlation, smooth: As for `EFA`.
    """

    n_factors: int = 3
    method: str = "minres"
    _: KW_ONLY
    missing: str = "listwise"
    correlation: str = DEFAULT_CORRELATION
    smooth: bool = False

    def __post_init__(self) -> None:
        require_choice("method", self.method, ["minres", "ml", "ipf", "pf"])
        _ = self.first_order

    @property
    def first_order(self) -> EFA:
        return EFA(
            self.n_factors,
            method=self.method,
            missing=self.missing,
            correlation=self.correlation,
            smooth=self.smooth,
        )

    @property
    def needs_rows(self) -> bool:
        return self.correlation != "pearson"  # the coefficients are of sums of the answers

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_ReliabilityEstimator":
        return _ReliabilityEstimator(self, names, guide)


class _ReliabilityEstimator:
    def __init__(self, model: Reliability, names: tuple[str, ...], guide: Guide) -> None:
        self.model, self.reference, k = model, guide.reference, model.n_factors
        inner = dataclasses.replace(
            guide, infer=False, reference=self.reference and self.reference.first_order
        )
        self.first = model.first_order.estimator(names, inner)
        second = EFA(1, method=model.method, rotation=None)
        self.second = second.estimator(factor_names(k), Guide()) if k > 2 else None

    def estimate(self, worker: Worker, chunk: Chunk) -> Arrays:
        found = self.first.estimate(worker, chunk)
        general, specific, status = self._second_order(worker, found["factor_correlation"])
        loadings = (found["loadings"] @ general[..., None])[..., 0]
        wanted = 1 if self.reference is None else self.reference.schmid_leiman[:, 0]
        general = general * np.where((loadings * wanted).sum(axis=1, keepdims=True) < 0, -1, 1)
        cov = fetch(chunk.cov, len(status))
        with np.errstate(all="ignore"):
            total = to_correlations(cov).sum(axis=(1, 2))
            shares = diagonal(cov).sum(axis=1) / cov.sum(axis=(1, 2))
        sound = is_converged(found["status"]) & ~is_converged(status)
        if self.model.needs_rows and chunk.rows is not None:
            reduction = Reduction(self.model.missing, self.model.correlation)
            found |= joined([answers_of(rows, reduction) for rows in chunk.rows()])
        return found | {
            "status": np.where(sound, Status.NOT_CONVERGED, found["status"]).astype(np.int8),
            "general": general,
            "specific": specific,
            "total": total,
            "variance_share": shares,
        }

    def _second_order(self, worker: Worker, phi: Array) -> tuple[Array, Array, Array]:
        """The factors' loadings on the general one, their uniquenesses, and a status."""
        count = len(phi)
        if self.second is not None:
            found = self.second.estimate(
                worker, Chunk(phi, np.full(count, np.nan), np.ones(count, bool))
            )
            return found["loadings"][..., 0], found["uniquenesses"], found["status"]
        # Two factors do not identify their loadings, so those are made equal in size.
        size, signs = np.sqrt(np.abs(phi[:, :1, -1])), np.where(phi[:, 0] < 0, -1, 1)
        general = size * signs
        return general, 1 - general**2, np.zeros(count, np.int8)

    def assemble(self, stored: Arrays, source: Source, ids: Array) -> ReliabilityFit:
        return ReliabilityFit(
            self.model, self.first.assemble(stored, source, ids).stored, source, ids
        )
