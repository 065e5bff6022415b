"""The device, precision and threads that runs use, and a record of them."""

import os
import platform
import re
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment

import kacim
from kacim.config.settings import HardwareSettings
from kacim.data.batches import loader_workers
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import cores
from kacim.training.cluster import OneGpuATask, launcher, local_rank_variables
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
    compile_mode: str | None = None
    deterministic: bool = False
    syncs_batchnorm: bool = False
    loader_workers: int = 0  # for images that are streamed to a GPU

    @classmethod
    def choose(cls, settings: HardwareSettings) -> Self:
        devices, nodes, ddp = settings.devices, settings.num_nodes, settings.ddp
        if nodes > 1 and settings.strategy == "parallel":
            raise UserError("Independent runs need no --num-nodes. Give each node a --shard I/N and the same --out.")
        if not (ddp or settings.sync_batchnorm):
            raise UserError("--no-sync-batchnorm is for a run on several devices. Give --strategy ddp --devices N too.")
        if settings.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it as it starts
        cluster = launcher(devices, nodes) if ddp else None
        sharing = 1 if cluster else devices  # the processes among which this one's cores are divided
        if isinstance(cluster, OneGpuATask):
            devices, nodes = 1, devices * nodes
        index = cluster.local_rank() if cluster else 0
        # A rank must not fall back to the CPU on its own.
        wanted = (
            "cuda" if cluster and settings.accelerator == "auto" and torch.cuda.device_count() else settings.accelerator
        )
        accelerator = choose_accelerator(wanted, devices, index if sharing == 1 else None)
        on_cuda = accelerator == "cuda"
        return cls(
            accelerator,
            choose_precision(settings.precision, accelerator),
            settings.threads or max(1, min(cores(), torch.get_num_threads()) // sharing),
            devices,
            nodes,
            ddp,
            cluster,
            index,
            settings.checkpoint_seconds,
            compile_mode=("reduce-overhead" if on_cuda and not ddp else "default") if settings.compile else None,
            deterministic=settings.deterministic,
            syncs_batchnorm=ddp and on_cuda and settings.sync_batchnorm,
            # From the cores, not the threads: clusters and torchrun set OMP_NUM_THREADS=1. SLURM counts cores by task.
            loader_workers=on_cuda
            * loader_workers(cores() // (1 if isinstance(cluster, SLURMEnvironment) else devices)),
        )

    def for_worker(self, index: int, port: int | None) -> Self:
        """For a process that we started on device `index`. Under DDP, the ranks meet at `port`."""
        choose_accelerator(self.accelerator, self.devices, index)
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
        modes = "".join(f", {mode}" for mode in self.modes())
        return f"{self.device_name()}, {self.precision}, CPU threads: {self.threads}{spread}{modes}"

    def modes(self) -> list[str]:
        used = {"compiled": self.compile_mode, "deterministic": self.deterministic}
        used["BatchNorm by rank"] = self.ddp and not self.syncs_batchnorm
        return [mode for mode in used if used[mode]]

    def could_use_bfloat16(self) -> bool:
        """Whether it is a CPU with instructions for that type, on which float32 is about half as fast."""
        has_them = re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", _cpu_info())
        return self.accelerator == "cpu" and self.precision == "32-true" and bool(has_them)

    def device_name(self) -> str:
        if self.accelerator == "cuda":
            return torch.cuda.get_device_name(self.index)
        named = re.search(r"model name\s*: (.+)", _cpu_info())
        return named[1] if named else platform.processor() or platform.machine()

    def environment(self) -> dict[str, Any]:
        versions = {"kacim": kacim.__version__, "python": platform.python_version()}
        return {
            "accelerator": self.accelerator,
            "device": self.device_name(),
            "precision": self.precision,
            "threads": self.threads,
            "ranks": self.ranks,
            "modes": self.modes(),
            "versions": versions | {name: version(name) for name in _PACKAGES},
        }


def _cpu_info() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""
