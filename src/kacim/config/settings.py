"""Every setting. A field here is a flag of `kacim train`, a YAML key and a keyword.

The fields are sorted into parts by what they govern, and `Settings` inherits them all. Code below the plan gets one of
these parts, never the whole. A field made by `setting` is part of a results folder's identity, and one made by `option`
is not.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from kacim.config.fields import (
    BELOW_ONE,
    INSIDE_UNIT,
    NOT_NEGATIVE,
    POSITIVE,
    SWITCH,
    UP_TO_ONE,
    ZERO_TO_ONE,
    FrameSource,
    Spec,
    choice,
    name_or_class,
    option,
    part_of_parts,
    setting,
    whole,
    with_home,
)
from kacim.plumbing.errors import UserError, short_list, suggestion

MAX_RUNS = 10_000
NO_COLUMN = "none"  # as --group-column or --attributes, it turns off those that would be found by their names
RIM = "rim"  # the attribute that comes from the images themselves, unless the user has a column of that name
TUNING_LAMBDAS = (0.1, 0.5, 0.9)
NEED_IMAGES = ("flips", "crop", "augment", "test_flips")  # these act on images, which --freeze does not keep
_SHORT_PRECISIONS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}

SomePart = TypeVar("SomePart", bound="Part")


@dataclass(frozen=True)
class Part:
    """Some of the settings."""

    def keywords(self, part: type["Part"]) -> dict[str, Any]:
        """Return the values of those settings that belong to `part`, by name."""
        return {field.name: getattr(self, field.name) for field in fields(part)}

    def part(self, part: type[SomePart]) -> SomePart:
        """Return only those settings that belong to `part`."""
        return part(**self.keywords(part))

    def columns(self) -> dict[str, str]:
        """Return the per-image columns that the settings name, each under its setting's name."""
        return {name: value for name, value in vars(self).items() if SPECS[name].column and value}

    def changed(self, *names: str) -> list[str]:
        """Return the flags of those of the settings `names` that are not at their defaults."""
        return [SPECS[name].flag for name in names if getattr(self, name) != SPECS[name].default]


@dataclass(frozen=True)
class StudySettings(Part):
    """Which runs a study has, and what it writes."""

    lambdas: tuple[float, ...] = option(
        (0.1,), "λ in (1 − λ)·CE − λ·κ; each value is an arm", BELOW_ONE, many=True, alias="lambda", arm=True
    )
    regularizers: tuple[str, ...] = option(
        ("kacim",), "{regularizers}, or module.Class", name_or_class, many=True, alias="regularizer"
    )
    arms: list[Any] | None = option(None, "arms with settings of their own", None)
    tune: bool = option(
        False, f"pick each run's λ on validation images, from --lambda or {short_list(TUNING_LAMBDAS)}", SWITCH
    )
    save_models: bool = option(False, "leave model.safetensors in each run's folder", SWITCH)
    logger: tuple[str, ...] = option(
        (), "csv, tensorboard or wandb: a log a run, under OUT/logs", choice("csv", "tensorboard", "wandb"), many=True
    )
    gallery: bool = option(True, "show mistakes, rims and copies, which are patients' images", SWITCH)
    runs: int | None = option(20, "seeds; unless given, one a fold or left-out value", whole(1, MAX_RUNS))
    seed: int = option(0, "the first seed", whole(0, 2**32 - 1))
    shard: tuple[int, int] | None = option(None, "I/N: do part I of N, from 0; parts share --out", part_of_parts)
    out: str | None = option(None, "results folder (default: results/<data>-<settings hash>)", with_home)


