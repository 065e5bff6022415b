"""Running a study: every pending run, on the devices that it was given."""

from functools import partial
from pathlib import Path

from kacim.config import Settings
from kacim.progress import bars, say
from kacim.results import DEMO_NOTICE, ResultsFolder, Run
from kacim.study.display import StudyDisplay
from kacim.study.plan import pending_runs, plan_runs, shard_of
from kacim.study.workers import run_on_devices
from kacim.training.cluster import from_first_rank, process_group
from kacim.training.experiment import Experiment
from kacim.training.hardware import Hardware


def run_study(settings: Settings, prepare_only: bool = False) -> ResultsFolder:
    """Do the runs that the results folder lacks. With `prepare_only`, fetch, build the cache and only plan."""
    hardware = Hardware() if prepare_only else Hardware.choose(settings)  # a login node has no GPUs to check
    if settings.data == "demo" and hardware.leads:
        say(DEMO_NOTICE, "yellow")
    runs = plan_runs(settings)
    experiment = Experiment(settings, hardware)
    experiment.check({run.arm for run in runs})
    own = shard_of(runs, settings.shard)
    path = Path(settings.out) if settings.out else experiment.study.default_folder
    if prepare_only or not (path / "study.json").exists():
        _ = experiment.model  # weights that can't be had must leave no folder behind
    results = ResultsFolder.join(path, experiment.study)
    pending = pending_runs(own, results, None if prepare_only else hardware.precision, settings.save_models)
    if hardware.leads:
        _say_plan(experiment, results, runs, len(own), len(pending), prepare_only)
        results.note_plan(runs)
    if not prepare_only:
        with process_group(hardware.cluster, hardware.accelerator):
            _run_all(experiment, results, from_first_rank(pending, hardware.cluster))
    return results


def _say_plan(
    experiment: Experiment, results: ResultsFolder, runs: list[Run], own: int, pending: int, prepare_only: bool
) -> None:
    settings, data = experiment.settings, experiment.study.data
    classes = ", ".join(f"{name} {count}" for name, count in data.classes.items())
    arms = ", ".join(dict.fromkeys(run.arm.name for run in runs))
    shard = ", {} in shard {}/{}".format(own, *settings.shard) if settings.shard else ""
    say(f"Data:     {data.name}, {data.images} images in {data.groups} groups ({classes})")
    if data.skipped:
        say(f"          {len(data.skipped)} images left out; the report lists them", "yellow")
    say(f"Model:    {experiment.encoder.name} at {settings.image_size} px, {experiment.steps()} steps a run")
    if not prepare_only:
        say(f"Hardware: {experiment.hardware}")
    say(f"Plan:     seeds {runs[0].seed} to {runs[-1].seed} of {arms}")
    say(f"          {len(runs)} runs{shard}: {own - pending} finished, {pending} to do")
    say(f"Results:  {results.path}")


def _run_all(experiment: Experiment, results: ResultsFolder, runs: list[Run]) -> None:
    hardware = experiment.hardware
    if not hardware.leads:
        for run in runs:
            experiment.run(run, results, lambda share: None)
    elif runs:
        with bars() as shown:
            display = StudyDisplay(shown, len(runs))
            if hardware.devices > 1 and hardware.cluster is None:
                run_on_devices(experiment, results, runs, display)
            else:
                for run in runs:
                    display.finish(experiment.run(run, results, partial(display.advance, run)))
