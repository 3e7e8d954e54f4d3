"""Tests and fit indices under lavaan's names, with lavaan's values."""

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.indices import comparative, p_value, rmsea
from jaxfa.core.sem.estimators import Method
from jaxfa.core.sem.least_squares import LeastSquares
from jaxfa.core.sem.problem import statistic_of
from jaxfa.data.syntax.structure import Structure

_SATURATED = {"cfi": 1, "tli": 1, "rmsea": 0, "rmsea_ci_lower": 0, "rmsea_ci_upper": 0}


def fit_indices(
    found: Arrays, structure: Structure, n_obs: Array, method: Method, limits: bool = True
) -> Arrays:
    df, n_free, baseline_df = structure.df, structure.n_parameters, structure.baseline_df
    multiplier = n_obs / structure.n_groups - (not method.discrepancy.divides_by_n)  # of RMSEA
    tests = np.moveaxis(found["tests"], -2, 0)

    def family(
        chisq: Array, of_baseline: Array, scaling: Array | float = 1, its_scaling: Array | float = 1
    ) -> Arrays:
        """CFI, TLI and RMSEA, from the statistics and scalings of the model and its baseline."""
        if not df:
            return {name: value + 0 * chisq for name, value in _SATURATED.items()}
        excesses = chisq - scaling * df, of_baseline - its_scaling * baseline_df
        absolute = rmsea(chisq / scaling, df, multiplier / scaling, limits)
        return comparative(*excesses, df, baseline_df) | absolute

    def robust() -> Arrays:
        """The `_robust` indices.

        An ordinal model has those of ML for its correlations. A mixed model has none.
        """
        own, of_baseline = tests[-2:] * (np.nan if method.is_ordinal and len(tests) == 2 else 1)
        left = _df_of_correlations(structure) if method.is_ordinal else df
        (chisq, scaling, shift), (its_chisq, its_scaling, its_shift) = (
            np.moveaxis(test, -1, 0) for test in (own, of_baseline)
        )
        scaling = scaling * df / (left if left > 0 else np.nan)
        to_mean = scaling * (1 - shift / df)  # the scaling that there would be without a shift
        found = family(chisq, its_chisq, to_mean, its_scaling * (1 - its_shift / baseline_df))
        if df and (method.is_ordinal or method.is_shifted):
            size = multiplier + method.is_ordinal  # ML multiplies by N, not N - 1
            found |= rmsea(chisq / scaling + shift, left, size / scaling, limits)
        return found

    def tested(chisq: Array, of_baseline: Array) -> Arrays:
        return {
            "chisq": chisq,
            "df": np.array(df),
            "pvalue": p_value(chisq, df),
            "baseline_chisq": of_baseline,
            "baseline_df": np.array(baseline_df),
            **family(chisq, of_baseline),
        }

    with np.errstate(all="ignore"):
        chisq, scaling, logl = tests[..., 0], tests[..., 1], found["logl"]
        result = {"npar": np.array(n_free), **tested(chisq[0], chisq[1])}
        result |= {"srmr": found["srmr"], "logl": logl}
        result |= {"aic": 2 * (n_free - logl), "bic": n_free * np.log(n_obs) - 2 * logl}
        if method.is_scaled:
            own, of_baseline = np.asarray(statistic_of(tests[:2]))
            scaled = tested(own if df else chisq[0], of_baseline)
            if df and not method.is_shifted:  # the limits are those of the unscaled statistic
                scaled |= rmsea(chisq[0], df * scaling[0], multiplier, limits)
            result["chisq_scaling_factor"] = scaling[0]
            result |= {f"{name}_scaled": part for name, part in scaled.items()}
            result |= {f"{name}_robust": part for name, part in robust().items()}
    if method.is_untested or (method.is_scaled and isinstance(method.discrepancy, LeastSquares)):
        result["pvalue"] = result["pvalue"] * np.nan  # the unscaled statistic is not chi-square
    return {name: np.broadcast_to(part, n_obs.shape)[()] for name, part in result.items()}


def _df_of_correlations(structure: Structure) -> int:
    """The df of an ordinal model, leaving out thresholds and means, which groups may tie."""
    owners = (structure.rows[i % len(structure.rows)] for i in structure.affine.owners)
    n_means = sum(row.op in ("|", "~1") for row in owners)
    return structure.df + n_means - structure.n_groups * len(structure.thresholds)


def own_suffix(indices: Arrays) -> str:
    """The suffix of the CFI, TLI and RMSEA to report for one fit: robust, scaled or none."""
    kinds = [kind for kind in ("_robust", "_scaled") if f"cfi{kind}" in indices]
    return next((kind for kind in kinds if np.isfinite(indices[f"cfi{kind}"])), "")