@dataclass(frozen=True)
class SourceSettings(Part):
    """Where the images are, and how their labels, groups and attributes are read.

    A folder's identity holds a fingerprint of what the options here find, and not their values.
    """

    data: str | FrameSource | None = option(
        None,
        "demo, ham10000, or a folder, archive or table (default: ham10000 if in data/, else demo)",
        takes_frame=True,
    )
    path_column: str | None = option(
        None, "the table's column of image paths or ids, or a pattern of columns such as 's{study_id}'"
    )
    label_column: str | None = option(None, "the table's column of labels")
    group_column: str | None = option(None, "the table's column of groups, such as lesions, or none")
    image_root: str | None = option(None, "folder or archive that holds a table's images")
    test_image_root: str | None = option(None, "the same for the table of --test-data (default: beside it)")
    metadata: str | FrameSource | None = option(
        None, "a second table, joined by image, with attributes and groups", with_home, takes_frame=True
    )
    attributes: tuple[str, ...] = option(
        (), "columns to audit, such as the site, or none (default: HAM10000's own)", many=True
    )
    labels: tuple[str, ...] = option((), "columns whose numbers are names, such as the codes of sites", many=True)
    rim: bool = option(True, "audit what the images' rims alone say of the label", SWITCH)
    group_copies: bool = setting(
        False, "keep copies of one picture in one group, so that they never cross a split", SWITCH
    )
    separate_groups: bool = option(False, "each source, site or split numbers its groups on its own", SWITCH)
    task: str | None = option(
        None, "binary or multiclass (default: binary for HAM10000, else as found)", choice("binary", "multiclass")
    )
    positive: tuple[str, ...] = option((), "the classes that count as positive", many=True)
    keep_labels: tuple[str, ...] = option((), "labels that are classes, though they look missing or joined", many=True)
    folder_labels: bool = option(False, "take the folders' names as classes, whatever speaks against it", SWITCH)
    skip_bad: bool = option(False, "leave out broken and missing images, and record it", SWITCH)
    cache_dir: str = option("data/.cache", "where decoded images and unpacked archives go", with_home)

    def column_flags(self) -> list[str]:
        """Return the flags that name a column of the source's own table, and so can act only on a table."""
        flags = self.changed("path_column", "label_column")
        if self.group_column != NO_COLUMN:
            flags += self.changed("group_column")
        return flags


@dataclass(frozen=True)
class SplitSettings(Part):
    """Which images a run trains, validates and tests on."""

    split: str = setting(
        "group", "group keeps a lesion on one side; image does not", choice("group", "image"), identity="always"
    )
    test_fraction: float = setting(
        0.5, "share of each class that is tested; 0 trains a final model on all", BELOW_ONE, identity="always"
    )
    train_fraction: float = setting(1.0, "share of the training side that is used", UP_TO_ONE, identity="always")
    label_noise: float = setting(0.0, "share of training labels made wrong", BELOW_ONE, identity="always")
    test_data: str | FrameSource | None = option(None, "a fixed test set, in place of random splits", takes_frame=True)
    split_column: str | None = setting(None, "the table's column of train, val and test", column=True)
    folds: int | None = setting(None, "cross-validate: this many seeds in a row test each image once", whole(2, 1000))
    leave_out: str | None = setting(None, "a column, such as the site: each run tests one of its values", column=True)
    nuisance: str | None = setting(
        None, "a column that the model should not need: verdicts use the AUROC balanced on it", column=True
    )
    trap: float | None = setting(
        None, "of each rare pair of label and nuisance, the share that training keeps", ZERO_TO_ONE
    )
    validate: bool = setting(False, "hold out a part of the training side, and score it each epoch", SWITCH)
    validation_fraction: float = setting(0.2, "share of the training side that validates", INSIDE_UNIT)
    explore: bool = setting(False, "score on validation images, and leave the test side unseen", SWITCH)


@dataclass(frozen=True)
class BatchSettings(Part):
    """How images become batches."""

    image_size: int = setting(224, "side of the resized images", whole(8, 2048), identity="always")
    batch_size: int = setting(128, "images a step, over all ranks", whole(2), identity="always")
    flips: str = setting("horizontal", "horizontal, or dihedral: all eight", choice("horizontal", "dihedral"), arm=True)
    crop: float = setting(1.0, "least side of a random crop, as a share of the image's", UP_TO_ONE, arm=True)
    augment: list[Any] | None = setting(None, "albumentations transforms", None, identity="always")


