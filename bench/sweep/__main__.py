"""Times every feature beside its fastest peer on one core, and prints the table as a page."""

import argparse
import sys
from functools import partial
from pathlib import Path

from bench import r
from bench.common import allowed_cores, machine
from bench.sweep import page
from bench.sweep.measure import measure
from bench.sweep.sections import ROWS
from bench.workers import on_free_cores
from jaxfa.data.files.writing import write_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="the sections or jobs whose names hold one of these"
    )
    parser.add_argument(
        "--out", type=Path, help="write the page here; rows that are not run stay as they are"
    )
    parser.add_argument("--cores", type=int, default=1, help="the rows to measure at a time")
    options = parser.parse_args()
    chosen = [row for row in ROWS if any(part in str(row) for part in options.only or [""])]
    if not chosen:
        parser.error("No section or job has such a name.")
    if not 1 <= options.cores <= len(allowed_cores()):
        parser.error(f"--cores must be from 1 to {len(allowed_cores())}.")
    cells, failed = {}, []
    if options.only and options.out and options.out.exists():
        earlier = options.out.read_text()
        if machine() not in earlier:
            parser.error(f"{options.out} is from another machine. Measure all of its rows again.")
        cells = page.cells_in(earlier)
    setting = machine() + (f"\n{r.versions()}" if r.available() else "")
    # The longest rows are the last. Begun first, they leave no core idle at the end.
    of_row, cores = partial(measure, has_r=r.available()), allowed_cores()[: options.cores]
    for row, outcome in on_free_cores(of_row, reversed(chosen), cores):
        if isinstance(outcome, BaseException):
            failed.append(str(row))
            cells[row] = page.failed_cells(row)
            print(f"{row} failed. {outcome.__cause__ or outcome}", file=sys.stderr)
        else:
            cells[row] = page.measured_cells(row, outcome)
            print(*cells[row], f"{outcome.cost:.0f} s in all", sep=" | ", file=sys.stderr)
        if options.out:  # after each row, so that an interrupted run keeps what it has
            write_text(options.out, page.text(cells, setting))
    if not options.out:
        print(page.text(cells, setting))
    if failed:
        sys.exit("\n".join(["These rows failed:", *failed]))


if __name__ == "__main__":
    main()
