"""Moderators as the columns of a design: powers, products, and a contrast for each category."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxfa.base.errors import InputError
from jaxfa.data.table import Levels

MAX_TERMS = 40
_FACTOR = re.compile(r"(.+?)(?:(?:\^|\*\*)([2-9]))?")


class DesignTerm(NamedTuple):
    """One column of the design: the product of its parts."""

    label: str
    moderator: str  # as the user wrote it
    parts: tuple[tuple[str, int, int | None], ...]  # a covariate, its power, and a category's code


def parts_of(moderator: str) -> list[tuple[str, int]]:
    """The covariates and their powers in a moderator such as `age`, `age^2` or `age:sex`."""
    matches = [_FACTOR.fullmatch(part.strip()) for part in moderator.split(":")]
    if not all(matches):
        raise InputError(
            f"The moderator {moderator!r} is not a name, a power (age^2) or a product (age:sex)."
        )
    return [(match[1].strip(), int(match[2] or 1)) for match in matches if match]


def covariates_of(moderators: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for moderator in moderators for name, _ in parts_of(moderator)))


def terms_of(moderators: Sequence[str], levels: Levels) -> list[DesignTerm]:
    """The columns of the design. A categorical has one for each level but its first."""
    terms = []
    for moderator in moderators:
        options: list[list[tuple[str, tuple[str, int, int | None]]]] = []
        for name, power in parts_of(moderator):
            if name not in levels:
                options.append([(name + f"^{power}" * (power > 1), (name, power, None))])
            elif power > 1:
                raise InputError(f"The moderator {name!r} is categorical, so it has no powers.")
            else:
                options.append(
                    [
                        (f"{name}[{label}]", (name, 1, code))
                        for code, label in enumerate(levels[name])
                        if code
                    ]
                )
        for choice in itertools.product(*options):
            labels, parts = zip(*choice, strict=True)
            terms.append(DesignTerm(":".join(labels), moderator, parts))
            if len(terms) > MAX_TERMS:
                raise InputError(f"The moderators make more than the limit of {MAX_TERMS} terms.")
    return terms
