"""Settings that do less than they seem to. Releases have accepted most of these, so they run, with a notice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kacim.config.arms import Arm
from kacim.config.settings import TUNING_LAMBDAS, Settings
from kacim.plumbing.errors import short_list
from kacim.regularizers.registry import find_regularizer


def unused_settings(settings: Settings, arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys([*_in_the_study(settings, arms), *_in_arms(settings, arms)]))


def uneven_seeds(settings: Settings, cycle: int) -> Iterator[str]:
    """`cycle` seeds test each fold or left-out value once."""
    seeds = settings.runs or cycle
    if settings.folds and (settings.seed % cycle or seeds % cycle):
        yield f"These seeds are not whole cross-validations. For those, make --seed and --runs multiples of {cycle}."
    elif seeds < cycle:
        yield f"--runs {seeds} tests only some of the {cycle} values of --leave-out."


def _in_the_study(settings: Settings, arms: Sequence[Arm]) -> Iterator[str]:
    def unused(why: str, *names: str) -> list[str]:
        return [f"{flag} has no effect: {why}." for flag in settings.changed(*names)]

    own = [{str(key).lower() for key in entry} for entry in settings.arms or []]
    shares = settings.regularizers or any("regularizer" in keys and "lambda" not in keys for keys in own)
    if not shares and settings.lambdas != TUNING_LAMBDAS * settings.tune:
        yield from unused("every arm has a lambda of its own, or no regulariser", "lambdas")
    if settings.regularizers and not any(settings.lambdas):
        yield from unused("--lambda 0 is the baseline", "regularizers")
    if not any(arm.grid for arm in arms):
        yield from unused("no arm has several values to choose from", "tune")
        if not (settings.validate or settings.explore):
            yield from unused("it is for --validate, --patience, --tune and --explore", "validation_fraction")
    if all(arm.regularizer == "none" for arm in arms):
        yield from unused("no arm has a regulariser", "warm_up")
    if settings.test_data:
        yield from unused("--test-data is the test set", "test_fraction")
    if settings.devices == settings.num_nodes == 1:
        yield from unused("there is one device", "strategy")


def _in_arms(settings: Settings, arms: Sequence[Arm]) -> Iterator[str]:
    ignoring: dict[str, list[str]] = {}
    for arm in arms:
        own = replace(settings, **arm.overrides)
        tuned = [name for name in arm.grid if name != "lambda"]
        names = ["flips", "crop"] * (settings.augment is not None)
        for flag in own.changed(*names) + [name for name in tuned if name in names]:
            yield f"{flag} has no effect: `augment` replaces it. Put it in that pipeline."
        names = find_regularizer(arm.regularizer).ignores(arm.options)
        for flag in own.changed(*names) + [name for name in tuned if name in names]:
            ignoring.setdefault(flag, []).append(arm.name)
    for flag, names in ignoring.items():
        yield f"{flag} has no effect on {short_list(names)}. An arm's `options` set its regulariser's own keywords."
