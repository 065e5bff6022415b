"""Seconds a run for kacim and three other pipelines, in one sitting on one machine.

    python benchmarks/pipelines.py --compile          # on a GPU: HAM10000's size, 224 px
    python benchmarks/pipelines.py --originals FOLDER --images 1024 --image-size 64 --runs 2

A run is 3 epochs of half the images and one pass over the other half. Weights are random, which costs the same.
"""

import argparse
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import machine
import numpy as np
import pytorch_lightning as pl
import timm
import torch
from machine import seconds
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from kacim.config import load_settings
from kacim.data.sources.demo import demo_table
from kacim.plumbing.process import cores, keep_freed_memory
from kacim.report.build import build_report
from kacim.study.runner import run_study
from kacim.training.network import make_head
from kacim.training.trainer import quiet_lightning

BATCH, EPOCHS = 128, 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Batch = tuple[Tensor, Tensor]


def write_jpegs(originals: Path | None, folder: Path, count: int) -> float:
    """600 × 450 files of about 270 KB, each with a corner of its own so that none is a duplicate. Returns mean KB."""
    files = originals.glob("*.jp*g") if originals else demo_table(folder.parent).parent.glob("lesion00*.png")
    photos = [Image.open(path).convert("RGB").resize((600, 450)) for path in sorted(files)]
    # Copies that were compressed hard stay small at any quality, so they get a sensor's grain back.
    grain = np.random.default_rng(0).normal(0, 3, (450, 600, 3))
    photos = [Image.fromarray((np.asarray(photo) + grain).clip(0, 255).astype(np.uint8)) for photo in photos]

    def size(quality: int) -> float:
        encoded = io.BytesIO()
        for photo in photos:
            photo.save(encoded, "JPEG", quality=quality, subsampling=0)
        return encoded.tell() / len(photos)

    quality = min(range(80, 101), key=lambda quality: abs(size(quality) - 270_000))
    for number in range(count):
        photo = photos[number % len(photos)]
        photo.paste((number % 32 * 8, number // 32 % 32 * 8, number // 1024 % 32 * 8), (0, 0, 16, 16))
        (path := folder / ("benign" if number % 5 else "malignant")).mkdir(parents=True, exist_ok=True)
        photo.save(path / f"{number}.jpg", quality=quality, subsampling=0)
    return sum(path.stat().st_size for path in folder.glob("*/*")) / count / 1e3


class Plain(pl.LightningModule):
    def __init__(self, fast: bool) -> None:
        super().__init__()
        self.fast = fast
        self.network = nn.Sequential(timm.create_model("resnet18", num_classes=0), make_head("paper", 512, 2))
        if fast:
            self.network.to(memory_format=torch.channels_last)

    def training_step(self, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def predict_step(self, batch: Batch) -> Tensor:
        return self.network(batch[0])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 2e-4, fused=self.fast or None)


class Resident:
    """Batches of uint8 images that stay on the device."""

    def __init__(self, pixels: Tensor, labels: Tensor, training: bool) -> None:
        self.pixels, self.labels, self.training = pixels, labels, training

    def __len__(self) -> int:
        return len(self.labels) // BATCH if self.training else -(-len(self.labels) // BATCH)

    def __iter__(self) -> Iterator[Batch]:
        for rows in torch.randperm(len(self.labels), device=DEVICE).split(BATCH)[: len(self)]:
            pixels = self.pixels[rows]
            if self.training:
                pixels = torch.where(torch.rand(len(rows), 1, 1, 1, device=DEVICE) < 0.5, pixels.flip(2), pixels)
            yield pixels.permute(0, 3, 1, 2).float().sub_(115).div_(58), self.labels[rows]


def lightning_run(fast: bool, train: object, test: object, precision: str) -> None:
    with quiet_lightning():
        trainer = pl.Trainer(max_epochs=EPOCHS, devices=1, precision=precision, barebones=True, benchmark=True)
        trainer.fit(model := Plain(fast), train)
        trainer.predict(model, test)


def bare_loop(train: Resident, test: Resident, precision: str) -> Callable[[], None]:
    """Only forward, backward and optimiser steps, on batches that are ready, with one model for all runs."""
    model, ready = Plain(fast=True).to(DEVICE), next(iter(train))
    optimizer = model.configure_optimizers()
    narrow = torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16-mixed")

    def run() -> None:
        model.train()
        for _ in range(EPOCHS * len(train)):
            with narrow:
                loss = model.training_step(ready)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with narrow, torch.inference_mode():
            for rows in test.labels.split(BATCH):
                model.eval().network(ready[0][: len(rows)])

    return run


def compare(args: argparse.Namespace, work: Path) -> None:
    size, half = (args.image_size,) * 2, args.images // 2
    kilobytes = write_jpegs(args.originals, work / "images", args.images)
    print(f"{machine.describe()}, {args.precision}; {args.images} JPEGs of {kilobytes:.0f} KB, at {size[0]} px")
    steps = [transforms.Resize(size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    folder = datasets.ImageFolder(work / "images", transforms.Compose([*steps, transforms.Normalize(0.45, 0.23)]))
    workers = {"num_workers": max(1, cores() - 1), "pin_memory": DEVICE == "cuda", "persistent_workers": True}
    sides = torch.randperm(args.images).split([half, args.images - half])

    def usual() -> None:
        train = DataLoader(Subset(folder, sides[0]), BATCH, shuffle=True, drop_last=True, **workers)
        lightning_run(False, train, DataLoader(Subset(folder, sides[1]), BATCH, **workers), args.precision)

    pixels = torch.randint(256, (args.images, *size, 3), dtype=torch.uint8, device=DEVICE)
    labels = torch.tensor(folder.targets, device=DEVICE)
    train, test = (Resident(pixels[rows], labels[rows], rows is sides[0]) for rows in sides)
    bare = bare_loop(train, test, args.precision)
    settings = load_settings(
        data=work / "images",
        cache_dir=work / "cache",
        out=work / "out",
        weights="none",
        runs=args.runs // 2,
        image_size=args.image_size,
        precision=args.precision,
    )
    print(f"Building kacim's cache: {seconds(lambda: run_study(settings, prepare_only=True)):.1f} s")
    bare()  # kernels are chosen on first use
    before = seconds(bare)
    results = []
    study = seconds(lambda: results.append(run_study(settings)))
    report = seconds(lambda: build_report(results[0]))
    floor = (before + seconds(bare)) / 2
    times = {
        "(a) the usual Lightning script": seconds(usual),
        "(b) Lightning, resident images": seconds(lambda: lightning_run(True, train, test, args.precision)),
        "(c) the bare steps, eager": floor,
        f"kacim, {args.runs} runs": study / args.runs,
        "the same with its report": (study + report) / args.runs,
    }
    if args.compile:
        compiled = replace(settings, compile=True, out=str(work / "compiled"))
        print(f"Compiling, with two runs: {seconds(lambda: run_study(replace(compiled, runs=1, seed=1000))):.1f} s")
        times["kacim --compile, once compiled"] = seconds(lambda: run_study(compiled)) / args.runs
    machine.header("pipeline", "seconds a run", "× (c)", "speed, × (a)")
    for name, taken in times.items():
        machine.row([name, f"{taken:.2f}", f"{taken / floor:.3f}", f"{next(iter(times.values())) / taken:.1f}"])
    print_profile(lambda: run_study(replace(settings, runs=1, lambdas=(0.2,))))  # its baseline is done


def print_profile(work: Callable[[], object]) -> None:
    with torch.profiler.profile() as profiler:
        work()
    own = "self_device_time_total" if DEVICE == "cuda" else "self_cpu_time_total"
    times = Counter({event.key: getattr(event, own) for event in profiler.key_averages()})
    machine.header("in one run of kacim", "% of the time")
    for name, taken in times.most_common(7):
        machine.row([name, f"{100 * taken / times.total():.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--originals", type=Path, help="a folder with a few of HAM10000's JPEGs (default: drawn ones)")
    parser.add_argument("--compile", action="store_true", help="also time kacim with that flag")
    parser.add_argument("--images", type=int, default=10015)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--runs", type=int, default=40, help="of kacim's study, half of them with the regulariser")
    parser.add_argument("--precision", default="bf16-mixed" if DEVICE == "cuda" else "32-true")
    keep_freed_memory()  # as the command does; here every pipeline has it
    with tempfile.TemporaryDirectory() as work:
        compare(parser.parse_args(), Path(work))


if __name__ == "__main__":
    main()
