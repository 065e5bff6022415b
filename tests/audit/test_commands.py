import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import class_folders, read_rows, tiny_flags, with_columns, write_table
from sklearn.metrics import roc_auc_score

from kacim import ImageDataModule
from kacim.analysis.audits import StoredAttributes
from kacim.cli.main import main
from kacim.results.folder import ResultsFolder

NASTY = "=<b>$\\x$"


def site(lesion):
    return "ab"[lesion % 3 == 0 if lesion % 5 else lesion % 2] + NASTY


@pytest.mark.slow
def test_a_study_is_audited_once_and_stays_the_same_study(lesions, capsys):
    table = with_columns(lesions, site=site, age=lambda lesion: 20 + lesion, secret=lambda lesion: "hush")
    flags = [*tiny_flags(table, runs=1), "--no-rim"]
    assert main(["train", *flags]) == 0 and not Path("out/audit.csv").exists()
    assert main(["report", "out", "--attributes", "stie"]) == 2 and "Did you mean 'site'" in capsys.readouterr().err
    assert main(["report", "out", "--attributes", "site", "age"]) == 0
    afterwards = Path("out/audit.csv").read_text()
    assert main(["report", "out", "--attributes", "none"]) == 0 and not list(Path("out").rglob("a[ut]*.json"))
    assert main(["train", *flags, "--attributes", "site", "age"]) == 0
    assert "0 to do" in capsys.readouterr().err and Path("out/audit.csv").read_text() == afterwards

    rows, p = read_rows("out/audit.csv"), pd.read_csv("out/runs/baseline-seed0/predictions.csv")
    sites = p.group.str.removeprefix("lesion").astype(int).map(site)
    y, score = (p.truth == "malignant").to_numpy(), p.p_malignant.to_numpy()
    same = sites.to_numpy()[y, None] == sites.to_numpy()[~y]
    assert len(rows) == 4 and float(rows[0]["auroc_within"]) == pytest.approx((score[y, None] > score[~y])[same].mean())
    assert "<b>" not in Path("out/report.html").read_text() and "$\\x" not in Path("out/tables.tex").read_text()
    assert not any(b"hush" in file.read_bytes() for file in Path("out").rglob("*.*") if file.is_file())
    code = "import sys, kacim.cli.main as m; sys.exit(m.main(['report', 'out']) or 'torch' in sys.modules)"
    assert "over all images" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.slow
def test_a_folder_of_format_1_is_audited_with_a_second_table():
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/results", "old")
    paths = [row["path"] for row in read_rows("old/runs/baseline-seed0/predictions.csv")]
    write_table(Path("more.csv"), [["Image", "Site"], *([path, "ab"[n % 2]] for n, path in enumerate(paths))], ";")
    assert main(["report", "old", "--attributes", "site", "--metadata", "more.csv"]) == 0
    assert sum(int(row["n"]) for row in read_rows("old/subgroups.csv") if row["arm"] == "baseline") == len(paths)


@pytest.mark.slow
def test_a_report_takes_codes_as_labels_and_remembers_it(lesions, capsys):
    table = with_columns(lesions, site=lambda lesion: 101 + lesion % 13)
    assert main(["train", *tiny_flags(table, runs=1), "--lambda", "0", "--no-rim"]) == 0

    def values_after(*flags):
        assert main(["report", "out", *flags]) == 0
        return {row["value"] for row in read_rows("out/subgroups.csv")}

    assert main(["report", "out", "--labels", "site"]) == 2
    assert "--attributes" in capsys.readouterr().err
    codes = {str(code) for code in range(101, 114)}
    assert values_after("--attributes", "site", "--labels", "site") <= codes
    assert StoredAttributes.read(ResultsFolder.open("out")).labels == ["site"]
    assert values_after("--attributes", "site") <= codes
    assert StoredAttributes.read(ResultsFolder.open("out")).labels == ["site"]
    assert main(["report", "out", "--labels", "none"]) == 2
    assert "--numbers site" in capsys.readouterr().err
    assert len(values_after("--numbers", "site")) == len(values_after("--attributes", "site")) == 4
    assert main(["report", "out", "--labels", "stie"]) == 2
    assert "Did you mean 'site'" in capsys.readouterr().err


def test_metadata_gives_class_folders_their_groups_and_attributes(capsys):
    class_folders(Path("photos"), {"benign": 20, "malignant": 20})
    rows = [
        [f"{name}/{n}", f"{name}{n // 2}", "ab"[(n < 4) == (name == "benign")]]
        for name in ("benign", "malignant")
        for n in range(20)
    ]
    write_table(Path("more.csv"), [["image", "lesion_id", "site"], *rows[1:]])
    assert main(["data", "photos", "--metadata", "more.csv", "--attributes", "site"]) == 0
    shown = capsys.readouterr().out
    assert "in 21 groups" in shown and "site alone predicts the label" in shown and "no row for: 1" in shown
    write_table(Path("more.csv"), [["image", "site"], *([n, "a"] for n in range(20))])
    assert main(["data", "photos", "--metadata", "more.csv", "--attributes", "site"]) == 2
    assert "one name for both" in capsys.readouterr().err


