"""Times every feature beside its fastest peer on one core, and prints the table as a page."""

import argparse
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxfa
from bench import r
from bench.common import as_table, machine, timed, use_cores
from bench.sweep import analyses, commands, efa, mixed, resampling, scoring, sem
from bench.sweep.job import Job, Peer
from jaxfa.data.files.writing import write_text

SECTIONS = {
    "EFA by shape": efa.SHAPES,
    "EFA with many local optima": efa.HARD,
    "EFA, one fit a call": efa.SINGLES,
    "Methods, 15 × 3": efa.METHODS,
    "Rotations after ML, 15 × 3": efa.ROTATIONS,
    "Errors, resamples and simulations": resampling.JOBS,
    "Other analyses": analyses.JOBS,
    "SEM, with errors and indices": sem.JOBS | mixed.JOBS,
    "Scoring 25 items on 5 factors": scoring.JOBS,
    "Commands, each in a new process": commands.JOBS,
}
HEADER = ["Job", "Cold, s", "Warm, ms", "Peer", "Its ms", "Ratio", "Over C++", "Agree"]
INTRODUCTION = """# Speed of every feature

`python -m bench.sweep --out docs/speed.md` writes this page. Each side has one core and the same
data, and jaxfa has its defaults. [Benchmarks](benchmarks.md#rows-that-fall-short) explains the
rows that fall short, and those that disagree.

{machine}

- **Cold** is the whole first call, compilation included; for a command, with an empty cache.
- **Warm** is the best of the later calls, for each dataset or resample. "9 × 3" is 9 variables and
  3 factors. The peer's time is its mean over a loop, and it makes one start.
- **Over C++** is the ratio to EFAtools' bare kernels, where it has them for the job.
- **Agree** is the share of the peer's answers that equal jaxfa's: loadings within 0.002, and
  chi-squares within 0.001. For a bootstrap it is the median ratio of the standard errors.
- **short** marks a batch under 10 times its R loop or behind those kernels, and any other job that
  is slower than its peer.
"""


def number(value: float, unit: str = "") -> str:
    """To three digits, or to the whole number."""
    if np.isnan(value):
        return ""
    return f"{value:,.{max(2 - int(np.floor(np.log10(value))), 0)}f}{unit}"


def measure(name: str, job: Job) -> list[str]:
    jax.clear_caches()
    result, warm, cold = timed(job.run, repeats=3, patience=6)
    each = warm / job.count
    peer = job.peer(result) if r.available() or not job.needs_r else Peer("", np.nan)
    ratio, over_kernels = peer.seconds / each, peer.kernels / each
    short = ratio < job.bar or (job.bar > 1 and over_kernels < 1)
    return [
        name + " **short**" * bool(short),
        f"{warm + cold:.1f}",
        number(1e3 * each),
        peer.name,
        number(1e3 * peer.seconds),
        number(ratio, "x"),
        number(over_kernels, "x"),
        peer.agreement,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="the sections or jobs whose names hold one of these"
    )
    parser.add_argument("--out", type=Path, help="write the page here")
    options = parser.parse_args()
    use_cores(1)
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    rows = []
    for section, jobs in SECTIONS.items():
        names = [
            name
            for name in jobs
            if any(part in f"{section}: {name}" for part in options.only or [""])
        ]
        if names:
            rows.append([f"**{section}**", *[""] * (len(HEADER) - 1)])
        for name in names:
            rows.append(measure(name, jobs[name]()))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    peers = f"\n{r.versions()}" if r.available() else ""
    page = f"{INTRODUCTION.format(machine=machine() + peers)}\n{as_table(HEADER, rows)}"
    if options.out:
        write_text(options.out, page)
    else:
        print(page)


if __name__ == "__main__":
    main()
