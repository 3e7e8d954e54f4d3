"""A population as a path model, and its equations for the variables of a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.experiments.simulation.population import Population

_ROUNDING = 1e-10  # of a standardised value

Place = int | None  # among the population's variables; `None` for one that it lacks


@dataclass(frozen=True, eq=False)
class PathModel:
    """The paths among a sample's columns, before any thresholds, and then the factors."""

    population: Population
    effects: Array  # (effect, cause), without those of the moderators
    stated: Array  # which of them the population states, even as zero
    mean: Array
    cov: Array

    @classmethod
    def of(cls, population: Population, given: Mapping[str, float] | None = None) -> "PathModel":
        """The model for everyone, or for those with the `given` values of some moderators."""
        mean, cov = population.joint_moments(given, latent=True)
        p, first = len(population.names), len(population.columns)
        effects, units = np.full(cov.shape, np.nan), np.ones(len(cov))
        if (syntax := population.stated) is None:
            effects[:p, first:] = np.where(population.loadings, population.loadings, np.nan)
        else:
            own = np.r_[:p, first : len(cov)]
            effects[np.ix_(own, own)], units[first:] = syntax.effects, syntax.factor_sd
            mean[first:] += syntax.factor_mean / syntax.factor_sd
        stated, effects = ~np.isnan(effects), np.nan_to_num(effects)
        if (moderation := population.recipe.moderation) is not None:
            change = mean[p:first] @ moderation.loading
            effects[:p, first:] += change[:, None] * (population.loadings != 0) / units[first:]
        return cls(population, effects, stated, mean * units, cov * np.outer(units, units))

    def holding(self, values: Mapping[str, float]) -> tuple["PathModel", Array]:
        """The model given some variables' values, and the slopes of all variables on those."""
        held = [self.population.columns.index(name) for name in values]
        slopes = np.linalg.solve(self.cov[np.ix_(held, held)], self.cov[held])
        mean = self.mean + (list(values.values()) - self.mean[held]) @ slopes
        return replace(self, mean=mean, cov=self.cov - self.cov[held].T @ slopes), slopes

    @property
    def sd(self) -> Array:
        return np.sqrt(np.abs(self.cov.diagonal()))

    def places(
        self,
        observed: Sequence[str],
        indicators: Mapping[str, Sequence[str]],
        known: Mapping[str, Place] | None = None,
    ) -> dict[str, Place]:
        """Match each variable of a fitted model to its place among the population's.

        A factor is matched by its `indicators`, unless its place is `known`. Two factors get the
        same place, as when a model splits one, only if they share no item. A factor with one item
        can also stand for that item.
        """
        places: dict[str, Place] = {name: self.population.columns.index(name) for name in observed}
        places |= known or {}
        waiting = {name: own for name, own in indicators.items() if name not in places}
        while ready := [name for name, own in waiting.items() if set(own) <= places.keys()]:
            offers = [
                (score, name, place)
                for name in ready
                for score, place in self._candidates(name, waiting.pop(name), places)
            ]
            places |= dict.fromkeys(ready)
            for _, name, place in sorted(offers, key=lambda offer: -offer[0]):
                own = set(indicators[name])
                rivals = [indicators[other] for other in ready if places[other] == place]
                if places[name] is None and all(len(own) > 1 and own.isdisjoint(r) for r in rivals):
                    places[name] = place
        return places | dict.fromkeys(waiting)

    def _candidates(
        self, name: str, indicators: Sequence[str], places: Mapping[str, Place]
    ) -> list[tuple[float, int]]:
        """Pairs of a score and a place, for the true factors that these indicators may measure."""
        first, sd = len(self.population.columns), self.sd
        own = [place for one in indicators if (place := places[one]) is not None]
        offers = [(0.0, own[0])] if len(own) == len(indicators) == 1 else []
        used = sorted({place for place in places.values() if place is not None})
        for place, factor in enumerate(self.population.factor_names, first):
            sizes = np.abs(self.effects[:, place]) * sd[place] / np.where(sd > 0, sd, 1)
            inside = np.count_nonzero(sizes[own])
            most = 2 * inside > len(indicators)
            if most or (inside and factor == name):
                shared = inside / np.sqrt(np.count_nonzero(sizes[used]) * len(own))
                weight = sizes[own].sum() / np.linalg.norm(sizes[used]) / np.sqrt(len(own))
                offers.append((2 * (most and factor == name) + shared + weight, place))
        return offers

    def equations(
        self, places: Mapping[str, Place], causes: Mapping[str, Sequence[str]]
    ) -> tuple[Array, Array, Array]:
        """The slopes, intercepts and residual covariances of these variables, in their order."""
        names = list(places)
        slopes = np.zeros((len(names),) * 2)
        residuals = np.full((len(names), len(self.cov)), np.nan)
        for i, (name, place) in enumerate(places.items()):
            own = causes.get(name, ())
            row = self._equation(place, [places[one] for one in own], set(places.values()))
            for cause in own:
                known = row is not None and places[cause] is not None
                slopes[i, names.index(cause)] = row[places[cause]] if known else np.nan  # type: ignore[index]
            if row is not None:
                residuals[i] = (np.arange(len(row)) == place) - row
        sd = np.array([np.nan if place is None else self.sd[place] for place in places.values()])
        intercepts, cov = residuals @ self.mean, residuals @ self.cov @ residuals.T
        for part, unit in ((slopes, sd[:, None] / sd), (intercepts, sd), (cov, np.outer(sd, sd))):
            part[np.abs(part) < _ROUNDING * unit] = 0
        return slopes, intercepts, cov

    def _equation(self, place: Place, causes: list[Place], fitted: set[Place]) -> Array | None:
        """The true effect of every variable on this one, when a model gives it these `causes`.

        Normally that is the population's own equation, with zero for the paths that it lacks. If
        the population has no such equation, as for factors that it only correlates, it is the
        regression among the true variables.
        """
        if place is None:
            return None
        row = np.zeros(len(self.cov))
        if not causes:
            return row
        known = [cause for cause in causes if cause is not None]
        first, own = len(self.population.columns), np.flatnonzero(self.stated[place]).tolist()
        explained = any(cause < first or cause in fitted or None in causes for cause in own)
        backwards = set(own).isdisjoint(known) and self._effects_of(place)[known].any()
        regressors = [j for j in range(len(self.population.names), first) if self.sd[j] > 1e-6]
        if explained and not backwards:
            row += self.effects[place]
        elif None in causes:
            return None
        else:
            regressors = sorted({*regressors, *known})
        rest = self.cov[regressors, place] - self.cov[regressors] @ row
        row[regressors] += np.linalg.solve(self.cov[np.ix_(regressors, regressors)], rest)
        return row

    def _effects_of(self, place: int) -> Array:
        """Marks this variable and all that it leads to."""
        reached = np.arange(len(self.cov)) == place
        while ((further := reached | (self.effects[:, reached] != 0).any(axis=1)) != reached).any():
            reached = further
        return reached

    def score_units(self) -> tuple[Array, Array]:
        """The `scale` and `origin` that put `scale * (variable - origin)` in its column's units.

        They change only ordinal items, which get the means and variances of their scores.
        """
        scale, origin = np.ones(len(self.cov)), np.zeros(len(self.cov))
        if self.population.recipe.cuts is not None:
            items = slice(len(self.population.names))
            (mean, cov), (hidden_mean, hidden_cov) = (
                self.population.joint_moments(latent=latent) for latent in (False, True)
            )
            scale[items] = np.sqrt(cov.diagonal() / hidden_cov.diagonal())[items]
            origin[items] = hidden_mean[items] - mean[items] / scale[items]
        return scale, origin

    def cut(self, item: int, name: str) -> float:
        """An item's threshold `t1`, `t2`, ..."""
        cuts = self.population.latent_cuts
        return np.nan if cuts is None else float(cuts[int(name[1:]) - 1, item])
