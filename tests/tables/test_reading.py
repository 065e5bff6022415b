import csv
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from kacim.plumbing.errors import UserError
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import label_key
from kacim.tables.writing import csv_text

EXPECTED = {"image": ["007", "é 2"], "label": ["a,b", "c"], "age": ["1", ""]}


@pytest.mark.parametrize(
    "text",
    [
        'image,label,age\n007,"a,b",1\né 2,c,\n',
        "image;label;age\r\n007;a,b;1\r\né 2;c;\r\n",
        "\ufeffIMAGE\tLabel\tAge\n007\ta,b\t1\ne\u0301 2\tc\n",
        'My lesions\n\nimage,label,age\n\n007,"a,b",1\n,,\né 2,c,\n\n',
        "My lesions;;\nimage;label;age\n007;a,b;1\né 2;c;\n",
        ',image,label,age\n0,007,"a,b",1\n1,é 2,c,\n',
        'image , label, age\n007 , "a,b", 1\né 2, c,\n',
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", ["image", "label"])
    assert {name: table.column(name) for name in EXPECTED} == EXPECTED


def test_xlsx_keeps_the_zeros_that_a_cell_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My lesions"], [], list(EXPECTED), [7, "a,b", 1], ["é 2", "c", None]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert {name: table.column(name) for name in EXPECTED} == EXPECTED
    assert list(table.frame.index) == [4, 5]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"\n\n", "is empty"),
        ("t.csv", b"image,label\n", "no rows"),
        ("t.csv", b"image,label\na,b\nc,d\ne,f,g\n", "row 4 has more cells"),
        ("t.csv", b"image,label\n\xe9,b\n", "not UTF-8"),
        ("t.csv", b"image,lable\na,b\n", "Did you mean 'lable'"),
        ("t.csv", b"label,label\na,b\n", "several columns"),
        ("t.xlsx", b"image,label\na,b\n", "not an xlsx"),
    ],
)
def test_errors_name_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / name).column("label")


def test_written_text_is_never_a_formula_and_numbers_stay_numbers():
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "'=1+1"]
    header, row = csv.reader(io.StringIO(csv_text(["=h"], [[*texts, "plain", -0.5, None]])))
    assert header == ["'=h"]
    assert row == [*("'" + text for text in texts), "plain", "-0.5", ""]


def test_spellings_of_a_label():
    assert len({label_key(text) for text in ("Benign", "benign.", " BENIGN")}) == 1
    assert {label_key(text) for text in ("1", "1.0", "1.000", "1,0", "1,00")} == {"1"}
    assert len({label_key(text) for text in ("1", "01", "10", "1,000", "1.5")}) == 5


def test_a_header_with_a_blank_is_still_the_header(tmp_path):
    (tmp_path / "t.csv").write_text("My table\na,,c,class\n1,2,3,R\n4,5,6,M\n7,8,9,M\n")
    assert read_table(tmp_path / "t.csv").column("a") == ["1", "4", "7"]


def test_a_workbook_with_a_cut_sheet_is_refused():
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.save("whole.xlsx")
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("cut.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: -150 if "sheet1" in name else None])
    with pytest.raises(UserError, match="damaged"):
        read_table(Path("cut.xlsx"))


def test_a_missing_column_is_named_by_its_error():
    table = Table.from_frame(pd.DataFrame({"lable": ["a"]}), "t.csv")
    with pytest.raises(UserError, match=r"t\.csv has no column 'label'\. Did you mean 'lable'"):
        table.column("label")


def test_a_column_may_be_repeated_if_it_is_equal():
    table = Table.from_frame(pd.DataFrame([["a", "a"], ["b", "b"]], columns=["place", "place"]), "t.csv")
    assert table.column("place") == ["a", "b"]


@pytest.mark.parametrize("through_parquet", [False, True])
def test_a_frame_keeps_its_digits_and_its_whole_numbers(through_parquet):
    frame = pd.DataFrame(
        {
            "image": ["007", " e\u0301", "c"],
            "score": [0.1 + 0.2, 1e-300, 1.0],
            "single": np.array([0.1, 0.25, np.nan], np.float32),
            "label": [0.0, 1.0, 1.0],
            "site": [101, None, 103],
            "patient": pd.array([2**60 + 1, None, 3], "Int64"),
            "sick": [True, False, None],
            "grade": pd.Categorical([1, None, 2]),
            "findings": [["a", "b"], [], None],
        }
    ).set_index("image")
    if through_parquet:
        pytest.importorskip("pyarrow")
        frame.to_parquet("t.parquet")
        table = read_table(Path("t.parquet"))
    else:
        table = Table.from_frame(frame, "frame")
    assert {name: table.column(name) for name in table.header} == {
        "image": ["007", "é", "c"],
        "score": ["0.30000000000000004", "1e-300", "1.0"],
        "single": ["0.1", "0.25", ""],
        "label": ["0.0", "1.0", "1.0"],
        "site": ["101", "", "103"],
        "patient": [str(2**60 + 1), "", "3"],
        "sick": ["True", "False", ""],
        "grade": ["1", "", "2"],
        "findings": ["a|b", "", ""],
    }


def test_parquet_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("t.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match=r"install.*parquet"):
        read_table(Path("t.parquet"))


def test_a_damaged_parquet_file_is_refused():
    pytest.importorskip("pyarrow")
    Path("t.parquet").write_text("image,label\na,b\n")
    with pytest.raises(UserError, match="not a Parquet file"):
        read_table(Path("t.parquet"))
