import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from samples import write_table

from kacim import dependence
from kacim.cli.main import main

X = np.random.default_rng(0).normal(size=(80, 2)).round(2)
ROWS = [["size 1", "size 2", "kind"], *([*row, "big" if abs(row[0]) > 0.7 else "small"] for row in X.tolist())]


def measure(path, capsys, x="size*"):
    code = main(["measure", str(path), "--x", x, "--y", "KIND", "--json"])
    shown = capsys.readouterr()
    return json.loads(shown.out) if code == 0 else (code, shown.err)


def test_tables_as_people_save_them_give_the_librarys_result(capsys):
    expected = dependence(X, [row[2] for row in ROWS[1:]])
    commas = [[str(cell).replace(".", ",") for cell in row] for row in ROWS]
    book = openpyxl.Workbook()
    for row in [["Sizes, 2024"], [], *ROWS]:
        book.active.append(row)
    book.save("c.xlsx")
    for path in (write_table(Path("a.csv"), ROWS), write_table(Path("b.csv"), [["Sizes"], *commas, []], ";"), "c.xlsx"):
        found = measure(path, capsys)
        assert (found["value"], found["pvalue"], found["n"]) == (expected.value, expected.pvalue, 80)
    assert measure("a.csv", capsys, "*") == measure("a.csv", capsys, "size 1,size_2") == found


@pytest.mark.parametrize(("cell", "problem"), [("", "a missing value"), ("NA", "a missing value"), ("tall", "text")])
def test_a_bad_cell_is_named_by_row_and_column(capsys, cell, problem):
    code, error = measure(write_table(Path("a.csv"), [*ROWS, [1, cell, "big"]]), capsys)
    assert code == 2 and f"row 82, column 'size 2' has {problem}" in error


def test_an_unknown_column_and_too_few_rows(capsys):
    assert "Did you mean 'size" in measure(write_table(Path("a.csv"), ROWS), capsys, "sise 1")[1]
    assert "5 rows are too few" in measure(write_table(Path("a.csv"), ROWS[:6]), capsys)[1]


def test_dates_are_numbers_unless_they_are_ambiguous(capsys):
    def with_dates(spelling):
        days = [date(2024, 1, 1) + timedelta(int(50 * abs(row[0]))) for row in ROWS[1:]]
        rows = [[day.strftime(spelling), row[2]] for day, row in zip(days, ROWS[1:], strict=True)]
        return measure(write_table(Path("a.csv"), [["day", "kind"], *rows]), capsys, "day")

    assert with_dates("%Y-%m-%d") == with_dates("%Y/%m/%d") == with_dates("%d %b %Y") == with_dates("%B %d, %Y")
    assert "write dates as" in with_dates("%d/%m/%Y")[1]


PAIRS = [(a, a * 37 % 61) for a in range(10, 70)]


def pairs_as(header, row, *last):
    Path("t.csv").write_text("\n".join([header, *(row.format(n, *pair) for n, pair in enumerate(PAIRS, 1)), *last]))
    return "t.csv"


@pytest.mark.parametrize(
    ("header", "row", "x"),
    [("a\tb", "{}\t{}\t{}", "a"), ('"a" "b"', '"{}" {} {}', "a"), ("Weight, kg;b", "{1},5;{2}", "Weight*")],
)
def test_row_names_and_a_comma_in_the_header_change_nothing(capsys, header, row, x):
    results = []
    for arguments in ((header, row, x), ("a,b", "{1},{2}", "a")):
        assert main(["measure", pairs_as(*arguments[:2]), "--x", arguments[2], "--y", "b", "--method", "dcor"]) == 0
        results.append(capsys.readouterr().out)
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("row", "last", "cause"),
    [
        ("s{},{},{}", "Mean,39.5,30", "row 62 is a total"),
        ("s{},{},{}", ",{},{}".format(*map(sum, zip(*PAIRS, strict=True))), "row 62 is a total"),
        ("s{},{} kg,{}", "", "Leave out units"),
        ("{},{},5,{}", "", "more cells"),
    ],
)
def test_totals_units_and_bare_decimal_commas_are_refused(capsys, row, last, cause):
    assert main(["measure", pairs_as("id,a,b", row, last), "--x", "a", "--y", "b"]) == 2
    assert cause in capsys.readouterr().err


