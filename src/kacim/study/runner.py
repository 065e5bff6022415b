"""Running a study: check it, open its folder, and do every pending run on the devices that it was given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kacim.analysis.audits import StoredAttributes
from kacim.analysis.controls import add_controls
from kacim.analysis.copies import list_copies
from kacim.analysis.gallery import delete_gallery, save_gallery
from kacim.analysis.source import save_source
from kacim.config.arms import Arm, Run
from kacim.config.named_sources import DEMO_NOTICE
from kacim.config.settings import SPECS, DataSettings, Recipe, Settings
from kacim.data.catalog import Catalog
from kacim.plumbing.progress import bars, say
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.results.folder import ResultsFolder
from kacim.study.arms import choices_of, plan_arms
from kacim.study.display import StudyDisplay, say_plan
from kacim.study.executor import Executor
from kacim.study.folders import find_folder, join_folder
from kacim.study.notices import uneven_seeds, unused_settings
from kacim.study.plan import Plan, pending_runs, plan_runs, shard_of
from kacim.study.small_sets import small_set_changes
from kacim.study.watching import Callbacks, Loggers, Watching
from kacim.study.workers import run_on_devices
from kacim.training.cluster import from_first_rank, process_group, require_one_job
from kacim.training.hardware import Hardware
from kacim.training.trainer import quick_collections
from kacim.training.workspace import Workspace

_FEWEST_NUISANCE_VALUES = 2


def run_study(
    settings: Settings,
    prepare_only: bool = False,
    *,
    callbacks: Callbacks = None,
    loggers: Loggers = None,
    with_baseline: bool = True,
) -> ResultsFolder:
    """Do the runs that the results folder lacks, and return the folder.

    With `prepare_only`, fetch the weights, build the cache and print the plan, but do no run. Without
    `with_baseline`, only the last arm is trained.
    """
    if not prepare_only:
        require_one_job(settings, settings.shard)
    hardware = Hardware() if prepare_only else Hardware.choose(settings)  # a login node has no GPUs to check
    if settings.data == "demo" and hardware.is_global_zero:
        say(DEMO_NOTICE, "yellow")

    # What can't run is refused as early as it can be, and always before there is a folder to leave behind.
    arms = plan_arms(settings) if with_baseline else plan_arms(settings)[-1:]
    recipe = settings.part(Recipe)
    watching = Watching(settings.logger, loggers, callbacks)
    _check_recipes(arms, recipe)
    workspace = Workspace.open(settings.part(DataSettings), recipe, hardware)
    runs = plan_runs(arms, settings.seed, settings.runs or workspace.distinct_splits())
    settings = replace(settings, split_column=workspace.data.split_column)
    changes = small_set_changes(settings, workspace.store.catalog, workspace.distinct_splits())
    earlier_flags = [f"{SPECS[name].flag} {getattr(settings, name)}" for name in changes]
    settings = replace(settings, **changes)
    recipe = settings.part(Recipe)
    workspace = replace(workspace, data=replace(workspace.data, batch_size=recipe.batch_size))
    path, _ = find_folder(settings, workspace)
    is_begun = (path / "study.json").exists()
    # Of all refusals, that of a folder with other settings says the most.
    results = join_folder(settings, workspace, earlier_flags) if is_begun else None
    workspace.check(sorted({run.seed for run in runs}), tunes=any(arm.grid for arm in arms))
    _check_regularizers(arms, workspace, recipe, built_in_too=prepare_only or not is_begun)

    results = results or join_folder(settings, workspace, earlier_flags)
    executor = Executor(workspace, recipe, results, settings.save_models, watching)
    shard = shard_of(runs, settings.shard)
    precision = None if prepare_only else hardware.precision
    plan = Plan(runs, shard, pending_runs(shard, results, precision, settings.save_models))
    catalog = workspace.store.catalog
    if hardware.is_global_zero:
        say_plan(settings, executor, plan, with_hardware=not prepare_only, is_small=bool(changes))
        for note in _notes(settings, executor, plan, prepare_only):
            say(f"Note:     {note}", "yellow")
        results.note_plan(runs)
        _store_attributes(results, catalog, settings)
        save_source(results, settings)
        list_copies(results, catalog)
    if prepare_only:
        return results

    with process_group(hardware.cluster, hardware.accelerator):
        _run_all(executor, from_first_rank(plan.pending, hardware.cluster))
    if hardware.is_global_zero:
        own_runs = [run for run in results.scored_runs() if not settings.shard or run in plan.shard]
        add_controls(results, own_runs, catalog, settings, settings.audits_the_rim)
        if settings.gallery:
            save_gallery(results, catalog)
        else:
            delete_gallery(results)
    return results


def _check_recipes(arms: Sequence[Arm], recipe: Recipe) -> None:
    """Make every recipe that the arms will use, since a recipe refuses settings that contradict each other."""
    for arm in arms:
        for choice in [{}, *choices_of(arm)]:
            replace(recipe, **arm.choosing(choice).overrides)


def _check_regularizers(arms: Sequence[Arm], workspace: Workspace, recipe: Recipe, built_in_too: bool) -> None:
    """Make each arm's regulariser once, so that wrong options and a missing class are refused.

    That also tries the encoder, and so fetches its weights. A finished study needs none, so for a folder that exists
    the built-in regularisers with no options can be passed over.
    """
    class_count = len(workspace.store.catalog.description.classes)
    for arm in arms:
        is_built_in = arm.regularizer in REGULARIZERS and not arm.options
        if is_built_in and not built_in_too:
            continue
        regularizer = find_regularizer(arm.regularizer)
        widths = [workspace.bottleneck_width(recipe), class_count]
        if regularizer.takes_nuisance:
            widths.insert(1, _FEWEST_NUISANCE_VALUES)
        regularizer.make(tuple(widths), 0, {}, arm.options)


def _notes(settings: Settings, executor: Executor, plan: Plan, prepare_only: bool) -> list[str]:
    """Return all that the user should know before the runs start."""
    workspace = executor.workspace
    notes = [
        *workspace.store.catalog.description.notes,
        *unused_settings(settings, plan.arms),
        *uneven_seeds(settings, workspace.distinct_splits()),
    ]
    if plan.finished and executor.watching.is_used:
        notes.append("Finished runs are not done again, so loggers and callbacks do not see them.")
    will_train = plan.pending and not prepare_only
    if will_train and settings.precision == "auto" and workspace.hardware.could_use_bfloat16():
        notes.append("This CPU has bfloat16 instructions: --precision bf16 is about twice as fast.")
    if will_train and workspace.hardware.could_use_float16():
        notes.append("This GPU only emulates bfloat16, which is slow. Its fast type is that of --precision 16-mixed.")
    for damage in executor.results.damage.values():
        notes.append(f"{damage}. If this command plans that run, it is done again.")
    return notes


def _store_attributes(results: ResultsFolder, catalog: Catalog, settings: Settings) -> None:
    """Store the columns that the report audits. Only `--attributes` may drop one that the folder has already."""
    stored_names = StoredAttributes.read(results).columns.keys()
    keeps_those_stored = catalog.attributes and stored_names <= catalog.attributes.keys()
    if settings.attributes or keeps_those_stored:
        columns = {name: catalog.columns[name] for name in catalog.attributes}
        StoredAttributes(catalog.paths, columns).read_as(catalog.attributes).save(results)


def _run_all(executor: Executor, runs: list[Run]) -> None:
    """Do the runs in this process, or in a worker for each device."""
    if not runs:
        return
    hardware = executor.workspace.hardware
    if hardware.devices > 1 and hardware.cluster is None:
        run_on_devices(executor, runs)
        return
    executor.prepare()
    with quick_collections():
        _run_in_this_process(executor, runs)


def _run_in_this_process(executor: Executor, runs: list[Run]) -> None:
    if not executor.workspace.hardware.is_global_zero:
        for run in runs:
            executor(run, lambda share: None)  # the first rank shows the progress of all
        return
    with bars() as study_bars:
        display = StudyDisplay(study_bars, len(runs))
        for run in runs:
            record = executor(run, partial(display.advance, run))
            display.finish(record)
