"""`CompositeReliability`: the reliability of an SEM's factors, as a model to resample."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from jaxfa.base.arrays import Array, Arrays
from jaxfa.base.errors import InputError
from jaxfa.core.namespace import STATIC, Tensor, pytree
from jaxfa.core.runner import Shared
from jaxfa.core.sem import follow_up
from jaxfa.core.sem.problem import SEMEstimate, SEMProblem
from jaxfa.core.sem.reliability import Composites, coefficients
from jaxfa.core.sem.sample import SEMSample
from jaxfa.core.summaries import Readout
from jaxfa.data.reduction import Reduction
from jaxfa.data.source import Chunk, Source
from jaxfa.engine.execution import Execution
from jaxfa.engine.runners import AnyRunner
from jaxfa.models.estimator import CoreEstimator, Guide
from jaxfa.models.model import Data, Model
from jaxfa.models.sem.model import SEM
from jaxfa.models.wrapping import WrappingModel
from jaxfa.results.sem.reliability import CompositeFit, CompositeTable


@dataclass(frozen=True)
class CompositeReliability(WrappingModel):
    """A model whose parameters are the omegas and other numbers of `SEMFit.reliability`.

    Give it to `bootstrap` for their confidence intervals, or to `monte_carlo`.

    Args:
        model: The `SEM` whose factors they describe.
    """

    model: SEM

    def __post_init__(self) -> None:
        if not isinstance(self.model, SEM):
            raise InputError(f"CompositeReliability takes an SEM, not {self.model!r}.")

    def __getattr__(self, name: str) -> object:
        """Experiments read these options of any model that has them."""
        if name not in ("missing", "group", "method", "ordered", "cluster", "weights"):
            raise AttributeError(name)
        return getattr(self.model, name)

    @property
    def reduction(self) -> Reduction | None:
        return self.model.reduction

    def prepared(
        self, given: object, execution: Execution, without: Sequence[str] = ()
    ) -> tuple[Model, Data]:
        model, data = self.model.prepared(given, execution, without)
        assert isinstance(model, SEM)
        return CompositeReliability(model), data

    def estimator(self, names: tuple[str, ...], guide: Guide) -> "_CompositeEstimator":
        return _CompositeEstimator(self, names, guide)


@pytree
class _Reliable:
    """An SEM's estimate with its coefficients, which acts as one named tuple of both."""

    fit: SEMEstimate
    coefficients: dict[str, Tensor]

    @property
    def n_obs(self) -> Tensor:
        return self.fit.n_obs

    def _asdict(self) -> dict[str, Tensor]:
        return self.fit._asdict() | self.coefficients


class _CompositeEstimator(CoreEstimator[_Reliable]):  # type: ignore[type-var]
    def __init__(self, model: CompositeReliability, names: tuple[str, ...], guide: Guide) -> None:
        sem = model.model
        self.model, self.inner = model, sem.estimator(names, replace(guide, infer=False))
        labels = () if sem.group is None else guide.levels[sem.group]
        self.table = CompositeTable(self.inner.structure, labels)

    def room(self, source: Source) -> int:
        return self.inner.room(source)

    def solve(self, run: AnyRunner, chunk: Chunk) -> _Reliable:
        inner = self.inner
        sample = inner.sample(run, chunk)[0]
        fit = inner.program(run, sample, inner.reference)
        shared = Shared(self.table.composites), Shared(inner.program.problem)
        cells = 16 * self.table.composites.members.size * len(inner.structure.names)
        return _Reliable(fit, run.map_heavy(_coefficients, fit, sample, *shared, cells=cells))

    def reader(self, level: float) -> tuple[Callable[[_Reliable], Readout], list[str]]:
        return _CompositeReader(self.table.fields, bool(self.table.group_labels)), ["inadmissible"]

    def fit_of(self, stored: Arrays, source: Source, ids: Array) -> CompositeFit:
        return CompositeFit(
            self.model, stored, source, ids, self.table, self.inner.model.method.title
        )


def _coefficients(
    fit: SEMEstimate, sample: SEMSample, composites: Composites, problem: SEMProblem
) -> dict[str, Tensor]:
    observed = follow_up.moments(fit, sample, problem)["cov"]
    return coefficients(composites, fit.values, fit.status, observed)


@pytree
class _CompositeReader:
    names: tuple[str, ...] = field(metadata=STATIC)
    has_groups: bool = field(metadata=STATIC)

    def __call__(self, estimate: _Reliable) -> Readout:
        parts = ((name, estimate.coefficients[name]) for name in self.names)
        fields = OrderedDict((name, part if self.has_groups else part[0]) for name, part in parts)
        return Readout(fields, 1.0 - estimate.fit.admissible[None], estimate.fit.status)
