"""`jaxfa fit`."""

import functools
from dataclasses import replace
from typing import Annotated

from typer import Option

from jaxfa.base.errors import InputError
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.outputs import require_outputs
from jaxfa.cli.rotation import Target, rotation_of
from jaxfa.cli.scoring import ScoreOutputs
from jaxfa.cli.uncertainty import UncertaintyOptions
from jaxfa.core.scores import require_method


def fit(
    file: common.DataFile,
    *,
    factors: Annotated[int, Option(help="The number of factors.")],
    columns: common.Columns = None,
    method: Annotated[str, Option(help="ml, minres, ipf, pf, pca, triads or wlsmv.")] = "ml",
    rotation: Annotated[
        str | None, Option(help="oblimin (the default), none, varimax, promax, geomin, ...")
    ] = None,
    target: Target = None,
    oblique: Annotated[
        bool | None, Option("--oblique/--orthogonal", help="Default: the rotation's usual choice.")
    ] = None,
    normalize: Annotated[
        bool | None, Option("--normalize/--no-normalize", help="Kaiser normalisation.")
    ] = None,
    missing: common.Missing = None,
    correlation: common.Correlation = None,
    group: common.Group = None,
    group_equal: common.GroupEqual = None,
    group_partial: common.GroupPartial = None,
    weights: common.Weights = None,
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
    from jaxfa.data.columns import Columns
    from jaxfa.data.files.read import read_variables
    from jaxfa.data.moments import Moments
    from jaxfa.models.efa.model import EFA

    common.require_only_with("--bootstrap", wanted.resampled, align=align)
    with_errors = wanted.resampled or se is not None
    common.require_only_with("--bootstrap or --se", with_errors, level=wanted.level)
    reduction = common.given(missing=missing, correlation=correlation)
    design = common.given(group=group, weights=weights)
    common.require_only_with("rows of data", not matrix, **reduction, **design, **wanted.design)
    common.require_only_with("rows of data", not matrix, scores_out=scoring.scores_out)
    loadings.require_use(not as_json or report is not None)
    if se is not None and wanted.resampled:
        raise InputError("Give --se or --bootstrap, not both.")
    scores = [] if scoring.scores is None else [require_method(scoring.scores)]
    require_outputs(file, save=scoring.save, scores_out=scoring.scores_out, report=report)
    model = EFA(
        factors,
        method=method.lower(),
        smooth=smooth,
        group_equal=common.split_names(group_equal) or (),
        group_partial=common.split_names(group_partial) or (),
        **reduction,
        **design,
        **common.given(n_starts=starts),
    )
    common.require_only_with("one group, and no WLSMV", not model.is_structural, se=se)
    turning = functools.partial(
        rotation_of,
        rotation or ("target" if target else "oblimin"),
        target,
        oblique=oblique,
        normalize=normalize,
        n_starts=1 if starts == 1 else "auto",
    )
    if target is None:  # so that a mistake shows before the file is read
        model = replace(model, rotation=turning(()))

    chosen, others = common.split_names(columns), [*wanted.labels, *design.values()]
    data, labels = common.read_data(file, matrix, n_obs, chosen, others, reading.options)
    items = (data if isinstance(data, Moments) else Columns(data)).names
    if target is not None:
        model = replace(model, rotation=turning(items))
    if design:  # only now is it known which columns are the items
        numbers, groups = [*items, *filter(None, [weights])], list(filter(None, [group]))
        rows = read_variables(file, numbers, [], groups, wanted.labels, reading.options)
        data, labels = rows.table, rows.labels
    result, errors = wanted.fit(model, data, labels, running.options, align)
    if se is not None:
        errors = result.standard_errors(se, data if se == "sandwich" else None, **running.options)
    common.notice_data(result)
    if scoring.wanted:
        scorer = result.scorer(*scores, **scoring.options)
        kept = scoring.kept(file, result.names, result.factor_names, reading.options)
        scoring.write(scorer, file, kept, reading.options, running.progress)

    wanted.show(loadings.arranged(result), errors, as_json)
    common.write_report(
        errors or result,
        report,
        file,
        data=None if matrix else data,
        loadings=loadings,
        **(wanted.shown if errors else {}),
    )
