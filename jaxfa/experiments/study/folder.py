"""A study's folder: its lock, its record, and a checkpoint for each condition.

Every file is replaced atomically, and replicates are written before the checkpoint that counts
them, so the folder is consistent wherever a run is killed.
"""

import contextlib
import dataclasses
import importlib.metadata
import json
import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict, TypeVar

from jaxfa.base.arrays import Arrays
from jaxfa.base.errors import InputError
from jaxfa.base.result import plain
from jaxfa.base.version import __version__
from jaxfa.data.files.writing import PARTIAL, FileName, write_text
from jaxfa.experiments.simulation.ledger import Ledger, StoredLedger
from jaxfa.experiments.simulation.truth.choice import require_truth
from jaxfa.experiments.study.cell import FORMAT_VERSION, Cell
from jaxfa.experiments.study.config import Config
from jaxfa.experiments.study.fingerprint import Fingerprints, agree
from jaxfa.experiments.study.lock import exclusive

_RECORD = "study.json"
_TABLES = "summary rates indices conditions differences comparisons failures".split()
_FILES = tuple(f"{name}.csv" for name in _TABLES)
_OUTPUTS = (*_FILES, "checkpoints", "replicates", "plots")
_CHECKPOINT_SECONDS = 1.0  # the least time between two checkpoints of a condition
_FIXED = ("seed", "level", "target_mcse", "save_replicates")
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _Record(TypedDict):
    format_version: int
    first_format: int
    n_replications: int
    truth: object
    versions: list[dict[str, str]]
    conditions: dict[str, dict[str, object]]
    cutoffs: NotRequired[list[str]]
    functions: NotRequired[Fingerprints]


class _Checkpoint(StoredLedger):
    format_version: int


_Stored = TypeVar("_Stored", _Record, _Checkpoint)


def require_not_an_output(file: Path, out: FileName, role: str) -> None:
    """Refuses a file, such as the config, that a study in the folder `out` would write."""
    target, folder = file.expanduser().resolve(), Path(out).expanduser()
    for name in (_RECORD, *_OUTPUTS):
        if target.is_relative_to((folder / name).resolve()):
            raise InputError(
                f"The {role} {file} is among the files that the study writes in {out}. Move it, "
                "or choose another folder."
            )


