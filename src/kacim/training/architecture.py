"""A timm network without its weights: where its description comes from, and how it is rebuilt from a model file.

A name such as `hf-hub:owner/model` stands for a `config.json` on the Hugging Face hub, which names one of timm's
architectures and its arguments. A saved model keeps those, so that loading it never asks the hub.
"""

import inspect
import logging
from pathlib import Path
from typing import Any, NamedTuple

import timm
from huggingface_hub import try_to_load_from_cache
from timm.models import PretrainedCfg
from torch import nn

from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from kacim.plumbing.errors import UserError, short_cause, suggestion

_HUB_PREFIXES = ("hf-hub:", "hf_hub:")  # timm takes both spellings


class Description(NamedTuple):
    """What timm knows of an encoder's name."""

    name: str  # as a study records it
    timm_name: str  # for `timm.create_model`
    architecture: str
    config: PretrainedCfg  # of its pretrained weights
    hub_options: dict[str, Any]  # what `empty_encoder` needs beside the name; empty unless it is from the hub


def describe(name: str) -> Description:
    """Return the description of one of timm's own models, or of one on the hub. An unknown name is refused."""
    if name.startswith(_HUB_PREFIXES):
        return _from_hub(name.partition(":")[2])
    return _from_registry(name)


def _from_registry(name: str) -> Description:
    if not timm.is_model(name):
        advice = suggestion(name, timm.list_models())
        if "/" in name:
            advice = "A model on the Hugging Face hub is named as hf-hub:OWNER/MODEL."
        raise UserError(f"timm has no model {name!r}. {advice}")
    current_name = _current_name(name)
    architecture = current_name.split(".")[0]
    try:
        config = timm.models.get_pretrained_cfg(current_name) or PretrainedCfg()
    except RuntimeError:
        tagged_names = timm.list_pretrained(f"{architecture}.*")
        raise UserError(f"timm has no weights {name!r}. {suggestion(name, tagged_names)}") from None
    # A bare name stands for timm's default weights, which may change: record the full tag.
    full_name = f"{config.architecture}.{config.tag}" if config.tag else current_name
    # Stored studies used ImageNet's normalisation for a deprecated name. Where that is right, they can go on under it.
    keeps_its_name = current_name != name and (config.mean, config.std) == (IMAGENET_MEAN, IMAGENET_STD)
    recorded_name = name if keeps_its_name else full_name
    return Description(recorded_name, full_name, architecture, config, hub_options={})


def _current_name(name: str) -> str:
    """Return what timm builds for a deprecated name such as xception. Under that name it describes no weights."""
    architecture, _, tag = name.partition(".")
    current_name = timm.models.get_deprecated_models().get(architecture) or name
    if tag and "." not in current_name:
        return f"{current_name}.{tag}"
    return current_name


def _from_hub(hub_id: str) -> Description:
    name = f"hf-hub:{hub_id}"
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        settings, architecture, model_args = timm.models.load_model_config_from_hf(_at_cached_commit(hub_id))
        config = PretrainedCfg(**settings)
    except Exception as error:  # the hub's clients raise errors of many kinds
        raise UserError(
            f"{name} gives no config.json that timm can read ({short_cause(error)}). Check the name, and that the "
            "model is published for timm. A gated model needs `hf auth login`. For a machine with no network, run "
            "the command with --prepare on one that has, with the same HF_HOME."
        ) from None
    if not timm.is_model(architecture):
        raise UserError(f"{name} is a {architecture!r}, which timm {timm.__version__} does not have. Upgrade timm.")
    hub_options = {
        "architecture": architecture,
        "model_args": {key: value for key, value in model_args.items() if _shapes_the_network(key)},
        "input_size": list(config.input_size),
        "fixed_input_size": config.fixed_input_size,
    }
    return Description(name, f"hf-hub:{_at_cached_commit(hub_id)}", architecture, config, hub_options)


def _at_cached_commit(hub_id: str) -> str:
    """Return `owner/model@commit` for a model that has been fetched before, and else `hub_id` as it is.

    The hub is not asked about a commit's files once they are here, so a node with no network does not wait.
    """
    repository, _, revision = hub_id.partition("@")
    config_file = try_to_load_from_cache(repository, "config.json", revision=revision or None)
    if not isinstance(config_file, str):
        return hub_id
    commit = Path(config_file).parent.name  # the cache keeps it as snapshots/COMMIT/config.json
    return f"{repository}@{commit}"


def empty_encoder(name: str, options: dict[str, Any]) -> nn.Module:
    """Return the network that a model file describes, with random weights.

    The file may come from anyone. So it can only name an architecture that the installed timm has, with arguments
    for that network's constructor: nothing is fetched, and no other file is opened. A ValueError refuses the rest.
    """
    architecture = options.get("architecture", name).split(".")[0]
    if ":" in architecture or not timm.is_model(architecture):
        raise ValueError(f"timm {timm.__version__} has no model {architecture}")

    keywords = dict(options.get("model_args", {}))
    for key in keywords:
        if not _shapes_the_network(key):
            raise ValueError(f"its encoder may not be given {key}")
    if "architecture" in options:  # the hub's weights may be for another size than timm's own
        keywords["pretrained_cfg_overlay"] = {key: options[key] for key in ("input_size", "fixed_input_size")}
    if "img_size" in options:
        keywords["img_size"] = options["img_size"]
    keywords["num_classes"] = 0
    return timm.create_model(architecture, pretrained=False, **keywords)


def _shapes_the_network(keyword: str) -> bool:
    """Return whether timm hands this keyword to the network. Its other ones can make it fetch or open a file."""
    factory_keywords = inspect.signature(timm.create_model).parameters
    return keyword not in factory_keywords and not keyword.startswith("pretrained")