@dataclass(frozen=True)
class ModelSettings(Part):
    """The network, its loss and its optimisers. Each setting is an argument of `KacIMClassifier`."""

    encoder: str = setting("resnet18.a1_in1k", "a timm model name, or hf-hub:OWNER/MODEL", identity="always")
    weights: str | None = setting(
        None,
        "a file of weights, a saved model, or none: a random start (default: pretrained)",
        identity="always",
    )
    head: str = setting("paper", "paper, with two hidden layers, or linear", choice("paper", "linear"))
    lr: float = setting(0.0002, "the network's AdamW learning rate", POSITIVE, arm=True, identity="always")
    weight_decay: float = setting(0.00001, "the network's weight decay", NOT_NEGATIVE, arm=True, identity="always")
    schedule: str = setting(
        "constant", "constant, or one-cycle: up to --lr, then down to 0", choice("constant", "one-cycle"), arm=True
    )
    label_smoothing: float = setting(0.0, "share of each target spread over all classes", BELOW_ONE, arm=True)
    class_weights: bool = setting(False, "give each class the same total weight in the main loss", SWITCH, arm=True)
    gce_q: float = setting(0.0, "q of the generalised cross-entropy; 0 is the plain one", ZERO_TO_ONE, arm=True)
    prior_bias: bool = setting(True, "start the last bias at the log class shares", SWITCH, arm=True, identity="always")
    inner_lr: float = setting(0.07, "the frequencies' AdamW learning rate", POSITIVE, arm=True, identity="always")
    inner_weight_decay: float = setting(0.01, "the frequencies' decay", NOT_NEGATIVE, arm=True, identity="always")
    remedy: str = option(
        "none",
        "an arm that removes --nuisance: offset, weights or dro",
        choice("none", "offset", "weights", "dro"),
        arm=True,
    )
    warm_up: float = setting(0.0, "share of the steps: λ is 0 in its first half, and then rises", ZERO_TO_ONE, arm=True)
    test_flips: bool = setting(False, "average each prediction over four mirror images", SWITCH, arm=True)


@dataclass(frozen=True)
class Recipe(BatchSettings, ModelSettings):
    """How one run trains."""

    epochs: int = setting(3, "passes over the training images", whole(1), arm=True, identity="always")
    patience: int | None = setting(
        None, "stop after this many epochs with no better validation AUROC, and test the best one", whole(1)
    )
    freeze: bool = setting(False, "encode the images once, and train only a small network on the features", SWITCH)

    def __post_init__(self) -> None:
        unused = self.changed(*NEED_IMAGES)
        if self.freeze and unused:
            raise UserError(f"--freeze encodes each image once, as it is, so {short_list(unused)} can't act. Drop one.")


@dataclass(frozen=True)
class HardwareSettings(Part):
    """Where the runs train, and with which kernels."""

    accelerator: str = option(
        "auto", "auto, cpu, cuda or mps", choice("auto", "cpu", "cuda", "mps", aliases={"gpu": "cuda"})
    )
    devices: int = option(1, "GPUs, or CPU processes, on each node", whole(1, 64))
    num_nodes: int = option(1, "nodes that share each run, under srun or torchrun", whole(1, 4096))
    strategy: str = option(
        "auto",
        "parallel: a run a device; ddp: each run across all devices; auto: ddp on several nodes",
        choice("auto", "parallel", "ddp"),
    )
    precision: str = option(
        "auto",
        "32-true, bf16-mixed or 16-mixed; auto is bf16 on GPUs that have it",
        choice("auto", "32-true", "bf16-mixed", "16-mixed", aliases=_SHORT_PRECISIONS),
    )
    compile: bool = option(False, "torch.compile the network once for the study; on a GPU, with CUDA graphs", SWITCH)
    deterministic: bool = option(False, "use only kernels that repeat on a GPU, which are slower", SWITCH)
    sync_batchnorm: bool = option(True, "under DDP on GPUs, normalise over all ranks' images, which is slower", SWITCH)
    threads: int | None = option(None, "CPU threads a process (default: its cores)", whole(1, 4096))
    checkpoint_seconds: float = option(
        30.0, "save a checkpoint after an epoch once this much work is unsaved", NOT_NEGATIVE
    )

    @property
    def ddp(self) -> bool:
        """Whether each run is spread over all the devices."""
        return self.num_nodes > 1 or (self.devices > 1 and self.strategy == "ddp")


