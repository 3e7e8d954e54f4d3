"""`jaxfa fit`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxfa.base.errors import InputError, require_choice
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.outputs import require_outputs
from jaxfa.cli.scoring import ScoreOutputs
from jaxfa.cli.uncertainty import UncertaintyOptions
from jaxfa.core.scores import require_method

if TYPE_CHECKING:
    from jaxfa.core.rotation.options import Rotation


def fit(
    file: common.DataFile,
    *,
    factors: Annotated[int, Option(help="The number of factors.")],
    columns: common.Columns = None,
    method: Annotated[str, Option(help="ml, minres, ipf, pf, pca or triads.")] = "ml",
    rotation: Annotated[
        str, Option(help="none, oblimin, varimax, promax, promax-psych, geomin, ...")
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
    wanted: UncertaintyOptions,
    align: Annotated[str | None, Option(help="order (the default) or procrustes.")] = None,
    scoring: ScoreOutputs,
    loadings: common.Loadings,
    report: common.Report = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Fit an exploratory factor analysis to one file."""
    from jaxfa.models.efa.model import EFA

    common.require_only_with("--bootstrap", wanted.resampled, align=align)
    with_errors = wanted.resampled or se is not None
    common.require_only_with("--bootstrap or --se", with_errors, level=wanted.level)
    reduction = common.given(missing=missing, correlation=correlation)
    common.require_only_with("rows of data", not matrix, **reduction, **wanted.design)
    common.require_only_with("rows of data", not matrix, scores_out=scoring.scores_out)
    loadings.require_use(not as_json or report is not None)
    if se is not None and wanted.resampled:
        raise InputError("Give --se or --bootstrap, not both.")
    scores = require_method(scoring.scores or "regression")
    require_outputs(file, save=scoring.save, scores_out=scoring.scores_out, report=report)
    model = EFA(
        factors,
        method=method.lower(),
        rotation=_rotation(rotation.lower(), oblique, normalize, starts),
        smooth=smooth,
        **reduction,
        **common.given(n_starts=starts),
    )

    data, labels = common.read_data(
        file, matrix, n_obs, common.split_names(columns), wanted.labels, reading.options
    )
    result, errors = wanted.fit(model, data, labels, running.options, align)
    if se is not None:
        errors = result.standard_errors(se, data if se == "sandwich" else None, **running.options)
    common.notice_data(result)
    if scoring.wanted:
        scorer = result.scorer(scores, **scoring.options)
        kept = scoring.kept(file, result.names, result.factor_names, reading.options)
        scoring.write(scorer, file, kept, reading.options, running.progress)

    wanted.show(loadings.arranged(result), errors, as_json)
    rows = None if matrix else data
    common.write_report(
        errors or result,
        report,
        file,
        data=rows,
        loadings=loadings,
        **(wanted.shown if errors else {}),
    )


def _rotation(
    name: str, oblique: bool | None, normalize: bool | None, starts: int | None
) -> "Rotation | None":
    from jaxfa.core.rotation.criteria import CRITERIA
    from jaxfa.core.rotation.options import Rotation

    require_choice(
        "--rotation", name, ["none", *(known for known in CRITERIA if known != "target")]
    )
    common.require_only_with("a rotation", name != "none", oblique=oblique, normalize=normalize)
    if name == "none":
        return None
    return Rotation(
        name, oblique=oblique, normalize=normalize, n_starts=1 if starts == 1 else "auto"
    )
