"""How an SEM's fit prints."""

from typing import Protocol

import numpy as np

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.display import Blocks, Grid, number_text, p_text, printable
from jaxfa.core.status import Status
from jaxfa.data.meaning import Label
from jaxfa.results.parameters import Listing, parameter_grid, wald_tests
from jaxfa.results.problems import describe_problems
from jaxfa.results.sem.indices import own_suffix

_SECTIONS = {
    "=~": "Loadings",
    "~": "Regressions",
    "~~": "Covariances",
    "~1": "Intercepts",
    "|": "Thresholds",
    "variance": "Variances",
    "~*~": "Scales",
    ":=": "Defined",
}
_TRIVIAL = (("~1", 0), ("~*~", 1))  # fixed values that are not worth a line


def parameter_blocks(
    names: dict[str, list[str | int]],
    numbers: Arrays,
    group_labels: tuple[Label, ...],
    sizes: Array,
) -> Blocks:
    """From `SEMFit.columns`, a table for each kind of parameter in each group."""
    estimates, se = numbers["est"], numbers["se"]
    z, p = wald_tests(estimates, se)
    shown_se = np.where(se == 0, np.nan, se)
    columns = {"estimate": estimates, "se": shown_se, "z": z, "p": p, "std": numbers["std_all"]}
    sections: dict[tuple[object, object], list[tuple[int, str]]] = {}
    for i, (lhs, op, rhs, group, label) in enumerate(zip(*names.values(), strict=True)):
        if se[i] == 0 and (op, estimates[i]) in _TRIVIAL:
            continue
        text = f"{lhs} {op} {rhs}".strip() + f" ({label})" * bool(label and op != ":=")
        section = "variance" if op == "~~" and lhs == rhs else op
        sections.setdefault((group, section), []).append((i, text))
    parts: Blocks = []
    for group in [*range(1, len(sizes) + 1), 0]:
        if group and group_labels:
            label, size = group_labels[group - 1], sizes[group - 1]
            parts.append(printable(f"Group {group}: {label}, {size:,.0f} rows"))
        for op, title in _SECTIONS.items():
            if (group, op) in sections:
                rows, labels = map(list, zip(*sections[group, op], strict=True))
                parts.append(
                    Grid(title, labels, {name: part[rows] for name, part in columns.items()})
                )
    return parts


def fit_lines(
    indices: Arrays, test_name: str, test: tuple[float, int, float], testable: bool
) -> str:
    """`test` is the chi-square, its degrees of freedom and its p-value."""
    chi_square, df, p_value = test
    shown = {name: number_text(value) for name, value in indices.items()}
    if not testable:
        return f"SRMR {shown['srmr']}. Tests and standard errors do not hold for this matrix."
    line = f"Chi-square {chi_square:.2f}{f' ({test_name})' * bool(test_name)}, df {df}"
    lines = [f"{line}, {p_text(p_value) if df > 0 else 'so the model cannot be tested'}"]
    kind = own_suffix(indices)
    if df > 0 and np.isnan(chi_square) and np.isfinite(indices["chisq"]):
        plain = f"Unscaled chi-square {indices['chisq']:.2f}, df {df}"
        lines = [f"{plain}. There is no {test_name} test: its scaling is not positive."]
    if df > 0:
        cfi, tli, rmsea, low, high = (
            shown[name + kind]
            for name in ("cfi", "tli", "rmsea", "rmsea_ci_lower", "rmsea_ci_upper")
        )
        lines.append(
            f"{kind[1:].title()}{': ' * bool(kind)}RMSEA {rmsea} (90% {low} to {high}), CFI {cfi}, "
            f"TLI {tli}, SRMR {shown['srmr']}"
        )
    logl, aic, bic = (indices[name] for name in ("logl", "aic", "bic"))
    if np.isfinite(logl):
        lines.append(f"Log-likelihood {logl:.2f}, AIC {aic:.1f}, BIC {bic:.1f}")
    return "\n".join(lines)


class _Fits(Protocol):
    """A batch of SEMs or of MNLFAs."""

    @property
    def estimates(self) -> Array: ...
    @property
    def se(self) -> Array: ...
    @property
    def admissible(self) -> Array: ...
    @property
    def converged(self) -> Array: ...
    @property
    def status(self) -> Status | Array: ...
    @property
    def listing(self) -> Listing: ...
    def heading(self) -> str: ...


def batch_blocks(fits: _Fits) -> Blocks:
    good = fits.converged
    columns = {"estimate": fits.estimates[good], "se": fits.se[good]}
    listing = Listing(estimates=fits.listing["estimates"])
    return [
        fits.heading(),
        f"{good.size:,} datasets: {good.sum():,} converged, of which "
        f"{(good & ~fits.admissible).sum():,} are inadmissible",
        *([parameter_grid(listing, columns)] if good.any() else []),
        *describe_problems(np.asarray(fits.status)),
    ]
