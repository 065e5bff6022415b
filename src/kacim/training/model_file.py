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
from torch import nn

from kacim import atomic
from kacim.errors import UserError
from kacim.results.folder import MODEL_FILE
from kacim.training.frozen import Adapter, Stages
from kacim.training.network import make_head

FORMAT = 1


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


def save_model(path: Path, encoder: nn.Module, adapter: nn.Module | None, head: nn.Module, card: ModelCard) -> None:
    state = _network(encoder, adapter, head).state_dict()
    weights = {name: values.cpu().contiguous().clone() for name, values in state.items()}
    metadata = {"kacim": json.dumps({"format": FORMAT, **asdict(card)})}
    with atomic.new_file(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, metadata))


def load_model(path: Path) -> tuple[nn.Module, ModelCard]:
    """The network in eval mode, from the file or from the run's folder that holds it. Needs no network."""
    path = path / MODEL_FILE if path.is_dir() else path
    remedy = f"Give the {MODEL_FILE} that `kacim train --save-models` leaves in each run's folder."
    if not path.is_file():
        raise UserError(f"{path} does not exist. {remedy}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            stored = json.loads((file.metadata() or {})["kacim"])
        if (version := stored.pop("format")) <= FORMAT:
            card = ModelCard(**stored)
            architecture = card.encoder.split(".")[0]
            # A name such as hf-hub:… would make timm fetch what the file names.
            if ":" in architecture or not timm.is_model(architecture):
                raise KeyError(f"timm has no model {architecture}")
            size = {key: value for key, value in card.encoder_options.items() if key == "img_size"}
            encoder = timm.create_model(architecture, num_classes=0, **size)
            adapter = Adapter(card.frozen_width) if card.frozen_width else None
            network = _network(encoder, adapter, make_head(card.head, card.feature_width, len(card.classes)))
            network.load_state_dict(safetensors.torch.load_file(path))
            if adapter:
                network.encoder = Stages(encoder)
            return network.to(memory_format=torch.channels_last).eval(), card
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole kacim model ({str(error)[:120]}). {remedy}") from None
    raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kacim.")
