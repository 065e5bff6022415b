"""What files of earlier formats need in order to open. Each function takes what was stored, and returns today's form.

Format 1 has no checksums and no marks, and format 2 has both. Format 3 is that of model files alone.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kacim.results.records import Study
from kacim.tables.spelling import column_key, label_key, positive_by_its_word

# The derived files that a folder of each format may hold without a mark. A later name is the user's there.
_OF_FORMAT_1 = [
    *("runs.csv", "summary.json", "tables.tex", "report.html"),
    *(f"figures/{name}.p[nd][gf]" for name in ("confusion", "roc", "differences", "training", "calibration", "lambda")),
    *("fits.csv", "accuracies.csv", "comparison.json", "accuracy.p[nd][gf]"),
]
_OF_FORMAT_2 = ["classes.csv", *(f"figures/{name}.p[nd][gf]" for name in ("validation", "mistakes", "audit"))]
_ID_COLUMNS_OF_FORMAT_2 = {"group", "groupid", "lesionid", "lesion", "patientid", "patient"}


def files_without_marks(folder: Path) -> list[Path]:
    """Return the derived files that count as kacim's in a folder of results that has no marks."""
    patterns = _OF_FORMAT_1 + _OF_FORMAT_2
    with suppress(OSError, ValueError, TypeError, KeyError):
        if json.loads((folder / "study.json").read_bytes())["format"] == 1:
            patterns = _OF_FORMAT_1
    return [file for pattern in patterns for file in folder.glob(pattern)]


def dropped_images(record: Mapping[str, Any], images: int) -> int:
    """Return how many of a study's `images` a run dropped, which its record of format 1 does not say.

    It is what neither side has, unless a setting left images out too.
    """
    settings = record.get("settings", {})
    if settings.get("train_fraction", 1) < 1 or settings.get("explore"):
        return 0
    return int(images - (record.get("n_train") or 0) - (record.get("n_test") or 0))


def trials_of_format_1(file: Path) -> list[Any]:
    """Return the finished trials of an interrupted run from a file with no checksum, or none if it is damaged."""
    with suppress(FileNotFoundError, ValueError):
        content = json.loads(file.read_bytes())
        if isinstance(content, list):
            return content
    return []


def possible_sources(study: Study) -> list[dict[str, Any]]:
    """Return the settings that may read a study's images again, for a folder that did not store its own.

    Of the source it has only the root and a short name, so the source may be that folder or a table in it. The positive
    class's name may be one label or several, as `a+b` may.
    """
    data = study.data
    sources = [*map(str, Path(data.root).glob(f"{data.name}.*")), data.root]
    tasks: list[dict[str, Any]] = [{"task": "multiclass"}]
    if data.positive is not None:
        tasks = [{"positive": [data.positive]}, {"positive": data.positive.split("+")}]
    keywords = study.identity | {"test_data": None, "skip_bad": bool(data.skipped)}
    keywords |= {"group_copies": study.settings.group_copies}
    ids: list[dict[str, Any]] = [{}, {"group_column": "none"}]  # its release knew fewer kinds of ids
    return [keywords | task | of_ids | {"data": source} for of_ids in ids for source in sources for task in tasks]


def with_guesses_stated(keywords: dict[str, Any], study: Study, kinds: Mapping[str, str]) -> dict[str, Any]:
    """Return a source's settings with the flags that say what 0.2 has guessed. `kinds` are the stored attributes'."""
    if "bit_depth" in keywords:  # 0.2 had no such setting
        return keywords
    stated: dict[str, Any] = {"bit_depth": 16, "labels": list(keywords.get("labels", ())), "numbers": []}
    if list(study.data.classes) == ["2", "1"]:
        stated["positive"] = ["1"]
    for name in [keywords.get("nuisance") or "", *keywords.get("attributes", ())]:
        if name in kinds and name not in stated["labels"]:
            stated[kinds[name]].append(name)
    return keywords | stated


def flags_for_earlier_ids(header: Sequence[str], origins: Sequence[str]) -> list[str]:
    """Return the flag that groups a source as 0.2 did, if the `origins` of its ids are now others."""
    earlier = [name for name in dict.fromkeys(header) if column_key(name) in _ID_COLUMNS_OF_FORMAT_2]
    if set(map(column_key, earlier)) == set(map(column_key, origins)):
        return []
    return [f"--group-column {shlex.quote(','.join(earlier) or 'none')}"]


def classes_from_names(names: Sequence[str]) -> dict[str, Any]:
    """Return a model's `origin.classes`, as far as the names tell it. Files of formats 1 and 2 may hold only those."""
    keys = [label_key(name) for name in names]
    rest_is_negative = len(names) == 2 and keys[0] == f"not {keys[1]}"
    has_positive = rest_is_negative or (len(keys) == 2 and keys[1] in ("1", positive_by_its_word(keys)))
    return {
        "names": list(names),
        "positive": names[1] if has_positive else None,
        "index": {},
        "positive_findings": keys[1].split("+") if len(names) == 2 else [],
        "rest_is_negative": rest_is_negative,
    }


def timm_of_run(model_file: Path) -> str | None:
    """Return the version of timm that trained a model whose file does not say it, from the run's record beside it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(model_file.with_name("run.json").read_bytes())["environment"]["versions"]["timm"])
    return None


def with_current_names(state: dict[str, Any], has_tracker: bool) -> dict[str, Any]:
    """Return a classifier's `state_dict` under today's names.

    Where the term is not κ, format 1 calls it `rival`, and calls the κ that is tracked beside it `regularizer`.
    """
    if not has_tracker or "tracker.alpha" in state:
        return state
    renamed = {}
    for old_name, values in state.items():
        name = old_name.replace("regularizer.", "tracker.", 1).replace("rival.", "regularizer.", 1)
        renamed[name] = values
    return renamed


def move_schedule_to_step(trainer: Any) -> None:
    """Set the learning rate from the Trainer's step, since format 1 does not store the scheduler's state."""
    scheduler = trainer.lr_scheduler_configs[0].scheduler
    share_of_peak = scheduler.lr_lambdas[0](trainer.global_step)
    scheduler.last_epoch = trainer.global_step
    scheduler.optimizer.param_groups[0]["lr"] = scheduler.base_lrs[0] * share_of_peak


def data_of_checkpoint(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the normalisation and the split's seed of a classifier whose checkpoint does not store its own.

    They are known only if it was trained on an `ImageDataModule`.
    """
    arguments = checkpoint.get("datamodule_hyper_parameters", {})
    if not {"mean", "std", "seed", "validation_fraction"} <= arguments.keys():
        return {"normalization": None, "split_seed": None}
    return {"normalization": (tuple(arguments["mean"]), tuple(arguments["std"])), "split_seed": arguments["seed"]}