def test_groups_given_and_dropped_rows_give_the_librarys_result(capsys):
    rows = [[*row, f"P{number // 2}", "ab"[number // 2 % 2]] for number, row in enumerate(ROWS[1:])]
    expected = dependence(X, [row[2] for row in rows], groups=np.arange(80) // 2, given=[row[4] for row in rows])
    rows[0][3] = "p0"
    write_table(
        Path("a.csv"),
        [[*ROWS[0], "patient", "site"], *rows, [1, "NA", "big", "P1", "a"], [1, 1, "big", "unknown", "a"]],
    )
    command = ["measure", "a.csv", "--x", "*", "--y", "kind", "--groups", "patient", "--given", "site", "--json"]
    assert main(command) == 2 and main([*command, "--missing", "drop"]) == 0
    shown = capsys.readouterr()
    assert json.loads(shown.out)["value"] == expected.value and "2 of 82 rows" in shown.err


def test_pairs_writes_a_table_and_a_heat_map_and_keeps_the_users_files(capsys):
    write_table(Path("a.csv"), [["=size $1$", *ROWS[0][1:], "same", "empty"], *([*row, 1, ""] for row in ROWS[1:])])
    for _ in range(2):
        assert main(["measure", "a.csv", "--pairs"]) == 0
    assert "same (constant), empty (empty)" in capsys.readouterr().err
    lines = Path("results/a-pairs/pairs.csv").read_text().splitlines()
    assert len(lines) == 4 and lines[1].startswith("'=size $1$,kind,80,")
    assert Path("results/a-pairs/pairs.png").read_bytes().startswith(b"\x89PNG")
    assert main(["measure", "a.csv", "--pairs", "--y", "kind", "--out", "kind.csv", "--json"]) == 0
    assert [row["y"] for row in json.loads(capsys.readouterr().out)] == ["kind", "kind"]
    assert main(["measure", "a.csv", "--pairs", "--out", "a.csv"]) == 2


def measured(columns, flags, capsys):
    """Return the result and the warnings of `kacim measure` on a table of these columns."""
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    assert main(["measure", "t.csv", *flags.split(), "--permutations", "199", "--json"]) == 0
    shown = capsys.readouterr()
    return json.loads(shown.out), shown.err


def test_rows_that_share_either_of_two_ids_are_one_group(capsys):
    rng = np.random.default_rng(0)
    patient = np.arange(160) // 8
    x, y = rng.normal(size=(2, 20))[:, patient] + 0.1 * rng.normal(size=(2, 160))
    columns = {"x": x, "y": y, "patient": patient, "lesion": np.arange(160)}
    by_both, _ = measured(columns, "--x x --y y --groups patient lesion", capsys)
    by_patient, _ = measured(columns, "--x x --y y --groups patient", capsys)
    by_lesion, _ = measured(columns, "--x x --y y --groups lesion", capsys)
    assert by_both == by_patient
    assert by_both["pvalue"] > 0.05 > by_lesion["pvalue"]


@pytest.mark.filterwarnings("default::UserWarning")
def test_nothing_is_left_of_two_temperatures_given_a_third(capsys):
    celsius = np.random.default_rng(0).normal(20, 5, 200).round(2)
    columns = {"celsius": celsius, "fahrenheit": (1.8 * celsius + 32).round(3), "kelvin": (celsius + 273.15).round(2)}
    result, warned = measured(columns, "--x fahrenheit --y kelvin --given celsius", capsys)
    assert (result["value"], result["pvalue"]) == (0, 1)
    assert "given values fix x" in warned and "given values fix y" in warned


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_flag_that_age_fixes_depends_on_nothing_beyond_age(capsys):
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 500)
    senior = (age >= 65).astype(int)
    columns = {"age": age, "senior": senior, "cost": 2 * senior + rng.normal(size=500)}
    result, warned = measured(columns, "--x senior --y cost --given age", capsys)
    assert (result["value"], result["pvalue"]) == (0, 1)
    assert "given values fix x" in warned


@pytest.mark.filterwarnings("always")
def test_a_flag_given_a_number_prints_the_result_alone(capsys):
    z, a, b = np.random.default_rng(0).normal(size=(3, 300))
    result, warned = measured({"z": z, "flag": (z + a > 0).astype(int), "y": z + b}, "--x flag --y y --given z", capsys)
    assert 0.05 < result["pvalue"] < 1
    assert warned == ""
