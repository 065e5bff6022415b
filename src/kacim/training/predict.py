"""A saved model's probabilities for any number of images, a batch at a time."""

import csv
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from kacim import atomic
from kacim.data.cache import decode_all
from kacim.data.transforms import normalized
from kacim.errors import UserError
from kacim.progress import bar, say
from kacim.tables.writing import spreadsheet_text
from kacim.training.devices import choose_accelerator
from kacim.training.model_file import load_model
from kacim.training.network import probabilities

_BATCH = 64
_NARROW = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def predict(model: Path, images: Iterable[tuple[str, Path]], out: Path, accelerator: str = "auto") -> tuple[int, int]:
    """Write a row for each (name, file) that is a good image, and name the others. Returns both counts."""
    network, card = load_model(model)
    device = torch.device(choose_accelerator(accelerator, 1))
    network.to(device)
    mean, std = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (card.mean, card.std))
    # On the kind of device that it was tested on, the run's precision gives the run's probabilities.
    narrow = _NARROW.get(card.precision) if device.type == card.accelerator else None
    written = bad = 0
    stream = iter(images)
    with atomic.new_file(out) as draft, bar("Predicting", None) as advance:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["path", "label", *(f"p_{name}" for name in card.classes)])
            while batch := list(islice(stream, _BATCH)):
                names, good = [], []
                decoded = decode_all([path for _, path in batch], card.image_size, title=None)
                for (name, _), pixels in zip(batch, decoded, strict=True):
                    advance()
                    if isinstance(pixels, str):
                        say(f"Left out: {name}: {pixels}", "yellow")
                        bad += 1
                    else:
                        names.append(name)
                        good.append(pixels)
                if not good:
                    continue
                with torch.inference_mode(), torch.autocast(device.type, narrow, enabled=narrow is not None):
                    inputs = normalized(torch.from_numpy(np.stack(good)).to(device), mean, std)
                    rows = probabilities(network, inputs, card.test_flips).tolist()
                for name, row in zip(names, rows, strict=True):
                    texts = name, card.classes[int(np.argmax(row))]
                    writer.writerow([*map(spreadsheet_text, texts), *(f"{p:.9g}" for p in row)])
                written += len(rows)
        if not written:
            raise UserError(f"There is no usable image, so {out} is not written. Check the paths.")
    return written, bad
