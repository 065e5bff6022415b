"""The device, precision and threads that runs use, and a record of them."""

import logging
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
from kacim.training.cluster import OneGpuATask, is_first_rank, launcher, local_rank_variables
from kacim.training.devices import choose_accelerator, choose_precision, is_gpu_without_bfloat16

log = logging.getLogger(__name__)

_RECORDED_PACKAGES = ("torch", "pytorch-lightning", "timm", "torchmetrics", "albumentations", "numpy", "pillow")


@dataclass(frozen=True)
class Hardware:
    """What the hardware flags come to in this process."""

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
        """Return the hardware that the flags ask for, and refuse what this machine or job can't give."""
        _refuse_idle_flags(settings)
        if settings.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it as it starts

        devices = settings.devices
        nodes = settings.num_nodes
        cluster = launcher(devices, nodes) if settings.ddp else None
        if isinstance(cluster, OneGpuATask):
            nodes = devices * nodes
            devices = 1
        index = cluster.local_rank() if cluster else 0
        starts_workers = cluster is None and devices > 1

        wanted = settings.accelerator
        if cluster and wanted == "auto" and torch.cuda.device_count() > 0:
            wanted = "cuda"  # a rank must not fall back to the CPU on its own
        accelerator = choose_accelerator(wanted, devices, None if starts_workers else index)
        on_cuda = accelerator == "cuda"
        syncs_batchnorm = settings.ddp and on_cuda and settings.sync_batchnorm
        compile_mode = _compile_mode(settings, on_cuda)
        if compile_mode and syncs_batchnorm:
            compile_mode = None
            if is_first_rank(settings):
                log.warning(
                    "--compile is skipped, because synchronised BatchNorm would cut the compiled network apart at "
                    "every layer. To compile under DDP, give --no-sync-batchnorm too."
                )
        return cls(
            accelerator=accelerator,
            precision=choose_precision(settings.precision, accelerator),
            threads=settings.threads or _threads_of_each(devices if starts_workers else 1),
            devices=devices,
            nodes=nodes,
            ddp=settings.ddp,
            cluster=cluster,
            index=index,
            checkpoint_seconds=settings.checkpoint_seconds,
            compile_mode=compile_mode,
            deterministic=settings.deterministic,
            syncs_batchnorm=syncs_batchnorm,
            loader_workers=_workers_of_each(devices, cluster) if on_cuda else 0,
        )

    def for_worker(self, index: int, port: int | None) -> Self:
        """Return the hardware of a process that we started on device `index`. Under DDP, the ranks meet at `port`."""
        choose_accelerator(self.accelerator, self.devices, index)  # tries the GPU, which the parent did not
        if port is None:
            return replace(self, index=index)
        os.environ.update(local_rank_variables(index, self.devices, port))
        return replace(self, index=index, cluster=launcher(self.devices, 1))

    @property
    def device(self) -> torch.device:
        """The device that this process computes on."""
        if self.accelerator == "cpu":
            return torch.device("cpu")
        return torch.device(self.accelerator, self.index)

    @property
    def ranks(self) -> int:
        """The number of processes that share one run."""
        return self.devices * self.nodes if self.ddp else 1

    @property
    def is_global_zero(self) -> bool:
        """Whether this process writes the results."""
        return self.cluster is None or self.cluster.global_rank() == 0

    def __str__(self) -> str:
        parts = [self.device_name(), self.precision, f"CPU threads: {self.threads}"]
        if self.ddp:
            parts.append(f"DDP on {self.ranks} devices")
        elif self.devices > 1:
            parts.append(f"{self.devices} runs at once")
        return ", ".join(parts + self.modes())

    def modes(self) -> list[str]:
        """Return the names of the optional ways of computing that are in use."""
        modes = []
        if self.compile_mode:
            modes.append("compiled")
        if self.deterministic:
            modes.append("deterministic")
        if self.ddp and not self.syncs_batchnorm:
            modes.append("BatchNorm by rank")
        return modes

    def could_use_bfloat16(self) -> bool:
        """Return whether this is float32 on a CPU with instructions for bfloat16, which is about twice as fast."""
        has_instructions = re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", _cpu_info()) is not None
        return self.accelerator == "cpu" and self.precision == "32-true" and has_instructions

    def could_use_float16(self) -> bool:
        """Return whether this is a GPU with no bfloat16, in another precision than its own fast one."""
        return self.precision != "16-mixed" and is_gpu_without_bfloat16(self.accelerator)

    def device_name(self) -> str:
        """Return the maker's name of the GPU or the processor."""
        if self.accelerator == "cuda":
            return torch.cuda.get_device_name(self.index)
        model_name = re.search(r"model name\s*: (.+)", _cpu_info())
        if model_name:
            return model_name[1]
        return platform.processor() or platform.machine()

    def environment(self) -> dict[str, Any]:
        """Return what a run's record says of the hardware and the software."""
        versions = {"kacim": kacim.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _RECORDED_PACKAGES}
        return {
            "accelerator": self.accelerator,
            "device": self.device_name(),
            "precision": self.precision,
            "threads": self.threads,
            "ranks": self.ranks,
            "modes": self.modes(),
            "versions": versions,
        }


def _refuse_idle_flags(settings: HardwareSettings) -> None:
    """Refuse a flag that could do nothing with the chosen strategy."""
    if settings.num_nodes > 1 and settings.strategy == "parallel":
        raise UserError("Independent runs need no --num-nodes. Give each node a --shard I/N and the same --out.")
    if not settings.sync_batchnorm and not settings.ddp:
        raise UserError("--no-sync-batchnorm is for a run on several devices. Give --strategy ddp --devices N too.")


def _threads_of_each(processes: int) -> int:
    """Return the CPU threads of each of the `processes` that divide this one's cores."""
    available = min(cores(), torch.get_num_threads())
    return max(1, available // processes)


def _workers_of_each(devices: int, cluster: ClusterEnvironment | None) -> int:
    """Return the loader workers for each GPU.

    They follow from the cores and not from the threads, because clusters and torchrun set OMP_NUM_THREADS=1.
    """
    if isinstance(cluster, SLURMEnvironment):  # which gives each task cores of its own
        return loader_workers(cores())
    return loader_workers(cores() // devices)


def _compile_mode(settings: HardwareSettings, on_cuda: bool) -> str | None:
    """Return the mode for `torch.compile`, or None for no compilation. "reduce-overhead" uses CUDA graphs."""
    if not settings.compile:
        return None
    return "reduce-overhead" if on_cuda and not settings.ddp else "default"


def _cpu_info() -> str:
    """Return Linux's description of the processor, which is empty on other systems."""
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""
