"""Products of observed variables, which a model writes as `x:z`."""

from collections.abc import Collection


def multiplied(name: str, columns: Collection[str]) -> tuple[str, ...]:
    """The columns whose product a variable is. If the data have the variable, that is itself."""
    return (name,) if name in columns else tuple(name.split(":"))


def columns_behind(names: Collection[str], columns: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part for name in names for part in multiplied(name, columns)))
