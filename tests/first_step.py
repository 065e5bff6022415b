"""What the first optimiser step of each run sees, taken through torch's own hook and no private name of ours."""

from pathlib import Path

import torch
from samples import read_rows
from torch.optim.optimizer import register_optimizer_step_post_hook

from kacim.cli.main import main

ARMS = ("baseline", "kacim-0.3", "kacim-multi-0.3", "hsic-0.3")
FLAGS = "--encoder test_resnet --weights none --image-size 32 --batch-size 16 --epochs 2 --runs 1 --seed 5 --threads 1"


def first_steps(images, preset):
    """For each arm: the loss, each step's rate, and each gradient's length and its product with a fixed vector."""
    steps = {}

    def note(optimizer, *_):
        (group,) = optimizer.param_groups
        gradients = [values.grad.flatten().double() for values in group["params"]]
        products = [float(each @ torch.arange(len(each), dtype=torch.float64).cos()) for each in gradients]
        notes.append({"lr": group["lr"], "norms": [float(each.norm()) for each in gradients], "products": products})

    notes, arms = [], ["--lambda", "0.3", "--regularizer", "kacim", "kacim-multi", "hsic"]
    with register_optimizer_step_post_hook(note):
        assert main(["train", "--data", str(images), "--config", preset, "--out", preset, *FLAGS.split(), *arms]) == 0
    for arm in ARMS:
        curves = read_rows(Path(preset, "runs", f"{arm}-seed5", "curves.csv"))
        own, notes = notes[: len(curves)], notes[len(curves) :]
        steps[arm] = own[0] | {"loss": float(curves[0]["loss"]), "lr": [step["lr"] for step in own]}
    return steps
