"""A trained classifier as one .safetensors file that says how to use it.

docs/reference/saved-models.md gives the format.
"""

import json
from collections import OrderedDict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import safetensors
import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from kacim.plumbing import checksums
from kacim.plumbing.errors import UserError, short_cause
from kacim.results import migrations
from kacim.results.folder import MODEL_FILE
from kacim.training.architecture import empty_encoder
from kacim.training.card_text import card_text
from kacim.training.frozen import Adapter, Stages, feature_probe, matching_stages
from kacim.training.memory import Memory
from kacim.training.network import Pooling, has_channels_last, make_head
from kacim.training.unfamiliarity import PREFIX, Unfamiliarity

FORMAT = 4
_FIRST_FORMAT_WITH_CHECKSUM = 2
_HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header
_UNREADABLE = (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError, RuntimeError)


class Origin(TypedDict, total=False):
    """Where a model comes from. Beside these keys it has those of `Run.as_json`."""

    choice: dict[str, Any]  # the tuned setting → its value
    settings: dict[str, Any]  # the `identity` of the study
    classes: dict[str, Any]  # which labels belong to each class, as `Classes.as_json` gives it
    timm: str  # the version that trained it
    feature_probe: Any  # a summary of one fixed image's features, where the model uses the encoder's stages
    calibrated_on: dict[str, Any]  # what a calibration was fitted on, with a sentence on the `rates` of right labels
    # The rest is for the card's text.
    arm: str
    trained_on: dict[str, Any]  # the `counts` of each class's images, and the number of `groups`
    score: str
    doubts: list[str]  # if the model was audited
    licence: str


@dataclass(frozen=True)
class ModelCard:
    """What a model file says about its weights."""

    encoder: str
    encoder_options: dict[str, Any]  # as `EncoderSource.options`
    head: str
    feature_width: int
    classes: list[str]
    image_size: int
    mean: list[float]
    std: list[float]
    test_flips: bool
    accelerator: str
    precision: str
    origin: Origin
    frozen_width: int | None = None  # of the pooled stages, where an adapter follows a frozen encoder
    calibration: dict[str, Any] | None = None  # the `slope` and the `biases` that `kacim calibrate` fitted
    threshold: float | None = None  # on the second class's probability
    bit_depth: int | None = None  # the scale of files with more than 8 bits, if its study had any


def _network(encoder: nn.Module, adapter: nn.Module | None, head: nn.Module) -> nn.Sequential:
    """Return the parts as one module, whose `state_dict` has the file's names."""
    parts = OrderedDict(
        encoder=encoder,
        pooling=Pooling(has_channels_last(encoder)),
        adapter=nn.Identity() if adapter is None else adapter,
        head=head,
    )
    return nn.Sequential(parts)


def _checksum(description: str, weights: dict[str, Tensor]) -> str:
    """Return the checksum of the card's JSON, and of the tensors' names, types, shapes and bytes."""
    names = sorted(weights)
    layout = [(name, str(weights[name].dtype), *weights[name].shape) for name in names]
    tensor_bytes = [weights[name].reshape(-1).view(torch.uint8).numpy() for name in names]
    return checksums.of_bytes(f"{description} {layout}".encode(), *tensor_bytes)


# Writing


def model_bytes(
    encoder: nn.Module,
    adapter: nn.Module | None,
    head: nn.Module,
    card: ModelCard,
    memory: Memory | None = None,
    unfamiliarity: Unfamiliarity | None = None,
) -> bytes:
    """Return the content of a model file. `encoder` is the timm model, and `adapter` follows it if it was frozen."""
    origin = card.origin | Origin(timm=timm.__version__)
    if card.frozen_width or unfamiliarity:
        origin["feature_probe"] = feature_probe(Stages(encoder), card.image_size)

    state = _network(encoder, adapter, head).state_dict()
    weights = {name: values.cpu().contiguous().clone() for name, values in state.items()}
    if memory:
        weights.update(memory.tensors())
    if unfamiliarity:
        weights.update(unfamiliarity.state_dict(prefix=PREFIX))
    return file_bytes(weights, replace(card, origin=origin))


def file_bytes(weights: dict[str, Tensor], card: ModelCard) -> bytes:
    """Return the content of a model file with this card, and with tensors named as `read_weights` returns them."""
    stored_card = {key: value for key, value in asdict(card).items() if value is not None}
    description = json.dumps({"format": FORMAT, **stored_card})
    text = card_text(card, knows_unfamiliar=any(name.startswith(PREFIX) for name in weights))
    metadata = {"kacim": description, "checksum": _checksum(description, weights), "card": text}
    return safetensors.torch.save(weights, metadata)


