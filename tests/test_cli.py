import json
import os

import pandas as pd
import pytest

import jaxfa
from jaxfa.datasets import HOLZINGER_SWINEFORD
from tests.helpers import DATA, ROOT, close, command, data_file, python

HS = ["fit", HOLZINGER_SWINEFORD, "--factors", 3, "--columns", "x1:x9"]


def test_fit_says_what_it_used_and_prints_a_table(school, tmp_path):
    school.drop(columns=["sex", "ageyr"]).rename(columns={"x1": "\x1b[31mé"}).rename_axis(
        "n"
    ).to_csv(tmp_path / "a.csv")
    done = command(
        "fit",
        tmp_path / "a.csv",
        "--factors",
        3,
        "--rotation",
        "Varimax",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert done.returncode == 0, done.stderr
    for text in (
        "Left out (text): 'school'",
        "identifier): 'n'",
        "9 variables, 301 rows",
        "x8, x9",
    ):
        assert text in done.stderr
    assert "varimax (orthogonal, Kaiser-normalised)" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_json_is_the_results_dict(hs):
    printed = json.loads(command(*HS, "--json").stdout)
    expected = jaxfa.EFA(3).fit(hs).to_dict()
    assert printed.keys() == expected.keys()
    close(printed["loadings"], expected["loadings"], 1e-9)


def test_matrix_with_standard_errors():
    done = command(
        "fit",
        DATA / "thurstone.csv",
        "--factors",
        3,
        "--matrix",
        "--n-obs",
        213,
        "--se",
        "information",
        "--json",
    )
    expected = (
        jaxfa.EFA(3).fit(jaxfa.Moments(pd.read_csv(DATA / "thurstone.csv"), 213)).standard_errors()
    )
    close(json.loads(done.stdout)["se"]["loadings"], expected.loadings, 1e-9)


def test_bootstrap_options_reach_the_library(hs, school):
    options = [
        "--bootstrap",
        60,
        "--seed",
        3,
        "--strata",
        "school",
        "--interval",
        "bca",
        "--level",
        0.9,
    ]
    done = command(*HS, *options, "--json", "--progress")
    expected = jaxfa.bootstrap(jaxfa.EFA(3), hs, 60, seed=3, strata=school.school).interval(
        0.9, "bca"
    )[0]
    close(json.loads(done.stdout)["lower"]["loadings"], expected.loadings, 1e-7)
    assert "60/60" in done.stderr


def test_decathlon_bootstrap():
    arguments = [
        "fit",
        data_file("decathlon.csv"),
        "--factors",
        2,
        "--method",
        "minres",
        "--bootstrap",
        2000,
        "--seed",
        1,
    ]
    done = command(*arguments)
    assert "identifier): 'athlete'" in done.stderr
    assert done.stdout.split("factor_correlation[F1,F2]")[1].split()[:2] == ["-0.319", "0.009"]
    assert "clusters" in command(*arguments, "--cluster", "athlete").stdout


def test_save_then_score(hs, tmp_path):
    assert command(*HS, "--save", tmp_path / "m.json", "--scores", "bartlett").returncode == 0
    done = command(
        "score",
        tmp_path / "m.json",
        HOLZINGER_SWINEFORD,
        "--out",
        tmp_path / "s.csv",
        "--keep",
        "school",
        "--json",
    )
    assert json.loads(done.stdout) == {"rows": 301, "partial": 0, "unscored": 0, "kept": ["school"]}
    close(
        pd.read_csv(tmp_path / "s.csv", index_col="school"),
        jaxfa.EFA(3).fit(hs).scores(hs, "bartlett"),
        1e-9,
    )


def test_help_and_scoring_do_not_wait_for_jax(hs, tmp_path):
    jaxfa.EFA(3).fit(hs).scorer().save(tmp_path / "model.json")
    hs.to_csv(tmp_path / "in.csv", index=False)
    model, source, out = (str(tmp_path / name) for name in ("model.json", "in.csv", "out.csv"))
    code = f"""
import contextlib, sys
from jaxfa.cli.main import main
for sys.argv[1:] in (["fit", "--help"], {["score", model, source, "--out", out]}):
    with contextlib.suppress(SystemExit):
        main()
print("jax" in sys.modules)
"""
    assert python(code).splitlines()[-1] == "False"
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + len(hs)


def test_study_writes_to_a_folder_named_after_the_config(tmp_path):
    done = command("study", ROOT / "configs" / "one.toml", "--json", cwd=tmp_path)
    close(json.loads(done.stdout)["summary"]["true"][:3], [0.83, 0.87, 0.78], 1e-6)
    assert (tmp_path / "results" / "one" / "summary.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "--factors", 2], "absent.csv: cannot read it"),
        (["fit", HOLZINGER_SWINEFORD], "--factors"),
        ([*HS, "--factors", 7], "Too many factors"),
        ([*HS, "--columns", "x1,x2,school"], "'school' holds 'Pasteur'"),
        ([*HS, "--cluster", "school"], "--cluster applies only with --bootstrap"),
        ([*HS, "--n-obs", 50], "only with --matrix"),
        ([*HS, "--save", HOLZINGER_SWINEFORD], "would be lost"),
        (["fit", DATA / "thurstone.csv", "--factors", 3], "--matrix"),
        (["score", HOLZINGER_SWINEFORD, HOLZINGER_SWINEFORD, "--out", "s.csv"], "not valid JSON"),
        (["study", "absent.toml"], "absent.toml: cannot read it"),
    ],
    ids=range(10),
)
def test_bad_input_exits_with_2_and_one_message(arguments, message, tmp_path):
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
