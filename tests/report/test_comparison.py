import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made_up import IMAGES, KACIM, made_up_study
from samples import read_rows
from scipy import stats
from sklearn.metrics import roc_auc_score

from kacim.analysis.comparison import compare_folders
from kacim.cli.main import main
from kacim.config.arms import BASELINE
from kacim.plumbing.errors import UserError
from kacim.report.figures.gains import differences_figure


def compare(*folders):
    return compare_folders([Path(folder) for folder in folders])


def aurocs(folder, arm, seeds):
    values = []
    for seed in seeds:
        rows = read_rows(f"{folder}/runs/{arm}-seed{seed}/predictions.csv")
        truth = [row["truth"] == "class1" for row in rows]
        values.append(roc_auc_score(truth, [float(row["p_class1"]) for row in rows]))
    return np.array(values)


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("split_column", [None, "side"])
def test_the_table_agrees_with_scipy_on_the_same_pairs(split_column, capsys):
    made_up_study("small", {BASELINE: 1, KACIM: 1.1}, range(9), encoder="resnet18", split_column=split_column)
    made_up_study("large", {BASELINE: 2}, range(1, 10), noise=1, encoder="resnet50", split_column=split_column)
    before = files_in("small") | files_in("large")
    assert main(["compare", "small", "large", "--out", "both"]) == 0
    assert files_in("small") | files_in("large") == before

    rows = read_rows("both/comparisons.csv")
    assert list(rows[0]) == ["model", "against", "attribute", "figure", "difference", "low", "high", "pvalue"]
    arms = [("small", "kacim-0.1", range(9)), ("large", "baseline", range(1, 9))]
    for row, (folder, arm, seeds) in zip(rows, arms, strict=True):
        assert list(row.values())[:4] == [f"{folder}/{arm}", "small/baseline", "", "auroc"]
        gains = (aurocs(folder, arm, seeds) - aurocs("small", "baseline", seeds)).round(12)
        test_to_train = 0 if split_column else 1
        error = np.sqrt(gains.var(ddof=1) * (1 / len(gains) + test_to_train))
        interval = stats.t.interval(0.95, len(gains) - 1, gains.mean(), error)
        expected = [gains.mean(), *interval, stats.wilcoxon(gains).pvalue]
        assert [float(cell) for cell in list(row.values())[4:]] == pytest.approx(expected)

    page = Path("both/report.html").read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, page):
        assert "large/baseline is better than small/baseline" in text and "Holm-adjusted" in text
        assert "resnet50" in text and "large/baseline, seed 9" in text
    assert "data:image/png" in page and Path("both/figures/differences.pdf").exists()


@pytest.mark.slow
def test_with_sites_left_out_the_site_is_the_unit():
    for folder in ("a", "b"):
        made_up_study(folder, seeds=range(10), noise=ord(folder), leave_out="site")
    gains = aurocs("b", "baseline", range(10)) - aurocs("a", "baseline", range(10))
    by_site = [gains[site::8].mean() for site in range(8)]
    difference = compare("a", "b").comparisons[0].metrics["auroc"]
    assert difference.plain_interval == pytest.approx(tuple(stats.ttest_1samp(by_site, 0).confidence_interval()))


def test_only_the_settings_that_differ_are_named():
    made_up_study("a", seeds=[0], image_size=64)
    made_up_study("b", seeds=[0], image_size=96, freeze=True)
    made_up_study("c", seeds=[0], image_size=64)
    assert compare("a", "b", "c").settings == {"freeze": [False, True, False], "image_size": [64, 96, 64]}
    assert compare("a", "c").settings == {}


@pytest.mark.parametrize("moved", [{"root": "/elsewhere"}, {"root": "/", "prefix": "images/"}, {"prefix": "=x/"}])
def test_images_under_another_root_are_the_same_images(moved):
    made_up_study("a", seeds=[0, 1])
    made_up_study("b", seeds=[0, 1], **moved)
    summary = compare("a", "b")
    assert summary.comparisons[0].auroc_by_seed == {0: 0, 1: 0} and summary.warnings == []


