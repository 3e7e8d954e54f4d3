"""Runs the R scripts of bench/, if R is there. Nothing is ever installed."""

import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

HINT = (
    "micromamba create -n peers -c conda-forge "
    "r-{base,gparotation,psych,lavaan,semtools,mirt,openmx,jsonlite}"
)


@functools.cache
def available() -> bool:
    probe = ["Rscript", "-e", "library(jsonlite); library(GPArotation)"]
    found = shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0
    if not found:
        print(
            "R with GPArotation and jsonlite is not on the PATH, "
            f"so R peers are left out.\n  {HINT}\n"
        )
    return bool(found)


def run(
    task: str, copies: int = 1, stack: np.ndarray | None = None, script: str = "peers.R", **job: Any
) -> Any:
    """The task's answer. `copies` processes run it at once, so that R gets as many cores."""
    with tempfile.TemporaryDirectory() as folder:
        if stack is not None:
            job |= {"file": f"{folder}/stack", "count": len(stack), "p": stack.shape[-1]}
            job.setdefault("n", stack.shape[1])
            stack.astype(float, copy=False).tofile(job["file"])
        path = Path(folder) / "job.json"
        path.write_text(json.dumps({"task": task, **job}))
        command = ["Rscript", str(Path(__file__).with_name(script)), str(path)]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(copies)]
        answers = [process.communicate()[0] for process in processes]
        if failure := processes[-1].returncode:
            raise subprocess.CalledProcessError(failure, f"{script}: {task}")
        return json.loads(answers[-1])


def lavaan(
    task: str, syntax: str, stack: np.ndarray | None, names: Any, options: Any, **job: Any
) -> Any:
    """`options` are those of `jaxfa.SEM`."""
    settings = {name.replace("_", "."): value for name, value in options.items()}
    if "weights" in settings:
        settings["sampling.weights"] = settings.pop("weights")
    return run(task, stack=stack, names=list(names), model=syntax, options=settings, **job)


def versions() -> str:
    return ", ".join(f"{name} {version}" for name, version in run("versions").items()) + "."


def aligned(answers: Any, references: np.ndarray) -> np.ndarray:
    """A peer's patterns in the order and signs of the references; NaN where it failed."""
    patterns = np.array(answers, dtype=float)
    for pattern, reference in zip(patterns, references, strict=False):
        products = np.nan_to_num(reference.T @ pattern)
        rows, order = linear_sum_assignment(-np.abs(products))
        pattern[:] = pattern[:, order] * np.sign(products[rows, order])
    return patterns
