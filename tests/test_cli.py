import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxfa
from jaxfa.datasets import HOLZINGER_SWINEFORD
from tests.helpers import DATA, ROOT, close, command, data_file, python, refuses, run

HS = ["fit", HOLZINGER_SWINEFORD, "--factors", 3, "--columns", "x1:x9"]
SEM = ["sem", HOLZINGER_SWINEFORD, "--model", ROOT / "configs" / "three-abilities.lav"]
SCORER = ROOT / "tests" / "formats" / "scorer-1.json"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    printed = json.loads(run(*HS, "--json").stdout)
    expected = jaxfa.EFA(3).fit(hs).to_dict()
    assert printed.keys() == expected.keys()
    close(printed["loadings"], expected["loadings"], 1e-9)


def test_matrix_with_standard_errors():
    done = run(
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
    done = run(*HS, *options, "--json", "--progress")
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
    done = run(*arguments)
    assert "identifier): 'athlete'" in done.stderr
    assert done.stdout.split("factor_correlation[F1,F2]")[1].split()[:2] == ["-0.319", "0.009"]
    assert "clusters" in run(*arguments, "--cluster", "athlete").stdout


def test_save_then_score(hs, tmp_path):
    run(*HS, "--save", tmp_path / "m.json", "--scores", "bartlett")
    done = run(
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
    done = run("study", ROOT / "configs" / "one.toml", "--json")
    close(json.loads(done.stdout)["summary"]["true"][:3], [0.83, 0.87, 0.78], 1e-6)
    assert (tmp_path / "results" / "one" / "summary.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "--factors", 2], "absent.csv: cannot read it"),
        ([*HS, "--factors", 7], "Too many factors"),
        ([*HS, "--columns", "x1,x2,school"], "'school' holds 'Pasteur'"),
        ([*HS, "--strata", "school"], "--strata applies only with --bootstrap"),
        ([*HS, "--n-obs", 50], "only with --matrix"),
        ([*HS, "--save", HOLZINGER_SWINEFORD], "would be lost"),
        (["fit", DATA / "thurstone.csv", "--factors", 3], "--matrix"),
        (["score", HOLZINGER_SWINEFORD, HOLZINGER_SWINEFORD, "--out", "s.csv"], "not valid JSON"),
        (["study", "absent.toml"], "absent.toml: cannot read it"),
        (
            ["factors", HS[1], "--rules", "map", "--draws", 50],
            "n_draws has no effect on these rules",
        ),
        (["factors", HS[1], "--rules", "bic", "--method", "pf"], "method has no effect"),
        (["factors", HS[1], "--rules", "ekc", "--max-factors", 2], "--max-factors applies only"),
        ([*SEM, "--keep", "sex"], "--keep applies only with --scores-out"),
        ([*SEM, "--group", "sex", "--group-partial", "x1~1"], "only with --group-equal"),
        ([*SEM, "--n-obs", 50], "only with --matrix"),
        ([*SEM, "--scores-out", "s.xlsx"], "scores go to .csv"),
        ([*SEM, "--save", "a", "--report", "./A"], "--report and --save name the same file"),
        (["study", "one", "--out", "o", "--report", "o/summary.csv"], "belongs to the study"),
        (["study", "one", "--out", "o", "--report", "o"], "it is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, tmp_path):
    with refuses(message):
        run(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["fit", HOLZINGER_SWINEFORD], "--factors"), ([*HS, "--seed", 1], "only with --bootstrap")],
    ids=["usage", "input"],
)
def test_bad_input_exits_with_2_and_one_message(arguments, message, tmp_path):
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_no_output_replaces_what_the_user_has(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(HOLZINGER_SWINEFORD, "a.csv")
    shutil.copy(SCORER, "m.json")
    (tmp_path / "soft.csv").symlink_to("a.csv")
    (tmp_path / "hard.csv").hardlink_to("a.csv")
    (tmp_path / "old").mkdir()
    for name in ("study.json", "summary.csv"):
        (tmp_path / "old" / name).write_text("results")
    shutil.copy(ROOT / "configs" / "one.toml", "one.toml")
    (tmp_path / "old" / "rates.csv").symlink_to("../one.toml")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for arguments in (
        *(
            ["score", "m.json", "~/a.csv", "--out", to]
            for to in ("~/a.csv", "soft.csv", "hard.csv")
        ),
        ["score", "~/m.json", "a.csv", "--out", "m.json"],
        ["score", "m.json", "a.csv", "--out", "old/summary.csv"],
        [*HS, "--save", "old/study.json"],
        [*HS, "--save", "one.toml"],
        [*HS, "--report", "m.json"],
        ["study", "one.toml", "--out", ".", "--report", "one.toml"],
        ["study", "one.toml", "--out", "~/old"],
    ):
        with refuses("would be lost"):
            run(*arguments)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


@pytest.mark.parametrize("source", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("how", ["score", "sem"])
def test_scores_keep_each_rows_place_and_identifiers(how, source, hs):
    people = hs.assign(id=[f"{i:05}" for i in range(301)], note=["=1+1", "-2", *["ok"] * 299])
    people.iloc[[2, 100, 300]] = None
    people.to_csv(source, index=False) if source == "a.csv" else people.to_parquet(source)
    if how == "score":
        run("score", SCORER, source, "--out", "s.csv")
        expected = jaxfa.Scorer.load(SCORER)(people)
    else:
        run("sem", source, *SEM[2:], "--scores-out", "s.csv")
        expected = jaxfa.SEM(SEM[3].read_text()).fit(people.dropna()).scores(people)
    found = pd.read_csv("s.csv", dtype={"id": str})
    assert found.id.dropna().to_dict() == people.id.dropna().to_dict()
    assert found.note[:2].tolist() == ["'=1+1", "-2"]
    close(found.iloc[:, 2:], expected, 1e-8)


def test_a_lone_column_of_scores_has_no_empty_line(hs):
    jaxfa.EFA(1).fit(hs).scorer().save("m.json")
    hs.iloc[[0, 1, 300]] = np.nan
    hs.to_csv("a.csv", index=False)
    run("score", "m.json", "a.csv", "--out", "s.csv")
    assert np.flatnonzero(pd.read_csv("s.csv").F1.isna()).tolist() == [0, 1, 300]


def test_scoring_reads_to_the_end_of_a_long_file(hs, monkeypatch):
    monkeypatch.setattr("jaxfa.data.files.text._BLOCK_BYTES", 1000)
    whole = hs.round().astype(int).rename("p{}".format)
    late = whole.astype(object)
    late.iloc[250, 0], late.iloc[299, 1] = "3,125", "4,5"
    late.to_csv("a.csv", sep=";")
    run("score", SCORER, "a.csv", "--out", "s.csv")
    expected = jaxfa.Scorer.load(SCORER)(late.replace({"3,125": 3.125, "4,5": 4.5}).astype(float))
    close(pd.read_csv("s.csv", index_col=0), expected, 1e-12)
    for index in (True, False):
        pd.concat([whole, whole.agg(["mean", "std"])]).to_csv("a.csv", index=index)
        with refuses("labelled 'mean', 'std'" if index else "row 302 holds the mean"):
            run("score", SCORER, "a.csv", "--out", "s.csv")


def test_an_option_given_twice_adds_to_its_list():
    done = run("score", SCORER, HS[1], "--out", "s.csv", "--keep", "sex", "--keep", "school")
    assert "Kept: 'sex', 'school'" in done.stderr


def test_codes_are_refused_until_declared_and_then_travel_with_the_model(hs):
    coded = hs.astype(object)
    coded.iloc[[4, 9, 20], 0], coded.iloc[0, 1:] = -99, "unsure"
    coded.to_csv("a.csv", index=False)
    fit = ["fit", "a.csv", "--factors", 3, "--na", "unsure", "--save", "m.json"]
    for arguments in (
        fit,
        ["factors", *fit[1:2], *fit[4:6]],
        ["sem", "a.csv", *SEM[2:], *fit[4:6]],
    ):
        with refuses("'x1' holds -99 .*--na -99"):
            run(*arguments)
    run(*fit, "--na", -99)
    gappy = coded.mask(coded.isin([-99, "unsure"])).astype(float)
    done = run("score", "m.json", "a.csv", "--out", "s.csv", "--json")
    assert json.loads(done.stdout)["partial"] == 4
    close(pd.read_csv("s.csv"), jaxfa.EFA(3).fit(gappy).scores(gappy), 1e-9)
    read = jaxfa.read_table("a.csv", na={"x1": -99} | dict.fromkeys(hs.columns[1:], "unsure"))
    close(jaxfa.EFA(3).fit(read).scores(gappy.fillna({"x1": -99})), pd.read_csv("s.csv"), 1e-9)
    coded.replace(-99, -999).to_csv("b.csv", index=False)
    with refuses("b.csv: Column 'x1' holds -999 in row 5,"):
        run("score", "m.json", "b.csv", "--out", "s.csv")
    run("score", "m.json", "b.csv", "--out", "s.csv", "--real", -999)
    assert pd.read_csv("s.csv").iloc[4].abs().max() > 100
    assert "300 rows" in run(*fit, "--real", -99, "--method", "pca").stderr


def test_ordered_levels_reach_the_fit_and_the_scores(hs):
    levels = ["never", "rarely", "often", "always"]
    words = hs.apply(lambda column: pd.qcut(column, 4, labels=levels))
    words.to_parquet("a.parquet")
    run("fit", "a.parquet", "--factors", 3, "--correlation", "spearman", "--save", "m.json")
    ranks = words.apply(lambda column: column.cat.codes + 1.0)
    scorer = jaxfa.EFA(3, correlation="spearman").fit(ranks).scorer()
    words.iloc[1, 0] = ranks.iloc[1, 0] = np.nan
    words[:3].to_csv("few.csv", index=False, na_rep="NA")
    for source, expected in (("few.csv", scorer(ranks)[:3]), ("a.parquet", scorer(ranks)[:1])):
        run("score", "m.json", source, "--out", "s.csv")
        close(pd.read_csv("s.csv")[: len(expected)], expected, 1e-9)
    words.astype(object).replace("often", "oft").to_csv("odd.csv", index=False)
    with refuses("'oft' in row .* none of its fitted categories"):
        run("score", "m.json", "odd.csv", "--out", "s.csv")


def test_the_options_of_an_sem_and_of_a_grouped_efa(tmp_path, school):
    def printed(command, *options):
        return json.loads(run(command, HOLZINGER_SWINEFORD, *options, "--json").stdout)["estimates"]

    model, items = tmp_path / "model.lav", [f"x{i}" for i in range(1, 7)]
    model.write_text(syntax := "X1 ~ X2 + X3 + X2:X3")
    wanted = jaxfa.SEM(syntax.lower(), fixed_x=False, weights="ageyr").fit(school)
    options = "--model", model, "--no-fixed-x", "--weights", "ageyr"
    close(printed("sem", *options), wanted.estimates, 1e-8)

    model.write_text(syntax := f"efa('a')*f + efa('a')*g =~ {' + '.join(items)}")
    target = jaxfa.Rotation("target", target=np.repeat([[0, np.nan], [np.nan, 0]], 3, axis=0))
    wanted = jaxfa.SEM(syntax, rotation=target, group="school").fit(school)
    options = "--target", "x4,x5,x6", "--target", "x1,x2,x3", "--group", "school"
    close(printed("sem", "--model", model, *options), wanted.estimates, 1e-8)
    close(printed("fit", "--factors", 2, "--columns", "x1:x6", *options), wanted.estimates, 1e-8)
    with refuses("once for each of the 2 factors"):
        printed("sem", "--model", model, *options[2:])
