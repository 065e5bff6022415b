import pytest
import torch

from kacim.config import Settings
from kacim.plumbing.errors import UserError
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


def test_a_task_of_srun_is_a_rank_only_under_ddp(monkeypatch):
    variables = STEP | {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}
    rank = choose(monkeypatch, variables, devices=2, num_nodes=2)
    assert (rank.ranks, rank.index, rank.is_global_zero) == (4, 1, False)
    lone = choose(monkeypatch, variables, devices=2)
    assert (lone.ranks, lone.is_global_zero, lone.precision) == (1, True, "32-true")
