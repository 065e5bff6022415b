"""How a table of predictions is read. Nothing here runs the audit itself, so no test needs torch."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from kacim.cli.parser import build_parser
from kacim.plumbing.errors import UserError
from kacim.score_tables.reading import read_score_table
from kacim.score_tables.request import AuditRequest

ROWS = 240
RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=ROWS)
LOGIT = 2 * Y - 1 + RNG.normal(size=ROWS)
P = expit(LOGIT)
OTHER_LOGIT = 2 * Y - 1 + RNG.normal(size=ROWS)
OTHER_P = expit(OTHER_LOGIT)
WORDS = np.array(["benign", "malignant"])[Y]
SITE = RNG.choice(["A", "B", "C"], ROWS)

DX_INDEX = RNG.integers(3, size=ROWS)
DX = np.array(["bkl", "mel", "nv"])[DX_INDEX]
DX_LOGITS = 1.5 * np.eye(3)[DX_INDEX] + RNG.normal(size=(ROWS, 3))
DX_P = softmax(DX_LOGITS, axis=1)
IMAGES = [f"i{row:03}" for row in range(ROWS)]


def read(scores, y=Y, others=None, **flags):
    frame = pd.DataFrame({"y": y, "site": SITE, **scores, **(others or {})})
    request = AuditRequest(**{"truth": "y", "score": list(scores), "attributes": ["site"], **flags})
    return read_score_table(frame, request)


def per_class(values, pattern="p_{}", names=("bkl", "mel", "nv")):
    return {pattern.format(name): values[:, index] for index, name in enumerate(names)}


def only_score(table):
    (predictions,) = table.models.values()
    return predictions.scores[:, 1]


def first_model(table):
    return next(iter(table.models.values()))


def said(table):
    return " ".join(table.notes.facts)


def warned(table):
    return " ".join(table.notes.warnings)


def require_real_flags(message):
    """Each flag that a message names is one of `kacim audit`."""
    for flag in re.findall(r"--[a-z][a-z-]+", message):
        value = [] if flag == "--skip-bad" else ["." if flag == "--decimal" else "1"]
        command = ["audit", "t.csv", "--truth", "y", "--score", "p", "--attributes", "site", flag, *value]
        assert build_parser().parse_known_args(command)[1] == []


# One model, however it is saved


@pytest.mark.parametrize(
    ("scores", "y", "flags"),
    [
        ({"p": P}, Y, {}),
        ({"p_benign": 100 - 100 * P, "p_malignant": 100 * P}, WORDS, {}),
        ({"Benign %": [f"{100 - 100 * p}%" for p in P], "Malignant %": [f"{100 * p}%" for p in P]}, WORDS, {}),
        ({"logit_0": -LOGIT / 2, "logit_1": LOGIT / 2}, Y, {}),
        ({"fc0": 20 + 0 * LOGIT, "fc1": 20 + LOGIT}, Y, {}),
        ({"prob_1.0": P, "prob_0.0": 1 - P}, Y.astype(float), {}),
        ({"p_-1": 1 - P, "p_1": P}, 2 * Y - 1, {}),
        ({"benignLogProb": np.log(1 - P), "malignantLogProb": np.log(P)}, WORDS, {}),
        ({"benign": np.log10(1 - P), "malignant": np.log10(P)}, WORDS, {}),
        ({"P(benign)": 1 - P, "malignant score": P}, WORDS, {}),
        ({"p_melanoma": P, "p_non_melanoma": 1 - P}, np.array(["non-melanoma", "melanoma"])[Y], {}),
        ({"z_not_mel": 0 * LOGIT, "z_mel": LOGIT}, np.array(["nv", "mel"])[Y], {}),
        ({"p_mel": P, "p_other": 1 - P}, np.array(["nv", "mel"])[Y], {}),
        ({"p_benign": 1 - P, "p_cancer": P}, WORDS, {}),
        ({"p_benign": 1 - P}, WORDS, {"positive": ["malignant"]}),
        ({"benign_prob": 1 - P}, WORDS, {"positive": ["malignant"]}),
        ({"p_not_benign": P}, WORDS, {}),
        ({"p_not_malignant": 1 - P}, WORDS, {}),
        ({"tumour_vs_normal": P}, np.array(["normal", "tumour"])[Y], {}),
        ({"distance_to_normal": P}, np.array(["normal", "abnormal"])[Y], {"positive": ["abnormal"]}),
        ({"p_no_crop": P}, np.array(["no", "yes"])[Y], {}),
        ({"seed0": P}, Y, {}),
        ({"model_0": -LOGIT / 2, "model_1": LOGIT / 2}, Y, {}),
        ({"n_pred": P}, np.array(["N", "P"])[Y], {"positive": ["P"]}),
        ({"P Benign": 1 - P, "P Malignant": P}, WORDS, {"score": ["p_*"]}),
        ({"p": [str(p).replace("0.", "０．") for p in P]}, Y, {}),
    ],
)
def test_two_classes_give_the_probability_of_the_positive_one(scores, y, flags):
    table = read(scores, y, **flags)
    assert only_score(table) == pytest.approx(P, abs=1e-9)
    assert first_model(table).truth.tolist() == Y.tolist()
    assert table.notes.warnings == []


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (DX_P, "probabilities"),
        (100 * DX_P, "percentages"),
        (np.log(DX_P), "log-probabilities"),
        (-np.log(DX_P), "negative log-probabilities"),
        (DX_LOGITS, "logits"),
    ],
)
def test_many_classes_give_probabilities_on_every_scale(values, kind):
    table = read(per_class(values), DX)
    assert table.models["model"].scores == pytest.approx(DX_P)
    assert f"are its {kind}" in said(table)
    assert only_score(read(per_class(values), DX, positive=["mel", "bkl"])) == pytest.approx(1 - DX_P[:, 2])


def test_rounded_probabilities_and_votes_are_no_logits():
    assert read(per_class(DX_P.round(1)), DX).models["model"].scores == pytest.approx(DX_P.round(1))
    assert read(per_class((100 * DX_P).round()), DX).models["model"].scores == pytest.approx(DX_P.round(2))
    votes = np.array([RNG.multinomial(500, row) for row in DX_P])
    assert read(per_class(votes), DX).models["model"].scores == pytest.approx(votes / 500)


def test_a_log_probability_may_be_minus_infinity():
    probabilities = np.vstack([[0, 1, 0], DX_P[1:]])
    with np.errstate(divide="ignore"):
        assert read(per_class(np.log(probabilities)), DX).models["model"].scores == pytest.approx(probabilities)


def test_a_class_that_is_never_predicted_may_be_minus_infinity_throughout():
    table = read(per_class(np.log(DX_P)) | {"p_df": -np.inf}, DX)
    assert table.models["model"].scores == pytest.approx(DX_P)


def test_one_faulty_row_does_not_turn_percentages_into_logits():
    table = read(per_class(np.vstack([[0, 0, 0], 100 * DX_P[1:]])), DX)
    assert table.models["model"].scores[1:] == pytest.approx(DX_P[1:])
    assert "In 1 of 240 rows" in warned(table)


def test_a_sigmoid_for_each_class_is_used_as_it_is():
    table = read(per_class(expit(DX_LOGITS)), DX)
    assert table.models["model"].scores == pytest.approx(expit(DX_LOGITS))
    assert "do not sum to 1" in warned(table)


def test_classes_are_found_in_names_whatever_separates_their_words():
    truth = np.array(["Basal cell", "melanoma", "squamous-cell"])[DX_INDEX]
    scores = per_class(DX_P, names=["basal_cell", "Melanoma", "SquamousCell"])
    assert read(scores, truth).models["model"].scores == pytest.approx(DX_P)


def test_a_class_with_no_rows_counts_in_the_softmax_and_is_named():
    logits = np.column_stack([DX_LOGITS, RNG.normal(size=ROWS)])
    scores = per_class(logits, names=["bkl", "mel", "nv", "acral_mel"])
    table = read(scores, DX)
    assert first_model(table).classes == ["bkl", "mel", "nv"]
    assert table.models["model"].scores == pytest.approx(softmax(logits, axis=1)[:, :3])
    assert "No row has the class of p_acral_mel" in warned(table)
    table = read(scores, DX, positive=["mel", "acral mel"])
    assert only_score(table) == pytest.approx(softmax(logits, axis=1)[:, [1, 3]].sum(1))


@pytest.mark.parametrize(
    "decisions", [P > 0.5, np.where(P > 0.5, "Yes", "No"), np.where(P > 0.5, "malignant", "benign")]
)
def test_decisions_count_as_one_and_zero(decisions):
    assert only_score(read({"pred": decisions}, WORDS)).tolist() == (P > 0.5).tolist()


# Several models


@pytest.mark.parametrize("names", [("seed0", "seed1"), ("p0", "p1"), ("a_malignant", "b_malignant")])
def test_columns_that_do_not_sum_to_one_are_separate_models(names):
    table = read(dict(zip(names, [P, OTHER_P], strict=True)), WORDS if "a_malignant" in names else Y)
    assert list(table.models) == list(names)
    assert np.array([model.scores[:, 1] for model in table.models.values()]) == pytest.approx(np.array([P, OTHER_P]))


def test_the_logits_of_two_seeds_are_two_models():
    table = read({"seed0": LOGIT, "seed1": OTHER_LOGIT}, threshold=0.0)
    assert table.models["seed1"].scores[:, 1] == pytest.approx(OTHER_LOGIT)
    assert table.models["seed1"].predicted.tolist() == (OTHER_LOGIT > 0).tolist()


def test_several_models_may_each_have_a_column_for_every_class():
    table = read(per_class(DX_P, "old_p_{}") | per_class(2 * DX_LOGITS, "new_logit_{}"), DX)
    assert list(table.models) == ["old", "new"]
    assert table.models["new"].scores == pytest.approx(softmax(2 * DX_LOGITS, axis=1))
    table = read({"benign": 1 - P, "malignant": P, "resnet": OTHER_P}, WORDS)
    assert [model.scores[0, 1] for model in table.models.values()] == pytest.approx([P[0], P[0], OTHER_P[0]])


def test_a_further_column_beside_those_of_the_classes_changes_no_score():
    table = read(per_class(DX_P) | {"p_max": DX_P.max(1)}, DX)
    assert table.models["model"].scores == pytest.approx(DX_P)
    assert "p_max" in warned(table)


def test_the_columns_of_the_positive_classes_are_added_up():
    table = read({"MEL": DX_P[:, 1], "BKL": DX_P[:, 0]}, DX, positive=["mel", "bkl"])
    assert only_score(table) == pytest.approx(1 - DX_P[:, 2])
    seeds = read({"seed1": P, "seed2": OTHER_P}, Y * (1 + DX_INDEX % 2), positive=["1", "2"])
    assert list(seeds.models) == ["seed1", "seed2"]


# Refusals, and that their remedies work


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scores", "y", "flags", "remedy", "mended", "expected"),
    [
        ({"logit_0": 0 * P, "logit_1": LOGIT}, Y, {"threshold": 0.0}, "strictly between", {"threshold": None}, P),
        ({"p_0": 1 - P, "p_1": P}, Y, {"threshold": 50.0}, "strictly between", {"threshold": 0.3}, P),
        ({"p": P}, Y, {"threshold": float("nan")}, "--threshold", {"threshold": 0.5}, P),
        ({"p": LOGIT}, Y, {}, "0 for logits", {"threshold": 0.0}, LOGIT),
        ({"p": P}, np.array(["cat", "dog"])[Y], {}, "--positive", {"positive": ["dog"]}, P),
        ({"p1": 1 - P, "p2": P}, Y, {}, "--score-kind probabilities", {"score_kind": "probabilities"}, P),
        ({"out0": -LOGIT / 2, "out1": LOGIT / 2}, WORDS, {}, "--score-kind logits", {"score_kind": "logits"}, P),
        ({"model_0": 0 * P, "model_1": LOGIT}, Y, {}, "--score-kind logits", {"score_kind": "logits"}, P),
        ({"prob_0": 1 - P}, Y, {}, "--positive 0", {"positive": ["0"]}, 1 - P),
        ({"net_benign": 1 - P}, WORDS, {"positive": ["malignant"]}, "--positive benign", {"positive": []}, 1 - P),
        ({"nv": DX_P[:, 2]}, DX, {"positive": ["mel"]}, "--score-kind models", {"score_kind": "models"}, DX_P[:, 2]),
        (
            {"mel": 100 * DX_P[:, 1], "bkl": 100 * DX_P[:, 0]},
            DX,
            {"positive": ["mel", "bkl"]},
            "--score-kind percentages",
            {"score_kind": "percentages"},
            1 - DX_P[:, 2],
        ),
        (
            per_class(100 * expit(DX_LOGITS)),
            DX,
            {"positive": ["mel"]},
            "--score-kind percentages",
            {"score_kind": "percentages"},
            expit(DX_LOGITS[:, 1]),
        ),
        ({"p": [np.nan, *P[1:]]}, Y, {}, "--skip-bad", {"skip_bad": True}, P[1:]),
        ({"p": ["failed", *P[1:]]}, Y, {}, "'failed'.*--skip-bad", {"skip_bad": True}, P[1:]),
        ({"p": [np.inf, *P[1:]]}, Y, {}, "--skip-bad", {"skip_bad": True}, P[1:]),
        ({"p": P}, [None, *Y[1:]], {}, "--skip-bad", {"skip_bad": True}, P[1:]),
        ({"p": np.where(Y, "2,500", "1,250")}, Y, {"threshold": 2.0}, "--decimal", {"decimal": ","}, 1.25 + 1.25 * Y),
        ({"p": P}, Y, {"groups": ["y"]}, "--groups none", {"groups": ["none"]}, P),
    ],
)
def test_a_refusal_names_a_remedy_that_works(scores, y, flags, remedy, mended, expected):
    with pytest.raises(UserError, match=remedy) as refusal:
        read(scores, y, **flags)
    require_real_flags(str(refusal.value))
    assert only_score(read(scores, y, **flags | mended)) == pytest.approx(expected)


def test_numbered_logits_that_rise_together_need_a_flag():
    scores = {"logit_0": OTHER_LOGIT, "logit_1": LOGIT}
    with pytest.raises(UserError, match="--score-kind logits or --score-kind models"):
        read(scores)
    assert list(read(scores, score_kind="models", threshold=0.0).models) == ["logit_0", "logit_1"]
    assert only_score(read(scores, score_kind="logits")) == pytest.approx(expit(LOGIT - OTHER_LOGIT))


@pytest.mark.parametrize(
    ("scores", "y", "flags", "cause"),
    [
        ({"p": P}, np.ones(ROWS), {}, "single class"),
        ({"p": P}, Y, {"score": ["y"]}, "both --truth and --score"),
        ({"p": IMAGES}, Y, {}, "--score numbers"),
        ({"p": P}, Y, {"truth": "dx"}, "--metadata"),
        ({"p": P}, np.array(["none", "edema", "edema, mass"])[DX_INDEX], {"positive": ["edema"]}, "may include"),
        (per_class(DX_P, names="123"), DX_INDEX, {}, "none is named for '0'"),
        (per_class(DX_P, names="123"), DX_INDEX, {"positive": ["1"]}, "do not show which"),
        (per_class(DX_P), DX, {"threshold": 0.5}, "for two classes"),
        (per_class(DX_LOGITS[:, 1:], names=["mel", "nv"]), DX, {"positive": ["mel"], "threshold": 0.0}, "every class"),
        ({"p": [*P[:-1], P[:-1].sum()]}, Y, {"threshold": 0.5}, "a total"),
    ],
)
def test_bad_tables_are_refused_with_flags_that_exist(scores, y, flags, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        read(scores, y, **flags)
    require_real_flags(str(refusal.value))


def test_a_truth_of_too_many_values_points_to_its_own_flag():
    frame = pd.DataFrame({"y": np.arange(1001), "p": 0.5, "site": "A"})
    with pytest.raises(UserError, match="Check --truth"):
        read_score_table(frame, AuditRequest("y", ["p"], ["site"]))


# Warnings


@pytest.mark.parametrize(
    ("scores", "y", "flags", "warning"),
    [
        ({"p": 1 - P}, Y, {}, "far below 50"),
        (per_class(-DX_LOGITS), DX, {}, "far below 50"),
        ({"p": 0.5 + P / 2}, Y, {}, "confidence in the predicted class"),
        ({"p": 100 * P}, Y, {"threshold": 0.5}, "calls every row 1"),
        ({"p": 0 * P}, Y, {}, "the same in every row"),
        ({"mel": DX_P[:, 1]}, DX, {"positive": ["mel", "bkl"]}, "named for mel alone"),
    ],
)
def test_a_doubtful_reading_gets_a_warning(scores, y, flags, warning):
    table = read(scores, y, **flags)
    assert warning in warned(table)
    require_real_flags(warned(table) + said(table))


def test_skipping_leaves_out_unknown_truths_but_not_a_class_of_that_name():
    truth = np.array(["unknown", "mel", "nv"])[DX_INDEX]
    table = read({"mel": DX_P[:, 1]}, truth, {"image": IMAGES}, skip_bad=True)
    assert first_model(table).ids == np.flatnonzero(DX_INDEX > 0).tolist()
    assert only_score(table) == pytest.approx(DX_P[DX_INDEX > 0, 1])
    assert (
        len(read(per_class(DX_P, names=["unknown", "mel", "nv"]), truth, skip_bad=True).models["model"].truth) == ROWS
    )


# Groups and attributes

PATIENTS = np.arange(ROWS) // 4
MANY_SITES = np.arange(ROWS) % 15


@pytest.mark.parametrize(
    ("others", "flags", "count"),
    [
        ({"lesion_id": np.arange(ROWS) // 2, "Patient ID": PATIENTS}, {}, 60),
        ({"a": np.arange(ROWS) // 2, "b": (np.arange(ROWS) + 1) // 2}, {"groups": ["a", "b"]}, 1),
        ({"patient": PATIENTS}, {"groups": ["none"]}, ROWS),
        ({"group": PATIENTS}, {}, 60),
        ({"group": 2 * Y + (SITE == "A")}, {}, ROWS),
        ({"group": 2 * Y + (SITE == "A")}, {"groups": ["group"]}, 4),
        ({"group": 2 * MANY_SITES + Y, "clinic": MANY_SITES}, {"attributes": ["clinic"], "labels": ["clinic"]}, ROWS),
        ({"patient": MANY_SITES}, {}, 15),
        ({"lesion": SITE}, {"attributes": ["lesion"]}, ROWS),
        ({"lesion": Y}, {"truth": "lesion"}, ROWS),
        ({"lesion": P.round(1)}, {"score": ["lesion"]}, ROWS),
    ],
)
def test_groups_come_only_from_ids(others, flags, count):
    assert len(set(first_model(read({"p": P}, others=others, **flags)).groups)) == count


@pytest.mark.parametrize(
    ("scores", "y", "flags", "cause", "remedy"),
    [
        ({"top": np.maximum(P, 1 - P)}, Y, {}, "confidence.*--score-kind models", {"score_kind": "models"}),
        ({"top": DX_P.max(1)}, DX, {"positive": ["mel"]}, "confidence", {"score_kind": "models"}),
        ({"p": P}, Y + 1, {}, "--positive", {"positive": ["2"]}),
        ({"p_1": 1 - P, "p_2": P}, Y + 1, {}, "--positive", {"positive": ["2"]}),
        ({"p": P}, ["Unknown", *WORDS[1:]], {"positive": ["malignant"]}, "--skip-bad", {"skip_bad": True}),
        ({"p": P}, ["Unknown", *WORDS[1:]], {"positive": ["malignant"]}, "--keep", {"keep_labels": ["unknown"]}),
        ({"p": P}, ["malignent", *WORDS[1:]], {"positive": ["malignant"]}, "may mean", {"keep_labels": ["malignent"]}),
        ({"p": P}, ["True", *Y[1:]], {"positive": ["1"]}, "may mean '1'", {"positive": ["1", "true"]}),
        ({"p": P}, [-1, *Y[1:]], {"positive": ["1"]}, "--keep-labels -1", {"keep_labels": ["-1"]}),
        ({"mel": P, "bkl": P}, DX, {"positive": ["mel", "bkl"]}, "passes 1", {"score_kind": "probabilities"}),
    ],
)
def test_a_guess_is_refused_with_a_remedy_that_works(scores, y, flags, cause, remedy):
    with pytest.raises(UserError, match=cause):
        read(scores, y, **flags)
    assert len(first_model(read(scores, y, **flags | remedy)).truth) == ROWS - remedy.get("skip_bad", 0)


def test_logits_that_saturate_the_softmax_keep_their_order():
    model = first_model(read({"logit_0": -50 * LOGIT, "logit_1": 50 * LOGIT}))
    assert roc_auc_score(Y, model.scores[:, 1]) == pytest.approx(roc_auc_score(Y, LOGIT))
    assert model.predicted.tolist() == (LOGIT > 0).tolist()
    model = first_model(read(per_class(100 * DX_LOGITS), DX))
    assert model.predicted.tolist() == DX_LOGITS.argmax(1).tolist() and len(set(model.scores[:, 0])) == ROWS


def test_rows_that_share_a_study_or_an_image_are_one_group():
    assert len(set(first_model(read({"p": P}, others={"study_id": PATIENTS})).groups)) == 60
    assert len(set(first_model(read({"p": P}, others={"image": IMAGES[:120] * 2})).groups)) == 120
    assert "not taken for patients" in said(read({"p": P}, others={"study": SITE}))
    assert "only 3 groups" in warned(read({"p": P}, others={"lesion": DX}))
    assert read({"p": P}, others={"patient_age": PATIENTS, "image": IMAGES}).notes.warnings == []


def test_patterns_pass_over_the_columns_of_other_roles():
    table = read({"p": P}, others={"patient": PATIENTS}, score=["p*"], attributes=["*"], groups=["patient"])
    assert list(table.models) == ["p"]
    assert list(table.attributes) == ["site"]


# A second table


def joined(predictions, metadata, **flags):
    shuffled = pd.DataFrame(metadata).sample(frac=1, random_state=0)
    request = AuditRequest(**{"truth": "y", "score": ["p"], "attributes": ["site"], "metadata": shuffled, **flags})
    return read_score_table(pd.DataFrame(predictions), request)


@pytest.mark.parametrize(
    ("key", "second_key", "flags"),
    [
        ("image", "isic_id", {}),
        ("id_code", "id_code", {}),
        ("slice", "image_name", {"path_column": "slice"}),
        ("image", "Scan", {"path_column": "Scan"}),
        ("Image Index", "image", {}),
    ],
)
def test_a_second_table_is_joined_by_image(key, second_key, flags):
    predictions = {key: [f"test/{image}.jpg" for image in IMAGES], "p": P}
    table = joined(predictions, {second_key: IMAGES, "y": Y, "site": SITE, "patient_id": PATIENTS}, **flags)
    assert first_model(table).truth.tolist() == Y.tolist()
    assert np.array(table.attributes["site"].names)[table.attributes["site"].values].tolist() == SITE.tolist()
    assert len(set(first_model(table).groups)) == 60
    assert table.notes.warnings == []


def test_the_truth_and_its_prediction_may_have_one_name():
    table = joined({"image": IMAGES, "MEL": P}, {"image": IMAGES, "MEL": Y, "site": SITE}, truth="MEL", score=["MEL"])
    assert roc_auc_score(first_model(table).truth, only_score(table)) == roc_auc_score(Y, P)


def test_a_second_table_may_have_a_row_for_each_patient():
    metadata = {"subject": np.arange(60), "site": SITE[:60]}
    table = joined({"subject": PATIENTS, "y": Y, "p": P}, metadata, groups=["subject"])
    assert np.array(table.attributes["site"].names)[table.attributes["site"].values].tolist() == list(SITE[PATIENTS])


def test_what_a_second_table_lacks_or_contradicts_is_said():
    metadata = {"image": IMAGES[1:], "y": Y[1:], "site": SITE[1:]}
    with pytest.raises(UserError, match=r"no row for 1 of the images \(i000\).*--skip-bad"):
        joined({"image": IMAGES, "p": P}, metadata)
    assert joined({"image": IMAGES, "p": P}, metadata, skip_bad=True).models["p"].ids == list(range(1, ROWS))
    table = joined({"image": IMAGES[1:], "p": P[1:], "y": 1 - Y[1:]}, metadata)
    assert "Both tables have y, and they differ in 239 rows" in warned(table)


def test_two_keys_that_disagree_need_a_flag():
    predictions = {"id": np.arange(ROWS), "image": IMAGES, "p": P}
    metadata = {"id": np.arange(ROWS)[::-1], "image": IMAGES, "y": Y, "site": SITE}
    with pytest.raises(UserError, match="--path-column"):
        joined(predictions, metadata)
    assert joined(predictions, metadata, path_column="image").models["p"].truth.tolist() == Y.tolist()


def test_a_file_and_its_frame_are_read_alike():
    frame = pd.DataFrame({"y": WORDS, "site": SITE, "p_benign": 1 - P, "p_malignant": P})
    frame.to_csv("t.csv", sep=";", decimal=",")
    request = AuditRequest("y", ["p_*"], ["site"])
    from_file = read_score_table(Path("t.csv"), request)
    assert only_score(from_file).tolist() == P.tolist()
    assert from_file.notes.facts == read_score_table(frame, request).notes.facts
