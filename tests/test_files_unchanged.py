"""No number, row, identifier or category changes on its way in or out."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxfa import read_matrix, read_table
from jaxfa.data.files.output import table_writer
from jaxfa.data.files.read import read_items, read_variables
from jaxfa.data.files.writing import write_table
from tests.helpers import close, refuses

ANSWERS = pd.DataFrame(
    np.random.default_rng(0).integers(1, 6, (300, 6)), columns=[f"x{i}" for i in range(1, 7)]
)
LEVELS = ["never", "rarely", "sometimes", "often", "always"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, name="a.csv", **options):
    if name.endswith("parquet"):
        frame.to_parquet(name, **options)
    elif name.endswith("xlsx"):
        frame.to_excel(name, **{"index": False} | options)
    else:
        frame.to_csv(name, **{"index": False} | options)
    return name


def with_cells(cells):
    frame = ANSWERS.astype(object)
    for (row, column), cell in cells.items():
        frame.iloc[row, column] = cell
    return frame


def test_a_workbooks_cells_keep_their_types():
    day = datetime.datetime(2024, 2, 1, 9, 30)
    cells = {"a": [5.125, 4.125], "b": ["4,5", 3.125], "id": ["007", 12], "day": [day, day]}
    found = read_table(saved(pd.DataFrame(cells), "a.xlsx"))
    assert found.to_dict("list") == cells | {"b": [4.5, 3.125], "id": ["007", "12"]}
    assert read_table("a.xlsx", decimal=",").a[0] == 5.125
    matrix = pd.DataFrame({"a": [2.125, "0,5"], "b": [0.5, 1.375]})
    close(read_matrix(saved(matrix, "m.xlsx")).cov, [[2.125, 0.5], [0.5, 1.375]], 0)
    close(
        read_matrix(saved(matrix.replace("0,5", 0.5).astype(float), "m.parquet"), decimal=",").cov[
            0
        ],
        [2.125, 0.5],
        0,
    )


def test_text_in_a_typed_file_has_its_own_decimal_mark():
    frame = pd.DataFrame({"a": [5.125, 4.5], "b": ["3,125", "4,5"]})
    close(read_table(saved(frame, "a.parquet")), [[5.125, 3.125], [4.5, 4.5]], 0)


def test_the_whole_file_settles_the_decimal_mark():
    late = {(250, 0): "3,125"}
    assert read_table(saved(with_cells(late | {(299, 1): "2,5"}), sep=";")).x1[250] == 3.125
    with refuses("'3,125' is ambiguous"):
        read_table(saved(with_cells(late), sep=";"))
    with refuses("'3,125' in data row 251.*--decimal"):
        read_table(saved(with_cells(late | {(0, 1): "2.5"}), sep=";"))
    pay = pd.DataFrame({"pay": ["850", "1.234", "720", "615"], "hours": ["7", "8", "8", "6"]})
    with refuses("'1.234' is ambiguous"):
        read_table(saved(pay, sep=";"))
    assert read_table(saved(pay.assign(rate="1,5"), sep=";")).pay[1] == 1234


@pytest.mark.parametrize("options", [{}, {"header_row": 1}], ids=["found", "given"])
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("gaps", [5, 6])
def test_a_first_row_of_missing_codes_is_a_case(gaps, name, options):
    path = saved(with_cells({(0, j): "unsure" for j in range(gaps)})[:20], name)
    found = read_table(path, na="unsure", **options)
    assert (len(found), found.iloc[0].isna().sum()) == (20, gaps)
    with refuses("'unsure' in data row 1,"):
        read_table(path, **options)


def test_answers_that_count_up_are_not_taken_for_names():
    path = saved(with_cells({(0, j): j + 1 for j in range(5)}).iloc[:, :5], header=False)
    with refuses("may hold names or answers"):
        read_table(path)
    assert len(read_table(path, header_row=0)) == 300


@given(st.integers(0, 299), st.integers(0, 299), st.sampled_from([0, 3, 6]), st.sampled_from(",\t"))
@settings(max_examples=60)
def test_stray_quotes_lose_nobody(tmp_path_factory, first, second, place, separator):
    rows = ANSWERS.astype(str).to_numpy().tolist()
    notes = {first: '"so so', second: '5 ft 11"'}
    lines = [[*row[:place], notes.get(i, "ok"), *row[place:]] for i, row in enumerate(rows)]
    path = tmp_path_factory.getbasetemp() / "stray.txt"
    path.write_text("\n".join(map(separator.join, ["abcdefg", *lines])))
    if first == second:
        assert len(read_table(path)) == 300
    else:
        with refuses("quote"):
            read_table(path)


def test_an_empty_row_among_the_data_is_a_case():
    frame = ANSWERS.astype(float)
    frame.iloc[100] = np.nan
    close(read_table(saved(frame)), frame, 0)
    frame.iloc[[0, -1]] = np.nan
    close(read_table(saved(frame, "a.parquet")), frame, 0)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_identifiers_keep_every_digit(name):
    labels = {
        "zip": ["02139", "00501", "94110"] * 100,
        "site": ["01", "02", "10"] * 100,
        "key": [None, *(str(2**60 + i // 2) for i in range(299))],
    }
    path = saved(ANSWERS.assign(**labels), name)
    assert read_table(path)[list(labels)].equals(pd.DataFrame(labels))
    assert read_items(path, None, [], {}).table.names == tuple(ANSWERS)
    assert read_variables(path, [], [], ["site"], [], {}).table.site[0] == "01"
    ages = saved(ANSWERS.assign(age=["07", "12"] * 150, site=labels["site"]), name)
    moderators = read_variables(ages, [], ["age", "site"], [], [], {}).table
    assert moderators.iloc[0].tolist() == [7, "01"]
    close(read_table(saved(ANSWERS.map("{:02}".format), name)), ANSWERS, 0)
    assert read_table(saved(with_cells({(7, 0): "03"}).astype(str), name)).x1[7] == 3


def test_a_range_that_indexes_a_frame_is_kept():
    frame = ANSWERS.set_axis(pd.RangeIndex(101, 401, name="pupil"))
    assert read_table(saved(frame, "a.parquet")).equals(
        frame.assign(pupil=frame.index).reset_index(drop=True)
    )


def test_missing_codes_match_in_single_precision():
    single = ANSWERS.replace({1: -99.9, 2: 99999999}).astype("float32")
    single.to_stata("a.dta", write_index=False)
    for path in (saved(single, "a.parquet"), "a.dta"):
        close(read_table(path, na=[-99.9, 99999999]), ANSWERS.where(ANSWERS > 2), 0)
    assert read_table(saved(single.astype(float)), na=-99.9).x1.min() == 3
    pq.write_table(pa.table({"a": [decimal.Decimal("-99.9"), decimal.Decimal("0.7")]}), "d.parquet")
    close(read_table("d.parquet", na=-99.9).a, [np.nan, 0.7], 0)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
@pytest.mark.parametrize(
    "closing",
    [
        {"Mean": "mean", "SD": "std", "Min": "min", "Max": "max", "Count": "count"},
        {"N": "count"},
        {"Max": "max"},
        {"Std. Dev.": "std"},
        {"Median (all):": "median"},
        {"Keskiarvo": "mean"},
        {"": "sum"},
    ],
    ids=" ".join,
)
def test_closing_rows_are_never_data(closing, name):
    people = ANSWERS[:40].rename(lambda i: "Jo" + "e" * i)
    rows = people.agg(list(closing.values())).round(2).set_axis(list(closing))
    gap = pd.DataFrame(np.nan, [None], people.columns)
    path = saved(pd.concat([people, gap, rows]).reset_index(names="who"), name)
    for columns in (None, ["x1:x6"]):
        with refuses("row 42.* statistics"):
            read_table(path, columns)


def test_cases_that_resemble_statistics_are_data():
    frame = pd.concat([ANSWERS] * 4, axis=1, ignore_index=True).add_prefix("q")
    frame.iloc[-1] = 3
    names = [*("Jo" + "e" * i for i in range(299)), "Max"]
    frame = frame.assign(state=["NY"] * 299 + ["SD"], rating=["good"] * 298 + ["Average", "good"])
    assert len(read_table(saved(frame.set_axis(names), index=True))) == 300
    imputed = pd.concat([ANSWERS, ANSWERS.agg(["mean"])], ignore_index=True)
    assert len(read_table(saved(imputed, index=True), ["x1:x6"])) == 301


def test_a_matrix_does_not_take_in_its_closing_rows():
    table = ANSWERS.corr().where(np.tri(6, k=-1, dtype=bool))
    whole = saved(pd.concat([table, pd.DataFrame(0.9, ["SD"], table.columns)]), index=True)
    close(read_matrix(whole).cov, 0.81 * ANSWERS.corr(), 1e-12)


def test_levels_keep_their_order():
    words = ANSWERS.map(lambda answer: LEVELS[answer - 1])
    frame = words.astype(pd.CategoricalDtype(LEVELS, ordered=True))
    frame["arm"] = pd.Categorical(["drug", "placebo"] * 150, ["placebo", "drug"])
    frame["x6"] = pd.Categorical(ANSWERS.x6, ordered=True)
    frame.to_feather("a.arrow")
    for path in (saved(frame, "a.parquet", row_group_size=2), "a.arrow"):
        assert read_table(path).equals(frame)
        assert read_items(path, None, [], {}).table.equals(frame.drop(columns="arm"))
        assert list(read_variables(path, [], ["arm"], [], [], {}).table.arm.cat.categories) == [
            "placebo",
            "drug",
        ]
    assert list(read_table("a.parquet", na="often").x1.cat.categories) == [*LEVELS[:3], "always"]
    pl.DataFrame({"x1": pl.Series(words.x1.tolist(), dtype=pl.Enum(LEVELS))}).write_parquet(
        "p.parquet"
    )
    assert read_table("p.parquet").x1.equals(frame.x1)
    with table_writer("out.parquet", ["x1"]) as write:
        write([pa.array(frame.x1)])
    assert read_table("out.parquet").x1.equals(frame.x1)


@given(st.text("=+-@\t 1.a(", min_size=1, max_size=4))
@settings(max_examples=60)
def test_both_writers_disarm_the_same_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "formula.csv"
    found = []
    write_table(path, pd.DataFrame({text: pd.Categorical([text]), "n": [-1.5]}))
    found.append(pd.read_csv(path, dtype=str))
    with table_writer(path, [text, "n"]) as write:
        write([pa.array([text]).dictionary_encode(), pa.array([-1.5])])
    found.append(pd.read_csv(path, dtype=str))
    assert found[0].equals(found[1])
    name, (cell, number) = found[0].columns[0], found[0].iloc[0]
    assert (name, number, cell.removeprefix("'")) == (cell, "-1.5", text)
    assert not cell.strip().startswith(("=", "@")) and not (cell[0] in "+-" and "(" in cell)


def test_a_missing_code_leaves_identifiers_alone():
    found = read_table(saved(ANSWERS.replace(5, 99).assign(id=range(300))), na=99)
    assert (found.id.tolist(), found.x1.max()) == (list(range(300)), 4)
    assert read_table("a.csv", na={"X1": 99}).max().tolist()[:2] == [4, 99]
    with refuses("Did you mean 'header_row'"):
        read_table("a.csv", header_rows=1)


def test_an_identifier_stored_as_a_float_is_written_in_full(tmp_path):
    with table_writer("a.csv", ["id", "x"]) as write:
        write([pa.array([123456789012345.0, 1e12, None]), pa.array([0.5, 1, 2])])
    assert (tmp_path / "a.csv").read_text() == "id,x\n123456789012345,0.5\n1000000000000,1\n,2\n"
