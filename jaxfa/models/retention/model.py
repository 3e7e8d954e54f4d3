"""`choose_factors`, and `Retention`, the same analysis as a model for simulations."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from jaxfa.base.choices import RULES, USUAL_RULES
from jaxfa.base.errors import (
    InputError,
    require_choice,
    require_count,
    require_number,
    require_seed,
)
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import MAX_FACTORS
from jaxfa.core.search import Starts
from jaxfa.data.columns import DEFAULT_CORRELATION
from jaxfa.data.reduction import Reduction
from jaxfa.engine.execution import Execution, split_options
from jaxfa.models.efa.model import EFA
from jaxfa.models.estimator import Guide
from jaxfa.models.matrix_model import MatrixModel
from jaxfa.models.retention.estimator import RetentionEstimator
from jaxfa.models.retention.parallel import EIGENVALUES, NULLS
from jaxfa.results.choice import FactorChoice

MAX_DRAWS = 100_000
_USED_BY = {
    "seed": ("parallel", "hull", "comparison_data"),
    "eigenvalues": ("parallel",),
    **dict.fromkeys(["null", "n_draws", "percentile"], ("parallel", "hull")),
    "method": ("vss1", "vss2", "hull"),
    "n_starts": ("vss1", "vss2", "bic", "rmsea", "chi_square", "hull"),
}


@checks_keywords()
@dataclass(frozen=True)
class Retention(MatrixModel):
    """Rules for the number of factors, as a model for simulations.

    An option that none of the chosen rules uses is refused.

    Args:
        max_factors: The most factors that are fitted. Parallel analysis and the empirical Kaiser
            criterion fit nothing, and can suggest more.
        method: The extraction for VSS and the Hull method. The other rules that fit always use ML.
        seed: The seed of parallel analysis and of comparison data.
        rules: The names of the rules to run, or `"all"`, which adds `"hull"` and
            `"comparison_data"` to the default.
        eigenvalues: Whether parallel analysis compares the eigenvalues of `"components"`, or of
            `"factors"` with squared multiple correlations as communalities.
        null: How parallel analysis makes data without factors: `"normal"` draws, or the data
            `"permuted"` within each column, with missing cells left in place. The default is normal
            for Pearson correlations of complete rows, and otherwise permuted.
        n_draws, percentile: How many such datasets it makes, and the percentile of their
            eigenvalues that the sample's must exceed. The Hull method uses them too.
        missing, correlation, n_starts: As for `EFA`.
    """

    max_factors: int = 8
    method: str = "minres"
    seed: int | None = 0
    _: KW_ONLY
    rules: Sequence[str] = USUAL_RULES
    eigenvalues: str = "components"
    null: str | None = None
    n_draws: int = 1000
    percentile: float = 95
    missing: str = "listwise"
    correlation: str = DEFAULT_CORRELATION
    n_starts: Starts = "auto"

    def __post_init__(self) -> None:
        require_count("max_factors", self.max_factors, most=MAX_FACTORS)
        require_choice("method", self.method, ["minres", "ml", "ipf", "pf", "pca"])
        EFA(1, missing=self.missing, correlation=self.correlation, n_starts=self.n_starts)
        require_choice("eigenvalues", self.eigenvalues, EIGENVALUES)
        require_count("n_draws", self.n_draws, 20, MAX_DRAWS)
        require_number("percentile", self.percentile, 0, 100, strict=True)
        if self.null is not None:
            require_choice("null", self.null, NULLS)
        if self.null == "normal" and not self._plain:
            raise InputError(
                "These correlations have more sampling error than those of complete normal data, "
                "so parallel analysis would find too many factors. Use null='permuted'."
            )
        rules = [self.rules] if isinstance(self.rules, str) else self.rules
        rules = list(RULES) if isinstance(rules, list | tuple) and [*rules] == ["all"] else rules
        if not isinstance(rules, list | tuple) or not rules:
            raise InputError(f"rules must list some of {', '.join(RULES)}; not {self.rules!r}.")
        for rule in rules:
            require_choice("A rule", rule, list(RULES))
        object.__setattr__(self, "rules", tuple(rule for rule in RULES if rule in rules))
        self._require_options_used()
        object.__setattr__(self, "seed", require_seed(self.seed))

    def _require_options_used(self) -> None:
        for option, rules in _USED_BY.items():
            if getattr(self, option) != getattr(Retention, option) and not {*rules} & {*self.rules}:
                raise InputError(
                    f"{option} has no effect on these rules; it applies to {', '.join(rules)}."
                )

    @property
    def needs_rows(self) -> bool:
        permutes = self.null == "permuted" or not self._plain
        has_null = "parallel" in self.rules or "hull" in self.rules
        return (has_null and permutes) or "comparison_data" in self.rules

    @property
    def _plain(self) -> bool:
        return self.reduction == Reduction()

    @property
    def effort(self) -> int:
        return 1000 if self.needs_rows or set(self.rules) - {"parallel", "ekc", "map"} else 1

    def estimator(self, names: tuple[str, ...], guide: Guide) -> RetentionEstimator:
        if len(names) < 3:
            raise InputError(f"A factor needs 3 variables, and there are {len(names)}.")
        return RetentionEstimator(self, len(names), guide)


@checks_keywords(Retention, Execution)
def choose_factors(
    data: object,
    max_factors: int = 8,
    method: str = "minres",
    seed: int | None = 0,
    **options: object,
) -> FactorChoice:
    """Suggest a number of factors by each of several rules, and return a `FactorChoice`.

    Args:
        data: A table, an array `(..., n, p)` or `Moments`.
        max_factors, method, seed: As for `Retention`.
        options: The other options of `Retention`, and `chunk_size`, `n_threads`, `device` and
            `progress`.
    """
    settings, execution = split_options(options)
    build: Callable[..., Retention] = Retention  # which checks its own options
    return build(max_factors, method, seed, **settings).fit(data, **execution)
