"""Test statistics and fit indices, from the ML discrepancy."""

from typing import Any

import numpy as np

from jaxfa.arrays import Array, Arrays


def degrees_of_freedom(p: int, k: int) -> int:
    return ((p - k) ** 2 - p - k) // 2


def most_factors(p: int) -> int:
    """The largest number of factors that `p` variables identify."""
    return sum(degrees_of_freedom(p, k) >= 0 for k in range(1, p))


def bartlett(n_obs: Any, p: int, k: int) -> Any:
    """What multiplies the discrepancy to give chi-square."""
    return n_obs - 1 - (2 * p + 5) / 6 - 2 * k / 3


def chi_square(discrepancy: Array, n_obs: Array, p: int, k: int, valid: Array) -> Array:
    multiplier = bartlett(n_obs, p, k)
    return np.where(valid & (multiplier > 0), multiplier * discrepancy, np.nan)


def p_value(chi_square: Array, df: int) -> Array:
    from scipy.special import chdtrc

    return chdtrc(df, chi_square) if df > 0 else chi_square * np.nan


def from_chi_square(chi_square: Array, logdet: Array, n_obs: Array, p: int, k: int) -> Arrays:
    """The indices that need no residuals. The baseline is the model of no factors."""
    df = degrees_of_freedom(p, k)
    positive_df = df if df > 0 else np.nan
    baseline, baseline_df = -bartlett(n_obs, p, 0) * logdet, degrees_of_freedom(p, 0)
    excess = np.maximum(chi_square - df, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        worst = np.maximum(np.maximum(baseline - baseline_df, excess), np.finfo(float).tiny)
        return {
            "rmsea": np.sqrt(excess / (positive_df * (n_obs - 1))),
            "cfi": 1 - excess / worst,
            "tli": (baseline / baseline_df - chi_square / positive_df)
            / (baseline / baseline_df - 1),
            "aic": chi_square - 2 * df,
            "bic": chi_square - df * np.log(n_obs),
        }


def rmsea_interval(chi_square: Array, n_obs: Array, df: int) -> Arrays:
    """90% limits, from the noncentral chi-square distribution."""
    from scipy.special import chdtr, chndtrinc

    limits = {}
    for name, probability in (("rmsea_ci_lower", 0.95), ("rmsea_ci_upper", 0.05)):
        if df <= 0:
            limits[name] = chi_square * np.nan
            continue
        central = chdtr(df, chi_square) <= probability
        noncentrality = np.where(
            central, 0, chndtrinc(np.where(central, np.nan, chi_square), df, probability)
        )
        limits[name] = np.sqrt(noncentrality / (df * (n_obs - 1)))
    return limits


def from_residuals(residuals: Array) -> Arrays:
    """SRMR averages over the lower triangle with the diagonal; RMSR leaves the diagonal out."""
    p = residuals.shape[-1]
    on_diagonal = np.einsum("...ii,...ii->...", residuals, residuals)
    below = np.maximum(np.einsum("...ij,...ij->...", residuals, residuals) - on_diagonal, 0) / 2
    return {
        "srmr": np.sqrt((below + on_diagonal) / (p * (p + 1) / 2)),
        "rmsr": np.sqrt(below / (p * (p - 1) / 2)),
    }
