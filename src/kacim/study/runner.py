"""Running a study: every pending run, with progress."""

import time
from datetime import timedelta
from pathlib import Path

from kacim.config import Settings
from kacim.progress import bars, say
from kacim.results import DEMO_NOTICE, ResultsFolder, Run, RunRecord
from kacim.study.plan import pending_runs, plan_runs
from kacim.training.experiment import Experiment


def run_study(settings: Settings, prepare_only: bool = False) -> ResultsFolder:
    """Do the runs that the results folder lacks. With `prepare_only`, fetch, build the cache and only plan."""
    if settings.data == "demo":
        say(DEMO_NOTICE, "yellow")
    experiment = Experiment(settings)
    runs = plan_runs(settings)
    path = Path(settings.out) if settings.out else experiment.study.default_folder
    if prepare_only or not (path / "study.json").exists():
        _ = experiment.model  # weights that can't be had must leave no folder behind
    results = ResultsFolder.join(path, experiment.study)
    pending = pending_runs(runs, results, experiment.hardware.precision)
    _say_plan(experiment, results, runs, pending)
    if not prepare_only:
        results.note_plan(runs)
        _run_in_turn(experiment, results, pending)
    return results


def _say_plan(experiment: Experiment, results: ResultsFolder, runs: list[Run], pending: list[Run]) -> None:
    settings, hardware, data = experiment.settings, experiment.hardware, experiment.study.data
    classes = ", ".join(f"{name} {count}" for name, count in data.classes.items())
    arms = ", ".join(dict.fromkeys(run.arm.name for run in runs))
    say(f"Data:     {data.name}, {data.images} images in {data.groups} groups ({classes})")
    if data.skipped:
        say(f"          {len(data.skipped)} images left out; the report lists them", "yellow")
    say(f"Model:    {experiment.encoder.name} at {settings.image_size} px, {experiment.steps()} steps a run")
    say(f"Hardware: {hardware.device_name()}, {hardware.precision}, CPU threads: {hardware.threads}")
    say(f"Plan:     seeds {runs[0].seed} to {runs[-1].seed} of {arms}")
    say(f"          {len(runs)} runs: {len(runs) - len(pending)} finished, {len(pending)} to do")
    say(f"Results:  {results.path}")


def _run_in_turn(experiment: Experiment, results: ResultsFolder, runs: list[Run]) -> None:
    started = time.monotonic()
    with bars() as display:
        whole = display.add_task("Study", total=len(runs))
        for done, run in enumerate(runs):
            part = display.add_task(str(run), total=1)

            def on_progress(share: float, done: int = done, part: int = part) -> None:
                display.update(whole, completed=done + share)
                display.update(part, completed=share)  # type: ignore[arg-type]

            record = experiment.run(run, results, on_progress)
            display.remove_task(part)
            left = (time.monotonic() - started) / (done + 1) * (len(runs) - done - 1)
            say(f"[{done + 1}/{len(runs)}] {_outcome(record)}; {timedelta(seconds=round(left))} left")


def _outcome(record: RunRecord) -> str:
    auroc = record.metrics.get("auroc")
    result = record.status if auroc is None else f"AUROC {auroc:.4f}"
    return f"{record.run}: {result} ({record.seconds:.1f} s)"
