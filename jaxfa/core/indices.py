"""P-values and the fit indices that follow from a chi-square statistic, for any model."""

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.core.namespace import Tensor, namespace


def p_value(chi_square: Array, df: Array | int) -> Array:
    from scipy.special import chdtrc

    return chdtrc(np.where(np.greater(df, 0), df, np.nan), chi_square)


def comparative(excess: Array, baseline_excess: Array, df: int, baseline_df: int) -> Arrays:
    """CFI and TLI, from how far the two statistics exceed what a true model would give."""
    with np.errstate(divide="ignore", invalid="ignore"):
        worst = np.maximum(np.maximum(baseline_excess, excess), np.finfo(float).tiny)
        return {
            "cfi": 1 - np.maximum(excess, 0) / worst,
            "tli": 1 - excess / (df or np.nan) * baseline_df / baseline_excess,
        }


def rmsea(
    chi_square: Array, df: Array | int, multiplier: Array | float, limits: bool = True
) -> Arrays:
    """The RMSEA, with its 90% `limits` if they are wanted.

    Those invert the noncentral chi-square distribution, which is slow.
    """
    from scipy.special import chdtr, chndtrinc

    df = np.where(np.greater(df, 0), df, np.nan)
    excesses = {"rmsea": np.maximum(chi_square - df, 0)}
    for name, probability in [("rmsea_ci_lower", 0.95), ("rmsea_ci_upper", 0.05)] * limits:
        central = chdtr(df, chi_square) <= probability
        excesses[name] = np.where(
            central, 0, chndtrinc(np.where(central, np.nan, chi_square), df, probability)
        )
    return {name: np.sqrt(excess / (df * multiplier)) for name, excess in excesses.items()}


def root_mean_square(residuals: Tensor, counted: Tensor) -> Tensor:
    """The root mean square of the `counted` standardised residuals.

    For SRMR they are a whole triangle.
    """
    squares = namespace(residuals).where(counted, residuals**2, 0)
    return (squares.sum((-2, -1)) / counted.sum((-2, -1))) ** 0.5


def critical_chi_square(
    p_value: float, df: Array | int, noncentrality: Array | None = None
) -> Array:
    """The statistic that has this p-value; NaN without degrees of freedom."""
    from scipy.special import chdtri, chndtrix

    df = np.where(np.greater(df, 0), df, np.nan)
    return (
        chdtri(df, p_value) if noncentrality is None else chndtrix(1 - p_value, df, noncentrality)
    )
