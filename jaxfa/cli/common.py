"""Options and output that several commands share."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxfa.display import printable
from jaxfa.errors import InputError

if TYPE_CHECKING:
    from jaxfa.data.files.sheet import ReadOptions


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Progress = Annotated[
    bool | None, typer.Option("--progress/--no-progress", help="Default: on a terminal.")
]
Threads = Annotated[int | None, typer.Option(help="Default: enough for every core.")]
Device = Annotated[str | None, typer.Option(help="cpu or gpu. Default: a GPU if JAX sees one.")]

Na = Annotated[
    list[str] | None, typer.Option(help="Further codes for missing values, such as -99.")
]
Separator = Annotated[
    str | None, typer.Option(help="Of a text file; one character, or tab. Default: found.")
]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , Default: found.")]
Encoding = Annotated[str | None, typer.Option(help="Needed unless UTF-8, UTF-16 or Windows-1252.")]
HeaderRow = Annotated[
    int | None, typer.Option(help="The row of column names, from 1; 0 for none. Default: found.")
]
SheetName = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]


def read_options(
    na: list[str] | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    header_row: int | None,
    sheet: str | None,
) -> "ReadOptions":
    return {
        "na": [code for codes in na or [] for code in split_names(codes) or []] or None,
        "separator": "\t" if separator in ("tab", r"\t") else separator,
        "decimal": decimal,
        "encoding": encoding,
        "header_row": header_row,
        "sheet": sheet,
    }


def split_names(text: str | None) -> list[str] | None:
    """A comma-separated list; a name with a comma in it goes in double quotes."""
    if text is None:
        return None
    return [
        name.strip()
        for row in csv.reader(text.splitlines(), skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def require_only_with(needed: str, present: bool, **options: Any) -> None:
    """An option that would have no effect is a mistake, not something to ignore."""
    for name, value in options.items():
        if value is not None and not present:
            raise InputError(f"--{name.replace('_', '-')} applies only with {needed}.")


def require_other_file(out: Path, *inputs: Path) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(
            f"{out} is an input of this command and would be lost. Write to another file."
        )


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))
