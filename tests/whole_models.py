"""Tiny models that hold one loss each, as a user saves them whole with `torch.save`.

To store them for a new format, run `python tests/whole_models.py FILE` with that format's code.
"""

import copy
import sys

import torch
from torch import nn

import kacim
from kacim.regularizers import rivals

ROWS = torch.arange(24)
LABELS = ROWS % 2
SITES = ROWS // 2 % 3


def losses():
    """Return, by name, every loss that the imported version of kacim has."""
    terms = {
        "kacim": kacim.KacIMLoss(4, 2),
        "kacim-multi": kacim.KacIMLoss(4, 2, frequencies=3, balanced=True),
        "hsic": rivals.HSICLoss(4, 2),
        "dcor": rivals.DistanceCorrelationLoss(4, 2),
        "mi": rivals.MutualInformationLoss(4, 2),
        "supcon": rivals.SupConLoss(4, 2),
    }
    if hasattr(kacim, "InvarianceLoss"):
        terms["invariance"] = kacim.InvarianceLoss(4, 3, 2, fresh=3, learned=2)
        terms["offset"] = kacim.NuisanceOffset(LABELS[:17], SITES[:17])
    return terms


def train(name, model, steps):
    """Take a step of gradient descent for each of `steps`, and return the losses."""
    values = []
    model.train()
    for step in steps:
        inputs = (torch.arange(24 * 5.0).view(24, 5).square() / 7 + step).sin() + LABELS[:, None]
        features = model["encoder"](inputs)
        logits = model["head"](features)
        if name == "offset":
            loss = nn.functional.cross_entropy(model["term"](logits, SITES), LABELS)
        elif name == "invariance":
            loss = nn.functional.cross_entropy(logits, LABELS) + model["term"](features, SITES, LABELS)
        else:
            loss = nn.functional.cross_entropy(logits, LABELS) + model["term"](features, LABELS)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
        values.append(loss.item())
    return values


def go_on(name, model):
    """Return the losses of the three steps that follow those of a stored model."""
    return train(name, model, steps=(2, 3, 4))


def store(path):
    """Save each model after two steps, beside the losses with which it then goes on."""
    torch.manual_seed(0)
    stored = {}
    for name, term in losses().items():
        model = nn.ModuleDict({"encoder": nn.Linear(5, 4), "head": nn.Linear(4, 2), "term": term})
        train(name, model, steps=(0, 1))
        stored[name] = model, go_on(name, copy.deepcopy(model))
    torch.save(stored, path)


if __name__ == "__main__":
    store(sys.argv[1])
