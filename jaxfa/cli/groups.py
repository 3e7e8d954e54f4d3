"""Options that go together, declared once for all the commands that take them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxfa.cli import common

if TYPE_CHECKING:
    from jaxfa.data.files.sheet import ReadOptions
    from jaxfa.engine.execution import ExecutionOptions


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer should see it: each dataclass parameter gives way to its fields."""
    flat: list[inspect.Parameter] = []
    groups: dict[str, type] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(
            parameter.annotation
        ):
            groups[name] = parameter.annotation
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**given: object) -> None:
        for name, group in groups.items():
            own = {field.name: given.pop(field.name) for field in dataclasses.fields(group)}
            given[name] = group(**own)
        command(**given)

    vars(run)["__signature__"] = inspect.Signature(
        [one.replace(kind=one.KEYWORD_ONLY) for one in flat]
    )
    run.__annotations__ = {one.name: one.annotation for one in flat}
    return run


@dataclass(frozen=True)
class Reading:
    na: Annotated[
        list[str] | None, Option(help="Further codes for missing values, such as -99.")
    ] = None
    real: Annotated[
        list[str] | None, Option(help="Far-out values that are answers and not codes, or all.")
    ] = None
    separator: Annotated[
        str | None, Option(help="Of a text file; one character, or tab. Default: found.")
    ] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , Default: found.")] = None
    encoding: Annotated[str | None, Option(help="Needed unless UTF-8, UTF-16 or Windows-1252.")] = (
        None
    )
    header_row: Annotated[
        int | None, Option(help="The row of column names, from 1; 0 for none. Default: found.")
    ] = None
    names: Annotated[
        list[str] | None, Option(help="Name all the columns, as in id,age,q1:q20.")
    ] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None

    @property
    def options(self) -> "ReadOptions":
        return {
            "na": common.split_names(self.na) or None,
            "real": common.split_names(self.real) or None,
            "separator": "\t" if self.separator in ("tab", r"\t") else self.separator,
            "decimal": self.decimal,
            "encoding": self.encoding,
            "header_row": self.header_row,
            "names": common.split_names(self.names),
            "sheet": self.sheet,
        }


@dataclass(frozen=True)
class Running:
    threads: common.Threads = None
    device: common.Device = None
    progress: common.Progress = None

    @property
    def options(self) -> "ExecutionOptions":
        return {"n_threads": self.threads, "device": self.device, "progress": self.progress}
