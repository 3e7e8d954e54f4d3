"""How much of a warm batch runs outside compiled code, where no GPU or extra core speeds it up.

Each job of `bench.gpu` and `bench.survey` runs on one CPU thread, with a timer round every
compiled call.
"""

import argparse
import time
import warnings

import jax

import jaxfa
from bench import survey
from bench.common import print_machine, print_table
from bench.gpu import jobs
from jaxfa.engine import compiler


class Meter:
    def __init__(self) -> None:
        self.seconds, self.calls, self._run = 0.0, 0, compiler.run_compiled

    def __call__(self, *arguments: object) -> object:
        start = time.perf_counter()
        result = jax.block_until_ready(self._run(*arguments))
        self.seconds += time.perf_counter() - start
        self.calls += 1
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the jobs to run")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", jaxfa.FitWarning)
    meter = compiler.run_compiled = Meter()
    rows = []
    for name, job in (jobs() | survey.jobs()).items():
        if only and not any(part in name for part in only):
            continue
        count = min(3 * job.one_core, job.count)
        for _ in ("cold", "warm"):
            meter.seconds, meter.calls, start = 0.0, 0, time.perf_counter()
            job.run(count, progress=False, n_threads=1, device="cpu")
            whole = time.perf_counter() - start
        share = f"{1 - meter.seconds / whole:.1%}"
        rows.append([name, f"{count:,}", f"{1e6 * whole / count:,.0f}", share, meter.calls])
    print_machine()
    print_table(["", "Datasets", "Microseconds each", "On the host", "Compiled calls"], rows)


if __name__ == "__main__":
    main()
