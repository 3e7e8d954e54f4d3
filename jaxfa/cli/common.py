"""Options and output that several commands share."""

import csv
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import typer

from jaxfa.base.choices import IntervalOptions
from jaxfa.base.display import printable
from jaxfa.base.errors import InputError

if TYPE_CHECKING:
    from jaxfa.base.arrays import Array
    from jaxfa.base.result import Result
    from jaxfa.data.files.sheet import ReadOptions
    from jaxfa.results.fit import Fit


Names = list[str] | None  # an option that is given again adds to its list
DataFile = Annotated[Path, typer.Argument(help="Rows of data, or a matrix with --matrix.")]
Columns = Annotated[
    Names, typer.Option(help="a,b,c or first:last. Default: all numeric ones but identifiers.")
]
Missing = Annotated[str | None, typer.Option(help="listwise (the default), pairwise or fiml.")]
Correlation = Annotated[
    str | None, typer.Option(help="pearson (the default), spearman or polychoric.")
]
Matrix = Annotated[
    bool, typer.Option("--matrix", help="The file holds correlations or covariances.")
]
Group = Annotated[str | None, typer.Option(help="The column that labels the groups.")]
GroupEqual = Annotated[Names, typer.Option(help="Such as loadings,intercepts.")]
GroupPartial = Annotated[Names, typer.Option(help="Exceptions to that, such as 'x3~1,f=~x2'.")]
Weights = Annotated[str | None, typer.Option(help="The column of sampling weights.")]
Cluster = Annotated[
    str | None, typer.Option(help="The column of clusters, for errors, tests and resamples.")
]
NObs = Annotated[int | None, typer.Option(help="The sample size behind the matrix.")]
Report = Annotated[Path | None, typer.Option(help="Write tables and plots to this HTML file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Progress = Annotated[
    bool | None, typer.Option("--progress/--no-progress", help="Default: on a terminal.")
]
Threads = Annotated[int | None, typer.Option(help="Default: enough for every core.")]
Device = Annotated[str | None, typer.Option(help="cpu or gpu. Default: a GPU for large jobs.")]


@dataclass(frozen=True)
class Loadings:
    """A group of options: see `with_groups`."""

    sort: Annotated[
        bool, typer.Option("--sort", help="List items under the factor of their largest loading.")
    ] = False
    cut: Annotated[
        float, typer.Option(min=0, show_default=False, help="Hide smaller loadings, such as 0.3.")
    ] = 0

    def arranged(self, result: "Result") -> "Result":
        if not (self.sort or self.cut):
            return result
        from jaxfa.results.arranged import Arranged
        from jaxfa.results.loadings import Arrangement

        return Arranged(result, Arrangement(self.sort, self.cut))

    def require_use(self, shown: bool) -> None:
        options = {"sort": self.sort or None, "cut": self.cut or None}
        require_only_with("printed loadings or a report of them", shown, **options)


def split_names(lists: Names) -> list[str] | None:
    """Comma-separated lists as one; a name with a comma in it goes in double quotes."""
    if lists is None:
        return None
    return [
        name.strip()
        for text in lists
        for row in csv.reader(text.splitlines(), skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def given(**options: object) -> dict[str, Any]:
    """The options that the user gave, so that the library's defaults hold for the others."""
    return {name: value for name, value in options.items() if value is not None}


def require_only_with(needed: str, present: bool, **options: object) -> None:
    """An option that would have no effect is a mistake, not something to ignore."""
    if not present and (name := next(iter(given(**options)), None)):
        raise InputError(f"--{name.replace('_', '-')} applies only with {needed}.")


def read_data(
    file: Path,
    matrix: bool,
    n_obs: int | None,
    columns: list[str] | None,
    labels: list[str],
    options: "ReadOptions",
) -> "tuple[object, dict[str, Array]]":
    """The items or the matrix, and the columns asked for as `labels`."""
    from jaxfa.data.files.matrix import read_matrix
    from jaxfa.data.files.read import read_items

    require_only_with("--matrix", matrix, n_obs=n_obs)
    if columns == []:
        raise InputError("--columns names no column.")
    if matrix:
        return read_matrix(file, n_obs, columns, **options), {}
    items = read_items(file, columns, labels, options)
    for line in items.notices:
        notice(line)
    return items.table, items.labels


def notice_data(fit: "Fit") -> None:
    notice(f"{fit.describe_data()}: {', '.join(fit.names)}")


def show(result: "Result", as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def write_report(
    result: "Result",
    path: Path | None,
    source: Path,
    data: object = None,
    loadings: Loadings | None = None,
    **interval: Unpack[IntervalOptions],
) -> None:
    if path is not None:
        from jaxfa.results.report import page

        sort, cut = (loadings.sort, loadings.cut) if loadings else (False, 0)
        page.write_report(
            result, path, title=source.name, data=data, sort=sort, cut=cut, **interval
        )
        notice(f"Wrote the report to {path}.")


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(content: dict[str, object]) -> None:
    print(json.dumps(content, allow_nan=False))
