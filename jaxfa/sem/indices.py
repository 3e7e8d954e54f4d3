"""Tests and fit indices under lavaan's names."""

from typing import Any

import numpy as np

from jaxfa.arrays import Array, Arrays
from jaxfa.fit_indices import comparative, p_value, rmsea


def scaled_chisq(test: Array) -> Array:
    """From the stored `(..., 3)`: the statistic, its scaling and its shift."""
    return test[..., 0] / test[..., 1] + test[..., 2]


def fit_indices(
    found: Arrays, structure: Any, baseline_df: int, n_obs: Array, multiplier: Array, model: Any
) -> dict[str, Any]:
    """`multiplier` is what RMSEA divides by."""
    df, n_free = structure.df, structure.n_free
    test, baseline = np.moveaxis(found["tests"], -2, 0)

    def family(
        chisq: Array, baseline_chisq: Array, scaling: Any = 1.0, baseline_scaling: Any = 1.0
    ) -> Arrays:
        excess = chisq - scaling * df
        worst = baseline_chisq - baseline_scaling * baseline_df
        if not df:
            return {"cfi": 1 + 0 * chisq, "tli": 1 + 0 * chisq} | dict.fromkeys(
                ["rmsea", "rmsea_ci_lower", "rmsea_ci_upper"], 0 * chisq
            )
        return comparative(excess, worst, df, baseline_df) | rmsea(
            chisq / scaling, df, multiplier / scaling
        )

    def tested(chisq: Array, baseline_chisq: Array) -> Arrays:
        both = {
            "chisq": chisq,
            "df": df,
            "pvalue": p_value(chisq, df),
            "baseline_chisq": baseline_chisq,
            "baseline_df": baseline_df,
        }
        return both | family(chisq, baseline_chisq)  # type: ignore[return-value]

    with np.errstate(all="ignore"):
        result: dict[str, Any] = {"npar": n_free} | tested(test[..., 0], baseline[..., 0])
        result |= {"srmr": found["srmr"], "logl": found["logl"]}
        result |= {
            "aic": 2 * (n_free - found["logl"]),
            "bic": n_free * np.log(n_obs) - 2 * found["logl"],
        }
        if model.is_robust:
            scaled = tested(scaled_chisq(test) if df else test[..., 0], scaled_chisq(baseline))
            result |= {"chisq_scaling_factor": test[..., 1]} | {
                f"{name}_scaled": part for name, part in scaled.items()
            }
        if model.is_robust and model.kind == "ml":
            robust = family(test[..., 0], baseline[..., 0], test[..., 1], baseline[..., 1])
            result |= {f"{name}_robust": part for name, part in robust.items()}
    if model.kind == "dwls":  # the unscaled statistic is not chi-square
        result["pvalue"] = result["pvalue"] * np.nan
    return {name: np.broadcast_to(part, n_obs.shape)[()] for name, part in result.items()}
