"""`FactorAnalysis`, a scikit-learn transformer."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import FitWarning, InputError, require_extra
from jaxfa.core.efa import indices
from jaxfa.core.scores import METHODS, require_method
from jaxfa.data.columns import DEFAULT_CORRELATION, coding_of
from jaxfa.data.declaring import Declared, declare
from jaxfa.data.frame_end import require_only_cases
from jaxfa.data.table import Table, as_table, default_names, is_frame
from jaxfa.models.efa.model import EFA
from jaxfa.results.scoring.admission import OutOfRange

require_extra("sklearn", "sklearn", "jaxfa.sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

if TYPE_CHECKING:
    from sklearn.utils import Tags

    from jaxfa.core.rotation.options import Rotation
    from jaxfa.core.search import Starts


@dataclass(frozen=True)
class _LenientEFA(EFA):
    """scikit-learn requires a transformer to fit as few as two features, so this only warns."""

    def require_identified(self, p: int) -> None:
        if self.n_factors > p:
            raise InputError(f"Too many factors: n_factors={self.n_factors} with {p} feature(s).")


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer that fits an EFA and returns factor scores.

    It allows NaN and ordered categoricals, and supports feature names and `set_output`. Unlike
    `EFA`, it only warns when there are too few features to identify the factors, because
    scikit-learn requires that.

    Args:
        n_factors, method, rotation, missing, correlation, n_starts, min_uniqueness, smooth: As for
            `EFA`.
        scores: The scoring method, as for `EFAFit.scorer`.
        na, real: As for `declare`.
        out_of_range: As for a `Scorer`. The default is `"allow"`, since one fold of a
            cross-validation may hold an answer that the others lack.

    Attributes:
        fit_: The `EFAFit`, with its statistics and standard errors.
        scorer_: The `Scorer` behind `transform`.
        loadings_, components_: The loadings `(n_features, n_factors)`, and their transpose.
        factor_correlation_, uniquenesses_, communalities_: As in the `EFAFit`.
        mean_, scale_: The means and standard deviations of the features.
    """

    def __init__(
        self,
        n_factors: int = 1,
        *,
        method: str = "ml",
        rotation: "str | Rotation | Callable[..., object] | None" = "oblimin",
        scores: str = "regression",
        missing: str = "listwise",
        correlation: str | None = None,
        n_starts: "Starts" = "auto",
        min_uniqueness: float = 0.005,
        smooth: bool = False,
        na: Declared = None,
        real: Declared = None,
        out_of_range: OutOfRange = "allow",
    ) -> None:
        self.n_factors = n_factors
        self.method = method
        self.rotation = rotation
        self.scores = scores
        self.missing = missing
        self.n_starts = n_starts
        self.min_uniqueness = min_uniqueness
        self.correlation = correlation
        self.smooth = smooth
        self.na = na
        self.real = real
        self.out_of_range = out_of_range

    def fit(self, X: object, y: object = None) -> "FactorAnalysis":
        """Fit the EFA to `X`. `y` is ignored."""
        options = self.get_params(deep=False)
        scores = require_method(options.pop("scores"))
        out_of_range = options.pop("out_of_range")
        codes = {name: options.pop(name) for name in ("na", "real")}
        chosen = DEFAULT_CORRELATION if self.correlation is None else self.correlation
        model = _LenientEFA(**options | {"correlation": chosen})
        require_only_cases(X)
        declared = any(value is not None for value in codes.values())
        if is_frame(X) and (declared or coding_of(X)):  # which an array of its cells would lose
            validate_data(self, X, skip_check_array=True)
            table = as_table(declare(X, **codes))
        else:
            values = validate_data(
                self, X, ensure_all_finite="allow-nan", ensure_min_samples=2, ensure_min_features=2
            )
            names = getattr(self, "feature_names_in_", default_names(values.shape[1]))
            table = declare(Table(values, tuple(names)), **codes)
        self.fit_, p = model.fit(table), len(table.names)
        if self.method != "pca" and self.n_factors > indices.most_factors(p):
            message = (
                f"{p} features do not identify {self.n_factors} factors: "
                "other loadings fit as well as these."
            )
            warnings.warn(message, FitWarning, stacklevel=2)
        self.scorer_ = self.fit_.scorer(scores, out_of_range=out_of_range)
        self.loadings_, self.components_ = self.fit_.loadings, self.fit_.loadings.T
        self.factor_correlation_ = self.fit_.factor_correlation
        self.uniquenesses_ = self.fit_.uniquenesses
        self.communalities_ = self.fit_.communalities
        weighted = self.scorer_ if self.scorer_.method in METHODS else self.fit_.scorer()
        self.mean_, self.scale_ = weighted.mean, weighted.sd
        self._n_features_out = self.n_factors
        return self

    def transform(self, X: object) -> Array:
        """The factor scores of the rows of `X`."""
        check_is_fitted(self)
        if is_frame(X) and set(map(str, X.columns)) >= set(self.scorer_.names):
            validate_data(self, X, reset=False, skip_check_array=True)
            return np.asarray(self.scorer_(X))
        # The scorer finds infinities itself, without a second pass over the data.
        return self.scorer_(validate_data(self, X, reset=False, ensure_all_finite=False))

    def inverse_transform(self, X: object) -> Array:
        """The features that the factor scores `X` predict."""
        check_is_fitted(self)
        return (
            check_array(X, dtype=np.float64, ensure_all_finite="allow-nan")
            @ self.components_
            * self.scale_
            + self.mean_
        )

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
