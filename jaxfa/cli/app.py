"""The `jaxfa` program: its commands, its cache, and how it ends.

Commands import their models when they run, so that help and scoring never wait for JAX.
"""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from jaxfa.base.errors import FitWarning, InputError
from jaxfa.base.version import __version__
from jaxfa.cli.common import notice
from jaxfa.cli.factors import factors
from jaxfa.cli.fit import fit
from jaxfa.cli.groups import with_groups
from jaxfa.cli.invariance import invariance
from jaxfa.cli.planning import fit_cutoffs, sample_size
from jaxfa.cli.scales import scales
from jaxfa.cli.score import score
from jaxfa.cli.sem import sem
from jaxfa.cli.study import study

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (factors, fit, fit_cutoffs, invariance, sample_size, scales, score, sem, study):
    app.command()(with_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxfa {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Factor analysis in bulk."""


def _keep_compiled_code() -> None:
    """Turn on JAX's persistent cache. That is process-wide, so only the program does it."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxfa"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except (OSError, RuntimeError):
            return  # with nowhere to write, each run compiles
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def run() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _keep_compiled_code()
    with warnings.catch_warnings():
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = lambda message, *_, **__: notice(f"Warning: {message}")
        try:
            app(prog_name="jaxfa")
        except InputError as error:
            notice(f"Error: {error}")
            sys.exit(2)
        except MemoryError:
            notice("Error: out of memory. Use fewer resamples or columns.")
            sys.exit(1)
