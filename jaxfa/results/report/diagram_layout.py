"""Where the nodes of a path diagram stand, in inches, with the height running downwards.

Causes are on the left, and indicators in one column. The group factors of a bifactor model stand to
the right of that column.
"""

import graphlib
from typing import NamedTuple

import numpy as np

from jaxfa.results.fit import Path
from jaxfa.results.report.canvas import label_inches

POINTS = 9  # the size of the names
STUB = 0.55  # the level end of an arrow to an indicator, which carries its value
_GAP, _LANE = 1.7, 0.15  # between columns, and between the arrows to one indicator
_MANY = 40  # indicators, past which they stand closer

Point = tuple[float, float]


class DiagramLayout(NamedTuple):
    places: dict[int, Point]  # the centres
    boxes: dict[int, Point]  # the size of each indicator
    lanes: dict[tuple[int, int], float]  # the height at which each arrow reaches its indicator
    flank: list[int]  # the factors to the right of the indicators


class Belonging(NamedTuple):
    homes: dict[int, int]  # each item's factor
    general: int | None


def _depths(nodes: list[int], arrows: list[Path]) -> dict[int, int]:
    """The longest chain of causes behind each node. A loop is cut where it is found."""
    causes = {node: [a.source for a in arrows if a.target == node] for node in nodes}
    while True:
        try:
            order = list(graphlib.TopologicalSorter(causes).static_order())
            break
        except graphlib.CycleError as error:
            cycle = error.args[1]
            causes[cycle[1]].remove(cycle[0])
    depths: dict[int, int] = {}
    for node in order:
        depths[node] = max((depths[cause] + 1 for cause in causes[node]), default=0)
    return depths


def _spread(wanted: dict[int, float], gap: float = 0.6) -> dict[int, float]:
    """The heights, moved apart where they are closer than `gap`."""
    nodes = sorted(wanted, key=wanted.__getitem__)
    steps = gap * np.arange(len(nodes))
    free = np.array([wanted[node] for node in nodes]) - steps
    heights = (np.maximum.accumulate(free) + np.minimum.accumulate(free[::-1])[::-1]) / 2 + steps
    return dict(zip(nodes, heights.tolist(), strict=True))


def _half_width(column: list[int], labels: dict[int, str]) -> float:
    return 0.6 * label_inches([labels[node] for node in column], POINTS) + 0.15


def _reach(nodes: list[int], heights: dict[int, float], homes: dict[int, int]) -> float:
    """The distance from these factors to their indicators. A taller fan of arrows needs more."""
    rises = [abs(heights[home] - heights[end]) for end, home in homes.items() if home in nodes]
    return STUB + float(np.clip(0.3 * max(rises, default=0), 1.1, 3))


def _stacked(
    homes: dict[int, int], incoming: dict[int, list[list[int]]]
) -> tuple[dict[int, float], dict[int, float]]:
    """The indicators' heights, and how tall each is: enough for its arrows from either side."""
    least, gap = (0.22, 0.08) if len(homes) <= _MANY else (0.17, 0.04)
    heights, sizes, y, last = {}, {}, 0.0, None
    for end, home in homes.items():
        sizes[end] = least + _LANE * max(*(len(side) - 1 for side in incoming[end]), 0)
        y += gap + 0.12 * (home != last)
        heights[end], y, last = y + sizes[end] / 2, y + sizes[end], home
    return heights, sizes


def _columns(
    inner: list[int], arrows: list[Path], heights: dict[int, float], centres: dict[int, float]
) -> list[list[int]]:
    """Put the `inner` nodes in columns, and add to `heights` a place near what each causes."""
    depths = _depths(inner, [arrow for arrow in arrows if arrow.target in inner])
    last, alone = max(depths.values()), not heights
    columns = [[node for node in inner if depths[node] == depth] for depth in range(last + 1)]
    for depth, column in reversed(list(enumerate(columns))):
        # A step aside keeps a mediator off the direct path.
        aside = -0.7 * (0 < depth < last) + 0.7 * (not depth and last > 1 and alone)
        wanted = {}
        for node in column:
            effects = [
                heights[a.target] for a in arrows if a.source == node and a.target in heights
            ]
            wanted[node] = centres.get(node, float(np.mean(effects or [0])) + aside)
        heights |= _spread(wanted)
    return columns


def arranged(
    labels: dict[int, str], n_latent: int, arrows: list[Path], belonging: Belonging
) -> DiagramLayout:
    """Place every node. `arrows` must be sorted with the largest first."""
    sources, general = {arrow.source for arrow in arrows}, belonging.general
    ends = [node for node in labels if node >= n_latent > 0 and node not in sources]
    causes = {end: [a.source for a in arrows if a.target == end] for end in ends}
    homes = {end: next((s for s in own if s < n_latent), n_latent) for end, own in causes.items()}
    homes |= {end: home for end, home in belonging.homes.items() if causes.get(end)}
    homes = dict(sorted(homes.items(), key=lambda pair: pair[1]))
    structural = {node for a in arrows if a.target not in causes for node in a[:2]}
    flank = [] if general is None else sorted({*range(n_latent)} - {general} - structural)
    incoming = {
        end: [[s for s in own if (s in flank) == side] for side in (False, True)]
        for end, own in causes.items()
    }
    heights, sizes = _stacked(homes, incoming)
    spans = {
        f: [heights[end] for end in ends if f in (homes[end], general)] for f in range(n_latent)
    }
    centres = {f: (min(own) + max(own)) / 2 for f, own in spans.items() if own and f in sources}
    heights |= _spread(
        {node: centres.get(node, max(heights.values(), default=0)) for node in flank}
    )
    columns = _columns([node for node in labels if node not in heights], arrows, heights, centres)

    places: dict[int, Point] = {}
    x = -_GAP
    for column in columns:
        half = _half_width(column, labels)
        places |= {node: (x + _GAP + half, heights[node]) for node in column}
        x += _GAP + 2 * half
    fanned = homes if general is None else dict.fromkeys(ends, general)
    x += _reach(columns[-1], heights, fanned)
    width = label_inches([labels[end] for end in ends], POINTS) + 0.16
    places |= {end: (x + width / 2, heights[end]) for end in ends}
    x += width + _reach(flank, heights, homes) + _half_width(flank, labels)
    places |= {node: (x, heights[node]) for node in flank}
    lanes = {
        (source, end): heights[end] + _LANE * (i - (len(side) - 1) / 2)
        for end, sides in incoming.items()
        for side in sides
        for i, source in enumerate(sorted(side, key=heights.__getitem__))
    }
    return DiagramLayout(places, {end: (width, sizes[end]) for end in ends}, lanes, flank)
