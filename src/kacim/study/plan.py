"""Which runs a study has, and which of them this command has to do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kacim.config.arms import Arm, Run
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord


@dataclass(frozen=True)
class Plan:
    runs: list[Run]  # all of the study's
    shard: list[Run]  # those that --shard gives this command; without that flag, all
    pending: list[Run]  # those of the shard that are still to be done

    @property
    def arms(self) -> list[Arm]:
        return list(dict.fromkeys(run.arm for run in self.runs))

    @property
    def finished(self) -> int:
        """The number of the shard's runs that are done already."""
        return len(self.shard) - len(self.pending)


def plan_runs(arms: Sequence[Arm], first_seed: int, seeds: int) -> list[Run]:
    """Return the runs seed by seed, so that a study that is cut short still has complete pairs."""
    return [Run(arm, seed) for seed in range(first_seed, first_seed + seeds) for arm in arms]


def shard_of(runs: list[Run], shard: tuple[int, int] | None) -> list[Run]:
    """Return part I of N of the runs.

    A seed's arms stay together, on one kind of hardware, unless there are more parts than seeds.
    """
    if shard is None:
        return runs
    part, parts = shard
    seeds = {run.seed for run in runs}
    if parts > len(seeds):
        return runs[part::parts]
    first_seed = runs[0].seed
    return [run for run in runs if (run.seed - first_seed) % parts == part]


def pending_runs(runs: list[Run], results: ResultsFolder, precision: str | None, save_models: bool) -> list[Run]:
    """Return those of `runs` that have not finished. A failed run is tried again, as is one that lacks a whole model.

    `precision` is the one that they will use, or None if that is not known yet.
    """
    finished = {record.run: record for record in results.records() if record.finished}
    _require_same_arms(runs, finished, results)

    def is_done(run: Run) -> bool:
        if run not in finished:
            return False
        return not save_models or results.has_model(finished[run])

    pending = [run for run in runs if not is_done(run)]
    if precision is not None:
        _require_same_precision(pending, finished.values(), precision)
    return pending


def _require_same_arms(runs: Iterable[Run], finished: Iterable[Run], results: ResultsFolder) -> None:
    """Refuse an arm whose name stands for other settings in the folder."""
    stored_arms = {run.arm.name.lower(): run.arm for run in finished}  # some file systems ignore letter case
    for arm in {run.arm for run in runs}:
        stored_arm = stored_arms.get(arm.name.lower())
        if stored_arm is None or stored_arm == arm:
            continue
        stored = vars(stored_arm)
        wanted = vars(arm)
        changes = [f"{key} is {stored[key]!r}, not {wanted[key]!r}" for key in stored if stored[key] != wanted[key]]
        raise UserError(
            f"{results.path} has an arm {stored_arm.name} with other settings: {'; '.join(changes)}. "
            "Give this arm another name, or give another --out."
        )


def _require_same_precision(pending: Iterable[Run], finished: Iterable[RunRecord], precision: str) -> None:
    """Refuse to pair a run with one of its seed that had another precision."""
    pending_seeds = {run.seed for run in pending}
    for record in finished:
        if record.run.seed not in pending_seeds:
            continue
        earlier = record.environment["precision"]
        if earlier != precision:
            raise UserError(
                f"The runs of one seed must share a precision, and {record.run} used {earlier}, not {precision}. "
                f"Give --precision {earlier}, or another --out."
            )
