"""`invariance`: ever more of a model held equal across groups, and a test of each step."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxfa.base.errors import InputError, quoted
from jaxfa.base.keywords import checks_keywords
from jaxfa.data.syntax.parser import parse
from jaxfa.engine.execution import Execution, split_options
from jaxfa.models.estimator import Guide
from jaxfa.models.model import Data
from jaxfa.models.sem.compare import compare
from jaxfa.models.sem.model import SEM
from jaxfa.results.problems import describe_problems, warn_of_problems
from jaxfa.results.sem.comparison import Comparison
from jaxfa.results.sem.fit import SEMFit
from jaxfa.results.sem.invariance import Invariance

_ADDED = {"thresholds": "thresholds", "metric": "loadings", "scalar": "intercepts"}
_ADDED |= {"strict": "residuals"}
_KIND_OF = {"|": "thresholds", "=~": "loadings", "~1": "intercepts", "~~": "residuals"}


class _Step(NamedTuple):
    name: str
    model: SEM


@checks_keywords(SEM, Execution)
def invariance(syntax: str, data: object, group: str, **options: object) -> Invariance:
    """Fit the configural, metric, scalar and strict models, and test each against the one before.

    Returns an `Invariance`. Ordinal items get a step for their thresholds first, as in Wu and
    Estabrook (2016).

    Args:
        syntax: The model in lavaan's syntax.
        group: The column that labels the groups.
        options: The options of `SEM` except `group_equal`, and `chunk_size`, `n_threads`, `device`
            and `progress`. A parameter in `group_partial` stays free from the step that would have
            made it equal.
    """
    settings, running = split_options(options)
    if "group_equal" in settings:
        raise InputError("invariance sets group_equal itself. Name exceptions in group_partial.")
    if group is None:
        raise InputError("group must name the column that labels the groups.")
    build: Callable[..., SEM] = SEM
    execution, partial = Execution(**running), settings.pop("group_partial", ())
    configural, sample = build(syntax, group=group, **settings).prepared(data, execution)
    assert isinstance(configural, SEM)
    if configural.ordered and "parameterization" not in settings and not _stated(configural, "~*~"):
        configural = configural.changed(parameterization="theta")  # which the strict step needs
    fits: dict[str, SEMFit] = {}
    for name, model in _steps(configural, sample, configural.changed(group_partial=partial)):
        with _naming(name):
            if not fits or model.structure(sample.levels).df > fits[[*fits][-1]].structure.df:
                fits[name] = model.fit_data(sample, execution, Guide())
    problems = [
        f"In the {name} model, {line}"
        for name, fit in fits.items()
        for line in describe_problems(fit.stored["status"])
    ]
    warn_of_problems(fits["configural"].stored["status"] * 0, others=problems)
    tests = {b: _tested(fits[a], fits[b]) for a, b in itertools.pairwise(fits)}
    return Invariance(fits, tests)


@contextlib.contextmanager
def _naming(step: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (
            error if step == "configural" else InputError(f"The {step} model: {error}")
        ) from None


def _tested(general: SEMFit, restricted: SEMFit) -> Comparison | str:
    """The comparison of two steps, or else the reason why there is none."""
    try:
        return compare(general, restricted)
    except InputError as error:
        return str(error)


def _steps(configural: SEM, sample: Data, partial: SEM) -> Iterator[_Step]:
    ordered, roles = configural.ordered, configural.roles
    if not roles.latent or not configural.meanstructure:
        raise InputError("Measurement invariance needs a factor (=~), and the means.")
    exceptions = _exceptions(partial.group_partial)
    binary = [name for name in ordered if len(sample.levels[name]) == 2]
    n_groups = len(sample.levels[str(configural.group)])
    yield _Step("configural", configural)
    equal: list[str] = []
    for name, kind in _ADDED.items():
        if kind == "thresholds" and not ordered:
            continue
        equal.append(kind)
        if name == "metric" and binary:  # it would fix their scales, which the next step frees
            continue
        freed = {text: own for text, own in exceptions.items() if own.kind in equal}
        options: dict[str, object] = {"group_equal": equal.copy(), "group_partial": list(freed)}
        if name == "strict" and ordered:
            options["parameterization"] = "theta"
        model = configural.changed(**options)
        lines = _higher_means(model) if "intercepts" in equal else []
        if "intercepts" in equal:
            held = [own.item for own in freed.values() if own.kind != "residuals"]
            unequal = [own.item for own in freed.values() if own.kind == "residuals"]
            scaled = [one for one in binary if one not in held]
            scaled = [one for one in scaled if name == "scalar" or one in unequal]
            lines += _free_scales(model, scaled, n_groups)
        yield _Step(name, _with_lines(model, lines))


class _Freed(NamedTuple):
    kind: str
    item: str


def _exceptions(partial: tuple[str, ...]) -> dict[str, _Freed]:
    found = {}
    for term in (term for text in partial for term in parse(text).terms):
        text = f"{term.lhs} {term.op} {term.rhs}".strip()
        if term.op not in _KIND_OF or (term.op == "~~" and term.lhs != term.rhs):
            raise InputError(
                f"group_partial names {quoted([text])}, which no step makes equal. It takes "
                "loadings, thresholds, intercepts and residual variances."
            )
        found[text] = _Freed(_KIND_OF[term.op], term.rhs if term.op == "=~" else term.lhs)
    return found


def _stated(model: SEM, *ops: str) -> set[str]:
    terms = parse(model.syntax).terms
    return {term.lhs for term in terms if term.op in ops and term.rhs in ("", term.lhs)}


def _higher_means(model: SEM) -> list[str]:
    """A factor without items keeps its mean at zero, since those below it take up any change."""
    terms, roles = parse(model.syntax).terms, model.roles
    measured = {term.lhs for term in terms if term.op == "=~" and term.rhs in roles.observed}
    settled = measured | _stated(model, "~1")
    return [f"{name} ~ 0*1" for name in roles.latent if name not in settled]


def _free_scales(model: SEM, items: list[str], n_groups: int) -> list[str]:
    """One threshold identifies an item's scale only with its loadings and intercept."""
    op = "~~" if model.parameterization == "theta" else "~*~"
    values, stated = ", ".join(["1", *["NA"] * (n_groups - 1)]), _stated(model, "~~", "~*~")
    return [f"{name} {op} c({values})*{name}" for name in items if name not in stated]


def _with_lines(model: SEM, lines: list[str]) -> SEM:
    if not lines:
        return model
    longer = copy.copy(model)
    vars(longer)["syntax"] = "\n".join([model.syntax, *lines])
    return longer.changed()
