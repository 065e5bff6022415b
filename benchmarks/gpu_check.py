"""Short studies on this machine's GPU, each held against a reference. gpu_check.sh runs it."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import machine
import numpy as np
import pytorch_lightning as pl
import torch

from kacim.config import load_settings
from kacim.plumbing.progress import console
from kacim.study.runner import run_study

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STUDY = {"data": "demo", "runs": 1, "epochs": 2, "batch_size": 64, "lr": 0.0002, "precision": "32-true"}


class Interruption(Exception):
    pass


class StopInSecondEpoch(pl.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch:
            raise Interruption


def study(out: str, callbacks: object = None, **own: object) -> list[tuple[float, np.ndarray]]:
    """The first loss and the test probabilities of each run."""
    results = run_study(load_settings(**STUDY | {"out": out, "accelerator": DEVICE} | own), callbacks=callbacks)
    runs = [record.run for record in results.records()]
    return [(results.curves(run)["loss"][0], results.predictions(run).probabilities) for run in runs]


def resumed(out: str) -> list[tuple[float, np.ndarray]]:
    with contextlib.suppress(Interruption):
        study(out, [StopInSecondEpoch()], deterministic=True, checkpoint_seconds=0)
    if not list(Path(out).glob("runs/*/*.ckpt")):
        raise FileNotFoundError("the interrupted run left no checkpoint")
    return study(out, deterministic=True)


def main() -> int:
    print(machine.describe())
    console.file = io.StringIO()
    exact = study("exact", deterministic=True)  # first, as cuBLAS takes its setting when it starts
    reference, frozen = study("cpu", accelerator="cpu"), study("frozen-cpu", accelerator="cpu", freeze=True)
    piped = study("piped-cpu", accelerator="cpu", augment=["HorizontalFlip"])
    # Training magnifies rounding, and a GPU's float32 convolutions keep 10 bits. A fault moves the first loss more.
    checks = {
        "float32, against the CPU": (study, reference, 0.01),
        "bf16-mixed": (lambda out: study(out, precision="bf16-mixed"), reference, 0.05),
        "16-mixed": (lambda out: study(out, precision="16-mixed"), reference, 0.05),
        "--compile": (lambda out: study(out, compile=True), reference, 0.01),
        "--freeze": (lambda out: study(out, freeze=True), frozen, 0.01),
        "streamed images": (lambda out: study(out, augment=["HorizontalFlip"]), piped, 0.01),
        "DDP on two GPUs": (lambda out: study(out, devices=2, strategy="ddp"), reference, 0.01),
        "a resumed --deterministic run, against a whole one": (resumed, exact, 0),
    }
    if DEVICE == "cpu":
        del checks["16-mixed"]
    if torch.cuda.device_count() < 2:
        del checks["DDP on two GPUs"]
    machine.header(f"check on {DEVICE}", "first loss differs by", "probabilities, on average", "limits", "")
    failed = False
    for number, (name, (work, expected, limit)) in enumerate(checks.items()):
        limits = limit, 0.1 * bool(limit)
        try:
            pairs = list(zip(work(f"check{number}"), expected, strict=True))
            gaps = [max(np.abs(ours[part] - theirs[part]).mean() for ours, theirs in pairs) for part in (0, 1)]
            outcome = "ok" if gaps[0] <= limits[0] and gaps[1] <= limits[1] else "FAILED"
        except Exception as error:  # the other checks still have something to say
            gaps, outcome = [np.nan] * 2, f"FAILED: {error!r}"
        failed |= outcome != "ok"
        machine.row([name, *(f"{gap:.1e}" for gap in gaps), "{:g}, {:g}".format(*limits), outcome])
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(main())
