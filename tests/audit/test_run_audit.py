"""`kacim.run_audit` and `kacim audit`, from a table as people save it to the figures."""

import html
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import kacim
from kacim.api.audit import ReadingWarning
from kacim.cli.main import main
from kacim.plumbing.errors import UserError
from kacim.score_tables.reading import read_score_table
from kacim.score_tables.request import AuditRequest

pytestmark = pytest.mark.filterwarnings("ignore::kacim.api.audit.ReadingWarning")
ROWS = 300


def shortcut(seed=0):
    """Predictions of two classes, whose score leans on the site."""
    rng = np.random.default_rng(seed)
    y, site = rng.integers(2, size=(2, ROWS))
    logit = 1.5 * y + 2 * site - 1.75 + rng.normal(size=ROWS)
    return pd.DataFrame({"y": y, "site": np.array(["A", "B"])[site], "p": expit(logit)})


def diagnoses(seed=0):
    """Predictions of three classes, whose score for MEL leans on the site, and the logits behind them."""
    rng = np.random.default_rng(seed)
    index = rng.integers(3, size=ROWS)
    site = rng.integers(2, size=ROWS)
    logits = 1.5 * np.eye(3)[index] + rng.normal(size=(ROWS, 3))
    logits[:, 1] += 2 * site
    frame = pd.DataFrame(softmax(logits, axis=1), columns=["BKL", "MEL", "NV"])
    return frame.assign(y=frame.columns[index], site=np.array(["A", "B"])[site]), logits


def audited(frame, **keywords):
    """The audit of a frame that has been saved as a file."""
    frame.to_csv("t.csv", index=False)
    return kacim.run_audit("t.csv", **{"truth": "y", "score": "p", "attributes": "site", **keywords})


def figures(frame, **keywords):
    return audited(frame, **keywords).summary.iloc[0]


def auroc_within(y, score, values):
    y, score, values = np.asarray(y, bool), np.asarray(score), np.asarray(values)
    return (score[y, None] > score[~y])[values[y, None] == values[~y]].mean()


def command(*flags, table="t.csv"):
    return main(["audit", table, "--truth", "y", "--attributes", "site", *flags])


# Tables that can be misread


def test_a_group_of_label_and_site_hides_no_shortcut():
    frame = shortcut()
    row = figures(frame.assign(group=2 * frame.y + (frame.site == "B")))
    assert row.finding == "depends"
    assert row.pvalue < 0.001
    assert row.kappa == figures(frame).kappa


def test_a_truth_called_lesion_is_not_the_groups():
    frame, _ = diagnoses()
    assert figures(frame.rename(columns={"y": "lesion"}), truth="lesion", score=["MEL", "NV", "BKL"]).pvalue < 0.001


def test_the_lesions_of_one_patient_are_one_group():
    rng = np.random.default_rng(1)
    patient = np.arange(600) // 10
    y = rng.integers(2, size=600)
    frame = pd.DataFrame({"y": y, "p": expit(y + 2 * rng.normal(size=60)[patient]), "patient_id": patient})
    frame = frame.assign(site=rng.choice(["A", "B", "C"], 60)[patient], lesion_id=np.arange(600))
    audit = audited(frame)
    assert "60 groups" in " ".join(audit.reading)
    assert audit.summary.pvalue[0] == figures(frame, groups="patient_id").pvalue > 0.05
    assert figures(frame, groups="lesion_id").pvalue < 0.001


def test_two_seeds_are_two_models_that_are_compared():
    frame = shortcut().rename(columns={"p": "seed0"})
    frame["seed1"] = expit(2 * frame.y - 1 + np.random.default_rng(1).normal(size=ROWS))
    audit = audited(frame, score=["seed0", "seed1"])
    first, second = (roc_auc_score(frame.y, frame[name]) for name in ("seed0", "seed1"))
    assert audit.summary.auroc.tolist() == pytest.approx([first, second])
    assert audit.comparisons.query("figure == 'auroc'").difference.tolist() == pytest.approx([second - first])


