"""Short studies on this machine's GPU: their results against a reference, and their memory. gpu_check.sh runs it."""

import contextlib
import gc
import io
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import machine
import numpy as np
import pytorch_lightning as pl
import torch

from kacim.config import load_settings
from kacim.plumbing.progress import console
from kacim.study.runner import run_study

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STUDY = {"data": "demo", "runs": 1, "epochs": 2, "batch_size": 64, "lr": 0.0002, "precision": "32-true"}

# Training magnifies rounding, and a GPU's float32 convolutions keep 10 bits. A fault moves the first loss more.
FLOAT32_LIMITS = (0.01, 0.1)  # for the first loss, and for the mean gap between probabilities
MIXED_LIMITS = (0.05, 0.1)
EXACT = (0, 0)

MEMORY_SEEDS = 5  # of two arms, which makes ten runs
WARM_UP_RUNS = 2  # in which each arm makes its kernels, graphs and workspaces
MOST_GROWTH_MB = 20  # over the other runs. The weights of one ResNet18 take 45 MB


class Outcome(NamedTuple):
    """What is compared of a run."""

    first_loss: float
    probabilities: np.ndarray


class Check(NamedTuple):
    """A study, as a function of its folder, and what it should give."""

    run: Callable[[str], list[Outcome]]
    expected: list[Outcome]
    limits: tuple[float, float]


class Interruption(Exception):
    pass


class StopInSecondEpoch(pl.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch > 0:
            raise Interruption


class NoteMemory(pl.Callback):
    """Notes the megabytes that the device holds as each run starts to train."""

    def __init__(self) -> None:
        self.megabytes: list[float] = []

    def on_train_start(self, trainer, module):
        self.megabytes.append(held_bytes() / 1e6)


def held_bytes() -> int:
    """Return the bytes of live tensors. On a GPU the allocator knows them; on a CPU, those in Python are counted."""
    if DEVICE == "cuda":
        return torch.cuda.memory_allocated()
    tensors = [value for value in gc.get_objects() if type(value) in (torch.Tensor, torch.nn.Parameter)]
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def study(out: str, callbacks: object = None, **overrides: object) -> list[Outcome]:
    """Run a short study on the demo, and return each run's outcome."""
    settings = load_settings(**STUDY | {"out": out, "accelerator": DEVICE} | overrides)
    results = run_study(settings, callbacks=callbacks)
    runs = [record.run for record in results.records()]
    return [Outcome(results.curves(run)["loss"][0], results.predictions(run).scores) for run in runs]


def resumed_study(out: str) -> list[Outcome]:
    """Interrupt a deterministic study in its second epoch, and return the outcomes once it has been resumed."""
    with contextlib.suppress(Interruption):
        study(out, [StopInSecondEpoch()], deterministic=True, checkpoint_seconds=0)
    if not list(Path(out).glob("runs/*/*.ckpt")):
        raise FileNotFoundError("the interrupted run left no checkpoint")
    return study(out, deterministic=True)


def result_checks() -> dict[str, Check]:
    """Run the references, and return the checks that this machine can make."""
    exact = study("exact", deterministic=True)  # first, as cuBLAS takes its setting when it starts
    on_cpu = study("cpu", accelerator="cpu")
    frozen_on_cpu = study("frozen-cpu", accelerator="cpu", freeze=True)
    streamed_on_cpu = study("streamed-cpu", accelerator="cpu", augment=["HorizontalFlip"])
    checks = {
        "float32, against the CPU": Check(study, on_cpu, FLOAT32_LIMITS),
        "bf16-mixed": Check(partial(study, precision="bf16-mixed"), on_cpu, MIXED_LIMITS),
        "16-mixed": Check(partial(study, precision="16-mixed"), on_cpu, MIXED_LIMITS),
        "--compile": Check(partial(study, compile=True), on_cpu, FLOAT32_LIMITS),
        "--freeze": Check(partial(study, freeze=True), frozen_on_cpu, FLOAT32_LIMITS),
        "streamed images": Check(partial(study, augment=["HorizontalFlip"]), streamed_on_cpu, FLOAT32_LIMITS),
        "DDP on two GPUs": Check(partial(study, devices=2, strategy="ddp"), on_cpu, FLOAT32_LIMITS),
        "a resumed --deterministic run, against a whole one": Check(resumed_study, exact, EXACT),
    }
    if DEVICE == "cpu":
        del checks["16-mixed"]
    if torch.cuda.device_count() < 2:
        del checks["DDP on two GPUs"]
    return checks


def results_agree() -> bool:
    """Print a row for each check of the results, and return whether all passed."""
    checks = result_checks()
    machine.header(f"check on {DEVICE}", "first loss differs by", "probabilities, on average", "limits", "")
    verdicts = []
    for number, (name, check) in enumerate(checks.items()):
        loss_limit, probability_limit = check.limits
        loss_gap = probability_gap = np.nan
        try:
            pairs = list(zip(check.run(f"check{number}"), check.expected, strict=True))
            loss_gap = max(abs(ours.first_loss - expected.first_loss) for ours, expected in pairs)
            probability_gap = max(
                np.abs(ours.probabilities - expected.probabilities).mean() for ours, expected in pairs
            )
            verdict = "ok" if loss_gap <= loss_limit and probability_gap <= probability_limit else "FAILED"
        except Exception as error:  # the other checks still have something to say
            verdict = f"FAILED: {error!r}"
        verdicts.append(verdict)
        limits = f"{loss_limit:g}, {probability_limit:g}"
        machine.row([name, f"{loss_gap:.1e}", f"{probability_gap:.1e}", limits, verdict])
    return set(verdicts) == {"ok"}


def memory_is_flat() -> bool:
    """Print how much the device's memory grows over ten runs, and return whether it stays flat."""
    machine.header(f"memory on {DEVICE}, ten runs", "MB after warming up", "most MB later", "limit of growth", "")
    verdicts = []
    for name, compiles in {"without --compile": False, "with --compile": True}.items():
        noted = NoteMemory()
        settled = most = np.nan
        try:
            study(f"memory-{compiles}", [noted], runs=MEMORY_SEEDS, epochs=1, compile=compiles)
            settled = noted.megabytes[WARM_UP_RUNS]
            most = max(noted.megabytes[WARM_UP_RUNS:])
            verdict = "ok" if most - settled <= MOST_GROWTH_MB else "FAILED"
        except Exception as error:
            verdict = f"FAILED: {error!r}"
        verdicts.append(verdict)
        machine.row([name, f"{settled:.0f}", f"{most:.0f}", MOST_GROWTH_MB, verdict])
    return set(verdicts) == {"ok"}


def main() -> int:
    print(machine.describe())
    console.file = io.StringIO()
    passed = [results_agree(), memory_is_flat()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(main())
