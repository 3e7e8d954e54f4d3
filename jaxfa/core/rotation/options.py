"""`Rotation`: a checked, frozen description of how to rotate."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxfa.base.arrays import Array, float_copy
from jaxfa.base.errors import InputError, quoted, require_choice, require_flag, require_number
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import picklable
from jaxfa.core.rotation.criteria import CRITERIA, WARY, Criterion, UserFunction
from jaxfa.core.search import Starts, require_starts

_RANGES = {"kappa": (0, 1), "gamma": (-1e6, 1), "delta": (1e-12, 1e6), "power": (1, 100)}
_FLAGS = {"promax": "normalize_target", "target": "literal_target"}


@checks_keywords()
@dataclass(frozen=True, repr=False)
class Rotation:
    """A rotation criterion with its options. An option left at `None` takes its usual value.

    Args:
        criterion: A name such as `"geomin"`, or a JAX function from the loadings `(p, k)` to the
            number to minimise.
        oblique: Whether the factors may correlate.
        normalize: Whether to use Kaiser normalisation, which by default only varimax and promax do.
        n_starts: The number of starts, or `"auto"` to add random starts where local minima are
            possible.
        kappa: The weight of factor complexity in `"cf"`, 0 by default.
        gamma: The weight in `"oblimin"`. The default of 0 gives quartimin.
        delta: The constant that `"geomin"` adds to each squared loading, 0.01 by default.
        power: The power in `"promax"` and `"promax-psych"`, 4 by default.
        normalize_target: Build promax's target from row-normalised loadings, as SAS and SPSS do.
        target: The matrix `(p, k)` for `"target"`, in which NaN marks a free cell.
        literal_target: Confirms that the ones in a target of zeros and ones mean loadings of 1.
    """

    criterion: str | Callable[[jax.Array], ArrayLike]
    _: KW_ONLY
    oblique: bool | None = None
    normalize: bool | None = None
    n_starts: Starts = "auto"
    kappa: float | None = None
    gamma: float | None = None
    delta: float | None = None
    power: float | None = None
    normalize_target: bool | None = None
    target: ArrayLike | Sequence[Sequence[float]] | None = None
    literal_target: bool | None = None

    def __post_init__(self) -> None:
        if not callable(self.criterion):
            require_choice("rotation", self.criterion, list(CRITERIA))
        require_starts(self.n_starts)
        definition = self.definition
        own = {definition.option, None if callable(self.criterion) else _FLAGS.get(self.name)}
        for option in (*_RANGES, "target", *_FLAGS.values()):
            if getattr(self, option) is not None and option not in own:
                raise InputError(f"{option} does not apply to {self.name} rotation.")

        flags = {"oblique": definition.oblique[0], "normalize": definition.normalize}
        if "normalize_target" in own:
            flags["normalize_target"] = False
        for flag, usual in flags.items():
            given = getattr(self, flag)
            object.__setattr__(self, flag, usual if given is None else require_flag(flag, given))
        if self.oblique not in definition.oblique:
            kind = "orthogonal" if self.oblique else "oblique"
            raise InputError(
                f"{self.name} rotation is always {kind}, so oblique={self.oblique} does not apply. "
                "'cf' and 'geomin' can be either."
            )
        if self.criterion == "promax-psych" and not self.normalize:
            raise InputError(
                "promax-psych is always normalised, so normalize=False does not apply. "
                "'promax' can be either."
            )
        if definition.option == "target":
            given = self.literal_target
            literal = given is not None and require_flag("literal_target", given)
            labels = getattr(self.target, "index", ()) if hasattr(self.target, "iloc") else ()
            vars(self)["_row_labels"] = tuple(map(str, labels))
            object.__setattr__(self, "target", _frozen_target(self.target, literal))
        elif option := definition.option or "":
            value = definition.default if getattr(self, option) is None else getattr(self, option)
            object.__setattr__(self, option, require_number(option, value, *_RANGES[option]))

    @property
    def name(self) -> str:
        if isinstance(self.criterion, str):
            return self.criterion
        return getattr(self.criterion, "__name__", type(self.criterion).__name__)

    @property
    def definition(self) -> Criterion:
        if isinstance(self.criterion, str):
            return CRITERIA[self.criterion]
        return Criterion(UserFunction(self.criterion), (True, False), starts=WARY)

    def require_order(self, names: Sequence[str]) -> None:
        """A target's rows count by position, so labels in another order are a mistake."""
        labels = vars(self).get("_row_labels", ())
        if set(labels) == set(names) and labels != tuple(names):
            raise InputError(
                f"The target's rows are {quoted(labels)}, but the variables are {quoted(names)}. "
                "Put the rows in the order of the variables."
            )

    def parameter(self, p: int, k: int) -> Array | float:
        """The second argument of the criterion's function, for `(k, p)` loadings."""
        definition = self.definition
        if self.target is not None:
            wanted = np.array(self.target, dtype=float)
            if wanted.shape != (p, k):
                raise InputError(
                    f"The target is {wanted.shape[0]} x {wanted.shape[1]}, "
                    f"but the loadings are {p} variables x {k} factors."
                )
            return wanted.T
        if definition.parameter is not None:
            return definition.parameter(p, k)
        return getattr(self, definition.option) if definition.option else 0.0

    def to_dict(self) -> dict[str, object]:
        """The options that apply, with every default filled in."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        options["criterion"] = self.name
        if self.target is not None:
            options["target"] = [list(row) for row in cast(Sequence[Sequence[float]], self.target)]
        return {name: value for name, value in options.items() if value is not None}

    def describe(self) -> str:
        notes = ["oblique" if self.oblique else "orthogonal"]
        notes.append("Kaiser-normalised" if self.normalize else "not normalised")
        notes += [f"{name} {getattr(self, name):g}" for name in _RANGES if getattr(self, name)]
        notes += ["normalised target"] if self.normalize_target else []
        return f"{self.name} ({', '.join(notes)})"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"criterion": picklable(self.criterion)}

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self.to_dict().items()]
        return f"Rotation({', '.join([repr(self.name), *options[1:]])})"


RotationLike = str | Callable[[jax.Array], ArrayLike] | Rotation


def as_rotation(rotation: RotationLike, n_starts: Starts = "auto") -> Rotation:
    return rotation if isinstance(rotation, Rotation) else Rotation(rotation, n_starts=n_starts)


def _frozen_target(target: object, literal: bool) -> tuple[tuple[float | None, ...], ...]:
    """Nested tuples with `None` for free cells, which compare and hash as NaN would not."""
    if target is None:
        raise InputError("Target rotation needs a matrix: Rotation('target', target=...).")
    cells = float_copy("target", target)
    if cells.ndim != 2 or np.isinf(cells).any():
        raise InputError("target must be a variables x factors matrix of finite numbers and NaN.")
    if np.isnan(cells).all():
        raise InputError("Every cell of the target is free (NaN), so it defines no rotation.")
    if not literal and np.isin(cells, (0, 1)).all() and cells.any():
        raise InputError(
            "The target holds only zeros and ones, so it would pull loadings towards 1. If a one "
            "marks a loading that is free, write NaN there: np.where(target, np.nan, 0). If you do "
            "mean loadings of 1, pass literal_target=True."
        )
    return tuple(tuple(None if np.isnan(cell) else cell for cell in row) for row in cells.tolist())