class Folder:
    def __init__(self, path: Path, config: Config, require_held: Callable[[], None]) -> None:
        self.path, self.terms, self._require_held = path, config.terms, require_held
        self._n_replications = config.n_replications
        self._record(config)
        self._unsaved: dict[Cell, Ledger] = {}
        self._saved_at: dict[Cell, float] = {}
        self._replicates = None
        if config.save_replicates:
            from jaxfa.experiments.study.replicates import SavedReplicates

            self._replicates = SavedReplicates(path / "replicates")

    @classmethod
    @contextlib.contextmanager
    def opened(cls, out: FileName, config: Config) -> Iterator["Folder"]:
        """Lock the folder, and check that `config` is the study in it or an extension of that."""
        path = Path(out).expanduser()
        for part in (path.resolve(), *path.resolve().parents):
            if part.name in _OUTPUTS and (part.parent / _RECORD).is_file():
                raise InputError(
                    f"{path} is among the files of the study in {part.parent}. Choose another "
                    "folder."
                )
        with contextlib.ExitStack() as stack:
            try:
                path.mkdir(parents=True, exist_ok=True)
                require_held = stack.enter_context(exclusive(path))
            except OSError as error:
                raise InputError(
                    f"Cannot use {path} as the study's folder: {error.strerror}."
                ) from None
            yield cls(path, config, require_held)

    def _record(self, config: Config) -> None:
        versions = {
            name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")
        }
        history = [{"jaxfa": __version__, "python": platform.python_version(), **versions}]
        fingerprints = config.fingerprints(self._uses_of_functions())
        if (self.path / _RECORD).exists():
            with self._reading(_RECORD, _Record) as stored:
                if stored["format_version"] == 1:
                    stored |= {"truth": "limit", "first_format": 1}
                self._require_extension(stored, config, fingerprints)
                self.terms = dataclasses.replace(
                    self.terms,
                    truth=require_truth(stored["truth"]),
                    first_format=int(stored["first_format"]),
                )
                history = stored["versions"] + history * (history[0] not in stored["versions"])
        elif taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} holds {taken[0]} but no {_RECORD}, so it is not this study's. "
                "Choose another folder."
            )
        if linked := [name for name in _FILES if (self.path / name).is_symlink()]:
            raise InputError(
                f"{self.path / linked[0]} is a link, and the study would replace the file that it "
                "leads to. Remove the link."
            )
        for pattern in (f".*{PARTIAL}", *(f"{name}/.*{PARTIAL}" for name in _OUTPUTS)):
            for leftover in self.path.glob(pattern):
                leftover.unlink()
        record = {name: getattr(config, name) for name in (*_FIXED, "n_replications")}
        record |= {"truth": self.terms.truth, "first_format": self.terms.first_format}
        record |= {"versions": history, "config": config.given}
        record["conditions"] = {
            cell.key: {"labels": cell.labels, "settings": cell.settings} for cell in config.cells
        }
        if config.cutoffs:
            record["cutoffs"] = list(map(str, config.cutoffs))
        if fingerprints:
            record["functions"] = fingerprints
        self._write(_RECORD, plain(record), indent=1)

    def _uses_of_functions(self) -> set[str]:
        if not (self.path / _RECORD).exists():
            return set()
        with self._reading(_RECORD, _Record) as stored:
            return {use for uses in stored.get("functions", {}).values() for use in uses}

    def _require_extension(
        self, stored: _Record, config: Config, fingerprints: Fingerprints
    ) -> None:
        changes = [
            f"{name} was {stored.get(name)} and is now {getattr(config, name)}"
            for name in _FIXED
            if stored.get(name) != getattr(config, name)
        ]
        if config.truth not in (None, stored["truth"]):
            changes.append(f"truth was {stored['truth']} and is now {config.truth}")
        if set(was := stored.get("cutoffs", [])) != set(map(str, config.cutoffs)):
            changes.append(f"cutoffs were {was or 'unset'}")
        if config.n_replications < stored["n_replications"]:
            changes.append(f"n_replications was {stored['n_replications']} and cannot go down")
        keys = {cell.key for cell in config.cells}
        gone = [old["settings"] for key, old in stored["conditions"].items() if key not in keys]
        if gone:
            nearest = min(
                (_differences(gone[0], plain(cell.settings)) for cell in config.cells), key=len
            )
            changes.append(
                f"{len(gone)} of its conditions are gone or changed ({'; '.join(nearest)})"
            )
        changes += [
            f"the function {name!r} gives other values than it did, or has other statements"
            for name, uses in fingerprints.items()
            if not all(
                agree(old, uses.get(use, old))
                for use, old in stored.get("functions", {}).get(name, {}).items()
            )
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a different study: {'; '.join(changes)}. A study can only gain "
                "replications or conditions. Nothing was changed; choose another folder."
            )

    def tally(self, cell: Cell) -> Ledger | None:
        """A condition's checkpoint, if it has one. Saved replicates beyond it are removed."""
        name, tally = f"checkpoints/{cell.key}.json", None
        if (self.path / name).exists():
            with self._reading(name, _Checkpoint) as stored:
                if stored["format_version"] == 1:
                    stored["truth"]["limit"] = stored["truth"]["true"]
                tally = Ledger.from_json(stored)
                # A damaged file fails here, and not after the run.
                tally.summary(), tally.rates(), tally.indices(), tally.differences()
            unfinished = tally.count < self._n_replications
            if stored["format_version"] == 1 and unfinished and _has_new_meaning(cell):
                tally = None
        if self._replicates and not self._replicates.trim_to(cell.key, tally.count if tally else 0):
            (self.path / name).unlink()  # the lost ones can only be had by starting again
            return None
        return tally

    def save(
        self, cell: Cell, total: Ledger, first: int, replicates: list[Arrays] | None, last: bool
    ) -> None:
        """Record that replications from `first` have been added to `total`.

        A checkpoint takes longer to write than a quick task to run, so most wait for `flush`.
        """
        self._require_held()
        if self._replicates and replicates is not None:
            self._replicates.add(cell.key, first, replicates)
        self._unsaved[cell] = total
        if last or time.monotonic() > self._saved_at.get(cell, -math.inf) + _CHECKPOINT_SECONDS:
            self.flush([cell])

    def flush(self, cells: Sequence[Cell] | None = None) -> None:
        for cell in list(self._unsaved) if cells is None else cells:
            self._write(f"checkpoints/{cell.key}.json", plain(self._unsaved.pop(cell).to_json()))
            self._saved_at[cell] = time.monotonic()

    def complete(self) -> None:
        self._require_held()
        if self._replicates:
            self._replicates.complete()

    def file(self, name: str) -> Path:
        self._require_held()
        (self.path / name).parent.mkdir(exist_ok=True)
        return self.path / name

    def _write(self, name: str, content: Mapping[str, object], indent: int | None = None) -> None:
        write_text(
            self.file(name),
            json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent) + "\n",
        )

    @contextlib.contextmanager
    def _reading(self, name: str, kind: type[_Stored]) -> Iterator[_Stored]:
        path = self.path / name
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {stored['format_version']}, from a newer jaxfa; "
                    f"this one reads up to {FORMAT_VERSION}."
                )
            yield stored
        except InputError:
            raise
        except _DAMAGE as error:
            remedy = "Delete it to run that condition again."
            if name == _RECORD:
                remedy = "Restore it, or choose another folder."
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{path} is damaged ({cause}). {remedy}") from None


def _has_new_meaning(cell: Cell) -> bool:
    """Whether format 1 summed other coefficients: those of ranks or latent responses."""
    analysis = cell.settings.get("analysis", {})
    return analysis.get("kind") == "reliability" and "correlation" in analysis


def _differences(old: object, new: object, key: str = "") -> list[str]:
    if isinstance(old, dict) or isinstance(new, dict):
        was, now = (part if isinstance(part, dict) else {} for part in (old, new))
        return [
            text
            for name in was | now
            for text in _differences(was.get(name), now.get(name), f"{key}.{name}")
        ]
    return [] if old == new else [f"{key[1:]} was {'unset' if old is None else old}"]
