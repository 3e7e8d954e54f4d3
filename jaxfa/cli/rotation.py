"""A rotation, as the commands take it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from jaxfa.base.errors import InputError, quoted, require_choice
from jaxfa.cli import common

if TYPE_CHECKING:
    from jaxfa.core.rotation.options import Rotation

Target = Annotated[
    common.Names,
    Option(help="Rotate to a target: once for each factor, its own items, such as x1,x2,x3."),
]


def rotation_of(
    name: str, target: Sequence[str] | None, items: Sequence[str], **options: object
) -> "Rotation | None":
    """`target` lists the items whose loadings are free on each factor. The others aim at zero."""
    from jaxfa.core.rotation.criteria import CRITERIA
    from jaxfa.core.rotation.options import Rotation

    require_choice("--rotation", name := name.lower(), ["none", *CRITERIA])
    common.require_only_with("--rotation target", name == "target", target=target)
    flags = {flag: options.get(flag) for flag in ("oblique", "normalize")}
    common.require_only_with("a rotation", name != "none", **flags)
    if name == "target":
        options["target"] = _zeros_outside(target or (), items)
    return None if name == "none" else Rotation(name, **options)  # type: ignore[arg-type]


def _zeros_outside(target: Sequence[str], items: Sequence[str]) -> list[list[float]]:
    if not target:
        raise InputError("Give --target once for each factor, with that factor's items.")
    known = [item.casefold() for item in items]
    lists = [[name.casefold() for name in common.split_names([text]) or ()] for text in target]
    if unknown := [name for own in lists for name in own if name not in known]:
        raise InputError(f"--target names {quoted(unknown)}, but the items are {quoted(items)}.")
    return [[np.nan if item in own else 0.0 for own in lists] for item in known]
