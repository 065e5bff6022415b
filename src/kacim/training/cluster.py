"""The ranks of a DDP run: what SLURM or torchrun says about this process, and how the ranks talk to each other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment
from torch import Tensor

from kacim.config.settings import HardwareSettings
from kacim.plumbing.errors import UserError

Value = TypeVar("Value")

# For each kind of launcher but srun, the variables with a process's rank and with the number of processes.
_LAUNCHERS = {
    "torchrun, or a launcher like it,": ("RANK", "WORLD_SIZE"),
    "mpirun": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "mpiexec": ("PMI_RANK", "PMI_SIZE"),
}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here on, SLURM's numbers are for a batch script, salloc's shell and the like


class _Launch(NamedTuple):
    """This process's place among those that one command started."""

    launcher: str
    rank: int
    processes: int


class OneGpuATask(SLURMEnvironment):
    """Under --gpus-per-task=1 each rank sees its own GPU alone, as number 0. To Lightning it is then a node."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Do nothing, since `launcher` has checked the job against the flags."""


def require_one_job(settings: HardwareSettings, shard: tuple[int, int] | None) -> None:
    """Refuse a process that was launched with others, unless they are the ranks of a run or have a shard each."""
    launch = _launch()
    if launch is None:
        return
    if settings.ddp and launcher(settings.devices, settings.num_nodes) is not None:
        return
    if shard is not None and shard[1] > 1 and shard[0] % launch.processes == launch.rank:
        return
    on_node = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE", "").split("(")[0]
    devices = int(on_node or launch.processes)
    raise UserError(
        f"{launch.launcher} started {launch.processes} processes, and each would do the whole study. To share each run "
        f"among them, use torchrun or srun with --strategy ddp --devices {devices} --num-nodes "
        f"{max(1, launch.processes // devices)}. To give each device runs of its own, which is faster, start one "
        f"process with --devices {devices}, or give process I its own --shard I/{launch.processes}."
    )


def _launch() -> _Launch | None:
    """Return how this process was launched, if that was together with others."""
    if _tasks_of_srun() > 1 and not TorchElasticEnvironment.detect():
        return _Launch("srun", int(os.environ["SLURM_PROCID"]), _tasks_of_srun())
    for name, (rank_variable, count_variable) in _LAUNCHERS.items():
        if rank_variable in os.environ and int(os.environ.get(count_variable, 1)) > 1:
            return _Launch(name, int(os.environ[rank_variable]), int(os.environ[count_variable]))
    return None


def _tasks_of_srun() -> int:
    """Return the number of tasks that srun started with this one, or 0 in a batch script or an interactive shell."""
    is_in_step = int(os.environ.get("SLURM_STEP_ID", _FIRST_SPECIAL_STEP)) < _FIRST_SPECIAL_STEP
    is_typed_in_shell = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid())
    if not is_in_step or is_typed_in_shell or "SLURM_PROCID" not in os.environ:
        return 0
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def launcher(devices: int, nodes: int) -> ClusterEnvironment | None:
    """Return the launcher that started this process as one rank of a DDP run, or None if the ranks are ours to start.

    A launch that does not fit the flags is refused, with the command that would.
    """
    flags = f"train --strategy ddp --devices {devices} --num-nodes {nodes} …"
    srun_command = f"srun --nodes {nodes} --ntasks-per-node {devices} kacim {flags}"
    torchrun_command = f"torchrun --nnodes {nodes} --nproc-per-node {devices} -m kacim {flags}"
    if TorchElasticEnvironment.detect():
        _check_torchrun(devices, nodes, torchrun_command)
        return TorchElasticEnvironment()
    # Lightning takes a job named "interactive" or "bash" for no job, and srun inside salloc inherits that name.
    if SLURMEnvironment.detect() or _tasks_of_srun() > 1:
        _check_slurm_job(devices, nodes, srun_command)
        environment = OneGpuATask if _is_bound_to_one_gpu() else SLURMEnvironment
        return environment(auto_requeue=False)  # Lightning's requeueing resumes in mid-epoch, on the wrong images
    if nodes > 1:
        raise UserError(
            f"--num-nodes {nodes} needs a launcher. Under SLURM: {srun_command} "
            f"Elsewhere, on each node: {torchrun_command}"
        )
    return None


