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
    regular_expression,
    setting,
    whole,
    with_home,
)
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables import NO_COLUMN

MAX_RUNS = 10_000
RIM = "rim"  # the attribute that comes from the images themselves, unless the user has a column of that name
TUNING_LAMBDAS = (0.1, 0.5, 0.9)
NEED_IMAGES = ("flips", "crop", "augment", "test_flips")  # these act on images, which --freeze does not keep
_POOLING = ("split", "folds", "leave_out", "test_fraction", "test_data")
ADAPTED = ("epochs", "batch_size", "lr")  # a small set changes those of these that the user has not given
_SHORT_PRECISIONS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}

SomePart = TypeVar("SomePart", bound="Part")


def pooling_settings(explore: bool) -> list[str]:
    """Return the settings that ask for another split than a source's own. Exploring folds divide its training side."""
    return [name for name in _POOLING if not (explore and name == "folds")]


def is_rim(attribute: str) -> bool:
    """Return whether an attribute is called as the images' own rim is."""
    return attribute.lower() == RIM


@dataclass(frozen=True)
class Part:
    """Some of the settings."""

    def keywords(self, part: type["Part"]) -> dict[str, Any]:
        """Return the values of those settings that belong to `part`, by name."""
        return {field.name: getattr(self, field.name) for field in fields(part)}

    def as_json(self, part: type["Part"]) -> dict[str, Any]:
        """Return those `keywords` in JSON's types, as they are read back from a file. A DataFrame is only named."""
        return dict(json.loads(json.dumps(self.keywords(part), default=str)))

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
        (0.1,),
        "the regulariser's weight, λ in (1 − λ)·cross-entropy − λ·κ. Each value is an arm, which is compared with the "
        "baseline. --lambda 0 trains the baseline alone",
        BELOW_ONE,
        value_name="LAMBDA",
        many=True,
        alias="lambda",
        arm=True,
    )
    regularizers: tuple[str, ...] = option(
        ("kacim",),
        "the terms that λ weighs, with an arm for each: {regularizers}, or your own as module.Class",
        name_or_class,
        value_name="NAME",
        many=True,
        alias="regularizer",
    )
    arms: list[Any] | None = option(None, "a list of arms, each with a regulariser and settings of its own", None)
    tune: bool = option(
        False,
        "choose each run's λ on validation images, among the values of --lambda. With fewer than two of those, "
        f"{short_list(TUNING_LAMBDAS)} are added",
        SWITCH,
    )
    save_models: bool = option(False, "keep each run's model, as model.safetensors in its folder", SWITCH)
    logger: tuple[str, ...] = option(
        (),
        "log each run with csv, tensorboard or wandb, under logs/ in the results folder",
        choice("csv", "tensorboard", "wandb"),
        value_name="NAME",
        many=True,
    )
    gallery: bool = option(True, "show the worst mistakes, rims and copies in images.html, beside the report", SWITCH)
    runs: int | None = option(
        20,
        "how many seeds each arm is trained on. Unless it is given, --folds and --leave-out choose one for each fold "
        "or value",
        whole(1, MAX_RUNS),
        value_name="N",
    )
    seed: int = option(
        0, "the first run's seed, which fixes its split and its random start", whole(0, 2**32 - 1), value_name="SEED"
    )
    shard: tuple[int, int] | None = option(
        None,
        "do only part I of N of the runs, counted from 0. All parts write to one results folder",
        part_of_parts,
        value_name="I/N",
    )
    out: str | None = option(
        None,
        "the results folder (default: one in results/, named for the data and the settings)",
        with_home,
        value_name="DIR",
    )


