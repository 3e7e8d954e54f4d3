"""The command line, beside a script that does the same. Both include their own start-up."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import jaxfa
from bench import r
from bench.common import DATA, ROOT, bfi, school_tests
from bench.sweep import scoring, simulations
from bench.sweep.analyses import KEYS
from bench.sweep.job import BATCH, SINGLE, Job, Jobs, Peer, no_peer, on_table
from bench.sweep.simulations import SYNTAX
from jaxfa.datasets import HOLZINGER_SWINEFORD
from jaxfa.experiments.study.cell import Terms

RECOVERY = ROOT / "configs" / "recovery.toml"
BFI = [DATA / "bfi.csv", "--columns", "A1:O5"]
READ_BFI = f"x <- as.matrix(na.omit(read.csv('{DATA / 'bfi.csv'}')[1:25]));"
FIT = "fit <- function(x) GPArotation::oblimin(factanal(x, 5, rotation = 'none')$loadings);"
CFA = [HOLZINGER_SWINEFORD, "--model", SYNTAX]
READ_CFA = (
    f"library(lavaan); model <- readLines('{SYNTAX}'); x <- read.csv('{HOLZINGER_SWINEFORD}');"
)
_PLANNED = 1000  # replications of a planner
PANDAS = """
import sys, json, numpy, pandas
model = json.load(open(sys.argv[1]))
table = pandas.read_csv(sys.argv[2], dtype={"id": str})
scores = ((table[model["names"]] - model["mean"]) / model["sd"]) @ numpy.array(model["weights"])
pandas.concat([table["id"], scores], axis=1).to_csv(sys.argv[3], index=False)
"""


class Folder:
    """A job's files and its cache of compiled code. They go when the job does."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory()
        self.path = Path(self._temporary.name)

    def run(self, *command: Any) -> float:
        """Seconds. Each run has a working folder of its own, so a study never resumes."""
        environment = os.environ | {"XDG_CACHE_HOME": str(self.path)}
        start = time.perf_counter()
        place = tempfile.mkdtemp(dir=self.path)
        subprocess.run(command, check=True, capture_output=True, env=environment, cwd=place)
        return time.perf_counter() - start

    def jaxfa(self, *arguments: Any) -> Callable[[], float]:
        return partial(self.run, sys.executable, "-m", "jaxfa", *arguments)


def beside_r(arguments: list[Any], peer: str, script: str, bar: int = SINGLE) -> Job:
    folder = Folder()
    return Job(
        folder.jaxfa(*arguments), 1, lambda _: Peer(peer, folder.run("Rscript", "-e", script)), bar
    )


def beside_loop(arguments: list[Any], peer: str, count: int, loop: Callable[[], Any]) -> Job:
    """R's time is scaled up to `count` from a short loop, and leaves out its start."""
    return Job(Folder().jaxfa(*arguments), 1, lambda _: Peer(peer, count * loop()["seconds"]))


def _resampled_cfa() -> Any:
    job = {"model": SYNTAX.read_text(), "kind": "rows"}
    return on_table("sem_bootstrap", school_tests(), **job)


def study() -> Job:
    """R's time is scaled up from a sample of each condition."""
    config = jaxfa.Study.from_toml(RECOVERY).config

    def peer(_: Any) -> Peer:
        total = 0
        for cell in config.cells:
            (one,) = cell.trial(Terms(config.seed, config.level)).conditions.values()
            cov, k = one.population.cov.tolist(), one.population.loadings.shape[1]
            total += r.run("simulate", cov=cov, k=k, n=one.n_obs, seconds=0.1)["seconds"]
        return Peer("rWishart, factanal", total * config.n_replications)

    return Job(Folder().jaxfa("study", RECOVERY), 1, peer, BATCH)


