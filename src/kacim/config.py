"""Typed settings. Each field is a flag of `kacim train` and a YAML key, and is checked in one place."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from kacim.errors import UserError, listing, suggestion

Parser = Callable[[str], Any]

MAX_IMAGE_SIZE = 2048
MAX_RUNS = 10_000
MAX_DEVICES = 64
REGULARIZERS = ("kacim", "kacim-multi", "hsic", "dcor", "mi", "supcon")
TUNING_LAMBDAS = (0.1, 0.5, 0.9)


def _number(kind: type, wanted: str, allowed: Callable[[Any], bool]) -> Parser:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            raise ValueError(wanted) from None
        if not allowed(value):
            raise ValueError(wanted)
        return value

    return parse


def _whole(low: int, high: int = 10**9) -> Parser:
    return _number(int, f"a whole number from {low} to {high:,}", lambda value: low <= value <= high)


def _choice(*choices: str, aliases: Mapping[str, Any] | None = None) -> Parser:
    def parse(text: str) -> Any:
        values = {choice: choice for choice in choices} | dict(aliases or {})
        if text.lower() not in values:
            raise ValueError(f"one of {listing(choices)}")
        return values[text.lower()]

    return parse


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError("I/N with I from 0 to N − 1, such as 0/4")
    return int(match[1]), int(match[2])


def _regularizer(text: str) -> str:
    if re.fullmatch(r"\w+(\.\w+)*[.:]\w+", text):
        return text
    if text.lower() not in REGULARIZERS:
        raise ValueError(f"one of {listing(REGULARIZERS)}, or your own class as module.Class")
    return text.lower()


_BELOW_ONE = _number(float, "a number in [0, 1)", lambda value: 0 <= value < 1)
_INSIDE_UNIT = _number(float, "a number in (0, 1)", lambda value: 0 < value < 1)
_UP_TO_ONE = _number(float, "a number in (0, 1]", lambda value: 0 < value <= 1)
_ZERO_TO_ONE = _number(float, "a number in [0, 1]", lambda value: 0 <= value <= 1)
_POSITIVE = _number(float, "a number above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _number(float, "a number of 0 or more", lambda value: 0 <= value < math.inf)
_SWITCH = _choice("true", "false", aliases={"true": True, "yes": True, "false": False, "no": False})
_PRECISION = _choice(
    "auto",
    "32-true",
    "bf16-mixed",
    "16-mixed",
    aliases={"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"},
)


def _setting(
    default: Any, section: str, about: str, parse: Parser | None = str, *, many: bool = False, key: str = ""
) -> Any:
    metadata = {"section": section, "about": about, "parse": parse, "many": many, "key": key}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """Everything that `kacim train` can be told. `load_settings` builds one from YAML and keywords."""

    lambdas: tuple[float, ...] = _setting(
        (0.1,), "study", "λ in (1 − λ)·CE − λ·κ; each value is an arm", _BELOW_ONE, many=True, key="lambda"
    )
    regularizers: tuple[str, ...] = _setting(
        ("kacim",), "study", f"{listing(REGULARIZERS)}, or module.Class", _regularizer, many=True, key="regularizer"
    )
    arms: list[Any] | None = _setting(None, "study", "arms with settings of their own; YAML only", None)
    tune: bool = _setting(
        False, "study", f"pick each run's λ on validation images, from --lambda or {listing(TUNING_LAMBDAS)}", _SWITCH
    )
    save_models: bool = _setting(False, "study", "leave model.safetensors in each run's folder", _SWITCH)
    runs: int = _setting(20, "study", "seeds, each with a split of its own", _whole(1, MAX_RUNS))
    seed: int = _setting(0, "study", "the first seed", _whole(0, 2**32 - 1))
    shard: tuple[int, int] | None = _setting(None, "study", "I/N: do part I of N, from 0; parts share --out", _shard)
    out: str | None = _setting(None, "study", "results folder (default: results/<data>-<settings hash>)")

    data: str | None = _setting(
        None,
        "data",
        "demo, ham10000, or a folder, archive or table (default: ham10000 if in data/, else demo)",
    )
    path_column: str | None = _setting(None, "data", "the table's column of image paths or ids")
    label_column: str | None = _setting(None, "data", "the table's column of labels")
    group_column: str | None = _setting(None, "data", "the table's column of groups, such as lesions")
    image_root: str | None = _setting(None, "data", "folder or archive that holds a table's images")
    task: str | None = _setting(
        None,
        "data",
        "binary or multiclass (default: binary for HAM10000, else the classes found)",
        _choice("binary", "multiclass"),
    )
    positive: tuple[str, ...] = _setting((), "data", "the classes that count as positive", many=True)
    skip_bad: bool = _setting(False, "data", "leave out broken and missing images, and record it", _SWITCH)
    cache_dir: str = _setting("data/.cache", "data", "where decoded images and unpacked archives go")

    split: str = _setting(
        "group", "split", "group keeps a lesion on one side; image does not", _choice("group", "image")
    )
    test_fraction: float = _setting(
        0.5, "split", "share of each class that is tested; 0 trains a final model on all", _BELOW_ONE
    )
    train_fraction: float = _setting(1.0, "split", "share of the training side that is used", _UP_TO_ONE)
    label_noise: float = _setting(0.0, "split", "share of training labels made wrong", _BELOW_ONE)
    test_data: str | None = _setting(None, "split", "a fixed test set, in place of random splits")
    validation_fraction: float = _setting(0.2, "split", "share of the training side that validates", _INSIDE_UNIT)
    explore: bool = _setting(False, "split", "score on validation images, and leave the test side unseen", _SWITCH)

    encoder: str = _setting("resnet18.a1_in1k", "model", "a timm model name")
    weights: str | None = _setting(
        None, "model", "a weights file, or none for a random start (default: the encoder's pretrained ones)"
    )
    image_size: int = _setting(224, "model", "side of the resized images", _whole(8, MAX_IMAGE_SIZE))
    epochs: int = _setting(3, "model", "passes over the training images", _whole(1))
    batch_size: int = _setting(128, "model", "images a step", _whole(2))
    lr: float = _setting(0.0002, "model", "the network's AdamW learning rate", _POSITIVE)
    weight_decay: float = _setting(0.00001, "model", "the network's AdamW weight decay", _NOT_NEGATIVE)
    schedule: str = _setting(
        "constant", "model", "constant, or one-cycle: up to --lr, then down to 0", _choice("constant", "one-cycle")
    )
    head: str = _setting("paper", "model", "paper, with two hidden layers, or linear", _choice("paper", "linear"))
    label_smoothing: float = _setting(0.0, "model", "share of each target spread over all classes", _BELOW_ONE)
    class_weights: bool = _setting(False, "model", "give each class the same total weight in the main loss", _SWITCH)
    gce_q: float = _setting(0.0, "model", "q of the generalised cross-entropy; 0 is the plain one", _ZERO_TO_ONE)
    prior_bias: bool = _setting(True, "model", "start the last bias at the log class shares", _SWITCH)
    inner_lr: float = _setting(0.07, "model", "the frequencies' AdamW learning rate", _POSITIVE)
    inner_weight_decay: float = _setting(0.01, "model", "the frequencies' weight decay", _NOT_NEGATIVE)
    flips: str = _setting(
        "horizontal", "model", "horizontal, or dihedral: all eight", _choice("horizontal", "dihedral")
    )
    crop: float = _setting(1.0, "model", "least side of a random crop, as a share of the image's", _UP_TO_ONE)
    test_flips: bool = _setting(False, "model", "average each prediction over four mirror images", _SWITCH)
    augment: list[Any] | None = _setting(None, "model", "albumentations transforms; YAML only", None)

    accelerator: str = _setting(
        "auto",
        "hardware",
        "auto, cpu, cuda or mps",
        _choice("auto", "cpu", "cuda", "mps", aliases={"gpu": "cuda"}),
    )
    devices: int = _setting(1, "hardware", "GPUs, or CPU processes, on each node", _whole(1, MAX_DEVICES))
    num_nodes: int = _setting(1, "hardware", "nodes that share each run, under srun or torchrun", _whole(1, 4096))
    strategy: str = _setting(
        "auto",
        "hardware",
        "parallel: a run a device; ddp: each run across all devices; auto: ddp on several nodes",
        _choice("auto", "parallel", "ddp"),
    )
    precision: str = _setting(
        "auto", "hardware", "32-true, bf16-mixed or 16-mixed; auto is bf16 on GPUs that have it", _PRECISION
    )
    threads: int | None = _setting(None, "hardware", "CPU threads a process (default: its cores)", _whole(1, 4096))
    checkpoint_seconds: float = _setting(
        30.0, "hardware", "save a checkpoint after an epoch once this much work is unsaved", _NOT_NEGATIVE
    )


FIELDS = {item.metadata["key"] or item.name: item for item in fields(Settings)}

# With the data's content, these decide a run's result, so every run in a results folder shares them.
SHARED = (
    "split",
    "test_fraction",
    "train_fraction",
    "label_noise",
    "encoder",
    "weights",
    "image_size",
    "epochs",
    "batch_size",
    "lr",
    "weight_decay",
    "prior_bias",
    "inner_lr",
    "inner_weight_decay",
    "augment",
)
# Shared too, but recorded only where they differ from these values, which a folder without the key means.
SHARED_IF_SET: dict[str, Any] = {
    "validation_fraction": 0.2,
    "explore": False,
    "schedule": "constant",
    "head": "paper",
    "label_smoothing": 0.0,
    "class_weights": False,
    "gce_q": 0.0,
    "flips": "horizontal",
    "crop": 1.0,
    "test_flips": False,
}

# What `demo` changes, unless told otherwise, so that it ends in about a minute on a laptop.
DEMO_DEFAULTS: dict[str, Any] = {"runs": 6, "image_size": 32, "batch_size": 32, "lr": 0.001}


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Defaults, then the YAML file or preset `config`, then `overrides`. For λ the keyword is `lambdas`."""
    given = (_read_yaml(_find_config(config)) if config else {}) | checked(overrides)
    given["data"] = given.get("data") or ("ham10000" if ham10000_in_data_folder() else "demo")
    defaults = DEMO_DEFAULTS if given["data"] == "demo" else {}
    if given.get("tune") and len(given.get("lambdas", ())) < 2:
        given["lambdas"] = tuple(sorted({*TUNING_LAMBDAS, *given.get("lambdas", ())}))
    if given.get("test_fraction") == 0 and not given.get("test_data"):
        defaults = defaults | {"runs": 1, "save_models": True}
    if given.get("arms") is not None:
        defaults = defaults | {"regularizers": ()}
    return Settings(**defaults | given)


