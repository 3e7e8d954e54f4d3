"""Model error from minor factors (Tucker, Koopman and Linn), scaled to a target RMSEA."""

import functools
import itertools

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError
from jaxfa.core.efa.indices import degrees_of_freedom
from jaxfa.data.moments import Moments, to_correlations
from jaxfa.engine.execution import Execution
from jaxfa.models.efa.model import EFA
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Data

_N_MINOR, _DECAY = 50, 0.95
_MOST_SHARE = 0.95


def own_model(
    loadings: Array, residual: Array, names: tuple[str, ...], factors: tuple[str, ...]
) -> str:
    """The CFA that frees these loadings and residual covariances, where they are not zero."""
    lines = [f"{factors[k]} =~ {names[j]}" for k, j in np.argwhere(loadings.T)]
    if not lines:
        raise InputError("rmsea_of='cfa' needs factors. Give the syntax of a model instead.")
    lines += [f"{names[i]} ~~ {names[j]}" for i, j in np.argwhere(np.triu(residual, 1))]
    return "\n".join(lines)


def minor_covariances(
    exact: Moments, uniquenesses: Array, aim: int | str, rmsea: float, seed: int
) -> Array:
    """What to add to the covariances so that the best ML fit of `aim` has this population RMSEA.

    `aim` is an EFA's number of factors, or an SEM's syntax. The minor factors take the same share
    of each unique variance, so the diagonal is zero.
    """
    p = len(exact.cov)
    minor = np.random.default_rng(seed).standard_normal((p, _N_MINOR))
    minor *= _DECAY ** np.arange(_N_MINOR)
    minor *= (np.sqrt(uniquenesses) / np.linalg.norm(minor, axis=1))[:, None]
    change = minor @ minor.T * (1 - np.eye(p))
    if isinstance(aim, int) and not isinstance(aim, bool):
        return _share_for_efa(exact.cov, change, aim, rmsea) * change
    return _share_for_sem(exact, change, str(aim), rmsea) * change


def _out_of_reach(rmsea: float, most: float) -> InputError:
    return InputError(
        f"rmsea={rmsea:g} is out of reach: minor factors give at most {most:.3f} here."
    )


def _share_for_efa(cov: Array, change: Array, k: int, rmsea: float) -> float:
    """Find the share by fitting batches of shares, on a finer grid each time."""
    p = len(cov)
    if not k:
        raise InputError("Without factors, rmsea needs rmsea_of: the syntax of a model.")
    if (df := degrees_of_freedom(p, k)) <= 0:
        raise InputError(
            f"rmsea needs positive degrees of freedom; {p} variables and {k} factors have {df}."
        )
    low, high = 0.0, _MOST_SHARE
    for _ in range(3):
        shares = np.linspace(low, high, 17)
        stack = Moments(cov + shares[:, None, None] * change)
        fits = EFA(k, rotation=None).fit_data(Data(None, stack), Execution(progress=False), Guide())
        reached = np.sqrt(fits.discrepancy / df)
        if not (reached >= rmsea).any():
            raise _out_of_reach(rmsea, reached.max())
        above = max(int(np.argmax(reached >= rmsea)), 1)
        low, high = shares[above - 1 : above + 1]
    return float(np.interp(rmsea, reached[above - 1 : above + 1], [low, high]))


def _share_for_sem(exact: Moments, change: Array, syntax: str, rmsea: float) -> float:
    """Find the share by root finding on single fits, which need no compiling."""
    from scipy.optimize import brentq

    from jaxfa.models.sem.model import SEM

    if "~" not in syntax:
        raise InputError(f"rmsea_of must be 'efa', 'cfa' or a model's syntax, not {syntax!r}.")
    model, execution = SEM(syntax), Execution(progress=False)
    if (df := model.structure({}).df) <= 0:
        raise InputError(f"rmsea needs positive degrees of freedom; the model has {df}.")

    @functools.cache
    def reached(share: float) -> float:
        cov = exact.cov + share * change
        if np.linalg.eigvalsh(to_correlations(cov))[0] < 1e-6:
            return np.nan
        moments = model.moments(Moments(cov, 10**12, exact.mean, exact.names))
        fit = model.fit_data(Data(None, moments), execution, Guide(infer=False))
        return float(np.sqrt(max(fit.discrepancy, 0) / df)) if fit.converged else np.nan

    if reached(0.0) > rmsea:
        raise InputError(
            f"rmsea={rmsea:g} is out of reach: without minor factors, that model already has "
            f"{reached(0.0):.3f}."
        )
    most = 0.0
    for low, high in itertools.pairwise(np.linspace(0, _MOST_SHARE, 17).tolist()):
        if reached(low) <= rmsea <= reached(high):
            return float(brentq(lambda share: reached(share) - rmsea, low, high, xtol=1e-9))
        most = max(most, reached(high))
    raise _out_of_reach(rmsea, most)
