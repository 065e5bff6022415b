"""Running a study: every pending run, on the devices that it was given."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from kacim.audit.stored import save_attributes, stored_attributes
from kacim.config.arms import Run
from kacim.config.named_sources import DEMO_NOTICE
from kacim.config.settings import DataSettings, Recipe, Settings
from kacim.plumbing.progress import bars, say
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.results.folder import ResultsFolder
from kacim.results.gallery import delete_gallery, save_gallery
from kacim.results.records import Study
from kacim.study.arms import plan_arms
from kacim.study.display import StudyDisplay
from kacim.study.executor import Executor
from kacim.study.notices import uneven_seeds, unused_settings
from kacim.study.plan import pending_runs, plan_runs, shard_of
from kacim.study.watching import Callbacks, Loggers, Watching
from kacim.study.workers import run_on_devices
from kacim.training.cluster import from_first_rank, process_group
from kacim.training.hardware import Hardware
from kacim.training.workspace import Workspace


def run_study(
    settings: Settings, prepare_only: bool = False, *, callbacks: Callbacks = None, loggers: Loggers = None
) -> ResultsFolder:
    """Do the runs that the results folder lacks. With `prepare_only`, fetch, build the cache and only plan."""
    hardware = Hardware() if prepare_only else Hardware.choose(settings)  # a login node has no GPUs to check
    if settings.data == "demo" and hardware.is_global_zero:
        say(DEMO_NOTICE, "yellow")
    arms, recipe, watching = plan_arms(settings), settings.part(Recipe), Watching(settings.logger, loggers, callbacks)
    for arm in arms:  # a recipe refuses what contradicts it
        for choice in [{}, *({key: value} for key, values in arm.grid.items() for value in values)]:
            replace(recipe, **arm.choosing(choice).overrides)
    workspace = Workspace.open(settings.part(DataSettings), recipe, hardware)
    runs = plan_runs(arms, settings.seed, settings.runs or workspace.distinct_splits())
    study = Study(settings.identity() | workspace.identity(), workspace.store.catalog.description)
    path = Path(settings.out) if settings.out else study.default_folder
    workspace.check(sorted({run.seed for run in runs}), tunes=any(arm.grid for arm in arms))
    for arm in arms:  # what can't run must leave no folder behind; but a finished study needs no weights
        if prepare_only or not (path / "study.json").exists() or arm.options or arm.regularizer not in REGULARIZERS:
            entry = find_regularizer(arm.regularizer)
            widths = workspace.bottleneck_width(recipe), *[2] * entry.takes_nuisance, len(study.data.classes)
            entry.make(widths, 0, {}, arm.options)

    results, own = ResultsFolder.join(path, study), shard_of(runs, settings.shard)
    executor = Executor(workspace, recipe, results, settings.save_models, watching)
    pending = pending_runs(own, results, None if prepare_only else hardware.precision, settings.save_models)
    if hardware.is_global_zero:
        _say_plan(settings, executor, runs, len(own), len(pending), prepare_only)
        notes = [
            *study.data.notes,
            *unused_settings(settings, arms),
            *uneven_seeds(settings, workspace.distinct_splits()),
        ]
        if len(pending) < len(own) and (settings.logger or loggers or callbacks):
            notes.append("Finished runs are not done again, so loggers and callbacks do not see them.")
        if pending and settings.precision == "auto" and hardware.could_use_bfloat16() and not prepare_only:
            notes.append("This CPU has bfloat16 instructions: --precision bf16 is about twice as fast.")
        notes += [f"{damage}. If this command plans that run, it is done again." for damage in results.damage.values()]
        for note in notes:
            say(f"Note:     {note}", "yellow")
        results.note_plan(runs)
        catalog, audited = workspace.store.catalog, stored_attributes(results)["columns"]
        if settings.attributes or (catalog.attributes and audited.keys() <= catalog.attributes.keys()):
            save_attributes(results, catalog.paths, {name: catalog.columns[name] for name in catalog.attributes})
    if not prepare_only:
        with process_group(hardware.cluster, hardware.accelerator):
            _run_all(executor, from_first_rank(pending, hardware.cluster))
        if hardware.is_global_zero:
            save_gallery(results, workspace.store.thumbnail) if settings.gallery else delete_gallery(results)
    return results


def _say_plan(
    settings: Settings, executor: Executor, runs: list[Run], own: int, pending: int, prepare_only: bool
) -> None:
    workspace, data = executor.workspace, executor.workspace.store.catalog.description
    classes = ", ".join(f"{name} {count}" for name, count in data.classes.items())
    arms = ", ".join(dict.fromkeys(run.arm.name for run in runs))
    shard = ", {} in shard {}/{}".format(own, *settings.shard) if settings.shard else ""
    spec = executor.spec(runs[0], {})
    sides = {"train": spec.split.train, "validate": spec.split.validation, "test": spec.split.test}
    say(f"Data:     {data.name}, {data.images} images in {data.groups} groups ({classes})")
    say(f"Source:   {workspace.store.catalog.how}")
    if data.skipped:
        say(f"          {len(data.skipped)} images left out; the report lists them", "yellow")
    sizes = ", ".join(f"{len(rows)} to {name}" for name, rows in sides.items() if len(rows))
    say(f"Split:    {executor.results.study.split_kind}; seed {spec.seed} has {sizes}")
    if spec.split.dropped:
        say(f"          {spec.split.dropped} images dropped, as they share a group with another side", "yellow")
    encoder = workspace.encoder.name + ", frozen," * settings.freeze
    say(f"Model:    {encoder} at {settings.image_size} px, {spec.steps} steps a run")
    if not prepare_only:
        say(f"Hardware: {workspace.hardware}")
    say(f"Plan:     seeds {runs[0].seed} to {runs[-1].seed} of {arms}")
    say(f"          {len(runs)} runs{shard}: {own - pending} finished, {pending} to do")
    say(f"Results:  {executor.results.path}")


def _run_all(executor: Executor, runs: list[Run]) -> None:
    hardware = executor.workspace.hardware
    if runs and executor.recipe.freeze:
        _ = executor.workspace.features  # once, before the workers and the runs' clocks start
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
