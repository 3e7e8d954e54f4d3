"""The whole analysis of one covariance matrix: screen, extract, rotate, align."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfa.core import search
from jaxfa.core.efa import axes, indices
from jaxfa.core.efa.extraction import Extraction, Extractor
from jaxfa.core.efa.starts import Pilot
from jaxfa.core.namespace import Tensor, namespace, pytree
from jaxfa.core.rotation import align
from jaxfa.core.rotation.rotator import RotatedLoadings, Rotator
from jaxfa.core.runner import Runner, Shared
from jaxfa.core.screen import Screened, correlations, screen, smooth
from jaxfa.core.status import is_converged
from jaxfa.core.summaries import Readout


class EFAEstimate(NamedTuple):
    """All that a fit keeps of a dataset. See `EFAFit` for the fields."""

    loadings: Tensor
    factor_correlation: Tensor
    uniquenesses: Tensor
    status: Tensor
    discrepancy: Tensor
    logdet: Tensor
    n_obs: Tensor
    testable: Tensor
    n_starts: Tensor
    n_optima: Tensor
    margin: Tensor
    congruence: Tensor | None = None
    smoothed: Tensor | None = None
    casewise: Tensor | None = None  # FIML's discrepancies of the model and of no factors
    like_ml: Tensor | None = None  # of a user's discrepancy: see `Objective.likelihood`


class Lead(NamedTuple):
    """What a full sample's estimate gives its resamples."""

    pilot: Pilot
    loadings: Tensor  # to align to


def lead_of(estimate: EFAEstimate) -> Lead:
    loadings = axes.uncorrelated(estimate.loadings, estimate.factor_correlation)
    point = namespace(loadings).concatenate([loadings.T, estimate.uniquenesses[None]])
    pilot = Pilot.of(point, estimate.discrepancy, estimate.margin, estimate.n_obs)
    return Lead(pilot, estimate.loadings)


@dataclass(frozen=True)
class EFAProgram:
    extract: Extractor
    rotate: Rotator | None
    smooths: bool

    @property
    def freedom(self) -> align.Freedom:
        return self.rotate.freedom if self.rotate else align.Freedom.full(self.extract.n_factors)

    def __call__(
        self,
        run: Runner,
        cov: Tensor,
        n_obs: Tensor,
        testable: Tensor,
        pilot: Pilot | Shared[Pilot] | None = None,
        reference: Tensor | Shared[Tensor] | None = None,
    ) -> EFAEstimate:
        """Screens, extracts, rotates and aligns. `reference` holds the loadings to align to."""
        smoothed = None
        if self.smooths:
            cov, smoothed = run.map(smooth, cov)
        data = run.map(screen, cov, n_obs)
        found, findings = self.extract(run, data, pilot)
        rotated = self.rotate(run, found.loadings, found.solved) if self.rotate else None
        return self.conclude(run, data, found, findings, rotated, testable, smoothed, reference)

    def conclude(
        self,
        run: Runner,
        data: Screened,
        found: Extraction,
        findings: search.Findings,
        rotated: RotatedLoadings | None,
        testable: Tensor,
        smoothed: Tensor | None,
        reference: Tensor | Shared[Tensor] | None = None,
    ) -> EFAEstimate:
        objective = self.extract.objective
        like_ml = None if objective.own is None else objective.likelihood
        rules = map(Shared, (objective.likelihood, like_ml, self.freedom))
        return run.map(
            _estimate, data, found, findings, rotated, testable, smoothed, reference, *rules
        )


