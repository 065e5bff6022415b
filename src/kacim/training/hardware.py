"""The device, precision and threads that runs use, and a record of them."""

import os
import platform
import re
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning.plugins.environments import ClusterEnvironment

import kacim
from kacim.config.settings import HardwareSettings
from kacim.errors import UserError
from kacim.parallel import cores
from kacim.training.cluster import launcher, local_rank_variables
from kacim.training.devices import choose_accelerator, choose_precision

_PACKAGES = ("torch", "pytorch-lightning", "timm", "torchmetrics", "albumentations", "numpy", "pillow")


@dataclass(frozen=True)
class Hardware:
    accelerator: str = "cpu"
    precision: str = "32-true"
    threads: int = 1  # of each process
    devices: int = 1  # on each node
    nodes: int = 1
    ddp: bool = False  # all devices share each run
    cluster: ClusterEnvironment | None = None  # set in a process that is one of DDP's ranks
    index: int = 0  # of this process's device
    checkpoint_seconds: float = 0.0

    @classmethod
    def choose(cls, settings: HardwareSettings) -> Self:
        devices, nodes = settings.devices, settings.num_nodes
        accelerator = choose_accelerator(settings.accelerator, devices)
        if nodes > 1 and settings.strategy == "parallel":
            raise UserError("Independent runs need no --num-nodes. Give each node a --shard I/N and the same --out.")
        ddp = nodes > 1 or (devices > 1 and settings.strategy == "ddp")
        cluster = launcher(devices, nodes) if ddp else None
        threads = settings.threads or max(1, min(cores(), torch.get_num_threads()) // (1 if cluster else devices))
        precision, index = choose_precision(settings.precision, accelerator), cluster.local_rank() if cluster else 0
        return cls(accelerator, precision, threads, devices, nodes, ddp, cluster, index, settings.checkpoint_seconds)

    def for_worker(self, index: int, port: int | None) -> Self:
        """For a process that we started on device `index`. Under DDP, the ranks meet at `port`."""
        if port is None:
            return replace(self, index=index)
        os.environ.update(local_rank_variables(index, self.devices, port))
        return replace(self, index=index, cluster=launcher(self.devices, 1))

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.accelerator == "cpu" else torch.device(self.accelerator, self.index)

    @property
    def ranks(self) -> int:
        """The processes that share one run."""
        return self.devices * self.nodes if self.ddp else 1

    @property
    def is_global_zero(self) -> bool:
        """Whether this process writes the results."""
        return self.cluster is None or self.cluster.global_rank() == 0

    def __str__(self) -> str:
        spread = f", DDP on {self.ranks} devices" if self.ddp else f", {self.devices} runs at once" * (self.devices > 1)
        return f"{self.device_name()}, {self.precision}, CPU threads: {self.threads}{spread}"

    def device_name(self) -> str:
        if self.accelerator == "cuda":
            return torch.cuda.get_device_name(self.index)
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
            "ranks": self.ranks,
            "versions": versions | {name: version(name) for name in _PACKAGES},
        }
