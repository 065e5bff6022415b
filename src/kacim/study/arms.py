"""A study's arms: the baseline, each regulariser at each λ, and those that a YAML file lists."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kacim.config.arms import BASELINE, Arm
from kacim.config.settings import SPECS, Settings, StudySettings, checked
from kacim.plumbing.errors import UserError, short_list
from kacim.regularizers.registry import find_regularizer

# The rest decide the images, the split or the network, which all arms share.
_OWN = [spec.key for spec in SPECS.values() if spec.arm]


def plan_arms(settings: Settings) -> list[Arm]:
    if not isinstance(settings.arms, list | None):
        raise UserError("arms must be a list, with entries such as `- {name: smooth, label_smoothing: 0.1}`.")
    entries = [{"regularizer": name} for name in settings.regularizers] + (settings.arms or [])
    entries += [{"name": settings.remedy, "remedy": settings.remedy}] * (settings.remedy != "none")
    arms = [BASELINE, *(arm for entry in entries for arm in _arms_of(entry, settings))]
    for name, count in Counter(arm.name.lower() for arm in arms).items():
        if count > 1:
            raise UserError(f"{count} arms are called {name}. Give each a name of its own.")
    for arm in () if settings.nuisance else arms:
        remedies = arm.grid.get("remedy", [arm.overrides.get("remedy", "none")])
        if remedies != ["none"] or find_regularizer(arm.regularizer).takes_nuisance:
            raise UserError(f"The arm {arm.name} removes a nuisance. Name its column with --nuisance, such as dataset.")
    budgets = {arm.name: len(values) for arm in arms for values in arm.grid.values()}
    if len(set(budgets.values())) > 1:
        counts = short_list(f"{name} has {count}" for name, count in budgets.items())
        raise UserError(f"--tune gives every arm the same number of values to choose from, but {counts}.")
    return arms


def _arms_of(entry: Any, settings: StudySettings) -> Iterator[Arm]:
    """An entry's one setting with several values gives an arm a value, or with --tune one arm that chooses."""
    if not isinstance(entry, dict):
        raise UserError(f"Write each arm like `- {{regularizer: hsic, lambda: 0.5}}`, not {entry!r}.")
    written, entry = entry, {str(key).lower().replace("-", "_"): value for key, value in entry.items()}
    if len(entry) < len(written):
        raise UserError(f"The arm {written} gives one setting twice, in two spellings. Keep one.")
    name, options = entry.pop("name", None), _options(entry.pop("options", None))
    regularizer = str(entry.pop("regularizer", None) or ("kacim" if "lambda" in entry else "none"))
    if regularizer.lower() == "none":
        regularizer = "none"
        if entry.pop("lambda", 0) or options:
            raise UserError(f"The arm {name} has a lambda or options, but no regularizer.")
    else:
        (regularizer,) = checked({"regularizer": regularizer})["regularizers"]
        find_regularizer(regularizer)
        entry.setdefault("lambda", list(settings.lambdas))
    if name is None and regularizer == "none":
        raise UserError(f"An arm with no regularizer needs a name: {entry}.")
    if name is not None and not re.fullmatch(r"\w[\w.+-]{0,59}", str(name)):
        raise UserError(f"The arm {name!r} names folders, so use up to 60 letters, digits and . + - _ for it.")
    values = {key: _values(key, value) for key, value in entry.items()}
    if str(name) == BASELINE.name and regularizer == "none" and not values:
        return
    several = [key for key, own in values.items() if len(own) > 1]
    if len(several) > 1:
        raise UserError(f"An arm may list several values for one setting, not for {' and '.join(several)}.")

    stem = re.split("[.:]", regularizer)[-1] if name is None else str(name)
    fixed = Arm(stem, regularizer, 0.0, options=options).choosing({key: own[0] for key, own in values.items()})
    if several and settings.tune:
        (key,) = several
        overrides = {other: value for other, value in fixed.overrides.items() if other != key}
        grid = {key: sorted(values[key])}
        weight = min(values.get("lambda", [0.0]))
        yield Arm(stem + "-tuned" * (name is None), regularizer, weight, overrides, options, grid)
    elif several or name is None:
        key = several[0] if several else "lambda"
        for value in values[key]:
            if key != "lambda" or value > 0:  # λ = 0 is the baseline
                yield replace(fixed.choosing({key: value}), name=f"{stem}-{value}")
    else:
        yield fixed


def _values(key: str, given: Any) -> list[Any]:
    if given is None or given == []:
        raise UserError(f"An arm gives {key} no value.")
    values = [
        next(iter(checked({key: value}).values()), None) for value in (given if isinstance(given, list) else [given])
    ]
    if key not in _OWN or None in values:
        raise UserError(f"An arm can't set {key} to {given}. It may set regularizer, options, {short_list(_OWN, 30)}.")
    return list(dict.fromkeys(value[0] if key == "lambda" else value for value in values))  # type: ignore[index]


def _options(given: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(given or {}, allow_nan=False)).items())  # as they come back from run.json
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"An arm's options must be plain keywords, such as {{temperature: 0.2}}, not {given!r}."
        ) from None