@pytest.mark.slow
def test_any_frameworks_predictions_in_any_form_give_one_audit(capsys):
    rng = np.random.default_rng(0)
    y, scanner = rng.integers(2, size=(2, 300))
    logit = y + scanner + rng.normal(size=300) - 1
    frame = pd.DataFrame(
        {"dx": np.array(["nevus", "tumour"])[y], "scanner": np.array(["a", NASTY])[scanner], "z": logit}
    )
    frame = frame.assign(
        p_tumour=1 / (1 + np.exp(-logit)), p_nevus=1 / (1 + np.exp(logit)), patient=np.arange(300) // 2
    )
    frame.to_csv("a.csv", sep=";", decimal=",", index=False)
    command, found = ["audit", "a.csv", "--truth", "dx", "--attributes", "scanner", "--score"], []
    for score in (["p_tumour"], ["p_*"], ["z", "--positive", "tumour", "--threshold", "0"]):
        assert main([*command, *score]) == 0
        found.append([list(row.values())[3:] for row in read_rows("results/a-audit/subgroups.csv")])
    assert found[0] == found[1] == found[2] and found[0][0][0] == "'" + NASTY
    assert float(found[0][0][5]) == pytest.approx(roc_auc_score(y[scanner == 1], logit[scanner == 1]))
    assert "the score depends on scanner" in Path("results/a-audit/report.html").read_text()
    for score, remedy in ((["z"], "--positive"), (["z", "--positive", "tumour"], "--threshold")):
        assert main([*command, *score]) == 2 and remedy in capsys.readouterr().err


@pytest.mark.parametrize("shift", [0.5, 2])
def test_the_verdict_names_a_pair_of_values_that_is_ranked_backwards(shift, capsys):
    rng = np.random.default_rng(0)
    y, scanner = rng.integers(2, size=(2, 600))
    p = 1 / (1 + np.exp(-(y + shift * scanner + rng.normal(size=600) - 1)))
    pd.DataFrame({"y": y, "scanner": scanner, "p": p}).to_csv("a.csv", index=False)
    assert main(["audit", "a.csv", "--truth", "y", "--score", "p", "--attributes", "scanner"]) == 0
    shown, worst = " ".join(capsys.readouterr().out.split()), roc_auc_score(y[y != scanner], p[y != scanner])
    assert "the score depends on scanner" in shown
    assert (f"worst pair of values scores {100 * worst:.0f}, below chance" in shown) == (shift > 1)


def test_the_trap_thins_only_the_rare_pairs_in_training(lesions):
    table = with_columns(lesions, site=lambda lesion: "ab"[lesion % 3 == 0 if lesion % 2 else lesion // 2 % 2])
    whole, trapped = (
        ImageDataModule(table, image_size=16, validate=False, nuisance="site", trap=t) for t in (None, 0.5)
    )
    counts = np.array(whole.nuisance_counts())
    assert trapped.nuisance_counts() == np.where(np.eye(2), counts, np.round(counts / 2)).tolist() != counts.tolist()
    assert (trapped.split.test == whole.split.test).all()


@pytest.mark.slow
def test_remedies_are_arms_that_the_baseline_ignores_and_verdicts_are_balanced(lesions, capsys):
    table = with_columns(lesions, site=site)
    Path("arms.yaml").write_text("arms: [{name: both, regularizer: invariance, lambda: 0.5, remedy: dro, warm_up: 1}]")
    flags = tiny_flags(table, runs=1, config="arms.yaml", remedy="offset")
    assert main(["train", *flags]) == 2 and "--nuisance" in capsys.readouterr().err
    assert main(["train", *flags, "--nuisance", "site", "--save-models"]) == 0
    assert "Verdicts rest on balanced AUROC alone" in capsys.readouterr().out
    runs = read_rows("out/runs.csv")
    audited = [row for row in read_rows("out/audit.csv") if row["attribute"] == "site"]
    assert [row["auroc_balanced"] for row in runs] == [row["auroc_balanced"] for row in audited]
    assert main(["train", *tiny_flags(table, runs=1, out="plain"), "--lambda", "0"]) == 0
    files = [*Path("out").glob("runs/*/predictions.csv"), Path("plain/runs/baseline-seed0/predictions.csv")]
    assert len({file.read_bytes() for file in files}) == 3 and len(files) == 4
    assert main(["predict", "out/runs/offset-seed0", str(lesions.parent / "0-0.png"), "--out", "p.csv"]) == 0
