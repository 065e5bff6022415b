from pathlib import Path

import pytest
import torch

import kacim
from kacim.config import Settings
from kacim.plumbing.errors import UserError
from kacim.training.cluster import require_one_job
from kacim.training.hardware import Hardware

STEP = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "study", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_STEP_ID": "0"}


def choose(monkeypatch, variables, **settings):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return Hardware.choose(Settings(**{"accelerator": "cpu"} | settings))


@pytest.mark.parametrize(
    ("variables", "settings", "remedy"),
    [
        (STEP | {"SLURM_NTASKS": "1"}, {"strategy": "ddp", "devices": 2}, "srun --nodes 1 --ntasks-per-node 2"),
        (STEP | {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "4"}, {"devices": 2, "num_nodes": 2}, "srun --nodes 2"),
        (
            {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"},
            {"strategy": "ddp", "devices": 2},
            "srun must start the ranks",
        ),
        ({}, {"num_nodes": 2}, "torchrun --nnodes 2"),
        ({}, {"num_nodes": 2, "strategy": "parallel"}, "--shard"),
        ({}, {"accelerator": "cuda", "devices": torch.cuda.device_count() + 1}, "--gres=gpu"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused_with_the_right_command(monkeypatch, variables, settings, remedy):
    with pytest.raises(UserError, match=remedy):
        choose(monkeypatch, variables, **settings)


def test_a_task_of_srun_is_a_rank_under_ddp(monkeypatch):
    variables = STEP | {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}
    rank = choose(monkeypatch, variables, devices=2, num_nodes=2)
    assert (rank.ranks, rank.index, rank.is_global_zero) == (4, 1, False)


def test_srun_inside_salloc_starts_ranks(monkeypatch):
    variables = STEP | {"SLURM_JOB_NAME": "interactive", "SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}
    assert choose(monkeypatch, variables, devices=2, num_nodes=2).cluster.global_rank() == 3


TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "x"}
FOUR_TASKS = STEP | {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}


@pytest.mark.parametrize(
    ("variables", "settings", "remedy"),
    [
        (TORCHRUN, {}, "--strategy ddp --devices 2 --num-nodes 1"),
        (TORCHRUN, {"strategy": "ddp"}, "--strategy ddp --devices 2"),
        (TORCHRUN, {"devices": 2}, "--strategy ddp --devices 2"),
        (TORCHRUN, {"shard": "0/2"}, "its own --shard I/2"),
        (FOUR_TASKS, {}, "--strategy ddp --devices 2 --num-nodes 2"),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, {"strategy": "ddp", "devices": 2}, "mpirun"),
    ],
)
def test_processes_that_would_each_do_the_whole_study_are_refused(monkeypatch, variables, settings, remedy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=f"(?=.*each would do the whole study).*{remedy}"):
        kacim.run_study(data="demo", **settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        (FOUR_TASKS, (7, 8)),
        (FOUR_TASKS | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (FOUR_TASKS | {"SLURM_STEP_ID": "4294967290"}, None),
        (FOUR_TASKS | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": "1"}, None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),
    ],
    ids=["its own shard", "a step of one task", "salloc's shell", "srun --pty bash", "a batch script"],
)
def test_a_process_with_work_of_its_own_is_no_rank(monkeypatch, variables, shard):
    lone = choose(monkeypatch, variables, devices=2)
    require_one_job(Settings(devices=2), shard)
    assert (lone.ranks, lone.is_global_zero, lone.precision) == (1, True, "32-true")
