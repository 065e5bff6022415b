"""Settings that do less than they seem to. A study runs with them, and gives a notice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kacim.config.arms import Arm
from kacim.config.settings import TUNING_LAMBDAS, Settings
from kacim.plumbing.errors import short_list
from kacim.regularizers.registry import find_regularizer


def unused_settings(settings: Settings, arms: Sequence[Arm]) -> list[str]:
    """Return a notice for each setting that was changed and has no effect."""
    notices = []
    for name, reason in _idle_in_the_study(settings, arms):
        notices += [f"{flag} has no effect: {reason}." for flag in settings.changed(name)]
    notices += _replaced_by_augment(settings, arms)
    notices += _ignored_by_regularizers(settings, arms)
    return list(dict.fromkeys(notices))


def uneven_seeds(settings: Settings, cycle: int) -> Iterator[str]:
    """Yield a notice if the seeds test some folds or left-out values less often. `cycle` seeds test each once."""
    seeds = settings.runs or cycle
    if settings.folds and (settings.seed % cycle != 0 or seeds % cycle != 0):
        yield f"These seeds are not whole cross-validations. For those, make --seed and --runs multiples of {cycle}."
    elif seeds < cycle:
        yield f"--runs {seeds} tests only some of the {cycle} values of --leave-out."


def _idle_in_the_study(settings: Settings, arms: Sequence[Arm]) -> Iterator[tuple[str, str]]:
    """Yield each setting that can't act in this study, whatever its value, with the reason."""
    lambdas_come_from_tune = settings.tune and settings.lambdas == TUNING_LAMBDAS
    if not _an_arm_takes_the_shared_lambdas(settings) and not lambdas_come_from_tune:
        yield "lambdas", "every arm has a lambda of its own, or no regulariser"
    if settings.regularizers and not any(settings.lambdas):
        yield "regularizers", "--lambda 0 is the baseline"
    if not any(arm.grid for arm in arms):
        yield "tune", "no arm has several values to choose from"
        if not (settings.validate or settings.explore):
            yield "validation_fraction", "it is for --validate, --patience, --tune and --explore"
    if all(arm.regularizer == "none" for arm in arms):
        yield "warm_up", "no arm has a regulariser"
    if settings.test_data:
        yield "test_fraction", "--test-data is the test set"
    if settings.devices == 1 and settings.num_nodes == 1:
        yield "strategy", "there is one device"


def _an_arm_takes_the_shared_lambdas(settings: Settings) -> bool:
    entries = settings.arms or []
    return bool(settings.regularizers) or any("regularizer" in entry and "lambda" not in entry for entry in entries)


def _replaced_by_augment(settings: Settings, arms: Sequence[Arm]) -> Iterator[str]:
    if settings.augment is None:
        return
    for arm in arms:
        for flag in _set_for_arm(settings, arm, ["flips", "crop"]):
            yield f"{flag} has no effect: `augment` replaces it. Put it in that pipeline."


def _ignored_by_regularizers(settings: Settings, arms: Sequence[Arm]) -> Iterator[str]:
    ignoring_arms: dict[str, list[str]] = {}  # by flag
    for arm in arms:
        ignored = find_regularizer(arm.regularizer).ignores(arm.options)
        for flag in _set_for_arm(settings, arm, ignored):
            ignoring_arms.setdefault(flag, []).append(arm.name)
    for flag, names in ignoring_arms.items():
        yield f"{flag} has no effect on {short_list(names)}. An arm's `options` set its regulariser's own keywords."


def _set_for_arm(settings: Settings, arm: Arm, names: Sequence[str]) -> list[str]:
    """Return the flags of those settings in `names` that are changed for this arm, and the key of one that it tunes."""
    changed = replace(settings, **arm.overrides).changed(*names)
    tuned = [name for name in arm.grid if name in names]
    return changed + tuned
