"""Scores that are the mode or the mean of each person's posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, quoted
from jaxfa.core.posterior import information
from jaxfa.core.posterior.fixed import FixedItems, ItemParameters, fixed_items
from jaxfa.core.posterior.grid import SharedGrid, shared_grid
from jaxfa.core.posterior.moderated import ModeratedItems, ModeratedParameters, moderated_items
from jaxfa.core.posterior.rules import sizes_of, tolerance_of
from jaxfa.results.scoring.rule import ScoringRun
from jaxfa.results.scoring.running import Stage

_IMPOSSIBLE = -1e-6  # an eigenvalue of correlations that is no rounding error


@dataclass(frozen=True, eq=False)
class PosteriorRule:
    """Scores as each person's posterior mode or mean.

    Its columns are the items and then the covariates. A row that lacks a covariate gets NaN.
    """

    method: str
    parameters: ItemParameters | ModeratedParameters
    levels: Mapping[int, tuple[float, ...]]

    @cached_property
    def model(self) -> FixedItems | ModeratedItems:
        if isinstance(self.parameters, ItemParameters):
            return fixed_items(self.parameters)
        return moderated_items(self.parameters)

    @property
    def factor_sd(self) -> Array:
        """The factors' standard deviations; for a moderated model, at its baseline."""
        if isinstance(self.parameters, ItemParameters):
            return np.sqrt(self.parameters.factor_cov.diagonal())
        return np.ones(self.parameters.shape.n_factors)

    @cached_property
    def _grid(self) -> SharedGrid | None:
        if not isinstance(self.model, FixedItems):
            return None
        return shared_grid(self.model, [len(self.levels[j]) for j in sorted(self.levels)])

    def __call__(self, rows: Array, run: ScoringRun) -> Array:
        p, k, missing = len(self.parameters.thresholds), len(self.factor_sd), np.isnan(rows)
        usable = ~(missing[:, :p].all(axis=1) | missing[:, p:].any(axis=1))
        scores = np.full((len(rows), 2, k), np.nan)
        if usable.any():
            own = rows if usable.all() else rows[usable]
            is_normal = not self.model.n_integrated
            by_mode = self.method == "map" or is_normal
            scores[usable] = found = (
                Stage(self.model)(own, run) if by_mode else self._means(own, run)
            )
            if not np.isfinite(found).all():
                failed = usable & ~np.isfinite(scores).all(axis=(1, 2))
                scores[failed] = np.nan
                run.doubts += [np.nan] * int(failed.sum())
        return scores.reshape(len(rows), 2 * k)[:, : k * (1 + run.se)]

    def expected_errors(self, places: Array) -> tuple[Array, Array]:
        """See `information.expected_errors`."""
        given, counts = self.parameters, (~np.isnan(self.parameters.thresholds)).sum(axis=1)
        at = 0 * given.item_effects[0] if isinstance(given, ItemParameters) else given.centres
        answers = np.minimum(np.arange(counts.max() + 1.0), counts[:, None])
        columns = np.vstack([answers, np.tile(at[:, None], answers.shape[1])])
        return information.expected_errors(
            self.model.evidence(columns), counts[counts > 0] + 1, places
        )

    def _means(self, rows: Array, run: ScoringRun) -> Array:
        if self._grid is None:
            return self._refined(rows, run)
        found = self._grid.means(rows)
        if len(beyond := np.flatnonzero(np.isnan(found[:, 0, 0]))):
            found[beyond] = self._refined(rows[beyond], run)
        return found

    def _refined(self, rows: Array, run: ScoringRun) -> Array:
        """Each person takes ever finer rules until two agree, whoever else is scored."""
        r, rough = self.model.n_integrated, np.arange(len(rows))
        found, change = Stage(self.model, 0)(rows, run).copy(), np.ones(len(rows))
        for level in range(1, len(sizes_of(r))):
            finer = Stage(self.model, level)(rows[rough], run)
            change = (np.abs(finer - found[rough]) / self.factor_sd).max(axis=(1, 2))
            found[rough], holds = finer, change < tolerance_of(r)
            rough, change = rough[~holds], change[~holds]
            if not len(rough):
                break
        run.doubts += np.nan_to_num(change, nan=1)[np.isfinite(found[rough]).all((1, 2))].tolist()
        return found


def require_proper(given: ItemParameters, names: tuple[str, ...]) -> None:
    """A posterior exists only if the model describes a distribution."""
    if any(np.isnan(part).any() for part in given._replace(thresholds=np.zeros(0))):
        raise InputError("The fit failed, so there are no scores.")
    sizes, residual = given.factor_cov.diagonal(), given.residual_cov.diagonal()
    cause = None
    if not (sizes > 0).all():
        cause = "a factor's variance is not positive"
    elif _least_eigenvalue(given.factor_cov, sizes) < _IMPOSSIBLE:
        cause = "the factors' correlations are impossible"
    elif (negative := ~(residual > _IMPOSSIBLE * np.abs(given.variances))).any():
        cause = f"the residual variance of {quoted(np.array(names)[negative])} is negative"
    elif _least_eigenvalue(given.residual_cov, given.variances) < _IMPOSSIBLE:
        cause = "the residuals' correlations are impossible"
    if cause:
        raise InputError(f"This solution has no posterior scores: {cause}. Change the model.")


def _least_eigenvalue(cov: Array, variances: Array) -> float:
    return float(np.linalg.eigvalsh(cov / np.sqrt(np.outer(variances, variances)))[0])


def fixed_rule(
    method: str,
    names: tuple[str, ...],
    given: ItemParameters,
    levels: Mapping[str, tuple[float, ...]],
) -> PosteriorRule:
    """The rule of a model without moderators. `names` are those of its items."""
    require_proper(given, names)
    return PosteriorRule(method, given, {j: levels[x] for j, x in enumerate(names) if x in levels})
