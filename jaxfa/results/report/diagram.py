"""Path diagrams: the nodes, the arrows, and a place for each value where no other stands."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Ellipse, FancyArrowPatch, Patch, Rectangle
from matplotlib.path import Path as Outline

from jaxfa.base.arrays import Array
from jaxfa.base.errors import InputError, require_number
from jaxfa.data.meaning import Label
from jaxfa.results.arranged import has_loadings, loading_table
from jaxfa.results.fit import CovarianceFit, Path
from jaxfa.results.report.canvas import (
    BLUE,
    GREY,
    RED,
    label_inches,
    one_panel,
    require_single,
    shortened,
    styled,
)
from jaxfa.results.report.diagram_layout import (
    POINTS,
    STUB,
    Belonging,
    DiagramLayout,
    Point,
    arranged,
)

MOST_NODES = 300
_VALUE = np.array([0.33, 0.14])  # the width and height of a printed value, in inches
_BENDS = 0, 0.06, -0.06, 0.12, -0.12, 0.25, -0.25
_ALONG = np.linspace(0.04, 0.96, 70)


def _control(source: Point, target: Point, bend: float) -> Array:
    """The control point of matplotlib's `arc3` curve, mirrored since y runs downwards."""
    return np.add(source, target) / 2 + bend * np.subtract(target, source)[::-1] * [-1, 1]


def _curve(source: Point, target: Point, bend: float, along: Array) -> Array:
    t = along[:, None]
    return (1 - t) ** 2 * source + 2 * t * (1 - t) * _control(source, target, bend) + t**2 * target


def _clearance(points: Array, others: Sequence[Point] | Array, room: Array) -> Array:
    """How far each point is from the nearest of the others; 1 or more is far enough."""
    gaps = np.abs(points[:, None] - np.reshape(others, (-1, 2))) / room
    return gaps.max(axis=2).min(axis=1, initial=1)


