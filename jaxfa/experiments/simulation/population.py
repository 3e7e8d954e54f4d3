"""`Population`: the model that simulated data come from."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxfa.base.arrays import Array, finite_copy
from jaxfa.base.errors import InputError, require_count, require_number, require_seed
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.limits import require_sample_size
from jaxfa.base.result import factor_names, plain
from jaxfa.core import draws
from jaxfa.core.draws import GroupRecipes, Recipe
from jaxfa.core.numerics.random import seed_words
from jaxfa.core.precision import callers_float64
from jaxfa.data.drawing import draw_rows
from jaxfa.data.moments import Moments
from jaxfa.data.table import default_names, require_names
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation import groups as grouping
from jaxfa.experiments.simulation import population_options as checks
from jaxfa.experiments.simulation import recipe as steps
from jaxfa.experiments.simulation.distribution import Distribution
from jaxfa.experiments.simulation.groups import GroupsOption, SampleSize
from jaxfa.experiments.simulation.missingness import mechanism_of, with_missing
from jaxfa.experiments.simulation.model_error import minor_covariances, own_model
from jaxfa.experiments.simulation.moderation import build_moderation

if TYPE_CHECKING:
    import pandas as pd

    from jaxfa.models.sem.population import StatedPaths


_T = TypeVar("_T")

Effects = Mapping[str, Mapping[str, Mapping[str, float]]]  # see `moderation`
ByVariable = ArrayLike | Mapping[str, ArrayLike]  # one for all, one for each, or some by name


@checks_keywords()
@dataclass(frozen=True, repr=False, eq=False, init=False)
class Population(Distribution):
    """The factor model that a simulation draws its samples from.

    Its covariances are L Phi L' + Psi, before any model error or thresholds. The options that
    describe variables take one value for all, a list with one for each, or a dict by name.

    Args:
        loadings: The loadings `(p, k)`, or `(p,)` for one factor.
        factor_correlation: A matrix `(k, k)`, or one number for all pairs. The default is 0.
        uniquenesses: A vector `(p,)`, one number, or the residual covariances `(p, p)`. The default
            gives every variable a variance of 1.
        skewness, kurtosis: The shape of each variable. Kurtosis is excess, so 0 is normal.
        nonnormal: The generator for those shapes: `"vale-maurelli"` or `"independent"`.
        t_df: Draw from a multivariate t with these degrees of freedom and the same covariances.
        thresholds: The standard scores at which items are cut into the categories 1, 2, and so on.
            An item without any stays continuous.
        binary: The predictors that are 0 or 1: their names, or a dict of their shares of ones.
        missing_rate: The chance that a value is missing.
        missing_mechanism: `"mcar"`; `"mar"`, where that chance is higher when a cause is above its
            median; or `"mnar"`, where each variable is its own cause.
        missing_cause: The cause for `"mar"`: a name, or a dict from variables to their causes. The
            default is the first variable.
        missing_ratio: How many times higher the chance is above the median, 4 by default.
        rmsea: Add model error, as minor factors, until `rmsea_of` has this population RMSEA.
        rmsea_of: `"efa"`, with the true number of factors; `"cfa"`, the population's own model with
            its values freed; or the syntax of any SEM.
        model_error_seed: The seed of the minor factors' loadings.
        means, names, factor_names: The variables' means and names, and the factors' names.
        moderators: A dict of covariates, which samples hold as further columns. Each is `"normal"`,
            or `"binary"` for 0 and 1 in equal numbers.
        moderation: Their effects, as in `{"intercept": {"x2": {"sex": 0.5}}}`.
        groups: A number of groups, or a list with a dict for each, of the options in which it
            differs. Each group is a population of its own, and this one's parameters are the
            first's.
        group_sizes: The proportions in which the groups share a total `n_obs`.
        group_name: The name of the column that numbers the groups from 1, `"group"` by default.

    Attributes:
        cov: The covariances of the complete data that `sample` draws.
    """

    skewness: ByVariable
    kurtosis: ByVariable
    nonnormal: str | None
    t_df: float | None
    thresholds: ByVariable | None
    binary: Sequence[str] | Mapping[str, float] | None
    missing_mechanism: str | None
    missing_cause: str | Mapping[str, str] | None
    missing_ratio: float | None
    rmsea: float | None
    rmsea_of: str | None
    model_error_seed: int | None
    moderation: Effects | None
    groups: tuple["Population", ...]
    _cut_units: tuple[ArrayLike, ArrayLike] | None  # the origin and unit of `thresholds`
    _settings: Mapping[str, object] = field(init=False)
    cov: Array = field(init=False)  # of the complete data that `sample` draws

    def __init__(
        self,
        loadings: ArrayLike,
        factor_correlation: ArrayLike | None = None,
        uniquenesses: ArrayLike | None = None,
        *,
        skewness: ByVariable = 0,
        kurtosis: ByVariable = 0,
        nonnormal: str | None = None,
        t_df: float | None = None,
        thresholds: ByVariable | None = None,
        binary: Sequence[str] | Mapping[str, float] | None = None,
        missing_rate: ByVariable | None = None,
        missing_mechanism: str | None = None,
        missing_cause: str | Mapping[str, str] | None = None,
        missing_ratio: float | None = None,
        rmsea: float | None = None,
        rmsea_of: str | None = None,
        model_error_seed: int | None = None,
        means: ByVariable = 0,
        moderators: Mapping[str, str] | None = None,
        moderation: Effects | None = None,
        names: Sequence[str] | None = None,
        factor_names: Sequence[str] | None = None,
        groups: GroupsOption | None = None,
        group_sizes: ArrayLike | None = None,
        group_name: str | None = None,
        _stated: "StatedPaths | None" = None,
        _cut_units: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        fields = vars(self)  # a frozen instance can be set only through its dict
        if groups is None or (isinstance(groups, tuple) and not groups):
            checks.require_governed(given)
            fields.update(given, groups=())
            self._check_and_complete()
        else:
            fields.update(grouping.fields_of_groups(given, Population))
        self._keep_settings(given)
        self._find_cov()

    def _keep_settings(self, given: Mapping[str, object]) -> "Population":
        kept = {name: one for name, one in given.items() if one is not None and name[0] != "_"}
        vars(self)["_settings"] = copy.deepcopy(kept)
        return self

    def _find_cov(self) -> None:
        p = len(self.names)
        vars(self)["cov"] = finite_copy("cov", self.joint_moments()[1][:p, :p])

    def _check_and_complete(self) -> None:
        loadings = checks.checked_loadings(self.loadings)
        p, k = loadings.shape
        names = default_names(p) if self.names is None else require_names(self.names, p)
        factors = require_names(_or(self.factor_names, factor_names(k)), k)
        phi = checks.checked_factor_correlation(self.factor_correlation, k)
        communalities = np.einsum("pk,pk->p", loadings @ phi, loadings)
        residual = checks.checked_residual_covariances(self.uniquenesses, communalities, names)
        latent = loadings @ phi @ loadings.T + residual
        means = checks.number_for_each("means", self.means, names)
        shares = steps.binary_shares(self.binary, names, means, latent)
        seed = require_count("model_error_seed", _or(self.model_error_seed, 0), least=0)
        if rmsea := require_number("rmsea", _or(self.rmsea, 0), 0, 1):
            aim = _or(self.rmsea_of, "efa")
            if aim == "cfa":
                stated = self._stated
                aim = stated.model if stated else own_model(loadings, residual, names, factors)
            exact = Moments(latent, mean=means, names=names)
            psi = residual.diagonal() * (shares == 0)
            latent = latent + minor_covariances(exact, psi, k if aim == "efa" else aim, rmsea, seed)
        latent.flags.writeable = False
        vars(self).update(
            loadings=loadings,
            factor_correlation=phi,
            uniquenesses=residual.diagonal(),
            means=means,
            names=names,
            factor_names=factors,
            latent_cov=latent,
            rmsea=rmsea,
            model_error_seed=seed,
            missing_mechanism=mechanism_of(
                self.missing_mechanism, self.missing_cause, self.missing_ratio
            ),
        )
        self._find_recipe(shares)

    def _find_recipe(self, shares: Array) -> None:
        names, means, sd = self.names, self.means, np.sqrt(self.latent_cov.diagonal())
        cuts = latent_cuts = None
        if self.thresholds is not None:
            cuts = steps.checked_cuts(self.thresholds, names, shares > 0)
        if cuts is not None:
            if self._cut_units is not None:
                origin, unit = map(np.asarray, self._cut_units)
                cuts = (origin - means) / sd + cuts * (unit / sd)
            elif self._stated is None and means[np.isfinite(cuts[0])].any():
                raise InputError(
                    "Ordinal items have no means of their own: move their thresholds instead."
                )
            steps.require_reachable(cuts, names)
            latent_cuts = means + cuts * sd
        moments = (
            checks.number_for_each("skewness", self.skewness, names),
            checks.number_for_each("kurtosis", self.kurtosis, names),
        )
        recipe = steps.build_recipe(
            self.latent_cov, names, moments, self.nonnormal, self.t_df, cuts, shares
        )
        is_normal = not (self.t_df or np.any(moments) or shares.any())
        if self._stated and self._stated.products:
            if self.t_df or np.any(moments) or cuts is not None or self.rmsea or self.moderators:
                raise InputError(
                    "A population with a product cannot have skewness, kurtosis, t_df, thresholds, "
                    "model error or moderators too. Draw such rows with a generator of your own."
                )
            recipe, is_normal = recipe._replace(products=self._stated.products), False
        moderation = build_moderation(
            self.moderators,
            self.moderation,
            names,
            self.factor_names,
            loadings=self.loadings,
            phi=self.factor_correlation,
            latent_cov=self.latent_cov,
            exactly_normal=is_normal and not self.rmsea,
        )
        means = np.where(recipe.is_ordinal | recipe.is_binary, 0, means)
        recipe = recipe._replace(mean=means if means.any() else None, moderation=moderation)
        rate, mechanism = _or(self.missing_rate, 0), str(self.missing_mechanism)
        vars(self).update(
            recipe=with_missing(
                recipe, names, rate, mechanism, self.missing_cause, self.missing_ratio
            ),
            missing_rate=float(checks.number_for_each("missing_rate", rate, names).max()),
            latent_cuts=latent_cuts,
            is_normal=is_normal,
        )

    @classmethod
    def from_syntax(cls, syntax: str, **options: object) -> "Population":
        """Make a population from lavaan syntax that gives each of its parameters a value.

        Covariances and means that are left out are zero. A variance that is left out gets the value
        that gives its variable a total variance of 1. Values in `c()` make groups.
        """
        from jaxfa.models.sem.population import describe

        each = describe(syntax, options.get("binary"))
        groups = options.get("groups")
        changes = [{}] * len(each) if groups is None else grouping.changes_by_group(groups)
        if len(each) not in (1, len(changes)):
            raise InputError(f"c() lists {len(each)} values, but there are {len(changes)} groups.")
        for own in (options, *changes):
            checks.require_once(each[0], own, "the syntax")
        arguments = each[0] | options
        if len(each) > 1:
            arguments["groups"] = [
                {name: one for name, one in described.items() if name not in grouping.SHARED}
                | {**own}
                for described, own in zip(each, changes, strict=True)
            ]
        build: Callable[..., Population] = cls
        return build(**arguments)._keep_settings({"syntax": syntax, **options})

    @classmethod
    def from_fit(cls, fit: object, **options: object) -> "Population":
        """Make the population in which a fitted EFA or SEM is true, with thresholds and groups."""
        from jaxfa.experiments.simulation.fitted import describe_fit

        described, suggested = describe_fit(fit)
        checks.require_once(described, options, "the fit")
        build: Callable[..., Population] = cls.from_syntax if "syntax" in described else cls
        return build(**described | suggested | options)

    @classmethod
    def from_cov(
        cls, cov: ArrayLike, mean: ArrayLike | None = None, **options: object
    ) -> "Population":
        """Make a population with these covariances and no factors. A frame gives the names."""
        moments = cov if isinstance(cov, Moments) else Moments(cov)  # type: ignore[arg-type]
        matrix = checks.checked_covariances(moments.cov)
        described = {"loadings": np.zeros((len(matrix), 0)), "uniquenesses": matrix}
        checks.require_once({**described, "factor_correlation": None}, options, "the matrix")
        options = {"names": moments.names, "means": _or(moments.mean, 0)} | options
        if mean is not None:
            by_name = hasattr(mean, "to_dict") and set(mean.to_dict()) == set(moments.names)
            options["means"] = dict(mean) if by_name else mean  # type: ignore[arg-type]
        build: Callable[..., Population] = cls
        return build(**described, **options)._keep_settings({"cov": matrix, **options})

    @classmethod
    def simple(
        cls,
        n_factors: int,
        items_per_factor: int,
        loadings: ArrayLike = (0.5, 0.8),
        *,
        cross_loading: float | None = None,
        n_cross_loadings: int | None = None,
        **options: object,
    ) -> "Population":
        """Make a population with simple structure.

        With no factors, it has `items_per_factor` unrelated items.

        Args:
            loadings: One number, or a range over which each factor's loadings fall evenly.
            cross_loading, n_cross_loadings: The last `n_cross_loadings` items of each factor, one
                by default, also load `cross_loading` on the next factor.
        """
        pattern = checks.simple_structure(
            n_factors, items_per_factor, loadings, cross_loading, n_cross_loadings
        )
        # A misspelt keyword may be one of this method's, or one of the class's.
        build: Callable[..., Population] = functools.partial(cls, pattern)
        return checks_keywords(cls, cls.simple)(build)(**options)

    def to_dict(self) -> dict[str, object]:
        """The settings that describe this population in a study's `[population]` table."""
        return plain(dict(self._settings))

    def sized(self, n_obs: SampleSize) -> tuple["Population", int]:
        """The population whose groups have the sizes that `n_obs` may list, and their sum."""
        sizes = grouping.listed_sizes(n_obs, len(self.groups))
        if sizes is None:
            self.recipe_for(total := require_count("n_obs", n_obs))
            return self, total
        sized = copy.copy(self)
        vars(sized)["group_sizes"] = grouping.checked_sizes(sizes, len(sizes))
        sized._keep_settings({**self._settings, "group_sizes": sizes})._find_cov()
        return sized, sum(sizes)

    def recipe_for(self, n_obs: int) -> Recipe | GroupRecipes:
        if not self.groups:
            return self.recipe
        ends = grouping.group_ends(self.group_shares, n_obs)
        return GroupRecipes.of([group.recipe for group in self.groups], ends)

    def sample(self, n_obs: SampleSize, seed: int | None = None) -> "pd.DataFrame":
        """Draw one sample as a frame. With groups, `n_obs` is their total or a list of sizes."""
        import pandas as pd

        population, total = self.sized(n_obs)
        require_sample_size(total, len(self.names))
        recipe, words = population.recipe_for(total), seed_words(require_seed(seed))
        first = np.zeros(1, int)
        rows = Execution().once(
            lambda worker: draw_rows(worker, recipe, words, first, total), self.cov.size
        )
        frame = pd.DataFrame(rows[0], columns=list(self.columns), copy=False)
        return frame.astype({self.group_name: int}) if self.groups else frame

    def function(self, n_obs: SampleSize) -> Callable[[jax.Array], jax.Array]:
        """A pure function from a JAX key to `(n_obs, columns)` rows, with NaN for missing values.

        It works under `jit` and `vmap`, in float64.
        """
        population, total = self.sized(n_obs)
        require_sample_size(total, len(self.names))
        recipe = population.recipe_for(total)
        compiled = jax.jit(lambda key: draws.sample(key, recipe, total))

        def draw(key: jax.Array) -> jax.Array:
            with callers_float64():
                return compiled(key)

        return draw


def _or(given: _T | None, default: _T) -> _T:
    return default if given is None else given
