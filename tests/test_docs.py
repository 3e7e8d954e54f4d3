"""The manual's examples print what it shows, its links hold, and its reference is current."""

import inspect
import re
import shlex
import shutil
import tomllib
import warnings

import pytest

import jaxfa
from docs import make_api
from jaxfa.models import extend
from tests.helpers import ROOT, run

PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)


NUMBER = re.compile(r"-?\d+\.\d+")


def reads_as(printed, shown):
    """Machines may round the last digit differently."""
    if NUMBER.sub("#", printed).split() != NUMBER.sub("#", shown).split():
        return False
    pairs = zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True)
    return all(abs(float(a) - float(b)) < 1.5 * 0.1 ** len(b.split(".")[1]) for a, b in pairs)


def require_shown(printed, shown):
    """A page shows some of the lines, in their order, with ... for those that it leaves out."""
    lines = iter(printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "..."):
            assert any(reads_as(one, line) for one in lines), f"{line!r} is not in:\n{printed}"


@PAGES
def test_examples_run(page, tmp_path, monkeypatch, request, capsys):
    if page.name == "planning.md":  # its solvers run for longer than they compile
        request.getfixturevalue("optimised")
    for folder in ("jaxfa/datasets", "tests/reference/data", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "output":
            require_shown(printed, code)
        elif language == "toml":
            assert jaxfa.Study(tomllib.loads(code)).config.cells
        elif language == "sh":
            printed = ""
            for arguments in re.findall(r"(?:^|bin/)jaxfa (.*)", code, re.M):
                with warnings.catch_warnings(action="ignore", category=jaxfa.FitWarning):
                    printed += run(*shlex.split(arguments)).stdout


@PAGES
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / path).exists()
        if not anchor:
            continue
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (path or page.name)).read_text("utf-8"), re.M
        )
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([^)#]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_reference_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.page(), "Run python docs/make_api.py"


ENTRIES = dict(entry for section in make_api.SECTIONS for entry in make_api.entries(section))


def test_the_reference_has_every_public_name():
    assert {*jaxfa.__all__, *(f"models.extend.{name}" for name in extend.__all__)} <= set(ENTRIES)


def test_the_fields_in_the_reference_exist():
    set_on_instances = ("FactorAnalysis", "StandardErrors")
    for path in ENTRIES:
        owner = make_api.found(path)
        _, _, section = inspect.cleandoc(owner.__doc__ or "").partition("Attributes:")
        if not section or owner.__name__ in set_on_instances:
            continue
        names = {
            name
            for item in re.findall(r"^    (\w[\w,\s]*):", section, re.M)
            for name in re.findall(r"\w+", item)
        }
        known = {
            name for base in owner.__mro__ for name in vars(base) | inspect.get_annotations(base)
        }
        assert names and names <= known, path


def test_everything_in_the_reference_has_a_docstring():
    for path, methods in ENTRIES.items():
        owner = make_api.found(path)
        assert all(one.__doc__ for one in (owner, *(getattr(owner, name) for name in methods))), (
            path
        )
