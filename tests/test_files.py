"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfa
from jaxfa import read_matrix, read_table
from jaxfa.data.files import text
from jaxfa.data.files.read import read_items
from tests.helpers import DATA, close, refuses

CLEAN = (
    pd.read_csv(DATA / "hs1939_missing.csv")[:40]
    .rename(columns={"x2": "größe"})
    .assign(x3=lambda frame: -frame.x3)
)
CSV = CLEAN.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",")


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", content)
    return buffer.getvalue()


FORMS = {
    "european.csv": EUROPEAN,
    "quoted-commas.csv": CLEAN.to_csv(index=False, decimal=","),
    "tabs.txt": CLEAN.to_csv(index=False, sep="\t", na_rep="."),
    "pipes.csv": CLEAN.to_csv(index=False, sep="|", na_rep="NA"),
    "aligned.dat": CLEAN.to_string(index=False),
    "all-quoted.CSV": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces.csv": CSV.replace(",", ", "),
    "windows.csv": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CSV.replace("\n", "\r"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode.txt": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "minus.csv": CSV.replace("-", "\N{MINUS SIGN}"),
    "title.csv": f"Wave 2, all schools\nRows,40\n\n{CSV}",
    "padded-title.csv": f"Wave 2,,,,,,,,\n,,,,,,,,\n{CSV}",
    "sep-line.csv": f"sep=;\n{EUROPEAN}",
    "groups.csv": f"a,a,a,b,b,b,c,c,c\n{CSV}",
    "blank-rows.csv": f"{HEADER}\n\n,,,,,,,,\n  \n{BODY},,,,,,,,\n\n",
    "trailing.csv": CSV.replace("\n", ",\n"),
    "pandas-index.csv": CLEAN.to_csv(),
    "r-row-names.txt": CLEAN.rename("case{}".format).to_csv(
        sep=" ", na_rep="NA", index_label=False
    ),
    "data.csv.gz": gzip.compress(CSV.encode()),
    "data.csv.xz": lzma.compress(CSV.encode()),
    "data.zip": zipped(CSV),
    "data.parquet": CLEAN.convert_dtypes().to_parquet(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def is_clean(frame):
    assert list(frame) == list(CLEAN)
    close(frame, CLEAN, 1e-12)


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_one_table(name, saved):
    path = saved(FORMS[name], name)
    is_clean(read_table(path))
    table = read_items(path, None, [], {}).table
    is_clean(pd.DataFrame(table.values, columns=table.names))


def test_excel(tmp_path):
    pytest.importorskip("python_calamine")
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["These are notes"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    is_clean(read_table(path))
    with pd.ExcelWriter(path, mode="a") as book:
        (2 * CLEAN).to_excel(book, sheet_name="Doubled", index=False)
    with refuses("'Data', 'Doubled' all hold numbers"):
        read_table(path)
    is_clean(read_table(path, sheet="Doubled") / 2)


def test_spss_and_stata_missing_codes(tmp_path):
    library = pytest.importorskip("pyreadstat")
    library.write_sav(
        CLEAN.fillna(-9), tmp_path / "a.sav", missing_ranges={name: [-9] for name in CLEAN}
    )
    is_clean(read_table(tmp_path / "a.sav"))
    coded = CLEAN.astype(object).where(CLEAN.notna(), "a")
    library.write_dta(
        coded, tmp_path / "a.dta", missing_user_values={name: ["a"] for name in CLEAN}
    )
    is_clean(read_table(tmp_path / "a.dta"))


def test_further_missing_codes(saved):
    is_clean(read_table(saved(CLEAN.fillna(-99).to_csv(index=False)), na=-99))
    is_clean(read_table(saved(CLEAN.to_csv(index=False, na_rep="Refused")), na=["refused", "-99"]))


def test_choosing_columns(saved):
    assert list(read_table(saved(CSV), ["X9", "x4:x6"])) == ["x9", "x4", "x5", "x6"]
    with refuses("no column 'x44'. Did you mean 'x4'"):
        read_table(saved(CSV), ["x44"])


def test_text_and_identifiers_are_left_out_with_a_notice(saved):
    shuffled = np.random.default_rng(0).permutation(40)
    others = {
        "n": range(1, 41),
        "key": [f"{i:03}" for i in shuffled],
        "person": np.arange(40) // 2,
        "Subject": 7 * shuffled,
        "town": "Bern",
        "unused": None,
    }
    path = saved(CLEAN.assign(**others, likert=shuffled % 5 + 1).to_csv(index=False))
    items = read_items(path, None, [], {})
    assert items.table.names == (*CLEAN, "likert")
    assert items.notices == [
        "Left out (row counter or identifier): 'n', 'key', 'person', 'Subject'.",
        "Left out (text): 'town'.",
        "Left out (empty): 'unused'.",
    ]
    assert read_table(path).key.tolist() == others["key"]


def test_a_file_with_no_header_loses_no_row(saved):
    items = read_items(saved(BODY), None, [], {})
    close(items.table.values, CLEAN, 0)
    assert "no header" in items.notices[0]
    assert list(read_table(saved("1,2,3,4,5,6,7,8,9\n" + BODY))) == list("123456789")


@pytest.mark.parametrize("cell", ["n/a?", "04:36:00", "#DIV/0!", "1 2"])
@pytest.mark.parametrize("row", [1, 40])
def test_a_stray_cell_is_named(cell, row, saved):
    frame = CLEAN.astype(object)
    frame.loc[row - 1, "x7"] = cell
    with refuses(f"Column 'x7' holds .*{cell[:3]}.* in data row {row},"):
        read_table(saved(frame.to_csv(index=False)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows of data"),
        (CSV + "1,2,3\n", "3 fields where the others have 9"),
        (f"{HEADER}\n{'cm,' * 8}kg\n{BODY}", "Rows 1 and 2 both look like a header"),
        (CSV.replace("x9", "x1"), "Duplicate column names: 'x1'"),
        ("a;b\n1,234;7\n5,678;8\n", "ambiguous"),
        ("name,a,b\nu,1,2\nv,3,5\nTotal,4,7\n", "labelled 'Total'"),
        ('a,b,note\n1,2,x\n3,5,"open\n4,4,y\n', "quote is never closed"),
        ("a," * 2**21, "longer than the limit"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_named(content, message, saved):
    with refuses(f"data.csv: .*{message}"):
        read_table(saved(content))


def test_options_settle_what_is_ambiguous(saved):
    is_clean(read_table(saved(f"{HEADER}\n{'cm,' * 8}kg\n{BODY}"), header_row=1))
    path = saved("a;b\n1,234;7\n5,678;8\n")
    assert [read_table(path, decimal=mark).a[0] for mark in ",."] == [1.234, 1234]
    assert list(read_table(saved("рост,вес\n1,2\n".encode("cp1251")), encoding="cp1251")) == [
        "рост",
        "вес",
    ]
    with refuses("'sheet' does not apply"):
        read_table(path, sheet="Data")


@pytest.mark.parametrize("name", ["no.csv", "a.parquet", "a.csv.gz", "a.zip", "a.xlsx", "a.sav"])
def test_missing_or_damaged_files(name, saved, tmp_path):
    with refuses(f"{name}: "):
        read_table(tmp_path / name if name == "no.csv" else saved(CSV, name))


def test_blocks_never_split_a_quoted_cell(saved, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 150)
    frame = CLEAN.assign(note='two\nlines, "quoted"')
    assert read_table(saved(frame.to_csv(index=False))).equals(frame)


@given(
    st.lists(
        st.lists(
            st.floats(-1e9, 1e9) | st.integers(-9, 9).map(float) | st.just(np.nan),
            min_size=3,
            max_size=3,
        ),
        max_size=8,
    ),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", ",,"]),
    st.sampled_from(["", "NA", "."]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
@settings(max_examples=150)
def test_any_table_survives_any_dialect(tmp_path_factory, rows, marks, missing, encoding):
    frame = pd.DataFrame([*rows, [0.5, 1.25, 2]], columns=["a", "é b", "c"]).dropna(how="all")
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    frame.to_csv(
        path, index=False, sep=marks[0], decimal=marks[1], na_rep=missing, encoding=encoding
    )
    found = read_table(path)
    assert list(found) == list(frame)
    close(found, frame, 0)


@given(
    st.binary(max_size=60) | st.text('ab1-.,;"\n\t e', max_size=60).map(str.encode),
    st.sampled_from([read_table, read_matrix]),
)
@settings(max_examples=600)
def test_any_bytes_are_read_or_refused_clearly(tmp_path_factory, content, read):
    path = tmp_path_factory.getbasetemp() / "bytes.csv"
    path.write_bytes(content)
    try:
        assert isinstance(read(path), pd.DataFrame | jaxfa.Moments)
    except jaxfa.InputError as error:
        assert str(error).startswith(str(path))


COR = CLEAN.corr().round(3)
LOWER = COR.where(np.tri(9, dtype=bool))
STRICT = COR.where(np.tri(9, k=-1, dtype=bool))
RAGGED = "\n".join(" ".join(map(str, row[: i + 1])) for i, row in enumerate(COR.to_numpy()))
MATRICES = {
    "full": COR.to_csv(index=False),
    "row names": COR.to_csv(),
    "titled, european": "Table 1\n\n"
    + COR.to_csv(sep=";", decimal=",", index_label="item")
    + "\nNote: N = 40\n",
    "as R writes it": COR.to_csv(sep=" ", index_label=False),
    "lower": LOWER.to_csv(),
    "lower, no row names": LOWER.to_csv(index=False),
    "upper": LOWER.T.to_csv(),
    "no diagonal": STRICT.to_csv(),
    "no diagonal, no row names": STRICT.to_csv(index=False),
    "numbered columns, dashes": STRICT.set_axis(range(1, 10), axis=1).to_csv(
        na_rep="-", index_label="Variable"
    ),
    "ragged": " ".join(COR) + "\n" + RAGGED,
    "rows in another order": COR[::-1].to_csv(),
    "names last, and a remark": COR.assign(item=COR.index, remark="checked").to_csv(index=False),
    "row names only": COR.to_csv(header=False),
}


@pytest.mark.parametrize("form", MATRICES)
def test_forms_of_one_matrix(form, saved):
    moments = read_matrix(saved(MATRICES[form]), 40)
    assert (moments.names, moments.n_obs) == (tuple(COR), 40)
    close(moments.cov, COR, 0)


def test_other_matrices(saved):
    close(read_matrix(saved(RAGGED)).cov, COR, 0)
    close(
        read_matrix(saved(COR.to_parquet(), "m.parquet"), columns=["x9", "x1"]).cov,
        COR.iloc[[8, 0], [8, 0]],
        0,
    )
    with refuses("must be square.*raw data"):
        read_matrix(saved(CSV))
    with refuses("'0.4a' in row 'b'"):
        read_matrix(saved(",a,b,c\na,1\nb,0.4a,1\nc,0.2,0.3,1\n"))


PUBLISHED = {
    "rows": ",a,b,c\na,1\nb,.4,1\nc,-.2,.3,1\nMean,3.5,0.1,-12\nSD,1.5,0.5,4\nN,90,90,90\n",
    "no diagonal": ",a,b,c\nb,.4\nc,-.2,.3\nM,3.5,0.1,-12\nVariance,2.25,.25,16\nn,90,90,90\n",
    "apa": "Table 1\nVariable,M,SD,1.,2.\n1. a,3.50,1.50,\N{EM DASH}\n2. b,0.10,0.50,.40**\n"
    "3. c,-12,4,\N{EN DASH}.20*,.30\nNote. N = 90,*p < .05,**p < .01\n",
    "reliabilities": ";Variable;1;2;3;Range;M;SD\n1;a;(,8);;;1-5;3,5;1,5\n2;b;,4;(,7);;0-1;"
    "0,1;0,5\n3;c;-,2;,3;(,9);any;-12;4\n",
    "together": "\tM (SD)\t(1)\t(2)\t(3)\na\t3.5 (1.5)\t1\t.4\t-.2\nb\t0.1 (0.5)\t\t1\t.3\n"
    "c\t-12 (4)\t\t\t1\n",
    "shuffled": ",a,b,c,Mean,SD\nc,-.2,.3,1,-12,4\na,1,.4,-.2,3.5,1.5\nb,.4,1,.3,0.1,0.5\n",
    "covariances": ",1,2,3\na,2.25\nb,.3,.25\nc,-1.2,.6,16\nM ± SD,3.5 ± 1.5,0.1 ± 0.5,-12 ± 4\n",
    "minus signs": ",a,b,c\na,1\nb,0.4,1\nc,\u22120.2,0.3,1\nM,3.5,0.1,\u221212\nSD,(1.5),(.5),(4)",
    "spaces": "a 1\nb .4 1\nc -.2 .3 1\nMean 3.5 0.1 -12\nSD 1.5 0.5 4\nAlpha .8 .7 .9\n",
}


@pytest.mark.parametrize("form", PUBLISHED)
def test_a_table_is_read_as_published(form, tmp_path):
    (path := tmp_path / "table.csv").write_text(PUBLISHED[form], "utf-8")
    found = read_matrix(path, columns=["c", "a", "b"]).select(["a", "b", "c"])
    close(found.cov, [[2.25, 0.3, -1.2], [0.3, 0.25, 0.6], [-1.2, 0.6, 16]], 1e-12)
    close(found.mean, [3.5, 0.1, -12], 0)
    assert found.n_obs == (90 if form in ("rows", "no diagonal") else None)


def test_variables_may_be_called_as_statistics_are(saved):
    for header in (",SD,N,M", ",1,2,3"):
        found = read_matrix(saved(f"{header}\nSD,1\nN,.4,1\nM,.2,.3,1\n"))
        assert found.names == ("SD", "N", "M") and found.mean is None
    assert read_matrix(saved(",N,E\nN\nE,.4\nO,.2,.3\n")).names == ("N", "E", "O")
    assert read_matrix(saved(",O,E\nO\nE,.4\nN,.2,.3\n")).names == ("O", "E", "N")
    assert read_matrix(saved(",N,E,O\nE,.4\nO,.2,.3\n")).names == ("N", "E", "O")
    with refuses("no usable 'SD' for 'b'"):
        read_matrix(saved(",a,b\na,1\nb,.4,1\nSD,2,\n"))
    with refuses("If it holds reliabilities"):
        read_matrix(saved(",a,b\na,.8\nb,.4,.7\nSD,2,3\n"))


def test_columns_can_be_named(saved):
    for rows in ("1 2 3\n3 2 1\n2 2 3\n", "1,2,3,\n3,2,1,\n2,2,3,\n", "u,v,w\n1,2,3\n3,2,1\n2,2,3"):
        table = read_table(saved(rows), names=["id", "q09:q10"])
        assert table.to_dict("list") == {"id": [1, 3, 2], "q09": [2, 2, 2], "q10": [3, 1, 3]}
    assert read_matrix(saved("1\n.4 1\n"), names=["a", "b"]).names == ("a", "b")
    with refuses("2 names were given, but there are 3 columns"):
        read_table(saved("1,2,4\n3,2,1\n"), names=["a", "b"])
