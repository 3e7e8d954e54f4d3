"""The JSON file of a saved scorer. docs/scores.md describes the format."""

import json
from pathlib import Path
from typing import cast, get_args

import numpy as np

from jaxfa.base.arrays import finite_copy
from jaxfa.base.errors import InputError, require_choice, require_count, require_flag
from jaxfa.base.limits import require_size
from jaxfa.base.result import factor_names, plain
from jaxfa.base.version import __version__
from jaxfa.core.scores import require_method
from jaxfa.data.declaring import declarations
from jaxfa.data.files.writing import FileName, write_text
from jaxfa.data.meaning import PLAIN, Coding, ColumnCoding, Spread
from jaxfa.data.table import positions_of, require_names
from jaxfa.results.scoring.admission import OutOfRange
from jaxfa.results.scoring.record import ScorerRecord
from jaxfa.results.scoring.rule import BatchRules
from jaxfa.results.scoring.stored_rules import Fields, fields_of, rule_in

FORMAT, FORMAT_VERSION = "jaxfa-scorer", 3
_MAX_BYTES = 2**28
_SAVED = "method names factor_names covariates by_number min_answered out_of_range".split()
_OF_CODING = "na real categories range spread is_label".split()


def _text(value: object, indent: str = "") -> str:
    """JSON with a line for each field, each row of a matrix, and each column's coding."""
    inner = indent + "  "
    if isinstance(value, dict) and value and list(value) != _OF_CODING:
        lines = [f"{_text(name)}: {_text(own, inner)}" for name, own in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], list | dict):
        lines = [_text(own, inner) for own in value]
    else:
        return json.dumps(value, ensure_ascii=False)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"


def save(path: FileName, scorer: ScorerRecord) -> None:
    assert not isinstance(scorer.rule, BatchRules)
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": f"jaxfa {__version__}",
        **{name: getattr(scorer, name) for name in _SAVED},
        **fields_of(scorer.rule, scorer.names),
        "coding": {
            name: {field: getattr(own, field) for field in _OF_CODING}
            for name, own in scorer.coding.items()
        },
    }
    write_text(path, _text(plain(content)) + "\n")


def load(path: FileName) -> ScorerRecord:
    try:
        with Path(path).expanduser().open("rb") as file:
            stored = json.loads(file.read(_MAX_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is no saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a saved jaxfa model. `jaxfa fit --save` or Scorer.save writes one."
        )
    version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer jaxfa; "
            f"this one reads up to {FORMAT_VERSION}."
        )
    try:
        if version not in (1, 2, FORMAT_VERSION):
            raise InputError(f"its format version is {version!r}.")
        return _checked(stored if version == FORMAT_VERSION else _migrated(stored))
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks the field {error}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _migrated(stored: Fields) -> Fields:
    """Versions 1 and 2 hold weights, and score values that are somewhat out of range."""
    k = np.atleast_2d(finite_copy("weights", stored["weights"])).shape[1]
    coding = {} if stored["format_version"] == 1 else stored["coding"]
    added = {"covariates": [], "by_number": False, "min_answered": 1, "out_of_range": "allow"}
    return {"factor_names": factor_names(k), **stored, **added, "coding": coding}


def _checked(stored: Fields) -> ScorerRecord:
    method = require_method(stored["method"])
    names, factors, covariates = (
        require_names(stored[name]) for name in ("names", "factor_names", "covariates")
    )
    require_size(require_count("The number of names", len(names)), len(factors))
    require_count("The number of factors", len(factors))
    positions_of(covariates, names)
    require_choice("out_of_range", stored["out_of_range"], get_args(OutOfRange))
    coding = _coding(stored["coding"], names)
    last = coding.get(names[-1], PLAIN)
    return ScorerRecord(
        method,
        names,
        factors,
        rule_in(stored, method, names, len(factors), len(last.categories) * last.is_label),
        coding,
        covariates,
        require_flag("by_number", stored["by_number"]),
        require_count("min_answered", stored["min_answered"], most=len(names)),
        cast(OutOfRange, stored["out_of_range"]),
    )


def _coding(stored: object, names: tuple[str, ...]) -> Coding:
    if not isinstance(stored, dict) or not all(isinstance(own, dict) for own in stored.values()):
        raise InputError("coding must have an entry for each item.")
    positions_of(list(stored), names)
    coding = {}
    for name, own in stored.items():
        codes = declarations([name], own["na"], own["real"]).get(name, PLAIN)
        levels, limits = own["categories"], own["range"]
        if not isinstance(levels, list) or not all(
            isinstance(x, str | int | float) for x in levels
        ):
            raise InputError(f"the categories of {name!r} are not a list of labels.")
        if limits is not None:
            ends = finite_copy("range", limits)
            if ends.shape != (2,) or ends[0] > ends[1]:
                raise InputError(f"the range of {name!r} is not a least and a greatest value.")
            limits = tuple(ends.tolist())
        require_choice("spread", own["spread"], get_args(Spread))
        is_label = require_flag("is_label", own.get("is_label", False))
        coding[name] = ColumnCoding(
            codes.na, codes.real, tuple(levels), limits, own["spread"], is_label
        )
    return coding
