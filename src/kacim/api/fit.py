"""From labelled images to a folder with one calibrated model, its card and its report."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kacim.analysis.summary import Summary, summarize
from kacim.config.arms import Run
from kacim.config.loading import load_fit_settings
from kacim.inference.calibrate import Sample, as_decided_by, fitted_card
from kacim.inference.calibration import Goal
from kacim.inference.model import SavedModel, load_model
from kacim.inference.predict import fixed_columns
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, require_extra
from kacim.plumbing.progress import say
from kacim.report.build import report_html
from kacim.report.handover import Handover
from kacim.results.folder import MODEL_FILE, ResultsFolder
from kacim.results.outputs import FITTED_MODEL, OutputFolder, require_writable
from kacim.scoring.predictions import Predictions
from kacim.study.fitting import plan_fit
from kacim.study.runner import run_study
from kacim.tables.writing import csv_text, shortest_floats
from kacim.training.card_text import decision_sentences
from kacim.training.cluster import process_group, require_one_job
from kacim.training.hardware import Hardware
from kacim.training.model_file import ModelCard, Origin, file_bytes, read_weights, stored_card_text

_CARD_FILE = "README.md"


class Fitted(NamedTuple):
    """What a fit has made."""

    model: SavedModel
    summary: Summary  # of the study that gave the score
    handover: Handover


def fit(
    source: Any,
    out: str | Path,
    *,
    config: str | Path | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    **settings: Any,
) -> SavedModel:
    """Train, score and calibrate one model, as `kacim fit` does, and return what `load_model` gives for it.

    This is research software, not a medical device.

    Args:
        source: The labelled images: a folder, an archive, a table or a DataFrame.
        out: The folder that gets the model, its card and its report. A stopped fit goes on in it.
        config: A YAML file or a preset, such as "tuned", which `settings` override.
        sensitivity: The share of positive images that the model's threshold is to find, such as 0.95.
        specificity: The share of negative images that it is to clear, in place of `sensitivity`.
        **settings: The other flags of `kacim fit`, such as `encoder` and `attributes`. For λ, `lam`.

    Raises:
        ValueError: A mistake in the settings or the data. The message has the remedy.
    """
    fitted = run_fit(source, Path(out).expanduser(), config, Goal.of(sensitivity, specificity), settings)
    if fitted is None:
        raise UserError("Only the first rank gets the model. Under a launcher, use the command `kacim fit`.")
    return fitted.model


def run_fit(
    source: Any, out: Path, config: str | Path | None, goal: Goal | None, overrides: dict[str, Any]
) -> Fitted | None:
    """Do the runs that `out` lacks, and write its files. Of a launcher's ranks, all but the first get None."""
    settings = load_fit_settings(source, config, **overrides)
    require_one_job(settings, shard=None)
    hardware = Hardware.choose(settings)
    require_writable(out, FITTED_MODEL)
    _require_unedited_card(out)
    plan = plan_fit(settings, goal, out)
    fold_runs = [Run(plan.arm, plan.folds.seed + fold) for fold in range(plan.folds.runs or 0)]
    final_run = Run(plan.arm, plan.final.seed)

    with process_group(hardware.cluster, hardware.accelerator):
        # The study that gives the score also has the baseline, which its report compares with any regulariser.
        folds = run_study(plan.folds, with_baseline=not plan.has_test_side)
        final = run_study(plan.final, with_baseline=plan.has_test_side)
    if not hardware.is_global_zero:
        return None
    for run in fold_runs:
        _require_finished(folds, run)
    _require_finished(final, final_run)
    held_out = [folds.predictions(run) for run in fold_runs]
    test = final.predictions(final_run) if plan.has_test_side else None

    scoring_study = final if plan.has_test_side else folds
    summary = summarize(scoring_study)
    handover = Handover.of(summary, plan.arm)
    weights, stored_card = read_weights(final.path / final_run.folder / MODEL_FILE)
    card = ModelCard(**stored_card or {})
    card = replace(card, origin=card.origin | Origin(score=handover.score, doubts=handover.doubts))
    card = fitted_card(card, Sample.of("images that were held out in turn", _joined(held_out)), goal, test)
    handover = handover.with_sentences(decision_sentences(card))

    folder = OutputFolder(out, FITTED_MODEL)
    # A stop must not leave two models' files side by side. The model goes last, as it shows the card to be unedited.
    for name in reversed(FITTED_MODEL.derived):
        folder.remove(name)
    atomic.write_bytes(folder.claim(MODEL_FILE), file_bytes(weights, card))
    model = load_model(out)
    folder.write(_CARD_FILE, model.card_text)
    folder.write("predictions.csv", _predictions_csv(held_out, test, card))
    folder.write("report.html", report_html(scoring_study, summary, handover.opening))
    _export(model, folder)
    return Fitted(model, summary, handover)


def _require_unedited_card(out: Path) -> None:
    """Refuse to replace a card that is no longer the one inside its model, since the user has written in it."""
    card = out / _CARD_FILE
    if card.exists() and card.read_text("utf-8", errors="replace") != stored_card_text(out / MODEL_FILE):
        raise UserError(f"{card} is not as kacim wrote it, and would be replaced. Move it away, or give another --out.")


def _require_finished(results: ResultsFolder, run: Run) -> None:
    record = results.record(run)
    if record is None or not record.finished:
        status = record.status if record else "is missing"
        raise UserError(f"No model is written, because {run} in {results.path} {status}. Try a lower --lr.")


def _joined(folds: list[Predictions]) -> Predictions:
    """Return the predictions of all folds as one."""
    truth = np.concatenate([fold.truth for fold in folds])
    scores = np.concatenate([fold.scores for fold in folds])
    return Predictions(truth, scores, groups=[group for fold in folds for group in fold.groups])


def _predictions_csv(folds: list[Predictions], test: Predictions | None, card: ModelCard) -> str:
    """Return a row for each image, as a network that did not train on it scores it with the card's calibration."""
    parts = {f"fold {number}": fold for number, fold in enumerate(folds, start=1)}
    if test:
        parts["test"] = test
    rows = []
    for held_out_in, predictions in parts.items():
        decided = as_decided_by(card, predictions)
        for row, path in enumerate(decided.ids):
            label = card.classes[decided.predicted[row]]
            truth = card.classes[decided.truth[row]]
            rows.append([path, label, *shortest_floats(decided.scores[row]), truth, decided.groups[row], held_out_in])
    header = [*fixed_columns(card.classes), "truth", "group", "held_out_in"]
    return csv_text(header, sorted(rows))


def _export(model: SavedModel, folder: OutputFolder) -> None:
    """Write the ONNX file if that can be done, and otherwise say why not."""
    try:
        require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    except UserError as refusal:
        say(f"No ONNX file is written. {refusal} Then repeat this command.")
        return
    from kacim.inference.export import checked_onnx

    try:
        content, _ = checked_onnx(model)
    except UserError as refusal:
        say(str(refusal), "yellow")
        return
    atomic.write_bytes(folder.claim("model.onnx"), content)
