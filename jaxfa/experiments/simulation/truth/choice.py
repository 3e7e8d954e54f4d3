"""The option `truth`: which values bias and coverage refer to."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_choice, require_number, suggestion

TruthOption = str | Mapping[str, float]


class Truth(NamedTuple):
    labels: list[str]
    true: Array
    generating: Array  # NaN for a parameter that has no such value
    limit: Array  # what the model estimates in the population

    @classmethod
    def chosen(
        cls, option: TruthOption, labels: list[str], generating: Array, limit: Array
    ) -> "Truth":
        """A dict overrides the default for the parameters that it names."""
        true = np.where(np.isfinite(generating) & (option != "limit"), generating, limit)
        if not isinstance(option, str):
            true = np.array([option.get(*pair) for pair in zip(labels, true, strict=True)], float)
        return cls(labels, np.where(np.isfinite(true), true, np.nan), generating, limit)

    @classmethod
    def of(cls, stored: Mapping[str, list[str] | list[float | None]]) -> "Truth":
        values = (np.array(stored[name], float) for name in cls._fields[1:])
        return cls(list(map(str, stored["labels"])), *values)

    @property
    def centre(self) -> Array:
        """The values from which errors are measured: the true ones, or 0 where there is none."""
        return np.nan_to_num(self.true)


def require_truth(option: object) -> TruthOption:
    if not isinstance(option, Mapping):
        if not isinstance(option, str):
            raise InputError(
                "truth must be 'generating', 'limit', or a dict from parameter names to numbers, "
                f"not {type(option).__name__}."
            )
        require_choice("truth", option, ["generating", "limit"])
        return option
    return {
        str(name): float(require_number(f"truth[{name!r}]", value))
        for name, value in option.items()
    }


def require_parameters(option: str, named: Collection[str], labels: Collection[str]) -> None:
    if unknown := [name for name in named if name not in labels]:
        raise InputError(
            f"{option}: there is no parameter {unknown[0]!r}.{suggestion(unknown[0], labels)}"
        )