def shared_settings(settings: Settings) -> dict[str, Any]:
    changed = [key for key, unset in SHARED_IF_SET.items() if getattr(settings, key) != unset]
    return {key: getattr(settings, key) for key in (*SHARED, *changed)}


def ham10000_in_data_folder() -> Path | None:
    """Where `data/` holds HAM10000: in a folder or archive named after it, or as loose files."""
    folder = Path("data")
    entries = sorted(folder.glob("[!.]*"))
    if any(entry.name.lower().startswith("ham10000_metadata") for entry in entries):
        return folder
    for entry in entries:
        # An interrupted download has no metadata yet; it still counts, so that it is reported.
        if re.search(r"ham.?10000|^dataverse_files", entry.name, re.IGNORECASE) and (
            entry.is_file() or any(entry.iterdir())
        ):
            return entry
    return None


def presets() -> dict[str, Path]:
    packaged = Path(__file__).parent / "presets"
    folder = packaged if packaged.is_dir() else Path(__file__).parents[2] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find_config(config: str | Path) -> Path:
    if Path(config).is_file():
        return Path(config)
    name = str(config).removeprefix("configs/").removesuffix(".yaml")
    if name not in presets():
        raise UserError(f"--config {config} is neither a file nor a preset. {suggestion(name, presets())}")
    return presets()[name]


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        typed = yaml.safe_load(path.read_bytes()) or {}
        # Read as text too, or YAML would turn the class 007 into 7 and the class "no" into False.
        as_text = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(typed, dict):
        raise UserError(f"{path} must hold lines of `key: value`, such as `epochs: 3`.")
    values = {
        str(key): value if value is None or str(key).lower() in ("augment", "arms") else as_text.get(key)
        for key, value in typed.items()
    }
    try:
        return checked(values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` parsed, by field name. A value of None means the default."""
    known = FIELDS | {item.name: item for item in FIELDS.values()}
    parsed = {}
    for spelling, value in values.items():
        key = spelling.lower().replace("-", "_")
        if key not in known:
            raise UserError(f"There is no setting {spelling!r}. {suggestion(key, FIELDS)}")
        if value is not None:
            item = known[key]
            parsed[item.name] = _parsed(flag(item.metadata["key"] or item.name), value, item.metadata)
    return parsed


def _parsed(name: str, value: Any, metadata: Mapping[str, Any]) -> Any:
    if metadata["parse"] is None:
        return value
    is_list = isinstance(value, list | tuple)
    if isinstance(value, dict) or (is_list and not metadata["many"]):
        raise UserError(f"{name} takes one value, not {value!r}.")
    parsed = []
    for item in value if is_list else [value]:
        try:
            parsed.append(metadata["parse"](str(item)))
        except ValueError as wanted:
            raise UserError(f"{name} must be {wanted}, not {item!r}.") from None
    return tuple(dict.fromkeys(parsed)) if metadata["many"] else parsed[0]
