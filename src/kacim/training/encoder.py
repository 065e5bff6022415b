"""The encoder that a run starts from: a timm model with its starting weights, or a module of the user's."""

import copy
import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import is_model_in_modules
from torch import Tensor, nn

from kacim.data.transforms import Normalization
from kacim.plumbing.errors import UserError, short_cause, short_list
from kacim.results.folder import MODEL_FILE
from kacim.training.architecture import describe
from kacim.training.frozen import Adapter
from kacim.training.memory import NO_HASHES, Memory
from kacim.training.model_file import read_weights
from kacim.training.network import has_channels_last, pooled

_HUB_FILE = "model.safetensors"
_RESIZING_FAMILIES = ("vision_transformer", "deit", "eva")  # timm's models that can resize their positions as they run
_USUAL_IMAGE_SIZE = 224
_ENCODER_SEED_OFFSET = 2**32  # keeps the encoder's draws apart from the head's


class EncoderSource:
    """Makes the encoder that a name and `weights` stand for. Pretrained weights are fetched only when first needed."""

    def __init__(self, encoder: str, weights: str | None, image_size: int | None) -> None:
        self.image_size = image_size
        self.random_start = (weights or "").lower() == "none"
        self.file = _weights_file(weights) if weights and not self.random_start else None

        self._description = describe(encoder)
        config = self._description.config
        self.name = self._description.name
        self._native_size = config.input_size[-1]

        self._size_options: dict[str, Any] = {}  # for `timm.create_model`
        if config.fixed_input_size and image_size:
            self._size_options["img_size"] = image_size
        elif config.fixed_input_size and is_model_in_modules(self._description.architecture, _RESIZING_FAMILIES):
            self._size_options["dynamic_img_size"] = True
        self._start: nn.Module | None = None  # the encoder with its starting weights, which each run copies

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_start": None}  # a worker loads weights of its own

    @property
    def options(self) -> dict[str, Any]:
        """What a model file needs beside the name, to rebuild the encoder."""
        return self._size_options | self._description.hub_options

    @property
    def normalization(self) -> Normalization:
        """The mean and deviation that the starting weights were trained with."""
        card, _ = self._card_and_memory
        if card:
            return tuple(card["mean"]), tuple(card["std"])
        return tuple(self._description.config.mean), tuple(self._description.config.std)

    @property
    def memory(self) -> np.ndarray:
        """The short hashes of the files that the starting weights were trained on, as far as kacim trained them."""
        _, memory = self._card_and_memory
        return memory.encoder if memory else NO_HASHES

    @cached_property
    def _card_and_memory(self) -> tuple[dict[str, Any] | None, Memory | None]:
        """What the file of weights says of itself, if it is a model that kacim saved."""
        if not self.file or self.file.suffix != ".safetensors":
            return None, None
        self.load()  # which refuses a file that can't be read
        weights, card = read_weights(self.file)
        return card, Memory.take_from(weights)

    @property
    def licence(self) -> str:
        """A sentence on the terms of the starting weights."""
        if self.random_start:
            return "The encoder started from random weights, so no licence of pretrained ones applies."
        if self.file:
            return "The encoder started from a file of weights, whose own licence applies."
        if licence := self._description.config.license:
            return f"The encoder's pretrained weights are under the licence {licence}, as timm lists them."
        return f"timm lists no licence for the encoder's pretrained weights, {self.name}. Ask their publisher."

    def weights_identity(self) -> str:
        """Return what a results folder records of the starting weights: "pretrained", "none" or a file's hash."""
        if self.file:
            with self.file.open("rb") as content:
                return "sha256:" + hashlib.file_digest(content, "sha256").hexdigest()[:16]
        return "none" if self.random_start else "pretrained"

    @cached_property
    def feature_width(self) -> int:
        """The number of features that the encoder gives for an image."""
        return feature_width(self.load(0), self.image_size or self._native_size, self.name)

    def load(self, seed: int | None = None) -> nn.Module:
        """Return a new encoder with its starting weights.

        `seed` fixes a random start. Only a random start with no seed moves torch's global generator.
        """
        if self.random_start and seed is None:
            return self.create()
        with torch.random.fork_rng(devices=[]):
            if self.random_start and seed is not None:
                torch.default_generator.manual_seed(seed + _ENCODER_SEED_OFFSET)
                return self.create()
            if self._start is None:
                self._start = self._from_file(self.file) if self.file else self._pretrained()
            return copy.deepcopy(self._start)

    def create(self, pretrained: bool = False, overlay: dict[str, Any] | None = None) -> nn.Module:
        """Return the network up to its pooled features. Unless `pretrained`, the global generator draws its weights.

        `overlay` tells timm where to take the pretrained weights from.
        """
        name = self._description.timm_name
        return timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, num_classes=0, **self._size_options)

    def _pretrained(self) -> nn.Module:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        hub_id = self._description.config.hf_hub_id
        overlay = None
        try:
            if hub_id and not self._description.hub_options:
                # timm asks the hub even for weights that it has, which makes a node with no network wait.
                cached_file = try_to_load_from_cache(hub_id, _HUB_FILE)
                if isinstance(cached_file, str):
                    overlay = {"file": cached_file, "custom_load": False}  # a model's custom loader is for .npz files
            return self.create(pretrained=True, overlay=overlay)
        except Exception as error:  # the hub's clients raise errors of many kinds
            raise UserError(
                f"The pretrained weights {self.name} can't be had ({short_cause(error)}). {self._how_to_get_weights()} "
                "For a random start, give --weights none."
            ) from None

    def _how_to_get_weights(self) -> str:
        """Return a sentence on where timm's own description says that the pretrained weights are."""
        config = self._description.config
        if config.hf_hub_id:
            repository, _, _ = config.hf_hub_id.partition("@")
            source = f"{config.hf_hub_filename or _HUB_FILE} from huggingface.co/{repository}"
        elif config.url:
            source = str(config.url)
        else:
            return "timm has none for this model, so give a file of your own as --weights FILE."
        return f"On a machine with a network, download {source} and give it as --weights FILE."

    def _from_file(self, file: Path) -> nn.Module:
        encoder = self.create()
        try:
            missing = self._load_file_into(encoder, file)
        except UserError:
            raise
        except Exception as error:  # the readers of weights raise errors of many kinds
            raise UserError(
                f"--weights {file} does not load into {self.name}: {short_cause(error)}. Check --encoder."
            ) from None
        if missing:
            raise UserError(f"--weights {file} lacks {short_list(missing, 3)}. Give the --encoder that it is for.")
        return encoder

    def _load_file_into(self, encoder: Any, file: Path) -> list[str]:
        """Give `encoder` the file's weights, and return the names of those that the file lacks."""
        if file.suffix == ".npz":  # Google's ViT and BiT files, which the model itself reads
            encoder.load_pretrained(str(file))
            return []
        needed_names = encoder.state_dict().keys()
        state = {name: values for name, values in _encoder_weights(file).items() if name in needed_names}
        if self._size_options and state.keys() == needed_names:
            state = self._fitted_to_image_size(state)
        return list(encoder.load_state_dict(state, strict=False).missing_keys)

    def _fitted_to_image_size(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a transformer's weights with their positions resized, as timm does to the pretrained ones."""
        overlay = {"state_dict": state, "custom_load": False, "source": None}  # a source would come before the state
        return self.create(pretrained=True, overlay=overlay).state_dict()


def _weights_file(weights: str) -> Path:
    """Return the file that `--weights` names. A run's folder stands for the model in it."""
    file = Path(weights).expanduser()
    if file.is_dir():
        file /= MODEL_FILE
    if not file.is_file():
        raise UserError(f"--weights {file} is not a file. Give a file, or none for a random start.")
    return file


def _encoder_weights(file: Path) -> dict[str, Tensor]:
    """Return the weights in a file under timm's names. Of a kacim model or checkpoint, only the encoder's."""
    if file.suffix == ".safetensors":
        state, _ = read_weights(file)  # which checks the file if it is one of ours
    else:
        state = timm.models.load_state_dict(str(file))
    state = timm.models.clean_state_dict(state)
    is_kacim_model = "head.0.weight" in state
    if not is_kacim_model:
        return state
    return {name.removeprefix("encoder."): values for name, values in state.items() if name.startswith("encoder.")}


class StartingEncoder(NamedTuple):
    """An encoder before training, with what the classifier needs to know of it."""

    network: nn.Module
    width: int  # of its pooled features
    name: str | None = None  # None for a module of the user's
    normalization: Normalization | None = None  # that its weights expect, where that is known


def starting_encoder(
    encoder: str | nn.Module | EncoderSource | None, weights: str | None, image_size: int | None, seed: int | None
) -> StartingEncoder:
    """Return the encoder that the classifier's arguments stand for."""
    if encoder is None:  # as a checkpoint records a module of the user's
        raise UserError("This model has an encoder of your own. Pass one like it: encoder=MyEncoder().")
    if isinstance(encoder, nn.Module):
        if weights not in (None, "none"):
            raise UserError("`weights` is for a timm name. Load them into your own encoder before you pass it.")
        if isinstance(encoder, Adapter):
            return StartingEncoder(encoder, encoder.width)
        return StartingEncoder(encoder, feature_width(encoder, image_size or _USUAL_IMAGE_SIZE))

    source = EncoderSource(encoder, weights, image_size) if isinstance(encoder, str) else encoder
    network = source.load(seed).to(memory_format=torch.channels_last)
    normalization = None if source.random_start else source.normalization
    return StartingEncoder(network, source.feature_width, source.name, normalization)


def feature_width(encoder: nn.Module, image_size: int, name: str = "The encoder") -> int:
    """Return the width of the encoder's pooled features. It is found by a trial, which leaves the encoder as it was."""
    was_training = {module: module.training for module in encoder.modules()}
    any_weight = next(encoder.parameters(), torch.zeros(0))  # for its device and type
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            images = torch.zeros(2, 3, image_size, image_size).to(any_weight)
            output = encoder.eval()(images)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{name} can't take an image_size of {image_size}: {short_cause(error)}") from None
    finally:
        for module, training in was_training.items():
            module.training = training
    channels_last = has_channels_last(encoder)
    width = pooled(output, channels_last).shape[1]
    # A square image gives square maps, which shows on which side of them the channels are.
    if output.ndim == 4 and not channels_last and output.shape[1] == output.shape[2] != output.shape[3]:
        _, side, _, channels = output.shape
        raise UserError(
            f"{name} gives maps of the shape (n, {side}, {side}, {channels}), which seem to have their channels last. "
            "If so, set `encoder.output_fmt = 'NHWC'`. Otherwise pool them to (n, d) inside the encoder."
        )
    return width
