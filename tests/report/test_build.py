import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import class_folders, read_rows, tiny_settings
from sklearn import metrics

from kacim.analysis.summary import summarize
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.report.build import build_report
from kacim.study.runner import run_study


@pytest.mark.slow
def test_the_numbers_follow_from_the_saved_predictions(lesions):
    results = run_study(tiny_settings(lesions, runs=3))
    summary = build_report(results)
    aurocs, matrices = [], []
    for row in read_rows("out/runs.csv"):
        saved = read_rows(f"out/{row['folder']}/predictions.csv")
        truth = [image["truth"] == "malignant" for image in saved]
        score = np.array([float(image["p_malignant"]) for image in saved])
        aurocs.append(metrics.roc_auc_score(truth, score))
        matrices.append(metrics.confusion_matrix(truth, score > 0.5, normalize="true"))
        assert float(row["auroc"]) == pytest.approx(aurocs[-1])
        assert (row["status"], int(row["n_test"])) == ("finished", len(saved))
    np.testing.assert_allclose(summary.arms[1].confusion.mean, np.mean(matrices[1::2], 0))
    assert summary.comparisons[0].metrics["auroc"].mean == pytest.approx(np.mean(aurocs[1::2]) - np.mean(aurocs[::2]))
    assert summary.majority["accuracy"].mean == pytest.approx(2 / 3, abs=0.04)
    assert results.evaluation(results.records()[0].run).rocs[1].mean() == pytest.approx(aurocs[0], abs=0.01)

    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "No verdict on" in page and "too few steps" in page
    sources = [source[:10] for source in re.findall(r'(?:src|href)="([^"#][^"]*)', page)]
    assert set(sources) == {"data:image", "images.htm"} and sources.count("data:image") == 6
    assert len(list(Path("out/figures").iterdir())) == 16

    shutil.rmtree("out/runs/kacim-0.1-seed1")
    summary = build_report(results)
    assert summary.missing == ["kacim-0.1, seed 1"] and summary.arms[0].seeds == [0, 2]


@pytest.mark.slow
def test_users_names_stay_text(tmp_path):
    names = ["<script>x", "=1+1", r"$\bad{_%&"]
    build_report(run_study(tiny_settings(class_folders(tmp_path / "set", dict.fromkeys(names, 6)), runs=1)))
    page, latex = (Path("out", name).read_text(encoding="utf-8") for name in ("report.html", "tables.tex"))
    assert "<script>" not in page and "&lt;script&gt;x" in page
    assert r"\$\textbackslash{}bad\{\_\%\&" in latex
    assert sorted(json.loads(Path("out/summary.json").read_bytes())["data"]["classes"]) == sorted(names)
    rows = read_rows("out/runs/baseline-seed0/predictions.csv")
    assert {row["truth"] for row in rows} == {"<script>x", "'=1+1", r"$\bad{_%&"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.slow
def test_the_gallery_has_the_worst_mistakes_and_can_be_left_out(lesions):
    results = run_study(tiny_settings(lesions, image_size=12))
    rows = [row for seed in (0, 1) for row in read_rows(f"out/runs/baseline-seed{seed}/predictions.csv")]
    rows.sort(key=lambda row: float(row["p_" + row["truth"]]))
    shown = summarize(results).gallery.mistakes
    assert [each.path for each in shown.values()] == list(dict.fromkeys(row["path"] for row in rows))[:12]
    for (_, file), mistake in shown.items():
        np.testing.assert_array_equal(Image.open(file), Image.open(lesions.parent / mistake.path))
    assert main(["report", "out"]) == 0 and Path("out/figures/mistakes.png").exists()
    assert main(["report", "out", "--no-gallery"]) == 0 and not list(Path("out").glob("*/mistake*"))
    assert "confident mistakes" not in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_bare_demo_does_not_warn_of_its_own_defaults():
    def warnings(**settings):
        results = run_study(load_settings(encoder="test_resnet", weights="none", runs=1, lambdas=0, **settings))
        return " ".join(summarize(results).warnings)

    assert "too few steps" not in warnings() and "too few steps" in warnings(epochs=1)
