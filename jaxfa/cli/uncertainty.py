"""The options of errors and the bootstrap that `fit` and `sem` share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxfa.base.choices import IntervalOptions, require_interval
from jaxfa.base.display import as_text
from jaxfa.base.result import Result
from jaxfa.cli import common

if TYPE_CHECKING:
    from jaxfa.engine.execution import ExecutionOptions
    from jaxfa.models.model import Model

_Text = str | None


def _with_labels(data: object, name: str, labels: object) -> object:
    """A copy of a table or a frame, with one more column."""
    import numpy as np
    import pandas as pd

    from jaxfa.data.columns import Columns
    from jaxfa.data.frames import as_pandas
    from jaxfa.data.table import Table

    if not isinstance(data, Table):
        return as_pandas(data).assign(**{name: np.asarray(labels)})
    values = np.column_stack([data.values, Columns(pd.DataFrame({name: labels})).identifiers(name)])
    return replace(data, values=values, names=(*data.names, name))


@dataclass(frozen=True)
class UncertaintyOptions:
    resamples: Annotated[int | None, Option("--bootstrap", help="The number of resamples.")] = None
    kind: Annotated[_Text, Option(help="rows (the default), parametric or bollen-stine.")] = None
    cluster: common.Cluster = None
    strata: Annotated[_Text, Option(help="Resample within the groups in this column.")] = None
    interval: Annotated[
        _Text, Option(help="percentile (the default), basic, normal, bc or bca.")
    ] = None
    level: Annotated[float | None, Option(help="Of the intervals. Default: 0.95.")] = None
    seed: Annotated[int | None, Option(help="Default: a fresh one, which is reported.")] = None

    def __post_init__(self) -> None:
        common.require_only_with(
            "--bootstrap",
            self.resampled,
            interval=self.interval,
            kind=self.kind,
            seed=self.seed,
            strata=self.strata,
        )
        require_interval(self.shown["level"], self.interval or "percentile", self.kind or "rows")

    @property
    def resampled(self) -> bool:
        return self.resamples is not None

    @property
    def design(self) -> dict[str, str]:
        """The options that name a column."""
        return common.given(cluster=self.cluster, strata=self.strata)

    @property
    def labels(self) -> list[str]:
        return list(self.design.values())

    @property
    def shown(self) -> IntervalOptions:
        shown = IntervalOptions(level=0.95 if self.level is None else self.level)
        if self.resampled:
            shown["method"] = self.interval or "percentile"
        return shown

    def fit(
        self,
        model: "Model",
        data: object,
        labels: Mapping[str, object],
        execution: "ExecutionOptions",
        align: _Text = None,
    ) -> tuple[Any, Any]:
        """The fit, and its bootstrap if one was asked for."""
        robust, labelled = model, data
        if self.cluster is not None and hasattr(model, "cluster"):
            robust = model.changed(cluster=self.cluster)
            labelled = _with_labels(data, self.cluster, labels[self.cluster])
        elif self.resamples is None:
            common.require_only_with("--bootstrap", False, cluster=self.cluster)
        if self.resamples is None:
            return robust.fit(labelled, **execution), None
        from jaxfa.experiments.resampling.bootstrap import bootstrap

        # Clusters change no estimate, and the plain model's resamples are far quicker.
        options = common.given(kind=self.kind, seed=self.seed, align=align)
        options |= {option: labels[column] for option, column in self.design.items()}
        boot = bootstrap(model, data, self.resamples, **options, **execution)
        return boot.fit if robust is model else robust.fit(labelled, **execution), boot

    def show(self, fit: Result, errors: Any, as_json: bool) -> None:
        if errors is None:
            common.show(fit, as_json)
        elif not as_json:
            print(as_text(fit.blocks() + errors.report(**self.shown)))
        elif self.resampled:
            common.print_json(errors.to_dict(**self.shown))
        else:
            common.print_json(fit.to_dict() | {"se": errors.to_dict(**self.shown)})
