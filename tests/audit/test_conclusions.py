"""Three findings and never a false all-clear, for one table and over a study's runs; and the page that says so."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import read_rows, tiny_flags, with_columns

from kacim.analysis.audits import ATTRIBUTES
from kacim.api.audit import AuditResults
from kacim.audit.auditing import audit_models
from kacim.audit.conclusions import Audit, Finding, Subject
from kacim.audit.figures import AttributeAudit, Figures
from kacim.audit.independence import conditional_test
from kacim.audit.sentences import verdicts
from kacim.cli.main import main
from kacim.plumbing import checksums
from kacim.plumbing.notes import Notes
from kacim.report.audit_grids import finding_grids
from kacim.report.audit_page import audit_html, write_audit
from kacim.results.outputs import AUDIT, OutputFolder
from kacim.scoring.predictions import Predictions
from kacim.tables.attributes import Attribute

ROWS = np.arange(240)


def as_predictions(truth, logits, groups):
    scores = 1 / (1 + np.exp(-logits))
    return Predictions(truth, np.column_stack([1 - scores, scores]), classes=["no", "yes"], groups=list(groups))


def shortcut_audit(truth, site, groups, seed=0):
    """Return the audit of a model whose score is mostly the site."""
    noise = np.random.default_rng(seed).normal(size=len(truth))
    predictions = as_predictions(truth, truth + 6 * site + noise - 3, groups)
    return audit_models({"model": predictions}, {"site": Attribute(site, ["a", "b", "c"])})


@pytest.mark.parametrize(
    ("truth", "site", "groups", "reason"),
    [
        (ROWS % 2, 0 * ROWS, ROWS, "the images have only one value"),
        (0 * ROWS, ROWS % 2, ROWS, "only one class"),
        (ROWS % 2, ROWS % 2, ROWS, "none of its values has two classes"),
        (ROWS % 2, ROWS // 120, 0 * ROWS, "a single group"),
        (ROWS % 2, ROWS // 120, ROWS // 60, "4 groups are too few"),
        (ROWS // 120, ROWS // 40 % 2, ROWS // 40, "too few"),  # six groups, but three of each class
        (ROWS // 120, 1 * (ROWS % 120 < 24), np.minimum(ROWS // 24, 5), "too few"),
    ],
)
def test_what_can_not_be_tested_has_its_reason_and_no_p_value(truth, site, groups, reason):
    audit = shortcut_audit(truth, site, groups)
    (verdict,) = verdicts(audit)
    (result,) = audit.parts.values()
    assert result.figures.pvalue is None and result.figures.kappa is None
    assert "site could not be tested" in verdict and reason in verdict


@pytest.mark.parametrize("patients", [8, 12, 20])
@pytest.mark.parametrize("mixed_labels", [False, True])
def test_a_strong_shortcut_in_few_patients_is_never_cleared(patients, mixed_labels):
    groups = ROWS % patients
    truth = ROWS // patients % 2 if mixed_labels else groups // 2 % 2
    assert shortcut_audit(truth, groups % 2, groups).conclusions[0].finding != Finding.NOT_FOUND


def test_an_attribute_that_the_label_fixes_can_not_be_tested():
    scores = np.random.default_rng(0).random((240, 3))
    result = conditional_test(Predictions(ROWS % 3, scores, groups=ROWS), ROWS % 3 // 2, are_labels=True)
    assert result.pvalue is None and "each class have only one value" in result.reason


def test_the_test_takes_several_columns_and_leaves_out_missing_numbers():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(240, 3))
    predictions = as_predictions(ROWS % 2, 2 * values[:, 2] + generator.normal(size=240), ROWS)
    values[:20, 0] = np.nan
    result = conditional_test(predictions, values, are_labels=False)
    assert result.pvalue < 0.01 and "leaves out" in result.caveats[0]


@pytest.mark.parametrize(
    ("pvalues", "finding", "words"),
    [
        ([0.04, 0.04, 0.5], Finding.DEPENDS, "flagged in 2 of 3 runs"),
        ([1e-6, 0.3, 0.5, 0.9], Finding.DEPENDS, "flagged in 1 of 4 runs"),
        ([0.04, 0.3, 0.5, 0.9], Finding.NOT_FOUND, "by a weak dependence"),
        ([0.3, 0.5, None], Finding.NOT_FOUND, "no test in 1 of 3 runs: why"),
        ([0.5, None], Finding.UNTESTED, "could not be tested in 1 of 2 runs: why"),
        ([0.001, None, None], Finding.DEPENDS, "no test in 2 of 3 runs"),
        ([None, None], Finding.UNTESTED, "could not be tested: why"),
    ],
)
def test_the_finding_over_a_studys_runs(pvalues, finding, words):
    parts = {}
    for seed, pvalue in enumerate(pvalues):
        figures = Figures(auroc_alone=0.8, kappa=0.8, pvalue=pvalue)
        parts[Subject("baseline", seed, "site")] = AttributeAudit(figures, [], [], False, None if pvalue else "why", [])
    audit = Audit(["no", "yes"], parts)
    assert audit.conclusions[0].finding == finding
    assert words in verdicts(audit)[0]


@pytest.mark.slow
def test_the_page_ranks_names_the_largest_finding_and_gives_its_files_as_frames():
    generator = np.random.default_rng(0)
    truth, sex = generator.integers(2, size=(2, 600))
    site = np.where(generator.random(600) < 0.9, truth, 1 - truth)
    noise = generator.normal(size=600)
    models = {
        "fair": as_predictions(truth, truth + noise, range(600)),
        "<leaning>": as_predictions(truth, truth + 3 * site + noise, range(600)),
    }
    attributes = {"sex": Attribute(sex, ["f", "m"]), "clinic": Attribute(site, ["=a", "b"])}
    reading, warnings = ["How it was read."], ["What to beware of."]
    audit = audit_models(models, attributes)
    page = AuditResults(audit, "a.csv", Notes(reading, warnings), path=None)

    assert [row[:3] for row in finding_grids(audit)[0].rows[:2]] == [
        ["clinic", "<leaning>", "depends"],
        ["clinic", "fair", "not found"],
    ]
    largest = page.summary.set_index(["arm", "attribute"]).loc["<leaning>", "clinic"]
    sentence = (
        f"For <leaning>, the AUROC is {100 * largest.auroc:.0f} over all images, "
        f"but {100 * largest.auroc_within:.0f} among images with the same clinic."
    )
    text = audit_html(audit, "a.csv", page.notes)
    places = [text.index(html.escape(part)) for part in (*reading, *warnings, sentence)] + [text.index("<img")]
    assert places == sorted(places) and "<leaning>" not in text and "rests on a few images" in text
    assert not list(Path().iterdir())

    write_audit(OutputFolder(Path("out"), AUDIT), audit, "a.csv", page.notes)
    assert all(list(Path("out").glob(pattern)) for pattern in set(AUDIT.derived) - {"audit_classes.csv"})
    pd.testing.assert_frame_equal(page.summary, pd.read_csv("out/audit.csv"))
    pd.testing.assert_frame_equal(page.comparisons, pd.read_csv("out/comparisons.csv"))
    assert read_rows("out/subgroups.csv")[2]["value"] == "'" + page.subgroups.value[2] == "'=a"


@pytest.mark.slow
def test_a_study_that_an_earlier_version_audited_is_audited_again(lesions, capsys):
    table = with_columns(lesions, site=lambda lesion: "ab"[lesion // 3 % 2])
    assert main(["train", *tiny_flags(table, runs=1), "--lambda", "0", "--attributes", "site"]) == 0
    expected = Path("out/audit.csv").read_text()
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "regulariser help" not in page and page.index("The classifier has an AUROC") < page.index("Details</a>")

    # The first version stored no version and no labels. Its audits here are spoilt, so that their use would show.
    for file, key in ((Path("out/runs/baseline-seed0/audit.json"), "version"), (Path("out", ATTRIBUTES), "labels")):
        content = checksums.read_checked_json(file)
        del content[key]
        checksums.write_checked_json(file, json.loads(json.dumps(content).replace('"auroc_alone"', '"spoilt"')))
    assert main(["report", "out"]) == 0
    assert Path("out/audit.csv").read_text() == expected
