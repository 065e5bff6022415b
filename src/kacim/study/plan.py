"""Which runs a study has."""

from collections.abc import Sequence

from kacim.config.arms import Arm, Run
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder


def plan_runs(arms: Sequence[Arm], first_seed: int, seeds: int) -> list[Run]:
    """Seed by seed, so that a study that is cut short still has complete pairs."""
    return [Run(arm, seed) for seed in range(first_seed, first_seed + seeds) for arm in arms]


def shard_of(runs: list[Run], shard: tuple[int, int] | None) -> list[Run]:
    """Part I of N. A seed's arms stay together, on one kind of hardware, unless there are more parts than seeds."""
    part, parts = shard or (0, 1)
    if parts > len({run.seed for run in runs}):
        return runs[part::parts]
    return [run for run in runs if (run.seed - runs[0].seed) % parts == part]


def pending_runs(runs: list[Run], results: ResultsFolder, precision: str | None, save_models: bool) -> list[Run]:
    """Those of `runs` that have not finished. A failed run is tried again, as is one that lacks a whole model.

    `precision` is what they will use.
    """
    finished = {record.run: record for record in results.records() if record.finished}
    stored = {run.arm.name.lower(): run.arm for run in finished}  # some file systems ignore letter case
    for arm in {run.arm for run in runs}:
        if (old := stored.get(arm.name.lower(), arm)) != arm:
            changes = [
                f"{key} is {value!r}, not {vars(arm)[key]!r}"
                for key, value in vars(old).items()
                if value != vars(arm)[key]
            ]
            raise UserError(
                f"{results.path} has an arm {old.name} with other settings: {'; '.join(changes)}. "
                "Give this arm another name, or give another --out."
            )
    pending = [run for run in runs if run not in finished or (save_models and not results.has_model(finished[run]))]
    seeds = {run.seed for run in pending}
    for run, record in finished.items():
        if run.seed in seeds and precision not in (None, earlier := record.environment["precision"]):
            raise UserError(
                f"The runs of one seed must share a precision, and {run} used {earlier}, not {precision}. "
                f"Give --precision {earlier}, or another --out."
            )
    return pending