@dataclass(frozen=True)
class DataSettings(BatchSettings, SplitSettings, SourceSettings):
    """The source, its splits and its batches. Each setting is a keyword of `ImageDataModule`."""

    def __post_init__(self) -> None:
        self._require_one_test_side()
        column_flags = self.column_flags()
        if self.folder_labels and column_flags:
            raise UserError(f"--folder-labels reads no table, so {column_flags[0]} can't act. Give one of them.")
        if self.test_image_root and not self.test_data:
            raise UserError("--test-image-root is for the table of --test-data. Give that too, or --image-root.")
        has_fixed_sides = self.test_data or self.split_column or self.leave_out
        if self.separate_groups and (self.split == "image" or not has_fixed_sides):
            raise UserError("--separate-groups needs a split by group, and --test-data, --split-column or --leave-out.")
        if self.group_copies and self.split == "image":
            raise UserError("--split image ignores groups, so --group-copies can't act. Give one of them.")
        if self.trap is not None and not self.nuisance:
            raise UserError("--trap thins pairs of label and nuisance. Name the column with --nuisance.")

    def _require_one_test_side(self) -> None:
        """Refuse a column or folds that choose the test side, together with any other flag that does."""
        flags = self.changed("split_column", "folds", "leave_out")
        if not flags:
            return
        flags += self.changed("test_fraction")
        if not self.split_column:  # a split column may leave the test side to --test-data, or leave it unseen
            flags += self.changed("test_data", "explore")
        if len(flags) > 1:
            raise UserError(f"{' and '.join(flags)} each say what is tested. Give one of them.")

    @property
    def audits_the_rim(self) -> bool:
        """Whether the rim is wanted: both `--no-rim` and `--attributes none` turn it off."""
        return self.rim and self.attributes != (NO_COLUMN,)

    @property
    def audited(self) -> list[str]:
        """The columns to audit: the nuisance, and the attributes that were asked for."""
        attributes = () if self.attributes == (NO_COLUMN,) else self.attributes
        names = [name for name in (self.nuisance, *attributes) if name]
        return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Settings(HardwareSettings, Recipe, DataSettings, StudySettings):
    """Everything that `kacim train` can be told. `load_settings` builds one from YAML and keywords."""

    def __post_init__(self) -> None:
        Recipe.__post_init__(self)
        DataSettings.__post_init__(self)
        if self.patience is not None:  # stopping early needs validation images
            object.__setattr__(self, "validate", True)

    def identity(self) -> dict[str, Any]:
        """Return the settings that all runs in a results folder share, as study.json holds them."""
        values = self.keywords(Settings)
        names = [name for name, spec in SPECS.items() if spec.identity == "always"]
        names += [name for name, default in UNSET.items() if values[name] != default]
        # The way through JSON turns tuples into lists, so that the result equals what is read from the file.
        return dict(json.loads(json.dumps({name: values[name] for name in names})))


SECTIONS: dict[str, type[Part]] = {
    "study": StudySettings,
    "data": SourceSettings,
    "split": SplitSettings,
    "recipe": Recipe,
    "hardware": HardwareSettings,
}
SPECS = {
    field.name: Spec(field.name, section, field.default, **field.metadata)
    for section, part in SECTIONS.items()
    for field in fields(part)
}
# The settings that study.json leaves out while they are at their defaults, with those defaults.
UNSET = {name: spec.default for name, spec in SPECS.items() if spec.identity == "if set"}


def find_spec(spelling: str) -> Spec:
    """Return the setting of this name or YAML key, in any letter case, and with hyphens or underscores."""
    key = spelling.lower().replace("-", "_")
    specs_by_key = {spec.key: spec for spec in SPECS.values()}
    spec = specs_by_key.get(key) or SPECS.get(key)
    if spec is None:
        raise UserError(f"There is no setting {spelling!r}. {suggestion(key, specs_by_key)}")
    return spec


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` parsed, under their fields' names. A value of None means the default, and is left out."""
    values_by_name = {find_spec(str(key)).name: value for key, value in values.items()}
    return {name: SPECS[name].parsed(value) for name, value in values_by_name.items() if value is not None}
