"""`jaxfa fit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxfa.cli import common
from jaxfa.display import as_text
from jaxfa.efa.model import EFA
from jaxfa.engine.execution import ExecutionOptions
from jaxfa.errors import InputError, require_choice
from jaxfa.resampling.bootstrap import bootstrap as run_bootstrap
from jaxfa.resampling.result import require_interval
from jaxfa.rotation.criteria import CRITERIA
from jaxfa.rotation.options import Rotation
from jaxfa.scoring.weights import require_method


def fit(
    file: common.DataFile,
    factors: Annotated[int, Option(help="The number of factors.")],
    columns: common.Columns = None,
    method: Annotated[str, Option(help="ml, minres, ipf, pf, pca or triads.")] = "ml",
    rotation: Annotated[
        str, Option(help="none, oblimin, varimax, promax, geomin, ...")
    ] = "oblimin",
    oblique: Annotated[
        bool | None, Option("--oblique/--orthogonal", help="Default: the rotation's usual choice.")
    ] = None,
    normalize: Annotated[
        bool | None, Option("--normalize/--no-normalize", help="Kaiser normalisation.")
    ] = None,
    missing: common.Missing = None,
    starts: Annotated[int | None, Option(help="Default: as many as the data need.")] = None,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    se: Annotated[str | None, Option(help="Standard errors: information or sandwich.")] = None,
    bootstrap: Annotated[int | None, Option(help="The number of resamples.")] = None,
    kind: Annotated[
        str | None, Option(help="rows (the default), parametric or bollen-stine.")
    ] = None,
    cluster: Annotated[
        str | None, Option(help="Resample whole clusters, labelled by this column.")
    ] = None,
    strata: Annotated[str | None, Option(help="Resample within the groups in this column.")] = None,
    align: Annotated[str | None, Option(help="order (the default) or procrustes.")] = None,
    interval: Annotated[
        str | None, Option(help="percentile (the default), basic, normal, bc or bca.")
    ] = None,
    level: Annotated[float | None, Option(help="Of the intervals. Default: 0.95.")] = None,
    seed: Annotated[int | None, Option(help="Default: a fresh one, which is reported.")] = None,
    save: Annotated[Path | None, Option(help="Write the model here, for `jaxfa score`.")] = None,
    scores: Annotated[
        str | None, Option(help="regression (the default), bartlett, anderson-rubin or ten-berge.")
    ] = None,
    report: common.Report = None,
    na: common.Na = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    header_row: common.HeaderRow = None,
    sheet: common.SheetName = None,
    threads: common.Threads = None,
    device: common.Device = None,
    progress: common.Progress = None,
    as_json: common.Json = False,
) -> None:
    """Fit an exploratory factor analysis to one file."""
    resampling = {"kind": kind, "cluster": cluster, "strata": strata, "align": align, "seed": seed}
    common.require_only_with("--bootstrap", bootstrap is not None, interval=interval, **resampling)
    common.require_only_with(
        "--bootstrap or --se", bootstrap is not None or se is not None, level=level
    )
    common.require_only_with(
        "rows of data", not matrix, missing=missing, cluster=cluster, strata=strata
    )
    common.require_only_with("--save", save is not None, scores=scores)
    if se is not None and bootstrap is not None:
        raise InputError("Give --se or --bootstrap, not both.")
    level, interval = 0.95 if level is None else level, interval or "percentile"
    require_interval(level, interval, kind or "rows")
    scores = require_method(scores or "regression")
    common.require_outputs(file, save=save, report=report)
    model = EFA(
        factors,
        method=method.lower(),
        rotation=_rotation(rotation.lower(), oblique, normalize, starts),
        missing=missing or "listwise",
        n_starts="auto" if starts is None else starts,
    )
    execution: ExecutionOptions = {"n_threads": threads, "device": device, "progress": progress}

    reading = common.read_options(na, separator, decimal, encoding, header_row, sheet)
    labels = [name for name in (cluster, strata) if name is not None]
    data, label_values = common.read_data(
        file, matrix, n_obs, common.split_names(columns), labels, reading
    )
    errors: Any = None
    if bootstrap is None:
        result = model.fit(data, **execution)
        if se is not None:
            errors = result.standard_errors(se, data if se == "sandwich" else None, **execution)
    else:
        resampling |= {name: label_values.get(resampling[name]) for name in ("cluster", "strata")}
        given: Any = {name: value for name, value in resampling.items() if value is not None}
        errors = run_bootstrap(model, data, bootstrap, **given, **execution)
        result = errors.fit
    common.notice_data(result)
    if save is not None:
        result.scorer(scores).save(save)
        common.notice(f"Saved the model, with {scores} weights, to {save}.")

    shown: dict[str, Any] = {} if errors is None else {"level": level}
    shown |= {} if bootstrap is None else {"method": interval}
    if not as_json:
        print(as_text(result.blocks() + ([] if errors is None else errors.report(**shown))))
    elif bootstrap is not None:
        common.print_json(errors.to_dict(**shown))
    else:
        extra = {} if errors is None else {"se": errors.to_dict(**shown)}
        common.print_json(result.to_dict() | extra)
    rows = None if matrix else data.values
    common.write_report(errors or result, report, file, data=rows, **shown)


def _rotation(
    name: str, oblique: bool | None, normalize: bool | None, starts: int | None
) -> Rotation | None:
    require_choice(
        "--rotation", name, ["none", *(known for known in CRITERIA if known != "target")]
    )
    common.require_only_with("a rotation", name != "none", oblique=oblique, normalize=normalize)
    if name == "none":
        return None
    return Rotation(
        name, oblique=oblique, normalize=normalize, n_starts=1 if starts == 1 else "auto"
    )
