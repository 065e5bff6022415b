"""A study's progress: bars in a terminal, and a line for each finished run."""

import time
from datetime import timedelta

from rich.progress import Progress, TaskID

from kacim.config.arms import Run
from kacim.plumbing.progress import say
from kacim.results.records import RunRecord


class StudyDisplay:
    def __init__(self, bars: Progress, runs: int) -> None:
        self._bars = bars
        self._runs = runs
        self._done = 0
        self._started = time.monotonic()
        self._whole = bars.add_task("Study", total=runs)
        self._tasks: dict[Run, TaskID] = {}
        self._shares: dict[Run, float] = {}

    def advance(self, run: Run, share: float) -> None:
        if run not in self._tasks:
            self._tasks[run] = self._bars.add_task(str(run), total=1)
        self._shares[run] = share
        self._bars.update(self._tasks[run], completed=share)
        self._bars.update(self._whole, completed=self._done + sum(self._shares.values()))

    def finish(self, record: RunRecord) -> None:
        self.advance(record.run, 1)
        self._bars.remove_task(self._tasks.pop(record.run))
        reached = self._done + sum(self._shares.values())
        del self._shares[record.run]
        self._done += 1
        left = timedelta(seconds=round((time.monotonic() - self._started) * (self._runs / reached - 1)))
        auroc = record.metrics.get("auroc")
        outcome = record.status if auroc is None else f"AUROC {auroc:.4f}"
        if (balanced := record.metrics.get("auroc_balanced")) is not None:
            outcome += f", balanced {balanced:.4f}"
        say(f"[{self._done}/{self._runs}] {record.run}: {outcome} ({record.seconds:.1f} s); {left} left")
