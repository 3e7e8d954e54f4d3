"""Keyed scales: scores, alpha and the statistics of items, and the files that hold keys."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxfa
from jaxfa import Moments, Scales, Status, read_keys, score_scales
from tests.helpers import DATA, close, published, refuses, run

PSYCH = published("scales")["scales"]
KEYS = PSYCH["keys"]
SMALL = {"a": ["x1", "-x2", "x3"], "b": ["x3", "x4"]}
ANSWERS = pd.DataFrame(
    [[1, 5, 2, 4], [4, np.nan, 3, np.nan], [np.nan, 2, np.nan, np.nan], [5, 1, 5, 2]],
    list("pqrs"),
    ["x1", "x2", "x3", "x4"],
)


@pytest.fixture(scope="module")
def bfi():
    return pd.read_csv(DATA / "bfi.csv")


def test_scores_alphas_and_items_are_psychs(bfi):
    found = score_scales(bfi, KEYS)
    close(found.scores.iloc[PSYCH["rows"]], PSYCH["scores"], 1e-5)
    for scale, own in PSYCH["alphas"].items():
        close(found.alpha[scale], own["alpha"], 1e-5)
        close(found.alpha_standardized[scale], own["alpha_standardized"], 1e-5)
        items = found.items[found.items.scale == scale]
        assert ["-" * flag + name for name, flag in items[["item", "reversed"]].values] == KEYS[
            scale
        ]
        close(items.item_rest, own["item_rest"], 1e-5)
        close(items.alpha_if_dropped, own["alpha_if_dropped"], 1e-5)
    assert "Reversed between 1 and 6 in 'agree', 'careful', 'social'" in str(found)
    assert "scale: 'A1'. Check" in str(score_scales(bfi, {"agree": ["A1", "A2", "A3", "A4"]}))


def test_sums_are_prorated_and_need_enough_answers():
    def scores(*method, **options):
        return score_scales(ANSWERS, SMALL, *method, range=(1, 5), **options).scores

    close(scores().a, [4 / 3, 3.5, 4, 5], 1e-12)
    close(scores("sum"), [[4, 6], [10.5, 6], [12, np.nan], [15, 7]], 1e-12)
    assert list(scores().index) == list("pqrs")
    assert scores(min_answers=2).notna().sum().tolist() == [3, 2]
    assert scores(min_answers=0.5).notna().sum().tolist() == [3, 3]
    assert scores(min_answers="all").equals(scores(min_answers=9))
    alone = score_scales(ANSWERS[:1], SMALL, range=(1, 5))
    assert alone.scores.equals(scores()[:1]) and alone.alpha.isna().all()
    assert alone.n_answered.values.tolist() == [[3, 2]]


def test_where_the_range_comes_from(bfi):
    wider = bfi.assign(**{name: 2 * bfi[name] - 2 for name in ("C1", "C2", "C3", "C4", "C5")})
    usual = score_scales(bfi, KEYS).scores
    with pytest.warns(UserWarning, match="'agree', 'social' in doubt.*between 1 and 6"):
        guessed = score_scales(wider, KEYS).scores
    close(guessed, usual.assign(careful=2 * usual.careful - 2), 1e-12)
    stated = score_scales(wider, KEYS, range={"careful": (0, 10), "A1": (1, 7), "social": (1, 6)})
    close(stated.scores.careful, guessed.careful, 1e-12)
    close(stated.scores.agree[0], usual.agree[0] + 1 / 5, 1e-12)
    levels = pd.CategoricalDtype(["never", "rarely", "often", "always"], ordered=True)
    words = pd.DataFrame({"u": ["rarely", "often"], "v": ["rarely", "rarely"]}, dtype=levels)
    close(score_scales(words, {"s": ["u", "-v"]}).scores.s, [2.5, 3], 1e-12)


def test_what_is_undefined_spoils_no_other_scale(bfi):
    odd = bfi.assign(C1=3, A2=bfi.A2.where(bfi.index < 900), C2=bfi.C2.where(bfi.index >= 900))
    found = score_scales(odd, KEYS | {"one": ["N1"], "apart": ["A2", "C2"]})
    close(found.alpha.agree, score_scales(odd, {"s": KEYS["agree"]}).alpha.s, 1e-12)
    assert found.alpha.isna().tolist() == [False, False, False, True, True]
    assert found.items.item_rest[:16].isna().sum() == 1 and "correlations: 'C1'" in str(found)


def test_matrices_and_batches_agree_with_single_tables(bfi):
    complete = bfi.dropna()
    rows = score_scales(complete, KEYS)
    matrix = score_scales(Moments(complete.cov()), KEYS)
    close(matrix.items.item_rest, rows.items.item_rest, 1e-12)
    with refuses("no scores"):
        _ = matrix.scores
    waves = [bfi[:300], bfi[300:600].replace({"A2": {6: 9}}), bfi[600:900]]
    with pytest.warns(jaxfa.FitWarning, match="1 of 3"):
        batch = score_scales(waves, KEYS, range=(1, 6))
    assert batch.status.tolist() == [0, Status.UNDECLARED_CODE, 0]
    close(batch.alpha[2], score_scales(waves[2], KEYS).alpha, 1e-12)
    close(batch[2].scores, score_scales(waves[2], KEYS).scores, 1e-12)
    assert batch.scores.loc[1].isna().all(axis=None)


@pytest.mark.parametrize("together", [True, False])
def test_a_resample_is_the_analysis_of_its_rows(bfi, together, monkeypatch):
    if not together:  # as for a long scale
        monkeypatch.setattr("jaxfa.models.scales._MOST_PAIRS", 0)
    boot = score_scales(bfi[:300], KEYS, bootstrap=50, seed=1).bootstrap
    again = score_scales(bfi.iloc[boot.rows(7)], KEYS)
    close(boot.replicate_rows()[7], again.to_frame().estimate, 1e-10)
    assert boot.to_frame().parameter[6] == "item_rest[agree,A1]"


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (["x1"], {}, "must be a dict"),
        ({"a": [1, -2]}, {}, "names of its items"),
        ({"a": []}, {}, "no items"),
        ({"a": ["x1", "-x1"]}, {}, "'x1' twice"),
        ({"a": ["x1", "-X2"]}, {}, "lack the column 'X2'. Did you mean 'x2'"),
        (SMALL, {"range": (5, 1)}, "lowest and the highest"),
        (SMALL, {"range": {"c": (1, 5)}}, "no scale or item"),
        (SMALL, {"range": (1, 4)}, "'x2' holds 5 in row 0, outside"),
        (SMALL, {"min_answers": 1.5}, "min_answers must be"),
        (SMALL, {"seed": 1}, "only with bootstrap"),
    ],
)
def test_mistakes(keys, options, message):
    with refuses(message):
        score_scales(ANSWERS, keys, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.toml", 'a = ["x1", "-x2", "x3"]\nb = ["x3", "x4"]'),
        ("k.json", json.dumps(SMALL)),
        ("k.csv", "scale,item\na,x1\na,-x2\nb,x3\na,x3\nb,x4"),
        ("k.csv", "Keys\n\nItem;Scale;Reversed\nx1;a;\nx2;;yes\nx3;;no\nx3;b;0\nx4;b;FALSE"),
        ("k.tsv", "scale\titem\tkey\na\tx1\t1\na\tx2\t-1\na\tx3\t+\nb\tx3\t1.0\nb\tx4\t1"),
        ("k.csv", "item,a,b\nx0,0,0\nx1,1,0\nx2,-1,\nx3,1,1\nx4,,1"),
        ("k.txt", '"a" "b"\n"x1" 1 0\n"x2" -1 0\n"x3" 1 1\n"x4" 0 1'),
    ],
)
def test_files_of_keys(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_keys(tmp_path / name) == SMALL


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.json", '{"a": ["x1"], "a": ["x2"]}', "'a' is listed twice"),
        ("k.toml", "a = [x1]", "cannot read it"),
        ("k.csv", "scale,item,flip\na,x1,no\na,x2,yes", "name it reversed"),
        ("k.csv", "scale,item,reversed\na,x1,1\na,x2,-1", "Row 3 holds '-1'"),
        ("k.csv", "item,a\nx1,1\nx2,0.5", "Row 3 holds '0.5'"),
        ("k.csv", "item,a,b\nx1,NA,0\nx2,1,1", "Row 2 holds 'NA'"),
        ("k.csv", "scale,item\nMood,x1\nmood,x2", "may be one"),
        ("k.csv", "a,b\nx1,x3\n-x2,x4", "These are no keys"),
    ],
)
def test_doubtful_files_of_keys_are_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with refuses(message):
        read_keys(tmp_path / name)


@given(st.lists(st.lists(st.sampled_from("scale,item,key,a,x1,-x1,1,-1,0,yes,".split(",")))))
def test_any_table_gives_keys_or_an_input_error(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "keys.csv"
    path.write_text("\n".join(map(",".join, rows)))
    try:
        keys = read_keys(path)
    except jaxfa.InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert Scales(keys).scoring.scales == tuple(keys)


def test_the_command_writes_scores(tmp_path):
    data, keys, out = (tmp_path / name for name in ("d.csv", "k.json", "s.csv"))
    ANSWERS.fillna(-9).rename_axis("id").to_csv(data)
    keys.write_text(json.dumps(SMALL))
    options = "--na", -9, "--range", "1:5", "--method", "sum", "--min-answers", 2, "--json"
    printed = json.loads(run("scales", data, "--keys", keys, "--out", out, *options).stdout)
    wanted = score_scales(ANSWERS, SMALL, "sum", range=(1, 5), min_answers=2)
    close(np.array(printed["alpha"], float), wanted.alpha, 1e-12)
    pd.testing.assert_frame_equal(
        pd.read_csv(out, index_col="id", dtype={"a": float}), wanted.scores.rename_axis("id")
    )
