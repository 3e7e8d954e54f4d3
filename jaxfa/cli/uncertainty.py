"""The bootstrap options that `fit` and `sem` share."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from jaxfa.cli import common
from jaxfa.display import as_text
from jaxfa.resampling.bootstrap import bootstrap
from jaxfa.resampling.result import require_interval

Resamples = Annotated[int | None, Option("--bootstrap", help="The number of resamples.")]
Kind = Annotated[str | None, Option(help="rows (the default), parametric or bollen-stine.")]
Cluster = Annotated[str | None, Option(help="Resample whole clusters, labelled by this column.")]
Strata = Annotated[str | None, Option(help="Resample within the groups in this column.")]
Interval = Annotated[str | None, Option(help="percentile (the default), basic, normal, bc or bca.")]
Level = Annotated[float | None, Option(help="Of the intervals. Default: 0.95.")]
Seed = Annotated[int | None, Option(help="Default: a fresh one, which is reported.")]


@dataclass(frozen=True)
class Uncertainty:
    resamples: int | None
    interval: str | None
    level: float | None
    options: dict[str, Any]  # of `bootstrap`; `None` where not given

    def __post_init__(self) -> None:
        common.require_only_with(
            "--bootstrap", self.resamples is not None, interval=self.interval, **self.options
        )
        require_interval(
            self.shown["level"], self.interval or "percentile", self.options["kind"] or "rows"
        )

    @property
    def labels(self) -> list[str]:
        """The columns that the resampling needs."""
        return [
            self.options[name] for name in ("cluster", "strata") if self.options[name] is not None
        ]

    @property
    def shown(self) -> dict[str, Any]:
        method = {} if self.resamples is None else {"method": self.interval or "percentile"}
        return {"level": 0.95 if self.level is None else self.level} | method

    def fit(self, model: Any, data: Any, labels: dict[str, Any], execution: Any) -> tuple[Any, Any]:
        """The fit, and its bootstrap if one was asked for."""
        if self.resamples is None:
            return model.fit(data, **execution), None
        options = self.options | {
            name: labels.get(self.options[name]) for name in ("cluster", "strata")
        }
        given = {name: value for name, value in options.items() if value is not None}
        boot = bootstrap(model, data, self.resamples, **given, **execution)
        return boot.fit, boot

    def show(self, fit: Any, errors: Any, as_json: bool) -> None:
        if not as_json:
            print(as_text(fit.blocks() + ([] if errors is None else errors.report(**self.shown))))
        elif self.resamples is not None:
            common.print_json(errors.to_dict(**self.shown))
        else:
            common.print_json(
                fit.to_dict() | ({} if errors is None else {"se": errors.to_dict(**self.shown)})
            )
