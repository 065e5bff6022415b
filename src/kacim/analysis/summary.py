"""Every number and every warning that a study's report shows, computed once from its folder."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from kacim.analysis.audits import audit_runs
from kacim.analysis.cautions import list_of_runs, notes_on, warnings_on
from kacim.analysis.contrast import Contrast, contrast_arms, runs_by_arm
from kacim.analysis.controls import Controls, stored_controls
from kacim.analysis.copies import lines_on_conflicts, listed_copies
from kacim.analysis.gallery import Gallery
from kacim.audit.conclusions import Audit, Subject
from kacim.audit.figures import Control
from kacim.audit.sentences import OWN_COLUMN_NOTE, headline, warnings_on_files
from kacim.config.arms import BASELINE, Run
from kacim.config.settings import RIM, is_rim
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import percent
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord


@dataclass(frozen=True)
class Leak:
    """The warning that test images have copies on the training side, with what they are worth."""

    warning: str
    auroc_lost: float  # without them; 1 where they leave too few images for an AUROC


@dataclass(frozen=True)
class Summary(Contrast):
    """A study's results, from which the page, the terminal's tables, the LaTeX and the other files are all made."""

    records: list[RunRecord]  # of all its runs, finished or not
    controls: dict[Run, Controls]
    audit: Audit
    gallery: Gallery
    leak: Leak | None  # if test images have copies on the training side; its warning is among the others
    file_warnings: dict[str, Control]  # that the files' size or format predicts a class; they are among the others
    missing: list[str]  # the runs that were planned and have no record
    warnings: list[str]  # what the reader should act on
    notes: list[str]  # plain facts about the data and the study

    @property
    def baseline_only(self) -> bool:
        """Whether the baseline alone has scores, so that the report is about a classifier and compares nothing."""
        return [shown.arm for shown in self.arms] == [BASELINE]

    @property
    def environments(self) -> list[dict[str, object]]:
        """The hardware and versions that the finished runs had, each once."""
        environments = {repr(record.environment): record.environment for record in self.records if record.finished}
        return list(environments.values())


def summarize(results: ResultsFolder) -> Summary:
    """Return the summary of a folder's runs as they are now. The audits that they lack are made and stored."""
    records = results.records()
    runs = [record.run for record in records if record.scored]
    contrast = contrast_arms(results.study, runs_by_arm(results, records), BASELINE, is_one_study=True)
    controls = stored_controls(results, runs)
    parts, unaudited_runs = audit_runs(results, runs)
    copies = listed_copies(results)
    notes = list(notes_on(results.study, records))
    if copies and results.study.all_settings["group_copies"]:
        notes.append(f"Images that stay on one side with their copies: {sum(map(len, copies))}. copies.csv lists them.")
    if any(is_rim(subject.attribute) for subject in parts):
        notes.append(OWN_COLUMN_NOTE)
    else:
        notes += _notes_on_the_rim(controls)
        for run, of_run in controls.items():
            if of_run.rim and of_run.rim.audit:
                parts[Subject(run.arm.name, run.seed, RIM)] = of_run.rim.audit
    audit = Audit(results.classes, parts)
    leak = _leak_in(controls, records)

    warnings = [*warnings_on(results, records), *_warnings_on_arms(contrast, runs)]
    if conflicts := lines_on_conflicts(copies):
        warnings.append(f"{conflicts[0]} copies.csv lists them.")  # a path may hold a patient's id
    of_files = next((of_run.files for of_run in controls.values() if of_run.files), {})
    file_warnings = warnings_on_files(of_files, results.classes)
    warnings[:0] = file_warnings
    if leak:
        warnings.insert(0, leak.warning)
    if audit.rim and audit.rim.is_a_concern:
        warnings.insert(0, headline(audit, audit.rim))
    if unaudited_runs:
        names = list_of_runs(unaudited_runs)
        warnings.append(f"The audit lacks runs that test other images: {names}. Give --attributes again.")
    return Summary(
        **vars(contrast),
        records=records,
        controls=controls,
        audit=audit,
        gallery=Gallery.of(results, runs, controls),
        leak=leak,
        file_warnings=file_warnings,
        missing=list(map(str, results.missing(records))),
        warnings=warnings,
        notes=notes,
    )


def is_current(summary: Summary, results: ResultsFolder) -> bool:
    """Return whether no other process has added a run or a control since the summary was made."""
    return results.records() == summary.records and stored_controls(results, results.scored_runs()) == summary.controls


def _warnings_on_arms(contrast: Contrast, runs: Sequence[Run]) -> Iterator[str]:
    paired = {Run(arm, seed) for pairs in contrast.comparisons for seed in pairs.seeds for arm in (pairs.arm, BASELINE)}
    unpaired = [run for run in runs if run not in paired]
    if paired and unpaired:
        yield f"Runs with no partner of their seed and precision are not compared: {list_of_runs(unpaired)}."
    beaten = [
        arm.arm.name for arm in contrast.arms if arm.metrics["accuracy"].mean <= contrast.majority["accuracy"].mean
    ]
    if beaten:
        yield f"No more accurate than always guessing the majority class: {short_list(beaten)}."


def _notes_on_the_rim(controls: Mapping[Run, Controls]) -> Iterator[str]:
    """Yield the plain facts about how the rim was scored, and why it was not in some runs."""
    rims = [of_run.rim for of_run in controls.values() if of_run.rim]
    for reason, count in Counter(rim.reason for rim in rims if rim.reason).items():
        in_some_runs = "" if count == len(rims) else f" in {count} of {len(rims)} runs"
        yield f"The rim was not scored{in_some_runs}: {reason}."
    if any(of_run.leaks and of_run.rim and of_run.rim.audit for of_run in controls.values()):
        yield "The rim's audit leaves out the test images that have a copy on the training side."
    if any(rim.cross_fitted for rim in rims):
        yield (
            "The runs' training sides could not be rebuilt, so the rim was scored by cross-validation on the tested "
            "images. Repeating `kacim train` fits it on each training side, and trains nothing again."
        )


def _leak_in(controls: Mapping[Run, Controls], records: Sequence[RunRecord]) -> Leak | None:
    """Return the study's leak, or None if it has none. Its AUROCs are the baseline's, or else the first arm's."""
    counts = {run: len(of_run.leaks) for run, of_run in controls.items() if of_run.leaks is not None}
    if not any(counts.values()):
        return None
    fewest, most = min(counts.values()), max(counts.values())
    count = str(most) if fewest == most else f"{fewest} to {most} in a run"

    arm = min((run.arm for run in counts), key=lambda arm: arm.order)
    aurocs = [
        (record.metrics["auroc"], controls[record.run].auroc_unleaked)
        for record in records
        if record.run.arm == arm and record.run in counts and controls[record.run].auroc_unleaked is not None
    ]
    effect = "Without them, too few images are left for an AUROC."
    auroc_lost = 1.0
    if aurocs:
        with_them, without_them = map(fmean, zip(*aurocs, strict=True))
        effect = f"The AUROC is {percent(with_them)} with them, and {percent(without_them)} without."
        auroc_lost = with_them - without_them
    remedy = "Without --no-group-copies and --split image, a new study keeps copies on one side."
    return Leak(f"Test images that have a copy on the training side: {count}. {effect} {remedy}", auroc_lost)
