"""The standard error of scores across each factor's range."""

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.results.efa.fit import EFAFit
from jaxfa.results.mnlfa.fit import MNLFAFit
from jaxfa.results.report import canvas
from jaxfa.results.report.canvas import BLUE, GREY, shortened, styled
from jaxfa.results.scoring.linear import LinearRule
from jaxfa.results.scoring.posterior import PosteriorRule
from jaxfa.results.scoring.rule import GroupRules
from jaxfa.results.scoring.scorer import Scorer
from jaxfa.results.sem.fit import SEMFit

_PLACES = np.linspace(-3, 3, 121)
_MOST_PEOPLE = 3000


def _curves(rule: object) -> tuple[Array, Array]:
    """`(k, places)` each: the factors' values, and the errors there."""
    if isinstance(rule, PosteriorRule):
        return rule.expected_errors(_PLACES)
    assert isinstance(rule, LinearRule)
    errors = rule.accuracy()[1]
    mean, sd = rule.units or (0 * errors, 1 + 0 * errors)
    return mean[:, None] + sd[:, None] * _PLACES, errors[:, None] + 0 * _PLACES


@styled
def precision(result: Scorer | EFAFit | SEMFit | MNLFAFit, data: object = None) -> Array:
    """Draw the standard error of a score across each factor's range, for complete answers.

    Covariates are held at 0, and moderators at their baseline.

    Args:
        result: A scorer, or a fit for its default scorer. An EFA of polychoric correlations uses
            posterior means.
        data: Add a dot for each of these people.
    """
    if isinstance(result, EFAFit) and (own := result.answers) and own.levels is not None:
        result = result.scorer("eap")
    scorer = result.scorer() if isinstance(result, EFAFit | SEMFit | MNLFAFit) else result
    if not isinstance(scorer, Scorer):
        raise InputError(f"precision takes a scorer or a fit, not a {type(result).__name__}.")
    if scorer.batch_shape:
        raise InputError("precision takes one fit. Choose one from the batch, as in fits[0].")
    k, labels = len(scorer.factor_names), shortened(scorer.group_labels, 20)
    rules = scorer.rule.rules if isinstance(scorer.rule, GroupRules) else [scorer.rule]
    curves = [_curves(rule) for rule in rules]
    people = np.empty((0, 2 * k + 1))
    if data is not None:
        people = np.asarray(scorer(data, se=True), float).reshape(-1, 2 * k + 1)
        people = people[:: len(people) // _MOST_PEOPLE + 1]
    grid = canvas.panels(k, (3.3, 2.6), (0.4, 0.6))
    for j, (axes, name) in enumerate(zip(grid.flat, shortened(scorer.factor_names), strict=False)):
        axes.scatter(people[:, j], people[:, k + j], s=5, color=GREY, alpha=0.3, linewidths=0)
        for g, (values, errors) in enumerate(curves):
            style = {"label": labels[g]} if labels else {"color": BLUE}
            axes.plot(values[j], errors[j], **style)
        axes.set(xlabel=name, ylim=(0, 1.08 * axes.dataLim.ymax))
        axes.grid(alpha=0.2)
    for axes in grid[:, 0]:
        axes.set_ylabel("standard error")
    if labels:
        grid.flat[0].legend(
            title=shortened(scorer.names)[-1], fontsize=8, ncols=len(labels) // 6 + 1
        )
    axes.figure.suptitle("Precision of the scores")
    return grid
