"""Factor scores of an SEM, from the moments that it implies."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfa.base.arrays import diagonal
from jaxfa.base.errors import InputError, require_choice
from jaxfa.core.numerics.lapack import host_inverse
from jaxfa.core.scores import Solution
from jaxfa.core.sem.algebra import Implied
from jaxfa.data.coding import Columns
from jaxfa.data.moments import to_correlations
from jaxfa.results.scoring.scorer import Factors, Scorer, like_input
from jaxfa.results.sem.numbers import SEMNumbers

if TYPE_CHECKING:
    pass


class SEMScores(SEMNumbers):
    def scorer(self, method: str = "regression", *, group: Any = None) -> Scorer:
        """`"regression"` or `"bartlett"` scores on the factors' own scales, for one group."""
        if self.group_labels and group is None:
            raise InputError(
                f"Each group has its own scorer: give group=, one of {list(self.group_labels)}; or "
                "use scores(data)."
            )
        mean = self._implied.mean
        if mean is None and self.stored["has_mean"].all():
            mean = self._observed["mean"]
        number = self.group_number(group)
        require_choice("An SEM's scoring method", method, ["regression", "bartlett"])
        if not self.factor_names:
            raise InputError("This model has no factors to score.")
        if self.model.ordered:
            raise InputError(
                "Scores of ordinal items are not linear. MNLFA(syntax, moderators=[], "
                "ordered=True) gives them."
            )
        implied = self._implied._replace(mean=mean)
        found = _linear(method, self.names, self.factor_names, implied, number)
        return found.with_coding(self.coding)

    def scores(self, data: Any, method: str = "regression") -> Any:
        """Each row is scored by the model of its own group. A row without a group gets NaN."""
        if not self.group_labels:
            return self.scorer(method)(data)
        self.require_single("Scoring by group")
        columns = Columns(data, self.coding)
        codes = columns.labels(str(self.model.group), self.group_labels)[0]
        values = columns.select(self.names).values
        scored = np.full((*codes.shape, len(self.factor_names)), np.nan)
        for code, label in enumerate(self.group_labels):
            scored[codes == code] = self.scorer(method, group=label)(values[codes == code])
        return like_input(data, scored, self.factor_names)


def _linear(
    method: str, names: tuple[str, ...], factor_names: tuple[str, ...], implied: Implied, group: int
) -> Scorer:
    """The last of the leading axes of `implied` is for the groups."""
    k, batch = len(factor_names), implied.cov.ndim - 3
    cov, mean, _, structure, latent_cov, latent_mean, *_ = jax.tree.map(
        lambda part: part.take(group, batch), implied
    )
    with np.errstate(invalid="ignore"):
        sd = np.sqrt(diagonal(cov))
        factor_sd = np.sqrt(diagonal(latent_cov)[..., :k])
    if not batch and not (factor_sd > 0).all():
        raise InputError("A factor's variance is not positive, so it has no scores.")
    phi = to_correlations(latent_cov[..., :k, :k])
    loadings = structure[..., :k] / sd[..., None] / factor_sd[..., None, :] @ host_inverse(phi)
    factors = Factors(
        factor_names, 0 * factor_sd if latent_mean is None else latent_mean[..., :k], factor_sd
    )
    return Scorer.build(
        method, names, Solution(loadings, phi, None, to_correlations(cov)), mean, sd, factors
    )
