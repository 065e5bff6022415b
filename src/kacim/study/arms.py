"""A study's arms: the baseline, each regulariser at each λ, and those that a YAML file lists."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kacim.config.arms import BASELINE, Arm
from kacim.config.fields import name_or_class
from kacim.config.settings import SPECS, Settings, find_spec
from kacim.plumbing.errors import UserError, short_list
from kacim.regularizers.registry import find_regularizer

# The other settings decide the images, the split or the network, which all arms share.
_ARM_SETTINGS = [spec.key for spec in SPECS.values() if spec.arm]
_FOLDER_SAFE_NAME = re.compile(r"\w[\w.+-]{0,59}")


@dataclass(frozen=True)
class _Entry:
    """One checked entry of `arms`, which may stand for several arms."""

    name: str | None
    regularizer: str
    options: dict[str, Any]  # the regulariser's keywords
    values: dict[str, list[Any]]  # each setting → its values; at most one setting has several


def plan_arms(settings: Settings) -> list[Arm]:
    """Return the study's arms, the baseline first."""
    if not isinstance(settings.arms, list | None):
        raise UserError("arms must be a list, with entries such as `- {name: smooth, label_smoothing: 0.1}`.")
    written_entries = [{"regularizer": name} for name in settings.regularizers]
    written_entries += settings.arms or []
    if settings.remedy != "none":
        written_entries.append({"name": settings.remedy, "remedy": settings.remedy})

    arms = [BASELINE]
    for written in written_entries:
        arms += _arms_of(_read_entry(written, settings.lambdas), settings.tune)

    _require_distinct_names(arms)
    if not settings.nuisance:
        _refuse_remedies(arms)
    _require_equal_budgets(arms)
    return arms


def choices_of(arm: Arm) -> list[dict[str, Any]]:
    """Return each `{setting: value}` that a tuned arm chooses among. An arm that is not tuned has none."""
    return [{key: value} for key, values in arm.grid.items() for value in values]


def _read_entry(written: Any, default_lambdas: Sequence[float]) -> _Entry:
    """Return an entry as the user wrote it, with its values parsed and checked."""
    if not isinstance(written, dict):
        raise UserError(f"Write each arm like `- {{regularizer: hsic, lambda: 0.5}}`, not {written!r}.")
    fields = {"lambda" if key == "lam" else key: value for key, value in written.items()}
    if len(fields) < len(written):
        raise UserError("An arm gives both lam and lambda. Keep one.")
    name = fields.pop("name", None)
    options = _checked_options(fields.pop("options", None))
    default_regularizer = "kacim" if "lambda" in fields else "none"
    regularizer = name_or_class(str(fields.pop("regularizer", None) or default_regularizer))
    find_regularizer(regularizer)  # refuses an unknown one
    if regularizer == "none":
        weight = fields.pop("lambda", 0)
        if weight or options:
            raise UserError(f"The arm {name} has a lambda or options, but no regularizer.")
        if name is None:
            raise UserError(f"An arm with no regularizer needs a name: {fields}.")
    else:
        fields.setdefault("lambda", list(default_lambdas))
    if name is not None and not _FOLDER_SAFE_NAME.fullmatch(str(name)):
        raise UserError(f"The arm {name!r} names folders, so use up to 60 letters, digits and . + - _ for it.")

    values = {key: _checked_values(key, value) for key, value in fields.items()}
    return _Entry(None if name is None else str(name), regularizer, options, values)


def _checked_values(key: str, written: Any) -> list[Any]:
    """Return the distinct values that an entry gives a setting, each parsed as its flag would be."""
    spec = find_spec(str(key))
    if key not in _ARM_SETTINGS:
        message = f"An arm can't set {key}. It may set name, regularizer, options, {', '.join(_ARM_SETTINGS)}."
        if spec.section == "recipe" and not spec.arm:
            message += f" To compare values of {key}, run a study for each, and then `kacim compare OUT1 OUT2`."
        raise UserError(message)
    written_values = written if isinstance(written, list) else [written]
    if not written_values or None in written_values:
        raise UserError(f"An arm gives {key} no value.")
    one_at_a_time = replace(spec, many=False)  # --lambda takes several
    return list(dict.fromkeys(one_at_a_time.parsed(value) for value in written_values))


def _checked_options(written: Any) -> dict[str, Any]:
    """Return a regulariser's options as they come back from run.json, so that an arm equals its stored self."""
    try:
        as_stored = json.loads(json.dumps(written or {}, allow_nan=False))
        return dict(as_stored.items())
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"An arm's options must be plain keywords, such as {{temperature: 0.2}}, not {written!r}."
        ) from None


def _arms_of(entry: _Entry, tune: bool) -> list[Arm]:
    """Return an entry's arms: one for each of its values, or with `tune` one that chooses among them."""
    varied = [key for key, values in entry.values.items() if len(values) > 1]
    if len(varied) > 1:
        raise UserError(f"An arm may list several values for one setting, not for {' and '.join(varied)}.")

    class_name = re.split("[.:]", entry.regularizer)[-1]  # of module.Class; a built-in name stays as it is
    first_values = {key: values[0] for key, values in entry.values.items()}
    arm = Arm(entry.name or class_name, entry.regularizer, 0.0, options=entry.options).choosing(first_values)
    if varied and tune:
        return [_tuned_arm(arm, entry, varied[0])]
    if varied:
        return _an_arm_for_each_value(arm, entry, varied[0])
    if entry.name is None:
        return _an_arm_for_each_value(arm, entry, "lambda")  # so that its name shows its one λ
    return [arm]


def _tuned_arm(arm: Arm, entry: _Entry, tuned_key: str) -> Arm:
    return replace(
        arm,
        name=entry.name or f"{arm.name}-tuned",
        weight=min(entry.values.get("lambda", [0.0])),
        overrides={key: value for key, value in arm.overrides.items() if key != tuned_key},
        grid={tuned_key: sorted(entry.values[tuned_key])},
    )


def _an_arm_for_each_value(arm: Arm, entry: _Entry, key: str) -> list[Arm]:
    values = entry.values[key]
    if key == "lambda":
        values = [value for value in values if value > 0]  # λ = 0 is the baseline
    return [replace(arm.choosing({key: value}), name=f"{arm.name}-{value}") for value in values]


def _require_distinct_names(arms: Sequence[Arm]) -> None:
    counts = Counter(arm.name.lower() for arm in arms)  # some file systems ignore letter case
    for name, count in counts.items():
        if count > 1:
            raise UserError(f"{count} arms are called {name}. Give each a name of its own.")


def _refuse_remedies(arms: Sequence[Arm]) -> None:
    """Refuse any arm that removes a nuisance, for a study that names none."""
    for arm in arms:
        has_remedy = "remedy" in arm.grid or arm.overrides.get("remedy", "none") != "none"
        if has_remedy or find_regularizer(arm.regularizer).takes_nuisance:
            raise UserError(f"The arm {arm.name} removes a nuisance. Name its column with --nuisance, such as dataset.")


def _require_equal_budgets(arms: Sequence[Arm]) -> None:
    """Refuse tuned arms of which one has more tries than another."""
    budgets = {arm.name: len(choices_of(arm)) for arm in arms if arm.grid}
    if len(set(budgets.values())) > 1:
        counts = short_list(f"{name} has {count}" for name, count in budgets.items())
        raise UserError(f"--tune gives every arm the same number of values to choose from, but {counts}.")
