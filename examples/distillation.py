"""Distillation: how much of a teacher does a student learn from κ, and how much from the plain squared error?

Each student is scored by the share of the teacher's variance that a linear map recovers from it, on new images.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

import kacim

WIDTH = 16
OBJECTIVES = ("untrained", "KacIMLoss", "KacIMLoss, 16 frequencies", "squared error")


def images(count: int) -> Tensor:
    """Return images as 4 patches of 64 values each."""
    return torch.randn(count, 4, 64)


def recovered_share(student: nn.Module, teacher: nn.Module) -> float:
    """Return the share of the variance of the teacher's pooled features that a linear map finds in the student's."""
    with torch.no_grad():
        patches = images(4096)
        features = torch.cat([student(patches).mean(1), torch.ones(4096, 1)], dim=1)
        targets = teacher(patches).mean(1)
    linear_map = torch.linalg.lstsq(features[:2048], targets[:2048], driver="gelsd").solution
    errors = features[2048:] @ linear_map - targets[2048:]
    return 1 - float(errors.square().mean(0).sum() / targets[2048:].var(0).sum())


def distil(objective: str, seed: int, steps: int = 600) -> float:
    """Train a student on one objective alone, and return its score."""
    torch.manual_seed(seed)
    teacher = nn.Sequential(nn.Linear(64, WIDTH), nn.Tanh()).requires_grad_(False)
    student = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, WIDTH))
    optimizer = torch.optim.AdamW(student.parameters(), lr=3e-3)
    frequencies = 16 if "frequencies" in objective else None
    loss_fn = kacim.KacIMLoss(WIDTH, WIDTH, frequencies=frequencies, seed=seed)

    for _ in range(0 if objective == "untrained" else steps):
        patches = images(128)
        if objective == "squared error":
            loss = mse_loss(student(patches).mean(1), teacher(patches).mean(1))
        else:
            loss = loss_fn(student(patches), teacher(patches))  # it averages the tokens of both
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return recovered_share(student, teacher)


def main(seeds: int = 5) -> None:
    for objective in OBJECTIVES:
        shares = torch.tensor([distil(objective, seed) for seed in range(seeds)])
        print(f"{objective}: {shares.mean():.0%} of the variance, from {shares.min():.0%} to {shares.max():.0%}")


if __name__ == "__main__":
    main()