@dataclass(frozen=True)
class SourceSettings(Part):
    """Where the images are, and how their labels, groups and attributes are read.

    A folder's identity holds a fingerprint of what the options here find, and not their values.
    """

    data: str | FrameSource | None = option(
        None,
        "the images: a folder, an archive, a table, ham10000, or demo, which is generated and has smaller defaults "
        "(default: ham10000 if it is in data/, and else demo)",
        value_name="SOURCE",
        takes_frame=True,
    )
    path_column: str | None = option(
        None,
        "the table's column of image paths or ids, or a pattern of columns such as 's{study_id}' (default: found by "
        "its name)",
        value_name="COLUMN",
    )
    label_column: str | None = option(
        None, "the table's column of labels (default: found by its name)", value_name="COLUMN"
    )
    group_column: str | None = option(
        None,
        "the table's column of patients, whose images stay on one side of a split, or none (default: found "
        "by its name, or the folders below the classes)",
        value_name="COLUMN",
    )
    group_pattern: str | None = option(
        None,
        "a regular expression that finds the patient in an image's path, such as 'person\\d+'. If it has "
        "brackets, the id is what they match",
        regular_expression,
        value_name="REGEX",
    )
    image_root: str | None = option(
        None, "the folder or archive that holds a table's images (default: the table's folder)", value_name="ROOT"
    )
    test_image_root: str | None = option(
        None,
        "the folder or archive that holds the images of a --test-data table (default: the table's folder, or "
        "--image-root)",
        value_name="ROOT",
    )
    metadata: str | FrameSource | None = option(
        None,
        "a second table with a row for each image, which adds attributes and groups",
        with_home,
        value_name="TABLE",
        takes_frame=True,
    )
    attributes: tuple[str, ...] = option(
        (),
        "columns that the score might lean on, such as the site, to be audited; or none (default: HAM10000's own)",
        value_name="COLUMN",
        many=True,
    )
    labels: tuple[str, ...] = option(
        (),
        "columns whose numbers are names and not amounts, such as the codes of sites",
        value_name="COLUMN",
        many=True,
    )
    numbers: tuple[str, ...] = option(
        (), "columns whose numbers are amounts and not names, such as a size", value_name="COLUMN", many=True
    )
    rim: bool = option(True, "check whether the images' outer edges alone predict the label", SWITCH)
    group_copies: bool = option(
        True, "keep copies, crops and other views of one thing on one side of each split", SWITCH
    )
    separate_groups: bool = option(
        False, "take equal ids in different sources, sites or sides for different patients", SWITCH
    )
    task: str | None = option(
        None,
        "the task: binary or multiclass (default: binary for HAM10000, and else the classes that are found)",
        choice("binary", "multiclass"),
        value_name="TASK",
    )
    positive: tuple[str, ...] = option(
        (),
        "the classes that count as positive; all others are then negative (default: found by a name such as malignant)",
        value_name="CLASS",
        many=True,
    )
    keep_labels: tuple[str, ...] = option(
        (),
        "labels that count as they stand, though they look missing (NA), uncertain, misspelt or joined (a;b), or are "
        "new to the model",
        value_name="LABEL",
        many=True,
    )
    folder_labels: bool = option(
        False,
        "take the folders' names as the classes, even if there is a table or they look like something else",
        SWITCH,
    )
    skip_bad: bool = option(
        False, "leave out and list the images that are broken, missing or have no clear label", SWITCH
    )
    bit_depth: int | None = option(
        None,
        "the bits that PNG and TIFF files of more than 8 really use, such as 12 (default: as the training images show)",
        whole(8, 16),
        value_name="N",
    )
    cache_dir: str = option(
        "data/.cache",
        "the folder that keeps decoded images and unpacked archives for the next time",
        with_home,
        value_name="DIR",
    )

    @property
    def named_groups(self) -> list[str]:
        """The value of --group-column as a list, which is empty without that flag."""
        return [self.group_column] if self.group_column else []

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
        "group",
        "what stays whole on one side of the split: group, such as a patient, or only each image",
        choice("group", "image"),
        value_name="UNIT",
        identity="always",
    )
    test_fraction: float = setting(
        0.5,
        "the share of each class that is tested. 0 trains and saves a final model on all the images",
        BELOW_ONE,
        value_name="SHARE",
        identity="always",
    )
    train_fraction: float = setting(
        1.0, "train on only this share of the training side", UP_TO_ONE, value_name="SHARE", identity="always"
    )
    label_noise: float = setting(
        0.0,
        "make this share of the training labels wrong, as an experiment",
        BELOW_ONE,
        value_name="SHARE",
        identity="always",
    )
    test_data: str | FrameSource | None = option(
        None,
        "a folder, archive or table that every run is tested on, in place of a random split",
        value_name="SOURCE",
        takes_frame=True,
    )
    split_column: str | None = setting(
        None,
        "the column that puts each image in train, val or test (default: folders with those names, or a column "
        "called split)",
        value_name="COLUMN",
        column=True,
    )
    pool_sides: bool = option(
        False, "pool a source's own training and test sides and split anew, as asking for any other split does", None
    )
    folds: int | None = setting(
        None, "cross-validate, so that K runs in a row test each image once", whole(2, 1000), value_name="K"
    )
    leave_out: str | None = setting(
        None,
        "test each value of this column, such as the site, in a run that trains on the other values",
        value_name="COLUMN",
        column=True,
    )
    nuisance: str | None = setting(
        None,
        "a column that the model should not need, such as the site. Arms are then compared by the AUROC that is "
        "balanced on it",
        value_name="COLUMN",
        column=True,
    )
    trap: float | None = setting(
        None,
        "make --nuisance a stronger shortcut, as an experiment: train on only this share of each rare pair of label "
        "and nuisance",
        ZERO_TO_ONE,
        value_name="SHARE",
    )
    validate: bool = setting(
        False,
        "hold out a part of the training side, and score it after each epoch. kacim calibrate can use its predictions",
        SWITCH,
    )
    train_on_validation: bool = setting(False, "train on a source's own validation side too, as kacim fit does", None)
    validation_fraction: float = setting(
        0.2, "the share of the training side that is held out for validation", INSIDE_UNIT, value_name="SHARE"
    )
    explore: bool = setting(
        False,
        "score validation images only, and leave the test side unseen while you try settings. With --folds, the "
        "training side is cross-validated",
        SWITCH,
    )