def _check_torchrun(devices: int, nodes: int, right_command: str) -> None:
    ranks = int(os.environ["WORLD_SIZE"])
    ranks_on_node = int(os.environ["LOCAL_WORLD_SIZE"])
    if ranks != devices * nodes or ranks_on_node != devices:
        raise UserError(f"torchrun started {ranks} ranks, which the flags don't fit: {right_command}")


def _check_slurm_job(devices: int, nodes: int, right_command: str) -> None:
    tasks = int(os.environ["SLURM_NTASKS"])
    tasks_per_node = os.environ.get("SLURM_NTASKS_PER_NODE", "").split("(")[0]  # SLURM may write 4(x2)
    if tasks != devices * nodes or tasks_per_node not in ("", str(devices)):
        raise UserError(
            f"DDP needs one task a device, {devices} on each of {nodes} nodes, and this job has {tasks} in all. "
            f"Ask for --nodes {nodes} --ntasks-per-node {devices}, and run: {right_command}"
        )
    if not tasks_per_node or _tasks_of_srun() != tasks:
        raise UserError(f"In a SLURM job, srun must start the ranks, with --ntasks-per-node. Run: {right_command}")


def _is_bound_to_one_gpu() -> bool:
    """Return whether SLURM shows this task only the one GPU that it gave it."""
    asks_for_binding = (
        bool(os.environ.get("SLURM_GPUS_PER_TASK"))
        or bool(os.environ.get("SLURM_GPU_BIND"))
        or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
    )
    return asks_for_binding and torch.cuda.device_count() == 1


def is_first_rank(settings: HardwareSettings) -> bool:
    """Return whether this process is the one that writes and reports. A process that is no rank always is."""
    cluster = launcher(settings.devices, settings.num_nodes) if settings.ddp else None
    return cluster is None or cluster.global_rank() == 0


def local_rank_variables(rank: int, ranks: int, port: int) -> dict[str, str]:
    """Return the variables that torchrun would set for one of `ranks` processes on this machine."""
    return {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "GROUP_RANK": "0",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": "kacim",
    }


@contextmanager
def process_group(cluster: ClusterEnvironment | None, accelerator: str) -> Iterator[None]:
    """Connect the ranks, once for all the runs of a command. Connecting again may meet stale keys."""
    if cluster is None or dist.is_initialized():
        yield
        return
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    # Where this is unset, Lightning's launcher picks a thread count of its own for the first run.
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    if accelerator == "cuda":
        torch.cuda.set_device(cluster.local_rank())
    backend = "nccl" if accelerator == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL
    dist.init_process_group(backend, rank=cluster.global_rank(), world_size=cluster.world_size())
    yield
    dist.destroy_process_group()  # not after an error: it would wait for ranks that are gone


def from_first_rank(value: Value, cluster: ClusterEnvironment | None) -> Value:
    """Return rank 0's `value` on every rank. Ranks may see a shared folder in different states, and must act alike."""
    if cluster is None:
        return value
    message = [value]
    dist.broadcast_object_list(message)
    return message[0]


def rows_of_all_ranks(rank_rows: Tensor, ranks: int) -> Tensor:
    """Return all ranks' rows (n, width) in the data's order, in which each rank has every `ranks`-th row."""
    if ranks == 1:
        return rank_rows
    rows_by_rank = [rank_rows] * ranks  # placeholders, which the gathering replaces
    dist.all_gather_object(rows_by_rank, rank_rows)
    all_rows = rank_rows.new_empty(sum(map(len, rows_by_rank)), rank_rows.shape[1])
    for rank, rows in enumerate(rows_by_rank):
        all_rows[rank::ranks] = rows
    return all_rows
