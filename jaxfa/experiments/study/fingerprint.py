"""Recognises a user's function by the numbers that it gives for fixed arguments.

Its text would miss a changed global, and its compiled form differs between versions of JAX and
between devices. Stored studies hold these numbers, so the arguments must never change. A function
of whole datasets may have branches that no trial reaches, so its statements count too.
"""

import ast
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Collection, Sequence

import jax
import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.core.discrepancy import DiscrepancyFunction, MeanAndCov, UserDiscrepancy
from jaxfa.core.precision import float64
from jaxfa.engine.execution import Execution
from jaxfa.experiments.simulation.condition import Condition
from jaxfa.experiments.simulation.simulation import Simulation
from jaxfa.experiments.simulation.source import template_of
from jaxfa.experiments.statistic import statistic_fields
from jaxfa.experiments.study.cell import Cell, Terms
from jaxfa.experiments.study.functions import SOURCE
from jaxfa.experiments.study.task import simulation_of

Fingerprint = list[float | None]  # `None` for what is not finite
Fingerprints = dict[str, dict[str, Fingerprint]]  # by a function's name, and what it was tried on

# From close fit to gross misfit, so that a changed threshold inside a robust loss shows.
_MISFITS = 0.001, 0.01, 0.03, 0.1, 0.3, 1.0


_TRIED, _MOST_VALUES = 8, 64  # replications, and the numbers kept of them
_STATEMENTS = "statements"


def fingerprints(cells: Sequence[Cell], terms: Terms, stored: Collection[str] = ()) -> Fingerprints:
    """Try each function that the conditions name.

    A function of datasets is tried in the first condition that uses it, and in any condition for
    which the study has `stored` a fingerprint.
    """
    found: Fingerprints = {}
    for cell in cells:
        for role, name, model in cell.named_functions(terms.functions):
            function, uses = terms.functions.resolved(name), found.setdefault(name, {})
            if role.setting in ("estimator", "method"):
                use, values = of_discrepancy(function, cell.trial(terms).conditions[model])  # type: ignore[arg-type]
                uses[use] = values
                continue
            use = f"{role.setting} in the condition {cell.key}"
            if not uses or use in stored:
                uses[use] = _of_trials(simulation_of(cell, terms, None), role.setting, model)
                if (digest := _statements(getattr(function, "f", function))) is not None:
                    uses[_STATEMENTS] = digest
    return found


def _of_trials(simulation: Simulation, setting: str, model: str) -> Fingerprint:
    """A function's values in a few replications, without any that vary, such as timings."""
    execution, ids = Execution(device="cpu", progress=False), np.arange(_TRIED)

    def values() -> Array:
        if setting == "generator":
            drawn = execution.once(
                lambda worker: list(simulation.first.source.raw_rows(worker, ids)), 1
            )
            rows = np.nan_to_num(np.concatenate([some.values for some in drawn]), nan=0.5)
            return np.hstack([rows.mean(axis=1), (rows**2).mean(axis=1)])
        if setting == "function":
            return simulation.experiments[model].fitted(ids, execution).stored["values"]
        if simulation.statistic is None:
            fields = statistic_fields(simulation.first.rows_of(ids, execution))
        else:
            fields = simulation.statistic(simulation.fitted(ids, execution), execution).fields
        return np.hstack([fields[name].reshape(_TRIED, -1) for name in sorted(fields)])

    first, second = (np.nan_to_num(values(), nan=0.5, posinf=1, neginf=-1) for _ in range(2))
    steady = first[:, np.isclose(first, second, 1e-9, 1e-12).all(axis=0)].ravel()
    weights = 1.5 + np.sin(np.arange(len(steady)) ** 2)
    sums = np.bincount(np.arange(len(steady)) % _MOST_VALUES, weights * np.arcsinh(steady))
    return list(map(float, sums))


def _statements(function: Callable[..., object]) -> Fingerprint | None:
    """A digest of a `def` without its name, comments and docstring, if its text can be had."""
    try:
        if (source := getattr(function, "__globals__", {}).get(SOURCE)) is None:
            tree, line = ast.parse(textwrap.dedent(inspect.getsource(function))), 1
        else:
            tree, line = ast.parse(source), function.__code__.co_firstlineno
    except (OSError, TypeError, SyntaxError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and line in (
            node.lineno,
            *(one.lineno for one in node.decorator_list),
        ):
            body = node.body[ast.get_docstring(node) is not None :]
            return list(hashlib.sha256("\n".join(map(ast.unparse, body)).encode()).digest()[:8])
    return None


def agree(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether two fingerprints are equal, up to the rounding in which machines differ."""
    first, second = np.array(one, float), np.array(other, float)
    noise = 1e-12 * np.nanmedian(np.abs(first)) if np.isfinite(first).any() else 0
    return first.shape == second.shape and np.allclose(first, second, 1e-7, noise, equal_nan=True)


def of_discrepancy(function: DiscrepancyFunction, condition: Condition) -> tuple[str, Fingerprint]:
    model, population = condition.model, condition.population
    others = getattr(model, "group", None), *model.design.names
    p = sum(name not in others for name in template_of(model, population).names)
    return f"discrepancy of {p} variables", _values_of(UserDiscrepancy.of(function, p), p)


@functools.lru_cache(maxsize=64)
def _values_of(discrepancy: UserDiscrepancy, p: int) -> Fingerprint:
    implied = _moments(p, 1)
    other = _moments(p, 2)
    values = []
    with float64():
        compiled = jax.jit(lambda *both: discrepancy(*both))
        for units in (np.ones(p), np.geomspace(0.2, 8, p)):
            for share in _MISFITS:
                sample = jax.tree.map(lambda a, b, share=share: a + share * (b - a), implied, other)
                values.append(float(compiled(_in(units, implied), _in(units, sample))))
    return [value if np.isfinite(value) else None for value in values]


def _moments(p: int, variant: int) -> MeanAndCov:
    """Irregular correlations and means. They come from a formula, as random streams may change."""
    waves = np.sin(variant * np.arange(1, 4 * p + 1) ** 2).reshape(p, 4)
    loadings = 0.55 * waves[:, :3]
    common = loadings @ loadings.T
    return MeanAndCov(common + np.diag(1 - common.diagonal()), waves[:, 3])


def _in(units: Array, moments: MeanAndCov) -> MeanAndCov:
    return MeanAndCov(moments.cov * np.outer(units, units), moments.mean * units)