@dataclass(frozen=True)
class BatchSettings(Part):
    """How images become batches."""

    image_size: int = setting(
        224, "the side of the square that images are resized to", whole(8, 2048), value_name="PIXELS", identity="always"
    )
    batch_size: int = setting(
        128,
        "the number of images in a step, over all the devices of a run",
        whole(2),
        value_name="N",
        identity="always",
    )
    flips: str = setting(
        "horizontal",
        "the random flips in training: horizontal, or dihedral for all eight flips and quarter turns",
        choice("horizontal", "dihedral"),
        value_name="KIND",
        arm=True,
    )
    crop: float = setting(
        1.0,
        "crop training images at random, to no less than this share of their side",
        UP_TO_ONE,
        value_name="SHARE",
        arm=True,
    )
    augment: list[Any] | None = setting(
        None, "a list of albumentations transforms, which replace the flips and the crop", None, identity="always"
    )


@dataclass(frozen=True)
class ModelSettings(Part):
    """The network, its loss and its optimisers. Each setting is an argument of `KacIMClassifier`."""

    encoder: str = setting(
        "resnet18.a1_in1k",
        "the network that turns images into features: a timm model's name, or hf-hub:OWNER/MODEL",
        value_name="NAME",
        identity="always",
    )
    weights: str | None = setting(
        None,
        "the encoder's starting weights: a file of weights, a model that kacim saved, or none for a random start "
        "(default: its pretrained ones)",
        value_name="FILE",
        identity="always",
    )
    head: str = setting(
        "paper",
        "the layers after the encoder: paper, which has two hidden layers, or linear",
        choice("paper", "linear"),
        value_name="KIND",
    )
    lr: float = setting(
        0.0002, "the network's learning rate, for AdamW", POSITIVE, value_name="RATE", arm=True, identity="always"
    )
    weight_decay: float = setting(
        0.00001, "the network's weight decay", NOT_NEGATIVE, value_name="DECAY", arm=True, identity="always"
    )
    ridge: float = setting(
        0.0,
        "add this times the sum of the squared weights to the loss. It is for the small network of --freeze",
        NOT_NEGATIVE,
        value_name="WEIGHT",
        arm=True,
    )
    schedule: str = setting(
        "constant",
        "how the learning rate moves: constant, or one-cycle, which rises to --lr and then falls to 0",
        choice("constant", "one-cycle"),
        value_name="KIND",
        arm=True,
    )
    label_smoothing: float = setting(
        0.0, "the share of each target that is spread over all classes", BELOW_ONE, value_name="SHARE", arm=True
    )
    class_weights: bool = setting(False, "give each class the same total weight in the cross-entropy", SWITCH, arm=True)
    gce_q: float = setting(
        0.0,
        "the q of the generalised cross-entropy, which resists wrong labels. 0 is the plain cross-entropy",
        ZERO_TO_ONE,
        value_name="Q",
        arm=True,
    )
    prior_bias: bool = setting(
        True,
        "start the last layer's bias at the logarithms of the classes' shares",
        SWITCH,
        arm=True,
        identity="always",
    )
    inner_lr: float = setting(
        0.07,
        "the learning rate of the regulariser's frequencies",
        POSITIVE,
        value_name="RATE",
        arm=True,
        identity="always",
    )
    inner_weight_decay: float = setting(
        0.01,
        "the weight decay of the regulariser's frequencies",
        NOT_NEGATIVE,
        value_name="DECAY",
        arm=True,
        identity="always",
    )
    remedy: str = option(
        "none",
        "add an arm that trains against --nuisance, with offset, weights or dro",
        choice("none", "offset", "weights", "dro"),
        value_name="NAME",
        arm=True,
    )
    warm_up: float = setting(
        0.0,
        "bring λ in over this share of the steps: it is 0 in their first half, and rises in the second",
        ZERO_TO_ONE,
        value_name="SHARE",
        arm=True,
    )
    test_flips: bool = setting(False, "average each prediction over four mirror images", SWITCH, arm=True)


