"""`Generator`: a user's function that draws the rows of a simulation."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxfa.base.errors import InputError, require_flag
from jaxfa.base.keywords import checks_keywords
from jaxfa.base.result import picklable


@checks_keywords()
@dataclass(frozen=True, eq=False)
class Generator:
    """Your own function that draws the rows of each replication, as an array or a frame.

    Args:
        f: A JAX function of `(key, n_obs)`. It returns the population's columns, and then the
            weights and the clusters if a model names any.
        jit: If false, `f` is ordinary Python and takes `(rng, n_obs)`, with a
            `numpy.random.Generator`. A replication in which it raises an exception gets the status
            `RAISED`.
    """

    f: Callable[..., object]
    jit: bool = True

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(f"A Generator takes a function, not {self.f!r}.")
        require_flag("jit", self.jit)

    def __call__(self, source: object, n_obs: int) -> object:
        return self.f(source, n_obs)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"f": picklable(self.f)}
