"""An EFA of several groups, or by WLSMV, is an SEM with one `efa()` block."""

from collections.abc import Sequence
from typing import Protocol

from jaxfa.base.errors import InputError
from jaxfa.core.discrepancy import DiscrepancyFunction
from jaxfa.core.rotation.options import Rotation
from jaxfa.models.model import Model

_SHARED = "missing", "n_starts", "group", "group_equal", "group_partial"


class StructuralOptions(Protocol):
    """See `EFA`."""

    @property
    def n_factors(self) -> int: ...
    @property
    def method(self) -> str | DiscrepancyFunction: ...
    @property
    def correlation(self) -> str: ...
    @property
    def smooth(self) -> bool: ...
    @property
    def resolved_rotation(self) -> Rotation | None: ...


def require_structural(model: StructuralOptions, is_bounded: bool) -> None:
    """Refuses the options of an EFA that an SEM cannot honour.

    `is_bounded` is whether the user chose a least uniqueness.
    """
    foreign = {
        f"method={model.method!r}": not callable(model.method)
        and model.method not in ("ml", "wlsmv"),
        "correlation='spearman'": model.correlation == "spearman",
        "smooth": model.smooth,
        "min_uniqueness": is_bounded,
    }
    for option in (option for option, is_given in foreign.items() if is_given):
        raise InputError(f"{option} does not apply with group= or method='wlsmv'.")


def as_sem(model: StructuralOptions, items: Sequence[str]) -> Model:
    # An EFA of one group should not wait for these to be imported.
    from jaxfa.data.syntax.parser import written
    from jaxfa.models.sem.model import SEM

    factors = " + ".join(f'efa("efa")*F{j + 1}' for j in range(model.n_factors))
    is_ordinal = model.method == "wlsmv" or model.correlation == "polychoric"
    return SEM(
        f"{factors} =~ {' + '.join(map(written, items))}",
        estimator=model.method if callable(model.method) else None,
        ordered=is_ordinal,
        rotation=model.resolved_rotation,
        **{name: getattr(model, name) for name in _SHARED},
    )