class _Pen:
    def __init__(
        self, ax: Axes, layout: DiagramLayout, labels: dict[int, str], n_latent: int
    ) -> None:
        self.ax, self.layout, self.places = ax, layout, layout.places
        self.outlines: dict[int, Patch] = {}
        self.sizes: dict[int, Point] = {}
        for node, label in labels.items():
            self._node(node, label, node < n_latent)
        # What a value must keep clear of: the centres, and how far from each.
        self.taken = [self.places[node] for node in labels]
        self.room = [(np.array(self.sizes[node]) + _VALUE) / 2 for node in labels]
        self.waiting: list[tuple[Path, Array, float]] = []

    def _node(self, node: int, label: str, is_latent: bool) -> None:
        (x, y), width = self.places[node], label_inches([label], POINTS)
        w, h = self.layout.boxes.get(node, (width + 0.16, 0.24))
        outline: Patch = Rectangle((x - w / 2, y - h / 2), w, h, facecolor="white")
        if is_latent:
            w, h = max(1.15 * width + 0.2, 0.5), 0.42
            outline = Ellipse((x, y), w, h, facecolor="#eaf1f8")
        self.ax.add_collection(
            PatchCollection(
                [outline],
                facecolor=outline.get_facecolor(),
                edgecolor="black",
                linewidth=0.7,
                zorder=3,
            ),
            autolim=False,
        )
        outline.set_transform(self.ax.transData)  # arrows stop at it
        self.outlines[node], self.sizes[node] = outline, (w, h)
        self.ax.text(x, y, label, ha="center", va="center_baseline", size=POINTS, zorder=4)

    def edge(self, node: int, side: float, beyond: float = 0) -> Point:
        """The point at a node's left (`side` -1) or right (1) edge, or `beyond` it."""
        x, y = self.places[node]
        return x + side * (self.sizes[node][0] / 2 + beyond), y

    def to_indicator(self, path: Path, is_own: bool) -> None:
        """Draw an arrow that fans out from its cause, and ends level under its value."""
        side, y = 1 if path.source in self.layout.flank else -1, self.layout.lanes[path[:2]]
        start = self.edge(path.source, -side)
        end, middle, turn = (
            (self.edge(path.target, side, x)[0], y) for x in (0, STUB * 0.56, STUB)
        )
        control = _control(start, turn, self._bend(path, (start, turn), _BENDS))
        codes = [Outline.MOVETO, Outline.CURVE3, Outline.CURVE3, Outline.LINETO]
        outline = Outline(np.array([start, control, turn, end]), codes)
        self._stroke(path, FancyArrowPatch(path=outline), faint=not is_own)
        self._value(path, middle)

    def between(self, path: Path, bends: Sequence[float]) -> None:
        ends = self.places[path.source], self.places[path.target]
        self.arc(path, ends, self._bend(path, ends, bends), 0.45)

    def _bend(self, path: Path, ends: tuple[Point, Point], bends: Sequence[float]) -> float:
        """The first of `bends` that clears the other nodes inside the picture, or else the best."""
        others = [node for node in self.places if node not in (*path[:2], *self.layout.boxes)]
        centres, (bottom, top) = [self.places[node] for node in others], self.ax.get_ylim()
        room = np.reshape([self.sizes[node] for node in others], (-1, 2)) / 2 + 0.06

        def clearance(bend: float) -> float:
            curve = _curve(*ends, bend, _ALONG)
            inside = top + 0.08 < curve[:, 1].min() and curve[:, 1].max() < bottom - 0.08
            return _clearance(curve, centres, room).min() * inside

        return bends[0] if clearance(bends[0]) >= 1 else max(bends, key=clearance)

    def arc(self, path: Path, ends: tuple[Point, Point], bend: float, along: float = 0.5) -> None:
        first, second = (self.outlines[node] for node in path[:2])
        style = f"arc3,rad={bend}"
        self._stroke(
            path, FancyArrowPatch(*ends, connectionstyle=style, patchA=first, patchB=second)
        )
        self.waiting.append((path, _curve(*ends, bend, _ALONG), along))

    def _stroke(self, path: Path, arrow: FancyArrowPatch, faint: bool = False) -> None:
        arrow.set_arrowstyle("-|>" if path.directed else "<|-|>")
        arrow.set(mutation_scale=8, linewidth=0.4 + min(abs(path.value), 1), color=_colour(path))
        arrow.set(alpha=0.55 if faint else 1, zorder=1 if faint else 2, in_layout=False)
        self.ax.add_artist(arrow)

    def _value(self, path: Path, place: Point) -> None:
        self.taken.append(place)
        self.room.append(_VALUE)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        label = f"{path.value:z.2f}"
        style = {"size": 7.5, "color": _colour(path), "bbox": backing, "zorder": 5}
        self.ax.text(*place, label, style, ha="center", va="center_baseline", in_layout=False)

    def finish(self) -> None:
        """Place each value where it hides nothing, and is clearly nearest to its own arrow."""
        lines = np.array([spots for _, spots, _ in self.waiting])
        for i, (path, spots, along) in enumerate(self.waiting):
            clear = _clearance(spots, self.taken, np.array(self.room))
            others = np.delete(lines, i, 0).reshape(-1, 2)
            near = others[(np.abs(others - spots.mean(0)) < np.ptp(spots, 0) / 2 + 0.2).all(1)]
            alone = _clearance(spots, near[:: len(near) // 2000 + 1], _VALUE / 2)
            self._value(path, spots[np.argmax(100 * clear + alone - np.abs(_ALONG - along))])


def _colour(path: Path) -> str:
    return RED if path.value < 0 else BLUE if path.directed else GREY


def _side(path: Path, layout: DiagramLayout) -> int:
    """The side to which a covariance's arc bulges, which is away from the arrows."""
    if all(node in layout.flank for node in path[:2]):
        return 1
    return 1 if all(node in layout.boxes for node in path[:2]) else -1


def _bulge(path: Path, layout: DiagramLayout) -> float:
    rise = abs(layout.places[path.source][1] - layout.places[path.target][1])
    if path.source in layout.boxes and path.target in layout.boxes:  # past any values
        return min(0.15 + 0.5 * rise, 1.2 + 0.1 * rise) + STUB * bool(layout.flank)
    return min(0.2 + 0.3 * rise, 1.8 + 0.04 * rise)


def _belonging(fit: CovarianceFit, group: Label | None) -> Belonging:
    """Each item's factor, judged by all loadings, including those too small to draw."""
    if not has_loadings(fit):
        return Belonging({}, None)
    table, nodes = loading_table(fit, group=group), [*fit.factor_names, *fit.names]
    factors, general = [*map(nodes.index, table.factor_names)], table.homes.general
    items = (nodes.index(name, len(fit.factor_names)) for name in table.names)
    homes = {item: factors[home] for item, home in zip(items, table.homes.factors, strict=True)}
    return Belonging(homes, None if general is None else factors[general])


@styled
def path_diagram(
    fit: CovarianceFit,
    cut: float | None = None,
    *,
    group: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the path diagram of an EFA or SEM, with standardised values.

    Each factor's items stand together. In a bifactor solution the general factor is on their left,
    and the group factors are on their right.

    Args:
        cut: Hide smaller paths. The default is none for an SEM and 0.3 for an EFA, whose factor
            correlations are shown from a third of the cut.
        group: The label of the group to draw. The default is the first.
    """
    require_single(fit, CovarianceFit, "path_diagram", "a fit")
    n_latent = len(fit.factor_names)
    paths = fit.paths(None if cut is None else require_number("cut", cut, 0), group)
    if (count := n_latent + len(fit.names)) > MOST_NODES:
        raise InputError(f"A path diagram takes at most {MOST_NODES} variables, not {count}.")
    labels = dict(enumerate(shortened(fit.factor_names) + shortened(fit.names)))
    directed = sorted((path for path in paths if path.directed), key=lambda one: -abs(one.value))
    arcs, belonging = [path for path in paths if not path.directed], _belonging(fit, group)
    layout = arranged(labels, n_latent, directed, belonging)

    xs, ys = np.array(list(layout.places.values())).T
    halves = np.array([0.6 * label_inches([labels[node]], POINTS) + 0.3 for node in layout.places])
    rims = dict(zip(layout.places, zip(xs - halves, xs + halves, strict=True), strict=True))
    reach = [
        rims[a.source][_side(a, layout) > 0] + _side(a, layout) * _bulge(a, layout) for a in arcs
    ]
    left, right = min([*(xs - halves), *reach]) - 0.1, max([*(xs + halves), *reach]) + 0.1
    margin = 0.3 + max((height for _, height in layout.boxes.values()), default=0.2) / 2
    ax = one_panel(ax, right - left, np.ptp(ys) + 2 * margin)
    ax.set(xlim=(left, right), ylim=(ys.max() + margin, ys.min() - margin), aspect="equal")
    ax.set_axis_off()

    pen, arrows = _Pen(ax, layout, labels, n_latent), {path[:2] for path in directed}
    for path in directed:
        if path.target in layout.boxes:
            own = belonging.homes.get(path.target, path.source), belonging.general
            pen.to_indicator(path, path.source in own or path.source >= n_latent)
        else:
            pen.between(path, [0.15] if path[1::-1] in arrows else _BENDS)
    for path in sorted(arcs, key=lambda arc: _bulge(arc, layout)):
        side = _side(path, layout)
        ends = pen.edge(path.source, side), pen.edge(path.target, side)
        rise = np.subtract(ends[1], ends[0])
        pen.arc(
            path, ends, -side * (np.sign(rise[1]) or 1) * 2 * _bulge(path, layout) / np.hypot(*rise)
        )
    pen.finish()
    return ax