def _estimate(
    data: Screened,
    found: Extraction,
    findings: search.Findings,
    rotated: RotatedLoadings | None,
    testable: Tensor,
    smoothed: Tensor | None,
    reference: Tensor | None,
    likelihood: bool,
    like_ml: bool | None,
    freedom: align.Freedom,
) -> EFAEstimate:
    xp, status = namespace(found.loadings), found.status
    if rotated is None:
        weights = xp.where(likelihood, 1 / found.uniquenesses, 1)
        loadings, phi = axes.principal_axes(found.loadings.T, weights), xp.eye(len(found.loadings))
    else:
        loadings, phi = rotated.loadings, rotated.factor_correlation
        # A failed extraction is the first cause, so it is the one reported.
        status = xp.where(is_converged(status), xp.maximum(status, rotated.status), status)
    blank = xp.where(found.solved, 0, np.nan)
    loadings, phi, congruence = loadings + blank, phi + blank, None
    if reference is not None:
        loadings, phi = align.turned(loadings, phi, align.matching(loadings, reference, freedom))
        congruence = align.congruence(loadings, reference)
    return EFAEstimate(
        loadings,
        phi,
        found.uniquenesses + blank,
        status,
        found.discrepancy + blank,
        data.logdet,
        data.n_obs,
        testable if smoothed is None else testable & ~smoothed,
        findings.n_starts * found.solved,
        findings.n_optima * found.solved,
        findings.margin + blank,
        congruence,
        smoothed,
        like_ml=None if like_ml is None else xp.asarray(like_ml),
    )


# NumPy arrays may have leading axes from here on.


def parameter_fields(estimate: EFAEstimate) -> OrderedDict[str, Tensor]:
    """What a bootstrap or a simulation summarises."""
    structure = estimate.loadings @ estimate.factor_correlation
    return OrderedDict(
        loadings=estimate.loadings,
        factor_correlation=estimate.factor_correlation,
        uniquenesses=estimate.uniquenesses,
        structure=structure,
        communalities=(structure * estimate.loadings).sum(-1),
    )


def implied(estimate: EFAEstimate) -> Tensor:
    """The correlations that the model implies."""
    loadings, psi = estimate.loadings, estimate.uniquenesses
    common = loadings @ estimate.factor_correlation @ loadings.mT
    return common + psi[..., None] * np.eye(psi.shape[-1])


@dataclass(frozen=True)
class Residuals:
    """A summary of the observed less the implied correlations."""

    summarise: Callable[[Tensor], Mapping[str, Tensor]]
    smooths: bool

    def __call__(self, cov: Tensor, estimate: EFAEstimate) -> Mapping[str, Tensor]:
        fitted = smooth(cov)[0] if self.smooths else cov
        return self.summarise(correlations(fitted) - implied(estimate))


def tested_discrepancies(estimate: EFAEstimate) -> tuple[Tensor, Tensor]:
    """The discrepancies of the model and of no factors, for testing.

    They are NaN where they have no chi-square distribution.
    """
    xp, casewise = namespace(estimate.logdet), estimate.casewise
    others = (np.nan, np.nan) if casewise is None else (casewise[..., 0], casewise[..., 1])
    return (
        xp.where(estimate.testable, estimate.discrepancy, others[0]),
        xp.where(estimate.testable, -estimate.logdet, others[1]),
    )


def chi_square(estimate: EFAEstimate, has_test: bool) -> Tensor:
    p, k = estimate.loadings.shape[-2:]
    return indices.chi_square(tested_discrepancies(estimate)[0], estimate.n_obs, p, k, has_test)


@pytree
class EFAReader:
    """Reads the fields of an estimate, and the events that a simulation counts."""

    floor: float
    has_test: bool
    critical: float  # the chi-square that rejects; NaN without degrees of freedom

    def __call__(self, estimate: EFAEstimate) -> Readout:
        xp = namespace(estimate.logdet)
        excess = chi_square(estimate, self.has_test) - self.critical
        events = [
            (estimate.uniquenesses <= self.floor).any(-1),
            estimate.n_optima > 1,
            *([] if estimate.smoothed is None else [estimate.smoothed]),
            xp.where(xp.isnan(excess), np.nan, excess > 0),
            *([] if estimate.congruence is None else xp.moveaxis(estimate.congruence, -1, 0)),
        ]
        return Readout(parameter_fields(estimate), xp.stack(events, axis=-1), estimate.status)

    @staticmethod
    def event_names(factors: tuple[str, ...], smooths: bool) -> list[str]:
        matches = [f"congruence[{factor}]" for factor in factors]
        return ["heywood", "local_optima", *["smoothed"] * smooths, "rejection", *matches]