def files_to_score(folder: Path, count: int) -> tuple[Path, Path, Path]:
    """A saved model, a CSV of `count` rows, and the place for their scores."""
    model, source = folder / "model.json", folder / "in.csv"
    scoring.fit().scorer().save(model)
    size = min(count, 100_000)
    block = pd.DataFrame(scoring.answers(size).astype(int), columns=scoring.fit().names)
    header, body = block.rename("{:08}".format).to_csv(index_label="id").split("\n", 1)
    with source.open("w") as text:
        text.writelines([header + "\n", *[body] * (count // size)])
    return model, source, folder / "out.csv"


def score(count: int) -> Job:
    folder = Folder()
    model, source, out = files_to_score(folder.path, count)

    def peer(_: Any) -> Peer:
        return Peer("pandas", folder.run(sys.executable, "-c", PANDAS, model, source, out))

    return Job(folder.jaxfa("score", model, source, "--out", out), 1, peer, SINGLE, needs_r=False)


JOBS: Jobs = {
    "`fit` bfi": partial(
        beside_r, ["fit", *BFI, "--factors", "5"], "factanal", f"{READ_BFI}{FIT}fit(x)"
    ),
    "`fit` bfi, with a report and its plots": lambda: Job(
        Folder().jaxfa("fit", *BFI, "--factors", "5", "--report", "fit.html"),
        1,
        no_peer,
        SINGLE,
        needs_r=False,
    ),
    "`fit` bfi, 2,000 resamples": partial(
        beside_loop,
        ["fit", *BFI, "--factors", "5", "--bootstrap", "2000"],
        "factanal",
        2000,
        lambda: on_table("bootstrap", bfi().dropna(), k=5),
    ),
    "`factors` bfi, 100 draws": partial(
        beside_r,
        ["factors", *BFI, "--draws", "100"],
        "psych",
        f"{READ_BFI}options(mc.cores = 1); psych::fa.parallel(x, n.iter = 100, plot = FALSE);"
        "psych::vss(x, plot = FALSE)",
        BATCH,
    ),
    "`sem`, 9-item CFA": partial(
        beside_r,
        ["sem", *CFA],
        "lavaan",
        f"{READ_CFA}summary(cfa(model, x), fit.measures = TRUE, standardized = TRUE)",
    ),
    "`sem`, 9-item CFA, 2,000 resamples": partial(
        beside_loop, ["sem", *CFA, "--bootstrap", "2000"], "lavaan", 2000, _resampled_cfa
    ),
    "`invariance`, 9-item CFA": partial(
        beside_r,
        ["invariance", *CFA, "--group", "school"],
        "lavaan",
        f"{READ_CFA}equal <- c('', 'loadings', 'intercepts', 'residuals');"
        "fit <- function(i) cfa(model, x, group = 'school', group.equal = equal[1:i]);"
        "fits <- lapply(1:4, fit);"
        "sapply(fits, fitMeasures, c('cfi', 'tli', 'rmsea', 'srmr'));"
        "lavTestLRT(fits[[1]], fits[[2]], fits[[3]], fits[[4]])",
    ),
    "`scales` bfi": partial(
        beside_r,
        ["scales", DATA / "bfi.csv", "--keys", KEYS, "--range", "1:6", "--out", "scores.csv"],
        "psych",
        f"x <- read.csv('{DATA / 'bfi.csv'}'); key <- read.csv('{KEYS}');"
        "keys <- split(paste0(ifelse(key$reversed == 'yes', '-', ''), key$item), key$scale);"
        "print(found <- psych::scoreItems(keys, x[1:25], impute = 'none', min = 1, max = 6));"
        "write.csv(found$scores, 'scores.csv')",
    ),
    "`score`, CSV of 50 rows": partial(score, 50),
    "`score`, CSV of 1,000,000 rows": partial(score, 1_000_000),
    f"`sample-size`, {_PLANNED:,} replications": partial(
        beside_loop,
        [
            *["sample-size", "--model", SYNTAX, "--population", simulations.POPULATION],
            *["--parameter", simulations.PARAMETER, "--replications", str(_PLANNED), "--seed", "1"],
        ],
        "lavaan",
        simulations.POWER_POINTS * _PLANNED,
        partial(simulations.lavaan_loop, "errors"),
    ),
    f"`fit-cutoffs`, {_PLANNED:,} replications": partial(
        beside_loop,
        ["fit-cutoffs", *CFA, "--replications", str(_PLANNED), "--seed", "1"],
        "lavaan",
        simulations.CUTOFF_LEVELS * _PLANNED,
        partial(simulations.lavaan_loop, "chi_square", se="none"),
    ),
    "`study recovery`, 144,000 fits": study,
}