def test_logits_get_a_softmax():
    frame, logits = diagnoses()
    saved = frame[["y", "site"]].join(pd.DataFrame(logits, columns=["s_bkl", "s_mel", "s_nv"]))
    macro = roc_auc_score(frame.y, frame[["BKL", "MEL", "NV"]], multi_class="ovr")
    assert figures(saved, score="s_*").auroc == pytest.approx(macro)
    assert figures(saved, score="s_*", positive="mel").auroc == pytest.approx(
        roc_auc_score(frame.y == "MEL", frame.MEL)
    )


@pytest.mark.parametrize(
    ("classes", "scores", "keywords"),
    [
        (["benign", "malignant"], lambda p: {"p_benign": 100 - 100 * p, "p_malignant": 100 * p}, {}),
        (["benign", "malignant"], lambda p: {"p_benign": 1 - p}, {"positive": "malignant"}),
        (["non-melanoma", "melanoma"], lambda p: {"p_melanoma": p, "p_non_melanoma": 1 - p}, {}),
        ([0, 1], lambda p: {"p_0": 3 + np.log(1 - p), "p_1": 3 + np.log(p)}, {}),
    ],
    ids=["percent", "negative class", "negated name", "two logits"],
)
def test_a_probability_in_another_form_gives_its_own_figures(classes, scores, keywords):
    frame = shortcut()
    audit = audited(frame.assign(y=np.array(classes)[frame.y], **scores(frame.p)), score="p_*", **keywords)
    assert audit.summary.auroc[0] == pytest.approx(roc_auc_score(frame.y, frame.p))
    at_site = frame[frame.site == "A"]
    assert audit.subgroups.sensitivity[0] == pytest.approx((at_site.p[at_site.y == 1] > 0.5).mean())
    assert audit.subgroups.specificity[0] == pytest.approx((at_site.p[at_site.y == 0] <= 0.5).mean())


def test_thresholds_that_make_no_sense_are_refused(capsys):
    frame = shortcut()
    frame.assign(logit_0=np.log(1 - frame.p) + 3, logit_1=np.log(frame.p) + 3).to_csv("t.csv")
    assert command("--score", "logit_*", "--threshold", "0") == 2
    assert "strictly between 0 and 1" in capsys.readouterr().err
    assert command("--score", "p", "--threshold", "nan") == 2
    assert not Path("results").exists()


def test_two_positive_classes_are_one_model():
    frame, _ = diagnoses()
    summary = audited(frame, score=["MEL", "BKL"], positive=["MEL", "BKL"]).summary
    assert summary.auroc.tolist() == pytest.approx([roc_auc_score(frame.y != "NV", frame.MEL + frame.BKL)])


def test_a_good_score_that_may_be_a_confidence_gets_a_warning():
    frame = shortcut()
    with pytest.warns(ReadingWarning) as caught:
        audited(frame.assign(p=0.5 + frame.p / 2))
    assert any("confidence in the predicted class" in str(warning.message) for warning in caught)


def test_codes_are_refused_until_they_are_called_labels_or_numbers():
    frame = shortcut().assign(site=101 + np.arange(ROWS) % 12)
    with pytest.raises(UserError, match=r"--labels site.*--numbers site"):
        audited(frame)
    assert re.search("cut at their quartiles", " ".join(audited(frame, numbers="site").reading))
    assert figures(frame, labels="site").auroc_within == pytest.approx(auroc_within(frame.y, frame.p, frame.site))


def test_the_attribute_alone_scores_alike_in_any_order():
    site = np.arange(ROWS) % 2
    y = site ^ (np.random.default_rng(0).random(ROWS) < 0.1)
    frame = shortcut().assign(y=y, site=site)
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        assert figures(rows).auroc_alone == pytest.approx(roc_auc_score(y, site), abs=0.02)


@pytest.mark.parametrize("no_truth", ["unknown", None])
def test_rows_with_no_truth_can_be_skipped(no_truth):
    frame = shortcut()
    saved = frame.assign(y=frame.y.astype(object).mask(frame.index < 50, no_truth))
    with pytest.raises(UserError, match="--skip-bad"):
        audited(saved, positive=1)
    audit = audited(saved, positive=1, skip_bad=True)
    assert audit.subgroups.n.sum() == ROWS - 50
    assert audit.summary.auroc[0] == pytest.approx(roc_auc_score(frame.y[50:], frame.p[50:]))


