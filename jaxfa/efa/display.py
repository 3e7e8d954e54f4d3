"""How a fit prints."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.engine.status import describe_problems
from jaxfa.errors import quoted
from jaxfa.results import matrix_text, number_text, table_text

if TYPE_CHECKING:
    from jaxfa.efa.fit import EFAFit

_METHODS = {
    "ml": "Maximum likelihood",
    "minres": "Minimum residual",
    "ipf": "Iterated principal factors",
    "pf": "Principal factors",
    "pca": "Principal components",
    "triads": "Triads",
}


def heading(fit: "EFAFit") -> str:
    model, rotation = fit.model, fit.model.resolved_rotation
    turned = rotation.describe() if rotation and model.n_factors > 1 else "unrotated"
    factors = "1 factor" if model.n_factors == 1 else f"{model.n_factors} factors"
    rows = "sample size not given"
    if np.size(fit.n_obs) and np.isfinite(fit.n_obs).all():
        least, most = int(np.min(fit.n_obs)), int(np.max(fit.n_obs))
        rows = f"{least:,} rows" if least == most else f"{least:,} to {most:,} rows"
    origin = f" ({fit.source.origin})" if fit.source.origin else ""
    return (
        f"{_METHODS[model.method]}, {factors}, {turned}\n{len(fit.names)} variables, {rows}{origin}"
    )


def fit_text(fit: "EFAFit") -> str:
    if np.isnan(fit.loadings).any():
        return "\n\n".join([heading(fit), *notices(fit)])
    rotation, factors = fit.model.resolved_rotation, fit.factor_names
    oblique = bool(rotation and rotation.oblique and len(factors) > 1)
    columns = dict(zip(factors, fit.loadings.T, strict=True))
    columns |= {"h2": fit.communalities, "u2": fit.uniquenesses}
    share = fit.explained_variance / len(fit.names)
    variance = np.stack([fit.explained_variance, share, share.cumsum()])
    parts = [
        heading(fit),
        table_text("Pattern" if oblique else "Loadings", fit.names, columns),
        matrix_text("Variance", variance, ["explained", "proportion", "cumulative"], factors),
    ]
    if oblique:
        parts.append(matrix_text("Factor correlations", fit.factor_correlation, factors, factors))
    return "\n\n".join([*parts, _fit_lines(fit), *notices(fit)])


def _fit_lines(fit: "EFAFit") -> str:
    shown = {name: number_text(value) for name, value in fit.indices.items()}
    if np.isnan(fit.chi_square):
        reason = "it does not hold for this matrix" + f" ({fit.source.origin})" * bool(
            fit.source.origin
        )
        if fit.model.method == "pca":
            reason = "components are not a factor model"
        elif np.isnan(fit.n_obs):
            reason = "the sample size is not given"
        elif fit.estimates["testable"]:
            reason = "it is undefined at these estimates"
        return f"SRMR {shown['srmr']}. No chi-square test: {reason}."
    test = f"Chi-square {fit.chi_square:.2f} (Bartlett-corrected), df {fit.df}"
    if fit.df == 0:
        return f"{test}, so the model cannot be tested. SRMR {shown['srmr']}"
    p_value = "p < 0.001" if fit.p_value < 0.001 else f"p = {fit.p_value:.3f}"
    return (
        f"{test}, {p_value}\n"
        f"RMSEA {shown['rmsea']} (90% {shown['rmsea_ci_lower']} to {shown['rmsea_ci_upper']}), "
        f"CFI {shown['cfi']}, TLI {shown['tli']}, SRMR {shown['srmr']}, "
        f"BIC {fit.indices['bic']:.1f}"
    )


def notices(fit: "EFAFit") -> list[str]:
    lines = describe_problems(np.asarray(fit.status))
    if fit.improper:
        names = quoted(np.array(fit.names)[fit.heywood])
        lines.append(
            f"Heywood case: the uniqueness of {names} is at or below {fit.model.min_uniqueness:g}."
        )
    if fit.n_optima > 1:
        lines.append(
            f"This is the best of {fit.n_optima} optima, reached from {fit.n_starts} starts."
        )
    return [textwrap.fill(line, 100) for line in lines]


def batch_text(fits: "EFAFit") -> str:
    """Loadings are left out, since factors are not matched across datasets."""
    good = fits.converged
    parts = [
        heading(fits),
        f"{good.size:,} datasets: {good.sum():,} converged, {fits.improper.sum():,} Heywood cases, "
        f"{(fits.n_optima > 1).sum():,} with local optima",
    ]
    if good.any():
        rows = [fits.discrepancy[good], fits.chi_square[good], *fits.uniquenesses[good].T]
        labels = ["discrepancy", "chi-square", *(f"uniqueness of {name}" for name in fits.names)]
        spread = np.percentile(rows, [5, 50, 95], axis=1).T
        parts.append(matrix_text("Converged fits", spread, labels, ["5%", "median", "95%"]))
    return "\n\n".join([*parts, *describe_problems(np.asarray(fits.status))])
