"""How a fit prints."""

from collections.abc import Iterator

import numpy as np

from jaxfa.base.display import Blocks, Grid, counted, number_text, p_text, wrapped
from jaxfa.base.errors import quoted
from jaxfa.results.efa.numbers import EFANumbers
from jaxfa.results.loadings import SALIENT as SALIENT
from jaxfa.results.loadings import Arrangement, LoadingTable
from jaxfa.results.problems import describe_problems

_REDUNDANT, _LEFT_OVER = 0.9, 0.15  # a correlation, and a residual one

METHOD_TITLES = {
    "ml": "Maximum likelihood",
    "minres": "Minimum residual",
    "ipf": "Iterated principal factors",
    "pf": "Principal factors",
    "pca": "Principal components",
    "triads": "Triads",
}


def heading(fit: EFANumbers) -> str:
    model, rotation = fit.model, fit.model.resolved_rotation
    turned = rotation.describe() if rotation and model.n_factors > 1 else "unrotated"
    factors = counted(model.n_factors, "factor")
    name = fit.method_name
    title = METHOD_TITLES[name] if isinstance(model.method, str) else f"Discrepancy {name}"
    return f"{title}, {factors}, {turned}\n{fit.describe_data()}"


def pattern_table(fit: EFANumbers, arrangement: Arrangement) -> LoadingTable:
    rotation = fit.model.resolved_rotation
    oblique = bool(rotation and rotation.oblique and len(fit.factor_names) > 1)
    title = "Pattern" if oblique else "Loadings"
    general = 0 if rotation is not None and rotation.criterion == "bifactor" else None
    return LoadingTable(
        title, fit.loadings, fit.names, fit.factor_names, arrangement, general=general
    )


def fit_blocks(fit: EFANumbers, arrangement: Arrangement | None = None) -> Blocks:
    if np.isnan(fit.loadings).any():
        return [heading(fit), *notices(fit)]
    table, factors = pattern_table(fit, arrangement or Arrangement()), fit.factor_names
    share = fit.explained_variance / len(fit.names)
    variance = np.stack([fit.explained_variance, share, share.cumsum()])
    parts: Blocks = [
        heading(fit),
        table.grid(h2=fit.communalities, u2=fit.uniquenesses, com=fit.complexity),
        *table.notes(),
        Grid.of("Variance", variance, ["explained", "proportion", "cumulative"], factors),
    ]
    if table.title == "Pattern":
        parts.append(Grid.of("Factor correlations", fit.factor_correlation, factors, factors))
    items = "\n".join(wrapped(line) for line in _item_notices(fit))
    return [*parts, _fit_lines(fit), *notices(fit), *filter(None, [items])]


def _item_notices(fit: EFANumbers) -> Iterator[str]:
    names = np.array(fit.names)
    rotation = fit.model.resolved_rotation
    salient = np.abs(fit.loadings) >= SALIENT
    if (weak := ~salient.any(axis=1)).any():
        yield f"Weak (no loading of {SALIENT} or more): {quoted(names[weak], 30)}."
    # Unrotated and bifactor solutions have a general factor, which everything should load on.
    specific = salient[:, int(rotation is not None and rotation.criterion == "bifactor") :]
    if rotation is not None and (crossing := specific.sum(axis=1) > 1).any():
        yield f"Cross-loading (two of {SALIENT} or more): {quoted(names[crossing], 30)}."
    cor = fit.residuals + fit.implied
    # What is left over must also be beyond the sampling error of the largest of so many residuals.
    noise = np.sqrt(2 * np.log(10 * cor.size) / fit.n_obs)
    left_over = fit.residuals * np.sign(cor) > np.fmax(_LEFT_OVER, noise)
    for marked, text in (
        (np.abs(cor) >= _REDUNDANT, f"Redundant (correlated {_REDUNDANT} or more)"),
        (left_over, "Redundant (more alike than the factors explain)"),
    ):
        pairs = np.argwhere(np.triu(marked, 1))
        if len(pairs):
            shown = "; ".join(
                f"{quoted(names[[i]])} and {quoted(names[[j]])}" for i, j in pairs[:8]
            )
            yield f"{text}: {shown}{f' and {len(pairs) - 8} more' * (len(pairs) > 8)}."


def _fit_lines(fit: EFANumbers) -> str:
    shown = {name: number_text(value) for name, value in fit.indices.items()}
    if np.isnan(fit.chi_square):
        reason = "it does not hold for this matrix" + f" ({fit.source.origin})" * bool(
            fit.source.origin
        )
        if fit.model.method == "pca":
            reason = "components are not a factor model"
        elif np.isnan(fit.n_obs):
            reason = "the sample size is not given"
        elif fit.stored["testable"]:
            reason = "it is undefined at these estimates"
        return f"SRMR {shown['srmr']}. No chi-square test: {reason}."
    test = f"Chi-square {fit.chi_square:.2f} (Bartlett-corrected), df {fit.df}"
    if fit.df == 0:
        return f"{test}, so the model cannot be tested. SRMR {shown['srmr']}"
    return (
        f"{test}, {p_text(float(fit.p_value))}\n"
        f"RMSEA {shown['rmsea']} (90% {shown['rmsea_ci_lower']} to {shown['rmsea_ci_upper']}), "
        f"CFI {shown['cfi']}, TLI {shown['tli']}, SRMR {shown['srmr']}, "
        f"BIC {fit.indices['bic']:.1f}"
    )


def notices(fit: EFANumbers) -> list[str]:
    lines = describe_problems(np.asarray(fit.status))
    if fit.improper:
        names = quoted(np.array(fit.names)[fit.heywood])
        lines.append(
            f"Heywood case: the uniqueness of {names} is at or below {fit.model.min_uniqueness:g}."
        )
    if fit.smoothed:
        lines.append("The matrix was not positive definite, so its least eigenvalues were raised.")
    if fit.n_optima > 1:
        lines.append(
            f"This is the best of {fit.n_optima} optima, reached from {fit.n_starts} starts."
        )
    return [wrapped(line) for line in lines]


def batch_blocks(fits: EFANumbers) -> Blocks:
    """Loadings are left out, since factors are not matched across datasets."""
    good = fits.converged
    parts: Blocks = [
        heading(fits),
        f"{good.size:,} datasets: {good.sum():,} converged, {fits.improper.sum():,} Heywood cases, "
        f"{(fits.n_optima > 1).sum():,} with local optima",
    ]
    if good.any():
        rows = [fits.discrepancy[good], fits.chi_square[good], *fits.uniquenesses[good].T]
        labels = ["discrepancy", "chi-square", *(f"uniqueness of {name}" for name in fits.names)]
        spread = np.percentile(rows, [5, 50, 95], axis=1).T
        parts.append(Grid.of("Converged fits", spread, labels, ["5%", "median", "95%"]))
    return [*parts, *describe_problems(np.asarray(fits.status))]
