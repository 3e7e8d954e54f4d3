"""Writes the table as a Markdown page, and reads its rows back."""

import itertools

import numpy as np

from bench.common import as_table
from bench.sweep.measure import Measurement
from bench.sweep.sections import ROWS, Row

HEADER = ["Job", "Cold, s", "Warm, ms", "Peer", "Its ms", "Ratio", "Over C++", "Agree"]
INTRODUCTION = """# Speed of every feature

`python -m bench.sweep --cores 2 --out docs/speed.md` writes this page, two rows at a time. Add
parts of the rows' names to measure only those again. Each side has one core and the same data, and
jaxfa has its defaults. [Benchmarks](benchmarks.md#rows-that-fall-short) explains the rows that fall
short, and those that disagree.

{setting}

- **Cold** is the whole first call in a new process, with compiling but without imports. For a
  command it is the whole run with an empty cache.
- **Warm** is the best of the later calls, for each dataset or resample. "9 × 3" is 9 variables and
  3 factors. The peer's time is its mean over a loop, and it makes one start, except that lavaan
  rotates an ESEM from its default 30. Where a peer's whole job would take minutes, a part of it is
  timed and scaled up. A row without a peer has none among these packages.
- **Over C++** is the ratio to EFAtools' bare kernels, where it has them for the job.
- **Agree** is the share of the peer's answers that equal jaxfa's: an EFA's loadings within 0.002,
  and other results, such as chi-squares, within 0.001. For a bootstrap it is the median ratio of
  the standard errors, and for an SEM's simulation the ratio of the mean chi-squares. R has time for
  few resamples or replications, so these ratios can be a tenth or two from 1 by chance.
- **short** marks a batch under 10 times its R loop or behind those kernels, and any other job that
  is slower than its peer.
"""
_SHORT, _FAILED = " **short**", " **failed**"

Cells = list[str]


def _number(value: float, unit: str = "") -> str:
    """To three digits, or to the whole number."""
    if np.isnan(value):
        return ""
    return f"{value:,.{max(2 - int(np.floor(np.log10(value))), 0)}f}{unit}"


def _alone(cell: str) -> Cells:
    return [cell, *[""] * (len(HEADER) - 1)]


def failed_cells(row: Row) -> Cells:
    return _alone(row.name + _FAILED)


def measured_cells(row: Row, found: Measurement) -> Cells:
    peer = found.peer
    ratio, over_kernels = peer.seconds / found.warm, peer.kernels / found.warm
    short = ratio < found.bar or (found.bar > 1 and over_kernels < 1)
    return [
        row.name + _SHORT * bool(short),
        f"{found.cold:.1f}",
        _number(1e3 * found.warm),
        peer.name,
        _number(1e3 * peer.seconds),
        _number(ratio, "x"),
        _number(over_kernels, "x"),
        peer.agreement,
    ]


def text(cells: dict[Row, Cells], setting: str) -> str:
    """`setting` names the machine and the peers' versions."""
    lines = []
    present = (row for row in ROWS if row in cells)
    for section, rows in itertools.groupby(present, lambda row: row.section):
        lines += [_alone(f"**{section}**"), *(cells[row] for row in rows)]
    return f"{INTRODUCTION.format(setting=setting)}\n{as_table(HEADER, lines)}"


def cells_in(page: str) -> dict[Row, Cells]:
    found, section = {}, ""
    for line in [line for line in page.splitlines() if line.startswith("|")][2:]:
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if cells[0].startswith("**"):
            section = cells[0].strip("*")
        else:
            found[Row(section, cells[0].removesuffix(_SHORT).removesuffix(_FAILED))] = cells
    return found
