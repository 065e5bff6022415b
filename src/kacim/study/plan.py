"""Which runs a study has."""

from kacim.config import Settings
from kacim.errors import UserError
from kacim.results import BASELINE, Arm, ResultsFolder, Run


def plan_runs(settings: Settings) -> list[Run]:
    """Seed by seed, so that a study that is cut short still has complete pairs."""
    arms = [BASELINE] + [
        Arm(f"{regularizer}-{weight!r}", regularizer, weight)
        for regularizer in settings.regularizers
        for weight in settings.lambdas
        if weight > 0
    ]
    return [Run(arm, seed) for seed in range(settings.seed, settings.seed + settings.runs) for arm in arms]


def pending_runs(runs: list[Run], results: ResultsFolder, precision: str) -> list[Run]:
    """Those of `runs` that have not finished. A failed run is tried again."""
    finished = {record.run: record.environment["precision"] for record in results.records() if record.finished}
    pending = [run for run in runs if run not in finished]
    seeds = {run.seed for run in pending}
    for run, earlier in finished.items():
        if run.seed in seeds and earlier != precision:
            raise UserError(
                f"The runs of one seed must share a precision, and {run} used {earlier}, not {precision}. "
                f"Give --precision {earlier}, or another --out."
            )
    return pending
