"""Running a study: every pending run, on the devices that it was given."""

from functools import partial
from pathlib import Path

from kacim.config.arms import Run
from kacim.config.settings import DataSettings, Recipe, Settings
from kacim.errors import UserError
from kacim.named_sources import DEMO_NOTICE
from kacim.progress import bars, say
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.results.folder import ResultsFolder
from kacim.results.records import Study
from kacim.study.display import StudyDisplay
from kacim.study.executor import Executor
from kacim.study.plan import pending_runs, plan_runs, shard_of
from kacim.study.workers import run_on_devices
from kacim.training.cluster import from_first_rank, process_group
from kacim.training.hardware import Hardware
from kacim.training.workspace import Workspace


def run_study(settings: Settings, prepare_only: bool = False) -> ResultsFolder:
    """Do the runs that the results folder lacks. With `prepare_only`, fetch, build the cache and only plan."""
    hardware = Hardware() if prepare_only else Hardware.choose(settings)  # a login node has no GPUs to check
    if settings.data == "demo" and hardware.is_global_zero:
        say(DEMO_NOTICE, "yellow")
    runs, recipe = plan_runs(settings), settings.part(Recipe)
    workspace = Workspace.open(settings.part(DataSettings), recipe, hardware)
    study = Study(settings.identity() | workspace.identity(), workspace.store.catalog.description)
    path = Path(settings.out) if settings.out else study.default_folder
    own = shard_of(runs, settings.shard)
    _check(workspace, runs, prepare_only or not (path / "study.json").exists())
    results = ResultsFolder.join(path, study)
    executor = Executor(workspace, recipe, results, settings.save_models)
    pending = pending_runs(own, results, None if prepare_only else hardware.precision, settings.save_models)
    if hardware.is_global_zero:
        _say_plan(settings, executor, runs, len(own), len(pending), prepare_only)
        results.note_plan(runs)
    if not prepare_only:
        with process_group(hardware.cluster, hardware.accelerator):
            _run_all(executor, from_first_rank(pending, hardware.cluster))
    return results


def _check(workspace: Workspace, runs: list[Run], is_new: bool) -> None:
    """Refuse what can't run before it leaves a folder behind. A finished study needs no weights."""
    ranks = workspace.hardware.ranks
    if (batch := min(workspace.data.batch_size, len(workspace.split(runs[0].seed).train))) < 2 * ranks:
        raise UserError(
            f"A batch of {batch} images is too small for {ranks} ranks: BatchNorm needs two on "
            "each. Raise --batch-size, which counts the images of all ranks, or use fewer devices."
        )
    for arm in {run.arm for run in runs}:
        if is_new or arm.options or arm.regularizer not in REGULARIZERS:
            widths = workspace.encoder.feature_width, len(workspace.store.catalog.description.classes)
            find_regularizer(arm.regularizer).make(widths, 0, {}, arm.options)


def _say_plan(
    settings: Settings, executor: Executor, runs: list[Run], own: int, pending: int, prepare_only: bool
) -> None:
    workspace, data = executor.workspace, executor.workspace.store.catalog.description
    classes = ", ".join(f"{name} {count}" for name, count in data.classes.items())
    arms = ", ".join(dict.fromkeys(run.arm.name for run in runs))
    shard = ", {} in shard {}/{}".format(own, *settings.shard) if settings.shard else ""
    say(f"Data:     {data.name}, {data.images} images in {data.groups} groups ({classes})")
    if data.skipped:
        say(f"          {len(data.skipped)} images left out; the report lists them", "yellow")
    steps = executor.spec(runs[0], {}).steps
    say(f"Model:    {workspace.encoder.name} at {settings.image_size} px, {steps} steps a run")
    if not prepare_only:
        say(f"Hardware: {workspace.hardware}")
    say(f"Plan:     seeds {runs[0].seed} to {runs[-1].seed} of {arms}")
    say(f"          {len(runs)} runs{shard}: {own - pending} finished, {pending} to do")
    say(f"Results:  {executor.results.path}")


def _run_all(executor: Executor, runs: list[Run]) -> None:
    hardware = executor.workspace.hardware
    if not hardware.is_global_zero:
        for run in runs:
            executor(run, lambda share: None)
    elif runs:
        with bars() as shown:
            display = StudyDisplay(shown, len(runs))
            if hardware.devices > 1 and hardware.cluster is None:
                run_on_devices(executor, runs, display)
            else:
                for run in runs:
                    display.finish(executor(run, partial(display.advance, run)))