def test_an_attribute_that_is_mostly_its_largest_number_is_tested():
    frame = shortcut()
    is_small = (frame.site == "B") & (frame.index % 3 == 0)
    assert figures(frame.assign(width=np.where(is_small, 400 + frame.index, 1024)), attributes="width").pvalue < 0.001


def test_scores_and_truth_in_two_files_are_joined(capsys):
    frame, _ = diagnoses()
    frame["image"] = [f"i{row}.jpg" for row in range(ROWS)]
    frame[["image", "MEL"]].to_csv("t.csv", index=False)
    frame[["image", "y", "site"]][::-1].to_csv("truth.csv", index=False)
    assert command("--score", "MEL", "--metadata", "truth.csv") == 0
    assert "truth.csv gives y, site" in capsys.readouterr().out
    assert pd.read_csv("results/t-audit/audit.csv").auroc[0] == pytest.approx(
        roc_auc_score(frame.y == "MEL", frame.MEL)
    )


def test_a_class_with_no_rows_is_left_out():
    frame, _ = diagnoses()
    frame[["BKL", "MEL", "NV"]] *= 0.9
    audit = audited(frame.assign(DF=0.1), score=["BKL", "MEL", "NV", "DF"])
    expected = np.mean([roc_auc_score(frame.y == name, frame[name]) for name in ("BKL", "MEL", "NV")])
    assert audit.summary.auroc[0] == pytest.approx(expected)
    assert audit.subgroups.filter(regex="^n_").columns.tolist() == ["n_BKL", "n_MEL", "n_NV"]


def test_true_and_false_are_one_and_zero():
    frame = shortcut()
    assert figures(frame.assign(p=frame.p > 0.5)).auroc == pytest.approx(roc_auc_score(frame.y, frame.p > 0.5))


def test_a_column_may_be_there_twice_if_it_is_equal():
    frame = shortcut()
    assert figures(frame[["y", "site", "p", "p"]]).auroc == pytest.approx(roc_auc_score(frame.y, frame.p))
    with pytest.raises(UserError, match="several columns"):
        audited(pd.concat([frame, 1 - frame.p], axis=1))


# One model, saved in many ways