def test_other_data_with_the_same_test_names_is_compared_with_a_warning():
    made_up_study("a", seeds=[0], test_data="1111")
    made_up_study("b", seeds=[0], test_data="2222", data="more")
    assert "agree in name and class" in compare("a", "b").warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({}, {"seeds": [5, 6]}, "share no seed.*5, 6.*0, 1"),
        ({}, {"leave_out": "site"}, "no seed tested the same images.*differ in: leave_out"),
        ({}, {"prefix": "other-"}, "0 of their names agree"),
        ({}, {"labels": 1 - np.arange(IMAGES) // 16 % 2}, "same names, but 120 with another class"),
        ({}, {"classes": 3}, "its classes are class0, class1, class2"),
        ({}, {"seeds": []}, "no finished run"),
        ({"test_data": "1111"}, {"test_data": "2222"}, "their --test-data differ"),
        ({"skills": {KACIM: 1}}, {}, "no finished run of the baseline"),
    ],
)
def test_folders_that_share_no_test_images_are_refused_with_the_reason(first, second, words):
    made_up_study("a", **{"seeds": [0, 1]} | first)
    made_up_study("b", **{"seeds": [0, 1]} | second)
    with pytest.raises(UserError, match=words):
        compare("a", "b")


def test_a_damaged_run_is_left_out_and_named():
    made_up_study("a", seeds=[0, 1])
    made_up_study("b", seeds=[0, 1])
    Path("b/runs/baseline-seed0/predictions.csv").write_text("path\n")
    summary = compare("a", "b")
    assert [arm.seeds for arm in summary.arms] == [[1], [1]]
    assert summary.warnings[0].startswith("b: runs/baseline-seed0/predictions.csv is missing or damaged")


def test_balanced_aurocs_are_compared_only_for_one_nuisance():
    for folder, nuisance in (("a", "site"), ("b", "site"), ("c", "sex")):
        made_up_study(folder, seeds=[0], nuisance=nuisance, nuisance_of=lambda rows: rows % 2)
    assert main(["compare", "a", "b", "--out", "ab"]) == 0
    rows = read_rows("ab/comparisons.csv")
    assert [(row["attribute"], row["figure"]) for row in rows] == [("", "auroc"), ("site", "auroc_balanced")]

    summary = compare("a", "c")
    assert summary.study.primary == "auroc" and "auroc_balanced" not in summary.comparisons[0].metrics
    assert "differ in --nuisance" in summary.warnings[0]


def test_folders_of_one_name_are_told_apart_and_one_folder_is_not_two():
    made_up_study("x/out", seeds=[0])
    made_up_study("y/out", seeds=[0])
    assert list(compare("x/out", "y/out").paths) == ["x/out", "y/out"]
    with pytest.raises(UserError, match="is named 2 times"):
        compare("x/out", "y/../x/out")


@pytest.mark.parametrize("out", ["a", "b", "mine"])
def test_no_file_of_a_study_or_the_user_is_replaced(out, capsys):
    made_up_study("a", seeds=[0])
    made_up_study("b", seeds=[0])
    Path("mine").mkdir()
    Path("mine/comparisons.csv").write_text("kept")
    before = files_in(".")
    assert main(["compare", "a", "b", "--out", out]) == 2
    assert "another --out" in capsys.readouterr().err and files_in(".") == before


@pytest.mark.slow
def test_it_loads_no_torch_and_users_names_stay_text():
    odd_name = "=<b>$x_$"
    made_up_study("a", seeds=[0])
    made_up_study(odd_name, seeds=[0], encoder="<script>")
    code = "import sys; from kacim.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "compare", "a", odd_name], check=True, capture_output=True)
    (out,) = Path("results").iterdir()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert read_rows(out / "comparisons.csv")[0]["model"] == f"'{odd_name}/baseline"


def test_the_legend_fits_the_long_names_of_default_folders():
    folders = [f"_melanoma-10605-{digit * 8}" for digit in "1234"]
    for folder in folders:
        made_up_study(folder, seeds=[0])
    figure = differences_figure(compare(*folders))
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert len(legend.get_texts()) == 3
    assert legend.get_window_extent().width <= figure.bbox.width