# Reading


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """Return a safetensors file's tensors, and its card as a dict if it is one of ours. A damaged one is refused."""
    content = path.read_bytes()  # safetensors can't open a path that is not UTF-8
    weights = safetensors.torch.load(content)
    metadata = _metadata(content)
    if "kacim" not in metadata:
        return weights, None

    card = json.loads(metadata["kacim"])
    version = card.pop("format")
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kacim.")
    if version >= _FIRST_FORMAT_WITH_CHECKSUM and metadata.get("checksum") != _checksum(metadata["kacim"], weights):
        raise checksums.Damaged(f"{path} is damaged. Copy it again, or repeat the command that made it.")
    return weights, card


def _metadata(content: bytes) -> dict[str, str]:
    """Return the metadata in a safetensors file's header."""
    header_length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + header_length])
    return header.get("__metadata__") or {}


def stored_card_text(path: Path) -> str | None:
    """Return the Markdown card inside a model file, or None if it has none or can't be read."""
    try:
        return _metadata(path.read_bytes()).get("card")
    except (FileNotFoundError, *_UNREADABLE):
        return None


def is_calibrated_model(path: Path) -> bool:
    """Return whether a file is a whole model that `kacim calibrate` wrote."""
    try:
        _, card = read_weights(path)
    except _UNREADABLE:
        return False
    return bool(card and card.get("calibration"))


def model_file_at(path: str | Path) -> Path:
    """Return the model's file that the user means by `path`, which is that file or the run's folder that holds it."""
    path = Path(path).expanduser()
    return path / MODEL_FILE if path.is_dir() else path


def read_network(path: Path) -> tuple[nn.Module, ModelCard, Memory | None, Unfamiliarity | None]:
    """Return the network in eval mode, with all else that a model holds, from the file or from the folder that has it.

    The network maps normalised images (n, 3, size, size) to logits (n, classes), through its parts `encoder`,
    `pooling`, `adapter` and `head`. Nothing is fetched.
    """
    path = model_file_at(path)
    remedy = f"Give the {MODEL_FILE} that `kacim fit` writes, or `kacim train --save-models` in each run's folder."
    if not path.is_file():
        raise UserError(f"{path} does not exist. {remedy}")
    try:
        weights, stored_card = read_weights(path)
        if stored_card is None:
            raise ValueError("it has no description")
        card = ModelCard(**stored_card)
        card.origin.setdefault("classes", migrations.classes_from_names(card.classes))
        memory = Memory.take_from(weights)
        unfamiliarity = Unfamiliarity.take_from(weights)
        network = _rebuilt_network(card, weights, path)
    except UserError:
        raise
    except _UNREADABLE as error:
        raise UserError(f"{path} is not a whole kacim model ({short_cause(error)}). {remedy}") from None
    return network.to(memory_format=torch.channels_last).eval(), card, memory, unfamiliarity


def _rebuilt_network(card: ModelCard, weights: dict[str, Tensor], path: Path) -> nn.Module:
    """Return the network that the card describes, with the weights. Refuse it if this timm would make another."""
    adapter = Adapter(card.frozen_width) if card.frozen_width else None
    head = make_head(card.head, card.feature_width, len(card.classes))
    is_other_timm = card.origin.get("timm") != timm.__version__
    try:
        encoder = empty_encoder(card.encoder, card.encoder_options)
        network = _network(encoder, adapter, head)
        network.load_state_dict(weights)
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        if is_other_timm and "timm" in card.origin:
            raise _needs_other_timm(path, card, f"can't rebuild it ({short_cause(error)})") from None
        raise ValueError(error) from None

    if card.frozen_width:
        stages = matching_stages(encoder, card.image_size, card.frozen_width, card.origin.get("feature_probe"))
        if stages is None:
            raise _needs_other_timm(path, card, f"gives other frozen features for {card.encoder}")
        network.encoder = stages
    return network


def _needs_other_timm(path: Path, card: ModelCard, trouble: str) -> UserError:
    """Return the error for a model that the installed timm can't serve, with the version that trained it."""
    version = card.origin.get("timm") or migrations.timm_of_run(path)
    remedy = f"It needs timm {version}: run `pip install timm=={version}`."
    if version is None:
        remedy = "Install the timm that trained it, which its run's run.json names under `versions`."
    return UserError(f"{path} can't be used here, because timm {timm.__version__} {trouble}. {remedy}")