def saved_in_some_way(rng, truth, probabilities, site, patient):
    """Return a file with one model's predictions, and a request for it. Its classes are in the order of their names."""
    rows, class_count = probabilities.shape
    names = [["0", "1", "2"], ["benign", "malignant", "other lesion"], ["Class-A", "Class-B", "Class-C"]][
        rng.integers(3)
    ]
    respellings = [str, str.upper, " {} ".format, "{}.0".format if names[0] == "0" else str.title]
    columns = {"Truth": [respellings[rng.integers(4)](names[index]) for index in truth], "site": site}
    columns[rng.choice(["patient", "patient_id", "Lesion ID"])] = [f"{number:04}" for number in patient]

    log_probabilities = np.log(probabilities)
    logits = log_probabilities + rng.normal(3, 2, size=(rows, 1))
    values = [probabilities, 100 * probabilities, log_probabilities, logits][rng.integers(4)]
    pattern = rng.choice(["p_{}", "prob{}", "{}", "{} score", "P({})", "resnet50.{}", "logit[{}]", "seed{}"])
    score_columns = [pattern.format(name.replace(" ", "_")) for name in names[:class_count]]
    if rng.random() < 0.15:  # they count from 1, and so say nothing sure
        score_columns = [pattern.format(index + 1) for index in range(class_count)]
    columns.update(zip(score_columns, values.T, strict=True))

    extras = {"group": truth + 3 * (site == "A"), "fold": patient % 5, "image": np.arange(rows), "note": "a, b"}
    columns.update({name: cells for name, cells in extras.items() if rng.random() < 0.5})
    frame = pd.DataFrame(columns).sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    separator, decimal = [(",", "."), (";", ","), ("\t", ".")][rng.integers(3)]
    frame.to_csv("saved.csv", sep=separator, decimal=decimal, index=rng.random() < 0.5)
    keywords = {"truth": "truth", "score": list(rng.permutation(score_columns)), "attributes": ["site"]}
    return keywords, frame.index.to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_one_model_saved_in_many_ways_gives_the_same_figures_or_a_refusal(class_count):
    rng = np.random.default_rng(class_count)
    patient = np.arange(ROWS) // 2
    site = rng.choice(["A", "B"], ROWS // 2)[patient]
    truth = rng.integers(class_count, size=ROWS)
    logits = 1.5 * np.eye(class_count)[truth] + rng.normal(size=(ROWS, class_count))
    logits[:, 1] += site == "A"
    probabilities = softmax(logits, axis=1)
    plain = pd.DataFrame(probabilities).assign(y=truth, site=site, patient=patient)
    expected = kacim.run_audit(plain, truth="y", score=range(class_count), attributes="site").summary
    assert expected.auroc_within[0] > 0.7

    refusals = 0
    for way in range(60):
        keywords, order = saved_in_some_way(rng, truth, probabilities, site, patient)
        try:
            table = read_score_table(Path("saved.csv"), AuditRequest(**keywords))
        except UserError:
            refusals += 1
            continue
        (predictions,) = table.models.values()
        scores = predictions.scores
        assert scores[:, -1] == pytest.approx(probabilities[order, -1]), keywords
        assert predictions.predicted.tolist() == probabilities[order].argmax(1).tolist()
        assert predictions.truth.tolist() == truth[order].tolist()
        assert pd.factorize(predictions.group_indices)[0].tolist() == pd.factorize(patient[order])[0].tolist()
        if way % 10 == 0:  # the whole audit is slower than the reading
            pd.testing.assert_frame_equal(kacim.run_audit("saved.csv", **keywords).summary, expected, atol=1e-4)
    assert refusals < 20


# Python, and the folder


def test_python_writes_nothing_unless_asked_and_gives_the_files_as_frames():
    frame = shortcut().set_index("site")
    with warnings.catch_warnings(action="error", category=ReadingWarning):
        audit = kacim.run_audit(frame, truth="y", score="p", attributes="site")
    assert audit.path is None
    assert not list(Path().iterdir())
    assert audit.comparisons.empty
    assert "The truth is y" in repr(audit)

    written = kacim.run_audit(frame, truth="y", score="p", attributes="site", out="out")
    for name, table in {"audit.csv": audit.summary, "subgroups.csv": audit.subgroups}.items():
        pd.testing.assert_frame_equal(pd.read_csv(written.path / name), table, check_dtype=False)


def test_a_notebook_gets_the_page_in_a_frame_of_its_own():
    frame = shortcut().rename(columns={"site": '"><style>'})
    shown = kacim.run_audit(frame, truth="y", score="p", attributes='"><style>')._repr_html_()
    (page,) = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', shown).groups()
    assert "The truth is y" in html.unescape(page)
    assert '"><style>' not in html.unescape(page)


def test_python_refuses_values_in_place_of_names():
    frame = shortcut()
    with pytest.raises(ValueError, match="takes names"):
        kacim.run_audit(frame, truth=frame.y, score="p", attributes="site")
    with pytest.raises(ValueError, match="DataFrame or the path"):
        kacim.run_audit(frame.to_numpy(), truth="y", score="p", attributes="site")


@pytest.mark.slow
def test_tables_of_one_name_do_not_replace_each_others_audits():
    for seed, folder in enumerate(["m1", "m2"]):
        Path(folder).mkdir()
        shortcut(seed).to_csv(f"{folder}/predictions.csv")
    for table in ("m1/predictions.csv", "m2/predictions.csv", str(Path("m1/predictions.csv").resolve())):
        assert command("--score", "p", table=table) == 0
    aurocs = {folder.name: pd.read_csv(folder / "audit.csv").auroc[0] for folder in Path("results").iterdir()}
    assert aurocs == {
        "predictions-audit": pytest.approx(roc_auc_score(shortcut(0).y, shortcut(0).p)),
        "m2-predictions-audit": pytest.approx(roc_auc_score(shortcut(1).y, shortcut(1).p)),
    }


def test_a_studys_folder_is_not_written_to(capsys):
    shortcut().to_csv("t.csv")
    Path("out").mkdir()
    Path("out/study.json").write_text("{}")
    assert command("--score", "p", "--out", "out") == 2
    assert "holds a study" in capsys.readouterr().err
