"""What SLURM or torchrun says about this process, and whether the flags fit it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment

from kacim.config.settings import HardwareSettings
from kacim.plumbing.errors import UserError

Value = TypeVar("Value")


class OneGpuATask(SLURMEnvironment):
    """Under --gpus-per-task=1 each rank sees its own GPU alone, as number 0. To Lightning it is then a node."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """`launcher` has done that."""


def launcher(devices: int, nodes: int) -> ClusterEnvironment | None:
    """The launcher that started this process as one rank of a DDP run, or None if the ranks are ours to start."""
    variables, ranks = os.environ, devices * nodes
    flags = f"train --strategy ddp --devices {devices} --num-nodes {nodes} …"
    srun = f"srun --nodes {nodes} --ntasks-per-node {devices} kacim {flags}"
    torchrun = f"torchrun --nnodes {nodes} --nproc-per-node {devices} -m kacim {flags}"
    if TorchElasticEnvironment.detect():
        if (int(variables["WORLD_SIZE"]), int(variables["LOCAL_WORLD_SIZE"])) != (ranks, devices):
            raise UserError(f"torchrun started {variables['WORLD_SIZE']} ranks, which the flags don't fit: {torchrun}")
        return TorchElasticEnvironment()
    if SLURMEnvironment.detect():
        tasks, per_node = int(variables["SLURM_NTASKS"]), variables.get("SLURM_NTASKS_PER_NODE")
        if tasks != ranks or (per_node and per_node.split("(")[0] != str(devices)):
            raise UserError(
                f"DDP needs one task a device, {devices} on each of {nodes} nodes, and this job has {tasks} in all. "
                f"Ask for --nodes {nodes} --ntasks-per-node {devices}, and run: {srun}"
            )
        in_batch_script = variables.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in variables
        if in_batch_script or not per_node or "SLURM_PROCID" not in variables:
            raise UserError(f"In a SLURM job, srun must start the ranks, with --ntasks-per-node. Run: {srun}")
        binding = [variables.get(f"SLURM_{name}", "") for name in ("GPUS_PER_TASK", "GPU_BIND", "TRES_PER_TASK")]
        bound = torch.cuda.device_count() == 1 and (binding[0] or binding[1] or "gpu" in binding[2])
        kind = OneGpuATask if bound else SLURMEnvironment
        return kind(auto_requeue=False)  # its requeueing resumes in mid-epoch, on the wrong images
    if nodes > 1:
        raise UserError(
            f"--num-nodes {nodes} needs a launcher. Under SLURM: {srun} Elsewhere, on each node: {torchrun}"
        )
    return None


def is_first_rank(settings: HardwareSettings) -> bool:
    cluster = launcher(settings.devices, settings.num_nodes) if settings.ddp else None
    return cluster is None or cluster.global_rank() == 0


def local_rank_variables(rank: int, ranks: int, port: int) -> dict[str, str]:
    """What torchrun would set for one of `ranks` processes on this machine."""
    own = dict.fromkeys(("RANK", "LOCAL_RANK"), rank) | dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), ranks)
    shared = {"GROUP_RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "kacim"}
    return {name: str(value) for name, value in (own | shared).items()}


@contextmanager
def process_group(cluster: ClusterEnvironment | None, accelerator: str) -> Iterator[None]:
    """Connect the ranks, once for all the runs of a study."""
    if cluster is None:
        yield
        return
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    # Where this is unset, Lightning's launcher picks a thread count of its own for the first run.
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    if accelerator == "cuda":
        torch.cuda.set_device(cluster.local_rank())
    backend = "nccl" if accelerator == "cuda" else "gloo"
    dist.init_process_group(backend, rank=cluster.global_rank(), world_size=cluster.world_size())
    yield
    dist.destroy_process_group()  # not after an error: it would wait for ranks that are gone


def from_first_rank(value: Value, cluster: ClusterEnvironment | None) -> Value:
    """Rank 0's `value`. Ranks may see a shared folder in different states, and must act alike."""
    held = [value]
    if cluster:
        dist.broadcast_object_list(held)
    return held[0]
