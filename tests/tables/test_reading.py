import csv
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest

from kacim.plumbing.errors import UserError
from kacim.tables.reading import read_table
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
    assert table.row_numbers == [4, 5]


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
