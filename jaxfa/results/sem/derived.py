"""What follows from an SEM's estimates on demand: standardised errors, and reliability."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxfa.base.arrays import Array, Arrays, with_batch_shape
from jaxfa.base.errors import require_flag
from jaxfa.core.namespace import Tensor
from jaxfa.core.runner import Shared
from jaxfa.core.sem import reading
from jaxfa.core.sem.reliability import coefficients
from jaxfa.data.rows import spans
from jaxfa.data.syntax.structure import padded_to
from jaxfa.engine.devices import Workload
from jaxfa.engine.execution import Span
from jaxfa.engine.runners import runner_for
from jaxfa.engine.worker import Worker
from jaxfa.results.sem.numbers import SEMNumbers
from jaxfa.results.sem.reliability import CompositeTable

if TYPE_CHECKING:
    import pandas as pd

_COVARIANCES_AT_ONCE = 2**24


class SEMDerived(SEMNumbers):
    def _mapped(
        self, stage: Callable[..., Mapping[str, Tensor]], shared: object, *inputs: Array
    ) -> Arrays:
        """Run `stage(shared, *inputs)` for each dataset: in NumPy for one, compiled for many."""
        cells = max(inputs[-1][0].size, len(self.names) ** 2)

        def job(worker: Worker, span: Span) -> Mapping[str, Tensor]:
            own = tuple(part[span] for part in inputs)
            run = runner_for(worker, len(own[0]))
            return run.leave(run.map_heavy(stage, Shared(shared), *run.enter(own), cells=8 * cells))

        work = Workload("Deriving", len(inputs[0]), cells, compiled=True, single=not self.ids.ndim)
        return self.execution.collect(job, work)

    @cached_property
    def standardized_se(self) -> Array:
        """`std_se` of every row of `parameters()`, by the delta method."""
        structure, flat = self.structure, self.flattened()
        errors, size = np.empty(flat.standardized.shape), len(structure.plan.spare)
        for span in spans(len(flat), size * size, _COVARIANCES_AT_ONCE):
            vcov = flat.subset(span).free_vcov if self.ids.ndim else self.free_vcov[None]
            inputs = structure.padded(flat.stored["values"][span]), padded_to(vcov, size, size)
            errors[span] = self._mapped(_errors, structure.parameters, *inputs)["se"]
        return errors.reshape(self.standardized.shape)

    @cached_property
    def composites(self) -> CompositeTable:
        return CompositeTable(self.structure, self.group_labels)

    @cached_property
    def reliability_fields(self) -> Arrays:
        table, flat, observed = self.composites, self.flattened(), self._observed["cov"]
        values = self.structure.padded(flat.stored["values"])
        observed = observed.reshape(len(flat), *observed.shape[-3:])
        found = self._mapped(
            coefficients, table.composites, values, flat.stored["status"], observed
        )
        return with_batch_shape(found, self.ids.shape)

    def reliability(self, total: bool = False) -> "pd.DataFrame":
        """A row for each factor, with the `omega` of its items' sum, `ave`, and related measures.

        Args:
            total: Add a row for the sum of all the factors' items.
        """
        return self.composites.frame(self.reliability_fields, require_flag("total", total))

    def htmt(self, geometric: bool = True) -> "pd.DataFrame":
        """The heterotrait-monotrait ratio of each pair of factors.

        Args:
            geometric: Use geometric means, which gives HTMT2, and not arithmetic ones.
        """
        name = "htmt2" if require_flag("geometric", geometric) else "htmt"
        return self.composites.pairs_frame(self.reliability_fields[name])


def _errors(parameters: reading.SEMParameters, values: Tensor, vcov: Tensor) -> dict[str, Tensor]:
    return {"se": reading.standardized_errors(parameters, values, vcov)}
