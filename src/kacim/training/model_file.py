"""A trained classifier as one .safetensors file that says how to use it. docs/predict.md gives the format."""

import json
from collections import OrderedDict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from kacim.plumbing import checksums
from kacim.plumbing.errors import UserError
from kacim.results.folder import MODEL_FILE
from kacim.training.frozen import Adapter, Stages
from kacim.training.network import make_head


@dataclass(frozen=True)
class ModelCard:
    encoder: str
    encoder_options: dict[str, Any]
    head: str
    feature_width: int
    classes: list[str]
    image_size: int
    mean: list[float]
    std: list[float]
    test_flips: bool
    accelerator: str
    precision: str
    origin: dict[str, Any]  # the run and its settings
    frozen_width: int | None = None  # of the pooled stages, where an adapter follows a frozen encoder


def _network(encoder: nn.Module, adapter: nn.Module | None, head: nn.Module) -> nn.Module:
    """Its names are those of the file."""
    return nn.Sequential(OrderedDict(encoder=encoder, adapter=adapter or nn.Identity(), head=head))


def model_bytes(encoder: nn.Module, adapter: nn.Module | None, head: nn.Module, card: ModelCard) -> bytes:
    state = _network(encoder, adapter, head).state_dict()
    weights = {name: values.cpu().contiguous().clone() for name, values in state.items()}
    described = json.dumps({"format": checksums.FORMAT, **asdict(card)})
    return safetensors.torch.save(weights, {"kacim": described, "checksum": _checksum(described, weights)})


def _checksum(described: str, weights: dict[str, Tensor]) -> str:
    layout = [(name, str(values.dtype), *values.shape) for name, values in sorted(weights.items())]
    content = (weights[name].reshape(-1).view(torch.uint8).numpy() for name in sorted(weights))
    return checksums.of_bytes(f"{described} {layout}".encode(), *content)


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """A safetensors file's tensors, and if it is one of ours, whole, its description."""
    content = path.read_bytes()  # safetensors can't open a path that is not UTF-8
    weights = safetensors.torch.load(content)
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    stored = json.loads(metadata["kacim"]) if "kacim" in metadata else None
    if stored is not None:
        checksums.require_known(version := stored.pop("format"), path)
        if version > 1 and metadata.get("checksum") != _checksum(metadata["kacim"], weights):
            raise checksums.Damaged(f"{path} is damaged. Copy it again, or repeat its `kacim train --save-models`.")
    return weights, stored


def load_model(path: Path) -> tuple[nn.Module, ModelCard]:
    """The network in eval mode, from the file or from the run's folder that holds it. Needs no network."""
    path = path / MODEL_FILE if path.is_dir() else path
    remedy = f"Give the {MODEL_FILE} that `kacim train --save-models` leaves in each run's folder."
    if not path.is_file():
        raise UserError(f"{path} does not exist. {remedy}")
    try:
        weights, stored = read_weights(path)
        if stored is None:
            raise ValueError("it has no description")
        card = ModelCard(**stored)
        architecture = card.encoder.split(".")[0]
        # A name such as hf-hub:… would make timm fetch what the file names.
        if ":" in architecture or not timm.is_model(architecture):
            raise KeyError(f"timm has no model {architecture}")
        size = {key: value for key, value in card.encoder_options.items() if key == "img_size"}
        encoder = timm.create_model(architecture, num_classes=0, **size)
        adapter = Adapter(card.frozen_width) if card.frozen_width else None
        network = _network(encoder, adapter, make_head(card.head, card.feature_width, len(card.classes)))
        network.load_state_dict(weights)
    except UserError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole kacim model ({str(error)[:120]}). {remedy}") from None
    if adapter:
        network.encoder = Stages(encoder)
    return network.to(memory_format=torch.channels_last).eval(), card
