"""The device, precision and threads that runs use, and a record of them."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch

import kacim
from kacim.config import Settings
from kacim.data.cache import cores
from kacim.errors import UserError

_PACKAGES = ("torch", "pytorch-lightning", "timm", "torchmetrics", "albumentations", "numpy", "pillow")


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    precision: str
    threads: int

    @classmethod
    def choose(cls, settings: Settings) -> Self:
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        accelerator = settings.accelerator
        if accelerator == "auto":
            accelerator = next(name for name, found in present.items() if found)
        if not present[accelerator]:
            raise UserError(f"--accelerator {accelerator}: torch finds no such GPU here. Give --accelerator cpu.")
        native_bf16 = accelerator == "cuda" and torch.cuda.get_device_capability(0)[0] >= 8
        precision = settings.precision
        if precision == "auto":
            precision = "bf16-mixed" if native_bf16 else "32-true"
        if precision == "16-mixed" and accelerator == "cpu":
            raise UserError("--precision 16-mixed needs a GPU. On a CPU, give 32-true or bf16-mixed.")
        return cls(accelerator, precision, settings.threads or min(cores(), torch.get_num_threads()))

    def device_name(self) -> str:
        if self.accelerator == "cuda":
            return torch.cuda.get_device_name()
        info = Path("/proc/cpuinfo")
        named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
        return named[1] if named else platform.processor() or platform.machine()

    def environment(self) -> dict[str, Any]:
        versions = {"kacim": kacim.__version__, "python": platform.python_version()}
        return {
            "accelerator": self.accelerator,
            "device": self.device_name(),
            "precision": self.precision,
            "threads": self.threads,
            "versions": versions | {name: version(name) for name in _PACKAGES},
        }
