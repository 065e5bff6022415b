"""What a study shows in the terminal: its plan, bars while it runs, and a line for each finished run."""

import time
from datetime import timedelta

from rich.progress import Progress, TaskID

from kacim.analysis.copies import copies_in
from kacim.config.arms import Run
from kacim.config.settings import Settings
from kacim.data.catalog import Catalog
from kacim.data.splits import Split
from kacim.plumbing.formats import percent
from kacim.plumbing.progress import say
from kacim.results.records import RunRecord
from kacim.study.executor import Executor
from kacim.study.plan import Plan


def say_plan(settings: Settings, executor: Executor, plan: Plan, with_hardware: bool, is_small: bool) -> None:
    """Print what the study is about to do. The first run stands for all, in the sizes of the split and in its steps."""
    workspace = executor.workspace
    first_run = executor.spec(plan.runs[0], {})
    _say_data(workspace.store.catalog)
    _say_split(executor.results.study.split_kind, first_run.seed, first_run.split)
    encoder = f"{workspace.encoder.name}, frozen," if settings.freeze else workspace.encoder.name
    say(f"Model:    {encoder} at {settings.image_size} px, {first_run.steps} steps a run")
    if is_small:
        recipe = f"{settings.epochs} epochs in batches of {settings.batch_size}, at a rate of {settings.lr:g}"
        say(f"          the set is small, so every run has {recipe}")
    if with_hardware:
        say(f"Hardware: {workspace.hardware}")
    _say_runs(plan, settings.shard)
    say(f"Results:  {executor.results.path}")


def _say_data(catalog: Catalog) -> None:
    data = catalog.description
    classes = ", ".join(f"{name} {count}" for name, count in data.classes.items())
    say(f"Data:     {data.name}, {data.images} images in {data.groups} groups ({classes})")
    say(f"Source:   {catalog.how}")
    for fact in data.facts:
        say(f"          {fact}")
    if catalog.joins_copies:
        copies = copies_in(catalog)
        say(f"Copies:   {sum(map(len, copies))} images in {len(copies)} sets, each of which stays on one side")
    if data.skipped:
        say(f"          {len(data.skipped)} images left out; the report lists them", "yellow")


def _say_split(kind: str, seed: int, split: Split) -> None:
    sides = {"train": split.train, "validate": split.validation, "test": split.test}
    sizes = ", ".join(f"{len(rows)} to {purpose}" for purpose, rows in sides.items() if len(rows) > 0)
    say(f"Split:    {kind}; seed {seed} has {sizes}")
    if split.dropped:
        say(f"          {split.dropped} images dropped, as they share a group with another side", "yellow")
    if split.remembered:
        say(f"          {split.remembered} images not held out, as --weights was trained on their group", "yellow")


def _say_runs(plan: Plan, shard: tuple[int, int] | None) -> None:
    arms = ", ".join(arm.name for arm in plan.arms)
    first_seed = plan.runs[0].seed
    last_seed = plan.runs[-1].seed
    seeds = f"seed {first_seed}" if first_seed == last_seed else f"seeds {first_seed} to {last_seed}"
    say(f"Plan:     {seeds} of {arms}")
    count = "1 run" if len(plan.runs) == 1 else f"{len(plan.runs)} runs"
    if shard:
        part, parts = shard
        count += f", {len(plan.shard)} in shard {part}/{parts}"
    say(f"          {count}: {plan.finished} finished, {len(plan.pending)} to do")


class StudyDisplay:
    """A bar for the study and one for each run under way, and a line for each run that ends."""

    def __init__(self, bars: Progress, runs: int) -> None:
        self._bars = bars
        self._runs = runs
        self._finished = 0
        self._started = time.monotonic()
        self._study_task = bars.add_task("Study", total=runs)
        self._run_tasks: dict[Run, TaskID] = {}
        self._shares: dict[Run, float] = {}  # how much is done of each run under way

    def advance(self, run: Run, share: float) -> None:
        """Show that `share` of the run, from 0 to 1, is done."""
        if run not in self._run_tasks:
            self._run_tasks[run] = self._bars.add_task(str(run), total=1)
        self._shares[run] = share
        self._bars.update(self._run_tasks[run], completed=share)
        self._bars.update(self._study_task, completed=self._runs_done())

    def finish(self, record: RunRecord) -> None:
        """Replace the run's bar by a line with its outcome."""
        run = record.run
        self.advance(run, 1)
        self._bars.remove_task(self._run_tasks.pop(run))
        del self._shares[run]
        self._finished += 1
        count = f"[{self._finished}/{self._runs}]"
        say(f"{count} {run}: {_outcome(record)} ({record.seconds:.1f} s); {self._time_left()} left")

    def _runs_done(self) -> float:
        """Return the number of finished runs, plus the shares of those under way."""
        return self._finished + sum(self._shares.values())

    def _time_left(self) -> timedelta:
        seconds_so_far = time.monotonic() - self._started
        return timedelta(seconds=round(seconds_so_far * (self._runs / self._runs_done() - 1)))


def _outcome(record: RunRecord) -> str:
    auroc = record.metrics.get("auroc")
    outcome = record.status if auroc is None else f"AUROC {percent(auroc)}"
    balanced = record.metrics.get("auroc_balanced")
    if balanced is not None:
        outcome += f", balanced {percent(balanced)}"
    return outcome
