"""What all plots share: figures of a fitting size, colours, and labels that stay plain text."""

import collections
import contextlib
import contextvars
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxfa.base.arrays import Array
from jaxfa.base.display import printable
from jaxfa.base.errors import InputError
from jaxfa.core.status import Status
from jaxfa.results.fit import Fit

BLUE, RED, GREY = "#2166ac", "#b2182b", "#777777"
MOST_LABELS = 150  # past this many variables, names would be too small to read
MOST_PANELS = 24

_on_screen = contextvars.ContextVar("on_screen", default=True)

# A decorator for every plot: names such as $a_b$ are not mathematics.
styled = mpl.rc_context(
    {
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "legend.frameon": False,
    }
)


@contextlib.contextmanager
def off_screen() -> Iterator[None]:
    """Figures made here are unknown to pyplot, so they need no display and no closing."""
    token = _on_screen.set(False)
    try:
        yield
    finally:
        _on_screen.reset(token)


def new_figure(width: float, height: float, fitted: bool = True) -> Figure:
    """A figure of this size in inches. Unless it is `fitted`, the caller places the axes."""
    layout: Literal["constrained"] | None = "constrained" if fitted else None
    if not _on_screen.get():
        return Figure((width, height), layout=layout)
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout=layout)


def one_panel(ax: Axes | None, width: float, height: float) -> Axes:
    return new_figure(width, height).subplots() if ax is None else ax


def panels(
    count: int,
    size: tuple[float, float],
    margin: tuple[float, float] = (0.3, 0.3),
    n_columns: int | None = None,
    **sharing: bool,
) -> Array:
    """A 2-D array of axes, each of `size` inches, with those past `count` hidden."""
    n_columns = n_columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    n_rows = math.ceil(count / n_columns)
    figure = new_figure(size[0] * n_columns + margin[0], size[1] * n_rows + margin[1])
    grid = figure.subplots(n_rows, n_columns, squeeze=False, **sharing)  # type: ignore[call-overload]
    for axes in grid.flat[count:]:
        axes.set_visible(False)
    return grid


def shortened(names: Iterable[object], most: int = 40) -> list[str]:
    """Long names lose their middles, and are numbered where that would make two alike."""
    cut = [
        text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"
        for text in (printable(str(name)) for name in names)
    ]
    counts = collections.Counter(cut)
    return [text if counts[text] == 1 else f"{text} ({i})" for i, text in enumerate(cut, 1)]


def label_inches(labels: Sequence[str], points: float) -> float:
    return max(map(len, labels), default=0) * points * 0.6 / 72


def require_single(result: object, kinds: type, plot: str, wanted: str) -> None:
    if not (isinstance(result, Fit) and isinstance(result, kinds)):
        raise InputError(f"{plot} takes {wanted}, not a {type(result).__name__}.")
    result.require_single(plot)
    if (status := Status(int(result.status))) >= Status.NOT_FINITE:
        raise InputError(f"There is nothing to draw: {status.message}.")
