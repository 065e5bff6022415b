"""Tiny model files with random weights, for tests that need no study."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from kacim.training.architecture import empty_encoder
from kacim.training.frozen import Adapter, Stages
from kacim.training.model_file import ModelCard, model_bytes
from kacim.training.network import make_head
from kacim.training.unfamiliarity import Unfamiliarity

SIZE = 16
TINY_VIT = {
    "architecture": "test_vit",
    "model_args": {"depth": 1, "embed_dim": 8, "num_heads": 2, "patch_size": 4},
    "input_size": [3, SIZE, SIZE],
    "fixed_input_size": True,
    "img_size": SIZE,
}


def write_model(
    path="model.safetensors", classes=("benign", "malignant"), transformer=False, frozen=False, limit=None, **fields
):
    name, options = ("hf-hub:lab/tiny", TINY_VIT) if transformer else ("test_resnet", {})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        encoder = empty_encoder(name, options).eval()
        features = Stages(encoder, output_only=not frozen)(torch.randn(8, 3, SIZE, SIZE)).detach()
        adapter = Adapter(features.shape[1]) if frozen else None
        width = Adapter.width if frozen else features.shape[1]
        head = make_head("linear", width, len(classes))
    head[0].weight.data *= 5  # so that images differ in their probabilities
    card = {
        "encoder": name,
        "encoder_options": options,
        "head": "linear",
        "feature_width": width,
        "classes": list(classes),
        "image_size": SIZE,
        "mean": [0.5, 0.4, 0.3],
        "std": [0.1, 0.2, 0.3],
        "test_flips": False,
        "accelerator": "cpu",
        "precision": "32-true",
        "origin": {},
        "frozen_width": features.shape[1] if frozen else None,
    }
    unfamiliarity = None
    if limit:
        width = Stages(encoder)(torch.zeros(1, 3, SIZE, SIZE)).shape[1]
        unfamiliarity = Unfamiliarity(torch.zeros(width), torch.eye(width) / limit)
    Path(path).write_bytes(model_bytes(encoder, adapter, head, ModelCard(**card | fields), None, unfamiliarity))
    return str(path)


def inputs_for(model, files):
    images = []
    for file in files:
        with Image.open(file) as image:
            images.append(model.preprocess(image))
    return torch.stack(images)


def probabilities_in(rows):
    return np.array([[float(cell) for name, cell in row.items() if name.startswith("p_")] for row in rows])
