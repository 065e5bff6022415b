"""The timm encoder and its starting weights."""

import copy
import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import is_model_in_modules
from torch import nn

from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.results.folder import MODEL_FILE
from kacim.training.model_file import read_weights
from kacim.training.network import pooled

_HUB_FILE = "model.safetensors"
_ANY_SIZE = ("vision_transformer", "deit", "eva")  # timm's families that can resize their positions as they run


class EncoderSource:
    """Makes the encoder that a name and `weights` stand for. Pretrained weights are fetched only when first needed."""

    def __init__(self, encoder: str, weights: str | None, image_size: int | None) -> None:
        self.image_size = image_size
        self.random_start = (weights or "").lower() == "none"
        self.file = Path(weights).expanduser() if weights and not self.random_start else None
        if self.file and self.file.is_dir():
            self.file /= MODEL_FILE
        if self.file and not self.file.is_file():
            raise UserError(f"--weights {self.file} is not a file. Give a file, or none for a random start.")
        if not timm.is_model(encoder):
            raise UserError(f"timm has no model {encoder!r}. {suggestion(encoder, timm.list_models())}")
        try:
            config = timm.models.get_pretrained_cfg(encoder)
        except RuntimeError:
            tagged = timm.list_pretrained(encoder.split(".")[0] + ".*")
            raise UserError(f"timm has no weights {encoder!r}. {suggestion(encoder, tagged)}") from None
        # A bare name stands for timm's default weights, which may change: record the full tag.
        self.name = f"{config.architecture}.{config.tag}" if config and config.tag else encoder
        self.mean = config.mean if config else IMAGENET_MEAN
        self.std = config.std if config else IMAGENET_STD
        self._hub_id = config.hf_hub_id if config else None
        self.options: dict[str, Any] = {}
        self._native_size = config.input_size[-1] if config else 224
        if config and config.fixed_input_size and image_size:
            self.options["img_size"] = image_size
        elif config and config.fixed_input_size and is_model_in_modules(self.name, _ANY_SIZE):
            self.options["dynamic_img_size"] = True
        self._start: nn.Module | None = None

    def weights_identity(self) -> str:
        if self.file:
            with self.file.open("rb") as content:
                return "sha256:" + hashlib.file_digest(content, "sha256").hexdigest()[:16]
        return "none" if self.random_start else "pretrained"

    def create(self, pretrained: bool = False) -> nn.Module:
        """The network up to its pooled features; random, from the global generator, unless `pretrained`."""
        options = dict(self.options)
        # timm asks the hub even for weights that it has, which makes a node with no network wait.
        if pretrained and self._hub_id and isinstance(file := try_to_load_from_cache(self._hub_id, _HUB_FILE), str):
            options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}  # that loader is for .npz files
        return timm.create_model(self.name, pretrained=pretrained, num_classes=0, **options)

    def load(self, seed: int | None = None) -> nn.Module:
        """A new encoder with its starting weights. `seed` fixes a random start."""
        with torch.random.fork_rng(devices=[], enabled=seed is not None or not self.random_start):
            if not self.random_start:
                self._start = self._start or (self._from_file(self.file) if self.file else self._pretrained())
                return copy.deepcopy(self._start)
            if seed is not None:
                torch.default_generator.manual_seed(seed + 2**32)  # apart from the head's draws
            return self.create()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_start": None}  # a worker loads weights of its own

    def _pretrained(self) -> nn.Module:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            return self.create(pretrained=True)
        except Exception as error:  # the hub's clients raise errors of many kinds
            raise UserError(
                f"The pretrained weights {self.name} can't be had ({_first_line(error)}). On a machine with a "
                f"network, download {_HUB_FILE} from huggingface.co/timm/{self.name} and give it as "
                "--weights FILE. For a random start, give --weights none."
            ) from None

    def _from_file(self, file: Path) -> nn.Module:
        encoder = self.create()
        wanted = encoder.state_dict()
        try:
            if file.suffix == ".npz":  # Google's ViT and BiT files, which the model itself reads
                encoder.load_pretrained(str(file))  # type: ignore[operator]
                return encoder
            is_safetensors = file.suffix == ".safetensors"  # one of ours is checked
            state = read_weights(file)[0] if is_safetensors else timm.models.load_state_dict(str(file))
            state = timm.models.clean_state_dict(state)
            if "head.0.weight" in state:  # a model or a checkpoint of ours
                state = {key.removeprefix("encoder."): state[key] for key in state if key.startswith("encoder.")}
            state = {key: values for key, values in state.items() if key in wanted}
            if self.options and state.keys() == wanted.keys():  # timm fits a transformer's positions to the size
                overlay = {"state_dict": state, "custom_load": False}
                options = {"num_classes": 0, "pretrained_cfg_overlay": overlay, **self.options}
                state = timm.create_model(self.name, pretrained=True, **options).state_dict()
            missing = encoder.load_state_dict(state, strict=False).missing_keys
        except UserError:
            raise
        except Exception as error:  # so do the readers of weights
            raise UserError(
                f"--weights {file} does not load into {self.name}: {_first_line(error)}. Check --encoder."
            ) from None
        if missing:
            raise UserError(f"--weights {file} lacks {short_list(missing, 3)}. Give the --encoder that it is for.")
        return encoder

    @cached_property
    def feature_width(self) -> int:
        return feature_width(self.load(0), self.image_size or self._native_size, self.name)


def feature_width(encoder: nn.Module, image_size: int, name: str = "The encoder") -> int:
    """Found by a trial, which leaves the encoder as it was."""
    modes = {module: module.training for module in encoder.modules()}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            images = torch.zeros(2, 3, image_size, image_size).to(next(encoder.parameters(), torch.zeros(0)))
            return pooled(encoder.eval()(images)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{name} can't take an image_size of {image_size}: {_first_line(error)}") from None
    finally:
        for module, mode in modes.items():
            module.training = mode


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
