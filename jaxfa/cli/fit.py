"""`jaxfa fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxfa.cli import common, uncertainty
from jaxfa.efa.model import EFA
from jaxfa.engine.execution import ExecutionOptions
from jaxfa.errors import InputError, require_choice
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
    correlation: common.Correlation = None,
    smooth: Annotated[
        bool, Option("--smooth", help="Repair a matrix that is not positive definite.")
    ] = False,
    starts: Annotated[int | None, Option(help="Default: as many as the data need.")] = None,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    se: Annotated[str | None, Option(help="Standard errors: information or sandwich.")] = None,
    resamples: uncertainty.Resamples = None,
    kind: uncertainty.Kind = None,
    cluster: uncertainty.Cluster = None,
    strata: uncertainty.Strata = None,
    align: Annotated[str | None, Option(help="order (the default) or procrustes.")] = None,
    interval: uncertainty.Interval = None,
    level: uncertainty.Level = None,
    seed: uncertainty.Seed = None,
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
    wanted = uncertainty.Uncertainty(resamples, interval, level, resampling)
    common.require_only_with(
        "--bootstrap or --se", resamples is not None or se is not None, level=level
    )
    common.require_only_with(
        "rows of data",
        not matrix,
        missing=missing,
        correlation=correlation,
        cluster=cluster,
        strata=strata,
    )
    common.require_only_with("--save", save is not None, scores=scores)
    if se is not None and resamples is not None:
        raise InputError("Give --se or --bootstrap, not both.")
    scores = require_method(scores or "regression")
    common.require_outputs(file, save=save, report=report)
    model = EFA(
        factors,
        method=method.lower(),
        rotation=_rotation(rotation.lower(), oblique, normalize, starts),
        missing=missing or "listwise",
        correlation=correlation or "pearson",
        n_starts="auto" if starts is None else starts,
        smooth=smooth,
    )
    execution: ExecutionOptions = {"n_threads": threads, "device": device, "progress": progress}

    reading = common.read_options(na, separator, decimal, encoding, header_row, sheet)
    data, labels = common.read_data(
        file, matrix, n_obs, common.split_names(columns), wanted.labels, reading
    )
    result, errors = wanted.fit(model, data, labels, execution)
    if se is not None:
        errors = result.standard_errors(se, data if se == "sandwich" else None, **execution)
    common.notice_data(result)
    if save is not None:
        result.scorer(scores).save(save)
        common.notice(f"Saved the model, with {scores} weights, to {save}.")

    wanted.show(result, errors, as_json)
    rows = None if matrix else data.values
    common.write_report(
        errors or result, report, file, data=rows, **(wanted.shown if errors else {})
    )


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
