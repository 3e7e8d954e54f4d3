"""`jaxfa sem`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from jaxfa.base.display import Grid
from jaxfa.base.errors import InputError
from jaxfa.cli import common
from jaxfa.cli.groups import Reading, Running
from jaxfa.cli.model_input import ModelOptions, names_or_all
from jaxfa.cli.outputs import require_outputs
from jaxfa.cli.scoring import ScoreOutputs
from jaxfa.cli.uncertainty import UncertaintyOptions
from jaxfa.core.scores import require_method

_Names = common.Names


def sem(
    file: common.DataFile,
    *,
    options: ModelOptions,
    moderators: Annotated[
        _Names, Option(help="Fit an MNLFA, moderated by these: age,age^2,sex.")
    ] = None,
    dif: Annotated[_Names, Option(help="Its moderated items: a,b,c or all.")] = None,
    impact: Annotated[
        bool | None, Option("--impact/--no-impact", help="Moderate factor means and variances.")
    ] = None,
    centres: Annotated[
        str | None, Option(help="Where its baselines are: age=40,year=2015, or 0. Default: means.")
    ] = None,
    screen: Annotated[
        bool | None, Option("--screen", help="Test every item for bias, in place of a fit.")
    ] = None,
    anchors: Annotated[_Names, Option(help="Items that the screen takes as unbiased.")] = None,
    modifications: Annotated[
        int | None, Option(min=1, help="Show this many modification indices.")
    ] = None,
    matrix: common.Matrix = False,
    n_obs: common.NObs = None,
    errors: UncertaintyOptions,
    scoring: ScoreOutputs,
    se: Annotated[bool, Option("--se", help="The same as --scores-se.")] = False,
    loadings: common.Loadings,
    report: common.Report = None,
    reading: Reading,
    running: Running,
    as_json: common.Json = False,
) -> None:
    """Fit a confirmatory factor model, an SEM or an MNLFA to one file."""
    scoring = replace(scoring, scores_se=True) if se else scoring
    save, scores_out = scoring.save, scoring.scores_out
    of_sem = options.given | common.given(rotation=options.rotation, target=options.target)
    common.require_only_with("--bootstrap", errors.resampled, level=errors.level)
    common.require_only_with("an SEM, not with --moderators", moderators is None, **of_sem)
    common.require_only_with(
        "--moderators",
        moderators is not None,
        dif=dif,
        impact=impact,
        centres=centres,
        screen=screen,
    )
    common.require_only_with("--screen", bool(screen), anchors=anchors)
    common.require_only_with(
        "a fit, not with --screen",
        not screen,
        modifications=modifications,
        save=save,
        scores_out=scores_out,
        bootstrap=errors.resamples,
    )
    tied = options.group_equal is not None
    common.require_only_with("--group-equal", tied, group_partial=options.group_partial)
    common.require_only_with("rows of data", not matrix, scores_out=scores_out, **errors.design)
    common.require_only_with("--matrix", matrix, n_obs=n_obs)
    common.require_only_with("the printed fit", not as_json, modifications=modifications)
    loadings.require_use(moderators is None and (not as_json or report is not None))
    require_outputs(file, options.model, save=save, scores_out=scores_out, report=report)

    method = [] if scoring.scores is None else [require_method(scoring.scores)]
    if moderators is None:
        analysis: Any = options.sem()
        covariates = []
    else:
        from jaxfa.models.mnlfa.model import MNLFA
        from jaxfa.models.mnlfa.screen import DIFScreen

        analysis = MNLFA(
            options.syntax,
            moderators=common.split_names(moderators) or (),
            dif=names_or_all(dif),
            impact=impact is not False,
            centres=None if centres is None else _centres(centres),
            ordered=names_or_all(options.ordered),
        )
        covariates = list(analysis.covariates)
        analysis = (
            DIFScreen(analysis, anchors=common.split_names(anchors) or ()) if screen else analysis
        )
    data: object
    if matrix:
        data, labels = options.read_matrix(file, n_obs, reading.options), {}
    else:
        rows = options.read_rows(file, reading.options, covariates, labels=errors.labels)
        data, labels = rows.table, rows.labels
    used = [*options.roles.observed, *covariates, *filter(None, [options.group])]
    kept = scoring.kept(file, used, options.roles.latent, reading.options)
    fit, boot = errors.fit(analysis, data, labels, running.options)
    common.notice_data(fit)
    errors.show(loadings.arranged(fit), boot, as_json)
    if modifications:
        print(f"\n{_modifications(fit, modifications)}")
    if scoring.wanted:
        scorer = fit.scorer(*method, **scoring.options)
        scoring.write(scorer, file, kept, reading.options, running.progress)
    common.write_report(
        boot or fit, report, file, loadings=loadings, **(errors.shown if boot else {})
    )


def _centres(text: str) -> dict[str, float] | float:
    try:
        if "=" not in text:
            return float(text)
        pairs = (pair.rpartition("=") for pair in text.split(","))
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise InputError(
            f"--centres takes one number, or pairs such as age=40,year=2015, not {text!r}."
        ) from None


def _modifications(fit: Any, count: int) -> Grid:
    table = fit.modification_indices().head(count)
    labels = [
        f"{row.type}[{row.name}]:{row.moderator}"
        if "moderator" in table
        else f"{row.lhs} {row.op} {row.rhs}" + f" (group {row.group})" * bool(fit.group_labels)
        for row in table.itertuples()
    ]
    return Grid(
        "Modification indices", labels, {name: table[name].to_numpy() for name in ("mi", "epc")}
    )
