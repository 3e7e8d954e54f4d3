"""A study's config: reading its TOML, and its checked form."""

import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from jaxfa.base.errors import InputError
from jaxfa.data.files.writing import FileName
from jaxfa.experiments.simulation.cutoffs import Cutoff, parse_cutoffs
from jaxfa.experiments.simulation.truth.choice import TruthOption, require_truth
from jaxfa.experiments.study.cell import Cell, Terms
from jaxfa.experiments.study.crossing import crossed
from jaxfa.experiments.study.fingerprint import Fingerprints, fingerprints
from jaxfa.experiments.study.functions import Functions
from jaxfa.experiments.study.schema import (
    CONDITION,
    RunSettings,
    Values,
    checked_run,
)

_MAX_BYTES = 2**24


@dataclass(frozen=True)
class Config(RunSettings):
    given: dict[str, object]
    truth: TruthOption | None  # `None` leaves it to the folder, or else to the default
    cells: list[Cell]
    functions: Functions
    cutoffs: tuple[Cutoff, ...]

    @property
    def terms(self) -> Terms:
        """The terms of a new study. A study that resumes takes some from its folder."""
        return Terms(
            self.seed, self.level, self.truth or "generating", self.functions, self.cutoffs
        )

    def for_one_run(self) -> "Config":
        """With only the functions that it names, since those are sent to the workers."""
        names = {name for cell in self.cells for _, name, _ in cell.named_functions(self.functions)}
        return replace(self, functions=self.functions.for_one_run(names))

    def fingerprints(self, stored: Collection[str] = ()) -> Fingerprints:
        return fingerprints(self.cells, self.terms, stored)


def read_toml(path: FileName) -> dict[str, object]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES // 2**20} MiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except RecursionError:
        raise InputError("its lists are nested too deeply") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"this is not valid TOML in UTF-8: {error}") from None


def parse(given: dict[str, object], functions: Functions) -> Config:
    fixed = {key: value for key, value in given.items() if key in CONDITION}
    run = checked_run({key: value for key, value in given.items() if key not in fixed})
    cells = crossed(fixed, cast(Values, run.pop("vary", {})))
    truth = require_truth(run.pop("truth")) if "truth" in run else None
    cutoffs = parse_cutoffs(run.pop("cutoffs", None))
    build: Callable[..., Config] = Config
    return build(given, truth, cells, functions, cutoffs, **run)