@dataclass(frozen=True)
class Recipe(BatchSettings, ModelSettings):
    """How one run trains."""

    epochs: int = setting(
        3, "the number of passes over the training images", whole(1), value_name="N", arm=True, identity="always"
    )
    adapt: tuple[str, ...] = option(
        (), "which of epochs, batch_size and lr a small set may change (default: those that you do not give)", None
    )
    patience: int | None = setting(
        None,
        "stop after this many epochs with no better validation AUROC, and test the best epoch's weights",
        whole(1),
        value_name="EPOCHS",
    )
    freeze: bool = setting(
        False,
        "encode the images once, and train only a small network on their features, which is quick on a CPU",
        SWITCH,
    )

    def __post_init__(self) -> None:
        unused = self.changed(*NEED_IMAGES)
        if self.freeze and unused:
            raise UserError(f"--freeze encodes each image once, as it is, so {short_list(unused)} can't act. Drop one.")


@dataclass(frozen=True)
class HardwareSettings(Part):
    """Where the runs train, and with which kernels."""

    accelerator: str = option(
        "auto",
        "the kind of device: auto, cpu, cuda or mps",
        choice("auto", "cpu", "cuda", "mps", aliases={"gpu": "cuda"}),
        value_name="KIND",
    )
    devices: int = option(1, "the number of GPUs, or of CPU processes, on each node", whole(1, 64), value_name="N")
    num_nodes: int = option(
        1, "the number of nodes that share each run, under srun or torchrun", whole(1, 4096), value_name="N"
    )
    strategy: str = option(
        "auto",
        "how devices share the work: parallel gives each device runs of its own, and ddp spreads each run over "
        "all devices. auto is ddp only on several nodes",
        choice("auto", "parallel", "ddp"),
        value_name="NAME",
    )
    precision: str = option(
        "auto",
        "the precision: 32-true, bf16-mixed or 16-mixed. auto is bf16-mixed on GPUs that have it",
        choice("auto", "32-true", "bf16-mixed", "16-mixed", aliases=_SHORT_PRECISIONS),
        value_name="TYPE",
    )
    compile: bool = option(
        False, "compile the network with torch.compile, once for the study. On a GPU it uses CUDA graphs", SWITCH
    )
    deterministic: bool = option(False, "on a GPU, use only the slower kernels whose results repeat exactly", SWITCH)
    sync_batchnorm: bool = option(
        True, "under ddp on GPUs, take BatchNorm's statistics over all devices' images, which is slower", SWITCH
    )
    threads: int | None = option(
        None, "the number of CPU threads in each process (default: its cores)", whole(1, 4096), value_name="N"
    )
    checkpoint_seconds: float = option(
        30.0,
        "save a checkpoint at the end of an epoch once this much work is unsaved",
        NOT_NEGATIVE,
        value_name="SECONDS",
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
        has_fixed_sides = self.test_data or self.split_column or self.leave_out or self.takes_own_split
        if self.separate_groups and (self.split == "image" or not has_fixed_sides):
            raise UserError("--separate-groups needs a split by group, and --test-data, --split-column or --leave-out.")
        if self.trap is not None and not self.nuisance:
            raise UserError("--trap thins pairs of label and nuisance. Name the column with --nuisance.")

    def _require_one_test_side(self) -> None:
        """Refuse a column or folds that choose the test side, together with any other flag that does."""
        # While exploring, the folds divide the training side, and so do not choose the test side.
        flags = self.changed("split_column", "leave_out") + ([] if self.explore else self.changed("folds"))
        if not flags:
            return
        flags += self.changed("test_fraction")
        if not self.split_column:  # a split column may leave the test side to --test-data, or leave it unseen
            flags += self.changed("test_data", "explore")
        if len(flags) > 1:
            raise UserError(f"{' and '.join(flags)} each say what is tested. Give one of them.")

    @property
    def takes_own_split(self) -> bool:
        """Whether a source's own sides are used if it has any, since no other split is asked for."""
        return not self.pool_sides and not self.changed("split_column", *pooling_settings(self.explore))

    @property
    def keeps_copies_together(self) -> bool:
        return self.group_copies and self.split == "group"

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
        values = self.as_json(Settings)
        names = [name for name, spec in SPECS.items() if spec.identity == "always"]
        names += [name for name, spec in SPECS.items() if spec.identity == "if set" and values[name] != UNSET[name]]
        return {name: values[name] for name in names}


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
# It has `group_copies` only where copies have changed the groups, so that a study with none keeps its folder's name.
UNSET = {name: spec.default for name, spec in SPECS.items() if spec.identity == "if set"} | {"group_copies": False}


def find_spec(spelling: str) -> Spec:
    """Return the setting of this name or YAML key, in any letter case, and with hyphens or underscores."""
    key = spelling.lower().replace("-", "_")
    if key == "lam":  # as the classifier calls it, since Python reserves the word lambda
        key = "lambda"
    specs_by_key = {spec.key: spec for spec in SPECS.values()}
    spec = specs_by_key.get(key) or SPECS.get(key)
    if spec is None:
        raise UserError(f"There is no setting {spelling!r}. {suggestion(key, specs_by_key)}")
    return spec


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` parsed, under their fields' names. A value of None means the default, and is left out."""
    values_by_name = {find_spec(str(key)).name: value for key, value in values.items()}
    if len(values_by_name) < len(values):
        raise UserError("One setting is given twice, in two spellings. Keep one.")
    return {name: SPECS[name].parsed(value) for name, value in values_by_name.items() if value is not None}
