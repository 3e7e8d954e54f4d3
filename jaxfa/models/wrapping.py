"""`WrappingModel`: a further analysis of another model, which reads data as that model does."""

from collections.abc import Sequence

from jaxfa.base.arrays import Array
from jaxfa.core.status import Status
from jaxfa.data.moments import Moments
from jaxfa.data.table import Levels, Table
from jaxfa.models.model import Data, Model


class WrappingModel(Model):
    model: Model

    def table(
        self, data: object, without: Sequence[str] = (), levels: Levels | None = None
    ) -> Table:
        return self.model.table(data, without, levels)

    def moments(self, given: Moments) -> Moments:
        return self.model.moments(given)

    def used_rows(self, table: Table) -> Array:
        return self.model.used_rows(table)

    def groups(self, table: Table) -> Array | None:
        return self.model.groups(table)

    def origin(self, n_rows: int, complete: bool) -> str:
        return self.model.origin(n_rows, complete)

    def explain(self, status: Status, data: Data) -> str:
        return self.model.explain(status, data)
