"""Writes api.md from the docstrings: `python docs/make_api.py`."""

import importlib
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
WIDTH = 100

INTRODUCTION = """\
# API reference

This page lists the public names of jaxfa, and the fields and methods of the results that they
return. Whatever the manual does not mention is internal, and may change between releases. In
shapes, n counts rows, p variables and k factors. `python docs/make_api.py` writes this page from
the docstrings.
"""

# Each line is a name below `jaxfa`, and then those of its methods that are public. `module.*`
# stands for all the names in that module's `__all__`.
SECTIONS = {
    "Models": """
        models.extend.Model fit estimator
        EFA function
        SEM function
        MNLFA
        ScoreRegression
        Retention
        Reliability
        Scales
        CompositeReliability
        DIFScreen
        Analysis
        Rotation
    """,
    "Analyses": """
        choose_factors
        reliability
        score_scales
        rotate
        compare
        invariance
        dif_screen
        bootstrap
    """,
    "Simulation": """
        Population simple from_syntax from_fit from_cov sample function to_dict
        Generator
        monte_carlo
        Study from_toml run replay
        sample_size
        fit_cutoffs
    """,
    "Data": """
        Moments from_data select smoothed
        read_table
        read_matrix
        read_keys
        declare
        datasets.holzinger_swineford
    """,
    "Results": """
        base.result.Result to_frame to_dict
        models.extend.Fit
        EFAFit standard_errors scores scorer to_frame
        SEMFit parameters to_frame modification_indices reliability htmt scores scorer
        results.mnlfa.fit.MNLFAFit parameters to_frame modification_indices scores scorer
        Scorer __call__ with_options declare save load
        results.efa.standard_errors.StandardErrors interval to_frame
        experiments.resampling.result.Bootstrap interval to_frame rows
        results.choice.FactorChoice to_frame
        results.reliability.ReliabilityFit to_frame
        results.scales.ScalesFit to_frame
        results.sem.reliability.CompositeFit reliability
        models.rotate.Rotated
        results.sem.comparison.Comparison
        results.sem.invariance.Invariance to_frame
        results.mnlfa.screen.ScreenResult
        results.score_regression.RegressionFit
        results.analysis.AnalysisFit
        experiments.simulation.result.MonteCarlo summary rates indices differences comparisons \
            dataset failures replay
        experiments.study.result.StudyResult summary rates indices differences comparisons \
            conditions failures plot
        results.planning.power.RequiredSample
        results.planning.cutoffs.FitCutoffs to_frame
        results.loadings.LoadingTable to_frame
        Status
        InputError
        FitWarning
    """,
    "Tables and figures": """
        loading_table
        write_report
        plots.*
    """,
    "Inside JAX": """
        core.*
        core.sem.function.SEMSolution
    """,
    "scikit-learn": """
        sklearn.FactorAnalysis fit transform inverse_transform
    """,
    "Building a model": """
        models.extend.CoreEstimator solve reader fit_of
        models.extend.entered
        models.extend.screen
        models.extend.Readout
        models.extend.Listing
        models.extend.all_cells
    """,
}
NOTES = {
    "Results": "You get these objects from the calls above, and do not make them yourself.",
    "Tables and figures": "Each plot returns its matplotlib axes, as a 2-D array if it has panels.",
    "Inside JAX": "These names work under `jit`, `vmap` and `grad`, and [need float64](jax.md).",
    "Building a model": "`jaxfa.models.extend` has these names, and also [`Model`](#model) and "
    "[`Fit`](#fit). [The architecture](architecture.md#adding-a-model) shows how to use them.",
}
PUBLIC_MODULES = ("core", "datasets", "plots", "sklearn")
INTERNAL_ARGUMENTS = {"Moments": ("sd", "testable", "origin", "coding", "reduction", "answers")}
SHARED_OPTIONS = {
    "ExecutionOptions": "efa.md#cores-devices-and-compilation",
    "ReadOptions": "files.md#options-for-reading",
    "ScoringOptions": "#scorer",
}


def entries(section: str) -> Iterator[tuple[str, list[str]]]:
    """The dotted names of a section, with their methods."""
    for path, *methods in map(str.split, SECTIONS[section].strip().splitlines()):
        if path.endswith(".*"):
            for name in sorted(found(path[:-2]).__all__):
                yield f"{path[:-1]}{name}", []
        else:
            yield path, methods


def found(path: str) -> typing.Any:
    module, _, name = f"jaxfa.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def filled(text: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def signature(name: str, target: typing.Callable[..., object]) -> str:
    """Without annotations, whose text depends on the versions of Python and the libraries."""
    shown = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(target).parameters.values()
        if not one.name.startswith("_")
        and one.name not in ("self", *INTERNAL_ARGUMENTS.get(name, ()))
    ]
    return f"```text\n{filled(name + str(inspect.Signature(shown)), later='    ')}\n```"


def described(target: object) -> Iterator[str]:
    """The paragraphs of a docstring, with its `Args` and `Attributes` as lists."""
    for paragraph in filter(None, inspect.cleandoc(target.__doc__ or "").split("\n\n")):
        title, _, body = paragraph.partition(":\n")
        if title not in ("Args", "Attributes"):
            yield filled(paragraph)
            continue
        items = []
        for item in re.split(r"\n(?=\S)", textwrap.dedent(body)):
            names, text = item.split(":", 1)
            quoted = ", ".join(f"`{name.strip()}`" for name in names.split(","))
            items.append(filled(f"{quoted}: {text}", "- ", "  "))
        yield from ["Fields:"] * (title == "Attributes")
        yield "\n".join(items)


def shared_options(target: typing.Callable[..., object]) -> Iterator[str]:
    """What `**options` stands for, unless the docstring says so."""
    options = inspect.signature(target).parameters.get("options")
    if options and typing.get_origin(options.annotation) is typing.Unpack:
        (keywords,) = typing.get_args(options.annotation)
        first = next(iter(keywords.__annotations__))
        if not re.search(rf"^ +(options|{first}):", target.__doc__ or "", re.M):
            listed = ", ".join(f"`{name}`" for name in keywords.__annotations__)
            yield filled(f"It takes the [options]({SHARED_OPTIONS[keywords.__name__]}) {listed}.")


def call(name: str, target: typing.Callable[..., object]) -> Iterator[str]:
    yield signature(name, target)
    yield from described(target)
    yield from shared_options(target)


def entry(section: str, path: str, methods: list[str]) -> Iterator[str]:
    target, (module, _, name) = found(path), path.rpartition(".")
    title = path if module in PUBLIC_MODULES else name
    yield f"### {title}"
    is_made_by_jaxfa = section == "Results" or inspect.isabstract(target)
    if is_made_by_jaxfa or (isinstance(target, type) and issubclass(target, tuple | dict)):
        yield from described(target)
    else:
        yield from call(title, target)
    for method in methods:
        yield from call(f"{name}.{method}", getattr(target, method))


def page() -> str:
    anchors = (f"[{name}](#{name.lower().replace(' ', '-')})" for name in SECTIONS)
    parts = [INTRODUCTION, "\n".join(f"- {anchor}" for anchor in anchors)]
    for section in SECTIONS:
        parts += [f"## {section}", filled(NOTES.get(section, ""))]
        for path, methods in entries(section):
            parts += entry(section, path, methods)
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
