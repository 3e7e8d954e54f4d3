"""`EFAFit`: the estimates of one dataset or a batch, with their errors, scores and tables."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxfa.base.arrays import Array, Arrays, diagonal, one_or_each
from jaxfa.base.display import Blocks
from jaxfa.base.errors import InputError
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import matrix_frame, plain
from jaxfa.core.efa import analysis
from jaxfa.core.posterior.fixed import ItemParameters, padded_cuts
from jaxfa.core.rotation import align
from jaxfa.core.scores import POSTERIOR_METHODS, Solution, require_method
from jaxfa.data.answers import Answers
from jaxfa.data.meaning import Label
from jaxfa.data.moments import to_correlations
from jaxfa.data.source import Chunk
from jaxfa.engine.execution import Execution, ExecutionOptions
from jaxfa.results.efa import display
from jaxfa.results.efa.numbers import EFANumbers, EFAOptions
from jaxfa.results.efa.standard_errors import StandardErrors
from jaxfa.results.fit import Path, not_definite
from jaxfa.results.parameters import Listing, all_cells, cells_where
from jaxfa.results.scoring.linear import LinearRule, linear_rule
from jaxfa.results.scoring.posterior import fixed_rule
from jaxfa.results.scoring.record import ScoringOptions
from jaxfa.results.scoring.rule import BatchRules, Rule
from jaxfa.results.scoring.scorer import Scorer, batch_rules

if TYPE_CHECKING:
    import pandas as pd

_REPORTED = (
    "names loadings structure unrotated_loadings rotation_matrix factor_correlation uniquenesses "
    "communalities complexity heywood residuals discrepancy chi_square df p_value n_obs converged "
    "status n_starts n_optima smoothed indices"
).split()


class EFADescription(EFAOptions, Protocol):
    def standard_errors(
        self, fit: "EFAFit", kind: str, data: object, execution: Execution
    ) -> StandardErrors: ...


@dataclass(frozen=True, repr=False, eq=False)
class EFAFit(EFANumbers):
    """The solution of an EFA with p variables and k factors, on the standardised scale.

    Attributes:
        loadings: The pattern matrix `(p, k)`: the variables' regression weights on the factors.
        structure: The correlations `(p, k)` between variables and factors.
        factor_correlation: The correlations `(k, k)` between the factors.
        factor_names: `F1`, `F2`, and so on.
        unrotated_loadings, rotation_matrix: `(p, k)` and `(k, k)`. Their product is `loadings`.
        communalities, uniquenesses: The share `(p,)` of each variable's variance that the factors
            explain, and the rest.
        complexity: Hofmann's index `(p,)`, which is about how many factors a variable loads on.
        heywood: Whether each variable `(p,)` is a Heywood case.
        explained_variance: The variance `(k,)` that each factor explains.
        implied, residuals: The correlations `(p, p)` that the model implies, and the observed less
            the implied ones.
        discrepancy: The ML discrepancy at the estimates, whichever method made them.
        chi_square, df, p_value: The test of exact fit, with Bartlett's correction.
        indices: A dict with `rmsea`, its 90% limits `rmsea_ci_lower` and `rmsea_ci_upper`, `cfi`,
            `tli`, `srmr`, `rmsr`, `aic` and `bic`.
        n_starts, n_optima: How many starts the search made, and how many optima they reached.
        smoothed: Whether `smooth=True` had to change the matrix.
    """

    model: EFADescription

    def paths(self, cut: float | None, group: Label | None) -> list[Path]:
        if group is not None:
            raise InputError("An EFA has no groups.")
        k = self.model.n_factors
        phi = np.triu(self.factor_correlation, 1)
        cut = max(display.SALIENT if cut is None else cut, 1e-9)
        arrows = np.argwhere(np.abs(self.loadings) >= cut).tolist()
        # Correlations get a third of the cut: smaller ones than loadings still matter.
        arcs = np.argwhere(np.abs(phi) >= cut / 3).tolist()
        return [Path(j, k + i, self.loadings[i, j]) for i, j in arrows] + [
            Path(i, j, phi[i, j], directed=False) for i, j in arcs
        ]

    @checks_keywords()
    def standard_errors(
        self, kind: str = "information", data: object = None, **options: Unpack[ExecutionOptions]
    ) -> StandardErrors:
        """Analytic standard errors of the rotated solution, as `StandardErrors`.

        They come from implicit differentiation, with the divisor N - 1.

        Args:
            kind: `"information"` assumes normal data and a true model. `"sandwich"` assumes
                neither.
            data: The rows that were fitted, which sandwich errors need.
        """
        return self.model.standard_errors(
            self, kind, data, dataclasses.replace(self.execution, **options)
        )

    @checks_keywords()
    def scorer(
        self,
        method: str = "regression",
        *,
        mean: ArrayLike | None = None,
        sd: ArrayLike | None = None,
        **options: Unpack[ScoringOptions],
    ) -> Scorer:
        """Make a `Scorer`, which computes factor scores for these or for new data.

        Args:
            method: `"regression"`, `"bartlett"`, `"anderson-rubin"` or `"ten-berge"`; or the
                posterior mode `"map"` or mean `"eap"`. After polychoric correlations the last two
                take the items as ordinal. After Pearson correlations both are regression scores
                from the implied correlations.
            mean, sd: Standardise new data by these, in place of the fitted sample's means and
                standard deviations. The fit of a correlation matrix needs them.
            options: The options of `Scorer.with_options`.
        """
        method, answers = require_method(method), self.answers
        rule: Rule | BatchRules
        if method in POSTERIOR_METHODS and answers is not None:
            if mean is not None or sd is not None:
                raise InputError(f"mean and sd apply only to weights, not to {method!r} scores.")
            rule = self._posterior(method, answers)
        else:
            rule = self._weights(method, answers, mean, sd)
            method = rule.method
        scorer = Scorer(method, self.names, self.factor_names, rule)
        return scorer.with_coding(self.coding).with_options(**options)

    def _posterior(self, method: str, answers: Answers) -> Rule | BatchRules:
        levels, thresholds, (p, k) = answers.levels, answers.thresholds, self.loadings.shape[-2:]
        if levels is None or thresholds is None:
            raise InputError(
                "Rank correlations imply no posterior. Fit with correlation='polychoric', or use "
                "regression scores."
            )

        def rule_of(index: tuple[int, ...]) -> Rule:
            given = ItemParameters(
                loadings=self.loadings[index],
                intercepts=np.zeros(p),
                item_effects=np.zeros((p, 0)),
                residual_cov=np.diag(self.uniquenesses[index]),
                thresholds=padded_cuts([own[~np.isnan(own)] for own in thresholds[index]]),
                factor_mean=np.zeros(k),
                factor_effects=np.zeros((k, 0)),
                factor_cov=self.factor_correlation[index],
            )
            known = (tuple(own[~np.isnan(own)].tolist()) for own in levels[index])
            return fixed_rule(method, self.names, given, dict(zip(self.names, known, strict=True)))

        return batch_rules(self.ids.shape, rule_of)

    def _weights(
        self, method: str, answers: Answers | None, mean: ArrayLike | None, sd: ArrayLike | None
    ) -> LinearRule:
        shape = self.uniquenesses.shape

        def of_chunk(chunk: Chunk, _: slice) -> Arrays:
            return (
                {"cov": chunk.cov} if chunk.mean is None else {"cov": chunk.cov, "mean": chunk.mean}
            )

        moments = self.from_inputs(of_chunk)
        with np.errstate(invalid="ignore"):
            units = {"mean": moments.get("mean"), "sd": np.sqrt(diagonal(moments["cov"]))}
        for name, given in (("mean", mean), ("sd", sd)):
            if given is not None:
                units[name] = np.broadcast_to(one_or_each(name, given, shape[-1]), shape)
        if sd is not None and (np.asarray(sd) <= 0).any():
            raise InputError("sd must be positive.")
        solution = Solution(
            self.loadings,
            self.factor_correlation,
            self.uniquenesses,
            to_correlations(moments["cov"]),
        )
        if method in POSTERIOR_METHODS:
            method, solution = "regression", solution._replace(cor=self.implied)
        observed = answers and self._of_answers(answers)
        if observed is not None and method != "regression":
            # These methods promise something of the scores, which are sums of the answers.
            solution, observed = observed, None
        assert units["sd"] is not None
        return linear_rule(method, self.names, solution, units["mean"], units["sd"], None, observed)

    def _of_answers(self, answers: Answers) -> Solution:
        """The linear model of the answers, after polychoric or rank correlations."""
        phi = self.factor_correlation
        loadings = answers.linear(self.loadings, self.communalities)
        uniquenesses = 1 - (loadings @ phi * loadings).sum(axis=-1)
        return Solution(loadings, phi, uniquenesses, to_correlations(answers.raw_cov))

    def scores(
        self,
        data: object,
        method: str = "regression",
        *,
        se: bool = False,
        **options: Unpack[ScoringOptions],
    ) -> "Array | pd.DataFrame":
        """Factor scores of `data`. This is short for `fit.scorer(method)(data)`."""
        return self.scorer(method, **options)(data, se=se)

    @property
    def listing(self) -> Listing:
        rotation, factors = self.model.resolved_rotation, self.factor_names
        free = np.triu(np.ones((len(factors),) * 2), 1) * bool(rotation and rotation.oblique)
        return Listing(
            loadings=all_cells("loadings", self.names, factors),
            factor_correlation=cells_where(all_cells("factor_correlation", factors, factors), free),
            uniquenesses=all_cells("uniquenesses", self.names),
        )

    def parameter_fields(self) -> Arrays:
        return dict(analysis.parameter_fields(self.estimate))  # type: ignore[arg-type]

    def flags(self) -> Arrays:
        poor = (self.congruence < align.POOR_MATCH).any(axis=-1)
        smoothed = {"smoothed": self.smoothed} if self.model.smooth else {}
        return {"heywood": self.improper, "poorly_matched": np.asarray(poor), **smoothed}

    def null_moments(self, kind: str) -> list[tuple[Array | None, Array]]:
        if not self.stored["testable"]:
            raise InputError(
                f"A {kind} bootstrap needs the covariances of complete rows, not "
                f"{self.source.origin or 'a smoothed matrix'}. Use kind='rows'."
            )
        if np.linalg.eigvalsh(self.implied)[0] < 1e-10:
            raise not_definite(kind)
        sd = np.sqrt(self.moments.cov.diagonal())
        return [(None, self.implied * np.outer(sd, sd))]

    def turned(self, orthogonal: Array) -> "EFAFit":
        """The same solution with its factors reordered or reflected."""
        loadings, phi = map(
            np.asarray, align.turned(self.loadings, self.factor_correlation, orthogonal)
        )
        turned = {"loadings": loadings, "factor_correlation": phi}
        return dataclasses.replace(self, stored=self.stored | turned)

    def heading(self) -> str:
        return display.heading(self)

    def to_dict(self) -> dict[str, object]:
        rotation = self.model.resolved_rotation
        model = vars(self.model) | {
            "method": self.method_name,
            "rotation": rotation and rotation.to_dict(),
        }
        return plain({name: getattr(self, name) for name in _REPORTED} | {"model": model})

    def to_frame(self) -> "pd.DataFrame":
        """A row for each variable, with its loadings, communality, uniqueness and complexity."""
        return matrix_frame(self.loadings, self.names, self.factor_names).assign(
            communality=self.communalities.ravel(),
            uniqueness=self.uniquenesses.ravel(),
            complexity=self.complexity.ravel(),
            heywood=self.heywood.ravel(),
        )

    def blocks(self) -> Blocks:
        return display.batch_blocks(self) if self.ids.ndim else display.fit_blocks(self)
